"""The keys that challenge and determinism blocks share, and the prompt that they make of each row."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.plugins.kind import Label
from studyseal.harness.study import choices
from studyseal.harness.study.choices import AnswerKey, Choices, Form, Question
from studyseal.harness.study.examples import Example, ExamplesKey, Pool, with_examples
from studyseal.harness.study.files import suggestion
from studyseal.harness.study.items import DataBlock, Item, Template
from studyseal.harness.study.rows import as_text, column
from studyseal.harness.study.templates import Lettered, variables
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.answers import Parser
from studyseal.harness.verifiers.versions import NEWEST

# What follows the choices. A base model has no instructions to follow, and goes on from "Answer:".
ASK_FOR_LETTER, ASK_BASE_MODEL = "Answer with the letter of the correct choice.", "Answer:"
# What parts one example from the next in a text, and so ends a base model's reply.
BLANK_LINE = "\n\n"
NAME_CHOICES = (
    'Name them in the study, as `choices: "{{COLUMN}}"`. '
    "A CSV file without a header needs `columns: [question, A, B, C, D, answer]`"
)
StopString = Annotated[str, Field(min_length=1)]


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
        for template in self.choices if isinstance(self.choices, tuple) else ():
            variables(template)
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
        every = self._every_prompt(self.source, folder, keys)
        pool = self._pool(folder, keys, every) if self._has_examples else None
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

    def _every_prompt(self, name: str, folder: Path, keys: Sequence[str], tasks: "_Rows | None" = None) -> "_Rows":
        """The file's rows. With choices, all are read first. The rows of the `tasks` also help to decide their key."""
        if not self.is_multiple_choice:
            return _Rows(lambda: (Prompt(item, self.answer) for item in self.items(name, folder, keys)))
        usual = (*choices.QUESTION_COLUMNS, *choices.LIST_COLUMNS, *choices.EXPECTED_COLUMNS, *"abcd")
        stored = Spooled(map(self._with_choices, self.items(name, folder, keys, usual)))

        def questions() -> Iterator[Question]:
            return (question for _, question in stored if question.value)

        key = AnswerKey(itertools.chain(questions(), tasks.questions() if tasks else ()), self.expected_as)

        def prompts() -> Iterator[Prompt]:
            for item, question in stored:
                fields = item.fields | ({"expected": key.letter(question)} if question.value else {})
                yield Prompt(replace(item, fields=fields), Parser(kind="choice", choices=question.choices.shown))

        return _Rows(prompts, questions)

    def templated(self) -> dict[str, str]:
        """A multiple-choice prompt is filled in later, once the row's choices are known."""
        return {
            key: text for key, text in super().templated().items() if key != "prompt" or not self.is_multiple_choice
        }

    def named_columns(self) -> frozenset[str]:
        own = (self.prompt, *self._choice_templates, self.examples and self.examples.reply)
        return super().named_columns() | {column(name) for text in own if text for name in variables(text)}

    @property
    def _choice_templates(self) -> tuple[str, ...]:
        return (self.choices,) if isinstance(self.choices, str) else self.choices or ()

    def _with_choices(self, item: Item) -> tuple[Item, Question]:
        """The item with its choices in its prompt, and with its expected value under that name."""
        given = self._given_choices(item)
        found = None if given is None else Choices.of(given, item.row)
        # A template may print the lettered choices under the name of the file's own list too.
        lists = ("choices", *(name for name in choices.LIST_COLUMNS if isinstance(item.fields.get(name), list | str)))
        named = dict.fromkeys(lists[:1] if self.choices else lists[:2], Lettered(found.shown)) if found else {}
        asked = {"prompt": item.filled(self.prompt, named), "messages": None} if self.prompt else _usual_question(item)
        item = replace(item, fields=item.fields | asked)
        is_asked = item.fields.get("prompt") or item.fields.get("messages")
        *earlier, last = item.messages() if found or is_asked else [{"content": ""}]
        if found is None:
            if not (listed := choices.listed_in(last["content"])):
                raise item.row.error(f"it has no choices. The columns are: {', '.join(item.row.cells)}. {NAME_CHOICES}")
            found = Choices(listed)
        elif not self._shows(found, last["content"], item):
            ask = ASK_BASE_MODEL if self.endpoint == "completions" else ASK_FOR_LETTER
            last["content"] += f"\n{named['choices']}\n{ask}"
        fields = item.fields | named | {"prompt": None, "messages": [*earlier, last]}
        if name := next((name for name in choices.EXPECTED_COLUMNS if name in fields), None):
            fields["expected"] = fields[name]
        item = replace(item, fields=fields)
        return item, Question(item.row, found, (item.one_answer() or "").strip())

    def _given_choices(self, item: Item) -> object:
        if isinstance(self.choices, str):
            return item.filled(self.choices)
        if self.choices:
            return [item.filled(each) if variables(each) else each for each in self.choices]
        question = item.fields.get("question")
        # AI2's own files of ARC have the choices inside the question.
        return question.get("choices") if isinstance(question, dict) else choices.usual_choices(item.fields)

    def _shows(self, found: Choices, text: str, item: Item) -> bool:
        """Whether the prompt has its choices already: from the study's template, or written out in the file."""
        sources = {column(name) for template in self._choice_templates for name in variables(template)}
        sources |= {"choices", *choices.choice_columns(tuple(item.row.cells))}
        is_placed = self.prompt and not sources.isdisjoint(map(column, variables(self.prompt)))
        return bool(is_placed and all(each in text for each in found.shown)) or choices.is_lettered_in(
            text, found.shown
        )

    def _pool(self, folder: Path, keys: Sequence[str], tasks: "_Rows") -> Pool:
        assert self.examples
        source = self.examples.file or self.source
        rows = tasks if source == self.source else self._every_prompt(source, folder, keys, tasks)
        return Pool(self.examples, map(self._example, rows), source, own=source == self.source)

    def _example(self, prompt: Prompt) -> Example:
        assert self.examples
        item = prompt.item
        reply = (item.filled(self.examples.reply) if self.examples.reply else item.one_answer()) or ""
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
        if self.is_multiple_choice or not choices.is_index(expected):
            return
        pattern = self.answer and self.answer.regex
        if (pattern and not patterns.can_match(pattern, expected[0])) or _letters_choices(item, expected):
            raise item.row.error(
                f"the expected value {expected} is an index, and a reply gives a letter, so none could be right. "
                "Use `answer: choice`, which reads both"
            )


