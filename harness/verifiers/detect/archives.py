"""Recognises an archive by its bytes, never its name, and opens one layer of it.

Tar and zip members are read from their own headers, since the standard library refuses a zip without its end, and what
it makes of damage differs between Python versions.
"""

import heapq
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from studyseal.harness.verifiers.detect.budget import Budget, Codec, decompress, salvage
from studyseal.harness.verifiers.detect.git import PACK, SHA1_SIZE, read_pack

# A name and its bytes.
Member = tuple[str, bytes]

_ZIP = b"PK\3\4"
_TAR, _TAR_AT = b"ustar", 257

_BLOCK = 512
_OCTAL = re.compile(rb" *([0-7]*)")
_PAX_PATH = re.compile(rb"\d path=([^\n]*)")
_ZIP_HEADER = struct.Struct("<6xHH8xI4xHH")
_ZIP_END, _ZIP_END_SIZE = b"PK\5\6", 22
_ZIP_NEXT = re.compile(rb"PK(?:\x03\x04|\x05\x06)")
_ZIP_CODECS: dict[int, Codec] = {8: "deflate", 12: "bzip2"}
_ENCRYPTED, _SIZE_FOLLOWS = 1, 8

_STREAMS: dict[bytes, Codec] = {b"\x1f\x8b\x08": "gzip", b"BZh": "bzip2", b"\xfd7zXZ\0": "xz"}
_ZLIB = (b"x\x01", b"x\x9c", b"x\xda")
_MAGICS = (*_STREAMS, *_ZLIB, _ZIP, PACK)
_BUNDLE = re.compile(rb"# v[23] git bundle\n(?:[^\n]+\n)*\n")
# zstd, 7z, lz4 and rar, for which the standard library has no reader.
_UNREADABLE = (b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf\x27\x1c", b"\x04\x22\x4d\x18", b"Rar!\x1a\x07")


@dataclass(frozen=True)
class Archive:
    """One opened layer. A compressed stream has one member, with no name. `end` is the offset after the archive."""

    format: str
    members: list[Member]
    end: int


def open_archive(data: bytes, budget: Budget) -> Archive | None:
    """The archive that `data` starts with, if anything can be read from it."""
    budget.require(not data.startswith(_UNREADABLE))
    if data.startswith(_TAR, _TAR_AT) and b"\0" in data[:_TAR_AT]:
        return _unless_empty(Archive("tar", *_read_tar(data, 0, budget)))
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
    if data.startswith(_ZIP, at):
        archive = Archive("zip", *_read_zip(data, at, budget))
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
    return _unless_empty(_read_streams(magic, data, at, budget))


def _read_streams(magic: bytes, data: bytes, at: int, budget: Budget) -> Archive:
    """All the streams that follow each other, as one member. `gzip -c more >> log.gz` makes such a file."""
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


def _read_tar(data: bytes, at: int, budget: Budget) -> tuple[list[Member], int]:
    """A tar's members, and the offset at which they end. After a damaged header it goes on at the next one."""
    members = []
    long_name = b""
    while (magic := data.find(_TAR, at + _TAR_AT)) >= 0 and budget.spend():
        start = magic - _TAR_AT + _BLOCK
        header = data[start - _BLOCK : start]
        digits = _OCTAL.match(header[124:136])
        size = int(digits[1] or b"0", 8) if digits else 0
        body, kind = data[start : start + size], header[156:157]
        if kind == b"L":
            long_name = body
        elif kind == b"x":
            long_name = path[1] if (path := _PAX_PATH.search(body)) else b""
        elif kind not in b"gK":
            members.append((_name(long_name or _short_name(header)), body))
            long_name = b""
        at = start + size + -size % _BLOCK
    return members, at


def _short_name(header: bytes) -> bytes:
    # GNU tar, whose magic ends in a space, keeps times where POSIX keeps the folder.
    folder = header[345:500].partition(b"\0")[0] if header[262:263] == b"\0" else b""
    return (folder + b"/" if folder else b"") + header[:100]


def _name(stored: bytes) -> str:
    return stored[:4096].partition(b"\0")[0].decode(errors="replace").removeprefix("./")


def _read_zip(data: bytes, at: int, budget: Budget) -> tuple[list[Member], int]:
    """A zip's members, and the offset at which it ends. Its central directory is not needed."""
    members: list[Member] = []
    while (found := _ZIP_NEXT.search(data, at)) and budget.spend():
        if found[0] == _ZIP_END:
            return members, found.start() + _ZIP_END_SIZE
        name_at = found.start() + _ZIP_HEADER.size
        if name_at > len(data):
            break
        flags, method, size, name_size, extra_size = _ZIP_HEADER.unpack_from(data, found.start())
        extra_at = name_at + name_size
        at = extra_at + extra_size
        if size == 0xFFFFFFFF:
            size = _zip64_size(data[extra_at:at])
        body, at = _zip_body(data, at, flags, method, size, budget)
        members.append((_name(data[name_at:extra_at]), body))
    return members, at


def _zip64_size(extra: bytes) -> int:
    field = extra.find(b"\1\0\x10\0")
    return int.from_bytes(extra[field + 12 : field + 20], "little") if field >= 0 else 0


def _zip_body(data: bytes, at: int, flags: int, method: int, size: int, budget: Budget) -> tuple[bytes, int]:
    """One member's bytes, and the offset after them. One that cannot be read makes the search incomplete."""
    if flags & _ENCRYPTED or (method and method not in _ZIP_CODECS):
        budget.complete = False
        return b"", min(at + size, len(data))
    if method:
        stream = salvage(_ZIP_CODECS[method], data, at, budget)
        return stream.data, stream.end
    end = _end_of_streamed_member(data, at, budget) if flags & _SIZE_FOLLOWS and not size else min(at + size, len(data))
    return data[at:end], end


def _end_of_streamed_member(data: bytes, start: int, budget: Budget) -> int:
    """Where a member ends in a zip that was written to a pipe, which gives each size after the member."""
    at = start
    while (at := data.find(b"PK\7\x08", at)) >= 0 and budget.spend():
        if int.from_bytes(data[at + 8 : at + 12], "little") == at - start:
            return at
        at += 1
    return len(data)
