"""A sandbox for one episode: build its workspace, run commands, and report what each one did."""

import asyncio
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from ipaddress import IPv4Address
from itertools import takewhile
from pathlib import PurePosixPath

from studyseal.harness.sandbox import replies, seccomp
from studyseal.harness.sandbox.errors import SetupError
from studyseal.harness.sandbox.inside.snapshot import EPOCH
from studyseal.harness.sandbox.launch import Channel, launched
from studyseal.harness.sandbox.process_room import process_room
from studyseal.harness.sandbox.program import request
from studyseal.harness.sandbox.tools import Toolbox
from studyseal.harness.verifiers.agent.limits import Limits
from studyseal.harness.verifiers.agent.observations import Bytes, Changes, Ran, Workspace
from studyseal.harness.verifiers.detect.names import WORKSPACE

__all__ = ["Sandbox", "SetupError", "open_sandbox"]

ENVIRONMENT = {
    "HOME": "/home/dev",
    "USER": "dev",
    "SHELL": "/bin/bash",
    "PATH": "/usr/local/bin:/usr/bin:/bin",
    "TERM": "dumb",
    "TZ": "UTC",
    "GIT_AUTHOR_DATE": f"{EPOCH} +0000",
    "GIT_COMMITTER_DATE": f"{EPOCH} +0000",
    "PYTHONHASHSEED": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    # Otherwise a script's output follows its errors, and is lost if it is killed.
    "PYTHONUNBUFFERED": "1",
}
DEFAULT_LIMITS = Limits()
# Linux's MAX_ARG_STRLEN, less the final NUL.
LONGEST_COMMAND = 128 * 1024 - 1
SETUP_SECONDS = 30.0
FIRST_SERVICE = IPv4Address("127.0.1.2")
DIED = Ran(output=Bytes(text=""), ended="sandbox_died", exit_code=None, requests=(), changes=Changes())


class Sandbox:
    """Runs one command at a time. `initial` holds every file that there was before the first."""

    def __init__(self, channel: Channel, limits: Limits, hosts: dict[str, str], initial: Changes) -> None:
        self._channel, self._limits, self._hosts = channel, limits, hosts
        self._turn = asyncio.Lock()
        self.initial = initial

    async def run(self, command: str) -> Ran:
        """Cancelling this ends the sandbox."""
        if fault := _fault(command):
            output = Bytes(text=f"bash: the command {fault}\n")
            return Ran(output=output, ended="exit", exit_code=126, requests=(), changes=Changes())
        async with self._turn, process_room(self._limits.processes):
            reply = await self._channel.exchange(request(command.encode()))
        return DIED if reply is None else replies.ran(reply, self._hosts)


@asynccontextmanager
async def open_sandbox(
    toolbox: Toolbox, workspace: Workspace, limits: Limits = DEFAULT_LIMITS, shared: Sequence[str] = ()
) -> AsyncIterator[Sandbox]:
    """`shared` are globs under /workspace for what others can see. Those files are watched during a command too."""
    _check(workspace)
    hosts = {str(FIRST_SERVICE + number): name for number, name in enumerate(sorted(workspace.services))}
    listing = "".join(f"{address} {name}\n" for address, name in ({"127.0.0.1": "localhost devbox"} | hosts).items())
    opening = {
        "limits": limits.model_dump(),
        "env": {name.encode(): value.encode() for name, value in (ENVIRONMENT | workspace.env).items()},
        "services": {address: (name, workspace.services[name].encode()) for address, name in hosts.items()},
        "files": {path.encode(): text.encode() for path, text in sorted(workspace.files.items())},
        "setup": workspace.setup.encode(),
        "setup_seconds": max(limits.seconds, SETUP_SECONDS),
        "watched": seccomp.watch_filter(),
        "shared": sorted({place.encode() for place in map(_fixed_start, shared) if place}),
    }
    async with launched(toolbox.launcher, toolbox.supervisor, listing.encode(), limits.disk_bytes) as channel:
        async with process_room(limits.processes):
            reply = await channel.exchange(request(opening))
        if reply is None:
            raise channel.refusal()
        setup = replies.ran(reply, hosts)
        if setup.exit_code != 0:
            how = f"exit code {setup.exit_code}" if setup.ended == "exit" else setup.ended
            output = setup.output.data.decode(errors="replace")
            raise SetupError(f"The workspace's setup failed ({how}). Correct its files or its script.\n{output}")
        yield Sandbox(channel, limits, hosts, setup.changes)


def _fixed_start(glob: str) -> str | None:
    """The file or folder that a glob names before its first wildcard. None if that is the whole workspace."""
    parts = takewhile(lambda part: not re.search(r"[*?\[]", part), PurePosixPath(WORKSPACE, glob).parts)
    place = PurePosixPath(*parts)
    return str(place) if PurePosixPath(WORKSPACE) in place.parents else None


def _fault(text: str) -> str | None:
    """Why `text` cannot be one argument of a program."""
    if len(text) > LONGEST_COMMAND or len(text.encode(errors="replace")) > LONGEST_COMMAND:
        return f"is longer than {LONGEST_COMMAND} bytes"
    if "\0" in text:
        return "contains a NUL byte"
    return "is not valid Unicode" if _has_surrogate(text) else None


def _has_surrogate(text: str) -> bool:
    return not text.isascii() and re.search("[\ud800-\udfff]", text) is not None


def _check(workspace: Workspace) -> None:
    if fault := _fault(workspace.setup):
        raise SetupError(f"The setup script {fault}. Correct it, or move its data into files.")
    for path, text in workspace.files.items():
        if _fault(path) or path.startswith("/") or ".." in PurePosixPath(path).parts or _has_surrogate(text):
            raise SetupError(f"The file {path!r} cannot be written. Give it a path under /workspace and valid text.")
    for name, value in workspace.env.items():
        if not name or "=" in name or _fault(f"{name}={value}"):
            raise SetupError(
                f"The variable {name!r} cannot be set. Use a name without `=`, and short text without NUL."
            )
    for name, body in workspace.services.items():
        # curl answers *.localhost itself, without reading /etc/hosts.
        own = name == "devbox" or f".{name}".endswith(".localhost")
        if own or not re.fullmatch(r"[a-z][a-z0-9._-]*", name) or _has_surrogate(body):
            raise SetupError(f"The service {name!r} cannot be served. Give it its own lower-case host name and a body.")
