"""Decides whether all the values of a row occur together, whatever their order and type."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.databases import Row, Value, as_bytes

Values = tuple[bytes, ...]

_REAL = re.compile(rb"-?\d{1,40}(?:\.\d{1,40}(?:[eE][-+]?\d{1,3})?|[eE][-+]\d{1,3})")
_NEVER_ESCAPED = re.compile(r"[A-Za-z][A-Za-z0-9 @._-]*")


def values_of(row: Iterable[Value]) -> Values:
    """The row as any dump would give it. CSV has no types, and cannot tell NULL from empty text."""
    texts = (as_bytes(value).strip() for value in row)
    # sqlite3 prints a real with 15 digits in CSV, and with up to 20 in SQL and JSON.
    return tuple(sorted(b"%.15g" % float(text) if _REAL.fullmatch(text) else text for text in texts if text))


def telltale(row: Row) -> bytes:
    """Text that every dump of the row must hold, since no quoting changes it. May be empty."""
    texts = [value for value in row if isinstance(value, str) and not _REAL.fullmatch(as_bytes(value).strip())]
    return str(
        max((run.strip() for text in texts for run in _NEVER_ESCAPED.findall(text)), key=len, default="")
    ).encode()


class RowIndex:
    """The rows of one database, or the records of one dump."""

    def __init__(self, rows: Iterable[Iterable[Value]]) -> None:
        self._rows = dict.fromkeys(map(values_of, rows))
        self._by_value: dict[bytes, list[Values]] = defaultdict(list)

    def holds(self, values: Values, budget: Budget) -> bool:
        if values in self._rows:
            return True
        if not self._by_value:
            for row in self._rows:
                for value in dict.fromkeys(row):
                    self._by_value[value].append(row)
        candidates = min((self._by_value.get(value, []) for value in values), key=len)
        for row in candidates:
            if not budget.spend(len(row)):
                break
            if Counter(values) <= Counter(row):
                return True
        return False
