"""JSON and JSON lines: objects one after another, in a list, or in the one list that an object wraps."""

import itertools
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TextIO

from studyseal.harness.errors import InputError
from studyseal.harness.evidence.strict_json import without_duplicates
from studyseal.harness.study import sizes
from studyseal.harness.study.data.lines import opened
from studyseal.harness.study.data.rows import Number, Row, by_column, column

_DECODER = json.JSONDecoder(
    object_pairs_hook=without_duplicates, parse_float=Number, parse_int=Number, parse_constant=lambda _: None
)
WINDOW = 2**20
# A number, an escape or a word such as -Infinity that the window cuts fails this close to the window's end.
_LONGEST_TOKEN = 16
_BETWEEN = re.compile(r"[\s,\ufeff]*")


def read_json_rows(path: Path, wanted: Collection[str]) -> Iterator[Row]:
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
    return (
        "messages" not in only
        and bool(only)
        and all(
            isinstance(cells, dict) or (isinstance(cells, list) and not any(isinstance(cell, dict) for cell in cells))
            for cells in only.values()
        )
    )


def _values(path: Path) -> Iterator[tuple[str, object]]:
    """A list is stepped through, so that each of its items has a line."""
    with opened(path) as file:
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
    """A stretch of a file, and a place in it, which is on `line`. A whole list of rows may be on one line."""

    def __init__(self, file: TextIO, path: Path) -> None:
        self._first_line = self.line = 1
        self._first_column = self._place = 0
        self._file, self._path, self._text = file, path, ""

    def skip(self) -> bool:
        """To the next value or bracket, if there is one."""
        while True:
            between = _BETWEEN.match(self._text, self._place)
            self._move(between.end() if between else self._place)
            if self._place < len(self._text) or not self._slide():
                return self._place < len(self._text)

    def take(self, bracket: str) -> bool:
        found = self.skip() and self._text[self._place] == bracket
        self._place += found
        return found

    def value(self, may_wrap_rows: bool) -> object:
        """An object that wraps all the rows may be larger than one row, though no string in it may."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._place)
            except json.JSONDecodeError as error:
                in_string = error.msg.startswith("Unterminated string")
                if not (in_string or error.pos >= len(self._text) - _LONGEST_TOKEN):
                    raise
                row_start = error.pos if may_wrap_rows else self._place
                sizes.refuse_long_row(len(self._text) - row_start, self._path, f"line {self.line}")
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
