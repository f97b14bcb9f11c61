"""What a run costs: holding it under `max_cost`, and projecting a whole study's time, size and cost from a pilot."""

import asyncio
import itertools
import math
from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager
from datetime import datetime

from studyseal.adapters.contract import Model
from studyseal.adapters.providers import price_of
from studyseal.adapters.wire import Exchange, Json, Price
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import EPISODES, RECORDS, RunFolder
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt, Batch, Boot, Line, Part, Start
from studyseal.harness.evidence.usage import Usage, probe_estimate
from studyseal.harness.plugins import registry
from studyseal.harness.plugins.registry import KINDS, needs
from studyseal.harness.study.plan import ResolvedStudy
from studyseal.harness.verifiers.ledger import Ledger
from studyseal.harness.verifiers.reading import usable_replies, usage_of
from studyseal.harness.verifiers.versions import NEWEST


class Budget:
    """Holds a run under `max_cost`: an attempt starts only if the most that it should cost still fits.

    A request without token counts, and one that was in flight at an interruption, are charged at their estimate.
    """

    def __init__(self, ledger: Ledger, known: Mapping[str, Price], max_cost: float | None) -> None:
        self._ledger = ledger
        self._prices = {} if max_cost is None else known
        self._max_cost = max_cost or 0
        self._reserved: dict[str, float] = {}
        # The queue keeps a cheap episode from overtaking a dear one, which would unbalance a stopped run.
        self._queue, self._changed = asyncio.Lock(), asyncio.Condition()
        self._spent = sum(map(self._charge, _started_episodes(ledger, self._prices)))
        for boot in _own_boots(ledger):
            for exchange in boot.sent:
                self.spend_at_boot(boot.model, exchange)

    def spend_at_boot(self, model: str, exchange: Exchange) -> None:
        if (price := self._prices.get(model)) is None:
            return
        if (usage := usage_of([exchange])).unmetered:
            longest = max(e.request["max_tokens"] for e in self._ledger.plan.episodes.of_model(model))
            self._spent += highest_cost(probe_estimate(exchange.request, longest), price)
        self._spent += usage.cost(price)

    def afford(self, model: str, estimate: Usage) -> None:
        """Stops the run unless there is money left for `estimate`."""
        price = self._prices.get(model)
        if price and self._spent + (needed := highest_cost(estimate, price)) > self._max_cost:
            raise RunStoppedError(
                f"max_cost is ${self._max_cost:g}. Up to ${self._spent:.4f} is spent, and the next step could cost "
                f"${needed:.4f}. Raise it, in the study or with --max-cost, to resume."
            )

    @asynccontextmanager
    async def reserved(self, episode: Episode) -> AsyncIterator[None]:
        """Sets money aside for one attempt, and charges what it really used at the end."""
        if episode.model not in self._prices:
            yield
            return
        estimate, key = registry.estimate(episode), episode.episode_id
        if (kept := self._ledger.histories[key].parts) and KINDS[episode.kind].keeps_parts(episode):
            answered = len(usable_replies(kept.exchanges, NEWEST))
            estimate = _part_of(estimate, max(estimate.requests - answered, needs(episode).batch))
        needed = highest_cost(estimate, self._prices[episode.model])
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
        history, estimate = self._ledger.histories[episode.episode_id], registry.estimate(episode)
        # Each reply was stored as it came, so an interruption loses only the requests that were in flight.
        usage, in_flight = history.new_usage, history.interrupted * needs(episode).batch
        return usage.cost(price) + highest_cost(_part_of(estimate, in_flight + usage.unmetered), price)


def prices(models: Mapping[str, Model], max_cost: float | None) -> dict[str, Price]:
    """The price of each hosted model that has one. With a `max_cost`, all must."""
    found = {label: price_of(model) for label, model in models.items() if model.provider}
    if max_cost is not None and (unknown := [label for label, price in found.items() if price is None]):
        raise InputError(
            f"`max_cost` needs the price of {unknown[0]}, which is not known. Add `price: {{input: 3, output: 15}}` "
            "to that model, with its own US dollars for a million tokens."
        )
    return {label: price for label, price in found.items() if price}


def model_estimate(resolved: ResolvedStudy, label: str) -> Json:
    """The most requests, tokens and US dollars that a model's episodes should take."""
    price = prices(resolved.models, resolved.max_cost).get(label)
    usage = sum(map(registry.estimate, resolved.plan.episodes.of_model(label)), Usage())
    counts = usage.model_dump(include={"requests", "input_tokens", "output_tokens"})
    return {"model": label, **counts, "cost": round(highest_cost(usage, price), 4) if price else None}


def highest_cost(usage: Usage, price: Price) -> float:
    """The cost of an estimate, if all its input is written to the cache where that costs more."""
    return max(usage.cost(price), usage.model_copy(update={"written_tokens": usage.input_tokens}).cost(price))


