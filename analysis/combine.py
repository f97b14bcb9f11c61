"""Puts several runs' tables side by side. Every row stays as its own run's SQL gave it, and none is pooled."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from studyseal.analysis.compute import Table

# The columns of the shipped tables that say what a row measures, from the broadest to the narrowest.
QUESTION = (
    *("block", "contrast", "kind", "variant", "cache", "family", "comparison", "cause", "arm", "control", "other"),
    *("measure", "channel", "loss", "purpose", "status", "pattern", "reason", "cache_reason", "against", "condition"),
)
# The columns that say who was measured. Rows that differ only in these are there to be compared.
SUBJECT = ("run", "model", "engine", "agent", "setting")


def side_by_side(tables_by_run: Mapping[str, Iterable[Table]]) -> list[Table]:
    """One table for each name, whose first column is `run`. Where a run's SQL lacks a column, its rows hold null."""
    by_name: dict[str, list[Table]] = {}
    for run, tables in tables_by_run.items():
        for table in tables:
            by_name.setdefault(table.name, []).append(with_column(table, 0, "run", [run] * len(table.rows)))
    return list(map(_stacked, by_name.values()))


def with_column(table: Table, place: int, name: str, values: Iterable[object]) -> Table:
    """The table with one more column. If custom SQL has used that name, its own column gets a number, as in DuckDB."""
    taken, columns = Counter([name]), []
    for column in table.columns:
        own = column
        while taken[own.lower()]:
            own, taken[column.lower()] = f"{column}_{taken[column.lower()]}", taken[column.lower()] + 1
        taken[own.lower()] = 1
        columns.append(own)
    rows = tuple((*row[:place], value, *row[place:]) for row, value in zip(table.rows, values, strict=True))
    return replace(table, columns=(*columns[:place], name, *columns[place:]), rows=rows)


def comparing_order(table: Table) -> list[int]:
    """The indices of a shipped table's rows, with those that answer the same question as neighbours."""
    places = [table.columns.index(column) for column in QUESTION if column in table.columns]
    first_seen: dict[tuple[object, ...], int] = {}

    def position(index: int) -> list[int]:
        question = tuple(table.rows[index][place] for place in places)
        return [first_seen.setdefault(question[: depth + 1], len(first_seen)) for depth in range(len(question))]

    return sorted(range(len(table.rows)), key=position)


def _stacked(tables: Sequence[Table]) -> Table:
    columns = list(max(tables, key=lambda table: len(table.columns)).columns)
    for table in tables:
        for before, column in zip(table.columns, table.columns[1:], strict=False):
            if column not in columns:
                columns.insert(columns.index(before) + 1, column)
    rows = tuple(tuple(map(row.get, columns)) for table in tables for row in table.dicts())
    custom, partial = any(table.custom for table in tables), any(table.partial for table in tables)
    return Table(tables[0].name, tuple(columns), rows, custom, partial)
