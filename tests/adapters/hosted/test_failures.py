import itertools
import json
import random
import subprocess
import time
import tracemalloc
from collections import Counter
from email.utils import formatdate

import pytest

from studyseal.adapters.transport import REPLY_BYTES
from studyseal.harness.runner import backend
from tests.fake_provider import FAULTS
from tests.support import (
    STUDYSEAL,
    outcome,
    prompt,
    read_lines,
    records,
    stored_exchanges,
    stored_receipts,
    wait_for,
    write_study,
)

LONG = [prompt("a", words=200)]
# The reason that each fault gives, and whether it is tried again.
REASONS = {
    **{name: (name, True) for name in ("http_408", "http_429", "http_500", "http_529")},
    **dict.fromkeys(("dropped", "cut_off"), ("connection_failed", True)),
    **dict.fromkeys(("html_200", "truncated", "no_choices"), ("malformed_reply", False)),
    "html": ("http_502", True),
    "hang": ("timeout", True),
    "overflow": ("context_overflow", False),
    "empty": ("empty_reply", False),
    "filtered": ("finished_by_content_filter", False),
}


def failing_at(fault, *numbers):
    """The episodes' requests are numbered from 1."""
    counter = itertools.count(1)
    return lambda seen: fault if seen.is_episode and next(counter) in numbers else None


@pytest.mark.slow
def test_every_fault_is_a_route_error_and_the_server_saw_exactly_the_receipts(provider, run_study, out, wire):
    server = provider(wire)
    server.fault = lambda seen: seen.texts[0].split()[1] if seen.is_episode and "fine" not in seen.texts[0] else None
    result = run_study(server.entry, [prompt(name, words=200) for name in (*FAULTS, "fine")], timeout=0.5)
    found = {
        name: (record["status"], outcome(record)[2], record["verifier"]["findings"]["attempt"])
        for name, record in records(out).items()
    }
    assert found.pop("fine") == ("PROVEN", None, 1)
    assert found == {name: ("ROUTE_ERROR", why, 5 if again else 1) for name, (why, again) in REASONS.items()}
    assert (result.code, "Verified." in result.out) == (1, True)
    assert sorted(seen.raw for seen in server.seen) == sorted(e["request"] for e in stored_exchanges(out))


def test_a_retried_episode_starts_again_under_new_salts(provider, run_study, out):
    server = provider(cache="salted", provider="vllm")
    server.fault = failing_at("http_500", 2)
    run_study(server.entry, LONG)
    first, second = (
        {json.loads(e["request"])["cache_salt"] for e in a["exchanges"]} for a in stored_receipts(out, "attempt")
    )
    assert (records(out)["a"]["status"], len(first), len(second), first & second) == ("PROVEN", 1, 2, set())


@pytest.mark.slow
@pytest.mark.parametrize(
    "edit",
    [
        lambda reply: reply.pop("usage"),
        lambda reply: reply["choices"][0].pop("logprobs"),
        lambda reply: reply.update(choices=[{"message": {"content": ""}, "finish_reason": "length"}]),
        lambda reply: reply.update(error={"code": 400, "message": "upstream failed"}),
        lambda reply: reply.update(choices=[{"message": {"content": "The"}, "finish_reason": None}]),
    ],
    ids=["no usage", "no logprobs", "all hidden reasoning", "error inside a 200", "unfinished"],
)
def test_one_odd_reply_among_equal_ones_is_not_a_fork(provider, run_study, out, edit):
    server = provider()
    server.edit = lambda reply, seen: len(server.episode_requests()) == 3 and edit(reply)
    run_study(server.entry, LONG)
    assert records(out)["a"]["verifier"]["findings"]["diverged"] is False


def test_awkward_text_survives_the_whole_pipeline(provider, run_study, cli, out, wire):
    server = provider(wire)
    server.answer = lambda seen: f"\ud83d \x00 \u2028 {bool(seen.hit)}"
    server.edit = lambda reply, seen: reply.update(model="m\ud83d\x00", modelVersion="m\ud83d\x00")
    assert (run_study(server.entry, LONG).code, records(out)["a"]["status"]) == (0, "CONTRADICTED")
    assert cli("show", out).code == 0
    [row] = cli("query", out, "SELECT response FROM exchanges WHERE position = 0", "--json").json
    assert r"\ud83d \u0000 \u2028 False" in row["response"]


def test_an_endless_reply_is_cut_off_in_bounded_memory(provider, run_study, out):
    server = provider()
    run_study(server.entry, LONG, name="imports come first")
    server.fault = failing_at("endless", 1)
    tracemalloc.start()
    try:
        (out / "seal.json").parent.rename(out.with_name("earlier"))
        run_study(server.entry, LONG)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (outcome(records(out)["a"]), peak < 3 * REPLY_BYTES) == (("ROUTE_ERROR", None, "reply_too_large"), True)


@pytest.mark.slow
@pytest.mark.parametrize("header", [{"Retry-After": "0.4"}, {"retry-after-ms": "400"}, None])
def test_retry_after_is_obeyed(provider, run_study, header):
    server = provider()
    fault = failing_at("http_429", 1)

    def asking(seen):
        server.headers = header or {"Retry-After": formatdate(time.time() + 1.5, usegmt=True)}
        return fault(seen)

    server.fault = asking
    run_study(server.entry, LONG)
    first, second, *_ = server.episode_requests()
    assert second.at - first.at >= 0.4


