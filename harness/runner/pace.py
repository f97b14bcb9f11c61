"""What happens when requests fail: they are tried again after a wait, the pace slows, and in the end the run stops."""

import asyncio
import itertools
import json
import random
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import TypeVar

from studyseal.adapters import wire
from studyseal.adapters.contract import Say, Server
from studyseal.adapters.lockstep import SentBatch
from studyseal.adapters.relay import AgentCall
from studyseal.adapters.transport import TLS_FAILED
from studyseal.adapters.wire import Exchange, Json, Observation, State
from studyseal.adapters.wire.reply import UNPARSED
from studyseal.harness.errors import RunStoppedError

Result = TypeVar("Result", bound=Exchange | None)
# The wait before a retry doubles from the first to the longest. A server may ask for more, up to the third.
FIRST_WAIT_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30
LONGEST_WAIT_SECONDS = 300
# The gap between requests to a server that limits their rate.
FIRST_GAP_SECONDS = 0.5
LONGEST_GAP_SECONDS = 60
# A gap that has doubled is back where it was after about three repeats.
GAP_LEFT_BY_A_REPEAT = 0.8
# The user is told of any wait that is this long.
NOTICE_SECONDS = 5
# So many failures in a row are an outage, which stops the run. It would otherwise turn every episode into an error.
OUTAGE_REQUESTS = 50
SLOW_OUTAGE_REQUESTS, SLOW_OUTAGE_SECONDS = 8, 300
# The counters that were read after one episode serve as those before the next, if it starts within this time.
FRESH_SECONDS = 0.05
# These failures are about one prompt, and say nothing about the server.
PROMPT_FAULTS = ("context_overflow", "finished_by_content_filter", UNPARSED)
ADVICE = {
    "key_refused": "Check the key. With a `base_url` of your own, name its variable in `api_key_env`.",
    "no_credit": "Add credit to the account.",
    "unknown_model": "Check `model`, and `base_url` if it has one.",
    "http_403": "A firewall may be in the way.",
    "unreachable": "Check the address and the network.",
}


async def with_retries(call: Callable[[], Awaitable[Result]], should_retry: Callable[[str, int], bool]) -> Result:
    """Makes the call until it gives no failed exchange, and returns what it gave last.

    `should_retry` is asked after each failure, with its reason and the number of calls so far.
    """
    for tries in itertools.count(1):
        exchange = await call()
        if exchange is None or (reason := failure_reason(exchange)) is None or not should_retry(reason, tries):
            break
        if (asked := retry_after(exchange)) > LONGEST_WAIT_SECONDS:
            break
        # The random part keeps requests that failed together from coming back together.
        backoff = FIRST_WAIT_SECONDS * (2 ** (tries - 1) + random.random())
        await asyncio.sleep(min(backoff, LONGEST_BACKOFF_SECONDS) + asked)
    return exchange


def retry_after(exchange: Exchange) -> float:
    """The seconds that a failed reply asks us to wait. Gemini gives them in its body, and others in a header."""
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


def failure_reason(exchange: Exchange) -> str | None:
    """Why the exchange has no usable reply, or None if it has one."""
    return reply.reason if isinstance(reply := wire.read(exchange), wire.Unusable) else None


def server_message(exchange: Exchange) -> str:
    """The server's own words, on one line. They may be private, so they are for the user and never for a receipt."""
    words = exchange.whole().response or exchange.whole().stderr or ""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        body = json.loads(words)
        error = body.get("error") or body["choices"][0]["error"]
        # OpenRouter's message is only "Provider returned error". What the upstream said is in `raw`.
        raw = (error.get("metadata") or {}).get("raw")
        words = f"{error['message']}: {raw}" if raw else str(error["message"])
    return " ".join(words.encode(errors="replace").decode().split())[:2000]


def stop_error(label: str, failed: Exchange) -> RunStoppedError:
    """The error that stops a run when trying again cannot help."""
    reason, message, seconds = str(failure_reason(failed)), server_message(failed), retry_after(failed)
    if reason == "other_model":
        return RunStoppedError(f"{label} now answers as another model or upstream ({reason}), which would be pooled.")
    if reason == "unreachable" and message.startswith(TLS_FAILED):
        return RunStoppedError(f"{label}: {message}.")
    advice = f"It asks for a wait of {seconds:.0f} seconds." if seconds else "Try again when that is fixed."
    quote = f": {message}" if message else ""
    return RunStoppedError(f"{label} failed ({reason}){quote}\n{ADVICE.get(reason, advice)}")


