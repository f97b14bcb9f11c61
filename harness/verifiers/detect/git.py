"""Reads git repositories from stored files, without running git: their objects, and what their refs reach.

The formats are those of gitformat-pack(5), and of gitformat-index(5) in versions 2 to 4.
"""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from studyseal.harness.verifiers.agent.observations import Files
from studyseal.harness.verifiers.detect.budget import Budget, decompress, salvage
from studyseal.harness.verifiers.detect.places import paths_under

PACK = b"PACK\0\0\0\2"
SHA1_SIZE = 20

_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_OFFSET_DELTA, _REF_DELTA = 6, 7
_LOOSE_HEADER = re.compile(rb"(commit|tree|blob|tag) \d+\0")
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")

_STAT_SIZE = 40
_EXTENDED = 0x4000

# An object's id, and its path in the work tree (empty for commits, tags and top trees).
Link = tuple[str, bytes]
# The id of each object that is reached, with every path at which it is.
Reached = Mapping[str, set[bytes]]

_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_OBJECT_FILE = re.compile(r"(.*/|)objects/(?:([0-9a-f]{2})/([0-9a-f]{38}|[0-9a-f]{62})|pack/[^/]*\.pack)", re.DOTALL)
_BOOKKEEPING = re.compile(
    r"(?:objects|refs|logs|worktrees|reftable|rebase-merge|rebase-apply)/.*|hooks/.*\.sample|info/refs"
    r"|index|sharedindex\.\w+|packed-refs|[A-Z_]*(?:HEAD|MSG|MERGE|AUTOSTASH)"
)
_PUBLISHED = re.compile(r"refs/(?:heads|tags|remotes)/.*|(?:worktrees/[^/]+/)?HEAD")
_REF = re.compile(r"(?:worktrees/[^/]+/)?(?:refs/.*(?<!\.lock)|HEAD|MERGE_AUTOSTASH|rebase-\w+/autostash)")
_INDEX = re.compile(r"(?:worktrees/[^/]+/)?(?:index|sharedindex\.\w+)")
_LOOSE_REF = re.compile(_ID)
_PACKED_REF = re.compile(rb"^(%s) (\S+)" % _ID, re.MULTILINE)
_STASH_ENTRY = re.compile(rb"^%s (%s) " % (_ID, _ID), re.MULTILINE)
_HEADER_LINK = re.compile(rb"^(?:tree|parent|object) (%s)$" % _ID, re.MULTILINE)
_SHA256 = re.compile(rb"objectformat *= *sha256", re.IGNORECASE)
_TREE_ENTRY = {size: re.compile(rb"[0-7]+ ([^\0]*)\0(.{%d})" % size, re.DOTALL) for size in (SHA1_SIZE, 32)}
_MAX_PATH = 4096


@dataclass(frozen=True)
class GitObject:
    kind: str
    data: bytes


@dataclass(frozen=True)
class Repository:
    """One repository in one state.

    `published` is what a branch, tag, remote ref or HEAD reaches, and `kept` adds other refs, the index and stashes.
    `object_files` are the paths that `objects` came from, and `bookkeeping` those of all the files that git maintains.
    `refs` has the id that each ref names, and `stashes` the commit of each stash entry.
    """

    path: str
    objects: Mapping[str, GitObject]
    published: Reached
    kept: Reached
    object_files: frozenset[str]
    bookkeeping: frozenset[str]
    refs: Mapping[str, str]
    stashes: tuple[str, ...]


