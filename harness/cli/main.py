"""The entry point: the list of commands, and the exit code for each kind of failure."""

import gc
import io
import signal
import sys
from types import FrameType
from typing import Annotated

import typer

from studyseal.adapters.errors import EngineError, ModelError
from studyseal.harness.cli import comparing, reading, running, sharing
from studyseal.harness.cli.terminal import note
from studyseal.harness.errors import EvidenceError, InputError, RunStoppedError
from studyseal.harness.sandbox.errors import SandboxUnavailableError

app = typer.Typer(
    help="Reproducible LLM studies that leave evidence anyone can check.",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks can print local variables, which hold keys.
    pretty_exceptions_enable=False,
)
for command in (
    *(running.run, running.plan, running.prepare, running.doctor, running.selftest, running.admit),
    *(reading.verify, reading.tables, reading.query, reading.show, reading.report, reading.schema),
    *(comparing.compare, comparing.replicate, sharing.rescore, sharing.sign, sharing.publish, sharing.gate),
):
    app.command()(command)


def _version(asked: bool) -> None:
    if asked:
        from studyseal.harness.release import revision

        print(revision())
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, help="Print the version and source digest.")
    ] = False,
) -> None: ...


class Stopped(SystemExit):
    """A SystemExit, because asyncio lets that through from wherever it is raised and still runs each task's cleanup."""


def _stop(number: int, _: FrameType | None) -> None:
    """In an event loop, between two of its steps: raised elsewhere, it can be swallowed or turned into an error."""
    stopped = Stopped(f"Stopped by {signal.Signals(number).name}.")
    try:
        loop = sys.modules["asyncio"].get_running_loop()
    except (KeyError, AttributeError, RuntimeError):
        raise stopped from None

    def now(*_: object) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)
        step.cancel()
        raise stopped

    step = loop.call_soon_threadsafe(now)
    # A download or a conversion keeps the loop from its next step.
    signal.signal(signal.SIGALRM, now)
    signal.setitimer(signal.ITIMER_REAL, 1)


def main() -> None:
    # At the default, what requests in flight hold counts as old, and the whole heap is searched over and over.
    gc.set_threshold(10_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app()
    except (InputError, ModelError) as error:
        note(str(error))
        sys.exit(2)
    except (RunStoppedError, EvidenceError, EngineError, SandboxUnavailableError) as error:
        note(str(error))
        sys.exit(1)
    except MemoryError:
        note("There is not enough memory. Free some or raise `ulimit -v`, and run the same command again.")
        sys.exit(1)
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        note(f"{place}{error.strerror or error}. Fix that, and run the same command again.")
        sys.exit(1)
