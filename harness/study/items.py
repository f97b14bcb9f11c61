"""The keys that all blocks with a data file share, and the item that they make of each row."""

import difflib
import functools
import hashlib
import itertools
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.spool import Index, Spooled, int_array
from studyseal.harness.plugins.kind import Block, is_one_line
from studyseal.harness.study import files
from studyseal.harness.study.rows import Row, as_text, column, messages_in, read_rows, texts_in
from studyseal.harness.study.templates import filled, variables
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.answers import NAMED, Parser
from studyseal.harness.verifiers.versions import NEWEST

# The keys of a block that are templates over a row's columns.
TEMPLATED = ("id", "prompt", "expected", "family")
ROLES = ("system", "user", "assistant")
# openai/evals writes the turns of an example as system messages with these names.
EXAMPLE_ROLES = {"example_user": "user", "example_assistant": "assistant"}
# Other columns are the researcher's own notes, but these look as if they would reach the model.
SETTINGS = ("system", "system_prompt", "tools", "max_tokens", "temperature")

# `answer` as a study writes it.
_PATTERN = {"type": "object", "properties": {"regex": {"type": "string"}}, "required": ["regex"]}
AnswerRule = Annotated[Parser, WithJsonSchema({"anyOf": [{"enum": list(NAMED)}, _PATTERN]})]


def _names_a_column(template: object) -> object:
    if not (isinstance(template, str) and variables(template)):
        raise ValueError('write a template that names a column, in quotes, such as "{{question}}"')
    return template


Template = Annotated[str, BeforeValidator(_names_a_column)]


@dataclass(frozen=True)
class Item:
    """One row as a kind reads it. `fields` has its cells, with each template's result under the template's key.

    `columns` are those of the whole file.
    """

    id: str
    row: Row
    fields: Json
    columns: Collection[str] = ()

    def filled(self, template: str, more: Json | None = None) -> str:
        """A template's text, over the item's fields and any `more`."""
        return filled(template, self.row, self.fields | (more or {}), self.columns)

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

    def one_answer(self) -> str | None:
        """The text of `expected`. A list of texts there names the answers that would do, as in openai/evals."""
        given = self.fields.get("expected")
        if not (given and isinstance(given, list) and all(type(each) is str for each in given)):
            return self.text("expected")
        if len(set(given)) > 1:
            raise self.row.error(
                f"`expected` lists {len(given)} answers, and a reply is compared with one. Pick it, as in "
                '`expected: "{{COLUMN[0]}}"`, or use `verifier: json_match` or a verifier of your own'
            )
        return replace(self, fields={"expected": given[0]}).text("expected")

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
        # Many of openai/evals' files ask in a lone system message, which chat templates and providers may refuse.
        if [message["role"] for message in checked] == ["system"]:
            checked[0]["role"] = "user"
        if checked[-1]["role"] != "user":
            raise self.row.error(
                "the last message is not the user's, so there is nothing to answer. Remove it or add one"
            )
        return checked

    def _message(self, message: object, number: int) -> Json:
        given = message if isinstance(message, dict) else {}
        parts = {column(key): part for key, part in given.items() if part is not None}
        role, content = str(parts.get("role")).strip().lower(), parts.get("content")
        if role in ROLES and str(parts.get("name")) in EXAMPLE_ROLES:
            role = EXAMPLE_ROLES[parts.pop("name")]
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

    id: Template | None = Field(None, description="A template for a row's name. By default, its `id` or its number.")
    prompt: Template | None = Field(None, description='A template for what is asked, such as "{{question}}".')
    expected: Template | None = Field(None, description='A template for the right answer, such as "{{answer}}".')
    answer: AnswerRule | None = Field(None, description="How to find the answer in a reply, and to compare it.")
    first: int | None = Field(None, ge=1, description="Use only this many rows, from the top.")
    columns: tuple[str, ...] | None = Field(None, min_length=1, description="The header of a CSV file that has none.")
    verbatim: bool = Field(False, description="Keep the space around cells, and their Unicode form.")
    repeated_rows: Literal["keep", "drop"] | None = Field(
        None, description="What to do with a row that another file of the glob has too."
    )

    @field_validator("answer")
    @classmethod
    def _has_a_usable_pattern(cls, answer: Parser | None) -> Parser | None:
        if answer and answer.regex:
            patterns.check(answer.regex)
        if answer and answer.choices:
            raise ValueError("write `answer: choice`, and name the choices under the block's own `choices`")
        return answer

    def expected_of(self, item: Item) -> str:
        """The item's expected value, in which the block's `answer` must be able to find an answer."""
        if (expected := item.one_answer()) is None:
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

    def templated(self) -> dict[str, str]:
        """The templates that `items` fills in, by key."""
        return {key: template for key in TEMPLATED if (template := vars(self).get(key))}

    def named_columns(self) -> frozenset[str]:
        """The columns that the block's templates read."""
        return frozenset(column(name) for template in self.templated().values() for name in variables(template))

    def items(self, name: str, folder: Path, keys: Sequence[str], usual: Collection[str] = ()) -> Iterator[Item]:
        """An item for each row of the file, glob or Hub address `name`.

        `keys` are the columns that the kind reads, and `usual` others that it reads where a file has them.
        """
        templates, used = self.templated(), self.named_columns().union(usual)
        rows, columns = _filled_rows(read_rows(name, folder, used | (set(keys) - templates.keys()), self.columns))
        if not rows:
            raise InputError(f"{name} holds no rows. It needs one for each prompt, below any header.")
        if self.repeated_rows != "keep" and rows[0][0] != rows[len(rows) - 1][0]:
            rows = Spooled(_new_to_each_file(rows, name, refuse=not self.repeated_rows))
        files.refuse_many(min(len(rows), self.first or len(rows)) * self.samples, name)
        seen, read = Index(), tuple(key for key in keys if key not in templates)
        for number, row in enumerate(itertools.starmap(Row, rows), 1):
            if problem := _column_problem(tuple(row.cells), read, used):
                raise row.error(problem)
            cells = row.cells if self.verbatim else {key: _tidied(cell) for key, cell in row.cells.items()}
            fields = cells | {key: _value(key, template, row, cells, columns) for key, template in templates.items()}
            fields |= {"messages": None} if "prompt" in templates else {}
            for key in ("prompt", "messages"):
                if (messages := messages_in(fields.get(key))) is not fields.get(key):
                    fields[key] = messages if self.verbatim else _tidied(messages)
                    # A table that spells the one list as text does so with a list of answers too.
                    fields |= {"expected": texts_in(fields["expected"])} if "expected" in fields else {}
            item = Item(Item("", row, fields).label("id", str(number)), row, fields, columns)
            if (first := seen.add(item.id)) < number - 1:
                advice = "" if "id" in templates else ', or give the study a template such as `id: "{{topic}}-{{id}}"`'
                file, place, _ = rows[first]
                place += "" if file == row.file else f" of {file}"
                raise row.error(f"the id {item.id} is already on {place}. Give each row its own{advice}")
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


