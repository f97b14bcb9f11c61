"""The keys that challenge and determinism blocks share, and the prompt that they make of each row."""

import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.plugins.kind import Label
from studyseal.harness.study.choices import Form, is_index
from studyseal.harness.study.examples import Example, Examples, ExamplesKey, Pool, with_examples
from studyseal.harness.study.files import suggestion
from studyseal.harness.study.items import DataBlock, Item, Template
from studyseal.harness.study.questions import (
    ASK_BASE_MODEL,
    ASK_FOR_LETTER,
    USUAL_COLUMNS,
    Layout,
    QuestionFile,
    wants_letter_for,
)
from studyseal.harness.study.rows import column
from studyseal.harness.study.templates import variables
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.answers import Parser
from studyseal.harness.verifiers.versions import NEWEST

# What parts one example from the next in a text, and so ends a base model's reply.
BLANK_LINE = "\n\n"


def _has_no_spelt_line_break(stop: str) -> str:
    if re.search(r"\\n(?![a-z])", stop):
        raise ValueError('this holds a backslash and an n. For a line break, write it in double quotes, as "\\n"')
    return stop


StopString = Annotated[str, Field(min_length=1), AfterValidator(_has_no_spelt_line_break)]


def as_list(given: object) -> object:
    """A key that takes several values may be given one."""
    return given if isinstance(given, list | tuple) else [given]


StopStrings = Annotated[
    tuple[StopString, ...], BeforeValidator(as_list, json_schema_input_type=StopString | list[StopString])
]


@dataclass(frozen=True)
class Prompt:
    """A row, ready to be asked. `answer` is the block's, with the row's choices if it has any."""

    item: Item
    answer: Parser | None
    examples: Sequence[Example] = ()
    as_text: bool = False

    def messages(self) -> list[Json]:
        own = self.item.messages()
        return with_examples(own, self.examples, as_text=self.as_text) if self.examples else own

    @property
    def question(self) -> str:
        """A digest that is equal for two rows that ask the same, even with their choices in another order."""
        text = "\n".join(message["content"] for message in self.item.messages() if message["role"] != "system")
        if self.answer and self.answer.choices:
            return sha256(canonical(sorted(re.sub(r"\b[A-Z][.):]", " ", text).split())))
        return sha256(canonical(text))


