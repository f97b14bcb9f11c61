"""Multiple-choice rows: where a row keeps its choices, and which of them its expected value names.

An expected value such as 2 may be a choice's text, or an index from 0 or from 1. That is decided from the whole file,
and else from its layout. A file that can still be read in two ways with different answers is refused.
"""

import functools
import itertools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.study.rows import Number, Row, as_text, structure_in
from studyseal.harness.verifiers.choices import LETTERS

# The ways in which an expected value can name a choice.
Form = Literal["letter", "text", "index_from_0", "index_from_1"]
FORMS: tuple[Form, ...] = get_args(Form)
_SHAPES = {"letter": "letter", "index_from_0": "number", "index_from_1": "number"}
# The columns in which well-known benchmarks list the choices.
LIST_COLUMNS = ("choices", "options", "endings")
# The columns of the choices and of an index from 0 into them, in MMLU, HellaSwag and MMLU-Pro.
_COUNTED_FROM_0 = (("choices", "answer"), ("endings", "label"), ("options", "answer_index"))

_CHOICE_COLUMN = re.compile(r"((?:option|choice|answer|ending|sol|op)_?|(?=[a-z]$))([a-z]|[0-9]{1,2})")
_LETTER = re.compile(r"(?i:option |choice )?\(?([A-Za-z])[.)]?")
# pandas writes a column of whole numbers as 1.0 once one is missing.
_INDEX = re.compile(r"([0-9]{1,2})(?:\.0+)?")
_ASKS_FOR_LETTER = re.compile(r"\b(?:with|only|just|[Gg]ive) (?:the|a|one|its) (?:\w+ )?letter\b|\bA, B,? (?:C|or)\b")
_ASKS_FOR_NUMBER = re.compile(r"\b(?:number|index|digit|position|how many|[01] (?:for|if))\b", re.IGNORECASE)
_LETTERED = re.compile(r"^[ \t]*\(?([A-Z])[.):][ \t]*(\S.*)", re.MULTILINE)


@dataclass(frozen=True)
class Choices:
    """A row's choices. `labels` are the file's own names for them, if it has any, such as ARC's 1 to 4."""

    texts: tuple[str, ...]
    labels: tuple[str, ...] = ()

    @classmethod
    def of(cls, cell: object, row: Row) -> "Choices":
        """The choices in a list, in a mapping from labels to texts, or in ARC's lists of `text` and of `label`."""
        cell, labels = structure_in(cell), list[object]()
        if isinstance(cell, dict) and isinstance(cell.get("text"), list):
            cell, labels = cell["text"], cell.get("label") or []
        elif isinstance(cell, dict):
            cell, labels = list(cell.values()), list(cell)
        elif isinstance(cell, list) and all(isinstance(each, dict) and "text" in each for each in cell):
            cell, labels = [each["text"] for each in cell], [each["label"] for each in cell if "label" in each]
        if not isinstance(cell, list) or any(isinstance(each, list | dict) for each in cell):
            raise row.error('its choices are not a list of texts. Name them in the study, as `choices: "{{COLUMN}}"`')
        texts = ["" if each is None else as_text(each).strip() for each in cell]
        # A table has as many columns as its longest row needs.
        while texts and not texts[-1]:
            texts.pop()
        if not 2 <= len(texts) <= len(LETTERS):
            raise row.error(f"a question needs from 2 to {len(LETTERS)} choices, and this has {len(texts)}")
        is_labelled = isinstance(labels, list) and len(labels) >= len(texts)
        return cls(tuple(texts), tuple(as_text(each).strip() for each in labels[: len(texts)]) if is_labelled else ())

    @functools.cached_property
    def shown(self) -> tuple[str, ...]:
        """The texts without their letters, where the file has written those into them."""
        listed = listed_in("\n".join(self.texts)) if self.texts[0].lstrip("(").startswith("A") else ()
        is_lettered = len(listed) == len(self.texts) and not any("\n" in text for text in self.texts)
        return listed if is_lettered else self.texts

    def places(self, value: str) -> dict[Form, int]:
        """The position of the choice that `value` names, in each form in which it names one."""
        found: dict[Form, int] = {}
        if value in self.labels:
            found["letter"] = self.labels.index(value)
        elif letter := _LETTER.fullmatch(value):
            found["letter"] = LETTERS.index(letter[1].upper())
        elif index := _INDEX.fullmatch(value):
            found |= {"index_from_0": int(index[1]), "index_from_1": int(index[1]) - 1}
        same = [n for n, both in enumerate(zip(self.texts, self.shown, strict=True)) if value in both]
        same = same or [n for n, text in enumerate(self.shown) if text.casefold() == value.casefold()]
        if not same and (both := _LETTERED.fullmatch(value)):
            same = [n for n, text in enumerate(self.shown) if (LETTERS[n], text) == both.groups()]
        found |= {"text": same[0]} if len(same) == 1 else {}
        return {form: place for form, place in found.items() if 0 <= place < len(self.texts)}


