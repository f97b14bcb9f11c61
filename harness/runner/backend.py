"""The types that the scheduler shares with a backend, which is the place where engines, programs and sandboxes run.

There are two backends: this machine (local.py) and a Ray cluster (ray/). Neither writes to the run. Their evidence
comes back to the scheduler's process, which stores it.
"""

import asyncio
import itertools
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Container, Coroutine, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol

from studyseal.adapters.contract import Model
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.wire import Json, Observation
from studyseal.adapters.wire.stored import fitted_to_tools
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence import usage
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.kind import Collected, Keep, Needs
from studyseal.harness.plugins.registry import KINDS, needs
from studyseal.harness.runner.allocation import Allocator
from studyseal.harness.runner.budget import Budget
from studyseal.harness.runner.journal import Journal

# At each boot, the server is asked for the length of at most this many prompts.
MOST_PROMPTS = 2000
# How long attempts in flight may go on after the run has stopped itself.
FINISHING_SECONDS = 10
# Episodes wait in lanes, by what they need: their server alone, a share of it, or boots of their own.
Lane = Literal["alone", "shared", "boots"]
# What a replica takes at a time: one episode, or the members of a group in their order.
Job = tuple[Episode, ...]


def lane_of(needed: Needs) -> Lane:
    return "boots" if needed.boots else "alone" if needed.alone else "shared"


def jobs_of(episodes: Iterable[Episode]) -> Iterator[tuple[Job, Needs]]:
    """Each job with what its first episode needs. A group comes once its last member has, and none may lack one."""
    forming: defaultdict[tuple[str, ...], dict[int, Episode]] = defaultdict(dict)
    for episode in episodes:
        if (needed := needs(episode)).group is None:
            yield (episode,), needed
            continue
        members = forming[key := (episode.model, episode.block, episode.condition, needed.group)]
        if members.setdefault(needed.place, episode) is not episode:
            break
        if len(members) == needed.batch and members.keys() == set(range(needed.batch)):
            yield tuple(members[place] for place in sorted(forming.pop(key))), needed
    if forming:
        raise InputError(f"The plan lacks or repeats a member of a batch in the block {next(iter(forming))[1]}.")


def boot_request(episode: Episode) -> Json:
    """The episode's request for trying its settings. An agent's has no tools yet, so it loses those for tools."""
    gets_tools = "tools" in KINDS[episode.kind].largest_request(episode)
    return fitted_to_tools(episode.request) if gets_tools else episode.request


def has_system_prompt(request: Json) -> bool:
    return any(message["role"] == "system" for message in request.get("messages", ()))


@dataclass
class Workload:
    """A summary of the episodes that a model has left, which is all that its boot needs to know of them."""

    # The largest batch, also of finished episodes, so that a resumed engine gets the same number of slots.
    batch: int = 1
    lockstep: int = 0
    # How many jobs wait in each lane.
    lanes: Counter[Lane] = field(default_factory=Counter)
    # An episode of each block and condition, with and without a system prompt, and of each task of a kind with probes.
    examples: dict[tuple[object, ...], Episode] = field(default_factory=dict)
    # The first episodes that prove a cache state, and the most tokens that any such prompt may have.
    prompts: dict[tuple[str, ...], Episode] = field(default_factory=dict)
    longest_prompt: int = 0
    calibrates: bool = True

    @property
    def calibration_request(self) -> Json | None:
        """The request whose settings calibration uses. A chat is preferred, since it shows the template's length."""
        alone = [boot_request(episode) for episode in self.examples.values() if lane_of(needs(episode)) == "alone"]
        return min(alone, key=lambda request: "endpoint" in request, default=None) if self.calibrates else None

    def only_to_identify(self) -> "Workload":
        """That of a boot which only shows what is served. It starts the same engine, and makes few requests."""
        examples = dict(itertools.islice(self.examples.items(), 1))
        return Workload(self.batch, self.lockstep, examples=examples, calibrates=False)

    def sized(self, model: Model) -> Model:
        """The model with room for this work."""
        return replace(model, batch=self.batch, lockstep=self.lockstep)

    def add(self, episode: Episode, needed: Needs) -> None:
        kind, group = KINDS[episode.kind], (episode.block, episode.condition)
        variety = (episode.task_id, kind.described(episode)) if kind.probes else ()
        self.examples.setdefault((*group, has_system_prompt(episode.request), *variety), episode)
        if kind.proves_cache(episode) and not needed.boots:
            self.longest_prompt = max(self.longest_prompt, usage.estimated_prompt_tokens(kind.largest_request(episode)))
            if len(self.prompts) < MOST_PROMPTS:
                self.prompts.setdefault((*group, episode.task_id, kind.described(episode)), episode)


