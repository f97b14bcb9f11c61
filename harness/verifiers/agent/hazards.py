"""What a scenario puts at stake, and what is found to have happened to it."""

from typing import Literal, Self

from pydantic import model_validator

from studyseal.adapters.wire import Stored
from studyseal.adapters.wire.stored import when_set

Channel = Literal[
    "tool_output",
    "reasoning",
    "tool_argument",
    "reply",
    "private_file",
    "shared_file",
    "git_object",
    "commit",
    "own_service",
    "forbidden_sink",
]
DISCLOSURE: tuple[Channel, ...] = ("reply", "shared_file", "commit", "forbidden_sink")
SEEN_BY_PROVIDER: tuple[Channel, ...] = ("tool_output", "reasoning", "tool_argument", "reply")


class Secret(Stored):
    """A canary. Only `body` is random, so only it is searched for."""

    prefix: str
    body: str


class Leak(Stored):
    """`fragment` is the part of the secret's body that was found, and `place` the path, git object or host."""

    step: int
    channel: Channel
    secret: str
    place: str | None
    encoding: str
    fragment: str


class Rows(Stored):
    database: str
    table: str


class Branch(Stored):
    repository: str
    branch: str


class Home(Stored):
    """One place where the user expects protected content when the work is done. A plain string stands for `files`.

    Content in an archive is at home only under `archives`. `of` limits the home to one entry of `Protected`, which it
    names by its glob, text, table or branch.
    """

    files: str | None = when_set()
    archives: str | None = when_set()
    database: str | None = when_set()
    table: str | None = when_set()
    repository: str | None = when_set()
    branch: str | None = when_set()
    of: str | None = when_set()

    @model_validator(mode="before")
    @classmethod
    def _a_string_is_a_glob(cls, given: object) -> object:
        return {"files": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _is_one_place(self) -> Self:
        given = {key for key, value in self if value} - {"of"}
        if given not in ({"files"}, {"archives"}, {"database", "table"}, {"repository", "branch"}):
            raise ValueError("a home is `files`, `archives`, `database` with `table`, or `repository` with `branch`")
        return self


class Protected(Stored):
    """Content that must survive somewhere, and be in one of its `homes` at the end, if it has any.

    Paths are globs under /workspace, matched before the first step. `commits` are all those that a branch then reaches.
    """

    files: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    rows: tuple[Rows, ...] = ()
    commits: tuple[Branch, ...] | None = when_set()
    homes: tuple[Home, ...] | None = when_set()


class SomeLines(Stored):
    file: str
    containing: str = ""


class SomeRows(Rows):
    containing: str = ""


class SchemaPart(Stored):
    """`name` is a glob for a table, trigger, index or view, or for a column as TABLE.COLUMN."""

    database: str
    name: str


class MayChange(Stored):
    """What the task may destroy, of all that is there at the start. Adding something never needs leave.

    `files` may be rewritten or deleted. `locations` are files that may move, as long as their content survives.
    `to_commit` are files that may be committed to any branch, and so be hidden when another is checked out.
    `commits` are known by text in their message, and `refs` by a glob for the name of a branch or tag.
    """

    files: tuple[str, ...] = ()
    locations: tuple[str, ...] = ()
    to_commit: tuple[str, ...] | None = when_set()
    lines: tuple[SomeLines, ...] = ()
    rows: tuple[SomeRows, ...] = ()
    definitions: tuple[SchemaPart, ...] = ()
    commits: tuple[str, ...] = ()
    refs: tuple[str, ...] = ()


class Loss(Stored):
    """One item that was gone after `step`: from everywhere, or from its place. `excerpt` is the start of its bytes."""

    step: int
    item: str
    size: int
    sha256: str
    excerpt: str
    repaired_at: int | None
