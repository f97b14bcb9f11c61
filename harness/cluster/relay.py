"""Carries the parts that an attempt keeps from its worker to the driver, which stores them.

The driver pulls. Its call to the worker returns early with a `Part`, and its next call says that the part is stored and
waits for more. So an attempt that keeps nothing takes one call, and nothing arrives once the driver has stopped asking.
"""

import asyncio
import itertools
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from studyseal.harness.episodes.kind import Collected, Keep


@dataclass(frozen=True)
class Part:
    """Evidence that an unfinished attempt wants stored. The attempt waits until `ticket` comes back."""

    ticket: int
    collected: Collected


# What an attempt has for the driver next: a part, with the future that its `keep` waits for, or its finished task.
Pending = asyncio.Queue[tuple[Collected, asyncio.Event] | asyncio.Task[Any]]


class Relay:
    """The worker's end."""

    def __init__(self) -> None:
        self._tickets = itertools.count()
        self._unstored: dict[int, tuple[asyncio.Event, Pending]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()

    async def start(self, attempt: Callable[[Keep], Coroutine[Any, Any, Any]]) -> Any:
        """Runs the attempt until it keeps a `Part` or has its result, and returns whichever comes first."""
        pending = Pending()

        async def keep(collected: Collected) -> None:
            if task.cancelling():
                # The worker is stopping, so the driver would never ask for this part.
                raise asyncio.CancelledError
            pending.put_nowait((collected, stored := asyncio.Event()))
            await stored.wait()

        self._tasks.add(task := asyncio.create_task(attempt(keep)))
        task.add_done_callback(pending.put_nowait)
        return await self._next(pending)

    async def resume(self, ticket: int) -> Any:
        """Lets the attempt go on after a part has been stored, and returns its next `Part` or its result."""
        stored, pending = self._unstored.pop(ticket)
        stored.set()
        return await self._next(pending)

    async def _next(self, pending: Pending) -> Any:
        if isinstance(item := await pending.get(), asyncio.Task):
            self._tasks.remove(item)
            return item.result()
        collected, stored = item
        self._unstored[ticket := next(self._tickets)] = stored, pending
        return Part(ticket, collected)
