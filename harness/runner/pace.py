"""JOINED:
The one way in which anything is tried again: how long to wait, and what to tell the user when it cannot help.

How hard one server is driven.

An HTTP 429 halves the number of attempts that may run at once, and each success raises it a little. Once it is down to
one, further 429s put a growing gap between requests, which shrinks again as they succeed.
"""

import asyncio
import json
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import tenacity

from studyseal.adapters import wire
from studyseal.adapters.contract import Say, Server
from studyseal.adapters.wire import Exchange, Json, Observation, State
from studyseal.harness.errors import RunStoppedError

FIRST_WAIT_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 300
ADVICE = {
    "key_refused": "Check the key. With a `base_url` of your own, name its variable in `api_key_env`.",
    "no_credit": "Add credit to the account.",
    "unknown_model": "Check `model`, and `base_url` if it has one.",
    "http_403": "A firewall may be in the way.",
    "unreachable": "Check the address and the network.",
}


def retrying(again: Callable[[Exchange], bool], enough: Callable[[int], bool]) -> Callable[..., Awaitable[Any]]:
    """For a call that returns its last exchange, or None. Once there have been `enough` calls, that is the result."""

    async def run(call: Callable[..., Awaitable[Exchange | None]], *arguments: object) -> Exchange | None:
        # Most calls have nothing to try again, and tenacity costs as much as judging a short reply.
        first = await call(*arguments)
        if first is None or not again(first):
            return first
        made = [first]

        async def once() -> Exchange | None:
            return made.pop() if made else await call(*arguments)

        return await _policy(lambda exchange: exchange is first or again(exchange), enough)(once)

    return run


def _policy(again: Callable[[Exchange], bool], enough: Callable[[int], bool]) -> tenacity.AsyncRetrying:
    backoff = tenacity.wait_exponential_jitter(multiplier=FIRST_WAIT_SECONDS, jitter=FIRST_WAIT_SECONDS, max=30)

    def last(state: tenacity.RetryCallState) -> Exchange:
        assert state.outcome is not None
        exchange: Exchange = state.outcome.result()
        return exchange

    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_result(lambda exchange: exchange is not None and again(exchange)),
        wait=lambda state: backoff(state) + retry_after(last(state)),
        stop=lambda state: enough(state.attempt_number) or retry_after(last(state)) > LONGEST_WAIT_SECONDS,
        retry_error_callback=last,
    )


def retry_after(exchange: Exchange) -> float:
    """The seconds that a failed reply asks for. Gemini gives them in its body."""
    given = exchange.headers.get("retry-after", "")
    if re.fullmatch(r"[0-9.]+", milliseconds := exchange.headers.get("retry-after-ms", "")):
        given = f"{milliseconds}e-3"
    elif delay := re.search(r'"retryDelay"\s*:\s*"([0-9.]+)s"', (exchange.response or "")[:10_000]):
        given = delay[1]
    with suppress(ValueError):
        return max(0, float(given))
    with suppress(ValueError, TypeError):
        return max(0, (parsedate_to_datetime(given) - datetime.now(UTC)).total_seconds())
    return 0


def failure(exchange: Exchange) -> str | None:
    return reply.reason if isinstance(reply := wire.read(exchange), wire.Unusable) else None


def said(exchange: Exchange) -> str:
    """The server's own words, on one line. They may be private, so they are for the user and never for a receipt."""
    words = exchange.whole().response or ""
    with suppress(ValueError, LookupError, TypeError):
        words = str(json.loads(words)["error"]["message"])
    return " ".join(words.encode(errors="replace").decode().split())[:2000]


def stopped(label: str, exchange: Exchange) -> RunStoppedError:
    if failure(exchange) is None:
        return RunStoppedError(
            f"{label} now answers as another model or upstream (other_model), which would be pooled."
        )
    reason, seconds = str(failure(exchange)), retry_after(exchange)
    advice = f"It asks for a wait of {seconds:.0f} seconds." if seconds else "Try again when that is fixed."
    return RunStoppedError(
        f"{label} failed ({reason}){': ' * bool(said(exchange))}{said(exchange)}\n{ADVICE.get(reason, advice)}"
    )


