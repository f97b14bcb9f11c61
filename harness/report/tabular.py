"""Sets one table as a booktabs `tabular` of at most a given width. Widths are in em, and estimated from the text."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from studyseal.analysis import cells
from studyseal.analysis.combine import QUESTION
from studyseal.analysis.compute import Table
from studyseal.harness.report import visible
from studyseal.harness.report.labels import labels_of, phrase
from studyseal.harness.report.paper import LAYOUTS, NULL

GAP = 0.9
BREAK = r"\allowbreak{}"
# A column of text is wrapped to no less than this. In a custom table, it is wrapped to no more than WIDEST.
NARROWEST, WIDEST = 6.5, 12
# Where these differ, they head groups of rows even if there is room for them as columns.
ALWAYS_GROUPED = ("block", "contrast", "kind")
HEADINGS = {"control": "From", "other": "To", "cache_reason": "Cache reason"}
# Computer Modern's widths, rounded up. Any other character counts as a digit does.
_WIDTHS = {
    **dict.fromkeys("ijl.,:;'![]|", 0.28),
    **dict.fromkeys("frstI -()_", 0.39),
    **dict.fromkeys("bdhknpquvxy", 0.56),
    **dict.fromkeys("ABCDEFGHKLNOPQRSTUVXYZw&#<>+=@", 0.78),
    **dict.fromkeys("mMW%ÆŒ", 1.03),
}
_COMMANDS = {"\\": "textbackslash", "^": "textasciicircum", "~": "textasciitilde", "<": "textless", ">": "textgreater"}
# How LaTeX must be given each character that it would not print as it is.
_SPELLED = {
    **{character: f"\\{command}{{}}" for character, command in (_COMMANDS | {"|": "textbar"}).items()},
    **{character: f"\\{character}" for character in "#$%&_{}"},
    # At the start of a row, the line break before it would take these as its options. The others form ligatures.
    **{character: f"{{{character}}}" for character in "[*`"},
}
# Any character but those that pdflatex sets without a package.
_UNKNOWN = re.compile("[^ -~À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿĀ-ăĆ-ďĒ-ėĚ-ĥĨ-ĭİıĹ-ľŁ-ňŌ-ťŨ-űŴ-ž–—‘’“”…]")  # noqa: RUF001


@dataclass(frozen=True)
class Column:
    """A heading, which breaks at each newline, and a text for each row. One with a `limit` is wrapped to that width."""

    heading: str
    texts: Sequence[str]
    numeric: bool = False
    limit: float | None = None

    @cached_property
    def width(self) -> float:
        return self.limit or max(map(width_of, {*self.heading.split("\n"), *self.texts}))


@dataclass(frozen=True)
class Grid:
    """A table that is ready to be set. The first `naming` columns say what a row is, with its text in `groups`.

    `shared` names what all the rows have in common.
    """

    columns: Sequence[Column]
    naming: int
    groups: Sequence[str]
    shared: str = ""

    @cached_property
    def span(self) -> float:
        """The width for a group's heading or a note. More than the columns have would stretch the last of them."""
        return max(0.9 * _width(self.columns), min(max(map(width_of, set(self.groups))), 2 * WIDEST))

    def lines_in(self, row: int) -> float:
        """About how many lines a row takes, with the heading of the group that it starts."""
        own = max([1, *(_lines(each.texts[row], each.limit) for each in self.columns if each.limit)])
        starts_group = self.groups[row] and (row == 0 or self.groups[row] != self.groups[row - 1])
        return own + (_lines(self.groups[row], self.span) + 0.5 if starts_group else 0)


def escaped(text: str) -> str:
    """The text spelled so that LaTeX prints it, and runs nothing in it."""
    spelled = "".join(_SPELLED.get(character, character) for character in _printable(text))
    return re.sub("-(?=-)", "-{}", spelled)


def breakable(text: str, room: float = WIDEST) -> str:
    """The text escaped, and free to break inside a name. A word that is wider than `room` may break anywhere."""
    spelled = []
    for piece in re.findall(r"[^ /_-]*[ /_-]+|[^ /_-]+", _printable(text)):
        parts = re.findall(".{1,4}", piece) if width_of(piece) > room else [piece]
        spelled += [escaped(part) + BREAK * (part[-1] not in " -") for part in parts]
    return "".join(spelled).removesuffix(BREAK)


def width_of(text: str) -> float:
    return sum(_WIDTHS.get(character, 0.5) for character in _printable(text))


