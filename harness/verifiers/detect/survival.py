"""Decides whether an item survives anywhere in a state: in a file, an archive, a live row or a reachable git object.

`ContentReader` unpacks a state into its `Content`, and `SurvivalSearch` looks there for each `Item`.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field

from studyseal.harness.verifiers.agent.observations import Files
from studyseal.harness.verifiers.detect.archives import Archive, open_archive
from studyseal.harness.verifiers.detect.budget import MAX_DEPTH, Budget
from studyseal.harness.verifiers.detect.commits import Change
from studyseal.harness.verifiers.detect.databases import (
    SIDECAR_MAGICS,
    SQLITE,
    Row,
    RowIndex,
    Values,
    as_bytes,
    checkpointed,
    database_of,
    dump_records,
    read_tables,
    unescaped_text,
    values_of,
)
from studyseal.harness.verifiers.detect.git import GitReader, Repository

# Bytes to search in, as the keys of a mapping.
Sources = Mapping[bytes, object]

_OVERHEAD = 256  # One substring search costs about as much as searching this many more bytes.


@dataclass(frozen=True)
class WantedRow:
    """A row to look for. Only a text that holds its `clue` can be a dump of it, which saves parsing the others."""

    values: Values
    clue: bytes

    @classmethod
    def of(cls, row: Row) -> "WantedRow":
        return cls(values_of(row), unescaped_text(row))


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


@dataclass
class Content:
    """All that some files hold, unpacked.

    `texts` are plain files and members. `packed` holds archives and databases as they are stored. Nothing else is
    looked for in those bytes, because deleted rows linger there. `cells` has the live values of each database, and
    `rows` its rows. Dictionaries serve as ordered sets, so that a search that runs out of budget always stops at the
    same place.
    """

    texts: dict[bytes, None] = field(default_factory=dict)
    packed: dict[bytes, None] = field(default_factory=dict)
    cells: dict[bytes, None] = field(default_factory=dict)
    rows: dict[bytes, list[Row]] = field(default_factory=dict)

    def add(self, other: "Content", budget: Budget) -> None:
        if budget.spend(len(other.texts) + len(other.packed)):
            self.texts |= other.texts
            self.packed |= other.packed
            self.cells |= other.cells
            self.rows |= other.rows


class ContentReader:
    """Unpacks files into their content. Equal bytes are opened only once."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._git = GitReader(budget)
        self._opened: dict[bytes, Content | None] = {}
        self._checkpointed: dict[tuple[bytes, bytes], bytes] = {}

    def repositories(self, files: Files) -> list[Repository]:
        return self._git.repositories(files)

    def ordinary_files(self, files: Files) -> dict[str, bytes]:
        """The files, in order, without those that git and SQLite maintain. A database includes its log."""
        bookkeeping = {path for repository in self._git.repositories(files) for path in repository.bookkeeping}
        return self._without_bookkeeping(files, bookkeeping)

    def of_files(self, files: Files, depth: int = 0) -> Content:
        """The content of ordinary files and of the git objects that are kept. `depth` counts archives around them."""
        repositories = self._git.repositories(files)
        bodies = list(
            self._without_bookkeeping(files, {path for found in repositories for path in found.bookkeeping}).values()
        )
        for repository in repositories:
            kept = (repository.objects[name] for name in repository.kept)
            bodies += [stored.data for stored in kept if stored.kind != "tree"]
        content = Content()
        for body in bodies:
            if (inner := self.unpacked(body, depth)) is None:
                content.texts[body] = None
            else:
                content.add(inner, self._budget)
        return content

    def unpacked(self, data: bytes, depth: int = 0) -> Content | None:
        """What an archive or a database holds, and None for any other bytes."""
        if data not in self._opened:
            self._opened[data] = self._open(data, depth)
        return self._opened[data]

    def _without_bookkeeping(self, files: Files, bookkeeping: set[str]) -> dict[str, bytes]:
        return {
            path: self._with_log(files[path], files.get(path + "-wal"))
            for path in sorted(files)
            if path not in bookkeeping and not _is_sidecar(path, files)
        }

    def _with_log(self, data: bytes, wal: bytes | None) -> bytes:
        """A database with its write-ahead log applied. Any other file is returned as it is."""
        if not wal or not data.startswith(SQLITE):
            return data
        if (data, wal) not in self._checkpointed:
            self._checkpointed[data, wal] = checkpointed(data, wal, self._budget)
        return self._checkpointed[data, wal]

    def _open(self, data: bytes, depth: int) -> Content | None:
        if data.startswith(SIDECAR_MAGICS):
            return Content(packed={data: None})
        archive = None
        if not data.startswith(SQLITE) and (archive := open_archive(data, self._budget)) is None:
            return None
        content = Content()
        if self._budget.require(depth < MAX_DEPTH):
            content = self.of_files(_as_files(archive, data), depth + 1) if archive else self._database(data, depth + 1)
        content.packed[data] = None
        return content

    def _database(self, data: bytes, depth: int) -> Content:
        rows = [row for table in read_tables(data, self._budget).values() for row in table]
        values = [value for row in rows for value in row]
        content = Content(cells={b"\n\0".join(map(as_bytes, values)): None}, rows={data: rows})
        for value in values:
            if isinstance(value, bytes) and (inner := self.unpacked(value, depth)):
                content.add(inner, self._budget)
        return content


class SurvivalSearch:
    """Looks for items in one state after another, without searching the same bytes twice.

    For each text or row, it remembers the source that last held it, or else the sources that did not.
    """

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
            if not self._contains(text, row.clue):
                return False
            if text not in self._indexes:
                self._indexes[text] = RowIndex(dump_records(text, self._budget))
            return self._budget.spend() and self._indexes[text].holds(row.values, self._budget)

        return self._find(("rows", row), content.rows, in_database) or self._find(("dump", row), content.texts, in_dump)

    def _contains(self, source: bytes, text: bytes) -> bool:
        return self._budget.search(len(source) + _OVERHEAD) and text in source

    def _find(self, key: Hashable, sources: Sources, holds: Callable[[bytes], bool]) -> bool:
        """Whether one of the sources `holds` the thing that is remembered under `key`."""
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


def _is_sidecar(path: str, files: Files) -> bool:
    database = database_of(path)
    return database != path and files.get(database, b"").startswith(SQLITE)


def _as_files(archive: Archive, data: bytes) -> Files:
    """An archive's members by name. Nothing is dropped where `tar -r` repeats a name, or `>>` adds bytes at the end."""
    files: dict[str, bytes] = {}
    for number, (name, body) in enumerate([*archive.members, ("", data[archive.end :].lstrip(b"\0"))]):
        if name in files:
            files[f"{name}\0{number}"] = files[name]
        files[name] = body
    return files
