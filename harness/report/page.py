"""Turns the `Report` of one run, or those of several, into one offline web page.

Each section has a room of its own, in bytes, and together they stay under 20 MB. The page says what did not fit.
"""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path

from markupsafe import Markup

from studyseal.adapters.privacy import without_paths
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.plugins.findings import INTERVAL_MEANING
from studyseal.harness.plugins.present import clipped
from studyseal.harness.report.charts import ChartError, page_svg
from studyseal.harness.report.content import Content, content_of
from studyseal.harness.report.episodes import DAMAGE
from studyseal.harness.report.explorer import explorer_of
from studyseal.harness.report.files import write
from studyseal.harness.report.gather import Report, gather
from studyseal.harness.report.links import RunOnPage
from studyseal.harness.report.markup import PARTS, TEMPLATES, Room
from studyseal.harness.report.page_findings import questions_of
from studyseal.harness.report.page_tables import tables_of
from studyseal.harness.verifiers.audit.judge import CANNOT_SHOW
from studyseal.harness.verify.checks import Verification

CHARTS_BYTES = 1_500_000
ENVIRONMENTS_BYTES = 700_000
MOST_CHARTS = 200
MOST_PLUGIN_FAILURES = 10
# They make one script, in this order.
SCRIPTS = ("dom", "address", "fork", "episode", "search", "explorer", "record", "check", "navigation")
IMPOSSIBLE_VALUES = "Its tables hold values that no run of Studyseal gives."
_FOLDER_OF_CODE = re.compile(r"(?<=, at )/.*/(?=[^/]* line \d+\.)")


@dataclass(frozen=True)
class Page:
    """`content` is what the page shows, and `left_out` has a sentence for each thing that it does not."""

    html: bytes
    content: Content
    left_out: tuple[str, ...]


def write_page(target: Path, runs: Sequence[tuple[RunFolder, Verification]]) -> Page:
    """Write the page of these runs, each with what `verify` found of it."""
    # If this page cannot be written, an earlier one must not still say that the runs verify.
    target.unlink(missing_ok=True)
    write(target, (page := render(*itertools.starmap(gather, runs))).html)
    return page


def render(*reports: Report) -> Page:
    """The whole page. It uses up each report's `details`."""
    content = content_of(list(map(_failed_if_unusable, reports)))
    runs = content.runs
    left_out = [run.named(clipped(problem)) for run in runs for problem in run.report.unread]
    (questions, further), figures = questions_of(runs, left_out), _figures(content, left_out)
    tables, views = tables_of(content, left_out)
    explorer, environments = explorer_of(runs, left_out), _environments(runs, left_out)
    # The page may be published, so it names a plug-in's file without the folder.
    failures = (without_paths(_FOLDER_OF_CODE.sub("", each)) for run in runs for each in run.report.plugin_failures)
    left_out += [clipped(failure, 500) for failure in dict.fromkeys(failures)][:MOST_PLUGIN_FAILURES]
    html = TEMPLATES.get_template("page.html.j2").render(
        content=content,
        questions=questions,
        further=further,
        figures=figures,
        tables=tables,
        views=views,
        explorer=explorer,
        environments=environments,
        left_out=left_out,
        interval_meaning=INTERVAL_MEANING,
        audit_limits=CANNOT_SHOW,
        style=Markup(_asset("page.css")),
        script=Markup('"use strict";\n' + "".join(_asset(f"{name}.js") for name in SCRIPTS)),
    )
    return Page(html.encode(), content, tuple(left_out))


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text("utf-8")


def _failed_if_unusable(report: Report) -> Report:
    """Records that were not derived again can give the tables values that no sentence or axis can take."""
    if report.verified.standing != "verified":
        try:
            questions_of((alone := content_of([report])).runs, [])
            list(alone.charts())
        except DAMAGE:
            return replace(report, verified=replace(report.verified, standing="failed", problem=IMPOSSIBLE_VALUES))
    return report


def _figures(content: Content, left_out: list[str]) -> list[Markup]:
    room, figures, charts = Room(CHARTS_BYTES), [], list(itertools.islice(content.charts(), MOST_CHARTS + 1))
    problems = []
    for run, chart in charts[:MOST_CHARTS]:
        try:
            svg = page_svg(chart)
        except ChartError as error:
            problems.append(clipped(str(error)))
            continue
        if room.take(figure := PARTS.figure(chart, Markup(run.with_links_moved(svg) if run else svg))):
            figures.append(figure)
    left_out += dict.fromkeys(problems)
    if len(figures) + len(problems) < len(charts):
        left_out.append(f"All but {len(figures)} of the charts. `studyseal report --charts DIR` writes them all.")
    return figures


def _environments(runs: Sequence[RunOnPage], left_out: list[str]) -> list[Markup]:
    found = [PARTS.environment(run.name, each) for run in runs for each in run.report.environments]
    shown = list(filter(Room(ENVIRONMENTS_BYTES).take, found))
    if more := len(found) - len(shown):
        left_out.append(f"{more:,} environments. The `boots` view has them all.")
    return shown
