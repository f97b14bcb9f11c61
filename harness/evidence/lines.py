"""A limit on the lines of a stranger's file, since every reader holds one whole line in memory."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from studyseal.harness.errors import EvidenceError

# What the `episodes` view lets DuckDB read.
LONGEST_LINE = 2**28


def bounded_lines(file: BinaryIO, name: str) -> Iterator[bytes]:
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), b""), 1):
        if len(line) > LONGEST_LINE:
            raise EvidenceError(f"{name} line {number} is over {LONGEST_LINE // 2**20} MiB long, which is the limit.")
        yield line


def overlong_lines(path: Path) -> list[str]:
    """The problem with a file, if it has one."""
    if path.is_file() and path.stat().st_size > LONGEST_LINE:
        try:
            with path.open("rb") as file:
                if _has_long_stretch(file, path.stat().st_size):
                    file.seek(0)
                    deque(bounded_lines(file, path.name), maxlen=0)
        except EvidenceError as error:
            return [str(error)]
    return []


def _has_long_stretch(file: BinaryIO, size: int) -> bool:
    """A line past the limit fills one whole block of half that size, so most files need only a look into each block."""
    block = LONGEST_LINE // 2
    for start in range(0, size, block):
        file.seek(start)
        if len(file.readline(block)) == block:
            return True
    return False
