import pytest

from tests.support import (
    prompt,
    receipt_lines,
    records,
    reseal,
    sealed_bytes,
    stored_receipts,
    write_receipts,
)

PROMPTS = [prompt(name, words=200) for name in ("good", "bad", "worse")]


@pytest.fixture
def server(provider, run_study):
    """Its sealed run has two errors."""
    server = provider()
    server.fault = lambda seen: "truncated" if seen.is_episode and "good" not in seen.texts[0] else None
    assert "--retry-errors" in run_study(server.entry, PROMPTS).err
    server.fault, server.seen = lambda seen: None, []
    return server


def test_a_new_run_carries_the_receipts_and_tries_only_the_errors(server, cli, out):
    before, again = sealed_bytes(out), out.with_name("run-retry-1")
    result = cli("run", "study.yaml", "--out", out, "--retry-errors")
    assert (result.code, sealed_bytes(out), cli("verify", again).code) == (0, before, 0)
    assert {seen.texts[0].split()[1] for seen in server.episode_requests()} == {"bad", "worse"}
    assert (again / "receipts/000001.jsonl.zst").read_bytes().startswith(before["receipts/000001.jsonl.zst"])
    assert (records(again)["good"], records(again)["bad"]["status"]) == (records(out)["good"], "PROVEN")
    assert records(again)["bad"]["submission_id"] != records(out)["bad"]["submission_id"]
    assert records(again)["bad"]["verifier"]["findings"]["attempt"] == 2


def test_the_same_command_resumes_a_retry_then_retries_it_and_then_does_nothing(server, cli, tmp_path, out):
    command, sealed = ("run", "study.yaml", "--out", out, "--retry-errors"), []
    for fault in ("no_credit", "empty", None, None):
        server.fault = lambda seen, fault=fault: fault if "worse" in seen.texts[0] else None
        sealed.append((cli(*command).code, len(list(tmp_path.glob("run-retry-*/seal.json")))))
    assert sealed == [(1, 0), (1, 1), (0, 2), (0, 2)]


def test_without_out_it_takes_the_studys_latest_sealed_run(server, cli, tmp_path):
    assert "needs a sealed run" in cli("run", "study.yaml", "--retry-errors").err
    server.fault = lambda seen: "empty" if seen.is_episode else None
    cli("run", "study.yaml")
    server.fault = lambda seen: None
    assert cli("run", "study.yaml", "--retry-errors").code == 0
    assert len(list(tmp_path.glob("results/test-*-retry-1/seal.json"))) == 1


def test_a_run_that_does_not_verify_is_not_carried(server, cli, out):
    (out / "tables/spend.csv").write_text("edited")
    result = cli("run", "study.yaml", "--out", out, "--retry-errors")
    assert (result.code, "does not verify" in result.err, server.seen) == (1, True, [])


def test_a_reopening_cannot_give_a_verdict_a_second_chance(server, cli, out):
    cli("run", "study.yaml", "--out", out, "--retry-errors")
    again = out.with_name("run-retry-1")
    stored = receipt_lines(again)
    good = records(again)["good"]["submission_id"].partition(":")[2]
    write_receipts(again, [*stored, stored_receipts(again, "start")[-1] | {"episode_id": good, "attempt": 2}])
    reseal(again)
    assert "already had its outcome" in cli("verify", again).out
