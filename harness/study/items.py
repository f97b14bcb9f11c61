"""JOINED:
From what a study names, a path or a Hub address, to rows.

The keys that blocks with a data file share, and what they make of each row.
"""

import difflib
import functools
import glob
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import jinja2
from pydantic import Field, field_validator

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.spool import Index, Spooled
from studyseal.harness.plugins.kind import Block, is_one_line
from studyseal.harness.study import files
from studyseal.harness.study.files import path_from_study
from studyseal.harness.study.rows import Number, Row, as_text, by_column, column, read_delimited, read_json_rows
from studyseal.harness.study.templates import filled, variables
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.answers import Parser
from studyseal.harness.verifiers.versions import NEWEST

HUB = "hf://"
PARQUET_ROWS = 50_000


def read_rows(name: str, folder: Path, wanted: Collection[str], header: Sequence[str] | None) -> Iterator[Row]:
    """`wanted` names the columns that the study would use, and `header` those of a CSV file that has none."""
    count = 0
    for path in _from_hub(name) if name.startswith(HUB) else [path_from_study(folder, name)]:
        if path.suffix.lower() not in READERS:
            raise InputError(f"{path} is not a kind of file that can be read. Save it as {', '.join(READERS)}.")
        files.refuse_large_file(path, files.DATA_BYTES)
        read = READERS[path.suffix.lower()]
        if header and read is not read_delimited:
            raise InputError(f"{path} names its own columns. Remove `columns`.")
        for row in read_delimited(path, wanted, header) if header else read(path, wanted):
            files.refuse_many(count := count + 1, row.file)
            yield row


def _from_hub(name: str) -> list[Path]:
    from studyseal.harness.study import hub

    address = hub.Address.parse(name)
    if not re.fullmatch("[0-9a-f]{40}", address.revision or ""):
        raise InputError(f"{name} is not pinned to a commit, so its rows could change. Write {hub.pinned(address)}")
    if not address.path:
        raise InputError(f"{name} names no file. Add its path, such as /data/test-*.parquet.")
    return hub.matching_files(address, files.DATA_BYTES)