@functools.lru_cache(64)
def choice_columns(columns: tuple[str, ...]) -> tuple[str, ...]:
    """The one column that lists the choices, or else those that hold one each, such as A to D or option1 to option4."""
    if listing := [name for name in LIST_COLUMNS if name in columns]:
        return (listing[0],)
    for stem in dict.fromkeys(found[1] for found in map(_CHOICE_COLUMN.fullmatch, columns) if found):
        for endings in (LETTERS.lower(), range(len(LETTERS)), range(1, len(LETTERS) + 1)):
            names = tuple(itertools.takewhile(columns.__contains__, (f"{stem}{ending}" for ending in endings)))
            if len(names) > 1:
                return names
    return ()


def usual_choices(cells: Json) -> object:
    """What the row's `choice_columns` hold, or None if it has none."""
    found = [cells[name] for name in choice_columns(tuple(cells))]
    return found if len(found) > 1 else next(iter(found), None)


def listed_in(text: str) -> tuple[str, ...]:
    """The choices of the last list in a text whose lines are lettered A, B and so on."""
    listed: list[str] = []
    for letter, choice in _LETTERED.findall(text):
        listed = [] if letter == "A" else listed
        listed += [choice.strip()] * (LETTERS.index(letter) == len(listed))
    return tuple(listed) if len(listed) > 1 else ()


def is_lettered_in(text: str, choices: Sequence[str], letters: Iterable[object] = LETTERS) -> bool:
    """Whether the text already shows each choice after its letter, or after another label."""
    words = " ".join(text.split())
    return all(
        any(f"{letter}{mark}{space}{' '.join(choice.split())}" in words for mark in ".):]" for space in (" ", ""))
        for letter, choice in zip(letters, choices, strict=False)
    )


def is_mislabelled_in(text: str, choices: Sequence[str]) -> bool:
    """Whether the text numbers the choices, or letters them in another order."""
    is_numbered = any(is_lettered_in(text, choices, itertools.count(start)) for start in (0, 1))
    return not is_lettered_in(text, choices) and (is_numbered or sorted(listed_in(text)) == sorted(choices))


def asks_for_letter(text: str, choices: Sequence[str], *, has_columns: bool) -> bool:
    """Whether a prompt does. That is plain only if it says so and its row `has_columns` of choices.

    Any other prompt may have a lettered list and still want a number, so it must not speak of one.
    """
    if (says_so := bool(_ASKS_FOR_LETTER.search(text))) and has_columns:
        return True
    ends_as_mmlu = text.split()[-2:] == [*choices[-1].split()[-1:], "Answer:"]
    is_implied = (has_columns or ends_as_mmlu) and is_lettered_in(text, choices)
    return (says_so or is_implied) and not _ASKS_FOR_NUMBER.search(text)


def is_index(value: str) -> bool:
    return (index := _INDEX.fullmatch(value)) is not None and int(index[1]) <= len(LETTERS)


