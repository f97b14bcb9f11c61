"""What a report needs to show an attachment in place of its run, and to say that a run has one that corrects it."""

import copy
import itertools
import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from studyseal.analysis.database import ATTACHMENT_SQL, attachment_in, is_mended, run_of
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import ATTACHMENTS, EPISODES, SEAL, RunFolder
from studyseal.harness.evidence.plan import Header, read_header
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.plugins.findings import Reporter
from studyseal.harness.plugins.kind import Kind
from studyseal.harness.plugins.matching import changed_keys
from studyseal.harness.plugins.present import Passage, Presenter, passage
from studyseal.harness.verify.attachment import AttachedSql, Scoring, readable_attachment
from studyseal.harness.verify.checks import refuse_irregular

MOST_NOTICES = 5


def run_holding(folder: RunFolder) -> RunFolder:
    """The folder with the plan and the receipts: a run's own, or that of an attachment's run."""
    return RunFolder(run_of(folder.root)) if attachment_in(folder.root) else folder


def episodes_file(folder: RunFolder) -> Path:
    return (folder if is_mended(folder.root) else run_holding(folder)) / EPISODES


def header_of(attachment: RunFolder) -> Header:
    """The run's plan, with the attachment's SQL in place of its own."""
    attached = AttachedSql.model_validate_json((readable_attachment(attachment.root) / ATTACHMENT_SQL).read_bytes())
    return read_header(run_holding(attachment)).model_copy(update=vars(attached))


def notices_of(folder: RunFolder) -> list[tuple[str, str]]:
    """A title and words for each reason why these verdicts are not the only ones that the run's replies have."""
    if not attachment_in(folder.root):
        return [("Corrected later", words) for words in itertools.islice(_later_corrections(folder), MOST_NOTICES)]
    scoring = _scoring(folder)
    source = f"These results are those of the attachment {scoring.name}, and not the run's own."
    if scoring.mending:
        return [("Corrected", f"{scoring.mending.sentence} {source}")]
    judge = f"The verifier {scoring.own_verifier}" if scoring.own_verifier else "The built-in verifiers"
    return [("Judged again", f"{judge} judged the stored replies again. {source}")]


def _later_corrections(run: RunFolder) -> Iterator[str]:
    """What the seal of each of the run's attachments says, where it is safe to read. They are not verified here."""
    for name in run.attachments():
        with suppress(EvidenceError):
            if mending := _scoring(RunFolder(run / ATTACHMENTS / name)).mending:
                command = f"studyseal report {shlex.quote(f'RUN/{ATTACHMENTS}/{name}')}"
                yield f"These are the original results. `{command}` shows the corrected ones. {mending.sentence}"


def as_corrected(attempt: Attempt, line: bytes) -> tuple[Attempt, list[Passage]]:
    """The attempt with the episode in this line of an attachment, and a fact for each thing that differs."""
    old, new = attempt.episode, attempt.episode.model_copy(update={"design": json.loads(line)["design"]})
    facts = []
    for key in changed_keys(old, new):
        was, now = (json.dumps(each.design.get(key), ensure_ascii=False) for each in (old, new))
        facts.append(passage("corrected afterwards", f"{key} was {was}, and is now {now}"))
    return attempt.model_copy(update={"episode": new}), facts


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
    refuse_irregular(attachment.root, [SEAL])
    try:
        return Scoring.model_validate(json.loads((attachment / SEAL).read_bytes())["predicate"])
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise EvidenceError(f"The attachment's {SEAL} cannot be read.") from error
