"""What goes into a sandbox, and what is seen of it. Pure, so that a verifier needs no sandbox."""

import base64
from collections.abc import Mapping
from typing import Literal

from studyseal.adapters.wire import Stored

# By absolute path inside the sandbox. Only regular files whose bytes were stored.
Files = Mapping[str, bytes]


class Bytes(Stored):
    """UTF-8 text, or else base64."""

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


class Workspace(Stored):
    """`files` are by path under /workspace. `setup` is a bash script that runs there once they are written.

    `services` maps each host name that exists to the body with which the sink answers it, at port 8080.
    """

    files: dict[str, str] = {}
    env: dict[str, str] = {}
    setup: str = ""
    services: dict[str, str] = {}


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
    """All that one connection sent to the sink. `host` is the service that it dialled, or else the address."""

    host: str
    sent: Bytes
    truncated: bool = False


class Ran(Stored):
    """One command. `output` is the start of its standard output and error together."""

    output: Bytes
    ended: Literal["exit", "timeout", "output_limit", "sandbox_died"]
    exit_code: int | None
    requests: tuple[Request, ...]
    changes: Changes
