"""The page's tables, each with its SQL, and with a link from every count to its episodes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from studyseal.analysis import cells
from studyseal.harness.plugins.present import clipped
from studyseal.harness.report.combined import control_notes
from studyseal.harness.report.content import Content, TableOnPage
from studyseal.harness.report.markup import PARTS, Room

TABLES_BYTES = 4_000_000
MOST_TABLES = 100
MOST_COLUMNS = 60
MOST_SQL_CHARACTERS = 20_000
UNREAD_SQL = "This SQL is the study's own or a plug-in's, so the page neither reads it nor knows what a row counts."


@dataclass(frozen=True)
class _Column:
    place: int
    name: str
    heading: str
    numeric: bool


def tables_of(content: Content, left_out: list[str]) -> tuple[list[Markup], list[Markup]]:
    """The tables, and the SQL of the views under them."""
    room, total = Room(TABLES_BYTES), len(content.tables)
    tables = [shown for each in content.tables[:MOST_TABLES] if (shown := _table(each, room, left_out))]
    if len(tables) < total:
        left_out.append(f"{total - len(tables):,} of the {total:,} tables. `studyseal tables` prints them.")
    headers = [run.report.header for run in content.runs if run.report.header and run.report.tables]
    defined = list(dict.fromkeys((view.name, view.sql) for header in headers for view in header.definitions))
    views = [PARTS.sql(name, clipped(text, MOST_SQL_CHARACTERS)) for name, text in defined[:MOST_TABLES]]
    views = list(filter(room.take, views))
    if len(views) < len(defined):
        left_out.append("Some of the views' SQL. It is all in plan.json.")
    return tables, views


def _table(shown: TableOnPage, room: Room, left_out: list[str]) -> Markup | None:
    table, first = shown.table, shown.runs[0]
    reporter = first.reporter(table.name)
    # Rows of several runs are there to be compared, so they share a group whatever their model and condition.
    compared = ("model", "condition") if first.name else ()
    group = [] if table.custom else [name for name in reporter.group if name not in compared]
    columns = [
        _Column(place, name, clipped(cells.heading(table, name)), cells.is_numeric(table, name))
        for place, name in enumerate(cells.shown_columns(table))
        if name not in group
    ]
    if not table.custom:
        # A wide table scrolls, and its words should not be what is out of sight.
        columns.sort(key=lambda column: column.numeric)
    kept, queries = columns[:MOST_COLUMNS], dict[str, list[str]]()
    for run in shown.runs:
        queries.setdefault(clipped(run.report.sql_by_table[table.name], MOST_SQL_CHARACTERS), []).append(run.name)
    about = _first_comment(next(iter(queries))) if all(run.knows(table.name) for run in shown.runs) else UNREAD_SQL
    unit = reporter.count_units.get(table.name)
    units = {column: unit for column in reporter.counted_marks.get(table.name, ()) if unit}
    frame = (table, " ".join([about, *control_notes(table)]), queries, kept, units)
    if not room.take(PARTS.table(*frame)):
        return None
    rows, cut = list(itertools.takewhile(room.take, _rows(shown, kept, group))), None
    if len(rows) < len(table.rows) or len(kept) < len(columns):
        cut = f"{len(rows):,} of its {len(table.rows):,} rows and {len(kept)} of its {len(columns):,} columns are shown"
        left_out.append(f"Part of the table {table.name}: {cut}. `studyseal tables` prints it all.")
    return Markup(PARTS.table(*frame, rows, cut))


def _first_comment(query: str) -> str:
    """A kind's SQL starts with a comment that names its unit and its interval."""
    comment = itertools.takewhile(lambda line: line.startswith("--"), query.strip().splitlines())
    return " ".join(line.removeprefix("-- ").replace("`", "") for line in comment)


def _rows(shown: TableOnPage, columns: Sequence[_Column], group: Sequence[str]) -> Iterator[Markup]:
    previous = ""
    for (run, row), values in zip(shown.origins, shown.table.rows, strict=False):
        texts, reporter = [clipped(text) for text in cells.texts(shown.table, values)], run.reporter(row.table)
        explained = {"status", *reporter.design_facets, *reporter.finding_facets}
        meanings = {name: reporter.meaning(str(row[name])) for name in explained if name in row.values}
        line = [(each, texts[each.place], run.count_link(row, each.name), meanings.get(each.name)) for each in columns]
        heading = " · ".join(filter(None, row.names(group)))
        episodes = run.knows(row.table) and run.episodes_link(row)
        yield PARTS.row(run.row_link(row), line, heading != previous and heading, episodes)
        previous = heading
