"""Attachments: the records and tables that other verifiers give for a run's receipts.

`rescore.py` writes one, as the folder attachments/NAME/ in the run, and `verify_attachment` checks it. It has its own
seal, and the run's files do not change. An audit is attached in the same way, and `audit.py` checks its files. One
that judges by corrected answers also holds those, as `mending.py` describes.
"""

import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from studyseal.adapters.files import sha256_of
from studyseal.adapters.wire import Stored
from studyseal.adapters.wire.stored import when_set
from studyseal.analysis.compute import Table
from studyseal.analysis.database import ATTACHMENT_SQL
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.audits import AUDIT_FILES, is_audit
from studyseal.harness.evidence.canonical import indented, sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, EPISODES, RECORDS, SEAL, SIGNATURE, RunFolder
from studyseal.harness.evidence.plan import (
    Episodes,
    Plan,
    Statement,
    first_problem,
    read_header,
    read_plan,
)
from studyseal.harness.evidence.receipts import in_toto_statement
from studyseal.harness.plugins.matching import changed_keys
from studyseal.harness.plugins.registry import missing_plugins, verifiers_for
from studyseal.harness.verifiers.audit.judge import CANNOT_SHOW as AUDIT_CANNOT_SHOW
from studyseal.harness.verifiers.ledger import Records
from studyseal.harness.verifiers.records import AFTER_THE_FACT, Evidence, Verdict
from studyseal.harness.verifiers.verdicts import OwnCode, OwnVerifierError, pinned_code
from studyseal.harness.verify import mending
from studyseal.harness.verify.audit import check_audit
from studyseal.harness.verify.checks import (
    Changes,
    Check,
    Verification,
    VerifyOptions,
    checked,
    refuse_irregular,
    unchecked,
)
from studyseal.harness.verify.mending import Mending
from studyseal.harness.verify.replay import UNJUDGEABLE, StatusCounts, derived_record, difference, judge_again
from studyseal.harness.verify.run import NOT_THE_SERVER, NOT_UNCHANGED, check_tables, verify_run
from studyseal.harness.verify.signature import check_signature
from studyseal.harness.verify.time_limit import in_a_main_thread

# An attachment in format 1 has only records. One in format 2 has tables too.
WITHOUT_TABLES, WITH_TABLES = 1, 2
CANNOT_SHOW = (NOT_THE_SERVER, "that the verifier is a good one, or that no other was tried", NOT_UNCHANGED)
NOT_THE_ANSWERS = "that the corrected answers are right, or were not chosen to suit the replies"


class Scoring(Stored):
    """What judged an attachment, as its seal states it. `verifiers` has the version for each kind.

    `own_verifier` is a researcher's function, which judges after those and sees their findings. Without one, episodes
    that the study's own verifiers judged go to the same files again, and `plan_verifiers` has the digest of each.
    `mending` is set if it has corrected episodes of its own.
    """

    name: str
    run_seal_sha256: str
    verifiers: dict[str, str]
    own_verifier: str | None
    own_verifier_sha256: str | None
    plan_verifiers: dict[str, str] | None = when_set()
    mending: Mending | None = when_set()


class AttachedSql(Stored):
    """The SQL behind an attachment's tables, in the form that a plan holds its own."""

    definitions: tuple[Statement, ...]
    tables: tuple[Statement, ...]


def rescored(
    folder: RunFolder, plan: Plan, scoring: Scoring, handed: Sequence[OwnCode], corrected: Episodes | None
) -> tuple[Records, Changes, StatusCounts]:
    """The records that `scoring` and any `corrected` episodes give, and how they differ from the run's."""
    verifiers = verifiers_for(plan.header, handed, versions=scoring.verifiers, own_digests=scoring.plan_verifiers or {})
    records = Records(plan.episodes.ids)
    code = scoring.own_verifier and pinned_code(scoring.own_verifier, str(scoring.own_verifier_sha256), handed)

    def judge(evidence: Evidence) -> Verdict:
        index, is_mended = plan.episodes.ids.find(evidence.attempt.episode.episode_id), False
        if corrected and index is not None:
            episode = corrected[index]
            if is_mended := bool(changed_keys(evidence.attempt.episode, episode)):
                evidence = evidence.with_design(episode.design)
        verdict = verifiers.of_evidence(evidence)
        if code and scoring.own_verifier:
            verdict = verifiers.by_own(code, scoring.own_verifier, evidence.attempt, verdict)
        if is_mended:
            verdict = replace(verdict, truth_boundary=f"{verdict.truth_boundary} {AFTER_THE_FACT}")
        if index is not None:
            records.put(index, derived_record(plan, evidence, verdict, scoring.name))
        return verdict

    changes, statuses = judge_again(folder, plan.header, judge, has_own_verifier=bool(code or scoring.plan_verifiers))
    if len(records) != len(plan.episodes):
        raise EvidenceError(f"{RECORDS} does not cite one receipt for each episode.")
    return records, changes, statuses


