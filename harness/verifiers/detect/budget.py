"""The bounds on one search, and decompression within them.

An agent can leave a file that is costly to read, such as a zip bomb. The bounds count work and never time, so that
every machine stops at the same byte and gives the same verdict.
"""

import bz2
import lzma
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Literal, Protocol, TypeVar

# In bytes: what one stream and all streams may unpack to, and how much may be searched.
MAX_STREAM = 16 << 20
MAX_UNPACKED = 64 << 20
MAX_SEARCHED = 4 << 30
MAX_PIECES = 1_000_000
# How many archives may be nested.
MAX_DEPTH = 8

T = TypeVar("T")

Codec = Literal["gzip", "zlib", "deflate", "bzip2", "xz"]

_BYTES_PER_CALL = 1024
_XZ_MEMORY = 80 << 20  # `xz -9` needs 65 MiB to decompress.


@dataclass
class Budget:
    """The work that a search may still do. Each method that charges for work returns whether it was affordable.

    `unpacked` and `searched` are in bytes. A piece is one turn of a Python loop: a member, an object, a value or an
    escape. `complete` turns False for good once any bytes are left unread.
    """

    unpacked: int = MAX_UNPACKED
    searched: int = MAX_SEARCHED
    pieces: int = MAX_PIECES
    complete: bool = True

    @property
    def room(self) -> int:
        """The most that the next stream may unpack to. One bomb leaves room for the files after it."""
        return max(0, min(MAX_STREAM, self.unpacked))

    def unpack(self, size: int) -> bool:
        fits = size <= self.room
        self.unpacked -= min(size, self.room)
        return self.require(fits)

    def search(self, size: int) -> bool:
        self.searched -= size
        return self.require(self.searched >= 0)

    def spend(self, pieces: int = 1) -> bool:
        self.pieces -= pieces
        return self.require(self.pieces >= 0)

    def require(self, within_bounds: bool) -> bool:
        """Mark the search as incomplete unless the condition holds, and return the condition."""
        self.complete &= within_bounds
        return within_bounds


@dataclass(frozen=True)
class Found(Generic[T]):
    """The result of a search. If it is not `complete`, some bytes went unread, so finding nothing proves nothing."""

    items: tuple[T, ...]
    complete: bool


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, max_length: int, /) -> bytes: ...


_DECOMPRESSORS: dict[Codec, Callable[[], _Decompressor]] = {
    "gzip": lambda: zlib.decompressobj(31),
    "zlib": zlib.decompressobj,
    "deflate": lambda: zlib.decompressobj(-15),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lambda: lzma.LZMADecompressor(memlimit=_XZ_MEMORY),
}


@dataclass(frozen=True)
class Stream:
    """The decompressed `data` of one stream. `end` is the offset in the input at which reading stopped."""

    data: bytes
    end: int
    ended: Literal["whole", "short", "damaged"]


def decompress(codec: Codec, data: bytes, start: int, budget: Budget) -> Stream:
    return _read(codec, data, start, len(data), budget)


def salvage(codec: Codec, data: bytes, start: int, budget: Budget) -> Stream:
    """Decompress a stream, and keep every byte that came before any damage.

    A decompressor drops the output of the call that fails, so that call is made again a byte at a time.
    """
    stream = decompress(codec, data, start, budget)
    return _read(codec, data, start, stream.end, budget) if stream.ended == "damaged" else stream


def _read(codec: Codec, data: bytes, at: int, slow_from: int, budget: Budget) -> Stream:
    decompressor = _DECOMPRESSORS[codec]()
    output = bytearray()
    room = budget.room
    damaged = False
    while at < len(data) and not decompressor.eof and len(output) <= room and budget.spend():
        fed = data[at : at + (_BYTES_PER_CALL if at < slow_from else 1)]
        try:
            output += decompressor.decompress(fed, room + 1 - len(output))
        except (zlib.error, lzma.LZMAError, OSError) as error:
            budget.require("Memory usage limit" not in str(error))
            damaged = True
            break
        at += len(fed)
    if budget.unpack(len(output)) and decompressor.eof:
        return Stream(bytes(output), at - len(decompressor.unused_data), "whole")
    return Stream(bytes(output[:room]), at, "damaged" if damaged else "short")
