"""A limit of CPU time for each receipt that `verify` judges again. Passing it fails the check, and gives no verdict.

A stranger's plan can name verifier version 1, which matches patterns with no bound, and a pattern that never ends.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Line

SECONDS = 10
SECONDS_PER_MEGABYTE = 10


class OutOfTime(BaseException):
    """Not an Exception, so that no parser of damaged files takes it for one."""


@contextmanager
def bounded(plan: Plan) -> Iterator[Callable[[Line, int], None]]:
    """Gives a call that starts the clock afresh for a line, given the size of the other lines that it rests on.

    Code that the reader handed over may take as long as it likes. Only the main thread can get the signal.
    """
    if plan.header.own_verifiers or threading.current_thread() is not threading.main_thread():
        yield lambda line, size: None
        return
    current: Line
    allowed: float

    def start(line: Line, size: int) -> None:
        nonlocal current, allowed
        current, allowed = line, SECONDS + SECONDS_PER_MEGABYTE * (len(line.stored) + size) / 1e6
        signal.setitimer(signal.ITIMER_VIRTUAL, allowed)

    def stop(*_: object) -> None:
        raise OutOfTime(f"{current.place} kept its verifier busy for {allowed:.0f} seconds, and was given up.")

    signal.signal(signal.SIGVTALRM, stop)
    try:
        yield start
    except OutOfTime as error:
        raise EvidenceError(str(error)) from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