def _new_to_each_file(
    rows: Spooled[tuple[str, str, Json]], name: str, *, refuse: bool
) -> Iterator[tuple[str, str, Json]]:
    """The rows that no earlier file has. With `refuse`, any other row is an error.

    A data set often holds each row twice: in its subject's file, and in a file of all subjects.
    """
    seen, first_rows, repeats, example = Index(), int_array(0), 0, ""
    for number, (file, place, cells) in enumerate(rows):
        stored = json.dumps({key: cell for key, cell in cells.items() if cell is not None}, sort_keys=True)
        if (distinct := seen.add(hashlib.sha256(stored.encode()).hexdigest()[:32])) == len(first_rows):
            first_rows.append(number)
        elif (first := rows[first_rows[distinct]])[0] != file:
            repeats, example = repeats + 1, example or f"{file} {place} is also {first[0]} {first[1]}"
            continue
        yield file, place, cells
    if repeats and refuse:
        raise InputError(
            f"{name}: {repeats:,} of its {len(rows):,} rows repeat a row of another file, and would count twice."
            f"\nFor one, {example}.\nName fewer files, or set `repeated_rows` in the block to `drop` or `keep`."
        )


def _value(key: str, template: str, row: Row, cells: Json, columns: Collection[str]) -> object:
    """A template's text. But one that only names a column gives a list of answers or of objects as it is."""
    named = re.fullmatch(r"\s*\{\{\s*(\w+)\s*\}\}\s*", template)
    cell = cells.get(column(named[1])) if named else None
    if isinstance(cell, list) and (key == "expected" or (key == "prompt" and dict in map(type, cell))):
        return cell
    return filled(template, row, cells, columns)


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
