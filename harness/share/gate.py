"""Decides whether a data set of records and runs may take a change. Whatever cannot be checked fails.

The data set may be a folder, a git revision, a Hub commit or a pull request. The last three are first copied to a
folder, at their exact commit.
"""

import filecmp
import os
import re
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Literal

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError, InputError, RunStoppedError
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
from studyseal.harness.evidence.shards import Shard
from studyseal.harness.report import REPORT
from studyseal.harness.share.credentials import Scan
from studyseal.harness.study import hub
from studyseal.harness.study.hub import Address
from studyseal.harness.verify import attachment, paths
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import is_episode, verify_path

# A data set of several runs has each in a folder under this one.
RUNS = "runs"
CFF, BIBTEX, CROISSANT = "CITATION.cff", "CITATION.bib", "croissant.json"
# What `publish` writes about a run, or about several that it publishes together.
DESCRIPTIONS = (CARD, CFF, BIBTEX, CROISSANT)
# These hold no records. They are the maintainer's, so a change may not touch them once the data set has records.
DOCUMENTS = (*DESCRIPTIONS, "LICENSE", "LICENSE.md", "LICENSE.txt", ".gitignore")
# The Hub adds a line to this for each large file. Git LFS writes a space in such a line as [[:space:]].
ATTRIBUTES = ".gitattributes"
_HARMLESS_ATTRIBUTE = re.compile(rb"|\* -text|(?:[^\s*?\[]|\[\[:space:\]\])+ filter=lfs diff=lfs merge=lfs -text")
# Folders that git and downloads keep beside a data set. They are not part of it.
IGNORED_FOLDERS = (".git", ".cache")


@dataclass(frozen=True)
class GateRules:
    """What the evidence is verified with, and the marks of strings that are `allowed` to look like credentials."""

    options: VerifyOptions
    allowed: tuple[str, ...]


@dataclass
class Judgement:
    """What the gate found in one folder, commit or pull request, which passes if there are no `problems`.

    `records` counts the new records, of which `bare` came without receipts and `single` without their run.
    """

    subject: str
    problems: list[str] = field(default_factory=list)
    records: int = 0
    bare: int = 0
    single: int = 0
    has_base: bool = True


@dataclass(frozen=True)
class StoredRecord:
    """One record, with the name of its file and the evidence that came with it."""

    name: str
    record: Json
    source: Literal["run", "episode", "bare"]

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.name, self.source, repr(self.record.get("integrity"))


class DataSet:
    """The files of a data set by path, and the runs among them."""

    def __init__(self, root: Path) -> None:
        self.root, self.files = root, dict[str, Path]()
        for folder, folders, names in os.walk(root, onerror=_raise):
            folders[:] = [name for name in folders if Path(folder) != root or name not in IGNORED_FOLDERS]
            for path in (Path(folder, name) for name in (*folders, *names)):
                name = path.relative_to(root).as_posix()
                if path.is_symlink() or not (path.is_file() or path.is_dir()):
                    raise EvidenceError(f"{name} is not a plain file.")
                if path.is_file() and name not in IGNORED_FOLDERS:
                    self.files[name] = path
        self.runs = {str(PurePosixPath(name).parent) for name in self.files if PurePosixPath(name).name == PLAN}
        if inner := [run for run in sorted(self.runs) if inside_a_run(run, self.runs)]:
            raise EvidenceError(f"{inner[0]}/{PLAN} lies inside another run's evidence.")
        self.parts = {name: part for run in self.runs for name, part in self._parts(run)}

    def _parts(self, run: str) -> Iterator[tuple[str, str]]:
        """Each file of a run, with the run or the attachment whose verification covers it."""
        folder, start = RunFolder(self.root / run), PurePosixPath(run)
        yield from ((str(start / name), run) for name in (*folder.sealable(), SEAL, SIGNATURE, *DESCRIPTIONS, REPORT))
        for name in folder.attachments():
            inside = start / ATTACHMENTS / name
            yield from ((str(inside / file), str(inside)) for file in attachment.attachment_files(self.root / inside))

    def holds_records(self, name: str) -> bool:
        base = PurePosixPath(name).name
        return base == RECORDS if name in self.parts else base != CROISSANT and name.endswith((".jsonl", ".json"))

    def records(self) -> Iterator[StoredRecord]:
        for name in sorted(filter(self.holds_records, self.files)):
            values = paths.read_json_values(self.files[name].read_bytes(), name)
            exported = is_episode(values)
            if exported and isinstance(file := values[0][1], dict):
                values = paths.read_json_values(str(file.get("record")).encode(errors="replace"), name)
            for _, record in values:
                if not isinstance(record, dict) or not isinstance(record.get("submission_id"), str):
                    raise EvidenceError(f"{name} holds something that is not a record.")
                yield StoredRecord(name, record, "run" if name in self.parts else "episode" if exported else "bare")


