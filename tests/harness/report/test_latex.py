import re
import shutil
import subprocess
from dataclasses import replace

import pytest

from studyseal.analysis import sql
from studyseal.analysis.compute import Table
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.report import latex
from studyseal.harness.report.combined import Source, combine
from studyseal.harness.report.labels import labels_of
from studyseal.harness.report.paper import LAYOUTS
from studyseal.harness.report.tabular import BREAK, escaped
from tests.support import ROOT, read_lines, table, write_records

GOLDEN = ROOT / "tests/golden"
HOSTILE = ("\\input{x} & 5% ^^5c #1 $ ~_{", "[é漢\x1b\n\\end{table} łódź ą--->", "W" * 70, "*a/" + "long_name_" * 8)
COLUMNS = ("model", "condition", "block", "family", "planned", "scored", "abstained", "errored", "unrun", "proven")


def challenge(*rows):
    """Each row is a model and a family, and has 5 right of 8 replies."""
    counts = (10, 7, 1, 2, 0, 5, 0.625, 0.3057, 0.9286)
    rows = tuple((model, "baseline", "b", family, *counts) for model, family in rows)
    return Table("challenge", (*COLUMNS, "rate", "rate_low", "rate_high"), rows)


def floats(*tables):
    combined = combine([Source(GOLDEN / "challenge-1", tables)])
    return latex.floats(combined, combined.tables)


def digest_of(run):
    return sha256((run / "seal.json").read_bytes())


def without_comments(text):
    return re.sub(r"(?<!\\)%.*", "", text).strip()


def test_by_default_each_headline_table_is_one_float_with_the_seals_digest(cli):
    run = GOLDEN / "hosted-1"
    printed = cli("tables", run, "--format", "latex").out.replace(BREAK, "")
    assert re.findall(r"\\label\{tab:(.*)\}", printed) == ["determinism", "effects", "safety"]
    assert [digest_of(run) in caption for caption in re.findall(r"\\caption\{.*", printed)] == [True] * 3
    assert "% --table NAME gives the others: survival, forks, agreement," in printed


def test_a_bare_table_is_a_tabular_alone_with_its_counts_and_its_runs_digests(cli, reference):
    runs = (reference, GOLDEN / "challenge-1")
    printed, row = cli("tables", *runs, "--table", "challenge", "--bare").out, table(reference, "challenge")[0]
    assert re.fullmatch(r"\\begin\{tabular\}((?!\\begin|\\caption).)*\\end\{tabular\}", without_comments(printed), re.S)
    assert re.findall(r"% seal sha256 (\w+)", printed) == list(map(digest_of, runs))
    shares = (float(row[column]) * 100 for column in ("rate", "rate_low", "rate_high"))
    assert "& {proven}/{planned} & {:.1f} [{:.1f}, {:.1f}]".format(*shares, **row) in printed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--bare"], "Choose it with --table NAME. The tables are: determinism, effects, survival"),
        (["--bare", "--table", "effects", "--table", "forks"], "Give --table once"),
        (["--table", "nope"], "There is no table nope. The tables are: determinism, effects, survival"),
        (["--bare", "--json"], "each choose what is printed"),
    ],
)
def test_an_unclear_choice_of_table_is_refused(cli, options, cause):
    result = cli("tables", GOLDEN / "determinism-1", *options)
    assert (result.code, result.out, cause in result.err) == (2, "", True)


def test_a_changed_run_gets_no_table_and_an_unsealed_one_a_visible_warning_and_no_digest(cli, reference):
    write_records(reference, read_lines(reference / "records.jsonl")[1:])
    result = cli("tables", reference, "--format", "latex")
    assert (result.code, result.out, "does not verify" in result.err) == (1, "", True)
    (reference / "seal.json").unlink()
    for options in (["--format", "latex"], ["--table", "accuracy", "--bare"]):
        printed = cli("tables", reference, *options).out
        assert (r"\textbf{Partial:}" in without_comments(printed), "256" in printed) == (True, False)