def grid_of(table: Table, room: float) -> Grid:
    """A table with rows. A shipped one is fitted into `room`, while a custom one may need several `panels`."""
    if table.custom:
        return _custom_grid(table)
    rows = table.dicts()
    labels = labels_of(rows)
    measures = [Column(each.heading, texts, each.numeric) for each, texts in LAYOUTS[table.name].filled(rows)]
    naming = {
        key: Column(HEADINGS.get(key, key.capitalize()), [text or NULL for text in texts])
        for key, texts in labels.own.items()
    }
    room -= _width(measures) + GAP
    grouped = []
    for key in list(naming)[:-1]:
        # Who was measured stays in columns for as long as wrapping can fit them, so that neighbours can be compared.
        needed = _width([each if key in QUESTION else _wrapped(each, NARROWEST) for each in naming.values()])
        if key not in ALWAYS_GROUPED and needed <= room:
            break
        grouped.append(key)
        del naming[key]
    groups = [phrase({key: labels.own[key][row] for key in grouped}) for row in range(len(rows))]
    fitted = _fitted(list(naming.values()), room)
    return Grid([*fitted, *measures], len(fitted), [group or NULL * any(groups) for group in groups], labels.shared)


def panels(grid: Grid, room: float) -> Iterator[Grid]:
    """The grid in parts that each fit into `room`, and each repeat the columns that name a row."""
    naming, panel = grid.columns[: grid.naming], list[Column]()
    for column in grid.columns[grid.naming :]:
        if panel and _width([*naming, *panel, column]) > room + 1e-6:
            yield replace(grid, columns=[*naming, *panel])
            panel = []
        panel.append(column)
    yield replace(grid, columns=[*naming, *panel])


def tabular(grid: Grid, rows: range, notes: Sequence[str] = ()) -> str:
    """These rows of the grid. `notes` are LaTeX, and stand under the last rule."""
    sides = ["r" if column.numeric else "l" for column in grid.columns]
    shape = rf"@{{\hspace{{{GAP}em}}}}".join(sides)
    span = rf"\multicolumn{{{len(sides)}}}{{@{{}}p{{{grid.span:.1f}em}}@{{}}}}"
    lines = [rf"\begin{{tabular}}{{@{{}}{shape}@{{}}}}", r"\toprule"]
    lines += [" & ".join(map(_heading, grid.columns, sides)) + r" \\", r"\midrule"]
    for number, (group, members) in enumerate(itertools.groupby(rows, grid.groups.__getitem__)):
        if group:
            lines += [r"\addlinespace"] * bool(number) + [rf"{span}{{\raggedright\itshape {breakable(group)}}} \\"]
        lines += [" & ".join(_cell(column, row) for column in grid.columns) + r" \\" for row in members]
    under = [rf"{span}{{\raggedright\footnotesize {note}}} \\" for note in notes]
    return "\n".join([*lines, r"\bottomrule", *under, r"\end{tabular}"])


def _printable(text: str) -> str:
    return _UNKNOWN.sub(lambda match: f"[U+{ord(match[0]):04X}]", re.sub("[\n\t]", " ", visible(text)))


def _custom_grid(table: Table) -> Grid:
    columns = []
    for name, values in zip(table.columns, zip(*table.rows, strict=True), strict=True):
        numeric = all(value is None or cells.is_number(value) for value in values)
        column = Column(" ".join(name.split()), list(map(cells.plain, values)), numeric)
        columns.append(_wrapped(column, WIDEST))
    naming = next((place for place, column in enumerate(columns) if column.numeric), 0)
    return Grid(columns, naming if _width(columns[:naming]) <= 2 * WIDEST else 2, [""] * len(table.rows))


def _width(columns: Sequence[Column]) -> float:
    return sum(column.width + GAP for column in columns) - GAP


def _lines(text: str, room: float) -> int:
    """Ragged lines are about five sixths full."""
    return 1 if width_of(text) <= room else math.ceil(1.2 * width_of(text) / room)


def _wrapped(column: Column, limit: float) -> Column:
    return replace(column, limit=limit) if column.width > limit else column


def _fitted(columns: Sequence[Column], room: float) -> list[Column]:
    """The columns, with the widest wrapped so that they fit together."""
    limit, left = math.inf, room - GAP * (len(columns) - 1)
    widths = sorted(column.width for column in columns)
    for place, width in enumerate(widths):
        if width > (share := left / (len(widths) - place)):
            limit = max(math.floor(share * 10) / 10, NARROWEST / 2)
            break
        left -= width
    return [_wrapped(column, limit) for column in columns]


def _heading(column: Column, side: str) -> str:
    if column.limit and width_of(column.heading) > column.limit:
        return rf"\parbox[b]{{{column.limit}em}}{{\raggedright {breakable(column.heading, column.limit)}}}"
    first, *others = map(escaped, column.heading.split("\n"))
    return rf"\shortstack[{side}]{{\strut {first}\\\strut {others[0]}}}" if others else first


def _cell(column: Column, row: int) -> str:
    """A null is a dash, and a negative number has a true minus sign."""
    if (text := column.texts[row]) == NULL:
        return "--"
    if column.limit and width_of(text) > column.limit:
        return rf"\parbox[t]{{{column.limit}em}}{{\raggedright {breakable(text, column.limit)}\strut}}"
    return re.sub(r"(?<!e)-(?=\d)", "$-$", escaped(text).replace("{[}", "[")) if column.numeric else escaped(text)
