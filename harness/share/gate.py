"""Whether a data set of records and runs may take a change. Whatever cannot be checked fails."""

import filecmp
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import (
    ATTACHMENTS,
    CARD,
    PLAN,
    RECEIPTS,
    RECORDS,
    SEAL,
    SIGNATURE,
    TABLES,
    RunFolder,
)
from studyseal.harness.report import REPORT
from studyseal.harness.share.credentials import find_credentials
from studyseal.harness.verify import attachment, stream
from studyseal.harness.verify.paths import is_episode, verify_path
from studyseal.harness.verify.report import Held

# These hold no records. They are the maintainer's, so a change may not touch them once the data set has records.
PAPERS = (CARD, "LICENSE", "LICENSE.md", "LICENSE.txt", "CITATION.cff", ".gitignore")
# The Hub adds a line to this for each large file.
ATTRIBUTES = ".gitattributes"
_HARMLESS = re.compile(rb"|\* -text|[^\s*?\[]+ filter=lfs diff=lfs merge=lfs -text")
LOCAL = (".git", ".cache")


@dataclass
class Judgement:
    """`records` counts the new ones, of which `bare` came without receipts and `single` without their run."""

    subject: str
    problems: list[str] = field(default_factory=list)
    records: int = 0
    bare: int = 0
    single: int = 0
    has_base: bool = True


@dataclass(frozen=True)
class Entry:
    name: str
    record: Json
    source: Literal["run", "episode", "bare"]

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.name, self.source, repr(self.record.get("integrity"))


class Tree:
    """The files of a data set, by path."""

    def __init__(self, root: Path) -> None:
        self.root, self.files = root, dict[str, Path]()
        for folder, folders, names in os.walk(root, onerror=_unreadable):
            folders[:] = [name for name in folders if Path(folder) != root or name not in LOCAL]
            for path in (Path(folder, name) for name in (*folders, *names)):
                name = path.relative_to(root).as_posix()
                if path.is_symlink() or not (path.is_file() or path.is_dir()):
                    raise EvidenceError(f"{name} is not a plain file.")
                if path.is_file() and name not in LOCAL:
                    self.files[name] = path
        self.runs = {str(PurePosixPath(name).parent) for name in self.files if PurePosixPath(name).name == PLAN}
        if inner := [run for run in sorted(self.runs) if inside_a_run(run, self.runs)]:
            raise EvidenceError(f"{inner[0]}/{PLAN} lies inside another run's evidence.")
        self.parts = {name: part for run in self.runs for name, part in self._parts(run)}

    def _parts(self, run: str) -> Iterator[tuple[str, str]]:
        """Each file of a run, with the run or the attachment whose verification covers it."""
        folder, start = RunFolder(self.root / run), PurePosixPath(run)
        yield from ((str(start / name), run) for name in (*folder.sealable(), SEAL, SIGNATURE, CARD, REPORT))
        for name in folder.attachments():
            inside = start / ATTACHMENTS / name
            yield from ((str(inside / file), str(inside)) for file in attachment.files(self.root / inside))

    def holds_records(self, name: str) -> bool:
        return PurePosixPath(name).name == RECORDS if name in self.parts else name.endswith((".jsonl", ".json"))

    def entries(self) -> Iterator[Entry]:
        for name in sorted(filter(self.holds_records, self.files)):
            values = stream.read_values(self.files[name].read_bytes(), name)
            exported = is_episode(values)
            if exported and isinstance(file := values[0][1], dict):
                values = stream.read_values(str(file.get("record")).encode(errors="replace"), name)
            for _, record in values:
                if not isinstance(record, dict) or not isinstance(record.get("submission_id"), str):
                    raise EvidenceError(f"{name} holds something that is not a record.")
                yield Entry(name, record, "run" if name in self.parts else "episode" if exported else "bare")


