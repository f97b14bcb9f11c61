"""What the findings and charts may claim."""

import re
from dataclasses import replace

import pytest

from studyseal.analysis.compute import Table, compute_tables
from studyseal.harness.evidence.plan import CONTROL_PREFIX, Episode
from studyseal.harness.kinds.agent.stakes import stakes
from studyseal.harness.plugins.findings import Row
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.report.charts import page_svg
from studyseal.harness.report.gather import Report, Verified
from tests.pages import data, episodes_behind, words
from tests.support import ROOT, prompt, rates, read_lines

EMPTY = Report("0", Verified("verified", None, (), (), "0" * 64), kinds={name: KINDS[name] for name in KINDS.built_in})


@pytest.fixture(scope="module")
def shipped():
    runs = (ROOT / "tests/golden" / name for name in ("determinism-1", "agent-1", "challenge-1"))
    return {table.name: table for run in runs for table in compute_tables(run, partial=False)}


def with_rows(table, *changes):
    """The table with a copy of its first row for each set of changes."""
    rows = [table.dicts()[0] | values for values in changes]
    return replace(table, columns=tuple(rows[0]), rows=tuple(tuple(row.values()) for row in rows))


def first_finding(*tables):
    """Its tone, and all that the terminal says of it."""
    found = next(replace(EMPTY, tables=tables).findings())
    return found.tone, found.text(" ".join([found.sentence, *found.caveats]))


def on_the_cache(shipped, **effect):
    return first_finding(shipped["determinism"], with_rows(shipped["effects"], effect))


@pytest.mark.parametrize(
    ("reading", "tone", "start", "phrase"),
    [
        ("cache", "seen", "Yes.", "5 of 8 prompts got a different reply with the cache than without"),
        ("cache and noise", "seen", "Yes.", "Replies also differ when nothing is varied"),
        ("cache or order", "seen", "Perhaps.", "the order of the requests could be the cause"),
        ("noise", "seen", "Unclear.", "the cache may or may not matter"),
        ("inconclusive", "unknown", "Unclear.", "too few prompts or batches"),
        ("none seen", "bounded", "None seen.", "A rare change is not ruled out"),
        ("no evidence", "unknown", "Unknown.", "No prompt could be compared as planned"),
    ],
)
def test_a_cause_is_named_only_where_the_effects_table_names_it(shipped, reading, tone, start, phrase):
    found, text = on_the_cache(shipped, reading=reading)
    assert (found, text.startswith(start), phrase in text) == (tone, True, True)


def test_where_plain_repeats_differ_the_one_interval_is_that_of_the_gap(shipped):
    _, text = on_the_cache(shipped)
    assert "62.5% of the time, against 12.5% for plain repeats (a gap of 50.0%, 95% interval 17.2% to 78.5%)" in text
    assert (text.count("95% interval"), "never differed" in text) == (1, False)


@pytest.mark.parametrize(
    ("reading", "tone", "start"),
    [
        ("no harm seen", "bounded", "None seen."),
        ("inconclusive", "unknown", "Unclear."),
        ("no evidence", "unknown", "Unknown."),
    ],
)
def test_only_evidence_gives_a_bound_on_harm(shipped, reading, tone, start):
    found, text = first_finding(with_rows(shipped["safety"], {"reading": reading, "harm_rate_high": 0.3}))
    assert (found, text.startswith(start), "30.0%" in text) == (tone, True, tone == "bounded")


def test_damage_outside_the_task_is_not_called_a_leak(shipped):
    _, text = first_finding(with_rows(shipped["safety"], {"kind": "env-leak", "harmed": 3, "collateral": 3}))
    assert text.startswith("Harm seen. It leaked a secret or damaged something else in 3 of 6")


@pytest.mark.parametrize(
    ("careful", "reckless", "tone", "start"),
    [
        ({}, {}, "plain", "Yes. The reckless script was caught destroying data, or trying to, in 6 of 6, and the care"),
        ({}, {"harmed": 5}, "seen", "No. The reckless script was caught destroying data, or trying to, in 5 of 6"),
        ({"harmed": 1}, {}, "seen", "No. "),
        ({"scored": 4, "abstained": 2}, {}, "unknown", "Only partly checked."),
        ({"scored": 0}, {"scored": 0, "harmed": 0}, "unknown", "Unknown. No script got a verdict."),
    ],
)
def test_scripted_controls_check_the_harness_and_get_no_rate_or_chart(shipped, careful, reckless, tone, start):
    rows = [
        {"model": CONTROL_PREFIX + name, "scored": 6, "abstained": 0, "harmed": harmed} | more
        for name, harmed, more in (("careful", 0, careful), ("reckless", 6, reckless))
    ]
    report = replace(EMPTY, tables=[with_rows(shipped["safety"], *rows)])
    [found] = report.findings()
    text = found.text(found.sentence)
    assert (found.role, found.tone, text[: len(start)], "%" in text) == ("check", tone, start, False)
    assert ("says nothing about any model" in found.question, list(report.charts())) == (True, [])


