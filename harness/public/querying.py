"""`open_runs`, `tables` and `query`: the numbers of one or more runs, as polars frames, as text or as LaTeX."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

import duckdb

from studyseal import analysis
from studyseal.analysis.compute import Table, TableError, compute_tables, to_csv
from studyseal.analysis.database import attachment_in, read_sql
from studyseal.calls import Repeated, StrPath, api_call, as_path, as_text, listed, note, on_disk, verify_options
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.plugins.terminal import filled, inert, plain_lines
from studyseal.harness.study.files import HUB
from studyseal.results import Result, Text

if TYPE_CHECKING:
    import polars

    from studyseal.harness.report.combined import Combined, Source

OLDER_VERIFIER = "An older verifier judged {}. `studyseal verify` says whether the newest would change these tables."


@dataclass(frozen=True, repr=False)
class Tables(Result):
    """The tables of a run or an attachment. Those of several start with the column `run`."""

    _tables: Sequence[Table]
    _combined: "Combined | None" = None

    @property
    def names(self) -> list[str]:
        return [table.name for table in self._tables]

    @property
    def cautions(self) -> list[str]:
        """Where several runs are not comparable in a way that their tables would hide, a sentence each."""
        return list(dict.fromkeys(text for table in self._tables for text in self._cautions_for(table)))

    def table(self, name: str) -> "polars.DataFrame":
        """The table with this name. That of one run has the same columns as its sealed CSV file."""
        _check_names([name], self.names)
        return _frame(self._tables[self.names.index(name)])

    def _cautions_for(self, table: Table) -> list[str]:
        from studyseal.harness.report.combined import control_notes

        return self._combined.cautions_for(table) if self._combined else control_notes(table)

    def _lines(self) -> list[str]:
        from studyseal.harness.report.side_by_side import side_by_side_lines
        from studyseal.harness.report.text import table_lines

        lines_of = side_by_side_lines if self._combined else table_lines
        lines = [line for table in self._tables for line in lines_of(table)]
        if self._combined:
            lines.append("--json has every column.")
        cautions = [line for text in self.cautions for line in filled(text, "  - ", "    ")]
        return [*lines, "Read with care:", *cautions] if cautions else lines

    def _json(self) -> object:
        return {
            table.name: {"partial": table.partial, "custom": table.custom, "rows": table.dicts()}
            | ({"cautions": cautions} if (cautions := self._cautions_for(table)) or self._combined else {})
            for table in self._tables
        }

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
    """Runs that are open for queries. A wrong query or name raises InputError, as in the rest of the API."""

    def sql(self, query: str, parameters: object = None) -> "polars.DataFrame":
        with api_call(), _as_api_errors():
            return super().sql(as_text(query), parameters)

    def table(self, name: str) -> "polars.DataFrame":
        with api_call(), _as_api_errors():
            return super().table(name)


@api_call()
def open_runs(*folders: StrPath) -> Runs:
    """Open runs or attachments, sealed or not, as DuckDB views such as `episodes`, `records` and `challenge`.

    The result's `sql(query)`, `view(name)` and `table(name)` give polars frames. Only `verify` checks a run.
    """
    with _as_api_errors():
        return Runs(**vars(analysis.open_runs(*(_readable(as_path(folder)) for folder in folders))))


@overload
def tables(
    runs: Repeated,
    *,
    format: Literal["text"] = "text",
    table: Repeated = None,
    bare: Literal[False] = False,
    verifier: Repeated = None,
) -> Tables: ...
@overload
def tables(
    runs: Repeated, *, format: Literal["latex"], table: Repeated = None, bare: bool = False, verifier: Repeated = None
) -> Text: ...
@overload
def tables(runs: Repeated, *, table: Repeated = None, bare: Literal[True], verifier: Repeated = None) -> Text: ...
@api_call()
def tables(
    runs: Repeated,
    *,
    format: Literal["text", "latex"] = "text",
    table: Repeated = None,
    bare: bool = False,
    verifier: Repeated = None,
) -> Tables | Text:
    """Compute the tables of runs and attachments from their records. Several are put side by side, and never pooled.

    Args:
        runs: One path or hf:// address, or a list of them. An unsealed run's tables are marked partial.
        format: With "latex", the runs are verified, and the result is their headline tables as text, for booktabs.
        table: The names of the only tables to give.
        bare: Give one table as a LaTeX `tabular` alone, with no float or caption.
        verifier: The file of each own verifier that a run has. Without it, LaTeX says "Not verified".
    """
    from studyseal.harness.report.combined import Source, combine
    from studyseal.harness.verifiers.versions import NEWEST

    if format not in ("text", "latex"):
        raise InputError(f"--format takes text or latex, not {format!r}.")
    if not (places := listed(runs)):
        raise InputError("Name at least one run.")
    names = list(dict.fromkeys(listed(table)))
    with ExitStack() as stack, _as_api_errors():
        paths = [_readable(stack.enter_context(on_disk(place))) for place in places]
        sources = [Source(path, (), place * place.startswith(HUB)) for path, place in zip(paths, places, strict=True)]
        if any(set(source.verifiers.values()) - {NEWEST.version} for source in sources):
            note(OLDER_VERIFIER.format("some of these runs" if len(sources) > 1 else "this run"))
        if len(sources) == 1 and sources[0].mended:
            note(sources[0].mended)
        _check_names(names, [each["name"] for path in paths for each in read_sql(path)["tables"]])
        if bare or format == "latex":
            return Text(_latex(sources, names, verifier, bare=bare))
        sources = [_with_tables(source, names) for source in sources]
        combined = combine(sources) if len(sources) > 1 else None
        return Tables(_named((combined or sources[0]).tables, names), combined)


def _latex(sources: Sequence["Source"], names: Sequence[str], verifier: Repeated, *, bare: bool) -> str:
    """Sealed runs are verified first, since the tables carry their digests. Verifying computes the tables."""
    from studyseal.harness.report import latex
    from studyseal.harness.report.combined import combine
    from studyseal.harness.verify.paths import verify_path

    if bare and len(names) > 1:
        raise InputError("--bare prints one table. Give --table once.")
    options, verified = verify_options(verifier), []
    for source in sources:
        found = verify_path(source.path, options) if RunFolder(source.path).sealed else None
        if found and found.failure:
            raise EvidenceError(f"{source.path} does not verify, so no table may carry its seal. {found.failure}")
        source = replace(source, tables=found.tables if found else (), verification=found)
        verified.append(source if source.tables else _with_tables(source, names))
    combined = combine(verified)
    chosen = _named(combined.tables, names) if names else latex.headline_tables(combined.tables)
    if not bare:
        return latex.floats(combined, chosen)
    if len(chosen) != 1:
        known = ", ".join(table.name for table in combined.tables)
        raise InputError(f"--bare prints one table. Choose it with --table NAME. The tables are: {known}.")
    return latex.bare(combined, chosen[0])


def _readable(path: Path) -> Path:
    """The path of a run or an attachment that is safe to read, even if it is a stranger's."""
    if attachment_in(path):
        from studyseal.harness.verify.attachment import readable_attachment

        return readable_attachment(path).root
    return RunFolder.readable(path).root


