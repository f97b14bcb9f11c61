"""Makes attempts at an episode until it has its record, and stores each attempt's evidence in the journal.

The episodes of a group, as in lockstep, make their attempts together, and share the parts of their evidence.
"""

import asyncio
import copy
import itertools
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from studyseal.adapters.wire import Exchange
from studyseal.adapters.wire.stored import LIST_PATH
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt, Batch, Boot, JoinedParts, Part, ReceiptBase, Start
from studyseal.harness.evidence.shards import shortened
from studyseal.harness.plugins.kind import Collected, Keep, Needs
from studyseal.harness.plugins.registry import needs
from studyseal.harness.runner import pace
from studyseal.harness.runner.backend import BootedServer, Job, Replica, RunState, has_records
from studyseal.harness.runner.boot import refuse_another_model

MOST_KEPT_PARSED = 8
ONE_AT_A_TIME = Needs(alone=True)
# Collects an attempt's evidence. It is given where to keep parts, and the parts that are stored already.
Collect = Callable[[Keep, Collected | None], Awaitable[Collected]]


class EpisodeRunner:
    """Runs episodes on one booted server. `boot_sha256` is the hash of its boot receipt, which they cite.

    Once `restarted` is set no attempt starts, since that receipt no longer describes the server. A server that
    `is_shared` with strangers is never kept free for one episode, since that would prove nothing.
    """

    def __init__(
        self, state: RunState, server: BootedServer, boot_sha256: str, replica: int | None, *, is_shared: bool = False
    ) -> None:
        self.restarted = False
        self._state, self._server, self._boot_sha256 = state, server, boot_sha256
        self._replica, self._is_shared = replica, is_shared

    async def run(self, job: Job) -> None:
        """Returns once each of the job's episodes has its record, or the server has restarted."""
        await _retry(self._state, job, partial(self._attempt_when_free, job), self._server)

    async def _attempt_when_free(self, job: Job) -> Exchange | None:
        alone = needs(job[0]).alone and not self._is_shared
        async with self._server.slot(alone=alone), self._state.budget.reserved(job[0]):
            if (before := await self._server.ready(alone=alone)) is None:
                self.restarted = True
                return None
            collect = partial(self._server.collect, job, before)
            return await _attempt(self._state, job, collect, self._replica, self._boot_sha256)


async def run_across_boots(state: RunState, replica: Replica, job: Job) -> None:
    """Runs an episode that starts engines of its own."""

    async def collect(keep: Keep, interrupted: Collected | None) -> Collected:
        return Collected((), {}) if interrupted else await replica.collect_across_boots(job[0], keep)

    await _retry(state, job, partial(_attempt, state, job, collect, replica.number), None)


async def _retry(
    state: RunState, job: Job, attempt: Callable[[], Awaitable[Exchange | None]], server: BootedServer | None
) -> None:
    """Makes attempts while they fail in a way that the plan retries. Stops the run if the next would fail too."""
    records, rule, unreachable = state.journal.ledger.records, state.journal.plan.header.retry, 0

    def should_retry(reason: str, _: int) -> bool:
        # The ledger gives a record after the plan's number of attempts, but does not count those that reached no one.
        nonlocal unreachable
        unreachable += reason == "unreachable"
        gives_up = unreachable >= rule.attempts or (server and server.has_outage)
        return not has_records(job, records) and rule.retries(reason) and not gives_up

    failed = await pace.with_retries(attempt, should_retry)
    state.progress()
    if failed:
        must_wait = pace.retry_after(failed) > pace.LONGEST_WAIT_SECONDS
        if must_wait or (server and server.has_outage) or not has_records(job, records):
            raise pace.stop_error(job[0].model, failed)


async def _attempt(
    state: RunState, job: Job, collect: Collect, replica: int | None, boot_sha256: str | None = None
) -> Exchange | None:
    """Makes and stores one attempt at each episode without a record. After a ROUTE_ERROR, returns what failed."""
    if state.stopped_at:
        # The run is letting other attempts finish, and will then cancel this one.
        await asyncio.Event().wait()
    journal, ledger = state.journal, state.journal.ledger
    state.in_flight += 1
    try:
        for episode in filter(ledger.awaits_judgement, job):
            await _end_interrupted(state, episode, collect)
        pending = [episode for episode in job if episode.episode_id not in ledger.records]
        if not pending:
            return None
        for name in (episode.episode_id for episode in pending):
            journal.add(Start, episode_id=name, attempt=len(ledger.histories[name].attempts) + 1)
        await _synced(state, job[0])
        attempts = [OpenAttempt(state, episode, replica, boot_sha256) for episode in pending]
        keep = partial(_keep_for_all, state, job, boot_sha256) if needs(job[0]).group else attempts[0].keep
        collected = await collect(keep, attempts[0].stored())
        sent = [await attempt.end(collected) for attempt in attempts]
        await _synced(state, job[0], may_go_on=True)
    finally:
        state.in_flight -= 1
    if collected.stopped:
        raise RunStoppedError(collected.stopped)
    # One that will be tried again comes first, since its reason decides what happens next.
    pending.sort(key=lambda episode: episode.episode_id in ledger.records)
    if not (reason := next(filter(None, (ledger.histories[each.episode_id].reason for each in pending)), None)):
        return None
    # A verifier can find an error where no request failed, such as a reply from another model.
    stand_in = Exchange(intent="", ordinal=0, path="", started="", milliseconds=0, request="", fault=reason)
    failures = filter(pace.failure_reason, itertools.chain(reversed(collected.exchanges), *map(reversed, sent)))
    return next((failed for failed in failures if len(job) == 1 or pace.failure_reason(failed) == reason), stand_in)


