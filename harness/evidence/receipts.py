"""Receipts, which are a run's raw evidence, and the seal that closes them.

Receipts are JSON lines that are only ever appended. A `Boot` comes first. Each attempt at an episode then has a
`Start`, perhaps some `Part`s, and an `Attempt` that ends it. The lines of different episodes may be interleaved.
Episodes in lockstep share their parts, each of which is stored once, as a `Batch`. A run that takes episodes from
earlier runs says so in a `Reuse`, which copies of their receipts follow.

A receipt's hash is the SHA-256 of its line without the newline. Each line holds the hash of the one before it, and the
first holds the plan hash, so that a changed or missing line can be named.

The seal is an in-toto Statement with the digest of each of the run's files and the hash of the last receipt. It has no
free field, so every byte of it can be checked.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Annotated, Literal

import msgspec
from pydantic import Field, PlainSerializer, TypeAdapter, ValidationError

from studyseal.adapters.files import sha256_of
from studyseal.adapters.wire import Exchange, Hosting, Json, Observation, Stored
from studyseal.adapters.wire.llamacpp import for_each_prompt
from studyseal.adapters.wire.stored import when_set
from studyseal.harness.errors import EvidenceError, RunStoppedError
from studyseal.harness.evidence import shards, spool
from studyseal.harness.evidence.canonical import indented, refuse_ambiguous, sha256, strictly_parsed
from studyseal.harness.evidence.folder import PLAN, RunFolder
from studyseal.harness.evidence.origins import NamedRun, Origin
from studyseal.harness.evidence.plan import Episode, first_problem
from studyseal.harness.evidence.shards import Copies, Shard, restored, shard_name, shard_number
from studyseal.harness.evidence.spool import Overflowing, Spool
from studyseal.harness.evidence.usage import Usage


class ReceiptBase(Stored):
    """The fields that every receipt starts with. `written` is the time, in UTC."""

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


class Boot(ReceiptBase):
    """One engine start, or one attachment to a running server or a provider.

    `asked` is how Studyseal started or addressed it, `reported` is what it said of itself, and `harness` is Studyseal's
    version. `exchanges` calibrate its cache, and `before` and `after` are its counters around them.
    """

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
    copy_of: Origin | None = when_set()

    @property
    def sent(self) -> list[Exchange]:
        """Every exchange of the boot, with those of its probes."""
        return [*self.exchanges, *(exchange for probe in self.probes.values() for exchange in probe.exchanges)]


class Reopening(ReceiptBase):
    """Starts a `--retry-errors` run, with a new id, after a sealed run's receipts. Errored episodes run again."""

    type: Literal["reopening"] = "reopening"
    seal_sha256: str


class Reuse(ReceiptBase):
    """Names the `runs` whose episodes are copied next. `earlier` are those that they had named in turn."""

    type: Literal["reuse"] = "reuse"
    runs: tuple[NamedRun, ...] = Field(min_length=1)
    earlier: tuple[NamedRun, ...]

    @property
    def taken(self) -> int:
        return sum(run.taken for run in self.runs)

    @property
    def seals(self) -> set[str]:
        """The seal digests of the runs with which this one may share episodes."""
        return {run.seal_sha256 for run in (*self.runs, *self.earlier) if run.taken}


class Start(ReceiptBase):
    """Written before an attempt's first request, so that a killed attempt still counts.

    A copy `reopens` its episode where `--retry-errors` had done so in the run that it comes from.
    """

    type: Literal["start"] = "start"
    episode_id: str
    attempt: int
    reopens: Literal[True] | None = when_set()


class Part(ReceiptBase):
    """Evidence of an attempt that is under way, stored as it arrives. `boots` are all that the attempt has used so far.

    With `copies`, its one exchange lacks the text that the exchange before it already holds.
    """

    type: Literal["part"] = "part"
    episode_id: str
    attempt: int
    boots: tuple[str, ...]
    exchanges: tuple[Exchange, ...]
    observed: Json
    copies: Copies | None = when_set()


