"""Shares out what a machine has only so much of: GPUs, cores and servers among replicas, and open files among episodes.

A resource is just a name, such as a GPU's number or a server's address. A backend says what a replica needs at each
place where it could run, and the replica waits here until one of those places has room.
"""

import asyncio
import resource
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from studyseal.adapters.contract import Model, Say
from studyseal.adapters.engine.hardware import usable_cores
from studyseal.harness.errors import RunStoppedError

Place = TypeVar("Place")
# How often a waiting replica looks whether the cluster's nodes have changed.
LOOK_SECONDS = 1.0
# The run's own files and sockets, the sandbox's self-test, and what starting one program holds for a moment.
FILES_PER_RUN = 64
# A launched engine's log and pipes, and the connection that reads its counters.
FILES_PER_REPLICA = 4
# The most that an episode holds: an agent program's sandbox and a twin, and the relay's sockets on both sides.
FILES_PER_EPISODE = 8


@dataclass(frozen=True)
class Pool:
    """Any `count` of these resources."""

    names: Sequence[str]
    count: int


@dataclass(frozen=True)
class Demand:
    """What one replica needs. It shares `whole` with its model's other replicas, and has its pick of `pools` alone."""

    whole: frozenset[str] = frozenset()
    pools: tuple[Pool, ...] = ()


@dataclass(frozen=True, eq=False)
class Allocation(Generic[Place]):
    """What one replica of the model `owner` holds, and where."""

    owner: str
    place: Place
    whole: frozenset[str]
    picked: tuple[str, ...]


# The places where a replica could run now, best first, each with what it would need there.
Options = Callable[[], Iterable[tuple[Place, Demand]]]


class Allocator:
    """Serves replicas in the order of asking, passing over those that do not fit yet.

    A replica gets all that it needs at once and then waits for nothing more, so there is no deadlock.
    """

    def __init__(self) -> None:
        self._held: set[Allocation[Any]] = set()
        self._waiting: dict[asyncio.Future[Allocation[Any]], tuple[str, Options[Any]]] = {}

    @asynccontextmanager
    async def hold(
        self, owner: str, options: Options[Place], look: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncIterator[Allocation[Place]]:
        """Waits until one of `options` has room, and holds it. `look` is called during the wait, and may raise."""
        granted: asyncio.Future[Allocation[Place]] = asyncio.get_running_loop().create_future()
        self._waiting[granted] = owner, options
        try:
            self._serve()
            while not granted.done():
                await asyncio.wait([granted], timeout=LOOK_SECONDS if look else None)
                if look and not granted.done():
                    await look()
                    self._serve()
            yield granted.result()
        finally:
            self._waiting.pop(granted, None)
            if granted.done():
                self._held.remove(granted.result())
                self._serve()

    def _serve(self) -> None:
        # A model's replicas all need the same, so once one does not fit, the rest are not tried.
        no_room: set[str] = set()
        for granted, (owner, options) in list(self._waiting.items()):
            if owner in no_room or (allocation := self._first_fit(owner, options)) is None:
                no_room.add(owner)
            else:
                self._held.add(allocation)
                del self._waiting[granted]
                granted.set_result(allocation)

    def _first_fit(self, owner: str, options: Options[Place]) -> Allocation[Place] | None:
        taken = {name for held in self._held for name in held.picked}
        taken.update(*(held.whole for held in self._held if held.owner != owner))
        for place, demand in options():
            picked = [name for pool in demand.pools for name in [n for n in pool.names if n not in taken][: pool.count]]
            if not demand.whole & taken and len(picked) == sum(pool.count for pool in demand.pools):
                return Allocation(owner, place, demand.whole, tuple(picked))
        return None


def episode_slots(models: Collection[Model], say: Say) -> asyncio.Semaphore:
    """One slot for each episode that may run at once under `ulimit -n`, whose soft limit is first raised."""
    # `auto` gives no more replicas than there are cores.
    counted = [(model.replicas or usable_cores(), model) for model in models]
    wanted = sum(replicas * model.concurrency for replicas, model in counted)
    # An episode that sends a batch has its replica to itself, and a connection for each request.
    fixed = FILES_PER_RUN + sum(replicas * (FILES_PER_REPLICA + model.batch) for replicas, model in counted)
    needed = fixed + wanted * FILES_PER_EPISODE
    limit = _raise_limit(needed)
    slots = min(wanted, (limit - fixed) // FILES_PER_EPISODE)
    if slots < min(wanted, 1):
        raise RunStoppedError(
            f"This run needs {fixed + FILES_PER_EPISODE} open files, and `ulimit -n` allows {limit}. "
            f"Raise that to {needed}, or use fewer models and replicas or a smaller `batch`."
        )
    if slots < wanted:
        say(f"`ulimit -n` is {limit}, so {slots} episodes run at once. Raise it to {needed} to run {wanted}.")
    return asyncio.Semaphore(slots)


def _raise_limit(needed: int) -> int:
    """Raises the soft limit on open files towards `needed`, and returns how many may now be open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return needed
    # macOS reports no hard limit, but refuses a soft one above the kernel's own.
    with suppress(ValueError, OSError):
        allowed = needed if hard == resource.RLIM_INFINITY else min(needed, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
