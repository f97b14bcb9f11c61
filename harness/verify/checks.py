"""What `verify` is given and what it reports: its options, each check's outcome, and the verification as a whole."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from studyseal.analysis.compute import Table
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import EPISODES, LARGEST_FILE, RECORDS, TABLES, overlong_lines
from studyseal.harness.verifiers.audit.judge import ModelAudit, Verdict
from studyseal.harness.verifiers.verdicts import OwnCode


@dataclass(frozen=True)
class VerifyOptions:
    """What the reader brings from outside the evidence: own verifiers, a file of trusted keys, and a plan hash."""

    own: tuple[OwnCode, ...] = ()
    signers: Path | None = None
    plan_sha256: str | None = None

    def check_plan_hash(self, found: set[str], summary: str = "it is the plan that was given") -> "list[Check]":
        """The check of the plan hashes that were `found` against the reader's, if the reader gave one."""
        if (given := self.plan_sha256) is None:
            return []
        problems = [f"The plan hash is {other}, not {given}." for other in sorted(found - {given})]
        return [checked("plan", problems if found else ["There is no plan hash to compare."], summary)]


@dataclass(frozen=True)
class Check:
    """The outcome of one check. One that is `needed` must pass, and any other may also be left unchecked."""

    name: str
    outcome: Literal["passed", "failed", "not checked"]
    details: tuple[str, ...]
    needed: bool = True


@dataclass(frozen=True)
class Changes:
    """To how many of a run's episodes another verifier gives another status, or another finding that tables count.

    `needs_new_run` are those on which it abstains, because their receipts lack the evidence that its rules need.
    """

    episodes: int
    changed: int
    needs_new_run: int

    @property
    def sentence(self) -> str:
        """The words that complete "The verifier judges"."""
        lacking = f" {self.needs_new_run:,} of them can be judged only by a new run (needs_new_run)."
        return f"{self.changed:,} of {self.episodes:,} episodes differently.{lacking if self.needs_new_run else ''}"


@dataclass(frozen=True)
class NewerVerifier:
    """A verifier version that came out after a run was judged. `note` is set if readers need to be told of it.

    `changes` is None if it cannot judge the run's receipts.
    """

    version: str
    changes: Changes | None
    note: str | None


@dataclass(frozen=True)
class AttachedAudit:
    """An attached audit whose verdicts follow from its receipts."""

    name: str
    verdict: Verdict
    models: tuple[ModelAudit, ...]


@dataclass(frozen=True)
class Verification:
    """All that `verify` found. `summary` is what to say if it passed, and `tables` are those that it computed again."""

    checks: tuple[Check, ...]
    summary: str
    cannot_show: tuple[str, ...]
    seal_sha256: str | None = None
    plan_sha256: str | None = None
    tables: tuple[Table, ...] = ()
    newer_verifier: NewerVerifier | None = None
    audits: tuple[AttachedAudit, ...] = ()

    @property
    def passed(self) -> bool:
        """Whether every needed check passed, and no other failed."""
        return self.problem is None

    @property
    def problem(self) -> str | None:
        """Why it did not pass: the first failure, or else why a needed check could not be made."""
        unmade = {c.name: c.details[0] for c in self.checks if c.outcome == "not checked" and c.needed}
        # Coverage waits on the verdicts, whose line says what is missing.
        reasons = (self.failure, unmade.get("verdicts"), *unmade.values())
        return next((reason for reason in reasons if reason is not None), None)

    @property
    def failure(self) -> str | None:
        """What the first failed check found. A verifier or a plug-in that is not at hand is no failure."""
        return next((check.details[0] for check in self.checks if check.outcome == "failed"), None)

    @property
    def outdated(self) -> str | None:
        """What to tell whoever reads the run's numbers, if a newer verifier gives others."""
        return self.newer_verifier.note if self.newer_verifier else None


def checked(name: str, problems: list[str], summary: str = "") -> Check:
    """A check that was made. It passed, with this summary, if it found no problems."""
    return Check(name, "failed", tuple(problems)) if problems else Check(name, "passed", (summary,))


def unchecked(name: str, *reasons: str, needed: bool = True) -> Check:
    return Check(name, "not checked", reasons, needed)


def refuse_irregular(attachment: Path, names: Iterable[str]) -> None:
    """Refuses links, pipes, huge files and overlong lines, as `RunFolder.irregular_files` does for a run."""
    if (attachment / TABLES).is_symlink():
        raise EvidenceError(f"{TABLES} is not a plain folder")
    for name in names:
        if (file := attachment / name).is_symlink() or (file.exists() and not file.is_file()):
            raise EvidenceError(f"{name} is not a plain file")
        # Records and episodes are read a line at a time, and the other files whole.
        if name not in (RECORDS, EPISODES) and file.exists() and file.stat().st_size > LARGEST_FILE:
            raise EvidenceError(f"{name} has over {LARGEST_FILE // 2**30} GiB, which is the limit")
    if problems := overlong_lines(attachment / RECORDS) or overlong_lines(attachment / EPISODES):
        raise EvidenceError(problems[0])
