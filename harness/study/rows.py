"""Reads the rows of a data file: CSV, TSV, JSON, JSON lines or Parquet, from a path or the Hugging Face Hub.

Every scalar in a row is text, whatever the format. `wanted` always names the columns that the study would use.
"""

import ast
import csv
import functools
import glob
import io
import itertools
import json
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path
from typing import TextIO

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import without_duplicates
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.study import files

PARQUET_ROWS = 50_000
SEPARATORS = ",;\t|"
ROWS_ABOVE_HEADER = 20
HEAD_CHARACTERS = 2**20
_QUOTED = re.compile(r' *"([^"]|"")*+"')
# How many characters of a JSON file are read at a time.
WINDOW = 2**20
# A number, an escape or a word such as -Infinity that the window cuts fails this close to the window's end.
_LONGEST_TOKEN = 16
_STARTS_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|content|name)["']\s*:""", re.IGNORECASE)
_PIECES = re.compile(r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|array\(|,\s++dtype=[^()]*+\)|[\w.+-]+|\S""")
_BETWEEN = re.compile(r"[\s,\ufeff]*")


class Number(str):
    """A number as its file spells it, so that 1.50 stays 1.50 and is still a number inside JSON."""


class SpeltFloat(float):
    """A number in a template. It counts as one, and prints as its file spells it."""

    def __init__(self, spelling: str) -> None:
        self._spelling = spelling

    def __str__(self) -> str:
        return self._spelling


@dataclass(frozen=True)
class Row:
    """One row, with the file and the line that errors name. `cells` are by `column` name."""

    file: str
    place: str
    cells: Json

    def error(self, cause: object) -> InputError:
        return InputError(f"{self.file} {self.place}: {cause}{'' if str(cause).endswith('?') else '.'}")


def read_rows(name: str, folder: Path, wanted: Collection[str], header: Sequence[str] | None) -> Iterator[Row]:
    """The rows of the file, glob or Hub address `name`. `header` names the columns of a CSV file that has none."""
    count = 0
    for path in _from_hub(name) if name.startswith(files.HUB) else files.data_files(folder, name):
        if path.suffix.lower() not in READERS:
            raise InputError(f"{path} is not a kind of file that can be read. Save it as {', '.join(READERS)}.")
        files.refuse_large_file(path, files.DATA_BYTES)
        read = READERS[path.suffix.lower()]
        if header and read is not _read_delimited:
            raise InputError(f"{path} names its own columns. Remove `columns`.")
        for row in _read_delimited(path, wanted, header) if header else read(path, wanted):
            files.refuse_many(count := count + 1, row.file)
            yield row


def _from_hub(name: str) -> list[Path]:
    from studyseal.harness.study import hub

    address = hub.Address.parse(name)
    if not address.on_hub.is_pinned:
        raise InputError(f"{name} is not pinned to a commit, so its rows could change. Write {hub.pinned(address)}")
    if not address.path:
        raise InputError(f"{name} names no file. Add its path, such as /data/test-*.parquet.")
    return hub.matching_files(address, files.DATA_BYTES)


@functools.lru_cache(4096)
def column(name: str) -> str:
    """A column's name in one form, so that `Question Text`, `question (text)` and `question_text` are the same."""
    return re.sub(r"\W+", "_", unicodedata.normalize("NFC", name)).strip("_").casefold()


def by_column(file: str, place: str, pairs: Iterable[tuple[str, object]], wanted: Collection[str]) -> Row:
    """A row from its names and values. Only a column that is not `wanted` may be repeated."""
    row = Row(file, place, {})
    for name, value in pairs:
        if (key := column(name)) in row.cells and key in wanted:
            raise row.error(f"`{key}` is given twice. Keep one")
        row.cells[key] = value
    return row


def as_text(value: object) -> str:
    """Text as it is, and anything else as JSON in which numbers keep their spelling."""
    return str(value) if isinstance(value, str) else _as_json(value)


def _as_json(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_as_json(key)}: {_as_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(_as_json, value))}]"
    return str(value) if isinstance(value, Number | SpeltFloat) else json.dumps(value, ensure_ascii=False)


@contextmanager
def _opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} line {_undecodable_line(path)}: this is not UTF-8. Save the file as UTF-8."
        ) from error


def _undecodable_line(path: Path) -> int:
    line = 1
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        while text := file.read(2**20):
            if escaped := re.search("[\udc80-\udcff]", text):
                return line + text.count("\n", 0, escaped.start())
            line += text.count("\n")
    return line


def _lines_of(path: Path, first: int = 1) -> Iterator[str]:
    """The file's lines, with blank ones in place of those above line `first`."""
    with _opened(path) as file:
        for number, line in enumerate(iter(functools.partial(file.readline, files.ROW_BYTES + 1), ""), 1):
            files.refuse_long_row(len(line), path, f"line {number}")
            yield line if number >= first else "\n"


