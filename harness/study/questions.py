"""Turns the rows of a multiple-choice file into prompts that show their choices, each with the right one's letter."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.study import choices
from studyseal.harness.study.choices import AnswerKey, Choices, Form, Question
from studyseal.harness.study.items import Item
from studyseal.harness.study.rows import as_text, column
from studyseal.harness.study.templates import Lettered, variables
from studyseal.harness.verifiers.choices import LETTERS

# The columns that well-known benchmarks use, in the order in which they are looked for.
QUESTION_COLUMNS = ("prompt", "question", "question_stem", "ctx", "query", "input", "goal", "sentence")
EXPECTED_COLUMNS = (
    *("expected", "answer", "answerkey", "answer_key", "answer_index"),
    *("correct_answer", "correct", "label", "target", "gold"),
)
USUAL_COLUMNS = (*QUESTION_COLUMNS, *choices.LIST_COLUMNS, *"abcd", *EXPECTED_COLUMNS)
# A question cannot be answered without such a column.
PASSAGE_COLUMNS = ("passage", "context", "article", "paragraph", "premise", "story", "input")
# What follows the choices. A base model has no instructions to follow, and goes on from "Answer:".
ASK_FOR_LETTER, ASK_BASE_MODEL = "Answer with the letter of the correct choice.", "Answer:"
# A prompt's own last words, after which the reply is to start.
_CUE = re.compile(r"(?<=\s)(?:Answer:|(?<=\n)A:|The answer is:?)\s*$")


@dataclass(frozen=True)
class Layout:
    """A block's templates for the `prompt` and its `choices`, and the line that asks for the answer."""

    prompt: str | None
    choices: str | tuple[str, ...] | None
    ask: str

    def variables(self) -> set[str]:
        """The columns that the templates for the choices read."""
        if isinstance(self.choices, str):
            return set(map(column, variables(self.choices)))
        return {column(name) for each in self.choices or () for name in variables(each) or [each]}

    def applied(self, item: Item) -> tuple[Item, Question]:
        """The item with its choices in its messages, and with its expected value under that name."""
        given = self._given_choices(item)
        found = None if given is None else Choices.of(given, item.row)
        fields = item.fields | (self._for_templates(found, item) if found else {})
        asked = {"prompt": item.filled(self.prompt, fields), "messages": None} if self.prompt else _usual_question(item)
        fields |= asked
        if name := next((name for name in EXPECTED_COLUMNS if name in fields), None):
            fields["expected"] = fields[name]
        if not (found or fields.get("prompt") or fields.get("messages")):
            raise _lacks_choices(item)
        item = replace(item, fields=fields)
        *earlier, last = item.messages()
        if found is None:
            if not (listed := choices.listed_in(last["content"])):
                raise _lacks_choices(item)
            found = Choices(listed)
        else:
            last["content"] = self._with_choices(last["content"], found, item)
        fields |= {"prompt": None, "messages": [*earlier, last]}
        return item, Question(item.row, found, (item.one_answer() or "").strip())

    def _with_choices(self, text: str, found: Choices, item: Item) -> str:
        """The prompt's text with its choices, which go before a last "Answer:" of its own."""
        if self._places(found, text, item):
            if choices.is_mislabelled_in(text, found.shown):
                raise item.row.error(
                    "the `prompt` does not letter the choices from A in their order, which is how replies are read. "
                    "Show them with {{choices}}"
                )
            return text
        if choices.is_lettered_in(text, found.shown):
            return text
        question, ask = (text[: cue.start()].rstrip(), cue[0]) if (cue := _CUE.search(text)) else (text, self.ask)
        return f"{question}\n{Lettered(found.shown)}\n{ask}"

    def _given_choices(self, item: Item) -> object:
        """A list in the study holds the names of columns, or else texts and templates. Mere letters say nothing."""
        if isinstance(self.choices, str):
            return item.filled(self.choices)
        if self.choices and all(column(each) in item.columns for each in self.choices):
            return [item.fields.get(column(each)) for each in self.choices]
        if self.choices and self.choices != tuple(LETTERS[: len(self.choices)]):
            return [item.filled(each) if variables(each) else each for each in self.choices]
        question = item.fields.get("question")
        # AI2's own files of ARC have the choices inside the question.
        return question.get("choices") if isinstance(question, dict) else choices.usual_choices(item.fields)

    def _for_templates(self, found: Choices, item: Item) -> Json:
        """The lettered choices as `choices`, and under the name of the list that the file has them in."""
        own = () if self.choices else choices.choice_columns(tuple(item.fields))
        is_list = len(own) == 1 and not found.labels
        return dict.fromkeys(("choices", *own * is_list), Lettered(found.shown))

    def _places(self, found: Choices, text: str, item: Item) -> bool:
        """Whether the study's own template has put the choices into the prompt's `text`."""
        if self.prompt is None:
            return False
        sources = {"choices", *choices.choice_columns(tuple(item.row.cells)), *self.variables()}
        return not sources.isdisjoint(map(column, variables(self.prompt))) and all(each in text for each in found.shown)


class QuestionFile:
    """Each row of a file as an item whose `expected` is a letter, with the texts of its choices.

    All rows are read first, since together they decide what an expected value means. For a file of examples, which
    may be too short for that, so do the rows of the `tasks`.
    """

    def __init__(
        self, items: Iterable[Item], layout: Layout, expected_as: Form | None, tasks: "QuestionFile | None" = None
    ) -> None:
        self._rows = Spooled(map(layout.applied, items))
        files = (self._rows, tasks._rows) if tasks else (self._rows,)
        self._key = AnswerKey((question for rows in files for _, question in rows if question.value), expected_as)

    def __iter__(self) -> Iterator[tuple[Item, tuple[str, ...]]]:
        for item, question in self._rows:
            if question.value:
                item.fields["expected"] = self._key.letter(question)
            yield item, question.choices.shown


def _lacks_choices(item: Item) -> InputError:
    return item.row.error(
        f"it has no choices. The columns are: {', '.join(item.row.cells)}. Name them in the study, as "
        '`choices: "{{COLUMN}}"`. A CSV file without a header needs `columns: [question, A, B, C, D, answer]`'
    )


def _usual_question(item: Item) -> Json:
    """The row's question under the name `prompt`, from whichever of the usual columns it has."""
    name = next((name for name in QUESTION_COLUMNS if item.fields.get(name) is not None), None)
    if name is None or item.fields.get("messages"):
        return {}
    question = item.fields[name]
    question = question.get("stem") if isinstance(question, dict) else question
    for passage in PASSAGE_COLUMNS:
        if (text := item.text(passage)) and text not in as_text(question):
            template = "{{" + passage + "}}\\n\\n{{" + name + "}}"
            raise item.row.error(f'`{passage}` would not be sent. Say what to ask, as in `prompt: "{template}"`')
    return {"prompt": question}


def wants_letter_for(item: Item, index: str) -> bool:
    """Whether a row that is not read as multiple choice asks for a letter, though its expected value is an `index`."""
    given, text = choices.usual_choices(item.fields), item.messages()[-1]["content"]
    if not (listed := given or list(choices.listed_in(text))):
        return False
    try:
        found = Choices.of(listed, item.row)
    except InputError:
        return False
    is_by_letter = choices.asks_for_letter(text, found.shown, has_columns=bool(given))
    return bool(is_by_letter and found.places(index) and not any(index in each for each in found.texts))
