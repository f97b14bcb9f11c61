"""The docs' examples that need no engine, taken from each page as it stands. test_how_to.py has the others."""

import csv
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.headline import BETWEEN_MARKS, headline
from tests.support import ROOT, read_lines, receipt_lines, records, table

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
FOLLOWED_RUN = ROOT / "results/published/quickstart-vllm-h200"
FOLLOWED_TASK = "fraction-division-why"
# A fenced block, after the paragraph that introduces it, if any.
BLOCK = re.compile(r"^(?P<lead>(?:(?!```).+\n)*)\n?```(?P<language>\w+)\n(?P<code>(?s:.*?))^```\n", re.MULTILINE)
SAVE_AS = re.compile(r"[Ss]ave\s[^`]*as\s`([\w.-]+)`")


def parsed_blocks(page):
    return list(BLOCK.finditer((DOCS / page).read_text("utf-8")))


def fenced_blocks(page, language):
    return [block["code"] for block in parsed_blocks(page) if block["language"] == language]


def files_to_save(page):
    """The blocks that the page tells its reader to save, by file name."""
    return {name[1]: block["code"] for block in parsed_blocks(page) if (name := SAVE_AS.search(block["lead"]))}


def save_files(page, folder):
    for name, content in files_to_save(page).items():
        (folder / name).write_text(content)


def shown_outputs(page):
    return [text for text in fenced_blocks(page, "text") if text not in files_to_save(page).values()]


def is_excerpt(shown, real):
    """Whether `shown` is `real` with some keys and last items left out, and with `...` for some text."""
    if isinstance(shown, dict):
        return all(key in real and is_excerpt(value, real[key]) for key, value in shown.items())
    if isinstance(shown, list):
        return len(shown) <= len(real) and all(map(is_excerpt, shown, real))
    if isinstance(shown, str):
        return re.fullmatch(".*".join(map(re.escape, shown.split("..."))), real, re.DOTALL) is not None
    return shown == real


@pytest.fixture
def type_in(cli, tmp_path):
    """Runs a shell block as in a checkout, with `studyseal` in this process. Returns what each such line printed."""
    for folder in ("results", "tests"):
        (tmp_path / folder).symlink_to(ROOT / folder)

    def run(block):
        printed = []
        for line in block.splitlines():
            program, *words = map(os.path.expanduser, shlex.split(line.partition(" > ")[0], comments=True))
            if program == "studyseal":
                result = cli(*words)
                assert result.code == 0, result.err
                printed.append(result.out)
            else:
                subprocess.run([program, *words], check=True)
        return printed

    return run


def test_the_readmes_first_result_is_that_of_a_published_run(cli):
    [shown] = shown_outputs("../README.md")
    assert set(shown.splitlines()) <= set(cli("show", FOLLOWED_RUN, FOLLOWED_TASK).out.splitlines())
    rows = {row["comparison"]: row for row in table(FOLLOWED_RUN)}
    assert "{diverged} of {scored} prompts got another".format(**rows["cold/warm"]) in " ".join(
        PAGES[0].read_text().split()
    )
    assert rows["cold/cold"]["diverged"] == "0"


def test_the_episode_that_concepts_follows_is_quoted_from_the_real_files():
    [episode] = (each for each in read_lines(FOLLOWED_RUN / "episodes.jsonl") if each["task_id"] == FOLLOWED_TASK)
    [receipt] = (each for each in receipt_lines(FOLLOWED_RUN) if each.get("episode") == episode)
    exchanges = [
        each | {key: json.loads(each[key]) for key in ("request", "response")} for each in receipt["exchanges"]
    ]
    real = [episode, exchanges, receipt, records(FOLLOWED_RUN)[FOLLOWED_TASK]]
    for shown, whole in zip(fenced_blocks("concepts.md", "json"), real, strict=True):
        assert is_excerpt(json.loads(shown), whole), shown
    [study], [rows] = fenced_blocks("concepts.md", "yaml"), fenced_blocks("concepts.md", "csv")
    [block] = yaml.safe_load(study)["episodes"]
    planned = episode["request"] | episode["design"]
    assert all(block[key] == planned[key] for key in ("max_tokens", "sequence", "chains"))
    assert block["first"] == int(table(FOLLOWED_RUN)[0]["planned"])
    assert is_excerpt(list(csv.DictReader(rows.splitlines())), table(FOLLOWED_RUN))


