"""A run's tables as LaTeX floats that need only booktabs. Each caption carries the digest of the run's seal."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from studyseal.analysis import cells
from studyseal.analysis.compute import Table
from studyseal.analysis.database import run_of
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.report import visible
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import verify_path

# What fits a page of the article class at \footnotesize.
LINE_CHARACTERS = 78
CELL_CHARACTERS = 24
MOST_ROWS = 48
# LaTeX fails once 52 floats wait for a page, or 18 before 2015.
MOST_WAITING = 16
_COMMANDS = {"\\": "textbackslash", "^": "textasciicircum", "~": "textasciitilde", "<": "textless", ">": "textgreater"}
# How LaTeX must be given each character that it would not print as it is.
_SPELLED = {
    **{character: f"\\{command}{{}}" for character, command in (_COMMANDS | {"|": "textbar"}).items()},
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # At the start of a row, the line break before it would take these as its options. The others form ligatures.
    **{character: f"{{{character}}}" for character in "[*`"},
    **dict.fromkeys("\n\t", " "),
}
# Any character but those that pdflatex sets without a package.
_UNKNOWN = re.compile("[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ]")


def sealed_latex(folder: RunFolder, compute: Callable[[], Sequence[Table]], options: VerifyOptions) -> str:
    """The tables of a run or an attachment as LaTeX. A sealed one is verified first, since they carry its digest.

    Verifying computes the tables, so `compute` is called only where that gave none.
    """
    verification = verify_path(folder.root, options) if folder.sealed else None
    if verification and verification.failure:
        raise EvidenceError(f"{folder.root} does not verify, so no table may carry its seal. {verification.failure}")
    digest = verification.seal_sha256 if verification else None
    pilot = read_header(RunFolder(run_of(folder.root))).limit is not None
    tables = verification.tables if verification and verification.tables else compute()
    return to_latex(tables, digest, pilot=pilot, unchecked=bool(verification and not verification.passed))


def to_latex(tables: Sequence[Table], seal_sha256: str | None, *, pilot: bool, unchecked: bool = False) -> str:
    """The tables as one LaTeX text. `seal_sha256` is None for a run that is not sealed.

    A run is `unchecked` if a check that it needs could not be made, as without its plug-in.
    """
    if seal_sha256:
        digest = r"\allowbreak{}".join(re.findall(".{8}", seal_sha256))
        comment, source = f"seal sha256 {seal_sha256}", rf"Seal SHA-256 \texttt{{{digest}}}."
    else:
        comment, source = "PARTIAL: the run is not sealed", r"\textbf{Partial: the run is not sealed.}"
    if unchecked:
        source = rf"\textbf{{Not verified: a check could not be made.}} {source}"
    if pilot:
        source = rf"\textbf{{Pilot.}} {source}"
    floats = [f"% {comment}\n{each}" for table in tables for each in _floats(table, source)]
    batches = ("\n".join(floats[start : start + MOST_WAITING]) for start in range(0, len(floats), MOST_WAITING))
    return "% Needs \\usepackage{booktabs}.\n\n" + "\n\\clearpage\n\n".join(batches)


def escaped(text: str) -> str:
    """The text spelled so that LaTeX prints it, and runs nothing in it."""
    spelled = "".join(_SPELLED.get(character, character) for character in visible(text)).replace("--", "-{}-")
    return _UNKNOWN.sub(lambda match: f"{{[U+{ord(match[0]):04X}]}}", spelled)


def _floats(table: Table, source: str) -> Iterator[str]:
    """A float for each model, condition and block, whose names go into the caption."""
    columns = cells.shown_columns(table)
    captioned = {"kind", *(column for name in KINDS.built_in for column in KINDS[name].reporter.group)}
    grouped = [] if table.custom else [place for place, column in enumerate(columns) if column in captioned]
    kept = [place for place in range(len(columns)) if place not in grouped]
    numeric = [cells.is_numeric(table, columns[place]) for place in kept]
    headings = [cells.heading(table, columns[place]) for place in kept]
    lines = (cells.texts(table, values) for values in table.rows)
    groups = itertools.groupby(lines, lambda line: [f"{columns[p]} {line[p]}" for p in grouped if line[p] != "-"])
    for number, (names, members) in enumerate(groups, 1):
        rows = [[line[place] for place in kept] for line in members]
        title = escaped(", ".join([f"{table.name} (custom SQL)" if table.custom else table.name, *names]))
        for part, tabulars in enumerate(_pages(headings, numeric, rows)):
            caption = f"{title}, continued. {source}" if part else f"{title}. {source}"
            yield _float(caption, f"{table.name}-{number}-{part + 1}", tabulars)


def _pages(headings: list[str], numeric: list[bool], rows: list[list[str]]) -> Iterator[list[str]]:
    """The tabulars of each page. A wide table becomes several panels, one under the other."""
    widths = [_width(heading, [row[place] for row in rows]) for place, heading in enumerate(headings)]
    panels = list(_panels(widths, numeric, headings))
    step = max(MOST_ROWS // len(panels) - 3, 1)
    for start in range(0, len(rows), step):
        yield [_tabular(panel, [headings, *rows[start : start + step]], numeric, widths) for panel in panels]


def _width(heading: str, texts: Sequence[str]) -> int:
    return min(max(map(len, [*heading.split(), *texts])), CELL_CHARACTERS + 1)


def _panels(widths: list[int], numeric: list[bool], headings: list[str]) -> Iterator[list[int]]:
    """The columns of each panel. Every panel repeats the leading columns of text, which name a row."""

    def width(places: Sequence[int]) -> int:
        return sum(widths[place] + 2 for place in places)

    naming = list(range(numeric.index(True) if True in numeric else 0))
    naming = naming if width(naming) <= LINE_CHARACTERS // 2 else naming[:1]
    panel = list(naming)
    for place in (place for place in range(len(widths)) if place not in naming):
        # An interval stays beside its estimate.
        ahead = [place + 1] if headings[place + 1 : place + 2] == [cells.INTERVAL] else []
        if (
            len(panel) > len(naming)
            and headings[place] != cells.INTERVAL
            and width([*panel, place, *ahead]) > LINE_CHARACTERS
        ):
            yield panel
            panel = list(naming)
        panel.append(place)
    yield panel


def _tabular(panel: list[int], rows: list[list[str]], numeric: list[bool], widths: list[int]) -> str:
    sides = {place: "r" if numeric[place] else "l" for place in panel}
    shape = "".join(
        f"p{{{CELL_CHARACTERS // 2}em}}" if widths[place] > CELL_CHARACTERS else sides[place] for place in panel
    )
    stacked = {place: r"\\".join(map(escaped, rows[0][place].split())) for place in panel}
    head = " & ".join(rf"\shortstack[{sides[place]}]{{{stacked[place]}}}" for place in panel)
    body = (" & ".join(_cell(row[place], numeric[place]) for place in panel) + r" \\" for row in rows[1:])
    lines = [rf"\begin{{tabular}}{{{shape}}}", r"\toprule", head + r" \\", r"\midrule", *body, r"\bottomrule"]
    return "\n".join([*lines, r"\end{tabular}"])


def _cell(text: str, numeric: bool) -> str:
    """A null is a dash, and a negative number has a true minus sign."""
    if text == "-":
        return "--"
    return re.sub(r"(?<!\S)-", "$-$", escaped(text)) if numeric else escaped(text)


def _float(caption: str, label: str, tabulars: Sequence[str]) -> str:
    start = [
        r"\begin{table}[htbp]",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\setlength{\belowcaptionskip}{6pt}",
    ]
    named = [rf"\caption{{{caption}}}", rf"\label{{tab:{label}}}"]
    return "\n".join([*start, *named, "\n\\par\\medskip\n".join(tabulars), r"\end{table}", ""])
