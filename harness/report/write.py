"""Writes a report's files. The folder may be a stranger's, so a link there is replaced and never followed."""

import re
import uuid
from collections import Counter
from dataclasses import replace
from pathlib import Path

from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import ATTACHMENTS, RECEIPTS, TABLES, RunFolder
from studyseal.harness.report.charts import file_svg
from studyseal.harness.report.episodes import DAMAGE
from studyseal.harness.report.gather import Report, gather
from studyseal.harness.report.page import Page, render
from studyseal.harness.verify.checks import Verification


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
    """Write a new file and move it into place, which replaces a link there and does not follow it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            file.write(data)
        return draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
