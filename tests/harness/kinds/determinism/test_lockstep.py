"""Prompts in lockstep, against a fake server whose queue behaves as the real ones do, or has a planted fault."""

import asyncio
import io
import json
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import suppress

import pytest

import studyseal
from studyseal.adapters import lockstep
from studyseal.adapters.engine.inside_vllm.studyseal_guard import KeyOnEveryRoute
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.runner.backend import jobs_of
from tests.adapters.test_launch import option
from tests.support import (
    STUDYSEAL,
    outcome,
    prompt,
    read_lines,
    receipt_lines,
    records,
    report_text,
    stored_receipts,
    table,
    wait_for,
    write_study,
)

FOUR = {"lockstep": 4}
PROVEN = ("PROVEN", "identical", None)


def prompts(count, *faults):
    return [prompt(f"p{number}", *faults) for number in range(count)]


def outcomes(out):
    return set(map(outcome, records(out).values()))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dialect", "faults", "exchanges"), [("vllm", (), 4), ("vllm", ["no_priority"], 4), ("llamacpp", (), 1)]
)
def test_each_prompt_keeps_its_place_salt_and_record_and_the_batch_is_stored_once(
    fake, run_study, cli, out, dialect, faults, exchanges
):
    server = fake(dialect, faults, slots=4)
    rows = [*prompts(8, "follows_place"), prompt("last", "follows_place", "follows_cache")]
    assert "Verified." in run_study(server, rows, FOUR).out
    found = records(out)
    assert outcome(found.pop("last")) == ("CONTRADICTED", "follows_cache", None)
    assert set(map(outcome, found.values())) == {PROVEN}
    sizes = [re.search(r"inside one fixed batch of (\d)", found[f"p{number}"]["claim"])[1] for number in range(8)]
    assert "".join(sizes) == "44443332"
    shown = studyseal.show(out, "p2")
    assert ("place2" in str(shown), "number 3 of 4" in str(shown), len(shown.receipt["exchanges"])) == (True, True, 4)
    stored = [len(line["exchanges"]) for line in receipt_lines(out) if line["type"] in ("part", "batch", "attempt")]
    assert sorted(filter(None, stored)) == sorted([min(exchanges, size) for size in (4, 3, 2)] * 4)
    if dialect == "vllm":
        assert len({request["cache_salt"] for request in server.episode_requests()}) == 9 * 2
    counted = studyseal.query(out, "SELECT count(DISTINCT (episode_id, position)), count(*) FROM exchanges")
    assert counted.frame.rows() == [(36, 36)]
    assert "No script can repeat last" in cli("show", out, "--repro").err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dialect", "fault", "reason"),
    [
        ("vllm", "splits_batch", "batch_split"),
        ("vllm", "adds_to_batch", "foreign_traffic"),
        ("vllm", "ignores_pause", "foreign_traffic"),
        ("llamacpp", "splits_batch", "batch_split"),
        ("llamacpp", "adds_to_batch", "foreign_traffic"),
        ("llamacpp", "moves_slots", "batch_reordered"),
    ],
)
def test_a_batch_that_is_split_added_to_or_reordered_is_never_proven(fake, run_study, out, dialect, fault, reason):
    run_study(fake(dialect, [fault], slots=4), [*prompts(3), prompt("forks", "follows_cache")], FOUR)
    assert outcomes(out) == {("ABSTAINED", "unproven", reason), ("CONTRADICTED", "unproven", reason)}
    assert [row["reading"] for row in table(out, "effects")] == ["no evidence"]


@pytest.mark.parametrize("block", [{"max_tokens": 2}, {"prompts": "very-long", "first": 4, "sequence": ["cold"]}])
def test_a_split_that_fits_into_the_steps_for_reading_prompts_is_not_proven(fake, run_study, out, block):
    run_study(fake(faults=["splits_batch"]), prompts(4), FOUR | block)
    assert outcomes(out) == {("ABSTAINED", "unproven", "batch_not_reached")}


@pytest.mark.parametrize(
    ("count", "size", "title", "sizes"), [(5, 2, 2, [2, 3]), (3, 2, 2, [3]), (4, 64, 4, [4]), (6, 4, 4, [4, 2])]
)
def test_no_prompt_runs_alone_and_a_row_is_titled_for_the_batch_it_has(fake, tmp_path, count, size, title, sizes):
    study = write_study(tmp_path, fake(), prompts(count), {"lockstep": size})
    designs = [each["design"] for each in json.loads(json_of(studyseal.plan(study)))["episodes"]]
    batches = {design["lockstep"]["batch"]: design["lockstep"]["members"] for design in designs}
    assert sorted(batches.values()) == sorted(sizes)
    assert {design["title"] for design in designs} == {f"cache, lockstep {title}"}


def json_of(result):
    result.write(text := io.StringIO(), as_json=True)
    return text.getvalue()


def test_a_text_that_fills_many_batches_counts_once(fake, run_study, out):
    run_study(fake(), [prompt("p", "follows_cache") | {"id": f"p{number}"} for number in range(6)], {"lockstep": 2})
    assert [row["reading"] for row in table(out, "effects")] == ["inconclusive"]
    assert {row["rate_low"] for row in table(out) if row["comparison"] == "cold/warm"} == {"0.2065"}


