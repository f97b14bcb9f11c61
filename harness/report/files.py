"""Writes a report's page and charts, and never into a run's evidence or through a stranger's link."""

import itertools
import re
import uuid
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder, refuse_among_evidence
from studyseal.harness.report import REPORT
from studyseal.harness.report.attached import run_holding
from studyseal.harness.report.charts import file_svg
from studyseal.harness.report.content import Content

END_OF_TITLE, TITLE_WITHIN_BYTES = b"Studyseal report</title>", 4096


def export_charts(content: Content, into: Path) -> list[Path]:
    """Write each chart as SVG and PDF, with its runs' seals and how far they can be trusted. Returns the files."""
    import vl_convert

    written, numbers = [], Counter[str]()
    for own, chart in content.charts():
        runs = [own] if own else content.sound_runs
        seals = [run.named(f"Seal SHA-256 {seal}") for run in runs if (seal := run.report.verified.seal_sha256)]
        svg = file_svg(chart, own.report.caution if own else " ".join(content.cautions), " ".join(seals))
        stem = "-".join(re.findall(r"\w+", f"{own.name if own else ''} {chart.name}"))
        numbers[stem] += 1
        name = f"{stem}-{numbers[stem]}"
        written += [write(into / f"{name}.svg", svg.encode()), write(into / f"{name}.pdf", vl_convert.svg_to_pdf(svg))]
    return written


def check_targets(folders: Sequence[RunFolder], page: Path, charts: Path | None) -> None:
    """Raise InputError if writing the page or the charts there would harm a run or another file."""
    if page.suffix not in (".html", ".htm"):
        raise InputError(f"{page} would be overwritten with a web page. Give --out a name that ends in .html.")
    if page.is_dir() and not page.is_symlink():
        raise InputError(f"{page} is a folder. Remove it, or name another file with --out.")
    is_own = [page.parent.resolve()] == [folder.root.resolve() for folder in folders]
    if page.name == REPORT and RunFolder(page.parent).shards() and not is_own:
        raise InputError(f"{page} is the page of the run that holds it. Name another file with --out.")
    roots = [run_holding(folder).root.resolve() for folder in folders]
    for root, place in itertools.product(roots, filter(None, (page.parent, charts))):
        refuse_among_evidence(place)
        steps = (place.absolute(), *place.absolute().parents)
        if link := next((s for s in steps if s.is_symlink() and s.parent.resolve().is_relative_to(root)), None):
            raise InputError(f"{link} is a link inside the run, and could lead anywhere. Name a place outside the run.")


def unclaimed(page: Path) -> Path:
    """A place for a page that the user did not name. Raises InputError if a file there is not an earlier report."""
    if page.is_file():
        with page.open("rb") as file:
            if END_OF_TITLE not in file.read(TITLE_WITHIN_BYTES):
                raise InputError(f"{page} exists, and is no Studyseal report. Name another file with --out.")
    return page


def write(target: Path, data: bytes) -> Path:
    """Write a new file and move it into place. The folder may be a stranger's, so a link is replaced, not followed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{uuid.uuid4().hex}")
    try:
        with draft.open("xb") as file:
            file.write(data)
        return draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