class PromptBlock(DataBlock):
    """A block that asks a model each row of a data file."""

    family: Template | None = Field(None, description="A template for the name under which tables group a row.")
    families: tuple[Label, ...] | None = Field(None, min_length=1, description="Use only the rows of these families.")
    choices: Template | Annotated[tuple[str, ...], Field(min_length=2)] | None = Field(
        None, description="For `answer: choice`: a template that names the list of choices, or a list of templates."
    )
    expected_as: Form | None = Field(
        None, description="For `answer: choice`: how the expected value names a choice, if the file leaves that open."
    )
    examples: ExamplesKey | None = Field(
        None, description="Few-shot examples: how many of the block's own rows, a data file, or {file, count}."
    )
    stop: StopStrings | None = Field(None, description="A reply ends before the first of these texts.")
    endpoint: Literal["chat", "completions", "responses"] = Field(
        "chat", description="`completions` sends plain text without a chat template, as a base model needs."
    )

    @model_validator(mode="after")
    def _has_choices_to_read(self) -> Self:
        for key in ("choices", "expected_as"):
            if vars(self)[key] and not self.is_multiple_choice:
                raise ValueError(f"`{key}` is for `answer: choice`. Remove it, or set that")
        self._layout.variables()  # It raises for a template that cannot be read.
        return self

    @property
    def is_multiple_choice(self) -> bool:
        return self.answer is not None and self.answer.kind == "choice"

    @property
    def stop_strings(self) -> tuple[str, ...]:
        """A base model that was shown a pattern would otherwise go on with it until `max_tokens`."""
        shows_pattern = self.endpoint == "completions" and (self.is_multiple_choice or self._has_examples)
        return (BLANK_LINE,) * shows_pattern if self.stop is None else self.stop

    @property
    def _layout(self) -> Layout:
        return Layout(self.prompt, self.choices, ASK_BASE_MODEL if self.endpoint == "completions" else ASK_FOR_LETTER)

    @property
    def _has_examples(self) -> bool:
        return self.examples is not None and self.examples.count != 0

    def request_settings(self) -> Json:
        """The fields of a request that these keys set."""
        settings: Json = {"endpoint": self.endpoint} if self.endpoint != "chat" else {}
        return settings | ({"stop": list(self.stop_strings)} if self.stop_strings else {})

    def cannot_run_on(self, model: Model) -> str | None:
        if self.endpoint == "completions" and not ADAPTERS[model.adapter].has_completions:
            return f"the {model.adapter} adapter has no `endpoint: completions`. Use the openai adapter, or an engine's"
        if self.endpoint == "responses" and model.reach != "provider":
            return "`endpoint: responses` is for the openai and litellm adapters. Use one of them, with a `base_url`"
        return None

    def expected_of(self, item: Item) -> str:
        """With choices, the letter that the file's key has given the item."""
        if not self.is_multiple_choice:
            return super().expected_of(item)
        if (letter := item.text("expected")) is None:
            raise item.lacks("expected")
        return letter

    def family_of(self, item: Item) -> str:
        return item.label("family", "")

    def prompts_in(self, folder: Path, keys: Sequence[str]) -> Iterator[Prompt]:
        """A prompt for each row of the block's file that `families` and `first` leave. The kind reads `keys`."""
        keys = tuple(dict.fromkeys((*keys, *["expected"] * self._has_examples)))
        questions = self._questions(self.source, folder, keys)
        pool = self._pool(self.examples, folder, keys, questions) if self.examples and self._has_examples else None
        every = self._prompts(self.source, folder, keys, questions)
        for prompt in self._of_families(every) if self.families else itertools.islice(every, self.first):
            if pool:
                drawn = pool.drawn(prompt.question, self.family_of(prompt.item))
                prompt = replace(prompt, examples=drawn, as_text=self.endpoint == "completions")
            yield prompt

    def _of_families(self, prompts: Iterable[Prompt]) -> Iterator[Prompt]:
        """Every row is read, also past `first`, since a family that none has is a mistake."""
        wanted, taken, found = self.families or (), 0, dict[str, None]()
        for prompt in prompts:
            found[family := self.family_of(prompt.item)] = None
            if family in wanted and taken != self.first:
                taken += 1
                yield prompt
        for family in set(wanted) - found.keys():
            raise InputError(f"{self.source} has no family `{family}`. {suggestion(family, filter(None, found))}")

    def _questions(
        self, name: str, folder: Path, keys: Sequence[str], tasks: QuestionFile | None = None
    ) -> QuestionFile | None:
        if not self.is_multiple_choice:
            return None
        return QuestionFile(self.items(name, folder, keys, USUAL_COLUMNS), self._layout, self.expected_as, tasks)

    def _prompts(
        self, name: str, folder: Path, keys: Sequence[str], questions: QuestionFile | None
    ) -> Iterator[Prompt]:
        if questions:
            return (Prompt(item, Parser(kind="choice", choices=texts)) for item, texts in questions)
        return (Prompt(item, self.answer) for item in self.items(name, folder, keys))

    def templated(self) -> dict[str, str]:
        """A multiple-choice prompt is filled in later, once the row's choices are known."""
        return {
            key: text for key, text in super().templated().items() if key != "prompt" or not self.is_multiple_choice
        }

    def named_columns(self) -> frozenset[str]:
        own = filter(None, (self.prompt, self.examples and self.examples.reply))
        named = {column(name) for template in own for name in variables(template)}
        return super().named_columns() | named | self._layout.variables()

    def _pool(self, examples: Examples, folder: Path, keys: Sequence[str], tasks: QuestionFile | None) -> Pool:
        source = examples.file or self.source
        questions = tasks if source == self.source else self._questions(source, folder, keys, tasks)
        solved = (self._example(each, examples.reply) for each in self._prompts(source, folder, keys, questions))
        return Pool(examples, solved, source, own=source == self.source)

    def _example(self, prompt: Prompt, template: str | None) -> Example:
        item = prompt.item
        reply = (item.filled(template) if template else item.one_answer()) or ""
        if not (reply := reply.strip()):
            raise item.lacks("expected")
        if ending := next((each for each in self.stop_strings if each in reply), None):
            raise item.row.error(
                f"this example's reply holds {ending!r}, at which the model's would be stopped. Set another `stop`"
            )
        if self.answer and not self.is_multiple_choice and self.answer.found_in(reply, NEWEST) is None:
            raise item.row.error(
                f"`answer: {self.answer.kind}` finds nothing in this example's reply, which the model would imitate. "
                'Give `examples` a `reply`, such as "The answer is {{expected}}."'
            )
        return Example(prompt.question, self.family_of(item), item.messages(), reply)

    def refuse_index(self, item: Item, expected: str) -> None:
        """Raises where the expected value is an index and replies give letters, since none could then be right."""
        if not is_index(expected) or (self.answer and self.answer.kind in ("choice", "last_number")):
            return
        pattern = self.answer and self.answer.regex
        if (pattern and not patterns.can_match(pattern, expected[0])) or wants_letter_for(item, expected):
            raise item.row.error(
                f"the expected value {expected} is an index, and a reply gives a letter, so none could be right. "
                "Use `answer: choice`, which reads both, or `answer: last_number` if replies are to be numbers"
            )


def shared_keys(request: Json, place: str) -> Json:
    """The keys of a PromptBlock that give a stored request its settings."""
    if request.get("endpoint") == "chat":
        raise InputError(f"{place}: `endpoint` is not as Studyseal sets it.")
    return {"endpoint": request.get("endpoint", "chat"), "stop": request.get("stop") or ()}
