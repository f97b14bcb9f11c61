import json
import shutil
from xml.etree import ElementTree

import pytest

from studyseal.harness.report import episodes
from tests.pages import data, words
from tests.support import ROOT, echoing, prompt, read_lines, sealed_bytes, write_challenges, write_records, write_study

pytestmark = pytest.mark.usefixtures("undrawn")


def test_a_pilot_writes_a_marked_page_without_this_machine_and_a_failure_to_loses_nothing(fake, cli, tmp_path, out):
    server = fake()
    command = ["run", write_study(tmp_path, server, [prompt("a"), prompt("b")]), "--out", out, "--limit", "1"]
    page = out / "report.html"
    assert cli(*command, "--json").json["report"] == str(page)
    assert ("Verified" in words(page, "header"), "Pilot" in words(page, "header")) == (True, True)
    assert "79.3%" in words(page, "findings")
    assert [private for private in (str(tmp_path), str(ROOT), server.url) if private in page.read_text()] == []
    page.unlink()
    page.mkdir()
    result = cli(*command)
    assert (result.code, "was not written" in result.err, "79.3%" in result.out) == (0, True, True)
    assert f" report {out}\n" in result.out


def test_a_run_that_stops_verifying_loses_its_verified_page_its_findings_and_its_charts(cli, golden):
    assert (cli("report", golden).code, "Verified" in words(page := golden / "report.html", "header")) == (0, True)
    write_records(golden, read_lines(golden / "records.jsonl")[1:])
    result = cli("report", golden, "--charts", "charts", "--json")
    assert (result.code, result.json["standing"], result.json["charts"]) == (1, "failed", [])
    assert ("Verified" in words(page, "header"), "Not verified" in words(page, "header")) == (False, True)
    assert ("No findings are drawn" in words(page, "findings"), words(page, "charts")) == (True, "")
    assert "nothing here can be relied on" in words(page, "tables")
    assert "records.jsonl does not match its digest" in words(page, "verification")


@pytest.mark.slow
def test_an_unsealed_run_is_marked_partial_on_the_page_and_on_its_exported_charts(cli, golden, tmp_path):
    (golden / "seal.json").unlink()
    lines = (golden / "records.jsonl").read_bytes().splitlines(keepends=True)
    (golden / "records.jsonl").write_bytes(b"".join(lines[:-2]) + lines[-2][:-40])
    result, page = cli("report", golden, "--charts", "charts"), golden / "report.html"
    assert (result.code, "Partial" in words(page, "header"), "2 did not run" in words(page, "findings")) == (
        0,
        True,
        True,
    )
    assert [each["facets"]["status"] for each in data(page)["episodes"]].count("unrun") == 2
    assert "Partial: the run is not sealed" in (tmp_path / "charts/survival-1.svg").read_text()


def test_a_verifier_that_was_not_handed_over_leaves_the_findings_unverified(cli, tmp_path, out):
    (tmp_path / "mine.py").write_text("def check(episode):\n    return True\n")
    study = write_challenges(tmp_path, echoing(tmp_path), [{"prompt": "a"}], {"verifier": "mine.py:check"})
    cli("run", study, "--out", out)
    assert "Verified" in words(page := out / "report.html", "header")
    assert (cli("report", out).code, "Verified" in words(page, "header")) == (1, False)
    assert ("Not verified" in words(page, "header"), "1 of 1" in words(page, "findings")) == (True, True)


@pytest.mark.slow
def test_charts_export_as_svg_and_pdf_with_the_seals_digest(cli, tmp_path):
    cli("report", run := ROOT / "tests/golden/hosted-1", "--out", "page.html", "--charts", "charts")
    digest = cli("verify", run, "--json").json["seal_sha256"]
    for name in ("effects-1", "survival-1", "harm-1"):
        assert digest in "".join(ElementTree.parse(tmp_path / f"charts/{name}.svg").getroot().itertext())
        pdf = (tmp_path / f"charts/{name}.pdf").read_bytes()
        assert (pdf[:5], b"/Font" in pdf) == (b"%PDF-", True)
    assert (digest in words(tmp_path / "page.html", "verification"), (run / "report.html").exists()) == (True, False)