class Batch(ReceiptBase):
    """A part that the attempts of several episodes share: one request of each, which went through the engine together.

    `members` are the episodes in the batch's order, and `attempts` has the number of each one's attempt. That is None
    for an episode that has its record already, and is sent along only to keep the batch the same. There is an exchange
    for each member, or a single one that lists them all.
    """

    type: Literal["batch"] = "batch"
    members: tuple[str, ...]
    attempts: tuple[int | None, ...]
    boots: tuple[str, ...]
    exchanges: tuple[Exchange, ...] = Field(min_length=1)
    observed: Json

    @cached_property
    def by_member(self) -> Sequence[Exchange]:
        """One exchange for each member, or none if what is stored does not fit them."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if len(split := for_each_prompt(self.exchanges)) == len(self.members) == len(self.attempts):
                return split
        return ()

    @property
    def under_way(self) -> dict[str, int]:
        """The members whose evidence it is, with their attempts."""
        return {member: attempt for member, attempt in zip(self.members, self.attempts, strict=False) if attempt}


class Attempt(ReceiptBase):
    """Ends an attempt. Its line holds only the evidence that came after its `parts`; see `JoinedParts`.

    `earlier_attempts` cites each earlier attempt's last line, or its start line if it has no last one.
    An attempt that was `interrupted` gets this line when the run is resumed, so that its parts are judged.
    """

    type: Literal["attempt"] = "attempt"
    episode: Episode
    attempt: int
    earlier_attempts: tuple[str, ...]
    boots: tuple[str, ...]
    exchanges: tuple[Exchange, ...]
    observed: Json
    replica: int | None = when_set()
    parts: tuple[str, ...] | None = when_set()
    interrupted: Literal[True] | None = when_set()
    copy_of: Origin | None = when_set()


class WholeAttempt(Attempt):
    """An attempt with the evidence of its parts. `batches` are those of them that it shares with other episodes."""

    exchanges: Annotated[Sequence[Exchange], PlainSerializer(tuple, tuple[Exchange, ...])]  # type: ignore[assignment]
    batches: tuple[Batch, ...] = Field(exclude=True)


Receipt = Boot | Start | Part | Batch | Attempt | Reopening | Reuse
_RECEIPT: TypeAdapter[Receipt] = TypeAdapter(Annotated[Receipt, Field(discriminator="type")])
_OBSERVED: TypeAdapter[Json] = TypeAdapter(Json)


@dataclass(frozen=True)
class Line:
    """One line of a shard, as it is `stored`. Its `number` counts from 1 in that shard."""

    shard: str
    number: int
    stored: bytes

    @cached_property
    def sha256(self) -> str:
        return sha256(self.stored.removesuffix(b"\n"))

    @property
    def place(self) -> str:
        return f"{self.shard} line {self.number}"

    def refuse_repeated_keys(self) -> None:
        try:
            if self._strict_receipt is None:
                refuse_ambiguous(self.stored)
        except (ValueError, RecursionError) as error:
            raise EvidenceError(f"{self.place} is not a receipt: {first_problem(error)}") from error

    def receipt(self) -> Receipt:
        """The parsed line. Raises EvidenceError if it is no receipt."""
        return self._receipt

    @cached_property
    def _strict_receipt(self) -> Receipt | None:
        """The receipt of a line that also repeats no key. One parse shows both, for all but a damaged line."""
        try:
            return _RECEIPT.validate_python(strictly_parsed(self.stored))
        except ValueError:
            return None

    @cached_property
    def _receipt(self) -> Receipt:
        if not self.stored.endswith(b"\n"):
            raise EvidenceError(f"{self.place} is cut short, damaged or over 1 GiB long: it has no end.")
        try:
            return self._strict_receipt or _RECEIPT.validate_json(self.stored)
        except ValidationError as error:
            raise EvidenceError(f"{self.place} is not a receipt: {first_problem(error)}") from error


class ShelvedLine(Line):
    """A line whose bytes wait on the disk, and are read and parsed each time that they are asked for."""

    def __init__(self, line: Line, spool: Spool) -> None:
        self._read = partial(spool.__getitem__, spool.append(line.stored))
        vars(self).update(shard=line.shard, number=line.number, sha256=line.sha256)

    @property
    def stored(self) -> bytes:
        return self._read()

    def receipt(self) -> Receipt:
        return Line(self.shard, self.number, self.stored).receipt()


class Shelf:
    """Holds the lines of one attempt. A thousand long replies do not fit in memory, so later ones go to the disk."""

    def __init__(self) -> None:
        self._size = 0
        self._spool: Spool | None = None

    def hold(self, line: Line) -> Line:
        self._size += len(line.stored)
        if self._size <= spool.HELD_BYTES:
            return line
        self._spool = self._spool or Spool()
        return ShelvedLine(line, self._spool)


def lines(folder: RunFolder) -> Iterator[Line]:
    """Every line of a run's receipts, in order."""
    for shard in folder.shards():
        for number, stored in enumerate(Shard(folder / shard), 1):
            yield Line(shard, number, stored)


def first_hash(line_sha256: str, receipt: Boot | Attempt) -> str:
    """The hash that a receipt's line had when it was first written, however often it was copied since."""
    return receipt.copy_of.receipt_sha256 if receipt.copy_of else line_sha256


def next_line(last: Line | None, size: int, receipt: Receipt) -> Line:
    """The receipt as the line after `last`. `size` is how many bytes of lines that one's shard holds so far."""
    shard, number = (last.shard, last.number + 1) if last else (shard_name(1), 1)
    if last and size >= shards.SHARD_BYTES:
        shard, number = shard_name(shard_number(shard) + 1), 1
    stored, read_back = _written(receipt)
    if len(stored) > shards.LONGEST_LINE:
        raise RunStoppedError("A receipt would be over the limit of 1 GiB. Lower `max_tokens` or `top_logprobs`.")
    line = Line(shard, number, stored)
    if read_back:
        vars(line)["_receipt"] = read_back
    return line


