"""Sends a determinism episode's requests, wave by wave."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress

from studyseal.adapters import wire
from studyseal.adapters.contract import Server
from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Exchange, Observation, Reply
from studyseal.harness.episodes.kind import Collected, Keep, Restart, Setting
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.observe import observe_after, observe_idle
from studyseal.harness.verifiers.determinism.design import Design, Observed, Span, Step, Wave
from studyseal.harness.verifiers.determinism.prompts import request_for

WATCH_SECONDS = 0.01


async def collect(setting: Setting, episode: Episode) -> Collected:
    sender = Sender(episode, hosted=setting.boot.hosting is not None)
    await sender.span(setting.server, setting.before, sender.design.waves(setting.before, setting.boot.hosting))
    return Collected(tuple(sender.exchanges), sender.observed())


async def collect_across_boots(restart: Restart, episode: Episode, keep: Keep) -> Collected:
    """Each boot's first request is the episode's own, so calibration comes after it.

    What was sent is kept even if an engine then fails, since it may already hold a fork.
    """
    sender, boots, stopped = Sender(episode, hosted=False), [], None
    waves = sender.design.waves(Observation(), None)
    for number in range(sender.design.chains):
        first, *later = (wave for wave in waves if wave[0].boot == number)
        try:
            async with restart() as fresh:
                await sender.span(fresh.server, await fresh.server.observe(), [first])
                boot, stopped = await fresh.calibrated(episode.request)
                boots.append(boot)
                if not (sender.failed or stopped):
                    await sender.span(fresh.server, await observe_idle(fresh.server), later)
        except EngineError as error:
            if not boots:
                raise
            stopped = f"{episode.model}: {error}"
        if sender.failed or stopped:
            break
    return Collected(tuple(sender.exchanges), sender.observed(), tuple(boots), None if sender.failed else stopped)


class Sender:
    """Nothing is sent after the wave in which the episode has `failed`, by losing more requests than it may."""

    def __init__(self, episode: Episode, *, hosted: bool) -> None:
        self.design = Design.model_validate(episode.design)
        self.exchanges: list[Exchange] = []
        self._lost = 0
        self._planned, self._hosted = episode.request, hosted
        # A salt from the plan would already be cached when a run resumes.
        self._nonce = secrets.token_hex(16)
        self._opening: Reply | None = None
        self._spans: list[Span] = []
        self._running: list[int | None] = []

    @property
    def failed(self) -> bool:
        return self._lost > self.design.may_lose

    def observed(self) -> wire.Json:
        return Observed(spans=tuple(self._spans), running=tuple(self._running)).model_dump(mode="json")

    async def span(self, server: Server, before: Observation, waves: Sequence[Wave]) -> None:
        replies: list[Reply] = []
        for wave in waves:
            sent = await self._together(server, before, wave) if wave[1:] else [await self._send(server, wave[0])]
            usable = [reply for reply in map(wire.read, sent) if isinstance(reply, Reply)]
            self.exchanges += sent
            replies += usable
            self._lost += len(sent) - len(usable)
            if self.failed:
                break
            self._opening = self._opening or next(iter(usable), None)
        after = None
        with suppress(EngineError):
            after = await observe_after(server, before, replies)
        self._spans.append(Span(before=before, after=after))

    async def _send(self, server: Server, step: Step) -> Exchange:
        request = request_for(step, self.design, self._planned, self._opening, hosted=self._hosted)
        return await server.chat(request, step.state, f"{self._nonce}-{step.salt}", step.intent)

    async def _together(self, server: Server, before: Observation, wave: Wave) -> list[Exchange]:
        early = [step for step in wave if step.starts_early]
        tasks = [asyncio.create_task(self._send(server, step)) for step in early]
        try:
            if early and before.running is not None:
                await _most_running(server, tasks)
            tasks += [asyncio.create_task(self._send(server, step)) for step in wave[len(early) :]]
            if wave[-1].compared:
                self._running.append(None if before.running is None else await _most_running(server, tasks))
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()


async def _most_running(server: Server, tasks: Sequence["asyncio.Task[Exchange]"]) -> int:
    """Watches until the server runs them all at once, or until one has ended and it no longer can."""
    most = 0
    with suppress(EngineError):
        while most < len(tasks) and not any(task.done() for task in tasks):
            await asyncio.sleep(WATCH_SECONDS)
            most = max(most, (await server.observe()).running or 0)
    return most
