"""One replica of a model on this machine: its engine, its attachment to a server, or its program."""

import itertools
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters import serve
from studyseal.adapters.contract import Launch, Model, Placement, Say, Server
from studyseal.adapters.errors import EngineError
from studyseal.adapters.serve import Serving
from studyseal.adapters.wire import Json
from studyseal.harness.episodes.kind import Collected, Keep
from studyseal.harness.episodes.registry import KINDS
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.runner import boot
from studyseal.harness.runner.backend import replica_name
from studyseal.harness.runner.pace import Pace
from studyseal.harness.runner.post import LocalPost
from studyseal.harness.runner.workload import Workload


@dataclass
class LocalStation:
    """`launch` is None for a model that is not launched. Its notices name it, unless it is the run's `only` one."""

    label: str
    model: Model
    launch: Launch | None
    placement: Placement
    logs: Path
    say: Say
    number: int | None = None
    only: bool = False

    def seated(self) -> AbstractAsyncContextManager["LocalStation"]:
        return nullcontext(self)

    @asynccontextmanager
    async def booted(self, workload: Workload, rule: RetryRule) -> AsyncIterator[LocalPost]:
        name = replica_name(self.label, self.number)
        say = self.say if self.only else lambda text: self.say(f"{name}: {text}")
        if self.launch or self.model.base_url:
            self.say(f"Starting {name}" if self.launch else f"Attaching to {name}")
        async with self._serving() as serving:
            server = serving.server
            probes = await boot.run_probes(server, workload, say)
            receipt = await boot.examine(self.label, serving, workload.calibration, probes)
            refusal = boot.refusal(receipt, self.model.adapter, needs_cache=bool(workload.prompts))
            await boot.report(receipt, server, workload, say)
            yield LocalPost(server, receipt, Pace(boot.room_at(receipt, self.model.concurrency), say), rule, refusal)

    async def collect_across_boots(self, episode: Episode, keep: Keep) -> Collected:
        collect = KINDS[episode.kind].collect_across_boots
        assert collect is not None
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
    for number in itertools.count(len(list(logs.glob("engine-*.log"))) + 1):
        with suppress(FileExistsError):
            (log := logs.absolute() / f"engine-{number}.log").touch(exist_ok=False)
            break
    return log
