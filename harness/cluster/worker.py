"""What runs on a node: one replica's engine or program and its sandboxes, or the checks and downloads before that."""

import asyncio
import pickle
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from studyseal.adapters import registry, serve
from studyseal.adapters.contract import Launch, Placement
from studyseal.adapters.engine.hardware import usable_cores
from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Json, Observation
from studyseal.harness.cluster.assignment import Assignment
from studyseal.harness.cluster.outbox import MESSAGE_BYTES, Outbox
from studyseal.harness.cluster.relay import Relay
from studyseal.harness.episodes.kind import Collected, Keep
from studyseal.harness.episodes.registry import needs
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.runner.station import LocalStation
from studyseal.harness.runner.workload import Workload


@dataclass(frozen=True)
class Spool:
    """A model's requests, which an adapter reads more than once, and which may not fit in memory."""

    path: Path

    def __iter__(self) -> Iterator[Json]:
        with self.path.open("rb") as file:
            while file.peek(1):
                yield pickle.load(file)


def batches(requests: Iterable[Json]) -> Iterator[bytes]:
    """The pieces of a spool."""
    batch = bytearray()
    for request in requests:
        if len(batch) >= MESSAGE_BYTES:
            yield bytes(batch)
            batch.clear()
        batch += pickle.dumps(request)
    yield bytes(batch)


class Worker:
    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="studyseal-worker-"))
        self._empty, self._spool = self._folder / "empty", Spool(self._folder / "requests")
        self._empty.mkdir()
        self._booted, self._relay = AsyncExitStack(), Relay()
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

    async def sit(self, assignment: Assignment, launch: Launch | None, replica: int | None, cpus: int) -> None:
        """Ray has put this worker's GPUs in CUDA_VISIBLE_DEVICES. It counts CPUs, but does not say which they are."""
        if launch and launch.threads_flag and 0 < cpus < usable_cores():
            launch = replace(launch, command=(*launch.command, launch.threads_flag, str(cpus)), threads_flag=None)
        model, outbox = assignment.here(self._empty), self.outbox
        self._station = LocalStation(assignment.label, model, launch, Placement(), outbox.logs, outbox.say, replica)

    async def boot(self, workload: Workload, rule: RetryRule) -> tuple[Boot, str | None]:
        self._post = await self._booted.enter_async_context(self._station.booted(workload, rule))
        return self._post.boot, self._post.refusal

    async def end_boot(self, error: EngineError | None) -> None:
        """Raises a better `error` if the engine's log explains it."""
        await self._booted.__aexit__(type(error) if error else None, error, None)

    async def ready(self, alone: bool) -> Observation | None:
        return await self._post.ready(alone=alone)

    async def collect(self, episode: Episode, before: Observation, earlier: Collected | None) -> Any:
        """With the post's `is_out` and `seconds_to_look`. Only this side's pace sees a server ask it to slow down."""

        async def attempt(keep: Keep) -> tuple[Collected, bool, float]:
            post = self._post
            async with post.slot(alone=needs(episode).alone):
                return await post.collect(episode, before, keep, earlier), post.is_out, post.seconds_to_look

        return await self._relay.start(attempt)

    async def collect_across_boots(self, episode: Episode) -> Any:
        return await self._relay.start(lambda keep: self._station.collect_across_boots(episode, keep))

    async def resume(self, ticket: int) -> Any:
        return await self._relay.resume(ticket)

    async def stop(self) -> None:
        """Returns once its engines, programs and sandboxes have ended."""
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._booted.aclose()

    async def clean_up(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