FIRST_GAP_SECONDS = 0.5
LONGEST_GAP_SECONDS = 60
# A gap that has doubled is back where it was after about three repeats.
GAP_LEFT_BY_A_REPEAT = 0.8
NOTICE_SECONDS = 5
# An outage would otherwise turn every episode that is left into an error. The second is for slow failures.
OUTAGE_REQUESTS = 50
SLOW_OUTAGE_REQUESTS, SLOW_OUTAGE_SECONDS = 8, 300
# These are about one prompt, not about the server.
OWN_FAULTS = ("context_overflow", "finished_by_content_filter")


class Pace:
    def __init__(self, concurrency: int, say: Say) -> None:
        self._say = say
        self._most = concurrency
        self._limit = float(concurrency)
        self._active = 0
        self._queue, self._changed = asyncio.Lock(), asyncio.Condition()
        self._gap = self._next = self._cut = 0.0

    @asynccontextmanager
    async def slot(self, *, alone: bool) -> AsyncIterator[None]:
        weight = self._most if alone else 1
        async with self._queue, self._changed:
            await self._changed.wait_for(lambda: not self._active or self._active + weight <= self._limit)
            self._active += weight
        started = time.monotonic()
        try:
            yield
        finally:
            self._active -= weight
            # Only between attempts, so that one which starts slowly enough can finish.
            self._gap /= 2 if self._cut < started else 1
            async with self._changed:
                self._changed.notify_all()

    async def turn(self) -> float:
        """Waits until the next request may be sent, and returns that time."""
        while (now := time.monotonic()) < self._next:
            await asyncio.sleep(self._next - now)
        self._next = now + self._gap
        return now

    def succeeded(self, intent: str) -> None:
        self._limit = min(self._limit + 1 / self._limit, self._most)
        # A series of repeats outlasts a 429 and may be thousands long, so it cannot wait for its attempt to end.
        if intent == "repeat":
            self._gap *= GAP_LEFT_BY_A_REPEAT

    def failed(self, exchange: Exchange, reason: str, sent: float) -> None:
        now = time.monotonic()
        waiting = self._next - now
        seconds = min(retry_after(exchange), LONGEST_WAIT_SECONDS)
        self._next = max(self._next, now + seconds)
        # Requests that were in flight together meet one limit, and count once.
        if reason == "http_429" and sent > self._cut:
            in_flight = min(self._limit, self._active)
            if in_flight < 2 and self._limit < 3:
                self._gap = min(max(2 * self._gap, seconds, FIRST_GAP_SECONDS), LONGEST_GAP_SECONDS)
            self._limit, self._cut = max(in_flight / 2, 1), now
        if (wait := max(seconds, self._gap)) >= NOTICE_SECONDS and wait > waiting + 1:
            self._say(f"The server is busy ({reason}), so requests wait {wait:.0f} seconds.")


class Paced:
    """A server whose requests wait for their turn."""

    def __init__(self, server: Server, pace: Pace) -> None:
        self.reported = server.reported
        self._server, self._pace = server, pace
        self._failures, self._failing_since = 0, 0.0

    @property
    def is_out(self) -> bool:
        """Whether every request has failed for so long that this is an outage."""
        slow = self._failures >= SLOW_OUTAGE_REQUESTS and time.monotonic() - self._failing_since > SLOW_OUTAGE_SECONDS
        return slow or self._failures >= OUTAGE_REQUESTS

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        sent = await self._pace.turn()
        exchange = await self._server.chat(request, state, salt, intent)
        if (reason := failure(exchange)) is None or reason in OWN_FAULTS:
            self._failures = 0
            self._pace.succeeded(intent)
        else:
            self._failures, self._failing_since = self._failures + 1, self._failing_since if self._failures else sent
            self._pace.failed(exchange, reason, sent)
        return exchange

    async def check(self) -> None:
        await self._server.check()

    async def observe(self) -> Observation:
        return await self._server.observe()

    async def count_tokens(self, request: Json) -> int | None:
        return await self._server.count_tokens(request)