class GitReader:
    """Finds and reads repositories. Each object file, and each state of a repository, is read only once."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._stored: dict[tuple[str, bytes, int], dict[str, GitObject]] = {}
        self._links: dict[GitObject, list[Link]] = {}
        self._latest: dict[str, tuple[Files, Repository]] = {}

    def repositories(self, files: Files) -> list[Repository]:
        """The repositories among the files. Any folder with object files is one, whatever its name."""
        paths = sorted(files)
        roots = {found[1] for path in paths if "objects/" in path and (found := _OBJECT_FILE.fullmatch(path))}
        repositories = []
        for root in sorted(roots):
            inside = paths_under(root.removesuffix("/"), paths) if root else paths
            if not self._budget.spend(len(inside)):
                break
            git_files = {path[len(root) :]: files[path] for path in inside}
            if root not in self._latest or self._latest[root][0] != git_files:
                self._latest[root] = git_files, self._read(root, git_files)
            repositories.append(self._latest[root][1])
        return repositories

    def _read(self, root: str, git_files: Files) -> Repository:
        # Refs in a reftable, and objects that are borrowed from another repository, are not read.
        self._budget.require("reftable/tables.list" not in git_files and "objects/info/alternates" not in git_files)
        id_size = 32 if _SHA256.search(git_files.get("config", b"")) else SHA1_SIZE
        by_file = {
            path: self._objects(path, data, id_size) for path, data in git_files.items() if path.startswith("objects/")
        }
        objects = {name: stored for held in by_file.values() for name, stored in held.items()}
        refs = _refs(git_files)
        published = [(name, b"") for ref, name in refs.items() if _PUBLISHED.fullmatch(ref)]
        stashes = tuple(name.decode() for name in _STASH_ENTRY.findall(git_files.get("logs/refs/stash", b"")))
        kept = [(name, b"") for name in (*refs.values(), *stashes)]
        kept += [
            link
            for path in git_files
            if _INDEX.fullmatch(path)
            for link in _staged(git_files[path], id_size, self._budget)
        ]
        return Repository(
            path=root.removesuffix("/"),
            objects=objects,
            published=self._reach(published, objects, id_size),
            kept=self._reach(kept, objects, id_size),
            object_files=frozenset(root + path for path, held in by_file.items() if held),
            bookkeeping=frozenset(root + path for path in git_files if _BOOKKEEPING.fullmatch(path)),
            refs=refs,
            stashes=stashes,
        )

    def _objects(self, path: str, data: bytes, id_size: int) -> dict[str, GitObject]:
        """The objects in one file under objects/, by id."""
        key = path, data, id_size
        if key not in self._stored:
            found = _OBJECT_FILE.fullmatch(path)
            objects: dict[str, GitObject] = {}
            if found and not found[1]:
                if found[2] and (loose := _read_loose(data, self._budget)):
                    objects = {found[2] + found[3]: loose}
                elif data.startswith(PACK):
                    objects, _ = read_pack(data, 0, id_size, self._budget)
            self._stored[key] = objects
        return self._stored[key] if self._budget.spend(len(self._stored[key])) else {}

    def _reach(self, tips: Iterable[Link], objects: Mapping[str, GitObject], id_size: int) -> Reached:
        reached: dict[str, set[bytes]] = {}
        pending = list(tips)
        while pending:
            name, path = pending.pop()
            if name in reached:
                reached[name].add(path)
            elif name in objects:
                reached[name] = {path}
                links = self._links_of(objects[name], id_size)
                folder = path[:_MAX_PATH] + b"/" if path else b""
                if links and self._budget.spend(len(links) * (1 + len(folder) // 64)):
                    pending += [(target, folder + entry) for target, entry in links]
        return reached

    def _links_of(self, stored: GitObject, id_size: int) -> list[Link]:
        if stored.kind == "blob":
            return []
        if stored not in self._links:
            self._links[stored] = tree_links(stored.data, id_size) if stored.kind == "tree" else header_links(stored)
        return self._links[stored]


def header_links(stored: GitObject) -> list[Link]:
    """What a commit or tag points to: a commit's tree and then its parents, or a tag's object."""
    return [(name.decode(), b"") for name in _HEADER_LINK.findall(stored.data.partition(b"\n\n")[0])]


def tree_links(tree: bytes, id_size: int) -> list[Link]:
    """The id and name of each entry of a tree."""
    links, at = [], 0
    while entry := _TREE_ENTRY[id_size].match(tree, at):
        links.append((entry[2].hex(), entry[1][:255]))
        at = entry.end()
    return links


def read_pack(data: bytes, start: int, id_size: int, budget: Budget) -> tuple[dict[str, GitObject], int]:
    """A pack's objects before any damage, by id, and the offset at which it ends. It needs no .idx file."""
    entries = []
    at = start + 12
    for _ in range(int.from_bytes(data[start + 8 : at])):
        read = _read_entry(data, at, id_size, budget)
        if read is None:
            break
        entries.append(read[0])
        at = read[1]
    return _resolve(entries, id_size, budget), at + id_size


def _refs(git_files: Files) -> dict[str, str]:
    """The id that each ref names. A loose ref overrides a packed one, which a reset leaves behind."""
    packed = {
        ref.decode(errors="replace"): name for name, ref in _PACKED_REF.findall(git_files.get("packed-refs", b""))
    }
    loose = {
        path: found[0] for path in git_files if _REF.fullmatch(path) and (found := _LOOSE_REF.match(git_files[path]))
    }
    return {ref: name.decode() for ref, name in (packed | loose).items()}