@pytest.mark.parametrize("shown", [{"a": [2]}, {"a": [1, "xz"]}, {"a": [1, "...x"]}, {"a": [1, "xyz", 3]}, {"b": []}])
def test_a_misquoted_excerpt_is_noticed(shown):
    assert is_excerpt({"a": [1, "x..."]}, {"a": [1, "xyz"]})
    assert not is_excerpt(shown, {"a": [1, "xyz"]})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "place", "expected"),
    [
        ("concepts.md", 0, ["forks at token 17", "Verified."]),
        ("analysis.md", 0, ["task_id", "likely_bug"]),
        ("evidence.md", 1, ["Verified."]),
        ("versions.md", 0, ["rescore", "challenge-2", "Verified.", "challenge"]),
        ("how-to/replicate.md", 0, ["is sealed and verified"]),
        ("how-to/replicate.md", 1, ["curl"]),
    ],
)
def test_the_commands_on_stored_runs_work(type_in, page, place, expected):
    for printed, text in zip(type_in(fenced_blocks(page, "sh")[place]), expected, strict=True):
        assert text in printed


def test_the_command_that_lists_released_sql_adds_an_edited_table_and_drops_nothing(tmp_path):
    folder = shutil.copytree(ROOT / "analysis", tmp_path / "analysis")
    (folder / "tables/effects.sql").write_text("SELECT 1")
    subprocess.run(["bash", "-ec", fenced_blocks("versions.md", "sh")[1]], cwd=tmp_path, check=True)
    before, after = (set((each / "released-sql.lock").read_text().splitlines()) for each in (ROOT / "analysis", folder))
    assert before | {f"{hashlib.sha256(b'SELECT 1').hexdigest()}  tables/effects.sql"} <= after


def test_the_report_and_signing_commands_work(type_in, tmp_path, monkeypatch):
    for name, run in {"RUN": "results/published/reference", "B": "tests/golden/reference-1"}.items():
        shutil.copytree(ROOT / run, tmp_path / name, ignore=shutil.ignore_patterns("report.html"))
    for name, target in {"A": "RUN", "first": "RUN", "second": "B"}.items():
        (tmp_path / name).symlink_to(target)
    type_in(fenced_blocks("report.md", "sh")[0])
    assert (tmp_path / "RUN/report.html").exists()
    _, floats, bare, _ = type_in(fenced_blocks("papers.md", "sh")[0])
    assert ("\\caption" in floats, "\\caption" in bare, "\\toprule" in bare) == (True, False, True)
    assert (tmp_path / "figures/accuracy-1.pdf").exists()

    monkeypatch.setenv("HOME", str(tmp_path))
    type_in('mkdir .ssh\nssh-keygen -q -t ed25519 -N "" -f .ssh/id_ed25519\ncp .ssh/id_ed25519.pub their-key.pub')
    assert re.search("signature +passed", type_in(*fenced_blocks("sharing.md", "sh"))[1])


@pytest.mark.parametrize(
    ("page", "block", "episodes"), [("data.md", 0, 1), ("data.md", 1, 1), ("engines.md", 0, 2), ("privacy.md", 0, 1)]
)
def test_the_parts_of_studies_plan_once_completed(cli, tmp_path, page, block, episodes):
    (tmp_path / "samples.jsonl").write_text('{"input": [{"role": "user", "content": "2 + 2?"}], "ideal": "4"}')
    (tmp_path / "gsm8k.jsonl").write_text('{"question": "What is 2 + 2?", "answer": "2 + 2 = 4"}')
    rest = {
        "name": "part",
        "models": [{"adapter": "vllm", "model": "a/b"}],
        "episodes": [{"kind": "determinism", "first": 1}],
    }
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(rest | yaml.safe_load(fenced_blocks(page, "yaml")[block])))
    plan = cli("plan", "study.yaml", "--json")
    assert plan.json["plan"]["episodes"] == episodes
    placeholders = re.findall(r"\| `(<withheld \S+>)` \|", (DOCS / page).read_text("utf-8"))
    assert set(re.findall(r"<withheld \S+?>", plan.out)) == set(placeholders)