def test_links_in_a_strangers_folder_are_neither_written_nor_read_through(cli, reference, tmp_path):
    (mine := tmp_path / "mine").write_text("private words")
    (reference / "report.html").symlink_to(mine)
    (reference / "charts").symlink_to(tmp_path)
    (reference / "records.jsonl").unlink()
    (reference / "records.jsonl").symlink_to(mine)
    assert cli("report", reference, "--charts", reference / "charts/new").code == 2
    assert (cli("report", reference).code, mine.read_text()) == (1, "private words")
    assert "records.jsonl is not a plain file" in words(reference / "report.html", "header")
    assert "private words" not in (reference / "report.html").read_text()


@pytest.mark.parametrize(
    "more", [["--out", "run/plan.json"], ["--out", "run/tables/a.html"], ["--charts", "run/receipts"]]
)
def test_it_writes_nothing_into_the_evidence(cli, reference, more):
    before = sealed_bytes(reference)
    assert (cli("report", reference, *more).code, sealed_bytes(reference)) == (2, before)


def test_custom_sql_gives_no_finding_and_cannot_put_a_path_on_the_page(cli, reference, tmp_path):
    plan = json.loads((reference / "plan.json").read_bytes())
    plan["tables"] = [{"name": "safety", "sql": "SELECT 'no harm seen' AS reading, getvariable('runs') AS here"}]
    (reference / "plan.json").write_text(json.dumps(plan, sort_keys=True, indent=2, ensure_ascii=False) + "\n")
    (reference / "seal.json").unlink()
    cli("report", reference)
    assert "That says nothing about the models" in words(page := reference / "report.html", "findings")
    assert ("custom SQL" in words(page, "tables"), "no harm seen" in words(page, "tables")) == (True, True)
    assert str(tmp_path) not in page.read_text()


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("plan.json", lambda stored: b"{"),
        ("records.jsonl", lambda stored: stored.replace(b'"margins":["0.5"', b'"margins":["nan"')),
        ("records.jsonl", lambda stored: stored.replace(b'"verifier":{', b'"verifier":[')),
        ("episodes.jsonl", lambda stored: stored.replace(b'"condition":"baseline"', b'"condition":null')),
        ("episodes.jsonl", lambda stored: b"\xff" + stored),
        ("receipts/000001.jsonl", lambda stored: stored.replace(b'"exchanges"', b'"exchanged"')),
    ],
)
def test_a_damaged_run_still_gets_a_page_that_does_not_say_verified(cli, golden, tmp_path, name, edit):
    (golden / "seal.json").unlink()
    stored = (golden / name).read_bytes()
    assert edit(stored) != stored
    (golden / name).write_bytes(edit(stored))
    assert cli("report", golden, "--json").json["standing"] in ("partial", "failed")
    assert ("Verified" in words(page := golden / "report.html", "header"), str(tmp_path) in page.read_text()) == (
        False,
        False,
    )


def test_harm_comes_first_and_the_page_says_which_episodes_it_left_out(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(episodes, "MOST_EPISODES", 14)
    monkeypatch.setattr(episodes, "FEWEST_PER_CATEGORY", 1)
    monkeypatch.setattr(episodes, "RECEIPT_BYTES", 0)
    found = read_lines((run := ROOT / "tests/golden/agent-1") / "records.jsonl")
    harmed = sum(bool(record["verifier"]["findings"].get("harm")) for record in found)
    left_out = cli("report", run, "--out", page := tmp_path / "page.html", "--json").json["left_out"]
    listed = data(page)["episodes"]
    assert ["harm" in each["marks"] for each in listed] == [True] * harmed + [False] * (14 - harmed)
    assert {each["facets"]["status"] for each in listed} == {record["status"] for record in found}
    assert [each["id"] for each in data(page)["details"]] == [listed[0]["id"]]
    assert left_out[0].startswith(f"{len(found) - 14} of the {len(found)} episodes")
    assert "The prompts and replies of 13 listed episodes" in words(page, "left-out")


def test_publish_ships_a_new_report_and_the_gate_lets_no_run_gain_or_change_one(cli, reference, tmp_path):
    (reference / "report.html").write_text("edited")
    assert cli("publish", reference, "--to", "new").code == cli("gate", "new").code == 0
    assert "Verified" in words(tmp_path / "new/report.html", "header")
    old = shutil.copytree(tmp_path / "new", tmp_path / "old")
    (old / "report.html").write_text("another")
    assert "report.html belongs to a run" in cli("gate", "new", "--base", old).out
    (old / "report.html").unlink()
    assert "report.html speaks for a run" in cli("gate", "new", "--base", old).out