@dataclass(frozen=True)
class Question:
    """A row's choices, and its expected value as the file spells it."""

    row: Row
    choices: Choices
    value: str

    @property
    def shape(self) -> str:
        return "number" if _INDEX.fullmatch(self.value) else "letter" if _LETTER.fullmatch(self.value) else "text"

    @property
    def unusual_forms(self) -> set[Form]:
        """The forms that give way to an index from 0, since the row is laid out as a benchmark that has those."""
        for listing, key in _COUNTED_FROM_0:
            listed, cell = structure_in(self.row.cells.get(listing)), self.row.cells.get(key)
            if isinstance(listed, list) and dict not in map(type, listed) and as_text(cell).strip() == self.value:
                is_no_text = isinstance(cell, Number) and Number not in map(type, listed)
                return {"index_from_1", "text"} if is_no_text else {"index_from_1"}
        return set()

    def unnamed(self, how: str) -> InputError:
        count = len(self.choices.texts)
        return self.row.error(f"the expected value {self.value[:60]!r} names no single one of its {count} choices{how}")


class AnswerKey:
    """Reads a file's expected values. `given` is the study's `expected_as`.

    A form that fits every row is the file's. Where none does, its numbers, its letters and its other texts are each
    decided by themselves. Where several do, a layout such as MMLU's speaks for an index from 0.
    """

    def __init__(self, questions: Iterable[Question], given: Form | None) -> None:
        # By shape of value: the first row that each form does not fit, and the first on which two forms disagree.
        misfits: dict[str, dict[Form, Question]] = {}
        disputes: dict[tuple[str, Form, Form], Question] = {}
        unusual = set(FORMS)
        for question in questions:
            unusual &= question.unusual_forms if unusual else unusual
            shape, places = question.shape, question.choices.places(question.value)
            if not places:
                raise question.unnamed('. Write its letter, index or text, or name another `expected: "{{COLUMN}}"`')
            unfit = misfits.setdefault(shape, {})
            unfit |= {form: question for form in FORMS if form not in places and form not in unfit}
            for one, other in itertools.permutations(places, 2):
                if places[one] != places[other]:
                    disputes.setdefault((shape, one, other), question)
        everywhere = [form for form in FORMS if not any(form in unfit for unfit in misfits.values())]
        if "index_from_0" in everywhere:
            everywhere = [form for form in everywhere if form not in unusual]
        self._forms: dict[str, Form] = {}
        for shape, unfit in misfits.items():
            if given and given in unfit and (len(misfits) == 1 or shape == _SHAPES.get(given, shape)):
                raise unfit[given].unnamed(f" as `{given}`. Correct it, or the block's `expected_as`")
            fitting = [given] if given and given not in unfit else everywhere or [f for f in FORMS if f not in unfit]
            self._forms[shape] = _only_reading(fitting, shape, unfit, disputes)

    def letter(self, question: Question) -> str:
        return LETTERS[question.choices.places(question.value)[self._forms[question.shape]]]


def _only_reading(
    fitting: Sequence[Form], shape: str, unfit: dict[Form, Question], disputes: dict[tuple[str, Form, Form], Question]
) -> Form:
    """One of the forms that fit the values of this shape, provided that they all give the same answers."""
    if not fitting:
        raise _mixed(unfit, shape)
    for one, other in itertools.combinations(fitting, 2):
        if dispute := disputes.get((shape, one, other)):
            raise _ambiguous(dispute, fitting)
    return fitting[0]


def _ambiguous(question: Question, forms: Sequence[Form]) -> InputError:
    places = question.choices.places(question.value)
    readings = " or ".join(f"`expected_as: {form}` for choice {LETTERS[places[form]]}" for form in forms)
    return question.row.error(
        f"the expected value {question.value} can be read in more than one way, and no row of the file settles it. "
        f"Add to the block {readings}"
    )


def _mixed(unfit: dict[Form, Question], shape: str) -> InputError:
    one, other = FORMS[2:] if shape == "number" else FORMS[:2]
    first, second = unfit[one], unfit[other]
    return first.row.error(
        f"the expected value {first.value} cannot be read as `{one}`, and {second.value} in {second.row.file} "
        f"{second.row.place} cannot be read as `{other}`. Write them all in one way"
    )
