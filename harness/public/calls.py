"""What a call to the API needs of the process that makes it: settings, an event loop, and a clean way to stop.

That process may be a notebook's kernel, which lives on. So whatever a call changes is put back when it ends.
"""

import gc
import os
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, TypeVar

from studyseal.adapters.errors import StudysealError
from studyseal.arguments import StrPath, as_path
from studyseal.harness.errors import InputError, ResourceError
from studyseal.harness.plugins.terminal import inert

T = TypeVar("T")
# At Python's default of 700, what requests in flight hold counts as old, and the whole heap is searched over and over.
GC_THRESHOLD = 10_000
# The variables that `files.configure` sets.
CACHE_VARIABLES = ("STUDYSEAL_CACHE", "STUDYSEAL_OFFLINE", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY")
# How long a signal waits for the event loop to finish its current step.
STEP_SECONDS = 1


class _SharedSetting:
    """A setting of the whole process. The first call that needs it applies it, and the last to end undoes it."""

    def __init__(self, apply: Callable[..., None]) -> None:
        self._apply, self._undo = apply, ExitStack()
        self._lock, self._users = threading.Lock(), 0
        self._values: tuple[object, ...] = ()

    @contextmanager
    def __call__(self, *values: object) -> Iterator[None]:
        with self._lock:
            if not self._users:
                self._apply(self._undo, *values)
                self._values = values
            elif values != self._values:
                raise InputError(
                    "Another thread is in a call with a different `cache` or `offline`, and these hold for the whole "
                    "process. Give both calls the same, or wait for the other to end."
                )
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._undo.close()


@_SharedSetting
def _rarer_garbage_collection(undo: ExitStack) -> None:
    undo.callback(gc.set_threshold, *gc.get_threshold())
    # A threshold of 0 means that the caller has turned collection off.
    if 0 < gc.get_threshold()[0] < GC_THRESHOLD:
        gc.set_threshold(GC_THRESHOLD)


@contextmanager
def api_call() -> Iterator[None]:
    """Decorates each function of the API, so that its failures are StudysealErrors whose text is safe to print."""
    try:
        with _rarer_garbage_collection():
            yield
    except StudysealError as error:
        error.args = tuple(inert(part) if isinstance(part, str) else part for part in error.args)
        raise
    except MemoryError as error:
        advice = "Free some or raise `ulimit -v`, and run the same command again."
        raise ResourceError(f"There is not enough memory. {advice}") from error
    except BrokenPipeError:
        # Whoever read the output has stopped, as `head` does, and wants no message.
        raise
    except OSError as error:
        cause = f"{error.filename}: {error.strerror or error}" if error.filename else error.strerror or error
        raise ResourceError(inert(f"{cause}. Fix that, and run the same command again.")) from error


@_SharedSetting
def cache_settings(undo: ExitStack, cache: StrPath | None, offline: bool) -> None:
    """Where downloads are kept, and whether any may be made. These are variables, so that engines inherit them."""
    from studyseal.adapters.files import configure

    if offline:
        # The Hub's client reads its variable only once, when it is imported.
        from huggingface_hub import constants

        undo.callback(setattr, constants, "HF_HUB_OFFLINE", constants.HF_HUB_OFFLINE)
        constants.HF_HUB_OFFLINE = True
    for name in CACHE_VARIABLES if cache or offline else ():
        if name in os.environ:
            undo.callback(os.environ.update, {name: os.environ[name]})
        else:
            undo.callback(os.environ.pop, name, None)
    configure(as_path(cache) if cache else None, offline=offline)


def run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, but also where an event loop is already running, as in a notebook.

    That loop waits, as it does for any slow function. A second thread would avoid setting it aside, but only the main
    thread gets signals, so an interrupt could not stop a download there.
    """
    import asyncio

    with ExitStack() as stack:
        if outer := asyncio._get_running_loop():
            if task := asyncio.current_task():
                asyncio._leave_task(outer, task)
                stack.callback(asyncio._enter_task, outer, task)
            asyncio._set_running_loop(None)
            stack.callback(asyncio._set_running_loop, outer)
        for number in (signal.SIGINT, signal.SIGTERM):
            if threading.current_thread() is threading.main_thread() and callable(handler := signal.getsignal(number)):
                stack.callback(signal.signal, number, handler)
                signal.signal(number, _between_steps(handler, stack))
        # With a factory, the runner leaves alone the loop that `asyncio.get_event_loop` returns.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(coroutine)


def _between_steps(handler: Callable[..., object], undo: ExitStack) -> Callable[[int, FrameType | None], None]:
    """A signal handler that calls `handler` between two steps of the event loop.

    From there, KeyboardInterrupt and SystemExit end the loop, and each task still cleans up. Raised in the middle of a
    step, they can be swallowed, or be taken for the failure of an episode.
    """
    import asyncio

    def on_signal(number: int, frame: FrameType | None) -> None:
        def stop(*_: object) -> None:
            signal.setitimer(signal.ITIMER_REAL, 0)
            if step:
                step.cancel()
            handler(number, frame)
            # In a cell with `await`, Jupyter's handler only sends word to its own loop, which is waiting for this one.
            if number == signal.SIGINT:
                raise KeyboardInterrupt

        loop = asyncio._get_running_loop()
        step = loop.call_soon_threadsafe(stop) if loop else None
        if step is None:
            stop()
        else:
            # A download or a conversion can keep the loop from its next step for minutes.
            undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, stop) or signal.SIG_DFL)
            undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
            signal.setitimer(signal.ITIMER_REAL, STEP_SECONDS)

    return on_signal
