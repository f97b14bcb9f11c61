"""Sends a determinism episode's requests, wave by wave, and stores each exchange as it ends."""

import asyncio
import itertools
import secrets
from collections.abc import Sequence
from contextlib import suppress

from studyseal.adapters import wire
from studyseal.adapters.contract import Server
from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Exchange, Json, Observation, Reply
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.kinds.determinism.foresee import refuse_unscorable
from studyseal.harness.kinds.determinism.lockstep import collect_batch
from studyseal.harness.plugins.kind import (
    AttemptContext,
    Collected,
    Keep,
    Restart,
    Retried,
    observe_after,
    observe_idle,
)
from studyseal.harness.verifiers.determinism.design import (
    HEAD_START_TOKENS,
    Design,
    Observed,
    Span,
    Step,
    Wave,
    is_series,
    request_for,
)
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.versions import NEWEST

WATCH_SECONDS = 0.01
# A reply that takes less than this, plus a millisecond for each request of its batch, may end before a gauge shows it.
SHORT_REPLY_MILLISECONDS = 50
# The others in a batch get as many more tokens as last this long, plus two milliseconds for each, up to a limit.
HEAD_START_MILLISECONDS, LONGEST_HEAD_START = 150, 1024
# Most of a shorter reply's time went into its prompt, so it is taken to have this many tokens.
FEWEST_TIMED_TOKENS = 8
# Steps that are in flight together, each by its number in the plan.
NumberedWave = dict[int, Step]


async def collect_episode(context: AttemptContext, episode: Episode) -> Collected:
    """Sends the episode's requests. Each exchange is stored through `context.keep` as it ends, so none is returned.

    An interrupted attempt sends no more, unless it is a series of repeats.
    """
    earlier = context.earlier or Collected((), {})
    if context.earlier and not is_series(episode):
        return Collected((), {})
    if context.batch:
        await collect_batch(context, Design.model_validate(episode.design))
        return Collected((), {})
    retried = context.retried if is_series(episode) else None
    sender = Sender(episode, context.keep, retried, hosted=context.boot.hosting is not None, boot=len(earlier.boots))
    waves = _numbered(sender.design.waves(context.before, context.boot.hosting))
    spans = await sender.send_observed(context.server, context.before, _left_to_send(waves, earlier))
    if is_series(episode):
        # The next attempt goes on from the parts alone.
        await context.keep(spans)
    return Collected((), {}) if is_series(episode) else spans


async def collect_across_boots(restart: Restart, episode: Episode, keep: Keep) -> Collected:
    """Starts the engine once for each chain. Each boot's first request is the episode's, so calibration follows it.

    What was sent is judged even if an engine then fails, since it may already hold a fork.
    """
    sender, booted, stopped = Sender(episode, keep, None, hosted=False), False, None
    waves = _numbered(sender.design.waves(Observation(), None))
    for number in range(sender.design.chains):
        first, *later = (wave for wave in waves if any(step.boot == number for step in wave.values()))
        try:
            async with restart() as fresh:
                await keep(await sender.send_observed(fresh.server, await fresh.server.observe(), [first]))
                boot, stopped = await fresh.calibrated(episode.request)
                await keep(Collected((), {}, (boot,)))
                booted = True
                if not (sender.failed or stopped):
                    await keep(await sender.send_observed(fresh.server, await observe_idle(fresh.server), later))
        except EngineError as error:
            if not booted:
                raise
            stopped = f"{episode.model}: {error}"
        if sender.failed or stopped:
            break
    return Collected((), {}, stopped=None if sender.failed else stopped)


def _numbered(waves: Sequence[Wave]) -> list[NumberedWave]:
    numbers = itertools.count()
    return [{next(numbers): step for step in wave} for wave in waves]


def _left_to_send(waves: Sequence[NumberedWave], earlier: Collected) -> list[NumberedWave]:
    """The waves without the repeats that have their reply. The cache is primed again, since the salts are new."""
    tries = zip(Observed.model_validate(earlier.observed).steps or (), earlier.exchanges, strict=True)
    answered = {number for (number, _), exchange in tries if isinstance(wire.read(exchange), Reply)}
    left = ({n: step for n, step in wave.items() if not (step.compared and n in answered)} for wave in waves)
    return list(filter(None, left))


