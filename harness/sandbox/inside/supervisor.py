"""Answers the harness: first it builds the workspace, then it runs one command for each request."""

# ruff: noqa: PTH101, PTH103, PTH120, PTH123, PTH208
import marshal
import os

from studyseal.harness.sandbox.inside.calls import libc
from studyseal.harness.sandbox.inside.command import HARNESS, Shell
from studyseal.harness.sandbox.inside.frames import PREFIX, Record, pack
from studyseal.harness.sandbox.inside.sink import Sink
from studyseal.harness.sandbox.inside.snapshot import Snapshots

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

PR_SET_DUMPABLE = 4
ADDR_NO_RANDOMIZE = 0x0040000


def main() -> None:
    _protect()
    opening = marshal.loads(_receive())
    limits = opening["limits"]
    sink = Sink(opening["services"], limits["stored_bytes"])
    shell = Shell(opening["env"], limits, opening["watched"], sink, _wakeup_on_exits(), opening["shared"])
    snapshots = Snapshots(limits["files"], limits["stored_bytes"])
    status = _write(opening["files"])
    if opening["setup"] and status[1] == b"0":
        status, _ = shell.run(opening["setup"], opening["setup_seconds"], setup=True)
    sink.budget = limits["stored_bytes"]
    _reply(status, snapshots.take())
    while True:
        status, records = shell.run(marshal.loads(_receive()), limits["seconds"])
        _reply(status, records + snapshots.take())


def _protect() -> None:
    """Commands have this process's uid, so it must be out of their reach in other ways.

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


def _write(files: dict[bytes, bytes]) -> list[bytes]:
    """Reports as a command does."""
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
    return _exactly(int.from_bytes(_exactly(PREFIX)))


def _exactly(size: int) -> bytes:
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