@dataclass(frozen=True)
class _Rows:
    """A file's prompts, which can be gone through more than once. Multiple-choice rows also give their `questions`."""

    prompts: Callable[[], Iterator[Prompt]]
    questions: Callable[[], Iterable[Question]] = tuple

    def __iter__(self) -> Iterator[Prompt]:
        return self.prompts()


def shared_keys(request: Json, place: str) -> Json:
    """The keys of a PromptBlock that give a stored request its settings."""
    if request.get("endpoint") == "chat":
        raise InputError(f"{place}: `endpoint` is not as Studyseal sets it.")
    return {"endpoint": request.get("endpoint", "chat"), "stop": request.get("stop") or ()}


def _usual_question(item: Item) -> Json:
    """The row's question under the name `prompt`, from whichever of the usual columns it has."""
    name = next((name for name in choices.QUESTION_COLUMNS if item.fields.get(name) is not None), "prompt")
    if name == "prompt" or item.fields.get("messages"):
        return {}
    question = item.fields[name]
    question = question.get("stem") if isinstance(question, dict) else question
    for passage in choices.PASSAGE_COLUMNS:
        if (text := item.text(passage)) and text not in as_text(question):
            raise item.row.error(
                f"`{passage}` would not be sent. Say what to ask, as in "
                f'`prompt: "{{{{{passage}}}}}\\n\\n{{{{{name}}}}}"`'
            )
    return {"prompt": question}


def _letters_choices(item: Item, expected: str) -> bool:
    """Whether the row has choices, of which `expected` is in no text, and its prompt asks for one by letter."""
    given, text = choices.usual_choices(item.fields), item.messages()[-1]["content"]
    if not (given or (listed := choices.listed_in(text))):
        return False
    try:
        found = Choices.of(given, item.row) if given else Choices(listed)
    except InputError:
        return False
    is_by_letter = choices.asks_for_letter(text, found.shown) or (given and choices.is_lettered_in(text, found.shown))
    return bool(is_by_letter and found.places(expected) and not any(expected in each for each in found.texts))
