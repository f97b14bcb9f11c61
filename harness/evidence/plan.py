"""The plan as a run folder stores it: plan.json, which holds the `Header`, and episodes.jsonl.

The SHA-256 of plan.json is the plan hash, which every receipt and record cites. The header holds the digest of
episodes.jsonl, so the plan hash covers the episodes too.
"""

import hashlib
import json
import re
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Literal, overload

from pydantic import Field, ValidationError

from studyseal.adapters.wire import Json, Stored
from studyseal.adapters.wire.stored import BUILT_IN_REACH, Reach, when_set
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import DECODER, canonical, indented, sha256
from studyseal.harness.evidence.folder import EPISODES, PLAN, RunFolder
from studyseal.harness.evidence.spool import Index, Spool

# A chat template can depend on the order of a request's keys, which the canonical form loses.
_IN_ORDER = json.JSONEncoder(separators=(",", ":"), check_circular=False)
# New runs have this format. Every earlier one is still read.
FORMAT = 2
STATEMENT_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}"
# The label of a scripted control starts with this, and no model's does.
CONTROL_PREFIX = "scripted-control/"


class Episode(Stored):
    """One line of episodes.jsonl. `request` is what the model is asked, and `design` is all else its kind needs."""

    episode_id: str
    kind: str
    block: str
    task_id: str
    model: str
    condition: str
    request: Json
    design: Json


def episode_line(episode: Episode) -> bytes:
    """The episode as a line of episodes.jsonl."""
    return canonical(vars(episode)) + b"\n"


class Selection(Sequence[Episode]):
    """Some of a plan's episodes. They wait on the disk, and each is parsed when it is asked for.

    A slice copies no episode, and a pickle holds only the selected ones.
    """

    def __init__(self, spool: Spool, positions: Sequence[int]) -> None:
        self._spool, self._positions = spool, positions

    def __len__(self) -> int:
        return len(self._positions)

    @overload
    def __getitem__(self, place: int) -> Episode: ...

    @overload
    def __getitem__(self, place: slice) -> "Selection": ...

    def __getitem__(self, place: int | slice) -> "Episode | Selection":
        if isinstance(place, slice):
            return Selection(self._spool, self._positions[place])
        return Episode.model_validate_json(self._spool[self._positions[place]])

    def __iter__(self) -> Iterator[Episode]:
        return map(Episode.model_validate_json, map(self._spool.__getitem__, self._positions))

    def __reduce__(self) -> tuple[type["Episodes"], tuple[list[Episode]]]:
        return Episodes, (list(self),)


class Episodes(Selection):
    """All of a plan's episodes, in order. `by_model` has the positions of each model's.

    `ids` finds the position of an episode id. If an id is repeated, `ids` comes out shorter and the plan is invalid.
    """

    def __init__(self, episodes: Iterable[Episode] = ()) -> None:
        super().__init__(Spool(), range(0))
        self.ids = Index()
        self.by_model: dict[str, array[int]] = {}
        for episode in episodes:
            self.append(episode, _IN_ORDER.encode(vars(episode)).encode())

    def append(self, episode: Episode, text: bytes) -> None:
        """Adds an episode at the end. `text` is the same episode as JSON."""
        position = self._spool.append(text)
        self._positions = range(position + 1)
        self.ids.add(episode.episode_id)
        if episode.model not in self.by_model:
            self.by_model[episode.model] = array("i")
        self.by_model[episode.model].append(position)

    def of_model(self, label: str, keep: Callable[[int], bool] | None = None) -> Selection:
        """The episodes of one model, or only those for whose position `keep` is true."""
        positions = self.by_model.get(label, ())
        return Selection(self._spool, array("i", filter(keep, positions)) if keep else positions)

    def sha256(self) -> str:
        """The digest that episodes.jsonl has once these are written to it."""
        digest = hashlib.sha256()
        for episode in self:
            digest.update(episode_line(episode))
        return digest.hexdigest()


class PlannedModel(Stored):
    """A model as the plan holds it. It is `attached` if Studyseal does not start its server.

    Each of a model's `engine_settings` is a planned model of its own, with that `setting`'s name, and with the label of
    the study's model in `setting_of`. One with the name of a `control` is a script, and no model.
    """

    label: str
    adapter: str
    model: str
    attached: bool
    revision: str | None
    dtype: str | None
    executable: str | None
    args: tuple[str, ...]
    env: dict[str, str]
    provider: str | None
    upstream: str | None
    unload: bool
    inference: bool
    prefix_caching: Literal[False] | None = when_set()
    endpoint: Literal["responses"] | None = when_set()
    setting: str | None = when_set()
    setting_of: str | None = when_set()
    plugin_reach: Reach | None = when_set()
    control: str | None = when_set()

    @property
    def reach(self) -> Reach:
        """What its adapter gets replies from. This is known without the adapter being installed."""
        return self.plugin_reach or BUILT_IN_REACH.get(self.adapter, "engine")


def is_control(label: str) -> bool:
    """Whether an episode's or a table's `model` is a scripted control."""
    return label.startswith(CONTROL_PREFIX)


