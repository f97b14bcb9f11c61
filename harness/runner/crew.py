"""One model's replicas, each taking the next episode that is left. An episode stays on the replica that took it."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import TypeVar

from studyseal.adapters.errors import EngineError
from studyseal.harness.episodes.registry import needs
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.runner.attempts import Attempts, settle_across_boots, store_boot
from studyseal.harness.runner.backend import Replica, ReplicaLostError, replica_name
from studyseal.harness.runner.boot import room_at
from studyseal.harness.runner.state import RunState, side_by_side
from studyseal.harness.runner.workload import Lane, Workload, lane_of

T = TypeVar("T")
# A server that looks restarted each time it is attached is several servers behind one address.
FRUITLESS_BOOTS = 3


class NotStartedError(Exception):
    """A model's engine did not start. That says nothing about the other models, which run on."""


class Backlog:
    """One lane's episodes, in plan order. `waiting` counts those that no one has taken."""

    def __init__(self, pending: Sequence[Episode], lane: Lane, count: int) -> None:
        self.waiting = count
        self._fresh: Iterator[Episode] = (episode for episode in pending if lane_of(needs(episode)) == lane)
        self._returned: deque[Episode] = deque()

    def take(self) -> Episode:
        self.waiting -= 1
        return self._returned.popleft() if self._returned else next(self._fresh)

    def put_back(self, episode: Episode) -> None:
        self.waiting += 1
        self._returned.append(episode)


class Crew:
    def __init__(self, state: RunState, label: str, workload: Workload, concurrency: int) -> None:
        self._state, self._label, self._workload, self._concurrency = state, label, workload, concurrency
        pending = state.journal.pending(label)
        lanes: tuple[Lane, ...] = ("alone", "shared", "boots")
        self._alone, self._shared, self._boots = (Backlog(pending, lane, workload.lanes[lane]) for lane in lanes)
        self._left = workload.lanes.total()
        self._starting: set[asyncio.Timeout] = set()

    async def work(self, stations: Sequence[Replica]) -> None:
        await side_by_side(self._state, map(self._staff, stations[: self._left]))

    @property
    def _waiting(self) -> int:
        return self._alone.waiting + self._shared.waiting + self._boots.waiting

    async def _staff(self, station: Replica) -> None:
        fruitless = 0
        while self._waiting:
            left = self._left
            try:
                async with AsyncExitStack() as stack:
                    if await self._unless_finished(stack, station.seated()):
                        await self._work_at(station)
            except ReplicaLostError as lost:
                fruitless = fruitless + 1 if self._left == left else 0
                if fruitless == FRUITLESS_BOOTS:
                    advice = "Check the nodes' memory, and Ray's logs there."
                    raise RunStoppedError(f"{self._label} keeps losing its workers. {lost} {advice}") from lost
                self._state.say(f"{self._label}: {lost} Any episodes that it had will run again.")

    async def _work_at(self, station: Replica) -> None:
        fruitless = 0
        while self._waiting:
            left = self._left
            if self._alone.waiting or self._shared.waiting:
                await self._one_boot(station)
            else:
                self._state.say(f"Restarting {self._label} for each chain of its boot episodes")
                self._state.progress()
                await self._drain(self._boots, lambda e: settle_across_boots(self._state, station, e))
            fruitless = fruitless + 1 if self._left == left else 0
            if fruitless == FRUITLESS_BOOTS:
                raise RunStoppedError(
                    f"{self._label} keeps restarting, or is several replicas. Point `base_url` at one server."
                )

    async def _one_boot(self, station: Replica) -> None:
        """Run episodes until none is left, or until the server turns out to have restarted."""
        state = self._state
        async with AsyncExitStack() as stack:
            try:
                post = await self._unless_finished(
                    stack, station.booted(self._workload, state.journal.plan.header.retry)
                )
            except EngineError as error:
                raise NotStartedError(f"{replica_name(self._label, station.number)}: {error}") from error
            if post is None:
                return
            cited = await store_boot(state, post.boot, station.number, post.refusal)
            attempts = Attempts(state, post, cited, station.number)
            state.progress()
            while (self._alone.waiting or self._shared.waiting) and not attempts.restarted:
                # No more workers than the server has room for, or they would hold episodes that another could run.
                room = room_at(post.boot, self._concurrency)
                backlog, count = (self._alone, 1) if self._alone.waiting else (self._shared, room)
                await side_by_side(state, (self._drain(backlog, attempts.settle) for _ in range(count)))
            if attempts.restarted:
                state.say(f"{self._label} has restarted, so it needs a new boot receipt.")

    async def _unless_finished(self, stack: AsyncExitStack, start: AbstractAsyncContextManager[T]) -> T | None:
        """A replica that is still starting when the last episode ends is not waited for."""
        try:
            async with asyncio.timeout(None) as starting:
                self._starting.add(starting)
                return await stack.enter_async_context(start)
        except TimeoutError:
            if not starting.expired():
                raise
            return None
        finally:
            self._starting.discard(starting)

    async def _drain(self, backlog: Backlog, settle: Callable[[Episode], Awaitable[None]]) -> None:
        """Ends early at an episode that could not be settled here."""
        records = self._state.journal.ledger.records
        while backlog.waiting:
            episode = backlog.take()
            try:
                await settle(episode)
            finally:
                if settled := episode.episode_id in records:
                    self._left -= 1
                else:
                    backlog.put_back(episode)
                while self._starting and not self._left:
                    self._starting.pop().reschedule(0)
            if not settled:
                return
