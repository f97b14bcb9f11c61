"""What runs on a node: one `LocalReplica`, or the checks and downloads before that. The driver calls each method."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from studyseal.adapters import registry, serve
from studyseal.adapters.contract import Launch, Placement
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

if TYPE_CHECKING:
    pass

# An attempt's evidence, and then its server's `is_out` and `seconds_to_look`, which would cost a call each.
Outcome = tuple[Collected, bool, float]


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
        """For the requests that were spooled. It is in a thread, so that `stop` need not wait for a download."""
        model = assignment.here(self._empty)
        preparing = registry.adapter(model.adapter).prepare(model, self._spool, self.outbox.say)
        launch = await asyncio.to_thread(asyncio.run, preparing)
        self._spool.path.unlink()
        return launch

    async def assign(self, assignment: Assignment, number: int | None, launch: Launch | None, cpus: int) -> None:
        """Ray has put this worker's GPUs in CUDA_VISIBLE_DEVICES. It counts CPUs, but does not say which they are."""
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
        """Raises a better `error` if the engine's log explains it."""
        await self._booted.__aexit__(type(error) if error else None, error, None)

    async def ready(self, alone: bool) -> Observation | None:
        return await self._server.ready(alone=alone)

    async def collect(self, episode: Episode, before: Observation, earlier: Collected | None) -> Any:
        """Returns the attempt's `Outcome`, or the first `Part` that it keeps."""

        async def attempt(keep: Keep) -> Outcome:
            server = self._server
            async with server.slot(alone=needs(episode).alone):
                return await server.collect(episode, before, keep, earlier), server.is_out, server.seconds_to_look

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
        """Returns once its engines, programs and sandboxes have ended."""
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._booted.aclose()

    async def clean_up(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
