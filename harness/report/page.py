"""Turns a `Report` into one offline web page, through the Jinja templates in templates/, and writes its files.

Each section has a room of its own, in bytes, and together they stay under 20 MB. The page says what did not fit.
"""

import base64
import hashlib
import itertools
import json
import re
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import jinja2
from markupsafe import Markup

from studyseal.adapters.privacy import without_paths
from studyseal.analysis import cells
from studyseal.analysis.compute import Table
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import ATTACHMENTS, RECEIPTS, TABLES, RunFolder
from studyseal.harness.evidence.plan import Header
from studyseal.harness.plugins.findings import Filter, Finding, Reporter, Row, in_words
from studyseal.harness.plugins.present import GROUP, clipped
from studyseal.harness.report import visible
from studyseal.harness.report.charts import ChartError, file_svg, page_svg
from studyseal.harness.report.episodes import DAMAGE, rows_of
from studyseal.harness.report.gather import MOST_ROWS, Report, gather
from studyseal.harness.report.text import audit_sentences
from studyseal.harness.verifiers.audit.judge import CANNOT_SHOW
from studyseal.harness.verify.checks import Verification

FINDINGS_BYTES = 1_500_000
CHARTS_BYTES = 1_500_000
TABLES_BYTES = 4_000_000
ENVIRONMENTS_BYTES = 700_000
# The list of episodes may take the first, and their prompts and replies get what it leaves of the second.
LIST_BYTES, EXPLORER_BYTES = 7_000_000, 10_500_000
MOST_CHARTS = 200
MOST_TABLES = 100
MOST_COLUMNS = 60
MOST_PLUGIN_FAILURES = 10
MOST_SQL_CHARACTERS = 20_000
SCRIPTS = ("dom.js", "fork.js", "episode.js", "explorer.js", "check.js")
UNSCORED = {"abstained": "{abstained} abstained", "errored": "{errored} errored", "unrun": "{unrun} did not run"}
UNREAD_SQL = "This SQL is the study's own or a plug-in's, so the page neither reads it nor knows what a row counts."
_FOLDER_OF_CODE = re.compile(r"(?<=, at )/.*/(?=[^/]* line \d+\.)")
_PLACEHOLDER = re.compile(r"(\{\w+(?::[^{}]*)?\})")

# A piece of a sentence, and where it links to.
Phrase = tuple[str, str | None]


@dataclass(frozen=True)
class Page:
    """`left_out` has a sentence for each thing that the page does not show."""

    html: bytes
    left_out: tuple[str, ...]


@dataclass(frozen=True)
class _Column:
    place: int
    name: str
    heading: str
    numeric: bool


class _Room:
    """The bytes that a section may still take."""

    def __init__(self, size: int) -> None:
        self.left = size

    def take(self, piece: str) -> bool:
        """Set room aside for the piece, and say whether there was enough."""
        if (size := len(piece.encode())) > self.left:
            return False
        self.left -= size
        return True


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: value if isinstance(value, Markup) else visible(str(value)),
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters |= {
    "clipped": clipped,
    "counted": counted,
    "audit_sentences": audit_sentences,
    "number": "{:,}".format,
    "digest": lambda text: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(),
}
_PARTS: Any = _TEMPLATES.get_template("parts.html.j2").module


def render(report: Report) -> Page:
    """The whole page. It uses up `report.details`."""
    left_out = [clipped(problem) for problem in report.unread]
    findings, figures = _findings(report, left_out), _figures(report, left_out)
    tables, views = _tables(report, report.header, left_out) if report.header and report.tables else ([], [])
    explorer, environments = _explorer(report, left_out), _environments(report, left_out)
    # The page may be published, so it names a plug-in's file without the folder.
    failures = (without_paths(_FOLDER_OF_CODE.sub("", failure)) for failure in report.plugin_failures)
    left_out += [clipped(failure, 500) for failure in dict.fromkeys(failures)][:MOST_PLUGIN_FAILURES]
    html = _TEMPLATES.get_template("page.html.j2").render(
        report=report,
        findings=findings,
        figures=figures,
        tables=tables,
        views=views,
        explorer=explorer,
        environments=environments,
        left_out=left_out,
        audit_limits=CANNOT_SHOW,
        style=Markup(_asset("page.css")),
        script=Markup('"use strict";\n' + "".join(map(_asset, SCRIPTS))),
    )
    return Page(html.encode(), tuple(left_out))


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


