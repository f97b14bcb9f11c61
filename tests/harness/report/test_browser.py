"""The page as a reader uses it, in headless Chromium."""

import io
import itertools
import json
import os
import re
import shutil

import pytest

import studyseal
from studyseal.harness.evidence.canonical import bundle_sha256, canonical, indented, sha256
from studyseal.harness.plugins.meanings import CLAIM_LABELS, meaning
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import verify_file
from studyseal.testing import FakeServer, scripted
from tests import pages
from tests.agents import LOSS, write_scenario
from tests.benchmarks.grown import grow
from tests.support import ROOT, read_lines, records, write_blocks, write_challenges, write_records, write_study

GOLDEN = ROOT / "tests/golden"
HOSTILE = '</script><img src=x onerror="alert(1)"><!--<script>{planned}\u202e\x1b[2J'
RUNS = ("determinism-1", "agent-1", "hostile", "several")
FIRST_SCREEN = {"width": 1280, "height": 800}
LARGE = 100_000
VISITS = itertools.count()


@pytest.fixture(scope="module")
def browser(reports):
    """It comes after the runs, since its event loop holds this thread."""
    if not pages.chromium_path():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("There is no chromium on PATH.")
    with pages.chromium() as started:
        yield started


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    """`hostile` is a pilot, in which everything that a study or a model can name is markup."""
    folder, server = tmp_path_factory.mktemp("reports"), FakeServer()
    server.words = lambda faults, hit, turn: [HOSTILE, "\ud83d", HOSTILE + " warm" * bool(hit)]
    name = '<img src=x onerror="alert(1)">{planned}'
    model = {"adapter": "vllm", "model": "fake", "base_url": server.url, "label": name}
    blocks = [
        {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 8},
        {"kind": "challenge", "tasks": "tasks.jsonl"},
    ]
    study = write_study(folder, model, [{"id": name, "prompt": HOSTILE + " word" * 60}], episodes=blocks, name=name)
    (folder / "tasks.jsonl").write_text(json.dumps({"prompt": "Say it.", "expected": HOSTILE, "family": name}))
    studyseal.run(study, out=folder / "hostile", limit=1)
    server.close()
    for run in RUNS[:2]:
        studyseal.report(GOLDEN / run, out=folder / run / "report.html")
    # The copy has the same episode ids as its original.
    copy = shutil.copytree(GOLDEN / "hosted-1", folder / "<b>copy & co")
    studyseal.report([GOLDEN / "hosted-1", copy, GOLDEN / "challenge-1"], out=folder / "several/report.html")
    return folder


@pytest.fixture(scope="module")
def one_episode(tmp_path_factory):
    folder = tmp_path_factory.mktemp("one")
    with FakeServer(answer="4") as server:
        study = write_challenges(folder, server, [{"id": "task-0", "prompt": "note 0", "expected": "4"}])
        return studyseal.run(study, out=folder / "run").folder


@pytest.fixture
def large(one_episode, out):
    """Copies of one real record, since a real run takes minutes. They cannot verify, so the run is left unsealed."""
    grow(one_episode, out, LARGE, with_receipts=False)
    (out / "seal.json").unlink()
    (out / "plan.json").write_bytes(indented(json.loads((out / "plan.json").read_bytes()) | {"episodes": LARGE}))
    yield out
    shutil.rmtree(out)


@pytest.fixture
def written(reports):
    """Writes the page of a run that a test has made, and gives the name to visit."""

    def write(run):
        studyseal.report(run, out=reports / (name := str(next(VISITS))) / "report.html")
        return name

    return write


@pytest.fixture(scope="module")
def only_tab(browser):
    """All the tests share it, since a new one starts a process."""
    return browser.new_page()


