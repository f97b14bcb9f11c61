"""The files of a run folder, how they are written so that a crash leaves each one whole, and which are unsafe to read.

plan.json        the models, verifier versions and SQL, fixed before the first episode
episodes.jsonl   one line for each planned episode
receipts/        the raw evidence, in files called shards
records.jsonl    one line for each episode's outcome, derived from the receipts
tables/          CSV files, computed from the records
seal.json        the digests of all of the above, written last
attachments/     what `rescore` and `audit` add, each with a seal of its own
logs/            the owner's files, which are neither sealed nor published
"""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from studyseal.harness.errors import EvidenceError, InputError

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
# While `--reuse` copies receipts, this holds those that the run had before. A run that stops then goes back to them.
BEFORE_COPYING = f"{LOGS}/before-copying.jsonl.zst"
# Limits on a stranger's files, since a reader holds either a whole file or a whole line in memory. That on a line of
# records or episodes is also what the `episodes` view lets DuckDB read.
LARGEST_FILE = 2**30
LONGEST_LINE = 2**28


@dataclass(frozen=True)
class RunFolder:
    """A run's folder. `folder / name` is the path of one of its files, whose names are relative to it."""

    root: Path

    @classmethod
    def existing(cls, root: Path, *, or_attachment: bool = False) -> "RunFolder":
        """Raises InputError unless a run has started in this folder."""
        if not (root / PLAN).exists() and not (root / SEAL).exists():
            raise InputError(f"{root} is not a run folder: it has no {PLAN}. Name a folder that `studyseal run` wrote.")
        if not or_attachment and not (root / PLAN).exists() and (above := root.resolve().parent).name == ATTACHMENTS:
            raise InputError(f"{root} is an attachment. Name the run that holds it: {above.parent}")
        return cls(root)

    @classmethod
    def readable(cls, root: Path) -> "RunFolder":
        """An existing run that is safe to read, even if it is a stranger's. It may still fail `verify`."""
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
        """The names of the files of receipts, in order."""
        return self._visible(RECEIPTS)

    def tables(self) -> list[str]:
        return self._visible(TABLES)

    def sealable(self) -> list[str]:
        """The names of the files that a seal covers."""
        return [PLAN, EPISODES, *self.shards(), RECORDS, *self.tables()]

    def attachments(self) -> list[str]:
        return [name.partition("/")[2] for name in self._visible(ATTACHMENTS)]

    def irregular_files(self) -> list[str]:
        """A problem for each file that makes the run unsafe to read.

        A link could lead the reader to a file outside the run, a pipe could hold it up for ever, and a huge file or
        line would not fit in memory.
        """
        hidden = [f"{RECEIPTS}/{path.name}" for path in (self.root / RECEIPTS).glob(".*")]
        names, folders = [SEAL, SIGNATURE, *self.sealable(), *hidden], [RECEIPTS, TABLES, ATTACHMENTS]
        links = [name for name in (*folders, *self._visible(ATTACHMENTS), *names) if (self / name).is_symlink()]
        odd = [name for name in names if (self / name).exists() and not (self / name).is_file()]
        advice = "Copy the run with its links resolved (cp -RL)."
        return [f"{name} is not a plain file. {advice}" for name in links or odd] or self._oversized_files()

    def _oversized_files(self) -> list[str]:
        names = (name for name in (PLAN, SEAL, SIGNATURE, *self.tables()) if (self / name).exists())
        large = (name for name in names if (self / name).stat().st_size > LARGEST_FILE)
        problems = [f"{name} has over {LARGEST_FILE // 2**30} GiB, which is the limit." for name in large]
        return problems or overlong_lines(self / RECORDS) or overlong_lines(self / EPISODES)

    def _visible(self, part: str) -> list[str]:
        """The names in a subfolder, without hidden files such as the .DS_Store that file managers leave."""
        return sorted(f"{part}/{path.name}" for path in (self.root / part).glob("[!.]*"))

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Adds this folder to an OSError that names no file, so that the user can tell which disk is full."""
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
    """Puts the folder's list of files on the disk, which syncing a new file does not."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def bounded_lines(file: BinaryIO, name: str) -> Iterator[bytes]:
    """The file's lines. Raises EvidenceError at one that is over the limit, without reading all of it."""
    for number, line in enumerate(iter(lambda: file.readline(LONGEST_LINE + 1), b""), 1):
        if len(line) > LONGEST_LINE:
            raise EvidenceError(f"{name} line {number} is over {LONGEST_LINE // 2**20} MiB long, which is the limit.")
        yield line


def overlong_lines(path: Path) -> list[str]:
    """A problem that names the file's first line over the limit, if it has one."""
    if path.is_file() and path.stat().st_size > LONGEST_LINE:
        try:
            with path.open("rb") as file:
                if _may_have_overlong_line(file, path.stat().st_size):
                    file.seek(0)
                    deque(bounded_lines(file, path.name), maxlen=0)
        except EvidenceError as error:
            return [str(error)]
    return []


def _may_have_overlong_line(file: BinaryIO, size: int) -> bool:
    """A line over the limit fills a whole block of half that size, so one newline in each block rules it out."""
    block = LONGEST_LINE // 2
    for start in range(0, size, block):
        file.seek(start)
        if len(file.readline(block)) == block:
            return True
    return False


def refuse_among_evidence(path: Path) -> None:
    """Raises InputError if the path is among the receipts, tables or attachments of any run."""
    for place in (resolved := path.resolve(), *resolved.parents):
        if place.name in (RECEIPTS, TABLES, ATTACHMENTS) and ((run := RunFolder(place.parent)).sealed or run.shards()):
            raise InputError(
                f"{path} is among the evidence of the run {run.root}, and a new file there would break its seal. "
                "Name another place."
            )