def sealable(attachment: Path) -> list[str]:
    """The names of the files that an attachment's seal covers."""
    if is_audit(attachment):
        return list(AUDIT_FILES)
    tables = RunFolder(attachment).tables()
    judged = [EPISODES, RECORDS] if os.path.lexists(attachment / EPISODES) else [RECORDS]
    return [*judged, ATTACHMENT_SQL, *tables] if tables or (attachment / ATTACHMENT_SQL).exists() else judged


def attachment_seal(path: Path, scoring: Scoring) -> bytes:
    """The bytes of the seal that an attachment's files give."""
    files = {name: sha256_of(path / name) for name in sealable(path)}
    seal_format = WITH_TABLES if ATTACHMENT_SQL in files else WITHOUT_TABLES
    return in_toto_statement(files, "attachment", scoring.model_dump(), seal_format)


def is_attachment(path: Path) -> bool:
    return path.is_dir() and path.resolve().parent.name == ATTACHMENTS


def attachment_files(path: Path) -> list[str]:
    """The names of the files that make up an attachment. The signature may be absent."""
    return [*sealable(path), SEAL, SIGNATURE]


def files_with_attachments(folder: RunFolder) -> list[str]:
    """The names of the files that a copy of the run needs, with its attachments'. The signatures may be absent."""
    attached = [f"{ATTACHMENTS}/{name}" for name in folder.attachments()]
    inside = (f"{place}/{name}" for place in attached for name in attachment_files(folder / place))
    return [*folder.sealable(), SEAL, SIGNATURE, *inside]


def readable_attachment(path: Path) -> RunFolder:
    """The attachment's folder, if it is safe to read and has the SQL for its tables. Nothing is verified."""
    read_header(RunFolder.readable(path.resolve().parent.parent))
    refuse_irregular(path, (*attachment_files(path), ATTACHMENT_SQL))
    if is_audit(path):
        raise InputError(f"{path} is an audit, which has no tables. `studyseal verify` gives its verdict.")
    if not (path / ATTACHMENT_SQL).exists():
        raise InputError(
            f"{path} has no tables, as an earlier release wrote it. `studyseal rescore` makes one that has."
        )
    _refuse_malformed_sql(path)
    return RunFolder(path)


@in_a_main_thread
def verify_attachment(path: Path, options: VerifyOptions, run: Verification | None = None) -> Verification:
    """Verifies the `run` that holds it, unless that is given, and derives the attachment's records and tables again."""
    folder = RunFolder.existing(path.resolve().parent.parent)
    run = run or verify_run(folder, VerifyOptions(own=options.own), with_newer_verifier=False, with_audits=False)
    checks = [checked("run", [run.failure] if run.failure else [], "no check of the run that holds it fails")]
    if is_audit(path):
        return _verify_audit(folder, path, run, options, checks)
    try:
        scoring = _sealed_scoring(path, run.seal_sha256)
    except EvidenceError as error:
        return Verification((*checks, checked("hashes", [str(error)])), "", CANNOT_SHOW)
    checks.append(checked("hashes", [], f"{len(sealable(path))} files, and the run's seal that it cites"))
    checks += (
        [unchecked("verdicts", "the run fails")] if run.failure else _check_judging(folder, scoring, path, options)
    )
    tables: Sequence[Table] = ()
    if (path / ATTACHMENT_SQL).exists():
        check, tables = (unchecked("tables", "the run fails"), []) if run.failure else _check_tables(path)
        checks.append(check)
    checks += [check_signature(path, options.signers, folder.root), *options.check_plan_hash({str(run.plan_sha256)})]
    digest = sha256((path / SEAL).read_bytes())
    summary = f"Verified. The attachment's seal has the SHA-256 {digest}"
    limits = (*CANNOT_SHOW, NOT_THE_ANSWERS) if scoring.mending else CANNOT_SHOW
    return Verification(tuple(checks), summary, limits, digest, run.plan_sha256, tuple(tables))