def _part_of(estimate: Usage, requests: int) -> Usage:
    """What so many of an estimate's requests use, on average."""
    return Usage(**{name: math.ceil(amount * requests / estimate.requests) for name, amount in estimate})


def metered_cost(ledger: Ledger, known: Mapping[str, Price]) -> float:
    """The cost so far by the providers' own counts, also of episodes that have no record yet."""
    boots = [(boot.model, boot.usage or Usage()) for boot in _own_boots(ledger)]
    episodes = ((e.model, ledger.histories[e.episode_id].new_usage) for e in _started_episodes(ledger, known))
    return sum(usage.cost(known[model]) for model, usage in itertools.chain(boots, episodes) if model in known)


def _own_boots(ledger: Ledger) -> Iterator[Boot]:
    """A boot that was copied from another run was paid for there."""
    return (boot for boot in ledger.boots.values() if not boot.copy_of)


def _started_episodes(ledger: Ledger, models: Iterable[str]) -> Iterator[Episode]:
    episodes = ledger.plan.episodes
    for model in models:
        yield from episodes.of_model(model, lambda position: episodes.ids[position] in ledger.histories)


def project_from_pilot(folder: RunFolder, resolved: ResolvedStudy) -> Json:
    """The episodes, seconds, bytes and cost of the whole study, from the sealed pilot in `folder`.

    Each model and block is scaled by itself. Calibration's cost and size count once, and its time not at all, but the
    boots of an episode that restarts its engine are part of that episode.
    """
    known = prices(resolved.models, None)
    seconds = size = cost = unpacked = 0.0
    for line, episode, factor, scaled_seconds in _scaled_lines(folder, resolved):
        seconds += scaled_seconds
        size += factor * len(line.stored)
        unpacked += len(line.stored)
        if isinstance(receipt := line.receipt(), Boot) and receipt.model in known:
            cost += factor * usage_of(receipt.sent).cost(known[receipt.model])
        elif isinstance(receipt, Part | Attempt) and episode and episode.model in known:
            cost += factor * usage_of(receipt.exchanges).cost(known[episode.model])
    size *= sum((folder / name).stat().st_size for name in folder.shards()) / unpacked
    episodes = sum(resolved.full_size.values())
    size += sum((folder / name).stat().st_size for name in (EPISODES, RECORDS)) * episodes / len(resolved.plan.episodes)
    priced = all(label in known for label, model in resolved.models.items() if model.provider)
    return {
        "episodes": episodes,
        "seconds": round(seconds),
        "bytes": round(size),
        "cost": round(cost, 2) if priced else None,
    }


def _scaled_lines(folder: RunFolder, resolved: ResolvedStudy) -> Iterator[tuple[Line, Episode | None, float, float]]:
    """Each line with its episode, how many like it the whole study would have, and the seconds that they would take."""
    planned = resolved.plan.episodes
    piloted = Counter((episode.model, episode.block) for episode in planned)
    interrupted, restarts = _interruptions_and_restarts(folder)
    running: dict[str, float] = {}
    clock = None
    for line in receipts.lines(folder):
        receipt = line.receipt()
        episode = receipt.episode if isinstance(receipt, Attempt) else None
        own = receipt.episode_id if isinstance(receipt, Start | Part) else restarts.get(line.sha256)
        if episode_id := receipt.members[0] if isinstance(receipt, Batch) else own:
            episode = planned[planned.ids.find(episode_id) or 0]
        group = episode and (episode.model, episode.block)
        factor = resolved.full_size[group] / piloted[group] if group else 1
        # Episodes that ran side by side share the time, and a wait between them belongs to the next.
        sharing = list(running.values()) or [factor if episode else 0]
        now = datetime.fromisoformat(receipt.written).timestamp()
        # Reused episodes keep their times, so the clock goes back where they begin.
        yield line, episode, factor, max(now - (clock or now), 0) * sum(sharing) / len(sharing)
        clock = now
        if isinstance(receipt, Attempt):
            running.pop(receipt.episode.episode_id, None)
        elif isinstance(receipt, Start) and line.sha256 not in interrupted:
            running[receipt.episode_id] = factor


def _interruptions_and_restarts(folder: RunFolder) -> tuple[set[str], dict[str, str]]:
    """The hashes of interrupted attempts' start lines, and the episode's id for each boot that an episode made."""
    interrupted: set[str] = set()
    restarts: dict[str, str] = {}
    boots: dict[str, int] = {}
    starts: dict[str, tuple[int, str]] = {}
    for place, line in enumerate(receipts.lines(folder)):
        if isinstance(receipt := line.receipt(), Boot):
            boots[line.sha256] = place
        elif isinstance(receipt, Start):
            interrupted.add(line.sha256)
            starts[receipt.episode_id] = place, line.sha256
        elif isinstance(receipt, Attempt):
            started, start_sha256 = starts.pop(key := receipt.episode.episode_id)
            if not receipt.interrupted:
                interrupted.remove(start_sha256)
            restarts |= {boot: key for boot in receipt.boots if boots[boot] > started}
    return interrupted, restarts