class _Links:
    """The links from a table's rows, and from the counts in them, to the episodes in the explorer."""

    def __init__(self, report: Report, table: Table) -> None:
        kinds = report.kinds_by_table[table.name]
        self.reporter = report.kinds[kinds[0]].reporter if kinds else Reporter()
        self.is_known = bool(kinds) or not table.custom
        # A plug-in's table need not say which block a row is about, so its links also name its kind.
        self._kinds = [("kind", kind) for kind in kinds if table.custom and "kind" not in table.columns]

    def episodes(self, row: Row, narrowed: Filter = ()) -> str:
        return "#episodes?" + urlencode([*self._kinds, *self.reporter.row_filter(row), *narrowed], errors="replace")

    def count(self, row: Row, column: str) -> str | None:
        """The link to exactly the episodes that the column counts, if it counts some and the kind can pick them."""
        narrowed = self.reporter.counts.get(row.table, {}).get(column)
        if mark := self.reporter.counted_marks.get(row.table, {}).get(column):
            narrowed = [("has", clipped(mark.format_map(row.values)))]
        return self.episodes(row, narrowed) if narrowed is not None and row[column] else None


def _findings(report: Report, left_out: list[str]) -> dict[Markup, list[Markup]]:
    """The findings under each heading. Those of something seen get room first, and their headings come first."""
    links, found = {table.name: _Links(report, table) for table in report.tables}, list(report.findings())
    room, fitting = _Room(FINDINGS_BYTES), {}
    for place, finding in sorted(enumerate(found), key=lambda item: item[1].tone != "seen"):
        row, ours = finding.row, links[finding.row.table]
        heading = _PARTS.findings_heading(ours.reporter.heading(row), row.names(("model", "condition")))
        sentence, limits = (list(_phrases(row, words, ours)) for words in (finding.sentence, _limits(finding)))
        if room.take(heading + (item := _PARTS.finding(finding, sentence, limits, ours.episodes(row)))):
            fitting[place] = heading, item
    if len(fitting) < len(found):
        left_out.append(f"{len(found) - len(fitting):,} of the {len(found):,} findings. The tables have their numbers.")
    seen = {heading for place, (heading, _) in fitting.items() if found[place].tone == "seen"}
    groups: dict[Markup, list[Markup]] = {}
    for place in sorted(fitting, key=lambda place: (fitting[place][0] not in seen, place)):
        heading, item = fitting[place]
        groups.setdefault(heading, []).append(item)
    return groups


def _limits(finding: Finding) -> str:
    """A finding's limits, after a sentence on the episodes that its row could not score."""
    unscored = [words for column, words in UNSCORED.items() if finding.row.get(column)]
    first = [f"Of {{planned}} planned, {in_words(unscored)}."] if unscored and finding.row.get("planned") else []
    return " ".join([*first, *finding.limits])


def _phrases(row: Row, words: str, links: _Links) -> Iterator[Phrase]:
    """The words with the row's values filled in. A number links to the episodes that it counts, or else to its row."""
    for part in filter(None, _PLACEHOLDER.split(words)):
        column, _, form = part[1:-1].partition(":")
        if not (_PLACEHOLDER.fullmatch(part) and column in row.values):
            yield part, None
            continue
        is_number = cells.is_number(row[column])
        yield clipped(cells.value_of(row.values, column)), (links.count(row, column) or row.link) if is_number else None
        if is_number and form == "interval":
            yield f", 95% interval {cells.cell(row.values, f'{column}_low')}", None
        elif is_number and form:
            yield f" {form}{'' if row[column] == 1 else 's'}", None


def _figures(report: Report, left_out: list[str]) -> list[Markup]:
    room, figures, charts = _Room(CHARTS_BYTES), [], list(itertools.islice(report.charts(), MOST_CHARTS + 1))
    problems = []
    for chart in charts[:MOST_CHARTS]:
        try:
            figure = _PARTS.figure(chart, Markup(page_svg(chart)))
        except ChartError as error:
            problems.append(clipped(str(error)))
            continue
        if room.take(figure):
            figures.append(figure)
    left_out += dict.fromkeys(problems)
    if len(figures) + len(problems) < len(charts):
        left_out.append(f"All but {len(figures)} of the charts. `studyseal report --charts DIR` writes them all.")
    return figures


