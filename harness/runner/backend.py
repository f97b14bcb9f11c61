"""JOINED:
What the runner must know of a model's episodes before it boots, found in one pass and kept small.

What all parts of a run share, and the one way in which they run side by side and stop together.

What the scheduler needs from the place where engines, programs and sandboxes run.

There are two backends: this machine (local.py) and a Ray cluster (ray/). Either way the work is done by the classes in
replica.py, which write nothing to the run. Their evidence comes back to the scheduler's process, which stores it.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field
from typing import Literal, Protocol

from studyseal.adapters.contract import Model
from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Json, Observation
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence import usage
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.kind import Collected, Keep, Needs
from studyseal.harness.plugins.registry import KINDS, needs
from studyseal.harness.runner.allocation import Allocator
from studyseal.harness.runner.budget import Budget
from studyseal.harness.runner.journal import Journal

# Each costs a request for its length at every boot.
MOST_PROMPTS = 2000
Lane = Literal["alone", "shared", "boots"]


def lane_of(needed: Needs) -> Lane:
    return "boots" if needed.boots else "alone" if needed.alone else "shared"


@dataclass
class Workload:
    """All but `batch` is about the episodes that are left, so that a resumed engine still gets the same slots.

    `examples` has an episode for each block and condition, and for each scenario of a kind with probes. `prompts`
    has the first ones that prove a cache state, and `longest_prompt` is the most tokens that any of those may have.
    """

    batch: int = 1
    lanes: Counter[Lane] = field(default_factory=Counter)
    examples: dict[tuple[str, ...], Episode] = field(default_factory=dict)
    prompts: dict[tuple[str, ...], Episode] = field(default_factory=dict)
    longest_prompt: int = 0

    @property
    def calibration(self) -> Json | None:
        """A chat request if there is one, since only that shows the length of the chat template."""
        alone = [episode.request for episode in self.examples.values() if lane_of(needs(episode)) == "alone"]
        return min(alone, key=lambda request: "endpoint" in request, default=None)

    def add(self, episode: Episode, needed: Needs) -> None:
        kind, group = KINDS[episode.kind], (episode.block, episode.condition)
        self.lanes[lane_of(needed)] += 1
        self.examples.setdefault((*group, episode.task_id, kind.described(episode)) if kind.probes else group, episode)
        if kind.proves_cache(episode) and not needed.boots:
            self.longest_prompt = max(self.longest_prompt, usage.estimated_prompt_tokens(kind.largest_request(episode)))
            if len(self.prompts) < MOST_PROMPTS:
                self.prompts.setdefault((*group, episode.task_id), episode)


def survey(episodes: Iterable[Episode], finished: Container[str]) -> dict[str, Workload]:
    """By label, for the models that have episodes left."""
    found: defaultdict[str, Workload] = defaultdict(Workload)
    for episode in episodes:
        workload, needed = found[episode.model], needs(episode)
        workload.batch = max(workload.batch, needed.batch)
        if episode.episode_id not in finished:
            workload.add(episode, needed)
    return {label: workload for label, workload in found.items() if workload.lanes}


@dataclass(frozen=True)
class LargestRequests:
    """Those of all of a model's episodes, finished ones too, so that a resumed engine gets the same context."""

    episodes: Iterable[Episode]

    def __iter__(self) -> Iterator[Json]:
        return (KINDS[e.kind].largest_request(e) for e in self.episodes)


# How long attempts in flight may go on after the run has stopped itself.
FINISHING_SECONDS = 10


@dataclass
class RunState:
    """`in_flight` counts the attempts that are under way. `stopped` is when the run stopped itself: none starts after.

    `first_boots` has, by label, the first boot of this process under which attempts may run.
    """

    journal: Journal
    budget: Budget
    progress: Callable[[], None]
    say: Callable[[str], None]
    allocator: Allocator = field(default_factory=Allocator)
    in_flight: int = 0
    stopped: float | None = None
    first_boots: dict[str, Boot] = field(default_factory=dict)


async def side_by_side(state: RunState, jobs: Iterable[Coroutine[object, object, None]]) -> None:
    """Ends all the jobs when one fails. Attempts in flight first get a moment to finish, since they are paid for."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    except (RunStoppedError, EngineError):
        state.stopped = state.stopped or time.monotonic()
        while state.in_flight and time.monotonic() < state.stopped + FINISHING_SECONDS:
            await asyncio.sleep(0.01)
        raise
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class ReplicaLostError(Exception):
    """A replica's worker or machine went away. Its episodes run again, and the replica may start again elsewhere."""


class BootedServer(Protocol):
    """A server that is up and calibrated. `boot` is its receipt, not yet stored. With a `refusal`, nothing may run."""

    boot: Boot
    refusal: str | None

    @property
    def is_out(self) -> bool:
        """Whether every request has failed for so long that this is an outage."""

    def slot(self, *, alone: bool) -> AbstractAsyncContextManager[None]:
        """Waits until the server has room for one more attempt, or is idle if the attempt needs it `alone`."""

    async def ready(self, *, alone: bool) -> Observation | None:
        """What the server reports just before an attempt, or None if it has restarted. Raises if it is down."""

    async def collect(self, episode: Episode, before: Observation, keep: Keep, earlier: Collected | None) -> Collected:
        """Makes one attempt at the episode. The arguments become its `Setting`."""


class Replica(Protocol):
    """One copy of a model, with room to run. `number` counts from 1, and is None if the model has no other."""

    number: int | None

    def booted(self, workload: Workload, rule: RetryRule) -> AbstractAsyncContextManager[BootedServer]:
        """Starts the engine, or attaches to the server, and calibrates it. An engine ends with the context."""

    async def collect_across_boots(self, episode: Episode, keep: Keep) -> Collected:
        """Makes one attempt at an episode that starts engines of its own."""


class Backend(Protocol):
    """The scheduler calls these in order. Models are named by their labels."""

    async def check(self, label: str) -> None:
        """Raises if the model could not run here. Fetches no weights."""

    async def prepare(self, labels: Sequence[str]) -> None:
        """Fetches what the models need, such as weights and engines."""

    def replica_count(self, label: str) -> int: ...

    def replica(self, label: str, number: int | None) -> AbstractAsyncContextManager[Replica]:
        """Waits until there is room for one replica, and holds that room until the context ends."""


@dataclass(frozen=True)
class Cluster:
    """A cluster that this process has joined. `has_gpu` is true if any of its nodes has one.

    `backend` is given the run's models, and a stack that closes when the run ends.
    """

    has_gpu: bool
    backend: Callable[[RunState, Mapping[str, Model], AsyncExitStack], Backend]


def replica_name(label: str, number: int | None) -> str:
    return f"{label}, replica {number}" if number else label
