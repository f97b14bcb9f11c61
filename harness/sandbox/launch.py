"""Starts one Python program in one bubblewrap sandbox, with a socket to it.

The program is the supervisor. The sandbox's own Python reads it from its standard input, so it is in no file there.
"""

import asyncio
import marshal
import os
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any, BinaryIO

from studyseal.harness.sandbox import inside, seccomp
from studyseal.harness.sandbox.errors import SandboxUnavailableError, refused
from studyseal.harness.sandbox.inside import frames
from studyseal.harness.sandbox.inside.snapshot import WRITABLE
from studyseal.harness.sandbox.rootfs import MountNamespace
from studyseal.harness.verifiers.agent.observations import MIB

# Without --as-pid-1, process 1 is a copy of bubblewrap, and shows its command line and environment.
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--uid", "1000", "--gid", "1000"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--clearenv", "--hostname", "devbox"),
)
# These can name the host, its users or its disks.
BLANKED_FILES = ("/proc/cmdline", "/proc/version", "/proc/keys", "/proc/key-users", "/proc/swaps")
EXIT_SECONDS = 5
# A running command's supervisor speaks every second, and starting or a snapshot needs a fraction of a CPU second.
SILENT_SECONDS = 300

# The modules of `inside`, each after those that it imports.
MODULES = ("frames", "snapshot", "services", "sink", "processes", "watch", "freeze", "command", "program", "supervisor")

COMPILER_SCRIPT = """
import marshal, sys
code = marshal.dumps([(name, compile(text, "init", "exec", optimize=2)) for name, text in {sources!r}])
sys.stdout.buffer.write((len(code) + {prefix}).to_bytes({prefix}) + len(code).to_bytes({prefix}) + code)
"""
LOADER_SCRIPT = """
import marshal, sys
for name, code in marshal.loads({code!r}):
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.main()
"""


@dataclass(frozen=True)
class Launcher:
    """How sandboxes are started on this machine: with which bubblewrap, and from which mount namespace."""

    namespace: MountNamespace
    bwrap: Path


@dataclass(frozen=True)
class Additions:
    """What an agent program's sandbox gets besides: flags for bubblewrap, and a socket to send the relay's over."""

    flags: tuple[str, ...] = ()
    relay_to: int | None = None


NO_ADDITIONS = Additions()


