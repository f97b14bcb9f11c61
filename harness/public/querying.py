"""`open_runs`, `tables` and `query`: a run's numbers, as polars frames or as text."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, overload

import duckdb

from studyseal import analysis
from studyseal.analysis.compute import Table, TableError, compute_tables, to_csv
from studyseal.analysis.database import attachment_in
from studyseal.calls import Repeated, StrPath, api_call, as_path, as_text, listed, note, on_disk, verify_options
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.plugins.terminal import inert, plain_lines
from studyseal.results import Result, Text

if TYPE_CHECKING:
    import polars

OLDER_VERIFIER = (
    "An older verifier judged this run. `studyseal verify` says whether the newest would change these tables."
)


@dataclass(frozen=True, repr=False)
class Tables(Result):
    """The tables of one run or attachment."""

    _tables: Sequence[Table]

    @property
    def names(self) -> list[str]:
        return [table.name for table in self._tables]

    def table(self, name: str) -> "polars.DataFrame":
        """The table with this name, with the same columns as its sealed CSV file."""
        if name not in self.names:
            raise InputError(inert(f"There is no table {name}. The tables are: {', '.join(self.names)}."))
        return _frame(self._tables[self.names.index(name)])

    def _lines(self) -> list[str]:
        from studyseal.harness.report.text import table_lines

        return [line for table in self._tables for line in table_lines(table)]

    def _json(self) -> object:
        return {t.name: {"partial": t.partial, "custom": t.custom, "rows": t.dicts()} for t in self._tables}

    def _summary(self) -> str:
        return ", ".join(self.names)


@dataclass(frozen=True, repr=False)
class Rows(Result):
    """The rows that a query gave."""

    _table: Table

    @property
    def frame(self) -> "polars.DataFrame":
        return _frame(self._table)

    @property
    def csv(self) -> Text:
        """As CSV, in which no cell is a formula to a spreadsheet."""
        return Text(to_csv(self._table))

    def _lines(self) -> list[str]:
        return plain_lines(self._table.columns, self._table.rows)

    def _json(self) -> object:
        return self._table.dicts()

    def _summary(self) -> str:
        return f"{len(self._table.rows)} row(s) of {', '.join(self._table.columns)}"


class Runs(analysis.Runs):
    """Run folders that are open for queries. A wrong query or name raises InputError, as in the rest of the API."""

    def sql(self, query: str, parameters: object = None) -> "polars.DataFrame":
        with api_call(), _as_input_error():
            return super().sql(as_text(query), parameters)

    def table(self, name: str) -> "polars.DataFrame":
        with api_call(), _as_input_error():
            try:
                return super().table(name)
            except TableError as error:
                raise EvidenceError(str(error)) from error


@api_call()
def open_runs(*folders: StrPath) -> Runs:
    """Open run folders, sealed or not, as DuckDB views such as `episodes`, `records` and `exchanges`.

    The result's `sql(query)`, `view(name)` and `table(name)` give polars frames. Only `verify` checks a run.
    """
    with _as_input_error():
        return Runs(**vars(analysis.open_runs(*(RunFolder.readable(as_path(folder)).root for folder in folders))))


@overload
def tables(runs: Repeated, *, format: Literal["text"] = "text", verifier: Repeated = None) -> Tables: ...
@overload
def tables(runs: Repeated, *, format: Literal["latex"], verifier: Repeated = None) -> Text: ...
@api_call()
def tables(
    runs: Repeated,
    *,
    format: Literal["text", "latex"] = "text",
    table: Repeated = None,
    bare: bool = False,
    verifier: Repeated = None,
) -> Tables | Text:
    """Compute the tables of a run or an attachment, at a path or an hf:// address, from its records.

    Those of an unsealed run are marked partial. With `format="latex"`, the result is booktabs tables as text.
    Their captions say "Not verified" unless `verifier` names the file of each own verifier that the run has.
    """
    from studyseal.harness.evidence.plan import read_header
    from studyseal.harness.verifiers.versions import NEWEST

    if format not in ("text", "latex"):
        raise InputError(f"--format takes text or latex, not {format!r}.")
    [run] = listed(runs)
    with on_disk(run) as path:
        if attachment_in(path):
            from studyseal.harness.verify.attachment import readable_attachment

            folder = readable_attachment(path)
        else:
            folder = RunFolder.readable(path)
            if set(read_header(folder).verifiers.values()) - {NEWEST.version}:
                note(OLDER_VERIFIER)

        def computed() -> list[Table]:
            try:
                return compute_tables(path, partial=not folder.sealed)
            except TableError as error:
                raise EvidenceError(str(error)) from error

        if format == "latex":
            from studyseal.harness.report.latex import sealed_latex

            return Text(sealed_latex(folder, computed, verify_options(verifier)))
        return Tables(computed())


@api_call()
def query(runs: Repeated, sql: str) -> Rows:
    """Run a DuckDB query over the views of one run folder, or of a list of them. `SHOW TABLES` lists the views."""
    opened = open_runs(*listed(runs))
    with _as_input_error():
        result = opened.connection.sql(as_text(sql))
        if result is None:
            raise InputError("That SQL gives no rows to print. Write a query, such as: SELECT * FROM records")
        # A projection gives columns that share a name different ones.
        result = result.project("*")
        table = Table("query", tuple(result.columns), tuple(result.fetchall()))
    if opened.partial:
        note("PARTIAL: a run is not sealed.")
    return Rows(table)


@contextmanager
def _as_input_error() -> Iterator[None]:
    try:
        yield
    except (ValueError, duckdb.Error) as error:
        raise InputError(str(error)) from error


def _frame(table: Table) -> "polars.DataFrame":
    import polars

    return polars.DataFrame(list(table.rows), schema=list(table.columns), orient="row", infer_schema_length=None)
