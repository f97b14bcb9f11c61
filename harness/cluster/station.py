"""One replica of a model on the cluster. It keeps its number when it moves to another node."""

import itertools
import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path

from studyseal.adapters.contract import Say
from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Observation
from studyseal.harness.cluster.assignment import Assignment
from studyseal.harness.cluster.launches import Launches
from studyseal.harness.cluster.link import Link, NotStartedError
from studyseal.harness.cluster.seats import Need, Seat, Seats
from studyseal.harness.cluster.worker import Worker
from studyseal.harness.episodes.kind import Collected, Keep
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.runner.backend import ReplicaLostError, replica_name
from studyseal.harness.runner.workload import Workload

# Doubled at each try, so that a node which is only slow gets its worker in the end.
START_SECONDS = 30


@dataclass
class RemotePost:
    link: Link
    boot: Boot
    refusal: str | None
    is_out: bool = False
    _seen: Observation | None = None
    _look_again: float = 0.0

    def slot(self, *, alone: bool) -> AbstractAsyncContextManager[None]:
        """The worker waits for one in `collect`, since only it sees the server ask for fewer requests."""
        return nullcontext()

    async def ready(self, *, alone: bool) -> Observation | None:
        """A call to the worker costs the driver as much as a short episode does, so a recent answer is kept."""
        if alone or time.monotonic() >= self._look_again:
            self._seen = await self.link.call(Worker.ready, alone)
        return self._seen

    async def collect(self, episode: Episode, before: Observation, keep: Keep, earlier: Collected | None) -> Collected:
        collected: Collected
        collected, self.is_out, seconds = await self.link.relayed(keep, Worker.collect, episode, before, earlier)
        self._look_again = time.monotonic() + seconds
        return collected


@dataclass
class RemoteStation:
    """`launches` is None for a program."""

    assignment: Assignment
    need: Need
    launches: Launches | None
    seats: Seats
    logs: Path
    say: Say
    number: int | None
    _link: Link = field(init=False)

    @asynccontextmanager
    async def seated(self) -> AsyncIterator["RemoteStation"]:
        for tries in itertools.count():
            async with self.seats.taken(self.need) as seat, AsyncExitStack() as stack:
                try:
                    if await self._sit(stack, seat, START_SECONDS * 2**tries):
                        yield self
                        return
                except ReplicaLostError:
                    self.seats.troubles[seat.node.id] += 1
                    raise
                self.seats.troubles[seat.node.id] += 1

    async def _sit(self, stack: AsyncExitStack, seat: Seat, seconds: int) -> bool:
        """False if the node turns out to be busy or gone. Ray takes a while to notice the latter."""
        try:
            self._link = link = await stack.enter_async_context(Link(seat, self.logs, self.say).started(seconds))
        except ReplicaLostError as error:
            await self.seats.refresh()
            if seat.node in self.seats.nodes:
                if not isinstance(error, NotStartedError):
                    raise
                self.say(f"{self._name}: {error} Another job may hold its CPUs or GPUs. Trying again.")
            return False
        self.say(f"{self._name} is on {seat.node.name}")
        launch = await self.launches.on(link) if self.launches else None
        await link.call(Worker.sit, self.assignment, launch, self.number, seat.cpus)
        return True

    @asynccontextmanager
    async def booted(self, workload: Workload, rule: RetryRule) -> AsyncIterator[RemotePost]:
        """After any failure but the engine's own, the engine ends with its worker."""
        link = self._link
        boot, refusal = await link.call(Worker.boot, workload, rule)
        await link.hear()
        try:
            yield RemotePost(link, boot, refusal or self._without_sandbox(boot))
        except EngineError as error:
            await link.call(Worker.end_boot, error)
            raise
        await link.call(Worker.end_boot, None)

    async def collect_across_boots(self, episode: Episode, keep: Keep) -> Collected:
        collected: Collected = await self._link.relayed(keep, Worker.collect_across_boots, episode)
        return collected

    def _without_sandbox(self, boot: Boot) -> str | None:
        """Abstaining takes no time, so one such replica would take nearly all of the agent episodes."""
        if self.number and any("sandbox_unavailable" in probe.observed for probe in boot.probes.values()):
            return f"{self._name} has no sandbox on {self._link.node.name}. Fix that, or take it out of the cluster."
        return None

    @property
    def _name(self) -> str:
        return replica_name(self.need.label, self.number)
