"""What an episode kind provides."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pydantic import Field

from studyseal.adapters.contract import Model, Say, Server
from studyseal.adapters.wire import Exchange, Json, Observation
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Boot, Probe
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.study.fields import Label, Strict
from studyseal.harness.verifiers.own_code import OwnCode


@dataclass(frozen=True)
class Task:
    """One item of a block, before it is crossed with models and conditions.

    Tasks of one `unit` are shuffled and drawn together. `seed_offset` is added to the sampling seed.
    One with an empty `request` needs no model, and is crossed with nothing. `own` is the file of its verifier.
    """

    task_id: str
    request: Json
    design: Json
    unit: str
    seed_offset: int = 0
    own: OwnCode | None = None


class Block(Strict):
    """One item under a study's `episodes`."""

    kind: str
    label: Label | None = None
    samples: int = Field(1, ge=1, le=10_000)

    @property
    def source(self) -> str:
        """The file or the Hub address that its tasks come from, if it has one."""
        return ""

    def tasks(self, folder: Path) -> Iterable[Task]:
        raise NotImplementedError

    def cannot_run_on(self, model: Model) -> str | None:
        """Why this model could never give the block's evidence."""
        return None

    def tables(self) -> tuple[str, ...]:
        raise NotImplementedError


@dataclass(frozen=True)
class Collected:
    """`boots` are those that the attempt made itself. With `stopped`, the run stops once the attempt is stored.

    A part that `continues` a conversation has one exchange, which repeats most of the one before it.
    """

    exchanges: tuple[Exchange, ...]
    observed: Json
    boots: tuple[Boot, ...] = ()
    stopped: str | None = None
    continues: bool = False


# Stores a part of an attempt's evidence, and returns once it would outlive this process.
Keep = Callable[[Collected], Awaitable[None]]
Retried = Callable[[Callable[[], Awaitable[Exchange]]], Awaitable[Exchange]]


@dataclass(frozen=True)
class Setting:
    """Where an attempt runs, and what it may use.

    `before` was observed just before the attempt. `keep` stores evidence as it arrives, and `collect` returns only
    the rest. `earlier` is what is stored already. A series of repeats goes on from it. For any other episode it is an
    interrupted attempt, which is about to be judged as it stands, so no request is made.
    `retried` makes one request, and makes it again, after a wait, while it fails in a way that the plan retries. It
    gives up after the plan's number of attempts, or once the server is out, and returns the last exchange.
    """

    server: Server
    boot: Boot
    before: Observation
    keep: Keep
    earlier: Collected | None
    retried: Retried


class Fresh(Protocol):
    """An engine that has just been started, and has been sent nothing."""

    @property
    def server(self) -> Server: ...

    async def calibrated(self, request: Json) -> tuple[Boot, str | None]:
        """Its boot receipt, and why nothing more may be sent to it, if so."""


Restart = Callable[[], AbstractAsyncContextManager[Fresh]]


@dataclass(frozen=True)
class Needs:
    """An episode may need its server `alone`, room there for a `batch` of requests, or `boots` of its own."""

    alone: bool = False
    batch: int = 1
    boots: bool = False


@dataclass(frozen=True)
class Kind:
    """How a kind's episodes are planned and run. Its verifier is in `verifiers/verdicts.py`.

    An episode that `proves_cache` needs a calibrated boot and the server to itself. `needs` can ask for more.
    `largest_request` sizes a launched engine, `estimate` is the most that an attempt should use, and each of `probes`
    runs once at boot. `condition_tables` are for a study with several conditions, and `setting_tables` for one with
    `engine_settings`.
    """

    block: type[Block]
    collect: Callable[[Setting, Episode], Awaitable[Collected]]
    views: tuple[str, ...]
    proves_cache: Callable[[Episode], bool]
    largest_request: Callable[[Episode], Json]
    estimate: Callable[[Episode], Usage]
    described: Callable[[Episode], str]
    needs: Callable[[Episode], Needs] | None = None
    collect_across_boots: Callable[[Restart, Episode, Keep], Awaitable[Collected]] | None = None
    condition_tables: tuple[str, ...] = ()
    setting_tables: tuple[str, ...] = ()
    probes: Mapping[str, Callable[[Server, Sequence[Episode], Say], Awaitable[Probe]]] = field(default_factory=dict)
