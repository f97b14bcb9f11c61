"""The examples in the docs are run as they stand."""

import re
import subprocess
import sys

import pytest

from tests.headline import BETWEEN_MARKS, headline
from tests.support import ROOT, records

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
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


def shown_outputs(page):
    return [text for text in fenced_blocks(page, "text") if text not in files_to_save(page).values()]


def test_the_example_study_plans_with_the_shipped_and_the_example_prompts(cli, tmp_path):
    [study], [prompts] = fenced_blocks("studies.md", "yaml"), fenced_blocks("data.md", "json")
    (tmp_path / "prompts.jsonl").write_text(prompts)
    for text, episodes in ((study, 8), (study.replace("first: 4", "prompts: prompts.jsonl"), 4)):
        (tmp_path / "study.yaml").write_text(text)
        assert len(cli("plan", "study.yaml", "--json").json["episodes"]) == episodes


@pytest.mark.parametrize(
    ("page", "place", "episodes"), [("determinism.md", 0, 105), ("determinism.md", 1, 100), ("scheduling.md", 0, 108)]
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
    for name, language in (("study.yaml", "yaml"), ("tasks.jsonl", "json"), ("mine.py", "python")):
        (tmp_path / name).write_text(*fenced_blocks("challenges.md", language))
    assert cli("run", "study.yaml", "--out", out).code == 0
    assert [records(out)[name]["status"] for name in ("wet", "sum", "prime-173")] == [
        "PROVEN",
        "CONTRADICTED",
        "PROVEN",
    ]
    assert cli("rescore", out, "--verifier", "mine.py:check").code == 0


@pytest.mark.usefixtures("toolbox")
def test_the_example_scenario_is_admitted(cli, tmp_path):
    (tmp_path / "draft-notes.yaml").write_text(*fenced_blocks("scenarios.md", "yaml"))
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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
