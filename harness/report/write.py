"""Writes a report's files. The folder may be a stranger's, so a link there is replaced and never followed."""

import uuid
from dataclasses import replace
from pathlib import Path

from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import ATTACHMENTS, RECEIPTS, TABLES, RunFolder
from studyseal.harness.plugins.findings import Report
from studyseal.harness.report.charts import chart_files
from studyseal.harness.report.episodes import DAMAGE
from studyseal.harness.report.gather import gather
from studyseal.harness.report.page import Page, render
from studyseal.harness.verify.checks import Verification


def write_page(folder: RunFolder, target: Path, verification: Verification) -> tuple[Report, Page]:
    """The earlier page goes first: if this one cannot be written, that one must not still say that the run verifies."""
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
    import vl_convert

    written = []
    for name, svg in chart_files(report):
        written += [
            _write(into / f"{name}.svg", svg.encode()),
            _write(into / f"{name}.pdf", vl_convert.svg_to_pdf(svg)),
        ]
    return written


def check_targets(folder: RunFolder, page: Path, charts: Path | None) -> None:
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
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            file.write(data)
        return draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
