"""Holds a run under `max_cost`. An attempt starts only if the most that it should cost still fits."""

import asyncio
import itertools
import math
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager

from studyseal.adapters.contract import Model
from studyseal.adapters.hosted.prices import price_of
from studyseal.adapters.wire import Exchange, Price
from studyseal.harness.episodes.registry import KINDS, needs
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.estimate import probe_estimate
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers.cited import keeps_parts
from studyseal.harness.verifiers.ledger import Ledger
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.usage import usage_of
from studyseal.harness.verifiers.versions import NEWEST


def prices(models: Mapping[str, Model], max_cost: float | None) -> dict[str, Price]:
    """Those of the hosted models that have one."""
    found = {label: price_of(model) for label, model in models.items() if model.provider}
    if max_cost is not None and (unknown := [label for label, price in found.items() if price is None]):
        raise InputError(
            f"`max_cost` needs the price of {unknown[0]}, which is not known. Add `price: {{input: 3, output: 15}}` "
            "to that model, with its own US dollars for a million tokens."
        )
    return {label: price for label, price in found.items() if price}


def at_most(usage: Usage, price: Price) -> float:
    """The cost of an estimate, if all its input is written to the cache where that costs more."""
    return max(usage.cost(price), usage.model_copy(update={"written_tokens": usage.input_tokens}).cost(price))


def _share(estimate: Usage, requests: int) -> Usage:
    """What so many of an estimate's requests use, on average."""
    return Usage(**{name: math.ceil(amount * requests / estimate.requests) for name, amount in estimate})


def metered(ledger: Ledger, known: Mapping[str, Price]) -> float:
    """Unlike a partial table, this includes the attempts of episodes that have no record yet."""
    boots = [(boot.model, boot.usage or Usage()) for boot in ledger.boots.values()]
    episodes = ((e.model, ledger.histories[e.episode_id].usage) for e in _started(ledger, known))
    return sum(usage.cost(known[model]) for model, usage in itertools.chain(boots, episodes) if model in known)


def _started(ledger: Ledger, models: Iterable[str]) -> Iterator[Episode]:
    episodes = ledger.plan.episodes
    for model in models:
        yield from episodes.of_model(model, lambda position: episodes.ids[position] in ledger.histories)


class Budget:
    """A request without counts, and one that was in flight at an interruption, are charged at their estimate."""

    def __init__(self, ledger: Ledger, known: Mapping[str, Price], max_cost: float | None) -> None:
        self._ledger = ledger
        self._prices = {} if max_cost is None else known
        self._max_cost = max_cost or 0
        self._reserved: dict[str, float] = {}
        # The queue keeps a cheap episode from overtaking a dear one, which would unbalance a stopped run.
        self._queue, self._changed = asyncio.Lock(), asyncio.Condition()
        self._spent = sum(map(self._charge, _started(ledger, self._prices)))
        for boot in ledger.boots.values():
            for exchange in boot.sent:
                self.spend_at_boot(boot.model, exchange)

    def spend_at_boot(self, model: str, exchange: Exchange) -> None:
        if (price := self._prices.get(model)) is None:
            return
        if (usage := usage_of([exchange])).unmetered:
            longest = max(e.request["max_tokens"] for e in self._ledger.plan.episodes.of_model(model))
            self._spent += at_most(probe_estimate(exchange.request, longest), price)
        self._spent += usage.cost(price)

    def afford(self, model: str, estimate: Usage) -> None:
        if model in self._prices and self._spent + (needed := at_most(estimate, self._prices[model])) > self._max_cost:
            raise RunStoppedError(
                f"max_cost is ${self._max_cost:g}. Up to ${self._spent:.4f} is spent, and the next step could cost "
                f"${needed:.4f}. Raise it, in the study or with --max-cost, to resume."
            )

    @asynccontextmanager
    async def reserved(self, episode: Episode) -> AsyncIterator[None]:
        if episode.model not in self._prices:
            yield
            return
        estimate, key = KINDS[episode.kind].estimate(episode), episode.episode_id
        if (kept := self._ledger.histories[key].parts) and keeps_parts(episode):
            answered = len(usable_replies(kept.exchanges, NEWEST))
            estimate = _share(estimate, max(estimate.requests - answered, needs(episode).batch))
        needed = at_most(estimate, self._prices[episode.model])
        async with self._queue, self._changed:
            # Attempts in flight mostly cost less than was set aside for them.
            await self._changed.wait_for(
                lambda: not self._reserved or self._spent + sum(self._reserved.values()) + needed <= self._max_cost
            )
            self.afford(episode.model, estimate)
            self._reserved[key], charged = needed, self._charge(episode)
        try:
            yield
        finally:
            del self._reserved[key]
            self._spent += self._charge(episode) - charged
            async with self._changed:
                self._changed.notify_all()

    def _charge(self, episode: Episode) -> float:
        if (price := self._prices.get(episode.model)) is None:
            return 0
        history, estimate = self._ledger.histories[episode.episode_id], KINDS[episode.kind].estimate(episode)
        # Each reply was stored as it came, so an interruption loses only the requests that were in flight.
        usage, in_flight = history.usage, history.interrupted * needs(episode).batch
        return usage.cost(price) + at_most(_share(estimate, in_flight + usage.unmetered), price)
