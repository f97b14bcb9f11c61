"""What the scheduler needs from the place where engines, programs and sandboxes run.

There are two backends: this machine (local.py) and a Ray cluster (ray/). Either way the work is done by the classes in
replica.py, which write nothing to the run. Their evidence comes back to the scheduler's process, which stores it.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from typing import Protocol

from studyseal.adapters.contract import Model
from studyseal.adapters.wire import Observation
from studyseal.harness.episodes.kind import Collected, Keep
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.runner.state import RunState
from studyseal.harness.runner.workload import Workload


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
