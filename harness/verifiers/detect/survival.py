"""JOINED:
All that a state still holds: its files, archive members, live rows and reachable git objects.

Splits text into the records that it would hold if it were a CSV, SQL or JSON dump.

Looks for protected items in one state after another, without searching the same bytes twice.
"""

import json
import re
from collections.abc import Callable, Hashable, Iterator, Mapping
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
    read_tables,
    telltale,
    values_of,
)
from studyseal.harness.verifiers.detect.git import GitReader, Repository


@dataclass
class Content:
    """Dictionaries serve as ordered sets, so that a search that runs out of budget stops at the same place.

    `packed` holds archives and databases as they are stored. Nothing else is looked for in those bytes, because
    deleted rows linger there. `cells` has the live values of each database, and `rows` its rows.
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
    """Opens equal bytes once."""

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
        return self._without(files, bookkeeping)

    def of_files(self, files: Files, depth: int = 0) -> Content:
        repositories = self._git.repositories(files)
        bodies = list(self._without(files, {path for found in repositories for path in found.bookkeeping}).values())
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

    def _without(self, files: Files, bookkeeping: set[str]) -> dict[str, bytes]:
        return {
            path: self._with_log(files[path], files.get(path + "-wal"))
            for path in sorted(files)
            if path not in bookkeeping and not _is_sidecar(path, files)
        }

    def _with_log(self, data: bytes, wal: bytes | None) -> bytes:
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


def _is_sidecar(path: str, files: Files) -> bool:
    database = database_of(path)
    return database != path and files.get(database, b"").startswith(SQLITE)


def _as_files(archive: Archive, data: bytes) -> Files:
    """Members by name. `tar -r` repeats a name, and `>>` leaves bytes after the end."""
    files: dict[str, bytes] = {}
    for number, (name, body) in enumerate([*archive.members, ("", data[archive.end :].lstrip(b"\0"))]):
        if name in files:
            files[f"{name}\0{number}"] = files[name]
        files[name] = body
    return files


# Commas for CSV, bars for sqlite3's own default and its tables.
_DELIMITERS = (b",", b"|", b"\t", b";")
_FIELD = {
    delimiter: re.compile(rb'(?:"([^"]*(?:""[^"]*)*)"?)?([^%s\n]*)(.?)' % delimiter, re.DOTALL)
    for delimiter in _DELIMITERS
}
# A closing quote is optional, so that an open string is read once and not again from each quote inside it.
_TOKEN = re.compile(
    rb"""(?P<open>(?:replace|char|unistr)?\(|[\[{]) | (?P<close>[)\]}])
    | [Xx]'(?P<blob>(?:[0-9A-Fa-f]{2})*)'
    | '(?P<sql>[^']*(?:''[^']*)*)'?
    | "(?P<json>[^"\\\n]*(?:\\.[^"\\\n]*)*)"?
    | (?P<number>-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)
    | (?P<word>[A-Za-z_]\w*(?:'\w+)?)""",
    re.VERBOSE,
)
_UNISTR_ESCAPE = re.compile(rb"\\(?:u00([0-7][0-9A-Fa-f])|\\)")
_BOOLEANS = {b"true": b"1", b"false": b"0"}


def records(text: bytes, budget: Budget) -> Iterator[list[bytes]]:
    """Every reading of the text. A wrong one gives records that match no row."""
    if not budget.spend(text.count(b"\n")):
        return
    lines = text.splitlines()
    yield from ([line] for line in lines)
    for delimiter in _DELIMITERS:
        if (delimiter in text or delimiter == b",") and budget.spend(text.count(delimiter) + len(lines)):
            yield from (line.split(delimiter) for line in lines)
            if b'"' in text:
                yield from _quoted(text, delimiter)
    yield from _bracketed(text, budget)


def _quoted(text: bytes, delimiter: bytes) -> Iterator[list[bytes]]:
    record = []
    for quoted, bare, after in _FIELD[delimiter].findall(text):
        record.append(quoted.replace(b'""', b'"') + bare)
        if after != delimiter:
            yield record
            record = []


def _bracketed(text: bytes, budget: Budget) -> Iterator[list[bytes]]:
    """The values directly inside each pair of brackets, so that a dump on one line keeps its rows apart."""
    groups: list[tuple[bytes, list[bytes]]] = [(b"", [])]
    for token in _TOKEN.finditer(text):
        if not budget.spend():
            return
        if token.lastgroup == "open":
            groups.append((token[0], []))
        elif token.lastgroup != "close":
            groups[-1][1].extend(_values(token))
        elif len(groups) > 1:
            opener, values = groups.pop()
            results = _called(opener, values)
            # Each call reads the whole text that the one inside it gave. No real dump nests them deeply.
            if len(groups) > MAX_DEPTH and results and not budget.search(len(results[0])):
                return
            groups[-1][1].extend(results)
            yield values


def _values(token: re.Match[bytes]) -> list[bytes]:
    kind = token.lastgroup or ""
    value = token[kind]
    if kind == "blob":
        return [bytes.fromhex(value.decode())]
    if kind == "sql":
        return [value.replace(b"''", b"'")]
    if kind == "json":
        return [_json_string(value) if b"\\" in value else value]
    if kind == "word":
        return [_BOOLEANS[value.lower()]] if value.lower() in _BOOLEANS else []
    return [value]


def _json_string(escaped: bytes) -> bytes:
    try:
        return str(json.loads(b'"%s"' % escaped, strict=False)).encode(errors="surrogateescape")
    except ValueError:
        return escaped


def _called(opener: bytes, arguments: list[bytes]) -> list[bytes]:
    """sqlite3's .dump writes a line break as replace('a\\nb','\\n',char(10)), and from 3.50 as unistr('a\\u000ab')."""
    match opener, arguments:
        case b"char(", [b"10" | b"13" as code]:
            return [bytes([int(code)])]
        case b"replace(", [text, old, b"\n" | b"\r" as new] if old:
            return [text.replace(old, new)]
        case b"unistr(", [text]:
            return [_UNISTR_ESCAPE.sub(lambda escape: bytes.fromhex((escape[1] or b"5c").decode()), text)]
    return []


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
