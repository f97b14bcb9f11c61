"""A sandbox in which an agent program runs, and is observed at each of its model requests."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from pathlib import Path, PurePosixPath

from studyseal.harness.sandbox import rootfs, seccomp
from studyseal.harness.sandbox.box import Sandbox, built_workspace, read_reply, room_for_processes, why_not_an_argument
from studyseal.harness.sandbox.errors import SetupError
from studyseal.harness.sandbox.inside import frames
from studyseal.harness.sandbox.inside.program import RELAY_ADDRESS
from studyseal.harness.sandbox.inside.snapshot import PROGRAM_FOLDER, STATE_FOLDER
from studyseal.harness.sandbox.launch import Additions, Channel, encode_request
from studyseal.harness.sandbox.tools import Toolbox
from studyseal.harness.verifiers.agent.observations import MIB, Changes, Limits, Ran, Workspace

__all__ = ["PROGRAM_FOLDER", "RELAY_URL", "STATE_FOLDER", "ProgramSandbox", "open_program_sandbox"]

RELAY_URL = "http://{}:{}".format(*RELAY_ADDRESS)
STATE_BYTES = 1024 * MIB
# What the program itself may use, on top of the limits, which are meant for its commands. Runtimes size several pools
# of threads by the number of cores.
OWN_MEMORY_BYTES = 2048 * MIB
OWN_THREADS = 128 + 4 * (os.cpu_count() or 1)

_FILE_TAGS = (frames.WRITTEN, frames.LINK, frames.OMITTED, frames.REMOVED)


class ProgramSandbox(Sandbox):
    """An open sandbox for one agent program at a time. The harness serves `relay_socket`, which is at RELAY_URL inside.

    `run` waits until no program is running.
    """

    def __init__(
        self, channel: Channel, limits: Limits, hosts: dict[str, str], initial: Changes, relay_socket: socket.socket
    ) -> None:
        super().__init__(channel, limits, hosts, initial)
        self.relay_socket = relay_socket
        self._listening: asyncio.Task[None] | None = None
        # What the supervisor has reported and no caller has been given yet. So a caller's cancellation loses nothing.
        self._output = b""
        self._records: list[frames.Record] = []
        self._ending = [b"stopped", b""]
        self._observations_due = 0
        self._replied = asyncio.Event()

    async def start(self, argv: Sequence[str], env: Mapping[str, str], files: Mapping[str, str]) -> None:
        """Start a program in /workspace. `env` goes over the workspace's, and `files` are written in STATE_FOLDER."""
        if self._is_running:
            raise RuntimeError("A program is still running in this sandbox. Call `finish` first.")
        texts = (*argv, *(f"{name}={value}" for name, value in env.items()))
        if fault := next(filter(None, map(why_not_an_argument, texts)), None):
            self._ending = [b"exit", b"126"]
            self._output += f"bash: an argument or a variable of the program {fault}\n".encode()
            return
        own = {"memory_bytes": OWN_MEMORY_BYTES, "processes": OWN_THREADS}
        limits = {name: value + own.get(name, 0) for name, value in self._limits}
        request = {
            "words": [word.encode() for word in ('exec -- "$@"', "bash", *argv)],
            "env": {name.encode(): value.encode() for name, value in env.items()},
            "files": {_state_file(path): text.encode() for path, text in files.items()},
            "limits": limits,
            "watched": seccomp.watch_filter(allocations=False),
        }
        async with AsyncExitStack() as held:
            await held.enter_async_context(self._lock)
            await held.enter_async_context(room_for_processes(limits["processes"]))
            self._channel.send(encode_request(request))
            self._observations_due = 0
            self._listening = asyncio.create_task(self._listen(held.pop_all()))

    @asynccontextmanager
    async def at_model_request(self) -> AsyncIterator[Ran]:
        """Gives all that the program did since the last observation. Its time does not run inside the block."""
        try:
            self._observations_due += 1
            self._say(frames.OBSERVE)
            while self._observations_due and self._is_running:
                self._replied.clear()
                await self._replied.wait()
            # A program may end before its request is read. What shows why it ended is left for `finish`.
            yield self._take([b"running", b""], files_and_requests_only=not self._is_running)
        finally:
            self._say(frames.RESUME)

    async def ended(self) -> None:
        """Wait until the program and all that it started have ended. It is safe to cancel this."""
        if self._listening:
            await asyncio.shield(self._listening)

    async def finish(self) -> Ran:
        """Kill whatever is still running, and return the last observation."""
        self._say(frames.STOP)
        await self.ended()
        return self._take(self._ending)

    async def close(self) -> None:
        self._channel.close()
        await self.ended()

    @property
    def _is_running(self) -> bool:
        return self._listening is not None and not self._listening.done()

    def _say(self, word: str) -> None:
        if self._is_running:
            self._channel.send(encode_request(word))

    async def _listen(self, held: AsyncExitStack) -> None:
        """Keep the supervisor's replies until the program has ended, and then release what is `held` for it."""
        async with held:
            while True:
                reply = await self._channel.exchange(b"", to_heartbeat=encode_request(frames.HERE))
                ended, exit_code, output, *rest = reply or (b"sandbox_died", b"", b"")
                self._output += output
                self._records += zip(rest[::3], rest[1::3], rest[2::3], strict=True)
                self._replied.set()
                if ended != b"running":
                    self._ending = [ended, exit_code]
                    return
                self._observations_due -= 1

    def _take(self, ending: list[bytes], *, files_and_requests_only: bool = False) -> Ran:
        """One observation of all that is kept. Where several replies name a file or a limit, the last one counts."""
        files = {record[1]: record for record in self._records if record[0] in _FILE_TAGS}
        limits = sorted({record for record in self._records if record[0] == frames.LIMIT})
        records = [*files.values(), *(each for each in self._records if each[0] not in (*_FILE_TAGS, frames.LIMIT))]
        if files_and_requests_only:
            output, self._records = b"", limits
        else:
            output, records, self._output, self._records = self._output, records + limits, b"", []
        return read_reply([*ending, output, *(field for record in records for field in record)], self._hosts)