def test_a_stranger_who_only_waits_in_the_queue_is_seen(fake, run_study, out, monkeypatch):
    server = fake()
    metrics = server._metrics
    monkeypatch.setattr(server, "_metrics", lambda: metrics().replace("} 4.0\nvllm:iter", "} 5.0\nvllm:iter"))
    run_study(server, prompts(4), FOUR)
    assert outcomes(out) == {("ABSTAINED", "unproven", "foreign_traffic")}


def test_a_queue_that_never_shows_in_the_gauge_is_unproven_and_still_resumed(fake, run_study, out, monkeypatch):
    monkeypatch.setattr(lockstep, "QUEUE_SECONDS", -0.3)
    server = fake()
    monkeypatch.setattr(type(server.queue), "waiting_gauge", property(lambda _: 0, lambda *_: None), raising=False)
    run_study(server, prompts(4), FOUR)
    assert (outcomes(out), server.queue.is_paused) == ({("ABSTAINED", "unproven", "batch_not_queued")}, False)


def test_controls_that_differ_are_unstable(fake, run_study, out):
    run_study(fake(), [*prompts(3), prompt("noisy", "unstable")], FOUR)
    assert outcomes(out) == {PROVEN, ("CONTRADICTED", "unstable", None)}


@pytest.mark.slow
@pytest.mark.parametrize("warm", ["prefix", "turn"])
def test_the_other_kinds_of_warm_are_proven_in_lockstep(fake, run_study, out, warm):
    run_study(fake(block=4), prompts(4), FOUR | {"warm": warm})
    assert outcomes(out) == {PROVEN}