async def _synced(state: RunState, episode: Episode, *, may_go_on: bool = False) -> None:
    """Waits for the disk. An episode that has the run to itself, and sends one request at a time, holds no one up.

    If such an episode `may_go_on`, it does not wait. The next one's start usually follows at once, and shares the sync.
    """
    is_alone = state.in_flight == 1 and needs(episode) == ONE_AT_A_TIME
    if is_alone and may_go_on:
        state.journal.sync_soon()
    else:
        await state.journal.synced(blocking=is_alone)


async def _keep_for_all(state: RunState, job: Job, boot_sha256: str | None, part: Collected) -> None:
    """Stores a part that the attempts of a group share."""
    ledger, members = state.journal.ledger, tuple(episode.episode_id for episode in job)
    if len(part.exchanges) != len(job) and [exchange.path for exchange in part.exchanges] != [LIST_PATH]:
        raise RunStoppedError(
            f"The kind {job[0].kind} kept a part that lacks an exchange for each member of its group."
        )
    attempts = tuple(None if name in ledger.records else len(ledger.histories[name].attempts) for name in members)
    shared = {"boots": (boot_sha256,), "exchanges": part.exchanges, "observed": part.observed}
    await state.journal.commit(Batch, members=members, attempts=attempts, **shared)


async def _end_interrupted(state: RunState, episode: Episode, collect: Collect) -> None:
    """Has an interrupted attempt judged, since harm or a fork in what it stored is the episode's outcome."""
    attempt = OpenAttempt(state, episode, None, None)
    stored = attempt.stored()
    assert stored is not None
    attempt.replica = stored.boots[-1].replica
    # The kind may first finish what was under way, without a new request.
    await attempt.end(await collect(attempt.keep, stored), interrupted=True)
    await state.journal.synced()


class OpenAttempt:
    """Stores the evidence of an episode's latest attempt. `boot_sha256` is None if it starts engines of its own."""

    def __init__(self, state: RunState, episode: Episode, replica: int | None, boot_sha256: str | None) -> None:
        self.replica, self._state, self._episode = replica, state, episode
        self._history = state.journal.ledger.histories[episode.episode_id]
        # A reply is parsed once for as long as its exchange is in use, so the verifier finds these already parsed.
        self._latest: deque[Exchange] = deque(maxlen=MOST_KEPT_PARSED)
        self._boots = [*self._parts.boots, boot_sha256] if boot_sha256 else [*self._parts.boots]

    @property
    def _parts(self) -> JoinedParts:
        return self._history.parts or JoinedParts()

    def stored(self) -> Collected | None:
        """The evidence in the parts that are stored already, if there are any."""
        if (parts := self._history.parts) is None:
            return None
        boots = tuple(self._state.journal.ledger.boots[cited] for cited in parts.boots)
        return Collected(parts.exchanges.so_far(), copy.deepcopy(parts.observed), boots)

    async def keep(self, part: Collected) -> None:
        """Stores a part of the evidence while the attempt goes on."""
        await self._store_boots(part)
        exchanges, copies = part.exchanges, None
        self._latest += exchanges
        if part.continues and self._parts.exchanges:
            exchange, copies = shortened(exchanges[0], self._parts.exchanges[-1])
            exchanges = (exchange,)
        self._state.journal.add(
            Part,
            episode_id=self._episode.episode_id,
            attempt=len(self._history.attempts),
            boots=tuple(self._boots),
            exchanges=exchanges,
            observed=part.observed,
            copies=copies,
        )
        await _synced(self._state, self._episode, may_go_on=part.is_last)

    async def end(self, rest: Collected, *, interrupted: bool = False) -> Sequence[Exchange]:
        """Adds the receipt that ends the attempt, not yet synced, and has it judged. Returns its parts' exchanges."""
        await self._store_boots(rest)
        parts = self._parts
        self._state.journal.add(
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
        return parts.exchanges

    async def _store_boots(self, collected: Collected) -> None:
        self._boots += [await store_boot(self._state, boot, self.replica) for boot in collected.boots]


async def store_boot(state: RunState, boot: Boot, replica: int | None) -> str:
    """Stores a boot receipt and returns its hash. Raises if the model is not the one that earlier boots served."""
    # An earlier process's boot counts only if an episode ran under it, so that a missing flag can still be added.
    earlier = state.journal.ledger.first_used_boots.get(boot.model) or state.first_boots.get(boot.model)
    refuse_another_model(earlier, boot.asked, boot.reported, boot.machine)
    state.first_boots.setdefault(boot.model, boot)
    fields = {name: value for name, value in boot if name not in ReceiptBase.model_fields}
    return await state.journal.commit(Boot, **fields | {"replica": replica})