def _staged(index: bytes, id_size: int, budget: Budget) -> list[tuple[str, bytes]]:
    """The id and path of each entry of an index, before any damage."""
    if not index.startswith(b"DIRC"):
        return []
    version, count = int.from_bytes(index[4:8]), int.from_bytes(index[8:12])
    entries: list[tuple[str, bytes]] = []
    start, path = 12, b""
    while len(entries) < count and budget.spend():
        flags_at = start + _STAT_SIZE + id_size
        at = flags_at + (4 if int.from_bytes(index[flags_at : flags_at + 2]) & _EXTENDED else 2)
        dropped = len(path)
        if version == 4:  # It stores what differs from the path before, and no padding.
            dropped, at = _varint(index, at)
        end = index.find(b"\0", at)
        if end < 0:
            break
        path = (path[: max(0, len(path) - dropped)] + index[at:end])[:_MAX_PATH]
        if not budget.unpack(len(path)):
            break
        entries.append((index[flags_at - id_size : flags_at].hex(), path))
        start = end + 1 if version == 4 else end + 8 - (end - start) % 8
    return entries


def _read_loose(data: bytes, budget: Budget) -> GitObject | None:
    stored = salvage("zlib", data, 0, budget).data
    header = _LOOSE_HEADER.match(stored)
    return GitObject(header[1].decode(), stored[header.end() :]) if header else None


@dataclass(frozen=True)
class _PackEntry:
    """One entry of a pack. `base` is the offset or id of the object that a delta changes, or None if it is whole."""

    offset: int
    type: int
    base: int | str | None
    data: bytes


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A number in git's offset encoding, and its end. Each further byte adds one before the shift."""
    digits = _VARINT.match(data, at)
    if not digits:
        return 0, len(data)
    value = -1
    for byte in digits[0]:
        value = (value + 1) << 7 | byte & 0x7F
    return value, digits.end()


def _read_entry(data: bytes, offset: int, id_size: int, budget: Budget) -> tuple[_PackEntry, int] | None:
    """The pack entry at an offset, and the offset after it. None if it is damaged."""
    header = _VARINT.match(data, offset)
    if not header:
        return None
    type_, at = data[offset] >> 4 & 7, header.end()
    base: int | str | None = None
    if type_ == _OFFSET_DELTA:
        distance, at = _varint(data, at)
        base = offset - distance
    elif type_ == _REF_DELTA:
        base, at = data[at : at + id_size].hex(), at + id_size
    elif type_ not in _KINDS:
        return None
    stream = decompress("zlib", data, at, budget)
    return (_PackEntry(offset, type_, base, stream.data), stream.end) if stream.ended == "whole" else None


def _resolve(entries: list[_PackEntry], id_size: int, budget: Budget) -> dict[str, GitObject]:
    """A pack's objects by id, with each delta applied to its base."""
    waiting: dict[int | str | None, list[_PackEntry]] = defaultdict(list)
    for entry in entries:
        waiting[entry.base].append(entry)
    ready = [(entry.offset, GitObject(_KINDS[entry.type], entry.data)) for entry in waiting.pop(None, [])]
    objects = {}
    while ready:
        offset, base = ready.pop()
        name = _object_id(base, id_size)
        objects[name] = base
        for delta in waiting.pop(offset, []) + waiting.pop(name, []):
            ready.append((delta.offset, GitObject(base.kind, _patched(base.data, delta.data, budget))))
    # A push or a bundle leaves out the bases that the receiver has. Such a delta still holds its new bytes.
    orphans = [GitObject("delta", delta.data) for deltas in waiting.values() for delta in deltas]
    return objects | {_object_id(orphan, id_size): orphan for orphan in orphans}


def _object_id(stored: GitObject, id_size: int) -> str:
    header = f"{stored.kind} {len(stored.data)}\0".encode()
    algorithm = "sha1" if id_size == SHA1_SIZE else "sha256"
    return hashlib.new(algorithm, header + stored.data, usedforsecurity=False).hexdigest()


def _patched(base: bytes, delta: bytes, budget: Budget) -> bytes:
    _, at = _varint(delta, 0)
    _, at = _varint(delta, at)  # Past the two sizes, which the instructions imply.
    output = bytearray()
    room = budget.room
    while at < len(delta) and len(output) <= room and budget.spend():
        instruction = delta[at]
        if instruction & 0x80:
            start, size, at = _copied_range(delta, at)
            output += base[start : start + size]
        else:
            output += delta[at + 1 : at + 1 + instruction]
            at += 1 + instruction
    budget.unpack(len(output))
    return bytes(output[:room])


def _copied_range(delta: bytes, at: int) -> tuple[int, int, int]:
    """The start and size that a delta's instruction copies, and the offset of the next instruction.

    The instruction's low seven bits say which of four offset bytes and three size bytes follow it.
    """
    instruction, fields = delta[at], 0
    for bit in range(7):
        if instruction >> bit & 1:
            at += 1
            fields |= int.from_bytes(delta[at : at + 1]) << 8 * bit
    return fields & 0xFFFFFFFF, fields >> 32 or 0x10000, at + 1