def _tables(report: Report, header: Header, left_out: list[str]) -> tuple[list[Markup], list[Markup]]:
    """The tables, and the SQL of the views under them."""
    room, total = _Room(TABLES_BYTES), len(report.tables)
    tables = [
        shown
        for table in report.tables[:MOST_TABLES]
        if (shown := _table(table, report.sql_by_table[table.name], _Links(report, table), room, left_out))
    ]
    if len(tables) < total:
        left_out.append(f"{total - len(tables):,} of the {total:,} tables. `studyseal tables` prints them.")
    views = [_PARTS.sql(view.name, clipped(view.sql, MOST_SQL_CHARACTERS)) for view in header.definitions[:MOST_TABLES]]
    views = list(filter(room.take, views))
    if len(views) < len(header.definitions):
        left_out.append("Some of the views' SQL. It is all in plan.json.")
    return tables, views


def _table(table: Table, query: str, links: _Links, room: _Room, left_out: list[str]) -> Markup | None:
    columns = [
        _Column(place, name, clipped(cells.heading(table, name)), cells.is_numeric(table, name))
        for place, name in enumerate(cells.shown_columns(table))
        if table.custom or name not in links.reporter.group
    ]
    if not table.custom:
        # A wide table scrolls, and its words should not be what is out of sight.
        columns.sort(key=lambda column: column.numeric)
    shown, query = columns[:MOST_COLUMNS], clipped(query, MOST_SQL_CHARACTERS)
    # A kind's SQL starts with a comment that names its unit and its interval.
    comment = itertools.takewhile(lambda line: line.startswith("--"), query.strip().splitlines())
    about = " ".join(line.removeprefix("-- ").replace("`", "") for line in comment) if links.is_known else UNREAD_SQL
    frame = (table, about, query, shown, links.is_known)
    if not room.take(_PARTS.table(*frame)):
        return None
    rows, cut = list(itertools.takewhile(room.take, _rows(table, shown, links))), None
    if len(rows) < len(table.rows) or len(shown) < len(columns):
        cut = (
            f"{len(rows):,} of its {len(table.rows):,} rows and {len(shown)} of its {len(columns):,} columns are shown"
        )
        left_out.append(f"Part of the table {table.name}: {cut}. `studyseal tables` prints it all.")
    return Markup(_PARTS.table(*frame, rows, cut))


def _rows(table: Table, columns: Sequence[_Column], links: _Links) -> Iterator[Markup]:
    previous = ""
    for row, values in zip(rows_of(table), table.rows[:MOST_ROWS], strict=False):
        texts = cells.texts(table, values)
        shown = [(column, clipped(texts[column.place]), links.count(row, column.name)) for column in columns]
        group = "" if table.custom else " · ".join(filter(None, row.names(links.reporter.group)))
        yield _PARTS.row(row, shown, group != previous and group, links.is_known and links.episodes(row))
        previous = group


