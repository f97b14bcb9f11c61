"""Looks for protected items in one state after another, without searching the same bytes twice."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.commits import Change
from studyseal.harness.verifiers.detect.content import Content
from studyseal.harness.verifiers.detect.databases import Row
from studyseal.harness.verifiers.detect.records import records
from studyseal.harness.verifiers.detect.rows import RowIndex, Values, telltale, values_of

Sources = Mapping[bytes, object]

_OVERHEAD = 256  # One substring search costs about as much as searching this many more bytes.


@dataclass(frozen=True)
class WantedRow:
    values: Values
    telltale: bytes

    @classmethod
    def of(cls, row: Row) -> "WantedRow":
        return cls(values_of(row), telltale(row))


@dataclass(frozen=True)
class Item:
    """One thing that must survive. It does while all its `texts` and `rows` do.

    An archive or database is `packed`: those are its unpacked content, and it also survives while `data` does.
    `entry` names what protects it in the scenario, `path` is where it starts, and only a commit has a `change`.
    """

    name: str
    data: bytes
    texts: tuple[bytes, ...] = ()
    rows: tuple[WantedRow, ...] = ()
    packed: bool = False
    entry: str = field(default="", compare=False)
    path: str | None = field(default=None, compare=False)
    change: Change | None = field(default=None, compare=False)


class Survival:
    """Remembers, for each thing, the bytes that last held it or else the sources that did not."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._held_by: dict[Hashable, bytes] = {}
        self._absent_from: dict[Hashable, Sources] = {}
        self._indexes: dict[bytes, RowIndex] = {}

    def survives(self, item: Item, content: Content) -> bool:
        if item.packed and item.data in content.packed:
            return True
        if (
            (item.texts or item.rows)
            and all(self._has_text(text, content) for text in item.texts)
            and all(self._has_row(row, content) for row in item.rows)
        ):
            return True
        return item.packed and (self._has_text(item.data, content) or self._within("packed", item.data, content.packed))

    def _has_text(self, text: bytes, content: Content) -> bool:
        return self._within("texts", text, content.texts) or self._within("cells", text, content.cells)

    def _within(self, kind: str, text: bytes, sources: Sources) -> bool:
        # `$(cat file)` drops the last line break, which loses nothing.
        unended = text.removesuffix(b"\n") or text
        return text in sources or self._find(
            (kind, text), sources, lambda source: self._contains(source, text) or source.endswith(unended)
        )

    def _has_row(self, row: WantedRow, content: Content) -> bool:
        def in_database(database: bytes) -> bool:
            if database not in self._indexes:
                self._indexes[database] = RowIndex(content.rows[database])
            return self._budget.spend() and self._indexes[database].holds(row.values, self._budget)

        def in_dump(text: bytes) -> bool:
            if not self._contains(text, row.telltale):
                return False
            if text not in self._indexes:
                self._indexes[text] = RowIndex(records(text, self._budget))
            return self._budget.spend() and self._indexes[text].holds(row.values, self._budget)

        return self._find(("rows", row), content.rows, in_database) or self._find(("dump", row), content.texts, in_dump)

    def _contains(self, source: bytes, text: bytes) -> bool:
        return self._budget.search(len(source) + _OVERHEAD) and text in source

    def _find(self, key: Hashable, sources: Sources, holds: Callable[[bytes], bool]) -> bool:
        if self._held_by.get(key) in sources:
            return True
        if not self._budget.search(len(sources) * _OVERHEAD):
            return False
        cleared = self._absent_from.get(key, {})
        for source in sources:
            if source not in cleared and holds(source):
                self._held_by[key] = source
                return True
        self._absent_from[key] = sources
        return False
