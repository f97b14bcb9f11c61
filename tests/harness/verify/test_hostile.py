import json
import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
import zstandard

from studyseal.analysis import untrusted
from studyseal.harness.evidence.canonical import canonical, indented, sha256
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.shards import Shard, shard_name
from studyseal.harness.verify.run import verify_run
from tests.support import ROOT, read_lines, reseal, write_receipts

SHARD = shard_name(1)


def edit_plan(run, edit):
    plan = json.loads((run / "plan.json").read_bytes())
    edit(plan)
    (run / "plan.json").write_bytes(indented(plan))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT * FROM read_text('SECRET')", "Permission Error"),
        ("SELECT * FROM read_text(run_files('link'))", "Permission Error"),
        ("SELECT * FROM read_text(run_files('receipts/../../secret'))", "Permission Error"),
        ("WITH RECURSIVE t(n) AS (SELECT 1 UNION ALL SELECT n FROM t) SELECT count(*) FROM t", "did not finish"),
        ("SELECT sleep_ms(100000)", "did not finish"),
        ("SELECT * FROM range(1000000000000)", "more than 1,000,000 rows|did not finish"),
        ("SELECT len(list(repeat('a', 1000000) || range)) FROM range(100000)", "emory|did not finish"),
        ("COPY (SELECT 1) TO 'written'", "not one SELECT"),
    ],
    ids=range(8),
)
def test_sql_that_reads_files_or_never_ends_fails(cli, reference, tmp_path, monkeypatch, sql, message):
    monkeypatch.setattr(untrusted, "SECONDS", 0.3 if "did not finish" in message else 5)
    (tmp_path / "secret").write_text("hunter2")
    (reference / "link").symlink_to(tmp_path / "secret")
    edit_plan(reference, lambda plan: plan["tables"][0].update(sql=sql.replace("SECRET", str(tmp_path / "secret"))))
    result = cli("tables", reference)
    assert (result.code, any(part in result.err for part in message.split("|"))) == (1, True), result.err
    assert "hunter2" not in result.out + result.err


def test_a_definition_hidden_behind_a_released_ones_name_is_custom(cli, reference):
    edit_plan(reference, lambda plan: plan["definitions"].insert(0, {"name": "wilson", "sql": "CREATE MACRO m() AS 1"}))
    assert cli("tables", reference, "--json").json["challenge"]["custom"] is True


def test_python_in_the_folder_is_not_imported(cli, reference, monkeypatch):
    edit_plan(reference, lambda plan: plan["tables"][0].update(sql="SELECT 1"))
    (reference / "duckdb.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(reference)
    assert (cli("tables", ".").code, (reference / "ran").exists()) == (0, False)


@pytest.mark.parametrize("name", ["../secret", "/etc/hostname"])
def test_a_seal_cannot_name_a_file_outside(cli, reference, name):
    (reference / "seal.json").write_text((reference / "seal.json").read_text().replace("records.jsonl", name))
    assert "which is outside the run" in cli("verify", reference).out


@pytest.mark.parametrize("name", ["seal.json", "seal.json.sig", "plan.json", "receipts/.hidden", "attachments"])
@pytest.mark.parametrize("command", ["verify", "tables", "show"])
def test_a_link_is_refused_by_each_reader(cli, reference, tmp_path, name, command):
    (tmp_path / "elsewhere").write_text("{}")
    (reference / name).unlink(missing_ok=True)
    (reference / name).symlink_to(tmp_path / "elsewhere")
    result = cli(command, reference)
    assert (result.code, f"{name} is not a plain file" in result.out + result.err) == (1, True)


def test_a_pipe_is_not_opened(cli, reference):
    (reference / "records.jsonl").unlink()
    os.mkfifo(reference / "records.jsonl")
    assert [cli(command, reference).code for command in ("verify", "tables")] == [1, 1]


@pytest.mark.parametrize("name", ["seal.json", "plan.json", "episodes.jsonl", "records.jsonl", SHARD])
@pytest.mark.parametrize("attack", ["repeated key", "deep"])
def test_repeated_keys_and_deep_nesting_fail_and_name_the_file(cli, reference, name, attack):
    stored = b"".join(Shard(reference / name)).decode()
    key = next(iter(json.JSONDecoder().raw_decode(stored)[0]))
    value = '"x"' if attack == "repeated key" else "[" * 100_000 + "]" * 100_000
    edited = stored.replace("{", f'{{"{key}":{value},', 1).encode()
    (reference / name).write_bytes(zstandard.compress(edited) if name == SHARD else edited)
    result = cli("verify", reference)
    assert (result.code, name in result.out, len(result.out) < 5000) == (1, True, True)
    assert attack == "deep" or name == "episodes.jsonl" or "is given twice" in result.out


def test_a_pattern_that_never_finishes_matching_is_given_up_in_any_thread(cli, out, monkeypatch):
    monkeypatch.setenv("STUDYSEAL_VERIFIER_SECONDS", "0.1")
    run = shutil.copytree(ROOT / "tests/golden/agent-1", out)
    episodes, stored = read_lines(run / "episodes.jsonl"), read_lines(run / "receipts/000001.jsonl")
    for episode in (*episodes, *(receipt["episode"] for receipt in stored if "episode" in receipt)):
        episode["design"]["done"]["reply"] = "(.*)*(.*)*(.*)*!"
    (run / "episodes.jsonl").write_bytes(b"".join(canonical(episode) + b"\n" for episode in episodes))
    edit_plan(run, lambda plan: plan.update(episodes_sha256=sha256((run / "episodes.jsonl").read_bytes())))
    boot = stored[0] | {"plan_sha256": sha256((run / "plan.json").read_bytes())}
    write_receipts(run, [boot])
    cited = {"plan_sha256": boot["plan_sha256"]}, {"boots": [sha256((run / "receipts/000001.jsonl").read_bytes()[:-1])]}
    attempt = next(r for r in stored if r["type"] == "attempt" and "PORT=" in r["exchanges"][-1]["response"])
    start = next(r for r in stored if r.get("episode_id") == attempt["episode"]["episode_id"])
    write_receipts(run, [boot, start | cited[0], attempt | cited[0] | cited[1]])
    reseal(run)
    assert "kept its verifier busy" in cli("verify", run).out
    with ThreadPoolExecutor() as thread:
        assert "kept its verifier busy" in str(thread.submit(verify_run, RunFolder(run)).result().checks)


def test_verify_leaves_the_callers_signal_handler_and_timer_as_they_were(reference):
    handler = signal.signal(signal.SIGVTALRM, ours := lambda *_: None)
    signal.setitimer(signal.ITIMER_VIRTUAL, 1000, 500)
    try:
        assert verify_run(RunFolder(reference)).passed
    finally:
        left, interval = signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        found = signal.signal(signal.SIGVTALRM, handler)
    assert (found, interval, left > 500) == (ours, 500, True)


def test_a_released_table_cannot_be_repeated_to_stall(cli, reference):
    edit_plan(reference, lambda plan: plan.update(tables=plan["tables"][:1] * 5000))
    assert "two tables the same name" in cli("verify", reference).out