class Sender:
    """Sends one attempt's waves, and stops after the one in which the episode has lost more requests than it may.

    With `retried`, a request that fails is made again by itself. `boot` counts the boots of a series' earlier
    stretches.
    """

    def __init__(self, episode: Episode, keep: Keep, retried: Retried | None, *, hosted: bool, boot: int = 0) -> None:
        self.design = Design.model_validate(episode.design)
        self._planned, self._hosted, self._boot = episode.request, hosted, boot
        self._keep, self._retried = keep, retried
        self._lost, self._last_was_lost = 0, False
        # A salt from the plan would already be cached when a run resumes.
        self._nonce = secrets.token_hex(16)
        self._opening: Exchange | None = None
        self._head_start: int | None = None
        self._is_short = False

    @property
    def failed(self) -> bool:
        return self._lost > self.design.may_lose

    async def send_observed(self, server: Server, before: Observation, waves: Sequence[NumberedWave]) -> Collected:
        """Sends the waves. Returns the server's counters from before and after them, which are still to be stored."""
        replies: list[Reply] = []
        for wave in waves:
            if len(wave) > 1:
                sent = await self._send_together(server, before, wave)
            else:
                # A failed repeat is made again, and calibration follows a boot's first request.
                is_last = wave is waves[-1] and not self._retried and self.design.contrast != "boot"
                sent = [await self._send(server, *numbered, is_last=is_last) for numbered in wave.items()]
            usable = usable_replies(sent, NEWEST)
            # Only their counts are needed, and a thousand replies' logprobs would not fit in memory.
            replies += (reply.changed(tokens=(), token_ids=None) for reply in usable)
            self._lost += len(sent) - len(usable)
            self._last_was_lost = not usable
            if self.failed:
                break
            self._opening = self._opening or sent[0]
            if self._head_start is None and sent[0].intent == "alone":
                await self._fit_batches_to(sent[0].milliseconds, usable[0], server.reported.get("context"))
        after = None
        with suppress(EngineError):
            after = await observe_after(server, before, replies)
        return Collected((), {"spans": [Span(before=before, after=after, boot=self._boot).model_dump(mode="json")]})

    async def _fit_batches_to(self, milliseconds: int, alone: Reply, context: int | None) -> None:
        """Settles how the batches of a `load` episode are formed, by how long its first reply took."""
        batch, tokens = self.design.batch, max(alone.generated_tokens or 0, FEWEST_TIMED_TOKENS)
        wanted = (HEAD_START_MILLISECONDS + 2 * batch) * tokens // max(milliseconds, 1)
        room = (context or 0) - (alone.prompt_tokens or 0) - self._planned["max_tokens"] - HEAD_START_TOKENS
        self._head_start = max(min(wanted, room, LONGEST_HEAD_START), HEAD_START_TOKENS)
        self._is_short = milliseconds < SHORT_REPLY_MILLISECONDS + batch
        await self._keep_observed(head_start=self._head_start)

    async def _send(self, server: Server, number: int, step: Step, *, is_last: bool = False) -> Exchange:
        head_start = self._head_start or HEAD_START_TOKENS
        request = request_for(
            step, self.design, self._planned, self._opening, hosted=self._hosted, head_start=head_start
        )
        refuse_unscorable([request])
        tries = itertools.count()

        async def once() -> Exchange:
            # A request that failed may still have filled the cache, so a cold one never uses its salt twice.
            again = next(tries) if step.state == "cold" and step.compared else 0
            exchange = await server.chat(request, step.state, f"{self._nonce}-{step.salt}{'+' * again}", step.intent)
            await self._keep(Collected((exchange,), {"steps": [[number, self._boot + step.boot]]}, is_last=is_last))
            return exchange

        # Once every try at a request has failed, the server is likely down, and waiting on each one would take hours.
        return await (self._retried(once) if self._retried and not self._last_was_lost else once())

    async def _send_together(self, server: Server, before: Observation, wave: NumberedWave) -> list[Exchange]:
        def start(*, early: bool) -> list[asyncio.Task[Exchange]]:
            steps = ((n, s) for n, s in wave.items() if early == (not s.compared if surrounds else s.starts_early))
            return [asyncio.create_task(self._send(server, *numbered)) for numbered in steps]

        watches = before.running is not None
        surrounds = watches and self._is_short
        tasks = start(early=True)
        try:
            at_first = await _most_running(server, tasks) if tasks and watches else 0
            tasks += start(early=False)
            if any(step.compared for step in wave.values()):
                seen: Json = {"running": [await _most_running(server, tasks) if watches else None]}
                if surrounds:
                    seen["surrounding"] = [min(at_first, await _outlasting(server, tasks[-1], tasks[:-1]))]
                await self._keep_observed(**seen)
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _keep_observed(self, **observed: object) -> None:
        await self._keep(Collected((), observed))


async def _most_running(server: Server, tasks: Sequence["asyncio.Task[Exchange]"]) -> int:
    """The most requests seen running at once. It watches until all are, or until one has ended."""
    most = 0
    with suppress(EngineError):
        while most < len(tasks) and not any(task.done() for task in tasks):
            await asyncio.sleep(WATCH_SECONDS)
            most = max(most, (await server.observe()).running or 0)
    return most


async def _outlasting(
    server: Server, compared: "asyncio.Task[Exchange]", others: Sequence["asyncio.Task[Exchange]"]
) -> int:
    """How many of the `others` are still running once the `compared` request has ended."""
    await compared
    with suppress(EngineError):
        # A gauge may be a step behind, and still count the compared request in place of one that has ended.
        return min((await server.observe()).running or 0, sum(not task.done() for task in others))
    return 0
