"""All that a state still holds: its files, archive members, live rows and reachable git objects."""

from dataclasses import dataclass, field

from studyseal.harness.verifiers.agent.observations import Files
from studyseal.harness.verifiers.detect.archives import Archive, open_archive
from studyseal.harness.verifiers.detect.budget import MAX_DEPTH, Budget
from studyseal.harness.verifiers.detect.databases import SQLITE, Row, as_bytes, read_tables
from studyseal.harness.verifiers.detect.git import GitReader, Repository
from studyseal.harness.verifiers.detect.wal import SIDECAR_MAGICS, checkpointed, database_of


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
