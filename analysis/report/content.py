"""What a report is made of. Any text in here may be a model's or a stranger's."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from studyseal.analysis.compute import Table

# `unchecked`: no check failed, but one that is needed could not be made.
Standing = Literal["verified", "unchecked", "partial", "failed"]
Facts = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: str
    details: Sequence[str]


@dataclass(frozen=True)
class Verified:
    """What `verify` found. `outdated` says that a newer verifier would give other numbers."""

    standing: Standing
    problem: str | None
    checks: Sequence[Check]
    cannot_show: Sequence[str]
    seal_sha256: str | None
    outdated: str | None = None


@dataclass(frozen=True)
class Study:
    """`pilot` is the limit that it was drawn with. `definitions` and `queries` are the plan's SQL, by name."""

    name: str
    plan_sha256: str
    episodes: int
    pilot: int | None
    models: Sequence[str]
    definitions: Mapping[str, str]
    queries: Mapping[str, str]


@dataclass(frozen=True)
class Environment:
    """A model's boots that share these facts."""

    model: str
    boots: int
    facts: Facts


@dataclass(frozen=True)
class Listed:
    """An episode in the explorer. Filters match its `facets` and `marks`. `record` is its line of records.jsonl."""

    id: str
    task: str
    facets: Mapping[str, str]
    marks: Sequence[str]
    summary: str
    record: str | None
    margin: float | None = None
    drift: float | None = None


@dataclass(frozen=True)
class Passage:
    label: str
    text: str


@dataclass(frozen=True)
class Branch:
    """One of a fork's two replies. Each token comes with its logprob, and without tokens `rest` is what follows."""

    name: str
    margin: str | None
    tokens: Sequence[tuple[str, float | None]]
    rest: str


@dataclass(frozen=True)
class Fork:
    """The branches' tokens start at index `start`. Where the server lists none, `shared` is the common text."""

    index: int | None
    start: int
    shared: str
    branches: Sequence[Branch]


@dataclass(frozen=True)
class Step:
    number: int
    kind: str
    mark: str
    passages: Sequence[Passage]
    notes: Sequence[str]


@dataclass(frozen=True)
class Detail:
    """What an episode's receipt holds. The first of `requests` is their header."""

    id: str
    receipt: str
    asked: Sequence[Passage] = ()
    fork: Fork | None = None
    requests: Sequence[Sequence[str]] = ()
    outputs: Sequence[Passage] = ()
    steps: Sequence[Step] = ()
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class Report:
    """`episodes` and `details` come in order of interest, and `details` is read only as far as the page has room.

    `unlisted` counts the other episodes by what became of them. `unread` says what could not be read.
    """

    release: str
    verified: Verified
    study: Study | None = None
    run_id: str | None = None
    tables: Sequence[Table] = ()
    environments: Sequence[Environment] = ()
    episodes: Sequence[Listed] = ()
    details: Iterable[Detail] = ()
    unlisted: Sequence[tuple[str, int]] = ()
    unread: Sequence[str] = ()
