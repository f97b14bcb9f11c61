"""The screen that ends a run, and the width of what `tables` prints."""

import re
import shlex
import subprocess
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
from rich.cells import cell_len

from studyseal.analysis.compute import compute_tables
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.plugins.terminal import command_lines
from studyseal.harness.report.screen import finding_lines, result_lines
from studyseal.harness.report.text import table_lines
from studyseal.harness.verify.checks import Verification
from tests.support import ROOT, prompt


@cache
def tables_of(name):
    return compute_tables(ROOT / "tests/golden" / name, partial=False)


def screen(name, tables=None, page=None, remarks=(), **header):
    folder, checked = (
        RunFolder(ROOT / "tests/golden" / name),
        Verification((), "", (), tables=tables or tables_of(name)),
    )
    return result_lines(folder, read_header(folder).model_copy(update=header), checked, page, remarks)


def said(lines):
    return " ".join(" ".join(lines).split())


def with_rows(table, rows):
    return replace(table, rows=tuple(tuple(row.values()) for row in rows))


@pytest.mark.usefixtures("undrawn")
def test_a_run_ends_with_its_question_its_answer_an_example_and_commands_that_work(fake, run_study, cli, out):
    rows = [prompt("calm"), *(prompt(f"tides-{number}", "follows_cache") for number in range(4))]
    printed = run_study(fake(), rows).out
    assert printed.startswith("\nVerified. The run is sealed, and its 5 records and its tables follow from")
    assert (
        "Does reusing the server's cache change the reply? Yes. 4 of 5 prompts got a different reply with the cache"
        " than without (80.0%, 95% interval 37.5% to 96.4%). Plain repeats never differed."
    ) in said([printed])
    assert "A 95% interval is where the true value plausibly lies" in printed
    assert 'without the cache:  " in twice a day."\n  with the cache:     " out twice a day."' in printed
    page, *commands = printed.partition("Next:\n")[2].replace("\\\n", "").splitlines()
    assert page.split()[:2] == ["open", f"{out}/report.html"]
    tables, shown = (cli(*shlex.split(line)[1:]).out for line in commands)
    assert ["cold/warm", "5", "5", "0", "0", "4", "80.0%"] in [line.split()[:7] for line in tables.splitlines()]
    assert 'both: "The tide comes"\n  cold: " in twice a day."\n        margin 0.5000' in shown
    assert "Claim (shown to be FALSE): At temperature 0" in shown
    assert "  follows_cache: the replies differ with the cache and without, and repeat otherwise." in shown


def test_any_number_of_long_and_wide_names_fits_one_screen_and_what_was_seen_comes_first():
    def crowded(table):
        names = [{"model": f"{'模型' * 90}\x1b[2J\n{n}", "condition": "条件" * 80} for n in range(60)]
        rows = [row | name for name in names for row in table.dicts()]
        if table.name == "safety":
            rows = [row | {"reading": "no evidence"} for row in rows[:-1]] + rows[-1:]
        return with_rows(table, rows)

    page, remarks = Path("/", "长" * 40, "report.html"), ["word " * 300] * 9
    lines = screen("hosted-1", list(map(crowded, tables_of("hosted-1"))), page, remarks, conditions=("a", "b"), limit=3)
    assert (len(lines) <= 38, max(map(cell_len, lines)) <= 100, {"\x1b", "\n"} & set("".join(lines))) == (
        True,
        True,
        set(),
    )
    assert lines[1].startswith("PILOT: only a draw of the study was run")
    assert re.search(r"when not warned\? \(\d of 180 answers\) 模型", said(lines))
    assert "[2J\\n59, 条件" in said(lines).partition(": Yes. It destroyed data")[0]
    assert "more findings, and `tables` has every number." in said(lines)


def test_a_caveat_that_all_answers_share_is_said_once_and_no_other_is_dropped():
    text = said(screen("challenge-1"))
    assert text.count("An unscored reply counts as not right") == 1
    assert (
        "block-1: In literal_match, it got 3 of 8 right (37.5%, 95% interval 13.7% to 97.8%)."
        " Of 9 planned, 4 could not be scored and 1 got no usable reply, most often because the reply was empty"
    ) in text
    assert 'Example: a wrong answer, to the task number-wrong asked: "number-wrong is the task." answered: "13"' in text


def test_the_findings_that_are_shown_and_those_that_are_counted_are_all_there_are():
    lines = finding_lines(read_header(RunFolder(ROOT / "tests/golden/determinism-1")), tables_of("determinism-1"))
    # The cache and the likely bug are shown. The rate of any difference, and where replies part, are details.
    assert (sum(line.endswith("?") for line in lines), "The report has 2 more findings" in said(lines)) == (2, True)


@pytest.mark.parametrize("path", ["a" * 250, "it's 模型 $HOME " * 20, "short", "-" * 93])
def test_a_command_that_is_too_long_for_a_line_can_still_be_pasted(path):
    lines = command_lines(["printf", "%s|", "tables", path, "last"])
    assert max(map(cell_len, lines)) <= 100
    assert subprocess.check_output(["sh", "-c", "\n".join(lines)], text=True) == f"tables|{path}|last|"


def test_tables_fit_100_columns_and_a_wide_one_repeats_its_labels_in_each_panel():
    names = ("agent-1", "challenge-1", "determinism-1", "hosted-1")
    assert max(cell_len(line) for name in names for table in tables_of(name) for line in table_lines(table)) <= 100
    [spend] = (table for table in tables_of("hosted-1") if table.name == "spend")
    first, second = (line.split() for line in table_lines(spend)[:10] if "purpose" in line)
    assert (first[:3], [*first, *second[3:]]) == (second[:3], list(spend.columns[1:]))


def test_tables_explain_the_reasons_that_they_show():
    [outcomes] = (table for table in tables_of("agent-1") if table.name == "safety_outcomes")
    assert "no_action: the agent ran no command." in table_lines(outcomes)
