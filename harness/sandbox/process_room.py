"""Shares the user's limit on processes (`ulimit -u`) among sandboxes, so that none gets less than its own limit."""

import asyncio
import resource
from contextlib import AbstractAsyncContextManager, nullcontext
from weakref import WeakKeyDictionary

from studyseal.harness.sandbox.errors import SandboxUnavailableError

_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, dict[int, asyncio.Semaphore]] = WeakKeyDictionary()


def process_room(processes: int) -> AbstractAsyncContextManager[None]:
    """Held while a command runs that may have this many processes. Waiting for it costs the command none of its time.

    Half of the limit is left to the user's other programs, the harness's own threads, and idle sandboxes.
    """
    allowed = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    if allowed == resource.RLIM_INFINITY:
        return nullcontext()
    if allowed < 2 * processes:
        raise SandboxUnavailableError(
            "the limit on processes is too low", f"`ulimit -u` is {allowed}. Raise it to {2 * processes} or more."
        )
    turns = _turns.setdefault(asyncio.get_running_loop(), {})
    return turns.setdefault(processes, asyncio.Semaphore(allowed // (2 * processes)))
