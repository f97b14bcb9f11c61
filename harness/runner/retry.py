"""The one way in which anything is tried again: how long to wait, and what to tell the user when it cannot help."""

import json
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import tenacity

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange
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