def gate(subject: str, root: Path, base: Path | None, rules: GateRules) -> Judgement:
    """Judges the data set at `root`. `base` is the data set before the change, and what is in both is not verified."""
    judgement = Judgement(subject, has_base=base is not None)
    try:
        tree, before = DataSet(root), base and DataSet(base)
        old = before.files if before else {}
        changed = [name for name in sorted(tree.files) if not _same_content(old.get(name), tree.files[name])]
        earlier = list(before.records()) if before else []
        if before:
            judgement.problems += _forbidden_changes(tree, before, changed, rules, has_records=bool(earlier))
        judgement.problems += _unverified(tree, changed, rules.options)
        scan = Scan({}, rules.allowed)
        for name in changed:
            scan.read_lines(name, Shard(root / name))
        judgement.problems += scan.found.values()
        _check_and_count_records(judgement, list(tree.records()), earlier)
    except (EvidenceError, InputError, OSError, RecursionError) as error:
        judgement.problems.append(str(error))
    return judgement


def gate_git(repository: Path, revision: str, base: str | None, rules: GateRules) -> Judgement:
    """Judges a git revision against `base`, or else against its first parent."""
    commit = _commit(repository, revision)
    # From the object itself, since a shallow clone hides a parent that it lacks.
    head = _git(repository, "cat-file", "commit", commit).partition(b"\n\n")[0].split(b"\n")
    base = base or next((line[7:].decode() for line in head if line.startswith(b"parent ")), None)
    with ExitStack() as stack:
        before = stack.enter_context(_checked_out(repository, _commit(repository, base))) if base else None
        try:
            after = stack.enter_context(_checked_out(repository, commit))
        except InputError as error:
            return Judgement(commit, [str(error)])
        return gate(commit, after, before, rules)


def gate_hub(address: Address, base: str | None, rules: GateRules) -> Judgement:
    """Judges a commit on the Hub against `base`, or else against the commit before it."""
    address = hub.pinned(address)
    base = base or next(iter(_commits_newest_first(address)[1:]), None)
    earlier = hub.laid_out(_files(hub.pinned(replace(address, revision=base)))) if base else nullcontext()
    with earlier as before, hub.laid_out(_files(address)) as after:
        return gate(str(address), after, before, rules)


def gate_pull_request(address: Address, number: int, rules: GateRules) -> Judgement:
    """Judges the main branch as it would be with this request merged, since others may have been merged meanwhile."""
    subject = f"pull request {number}"
    try:
        main, head = hub.pinned(address), hub.pinned(replace(address, revision=f"refs/pr/{number}"))
        subject += f" at {head.revision}"
        now, theirs, start = _files(main), _files(head), _files(_fork_point(main, head))
    except (InputError, RunStoppedError, OSError) as error:
        return Judgement(subject, [str(error)])
    changed = [name for name in {**start, **theirs} if not _same_content(start.get(name), theirs.get(name))]
    moved = [name for name in changed if not _same_content(start.get(name), now.get(name))]
    if clashes := [name for name in moved if name != ATTRIBUTES and not _same_content(now.get(name), theirs.get(name))]:
        advice = "has also changed on the main branch. Open a new request."
        return Judgement(subject, [f"{name} {advice}" for name in clashes])
    merged = {name: path for name, path in now.items() if name not in changed}
    merged |= {name: theirs[name] for name in changed if name in theirs}
    try:
        with hub.laid_out(now) as before, hub.laid_out(merged) as after:
            if ATTRIBUTES in moved:
                # Both have had large files added. The lines that the main branch gained meanwhile stay.
                had, has, asked = (_lines(files.get(ATTRIBUTES)) for files in (start, now, theirs))
                (after / ATTRIBUTES).write_bytes(b"\n".join(sorted(has - (had - asked) | (asked - had))))
            return gate(subject, after, before, rules)
    except OSError as error:
        return Judgement(subject, [f"Its files cannot be laid out: {error.strerror}."])


def open_pull_requests(address: Address) -> list[int]:
    """The numbers of the open pull requests. Drafts count, since the Hub can publish and merge one at once."""
    with hub.explained(address) as api:
        found = api.get_repo_discussions(address.repository, repo_type="dataset", discussion_type="pull_request")
        return sorted(each.num for each in found if each.is_pull_request and each.status in ("open", "draft"))


def inside_a_run(path: str, runs: Iterable[str]) -> bool:
    """Whether the path lies among the receipts, tables or attachments of one of these runs."""
    folders = (PurePosixPath(run, part) for run in runs for part in (RECEIPTS, TABLES, ATTACHMENTS))
    return any(map(PurePosixPath(path).is_relative_to, folders))


