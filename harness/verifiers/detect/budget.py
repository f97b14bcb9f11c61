"""Bounds on one search. They count work and never time, so that every machine stops at the same byte."""

from dataclasses import dataclass

MAX_STREAM = 16 << 20
MAX_UNPACKED = 64 << 20
MAX_SEARCHED = 4 << 30
MAX_PIECES = 1_000_000
MAX_DEPTH = 8


@dataclass
class Budget:
    """What is left. A piece is one turn of a Python loop: a member, an object, a value, an escape."""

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
        self.complete &= within_bounds
        return within_bounds

    def cut(self) -> None:
        self.complete = False
