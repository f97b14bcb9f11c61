"""Recognises an archive by its bytes, never its name, and opens one layer of it."""

import heapq
import re
from collections.abc import Iterator
from dataclasses import dataclass

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.members import TAR, TAR_AT, ZIP, Member, read_tar, read_zip
from studyseal.harness.verifiers.detect.packs import PACK, SHA1_SIZE, read_pack
from studyseal.harness.verifiers.detect.streams import Codec, decompress, salvage

_STREAMS: dict[bytes, Codec] = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7zXZ\0": "xz"}
_ZLIB = (b"x\x01", b"x\x9c", b"x\xda")
_MAGICS = (*_STREAMS, *_ZLIB, ZIP, PACK)
_BUNDLE = re.compile(rb"# v[23] git bundle\n(?:[^\n]+\n)*\n")
# zstd, 7z, lz4 and rar, for which the standard library has no reader.
_UNREADABLE = (b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf\x27\x1c", b"\x04\x22\x4d\x18", b"Rar!\x1a\x07")


@dataclass(frozen=True)
class Archive:
    """A compressed stream has one member, with no name. `end` is the offset of the first byte after it."""

    format: str
    members: list[Member]
    end: int


def open_archive(data: bytes, budget: Budget) -> Archive | None:
    """The archive that `data` starts with, if anything can be read from it."""
    budget.require(not data.startswith(_UNREADABLE))
    if data.startswith(TAR, TAR_AT) and b"\0" in data[:TAR_AT]:
        return _unless_empty(Archive("tar", *read_tar(data, 0, budget)))
    bundle = _BUNDLE.match(data)
    return _open_at(data, bundle.end() if bundle else 0, budget)


def embedded_archives(data: bytes, budget: Budget) -> Iterator[Archive]:
    """Archives at any offset, as in a multipart upload, a command's output or decoded base64."""
    end = 0
    if first := open_archive(data, budget):
        end = first.end
        yield first
    for at in heapq.merge(*(_offsets(data, magic, max(end, 1), budget) for magic in _MAGICS if magic in data)):
        if at >= end and (archive := _open_at(data, at, budget)):
            end = archive.end
            yield archive


def _offsets(data: bytes, magic: bytes, at: int, budget: Budget) -> Iterator[int]:
    while (at := data.find(magic, at)) >= 0 and budget.spend():
        yield at
        at += 1


def _open_at(data: bytes, at: int, budget: Budget) -> Archive | None:
    if not data.startswith(_MAGICS, at):
        return None
    if data.startswith(ZIP, at):
        archive = Archive("zip", *read_zip(data, at, budget))
        # Members that are all empty still count, or each of their headers would be read as another zip.
        return archive if archive.members else None
    if data.startswith(PACK, at):
        objects, end = read_pack(data, at, SHA1_SIZE, budget)
        return _unless_empty(Archive("git", [(name, stored.data) for name, stored in objects.items()], end))
    if data.startswith(_ZLIB, at):
        # Two bytes of magic occur by chance, so only a stream with a good checksum counts.
        stream = decompress("zlib", data, at, budget)
        return Archive("zlib", [("", stream.data)], stream.end) if stream.ended == "whole" else None
    magic = next(magic for magic in _STREAMS if data.startswith(magic, at))
    return _unless_empty(_concatenated(magic, data, at, budget))


def _concatenated(magic: bytes, data: bytes, at: int, budget: Budget) -> Archive:
    """`gzip -c more >> log.gz` makes one file of two streams."""
    parts = []
    while data.startswith(magic, at):
        stream = salvage(_STREAMS[magic], data, at, budget)
        parts.append(stream.data)
        at = stream.end
        if stream.ended != "whole":
            break
    return Archive(_STREAMS[magic], [("", b"".join(parts))], at)


def _unless_empty(archive: Archive) -> Archive | None:
    return archive if any(body for _, body in archive.members) else None