class RetryRule(Stored):
    """An attempt that ends in ROUTE_ERROR for one of `reasons` is made again, until `attempts` have finished.

    One that ends for a reason in `uncounted` says nothing about its episode. It is neither an outcome nor counted,
    unless its reason is in `final_if_again` and comes again after a new boot has shown that other requests work.
    """

    attempts: int
    reasons: tuple[str, ...]
    uncounted: tuple[str, ...]
    final_if_again: tuple[str, ...]

    def retries(self, reason: str) -> bool:
        return any(fnmatchcase(reason, pattern) for pattern in self.reasons)


class Statement(Stored):
    """The SQL of one view, macro or table."""

    name: str = Field(pattern=f"^{STATEMENT_NAME}$")
    sql: str


class Plugin(Stored):
    """The package, and its version, that provided one of the plan's kinds, adapters or agent programs."""

    group: Literal["kinds", "adapters", "agents"]
    name: str
    # These are printed in a `pip install` command, so they take only what PEP 508 and PEP 440 allow.
    distribution: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,199}$")
    version: str = Field(pattern=r"^[0-9][A-Za-z0-9.!+_-]{0,99}$")


class Header(Stored):
    """The contents of plan.json.

    `verifiers` has the verifier version for each kind of episode, and `own_verifiers` the digest of the file of each
    researcher's own verifier. `definitions` are the views and macros from which `tables` select.
    """

    format: int
    name: str
    seed: int
    limit: int | None
    models: tuple[PlannedModel, ...]
    conditions: tuple[str, ...]
    data_sets: dict[str, str]
    episodes: int
    episodes_sha256: str
    verifiers: dict[str, str]
    own_verifiers: dict[str, str]
    retry: RetryRule
    definitions: tuple[Statement, ...]
    tables: tuple[Statement, ...]
    plugins: tuple[Plugin, ...] | None = when_set()


@dataclass(frozen=True)
class Plan:
    """A study, resolved before its first episode. `sha256` is the plan hash."""

    header: Header
    episodes: Episodes

    @cached_property
    def header_bytes(self) -> bytes:
        return indented(self.header.model_dump(mode="json"))

    @cached_property
    def sha256(self) -> str:
        return sha256(self.header_bytes)

    def model(self, label: str) -> PlannedModel:
        return next(model for model in self.header.models if model.label == label)


def episode_id(inputs: Json) -> str:
    """An episode's id, which is a hash of all its other fields."""
    return sha256(canonical({key: value for key, value in inputs.items() if key != "episode_id"}))[:16]


def write_plan(folder: RunFolder, plan: Plan) -> None:
    folder.replace(PLAN, [plan.header_bytes])
    folder.replace(EPISODES, map(episode_line, plan.episodes))


def read_header(folder: RunFolder) -> Header:
    try:
        return parse_header((folder / PLAN).read_bytes())
    except OSError as error:
        raise EvidenceError(f"{PLAN} cannot be read: {first_problem(error)}") from error


def parse_header(stored: bytes) -> Header:
    """The header in the bytes of a plan.json. Raises EvidenceError unless Studyseal could have written them."""
    try:
        version = DECODER.decode(stored.decode())["format"]
        if version not in range(1, FORMAT + 1):
            raise EvidenceError(f"{PLAN}: run format {version!r} is unknown to this release. Upgrade Studyseal.")
        header = Header.model_validate_json(stored)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise EvidenceError(f"{PLAN} cannot be read: {first_problem(error)}") from error
    if len({table.name.lower() for table in header.tables}) < len(header.tables):
        raise EvidenceError(f"{PLAN} gives two tables the same name.")
    # Readers disagree about JSON with duplicate keys, so only the one form that has none is accepted.
    if indented(header.model_dump(mode="json")) != stored:
        raise EvidenceError(f"{PLAN} is not in the form that Studyseal writes.")
    return header


def read_plan(folder: RunFolder) -> Plan:
    """A run's plan. Raises EvidenceError if its two files are damaged or do not fit each other."""
    header, episodes = read_header(folder), Episodes()
    try:
        with (folder / EPISODES).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != header.episodes_sha256:
                raise EvidenceError(f"{EPISODES} does not match its digest in {PLAN}.")
            file.seek(0)
            for line in file:
                if episode_line(episode := Episode.model_validate_json(line)) != line:
                    raise EvidenceError(f"{EPISODES} is not in the form that Studyseal writes.")
                episodes.append(episode, line)
    except (OSError, ValueError) as error:
        raise EvidenceError(f"{EPISODES} cannot be read: {first_problem(error)}") from error
    if not len(episodes) == len(episodes.ids) == header.episodes:
        raise EvidenceError(f"{EPISODES} does not hold the {header.episodes} distinct episodes that {PLAN} counts.")
    if episodes.by_model.keys() - {model.label for model in header.models}:
        raise EvidenceError(f"{EPISODES} names a model that {PLAN} lacks.")
    return Plan(header, episodes)


def first_problem(error: Exception) -> str:
    """Why a stored file could not be read, in a few words that can follow a colon."""
    if isinstance(error, ValidationError):
        problem = error.errors()[0]
        keys = ".".join(str(part) for part in problem["loc"] if re.fullmatch(r"\w+", str(part)))
        causes = {"missing": "is missing", "extra_forbidden": "is an unknown key", "json_invalid": "is not JSON"}
        cause = causes.get(problem["type"], "has a value that Studyseal never writes")
        return f"`{keys}` {cause}" if keys else f"it {cause}"
    if isinstance(error, RecursionError):
        return "it is nested too deeply"
    return error.strerror or str(error) if isinstance(error, OSError) else str(error)
