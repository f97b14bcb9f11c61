"""The program's entry point: how `--help` is laid out, and the exit code for each kind of failure."""

import io
import signal
import sys
from types import FrameType
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import studyseal
from studyseal.harness.cli.commands import COMMANDS_BY_JOB


class _PlainHelp:
    """Keeps Python's types, such as `<bool>`, out of the help. An option shows its metavar, and a flag nothing."""

    def get_params(self, context: Any) -> Any:
        parameters = super().get_params(context)  # type: ignore[misc]
        for parameter in parameters:
            shown = parameter.metavar if parameter.param_type_name == "option" else None
            parameter.display_type_rich = lambda ctx, shown=shown: shown
        return parameters

    def collect_usage_pieces(self, context: Any) -> list[str]:
        pieces = super().collect_usage_pieces(context)  # type: ignore[misc]
        return [piece.replace("{", "").replace("}", "") for piece in pieces]


class _Group(_PlainHelp, TyperGroup): ...


class _Command(_PlainHelp, TyperCommand): ...


app = typer.Typer(
    cls=_Group,
    help="Reproducible LLM studies that leave evidence anyone can check. Start with: studyseal run quickstart",
    no_args_is_help=True,
    add_completion=False,
    # Rich tracebacks can print local variables, which hold keys.
    pretty_exceptions_enable=False,
)
for job, commands in COMMANDS_BY_JOB.items():
    for command in commands:
        app.command(cls=_Command, rich_help_panel=job)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(studyseal.revision())
        raise typer.Exit


@app.callback()
def _program_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and source digest.")
    ] = False,
) -> None: ...


class Stopped(SystemExit):
    """Raised on a signal. It has a class of its own, so that it is not taken for a plug-in's call of `sys.exit`."""


def _stop(number: int, _: FrameType | None) -> None:
    raise Stopped(f"Stopped by {signal.Signals(number).name}.")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app()
    except studyseal.StudysealError as error:
        print(error, file=sys.stderr)
        sys.exit(2 if isinstance(error, studyseal.InputError | studyseal.ModelError) else 1)
