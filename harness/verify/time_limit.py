"""A limit on the CPU time that a verifier may spend on one stored attempt. Passing it fails the check.

A stranger's plan can name version 1 of the verifiers, which matches regular expressions with no bound, and hold one
that never finishes. Only a signal can interrupt a match, and Python handles signals only in its main thread.
"""

import functools
import io
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ParamSpec, TypeVar, cast

from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.verifiers.verdicts import OwnCode

P = ParamSpec("P")
T = TypeVar("T")
# Starts the clock afresh for a receipt, given the bytes of the other receipts that its verdict rests on.
StartClock = Callable[[Line, int], None]

SECONDS = 10
SECONDS_PER_MEGABYTE = 10


class _OutOfTime(BaseException):
    """Not an Exception, so that no parser of damaged files takes it for one."""


@contextmanager
def time_limit(*, has_own_verifier: bool) -> Iterator[StartClock]:
    """Raises EvidenceError once a receipt has had its time. Use it within a function that is `in_a_main_thread`.

    A researcher's own verifier, which the reader chose to hand over, may take as long as it likes.
    """
    if has_own_verifier:
        yield lambda line, cited_bytes: None
        return
    seconds = float(os.environ.get("STUDYSEAL_VERIFIER_SECONDS") or SECONDS)
    current: Line
    allowed: float
    started: float

    def start(line: Line, cited_bytes: int) -> None:
        nonlocal current, allowed, started
        current, started = line, time.thread_time()
        allowed = seconds + SECONDS_PER_MEGABYTE * (len(line.stored) + cited_bytes) / 1e6
        signal.setitimer(signal.ITIMER_VIRTUAL, allowed)

    def stop(*_: object) -> None:
        # The timer also counts the time of the caller's other threads.
        if (left := started + allowed - time.thread_time()) <= 0:
            raise _OutOfTime(f"{current.place} kept its verifier busy for {allowed:.0f} seconds, and was given up.")
        signal.setitimer(signal.ITIMER_VIRTUAL, left)

    callers_timer = signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    callers_handler = signal.signal(signal.SIGVTALRM, stop)
    try:
        yield start
    except _OutOfTime as error:
        raise EvidenceError(str(error)) from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, callers_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, *callers_timer)


def in_a_main_thread(function: Callable[P, T]) -> Callable[P, T]:
    """When the function is called from any other thread, it runs in a child process, where the limit can hold."""

    @functools.wraps(function)
    def called(*arguments: P.args, **keywords: P.kwargs) -> T:
        # A handler that was installed from C reads as None, and could not be put back.
        if threading.current_thread() is threading.main_thread() and signal.getsignal(signal.SIGVTALRM) is not None:
            return function(*arguments, **keywords)
        return cast(T, _call_in_child(functools.partial(called, *arguments, **keywords)))

    return called


def _call_in_child(call: Callable[[], object]) -> object:
    pickler = pickle.Pickler(sent := io.BytesIO())
    # Once it has been loaded, a verifier's file holds a module, which cannot be pickled.
    pickler.dispatch_table = {OwnCode: lambda code: (OwnCode, (code.path, code.source))}
    pickler.dump(call)
    # The child finds the same plug-ins. -P keeps the current folder, which may be a stranger's, off its import path.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    command = [sys.executable, "-P", "-m", __name__]
    child = subprocess.run(command, input=sent.getvalue(), stdout=subprocess.PIPE, env=environment, check=False)
    if child.returncode:
        raise EvidenceError(f"The process that checks the evidence ended early, with the status {child.returncode}.")
    if isinstance(answer := pickle.loads(child.stdout), Exception):
        raise answer
    return answer


def _child() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGVTALRM})
    with os.fdopen(os.dup(1), "wb") as answer:
        # Whatever a plug-in prints goes to standard error.
        os.dup2(2, 1)
        try:
            answer.write(pickle.dumps(pickle.load(sys.stdin.buffer)()))
        except Exception as error:
            answer.write(pickle.dumps(error))


if __name__ == "__main__":
    _child()