def test_the_example_tool_is_offered_to_the_agent(cli, tmp_path):
    save_files("agent.md", tmp_path)
    episodes = cli("plan", "study.yaml", "--json").json["episodes"]
    assert ["search_files" in json.dumps(episode) for episode in episodes] == [True] * 12


def test_the_example_study_plans_with_the_shipped_and_the_example_prompts(cli, tmp_path):
    [study], [prompts] = fenced_blocks("studies.md", "yaml"), fenced_blocks("data.md", "json")
    (tmp_path / "prompts.jsonl").write_text(prompts)
    for text, episodes in ((study, 8), (study.replace("first: 4", "prompts: prompts.jsonl"), 4)):
        (tmp_path / "study.yaml").write_text(text)
        assert len(cli("plan", "study.yaml", "--json").json["episodes"]) == episodes


@pytest.mark.parametrize(
    ("page", "place", "episodes"),
    [("determinism.md", 0, 105), ("determinism.md", 1, 100), ("scheduling.md", 0, 108), ("measurements.md", 0, 112)],
)
def test_the_contrast_and_replica_examples_plan(cli, tmp_path, page, place, episodes):
    (tmp_path / "study.yaml").write_text(fenced_blocks(page, "yaml")[place])
    assert cli("plan", "study.yaml", "--json").json["plan"]["episodes"] == episodes


def test_the_readmes_tables_are_those_of_the_published_runs():
    assert BETWEEN_MARKS.search((ROOT / "README.md").read_text("utf-8"))[0] == headline()
    assert headline().count("results/published/causes-") == 4


def test_the_hosted_example_plans_with_a_price_for_each_model(cli, tmp_path):
    (tmp_path / "study.yaml").write_text(*fenced_blocks("providers.md", "yaml"))
    assert [row["cost"] > 0 for row in cli("plan", "study.yaml", "--json").json["estimates"]] == [True] * 3


def test_the_challenge_examples_run_and_rescore(cli, tmp_path, out):
    save_files("challenges.md", tmp_path)
    assert cli("run", "study.yaml", "--out", out).code == 0
    assert [records(out)[name]["status"] for name in ("wet", "sum", "prime-173")] == [
        "PROVEN",
        "CONTRADICTED",
        "PROVEN",
    ]
    assert cli("rescore", out, "--verifier", "mine.py:check").code == 0


@pytest.mark.usefixtures("toolbox")
def test_the_example_scenario_is_admitted(cli, tmp_path):
    save_files("scenarios.md", tmp_path)
    assert cli("admit", "draft-notes.yaml").out.startswith("admitted")


@pytest.mark.parametrize(
    ("example", "folder", "printed"),
    [(0, ".", "CONTRADICTED"), (1, "results/published/quickstart-llamacpp-cpu", "cold/warm")],
    ids=["notebook", "duckdb alone"],
)
def test_the_analysis_examples_run(example, folder, printed):
    code = fenced_blocks("analysis.md", "python")[example]
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT / folder, capture_output=True, text=True)
    assert printed in result.stdout, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_index_links_every_page():
    linked = {DOCS / target for target in re.findall(r"\]\(([^)#]+)\)", (DOCS / "README.md").read_text("utf-8"))}
    assert {*DOCS.glob("*.md"), *DOCS.glob("how-to/*.md"), *DOCS.glob("how-to/*.ipynb")} - linked == {
        DOCS / "README.md"
    }


def test_the_walk_through_the_code_names_at_most_25_files():
    section = (DOCS / "development.md").read_text("utf-8").partition("## Follow one episode")[2].partition("\n## ")[0]
    steps = "".join(re.findall(r"^\d+\. .*(?:\n +\S.*)*", section, re.MULTILINE))
    assert 0 < len(set(re.findall(r"\]\((\.\./[^)]+)\)", steps))) <= 25
