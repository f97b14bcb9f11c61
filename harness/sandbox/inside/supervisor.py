"""The supervisor's main loop: build the workspace, and then run one command for each request from the harness.

A command lasts from its start until every process that it started is gone.
"""

# ruff: noqa: PTH101, PTH103, PTH120, PTH123, PTH208
import _socket
import marshal
import os
import resource
import select
import time

from studyseal.harness.sandbox.inside.frames import LIMIT, PREFIX, READ_BYTES, Record, pack
from studyseal.harness.sandbox.inside.processes import Clock, resident_bytes
from studyseal.harness.sandbox.inside.sink import Sink
from studyseal.harness.sandbox.inside.snapshot import WRITABLE, Snapshots
from studyseal.harness.sandbox.inside.watch import GitObjects, SharedFiles, Watch, install_filter, libc, listener_from

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

# The descriptor of the socket to the harness.
HARNESS = 1
OPEN_FILES = 256
SAMPLES_PER_HEARTBEAT = 20
CANNOT_WATCH = b"bash: system calls cannot be watched here\n"

# How it ended, its exit code if it has one, and a last line for its output.
Ending = tuple[bytes, int | None, bytes]
# The number of the seccomp call, the filter, and the name of each call that the filter holds, by number.
WatchFilter = tuple[int, bytes, dict[int, str]]

PR_SET_DUMPABLE = 4
ADDR_NO_RANDOMIZE = 0x0040000


def main() -> None:
    _protect_supervisor()
    opening = marshal.loads(_receive())
    limits = opening["limits"]
    sink = Sink(opening["services"], limits["stored_bytes"])
    shell = Shell(opening["env"], limits, opening["watched"], sink, _wakeup_on_exits(), opening["shared"])
    snapshots = Snapshots(limits["files"], limits["stored_bytes"])
    status = _write_files(opening["files"])
    if opening["setup"] and status[1] == b"0":
        status, _ = shell.run([opening["setup"]], opening["setup_seconds"], setup=True)
    sink.budget = limits["stored_bytes"]
    _reply(status, snapshots.take())
    while True:
        status, records = shell.run(marshal.loads(_receive()), limits["seconds"])
        _reply(status, records + snapshots.take())


class Shell:
    """Runs a sandbox's commands, one at a time. `wakeup` becomes readable when a child exits."""

    def __init__(
        self,
        env: dict[bytes, bytes],
        limits: dict[str, int],
        watched: WatchFilter,
        sink: Sink,
        wakeup: int,
        shared: list[bytes],
    ) -> None:
        self.env, self.limits, self.sink, self.wakeup = env, limits, sink, wakeup
        self._seccomp_call, self._filter, self._call_names = watched
        self._objects = GitObjects(limits["stored_bytes"])
        self._shared = SharedFiles(shared, limits["stored_bytes"])

    def run(self, words: list[bytes], seconds: float, *, setup: bool = False) -> tuple[list[bytes], list[Record]]:
        """Run a script with its arguments. Returns a reply's first three fields, and all records but the snapshot's.

        A setup script stops at its first error, and its background processes are not waited for.
        """
        objects, shared = (GitObjects(0), SharedFiles([], 0)) if setup else (self._objects, self._shared)
        shared.start()
        watch = Watch(self._call_names, self.limits, self.sink, objects, shared)
        reader, writer = os.pipe()
        ours, theirs = _socket.socketpair()
        pid = os.fork()
        if pid == 0:
            self._become_bash([b"bash", b"-ec" if setup else b"-c", b"--", *words], writer, theirs)
        theirs.close()
        listener = listener_from(ours)
        ours.close()
        output = bytearray()
        # Holding `writer` open means that `reader` never reports its end while the command goes on.
        if listener is None:
            ending: Ending = b"exit", 126, CANNOT_WATCH
        else:
            ending = Command(self, watch, pid, reader, listener, output).wait(seconds, for_background=not setup)
        _kill_all()
        watch.check_disk()
        os.close(writer)
        if listener is not None:
            os.close(listener)
        status = self._status(ending, reader, output)
        limits = [(LIMIT, name, b"") for name in sorted(watch.hit)]
        return status, limits + self.sink.finish() + objects.finish() + shared.finish()

    def _status(self, ending: Ending, reader: int, output: bytearray) -> list[bytes]:
        """A reply's first three fields, once the rest of the output has been read."""
        ended, code, note = ending
        os.set_blocking(reader, False)
        most = self.limits["output_bytes"]
        while len(output) <= most and (data := _read_if_ready(reader)):
            output += data
        os.close(reader)
        if len(output) > most:
            return [b"output_limit", b"", bytes(output[:most])]
        return [ended, b"" if code is None else b"%d" % code, bytes(output + note)[:most]]

    def _become_bash(self, arguments: list[bytes], output: int, supervisor: _socket.socket) -> None:
        try:
            os.dup2(output, 1)
            os.dup2(output, 2)
            os.setsid()
            install_filter(self._seccomp_call, self._filter, supervisor)
            _lower_limit(resource.RLIMIT_NOFILE, OPEN_FILES)
            _lower_limit(resource.RLIMIT_CORE, 0)
            _lower_limit(resource.RLIMIT_MSGQUEUE, 0)
            # The supervisor counts as one.
            _lower_limit(resource.RLIMIT_NPROC, self.limits["processes"] + 1)
            _lower_limit(resource.RLIMIT_AS, self.limits["memory_bytes"])
            os.execve("/usr/bin/bash", arguments, self.env)
        except OSError as error:
            os.write(2, f"bash: {error.strerror}\n".encode())
        finally:
            os._exit(126)


