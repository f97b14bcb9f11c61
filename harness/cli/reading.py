"""JOINED:
The commands that read a run. Imports wait until a command needs them, so that `--help` is quick.

The report: its command, and its part in `run`. Imports wait until they are needed, so that `--help` is quick.
"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from studyseal.harness.cli import terminal
from studyseal.harness.cli.options import AsJson, Run, Signers, Verifiers
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.report import REPORT

if TYPE_CHECKING:
    from studyseal.harness.verify.checks import Verification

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
    from studyseal.harness.evidence.plan import read_header
    from studyseal.harness.report.text import table_lines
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
    from studyseal.analysis.compute import Table, to_csv
    from studyseal.harness.plugins.terminal import plain_lines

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
    from studyseal.harness.evidence.unsealed import with_whole_errors
    from studyseal.harness.report.text import episode_lines, episode_to_show

    folder = RunFolder.readable(run)
    if repro:
        from studyseal.harness.kinds.determinism.repro import repro_script

        text = repro_script(folder, episode)
        if as_json:
            terminal.show_json({"script": text})
        else:
            terminal.show_data(text)
        return
    found = episode_to_show(folder, episode)
    if as_json:
        terminal.show_json({"record": found.record, "receipt": found.attempt.model_dump()})
    else:
        terminal.show(*episode_lines(replace(found, attempt=with_whole_errors(folder, found.attempt))))


def schema(as_json: AsJson = False) -> None:
    """Print the JSON Schema of a record."""
    from studyseal.harness.verify.paths import schema_text

    terminal.show_data(schema_text())


def report(
    run: Run,
    out: Annotated[Path | None, typer.Option(help="The page's file. By default, report.html in the run.")] = None,
    charts: Annotated[Path | None, typer.Option(help="Also write each chart to this folder, as SVG and PDF.")] = None,
    verifiers: Verifiers = None,
    signers: Signers = None,
    as_json: AsJson = False,
) -> None:
    """Verify a run and write its report: one offline page of findings, tables, charts and episodes."""
    from studyseal.harness.cli.places import held
    from studyseal.harness.plugins.findings import caution_of
    from studyseal.harness.report.write import check_targets, export_charts, write_page
    from studyseal.harness.verify.run import verify_run

    folder = RunFolder.existing(run)
    check_targets(folder, target := out or folder / REPORT, charts)
    content, page = write_page(folder, target, verify_run(folder, held(verifiers, signers)))
    files, verified = export_charts(content, charts) if charts else [], content.verified
    unverified = verified.standing in ("failed", "unchecked")
    if as_json:
        facts = {"standing": verified.standing, "problem": verified.problem, "left_out": page.left_out}
        terminal.show_json({"report": target, "bytes": len(page.html), "charts": files, **facts})
    else:
        lines = [f"Wrote {path}" for path in (target, *files)] + ["The run has no chart."] * bool(charts and not files)
        lines += [caution_of(content), verified.problem or ""][: 1 + unverified]
        terminal.show(*filter(None, lines), *(f"Left out: {line}" for line in page.left_out))
    raise typer.Exit(unverified)


def after_run(folder: RunFolder, verification: "Verification") -> Path | None:
    """The evidence is sealed by now, so nothing that goes wrong with a derived page may hide the results."""
    from studyseal.harness.report.write import write_page

    try:
        write_page(folder, folder / REPORT, verification)
    except Exception as error:
        terminal.note(
            f"{folder / REPORT} was not written: {error}. The run is whole, and `studyseal report` tries again."
        )
        return None
    return folder / REPORT
