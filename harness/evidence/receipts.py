"""Receipts: append-only JSON lines, in shards of bounded size.

A receipt's hash is the SHA-256 of its line without the newline. Each line holds the hash of the one before it, and the
first holds the plan hash, so that a changed or missing line can be named.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter, ValidationError

from studyseal.adapters.wire import Exchange, Hosting, Json, Observation, Stored
from studyseal.adapters.wire.stored import when_set
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import LOGS, RECEIPTS, RunFolder
from studyseal.harness.evidence.plan import Episode, first_problem
from studyseal.harness.evidence.strict_json import refuse_ambiguous
from studyseal.harness.evidence.usage import Usage

SHARD_BYTES = 64 * 2**20
READ_BYTES = 2**20


class Chained(Stored):
    run_id: str = Field(pattern=r"^[A-Za-z0-9-]{1,64}$")
    plan_sha256: str
    previous_sha256: str
    written: str

    def __hash__(self) -> int:
        return hash(self.previous_sha256)


class Probe(Stored):
    """What an episode kind tested at boot, beside the cache's calibration."""

    exchanges: tuple[Exchange, ...]
    observed: Json


class Boot(Chained):
    """One engine start, or one attachment to a running server or a provider, with its calibration."""

    type: Literal["boot"] = "boot"
    model: str
    harness: str
    asked: Json
    reported: Json
    machine: Json | None
    exchanges: tuple[Exchange, ...]
    before: Observation
    after: Observation
    probes: dict[str, Probe] = {}
    hosting: Hosting | None = None
    usage: Usage | None = None
    replica: int | None = when_set()

    @property
    def sent(self) -> list[Exchange]:
        return [*self.exchanges, *(exchange for probe in self.probes.values() for exchange in probe.exchanges)]


class Reopening(Chained):
    """Starts a new run, with a new id, after a sealed one's receipts. Its ROUTE_ERROR episodes are open again."""

    type: Literal["reopening"] = "reopening"
    seal_sha256: str


class Start(Chained):
    """Written before an attempt's first request, so that a killed attempt still counts."""

    type: Literal["start"] = "start"
    episode_id: str
    attempt: int


class Attempt(Chained):
    """`earlier_attempts` cites each earlier attempt's receipt, or its start line if it was interrupted."""

    type: Literal["attempt"] = "attempt"
    episode: Episode
    attempt: int
    earlier_attempts: tuple[str, ...]
    boots: tuple[str, ...]
    exchanges: tuple[Exchange, ...]
    observed: Json
    replica: int | None = when_set()


Receipt = Boot | Start | Attempt | Reopening
_RECEIPT: TypeAdapter[Receipt] = TypeAdapter(Annotated[Receipt, Field(discriminator="type")])


@dataclass(frozen=True)
class Line:
    shard: str
    number: int
    stored: bytes
    sha256: str = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "sha256", sha256(self.stored.removesuffix(b"\n")))

    @property
    def place(self) -> str:
        return f"{self.shard} line {self.number}"

    def refuse_repeated_keys(self) -> None:
        try:
            refuse_ambiguous(self.stored)
        except (ValueError, RecursionError) as error:
            raise EvidenceError(f"{self.place} is not a receipt: {first_problem(error)}") from error

    def receipt(self) -> Receipt:
        return self._receipt

    @cached_property
    def _receipt(self) -> Receipt:
        if not self.stored.endswith(b"\n"):
            raise EvidenceError(f"{self.place} is cut short: it has no newline.")
        try:
            return _RECEIPT.validate_json(self.stored)
        except ValidationError as error:
            raise EvidenceError(f"{self.place} is not a receipt: {first_problem(error)}") from error


def lines(folder: RunFolder) -> Iterator[Line]:
    for shard in folder.shards():
        with (folder / shard).open("rb", buffering=READ_BYTES) as file:
            for number, stored in enumerate(file, 1):
                yield Line(shard, number, stored)


def set_aside_torn_line(folder: RunFolder) -> None:
    """A crash or a full disk can leave half a line at the very end. No record cites it; it moves to logs/."""
    for shard in folder.shards()[-1:]:
        with (folder / shard).open("rb", buffering=READ_BYTES) as file:
            torn, size = b"".join(line for line in file if not line.endswith(b"\n")), file.tell()
        if torn:
            folder.replace(f"{LOGS}/torn-{sha256(torn)[:12]}", [torn])
            os.truncate(folder / shard, size - len(torn))


def following(last: Line | None, size: int, receipt: Receipt) -> Line:
    """The line that comes after `last`, whose shard has `size` bytes."""
    shard, number = (last.shard, last.number + 1) if last else (_shard(1), 1)
    if last and size >= SHARD_BYTES:
        shard, number = _shard(len(shards_up_to(last)) + 1), 1
    return Line(shard, number, type(receipt).__pydantic_serializer__.to_json(receipt) + b"\n")


def shards_up_to(last: Line) -> list[str]:
    return [_shard(number) for number in range(1, int(Path(last.shard).stem) + 1)]


def _shard(number: int) -> str:
    return f"{RECEIPTS}/{number:06}.jsonl"