def gate(subject: str, root: Path, base: Path | None, held: Held, allowed: tuple[str, ...]) -> Judgement:
    """`root` is the whole data set with the change, and `base` is without it. Files that are alike are not verified."""
    judgement = Judgement(subject, has_base=base is not None)
    try:
        tree, before = Tree(root), base and Tree(base)
        old = before.files if before else {}
        changed = [
            n for n in sorted(tree.files) if n not in old or not filecmp.cmp(old[n], tree.files[n], shallow=False)
        ]
        earlier = list(before.entries()) if before else []
        judgement.problems += _rewritten(tree, before, changed, held, bool(earlier)) if before else []
        judgement.problems += _unverified(tree, changed, held)
        judgement.problems += find_credentials(root, changed, {}, allowed)
        _count(judgement, list(tree.entries()), earlier)
    except (EvidenceError, InputError, OSError, RecursionError) as error:
        judgement.problems.append(str(error))
    return judgement


def _rewritten(tree: Tree, before: Tree, changed: list[str], held: Held, has_records: bool) -> Iterator[str]:
    for name in sorted({*changed, *(before.files.keys() - tree.files.keys())}):
        base = PurePosixPath(name).name
        if name in before.parts and name in before.files:
            yield f"{name} belongs to a run that is already in the data set, and may not change."
        elif name in before.parts and base == SIGNATURE and not held.signers:
            yield f"{name} signs a run that is already in the data set. Name the keys to trust with --signers."
        elif name in before.parts and base == REPORT:
            yield f"{name} speaks for a run that is already in the data set, and is the maintainer's to add."
        elif has_records and base in PAPERS and (name == CARD or name in before.parts or name not in tree.parts):
            yield f"{name} is the maintainer's to change."
        elif base == ATTRIBUTES and name in tree.files and _sets_more(tree.files[name], before.files.get(name)):
            yield f"{name} could change how other files are checked out. It may gain only `* -text` and LFS lines."


def _sets_more(attributes: Path, earlier: Path | None) -> bool:
    had, has = (set(path.read_bytes().splitlines()) if path else set() for path in (earlier, attributes))
    return bool(had - has) or not all(map(_HARMLESS.fullmatch, has - had))


def _unverified(tree: Tree, changed: list[str], held: Held) -> Iterator[str]:
    for part in dict.fromkeys(tree.parts.get(name, name) for name in changed):
        if part not in tree.files or tree.holds_records(part):
            if problem := verify_path(tree.root / part, held).problem:
                yield f"{part}: {problem}"
        elif PurePosixPath(part).name not in (*PAPERS, ATTRIBUTES):
            yield f"{part} is neither a file of records nor part of a run."


def _count(judgement: Judgement, entries: list[Entry], earlier: list[Entry]) -> None:
    """A run that retried errors carries records of the run before it, so runs may share one that is the same."""
    known, first = {entry.record["submission_id"] for entry in earlier}, dict[str, Entry]()
    for entry in sorted(entries, key=lambda entry: entry.source != "run"):
        name = entry.record["submission_id"]
        other = first.setdefault(name, entry)
        if other is not entry and ("bare" in (other.source, entry.source) or other.record != entry.record):
            judgement.problems.append(f"{entry.name} repeats the submission_id {name[:80]} of {other.name}.")
    runs = {name.partition(":")[0] for name, entry in first.items() if entry.source == "run"}
    judgement.problems += [
        f"{entry.name} claims to be from a run of this data set, which does not hold it."
        for name, entry in first.items()
        if entry.source != "run" and name.partition(":")[0] in runs
    ]
    kept = {entry.identity for entry in entries}
    judgement.problems += [
        f"The record {entry.record['submission_id'][:80]} in {entry.name} was changed, moved or removed."
        for entry in earlier
        if entry.identity not in kept
    ]
    judgement.problems += ["The data set holds no record."] * (not entries)
    new = Counter(entry.source for name, entry in first.items() if name not in known)
    judgement.records, judgement.bare, judgement.single = new.total(), new["bare"], new["episode"]


def inside_a_run(path: str, runs: Iterable[str]) -> bool:
    folders = (PurePosixPath(run, part) for run in runs for part in (RECEIPTS, TABLES, ATTACHMENTS))
    return any(map(PurePosixPath(path).is_relative_to, folders))


def _unreadable(error: OSError) -> None:
    raise error