def _explorer(report: Report, left_out: list[str]) -> dict[str, object]:
    """The JSON from which the page's script draws the episodes, and how many of them it lists."""
    room = _Room(LIST_BYTES)
    listed = {each.id: text for each in report.episodes if room.take(text := _json(each))}
    room, details = _Room(EXPLORER_BYTES - LIST_BYTES + room.left), []
    for detail in (detail for detail in report.details if detail.id in listed):
        if room.take(text := _json(detail)):
            details.append(text)
        elif room.left < EXPLORER_BYTES // 100:
            break
    unlisted = [(name, n) for name, n in (*report.unlisted, ("too large", len(report.episodes) - len(listed))) if n]
    total = len(listed) + sum(count for _, count in unlisted)
    if unlisted:
        counts = ", ".join(f"{count:,} {name}" for name, count in unlisted)
        left_out.append(
            f"{total - len(listed):,} of the {total:,} episodes ({counts}). `studyseal query` has them all."
        )
    ran = [each for each in report.episodes if each.id in listed and each.facets["status"] != "unrun"]
    if bare := sum(each.record is None for each in ran):
        left_out.append(f"The records of {bare:,} listed episodes. They are in records.jsonl.")
    if bare := len(ran) - len(details):
        left_out.append(f"The prompts and replies of {bare:,} listed episodes. `studyseal show` prints any of them.")
    reporters = [Reporter(), *(kind.reporter for kind in report.kinds.values())]
    planned = dict.fromkeys([*GROUP, *(facet for each in reporters for facet in each.design_facets)])
    found = dict.fromkeys(facet for each in reporters for facet in each.finding_facets)
    fields = {
        "total": str(total),
        "plannedFacets": _json(list(planned)),
        "foundFacets": _json(list(found)),
        "episodes": "[\n" + ",\n".join(listed.values()) + "\n]",
        "details": "[\n" + ",\n".join(details) + "\n]",
    }
    data = Markup("{" + ",".join(f'"{name}":{text}' for name, text in fields.items()) + "}")
    return {"data": data, "listed": len(listed), "total": total}


def _json(value: object) -> str:
    """JSON for a script element, which no text can end since it has no `<`. A lone surrogate becomes its escape."""
    text = json.dumps(value, default=vars, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="backslashreplace").decode()


def _environments(report: Report, left_out: list[str]) -> list[Markup]:
    shown = list(filter(_Room(ENVIRONMENTS_BYTES).take, map(_PARTS.environment, report.environments)))
    if more := len(report.environments) - len(shown):
        left_out.append(f"{more:,} environments. The `boots` view has them all.")
    return shown


def write_page(folder: RunFolder, target: Path, verification: Verification) -> tuple[Report, Page]:
    """Write the run's page to `target`, and return what it shows and the page."""
    # If this page cannot be written, an earlier one must not still say that the run verifies.
    target.unlink(missing_ok=True)
    report = gather(folder, verification)
    try:
        page = render(report)
    except DAMAGE:
        # Records that were not derived again can give the tables values that no sentence or axis can take.
        if report.verified.standing == "verified":
            raise
        problem = "Its tables hold values that no run of Studyseal gives."
        report = replace(report, verified=replace(report.verified, standing="failed", problem=problem))
        page = render(report)
    _write(target, page.html)
    return report, page


def export_charts(report: Report, into: Path) -> list[Path]:
    """Write each chart as SVG and PDF, with the run's seal and how far it can be trusted. Returns the files."""
    import vl_convert

    seal = report.verified.seal_sha256
    source = f"Seal SHA-256 {seal}" if seal else ""
    written, numbers = [], Counter[str]()
    for chart in report.charts():
        stem = "-".join(re.findall(r"\w+", chart.name))
        numbers[stem] += 1
        name, svg = f"{stem}-{numbers[stem]}", file_svg(chart, report.caution, source)
        written += [
            _write(into / f"{name}.svg", svg.encode()),
            _write(into / f"{name}.pdf", vl_convert.svg_to_pdf(svg)),
        ]
    return written


def check_targets(folder: RunFolder, page: Path, charts: Path | None) -> None:
    """Raise InputError if writing the page or the charts there would harm the run or another file."""
    if page.suffix not in (".html", ".htm"):
        raise InputError(f"{page} would be overwritten with a web page. Give --out a name that ends in .html.")
    if page.is_dir() and not page.is_symlink():
        raise InputError(f"{page} is a folder. Remove it, or name another file with --out.")
    root = folder.root.resolve()
    for place in filter(None, (page.parent, charts)):
        if any(place.resolve().is_relative_to(root / part) for part in (RECEIPTS, TABLES, ATTACHMENTS)):
            raise InputError(
                f"{place} holds the run's evidence, and a new file there would break its seal. Name another."
            )
        steps = (place.absolute(), *place.absolute().parents)
        if link := next((s for s in steps if s.is_symlink() and s.parent.resolve().is_relative_to(root)), None):
            raise InputError(f"{link} is a link inside the run, and could lead anywhere. Name a place outside the run.")


def _write(target: Path, data: bytes) -> Path:
    """Write a new file and move it into place. The folder may be a stranger's, so a link is replaced, not followed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            file.write(data)
        return draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
