"""A text file, line by line."""

import functools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from studyseal.harness.errors import InputError
from studyseal.harness.study import sizes


@contextmanager
def opened(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} line {_undecodable_line(path)}: this is not UTF-8. Save the file as UTF-8."
        ) from error


def _undecodable_line(path: Path) -> int:
    line = 1
    with path.open(encoding="utf-8", errors="surrogateescape") as file:
        while text := file.read(2**20):
            if escaped := re.search("[\udc80-\udcff]", text):
                return line + text.count("\n", 0, escaped.start())
            line += text.count("\n")
    return line


def lines_of(path: Path, first: int = 1) -> Iterator[str]:
    """Those above line `first` are blank."""
    with opened(path) as file:
        for number, line in enumerate(iter(functools.partial(file.readline, sizes.ROW_BYTES + 1), ""), 1):
            sizes.refuse_long_row(len(line), path, f"line {number}")
            yield line if number >= first else "\n"
