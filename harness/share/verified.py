"""A run that has passed `verify`, which is all that `publish` and `export` will write."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from studyseal.analysis.database import is_mended
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import lookup
from studyseal.harness.evidence.audits import is_audit
from studyseal.harness.evidence.folder import ATTACHMENTS, RunFolder
from studyseal.harness.evidence.plan import Header, read_header
from studyseal.harness.evidence.reuse import reuse_of, reuse_sentences
from studyseal.harness.plugins.findings import in_words
from studyseal.harness.verify.attachment import verify_attachment
from studyseal.harness.verify.checks import Verification, VerifyOptions
from studyseal.harness.verify.mending import mending_of
from studyseal.harness.verify.run import verify_run


@dataclass(frozen=True)
class VerifiedRun:
    """`attachments` has, by name, the verification of each of its attachments that was checked with it."""

    folder: RunFolder
    verification: Verification
    attachments: Mapping[str, Verification]

    @classmethod
    def of(cls, folder: RunFolder, options: VerifyOptions, refusal: str, names: Iterable[str] = ()) -> "VerifiedRun":
        """Raises EvidenceError unless the run verifies, and its attachments with these names.

        `refusal` says what then happens, as "nothing is published".
        """
        verification = verify_run(folder, options)
        if problem := verification.problem:
            raise EvidenceError(f"{folder.root} does not verify, so {refusal}. {problem}")
        attachments = {name: verify_attachment(folder / ATTACHMENTS / name, options, verification) for name in names}
        for name, each in attachments.items():
            if each.problem:
                raise EvidenceError(
                    f"The attachment {name} of {folder.root} does not verify, so {refusal}. {each.problem}"
                )
        return cls(folder, verification, attachments)

    @cached_property
    def header(self) -> Header:
        return read_header(self.folder)

    @cached_property
    def run_id(self) -> str:
        return lookup.run_id(self.folder)

    @property
    def seal_sha256(self) -> str:
        return str(self.verification.seal_sha256)

    @cached_property
    def corrected(self) -> dict[str, Verification]:
        """Those of the `attachments` that have corrected answers, by their paths in the run."""
        placed = {f"{ATTACHMENTS}/{name}": each for name, each in self.attachments.items()}
        return {place: each for place, each in placed.items() if is_mended(self.folder / place)}

    @property
    def subjects(self) -> str:
        """What its episodes are of, in words."""
        models = [model.label for model in self.header.models if model.reach != "nothing"]
        controls = any(model.control for model in self.header.models)
        return in_words([*models, *["scripted controls, which are not models"] * controls]) or "no model"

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
                    is_shown = place in self.corrected
                    said += " Its tables are shown too." if is_shown else " Its verdicts are not the ones shown here."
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
