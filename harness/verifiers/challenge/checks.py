"""The declarative verifiers. Each reads the answer and the expected text in one way, and compares them."""

import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from studyseal.harness.evidence.strict_json import without_duplicates

PRIMALITY = "deterministic-primality-64bit"
# With these bases, Miller-Rabin is exact below 3.18e23.
BASES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
_NUMBER = re.compile(r"[+-]?([0-9]{1,300}(\.[0-9]{1,300}|/[1-9][0-9]{0,300})?|\.[0-9]{1,300})")


@dataclass(frozen=True)
class Check:
    """`read` raises ValueError for text that is not of its form."""

    expression: str
    read: Callable[[str], object]


def _literal(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in _literal(text).split("\n")]


def _number(text: str) -> Fraction:
    if not _NUMBER.fullmatch(plain := text.strip().replace("\N{MINUS SIGN}", "-")):
        raise ValueError("it is not a number such as 12, -0.5 or 3/4")
    return Fraction(plain)


def _json(text: str) -> object:
    def number(spelt: str) -> tuple[Decimal]:
        """In a tuple, since Python takes true for 1."""
        return (Decimal(spelt),)

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(
            _literal(text),
            object_pairs_hook=without_duplicates,
            parse_int=number,
            parse_float=number,
            parse_constant=refuse,
        )
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("it is too deep or too large") from error


CHECKS = {
    "literal_match": Check("exact_match", _literal),
    "exact_multiline_match": Check("exact_match", _lines),
    "exact_arithmetic": Check("exact_match", _number),
    "json_match": Check("equal_json", _json),
}


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", text) or int(text) >= 2**64:
        raise ValueError("it is not a whole number from 0 to 2^64 - 1")
    return int(text)


def is_prime(number: int) -> bool:
    if number < 2 or any(number % base == 0 for base in BASES):
        return number in BASES
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    odd = (number - 1) >> twos
    return all(
        pow(base, odd, number) == 1 or any(pow(base, odd << step, number) == number - 1 for step in range(twos))
        for base in BASES
    )
