"""Finds which episodes a count counts, with the very SQL that gave the count, so that no rule is stated twice.

Each such episode gets a mark, by which the count's link then filters the list.
"""

import json
import shutil
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from studyseal.analysis.compute import Table
from studyseal.analysis.database import is_mended, run_released
from studyseal.harness.evidence.folder import EPISODES, PLAN, RECORDS, RunFolder
from studyseal.harness.evidence.plan import Header
from studyseal.harness.plugins.findings import Reporter, Tables
from studyseal.harness.report.attached import run_holding

# No mark needs these, and DuckDB opens the receipts as soon as one is defined.
RECEIPT_VIEWS = ("boots", "exchanges")

# Lines of episodes.jsonl or of records.jsonl, each with its episode's id.
Lines = Iterator[tuple[str, bytes]]
# Pairs of an episode's id and a mark.
Marks = Iterator[tuple[str, str]]


def episode_marks(
    folder: RunFolder, header: Header, tables: Mapping[Reporter, Tables], episodes: Lines, records: Lines
) -> Marks:
    """The marks of these episodes from the tables that count episodes.

    The episodes are copied into a scratch run in which each is a block of its own, and the tables are computed there.
    """
    if not (wanted := _marking(tables, of_units=False)):
        return
    views = {view.name: view.sql for view in header.definitions}
    run = run_holding(folder)
    with tempfile.TemporaryDirectory() as scratch:
        # An attachment's views look for its files where they are in its run.
        holder = Path(scratch, folder.root.resolve().relative_to(run.root.resolve()))
        holder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(run / PLAN, Path(scratch, PLAN))
        with Path(holder if is_mended(folder.root) else scratch, EPISODES).open("w") as file:
            file.writelines(json.dumps(json.loads(line) | {"block": name}) + "\n" for name, line in episodes)
        with (holder / RECORDS).open("wb") as copy:
            copy.writelines(line for _, line in records)
        queries = {table.name: table.sql for table in header.tables if table.name in wanted}
        yield from _marks(select(holder, views, queries, partial=False), wanted)


def unit_marks(folder: RunFolder, header: Header, tables: Mapping[Reporter, Tables], ids: Collection[str]) -> Marks:
    """The marks of these episodes from the tables that count several together, such as a pair.

    These are computed on the run itself, since the other episodes of a unit may not be listed.
    """
    if not (wanted := _marking(tables, of_units=True)):
        return
    # An id has only letters, digits and underscores.
    is_listed = f"list_has_any(split(block, ' '), split('{' '.join(ids)}', ' '))"
    queries = {
        name: f"{reporter.regrouping(tables[reporter][name][0])}\nFROM (\n{table.sql}\n) WHERE {is_listed}"
        for table in header.tables
        if (reporter := wanted.get(name := table.name))
    }
    views = {view.name: view.sql for view in header.definitions}
    yield from _marks(select(folder.root, views, queries, partial=not folder.sealed), wanted)


def select(root: Path, views: Mapping[str, str], queries: Mapping[str, str], *, partial: bool) -> list[Table]:
    """The result of each query. Queries and views must be released or an installed kind's, and never a stranger's."""
    definitions = [{"name": name, "sql": text} for name, text in views.items() if name not in RECEIPT_VIEWS]
    # As a view, a query reads only the columns that it needs. `run_released` keeps a table's whole view.
    named = {f"report_{number}": text for number, text in enumerate(queries.values())}
    definitions += [{"name": name, "sql": f"CREATE VIEW {name} AS\n{text}"} for name, text in named.items()]
    statements = {"definitions": definitions, "tables": [{"name": name, "sql": f"FROM {name}"} for name in named]}
    results = run_released(root, statements, partial=partial)
    return [Table(name, columns, rows) for name, (columns, rows) in zip(queries, results, strict=True)]


def _marking(tables: Mapping[Reporter, Tables], *, of_units: bool) -> dict[str, Reporter]:
    """By table, the reporter whose links need marks from it."""
    return {
        name: reporter
        for reporter, rows in tables.items()
        for name in reporter.counted_marks
        if (name in reporter.count_units) == of_units and rows[name] and reporter.needs_marks(rows[name])
    }


def _marks(results: Iterable[Table], reporters: Mapping[str, Reporter]) -> Marks:
    """In these results, a row's `block` holds the ids of the episodes that it is about."""
    for table in results:
        marks = reporters[table.name].counted_marks[table.name].items()
        for row in table.dicts():
            held = [mark.format_map(row) for column, mark in marks if row.get(column)]
            yield from ((name, mark) for name in str(row["block"]).split() for mark in held)