@pytest.mark.slow
def test_lockstep_has_its_own_row_and_its_intervals_count_batches(fake, run_study, out):
    block = {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16}
    # In one block whole batches fork, and in the other as many prompts do, spread over the batches.
    rows = [prompt(f"p{number}", *["follows_cache"] * (number < 8)) for number in range(16)]
    (out.parent / "spread.jsonl").write_text("".join(json.dumps(rows[n // 2 + n % 2 * 8]) + "\n" for n in range(16)))
    blocks = [block | {"label": "alone"}, block | FOUR | {"label": "bunched"}]
    run_study(fake(), rows, episodes=[*blocks, block | FOUR | {"label": "spread", "prompts": "spread.jsonl"}])
    rates = {row["block"]: row for row in table(out) if row["comparison"] == "cold/warm"}
    assert {(row["contrast"], row["rate"]) for row in rates.values()} == {
        ("cache", "0.5"),
        ("cache, lockstep 4", "0.5"),
    }
    # The Wilson intervals of a half, for 16 prompts and for 4 batches.
    assert (rates["alone"]["rate_low"], rates["bunched"]["rate_low"]) == ("0.2799", "0.15")
    assert 0.15 < float(rates["spread"]["rate_low"]) < 0.2799
    lows = {row["block"]: float(row["effect_low"]) for row in table(out, "effects")}
    assert lows["bunched"] < lows["spread"] < lows["alone"]
    assert "inside a fixed batch" in report_text(out)


def test_a_failed_request_sends_the_whole_batch_again_with_those_that_had_forked(fake, run_study, out):
    server = fake()
    result = run_study(server, [prompt("fails", "fails_late"), prompt("forks", "follows_cache"), *prompts(2)], FOUR)
    assert "Verified." in result.out
    assert outcome(records(out)["forks"]) == ("CONTRADICTED", "unproven", "http_503")
    assert outcome(records(out)["p0"]) == outcome(records(out)["fails"]) == PROVEN
    assert [batch["attempts"] for batch in stored_receipts(out, "batch")] == [[1] * 4] * 3 + [[2, None, 2, 2]] * 4
    assert studyseal.compare(out, out).ok


def test_a_prompt_that_can_never_run_is_named_in_the_records_of_its_batch(fake, run_study, out):
    run_study(fake(), [prompt("long", "overflow"), *prompts(4)], FOUR)
    found = records(out)
    assert (outcome(found["p0"]), outcome(found["p3"])) == (("ROUTE_ERROR", None, "context_overflow"), PROVEN)
    assert found["long"]["submission_id"].endswith(found["p0"]["verifier"]["findings"]["failed_member"])
    assert f"episode {found['long']['submission_id'].split(':')[1]} failed" in str(studyseal.show(out, "p0"))


def test_no_server_is_paused_unless_the_study_asks(fake, run_study, out):
    server = fake()
    run_study(server, prompts(2))
    assert (server.queue.pauses, outcomes(out)) == (0, {PROVEN})


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_ends_in_a_pause_resumes_the_server_and_then_itself(fake, cli, tmp_path, out, monkeypatch, number):
    server, held = fake(key="secret"), threading.Event()
    monkeypatch.setenv("KEY", "secret")
    page = server.queue.page

    def stall_in_second_pause(path, body):
        if path == "/abort_requests" and server.queue.pauses == 2 and not held.is_set():
            held.set()
            wait_for(lambda: not server.queue.is_paused)
        return page(path, body)

    monkeypatch.setattr(server.queue, "page", stall_in_second_pause)
    study = write_study(tmp_path, server.entry | {"api_key_env": "KEY"}, prompts(4), FOUR)
    with subprocess.Popen([STUDYSEAL, "run", study, "--out", out], start_new_session=True) as process:
        assert held.wait(30)
        os.killpg(process.pid, number)
    wait_for(lambda: not server.queue.is_paused, 5)
    assert ("Verified." in cli("run", study, "--out", out).out, outcomes(out)) == (True, {PROVEN})


def test_a_resume_that_fails_is_made_again_while_python_still_runs(fake, tmp_path, out, monkeypatch):
    server, refusals = fake(), iter([True])
    page = server.queue.page
    monkeypatch.setattr(
        server.queue, "page", lambda path, body: None if path == "/resume" and next(refusals, 0) else page(path, body)
    )
    with suppress(studyseal.StudysealError):
        studyseal.run(write_study(tmp_path, server, prompts(4), FOUR), out=out)
    assert (next(refusals, "used"), server.queue.is_paused) == ("used", False)


@pytest.mark.slow
def test_a_pause_that_arrives_after_ctrl_c_is_resumed(fake, tmp_path, out, monkeypatch):
    server, asked = fake(), threading.Event()
    page = server.queue.page

    def pause_late(path, body):
        if path.startswith("/pause"):
            asked.set()
            time.sleep(0.7)
        return page(path, body)

    monkeypatch.setattr(server.queue, "page", pause_late)
    with subprocess.Popen([STUDYSEAL, "run", write_study(tmp_path, server, prompts(4), FOUR), "--out", out]) as process:
        assert asked.wait(30)
        process.send_signal(signal.SIGINT)
    wait_for(lambda: server.queue.pauses == 1 and not server.queue.is_paused, 5)


def test_a_server_that_was_left_paused_is_resumed(fake, run_study, out):
    server = fake()
    server.queue.is_paused = True
    assert (run_study(server, prompts(2), FOUR).code, outcomes(out)) == (0, {PROVEN})


@pytest.mark.parametrize(
    ("server", "block", "top", "message"),
    [
        ({"faults": ["no_dev_mode"]}, FOUR, {}, "VLLM_SERVER_DEV_MODE=1"),
        ({"dialect": "llamacpp", "slots": 2}, FOUR, {}, "--parallel 4"),
        ({}, FOUR | {"first": 1}, {}, "needs at least two prompts"),
        ({}, FOUR | {"contrast": "load"}, {}, "`lockstep` is for `contrast: cache` or `contrast: prefill`"),
        (
            {"dialect": "llamacpp", "slots": 4},
            FOUR,
            {"extra_body": {"mine": "private-1"}},
            "cannot take extra_body.mine",
        ),
    ],
)
def test_what_cannot_run_in_lockstep_is_refused_with_the_cause(fake, run_study, server, block, top, message):
    result = run_study(fake(**server), prompts(4), block, **top)
    assert (result.code, message in result.err) == (2, True)


def test_a_launched_engine_gets_the_development_routes_only_for_lockstep(launched, run_study, out):
    run_study(launched, prompts(2), FOUR)
    [boot] = stored_receipts(out, "boot")
    assert (boot["asked"]["env"]["VLLM_SERVER_DEV_MODE"], option("--scheduling-policy")) == ("1", "priority")
    assert (option("--middleware"), outcomes(out)) == ("studyseal_guard.KeyOnEveryRoute", {PROVEN})


def test_a_pilot_and_a_replication_keep_batches_whole_and_one_episode_verifies_alone(fake, cli, tmp_path, out):
    server = fake()
    study = write_study(tmp_path, server, prompts(8), FOUR | {"samples": 2})
    assert cli("run", study, "--out", out, "--limit", 1).code == 0
    assert (len(read_lines(out / "records.jsonl")), outcomes(out)) == (8, {PROVEN})
    assert cli("replicate", out, "--out", tmp_path / "again", "--base-url", server.url, "--yes").code == 0
    episodes = [Episode(**each) for each in read_lines(out / "episodes.jsonl")]
    cli("publish", out, "--episode", episodes[-1].episode_id, "--to", tmp_path / "one.json")
    assert "Verified, as one episode." in cli("verify", tmp_path / "one.json").out
    with pytest.raises(studyseal.InputError, match="lacks or repeats a member"):
        list(jobs_of(episodes[1:]))


def test_the_guard_in_a_launched_vllm_asks_for_the_key_on_every_route_but_health(monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "secret")
    happened = []

    async def app(scope, receive, send):
        happened.append(scope["path"])

    async def send(message):
        happened.append(message.get("status"))

    for path, key in [("/health", b""), ("/pause", b"Bearer secret"), ("/collective_rpc", b"Bearer wrong")]:
        scope = {"type": "http", "path": path, "headers": [(b"authorization", key)]}
        asyncio.run(KeyOnEveryRoute(app)(scope, None, send))
    assert happened == ["/health", "/pause", 401, None]
