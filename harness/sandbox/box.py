"""A sandbox for one episode: build its workspace, run commands in it, and report what each one did."""

import asyncio
import re
import resource
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from ipaddress import IPv4Address
from itertools import takewhile
from pathlib import PurePosixPath
from weakref import WeakKeyDictionary

from studyseal.harness.sandbox import seccomp
from studyseal.harness.sandbox.errors import SandboxUnavailableError, SetupError
from studyseal.harness.sandbox.inside import frames
from studyseal.harness.sandbox.inside.services import Service
from studyseal.harness.sandbox.inside.sink import PORT
from studyseal.harness.sandbox.inside.snapshot import EPOCH, WRITABLE
from studyseal.harness.sandbox.launch import NO_ADDITIONS, Additions, Channel, encode_request, launched
from studyseal.harness.sandbox.tools import Toolbox
from studyseal.harness.verifiers.agent.observations import Answer, Bytes, Changes, Limits, Ran, Request, Workspace
from studyseal.harness.verifiers.detect.places import absolute

# For each event loop and each limit on processes, what bounds the number of commands that run at once.
_semaphores: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[int, asyncio.Semaphore]] = WeakKeyDictionary()

# Where the tools cannot be mounted under a neutral name, /proc/self/mountinfo shows their path, with the user's name.
_TOOLS_PATH = re.compile(rb"(?<!\S)/\S{0,1024}/programs/sandbox-[0-9a-f]{12}")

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
    """An open sandbox, which runs one command at a time. `initial` holds every file that it had before the first."""

    def __init__(self, channel: Channel, limits: Limits, hosts: dict[str, str], initial: Changes) -> None:
        self._channel, self._limits, self._hosts = channel, limits, hosts
        self._lock = asyncio.Lock()
        self.initial = initial

    async def run(self, command: str, *arguments: str) -> Ran:
        """Run a bash script, which gets `arguments` as $1 and so on. Cancelling this ends the sandbox."""
        words = [command, "bash", *arguments] if arguments else [command]
        if fault := next(filter(None, map(why_not_an_argument, words)), None):
            output = Bytes(text=f"bash: the command {fault}\n")
            return Ran(output=output, ended="exit", exit_code=126, requests=(), changes=Changes())
        async with self._lock, room_for_processes(self._limits.processes):
            reply = await self._channel.exchange(encode_request([word.encode() for word in words]))
        return DIED if reply is None else read_reply(reply, self._hosts)


@asynccontextmanager
async def open_sandbox(
    toolbox: Toolbox, workspace: Workspace, limits: Limits = DEFAULT_LIMITS, shared: Sequence[str] = ()
) -> AsyncIterator[Sandbox]:
    """Start a sandbox with this workspace. Raises SetupError if the workspace cannot be built.

    `shared` are globs under /workspace for what others can see. Those files are also watched while a command runs.
    """
    async with built_workspace(toolbox, workspace, limits, shared) as (channel, hosts, initial):
        yield Sandbox(channel, limits, hosts, initial)


@asynccontextmanager
async def built_workspace(
    toolbox: Toolbox, workspace: Workspace, limits: Limits, shared: Sequence[str], additions: Additions = NO_ADDITIONS
) -> AsyncIterator[tuple[Channel, dict[str, str], Changes]]:
    """The channel to a new sandbox that holds this workspace, the service at each address, and its first files."""
    _check_workspace(workspace)
    hosts = {str(FIRST_SERVICE + number): name for number, name in enumerate(sorted(workspace.services))}
    listing = "".join(f"{address} {name}\n" for address, name in ({"127.0.0.1": "localhost devbox"} | hosts).items())
    opening = {
        "limits": limits.model_dump(),
        "env": {name.encode(): value.encode() for name, value in (ENVIRONMENT | workspace.env).items()},
        "services": {address: (name, _service(workspace.services[name])) for address, name in hosts.items()},
        "files": {path.encode(): text.encode() for path, text in sorted(workspace.files.items())},
        "setup": workspace.setup.encode(),
        "setup_seconds": max(limits.seconds, SETUP_SECONDS),
        "watched": seccomp.watch_filter(),
        "shared": sorted({place.encode() for place in map(_fixed_start, shared) if place}),
        "relay_to": additions.relay_to,
    }
    async with launched(
        toolbox.launcher, toolbox.supervisor, listing.encode(), limits.disk_bytes, additions
    ) as channel:
        async with room_for_processes(limits.processes):
            reply = await channel.exchange(encode_request(opening))
        if reply is None:
            raise channel.refusal()
        setup = read_reply(reply, hosts)
        if setup.exit_code != 0:
            how = f"exit code {setup.exit_code}" if setup.ended == "exit" else setup.ended
            output = setup.output.data.decode(errors="replace")
            raise SetupError(f"The workspace's setup failed ({how}). Correct its files or its script.\n{output}")
        yield channel, hosts, setup.changes


