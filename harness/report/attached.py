"""What a report needs to show an attachment in place of its run, and to say that a run has one that corrects it."""

import copy
import json
from pathlib import Path

from studyseal.analysis.database import ATTACHMENT_SQL, attachment_in, run_of
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import EPISODES, SEAL, RunFolder
from studyseal.harness.evidence.plan import Header, read_header
from studyseal.harness.plugins.findings import Reporter
from studyseal.harness.plugins.kind import Kind
from studyseal.harness.plugins.present import Presenter
from studyseal.harness.verify.attachment import AttachedSql, Scoring, readable_attachment


def run_holding(folder: RunFolder) -> RunFolder:
    """The folder with the plan and the receipts: a run's own, or that of an attachment's run."""
    return RunFolder(run_of(folder.root)) if attachment_in(folder.root) else folder


def episodes_file(folder: RunFolder) -> Path:
    """An attachment with corrected expected answers has episodes of its own, with the same ids as its run's."""
    return folder / EPISODES if (folder / EPISODES).exists() else run_holding(folder) / EPISODES


def header_of(attachment: RunFolder) -> Header:
    """The run's plan, with the attachment's SQL in place of its own."""
    attached = AttachedSql.model_validate_json((readable_attachment(attachment.root) / ATTACHMENT_SQL).read_bytes())
    return read_header(run_holding(attachment)).model_copy(update=vars(attached))


def notices_of(folder: RunFolder) -> list[tuple[str, str]]:
    """A title and words for each reason why these verdicts are not the only ones that the run's replies have."""
    if not attachment_in(folder.root):
        return []
    scoring = _scoring(folder)
    judge = f"the verifier {scoring.own_verifier}" if scoring.own_verifier else "newer built-in verifiers"
    return [
        (
            "Judged again",
            f"These are the verdicts of the attachment {scoring.name}, from {judge}, and not the run's own.",
        )
    ]


def has_only_statuses(attachment: RunFolder) -> bool:
    """Whether a researcher's verifier gave its records, which then have none of their kinds' findings."""
    return _scoring(attachment).own_verifier is not None


def for_statuses_only(kind: Kind) -> Kind:
    """The kind, with a reporter and a presenter that link its rows as before, and read nothing into a status."""
    reporter, plain = Reporter(), copy.copy(kind)
    for name in ("tables", "group", "design_facets", "counts"):
        setattr(reporter, name, getattr(kind.reporter, name))
    vars(plain).update(reporter=reporter, presenter=Presenter())
    return plain


def _scoring(attachment: RunFolder) -> Scoring:
    try:
        predicate = json.loads((attachment / SEAL).read_bytes())["predicate"]
        return Scoring.model_validate(predicate)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise EvidenceError(f"The attachment's {SEAL} cannot be read.") from error
