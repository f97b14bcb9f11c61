"""Text for a terminal. What a model, a prompt or a run folder holds stays text: it cannot move the cursor."""

import json
import re
import shlex
from collections.abc import Iterable, Sequence
from decimal import Decimal

from rich.cells import cell_len, chop_cells

WIDTH = 100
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
    cells = [list(map(one_line, row)) for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, to_right: bool) -> str:
        padding = " " * (width - cell_len(cell))
        return padding + cell if to_right else cell + padding

    return ["  ".join(map(padded, row, widths, right)).rstrip() for row in cells]


def plain_lines(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    numeric = [any(isinstance(row[index], int | float | Decimal) for row in rows) for index in range(len(columns))]
    return aligned([columns, *(["-" if value is None else str(value) for value in row] for row in rows)], numeric)


def one_line(text: str) -> str:
    """Inert, and with escapes for line breaks and tabs too."""
    return inert(text).replace("\n", "\\n").replace("\t", "\\t")


def cut(text: str, width: int = WIDTH) -> str:
    """On one line of at most this many columns, which ends in dots if it was longer."""
    line = one_line(text[: 4 * width])
    return line if cell_len(line) <= width and len(text) <= 4 * width else f"{chop_cells(line, width - 3)[0]}..."


def filled(text: str, indent: str = "", hanging: str | None = None) -> list[str]:
    """Prose in lines that fit the screen. Those after the first are indented by `hanging`, if that is given."""
    later, lines = indent if hanging is None else hanging, list[str]()
    for word in filter(None, one_line(text).split(" ")):
        for piece in chop_cells(word, WIDTH - max(len(indent), len(later))):
            if lines and cell_len(f"{lines[-1]} {piece}") <= WIDTH:
                lines[-1] += f" {piece}"
            else:
                lines.append((later if lines else indent) + piece)
    return lines


def command_lines(words: Sequence[str]) -> list[str]:
    """An indented command that fits the screen. A line that goes on ends in a backslash, so that it can be pasted."""
    lines, room = [" "], WIDTH - len(" \\")
    for word in words:
        whole = shlex.quote(word)
        if cell_len(f"{lines[-1]} {whole}") <= room:
            lines[-1] += f" {whole}"
            continue
        # A shell joins the pieces of a word that is too long for a line, as long as no space comes between them.
        pieces = [f"    {whole}"] if cell_len(whole) <= room - 4 else _quoted_pieces(word, room)
        lines[-1] += " \\"
        lines += [*(f"{piece}\\" for piece in pieces[:-1]), pieces[-1]]
    return lines


def _quoted_pieces(word: str, room: int) -> list[str]:
    pieces = [""]
    for character in word:
        if cell_len(shlex.quote(pieces[-1] + character)) > room:
            pieces.append("")
        pieces[-1] += character
    return list(map(shlex.quote, pieces))
