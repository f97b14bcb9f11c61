"""The local backend: engines, programs and sandboxes run from this process, on this machine's GPUs and cores.

A Ray worker runs a `LocalReplica` too. backend.py describes the methods.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from studyseal.adapters import serve
from studyseal.adapters.contract import ADAPTERS, AS_MANY_AS_FIT, Launch, Model, Placement, Say, Server
from studyseal.adapters.engine import hardware
from studyseal.adapters.engine.process import Engine
from studyseal.adapters.errors import EngineError
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Exchange, Json, Observation
from studyseal.harness.evidence.folder import LOGS
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.kind import AttemptContext, Collected, Keep, observe_idle
from studyseal.harness.plugins.registry import KINDS, needs
from studyseal.harness.runner import boot, preflight
from studyseal.harness.runner.allocation import Demand
from studyseal.harness.runner.backend import Job, LargestRequests, RunState, Workload, replica_name
from studyseal.harness.runner.pace import PacedServer, RateLimiter, with_retries
from studyseal.harness.runner.placement import CORES, first_demand, placement_of, settled
from studyseal.harness.runner.plugin_checks import collect_checked
from studyseal.harness.verifiers import proof

# Episodes that share a server also share one observation for this long, since it costs more than a short request.
OBSERVATION_SECONDS = 1.0


class LocalBackend:
    """`models` are all of the run's, wherever they run. `slots` limits how many episodes this process runs at once.

    With a `stack`, which closes when the run ends, models that would start the same engine take turns at one.
    """

    def __init__(
        self,
        state: RunState,
        models: Mapping[str, Model],
        slots: asyncio.Semaphore,
        stack: AsyncExitStack | None = None,
    ) -> None:
        self._state, self._models, self._slots, self._stack = state, dict(models), slots, stack
        self._shared: dict[str, SharedReplica] = {}
        self._demands: dict[str, Demand] = {}
        self._launches: dict[str, Launch] = {}

    async def check(self, label: str) -> None:
        model, cores = self._models[label], hardware.usable_cores()
        await serve.check(model)
        self._demands[label] = first_demand(model, self._models.values())
        if CORES in self._demands[label].whole and model.replicas > cores:
            self._state.say(f"{label} has {model.replicas} replicas on {cores} cores, so they will slow each other.")

    async def prepare(self, labels: Sequence[str]) -> None:
        for label in labels:
            if (model := self._models[label]).is_launched:
                # Finished episodes count too, so that a resumed engine gets the same context.
                requests = LargestRequests(self._state.journal.plan.episodes.of_model(label))
                launch = await ADAPTERS[model.adapter].prepare(model, requests, self._state.say)
                found = settled(model, launch, self._models.values())
                self._models[label], self._launches[label], self._demands[label] = (
                    found.model,
                    found.launch,
                    found.demand,
                )
                if model.replicas == AS_MANY_AS_FIT:
                    self._state.say(f"{label} gets {found.model.replicas} replica(s).")
        starts = {label: (self._models[label], self._launches[label]) for label in labels if self._may_share(label)}
        for label in starts:
            alike = [other for other in starts if starts[other] == starts[label]]
            if self._stack and len(alike) > 1 and label == alike[0]:
                room = await self._stack.enter_async_context(AsyncExitStack())
                self._shared |= dict.fromkeys(alike, SharedReplica(len(alike), room))

    def _may_share(self, label: str) -> bool:
        """Whether a model that starts the same engine would have to wait for this one. A setting gets its own start."""
        model, is_setting = self._models[label], self._state.journal.plan.model(label).setting
        has_room_for_two = any(len(pool.names) >= 2 * pool.count for pool in self._demands[label].pools)
        return model.is_launched and model.replicas == 1 and not has_room_for_two and not is_setting

    def replica_count(self, label: str) -> int:
        return self._models[label].replicas or 1

    @asynccontextmanager
    async def replica(self, label: str, number: int | None) -> AsyncIterator["LocalReplica"]:
        if (shared := self._shared.get(label)) is None:
            async with self._placed(label, number) as replica:
                yield replica
            return
        async with shared.turn:
            if shared.replica is None:
                shared.replica = await shared.room.enter_async_context(self._placed(label, number))
                shared.room.push_async_callback(shared.engine.aclose)
            try:
                yield replace(shared.replica, label=label, shared=shared)
            finally:
                shared.turns_left -= 1
                if not shared.turns_left:
                    await shared.room.aclose()

    @asynccontextmanager
    async def _placed(self, label: str, number: int | None) -> AsyncIterator["LocalReplica"]:
        state, model = self._state, self._models[label]
        async with state.allocator.hold(label, lambda: [(None, self._demands[label])]) as held:
            placement = placement_of(held.picked, self._demands[label], number, model.replicas)
            launch, logs, is_only = self._launches.get(label), state.journal.folder / LOGS, len(self._models) == 1
            yield LocalReplica(label, number, model, launch, placement, self._slots, logs, state.say, is_only)


@dataclass
class SharedReplica:
    """One replica that several models use in turn, so that its engine starts once.

    `room` holds its part of the machine until the last turn is over, and `engine` holds `serving` while that is up.
    """

    turns_left: int
    room: AsyncExitStack
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    replica: "LocalReplica | None" = None
    engine: AsyncExitStack = field(default_factory=AsyncExitStack)
    serving: Serving | None = None


@dataclass
class LocalReplica:
    """One copy of a model on this machine. `launch` is None unless Studyseal starts its engine."""

    label: str
    number: int | None
    model: Model
    launch: Launch | None
    placement: Placement
    slots: asyncio.Semaphore
    logs: Path
    say: Say
    is_only_model: bool = False
    shared: SharedReplica | None = None
    _has_started: bool = False

    @asynccontextmanager
    async def booted(self, workload: Workload, rule: RetryRule) -> AsyncIterator["LocalServer"]:
        name = replica_name(self.label, self.number)
        say = self.say if self.is_only_model and not self.number else lambda text: self.say(f"{name}: {text}")
        if self.shared and self.shared.serving:
            self.say(f"{name} takes over the running engine")
        elif self.launch or self.model.base_url:
            self.say(f"Starting {name}" if self.launch else f"Attaching to {name}")
        async with self.serving(say) as serving:
            receipt, refusal = await preflight.boot_server(self.label, self.model.adapter, serving, workload, say)
            limiter = RateLimiter(boot.episodes_at_once(receipt, self.model.concurrency), say)
            paced, patience = PacedServer(serving.server, limiter), self.model.timeout
            yield LocalServer(self.model, paced, receipt, rule, self.slots, refusal, serving.engine, patience)

    async def collect_across_boots(self, episode: Episode, keep: Keep) -> Collected:
        async with self.slots:
            collect = partial(KINDS[episode.kind].collect_across_boots, self._fresh_engine)
            return await collect_checked(episode, collect, keep)

    @asynccontextmanager
    async def _fresh_engine(self) -> AsyncIterator["FreshEngine"]:
        # Only the first of many starts is slow, since it leaves what it compiled on the disk.
        say = (lambda text: None) if self._has_started else lambda text: self.say(f"{self.label}: {text}")
        async with self.serving(say, fresh=True) as serving:
            yield FreshEngine(self.label, self.model.adapter, serving)

    @asynccontextmanager
    async def serving(self, say: Say, *, fresh: bool = False) -> AsyncIterator[Serving]:
        """The model's server. A shared engine is taken as it runs and left running, unless a `fresh` one is wanted."""
        shared, serving = self.shared, None
        async with AsyncExitStack() as stack:
            if shared:
                serving, shared.serving = None if fresh else shared.serving, None
                if serving is None:
                    await shared.engine.aclose()
                stack.push_async_exit(shared.engine.pop_all())
            if serving is None:
                launch = self.launch
                launched = launch and serve.launched(self.model, launch, new_log(self.logs), self.placement, say)
                serving = await stack.enter_async_context(launched or serve.attached(self.model))
            self._has_started = True
            yield serving
            if shared and not fresh:
                shared.serving = serving
                shared.engine.push_async_exit(stack.pop_all())