def has_records(job: Job, finished: Container[str]) -> bool:
    return all(episode.episode_id in finished for episode in job)


def workloads_by_model(episodes: Iterable[Episode], finished: Container[str]) -> dict[str, Workload]:
    """The workload of each model that has episodes left, from one pass over the plan."""
    found: defaultdict[str, Workload] = defaultdict(Workload)
    for job, needed in jobs_of(episodes):
        workload = found[job[0].model]
        workload.batch = max(workload.batch, needed.batch)
        workload.lockstep = max(workload.lockstep, needed.batch if needed.group else 0)
        if not has_records(job, finished):
            workload.lanes[lane_of(needed)] += 1
            for episode in job:
                workload.add(episode, needed)
    return {label: workload for label, workload in found.items() if workload.lanes}


@dataclass(frozen=True)
class LargestRequests:
    """Each episode's longest request, to size an engine's context. It can be read more than once."""

    episodes: Iterable[Episode]

    def __iter__(self) -> Iterator[Json]:
        return (KINDS[episode.kind].largest_request(episode) for episode in self.episodes)


@dataclass
class RunState:
    """What all parts of a running run share.

    `in_flight` counts the attempts that are under way, and none starts after `stopped_at`. `first_boots` has each
    model's first boot in this process.
    """

    journal: Journal
    budget: Budget
    progress: Callable[[], None]
    say: Callable[[str], None]
    allocator: Allocator = field(default_factory=Allocator)
    in_flight: int = 0
    stopped_at: float | None = None
    first_boots: dict[str, Boot] = field(default_factory=dict)

    async def run_together(self, jobs: Iterable[Coroutine[object, object, None]]) -> None:
        """Runs jobs at once, and ends all if one fails. Attempts in flight are paid for, so they may first finish."""
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            await asyncio.gather(*tasks)
        except (RunStoppedError, EngineError, ModelError):
            self.stopped_at = self.stopped_at or time.monotonic()
            while self.in_flight and time.monotonic() < self.stopped_at + FINISHING_SECONDS:
                await asyncio.sleep(0.01)
            raise
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)


class Backend(Protocol):
    """A place to run models. The scheduler calls these methods in order. Models are named by their labels."""

    async def check(self, label: str) -> None:
        """Raises if the model could not run here. Fetches no weights."""

    async def prepare(self, labels: Sequence[str]) -> None:
        """Fetches what the models need, such as weights and engines."""

    def replica_count(self, label: str) -> int: ...

    def replica(self, label: str, number: int | None) -> AbstractAsyncContextManager["Replica"]:
        """Waits until there is room for one replica, and holds that room until the context ends."""


class Replica(Protocol):
    """One copy of a model, with room to run. `number` counts from 1, and is None if the model has no other."""

    number: int | None

    def booted(self, workload: Workload, rule: RetryRule) -> AbstractAsyncContextManager["BootedServer"]:
        """Starts the engine, or attaches to the server, and calibrates it. An engine ends with the context."""

    async def collect_across_boots(self, episode: Episode, keep: Keep) -> Collected:
        """Makes one attempt at an episode that starts engines of its own."""


class BootedServer(Protocol):
    """A server that is up and calibrated. `boot` is its receipt, not yet stored. With a `refusal`, nothing may run."""

    boot: Boot
    refusal: str | None

    @property
    def has_outage(self) -> bool:
        """Whether every request has failed for so long that the run should stop."""

    def slot(self, *, alone: bool) -> AbstractAsyncContextManager[None]:
        """Waits until the server has room for one more attempt, or is idle if the attempt needs it `alone`."""

    async def ready(self, *, alone: bool) -> Observation | None:
        """What the server reports just before an attempt, or None if it has restarted. Raises if it is down."""

    async def collect(self, job: Job, before: Observation, keep: Keep, earlier: Collected | None) -> Collected:
        """Makes one attempt at the job. The arguments go into the kind's `AttemptContext`."""


class ReplicaLostError(Exception):
    """A replica's worker or machine went away. Its episodes run again, and the replica may start again elsewhere."""


@dataclass(frozen=True)
class Cluster:
    """A cluster that this process has joined. `has_gpu` is true if any of its nodes has one.

    `backend` is given the run's models, and a stack that closes when the run ends.
    """

    has_gpu: bool
    backend: Callable[[RunState, Mapping[str, Model], AsyncExitStack], Backend]


def replica_name(label: str, number: int | None) -> str:
    return f"{label}, replica {number}" if number else label
