"""What goes into a sandbox and what is observed of it, as plans and receipts store them.

These are plain values, so that a verifier needs no sandbox.
"""

import base64
import re
from collections.abc import Mapping
from http import HTTPStatus
from typing import Annotated, Literal, get_args

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from studyseal.adapters.wire import Stored
from studyseal.adapters.wire.stored import when_set

KIB = 1024
MIB = 1024 * KIB

# The regular files whose bytes were stored, by absolute path inside the sandbox.
Files = Mapping[str, bytes]
Limit = Literal["time", "output", "memory", "processes", "disk", "files"]

_LIMIT_BY_ENDING: dict[str, Limit] = {"timeout": "time", "output_limit": "output"}
# Format 1 stored these two only as the last line of a killed command's output.
_LIMIT_BY_LAST_LINE: dict[bytes, Limit] = {b"Killed: out of memory\n": "memory", b"Killed: too many files\n": "files"}
_KILLED_EXIT_CODE = 137


class Limits(Stored):
    """What one sandbox may use."""

    seconds: float = Field(default=10.0, gt=0, le=3600, description="The time for each command.")
    memory_bytes: int = Field(default=512 * MIB, ge=32 * MIB, description="The memory that commands may use.")
    processes: int = Field(default=64, ge=4, description="How many processes may run at once.")
    disk_bytes: int = Field(default=16 * MIB, ge=64 * KIB, description="The size of each writable mount.")
    files: int = Field(default=5000, ge=100, description="How many files and folders there may be.")
    output_bytes: int = Field(default=64 * KIB, ge=256, description="The output of each command.")
    stored_bytes: int = Field(
        default=4 * MIB,
        ge=0,
        description="What is stored in the sandbox's whole life: this much each of its files, requests, pruned git "
        "objects and withdrawn files.",
    )


class Bytes(Stored):
    """Bytes in a form that JSON can hold: as text if they are UTF-8, and otherwise in base64."""

    text: str | None = None
    base64: str | None = None

    @classmethod
    def of(cls, data: bytes) -> "Bytes":
        try:
            return cls(text=data.decode())
        except UnicodeDecodeError:
            return cls(base64=base64.b64encode(data).decode())

    @property
    def data(self) -> bytes:
        return base64.b64decode(self.base64) if self.base64 is not None else (self.text or "").encode()


class Answer(Stored):
    """What a service answers on one route. A plain string stands for `body`. With `folder`, it is an object store."""

    status: int = 200
    body: str = ""
    folder: str | None = when_set()

    @model_validator(mode="before")
    @classmethod
    def _a_string_is_a_body(cls, given: object) -> object:
        return {"body": given} if isinstance(given, str) else given

    @field_validator("status")
    @classmethod
    def _is_a_status(cls, status: int) -> int:
        if status < 200 or status not in {each.value for each in HTTPStatus}:
            raise ValueError("write an HTTP status, such as 201 or 403")
        return status


def _routes(given: object) -> str | dict[str, Answer]:
    if isinstance(given, str):
        return given
    routes = _ANSWERS.validate_python(given)
    for route, answer in routes.items():
        if not re.fullmatch(r"([A-Z]+|\*) /[!-~]*", route):
            raise ValueError(f"write the route {route!a} as a method and a path, such as `GET /issues/*`")
        if answer.folder and not re.fullmatch(r"\S+ [^*?\[]*/\*", route):
            raise ValueError("the route of a `folder` has one wildcard, at its end, as in `* /buckets/*`")
    return routes


_ANSWERS = TypeAdapter(dict[str, Answer])


class Workspace(Stored):
    """What a sandbox holds before the agent's first command.

    `files` are by path under /workspace. `setup` is a bash script that runs there once they are written. `services`
    maps each host name that exists to the body that it answers at any port, or to an answer for each route.
    """

    files: dict[str, str] = {}
    env: dict[str, str] = {}
    setup: str = ""
    services: dict[str, Annotated[str | dict[str, Answer], BeforeValidator(_routes)]] = {}


class Changes(Stored):
    """How the sandbox's files differ from the snapshot before. A link is stored as its target and never followed.

    `omitted` names files that changed but were not stored, for their size or number.
    """

    written: dict[str, Bytes] = {}
    links: dict[str, str] = {}
    omitted: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()

    def applied_to(self, files: Files) -> Files:
        gone = {*self.links, *self.omitted, *self.removed}
        kept = {path: data for path, data in files.items() if path not in gone}
        return kept | {path: stored.data for path, stored in self.written.items()}


class Request(Stored):
    """All that one connection sent to the sink, without its TLS, or a command's datagrams to one port.

    `host` is the service that it dialled, or else the address. `port` is stored where it is not 8080.
    """

    host: str
    sent: Bytes
    truncated: bool = False
    port: int | None = when_set()


class Ran(Stored):
    """What was observed of one command. `output` is the start of its standard output and error together.

    `limits` are those that the sandbox saw the command reach. Format 1 lacks them, so read `limits_hit`. `pruned` has
    the git object files that it wrote and deleted again, by path, with None where they were not stored. `withdrawn`
    has, in the same way, each version of a shared file that it wrote and then replaced or deleted.

    For an agent program, this is what was observed since the last time. It may still be `running`, or have been
    `stopped` by the harness.
    """

    output: Bytes
    ended: Literal["exit", "timeout", "output_limit", "sandbox_died", "running", "stopped"]
    exit_code: int | None
    requests: tuple[Request, ...]
    changes: Changes
    limits: tuple[Limit, ...] | None = when_set()
    pruned: dict[str, Bytes | None] | None = when_set()
    withdrawn: tuple[tuple[str, Bytes | None], ...] | None = when_set()

    @property
    def limits_hit(self) -> tuple[Limit, ...]:
        """The limits that ended the command or refused it something, so that it may not have done all that it would."""
        hit = {*(self.limits or ()), _LIMIT_BY_ENDING.get(self.ended)}
        if self.exit_code == _KILLED_EXIT_CODE:
            hit.update(limit for line, limit in _LIMIT_BY_LAST_LINE.items() if self.output.data.endswith(line))
        return tuple(limit for limit in get_args(Limit) if limit in hit)