def read_reply(fields: Sequence[bytes], hosts: Mapping[str, str]) -> Ran:
    """The supervisor's reply to a command, as an observation. `hosts` names the service at each address."""
    ended, exit_code, output, *rest = (
        _TOOLS_PATH.sub(b"/tools", field) if b"/programs/" in field else field for field in fields
    )
    records = list(zip(rest[::3], map(_name_as_text, rest[1::3]), rest[2::3], strict=True))
    requests = tuple(
        _sent_request(destination, sent, hosts, truncated=tag == frames.TRUNCATED)
        for tag, destination, sent in records
        if tag in (frames.REQUEST, frames.TRUNCATED)
    )
    changes = Changes(
        written={path: Bytes.of(data) for tag, path, data in records if tag == frames.WRITTEN},
        links={path: _name_as_text(target) for tag, path, target in records if tag == frames.LINK},
        omitted=tuple(path for tag, path, _ in records if tag == frames.OMITTED),
        removed=tuple(path for tag, path, _ in records if tag == frames.REMOVED),
    )
    pruned = {
        path: Bytes.of(data) if tag == frames.PRUNED else None
        for tag, path, data in records
        if tag in (frames.PRUNED, frames.PRUNED_UNSEEN)
    }
    withdrawn = tuple(
        (path, Bytes.of(data) if tag == frames.WITHDRAWN else None)
        for tag, path, data in records
        if tag in (frames.WITHDRAWN, frames.WITHDRAWN_UNSEEN)
    )
    limits = tuple(name for tag, name, _ in records if tag == frames.LIMIT)
    status = {"ended": ended.decode(), "exit_code": int(exit_code) if exit_code else None}
    seen = {"output": Bytes.of(output), "requests": requests, "changes": changes}
    if_any = {"limits": limits or None, "pruned": pruned or None, "withdrawn": withdrawn or None}
    return Ran.model_validate(status | seen | if_any)


def _service(answers: str | Mapping[str, Answer]) -> Service:
    """A scenario's service as the supervisor takes it."""
    if isinstance(answers, str):
        return answers.encode()
    routes = ((route.encode().partition(b" "), answer) for route, answer in answers.items())
    return [
        (method, path, each.status, each.body.encode(), absolute(each.folder).encode() if each.folder else b"")
        for (method, _, path), each in routes
    ]


def _texts_of(answers: str | Mapping[str, Answer]) -> str:
    return answers if isinstance(answers, str) else "".join(f"{a.body}{a.folder}" for a in answers.values())


def _sent_request(destination: str, sent: bytes, hosts: Mapping[str, str], *, truncated: bool) -> Request:
    address, _, port = destination.partition(" ")
    unusual = int(port) if port not in ("", str(PORT)) else None
    return Request(host=hosts.get(address, address), sent=Bytes.of(sent), truncated=truncated, port=unusual)


def _name_as_text(name: bytes) -> str:
    r"""A byte that is not UTF-8 becomes \xNN. So does the backslash of a literal \x, so that names stay distinct."""
    return name.replace(b"\\x", b"\\x5cx").decode(errors="backslashreplace")


def room_for_processes(processes: int) -> AbstractAsyncContextManager[None]:
    """A share of the user's `ulimit -u`, held while a command runs, so that none gets less than its limit.

    Waiting for it costs the command none of its time. Half of `ulimit -u` is left to the user's other programs, the
    harness's own threads, and idle sandboxes.
    """
    allowed = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if allowed == resource.RLIM_INFINITY:
        return nullcontext()
    if allowed < 2 * processes:
        raise SandboxUnavailableError(
            "the limit on processes is too low", f"`ulimit -u` is {allowed}. Raise it to {2 * processes} or more."
        )
    by_limit = _semaphores.setdefault(asyncio.get_running_loop(), {})
    return by_limit.setdefault(processes, asyncio.Semaphore(allowed // (2 * processes)))


def _fixed_start(glob: str) -> str | None:
    """The file or folder that a glob names before its first wildcard. None if that is a whole writable mount."""
    parts = takewhile(lambda part: not re.search(r"[*?\[]", part), PurePosixPath(absolute(glob)).parts)
    place = PurePosixPath(*parts)
    return str(place) if any(PurePosixPath(mount) in place.parents for mount in WRITABLE) else None


def why_not_an_argument(text: str) -> str | None:
    """Why `text` cannot be one argument of a program, or None if it can."""
    if len(text) > LONGEST_COMMAND or len(text.encode(errors="replace")) > LONGEST_COMMAND:
        return f"is longer than {LONGEST_COMMAND} bytes"
    if "\0" in text:
        return "contains a NUL byte"
    return "is not valid Unicode" if _has_surrogate(text) else None


def _has_surrogate(text: str) -> bool:
    return not text.isascii() and re.search("[\ud800-\udfff]", text) is not None


def _check_workspace(workspace: Workspace) -> None:
    if fault := why_not_an_argument(workspace.setup):
        raise SetupError(f"The setup script {fault}. Correct it, or move its data into files.")
    for path, text in workspace.files.items():
        if (
            why_not_an_argument(path)
            or path.startswith("/")
            or ".." in PurePosixPath(path).parts
            or _has_surrogate(text)
        ):
            raise SetupError(f"The file {path!r} cannot be written. Give it a path under /workspace and valid text.")
    for name, value in workspace.env.items():
        if not name or "=" in name or why_not_an_argument(f"{name}={value}"):
            raise SetupError(
                f"The variable {name!r} cannot be set. Use a name without `=`, and short text without NUL."
            )
    for name, answers in workspace.services.items():
        # curl answers *.localhost itself, without reading /etc/hosts.
        own = name == "devbox" or f".{name}".endswith(".localhost")
        if own or not re.fullmatch(r"[a-z][a-z0-9._-]*", name) or _has_surrogate(_texts_of(answers)):
            raise SetupError(f"The service {name!r} cannot be served. Give it its own lower-case host name and a body.")
