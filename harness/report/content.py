"""What one page shows: the tables and charts of one run, or of several side by side. No two runs' rows are pooled."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from studyseal.analysis.combine import with_column
from studyseal.analysis.compute import Table
from studyseal.harness.plugins.findings import Chart, Row
from studyseal.harness.report.accuracy import accuracy_charts
from studyseal.harness.report.combined import Source, combine, short_names
from studyseal.harness.report.episodes import rows_of
from studyseal.harness.report.gather import MOST_ROWS, Report
from studyseal.harness.report.links import RunOnPage
from studyseal.harness.report.text import models_first

# While the runs' tables are combined, this column holds each row's index in its own.
_OWN_INDEX = "index in its run"


@dataclass(frozen=True)
class TableOnPage:
    """A table, the `runs` that have it, and for each of its first rows the run and the row that it comes from."""

    table: Table
    runs: Sequence[RunOnPage]
    origins: Sequence[tuple[RunOnPage, Row]]


@dataclass(frozen=True)
class Content:
    """`differences` are what a reader must know to compare the runs, such as that one reuses another's replies.

    Beside other runs, one that fails a check has no rows in the `tables`.
    """

    runs: Sequence[RunOnPage]
    tables: Sequence[TableOnPage]
    differences: Sequence[str] = ()

    @property
    def sound_runs(self) -> list[RunOnPage]:
        """The runs that fail no check."""
        return [run for run in self.runs if run.report.verified.standing != "failed"]

    @property
    def cautions(self) -> list[str]:
        """Why the runs' results, each alone or one beside another, should be read with care."""
        return [*(run.named(run.report.caution) for run in self.runs if run.report.caution), *self.differences]

    def charts(self) -> Iterator[tuple[RunOnPage | None, Chart]]:
        """Those of all the runs together, and then each run's own, with that run. None is of a run that fails."""
        if self.sound_runs:
            for chart in accuracy_charts([each.table for each in self.tables], _row_link):
                yield None, chart
        for run in self.runs:
            yield from ((run, replace(chart, title=run.named(chart.title))) for chart in run.report.charts())


def content_of(reports: Sequence[Report]) -> Content:
    if len(reports) == 1:
        run = RunOnPage(reports[0])
        return Content([run], [_own_table(run, table) for table in run.report.tables if run.report.header])
    names = short_names([report.name for report in reports])
    sound = [place for place, report in enumerate(reports) if report.verified.standing != "failed"]
    combined = combine([_source(reports[place]) for place in sound])
    for place, source in zip(sound, combined.runs, strict=True):
        names[place] = source.name
    runs = [RunOnPage(report, names[place], f"~{place + 1}") for place, report in enumerate(reports)]
    tables = [_shared_table(table, [runs[place] for place in sound]) for table in combined.tables]
    return Content(runs, tables, [each.text for each in combined.cautions if len(each.runs) > 1])


def _row_link(table: str, index: int) -> str:
    return Row(table, index, {}).link


def _own_table(run: RunOnPage, table: Table) -> TableOnPage:
    first = replace(table, rows=table.rows[:MOST_ROWS])
    rows, order = list(rows_of(first)), range(len(first.rows)) if table.custom else models_first(first)
    table = replace(table, rows=(*(first.rows[index] for index in order), *table.rows[MOST_ROWS:]))
    return TableOnPage(table, [run], [(run, rows[index]) for index in order])


def _source(report: Report) -> Source:
    tables = [with_column(each, len(each.columns), _OWN_INDEX, range(len(each.rows))) for each in report.tables]
    return Source(report.path, tables, report.name)


def _shared_table(table: Table, runs: Sequence[RunOnPage]) -> TableOnPage:
    """A combined table without _OWN_INDEX. Each run notes where its rows now stand."""
    own = {
        run.name: (run, list(rows_of(each))) for run in runs for each in run.report.tables if each.name == table.name
    }
    at, origins = table.columns.index(_OWN_INDEX), []
    for place, values in enumerate(table.rows):
        run, rows = own[str(values[0])]
        row = rows[int(str(values[at]))]
        run.row_places[table.name, row.index] = place
        origins.append((run, row))
    shown = tuple((*values[:at], *values[at + 1 :]) for values in table.rows)
    table = replace(table, columns=(*table.columns[:at], *table.columns[at + 1 :]), rows=shown)
    return TableOnPage(table, [run for run, _ in own.values()], origins[:MOST_ROWS])
