"""Between the side that writes a run and the side that owns engines and sandboxes, which may be another machine."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from studyseal.adapters.contract import Model
from studyseal.adapters.wire import Json, Observation
from studyseal.harness.episodes.kind import Collected, Keep
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.runner.workload import Workload


class ReplicaLostError(Exception):
    """A station went away with its machine. Its episodes run again, and it may be booted again elsewhere."""


class BootedServer(Protocol):
    """One boot of a server, at which attempts are made. `boot` is not stored yet, and `refusal` forbids attempts."""

    boot: Boot
    refusal: str | None

    @property
    def is_out(self) -> bool:
        """Whether its requests have only failed for too long."""

    def slot(self, *, alone: bool) -> AbstractAsyncContextManager[None]:
        """Waits until the server has room for one more attempt, or is idle if the attempt needs it `alone`."""

    async def ready(self, *, alone: bool) -> Observation | None:
        """What the server says before an attempt, or None if it has restarted. Raises if it is down."""

    async def collect(
        self, episode: Episode, before: Observation, keep: Keep, earlier: Collected | None
    ) -> Collected: ...


class Replica(Protocol):
    """One replica of a model. `number` counts from 1, and is None where there is no other."""

    number: int | None

    def seated(self) -> AbstractAsyncContextManager["Replica"]:
        """Waits until the replica has a machine, and holds it. The other methods are called within this."""

    def booted(self, workload: Workload, rule: RetryRule) -> AbstractAsyncContextManager[BootedServer]: ...

    async def collect_across_boots(self, episode: Episode, keep: Keep) -> Collected: ...


def replica_name(label: str, replica: int | None) -> str:
    return f"{label}, replica {replica}" if replica else label


class Backend(Protocol):
    """Where a run's engines and programs run."""

    async def check(self, label: str, model: Model) -> None:
        """Raise if the model could not run here, without fetching its weights."""

    async def prepare(self, label: str, model: Model, requests: Iterable[Json]) -> None:
        """Fetch what it needs. Every model is prepared before any episode runs."""

    async def prepared(self) -> None:
        """Called once, after the last model has been prepared."""

    def stations(self, label: str, model: Model) -> AbstractAsyncContextManager[Sequence[Replica]]:
        """Holds the room that its replicas take together, once there is any. Or each waits for its own in `seated`."""
