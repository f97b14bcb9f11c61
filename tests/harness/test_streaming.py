"""No step holds a run's episodes, receipts or records in memory. It is measured in Python's own allocations."""

import asyncio
import csv
import gc
import json
import shutil
import tracemalloc
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

import studyseal
from studyseal.analysis import database
from studyseal.harness.evidence import lookup, receipts, shards, spool
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_plan
from studyseal.harness.plugins.registry import verifiers_for
from studyseal.harness.runner.budget import project_from_pilot
from studyseal.harness.runner.folders import retry_folder
from studyseal.harness.runner.run import run_plan
from studyseal.harness.study import rows as row_files
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study
from studyseal.harness.verifiers.ledger import Ledger
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import verify_path
from studyseal.harness.verify.rescore import attach
from studyseal.progress import Progress
from tests.benchmarks.contenders import instant_server
from tests.support import edit_shard, write_blocks

# The id is in the row, the episode, both receipts and, twice, the record.
COUNT = 200
ROWS = [{"id": f"{n}-" + "x" * 40_000, "prompt": f"Say {n}", "expected": "Forty two"} for n in range(COUNT)]
SIZE = len(json.dumps(ROWS))


@contextmanager
def traced():
    found = SimpleNamespace()
    tracemalloc.start()
    try:
        yield found
        gc.collect()
        found.kept, found.peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def study_of(folder, url, rows, name="tasks.jsonl"):
    with (folder / name).open("w", newline="") as file:
        if name.endswith(".jsonl"):
            file.writelines(json.dumps(row) + "\n" for row in rows)
        elif name.endswith(".json"):
            json.dump(rows, file, indent=1)
        else:
            csv.writer(file, delimiter="\t" if "tsv" in name else ",").writerows([rows[0], *map(dict.values, rows)])
    model = {"adapter": "openai", "model": "instant", "base_url": url, "price": {"input": 1, "output": 1}}
    return load_study(write_blocks(folder, model, [{"kind": "challenge", "tasks": name}], concurrency=4, max_cost=9))


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    monkeypatch.setattr(spool, "BUFFER_BYTES", 1000)
    monkeypatch.setattr(shards, "PACKED_BYTES", 500)
    monkeypatch.setattr(database, "READ_BYTES", 10_000)
    monkeypatch.setattr(row_files, "WINDOW", 1000)
    monkeypatch.setattr(row_files, "HEAD_CHARACTERS", 1000)


@pytest.fixture(scope="module")
def server():
    """In a process of its own, so that its memory does not count."""
    with instant_server() as started:
        yield started


@pytest.fixture(scope="module")
def sealed(server, tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    resolved = resolve(study_of(folder, server.url, ROWS))
    asyncio.run(run_plan(resolved, RunFolder(folder / "run"), Progress()))
    return SimpleNamespace(resolved=resolved, root=folder / "run")


@pytest.fixture
def copy(sealed, out):
    return RunFolder(shutil.copytree(sealed.root, out))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tasks.jsonl", "tasks.json", "tasks.csv", "tasks.tsv"])
def test_planning_streams(tmp_path, name):
    rows = [{"prompt": row["id"] + row["id"], "expected": "x"} for row in ROWS]
    study = study_of(tmp_path, "http://127.0.0.1:9/v1", rows, name)
    with traced() as memory:
        printed = str(studyseal.Plan(resolve(study))).splitlines()
    assert (f"{COUNT} episodes" in printed[0], memory.peak < SIZE / 3) == (True, True)


@pytest.mark.slow
@pytest.mark.parametrize("resumed", [False, True], ids=["new", "resumed"])
def test_running_and_sealing_stream(sealed, copy, resumed):
    (copy / "seal.json").unlink()
    edit_shard(copy.root, lambda text: text[: SIZE if resumed else 0])
    with traced() as memory:
        asyncio.run(run_plan(sealed.resolved, copy, Progress()))
    assert (verify_path(copy.root, VerifyOptions()).passed, memory.peak < SIZE / 3) == (True, True)


STEPS = {
    "verify": lambda folder, _: verify_path(folder.root, VerifyOptions()).passed,
    "show": lambda folder, _: lookup.find_episode(folder, ROWS[7]["id"], str).record["status"] == "PROVEN",
    "records": lambda folder, _: sum(r["status"] == "PROVEN" for r in lookup.read_records(folder).values()) == COUNT,
    "rescore": lambda folder, _: verify_path(attach(folder, None, None).folder, VerifyOptions()).passed,
    "project": lambda folder, resolved: project_from_pilot(folder, resolved)["episodes"] == COUNT,
    "retry": lambda folder, resolved: retry_folder(resolved, folder).shards() != [],
}


@pytest.mark.slow
@pytest.mark.parametrize("step", STEPS)
def test_reading_a_sealed_run_streams(sealed, copy, step, monkeypatch):
    # So that a run without errors is carried into a new one all the same.
    monkeypatch.setattr(lookup, "count_errors", lambda _: 1)
    with traced() as memory:
        done = STEPS[step](copy, sealed.resolved)
    assert (done, memory.peak < SIZE / 3) == (True, True)


@pytest.mark.slow
def test_verify_names_the_line_of_a_large_damaged_run_without_holding_it(copy):
    stored = (copy / "records.jsonl").read_bytes()
    (copy / "records.jsonl").write_bytes(b'"ABSTAINED"'.join(stored.rsplit(b'"PROVEN"', 1)))
    with traced() as memory:
        failed = [
            check.details[-1]
            for check in verify_path(copy.root, VerifyOptions()).checks[:3]
            if check.outcome == "failed"
        ]
    assert ([f"records.jsonl line {COUNT} " in detail for detail in failed], memory.peak < SIZE / 3) == (
        [True] * 2,
        True,
    )


@pytest.mark.slow
def test_a_settled_episode_leaves_under_a_hundred_bytes_in_memory(server, tmp_path):
    def replay(folder, count):
        ledger = Ledger(plan := read_plan(folder), verifiers_for(plan.header))
        assert sum(ledger.enter(line) is not None for line in receipts.lines(folder)) == count
        return ledger

    kept = {}
    ledgers = []
    for count in (100, 600):
        study = study_of(tmp_path, server.url, [{"prompt": f"Say {n}", "expected": "x"} for n in range(count)])
        asyncio.run(run_plan(resolve(study), folder := RunFolder(tmp_path / str(count)), Progress()))
        # Reading replaces strings in pydantic's cache, whose size is fixed. What it frees must have been traced too.
        with traced() as memory:
            replay(folder, count)
            gc.collect()
            before = tracemalloc.get_traced_memory()[0]
            ledgers.append(replay(folder, count))
        kept[count] = memory.kept - before
    assert (kept[600] - kept[100]) / 500 < 100


def test_a_plan_is_printed_as_json_one_episode_at_a_time(tmp_path):
    study_of(tmp_path, "http://127.0.0.1:9/v1", [{"prompt": row["id"], "expected": "x"} for row in ROWS])
    with (tmp_path / "plan.json").open("w") as file, traced() as memory:
        studyseal.plan(tmp_path / "study.yaml").write(file, as_json=True)
    assert (len(json.loads((tmp_path / "plan.json").read_bytes())["episodes"]), memory.peak < SIZE / 3) == (COUNT, True)
