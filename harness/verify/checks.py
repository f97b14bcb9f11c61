"""JOINED:
What a verification found, and what it was held to.

A limit of CPU time for each receipt that `verify` judges again. Passing it fails the check, and gives no verdict.

A stranger's plan can name verifier version 1, which matches patterns with no bound, and a pattern that never ends.
"""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from studyseal.analysis.compute import Table
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.verifiers.own_code import OwnCode

NOT_THE_SERVER = "that the server told the truth"
NOT_THE_ONLY_RUN = "that no other run was made"
NOT_UNCHANGED = "that receipts were not rewritten, without a trusted signature or a seal digest held elsewhere"


@dataclass(frozen=True)
class VerifyOptions:
    """What the reader brings from outside the evidence."""

    own: tuple[OwnCode, ...] = ()
    signers: Path | None = None
    plan_sha256: str | None = None


@dataclass(frozen=True)
class Check:
    """One that is `needed` must pass. Any other may also be left unchecked."""

    name: str
    outcome: Literal["passed", "failed", "not checked"]
    details: tuple[str, ...]
    needed: bool = True


@dataclass(frozen=True)
class Changes:
    """How many of a run's episodes another verifier gives another status, or another finding that tables count.

    `needs_new_run` are those on which it abstains, because their receipts lack the evidence that its rules need.
    """

    episodes: int
    changed: int
    needs_new_run: int

    @property
    def sentence(self) -> str:
        """It continues "The verifier judges"."""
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
class Verification:
    """`tables` are a run's or an attachment's, as they were computed again."""

    checks: tuple[Check, ...]
    summary: str
    cannot_show: tuple[str, ...]
    seal_sha256: str | None = None
    plan_sha256: str | None = None
    tables: tuple[Table, ...] = ()
    newer_verifier: NewerVerifier | None = None

    @property
    def outdated(self) -> str | None:
        """What to tell whoever reads the run's numbers, if a newer verifier gives others."""
        return self.newer_verifier.note if self.newer_verifier else None

    @property
    def passed(self) -> bool:
        return all(c.outcome == "passed" or (c.outcome == "not checked" and not c.needed) for c in self.checks)

    @property
    def problem(self) -> str | None:
        """The first thing that keeps it from passing."""
        blocking = sorted(self.checks, key=lambda check: check.outcome != "failed")
        found = (c for c in blocking if c.outcome == "failed" or (c.outcome == "not checked" and c.needed))
        return next((check.details[0] for check in found), None)

    @property
    def failure(self) -> str | None:
        """The first check that failed. A verifier that was not handed over is no failure."""
        return next((check.details[0] for check in self.checks if check.outcome == "failed"), None)


def result(name: str, problems: list[str], summary: str = "") -> Check:
    return Check(name, "failed", tuple(problems)) if problems else Check(name, "passed", (summary,))


def unchecked(name: str, why: str, *, needed: bool = True) -> Check:
    return Check(name, "not checked", (why,), needed)


def held_plan(held: VerifyOptions, found: set[str], summary: str = "it is the plan that was given") -> list[Check]:
    """Only where a plan hash was given."""
    if held.plan_sha256 is None:
        return []
    problems = [f"The plan hash is {other}, not {held.plan_sha256}." for other in sorted(found - {held.plan_sha256})]
    return [result("plan", problems if found else ["There is no plan hash to compare."], summary)]


SECONDS = 10
SECONDS_PER_MEGABYTE = 10


class OutOfTime(BaseException):
    """Not an Exception, so that no parser of damaged files takes it for one."""


@contextmanager
def bounded(plan: Plan) -> Iterator[Callable[[Line, int], None]]:
    """Gives a call that starts the clock afresh for a line, given the size of the other lines that it rests on.

    Code that the reader handed over may take as long as it likes. Only the main thread can get the signal.
    """
    if plan.header.own_verifiers or threading.current_thread() is not threading.main_thread():
        yield lambda line, size: None
        return
    current: Line
    allowed: float

    def start(line: Line, size: int) -> None:
        nonlocal current, allowed
        current, allowed = line, SECONDS + SECONDS_PER_MEGABYTE * (len(line.stored) + size) / 1e6
        signal.setitimer(signal.ITIMER_VIRTUAL, allowed)

    def stop(*_: object) -> None:
        raise OutOfTime(f"{current.place} kept its verifier busy for {allowed:.0f} seconds, and was given up.")

    signal.signal(signal.SIGVTALRM, stop)
    try:
        yield start
    except OutOfTime as error:
        raise EvidenceError(str(error)) from None
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
