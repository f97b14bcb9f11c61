"""Takes episodes to their outcome, attempt by attempt. This is the side that writes."""

import asyncio
import copy
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from studyseal.adapters.wire import Exchange
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt, Boot, Chained, Joined, Part, Start
from studyseal.harness.evidence.shards import shortened
from studyseal.harness.plugins.kind import Collected, Keep
from studyseal.harness.plugins.registry import needs
from studyseal.harness.runner import pace
from studyseal.harness.runner.backend import BootedServer, Replica, RunState
from studyseal.harness.runner.boot import refuse_another_model

# Takes where to store parts, and what is stored already.
Collect = Callable[[Keep, Collected | None], Awaitable[Collected]]


async def store_boot(state: RunState, boot: Boot, replica: int | None, refusal: str | None = None) -> str:
    """Returns the receipt's hash. A failed calibration is stored too, and then raised.

    An earlier process's boot counts only if an episode ran under it, so that a missing flag can still be added.
    """
    earlier = state.journal.ledger.first_used_boots.get(boot.model) or state.first_boots.get(boot.model)
    refuse_another_model(earlier, boot.asked, boot.reported)
    state.first_boots.setdefault(boot.model, boot)
    fields = {name: value for name, value in boot if name not in Chained.model_fields}
    stored = await state.journal.commit(Boot, **fields | {"replica": replica})
    if refusal:
        raise RunStoppedError(refusal)
    return stored


class Attempts:
    """Those under one boot. Once `restarted` is set none starts, since its receipt no longer describes the server.

    Unless the server is `shared` with others anyway, an episode that needs it alone has it to itself.
    """

    def __init__(
        self, state: RunState, server: BootedServer, cited: str, replica: int | None, *, shared: bool = False
    ) -> None:
        self.restarted = False
        self._state, self._server, self._cited, self._replica, self._shared = state, server, cited, replica, shared

    async def settle(self, episode: Episode) -> None:
        await _settle(self._state, episode, self._when_allowed, lambda: self._server.is_out)

    async def _when_allowed(self, episode: Episode) -> Exchange | None:
        alone = needs(episode).alone and not self._shared
        async with self._server.slot(alone=alone), self._state.budget.reserved(episode):
            if (before := await self._server.ready(alone=alone)) is None:
                self.restarted = True
                return None
            collect = partial(self._server.collect, episode, before)
            return await _attempt(self._state, episode, collect, self._replica, self._cited)


async def settle_across_boots(state: RunState, replica: Replica, episode: Episode) -> None:
    async def collect(keep: Keep, interrupted: Collected | None) -> Collected:
        return Collected((), {}) if interrupted else await replica.collect_across_boots(episode, keep)

    async def attempt(episode: Episode) -> Exchange | None:
        return await _attempt(state, episode, collect, replica.number)

    await _settle(state, episode, attempt, lambda: False)


async def _settle(
    state: RunState,
    episode: Episode,
    attempt: Callable[[Episode], Awaitable[Exchange | None]],
    is_out: Callable[[], bool],
) -> None:
    """The ledger bounds the attempts that count. Those that never reached the server are bounded here."""
    ledger, reasons = state.journal.ledger, []
    rule = ledger.plan.header.retry

    def again(last: Exchange) -> bool:
        reasons.append(pace.failure(last))
        return episode.episode_id not in ledger.records and rule.retries(str(reasons[-1]))

    def enough(_: int) -> bool:
        return reasons.count("unreachable") >= rule.attempts or is_out()

    last: Exchange | None = await pace.retrying(again, enough)(attempt, episode)
    state.progress()
    if last:
        too_long = pace.retry_after(last) > pace.LONGEST_WAIT_SECONDS
        if too_long or is_out() or episode.episode_id not in ledger.records:
            raise pace.stopped(episode.model, last)


async def _attempt(
    state: RunState, episode: Episode, collect: Collect, replica: int | None, *cited: str
) -> Exchange | None:
    """Returns the exchange to blame if the attempt ends in a route error."""
    if state.stopped:
        await asyncio.Event().wait()
    ledger, key = state.journal.ledger, episode.episode_id
    state.in_flight += 1
    try:
        if ledger.awaits_judgement(episode):
            await _end_interrupted(state, episode, collect)
            if key in ledger.records:
                return None
        await state.journal.commit(Start, episode_id=key, attempt=len(ledger.histories[key].attempts) + 1)
        attempt = OpenAttempt(state, episode, replica, cited)
        collected = await collect(attempt.keep, attempt.stored())
        exchanges = await attempt.end(collected)
    finally:
        state.in_flight -= 1
    if collected.stopped:
        raise RunStoppedError(collected.stopped)
    if not ledger.histories[key].reason:
        return None
    return next(filter(pace.failure, reversed(exchanges)), exchanges[-1])


async def _end_interrupted(state: RunState, episode: Episode, collect: Collect) -> None:
    """Harm or a fork in what it stored is the episode's outcome. Its kind may first finish what was under way."""
    attempt = OpenAttempt(state, episode, None, ())
    stored = attempt.stored()
    assert stored is not None
    attempt.replica = stored.boots[-1].replica
    await attempt.end(await collect(attempt.keep, stored), interrupted=True)


class OpenAttempt:
    """Stores the evidence of an episode's latest attempt. `cited` is the boot that it runs under, if it makes none."""

    def __init__(self, state: RunState, episode: Episode, replica: int | None, cited: Sequence[str]) -> None:
        self.replica = replica
        self._state, self._episode = state, episode
        self._history = state.journal.ledger.histories[episode.episode_id]
        self._boots = [*self._parts.boots, *cited]

    @property
    def _parts(self) -> Joined:
        return self._history.parts or Joined()

    def stored(self) -> Collected | None:
        """What its parts hold."""
        if (parts := self._history.parts) is None:
            return None
        boots = tuple(self._state.journal.ledger.boots[cited] for cited in parts.boots)
        return Collected(tuple(parts.exchanges), copy.deepcopy(parts.observed), boots)

    async def keep(self, part: Collected) -> None:
        await self._add_boots(part)
        exchanges, copies = part.exchanges, None
        if part.continues and self._parts.exchanges:
            exchange, copies = shortened(exchanges[0], self._parts.exchanges[-1])
            exchanges = (exchange,)
        await self._state.journal.commit(
            Part,
            episode_id=self._episode.episode_id,
            attempt=len(self._history.attempts),
            boots=tuple(self._boots),
            exchanges=exchanges,
            observed=part.observed,
            copies=copies,
        )

    async def end(self, rest: Collected, *, interrupted: bool = False) -> list[Exchange]:
        """Returns all of its exchanges."""
        await self._add_boots(rest)
        parts = self._parts
        await self._state.journal.commit(
            Attempt,
            episode=self._episode,
            attempt=len(self._history.attempts),
            earlier_attempts=tuple(self._history.attempts[:-1]),
            boots=tuple(self._boots),
            exchanges=rest.exchanges,
            observed=rest.observed,
            replica=self.replica,
            parts=tuple(parts.hashes) or None,
            interrupted=interrupted or None,
        )
        return [*parts.exchanges, *rest.exchanges]

    async def _add_boots(self, collected: Collected) -> None:
        self._boots += [await store_boot(self._state, boot, self.replica) for boot in collected.boots]