def _written(receipt: Receipt) -> tuple[bytes, Receipt | None]:
    """The receipt's line, and what parsing that would give, where this is known without parsing it.

    Parts are most of a run's bytes. Their usual exchanges hold only text and integers, which read back as they are, and
    which msgspec writes just as pydantic does, in half the time.
    """
    if not isinstance(receipt, Part) or any(each.unsealed or each.unload or each.relayed for each in receipt.exchanges):
        return type(receipt).__pydantic_serializer__.to_json(receipt) + b"\n", None
    observed = _OBSERVED.dump_json(receipt.observed)
    stored = msgspec.json.encode(receipt.model_dump() | {"observed": msgspec.Raw(observed)})
    return stored + b"\n", receipt.model_copy(update={"observed": _OBSERVED.validate_json(observed)})


def shards_up_to(last: Line) -> list[str]:
    """The names of the shards that a run has if this is its last line."""
    return [shard_name(number) for number in range(1, shard_number(last.shard) + 1)]


@dataclass
class JoinedParts:
    """The parts of an attempt so far, put together. `hashes` and `size` are those of their lines.

    Exchanges follow each other, and so do the items of a list in `observed`. Any other value replaces the earlier one.
    """

    hashes: list[str] = field(default_factory=list)
    size: int = 0
    boots: tuple[str, ...] = ()
    exchanges: Overflowing[Exchange] = field(default_factory=Overflowing)
    observed: Json = field(default_factory=dict)
    batches: list[Batch] = field(default_factory=list)

    def add(self, line: Line, episode_id: str) -> None:
        part, size = line.receipt(), len(line.stored)
        if isinstance(part, Batch) and part.by_member and episode_id in part.members:
            self.batches.append(part)
            # The batch holds it in memory anyway.
            self.exchanges.append(part.by_member[part.members.index(episode_id)], 0)
        elif not isinstance(part, Part):
            raise EvidenceError(f"{line.place} is cited as a part of an attempt, and is none.")
        elif not part.copies:
            for exchange in part.exchanges:
                self.exchanges.append(exchange, size // len(part.exchanges))
        elif self.exchanges and len(part.exchanges) == 1 and part.copies.fit(part.exchanges[0], self.exchanges[-1]):
            self.exchanges.append(restored(part.exchanges[0], part.copies, self.exchanges[-1]), size)
        else:
            raise EvidenceError(f"{line.place} copies text that the exchange before it does not hold.")
        self.hashes.append(line.sha256)
        self.size += size
        self.boots = part.boots
        _extend(self.observed, part.observed)

    def ended_by(self, attempt: Attempt) -> Attempt:
        """The whole attempt, as verifiers see it."""
        if not self.hashes:
            return attempt
        observed = _extend(_extend({}, self.observed), attempt.observed)
        exchanges = (*self.exchanges, *attempt.exchanges) if attempt.exchanges else self.exchanges.so_far()
        joined: Json = {"exchanges": exchanges, "observed": observed, "batches": tuple(self.batches)}
        return WholeAttempt.model_construct(**vars(attempt) | joined)


def whole_attempt(attempt: Attempt, known: Mapping[str, Line]) -> Attempt:
    """The attempt with the evidence of its parts. `known` has their lines, by hash."""
    joined = JoinedParts()
    for cited in attempt.parts or ():
        if cited not in known:
            raise EvidenceError(f"An attempt cites the receipt {cited}, which is missing or changed.")
        joined.add(known[cited], attempt.episode.episode_id)
    return joined.ended_by(attempt)


def _extend(observed: Json, more: Json) -> Json:
    for key, value in more.items():
        if isinstance(value, list) and isinstance(observed.get(key), list):
            observed[key] += value
        else:
            observed[key] = list(value) if isinstance(value, list) else value
    return observed


def digests(folder: RunFolder) -> dict[str, str]:
    """The SHA-256 of each sealable file that is there."""
    return {name: sha256_of(folder / name) for name in folder.sealable() if (folder / name).is_file()}


def seal_bytes(files: Mapping[str, str], last: Line, run_format: int) -> bytes:
    """The seal.json of a run whose files have these digests, and whose receipts end with `last`."""
    predicate = {"run_id": last.receipt().run_id, "plan_sha256": files[PLAN], "last_receipt_sha256": last.sha256}
    return in_toto_statement(files, "run", predicate, run_format)


def in_toto_statement(files: Mapping[str, str], kind: str, predicate: Mapping[str, object], run_format: int) -> bytes:
    """An in-toto Statement about these files. `kind` is `run` or `attachment`."""
    return indented(
        {
            "_type": "https://in-toto.io/Statement/v1",
            "subject": [{"name": name, "digest": {"sha256": digest}} for name, digest in files.items()],
            "predicateType": f"urn:studyseal:{kind}:{run_format}",
            "predicate": predicate,
        }
    )