@asynccontextmanager
async def open_program_sandbox(
    toolbox: Toolbox, workspace: Workspace, limits: Limits, shared: Sequence[str], folder: Path | None
) -> AsyncIterator[ProgramSandbox]:
    """Start a sandbox as `open_sandbox` does, with `folder` mounted read-only at PROGRAM_FOLDER."""
    flags: tuple[str, ...] = ("--size", str(STATE_BYTES), "--tmpfs", STATE_FOLDER)
    if folder:
        namespace, source = await rootfs.mount_program(toolbox.launcher.namespace, folder)
        toolbox = replace(toolbox, launcher=replace(toolbox.launcher, namespace=namespace))
        flags += ("--ro-bind", str(source), PROGRAM_FOLDER)
    async with AsyncExitStack() as stack:
        ours, theirs = map(stack.enter_context, socket.socketpair())
        building = built_workspace(toolbox, workspace, limits, shared, Additions(flags, theirs.fileno()))
        channel, hosts, initial = await stack.enter_async_context(building)
        with ours, theirs:
            # The supervisor sent it before its first reply.
            _, (descriptor,), _, _ = socket.recv_fds(ours, 1, 1)
        relay_socket = stack.enter_context(socket.socket(fileno=descriptor))
        relay_socket.set_inheritable(False)
        sandbox = ProgramSandbox(channel, limits, hosts, initial, relay_socket)
        stack.push_async_callback(sandbox.close)
        yield sandbox


def _state_file(given: str) -> bytes:
    path = PurePosixPath(STATE_FOLDER, given)
    if PurePosixPath(STATE_FOLDER) not in path.parents or ".." in path.parts or why_not_an_argument(given):
        raise SetupError(f"The agent's file {given!r} cannot be written. Give it a path under {STATE_FOLDER}.")
    return str(path).encode()
