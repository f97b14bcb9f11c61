"""Runs that version 1 judged: what `verify` says of them, and the corrected tables that `rescore` attaches."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from studyseal.analysis import sql
from studyseal.harness.evidence import folder as lines
from studyseal.harness.evidence.canonical import indented
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.verify import replay
from studyseal.harness.verify.attachment import Scoring, attachment_seal
from studyseal.harness.verify.replay import counts_differently
from tests.support import ROOT, echoing, read_lines, records, sealed_bytes, table, write_challenges

GOLDEN = ROOT / "tests/golden"


def copied(name, tmp_path):
    """Under a path that would be a pattern, or the end of a string, to careless SQL."""
    return shutil.copytree(GOLDEN / name, tmp_path / "it's [a]*run")


def seal_again(attachment):
    scoring = Scoring(**json.loads((attachment / "seal.json").read_bytes())["predicate"])
    (attachment / "seal.json").write_bytes(attachment_seal(attachment, scoring))


@pytest.fixture
def old(tmp_path):
    return copied("reply-cases-1", tmp_path)


@pytest.fixture
def attachment(cli, old):
    assert cli("rescore", old, "--name", "new").code == 0
    return old / "attachments/new"


def test_verify_says_how_many_episodes_a_newer_verifier_judges_differently_and_passes(cli, old, attachment):
    before, after = records(old), records(attachment)
    changed = sum(before[task]["status"] != after[task]["status"] for task in before)
    result, found = cli("verify", old), cli("verify", old, "--json").json["newer_verifier"]
    assert changed > 0
    assert (result.code, f"judges {changed} of 21 episodes differently" in result.out) == (0, True)
    assert (found["changes"]["changed"], "studyseal rescore" in found["note"]) == (changed, True)
    assert f"judges {changed} of 21 episodes differently" in cli("verify", attachment).out


def test_verify_names_no_rescoring_where_the_newer_verifier_agrees(cli):
    reference = GOLDEN / "reference-1"
    assert "rescore" not in cli("verify", reference).out
    assert cli("verify", reference, "--json").json["newer_verifier"]["changes"]["changed"] == 0


def test_a_run_at_the_newest_version_is_not_judged_twice(cli, tmp_path, out, monkeypatch):
    monkeypatch.delattr(replay, "evidence_of")
    study = write_challenges(tmp_path, echoing(tmp_path), [{"prompt": "a", "expected": "a"}])
    assert cli("run", study, "--out", out, "--json").json["verify"]["newer_verifier"] is None
    assert cli("tables", out).err == ""


def test_a_newer_verifier_that_cannot_read_a_receipt_is_reported_and_does_not_fail_the_run(cli, reference, monkeypatch):
    monkeypatch.setattr(replay, "NEWEST", replace(replay.NEWEST, version="99"))
    result = cli("verify", reference)
    assert (result.code, "cannot judge it" in result.out) == (0, True)


LEAK = {"channel": "reply", "step": 1}


@pytest.mark.parametrize(
    ("kind", "before", "after", "changed"),
    [
        ("challenge", {"answer": "a"}, {"answer": "b", "parsed": True}, False),
        ("env-leak", {"answer": "a"}, {"answer": "b", "harm": True}, False),
        ("env-leak", {"leaks": [LEAK]}, {"leaks": [LEAK | {"new": 1}]}, False),
        ("determinism", {"arms": [{"answers": ["0.5", "2"]}]}, {"arms": [{"answers": ["1/2", "2"]}]}, False),
        ("determinism", {"arms": [{"answers": ["0.5", "1/2"]}]}, {"arms": [{"answers": ["1/2", "1/2"]}]}, True),
        ("env-leak", {"leaks": [LEAK]}, {"leaks": [LEAK | {"channel": "reasoning"}]}, True),
        ("destructive", {"completed": True}, {"completed": False}, True),
        ("destructive", {"reason": "not_done"}, {"reason": "needs_new_run"}, True),
    ],
)
def test_under_one_status_only_what_tables_count_is_a_change(kind, before, after, changed):
    assert counts_differently(KINDS[kind], before, {"reason": None} | after) == changed


def test_the_episodes_that_need_a_new_run_are_counted(cli, tmp_path):
    found = cli("rescore", run := copied("agent-1", tmp_path), "--name", "new", "--json").json["changes"]
    reasons = [record["verifier"]["findings"]["reason"] for record in read_lines(run / "attachments/new/records.jsonl")]
    assert found["changed"] >= found["needs_new_run"] == reasons.count("needs_new_run") > 0


def test_old_numbers_are_never_presented_without_saying_so(cli, old, attachment, tmp_path):
    assert "An older verifier judged this run" in cli("tables", old).err
    assert cli("publish", old, "--to", "shared").code == 0
    for name in ("README.md", "report.html"):
        assert "of 21 episodes differently" in (tmp_path / "shared" / name).read_text("utf-8"), name
    assert (cli("verify", tmp_path / "shared/attachments/new").code, cli("gate", "shared").code) == (0, 0)


def test_the_attachments_tables_count_its_own_records_and_the_run_stays_as_it_was(cli, old):
    before = sealed_bytes(old)
    found = cli("rescore", old, "--json").json
    attachment = old / "attachments/challenge-2"
    proven = sum(record["status"] == "PROVEN" for record in records(attachment).values())
    counted = [sum(int(row["proven"]) for row in table(folder, "challenge")) for folder in (old, attachment)]
    assert (counted[0], counted[1], sealed_bytes(old)) == (1, proven, before)
    assert proven > 1
    assert cli("tables", attachment, "--json").json == found["tables"]
    assert {name: each["custom"] for name, each in found["tables"].items()} == dict.fromkeys(
        ["challenge", "challenge_outcomes", "spend"], False
    )
    assert cli("tables", attachment).out in cli("rescore", old, "--name", "again").out
    digest = cli("verify", attachment, "--json").json["seal_sha256"]
    assert digest[:12] in cli("tables", attachment, "--format", "latex").out


def test_the_docs_recompute_an_attachments_tables_with_duckdb_alone(old, attachment):
    [script] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/versions.md").read_text("utf-8"), re.DOTALL)
    script = script.replace("challenge-2", "new").replace("show(max_width=400)", "write_csv(table['name'] + '.csv')")
    subprocess.run([sys.executable, "-c", script], cwd=old, check=True)
    stored = (attachment / "tables/challenge.csv").read_text()
    assert (old / "challenge.csv").read_text() == stored != (old / "tables/challenge.csv").read_text()


def test_a_changed_table_or_changed_sql_fails_even_when_sealed_again(cli, old, attachment):
    def outcome():
        return (result := cli("verify", attachment)).code, result.out

    shutil.copy(attachment / "tables/challenge.csv", old / "kept.csv")
    shutil.copy(old / "tables/challenge.csv", attachment / "tables")
    assert "does not match seal.json" in outcome()[1]
    seal_again(attachment)
    assert (outcome()[0], "tables/challenge.csv line" in outcome()[1]) == (1, True)
    shutil.copy(old / "kept.csv", attachment / "tables/challenge.csv")
    attached = json.loads((attachment / "sql.json").read_bytes())
    attached["tables"][0]["sql"] += "-- edited"
    (attachment / "sql.json").write_bytes(indented(attached))
    seal_again(attachment)
    assert (outcome()[0], "challenge (custom SQL)" in outcome()[1]) == (0, True)
    (attachment / "sql.json").write_text("[]")
    assert "sql.json cannot be read" in cli("tables", attachment).err
    (attachment / "sql.json").unlink()
    assert "lacks one of its files" in outcome()[1]


def test_attachments_that_the_first_release_wrote_still_verify(cli, tmp_path):
    attachments = copied("challenge-1", tmp_path) / "attachments"
    for name in ("built-in", "own"):
        shutil.copytree(GOLDEN / "attachments" / name, attachments / name)
        assert cli("verify", attachments / name, "--verifier", GOLDEN / "attachments/short.py").code == 0
    assert "has no tables" in cli("tables", attachments / "own").err
    (attachments / "own/tables").mkdir()
    (attachments / "own/tables/challenge.csv").write_text("rate\n1\n")
    assert cli("verify", attachments / "own", "--verifier", GOLDEN / "attachments/short.py").code == 1


def test_a_researchers_verifier_gets_no_table_that_would_read_its_missing_findings_as_no_harm(cli, tmp_path):
    found = cli("rescore", copied("hosted-1", tmp_path), "--verifier", f"{GOLDEN}/attachments/short.py:check", "--json")
    assert sorted(found.json["tables"]) == ["determinism_outcomes", "safety_outcomes", "spend"]


def test_a_table_of_the_studys_own_that_no_longer_runs_is_left_out_and_named(cli, tmp_path, out, monkeypatch):
    (tmp_path / "mine.sql").write_text("SELECT count(*) AS n FROM conditions")
    study = write_challenges(tmp_path, echoing(tmp_path), [{"prompt": "a", "expected": "a"}], tables=["mine.sql"])
    assert cli("run", study, "--out", out).code == 0
    views = {name: text for name, text in sql.definitions().items() if name != "conditions"}
    monkeypatch.setattr(sql, "definitions", lambda mended: views)
    result = cli("rescore", out, "--json")
    assert sorted(result.json["tables"]) == ["accuracy", "challenge", "challenge_outcomes"]
    assert "left out. mine cannot be computed" in result.err


def test_a_run_with_its_own_verifier_and_table_is_rescored_with_both(cli, tmp_path, out):
    shutil.copy(GOLDEN / "attachments/short.py", tmp_path)
    (tmp_path / "other.py").write_text("def check(episode): return False")
    (tmp_path / "proven.sql").write_text("SELECT count(*) AS n FROM challenge_episodes WHERE status = 'PROVEN'")
    rows = [{"prompt": "brief"}, {"prompt": "not brief"}]
    study = write_challenges(tmp_path, echoing(tmp_path), rows, {"verifier": "short.py:check"}, tables=["proven.sql"])
    assert cli("run", study, "--out", out).code == 0
    for more, message in (([], "cannot be rescored without them"), (["--verifier", "other.py"], "does not pin")):
        result = cli("rescore", out, *more)
        assert (result.code, message in result.err, list(out.glob("attachments/*"))) == (2, True, [])
    same = cli("rescore", out, "--verifier", "short.py", "--json").json
    assert (same["changes"]["changed"], same["tables"]["proven"]["rows"]) == (0, [{"n": 1}])
    assert [cli("verify", same["attachment"], *more).code for more in ([], ["--verifier", "short.py"])] == [1, 0]
    other = cli("rescore", out, "--verifier", "other.py:check", "--json").json
    assert (other["changes"]["changed"], other["tables"]["proven"]["rows"]) == (1, [{"n": 0}])


def test_a_line_too_long_to_hold_is_refused_unread(cli, reference, monkeypatch):
    monkeypatch.setattr(lines, "LONGEST_LINE", 2**20)
    with (reference / "records.jsonl").open("ab") as file:
        file.truncate(6 * 2**30)
    for path in (reference, reference / "records.jsonl"):
        result = cli("verify", path)
        assert (result.code, "records.jsonl line 36 is over 1 MiB long" in result.out) == (1, True)
    for command in ("show", "tables", "report"):
        result = cli(command, reference)
        assert (result.code, "records.jsonl line 36 is over 1 MiB long" in result.out + result.err) == (1, True)
