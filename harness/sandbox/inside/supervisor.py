"""The supervisor's main loop: build the workspace, and then run one command or agent program for each request."""

# ruff: noqa: PTH123, PTH208
import ctypes
import os

from studyseal.harness.sandbox.inside.command import Command, Shell, write_files
from studyseal.harness.sandbox.inside.frames import receive_request, send_reply
from studyseal.harness.sandbox.inside.program import LastingSink, Program, hand_over_relay
from studyseal.harness.sandbox.inside.snapshot import Snapshots
from studyseal.harness.sandbox.inside.watch import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

PR_SET_DUMPABLE, PR_SET_NAME = 4, 15
# The fields of a stat line, after the program's name, that say where in memory its command line is.
COMMAND_LINE = slice(45, 47)
ADDR_NO_RANDOMIZE = 0x0040000


def main() -> None:
    opening = receive_request()
    if opening["relay_to"] is not None:
        hand_over_relay(opening["relay_to"])
    _protect_supervisor()
    _look_like_init()
    limits = opening["limits"]
    sink = LastingSink(opening["services"], limits["stored_bytes"])
    shell = Shell(opening["env"], limits, opening["watched"], sink, _wakeup_on_exits(), opening["shared"])
    snapshots = Snapshots(limits["files"], limits["stored_bytes"])
    clock_setting = snapshots.set_clock()
    status = _write_workspace(opening["files"])
    if opening["setup"] and status[1] == b"0":
        status, _ = Command(shell, setup=True).run([opening["setup"]], opening["setup_seconds"], clock_setting)
    sink.budget = limits["stored_bytes"]
    send_reply(status, snapshots.take())
    while True:
        # Any other request was meant for a program that has just ended.
        match receive_request():
            case list(words):
                status, records = Command(shell).run(words, limits["seconds"], snapshots.set_clock())
                send_reply(status, records + snapshots.take())
            case dict(start):
                its_shell = shell.for_program(start["env"], start["limits"], start["watched"])
                program = Program(its_shell, sink, start["files"], snapshots)
                status, records = program.run(start["words"], limits["seconds"], snapshots.set_clock())
                send_reply(status, records + snapshots.take(of_program=True))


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


def _look_like_init() -> None:
    """Change what `ps` shows for this process."""
    with open("/proc/self/stat", "rb") as stat:
        start, end = map(int, stat.read().rpartition(b")")[2].split()[COMMAND_LINE])
    ctypes.memmove(start, b"/sbin/init".ljust(end - start, b"\0"), end - start)
    libc.prctl(PR_SET_NAME, b"init", 0, 0, 0)


def _wakeup_on_exits() -> int:
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(writer, warn_on_full_buffer=False)
    return reader


def _write_workspace(files: dict[bytes, bytes]) -> list[bytes]:
    """Write the workspace's files. Returns the first three fields of a reply, as for a command."""
    try:
        write_files(files)
    except OSError as error:
        return [b"exit", b"1", f"{error.strerror}\n".encode()]
    return [b"exit", b"0", b""]