def _verify_audit(
    folder: RunFolder, path: Path, run: Verification, options: VerifyOptions, checks: list[Check]
) -> Verification:
    check, audit = (unchecked("audit", "the run fails"), None) if run.failure else check_audit(folder, path)
    if audit is None:
        return Verification((*checks, replace(check, needed=True)), "", AUDIT_CANNOT_SHOW)
    checks += [check, check_signature(path, options.signers, folder.root)]
    checks += options.check_plan_hash({str(run.plan_sha256)})
    digest = sha256((path / SEAL).read_bytes())
    summary = f"Verified. The audit says {audit.verdict}, and its seal has the SHA-256 {digest}"
    return Verification(tuple(checks), summary, AUDIT_CANNOT_SHOW, digest, run.plan_sha256, audits=(audit,))


def _refuse_malformed_sql(path: Path) -> None:
    stored = (path / ATTACHMENT_SQL).read_bytes()
    try:
        attached = AttachedSql.model_validate_json(stored)
    except ValueError as error:
        raise EvidenceError(f"{ATTACHMENT_SQL} cannot be read: {first_problem(error)}") from error
    # Readers disagree about JSON with duplicate keys, and two tables of one name would share a file.
    distinct = len({table.name.lower() for table in attached.tables}) == len(attached.tables)
    if not distinct or stored != indented(attached.model_dump(mode="json")):
        raise EvidenceError(f"{ATTACHMENT_SQL} is not in the form that Studyseal writes.")


def _sealed_scoring(path: Path, run_seal_sha256: str | None) -> Scoring:
    """What the attachment's seal says judged it. Raises EvidenceError unless its files and its run fit that seal."""
    refuse_irregular(path, (*attachment_files(path), ATTACHMENT_SQL))
    try:
        stored = (path / SEAL).read_bytes()
        scoring = Scoring.model_validate(json.loads(stored)["predicate"])
        expected = attachment_seal(path, scoring)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise EvidenceError(f"{path.name} lacks one of its files, or a {SEAL} that can be read.") from error
    if stored != expected or scoring.name != path.resolve().name:
        raise EvidenceError(f"A file of the attachment, or its folder's name, does not match {SEAL}.")
    if (scoring.mending is None) == (EPISODES in sealable(path)):
        raise EvidenceError(f"{SEAL} must say that answers were mended if, and only if, there is an {EPISODES}.")
    if scoring.run_seal_sha256 != run_seal_sha256:
        raise EvidenceError(f"{SEAL} cites another run's seal.")
    return scoring


def _check_judging(folder: RunFolder, scoring: Scoring, path: Path, options: VerifyOptions) -> list[Check]:
    """The check of the verdicts, and before it that of any corrected answers."""
    plan = read_plan(folder)
    if scoring.mending is None or any(missing_plugins(plan.header.plugins, "kinds")):
        return [_check_verdicts(folder, plan, scoring, path, options, None)]
    try:
        corrected = mending.read_corrected(path, plan.episodes)
        if mending.counted(plan.episodes, corrected) != scoring.mending:
            raise EvidenceError(f"{SEAL} counts other changes than {EPISODES} has.")
    except EvidenceError as error:
        return [checked("mended", [str(error)]), unchecked("verdicts", "they need the corrected answers")]
    verdicts = _check_verdicts(folder, plan, scoring, path, options, corrected)
    return [checked("mended", [], scoring.mending.sentence), verdicts]


def _check_verdicts(
    folder: RunFolder, plan: Plan, scoring: Scoring, path: Path, options: VerifyOptions, corrected: Episodes | None
) -> Check:
    try:
        derived, changes, _ = rescored(folder, plan, scoring, options.own, corrected)
    except EvidenceError as error:
        return unchecked("verdicts", str(error))
    except (OwnVerifierError, *UNJUDGEABLE) as error:
        return checked("verdicts", [f"The verifiers that {SEAL} names cannot judge this run: {error}"])
    with (path / RECORDS).open("rb") as file:
        problems = [
            f"{RECORDS} line {number} is not what its receipt gives{difference(stored, line)}."
            for number, (stored, line) in enumerate(itertools.zip_longest(file, derived.lines(), fillvalue=b"{}"), 1)
            if stored != line
        ]
    if problems:
        return checked("verdicts", problems)
    summary = f"{len(derived)} records, one for each episode, derived again from receipts"
    return Check("verdicts", "passed", (summary, f"it judges {changes.sentence}"))


def _check_tables(path: Path) -> tuple[Check, Sequence[Table]]:
    try:
        _refuse_malformed_sql(path)
    except EvidenceError as error:
        return checked("tables", [str(error)]), ()
    return check_tables(RunFolder(path))