class RateLimiter:
    """Decides how many attempts one server gets at once, and how far apart its requests are.

    An HTTP 429 halves the number of attempts, and each success raises it a little. Once it is down to one, further
    429s put a growing gap between requests, which shrinks again as they succeed.
    """

    def __init__(self, concurrency: int, say: Say) -> None:
        self._concurrency, self._say = concurrency, say
        self._limit, self._active = float(concurrency), 0
        self._queue, self._changed = asyncio.Lock(), asyncio.Condition()
        self._gap = self._next_request_at = self._slowed_at = 0.0

    @asynccontextmanager
    async def slot(self, *, alone: bool) -> AsyncIterator[None]:
        """Waits until one more attempt may run. One that needs the server `alone` takes all the slots."""
        weight = self._concurrency if alone else 1
        async with self._queue, self._changed:
            await self._changed.wait_for(lambda: not self._active or self._active + weight <= self._limit)
            self._active += weight
        started = time.monotonic()
        try:
            yield
        finally:
            self._active -= weight
            # The gap shrinks only between attempts, so that one which starts slowly enough can finish.
            if self._slowed_at < started:
                self._gap /= 2
            async with self._changed:
                self._changed.notify_all()

    async def wait_for_turn(self) -> float:
        """Waits until the next request may be sent, and returns that time."""
        while (now := time.monotonic()) < self._next_request_at:
            await asyncio.sleep(self._next_request_at - now)
        self._next_request_at = now + self._gap
        return now

    def succeeded(self, intent: str) -> None:
        self._limit = min(self._limit + 1 / self._limit, self._concurrency)
        # A series of repeats outlasts a 429 and may be thousands long, so it cannot wait for its attempt to end.
        if intent == "repeat":
            self._gap *= GAP_LEFT_BY_A_REPEAT

    def failed(self, exchange: Exchange, reason: str, sent_at: float) -> None:
        now = time.monotonic()
        already_waiting = self._next_request_at - now
        asked = min(retry_after(exchange), LONGEST_WAIT_SECONDS)
        self._next_request_at = max(self._next_request_at, now + asked)
        # Requests that were in flight together met the same limit, and so count once.
        if reason == "http_429" and sent_at > self._slowed_at:
            in_flight = min(self._limit, self._active)
            if in_flight < 2 and self._limit < 3:
                self._gap = min(max(2 * self._gap, asked, FIRST_GAP_SECONDS), LONGEST_GAP_SECONDS)
            self._limit, self._slowed_at = max(in_flight / 2, 1), now
        if (wait := max(asked, self._gap)) >= NOTICE_SECONDS and wait > already_waiting + 1:
            self._say(f"The server is busy ({reason}), so requests wait {wait:.0f} seconds.")


class PacedServer:
    """A `Server` whose requests wait for their turn at a rate limiter, and which notices an outage."""

    def __init__(self, server: Server, limiter: RateLimiter) -> None:
        self.reported, self.limiter, self._server = server.reported, limiter, server
        self._failures, self._failing_since = 0, 0.0
        self._latest: tuple[Observation, float] | None = None

    @property
    def has_outage(self) -> bool:
        slow = self._failures >= SLOW_OUTAGE_REQUESTS and time.monotonic() - self._failing_since > SLOW_OUTAGE_SECONDS
        return slow or self._failures >= OUTAGE_REQUESTS

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        sent_at = await self.limiter.wait_for_turn()
        exchange = await self._server.chat(request, state, salt, intent)
        self._note(exchange, sent_at)
        return exchange

    async def relay(self, call: AgentCall, state: State, salt: str, intent: str) -> Exchange:
        sent_at = await self.limiter.wait_for_turn()
        exchange = await self._server.relay(call, state, salt, intent)
        self._note(exchange, sent_at)
        return exchange

    async def in_lockstep(self, requests: Sequence[Json], state: State, salts: Sequence[str], intent: str) -> SentBatch:
        """A batch counts as one request, which failed if any of its own did."""
        sent_at = await self.limiter.wait_for_turn()
        sent = await self._server.in_lockstep(requests, state, salts, intent)
        self._note(next(filter(failure_reason, sent.by_prompt), sent.by_prompt[0]), sent_at)
        return sent

    def _note(self, exchange: Exchange, sent_at: float) -> None:
        self._latest = None
        if (reason := failure_reason(exchange)) is None or reason in PROMPT_FAULTS:
            self._failures = 0
            self.limiter.succeeded(exchange.intent)
        else:
            if not self._failures:
                self._failing_since = sent_at
            self._failures += 1
            self.limiter.failed(exchange, reason, sent_at)

    async def check(self) -> None:
        await self._server.check()

    async def observe(self) -> Observation:
        self._latest = await self._server.observe(), time.monotonic()
        return self._latest[0]

    def just_observed(self) -> Observation | None:
        """The latest observation, if it is a moment old, shows an idle server, and followed no failure."""
        if not self._latest or self._failures or time.monotonic() > self._latest[1] + FRESH_SECONDS:
            return None
        return None if self._latest[0].in_flight or not self._latest[0].counters else self._latest[0]

    async def count_tokens(self, request: Json) -> int | None:
        return await self._server.count_tokens(request)