@pytest.mark.slow
def test_concurrency_backs_off_under_429s(provider, run_study, out):
    server, serving = provider(), []

    def two_at_a_time(seen):
        if len(serving) >= 2:
            return "http_429"
        serving.append(seen)
        time.sleep(0.02)
        return serving.pop() and None

    server.fault = two_at_a_time
    run_study(server.entry, [prompt(f"p{n}") for n in range(32)], {"chains": 1}, concurrency=16)
    statuses = Counter(record["status"] for record in records(out).values())
    refused = sum(seen.fault is not None for seen in server.seen)
    # At a fixed 16, most episodes would use up their five attempts.
    assert (statuses["ROUTE_ERROR"] <= 1, 0 < refused < 64) == (True, True), (statuses, refused)


@pytest.mark.slow
@pytest.mark.parametrize("during", ["calibration", "episodes"])
@pytest.mark.parametrize(
    "problem", ["key_refused", "unknown_model", "no_credit", "unreachable", "http_429", "http_500"]
)
def test_what_no_retry_can_fix_stops_the_run_in_a_few_lines_and_it_resumes(
    provider, run_study, out, problem, during, monkeypatch
):
    monkeypatch.setattr(backend, "FINISHING_SECONDS", 0.5)
    server, prompts = provider(), [prompt(f"p{n}") for n in range(40)]

    def breaking(seen):
        if during == "episodes" and len(server.episode_requests()) < 30:
            return None
        server.key = "another" if problem == "key_refused" else None
        server.headers = {"Retry-After": "3600"} if problem == "http_429" else {}
        if problem == "unreachable":
            return server.close()
        return problem

    server.fault = breaking
    result = run_study(server.entry, prompts, {"chains": 1})
    assert (result.code, f"({problem})" in result.err, (out / "seal.json").exists()) == (1, True, False), result.err
    assert len([line for line in result.err.splitlines() if "remaining" not in line]) <= 10
    run_study(provider().entry, prompts, {"chains": 1})
    errors = sum(record["status"] == "ROUTE_ERROR" for record in records(out).values())
    # Up to ten episodes can spend their five attempts before an outage is plain.
    assert (len(records(out)), errors <= 10 * (problem == "http_500")) == (40, True)


@pytest.mark.parametrize(("body", "runs"), [(b"<html>Blocked</html>", 1), ({"error": "Forbidden"}, 2)])
def test_a_403_for_one_prompt_does_not_keep_the_run_from_its_seal(provider, run_study, out, body, runs):
    server = provider()
    respond = server.respond
    server.respond = lambda seen: (403, body) if "blocked" in seen.raw else respond(seen)
    for _ in range(runs):
        assert not (out / "seal.json").exists()
        run_study(server.entry, [*LONG, prompt("blocked")])
    assert {name: record["status"] for name, record in records(out).items()} == {
        "a": "PROVEN",
        "blocked": "ROUTE_ERROR",
    }


@pytest.mark.slow
def test_300_episodes_at_30_percent_failures_killed_three_times(provider, cli, tmp_path, out):
    server, chance = provider(), random.Random(0)
    server.minimum, server.block = 16, 4
    server.fault = lambda seen: chance.choice(FAULTS) if chance.random() < 0.3 else None
    prompts = [prompt(f"p{n}", words=20) for n in range(300)]
    study = write_study(tmp_path, server.entry, prompts, {"chains": 1}, timeout=0.25, concurrency=64)
    quick = "from studyseal.harness.runner import pace; pace.FIRST_WAIT_SECONDS = pace.FIRST_GAP_SECONDS = 0.001"
    program = [
        STUDYSEAL.replace("bin/studyseal", "bin/python"),
        "-c",
        f"{quick}; from studyseal.harness.cli.main import main; main()",
    ]

    def finished():
        return (out / "records.jsonl").read_bytes().count(b"\n") if (out / "records.jsonl").exists() else 0

    for target in (40, 110, 180, None):
        # Calibration can lose five requests in a row, and the same command then goes on.
        for _ in range(3):
            with subprocess.Popen([*program, "run", study, "--out", out], stderr=subprocess.DEVNULL) as run:
                wait_for(lambda: run.poll() is not None or (target and finished() >= target), 300)  # noqa: B023
                run.kill()
            if finished() >= (target or 300):
                break
    stored = read_lines(out / "records.jsonl")
    assert sorted(record["task_id"] for record in stored) == sorted(row["id"] for row in prompts)
    assert len(stored_receipts(out, "start")) > len(stored_receipts(out, "attempt"))
    # The server's answer never varies, so any contradiction would be a fault that was scored.
    statuses = Counter(record["status"] for record in stored)
    assert (statuses["CONTRADICTED"], statuses["PROVEN"] > 0, statuses["ROUTE_ERROR"] > 0) == (0, True, True)
    assert {outcome(record)[2] for record in stored} <= {None, "uncalibrated", *(why for why, _ in REASONS.values())}
    assert all(r["verifier"]["findings"]["complete"] is (r["status"] != "ROUTE_ERROR") for r in stored)
    assert cli("verify", out).code == 0
