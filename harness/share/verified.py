"""A run that has passed `verify`, which is all that `publish` and `export` will write."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import lookup
from studyseal.harness.evidence.audits import is_audit
from studyseal.harness.evidence.folder import ATTACHMENTS, RunFolder
from studyseal.harness.evidence.plan import Header, read_header
from studyseal.harness.evidence.reuse import reuse_of, reuse_sentences
from studyseal.harness.verify.attachment import verify_attachment
from studyseal.harness.verify.checks import Verification, VerifyOptions
from studyseal.harness.verify.mending import mending_of
from studyseal.harness.verify.run import verify_run


@dataclass(frozen=True)
class VerifiedRun:
    folder: RunFolder
    verification: Verification

    @classmethod
    def of(cls, folder: RunFolder, options: VerifyOptions, refusal: str) -> "VerifiedRun":
        """Raises EvidenceError unless the run verifies. `refusal` says what then happens, as "nothing is published"."""
        verification = verify_run(folder, options)
        if problem := verification.problem:
            raise EvidenceError(f"{folder.root} does not verify, so {refusal}. {problem}")
        return cls(folder, verification)

    @cached_property
    def header(self) -> Header:
        return read_header(self.folder)

    @cached_property
    def run_id(self) -> str:
        return lookup.run_id(self.folder)

    @property
    def seal_sha256(self) -> str:
        return str(self.verification.seal_sha256)

    def checked_attachment(self, name: str, options: VerifyOptions, refusal: str) -> Verification:
        """Raises EvidenceError unless the run's attachment with this name verifies too."""
        verification = verify_attachment(self.folder / ATTACHMENTS / name, options, self.verification)
        if problem := verification.problem:
            raise EvidenceError(f"The attachment {name} of {self.folder.root} does not verify, so {refusal}. {problem}")
        return verification

    def notes(self, judged_by: str | None = None) -> Iterator[str]:
        """What its tables do not show: what it reused and left behind, and which attachments give other verdicts.

        `judged_by` names the attachment whose verdicts the reader sees in place of the run's own.
        """
        if reuse := reuse_of(self.folder):
            yield from reuse_sentences(reuse)
        for name in self.folder.attachments():
            if not is_audit(path := self.folder / ATTACHMENTS / name):
                place, mended = f"{ATTACHMENTS}/{name}", mending_of(path)
                if name == judged_by:
                    said = f"These are the verdicts of {place}, and not the run's own."
                else:
                    said = f"{place} judges the same replies again{', by corrected answers' if mended else ''}."
                    said += " Its verdicts are not the ones shown here."
                yield f"{said} {mended.sentence}" if mended else said

    def cautions(self, judged_by: str | None = None) -> Iterator[str]:
        """The `notes`, and every other reason why the verdicts may not be the last word."""
        if self.header.limit:
            yield "It is a pilot: only a draw of the study was run."
        if self.verification.outdated and not judged_by:
            yield self.verification.outdated
        for audit in (each for each in self.verification.audits if each.verdict == "inconsistent"):
            yield f"The audit {audit.name} found replies that its reference would not have written."
        yield from self.notes(judged_by)