def test_a_pilot_says_so_in_a_bare_table(cli):
    assert r"\textbf{Pilot:}" in without_comments(
        cli("tables", ROOT / "results/published/opencode-llamacpp-cpu", "--bare").out
    )


def test_a_row_has_its_count_beside_its_rate_and_a_control_has_no_estimate():
    printed = floats(challenge(("vllm/org/m", "f"), ("scripted-control/careful", "f"))).replace(BREAK, "")
    assert r"m & 5/8 & 62.5 [30.6, 92.9] & 1 & 2 \\" in printed
    assert r"scripted control: careful & 5/8 & -- & 1 & 2 \\" in printed
    assert "is a fixed script and not a model" in printed


@pytest.mark.parametrize(
    ("models", "own"),
    [
        (["vllm/org/a", "vllm/org/b"], {"model": ["a", "b"]}),
        (["vllm/org/a", "llamacpp/org/a"], {"engine": ["vllm", "llamacpp"]}),
        (["vllm/org/a [f32]", "vllm/org/a [bf16]"], {"setting": ["f32", "bf16"]}),
        (["vllm/ours/a", "vllm/theirs/a"], {"model": ["vllm/ours/a", "vllm/theirs/a"]}),
        (["ours/a", "ours/b"], {"model": ["ours/a", "ours/b"]}),
    ],
)
def test_models_are_labelled_by_what_tells_them_apart(models, own):
    assert labels_of([{"model": model} for model in models]).own == own


def test_every_shipped_table_has_a_layout():
    assert set(LAYOUTS) == sql.table_names()


def test_text_can_run_no_command_and_end_no_cell():
    assert (
        escaped("\\input{x} & 5% ^^5c") == r"\textbackslash{}input\{x\} \& 5\% \textasciicircum{}\textasciicircum{}5c"
    )
    assert escaped("\n[é漢\x1b---") == r" {[}é{[}U+6F22]\textbackslash{}x1b-{}-{}-"


def test_a_wide_and_long_table_is_split_with_every_value_once_and_a_null_as_a_dash():
    rows = tuple((f"name{row}", None, *range(10_000 + 30 * row, 10_030 + 30 * row)) for row in range(40))
    printed = floats(Table("wide", tuple(f"c{n}" for n in range(32)), rows, custom=True))
    assert sorted(map(int, re.findall(r"& (\d{5})", printed))) == list(range(10_000, 11_200))
    lines = [line for line in printed.splitlines() if re.search(r"& \d{5}", line)]
    assert [line for line in lines if not line.startswith("name") or line.count("&") > 11] == []
    assert ("name0 & -- &" in printed, ", continued" in printed) == (True, True)


def test_no_more_floats_wait_for_a_page_than_latex_can_hold():
    printed = floats(*(Table(f"t{n}", ("a",), ((n,),), custom=True) for n in range(40)))
    assert [part.count(r"\begin{table}") for part in printed.split(r"\clearpage")] == [16, 16, 8]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex, with booktabs")
def test_hostile_names_compile_and_fit_the_page(tmp_path):
    hostile = challenge(*((model, family) for family in HOSTILE for model in HOSTILE))
    sources = [
        Source(GOLDEN / "challenge-1", [hostile], HOSTILE[0]),
        Source(GOLDEN / "hosted-1", [challenge(("m", "f"))]),
    ]
    combined = combine(sources)
    [both] = combined.tables
    body = latex.floats(combined, [both]) + "\\noindent" + latex.bare(combined, replace(both, rows=both.rows[-3:]))
    (tmp_path / "a.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    done = subprocess.run(
        ["pdflatex", "-interaction=batchmode", "a.tex"], cwd=tmp_path, capture_output=True, check=False
    )
    log = (tmp_path / "a.log").read_text(errors="replace")
    assert (done.returncode, re.findall("^!.*|Overfull.*|.*too large.*", log, re.M)) == (0, [])
