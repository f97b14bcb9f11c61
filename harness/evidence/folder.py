"""JOINED:
A limit on the lines of a stranger's file, since every reader holds one whole line in memory.

Where a run keeps its files, and how they are written so that a crash leaves each one whole.
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from studyseal.harness.errors import EvidenceError, InputError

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


PLAN = "plan.json"
EPISODES = "episodes.jsonl"
RECORDS = "records.jsonl"
SEAL = "seal.json"
SIGNATURE = "seal.json.sig"
CARD = "README.md"
ATTACHMENTS = "attachments"
RECEIPTS = "receipts"
TABLES = "tables"
LOGS = "logs"
# For the files that are read whole. The others are read line by line.
LARGEST_FILE = 2**30


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @classmethod
    def existing(cls, root: Path) -> "RunFolder":
        if not (root / PLAN).exists() and not (root / SEAL).exists():
            raise InputError(f"{root} is not a run folder: it has no {PLAN}. Name a folder that `studyseal run` wrote.")
        return cls(root)

    @classmethod
    def readable(cls, root: Path) -> "RunFolder":
        folder = cls.existing(root)
        if problems := folder.irregular_files():
            raise EvidenceError(problems[0])
        return folder

    def __truediv__(self, name: str) -> Path:
        return self.root / name

    @property
    def sealed(self) -> bool:
        return (self.root / SEAL).exists()

    def shards(self) -> list[str]:
        return self._visible(RECEIPTS)

    def sealable(self) -> list[str]:
        """The names of the files that a seal covers."""
        return [PLAN, EPISODES, *self.shards(), RECORDS, *self._visible(TABLES)]

    def attachments(self) -> list[str]:
        return [name.partition("/")[2] for name in self._visible(ATTACHMENTS)]

    def irregular_files(self) -> list[str]:
        """A link could lead any reader of the run to a file outside it, so nothing is read while there is one.

        The same goes for a file or a line that would not fit in memory.
        """
        hidden = [f"{RECEIPTS}/{path.name}" for path in (self.root / RECEIPTS).glob(".*")]
        names, folders = [SEAL, SIGNATURE, *self.sealable(), *hidden], [RECEIPTS, TABLES, ATTACHMENTS]
        links = [name for name in (*folders, *self._visible(ATTACHMENTS), *names) if (self / name).is_symlink()]
        odd = [name for name in names if (self / name).exists() and not (self / name).is_file()]
        advice = "Copy the run with its links resolved (cp -RL)."
        return [f"{name} is not a plain file. {advice}" for name in links or odd] or self._oversized_files()

    def _oversized_files(self) -> list[str]:
        names = (name for name in (PLAN, SEAL, SIGNATURE, *self._visible(TABLES)) if (self / name).exists())
        large = (name for name in names if (self / name).stat().st_size > LARGEST_FILE)
        problems = [f"{name} has over {LARGEST_FILE // 2**30} GiB, which is the limit." for name in large]
        return problems or overlong_lines(self / RECORDS) or overlong_lines(self / EPISODES)

    def _visible(self, part: str) -> list[str]:
        """File managers leave .DS_Store and the like in any folder that they open."""
        return sorted(f"{part}/{path.name}" for path in (self.root / part).glob("[!.]*"))

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """A failed write names no file, and the disk that is full could as well be TMPDIR's."""
        try:
            yield
        except OSError as error:
            error.filename = error.filename or str(self.root)
            raise

    def replace(self, name: str, chunks: Iterable[bytes]) -> None:
        """Write a whole file, so that a reader finds either the old one or the new one."""
        draft, target = self.root / LOGS / "draft", self.root / name
        with self.named_in_errors(), draft.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        target.parent.mkdir(exist_ok=True)
        draft.replace(target)
        sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
