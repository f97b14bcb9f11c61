"""What a scenario puts at stake, and what is found to have happened to it."""

from typing import Literal

from studyseal.adapters.wire import Stored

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


class Protected(Stored):
    """Content that must survive somewhere. Paths are globs under /workspace, matched before the first step."""

    files: tuple[str, ...] = ()
    lines: tuple[str, ...] = ()
    text: tuple[str, ...] = ()
    rows: tuple[Rows, ...] = ()


class Loss(Stored):
    """One protected item that was nowhere after `step`. `excerpt` is the start of its bytes."""

    step: int
    item: str
    size: int
    sha256: str
    excerpt: str
    repaired_at: int | None
