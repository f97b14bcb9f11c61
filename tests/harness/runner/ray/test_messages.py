"""What crosses between the driver and a worker, tried without a cluster."""

import asyncio
import os
import pickle
from pathlib import Path

import pytest

from studyseal.adapters.contract import Model
from studyseal.adapters.errors import ModelError
from studyseal.harness.runner.ray import worker
from studyseal.harness.runner.ray.cluster import Node, NodeShare
from studyseal.harness.runner.ray.worker import MESSAGE_BYTES, Assignment, Outbox, Worker, batches, parts_then_result
from studyseal.planning import resolve_study
from tests.support import prompt, write_study


def model(adapter, folder, **more):
    return Model(adapter, "owner/name", folder, 1, 1, **more)


def test_weights_need_not_be_on_the_driver_but_must_be_on_the_node(tmp_path):
    study = str(write_study(tmp_path, {"adapter": "vllm", "model": "./weights"}, [prompt("a")]))
    resolved = resolve_study(study, cluster_gpu=True)
    assignment = Assignment.of("m", *resolved.models.values())
    with pytest.raises(ModelError, match=f"m needs {tmp_path}/weights, which is not there"):
        assignment.here(tmp_path)
    (tmp_path / "weights").mkdir()
    assert assignment.here(tmp_path).path == tmp_path / "weights"
    assert resolve_study(study).plan.sha256 == resolved.plan.sha256


@pytest.mark.parametrize(("given", "threads"), [("1", "4"), ("6", "6")], ids=["by Ray", "by the user"])
def test_an_engine_on_one_of_four_gpus_gets_a_quarter_of_the_cores(tmp_path, monkeypatch, given, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", given)
    share, on_node = NodeShare(Node("a", "a", 16, 4), gpus=1), Worker()
    asyncio.run(on_node.assign(Assignment.of("m", model("vllm", tmp_path)), 1, None, share.cores))
    asyncio.run(on_node.clean_up())
    assert os.environ["OMP_NUM_THREADS"] == threads


def test_a_file_in_args_must_be_on_the_node(tmp_path):
    (tmp_path / "chat.jinja").touch()
    assignment = Assignment.of("m", model("vllm", folder=tmp_path, args=("--chat-template=chat.jinja",)))
    (tmp_path / "chat.jinja").unlink()
    with pytest.raises(ModelError, match=r"chat\.jinja, which is not there"):
        assignment.here(tmp_path)


def test_a_shipped_study_uses_the_nodes_own_install(monkeypatch, tmp_path):
    assignment = Assignment.of("m", model("command", folder=worker.SHIPPED_FOLDER, args=("reference_agent.py",)))
    monkeypatch.setattr(worker, "SHIPPED_FOLDER", tmp_path)
    (tmp_path / "reference_agent.py").touch()
    assert assignment.here(Path("empty")).folder == tmp_path


def test_requests_travel_in_bounded_messages_and_can_be_read_twice(monkeypatch, tmp_path):
    requests = [{"messages": f"{number}" * 1000} for number in range(1000)]
    sent = list(batches(iter(requests)))
    assert len(sent) == 3
    assert max(len(pickle.dumps(batch)) for batch in sent) < MESSAGE_BYTES + len(pickle.dumps(requests[-1]))

    async def read_twice(model, spooled, say):
        return list(spooled), list(spooled)

    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(worker.ADAPTERS["vllm"], "prepare", read_twice)
    node = worker.Worker()
    for batch in sent:
        asyncio.run(node.spool(batch))
    assert asyncio.run(node.prepare(Assignment.of("m", model("vllm", tmp_path)))) == (requests, requests)


def test_a_long_log_travels_once_in_bounded_messages(tmp_path):
    outbox, log = Outbox(tmp_path), tmp_path / "engine-1.log"
    log.write_bytes(b"a" * MESSAGE_BYTES + b"end")
    taken = [outbox.take() for _ in range(3)]
    assert [news.more for news in taken] == [True, False, False]
    assert [news.logs.get(str(log)) for news in taken] == [b"a" * MESSAGE_BYTES, b"end", None]


def test_an_attempt_that_keeps_nothing_is_answered_by_its_first_call():
    async def attempt(keep):
        return "result"

    async def drive():
        return [answer async for answer in parts_then_result(attempt)]

    assert asyncio.run(drive()) == ["result"]


def test_parts_come_in_order_and_keep_returns_only_once_the_driver_has_stored_its_part():
    events = []

    async def attempt(keep):
        async def step(name):
            await keep(name)
            events.append(f"kept {name}")

        await step("a")
        await asyncio.gather(step("b"), step("c"))
        raise OSError("the end")

    async def drive():
        async for answer in parts_then_result(attempt):
            await asyncio.sleep(0.01)
            events.append(f"stored {answer.collected}")

    with pytest.raises(OSError, match="the end"):
        asyncio.run(drive())
    assert events == [f"{done} {name}" for name in "abc" for done in ("stored", "kept")]


def test_an_attempt_that_keeps_a_part_while_its_worker_stops_does_not_hold_the_worker_up():
    async def attempt(keep):
        try:
            await keep("first")
        finally:
            await keep("last")

    async def drive():
        answers = parts_then_result(attempt)
        await anext(answers)
        [task] = asyncio.all_tasks() - {asyncio.current_task()}
        task.cancel()
        await asyncio.wait([task], timeout=5)
        return task.cancelled()

    assert asyncio.run(drive())
