import re

from studyseal.analysis.compute import Table
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.report.latex import escaped, to_latex
from tests.support import read_lines, table, write_records


def test_every_table_carries_the_seals_digest_and_its_numbers(cli, reference):
    printed, digest = cli("tables", reference, "--format", "latex").out, sha256((reference / "seal.json").read_bytes())
    captions = re.findall(r"\\caption\{.*", printed.replace(r"\allowbreak{}", ""))
    assert (len(captions) >= 2, [caption for caption in captions if digest not in caption]) == (True, [])
    row = table(reference, "challenge")[0]
    assert f"{row['family']} & {row['planned']} & {row['scored']} &" in printed
    assert rf"{float(row['rate_low']) * 100:.1f}\% to {float(row['rate_high']) * 100:.1f}\% \\" in printed


def test_a_changed_run_gets_no_table_and_an_unsealed_one_no_digest(cli, reference):
    write_records(reference, read_lines(reference / "records.jsonl")[1:])
    result = cli("tables", reference, "--format", "latex")
    assert (result.code, result.out, "does not verify" in result.err) == (1, "", True)
    (reference / "seal.json").unlink()
    printed = cli("tables", reference, "--format", "latex").out
    assert (r"\textbf{Partial" in printed, "SHA-256" in printed) == (True, False)
    assert cli("tables", reference, "--format", "latex", "--json").code == 2


def test_text_can_run_no_command_and_end_no_cell():
    assert escaped("\\input{x} & 5% ^^5c\n[é漢\x1b") == (
        r"\textbackslash{}input\{x\} \& 5\% \textasciicircum{}\textasciicircum{}5c {[}é{[U+6F22]}\textbackslash{}x1b"
    )


def test_a_wide_and_long_table_is_split_with_every_value_once_and_a_null_as_a_dash():
    rows = tuple((f"name{row}", None, *range(10_000 + 30 * row, 10_030 + 30 * row)) for row in range(40))
    printed = to_latex([Table("wide", tuple(f"c{n}" for n in range(32)), rows, custom=True)], "0" * 64, pilot=True)
    assert sorted(map(int, re.findall(r"& (\d{5})", printed))) == list(range(10_000, 11_200))
    lines = [line for line in printed.splitlines() if re.search(r"& \d{5}", line)]
    assert [line for line in lines if not line.startswith("name") or line.count("&") > 10] == []
    assert ("name0 & -- &" in printed, ", continued" in printed, r"\textbf{Pilot.}" in printed) == (True,) * 3


def test_no_more_floats_wait_for_a_page_than_latex_can_hold():
    printed = to_latex([Table(f"t{n}", ("a",), ((n,),), custom=True) for n in range(40)], None, pilot=False)
    assert [part.count(r"\begin{table}") for part in printed.split(r"\clearpage")] == [16, 16, 8]
