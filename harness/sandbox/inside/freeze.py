"""Holds all of a program's processes still for a snapshot, with SIGSTOP, in a way that they hardly notice.

A shell with job control gives up on a child that it sees stopped. So a parent is stopped before its children, and goes
on after them. A held system call is interrupted by the signal, and the kernel makes it again afterwards.
"""

import os
import time

from studyseal.harness.sandbox.inside.processes import Process, list_processes
from studyseal.harness.sandbox.inside.watch import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal

# Stopped, or ended. See proc_pid_stat(5).
STILL = (b"T", b"t", b"Z", b"X")
BLOCKED = b"D"
PAUSE_SECONDS = 0.0005
# A child can keep waking its parent. After this many rounds, children no longer wait for their parents.
ORDERLY_ROUNDS = 1000


def freeze(frozen: list[int]) -> None:
    """Stop every process, and add each to `frozen`. One that the program has stopped itself is left as it is."""
    signalled: set[int] = set()
    settled, rounds = None, 0
    while True:
        processes = list_processes()
        in_vfork = {process.parent for process in processes if not process.has_run_exec}
        awake = {each.pid: each for each in processes if not _is_still(each, signalled, each.pid in in_vfork)}
        if not awake:
            # A process may have started another between the listing and its own stop. A second list shows that.
            if settled == (settled := [process.pid for process in processes]):
                return
            continue
        for process in awake.values():
            if process.parent not in awake or rounds > ORDERLY_ROUNDS:
                frozen += [] if process.pid in frozen else [process.pid]
                # A signal to the process may be left with a thread that is in vfork, while the others run on.
                for thread in process.states:
                    libc.tgkill(process.pid, thread, signal.SIGSTOP)
                signalled.update(process.states)
        settled, rounds = None, rounds + 1
        time.sleep(PAUSE_SECONDS)


def thaw(frozen: list[int]) -> None:
    for pid in reversed(frozen):
        try:  # noqa: SIM105
            os.kill(pid, signal.SIGCONT)
        except ProcessLookupError:
            pass


def _is_still(process: Process, signalled: set[int], may_be_in_vfork: bool) -> bool:
    """A thread in vfork is blocked until its child runs a program. It cannot stop before, and does so right after."""
    return all(
        state in STILL or (state == BLOCKED and may_be_in_vfork and thread in signalled)
        for thread, state in process.states.items()
    )
