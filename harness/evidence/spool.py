"""Collections that take a few bytes of memory for each item, so that a run's size is bounded only by the disk.

A spool is a list that is kept in a temporary file. An `Index` numbers names, such as episode ids, to go with one.
"""

import itertools
import os
import pickle
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator, Sequence
from io import FileIO
from typing import Generic, TypeVar, overload

T = TypeVar("T")
BUFFER_BYTES = 2**20
# How much of one attempt's evidence stays in memory.
HELD_BYTES = 16 * 2**20


class Spool:
    """A list of byte strings that can only be appended to. A small spool never reaches the disk."""

    def __init__(self, items: Iterable[bytes] = ()) -> None:
        self._ends = array("q", [0])
        self._buffer = bytearray()
        self._written = 0
        self._file: FileIO | None = None
        for item in items:
            self.append(item)

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: int) -> bytes:
        start, end = self._ends[number], self._ends[number + 1]
        if self._file is None or start >= self._written:
            return bytes(self._buffer[start - self._written : end - self._written])
        return os.pread(self._file.fileno(), end - start, start)

    def __iter__(self) -> Iterator[bytes]:
        return map(self.__getitem__, range(len(self)))

    def append(self, item: bytes) -> int:
        """Adds the item, and returns its number."""
        if len(self._buffer) >= BUFFER_BYTES:
            self._flush()
        self._buffer += item
        self._ends.append(self._written + len(self._buffer))
        return len(self._ends) - 2

    def _flush(self) -> None:
        done = 0
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as the spool)
                weakref.finalize(self, self._file.close)
            while done < len(self._buffer):
                done += os.pwrite(self._file.fileno(), self._buffer[done:], self._written + done)
        except OSError as error:
            raise OSError(error.errno, error.strerror, f"{tempfile.gettempdir()} (TMPDIR)") from error
        self._written += done
        self._buffer.clear()


class Spooled(Generic[T]):
    """A spool of any values. Its file has no name, so only what this process pickled is ever unpickled."""

    def __init__(self, values: Iterable[T] = ()) -> None:
        self._spool = Spool(map(pickle.dumps, values))

    def __len__(self) -> int:
        return len(self._spool)

    def __getitem__(self, number: int) -> T:
        value: T = pickle.loads(self._spool[number])
        return value

    def __iter__(self) -> Iterator[T]:
        return map(pickle.loads, self._spool)

    def append(self, value: T) -> int:
        return self._spool.append(pickle.dumps(value))


class Overflowing(Sequence[T]):
    """A list that can only be appended to. Its first HELD_BYTES stay in memory, and the rest go into a spool."""

    def __init__(self) -> None:
        self._held: list[T] = []
        self._rest: Spooled[T] | None = None
        self._size = self._count = 0

    def __len__(self) -> int:
        return self._count

    @overload
    def __getitem__(self, place: int) -> T: ...

    @overload
    def __getitem__(self, place: slice) -> tuple[T, ...]: ...

    def __getitem__(self, place: int | slice) -> T | tuple[T, ...]:
        if isinstance(number := range(self._count)[place], range):
            return tuple(self[each] for each in number)
        return self._rest[number - len(self._held)] if self._rest and number >= len(self._held) else self._held[number]

    def __reduce__(self) -> tuple[type[tuple[T, ...]], tuple[list[T]]]:
        return tuple, (list(self),)

    def append(self, value: T, size: int) -> None:
        self._size, self._count = self._size + size, self._count + 1
        if self._size <= HELD_BYTES:
            self._held.append(value)
        else:
            self._rest = self._rest or Spooled()
            self._rest.append(value)

    def so_far(self) -> Sequence[T]:
        """The items that it has now, whatever is appended later. They are a tuple if all are in memory."""
        if self._rest is None:
            return tuple(self._held)
        fixed = Overflowing[T]()
        vars(fixed).update(vars(self))
        return fixed


def int_array(count: int, value: int = -1) -> "array[int]":
    """`count` copies of an integer, in four bytes each."""
    return array("i", itertools.repeat(value, count))


class Index:
    """Numbers distinct names from 0, in a quarter of the memory that a dict would take.

    It is an open-addressed hash table over names that lie end to end. A stranger cannot choose names that collide,
    since Python seeds its hash afresh in each process.
    """

    def __init__(self) -> None:
        self._names = bytearray()
        self._ends = array("q", [0])
        self._slots = int_array(8)
        # The name that was last found, with its number. Most look-ups repeat the one before.
        self._found: tuple[str, int] | None = None

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, number: int) -> str:
        return self._names[self._ends[number] : self._ends[number + 1]].decode(errors="surrogatepass")

    def find(self, name: str) -> int | None:
        if (found := self._found) and found[0] == name:
            return found[1]
        if (number := self._slots[self._slot(name)]) < 0:
            return None
        self._found = name, number
        return number

    def add(self, name: str) -> int:
        """The name's number. A new name gets the next one."""
        slot = self._slot(name)
        if (number := self._slots[slot]) < 0:
            number = self._slots[slot] = len(self)
            self._names += name.encode(errors="surrogatepass")
            self._ends.append(len(self._names))
            if 2 * number > len(self._slots):
                self._grow()
        return number

    def _slot(self, name: str) -> int:
        """The slot that holds the name's number, or else the empty one where it belongs."""
        slots, ends, wanted = self._slots, self._ends, name.encode(errors="surrogatepass")
        slot = hash(wanted) % len(slots)
        while (number := slots[slot]) >= 0 and self._names[ends[number] : ends[number + 1]] != wanted:
            slot = (slot + 1) % len(slots)
        return slot

    def _grow(self) -> None:
        self._slots = int_array(2 * len(self._slots))
        for number in range(len(self)):
            self._slots[self._slot(self[number])] = number
