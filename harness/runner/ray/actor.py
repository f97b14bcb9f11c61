"""The Ray actor around a worker.

This module travels to a node as code, and imports Studyseal late, so that it can say that a node has another or none.
"""

import asyncio
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from studyseal.harness.runner.ray.worker import News


class Actor:
    """Runs the worker in a thread and a loop of its own, so that the actor answers even while the worker blocks."""

    async def start(self, revision: str) -> str | None:
        """Returns this node's revision, and starts a worker only if that is the driver's."""
        try:
            from studyseal.harness import release
        except ImportError:
            return None
        if release.revision() == revision:
            from studyseal.harness.runner.ray.worker import Worker

            self._worker, self._loop = Worker(), asyncio.new_event_loop()
            threading.Thread(target=self._loop.run_forever, daemon=True).start()
        return release.revision()

    async def call(self, method: Callable[..., Coroutine[Any, Any, Any]], *args: Any) -> Any:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(method(self._worker, *args), self._loop))

    async def news(self) -> "News":
        return self._worker.outbox.take()
