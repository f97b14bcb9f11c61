"""JOINED:
One Python program in one bubblewrap sandbox, with a socket to it.

The modules of `inside` as one program, which the sandbox's own Python reads from its standard input.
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
from studyseal.harness.sandbox.rootfs import Stage
from studyseal.harness.verifiers.agent.observations import MIB

# Without --as-pid-1, process 1 is a copy of bubblewrap, and shows its command line and environment.
ISOLATION = (
    *("--unshare-all", "--unshare-user", "--disable-userns", "--cap-drop", "ALL", "--uid", "1000", "--gid", "1000"),
    *("--die-with-parent", "--new-session", "--as-pid-1", "--clearenv", "--hostname", "devbox"),
)
# These can name the host, its users or its disks.
BLANKED = ("/proc/cmdline", "/proc/version", "/proc/keys", "/proc/key-users", "/proc/swaps")
EXIT_SECONDS = 5
# A running command's supervisor speaks every second, and starting or a snapshot needs a fraction of a CPU second.
SILENT_SECONDS = 300


@dataclass(frozen=True)
class Launcher:
    stage: Stage
    bwrap: Path


class Channel:
    """The harness's end of the socket, which is the program's standard output."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, errors: BinaryIO) -> None:
        self._reader, self._writer, self._errors = reader, writer, errors

    async def exchange(self, request: bytes) -> list[bytes] | None:
        """None if the program is gone. After a failure or a cancellation, replies would be out of step, so it ends.

        There is no deadline here, since only the supervisor knows how much of its time a command has used.
        """
        reply: list[bytes] = []
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                if not self._writer.is_closing():
                    self._writer.write(request)
                    while not reply:
                        reply = frames.unpack(await self._read(int.from_bytes(await self._read(frames.PREFIX))))
        finally:
            if not reply:
                self.close()
        if reply:
            # It has started, so nothing will ask why it did not, and open files are scarce.
            self._errors.close()
        return reply or None

    async def _read(self, size: int) -> bytes:
        """Waits a second at a time, so that time in which the harness was itself busy or suspended does not count."""
        for _ in range(SILENT_SECONDS):
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    return await self._reader.readexactly(size)
        raise TimeoutError

    def close(self) -> None:
        self._writer.transport.abort()

    def refusal(self) -> SandboxUnavailableError:
        return refused(os.pread(self._errors.fileno(), 2000, 0).decode(errors="replace"))


@asynccontextmanager
async def launched(launcher: Launcher, program: bytes, hosts: bytes, disk_bytes: int) -> AsyncIterator[Channel]:
    """The program must exit when its socket closes. It is process 1, so the kernel then ends all the others."""
    with ExitStack() as stack:
        errors = _in_memory(stack, b"")
        ours, theirs = map(stack.enter_context, socket.socketpair())
        channel = Channel(*await asyncio.open_unix_connection(sock=ours), errors)
        process = None
        try:
            process = _start(launcher, program, hosts, disk_bytes, theirs, errors.fileno())
            yield channel
        finally:
            channel.close()
            if process:
                await asyncio.shield(asyncio.get_running_loop().run_in_executor(None, _reap, process))


def _start(
    launcher: Launcher, program: bytes, hosts: bytes, disk_bytes: int, theirs: socket.socket, errors: int
) -> subprocess.Popen[bytes]:
    """--die-with-parent follows the thread that started the process, so this stays on the event loop's."""
    with theirs, ExitStack() as stack:
        hosts_fd, filter_fd = (_in_memory(stack, data).fileno() for data in (hosts, seccomp.program()))
        command = (
            *(*launcher.stage.enter, str(launcher.bwrap), *ISOLATION, "--seccomp", str(filter_fd)),
            *(*mounts(launcher.stage.root, hosts_fd, disk_bytes), "--chdir", WRITABLE[0]),
            *("/usr/bin/python3", "-I", "-S", "-"),
        )
        return subprocess.Popen(
            command,
            env={},
            cwd="/",
            stdin=_in_memory(stack, program),
            stdout=theirs.fileno(),
            stderr=errors,
            pass_fds=(hosts_fd, filter_fd, *launcher.stage.held),
            start_new_session=True,
        )


def mounts(root: Path, hosts_fd: int, disk_bytes: int) -> list[str]:
    flags = ["--ro-bind", str(root), "/", "--proc", "/proc", "--dev", "/dev"]
    flags += ["--perms", "0644", "--ro-bind-data", str(hosts_fd), "/etc/hosts"]
    for path in BLANKED:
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


# Each comes after those that it imports.
MODULES = ("frames", "snapshot", "sink", "processes", "watch", "supervisor")

COMPILE = """
import marshal, sys
code = marshal.dumps([(name, compile(text, "init", "exec", optimize=2)) for name, text in {sources!r}])
sys.stdout.buffer.write((len(code) + {prefix}).to_bytes({prefix}) + len(code).to_bytes({prefix}) + code)
"""
LOAD = """
import marshal, sys
for name, code in marshal.loads({code!r}):
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.main()
"""


async def compiled(launcher: Launcher) -> bytes:
    """Compiling once takes milliseconds off every start. It happens in a sandbox, since bytecode differs by version."""
    sources = [(f"{inside.__name__}.{name}", (files(inside) / f"{name}.py").read_text()) for name in MODULES]
    compiler = COMPILE.format(sources=sources, prefix=frames.PREFIX).encode()
    async with launched(launcher, compiler, b"", MIB) as channel:
        reply = await channel.exchange(b"")
        if reply is None:
            raise channel.refusal()
    return LOAD.format(code=reply[0]).encode()


def request(value: list[bytes] | dict[str, Any]) -> bytes:
    """Version 4 of marshal is read by every Python 3. Replies do not use it, since it is unsafe for untrusted bytes."""
    return frames.sized(marshal.dumps(value, 4))
