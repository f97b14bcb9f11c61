"""Where a run's rows and episodes are on the page, and the links from its counts to the episodes that they count."""

import re
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from studyseal.harness.plugins.findings import Filter, Reporter, Row
from studyseal.harness.report.gather import Report

# In an SVG document, text and attributes hold no `<`, so this finds only real links.
_CHART_LINK = re.compile(r'(<a [^<>]*?href=")#(?:episode-([^"]+)|row-(\d+)-([^"]+))"')


@dataclass(frozen=True)
class RunOnPage:
    """A run's report, and what tells the run from others on its page. A run that is alone there needs none of that.

    `suffix` ends the ids of its episodes, which another run may have too. `row_places` has, by table and index, where
    each of its rows stands among those of all the runs.
    """

    report: Report
    name: str = ""
    suffix: str = ""
    row_places: dict[tuple[str, int], int] = field(default_factory=dict)

    def named(self, sentence: str) -> str:
        """The sentence, after the run's name where there are several."""
        return f"{self.name}: {sentence}" if self.name else sentence

    def reporter(self, table: str) -> Reporter:
        kinds = self.report.kinds_by_table[table]
        return self.report.kinds[kinds[0]].reporter if kinds else Reporter()

    def knows(self, table: str) -> bool:
        """Whether it is known which episodes are behind the table's rows."""
        return bool(self.report.kinds_by_table[table]) or table not in self.report.custom_tables

    def row_link(self, row: Row) -> str:
        return replace(row, index=self.row_places.get((row.table, row.index), row.index)).link

    def episodes_link(self, row: Row) -> str:
        """The link to all the episodes behind a row."""
        return self._link(row, ())

    def count_link(self, row: Row, column: str) -> str | None:
        """The link to exactly the episodes that the column counts, if it counts some and the kind can pick them."""
        narrowed = self.reporter(row.table).count_filter(row, column) if row.get(column) else None
        return None if narrowed is None else self._link(row, [*narrowed, ("count", column)])

    def with_links_moved(self, svg: str) -> str:
        """One of the run's own charts, whose links know of no other run, as it stands on the page."""

        def moved(link: re.Match[str]) -> str:
            start, episode, index, table = link.groups()
            to = f"#episode-{episode}{self.suffix}" if episode else self.row_link(Row(table, int(index), {}))
            return f'{start}{to}"'

        return _CHART_LINK.sub(moved, svg)

    def _link(self, row: Row, narrowed: Filter) -> str:
        """`from` and `count` name the row and its column, from which the page's script gives the list a heading."""
        pairs = [("run", self.name)] if self.name else []
        # A plug-in's table need not say which block a row is about, so its links also name its kind.
        if row.table in self.report.custom_tables and "kind" not in row.values:
            pairs += [("kind", kind) for kind in self.report.kinds_by_table[row.table]]
        pairs += [*self.reporter(row.table).row_filter(row), *narrowed, ("from", self.row_link(row)[1:])]
        return "#episodes?" + urlencode(pairs, errors="replace")
