"""A run's tables: computed with the SQL that it holds, written as CSV, and compared with the CSV that it has sealed."""

import csv
import io
import itertools
from collections.abc import Collection
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from studyseal.analysis import sql
from studyseal.analysis.database import TableError, read_sql, run_of, run_released
from studyseal.analysis.untrusted import run_in_child

__all__ = ["Table", "TableError", "compute_tables", "first_difference", "to_csv"]


@dataclass(frozen=True)
class Table:
    """A computed table. `custom` marks SQL that no release ships, and `partial` a run that is not sealed."""

    name: str
    columns: tuple[str, ...]
    rows: tuple[tuple[object, ...], ...]
    custom: bool = False
    partial: bool = False

    @property
    def title(self) -> str:
        """The name, with a warning if the run is not sealed."""
        return self.name + (" (PARTIAL: the run is not sealed)" if self.partial else "")

    def dicts(self) -> list[dict[str, object]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def compute_tables(folder: Path, *, partial: bool, only: Collection[str] | None = None) -> list[Table]:
    """The tables of a run or an attachment, or `only` those so named. Raises TableError if one cannot be computed."""
    statements = read_sql(folder)
    wanted = [table for table in statements["tables"] if only is None or table["name"] in only]
    if only is not None and not wanted:
        return []
    definitions = [(view["name"], view["sql"]) for view in statements["definitions"]]
    custom = [not sql.is_released(table["name"], table["sql"], definitions) for table in wanted]
    # The views are checked as part of each table, so a plan without tables is not known to hold released SQL.
    if custom and not any(custom):
        results = run_released(folder, statements | {"tables": wanted}, partial=partial)
    else:
        every = zip(statements["tables"], run_in_child(folder, partial=partial), strict=True)
        results = [result for table, result in every if table in wanted]
    return [
        Table(table["name"], columns, _without_path(rows, folder) if is_custom else rows, is_custom, partial)
        for table, (columns, rows), is_custom in zip(wanted, results, custom, strict=True)
    ]


def _without_path(rows: tuple[tuple[object, ...], ...], folder: Path) -> tuple[tuple[object, ...], ...]:
    """The views' `run` column is this machine's path, which would be sealed and would differ for the next reader."""
    root = str(run_of(folder))
    return tuple(tuple(value.replace(root, ".") if isinstance(value, str) else value for value in row) for row in rows)


def to_csv(table: Table) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in (table.columns, *table.rows))
    return text.getvalue()


def first_difference(table: Table, stored: str) -> str | None:
    """Where the text of a CSV file first departs from the table, or None if it holds the table.

    Numbers are compared by value, since two releases of DuckDB or Python may spell one differently.
    """
    csv.field_size_limit(max(len(stored), csv.field_size_limit()))
    # Custom SQL may have no ORDER BY, and another release of DuckDB another order.
    if table.custom and sorted(stored.split("\r\n")) == sorted(to_csv(table).split("\r\n")):
        return None
    reader = csv.reader(io.StringIO(stored, newline=""))
    for expected, found in itertools.zip_longest((table.columns, *table.rows), reader):
        if expected is None:
            return f"line {reader.line_num}: this row is extra"
        if found is None:
            return f"line {reader.line_num}: a row is missing after it"
        if len(expected) != len(found):
            return f"line {reader.line_num}: {len(found)} columns, not {len(expected)}"
        for column, value, cell in zip(table.columns, expected, found, strict=True):
            if not _equal(value, cell):
                return f"line {reader.line_num}: {column} is {cell!r}, but the records give {_cell(value)!r}"
    return None


def _cell(value: object) -> str:
    """A spreadsheet runs text that starts with one of these as a formula, unless a quote comes first."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return "" if value is None else str(value)


def _equal(value: object, cell: str) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float | Decimal):
        return _cell(value) == cell
    try:
        return Decimal(cell) == Decimal(str(value))
    except ArithmeticError:
        return False
