"""Computes a run's tables or an attachment's with the SQL that it holds, which may be a stranger's."""

from dataclasses import dataclass
from pathlib import Path

from studyseal.analysis import database, sql
from studyseal.analysis.apart import run_apart
from studyseal.analysis.statements import TableError, read_sql, run_statements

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