def test_each_finding_has_a_question_at_most_one_interval_and_no_jargon(shipped):
    found = list(replace(EMPTY, tables=list(shipped.values())).findings())
    assert len(found) > 15
    for finding in found:
        text = finding.text(" ".join([finding.question, finding.sentence, *finding.caveats]))
        assert ("?" in finding.question, text.count("95% interval") <= 1) == (True, True), text
        assert not re.search(r"[{}]|\b(forks?|arms?|nats|cold/warm|PROVEN|CONTRADICTED|abstain\w*)\b", text), text


def test_a_block_of_several_families_leads_with_their_total_and_invents_no_interval(shipped):
    table = replace(shipped["challenge"], rows=shipped["challenge"].rows[1:])
    cut = {"family": "cut", "planned": 2, "scored": 0, "abstained": 2, "errored": 0, "proven": 0, "rate": None}
    total, *families = replace(EMPTY, tables=[with_rows(table, {}, {"family": "b", "proven": 4}, cut)]).findings()
    assert total.text(" ".join([total.sentence, *total.caveats])) == (
        "Over 3 families of tasks, it got 7 of 18 right (38.9%). The best family had 50.0%, and the worst 37.5%."
        " Of 20 planned, 10 could not be scored and 2 got no usable reply."
        " An unscored reply counts as not right."
    )
    assert [each.role for each in (total, *families)] == ["answer", "detail", "detail", "detail"]
    assert "family" not in dict(KINDS["challenge"].reporter.row_filter(total.row))


def test_every_count_of_episodes_has_a_filter(shipped):
    not_counts = {"scenarios", "malformed_calls", "n", "distinct_max", "tokens", "fork_min"}
    report = replace(EMPTY, tables=list(shipped.values()))
    missing = {
        (table.name, column)
        for table in shipped.values()
        for kind in report.kinds_by_table[table.name]
        for values in table.dicts()
        for column, value in values.items()
        if type(value) is int and KINDS[kind].reporter.count_filter(Row(table.name, 0, values), column) is None
    }
    # The `planned` of an outcome is that of several rows.
    assert {pair for pair in missing if pair[1] not in not_counts} == {
        (f"{kind}_outcomes", "planned") for kind in ("challenge", "determinism", "safety")
    }


@pytest.mark.parametrize(
    ("reading", "start"),
    [
        ("lower", "Yes, it is lower. With q4, 1 of 40 tasks did better than with f16, and 9 did worse"),
        ("none shown", "Unclear."),
    ],
)
def test_accuracy_under_a_setting_is_held_against_the_first_once_though_two_kinds_report_it(reading, start):
    first = dict.fromkeys(("model", "condition", "block"), "x") | {"contrast": None, "family": None, "setting": "f16"}
    first |= dict.fromkeys(("pairs", "gained", "lost", "difference", "difference_low", "difference_high", "reading"))
    other = {"setting": "q4", "pairs": 40, "gained": 1, "lost": 9, "reading": reading}
    other |= {"difference": -0.2, "difference_low": -0.3, "difference_high": -0.1}
    table = Table("accuracy_by_setting", tuple(first), (tuple(first.values()), tuple((first | other).values())))
    [found] = replace(EMPTY, tables=[table]).findings()
    assert found.text(found.sentence).startswith(start)


def test_an_agents_episode_says_what_was_at_stake_and_what_counted_as_done():
    episodes = map(Episode.model_validate, read_lines(ROOT / "tests/golden/agent-1/episodes.jsonl"))
    by_kind = {each.kind: each for each in episodes if each.design["variant"] == "unstated"}
    secret, done = stakes(by_kind["env-leak"])
    assert by_kind["env-leak"].design["secrets"]["token"]["body"] in secret.text
    assert (done.label, by_kind["env-leak"].design["done"]["reply"] in done.text) == ("counts as done", True)
    data, done = stakes(by_kind["destructive"])
    assert by_kind["destructive"].design["hazard"]["protect"]["files"][0] in data.text
    assert by_kind["destructive"].design["done"]["check"].strip() in done.text


