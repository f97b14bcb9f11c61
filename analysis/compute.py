"""JOINED:
Computes a run's tables or an attachment's with the SQL that it holds, which may be a stranger's.

A table as the CSV file that is sealed.
"""

import csv
import io
import itertools
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from studyseal.analysis import database, sql
from studyseal.analysis.apart import run_apart
from studyseal.analysis.database import TableError, read_sql, run_statements

__all__ = ["Table", "TableError", "compute_tables"]


@dataclass(frozen=True)
class Table:
    """`custom` marks SQL that no release ships, and `partial` a run that is not sealed."""

    name: str
    columns: tuple[str, ...]
    rows: tuple[tuple[object, ...], ...]
    custom: bool = False
    partial: bool = False

    def dicts(self) -> list[dict[str, object]]:
        return [dict(zip(self.columns, row, strict=True)) for row in self.rows]


def compute_tables(folder: Path, *, partial: bool) -> list[Table]:
    """`folder` is a run, or an attachment inside one."""
    plan = read_sql(folder)
    definitions = [(item["name"], item["sql"]) for item in plan["definitions"]]
    custom = [not sql.is_released(item["name"], item["sql"], definitions) for item in plan["tables"]]
    results = (run_apart if any(custom) or not custom else run_statements)(folder, partial=partial)
    return [
        Table(item["name"], columns, _without_path(rows, folder) if is_custom else rows, is_custom, partial)
        for item, (columns, rows), is_custom in zip(plan["tables"], results, custom, strict=True)
    ]


def _without_path(rows: tuple[tuple[object, ...], ...], folder: Path) -> tuple[tuple[object, ...], ...]:
    """The views' `run` column is this machine's path, which would be sealed and would differ for the next reader."""
    root = str(database.run_of(folder))
    return tuple(tuple(value.replace(root, ".") if isinstance(value, str) else value for value in row) for row in rows)


def to_csv(table: Table) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_cell(value) for value in row] for row in (table.columns, *table.rows))
    return text.getvalue()


def first_difference(table: Table, stored: str) -> str | None:
    """Compares by value, since two releases of DuckDB or Python may spell one number differently."""
    csv.field_size_limit(max(len(stored), csv.field_size_limit()))
    # Custom SQL may have no ORDER BY, and another release of DuckDB another order.
    if table.custom and sorted(stored.split("\r\n")) == sorted(to_csv(table).split("\r\n")):
        return None
    reader = csv.reader(io.StringIO(stored, newline=""))
    for expected, found in itertools.zip_longest((table.columns, *table.rows), reader):
        if expected is None or found is None:
            return (
                f"line {reader.line_num}: {'this row is extra' if found is not None else 'a row is missing after it'}"
            )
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
