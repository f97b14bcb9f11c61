"""The local backend: replicas run in this process, on this machine's GPUs and cores."""

import asyncio
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

from studyseal.adapters import registry, serve
from studyseal.adapters.contract import Launch, Model, Placement
from studyseal.adapters.engine import hardware
from studyseal.adapters.hosted.providers import is_shared
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import LOGS
from studyseal.harness.runner.allocation import Demand, Pool
from studyseal.harness.runner.replica import LocalReplica
from studyseal.harness.runner.state import RunState
from studyseal.harness.runner.workload import LargestRequests

# All the cores, as one resource. An engine without a GPU uses every core, and two such engines slow each other tenfold.
CORES = "cores"
LOOPBACK = ("localhost", "::1", "0.0.0.0")


class LocalBackend:
    """`models` are all of the run's, wherever they run. `slots` limits this process's episodes: see open_files.py."""

    def __init__(self, state: RunState, models: Mapping[str, Model], slots: asyncio.Semaphore) -> None:
        self._state, self._models, self._slots = state, models, slots
        self._demands: dict[str, Demand] = {}
        self._launches: dict[str, Launch] = {}

    async def check(self, label: str) -> None:
        model, cores = self._models[label], hardware.usable_cores()
        await serve.check(model)
        self._demands[label] = demand_of(model, self._models.values())
        if CORES in self._demands[label].whole and model.replicas > cores:
            self._state.say(f"{label} has {model.replicas} replicas on {cores} cores, so they will slow each other.")

    async def prepare(self, labels: Sequence[str]) -> None:
        for label in labels:
            if (model := self._models[label]).is_launched:
                requests = LargestRequests(self._state.journal.plan.episodes.of_model(label))
                self._launches[label] = await registry.adapter(model.adapter).prepare(model, requests, self._state.say)

    def replica_count(self, label: str) -> int:
        return self._models[label].replicas

    @asynccontextmanager
    async def replica(self, label: str, number: int | None) -> AsyncIterator[LocalReplica]:
        state, model = self._state, self._models[label]
        async with state.allocator.hold(label, lambda: [(None, self._demands[label])]) as held:
            placement = Placement(gpus=held.picked) if held.picked else _share_of_cores(number, model.replicas)
            launch, logs, only = self._launches.get(label), state.journal.folder / LOGS, len(self._models) == 1
            yield LocalReplica(label, number, model, launch, placement, self._slots, logs, state.say, only)


def demand_of(model: Model, models: Collection[Model]) -> Demand:
    """What one replica of `model` needs of this machine, in a run of `models`. Raises if they could never all fit."""
    if model.inference:
        # Nothing says which device or server such a program uses.
        return Demand(frozenset([CORES, *hardware.gpus_by_name(), *own_servers(models)]))
    if not model.is_launched:
        return Demand(own_servers([model]))
    gpus = tuple(hardware.gpus_by_name(model.env.get("CUDA_VISIBLE_DEVICES")))
    each = registry.adapter(model.adapter).gpus_needed(model)
    if not gpus or each == 0:
        return Demand(frozenset([CORES]))
    if model.replicas == 1 and (each is None or each > len(gpus) or len(models) == 1):
        return Demand(frozenset([*gpus, CORES] if each is None else gpus))
    each = each or max(len(gpus) // model.replicas, 1)
    if each * model.replicas > len(gpus):
        raise InputError(
            f"{model.name}: {model.replicas} replicas need {each * model.replicas} GPUs, and {len(gpus)} are "
            "visible. Lower `replicas`."
        )
    return Demand(pools=(Pool(gpus, each),))


def own_server(model: Model) -> str | None:
    """The host and port of a server that only this run uses, the same however its address is spelt."""
    if model.base_url is None or (model.provider and is_shared(model)):
        return None
    address = urlsplit(model.base_url)
    host = "127.0.0.1" if address.hostname in LOOPBACK else address.hostname
    return f"{host}:{address.port or address.scheme}"


def own_servers(models: Iterable[Model]) -> frozenset[str]:
    return frozenset(filter(None, map(own_server, models)))


def _share_of_cores(number: int | None, replicas: int) -> Placement:
    """The shares are equal, since the number of threads can change a sum's last digits."""
    if number is None:
        return Placement()
    cores = hardware.allowed_cores()
    each = max(len(cores) // replicas, 1)
    return Placement(cores=tuple((cores * replicas)[(number - 1) * each : number * each]))
