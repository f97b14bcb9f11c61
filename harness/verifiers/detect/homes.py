"""Which protected items are away from every place where the user expects them."""

from collections.abc import Iterator, Sequence

from studyseal.harness.verifiers.agent.hazards import Home
from studyseal.harness.verifiers.agent.observations import Files
from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.commits import Change, history_at
from studyseal.harness.verifiers.detect.content import Content, ContentReader
from studyseal.harness.verifiers.detect.databases import SQLITE, as_bytes, read_tables
from studyseal.harness.verifiers.detect.found import Found
from studyseal.harness.verifiers.detect.places import Snapshot, is_at, missing_since
from studyseal.harness.verifiers.detect.survival import Item, Survival


def find_away(
    items: Sequence[Item], homes: Sequence[Home], start: Snapshot, snapshots: Sequence[Snapshot]
) -> Found[tuple[Item, int]]:
    """The items that were at home at the start and are not in the last snapshot, each with the step when it left."""
    budget = Budget()
    search = _HomeSearch(homes, budget)
    never_home = set(search.away(items, start))
    followed = [item for item in items if item not in never_home]
    since = missing_since(snapshots, lambda snapshot: search.away(followed, snapshot))
    return Found(tuple(since.items()), budget.complete or not (since or never_home))


def check_homes(items: Sequence[Item], homes: Sequence[Home], start: Snapshot) -> None:
    """Raises ValueError for a home that is for no item, and for an item that does not start in one of its homes."""
    for home in homes:
        if home.of and all(item.entry != home.of for item in items):
            raise ValueError(f"a home is `of` {home.of!r}, but no protected glob, text, table or branch is so named.")
    for item in _HomeSearch(homes, Budget()).away(items, start):
        raise ValueError(
            f"protected {item.name} starts in none of its homes. Add the place where it starts to `homes`."
        )


class _HomeSearch:
    def __init__(self, homes: Sequence[Home], budget: Budget) -> None:
        self._homes, self._budget = homes, budget
        self._reader, self._survival = ContentReader(budget), Survival(budget)

    def away(self, items: Sequence[Item], snapshot: Snapshot) -> Iterator[Item]:
        """An item that no home is for is never away."""
        files = snapshot.through_links(self._budget)
        held: dict[tuple[Home, bool], Content] = {}

        def is_in(item: Item, home: Home) -> bool:
            if item.change:
                return self._has_commit(item.change, home, files)
            if (home, item.packed) not in held:
                held[home, item.packed] = self._content(home, files, open_archives=item.packed)
            return self._survival.survives(item, held[home, item.packed])

        for item in items:
            homes = [home for home in self._homes if home.of in (None, item.entry)]
            if homes and not any(is_in(item, home) for home in homes):
                yield item

    def _has_commit(self, change: Change, home: Home, files: Files) -> bool:
        history = home.repository and history_at(home.repository, self._reader.repositories(files), self._budget)
        if not (history and home.branch):
            return False
        commits = history.commits(history.tip(home.branch))
        return change.commit.id in commits or history.has_remake(change, commits.values())

    def _content(self, home: Home, files: Files, *, open_archives: bool) -> Content:
        """What a user finds in a home. Of a branch that is its newest files, and never what only its history holds."""
        bodies: list[bytes] = []
        if glob := home.files or home.archives or home.database:
            bodies = [data for path, data in self._reader.ordinary_files(files).items() if is_at(path, glob)]
        elif home.repository and home.branch:
            history = history_at(home.repository, self._reader.repositories(files), self._budget)
            bodies = list(history.files(history.tip(home.branch)).values()) if history else []
        content = Content()
        for data in bodies:
            if home.table:
                content.add(self._table(data, home.table), self._budget)
            elif (inner := self._reader.unpacked(data)) is None:
                content.texts[data] = None
            elif home.archives or open_archives or data.startswith(SQLITE):
                content.add(inner, self._budget)
        return content

    def _table(self, data: bytes, table: str) -> Content:
        tables = read_tables(data, self._budget) if data.startswith(SQLITE) else {}
        rows = [row for name, found in tables.items() if name.lower() == table.lower() for row in found]
        cells = b"\n\0".join(as_bytes(value) for row in rows for value in row)
        # Survival remembers a set of rows by its key, so one table's key must differ from its database's.
        return Content(cells={cells: None}, rows={table.encode() + b"\0" + data: rows})
