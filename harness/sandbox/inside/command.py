"""Runs one command under its limits. A command lasts from its start until every process that it started is gone."""

# ruff: noqa: PTH101, PTH103, PTH120, PTH123
import _socket
import os
import resource
import select
import time

from studyseal.harness.sandbox.inside.frames import HARNESS, READ_BYTES, Record, send_reply
from studyseal.harness.sandbox.inside.processes import Clock, resident_bytes
from studyseal.harness.sandbox.inside.sink import Sink
from studyseal.harness.sandbox.inside.snapshot import WRITABLE
from studyseal.harness.sandbox.inside.watch import GitObjects, SharedFiles, Watch, install_filter, listener_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

OPEN_FILES = 256
RLIMIT_LOCKS = 10
SAMPLES_PER_HEARTBEAT = 20
CANNOT_WATCH = b"bash: system calls cannot be watched here\n"

# How it ended, its exit code if it has one, and a last line for its output.
Ending = tuple[bytes, int | None, bytes]
# The number of the seccomp call, the filter, and the name of each call that the filter holds, by number.
WatchFilter = tuple[int, bytes, dict[int, str]]


class Shell:
    """What all of a sandbox's commands share. `wakeup` becomes readable when a child exits."""

    def __init__(
        self,
        env: dict[bytes, bytes],
        limits: dict[str, int],
        watched: WatchFilter,
        sink: Sink,
        wakeup: int,
        shared: list[bytes],
    ) -> None:
        self.env, self.limits, self.watched, self.sink, self.wakeup = env, limits, watched, sink, wakeup
        self.objects = GitObjects(limits["stored_bytes"])
        self.shared = SharedFiles(shared, limits["stored_bytes"])

    def for_program(self, env: dict[bytes, bytes], limits: dict[str, int], watched: WatchFilter) -> "Shell":
        """The shell for an agent program. What is stored of it comes out of the same budgets."""
        shell = Shell(self.env | env, limits, watched, self.sink, self.wakeup, [])
        shell.objects, shell.shared = self.objects, self.shared
        return shell


