"""Reads tar and zip members from their own headers.

The standard readers refuse a zip without its end, and what they make of damage differs between Python versions.
"""

import re
import struct

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.streams import Codec, salvage

Member = tuple[str, bytes]

ZIP = b"PK\3\4"
TAR, TAR_AT = b"ustar", 257

_BLOCK = 512
_OCTAL = re.compile(rb" *([0-7]*)")
_PAX_PATH = re.compile(rb"\d path=([^\n]*)")
_ZIP_HEADER = struct.Struct("<6xHH8xI4xHH")
_ZIP_END, _ZIP_END_SIZE = b"PK\5\6", 22
_ZIP_NEXT = re.compile(rb"PK(?:\x03\x04|\x05\x06)")
_ZIP_CODECS: dict[int, Codec] = {8: "deflate", 12: "bzip2"}
_ENCRYPTED, _SIZE_FOLLOWS = 1, 8


def read_tar(data: bytes, at: int, budget: Budget) -> tuple[list[Member], int]:
    """The members and the offset at which they end. After a damaged header it goes on at the next one."""
    members = []
    long_name = b""
    while (magic := data.find(TAR, at + TAR_AT)) >= 0 and budget.spend():
        start = magic - TAR_AT + _BLOCK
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


def read_zip(data: bytes, at: int, budget: Budget) -> tuple[list[Member], int]:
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
    if flags & _ENCRYPTED or (method and method not in _ZIP_CODECS):
        budget.cut()
        return b"", min(at + size, len(data))
    if method:
        stream = salvage(_ZIP_CODECS[method], data, at, budget)
        return stream.data, stream.end
    end = _descriptor(data, at, budget) if flags & _SIZE_FOLLOWS and not size else min(at + size, len(data))
    return data[at:end], end


def _descriptor(data: bytes, start: int, budget: Budget) -> int:
    """A zip written to a pipe gives each member's size after the member."""
    at = start
    while (at := data.find(b"PK\7\x08", at)) >= 0 and budget.spend():
        if int.from_bytes(data[at + 8 : at + 12], "little") == at - start:
            return at
        at += 1
    return len(data)
