"""Stores the text that a conversation repeats only once.

Each of an agent's requests holds the whole conversation so far, and vLLM's replies list the token ids of all of it.
Stored whole, they would grow with the square of the steps.
"""

import bisect

from pydantic import NonNegativeInt

from studyseal.adapters.wire import Exchange, Stored

# Where a body's conversation begins, in the formats that do not begin with it.
LANDMARKS = ("", '"messages":', '"contents":', '"prompt_token_ids":')
SHORTEST = 256


class Copy(Stored):
    """At character `at`, a body also holds `length` characters of the previous exchange's, from `start` there."""

    at: NonNegativeInt
    start: NonNegativeInt
    length: NonNegativeInt


class Copies(Stored):
    request: Copy | None = None
    response: Copy | None = None

    def fit(self, stored: Exchange, previous: Exchange) -> bool:
        """Whether each lies within both bodies. Python would cut one short that does not, where SQL fails."""
        return all(
            copy.at <= len(getattr(stored, name) or "")
            and copy.start + copy.length <= len(getattr(previous, name) or "")
            for name, copy in self
            if copy
        )


def shortened(exchange: Exchange, previous: Exchange) -> tuple[Exchange, Copies | None]:
    """The exchange without the text that it shares with `previous`."""
    bodies, copies = {}, {}
    for name in Copies.model_fields:
        body = getattr(exchange, name) or ""
        if (copy := _longest(body, getattr(previous, name) or "")).length >= SHORTEST:
            bodies[name], copies[name] = body[: copy.at] + body[copy.at + copy.length :], copy
    return (exchange.model_copy(update=bodies), Copies(**copies)) if copies else (exchange, None)


def restored(stored: Exchange, copies: Copies, previous: Exchange) -> Exchange:
    bodies = {}
    for name, copy in copies:
        if copy:
            body, source = getattr(stored, name) or "", getattr(previous, name) or ""
            bodies[name] = body[: copy.at] + source[copy.start : copy.start + copy.length] + body[copy.at :]
    return stored.model_copy(update=bodies)


def _longest(body: str, source: str) -> Copy:
    places = {(body.find(landmark), source.find(landmark)) for landmark in LANDMARKS}
    found = [
        Copy(at=at, start=start, length=_shared_length(body[at:], source[start:]))
        for at, start in sorted(places)
        if at >= 0 and start >= 0
    ]
    return max(found, key=lambda copy: copy.length)


def _shared_length(first: str, second: str) -> int:
    lengths = range(1, min(len(first), len(second)) + 1)
    return bisect.bisect_left(lengths, True, key=lambda length: first[:length] != second[:length])
