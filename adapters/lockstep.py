"""Runs several prompts as one batch: the result and watching it start, for any engine, and forming it in vLLM.

`PausingQueue` pauses vLLM's scheduler, queues the requests in order, counts them there, and resumes it. A paused vLLM
takes no step, and only a step updates its gauges. But it takes an empty one when a request is aborted. So to count the
queue, one more request is sent and aborted. It never runs, and moves no counter.
"""

import asyncio
import json
import secrets
import subprocess
import sys
import time
import weakref
from collections.abc import Awaitable, Callable, Collection, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from studyseal.adapters.engine import resumer
from studyseal.adapters.errors import EngineError
from studyseal.adapters.transport import Client
from studyseal.adapters.wire import Exchange, Observation
from studyseal.adapters.wire.llamacpp import for_each_prompt
from studyseal.adapters.wire.stored import Queue

# The gauges are read at doubling intervals, from the first to the second.
FIRST_LOOK_SECONDS, LONGEST_LOOK_SECONDS = 0.005, 0.1
Observe = Callable[[], Awaitable[Observation]]
Sending = Collection["asyncio.Task[Exchange]"]
# By default a pause aborts all requests, and clears the prefix cache.
PAUSE = "/pause?mode=keep&clear_cache=false"
# How long a server may take to queue a batch, and longer for each request in it.
QUEUE_SECONDS, SECONDS_PER_REQUEST = 10.0, 0.1
# The spare request gets at least this long to arrive and be aborted, since it would otherwise join the batch.
ABORT_SECONDS = 2.0


@dataclass(frozen=True)
class SentBatch:
    """The `exchanges` as they crossed the wire: one for each prompt, or a single one that lists them all."""

    exchanges: tuple[Exchange, ...]
    queue: Queue

    @cached_property
    def by_prompt(self) -> Sequence[Exchange]:
        return for_each_prompt(self.exchanges)


async def watch_start(observe: Observe, sending: Sending) -> tuple[Observation, ...]:
    """Reads the gauges until all requests have started. Returns the fullest readings, and the last with a wait."""
    seen: list[Observation] = []
    seconds = FIRST_LOOK_SECONDS
    with suppress(EngineError):
        while (await asyncio.wait(sending, timeout=seconds))[1]:
            seen.append(latest := await observe())
            if latest.running and not latest.waiting:
                break
            seconds = min(2 * seconds, LONGEST_LOOK_SECONDS)
    fullest = (max(seen, key=lambda each: getattr(each, gauge) or 0) for gauge in ("running", "in_flight") if seen)
    kept = [*fullest, *[each for each in seen if each.waiting][-1:]]
    return tuple(each for each in seen if any(each is other for other in kept))


class PausingQueue:
    """With `by_priority`, the server orders its queue itself. Otherwise each request is counted before the next goes.

    A server that `outlives_us` is resumed by another process if this one dies in a pause, or cannot end it.
    """

    def __init__(self, client: Client, observe: Observe, *, by_priority: bool, outlives_us: bool) -> None:
        self.by_priority = by_priority
        self._client, self._observe, self._outlives_us = client, observe, outlives_us
        self._resumer: subprocess.Popen[bytes] | None = None

    async def send(self, requests: Sequence[Callable[[], Coroutine[Any, Any, Exchange]]]) -> SentBatch:
        """Makes the requests as one batch. Whatever happens, the server is not left paused."""
        sending: list[asyncio.Task[Exchange]] = []
        try:
            held = await self._queue(requests, sending)
            watched = await watch_start(self._observe, sending)
            return SentBatch(tuple(await asyncio.gather(*sending)), Queue(held=held, watched=watched))
        finally:
            for task in sending:
                task.cancel()

    async def _queue(
        self, requests: Sequence[Callable[[], Coroutine[Any, Any, Exchange]]], sending: list["asyncio.Task[Exchange]"]
    ) -> tuple[Observation, ...]:
        """Adds each request to `sending` during a pause. Returns the gauges as they were each time it counted."""
        deadline, held = time.monotonic() + QUEUE_SECONDS + SECONDS_PER_REQUEST * len(requests), []
        self._tell_resumer(resumer.PAUSING)
        try:
            await self._post(PAUSE)
        except BaseException:
            # The pause may still be on its way, and a resume could overtake it.
            self._leave_to_resumer()
            raise
        self._tell_resumer(resumer.PAUSED)
        try:
            for request in requests:
                sending.append(asyncio.create_task(request()))
                if len(sending) == len(requests) or not self.by_priority:
                    with suppress(EngineError):
                        held.append(await self._count(sending, deadline))
        finally:
            await self._resume(sending)
        return tuple(held)

    async def _resume(self, sending: Sending) -> None:
        try:
            await self._post("/resume")
        except BaseException as error:
            self._leave_to_resumer()
            # If the engine died, its requests have failed too, and they are the evidence.
            if not (isinstance(error, EngineError) and sending) or (await asyncio.wait(sending, timeout=1))[1]:
                raise
        else:
            self._tell_resumer(resumer.RESUMED)

    async def _count(self, sending: Sending, deadline: float) -> Observation:
        """The gauges once they show all these requests, or once that cannot happen any more."""
        while True:
            await asyncio.sleep(FIRST_LOOK_SECONDS)
            await self._refresh_gauges(max(deadline, time.monotonic() + ABORT_SECONDS))
            seen = await self._observe()
            is_hopeless = any(task.done() for task in sending) or time.monotonic() > deadline
            if (seen.in_flight or 0) >= len(sending) or is_hopeless:
                return seen

    async def _refresh_gauges(self, deadline: float) -> None:
        name = secrets.token_hex(8)
        body = {"model": self._client.model, "prompt": "a", "max_tokens": 1, "request_id": name}
        spare = asyncio.create_task(self._client.text("/v1/completions", body))
        try:
            while (await asyncio.wait([spare], timeout=0.002))[1] and time.monotonic() < deadline:
                await self._client.text("/abort_requests", {"request_ids": [f"cmpl-{name}-0"]})
        finally:
            spare.cancel()
            await asyncio.gather(spare, return_exceptions=True)
        # The engine's core answers this between steps, so by the second answer it has reported the empty one.
        for _ in range(2):
            await self._client.text("/is_paused")

    async def _post(self, path: str) -> None:
        if await self._client.text(path, {}) is None:
            raise EngineError(f"{self._client.root} refused {path.partition('?')[0]}. Check its log.")

    def _leave_to_resumer(self) -> None:
        if self._resumer and self._resumer.stdin:
            self._resumer.stdin.close()
        self._resumer = None

    def _tell_resumer(self, state: bytes) -> None:
        if self._outlives_us and self._resumer is None:
            command = [sys.executable, "-IS", resumer.__file__]
            self._resumer = subprocess.Popen(command, bufsize=0, stdin=subprocess.PIPE, start_new_session=True)
            weakref.finalize(self, self._resumer.communicate)
            call = self._client.call("/resume", {})
            state = json.dumps([call.url, call.headers]).encode() + b"\n" + state
        if self._resumer and self._resumer.stdin:
            with suppress(BrokenPipeError):
                self._resumer.stdin.write(state)
