"""The keys that all blocks with a data file share, and the item that they make of each row."""

import difflib
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from pydantic import Field, field_validator

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.spool import Index, Spooled
from studyseal.harness.plugins.kind import Block, is_one_line
from studyseal.harness.study import files
from studyseal.harness.study.rows import Row, as_text, column, read_rows
from studyseal.harness.study.templates import filled, variables
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.answers import Parser
from studyseal.harness.verifiers.versions import NEWEST

# The keys of a block that are templates over a row's columns.
TEMPLATED = ("id", "prompt", "expected", "family")
ROLES = ("system", "user", "assistant")
# Other columns are the researcher's own notes, but these look as if they would reach the model.
SETTINGS = ("system", "system_prompt", "tools", "max_tokens", "temperature")


@dataclass(frozen=True)
class Item:
    """One row as a kind reads it. `fields` has its cells, with each template's result under the template's key."""

    id: str
    row: Row
    fields: Json

    def label(self, key: str, default: str) -> str:
        """A field that names something, such as the id."""
        name = self.fields.get(key)
        if name is not None and not (isinstance(name, str) and is_one_line(name)):
            raise self.row.error(f"the {key} is not one line of text. Correct it, or leave it out")
        return str(name or "").strip() or default

    def text(self, key: str) -> str | None:
        """A field as text, or None if it is missing or blank."""
        text = None if self.fields.get(key) is None else as_text(self.fields[key])
        return self._encodable(text, f"`{key}`") if text and text.strip() else None

    def lacks(self, key: str) -> InputError:
        columns = ", ".join(self.row.cells)
        advice = f'Fill it in, or name another column in the study, as `{key}: "{{{{COLUMN}}}}"`'
        return self.row.error(f"`{key}` is missing or empty. The columns are: {columns}. {advice}")

    def messages(self) -> list[Json]:
        """The row's `prompt` or `messages`, as a request holds them."""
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
        given = message if isinstance(message, dict) else {}
        parts = {column(key): part for key, part in given.items() if part is not None}
        role, content = str(parts.get("role")).strip().lower(), parts.get("content")
        if len(parts) != 2 or role not in ROLES or not isinstance(content, str) or not content.strip():
            raise self.row.error(
                f"message {number} needs exactly a `role` ({', '.join(ROLES)}) and a `content` of text"
            )
        return {"role": role, "content": self._encodable(content, f"message {number}")}

    def _encodable(self, text: str, what: str) -> str:
        try:
            return text.encode().decode()
        except UnicodeEncodeError as error:
            raise self.row.error(
                f"{what} holds half of a surrogate pair, which no server can read. Remove it"
            ) from error


class DataBlock(Block):
    """A block whose tasks come from the rows of a data file."""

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
        """The item's expected value, in which the block's `answer` must be able to find an answer."""
        if (expected := item.text("expected")) is None:
            raise item.lacks("expected")
        has_decimal_comma = re.fullmatch(r"-?[0-9]+,([0-9]{1,2}|[0-9]{4,})", expected)
        if self.answer and self.answer.kind == "last_number" and has_decimal_comma:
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
        """An item for each row of the file or Hub address `name`. `keys` are the columns that the kind reads."""
        templates = {key: template for key in TEMPLATED if (template := vars(self).get(key))}
        used = frozenset(column(variable) for template in templates.values() for variable in variables(template))
        rows, columns = _filled_rows(read_rows(name, folder, used | (set(keys) - templates.keys()), self.columns))
        if not rows:
            raise InputError(f"{name} holds no rows. It needs one for each prompt, below any header.")
        files.refuse_many(min(len(rows), self.first or len(rows)) * self.samples, name)
        seen, read = Index(), tuple(key for key in keys if key not in templates)
        for number, row in enumerate(itertools.starmap(Row, rows), 1):
            if problem := _column_problem(tuple(row.cells), read, used):
                raise row.error(problem)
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
    """The rows that are not empty, kept on the disk, and the names of all their columns."""
    kept: Spooled[tuple[str, str, Json]] = Spooled()
    columns: Json = {}
    for row in rows:
        if any(cell not in (None, "") for cell in row.cells.values()):
            kept.append((row.file, row.place, row.cells))
            columns |= row.cells
    return kept, list(columns)


@functools.cache
def _column_problem(columns: tuple[str, ...], keys: tuple[str, ...], used: frozenset[str]) -> str | None:
    """What is wrong with a column that is not read, if it looks like a setting or a misspelt key."""
    for name in (name for name in columns if name not in keys and name not in used):
        if name in SETTINGS and "prompt" in keys:
            return f"`{name}` would not be sent. Set it in the study file, or write the row with `messages`"
        for meant in difflib.get_close_matches(name, set(keys) - {*columns, "number"}, cutoff=0.9):
            return f"unknown key `{name}`. Rename it to `{meant}`"
    return None


def _tidied(cell: object) -> object:
    """A cell without the space that editors add around it, and with its accents in one form."""
    if isinstance(cell, dict):
        return {key: _tidied(item) for key, item in cell.items()}
    if isinstance(cell, list):
        return list(map(_tidied, cell))
    if type(cell) is not str:
        return cell
    text = unicodedata.normalize("NFC", cell).rstrip()
    is_code = "\n" in text and text.startswith(("  ", "\t"))
    return text if is_code else text.lstrip()
