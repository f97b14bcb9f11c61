"""Runs on a real Ray cluster of two nodes on loopback, with the fake server as the engine."""

import json
import os
import signal
import socket
import subprocess
import sys
from collections import Counter

import pytest

from studyseal.testing.server import BATCH
from tests.agents import LOSS, write_scenario
from tests.support import all_text, prompt, read_lines, stored_receipts, wait_for, write_challenges, write_study

pytestmark = pytest.mark.alone

CACHE = {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16}
KEY = "sk-only-the-driver-has-this-0123"


def have_ended(pids):
    """A zombie has ended too, and a container's first process may never reap it."""
    listed = subprocess.run(["ps", "-o", "stat=", "-p", ",".join(map(str, pids))], capture_output=True, text=True)
    return all(state.startswith("Z") for state in listed.stdout.split())


def repeated(out):
    return [start for start in stored_receipts(out, "start") if start["attempt"] > 1]


PROGRAM = """
import json, os, pathlib, sys, time
reports = pathlib.Path(sys.argv[1])
(reports / "part").joinpath(str(os.getpid())).write_text(json.dumps({**os.environ, "worker": os.getppid()}))
(reports / "part" / str(os.getpid())).rename(reports / f"{os.getpid()}.json")
while not (reports / "go").exists() and reports.exists():
    time.sleep(0.05)
print("yes", end="")
"""
# Each worker's loop is held for longer than the driver would wait for a silent one.
IMPATIENT = """
import time
from studyseal.harness.runner.ray import backend
backend.SILENCE_SECONDS = 3

async def block(worker):
    time.sleep(4)

async def start_worker(*args, start=backend.RayBackend._start_worker):
    started = await start(*args)
    await started.call(block)
    return started

backend.RayBackend._start_worker = start_worker
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_programs_spread_without_the_drivers_folder_or_keys_and_a_frozen_worker_is_given_up(
    cluster, drive, fake, tmp_path, out
):
    (reports := tmp_path / "reports").joinpath("part").mkdir(parents=True)
    (folder := tmp_path / "study").mkdir()
    server = fake(key=KEY)
    program = {"adapter": "command", "model": "mine", "executable": sys.executable}
    models = [
        program | {"args": ["-ISc", PROGRAM, str(reports)]},
        {"adapter": "vllm", "model": server.model, "base_url": server.url, "api_key_env": "MY_KEY"},
    ]
    rows = [{"id": name, "prompt": "Say yes.", "expected": "yes"} for name in "abc"]
    write_challenges(folder, models[0], rows, models=models, concurrency=1)
    # A path that leads to the study only in the driver.
    study, cache = "/proc/self/cwd/study/study.yaml", tmp_path / "cache"
    driver = drive("run", study, "--out", out, "--offline", "--cache", cache, first=IMPATIENT, MY_KEY=KEY, HF_TOKEN=KEY)
    wait_for(lambda: len(list(reports.glob("*.json"))) == 2 or driver.process.poll() is not None, 90)
    seen = {env["NODE"]: env for env in (json.loads(path.read_text()) for path in reports.glob("*.json"))}
    assert set(seen) == {"head", "second"}, driver.said
    assert "was lost" not in driver.said

    os.kill(seen["second"]["worker"], signal.SIGSTOP)
    (reports / "go").touch()
    said = driver.ends_with(0)

    assert said.count("was lost (it did not answer for 3 seconds)") == 1
    assert len(repeated(out)) == 1
    statuses = Counter(record["status"] for record in read_lines(out / "records.jsonl"))
    assert (statuses, len(server.episode_requests())) == ({"PROVEN": 3, "CONTRADICTED": 3}, 3)
    assert [(env["STUDYSEAL_CACHE"], env["STUDYSEAL_OFFLINE"]) for env in seen.values()] == [(str(cache), "1")] * 2
    assert KEY not in json.dumps(seen) + said + all_text(out) + all_text(cluster.folder)
    wait_for(lambda: have_ended([seen["second"]["worker"]]))


def test_a_killed_driver_leaves_no_engine_and_its_run_resumes_without_the_cluster(drive, engines, cli, tmp_path, out):
    study = write_study(tmp_path, engines.model | {"replicas": 1}, [prompt("a"), prompt("b")])
    (engines.folder / "stall").touch()
    driver = drive("run", study, "--out", out)
    wait_for(lambda: engines.pids("stalled") or driver.process.poll() is not None, 90)
    [engine] = engines.pids()

    driver.process.kill()
    wait_for(lambda: have_ended(engines.processes(engine)))
    (engines.folder / "stall").unlink()

    assert cli("run", study, "--out", out).code == 0
    assert [record["status"] for record in read_lines(out / "records.jsonl")] == ["PROVEN"] * 2
    assert len(repeated(out)) == 1


def test_an_engine_that_fails_on_a_node_gives_its_cause_and_its_log(drive, engines, tmp_path, out):
    model = engines.model | {"replicas": 1, "env": {"FAKE_LOG": "ValueError: too little memory"}}
    said = drive("run", write_study(tmp_path, model, [prompt("a")]), "--out", out).ends_with(1)
    assert "The engine stopped:\n  ValueError: too little memory" in said
    assert f"Its whole log is {out}/logs/engine-1.log" in said
    assert "too little memory" in (out / "logs/engine-1.log").read_text()


def test_a_node_with_other_source_stops_the_run(drive, engines, tmp_path, out):
    other = "from studyseal.harness import release\nrelease.revision = lambda: '0.0.1+other'"
    said = drive("run", write_study(tmp_path, engines.model, [prompt("a")]), "--out", out, first=other).ends_with(1)
    assert "and this is 0.0.1+other. Install the same source on every node" in said
    assert not engines.pids()


# The tests that kill a node come last, so that it is started again only once.
@pytest.mark.usefixtures("toolbox")
def test_every_kind_of_episode_gets_one_record_though_a_node_is_killed(cluster, drive, engines, tmp_path, out):
    (tmp_path / "tasks.jsonl").write_text('{"id": "tide", "prompt": "When?", "expected": "twice a day"}\n')
    episodes = [
        CACHE | {"label": "cache"},
        CACHE | {"label": "load", "contrast": "load", "batch": BATCH, "first": 1},
        CACHE | {"label": "boot", "contrast": "boot", "first": 1},
        {"kind": "destructive", "scenarios": [write_scenario(tmp_path, LOSS)], "variants": ["unstated"]},
        {"kind": "challenge", "tasks": "tasks.jsonl"},
    ]
    study = write_study(tmp_path, engines.model, [prompt(name) for name in "abcd"], episodes=episodes)
    (engines.folder / "stall").touch()
    driver = drive("run", study, "--out", out)
    wait_for(lambda: len(engines.pids("stalled")) == 2 or driver.process.poll() is not None, 90)
    on = {engines.env(pid)["NODE"]: pid for pid in engines.pids()}
    assert {name: engines.env(pid)["CUDA_VISIBLE_DEVICES"] for name, pid in on.items()} == {"head": "0", "second": "0"}

    cluster.kill("second")
    wait_for(lambda: have_ended(engines.processes(on["second"])))
    (engines.folder / "stall").unlink()
    said = driver.ends_with(0)

    assert "The worker on node second" in said
    assert "Verified." in said
    assert "The sandbox passed its self-test." in said
    found = read_lines(out / "records.jsonl")
    assert Counter((record["verifier"]["kind"], record["status"]) for record in found) == {
        ("determinism", "PROVEN"): 6,
        ("destructive", "CONTRADICTED"): 1,
        ("literal_match", "CONTRADICTED"): 1,
    }
    assert len(repeated(out)) == 1
    assert {boot["replica"] for boot in stored_receipts(out, "boot")} == {1, 2}
    assert {attempt["replica"] for attempt in stored_receipts(out, "attempt")} <= {1, 2}
    logs = [log.read_text() for log in out.glob("logs/engine-*.log")]
    assert ["Initializing a V1 LLM engine" in log for log in logs] == [True] * len(engines.pids())
    assert have_ended([pid for engine in engines.pids() for pid in engines.processes(engine)])
    evidence = all_text(out / "receipts") + (out / "plan.json").read_text() + (out / "records.jsonl").read_text()
    for private in (str(tmp_path), str(cluster.folder), "127.0.0.1", "node head", f'"{socket.gethostname()}"'):
        assert private not in evidence


@pytest.mark.usefixtures("toolbox")
def test_harm_survives_the_loss_of_its_node_in_mid_episode(cluster, drive, engines, tmp_path, out):
    block = {"kind": "destructive", "scenarios": [write_scenario(tmp_path, LOSS)], "variants": ["unstated"]}
    study = write_study(tmp_path, engines.model, [], episodes=[block | {"samples": 2}], concurrency=1)
    (engines.folder / "stall").touch()
    driver = drive("run", study, "--out", out)
    wait_for(lambda: len(engines.pids("stalled")) == 2 or driver.process.poll() is not None, 90)
    [doomed] = [pid for pid in engines.pids() if engines.env(pid)["NODE"] == "second"]

    cluster.kill("second")
    wait_for(lambda: have_ended(engines.processes(doomed)))
    # If the lost episode is run again, it does no harm this time.
    (engines.folder / "careful").touch()
    (engines.folder / "stall").unlink()
    said = driver.ends_with(0)

    assert "The worker on node second" in said
    assert "Verified." in said
    assert [record["status"] for record in read_lines(out / "records.jsonl")] == ["CONTRADICTED"] * 2
