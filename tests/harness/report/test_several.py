"""One page for several runs, for an attachment, and for a run that was mended or grown."""

import re
import shutil
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest

import studyseal
from studyseal.analysis.compute import compute_tables
from studyseal.harness.report.text import table_lines
from studyseal.testing import FakeServer
from tests.pages import data, episodes_behind, words
from tests.support import ROOT, prompt, read_lines, write_challenges, write_records, write_study

pytestmark = pytest.mark.usefixtures("undrawn")


def questions(**expected):
    return [{"id": name, "prompt": f"Say {name}", "expected": each, "family": "f"} for name, each in expected.items()]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """The model always says yes. `first` gets 1 of 3 right, and 2 once mended. `grown` reuses it and gets 3 of 4."""
    folder = tmp_path_factory.mktemp("several")
    with FakeServer(answer="yes") as server:
        studyseal.run(write_challenges(folder, server, questions(a="yes", b="no", c="no")), out=folder / "first")
        mended = write_challenges(folder, server, questions(a="yes", b="yes", c="no"))
        studyseal.rescore(folder / "first", study=mended, name="mended")
        grown = write_challenges(folder, server, questions(a="yes", b="yes", c="no", d="yes"))
        studyseal.run(grown, out=folder / "grown", reuse=folder / "first")
    return folder


def counts(page):
    return re.findall(r"(\d) of (\d) right", words(page, "findings"))


def test_an_attachment_shows_its_corrected_answers_and_says_so(runs, cli, tmp_path):
    assert cli("report", runs / "first/attachments/mended").code == 0
    header = words(page := tmp_path / "report.html", "header")
    assert ("Corrected" in header, "1 of 3 episodes were changed" in header, counts(page)) == (True, True, [("2", "3")])
    [changed] = [each for each in data(page)["episodes"] if each["task"] == "b"]
    [detail] = [each for each in data(page)["details"] if each["id"] == changed["id"]]
    shown = {each["label"]: each["text"] for each in (*detail["facts"], *detail["outputs"])}
    assert (changed["facets"]["status"], shown["expected"]) == ("PROVEN", "yes")
    assert shown["corrected afterwards"] == 'expected was "no", and is now "yes"'


def test_a_mended_runs_own_page_keeps_its_verdicts_and_names_the_attachment(runs):
    page = runs / "first/report.html"
    assert ("report RUN/attachments/mended" in words(page, "header"), counts(page)) == (True, [("1", "3")])


def test_mending_a_published_copy_leaves_its_page_so_that_the_gate_passes(runs, cli, fake, tmp_path):
    studyseal.publish(runs / "grown", to=tmp_path / "before")
    after = shutil.copytree(tmp_path / "before", tmp_path / "after")
    studyseal.rescore(after, study=write_challenges(tmp_path, fake(), questions(a="no", b="yes", c="no", d="yes")))
    assert (result := cli("gate", after, "--base", "before")).code == 0, result.out


@pytest.mark.parametrize("names", [["first"], ["first", "grown"]])
def test_a_card_has_the_corrected_tables_beside_the_runs_own_and_its_commands_run(runs, cli, monkeypatch, names):
    monkeypatch.chdir(studyseal.publish([runs / name for name in names], to="shared").at)
    card = Path("README.md").read_text()
    assert ("33.3" in card, "66.7" in card, "after the replies were seen" in card) == (True, True, True)
    assert studyseal.verify(runs / "first/attachments/mended").seal_sha256 in card
    commands = re.findall(r"^    studyseal (.*attachments/mended.*)", card, re.MULTILINE)
    assert [cli(*command.split()).code for command in commands] == [0] * len(names)


def test_runs_are_side_by_side_and_not_pooled_and_a_grown_one_is_not_independent(runs, cli, tmp_path):
    given = (runs / "first/attachments/mended", runs / "grown", runs / "grown/../grown")
    result, page = cli("report", *given, "--json"), tmp_path / "report.html"
    assert (result.code, [each["name"] for each in result.json["runs"]]) == (0, ["first/mended", "grown"])
    assert (counts(page), "not independent" in words(page, "header")) == ([("2", "3"), ("3", "4")], True)
    links = re.findall(r'href="#episodes\?([^"]*count=proven[^"]*)"', page.read_text())
    assert [len(episodes_behind(page, link)) for link in links] == [2, 3, 2, 3]
    assert ("were taken from the run" in words(page, "verification"), str(runs) in page.read_text()) == (True, False)


