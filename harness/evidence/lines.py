"""A limit on the lines of a stranger's file, since every reader holds one whole line in memory."""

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
    """The problem with a file, if it has one. Only a file that is itself over the limit has to be read to find out."""
    if path.is_file() and path.stat().st_size > LONGEST_LINE:
        try:
            with path.open("rb") as file:
                for _ in bounded_lines(file, path.name):
                    pass
        except EvidenceError as error:
            return [str(error)]
    return []