def _read_delimited(path: Path, wanted: Collection[str], given: Sequence[str] | None = None) -> Iterable[Row]:
    """CSV or TSV. The header is the row that names the wanted columns, so titles above it are passed over.

    `given` is the header of a file that has none.
    """
    csv.field_size_limit(files.ROW_BYTES)
    with _opened(path) as file:
        head = file.read(HEAD_CHARACTERS)
    headers = {separator: _header(head, separator, wanted, given) for separator in SEPARATORS}
    best = max(rank for rank, _ in headers.values())
    errors = []
    # A file of one column does not show its separator, and fits any that does not occur in it.
    for separator, line in ((separator, line) for separator, (rank, line) in headers.items() if rank == best):
        # Blank lines stand for those above the header, whose quotes need not pair up.
        below = functools.partial(_lines_of, path, line)
        try:
            return Spooled(_rows(str(path), _reader(below, separator, strict=True), wanted, given))
        except csv.Error as error:
            errors.append(InputError(f"{path} {error}."))
        except InputError as error:
            errors.append(error)
    raise errors[0]


def _is_unquoted(lines: Iterable[str]) -> bool:
    """Whether this is plain TSV, which has no quoting: a quote that opens a cell and never closes shows it."""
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
                f"line {line}: a cell has over {files.ROW_BYTES // 2**20} MiB, which is the limit. Close its quote"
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


_DECODER = json.JSONDecoder(
    object_pairs_hook=without_duplicates, parse_float=Number, parse_int=Number, parse_constant=lambda _: None
)


def messages_in(cell: object) -> object:
    """The list of messages that a text spells, as JSON or as pandas writes one to CSV. Any other cell is left alone."""
    found = _list_in(cell) if isinstance(cell, str) and _STARTS_MESSAGES.match(cell) else []
    has_role = found and isinstance(found[0], dict) and "role" in (column(str(key)) for key in found[0])
    return _spelt(found) if has_role else cell


def texts_in(cell: object) -> object:
    """As `messages_in`, for a list of texts."""
    found = _list_in(cell) if isinstance(cell, str) and cell.lstrip().startswith("[") else []
    return found if found and all(type(each) is str for each in found) else cell


def structure_in(cell: object) -> object:
    """The list or mapping that a text spells: as JSON, or as pandas writes Python's and NumPy's to CSV."""
    if not (isinstance(cell, str) and cell.lstrip().startswith(("[", "{"))):
        return cell
    with suppress(ValueError, RecursionError):
        return _DECODER.decode(cell.strip())
    # NumPy puts no commas between items, and Python would read such texts as one.
    pieces = [piece for piece in _PIECES.findall(cell) if not re.match(r"array\(|,\s+dtype=", piece)]
    pairs = itertools.pairwise([*pieces, "]"])
    spelt = "".join(piece + "," * (piece[0] not in "[{,:" and after[0] not in "]},:") for piece, after in pairs)
    return _spelt(found[0]) if len(found := _list_in(f"[{spelt}]")) == 1 else cell