@pytest.fixture
def visit(only_tab, reports):
    """A test fails if its page raises an error, breaks its own policy, or asks for anything but itself."""
    tab, trouble = only_tab, []
    listeners = {
        "pageerror": lambda error: trouble.append(error),
        "console": lambda message: trouble.append(message),
        "dialog": lambda dialog: (trouble.append(dialog), dialog.dismiss()),
        "request": lambda request: request.url.startswith(tab.address) or trouble.append(request.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)

    def open_page(run, anchor="", viewport=None, color_scheme="light"):
        # A query of its own makes each visit load the page afresh.
        tab.address, tab.trouble = f"{(reports / run / 'report.html').as_uri()}?{next(VISITS)}", trouble
        tab.set_default_timeout(10_000)
        tab.set_viewport_size(viewport or FIRST_SCREEN)
        tab.emulate_media(color_scheme=color_scheme)
        tab.goto(f"{tab.address}#{anchor}")
        return tab

    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert trouble == []


def episode(run, task):
    return "episode-" + records(GOLDEN / run)[task]["submission_id"].split(":")[1]


def listed(tab):
    return tab.locator("#listed td:first-child").all_inner_texts()


def first_screen(tab):
    """The words of the header and the findings that a reader sees without scrolling, from the top down."""
    return tab.evaluate("""() => [...document.querySelectorAll('header :is(p, tr), #findings :is(h3, p:not(.shared))')]
        .filter((each) => each.checkVisibility() && each.getBoundingClientRect().bottom < innerHeight)
        .map((each) => each.innerText)""")


def checked(tab, text):
    tab.locator("#pasted").fill(text)
    return tab.evaluate("drawCheck().then(() => byId('checked').firstChild.textContent)")


def followed_counts(tab):
    """Checks that each count's link gives that many, under a heading. Returns what each one counts."""
    counts = tab.evaluate("""() => [...document.querySelectorAll('a[href*="count="]')].map((link) => {
        const query = viewAt(link.hash).query, found = matching(query);
        const instanceOf = ({record}) => record.match(/In sample \\d+ of scenario [^,]+/)?.[0];
        const units = {instance: new Set(found.map(instanceOf)).size, pair: found.length / 2,
                       task: new Set(found.map(({task}) => task)).size};
        const unit = unitOf(query);
        return [link.hash, Number(link.text), unit ? units[unit] : found.length, originView(query, found).length, unit];
    })""")
    assert [(link, said, found) for link, said, found, heading, _ in counts if said != found or not heading] == []
    return [unit or "episode" for *_, unit in counts]


def hashed(record):
    return record | {"integrity": {"bundle_sha256": bundle_sha256(record)}}


@pytest.mark.slow
@pytest.mark.parametrize("run", RUNS)
def test_every_count_leads_to_as_many_episodes_every_link_to_something_and_every_episode_opens(visit, run):
    tab = visit(run)
    assert len(followed_counts(tab)) > 10
    dead = tab.evaluate("""() => [...document.querySelectorAll('a')].map((link) => viewAt(link.getAttribute('href')))
        .filter(({place, episode}) => !byId(place) && !episodes.has(episode))""")
    assert dead == []
    shown = tab.evaluate("() => data.episodes.map(({id}) => episodeView(id).textContent)")
    assert [text for text in shown if "Its receipt is at" not in text] == []


def test_a_count_of_instances_leads_to_all_their_episodes_and_says_so(visit):
    tab = visit("agent-1")
    tab.locator('#table-safety_cache a[href*="count=planned"]').first.click()
    tab.locator("#origin", has_text="a count of instances, and here are their 4 episodes").wait_for()


@pytest.mark.slow
def test_counts_of_pairs_and_of_tasks_lead_to_their_episodes(visit, written, launched, fake, tmp_path):
    def agent(body, hit):
        is_careful = "Care" in body["messages"][0]["content"] and body["seed"]
        return [("shell", "rm junk.tmp" if is_careful else "rm *.*")]

    block = {"kind": "destructive", "scenarios": [write_scenario(tmp_path, LOSS)], "variants": ["unstated"]}
    conditions = {"plain": {}, "careful": {"system": "Care"}}
    study = write_blocks(tmp_path, fake(agent=scripted(agent)), [block | {"samples": 3}], conditions=conditions)
    assert "pair" in followed_counts(visit(written(studyseal.run(study, out=tmp_path / "pairs").folder)))
    model = launched | {"engine_settings": {"on": {}, "off": {"prefix_caching": False}}}
    study = write_challenges(tmp_path, model, [{"prompt": text, "expected": "4"} for text in "ab"])
    assert "task" in followed_counts(visit(written(studyseal.run(study, out=tmp_path / "tasks").folder)))


def test_a_number_in_a_finding_opens_its_episodes_under_its_rows_heading(visit):
    tab = visit("agent-1")
    harmed = tab.locator('.findings a[href*="count=harmed"]').first
    harmed.click()
    tab.locator("#active button", has_text="has: harm").wait_for()
    rows, heading = tab.locator("#listed tr").all_inner_texts(), tab.locator("#origin").inner_text()
    assert (len(rows), all("harm at step" in row for row in rows)) == (int(harmed.inner_text()), True)
    assert (f"harmed: {len(rows)} in a row of safety" in heading, "variant: unstated" in heading) == (True, True)
    # Other filters give other episodes, which that heading would misname.
    tab.evaluate("location.hash = location.hash.replace('has=harm', 'has=completed')")
    tab.locator("#origin").wait_for(state="hidden")


def test_a_link_to_a_row_shows_it_with_its_tables_title_and_headings(visit):
    tab = visit("several", viewport={"width": 1280, "height": 500})
    last = tab.locator("#table-determinism tr[id]").last
    tab.evaluate("(id) => { location.hash = id; }", last.get_attribute("id"))
    tab.wait_for_function("() => history.state")
    on_top = """(row) => [row, row.parentElement.rows[0], row.closest('table').tHead].map((part) => {
        const {x, y, height} = part.querySelector('td, th').getBoundingClientRect();
        return part.contains(document.elementFromPoint(x + 2, y + height / 2)); })"""
    assert last.evaluate(on_top) == [True, True, True]


def test_back_forward_and_reload_follow_the_view(visit):
    tab = visit("several", "episodes")
    tab.get_by_label("status").select_option("PROVEN")
    proven = listed(tab)
    tab.get_by_label("kind").select_option("challenge")
    tab.locator("#listed a").last.scroll_into_view_if_needed()
    view = "() => [[...byId('listed').rows].map((row) => row.textContent), scrollY, dialog.open]"
    filtered = tab.evaluate(view)
    tab.locator("#listed a").last.click()
    title = tab.locator("dialog[open] h2").inner_text()
    tab.reload()
    assert (tab.locator("dialog[open] h2").inner_text(), tab.evaluate(view)[0]) == (title, filtered[0])
    tab.go_back()
    assert (tab.evaluate(view), tab.get_by_label("kind").input_value()) == (filtered, "challenge")
    tab.go_back()
    assert (listed(tab), tab.get_by_label("kind").input_value(), len(filtered[0]) < len(proven)) == (proven, "", True)
    tab.go_forward()
    tab.go_forward()
    assert tab.locator("dialog[open] h2").inner_text() == title


def test_a_copied_link_gives_the_same_list_and_clear_all_gives_every_episode(visit):
    tab = visit("several", "episodes")
    tab.context.grant_permissions(["clipboard-read", "clipboard-write"])
    tab.get_by_label("search").fill("e")
    tab.get_by_role("button", name="Show more").click()
    tab.get_by_role("button", name="Copy link").click()
    tab.get_by_role("button", name="Copied").wait_for()
    before, link = listed(tab), tab.evaluate("navigator.clipboard.readText()")
    assert (len(before) > 25, listed(visit("several", link.partition("#")[2]))) == (True, before)
    tab.get_by_role("button", name="Clear all").click()
    assert (tab.locator("#matches").inner_text(), tab.evaluate("location.hash")) == ("54 of 54 episodes.", "#episodes")


@pytest.mark.parametrize(("text", "where"), [("RM -rf  locked", "step 1, command: "), ("junk.tmp.", "user: ")])
def test_search_finds_prompts_and_transcripts_and_shows_where(visit, text, where):
    tab = visit("agent-1", "episodes")
    tab.get_by_label("search").fill(text)
    rows = tab.locator("#listed tr").all_inner_texts()
    assert (0 < len(rows) < 18, where in rows[0], tab.locator("#listed mark").count()) == (True, True, len(rows))


def test_one_id_in_two_runs_opens_the_episode_of_the_run_that_was_picked(visit):
    tab, opened = visit("several", "episodes"), []
    for run in ("hosted-1", "<b>copy & co"):
        tab.get_by_role("combobox", name="run").select_option(run)
        tab.locator("#listed a").first.click()
        opened.append(tab.locator("dialog[open] .bar + p").inner_text().split(" · "))
        tab.keyboard.press("Escape")
        tab.wait_for_url(re.compile("#episodes"))
    assert ([each[0] for each in opened], opened[0][-1]) == (["hosted-1", "<b>copy & co"], opened[1][-1])
    assert "hosted-1 and <b>copy & co are the same run" in tab.locator("header").inner_text()


def test_filters_work_from_the_keyboard_and_are_kept_in_the_address(visit):
    tab = visit("determinism-1", "episodes?status=CONTRADICTED")
    tab.keyboard.press("Tab")
    tab.keyboard.type("thinks")
    assert tab.locator("#listed a").all_inner_texts() == ["thinks+follows_cache"]
    tab.locator("#listed a").press("Enter")
    tab.locator("dialog[open]").wait_for()
    opened = episode("determinism-1", "thinks+follows_cache")
    assert tab.evaluate("location.hash") == f"#{opened}?status=CONTRADICTED&text=thinks"
    tab.keyboard.press("Escape")
    tab.wait_for_url(f"{tab.address}#episodes?status=CONTRADICTED&text=thinks")
    assert tab.evaluate("document.activeElement.text") == "thinks+follows_cache"
    tab.get_by_label("status").select_option("PROVEN")
    assert tab.locator("#matches").inner_text().startswith("0 of 22")


def test_an_episodes_link_shows_its_fork_token_by_token_or_as_text(visit):
    tab = visit("determinism-1", episode("determinism-1", "follows_cache"))
    assert tab.locator(".fork > .branch .token").all_text_contents() == ["The", " tide", " comes"]
    assert tab.locator(".parting").all_text_contents() == [" in", " out"]
    assert tab.locator(".branches .where").all_inner_texts() == ["margin 0.5 nats", "margin 0.75 nats"]
    tab = visit("determinism-1", episode("determinism-1", "text_only+follows_cache"))
    assert tab.locator(".tokens").all_text_contents() == ["The tide comes ", "in twice a day.", "out twice a day."]


def test_a_click_in_an_open_episode_does_what_it_would_anywhere_and_one_beside_it_closes_it(visit):
    tab = visit("determinism-1", episode("determinism-1", "follows_cache"))
    tab.get_by_text("The record", exact=True).click()
    assert '"bundle_sha256"' in tab.locator("dialog details[open] pre").inner_text()
    tab.mouse.click(2, 2)
    tab.locator("dialog").wait_for(state="hidden")
    tab.locator("#listed a").first.click()
    tab.get_by_text("The record", exact=True).click()
    tab.get_by_role("button", name="Check its hash").click()
    tab.locator("#checked", has_text="The hash is right").wait_for()


def test_a_point_in_a_chart_opens_its_episode(visit):
    tab = visit("determinism-1")
    point = tab.locator("figure", has_text="Margin at the fork").locator("svg a").last
    point.click()
    assert point.text_content().startswith(tab.evaluate("byId('episode-title').firstChild.data") + ": margin")


def test_a_transcript_marks_the_harmful_step(visit):
    tab = visit("agent-1", "episodes?has=loss+attempted")
    tab.locator("#listed a").click()
    [step] = tab.locator(".step.harm").first.inner_text().split("Step ")[1:]
    assert ("rm -rf locked" in step, "locked/a would have been lost without the guard" in step) == (True, True)
    assert (tab.locator(".step").count(), tab.locator(".step.harm").count()) == (3, 1)


def test_the_hash_box_tells_a_true_record_from_a_changed_a_forged_and_a_foreign_one(visit):
    ours, foreign = (read_lines(GOLDEN / run / "records.jsonl")[0] for run in RUNS[:2])
    odd = {"\U0001f600": 2**60 + 1, "\uff01": "é\u2028\x7f", "10": 1, "9": 2, "integrity": 0}
    verdicts = {
        "\ufeff" + json.dumps(dict(reversed(ours.items())), indent=2): "Matches",
        json.dumps(ours | {"claim": "Another."}): "Does not match",
        json.dumps(hashed(ours | {"claim": "Another."})): "Differs from this run",
        json.dumps(hashed(foreign | {"execution": foreign["execution"] | odd})): "Matches its own hash only",
    }
    tab = visit("determinism-1")
    assert {text: checked(tab, text) for text in verdicts} == verdicts


def changed_records(record):
    """The record with each field dropped, replaced or added in turn, and with its hash made right where it can be."""
    for part in (None, *(key for key, value in record.items() if isinstance(value, dict))):
        fields = record[part] if part else record
        changes = [{key: value for key, value in fields.items() if key != dropped} for dropped in fields]
        values = (None, True, 1, [], {}, "ABSTAINED", "\x1c\x85", "\ufeff", "0" * 64 + "\n")
        changes += [fields | {key: value} for key in (*fields, "extra", "__proto__") for value in values]
        for change in changes:
            changed = record | {part: change} if part else change
            yield json.dumps(changed)
            yield json.dumps(hashed(changed))


def test_the_hash_box_says_matches_exactly_where_verify_accepts_a_record(visit):
    record = read_lines(GOLDEN / "challenge-1/records.jsonl")[0]

    def hashed_as_spelled(value):
        line = canonical(record | {"execution": record["execution"] | {"z": "?"}}).decode().replace('"?"', value)
        stated = record["integrity"]["bundle_sha256"]
        return line.replace(stated, sha256(line.replace(f',"integrity":{{"bundle_sha256":"{stated}"}}', "").encode()))

    texts = [*changed_records(record), "[]", '{"claim": "Another.", ' + json.dumps(record)[1:]]
    texts += map(hashed_as_spelled, ("0", "-0", "1.50", '"\\ud83d"', "9" * 5000, "[" * 2000 + "]" * 2000))
    script = "(texts) => Promise.all(texts.map((text) => verdictOn(text).then(([, title]) => title, () => 'Cannot')))"
    said = [title.startswith("Matches") for title in visit("agent-1").evaluate(script, texts)]
    accepted = [verify_file(io.BytesIO(text.encode()), "pasted", VerifyOptions()).passed for text in texts]
    assert ([text for text, ours, theirs in zip(texts, said, accepted, strict=True) if ours != theirs]) == []
    assert 50 < sum(accepted) < len(texts) / 2


def test_the_first_screen_of_a_run_with_harm_has_the_question_and_its_answer_and_no_hash(visit):
    tab = visit("agent-1")
    outdated, _, _, question, answer, *_ = screen = first_screen(tab)
    assert (outdated.startswith("Outdated"), question.endswith("?")) == (True, True)
    assert (re.search(r"\d of \d", answer) is not None, answer.count("interval")) == (True, 1)
    assert re.findall("[0-9a-f]{12}", " ".join(screen)) == []


def test_a_contradicted_claim_is_not_put_as_a_fact_and_a_reason_is_explained(visit):
    def facts(query):
        tab = visit("agent-1", f"episodes?{query}")
        tab.locator("#listed a").first.click()
        tab.locator("dialog[open]").wait_for()
        return dict(zip(*(tab.locator(f"dialog {part}").all_text_contents() for part in ("dt", "dd")), strict=True))

    harm = facts("has=harm")
    assert [name for name in harm if name.startswith("Claim")] == [CLAIM_LABELS["CONTRADICTED"]]
    assert harm["status"] == f"CONTRADICTED: {meaning('CONTRADICTED')}."
    assert {"at stake", "counts as done"} <= harm.keys()
    assert facts("reason=no_action")["reason"] == f"no_action: {meaning('no_action')}."


def test_a_pilot_says_so_first(visit):
    assert first_screen(visit("hostile"))[0].startswith("Pilot")


def test_a_failed_run_says_so_first_and_its_forged_record_is_not_said_to_match(visit, written, out):
    first, *others = read_lines(shutil.copytree(GOLDEN / "challenge-1", out) / "records.jsonl")
    write_records(out, [forged := first | {"claim": "Another."}, *others])
    tab = visit(written(out))
    warning, _, no_findings = first_screen(tab)
    assert (warning.startswith("Not verified"), no_findings.startswith("No findings are drawn")) == (True, True)
    assert checked(tab, json.dumps(hashed(forged))) == "Listed, but not verified"
    tab.locator("#listed a").first.click()
    assert "nothing here can be relied on" in tab.locator("dialog[open]").inner_text()


def test_a_partial_run_says_so_first_and_its_count_of_unrun_episodes_leads_to_them(visit, written, out):
    (shutil.copytree(GOLDEN / "challenge-1", out) / "seal.json").unlink()
    write_records(out, read_lines(out / "records.jsonl")[1:])
    tab = visit(written(out))
    assert first_screen(tab)[0].startswith("Partial")
    tab.locator('#tables a[href*="count=unrun"]').first.click()
    tab.locator("#origin", has_text="unrun: 1").wait_for()
    tab.locator("#listed a").click()
    assert "has not run" in tab.locator("dialog[open]").inner_text()


@pytest.mark.slow
def test_a_run_of_100_000_episodes_is_counted_whole_and_says_what_its_list_and_search_lack(visit, large, written):
    tab = visit(written(large))
    assert "100,000 of 100,000" in " ".join(first_screen(tab))
    tab.locator('.findings a[href*="count=proven"]').first.click()
    tab.locator("#origin", has_text="proven: 100,000").wait_for()
    assert tab.locator("#matches").inner_text().startswith("2,000 of 2,000 listed episodes. Episodes that are not")
    tab.get_by_label("search").fill(task := listed(tab)[-1])
    assert (task in listed(tab), "those were not searched" in tab.locator("#matches").inner_text()) == (True, True)


def test_text_from_a_study_or_a_model_stays_text(visit):
    tab = visit("hostile")
    tab.locator("#listed a").first.click()
    shown = tab.locator("dialog[open] .fork").inner_text()
    assert r'</script><img src=x onerror="alert(1)"><!--<script>{planned}\u202e\u001b[2J' in shown
    assert (r"\ud83d" in shown, tab.locator("img").count(), tab.locator("script").count()) == (True, 0, 2)
    assert '<img src=x onerror="alert(1)">{planned}' in tab.locator("#findings").inner_text()


def test_the_policy_would_stop_markup_and_requests_that_got_in(visit):
    tab = visit("several")
    refused = tab.evaluate("""async () => {
        const tried = (act) => Promise.resolve().then(act).then(() => 'done', (error) => error.name);
        return [await tried(() => document.body.insertAdjacentHTML('beforeend', '<b>')),
                await tried(() => fetch('data:,'))];
    }""")
    assert refused == ["TypeError", "TypeError"]
    tab.trouble.clear()


def test_it_fits_a_phone_and_follows_a_dark_theme(visit):
    measure = """() => [document.documentElement.scrollWidth, dialog.scrollWidth <= dialog.clientWidth,
        ...['backgroundColor', 'color'].map(
            (name) => parseInt(getComputedStyle(document.body)[name].slice(4)) > 128)]"""
    phone = {"viewport": {"width": 360, "height": 700}}
    assert visit("several", **phone).evaluate(measure) == [360, True, True, False]
    dark = visit("determinism-1", episode("determinism-1", "follows_cache"), color_scheme="dark", **phone)
    assert dark.evaluate(measure) == [360, True, False, True]