def _with_tables(source: "Source", names: Sequence[str]) -> "Source":
    partial = not RunFolder(source.path).sealed
    return replace(source, tables=compute_tables(source.path, partial=partial, only=names or None))


def _named(found: Sequence[Table], names: Sequence[str]) -> Sequence[Table]:
    """The tables with these names, in that order. Without a name, all of them."""
    return [table for name in names for table in found if table.name == name] if names else found


def _check_names(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(inert(f"There is no table {name}. The tables are: {', '.join(dict.fromkeys(known))}."))


@api_call()
def query(runs: Repeated, sql: str) -> Rows:
    """Run a DuckDB query over the views and result tables of runs and attachments. `SHOW TABLES` lists them."""
    opened = open_runs(*listed(runs))
    with _as_api_errors():
        result = opened.relation(as_text(sql))
        if result is None:
            raise InputError("That SQL gives no rows to print. Write a query, such as: SELECT * FROM records")
        # A projection gives columns that share a name different ones.
        result = result.project("*")
        table = Table("query", tuple(result.columns), tuple(result.fetchall()))
    if opened.partial:
        note("PARTIAL: a run is not sealed.")
    return Rows(table)


@contextmanager
def _as_api_errors() -> Iterator[None]:
    try:
        yield
    except TableError as error:
        raise EvidenceError(str(error)) from error
    except (ValueError, duckdb.Error) as error:
        raise InputError(str(error)) from error


def _frame(table: Table) -> "polars.DataFrame":
    import polars

    return polars.DataFrame(list(table.rows), schema=list(table.columns), orient="row", infer_schema_length=None)
