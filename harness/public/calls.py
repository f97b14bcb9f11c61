"""What the calls to the API share: reading their arguments, settings of the process, an event loop, and a clean stop.

Errors name each argument by its command-line option. The process may be a notebook's kernel, which lives on. So
whatever a call changes is put back when it ends.
"""

import gc
import math
import os
import re
import reprlib
import signal
import sys
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from numbers import Integral, Real
from pathlib import Path
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from studyseal.adapters.errors import StudysealError
from studyseal.harness.errors import InputError, ResourceError
from studyseal.harness.plugins.terminal import inert
from studyseal.harness.study.files import HUB

if TYPE_CHECKING:
    from studyseal.harness.verify.checks import VerifyOptions


StrPath: TypeAlias = str | os.PathLike[str]
# For an option that may be repeated: one value, or several.
Repeated: TypeAlias = StrPath | Iterable[StrPath] | None
T = TypeVar("T")
# At Python's default of 700, what requests in flight hold counts as old, and the whole heap is searched over and over.
GC_THRESHOLD = 10_000
# The variables that `files.configure` sets.
CACHE_VARIABLES = ("STUDYSEAL_CACHE", "STUDYSEAL_OFFLINE", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY")
# How long a signal waits for the event loop to finish its current step.
STEP_SECONDS = 1


def listed(values: Repeated | int) -> list[str]:
    """The values of an option that may be repeated."""
    if isinstance(values, Iterable) and not isinstance(values, str):
        return list(map(as_text, values))
    return [] if values is None else [as_text(values)]


def as_text(value: object) -> str:
    """An argument as it would be typed on the command line."""
    if not isinstance(value, str | os.PathLike | Real):
        raise InputError(f"A text, a path or a number is needed here, not {reprlib.repr(value)}.")
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def as_path(place: StrPath) -> Path:
    """A path, with `~` expanded, since in Python no shell has done that."""
    if not isinstance(place, str | os.PathLike):
        raise InputError(f"A path is needed here, not {reprlib.repr(place)}.")
    return Path(os.path.expanduser(place))  # noqa: PTH111 (Path.expanduser raises on ~word if no user has that name)


def plain_number(value: Any) -> Any:
    """A number of another library's, such as numpy's, as Python's own. Any other value is left as it is."""
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def check_number(option: str, value: Any, low: int, high: float = math.inf, *, whole: bool = False) -> Any:
    """The value as a plain number, or None. Raises InputError unless it lies between `low` and `high`."""
    value = plain_number(value)
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if value is not None and not (is_number and low <= value <= high):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{option} takes a {'whole number' if whole else 'number'} {bounds}, not {value!r}.")
    return value


@contextmanager
def on_disk(place: StrPath) -> Iterator[Path]:
    """A path as it is, or a temporary copy of what an hf:// address holds."""
    if not as_text(place).startswith(HUB):
        yield as_path(place)
        return
    from studyseal.harness.study import hub

    address = hub.pinned(hub.Address.parse(as_text(place)))
    note(f"Reading {address}")
    if not (files := hub.files_at(address)):
        raise InputError(f"There is nothing at {address}.")
    with hub.laid_out(files) as root:
        yield root / address.path


def verify_options(verifier: Repeated, signers: StrPath | None = None, plan_hash: str | None = None) -> "VerifyOptions":
    """What the reader holds evidence to. A verifier's `:FUNCTION` is left out, since the plan says which one runs."""
    from studyseal.harness.verifiers.verdicts import OwnCode
    from studyseal.harness.verify.checks import VerifyOptions

    if plan_hash is not None and not re.fullmatch(r"[0-9a-f]{64}", plan_hash := as_text(plan_hash).strip().lower()):
        raise InputError("--plan-hash takes all 64 hex digits that `studyseal plan` prints.")
    own = tuple(OwnCode.read(as_path(re.sub(r":\w+$", "", name))) for name in listed(verifier))
    return VerifyOptions(own, None if signers is None else as_path(signers), plan_hash)


def note(text: str) -> None:
    """Writes to standard error, which gets everything but results, so that those can be piped."""
    print(inert(text), file=sys.stderr, flush=True)


def obtain_consent(lines: list[str], *, agreed: bool) -> None:
    """Says what a stranger's plan would run or reach, and raises InputError unless the user agrees to it."""
    if not lines:
        return
    note("\n".join(["", *lines, ""]))
    if agreed:
        return
    if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
        raise InputError(
            "There is no terminal to ask on, so nothing was run. "
            "Read the above, and add --yes (in Python, yes=True) to agree."
        )
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise InputError("Nothing was run.")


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