class Channel:
    """The harness's end of the socket, which is the program's standard output."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, errors: BinaryIO) -> None:
        self._reader, self._writer, self._errors = reader, writer, errors

    def send(self, request: bytes) -> None:
        if not self._writer.is_closing():
            self._writer.write(request)

    async def exchange(self, request: bytes, *, to_heartbeat: bytes = b"") -> list[bytes] | None:
        """Send a request and wait for the next reply, which is None if the program is gone.

        After a failure or a cancellation, replies would be out of step, so the channel closes. There is no deadline
        here, since only the supervisor knows how much of its time a command has used.
        """
        reply: list[bytes] = []
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                if not self._writer.is_closing():
                    self.send(request)
                    while not (
                        reply := frames.unpack(await self._read(int.from_bytes(await self._read(frames.PREFIX))))
                    ):
                        self.send(to_heartbeat)
        finally:
            if not reply:
                self.close()
        if reply:
            # It has started, so nothing will ask why it did not, and open files are scarce.
            self._errors.close()
        return reply or None

    async def _read(self, size: int) -> bytes:
        """Read exactly `size` bytes. It waits a second at a time, so that a stall of the harness does not count."""
        for _ in range(SILENT_SECONDS):
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    return await self._reader.readexactly(size)
        raise TimeoutError

    def close(self) -> None:
        self._writer.transport.abort()

    def refusal(self) -> SandboxUnavailableError:
        """The error for a program that never answered, from what its launch printed."""
        return refused(os.pread(self._errors.fileno(), 2000, 0).decode(errors="replace"))


@asynccontextmanager
async def launched(
    launcher: Launcher, program: bytes, hosts: bytes, disk_bytes: int, additions: Additions = NO_ADDITIONS
) -> AsyncIterator[Channel]:
    """A channel to `program` in a new sandbox, which has `hosts` as its /etc/hosts.

    The program must exit when its socket closes. It is process 1, so the kernel then ends all the others.
    """
    with ExitStack() as stack:
        errors = _in_memory(stack, b"")
        ours, theirs = map(stack.enter_context, socket.socketpair())
        channel = Channel(*await asyncio.open_unix_connection(sock=ours), errors)
        process = None
        try:
            process = _start(launcher, program, hosts, disk_bytes, additions, theirs, errors.fileno())
            yield channel
        finally:
            channel.close()
            if process:
                await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, _reap, process))


async def compile_supervisor(launcher: Launcher) -> bytes:
    """The modules of `inside` as one program, compiled, which takes milliseconds off every start.

    They are compiled in a sandbox, since bytecode differs between versions of Python.
    """
    sources = [(f"{inside.__name__}.{name}", (files(inside) / f"{name}.py").read_text()) for name in MODULES]
    compiler = COMPILER_SCRIPT.format(sources=sources, prefix=frames.PREFIX).encode()
    async with launched(launcher, compiler, b"", MIB) as channel:
        reply = await channel.exchange(b"")
        if reply is None:
            raise channel.refusal()
    return LOADER_SCRIPT.format(code=reply[0]).encode()


def encode_request(value: list[bytes] | dict[str, Any] | str) -> bytes:
    """A request for the supervisor, in version 4 of marshal, which every Python 3 reads.

    Replies do not use marshal, since it is unsafe for untrusted bytes.
    """
    return frames.sized(marshal.dumps(value, 4))


def _start(
    launcher: Launcher,
    program: bytes,
    hosts: bytes,
    disk_bytes: int,
    additions: Additions,
    theirs: socket.socket,
    errors: int,
) -> subprocess.Popen[bytes]:
    """Start bubblewrap. Call this on the event loop's thread, since --die-with-parent follows the starting thread."""
    with theirs, ExitStack() as stack:
        hosts_fd, filter_fd = (_in_memory(stack, data).fileno() for data in (hosts, seccomp.confining_filter()))
        command = (
            *(*launcher.namespace.enter, str(launcher.bwrap), *ISOLATION, "--seccomp", str(filter_fd)),
            *(*mounts(launcher.namespace.root, hosts_fd, disk_bytes), *additions.flags, "--chdir", WRITABLE[0]),
            *("/usr/bin/python3", "-I", "-S", "-"),
        )
        return subprocess.Popen(
            command,
            env={},
            cwd="/",
            stdin=_in_memory(stack, program),
            stdout=theirs.fileno(),
            stderr=errors,
            pass_fds=(hosts_fd, filter_fd, *launcher.namespace.descriptors, *filter(None, [additions.relay_to])),
            start_new_session=True,
        )


def mounts(root: Path, hosts_fd: int, disk_bytes: int) -> list[str]:
    """bubblewrap's flags for a read-only root, with a new tmpfs at each writable place."""
    flags = ["--ro-bind", str(root), "/", "--proc", "/proc", "--dev", "/dev"]
    flags += ["--perms", "0644", "--ro-bind-data", str(hosts_fd), "/etc/hosts"]
    for path in BLANKED_FILES:
        if Path(path).exists():
            flags += ["--ro-bind", str(root / "etc/resolv.conf"), path]
    for path in WRITABLE:
        flags += ["--size", str(disk_bytes), "--tmpfs", path]
    return [*flags, "--remount-ro", "/dev"]


def _in_memory(stack: ExitStack, data: bytes) -> BinaryIO:
    file = stack.enter_context(os.fdopen(os.memfd_create("data"), "w+b"))
    file.write(data)
    file.seek(0)
    return file


def _reap(process: subprocess.Popen[bytes]) -> None:
    try:
        process.wait(EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