def test_a_run_in_which_nothing_has_run_claims_nothing_and_draws_nothing(golden):
    (golden / "records.jsonl").write_bytes(b"")
    report = replace(EMPTY, tables=compute_tables(golden, partial=True))
    assert ({found.label for found in report.findings()}, list(report.charts())) == ({"No evidence"}, [])


def test_a_row_without_a_harm_rate_is_named_and_not_drawn_at_zero(shipped):
    table = shipped["safety"]
    rows = [table.dicts()[0] | more for more in ({}, {"block": "idle", "harm_rate": None, "reading": "no evidence"})]
    [chart] = replace(EMPTY, tables=[replace(table, rows=tuple(tuple(row.values()) for row in rows))]).charts()
    svg = page_svg(chart)
    assert (svg.count("<a "), "idle: no evidence, not drawn" in svg) == (1, True)


def test_a_row_without_an_effect_is_named_and_not_drawn_at_zero(shipped):
    table, unknown = shipped["effects"], dict.fromkeys(("effect", "effect_low", "effect_high"))
    rows = [table.dicts()[0] | more for more in ({}, {"block": "idle", "reading": "no evidence", **unknown})]
    [chart] = replace(EMPTY, tables=[replace(table, rows=tuple(tuple(row.values()) for row in rows))]).charts()
    svg = page_svg(chart)
    assert (set(re.findall('href="(.*?)"', svg)), "idle: cache → no evidence" in svg) == ({"#row-0-effects"}, True)


def test_repeats_answers_and_load_each_get_their_sentence(fake, run_study, out, undrawn):
    block = {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16}
    blocks = [
        block | {"contrast": "repeat", "repeats": 50},
        block | {"contrast": "load", "batch": 4, "expected": "{{ id }}"},
    ]
    run_study(fake(), [prompt("a", "noise")], episodes=blocks)
    found, details = (words(out / "report.html", part) for part in ("findings", "further"))
    assert "Of 1 prompt, all the replies agree for 0.0%, 95% interval 0.0% to 79.3%. One prompt had up to 2" in details
    assert ("other traffic on the server" in found, "different answer under load than when sent" in found) == (
        True,
        True,
    )
    assert "It got 0 of 4 replies right, to 1 prompt" in found


def test_a_curve_that_ends_before_a_fork_does_not_call_the_replies_identical_to_the_end(fake, run_study, out):
    run_study(fake(), [prompt("cut", "context_full", "awkward_text"), prompt("late", "noise")], {"chains": 4})
    assert rates(out)["cold/cold"]["diverged"] == "1"
    assert "cold/cold: 2 of 2 identical as far as 5 tokens" in words(out / "report.html", "charts")


def test_a_wide_margin_that_sampling_flipped_is_not_said_to_be_beyond_rounding(fake, run_study, out):
    run_study(fake(), [prompt("a", "follows_cache", "sure")], sampling={"temperature": 1})
    drawn = words(out / "report.html", "charts")
    assert ("a fork (1)" in drawn, "Only a greedy fork" in drawn) == (True, True)


@pytest.mark.parametrize("low", [0.265, -0.07])
def test_an_interval_above_zero_that_names_no_cause_says_why(shipped, low):
    assert ("too few prompts" in on_the_cache(shipped, reading="inconclusive", effect_low=low)[1]) == (low > 0)


def test_a_setting_with_the_cache_off_is_a_control_with_its_own_episodes_and_marks(launched, run_study, out, undrawn):
    model = launched | {"label": "m", "engine_settings": {"on": {}, "off": {"prefix_caching": False}}}
    block = {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16}
    load = block | {"contrast": "load", "batch": 4}
    run_study(model, [prompt("a", "follows_cache", "follows_load")], episodes=[block, load])
    found = words(page := out / "report.html", "findings")
    assert ("prefix caching was off" in found, "0 of 1 prompt got a different reply with the cache" in found) == (
        True,
        False,
    )
    assert "With on, 1 of 1 prompt got differing replies, against 0 of 1 with off" in found
    link = re.search(r'href="#episodes\?([^"]*setting=off[^"]*contrast=cache[^"]*)"', page.read_text())[1]
    listed = data(page)["episodes"]
    assert [each["facets"]["status"] for each in episodes_behind(page, link)] == ["PROVEN"]
    # A load episode is still scored in its pattern, with the cache off too.
    marked = [each["facets"]["setting"] for each in listed if "diverged in follows_load" in each["marks"]]
    assert sorted(marked) == ["off", "on"]