def _read_parquet(path: Path, wanted: Collection[str]) -> Iterator[Row]:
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
    except (polars.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from error


def _refuse_large_when_unpacked(path: Path) -> None:
    """A few kilobytes of Parquet can hold gigabytes of text. Its footer says how much, and DuckDB reads that."""
    import duckdb

    sized = """SELECT max(total_uncompressed_size // greatest(row_group_num_rows, 1)), max(total_uncompressed_size)
        FROM parquet_metadata(?)"""
    try:
        with duckdb.connect() as connection:
            [(row, column)] = connection.execute(sized, [glob.escape(str(path.absolute()))]).fetchall()
    except duckdb.Error as error:
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from error
    files.refuse_long_row(row or 0, path, "unpacked")
    if (column or 0) > files.DATA_BYTES:
        raise InputError(
            f"{path} unpacks to {column / 2**20:,.0f} MiB in one row group, and the limit is"
            f" {files.DATA_BYTES // 2**20:,} MiB. Save it with smaller row groups."
        )


def _spelt(value: object) -> object:
    if isinstance(value, dict):
        return {key: _spelt(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_spelt, value))
    if value is None or isinstance(value, bool):
        return value
    # A column of whole numbers becomes floats, with NaN, as soon as one is missing.
    if isinstance(value, float):
        return None if value != value else Number(int(value) if value.is_integer() else value)
    return Number(value) if isinstance(value, int | Decimal) else str(value)


READERS: dict[str, Callable[[Path, Collection[str]], Iterable[Row]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_rows),
    **dict.fromkeys((".csv", ".tsv"), read_delimited),
    ".parquet": _read_parquet,
}


TEMPLATED = ("id", "prompt", "expected", "family")
ROLES = ("system", "user", "assistant")
# Other columns are the researcher's own notes, but these look as if they would reach the model.
SETTINGS = ("system", "system_prompt", "tools", "max_tokens", "temperature")


@dataclass(frozen=True)
class Item:
    """`fields` has the row's cells, with each template's result in place of the column of its name."""

    id: str
    row: Row
    fields: Json

    def label(self, key: str, default: str) -> str:
        name = self.fields.get(key)
        if name is not None and not (isinstance(name, str) and is_one_line(name)):
            raise self.row.error(f"the {key} is not one line of text. Correct it, or leave it out")
        return str(name or "").strip() or default

    def text(self, key: str) -> str | None:
        text = None if self.fields.get(key) is None else as_text(self.fields[key])
        return self._content(text, f"`{key}`") if text and text.strip() else None

    def lacks(self, key: str) -> InputError:
        columns = ", ".join(self.row.cells)
        advice = f'Fill it in, or name another column in the study, as `{key}: "{{{{COLUMN}}}}"`'
        return self.row.error(f"`{key}` is missing or empty. The columns are: {columns}. {advice}")

    def messages(self) -> list[Json]:
        # A table that is saved as JSON lines has null in the column that a row does not use.
        text, given = self.text("prompt"), self.fields.get("messages")
        if isinstance(self.fields.get("prompt"), list) and given is None:
            text, given = None, self.fields["prompt"]
        elif isinstance(self.fields.get("prompt"), dict):
            raise self.row.error("the prompt is not text. Write it as a string, or pick its parts with a template")
        if given is None:
            if text is None:
                raise self.lacks("prompt")
            return [{"role": "user", "content": text}]
        if text is not None:
            raise self.row.error("a row needs either `prompt` or `messages`, and not both")
        if not isinstance(given, list) or not given:
            raise self.row.error("`messages` is not a list of {role, content}")
        checked = [self._message(message, number) for number, message in enumerate(given, 1)]
        if checked[-1]["role"] != "user":
            raise self.row.error(
                "the last message is not the user's, so there is nothing to answer. Remove it or add one"
            )
        return checked

    def _message(self, message: object, number: int) -> Json:
        parts = (
            {column(key): part for key, part in message.items() if part is not None}
            if isinstance(message, dict)
            else {}
        )
        role = str(parts.get("role")).strip().lower()
        if (
            parts.keys() != {"role", "content"}
            or role not in ROLES
            or not isinstance(parts["content"], str)
            or not parts["content"].strip()
        ):
            raise self.row.error(
                f"message {number} needs exactly a `role` ({', '.join(ROLES)}) and a `content` of text"
            )
        return {"role": role, "content": self._content(parts["content"], f"message {number}")}

    def _content(self, text: str, what: str) -> str:
        try:
            return text.encode().decode()
        except UnicodeEncodeError as error:
            raise self.row.error(
                f"{what} holds half of a surrogate pair, which no server can read. Remove it"
            ) from error


class DataBlock(Block):
    id: str | None = None
    prompt: str | None = None
    expected: str | None = None
    answer: Parser | None = None
    first: int | None = Field(None, ge=1)
    columns: tuple[str, ...] | None = Field(None, min_length=1)
    verbatim: bool = False

    @field_validator(*TEMPLATED, mode="before", check_fields=False)
    @classmethod
    def _is_a_template(cls, template: object) -> object:
        try:
            if template is not None and not (isinstance(template, str) and variables(template)):
                raise ValueError('write a template that names a column, in quotes, such as "{{question}}"')
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(f"this template cannot be read: {error}") from error
        except RecursionError as error:
            raise ValueError("this template cannot be read: it is nested too deeply") from error
        return template

    @field_validator("answer")
    @classmethod
    def _has_a_usable_pattern(cls, answer: Parser | None) -> Parser | None:
        if answer and answer.regex:
            patterns.check(answer.regex)
        return answer

    def expected_of(self, item: Item) -> str:
        if (expected := item.text("expected")) is None:
            raise item.lacks("expected")
        if (
            self.answer
            and self.answer.kind == "last_number"
            and re.fullmatch(r"-?[0-9]+,([0-9]{1,2}|[0-9]{4,})", expected)
        ):
            raise item.row.error(f"the expected value {expected} has a decimal comma. Write it with a point")
        try:
            if self.answer and self.answer.expected_in(expected, NEWEST) is None:
                raise item.row.error(
                    f"`answer: {self.answer.kind}` finds nothing in the expected value {expected[-60:]!r}"
                )
        except patterns.TooCostly as error:
            raise item.row.error(f"the `answer` pattern fails on the expected value: {error}. Simplify it") from error
        return expected

    def items(self, name: str, folder: Path, keys: Sequence[str]) -> Iterator[Item]:
        """`keys` are the columns that the kind reads."""
        templates = {key: template for key in TEMPLATED if (template := vars(self).get(key))}
        used = frozenset(column(variable) for template in templates.values() for variable in variables(template))
        rows, columns = _filled_rows(read_rows(name, folder, used | (set(keys) - templates.keys()), self.columns))
        if not rows:
            raise InputError(f"{name} holds no rows. It needs one for each prompt, below any header.")
        files.refuse_many(min(len(rows), self.first or len(rows)) * self.samples, name)
        seen, read = Index(), tuple(key for key in keys if key not in templates)
        for number, row in enumerate(itertools.starmap(Row, rows), 1):
            if stray := _stray(tuple(row.cells), read, used):
                raise row.error(stray)
            cells = row.cells if self.verbatim else {key: _tidied(cell) for key, cell in row.cells.items()}
            fields = cells | {key: filled(template, row, cells, columns) for key, template in templates.items()}
            fields |= {"messages": None} if "prompt" in templates else {}
            item = Item(Item("", row, fields).label("id", str(number)), row, fields)
            if (first := seen.add(item.id)) < number - 1:
                advice = "" if "id" in templates else ', or give the study a template such as `id: "{{topic}}-{{id}}"`'
                raise row.error(
                    f"the id {item.id} is already on {Row(*rows[first]).place}. Give each row its own{advice}"
                )
            yield item


def _filled_rows(rows: Iterable[Row]) -> tuple[Spooled[tuple[str, str, Json]], list[str]]:
    """The fields of those that are not empty, and the names of all their columns."""
    kept: Spooled[tuple[str, str, Json]] = Spooled()
    columns: Json = {}
    for row in rows:
        if any(cell not in (None, "") for cell in row.cells.values()):
            kept.append((row.file, row.place, row.cells))
            columns |= row.cells
    return kept, list(columns)


@functools.cache
def _stray(columns: tuple[str, ...], keys: tuple[str, ...], used: frozenset[str]) -> str | None:
    for name in (name for name in columns if name not in keys and name not in used):
        if name in SETTINGS and "prompt" in keys:
            return f"`{name}` would not be sent. Set it in the study file, or write the row with `messages`"
        for meant in difflib.get_close_matches(name, set(keys) - {*columns, "number"}, cutoff=0.9):
            return f"unknown key `{name}`. Rename it to `{meant}`"
    return None


def _tidied(cell: object) -> object:
    """Editors and spreadsheets add space around a value, and store accents in two ways."""
    if isinstance(cell, dict):
        return {key: _tidied(item) for key, item in cell.items()}
    if isinstance(cell, list):
        return list(map(_tidied, cell))
    if type(cell) is not str:
        return cell
    text = unicodedata.normalize("NFC", cell).rstrip()
    is_code = "\n" in text and text.startswith(("  ", "\t"))
    return text if is_code else text.lstrip()