def _list_in(text: str) -> list[object]:
    for parse in (_DECODER.decode, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(found := parse(text.strip()), list):
                return found
    return []


def _read_json_rows(path: Path, wanted: Collection[str]) -> Iterator[Row]:
    """JSON objects: one after another, in a list, or in the one list that an object wraps."""
    file, rest = str(path), _values(path)
    values = list(itertools.islice(rest, 2))
    if len(values) == 1 and isinstance(whole := values[0][1], dict) and not {*map(column, whole)} & {*wanted} - {"id"}:
        lists = [
            (key, items)
            for key, items in whole.items()
            if items and isinstance(items, list) and isinstance(items[0], dict)
        ]
        if len(lists) == 1:
            values = [(f"item {number} of `{lists[0][0]}`", item) for number, item in enumerate(lists[0][1], 1)]
    if len(values) == 1 and isinstance(only := values[0][1], dict) and _is_by_column(only):
        raise InputError(
            f'{path} holds one list for each column. Save it by rows, as pandas does with orient="records".'
        )
    for place, value in itertools.chain(values, rest):
        if not isinstance(value, dict):
            raise Row(file, place, {}).error('this is not a JSON object. Write each row as {"prompt": "..."}')
        yield by_column(file, place, value.items(), wanted)


def _is_by_column(only: dict[str, object]) -> bool:
    """Whether a file's only object has a list or a mapping for each column, as pandas saves by default."""
    return (
        "messages" not in only
        and bool(only)
        and all(
            isinstance(cells, dict) or (isinstance(cells, list) and not any(isinstance(cell, dict) for cell in cells))
            for cells in only.values()
        )
    )


def _values(path: Path) -> Iterator[tuple[str, object]]:
    """Each value of a JSON file with its line. The items of a list at the top count as values."""
    with _opened(path) as file:
        window, line, is_first = _Window(file, path), 1, True
        in_list = window.take("[")
        while window.skip():
            if in_list and window.take("]"):
                in_list = False
                continue
            line = window.line
            try:
                value, is_first = window.value(may_wrap_rows=is_first and not in_list), False
            except json.JSONDecodeError as error:
                place = window.place_of(error)
                raise InputError(f"{path} line {line}: this is not JSON ({error.msg} at {place}).") from error
            except UnicodeDecodeError:
                raise
            except (ValueError, RecursionError) as error:
                cause = "it is too deep" if isinstance(error, RecursionError) else error
                raise InputError(f"{path} line {line}: {cause}.") from error
            yield f"line {line}", value
    if in_list:
        raise InputError(f"{path} line {line}: the file ends before its list does, so rows may be missing.")


class _Window:
    """Reads JSON a stretch at a time, since a whole list of rows may be on one line. `line` is where it has got to."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._first_line = self.line = 1
        self._first_column = self._place = 0
        self._file, self._path, self._text = file, path, ""

    def skip(self) -> bool:
        """Moves to the next value or bracket, and returns whether there is one."""
        while True:
            between = _BETWEEN.match(self._text, self._place)
            self._move(between.end() if between else self._place)
            if self._place < len(self._text) or not self._slide():
                return self._place < len(self._text)

    def take(self, bracket: str) -> bool:
        """Moves past the bracket if it comes next, and returns whether it did."""
        found = self.skip() and self._text[self._place] == bracket
        self._place += found
        return found

    def value(self, may_wrap_rows: bool) -> object:
        """The next value. One that wraps all the rows may be larger than a row, though no string in it may."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._place)
            except json.JSONDecodeError as error:
                in_string = error.msg.startswith("Unterminated string")
                if not (in_string or error.pos >= len(self._text) - _LONGEST_TOKEN):
                    raise
                row_start = error.pos if may_wrap_rows else self._place
                files.refuse_long_row(len(self._text) - row_start, self._path, f"line {self.line}")
                if not self._slide():
                    raise
            else:
                if isinstance(value, dict) or end < len(self._text) - _LONGEST_TOKEN or not self._slide():
                    self._move(end)
                    return value

    def place_of(self, error: json.JSONDecodeError) -> str:
        column = error.colno + (self._first_column if error.lineno == 1 else 0)
        return f"line {self._first_line + error.lineno - 1}, column {column}"

    def _move(self, place: int) -> None:
        self.line, self._place = self.line + self._text.count("\n", self._place, place), place

    def _slide(self) -> bool:
        """Drops what lies before the place, and reads at least as much again as is left."""
        if more := self._file.read(max(WINDOW, len(self._text) - self._place)):
            line_start = self._text.rfind("\n", 0, self._place) + 1
            self._first_column = self._place - line_start + (0 if line_start else self._first_column)
            self._first_line, self._text, self._place = self.line, self._text[self._place :] + more, 0
        return bool(more)


def _read_parquet(path: Path, wanted: Collection[str]) -> Iterator[Row]:
    import duckdb
    import polars

    try:
        frame = polars.scan_parquet(path, glob=False, hive_partitioning=False)
        files.refuse_many(count := frame.select(polars.len()).collect().item(), str(path))
        _refuse_large_when_unpacked(path)
        frame = frame.with_columns(polars.col(polars.Float32).cast(polars.String).cast(polars.Float64))
        for start in range(0, count, PARQUET_ROWS):
            for n, row in enumerate(frame.slice(start, PARQUET_ROWS).collect().iter_rows(named=True), start + 1):
                files.refuse_long_row(sum(len(v) for v in row.values() if isinstance(v, str | bytes)), path, f"row {n}")
                yield by_column(str(path), f"row {n}", ((k, _spelt(v)) for k, v in row.items()), wanted)
    except (polars.exceptions.PolarsError, duckdb.Error, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from error


def _refuse_large_when_unpacked(path: Path) -> None:
    """Checks the sizes in a Parquet file's footer, since a few kilobytes of it can hold gigabytes of text."""
    import duckdb

    sized = """SELECT max(total_uncompressed_size // greatest(row_group_num_rows, 1)), max(total_uncompressed_size)
        FROM parquet_metadata(?)"""
    with duckdb.connect() as connection:
        [(row, column)] = connection.execute(sized, [glob.escape(str(path.absolute()))]).fetchall()
    files.refuse_long_row(row or 0, path, "unpacked")
    if (column or 0) > files.DATA_BYTES:
        raise InputError(
            f"{path} unpacks to {column / 2**20:,.0f} MiB in one row group, and the limit is"
            f" {files.DATA_BYTES // 2**20:,} MiB. Save it with smaller row groups."
        )


def _spelt(value: object) -> object:
    """A value with its scalars as text, as JSON and CSV give them."""
    if isinstance(value, dict):
        return {str(key): _spelt(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_spelt, value))
    if value is None or isinstance(value, bool | Number):
        return value
    # A column of whole numbers becomes floats, with NaN, as soon as one is missing.
    if isinstance(value, float):
        return None if value != value else Number(int(value) if value.is_integer() else value)
    return Number(value) if isinstance(value, int | Decimal) else str(value)


READERS: dict[str, Callable[[Path, Collection[str]], Iterable[Row]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _read_json_rows),
    **dict.fromkeys((".csv", ".tsv"), _read_delimited),
    ".parquet": _read_parquet,
}
