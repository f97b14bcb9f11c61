"""What the driver decides before any worker starts, which needs no cluster."""

import asyncio
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from studyseal.adapters.contract import AS_MANY_AS_FIT, Model
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.runner import allocation
from studyseal.harness.runner.allocation import Allocator
from studyseal.harness.runner.ray import cluster
from studyseal.harness.runner.ray.cluster import Node, Nodes, need_of
from studyseal.planning import resolve_study

DRIVER, PLAIN, SMALL, LARGE = (
    Node(name, name, cpus, gpus)
    for name, cpus, gpus in (("driver", 0, 0), ("plain", 8, 0), ("small", 4, 1), ("large", 16, 4))
)
NODES = [DRIVER, PLAIN, SMALL, LARGE]


def model(adapter, replicas=AS_MANY_AS_FIT, folder=Path(), **more):
    return Model(adapter, "owner/name", folder, 1, 1, replicas=replicas, **more)


@pytest.mark.parametrize(
    ("given", "nodes", "expected"),
    [
        (model("vllm"), NODES, [("small", 0, 1), *[("large", 0, 1)] * 4]),
        (model("vllm", args=("-tp", "2")), NODES, [("large", 0, 2)] * 2),
        (model("vllm", 2), NODES, [("small", 0, 1), ("large", 0, 1)]),
        (model("vllm"), [DRIVER, PLAIN], [("plain", 8, 0)]),
        (model("vllm", env={"CUDA_VISIBLE_DEVICES": ""}), [SMALL], [("small", 4, 0)]),
        (model("llamacpp"), NODES, [("plain", 8, 0), ("small", 4, 0), ("large", 16, 0)]),
        (model("llamacpp", 3), [PLAIN, SMALL], [("plain", 4, 0), ("plain", 4, 0), ("small", 2, 0)]),
        (model("llamacpp", executable="mine"), NODES, [("small", 4, 1), ("large", 16, 4)]),
        (model("llamacpp", 2, executable="mine"), [LARGE], [("large", 8, 2)] * 2),
        (model("command"), NODES, [("plain", 0, 0), ("small", 0, 0), ("large", 0, 0)]),
        (model("command", inference=True), NODES, [("small", 4, 1), ("large", 16, 4)]),
    ],
)
def test_a_model_fills_the_cluster_or_gets_its_replicas(given, nodes, expected):
    need = need_of("m", given, nodes)
    assert [(share.node.name, share.cpus, share.gpus) for share in need.shares(nodes)[: need.replicas]] == expected


@pytest.mark.parametrize(
    ("given", "nodes", "cause"),
    [
        (model("vllm", args=("-tp", "5")), NODES, r"each with 5 GPU\(s\) on one node, and the cluster has room for 0"),
        (model("vllm", 6), NODES, "room for 5.*Lower `replicas`"),
        (model("llamacpp", 5), [SMALL], "each with a CPU, and the cluster has room for 4"),
        (model("command"), [DRIVER], "room for 0"),
        (model("vllm", env={"CUDA_VISIBLE_DEVICES": "1"}), NODES, "Ray chooses each replica's GPUs"),
    ],
)
def test_a_model_that_could_never_fit_is_refused(given, nodes, cause):
    with pytest.raises(InputError, match=cause):
        need_of("m", given, nodes)


def test_models_that_do_not_fit_together_take_turns_and_others_run_beside_them():
    async def scenario():
        room, running, together = Nodes(lambda: [LARGE], Allocator()), [], []

        async def replica(need):
            async with room.hold(need):
                running.append(need.label)
                await asyncio.sleep(0.01)
                together.append(sorted(running))
                running.remove(need.label)

        models = {"four": model("vllm"), "whole": model("vllm", args=("-tp", "4")), "cpu": model("llamacpp")}
        needs = [need_of(label, each, [LARGE]) for label, each in models.items()]
        await asyncio.wait_for(asyncio.gather(*(replica(n) for n in needs for _ in range(n.replicas))), 10)
        return together

    together = asyncio.run(scenario())
    assert together[0] == ["cpu", *["four"] * 4]
    assert [labels for labels in together if "whole" in labels] == [["whole"]]


def test_replicas_that_take_nothing_still_spread_and_avoid_a_node_with_troubles():
    async def scenario():
        room, need = Nodes(lambda: NODES, Allocator()), need_of("m", model("command"), NODES)
        room.troubles["plain"] += 1
        async with room.hold(need) as first, room.hold(need) as second, room.hold(need) as third:
            return [held.place.node.name for held in (first, second, third)]

    assert asyncio.run(scenario()) == ["small", "large", "plain"]


def test_a_replica_takes_a_node_that_joins_and_gives_up_when_none_is_left(monkeypatch):
    monkeypatch.setattr(allocation, "LOOK_SECONDS", 0.01)

    async def scenario():
        nodes = [SMALL]
        room, need = Nodes(lambda: list(nodes), Allocator()), need_of("m", model("vllm"), nodes)
        async with room.hold(need):
            nodes.append(replace(SMALL, id="new"))
            async with room.hold(need) as held:
                assert held.place.node.id == "new"
                nodes[:] = [PLAIN]
                with pytest.raises(RunStoppedError, match="no node that can run it is left"):
                    await room.hold(need).__aenter__()

    asyncio.run(asyncio.wait_for(scenario(), 10))


@pytest.mark.parametrize(("gpu", "adapter", "size"), [(True, "vllm", "1.7B"), (False, "llamacpp", "135M")])
def test_local_and_the_shipped_study_follow_the_clusters_gpus_and_not_the_drivers(request, gpu, adapter, size):
    if not gpu:
        request.getfixturevalue("gpus")
    [planned] = [m for m in resolve_study("quickstart", limit=1, cluster_gpu=gpu).models.values() if m.is_launched]
    assert (planned.adapter, size in planned.name, planned.replicas) == (adapter, True, AS_MANY_AS_FIT)


def test_a_missing_extra_or_a_bad_address_is_an_error_at_once(cli, monkeypatch):
    monkeypatch.setattr(cluster, "is_installed", lambda: True)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = cli("run", "reference", "--ray", f"127.0.0.1:{closed.getsockname()[1]}")
    assert (result.code, "No Ray cluster answers at" in result.err) == (1, True)
    for address in ("ray://127.0.0.1:10001", "local", "head:port", ""):
        result = cli("run", "reference", "--ray", address)
        assert (result.code, "write the head's HOST:PORT" in result.err) == (2, True)
    monkeypatch.setattr(cluster, "is_installed", lambda: False)
    result = cli("run", "reference", "--ray", "auto")
    assert (result.code, "Run `make ray`" in result.err) == (2, True)
