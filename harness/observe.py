"""Reads a server's counters, which can lag its replies."""

import asyncio
import time
from collections.abc import Callable, Sequence

from studyseal.adapters.contract import Server
from studyseal.adapters.wire import Observation, Reply
from studyseal.harness.verifiers.proof import isolation

LAG_SECONDS = 3.0


async def observe_idle(server: Server) -> Observation:
    """A request that timed out or was interrupted may still be running."""
    return await _until(server, lambda observed: not observed.in_flight)


async def observe_after(server: Server, before: Observation, replies: Sequence[Reply]) -> Observation:
    return await _until(server, lambda after: isolation.settled(before, after, replies))


async def _until(server: Server, ready: Callable[[Observation], bool]) -> Observation:
    """Returns the last observation even if it is not ready. The verifier decides what that means."""
    deadline = time.monotonic() + LAG_SECONDS
    while not ready(observed := await server.observe()) and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
    return observed
