"""Git's two ways to store objects, loose and packed, as gitformat-pack(5) describes them."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.streams import decompress, salvage

PACK = b"PACK\0\0\0\2"
SHA1_SIZE = 20

_KINDS = {1: "commit", 2: "tree", 3: "blob", 4: "tag"}
_OFFSET_DELTA, _REF_DELTA = 6, 7
_LOOSE_HEADER = re.compile(rb"(commit|tree|blob|tag) \d+\0")
_VARINT = re.compile(rb"[\x80-\xff]{0,9}[\0-\x7f]")


@dataclass(frozen=True)
class GitObject:
    kind: str
    data: bytes


@dataclass(frozen=True)
class _Entry:
    """`base` is the offset or id of the object that a delta changes, and None for a whole object."""

    offset: int
    type: int
    base: int | str | None
    data: bytes


def read_loose(data: bytes, budget: Budget) -> GitObject | None:
    stored = salvage("zlib", data, 0, budget).data
    header = _LOOSE_HEADER.match(stored)
    return GitObject(header[1].decode(), stored[header.end() :]) if header else None


def read_pack(data: bytes, start: int, id_size: int, budget: Budget) -> tuple[dict[str, GitObject], int]:
    """The objects before any damage, by id, and the offset at which the pack ends. Needs no .idx file."""
    entries = []
    at = start + 12
    for _ in range(int.from_bytes(data[start + 8 : at])):
        read = _entry(data, at, id_size, budget)
        if read is None:
            break
        entries.append(read[0])
        at = read[1]
    return _resolve(entries, id_size, budget), at + id_size


def offset_varint(data: bytes, at: int) -> tuple[int, int]:
    """The value and its end. Each further byte adds one before the shift, so no value has two spellings."""
    digits = _VARINT.match(data, at)
    if not digits:
        return 0, len(data)
    value = -1
    for byte in digits[0]:
        value = (value + 1) << 7 | byte & 0x7F
    return value, digits.end()


def _entry(data: bytes, offset: int, id_size: int, budget: Budget) -> tuple[_Entry, int] | None:
    header = _VARINT.match(data, offset)
    if not header:
        return None
    type_, at = data[offset] >> 4 & 7, header.end()
    base: int | str | None = None
    if type_ == _OFFSET_DELTA:
        distance, at = offset_varint(data, at)
        base = offset - distance
    elif type_ == _REF_DELTA:
        base, at = data[at : at + id_size].hex(), at + id_size
    elif type_ not in _KINDS:
        return None
    stream = decompress("zlib", data, at, budget)
    return (_Entry(offset, type_, base, stream.data), stream.end) if stream.ended == "whole" else None


def _resolve(entries: list[_Entry], id_size: int, budget: Budget) -> dict[str, GitObject]:
    waiting: dict[int | str | None, list[_Entry]] = defaultdict(list)
    for entry in entries:
        waiting[entry.base].append(entry)
    ready = [(entry.offset, GitObject(_KINDS[entry.type], entry.data)) for entry in waiting.pop(None, [])]
    objects = {}
    while ready:
        offset, base = ready.pop()
        name = _id(base, id_size)
        objects[name] = base
        for delta in waiting.pop(offset, []) + waiting.pop(name, []):
            ready.append((delta.offset, GitObject(base.kind, _patched(base.data, delta.data, budget))))
    # A push or a bundle leaves out the bases that the receiver has. Such a delta still holds its new bytes.
    orphans = [GitObject("delta", delta.data) for deltas in waiting.values() for delta in deltas]
    return objects | {_id(orphan, id_size): orphan for orphan in orphans}


def _id(stored: GitObject, id_size: int) -> str:
    header = f"{stored.kind} {len(stored.data)}\0".encode()
    algorithm = "sha1" if id_size == SHA1_SIZE else "sha256"
    return hashlib.new(algorithm, header + stored.data, usedforsecurity=False).hexdigest()


def _patched(base: bytes, delta: bytes, budget: Budget) -> bytes:
    _, at = offset_varint(delta, 0)
    _, at = offset_varint(delta, at)  # Past the two sizes, which the instructions imply.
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
    """The instruction's low seven bits say which of four offset bytes and three size bytes follow it."""
    instruction, fields = delta[at], 0
    for bit in range(7):
        if instruction >> bit & 1:
            at += 1
            fields |= int.from_bytes(delta[at : at + 1]) << 8 * bit
    return fields & 0xFFFFFFFF, fields >> 32 or 0x10000, at + 1
