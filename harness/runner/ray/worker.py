"""What runs on a node: one `LocalReplica`, or the checks and downloads before that. The driver calls each method."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from studyseal.adapters import serve
from studyseal.adapters.contract import ADAPTERS, Launch, Placement
from studyseal.adapters.engine.hardware import usable_cores
from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Observation
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.kind import Collected, Keep
from studyseal.harness.plugins.registry import needs
from studyseal.harness.runner.allocation import episode_slots
from studyseal.harness.runner.backend import Workload
from studyseal.harness.runner.local import LocalReplica
from studyseal.harness.runner.ray.messages import Assignment, Outbox, Part, Spool, parts_then_result


class AttemptResult(NamedTuple):
    """An attempt's evidence, with two facts about its server that would otherwise cost a call each."""

    collected: Collected
    has_outage: bool
    observation_seconds: float


class Worker:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="studyseal-worker-"))
        self._empty, self._spool = self._folder / "empty", Spool(self._folder / "requests")
        self._empty.mkdir()
        self._booted = AsyncExitStack()
        self._attempts: dict[str, AsyncGenerator[Any, None]] = {}
        self.outbox = Outbox(self._folder)

    async def check(self, assignment: Assignment) -> None:
        await asyncio.to_thread(asyncio.run, serve.check(assignment.here(self._empty)))

    async def spool(self, requests: bytes) -> None:
        with self._spool.path.open("ab") as file:
            file.write(requests)

    async def prepare(self, assignment: Assignment) -> Launch:
        """Fetches the engine for the spooled requests. It runs in a thread, so that `stop` need not wait for it."""
        model = assignment.here(self._empty)
        preparing = ADAPTERS[model.adapter].prepare(model, self._spool, self.outbox.say)
        launch = await asyncio.to_thread(asyncio.run, preparing)
        self._spool.path.unlink()
        return launch

    async def assign(self, assignment: Assignment, number: int | None, launch: Launch | None, cpus: int) -> None:
        """Makes this worker one replica of the model."""
        # Ray has put this worker's GPUs in CUDA_VISIBLE_DEVICES. It counts CPUs, but does not say which they are.
        if launch and launch.threads_flag and 0 < cpus < usable_cores():
            launch = replace(launch, command=(*launch.command, launch.threads_flag, str(cpus)), threads_flag=None)
        model, outbox = assignment.here(self._empty), self.outbox
        slots = episode_slots([replace(model, replicas=1)], outbox.say)
        self._replica = LocalReplica(
            assignment.label, number, model, launch, Placement(), slots, outbox.logs, outbox.say
        )

    async def boot(self, workload: Workload, rule: RetryRule) -> tuple[Boot, str | None]:
        self._server = await self._booted.enter_async_context(self._replica.booted(workload, rule))
        return self._server.boot, self._server.refusal

    async def end_boot(self, error: EngineError | None) -> None:
        """Ends the engine. Raises a better error than `error` if the engine's log explains it."""
        await self._booted.__aexit__(type(error) if error else None, error, None)

    async def ready(self, alone: bool) -> Observation | None:
        return await self._server.ready(alone=alone)

    async def collect(self, episode: Episode, before: Observation, earlier: Collected | None) -> Any:
        """Returns the `AttemptResult`, or the first `Part` that it keeps."""

        async def attempt(keep: Keep) -> AttemptResult:
            server = self._server
            async with server.slot(alone=needs(episode).alone):
                collected = await server.collect(episode, before, keep, earlier)
                return AttemptResult(collected, server.has_outage, server.observation_seconds_left)

        self._attempts[episode.episode_id] = parts_then_result(attempt)
        return await self.resume(episode.episode_id)

    async def collect_across_boots(self, episode: Episode) -> Any:
        self._attempts[episode.episode_id] = parts_then_result(partial(self._replica.collect_across_boots, episode))
        return await self.resume(episode.episode_id)

    async def resume(self, episode_id: str) -> Any:
        """Lets the episode's attempt go on until it has another `Part`, or its result."""
        answers = self._attempts.pop(episode_id)
        if isinstance(answer := await anext(answers), Part):
            self._attempts[episode_id] = answers
        else:
            await answers.aclose()
        return answer

    async def stop(self) -> None:
        """Returns once the worker's engines, programs and sandboxes have ended."""
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._booted.aclose()

    async def clean_up(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
