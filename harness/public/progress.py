"""Shows progress: as a bar in a terminal or a notebook, and in a log as dated lines that get rarer with time."""

import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from importlib import import_module
from typing import Any

from studyseal.calls import note

# Drawing the bar takes longer than a short episode does.
REDRAW_SECONDS = 0.05
# A log gets a line after each twentieth of the time so far, but within these bounds.
SHORTEST_LOG_GAP, LONGEST_LOG_GAP = 10, 600


class Progress:
    """Takes a run's notices and its count of finished episodes. This class shows nothing, and its subclasses draw."""

    def __init__(self, unit: str = "episodes") -> None:
        self._unit = unit
        # The time and the count when the bar first appeared, and when it was last drawn.
        self._start: tuple[float, int] | None = None
        self._drawn = (0.0, 0)

    def say(self, text: str) -> None:
        """Notices come between boots. The bar ends, so that the estimate leaves out downloads and engine starts."""
        self.close()
        self._note(text)

    def progress(self, done: int, planned: int) -> None:
        now = time.monotonic()
        barely_moved = now - self._drawn[0] < REDRAW_SECONDS and done - self._drawn[1] < planned / 100
        if barely_moved and self._start and done < planned:
            return
        self._drawn = now, done
        began, done_then = self._start = self._start or self._drawn
        seconds = (now - began) / (done - done_then) * (planned - done) if done > done_then else None
        self._draw(done, planned, f"{'-:--:--' if seconds is None else timedelta(seconds=round(seconds))} remaining")

    def close(self) -> None:
        self._start = None

    def _note(self, text: str) -> None: ...

    def _draw(self, done: int, planned: int, remaining: str) -> None: ...


class _TerminalBar(Progress):
    _bar: Any = None
    _note = staticmethod(note)

    def _draw(self, done: int, planned: int, remaining: str) -> None:
        if self._bar is None:
            from rich import console, progress

            columns = (self._unit, progress.BarColumn(), progress.MofNCompleteColumn(), "{task.description}")
            self._bar = progress.Progress(*columns, console=console.Console(stderr=True), auto_refresh=False)
            self._bar.add_task("", total=planned)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, description=remaining, refresh=True)

    def close(self) -> None:
        super().close()
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


class _NotebookBar(Progress):
    """An HTML progress element, which needs no widget extension and is still there in a saved notebook."""

    _output: Any = None
    _note = staticmethod(note)

    def _draw(self, done: int, planned: int, remaining: str) -> None:
        text = f"{done}/{planned} {self._unit}, {remaining}"
        shown = {"text/plain": text, "text/html": f'<progress value="{done}" max="{planned}"></progress> {text}'}
        if self._output is None or self._start == self._drawn:
            self._output = sys.modules["IPython"].display.display(shown, raw=True, display_id=True)
        else:
            self._output.update(shown, raw=True)


class _LogLines(Progress):
    _printed, _finished = 0.0, False
    _done_at_first: int | None = None

    def _note(self, text: str) -> None:
        note(f"{datetime.now().astimezone():%Y-%m-%d %H:%M:%S}  {text}")

    def _draw(self, done: int, planned: int, remaining: str) -> None:
        (began, _), now = self._start or self._drawn, time.monotonic()
        done_then = self._done_at_first = done if self._done_at_first is None else self._done_at_first
        gap = min(max((now - began) / 20, SHORTEST_LOG_GAP), LONGEST_LOG_GAP)
        if done > done_then and not self._finished and (done == planned or now - self._printed >= gap):
            self._printed, self._finished = now, done == planned
            self._note(f"{done}/{planned} {self._unit}, {remaining}")


@contextmanager
def showing_progress(wanted: bool, unit: str = "episodes") -> Iterator[Progress]:
    """The display that suits where this process runs, or one that shows nothing if none is `wanted`."""
    from rich.console import Console

    console = Console(stderr=True)
    display = _NotebookBar if console.is_jupyter else _TerminalBar if console.is_terminal else _LogLines
    if console.is_jupyter:
        # The Hub's client imports this, and it warns that there are no widgets, which nothing here needs.
        with warnings.catch_warnings(action="ignore"):
            import_module("tqdm.auto")
    with ExitStack() as stack:
        if not wanted and sys.stderr.isatty():
            from huggingface_hub.utils.tqdm import disable_progress_bars

            stack.enter_context(disable_progress_bars())
        progress = display(unit) if wanted else Progress()
        stack.callback(progress.close)
        yield progress
