"""The tables of one or more runs as LaTeX that needs only booktabs. Each carries the digests of its runs' seals."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from studyseal.analysis.compute import Table
from studyseal.harness.errors import InputError
from studyseal.harness.report import visible
from studyseal.harness.report.combined import Combined
from studyseal.harness.report.paper import LAYOUTS, without_repeats
from studyseal.harness.report.tabular import BREAK, Grid, breakable, escaped, grid_of, panels, tabular

# The text width of the article class, 345 pt, in em: at \footnotesize, and at the normal size, for a bare table.
FLOAT_WIDTH, BARE_WIDTH = 40.5, 34.5
# A page's height in lines of a table, how many a table's rules and headings take, and how much prose takes one.
MOST_LINES, RULE_LINES, PROSE_CHARACTERS = 54, 4, 60
BOLD = r"\textbf"
# LaTeX fails once 52 floats wait for a page, or 18 before 2015.
MOST_WAITING = 16
PREAMBLE = "% Needs \\usepackage{booktabs}.\n"


def headline_tables(tables: Sequence[Table]) -> list[Table]:
    """Those with rows that answer a study's questions. A study's own tables and a plug-in's always do."""
    return [table for table in without_repeats(tables) if table.rows and (table.custom or LAYOUTS[table.name].headline)]


def floats(combined: Combined, tables: Sequence[Table]) -> str:
    """A `table` environment for each of these of the combined tables, and more for one that is longer than a page."""
    found = [each for table in tables for each in _floats(combined, table)]
    batches = ("\n".join(found[start : start + MOST_WAITING]) for start in range(0, len(found), MOST_WAITING))
    others = [table.name for table in combined.tables if table.rows and table not in tables]
    hint = _comment(f"--table NAME gives the others: {', '.join(others)}") if others else ""
    return f"{PREAMBLE}{hint}\n" + "\n\\clearpage\n\n".join(batches)


def bare(combined: Combined, table: Table) -> str:
    """One `tabular`, for \\input. What a caption would say is in comments, and each caution is a note under it."""
    grid = _grid(combined, table, BARE_WIDTH)
    comments = [_comment(_description(table, grid)), *_seal_comments(_seals(combined, table))]
    body = tabular(grid, range(len(table.rows)), _cautions(combined, table))
    # Without the %, the line's end would be a space after the table, and so move it off the centre.
    return "".join([PREAMBLE, *comments, body, "%\n"])


def _grid(combined: Combined, table: Table, room: float) -> Grid:
    if not table.rows:
        raise InputError(f"The table {table.name} has no rows, so there is nothing to set in LaTeX.")
    if len(combined.runs) == 1:
        table = replace(table, columns=table.columns[1:], rows=tuple(row[1:] for row in table.rows))
    return grid_of(table, room)


def _floats(combined: Combined, table: Table) -> Iterator[str]:
    """A caution with a lead word, such as "Pilot", is in the caption, and any other is a note under the table."""
    grid, seals, cautions = _grid(combined, table, FLOAT_WIDTH), _seals(combined, table), _cautions(combined, table)
    notes = " ".join(each for each in cautions if not each.startswith(BOLD))
    source = [each for each in cautions if each.startswith(BOLD)]
    for name, digest in seals.items():
        owner = f" of {breakable(name)}" * (len(combined.runs) > 1)
        source.append(rf"{{\scriptsize Seal SHA-256{owner} \texttt{{{BREAK.join(re.findall('.{8}', digest))}}}.}}")
    about, parts = breakable(_description(table, grid)), list(panels(grid, FLOAT_WIDTH))
    prose_lines = len(" ".join([about, *source, notes]).replace(BREAK, "")) // PROSE_CHARACTERS
    for page, rows in enumerate(_pages(grid, (MOST_LINES - prose_lines) // len(parts) - RULE_LINES), 1):
        caption = [about if page == 1 else f"{escaped(_title(table))}, continued.", *source]
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\footnotesize\setlength{\belowcaptionskip}{6pt}\setlength{\emergencystretch}{4em}",
            rf"\caption{{{' '.join(caption)}}}",
            rf"\label{{tab:{table.name}{f'-{page}' * (page > 1)}}}",
            "\n\\par\\medskip\n".join(tabular(part, rows) for part in parts),
            *[rf"\par\medskip\raggedright {notes}\par"] * bool(notes),
            r"\end{table}",
        ]
        yield "".join(_seal_comments(seals)) + "\n".join(lines) + "\n"


def _pages(grid: Grid, most_lines: int) -> Iterator[range]:
    start, lines = 0, 0.0
    for row in range(len(grid.groups)):
        if lines and lines + grid.lines_in(row) > most_lines:
            yield range(start, row)
            start, lines = row, 0.0
        lines += grid.lines_in(row)
    yield range(start, len(grid.groups))


def _title(table: Table) -> str:
    return f"{table.name} (custom SQL)" if table.custom else LAYOUTS[table.name].title


def _description(table: Table, grid: Grid) -> str:
    title = ": ".join(filter(None, (_title(table), grid.shared)))
    return f"{title}." if table.custom else f"{title}. {LAYOUTS[table.name].note}".strip()


def _cautions(combined: Combined, table: Table) -> list[str]:
    """Each in LaTeX, with the word or two before its colon in bold."""
    found = map(breakable, combined.cautions_for(table))
    return [re.sub(r"^\w+( \w+)?:", lambda lead: f"{BOLD}{{{lead[0]}}}", caution) for caution in found]


def _seals(combined: Combined, table: Table) -> dict[str, str]:
    """By name, the SHA-256 of the seal of each verified run that has rows in the table."""
    names = {row[0] for row in table.rows}
    digests = {run.name: run.verification and run.verification.seal_sha256 for run in combined.runs}
    return {name: digest for name, digest in digests.items() if digest and name in names}


def _seal_comments(seals: Mapping[str, str]) -> list[str]:
    return [_comment(f"seal sha256 {digest} {name}") for name, digest in seals.items()]


def _comment(text: str) -> str:
    """On one line, so that no part of a name is read as LaTeX."""
    return f"% {' '.join(visible(text).split())}\n"
