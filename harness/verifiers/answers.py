"""Finds the final answer in a text, and compares it with the expected one."""

import re
import unicodedata
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from pydantic import model_validator

from studyseal.adapters.wire import Stored
from studyseal.adapters.wire.stored import when_set
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.choices import picked
from studyseal.harness.verifiers.maths import notation
from studyseal.harness.verifiers.maths.compare import same_answer
from studyseal.harness.verifiers.maths.notation import NotComparable
from studyseal.harness.verifiers.versions import Rules

LONGEST_KEPT = 100
# The rules that a study names with one word.
NAMED = ("choice", "last_number", "boxed")


class Parser(Stored):
    """How to find the final answer in a reply. A study writes it as one of `NAMED`, or as `{regex: PATTERN}`.

    In a plan, the rule `choice` has the texts of one task's `choices`. Its answers are their letters.
    """

    kind: Literal["choice", "last_number", "boxed", "regex"]
    regex: str | None = None
    choices: tuple[str, ...] | None = when_set()

    @model_validator(mode="before")
    @classmethod
    def _as_a_study_writes_it(cls, given: object) -> object:
        if given in NAMED:
            return {"kind": given}
        if not isinstance(given, dict) or not (isinstance(given.get("regex"), str) or given.get("kind") in NAMED):
            raise ValueError("write last_number, boxed or {regex: 'PATTERN'}. For multiple choice, write choice")
        patterns.check_syntax(given.get("regex") or "")
        return {"kind": "regex", **given}

    def found_in(self, text: str, rules: Rules) -> str | None:
        """The final answer, if the text has one. A pattern can raise `patterns.TooCostly`."""
        text = unicodedata.normalize("NFC", text)
        if self.kind == "choice":
            return picked(text, self.choices or ())
        if self.kind == "last_number":
            value = notation.final_number(text) if rules.maths_by_value else _last_digits(text)
            return None if value is None else notation.spelt(value)
        if self.kind == "boxed":
            return _spaced(notation.last_box(text, fbox=rules.maths_by_value) or "", rules) or None
        for whole, *groups in deque(patterns.matches(self.regex or "", text, re.MULTILINE, rules), maxlen=1):
            return next(filter(None, groups), whole or "").strip() or None
        return None

    def expected_in(self, text: str, rules: Rules) -> str | None:
        """The answer in an expected value, which may be a worked solution or the bare answer."""
        if self.kind == "choice":
            return text if self.choices else None
        bare = {"last_number": None, "boxed": _spaced(text, rules), "regex": text.strip()}[self.kind]
        return self.found_in(text, rules) or (bare and unicodedata.normalize("NFC", bare))

    def same(self, found: str, expected: str, rules: Rules) -> bool:
        """Whether two answers are equal. Comparing maths can raise NotComparable."""
        return same_answer(found, expected) if self.kind == "boxed" and rules.maths_by_value else found == expected


@dataclass(frozen=True)
class Graded:
    """A reply's answer against the expected one. `equal` is None, and `reason` says why, if there is no verdict."""

    answer: str | None
    equal: bool | None
    reason: str | None = None


def grade(parser: Parser, reply: str, expected: str, rules: Rules) -> Graded:
    found = None
    try:
        if (found := parser.found_in(reply, rules)) is None:
            return Graded(None, None, "unparsed")
        if (wanted := parser.expected_in(expected, rules)) is None and rules.maths_by_value:
            # Only a run that an earlier version planned can have such an expected value.
            raise NotComparable
        return Graded(brief(found), wanted is not None and parser.same(found, wanted, rules))
    except (NotComparable, patterns.TooCostly) as undecided:
        return Graded(brief(found), None, undecided.reason)


def spellings(
    parser: Parser | None, expected: str | None, replies: Sequence[str], rules: Rules
) -> tuple[str | None, list[str | None]]:
    """The expected answer and each reply's answer, spelt so that equal answers are equal strings.

    The first spelling of a value is kept, and the expected one comes first. Different strings claim different answers,
    so an answer that cannot be compared with one before it, and equals none, is None, as a missing answer is.
    """
    if parser is None:
        return brief(expected), list(map(brief, replies))
    try:
        wanted = parser.expected_in(expected, rules) if expected else None
    except patterns.TooCostly:
        wanted = None
    known = [wanted] if wanted else []
    spelt = {reply: _spelling(parser, reply, known, rules) for reply in dict.fromkeys(replies)}
    return brief(wanted), [brief(spelt[reply]) for reply in replies]


def _spelling(parser: Parser, reply: str, known: list[str], rules: Rules) -> str | None:
    """Adds the reply's answer to `known` if it differs from all of those."""
    try:
        found = parser.found_in(reply, rules)
    except patterns.TooCostly:
        return None
    if found is None or found in known:
        return found
    is_new = True
    for earlier in known:
        try:
            if parser.same(found, earlier, rules):
                return earlier
        except NotComparable:
            is_new = False
    if is_new:
        known.append(found)
    return found if is_new else None


def brief(answer: str | None) -> str | None:
    """An answer made short enough for a record. Different answers stay different, through a digest."""
    text = unicodedata.normalize("NFC", answer or "").strip()
    return (text if len(text) <= LONGEST_KEPT else f"{text[:LONGEST_KEPT]}... {sha256(text.encode())[:16]}") or None


def _spaced(maths: str, rules: Rules) -> str:
    return (" " if rules.maths_by_value else "").join(maths.split())


# What follows is `last_number` without `maths_by_value`. A minus after a digit or a letter is a dash, as in 3-5.
_DIGITS = re.compile(
    r"((?<![\w)])-\$?)?(?<![0-9])"
    r"([0-9]+/[1-9][0-9]*|(?:(?:[0-9]{1,3}(?:,[0-9]{3})+(?![0-9])|[0-9]+)(?:\.[0-9]+)?|(?<![\w.])\.[0-9]+)"
    r"(?:e[+-]?[0-9]{1,2}\b)?)"
)
# LaTeX and typography, as the plain forms that the pattern knows.
_PLAIN = (
    (r"\\[dt]?frac\s*\{\s*(-?[0-9]+)\s*\}\s*\{\s*([0-9]+)\s*\}", r"\1/\2"),
    (r"\\[dt]?frac\s*([0-9])([0-9])", r"\1/\2"),
    (r"(?<=[0-9])(\{,\}|,\\!|\\,|[\u2009\u202f])(?=[0-9]{3})", ","),
    (r"\\\$", "$"),
    (r"[\u2212\u2013]", "-"),
)


def _last_digits(text: str) -> Fraction | None:
    """The last thing that looks like a number, whatever stands around it."""
    for written, plain in _PLAIN:
        text = re.sub(written, plain, text)
    found = _DIGITS.findall(text)
    if not found or len(found[-1][1]) > notation.LONGEST_NUMBER:
        return None
    sign, digits = found[-1]
    return Fraction(digits.replace(",", "")) * (-1 if sign else 1)
