"""CSV and TSV. The header is the row that names the study's columns, so titles above it are passed over."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from studyseal.harness.errors import InputError
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.study import sizes
from studyseal.harness.study.data.lines import lines_of, opened
from studyseal.harness.study.data.rows import Row, by_column, column

SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 20
HEAD_CHARACTERS = 2**20
_QUOTED = re.compile(r' *"([^"]|"")*+"')


def read_delimited(path: Path, wanted: Collection[str], given: Sequence[str] | None = None) -> Iterable[Row]:
    """`given` is the header of a file that has none."""
    csv.field_size_limit(sizes.ROW_BYTES)
    with opened(path) as file:
        head = file.read(HEAD_CHARACTERS)
    headers = {separator: _header(head, separator, wanted, given) for separator in SEPARATORS}
    best = max(rank for rank, _ in headers.values())
    errors = []
    # A file of one column does not show its separator, and fits any that does not occur in it.
    for separator, line in ((separator, line) for separator, (rank, line) in headers.items() if rank == best):
        # Blank lines stand for those above the header, whose quotes need not pair up.
        below = functools.partial(lines_of, path, line)
        try:
            return Spooled(_rows(str(path), _reader(below, separator, strict=True), wanted, given))
        except csv.Error as error:
            errors.append(InputError(f"{path} {error}."))
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _is_unquoted(lines: Iterable[str]) -> bool:
    """Plain TSV has no quoting, so a quote that opens a cell and does not close it is part of the text."""
    widths, stray = set(), False
    for cells in (line.removesuffix("\n").split("\t") for line in lines if line.strip()):
        widths.add(len(cells))
        stray = stray or any(cell.lstrip().startswith('"') and not _QUOTED.fullmatch(cell) for cell in cells)
    return len(widths) == 1 and widths != {1} and stray


def _reader(lines: Callable[[], Iterable[str]], separator: str, *, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, with the line on which it starts."""
    plain = separator == "\t" and _is_unquoted(lines())
    reader = csv.reader(
        lines(),
        delimiter=separator,
        quoting=csv.QUOTE_NONE if plain else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=strict,
    )
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise csv.Error(
                f"line {line}: a cell has over {sizes.ROW_BYTES // 2**20} MiB, which is the limit. Close its quote"
            ) from error
        raise csv.Error(
            f'line {line}: its quotes do not pair up ({error}). Write a quote inside a cell as ""'
        ) from error


def _header(
    text: str, separator: str, wanted: Collection[str], given: Sequence[str] | None
) -> tuple[tuple[int, int], int]:
    """The likeliest header's rank and line: by how many wanted columns it names, and then by its width."""
    head = itertools.islice(_reader(lambda: io.StringIO(text), separator, strict=False), ROWS_ABOVE_HEADER)
    if given:
        return (sum(len(cells) == len(given) for _, cells in head), 0), 1
    ranked = [((len({*map(column, cells)} & {*wanted}), sum(map(bool, cells))), line) for line, cells in head]
    return max(ranked, key=lambda each: each[0], default=((0, 0), 1))


def _rows(
    file: str, rows: Iterator[tuple[int, list[str]]], wanted: Collection[str], given: Sequence[str] | None
) -> Iterator[Row]:
    header_line, names = (1, list(given)) if given else next(rows, (1, []))
    by_column(file, f"line {header_line}", ((name, None) for name in names), wanted)
    for line, cells in rows:
        pairs = ((name, cell or None) for name, cell in itertools.zip_longest(names, cells) if name and name.strip())
        row = by_column(file, f"line {line}", pairs, wanted)
        if cells == ["```"]:
            raise row.error("this is a Markdown code fence, and no row. Remove it")
        if any(map(str.strip, cells[len(names) :])):
            raise row.error(
                f"it has {len(cells)} cells under {len(names)} columns. Quote a cell that holds the separator"
            )
        # Files that were joined repeat their header.
        if [cell.lstrip("\ufeff") for cell in cells] != names:
            yield row
