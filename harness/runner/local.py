"""JOINED:
One replica of a model, in the process that owns its engine and its sandboxes: the scheduler's, or a Ray worker.

backend.py describes the methods. Nothing here writes to the run, apart from engine logs.

The local backend: replicas run in this process, on this machine's GPUs and cores.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from studyseal.adapters import registry, serve
from studyseal.adapters.contract import Launch, Model, Placement, Say, Server
from studyseal.adapters.engine import hardware
from studyseal.adapters.errors import EngineError
from studyseal.adapters.providers import is_shared
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Exchange, Json, Observation
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import LOGS
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.kind import AttemptContext, Collected, Keep, observe_idle
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.runner import boot
from studyseal.harness.runner.allocation import Demand, Pool
from studyseal.harness.runner.backend import LargestRequests, RunState, Workload, replica_name
from studyseal.harness.runner.pace import Pace, Paced, failure, retrying
from studyseal.harness.verifiers import proof

# Episodes that share a server also share one observation for this long, since it costs more than a short request.
LOOK_SECONDS = 1.0


class LocalServer:
    """A `BootedServer` that this process talks to directly."""

    def __init__(
        self, server: Server, boot: Boot, pace: Pace, rule: RetryRule, slots: asyncio.Semaphore, refusal: str | None
    ) -> None:
        self.boot, self.refusal = boot, refusal
        self._server, self._pace, self._rule, self._slots = Paced(server, pace), pace, rule, slots
        self._seen, self._restarted, self._look_again = boot.after, False, 0.0

    @property
    def is_out(self) -> bool:
        return self._server.is_out

    @property
    def seconds_to_look(self) -> float:
        """For how much longer the last observation serves episodes that share the server."""
        return self._look_again - time.monotonic()

    @asynccontextmanager
    async def slot(self, *, alone: bool) -> AsyncIterator[None]:
        async with self._pace.slot(alone=alone), self._slots:
            yield

    async def ready(self, *, alone: bool) -> Observation | None:
        if not self._restarted and (alone or time.monotonic() >= self._look_again):
            self._look_again = time.monotonic() + LOOK_SECONDS
            # A dead engine raises here, so that the episodes that remain stay unrun instead of becoming errors.
            await self._server.check()
            earlier = self._seen
            self._seen = await (observe_idle(self._server) if alone else self._server.observe())
            self._restarted |= proof.restarted(earlier, self._seen)
        return None if self._restarted else self._seen

    async def collect(self, episode: Episode, before: Observation, keep: Keep, earlier: Collected | None) -> Collected:
        setting = AttemptContext(self._server, self.boot, before, keep, earlier, self._retried)
        collected = await KINDS[episode.kind].collect(setting, episode)
        if any(exchange.fault or exchange.status not in (None, 200) for exchange in collected.exchanges):
            self._look_again = 0
        return collected

    async def _retried(self, send: Callable[[], Awaitable[Exchange]]) -> Exchange:
        def again(exchange: Exchange) -> bool:
            return (reason := failure(exchange)) is not None and self._rule.retries(reason)

        last: Exchange = await retrying(again, lambda tries: tries >= self._rule.attempts or self.is_out)(send)
        return last


@dataclass
class LocalReplica:
    """`launch` is None for an attached server or a program. `only_model` is true if the run has no other."""

    label: str
    number: int | None
    model: Model
    launch: Launch | None
    placement: Placement
    slots: asyncio.Semaphore
    logs: Path
    say: Say
    only_model: bool = False

    @asynccontextmanager
    async def booted(self, workload: Workload, rule: RetryRule) -> AsyncIterator[LocalServer]:
        name = replica_name(self.label, self.number)
        say = self.say if self.only_model and not self.number else lambda text: self.say(f"{name}: {text}")
        if self.launch or self.model.base_url:
            self.say(f"Starting {name}" if self.launch else f"Attaching to {name}")
        async with self._serving() as serving:
            server = serving.server
            probes = await boot.run_probes(server, workload, say)
            receipt = await boot.examine(self.label, serving, workload.calibration, probes)
            refusal = boot.refusal(receipt, self.model.adapter, needs_cache=bool(workload.prompts))
            await boot.report(receipt, server, workload, say)
            pace = Pace(boot.room_at(receipt, self.model.concurrency), say)
            yield LocalServer(server, receipt, pace, rule, self.slots, refusal)

    async def collect_across_boots(self, episode: Episode, keep: Keep) -> Collected:
        async with self.slots:
            return await KINDS[episode.kind].collect_across_boots(self._fresh, episode, keep)

    @asynccontextmanager
    async def _fresh(self) -> AsyncIterator["FreshEngine"]:
        async with self._serving() as serving:
            yield FreshEngine(self.label, self.model.adapter, serving)

    @asynccontextmanager
    async def _serving(self) -> AsyncIterator[Serving]:
        if not self.launch and not self.model.base_url:
            yield serve.plain(self.model)
            return
        launched = self.launch and serve.launched(self.model, self.launch, new_log(self.logs), self.placement)
        async with launched or serve.attached(self.model) as serving:
            try:
                yield serving
            except EngineError:
                if serving.engine:
                    await serving.engine.explain_silence()
                raise


@dataclass(frozen=True)
class FreshEngine:
    """An engine that an episode started for itself, and that is calibrated only when the episode asks."""

    label: str
    adapter: str
    serving: Serving

    @property
    def server(self) -> Server:
        return self.serving.server

    async def calibrated(self, request: Json) -> tuple[Boot, str | None]:
        try:
            receipt = await boot.examine(self.label, self.serving, request, {})
        except EngineError as error:
            return boot.unexamined(self.label, self.serving), f"{self.label}: {error}"
        return receipt, boot.refusal(receipt, self.adapter, needs_cache=True)


def new_log(logs: Path) -> Path:
    """Creates the next free `engine-N.log` in the folder."""
    for number in itertools.count(len(list(logs.glob("engine-*.log"))) + 1):
        with suppress(FileExistsError):
            (log := logs.absolute() / f"engine-{number}.log").touch(exist_ok=False)
            break
    return log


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
