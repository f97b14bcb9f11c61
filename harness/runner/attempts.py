"""Takes episodes to their outcome, attempt by attempt. This is the side that writes."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from studyseal.adapters.wire import Exchange
from studyseal.harness.episodes.kind import Collected, Keep
from studyseal.harness.episodes.registry import needs
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt, Boot, Chained, Start
from studyseal.harness.runner import retry
from studyseal.harness.runner.backend import BootedServer, Replica
from studyseal.harness.runner.identity import refuse_another_model
from studyseal.harness.runner.state import RunState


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
    async def attempt(episode: Episode) -> Exchange | None:
        return await _attempt(
            state, episode, lambda keep, _: replica.collect_across_boots(episode, keep), replica.number
        )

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
        reasons.append(retry.failure(last))
        return episode.episode_id not in ledger.records and rule.retries(str(reasons[-1]))

    def enough(_: int) -> bool:
        return reasons.count("unreachable") >= rule.attempts or is_out()

    last: Exchange | None = await retry.retrying(again, enough)(attempt, episode)
    state.progress()
    if last:
        too_long = retry.retry_after(last) > retry.LONGEST_WAIT_SECONDS
        if too_long or is_out() or episode.episode_id not in ledger.records:
            raise retry.stopped(episode.model, last)


async def _attempt(
    state: RunState,
    episode: Episode,
    collect: Callable[[Keep, Collected | None], Awaitable[Collected]],
    replica: int | None,
    *cited: str,
) -> Exchange | None:
    """Returns the exchange to blame if the attempt ends in a route error."""
    if state.stopped:
        await asyncio.Event().wait()
    journal, key = state.journal, episode.episode_id
    earlier = tuple(journal.ledger.histories[key].attempts)
    parts: list[Collected] = []

    async def keep(part: Collected) -> None:
        parts.append(part)

    state.in_flight += 1
    try:
        await journal.commit(Start, episode_id=key, attempt=len(earlier) + 1)
        parts.append(await collect(keep, None))
        collected = _joined(parts)
        await journal.commit(
            Attempt,
            episode=episode,
            attempt=len(earlier) + 1,
            earlier_attempts=earlier,
            boots=(*cited, *[await store_boot(state, boot, replica) for boot in collected.boots]),
            exchanges=collected.exchanges,
            observed=collected.observed,
            replica=replica,
        )
    finally:
        state.in_flight -= 1
    if collected.stopped:
        raise RunStoppedError(collected.stopped)
    if not journal.ledger.histories[key].reason:
        return None
    return next(filter(retry.failure, reversed(collected.exchanges)), collected.exchanges[-1])


def _joined(parts: list[Collected]) -> Collected:
    return Collected(
        tuple(exchange for part in parts for exchange in part.exchanges),
        {name: value for part in parts for name, value in part.observed.items()},
        tuple(boot for part in parts for boot in part.boots),
        parts[-1].stopped,
    )
