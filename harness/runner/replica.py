"""One replica of a model, in the process that owns its engine and its sandboxes: the scheduler's, or a Ray worker.

backend.py describes the methods. Nothing here writes to the run, apart from engine logs.
"""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters import serve
from studyseal.adapters.contract import Launch, Model, Placement, Say, Server
from studyseal.adapters.errors import EngineError
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Exchange, Json, Observation
from studyseal.harness.episodes.kind import Collected, Keep, Setting
from studyseal.harness.episodes.registry import KINDS
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.observe import observe_idle
from studyseal.harness.runner import boot, retry
from studyseal.harness.runner.backend import replica_name
from studyseal.harness.runner.pace import Pace, Paced
from studyseal.harness.runner.workload import Workload
from studyseal.harness.verifiers.proof import isolation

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
            self._restarted |= isolation.restarted(earlier, self._seen)
        return None if self._restarted else self._seen

    async def collect(self, episode: Episode, before: Observation, keep: Keep, earlier: Collected | None) -> Collected:
        setting = Setting(self._server, self.boot, before, keep, earlier, self._retried)
        collected = await KINDS[episode.kind].collect(setting, episode)
        if any(exchange.fault or exchange.status not in (None, 200) for exchange in collected.exchanges):
            self._look_again = 0
        return collected

    async def _retried(self, send: Callable[[], Awaitable[Exchange]]) -> Exchange:
        def again(exchange: Exchange) -> bool:
            return (reason := retry.failure(exchange)) is not None and self._rule.retries(reason)

        last: Exchange = await retry.retrying(again, lambda tries: tries >= self._rule.attempts or self.is_out)(send)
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
        collect = KINDS[episode.kind].collect_across_boots
        assert collect is not None
        async with self.slots:
            return await collect(self._fresh, episode, keep)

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
