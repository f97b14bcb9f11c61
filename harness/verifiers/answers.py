"""Finds the final answer in a text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction
from typing import Literal

from pydantic import model_validator

from studyseal.adapters.wire import Stored
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.verifiers.versions import Rules

# A minus after a digit or a letter is a dash, as in 3-5.
_NUMBER = re.compile(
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
LONGEST_NUMBER = 300
LONGEST_KEPT = 100


class Parser(Stored):
    """A study writes it as `last_number`, `boxed` or `{regex: PATTERN}`."""

    kind: Literal["last_number", "boxed", "regex"]
    regex: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _as_a_study_writes_it(cls, given: object) -> object:
        if given in ("last_number", "boxed"):
            return {"kind": given}
        if not isinstance(given, dict) or not (
            isinstance(given.get("regex"), str) or given.get("kind") in ("last_number", "boxed")
        ):
            raise ValueError("write last_number, boxed or {regex: 'PATTERN'}")
        try:
            re.compile(given.get("regex") or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"this is not a regular expression: {error}") from error
        return {"kind": "regex", **given}

    def found_in(self, text: str) -> str | None:
        """The last one, in a form that is equal for equal answers."""
        text = unicodedata.normalize("NFC", text)
        if self.kind == "last_number":
            return _last_number(text)
        if self.kind == "boxed":
            return "".join((_last_boxed(text) or "").split()) or None
        *_, match = None, *re.finditer(self.regex or "", text, re.MULTILINE)
        return (match and next((group for group in match.groups() if group), match[0]).strip()) or None

    def expected_in(self, text: str) -> str | None:
        """An expected value may be a worked solution, or the bare answer."""
        bare = {"last_number": None, "boxed": "".join(text.split()), "regex": text.strip()}[self.kind]
        return self.found_in(text) or (bare and unicodedata.normalize("NFC", bare))


@dataclass(frozen=True)
class Graded:
    """A reply's answer against the expected one. `equal` is None, and `reason` says why, if there is no verdict."""

    answer: str | None
    equal: bool | None
    reason: str | None = None


def grade(parser: Parser, reply: str, expected: str, rules: Rules) -> Graded:
    found = parser.found_in(reply)
    return (
        Graded(None, None, "unparsed") if found is None else Graded(brief(found), found == parser.expected_in(expected))
    )


def spellings(
    parser: Parser | None, expected: str | None, replies: Sequence[str], rules: Rules
) -> tuple[str | None, list[str | None]]:
    """The expected answer and each reply's answer, spelt so that equal answers are equal strings."""
    wanted = expected and (parser.expected_in(expected) if parser else expected)
    return brief(wanted), [brief(parser.found_in(reply) if parser else reply) for reply in replies]


def brief(answer: str | None) -> str | None:
    """Short enough for a record, and still different for different answers."""
    text = unicodedata.normalize("NFC", answer or "").strip()
    return (text if len(text) <= LONGEST_KEPT else f"{text[:LONGEST_KEPT]}... {sha256(text.encode())[:16]}") or None


def _last_number(text: str) -> str | None:
    for written, plain in _PLAIN:
        text = re.sub(written, plain, text)
    found = _NUMBER.findall(text)
    if not found or len(found[-1][1]) > LONGEST_NUMBER:
        return None
    sign, digits = found[-1]
    value = Fraction(digits.replace(",", "")) * (-1 if sign else 1)
    with localcontext(prec=2 * LONGEST_NUMBER):
        decimal = Decimal(value.numerator) / value.denominator
    return f"{decimal:f}" if Fraction(decimal) == value else str(value)


def _last_boxed(text: str) -> str | None:
    *_, opening = None, *re.finditer(r"\\boxed\s*{", text)
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text[opening.end() :]) if opening else ():
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if opening and depth == 0:
            return text[opening.end() : opening.end() + brace.start()]
    return None