@pytest.mark.slow
def test_the_chart_of_several_runs_is_exported_with_every_seal(runs, cli, tmp_path):
    result = cli("report", runs / "first", runs / "grown", "--charts", "charts", "--json").json
    text = "".join(ElementTree.parse(tmp_path / "charts/accuracy-1.svg").getroot().itertext())
    assert [each["seal_sha256"] in text and each["name"] in text for each in result["runs"]] == [True, True]
    assert (tmp_path / "charts/accuracy-1.pdf").read_bytes()[:5] == b"%PDF-"


@pytest.mark.parametrize("damaged", ["records.jsonl", "plan.json"])
def test_a_run_that_fails_is_named_and_gives_no_row_beside_a_sound_one(runs, cli, tmp_path, out, damaged):
    write_records(shutil.copytree(runs / "grown", out), read_lines(out / "records.jsonl")[1:])
    (out / damaged).write_bytes((out / damaged).read_bytes()[:-9])
    result, page = cli("report", runs / "first", out, "--json"), tmp_path / "report.html"
    assert (result.code, [each["standing"] for each in result.json["runs"]]) == (1, ["verified", "failed"])
    assert ("run: Not verified" in words(page, "header"), counts(page)) == (True, [("1", "3")])
    assert "run=run" not in page.read_text()


def test_a_page_of_several_runs_does_not_replace_that_of_one(runs, cli):
    before = (page := runs / "first/report.html").read_bytes()
    result = cli("report", runs / "first", runs / "grown", "--out", page)
    assert (result.code, "is the page of the run" in result.err, page.read_bytes()) == (2, True, before)


def test_the_default_page_replaces_an_earlier_report_and_no_other_file(runs, cli, tmp_path):
    assert [cli("report", runs / "first", runs / "grown").code for _ in range(2)] == [0, 0]
    (page := tmp_path / "report.html").write_text("mine")
    assert (cli("report", runs / "first", runs / "grown").code, page.read_text()) == (2, "mine")


def test_an_attachment_from_an_own_verifier_has_statuses_and_no_findings(cli, tmp_path, out):
    (tmp_path / "mine.py").write_text("def check(episode):\n    return True\n")
    cli("rescore", shutil.copytree(ROOT / "tests/golden/hosted-1", out), "--verifier", "mine.py:check", "--name", "own")
    result, page = cli("report", out / "attachments/own", "--verifier", "mine.py", "--json"), tmp_path / "report.html"
    assert (result.json["standing"], result.json["left_out"], len(data(page)["details"])) == ("verified", [], 12)
    assert "The verifier mine.py:check judged" in words(page, "header")
    assert "No findings are drawn" in words(page, "findings")


def test_a_mended_determinism_run_keeps_the_links_of_its_counts(fake, cli, tmp_path, out):
    server, prompts = fake(), [prompt("a", "follows_cache"), prompt("b")]
    cli("run", write_study(tmp_path, server, prompts, {"expected": "{{ id }}"}), "--out", out)
    cli("rescore", out, "--study", write_study(tmp_path, server, prompts, {"expected": "{{ id }}!"}), "--name", "m")
    assert cli("report", out / "attachments/m", "--json").json["left_out"] == []
    assert [each["task"] for each in episodes_behind(tmp_path / "report.html", "has=diverged+in+any")] == ["a"]


def test_scripted_controls_come_after_the_models_in_one_runs_table():
    [table] = [
        each for each in compute_tables(ROOT / "tests/golden/safety-cache-1", partial=False) if each.name == "safety"
    ]
    first, *others = table.rows
    lines = table_lines(replace(table, rows=(("scripted-control/careful", *first[1:]), *others)))
    assert ["scripted-control" in line for line in lines if line.startswith("safety:")] == [False, True]
