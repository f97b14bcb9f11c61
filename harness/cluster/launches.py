"""Has each node fetch and digest a model once, however many of its replicas run there."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Iterable, Sequence
from contextlib import suppress

from studyseal.adapters.contract import Launch
from studyseal.adapters.wire import Json
from studyseal.harness.cluster.assignment import Assignment
from studyseal.harness.cluster.link import Link
from studyseal.harness.cluster.worker import Worker, batches
from studyseal.harness.runner.backend import ReplicaLostError


class Launches:
    def __init__(self, assignment: Assignment, requests: Iterable[Json]) -> None:
        self._assignment, self._requests = assignment, requests
        self._ready: dict[str, Launch] = {}
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def ahead(self, links: Sequence[Link]) -> None:
        """The plan is read once for them all. A node that is lost meanwhile is left to `on`."""
        for batch in batches(self._requests):
            await unless_lost(link.call(Worker.spool, batch) for link in links)
        await unless_lost(map(self._prepare, links))

    async def on(self, link: Link) -> Launch:
        async with self._turns[link.node.id]:
            if link.node.id not in self._ready:
                await link.call(Worker.check, self._assignment)
                for batch in batches(self._requests):
                    await link.call(Worker.spool, batch)
                await self._prepare(link)
        return self._ready[link.node.id]

    async def _prepare(self, link: Link) -> None:
        self._ready[link.node.id] = await link.call(Worker.prepare, self._assignment)


async def unless_lost(calls: Iterable[Awaitable[None]]) -> None:
    """Side by side. Any failure but a lost worker ends them all."""
    tasks = [asyncio.ensure_future(call) for call in calls]
    try:
        for task in asyncio.as_completed(tasks):
            with suppress(ReplicaLostError):
                await task
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