def _forbidden_changes(
    tree: DataSet, before: DataSet, changed: list[str], rules: GateRules, *, has_records: bool
) -> Iterator[str]:
    """A problem for each change to an earlier run, or to a file that only the maintainer may change."""
    for name in sorted({*changed, *(before.files.keys() - tree.files.keys())}):
        base = PurePosixPath(name).name
        if name in before.parts and name in before.files:
            yield f"{name} belongs to a run that is already in the data set, and may not change."
        elif name in before.parts and base == SIGNATURE and not rules.options.signers:
            yield f"{name} signs a run that is already in the data set. Name the keys to trust with --signers."
        elif name in before.parts and base == REPORT:
            yield f"{name} speaks for a run that is already in the data set, and is the maintainer's to add."
        elif has_records and base in DOCUMENTS and not _describes_new_runs(name, tree, before):
            yield f"{name} is the maintainer's to change."
        elif base == ATTRIBUTES:
            had, has = _lines(before.files.get(name)), _lines(tree.files.get(name))
            if (has_records and had - has) or not all(map(_HARMLESS_ATTRIBUTE.fullmatch, has - had)):
                advice = "It may lose no line, and gain only `* -text` and LFS lines."
                yield f"{name} could change how other files are checked out. {advice}"


def _describes_new_runs(name: str, tree: DataSet, before: DataSet) -> bool:
    """Whether the file comes with a new run, or with a new folder of runs. One at the top speaks for the data set."""
    path = PurePosixPath(name)
    if path.name not in DESCRIPTIONS or len(path.parts) == 1:
        return False
    if name in tree.parts:
        return name not in before.parts
    has_runs = any(PurePosixPath(run).parent == path.parent / RUNS for run in tree.runs)
    return has_runs and not any(each.startswith(f"{path.parent}/") for each in before.files)


def _lines(path: Path | None) -> set[bytes]:
    return set(path.read_bytes().splitlines()) if path else set()


def _unverified(tree: DataSet, changed: list[str], options: VerifyOptions) -> Iterator[str]:
    """A problem for each changed run or file that does not verify, or that is no evidence at all."""
    for part in dict.fromkeys(tree.parts.get(name, name) for name in changed):
        if part not in tree.files or tree.holds_records(part):
            if problem := verify_path(tree.root / part, options).problem:
                yield f"{part}: {problem}"
        elif PurePosixPath(part).name not in (*DOCUMENTS, ATTRIBUTES):
            yield f"{part} is neither a file of records nor part of a run."


def _check_and_count_records(judgement: Judgement, entries: list[StoredRecord], earlier: list[StoredRecord]) -> None:
    """No record may be repeated or lost. Runs may share an identical one, since a retry carries its source's."""
    known, first = {entry.record["submission_id"] for entry in earlier}, dict[str, StoredRecord]()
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
    if not entries:
        judgement.problems.append("The data set holds no record.")
    new = Counter(entry.source for name, entry in first.items() if name not in known)
    judgement.records, judgement.bare, judgement.single = new.total(), new["bare"], new["episode"]


def _raise(error: OSError) -> None:
    raise error


def _commits_newest_first(address: Address) -> list[str]:
    with hub.explained(address) as api:
        commits = api.list_repo_commits(address.repository, repo_type="dataset", revision=address.revision)
        return [commit.commit_id for commit in commits]


def _fork_point(main: Address, head: Address) -> Address:
    shared = next(filter(set(_commits_newest_first(main)).__contains__, _commits_newest_first(head)), None)
    if shared is None:
        raise InputError("It shares no commit with the main branch.")
    return replace(main, revision=shared)


def _files(address: Address) -> dict[str, Path]:
    files = hub.files_at(address)
    _refuse_hidden(list(files))
    return files


def _refuse_hidden(names: list[str]) -> None:
    """Refuses a commit with a file where the gate does not look, or outside the data set."""
    for name in names:
        if name.split("/")[0].lower() in IGNORED_FOLDERS or {"..", "."} & set(name.split("/")):
            raise InputError(f"{name} is a path that a data set may not hold.")


def _same_content(first: Path | None, second: Path | None) -> bool:
    return filecmp.cmp(first, second, shallow=False) if first and second else first == second


@contextmanager
def _checked_out(repository: Path, commit: str) -> Iterator[Path]:
    """A folder with the commit's files. They are read one by one, since a checkout obeys attributes that hide some."""
    listing = _git(repository, "ls-tree", "-r", "-z", commit).decode(errors="surrogateescape").split("\0")[:-1]
    with tempfile.TemporaryDirectory() as scratch:
        for entry in listing:
            facts, _, name = entry.partition("\t")
            mode, _, blob = facts.split()
            _refuse_hidden([name])
            if mode not in ("100644", "100755") or name.startswith("/"):
                raise InputError(f"{name} is not a plain file.")
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            Path(scratch, name).write_bytes(_git(repository, "cat-file", "blob", blob))
        yield Path(scratch)


def _commit(repository: Path, revision: str) -> str:
    try:
        return _git(repository, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").decode().strip()
    except InputError as error:
        raise InputError(f"{repository} has no commit {revision}. Fetch it, with its history. {error}") from error


def _git(repository: Path, *arguments: str) -> bytes:
    done = subprocess.run(["git", "-C", repository, *arguments], capture_output=True, check=False)
    if done.returncode:
        raise InputError(f"git: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout
