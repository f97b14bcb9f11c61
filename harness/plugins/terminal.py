"""Text for a terminal. What a model, a prompt or a run folder holds stays text: it cannot move the cursor."""

import json
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal

from rich.cells import cell_len

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    """With escapes in place of control characters."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def quoted(text: str) -> str:
    """On one line, with its spaces and line breaks visible."""
    return json.dumps(text, ensure_ascii=False)


def indented(text: str, mark: str = "  | ") -> str:
    """Every line is marked, so that none of a model's can pass for one of ours."""
    return "\n".join(mark + line for line in text.rstrip("\n").split("\n"))


def aligned(rows: Iterable[Sequence[str]], right: Sequence[bool]) -> list[str]:
    """Columns that are as wide as their widest cell. Nothing is cut to fit a terminal."""
    cells = [[inert(cell).replace("\n", "\\n").replace("\t", "\\t") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, to_right: bool) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if to_right else cell + padding

    return ["  ".join(map(padded, row, widths, right)).rstrip() for row in cells]


def plain_lines(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    numeric = [any(isinstance(row[index], int | float | Decimal) for row in rows) for index in range(len(columns))]
    return aligned([columns, *(["-" if value is None else str(value) for value in row] for row in rows)], numeric)