class Command:
    """A running command. `pid` is its shell, `reader` gives its output, and `listener` the calls that are held."""

    def __init__(self, shell: Shell, watch: Watch, pid: int, reader: int, listener: int, output: bytearray) -> None:
        self._shell, self._watch, self._output = shell, watch, output
        self._pid, self._reader, self._listener = pid, reader, listener
        self._exit_code: int | None = None
        # A sandbox that is already over its limit must still be able to run `rm`.
        self._most_files = max(shell.limits["files"], _files_in_use())

    def wait(self, seconds: float, *, for_background: bool) -> Ending:
        """Serve the command until it ends or is out of time. What it leaves in the background shares that time."""
        clock, samples = Clock(), 0
        while clock.seconds < seconds:
            ready = self._ready(clock.until_next_sample)
            if not clock.until_next_sample:
                clock.count_sleep(clock.count_cpu() and not ready and not self._ready(0))
                if killed := self._check_totals():
                    return killed
                if (samples := samples + 1) % SAMPLES_PER_HEARTBEAT == 0:
                    os.write(HARNESS, pack([]))
            if self._shell.wakeup in ready:
                any_left = self._reap()
                if not any_left or (self._exit_code is not None and not for_background):
                    return b"exit", self._exit_code, b""
            started = time.process_time()
            self._serve(ready)
            clock.count_service(time.process_time() - started)
            if len(self._output) > self._shell.limits["output_bytes"]:
                return b"output_limit", None, b""
        if self._reap():
            self._watch.hit.add(b"time")
        return b"timeout" if self._exit_code is None else b"exit", self._exit_code, b""

    def _ready(self, seconds: float) -> list[int]:
        """The descriptors at which the command is waiting for the supervisor."""
        readers, writers = self._shell.sink.waits_for()
        readers += [HARNESS, self._reader, self._shell.wakeup, self._listener]
        readable, writable, _ = select.select(readers, writers, [], seconds)
        # The harness sends nothing while a command runs, so this is its end of the socket closing.
        if HARNESS in readable:
            os._exit(0)
        return readable + writable

    def _serve(self, ready: list[int]) -> None:
        self._shell.sink.serve(ready)
        if self._reader in ready:
            self._output += os.read(self._reader, READ_BYTES)
        if self._listener in ready:
            self._watch.serve(self._listener)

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
        if _files_in_use() > self._most_files:
            limit, note = b"files", b"Killed: too many files\n"
        elif resident_bytes() > self._shell.limits["memory_bytes"]:
            limit, note = b"memory", b"Killed: out of memory\n"
        else:
            return None
        self._watch.hit.add(limit)
        return b"exit", 128 + signal.SIGKILL, note


def _lower_limit(limit: int, value: int) -> None:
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


def _files_in_use() -> int:
    return sum(mount.f_files - mount.f_ffree for mount in map(os.statvfs, WRITABLE))


def _protect_supervisor() -> None:
    """Put this process out of the reach of commands, which have the same uid.

    Process 1 gets only the signals that it handles. One that is not dumpable cannot be traced, and its memory and
    descriptors in /proc are closed.
    """
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os.dup2(os.open("/dev/null", os.O_RDONLY), 0)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        if descriptor > 2:
            # Unlike close, this allows for the listing's own descriptor, which has gone.
            os.closerange(descriptor, descriptor + 1)
    os.umask(0o022)
    # If the host runs out of memory, the sandbox goes before the engine does.
    with open("/proc/self/oom_score_adj", "wb") as score:
        score.write(b"1000")
    if libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0:
        raise OSError("prctl(PR_SET_DUMPABLE) failed")
    # Addresses show in Python's reprs.
    libc.personality(ADDR_NO_RANDOMIZE)


def _wakeup_on_exits() -> int:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    return reader


def _write_files(files: dict[bytes, bytes]) -> list[bytes]:
    """Write the workspace's files. Returns the first three fields of a reply, as for a command."""
    for path, data in files.items():
        try:
            os.makedirs(os.path.dirname(path) or b".", exist_ok=True)
            with open(path, "wb") as file:
                file.write(data)
            if data.startswith(b"#!"):
                os.chmod(path, 0o755)
        except OSError as error:
            return [b"exit", b"1", path + f": {error.strerror}\n".encode()]
    return [b"exit", b"0", b""]


def _receive() -> bytes:
    return _receive_exactly(int.from_bytes(_receive_exactly(PREFIX)))


def _receive_exactly(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (part := os.read(HARNESS, size - len(data))):
            os._exit(0)
        data += part
    return bytes(data)


def _reply(status: list[bytes], records: list[Record]) -> None:
    unsent = memoryview(pack(status + [field for record in records for field in record]))
    while unsent:
        unsent = unsent[os.write(HARNESS, unsent) :]
