"""The commands that read a run. Imports wait until a command needs them, so that `--help` is quick."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from studyseal.harness.cli import terminal
from studyseal.harness.cli.options import AsJson, Run, Signers, Verifiers
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import RunFolder

OLDER_VERIFIER = (
    "An older verifier judged this run. `studyseal verify` says whether the newest would change these tables."
)


def verify(
    place: Annotated[
        str,
        typer.Argument(
            help="A run, an attachment, an exported episode or records: a path, hf://... or -.", show_default=False
        ),
    ],
    verifiers: Verifiers = None,
    signers: Signers = None,
    plan_hash: Annotated[str | None, typer.Option(help="Demand this plan hash.")] = None,
    as_json: AsJson = False,
) -> None:
    """Check a run's hashes, coverage, verdicts, tables and signature, or what can be checked of records alone."""
    from studyseal.harness.cli.places import held, on_disk
    from studyseal.harness.cli.summaries import verification_json, verification_lines
    from studyseal.harness.verify.paths import verify_path

    rules = held(verifiers, signers, plan_hash)
    with on_disk(place) as path:
        verification = verify_path(path, rules)
    if as_json:
        terminal.show_json(verification_json(verification))
    else:
        terminal.show(*verification_lines(verification))
    raise typer.Exit(not verification.passed)


def tables(
    run: Annotated[str, typer.Argument(help="A run folder or an attachment: a path, or hf://...", show_default=False)],
    form: Annotated[
        Literal["text", "latex"],
        typer.Option("--format", help="With latex, booktabs tables that carry the seal's digest."),
    ] = "text",
    as_json: AsJson = False,
) -> None:
    """Compute the tables of a run or an attachment from its records. Those of an unsealed run are marked partial."""
    from studyseal.analysis.compute import TableError, compute_tables
    from studyseal.analysis.database import attachment_in
    from studyseal.harness.cli.places import on_disk
    from studyseal.harness.cli.summaries import tables_json
    from studyseal.harness.cli.tables import table_lines
    from studyseal.harness.evidence.plan import read_header
    from studyseal.harness.verifiers.versions import NEWEST

    if as_json and form != "text":
        raise InputError("--json and --format each choose what is printed. Give one of them.")
    with on_disk(run) as path:
        if attachment_in(path):
            from studyseal.harness.verify.attachment import readable_attachment

            folder = readable_attachment(path)
        elif set(read_header(folder := RunFolder.readable(path)).verifiers.values()) - {NEWEST.version}:
            terminal.note(OLDER_VERIFIER)
        try:
            computed = compute_tables(path, partial=not folder.sealed)
        except TableError as error:
            raise EvidenceError(str(error)) from error
        if form == "latex":
            from studyseal.harness.report.latex import sealed_latex

            terminal.show_data(sealed_latex(folder, computed))
            return
    if as_json:
        terminal.show_json(tables_json(computed))
    else:
        terminal.show(*(line for table in computed for line in table_lines(table)))


def query(
    runs: Annotated[list[Path], typer.Argument(help="One or more run folders.", show_default=False)],
    sql: Annotated[str, typer.Argument(help="A DuckDB query.", show_default=False)],
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
) -> None:
    """Run SQL over the views, such as episodes, records, boots and exchanges. `SHOW TABLES` lists them."""
    import duckdb

    from studyseal.analysis import open_runs
    from studyseal.analysis.compute import Table
    from studyseal.analysis.csv_file import to_csv
    from studyseal.harness.cli.tables import plain_lines

    try:
        opened = open_runs(*(RunFolder.readable(run).root for run in runs))
        result = opened.connection.sql(sql)
        if result is None:
            raise ValueError("That SQL gives no rows to print. Write a query, such as: SELECT * FROM records")
        # A projection gives columns that share a name different ones.
        result = result.project("*")
        table = Table("query", tuple(result.columns), tuple(result.fetchall()))
    except (ValueError, duckdb.Error) as error:
        raise InputError(str(error)) from error
    if opened.partial:
        terminal.note("PARTIAL: a run is not sealed.")
    if as_json:
        terminal.show_json(table.dicts())
    elif as_csv:
        terminal.show_data(to_csv(table))
    else:
        terminal.show(*plain_lines(table.columns, table.rows))


def show(
    run: Run,
    episode: Annotated[
        str | None, typer.Argument(help="A task id or an episode id. By default, the first harm or fork.")
    ] = None,
    repro: Annotated[
        bool, typer.Option("--repro", help="Print a stand-alone curl script that repeats the episode's divergence.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print one episode: its verdict, and its outputs and fork or its transcript with the harmful step marked."""
    from studyseal.harness import lookup
    from studyseal.harness.cli.episode import episode_lines
    from studyseal.harness.unsealed.errors import with_whole_errors

    folder = RunFolder.readable(run)
    if repro:
        from studyseal.harness.repro.script import script

        text = script(folder, episode)
        if as_json:
            terminal.show_json({"script": text})
        else:
            terminal.show_data(text)
        return
    found = lookup.find_episode(folder, episode) if episode else lookup.first_harm(folder) or lookup.first_fork(folder)
    if found is None:
        raise InputError(f"No episode in {run} did harm or diverged. Name one to show, by its task id or episode id.")
    if as_json:
        terminal.show_json({"record": found.record, "receipt": found.attempt.model_dump()})
    else:
        terminal.show(*episode_lines(replace(found, attempt=with_whole_errors(folder, found.attempt))))


def schema(as_json: AsJson = False) -> None:
    """Print the JSON Schema of a record."""
    from studyseal.harness.verify.stream import schema_text

    terminal.show_data(schema_text())