class LocalServer:
    """A `BootedServer` that this process talks to directly.

    A launched `engine` that is alive is given `patience` seconds to answer a question about itself.
    """

    def __init__(
        self,
        model: Model,
        server: PacedServer,
        boot: Boot,
        rule: RetryRule,
        slots: asyncio.Semaphore,
        refusal: str | None = None,
        engine: Engine | None = None,
        patience: float = 0,
    ) -> None:
        self._model, self._engine, self._patience = model, engine, patience
        self.boot, self.refusal = boot, refusal
        self._server, self._rule, self._slots = server, rule, slots
        self._observation, self._observation_expires, self._restarted = boot.after, 0.0, False

    @property
    def has_outage(self) -> bool:
        return self._server.has_outage

    @property
    def observation_seconds_left(self) -> float:
        return self._observation_expires - time.monotonic()

    @asynccontextmanager
    async def slot(self, *, alone: bool) -> AsyncIterator[None]:
        async with self._server.limiter.slot(alone=alone), self._slots:
            yield

    async def ready(self, *, alone: bool) -> Observation | None:
        if not self._restarted and (alone or time.monotonic() >= self._observation_expires):
            self._observation_expires = time.monotonic() + OBSERVATION_SECONDS
            earlier = self._observation
            self._observation = (alone and self._server.just_observed()) or await self._observe(alone=alone)
            self._restarted |= proof.restarted(earlier, self._observation)
        return None if self._restarted else self._observation

    async def _observe(self, *, alone: bool) -> Observation:
        deadline = time.monotonic() + self._patience
        while True:
            try:
                # A dead engine raises here, so that the episodes that remain stay unrun instead of becoming errors.
                await self._server.check()
                return await (observe_idle(self._server) if alone else self._server.observe())
            except EngineError:
                if self._engine is None or time.monotonic() >= deadline:
                    raise
                await self._engine.explain_silence()

    async def collect(self, job: Job, before: Observation, keep: Keep, earlier: Collected | None) -> Collected:
        batch = tuple(episode.model_copy(deep=True) for episode in job) if needs(job[0]).group else ()

        def collect_with(episode: Episode, keep: Keep) -> Awaitable[Collected]:
            context = AttemptContext(self._server, self.boot, before, keep, earlier, self._retried, batch, self._model)
            return KINDS[episode.kind].collect(context, episode)

        collected = await collect_checked(job[0], collect_with, keep)
        if any(exchange.fault or exchange.status not in (None, 200) for exchange in collected.exchanges):
            # The server may have died or restarted, so the next attempt looks at it first.
            self._observation_expires = 0
        return collected

    async def _retried(self, send: Callable[[], Awaitable[Exchange]]) -> Exchange:
        def should_retry(reason: str, tries: int) -> bool:
            return self._rule.retries(reason) and tries < self._rule.attempts and not self.has_outage

        return await with_retries(send, should_retry)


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
        await preflight.try_settings(server := preflight.PreflightServer(self.server, self.label), [request])
        try:
            receipt = await boot.calibrated_boot(self.label, self.serving, request, server.with_greetings({}))
        except EngineError as error:
            return boot.uncalibrated_boot(self.label, self.serving), f"{self.label}: {error}"
        return receipt, boot.refusal(receipt, self.adapter, needs_cache=True)


def new_log(logs: Path) -> Path:
    """Creates the next free `engine-N.log` in the folder."""
    for number in itertools.count(len(list(logs.glob("engine-*.log"))) + 1):
        with suppress(FileExistsError):
            (log := logs.absolute() / f"engine-{number}.log").touch(exist_ok=False)
            break
    return log