class Command:
    """One run of a script. A `setup` script stops at its first error, and its background is not waited for."""

    # The mounts on which running out of room counts as reaching a limit.
    MOUNTS: tuple[str, ...] = WRITABLE
    SHELL_NAME = b"bash"

    def __init__(self, shell: Shell, *, setup: bool = False) -> None:
        self._shell, self._setup = shell, setup
        objects, shared = (GitObjects(0), SharedFiles([], 0)) if setup else (shell.objects, shell.shared)
        self._watch = Watch(shell.watched[2], shell.limits, shell.sink, objects, shared, self.MOUNTS)
        self._clock, self._samples = Clock(), 0
        self._output = bytearray()
        self._exit_code: int | None = None
        # A sandbox that is already over its limit must still be able to run `rm`.
        self._most_files = max(shell.limits["files"], files_in_use(WRITABLE))

    def run(self, words: list[bytes], seconds: float, clock_setting: int) -> tuple[list[bytes], list[Record]]:
        """Run a script with its arguments. Returns a reply's first three fields, and all records but the snapshot's."""
        self._clock_setting = clock_setting
        self._reader, writer = os.pipe()
        ours, theirs = _socket.socketpair()
        self._pid = os.fork()
        if self._pid == 0:
            self._become_bash([self.SHELL_NAME, b"-ec" if self._setup else b"-c", b"--", *words], writer, theirs)
        theirs.close()
        listener = listener_from(ours)
        ours.close()
        os.set_blocking(self._reader, False)
        # Holding `writer` open means that the reader never reports its end while the command goes on.
        if listener is None:
            ending: Ending = b"exit", 126, CANNOT_WATCH
        else:
            self._listener = listener
            ending = self._wait(seconds)
        _kill_all()
        os.close(writer)
        if listener is not None:
            os.close(listener)
        status = self._status(ending)
        os.close(self._reader)
        return status, self._watch.finish() + self._shell.sink.finish()

    def _status(self, ending: Ending) -> list[bytes]:
        """A reply's first three fields, once the rest of the output has been read."""
        ended, code, note = ending
        most = self._shell.limits["output_bytes"]
        while len(self._output) <= most and self._read_output():
            pass
        if len(self._output) > most:
            return [b"output_limit", b"", bytes(self._output[:most])]
        return [ended, b"" if code is None else b"%d" % code, bytes(self._output + note)[:most]]

    def _become_bash(self, arguments: list[bytes], output: int, supervisor: _socket.socket) -> None:
        try:
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.setsid()
            install_filter(*self._shell.watched[:2], supervisor)
            lower_limit(resource.RLIMIT_CORE, 0)
            lower_limit(resource.RLIMIT_MSGQUEUE, 0)
            # The supervisor counts as one.
            lower_limit(resource.RLIMIT_NPROC, self._shell.limits["processes"] + 1)
            # Linux ignores this limit. It carries the date to devbox.c in every process, even under `env -i`.
            lower_limit(RLIMIT_LOCKS, self._clock_setting)
            self._prepare_process()
            os.execve("/usr/bin/bash", arguments, self._shell.env)
        except OSError as error:
            os.write(2, f"bash: {error.strerror}\n".encode())
        finally:
            os._exit(126)

    def _prepare_process(self) -> None:
        """The steps before bash starts that differ between a command and an agent program."""
        lower_limit(resource.RLIMIT_NOFILE, OPEN_FILES)
        lower_limit(resource.RLIMIT_AS, self._shell.limits["memory_bytes"])

    def _wait(self, seconds: float) -> Ending:
        """Serve the command until it ends or is out of time. What it leaves in the background shares that time."""
        while not self._is_out_of_time(seconds):
            ready = self._ready(self._clock.until_next_sample)
            if not self._clock.until_next_sample:
                self._sample(ready)
                if killed := self._check_totals():
                    return killed
            if self._shell.wakeup in ready:
                any_left = self._reap()
                if not any_left or (self._exit_code is not None and self._setup):
                    return b"exit", self._exit_code, b""
            started = time.process_time()
            self._serve(ready)
            self._clock.count_service(time.process_time() - started)
            if len(self._output) > self._shell.limits["output_bytes"]:
                return b"output_limit", None, b""
            if HARNESS in ready and (stopped := self._hear_harness()):
                return stopped
        if self._reap():
            self._watch.hit.add(b"time")
        return b"timeout" if self._exit_code is None else b"exit", self._exit_code, b""

    def _is_out_of_time(self, seconds: float) -> bool:
        return self._clock.seconds >= seconds

    def _sample(self, ready: list[int]) -> None:
        self._clock.count_sleep(self._is_asleep(ready))
        self._samples += 1
        if self._samples % SAMPLES_PER_HEARTBEAT == 0:
            self._send_heartbeat()

    def _is_asleep(self, ready: list[int]) -> bool:
        """Bring the CPU time up to date, and return whether all processes sleep without waiting for the supervisor."""
        return self._clock.count_cpu() and not ready and not self._ready(0)

    def _send_heartbeat(self) -> None:
        send_reply([], [])

    def _hear_harness(self) -> Ending | None:
        """The harness sends nothing while a command runs, so this is its end of the socket closing."""
        os._exit(0)

    def _ready(self, seconds: float) -> list[int]:
        """The descriptors at which the command or the harness is waiting for the supervisor."""
        readers, writers = self._shell.sink.waits_for()
        readers += [HARNESS, self._reader, self._shell.wakeup, self._listener]
        readable, writable, _ = select.select(readers, writers, [], seconds)
        return readable + writable

    def _serve(self, ready: list[int]) -> None:
        self._shell.sink.serve(ready)
        if self._reader in ready:
            self._read_output()
        if self._listener in ready:
            self._watch.serve(self._listener)

    def _read_output(self) -> bool:
        """Read some of the output, and return whether there was any."""
        data = _read_if_ready(self._reader)
        self._output += data
        return bool(data)

    def _reap(self) -> bool:
        """Collect the processes that have exited, and return whether any is left."""
        _read_if_ready(self._shell.wakeup)
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self._pid and self._exit_code is None:
                    code = os.waitstatus_to_exitcode(child[1])
                    self._exit_code = code if code >= 0 else 128 - code
        except ChildProcessError:
            return False
        return True

    def _check_totals(self) -> Ending | None:
        """The ending for a command that is over the limit on files or on total memory, if it is.

        The kernel limits each process's memory but not their sum, and a tmpfs's bytes but not its empty files.
        """
        self._watch.check_disk()
        if self._has_too_many_files():
            limit, note = b"files", b"Killed: too many files\n"
        elif resident_bytes() > self._shell.limits["memory_bytes"]:
            limit, note = b"memory", b"Killed: out of memory\n"
        else:
            return None
        self._watch.hit.add(limit)
        return b"exit", 128 + signal.SIGKILL, note

    def _has_too_many_files(self) -> bool:
        return files_in_use(WRITABLE) > self._most_files


def lower_limit(limit: int, value: int) -> None:
    hard = resource.getrlimit(limit)[1]
    value = value if hard == resource.RLIM_INFINITY else min(value, hard)
    resource.setrlimit(limit, (value, value))


def _read_if_ready(reader: int) -> bytes:
    """Read without waiting. A descriptor left in a socket's queue can keep a pipe open with no process alive."""
    try:
        return os.read(reader, READ_BYTES)
    except BlockingIOError:
        return b""


def _kill_all() -> None:
    if os.getpid() != 1:
        raise RuntimeError("Only process 1 of a sandbox may signal every process.")
    try:
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        pass


def files_in_use(mounts: tuple[str, ...]) -> int:
    return sum(mount.f_files - mount.f_ffree for mount in map(os.statvfs, mounts))


def write_files(files: dict[bytes, bytes]) -> None:
    """Write files, with their folders. One that starts with `#!` is made executable. An error names the file."""
    for path, data in files.items():
        try:
            os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
            with open(path, "wb") as file:
                file.write(data)
            if data.startswith(b"#!"):
                os.chmod(path, 0o755)
        except OSError as error:
            raise OSError(error.errno, f"{path.decode()}: {error.strerror}") from None
