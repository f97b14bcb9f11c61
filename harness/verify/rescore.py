"""Another verifier's records and tables for a run's receipts, under attachments/NAME/ with a seal of their own."""

import json
import re
import shutil
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.files import sha256_of
from studyseal.adapters.wire import Stored
from studyseal.adapters.wire.stored import when_set
from studyseal.analysis import sql
from studyseal.analysis.compute import Table, TableError, compute_tables, to_csv
from studyseal.analysis.database import ATTACHMENT_SQL
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.canonical import indented, sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, RECORDS, SEAL, TABLES, RunFolder
from studyseal.harness.evidence.plan import Header, Statement, read_header, read_plan
from studyseal.harness.plugins.registry import verifiers_for
from studyseal.harness.verifiers.ledger import Records
from studyseal.harness.verifiers.own_code import OwnCode
from studyseal.harness.verifiers.records import evidence_of, record_line
from studyseal.harness.verifiers.verdicts import OwnVerifierError, pinned_code
from studyseal.harness.verifiers.versions import NEWEST
from studyseal.harness.verify.checks import Changes, VerifyOptions
from studyseal.harness.verify.replay import count_changes, outcome_of
from studyseal.harness.verify.run import verify_run

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")
# An attachment in format 1 has only records. One in format 2 has tables too.
WITHOUT_TABLES, WITH_TABLES = 1, 2
# A researcher's verifier gives a status and none of the built-in findings. Any other table would read the missing
# findings as "no harm" or "no fork".
STATUS_TABLES = ("challenge", "challenge_outcomes", "safety_outcomes", "determinism_outcomes", "spend")


class Scoring(Stored):
    """An attachment's predicate. `own_verifier` judges after the built-in `verifiers`, and sees their findings.

    Without one, the episodes that the run's own verifiers judged go to the same files again: `plan_verifiers` has the
    plan's digest of each.
    """

    name: str
    run_seal_sha256: str
    verifiers: dict[str, str]
    own_verifier: str | None
    own_verifier_sha256: str | None
    plan_verifiers: dict[str, str] | None = when_set()


class AttachedSql(Stored):
    """The SQL behind an attachment's tables, in the form that a plan holds its own."""

    definitions: tuple[Statement, ...]
    tables: tuple[Statement, ...]


@dataclass(frozen=True)
class Rescored:
    """`statuses` counts episodes by model, old status and new status. `left_out` says why some tables are missing."""

    folder: Path
    tables: Sequence[Table]
    left_out: str | None
    changes: Changes
    statuses: Counter[tuple[str, str, str]]


def rescore(
    folder: RunFolder, own: tuple[OwnCode, str] | None, name: str | None, handed: Sequence[OwnCode] = ()
) -> Rescored:
    """By the newest built-in verifiers, or else by `own`: a file and the name of its function.

    `handed` are the files of the own verifiers that the run's plan pins.
    """
    if failure := verify_run(folder, VerifyOptions(own=tuple(handed)), with_newer_verifier=False).failure:
        raise EvidenceError(f"{folder.root} does not verify, so it is not rescored: {failure}")
    header = read_header(folder)
    _check_handed({} if own else header.own_verifiers, handed)
    scoring = _scoring(folder, header, own, name)
    target = folder / ATTACHMENTS / scoring.name
    if target.exists():
        raise InputError(f"{target} exists, and is left as it is. Choose another --name.")
    try:
        records = rescored(folder, scoring, own[:1] if own else handed)
    except OwnVerifierError as error:
        raise InputError(f"{error}\nNothing was written.") from error
    # A hidden folder is no attachment, so the run stays whole if this is interrupted.
    (draft := target.with_name(f".{uuid.uuid4().hex}")).mkdir(parents=True)
    try:
        with (draft / RECORDS).open("wb") as file:
            file.writelines(records.lines())
        tables, left_out = _write_tables(draft, header, statuses_only=own is not None)
        (draft / SEAL).write_bytes(attachment_seal(draft, scoring))
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return Rescored(target, tables, left_out, changes_in(folder, target), _statuses(folder, target))


def rescored(folder: RunFolder, scoring: Scoring, handed: Sequence[OwnCode]) -> Records:
    plan = read_plan(folder)
    verifiers = verifiers_for(plan.header, handed, versions=scoring.verifiers, own_digests=scoring.plan_verifiers or {})
    records = Records(plan.episodes.ids)
    code = scoring.own_verifier and pinned_code(scoring.own_verifier, str(scoring.own_verifier_sha256), handed)
    for _, evidence in evidence_of(folder):
        attempt, verdict = evidence.attempt, verifiers.of_evidence(evidence)
        if code and scoring.own_verifier:
            verdict = verifiers.by_own(code, scoring.own_verifier, attempt, verdict)
        line = record_line(plan, attempt, evidence.sha256, evidence.boots[0], verdict, scoring.name)
        if (position := plan.episodes.ids.find(attempt.episode.episode_id)) is not None:
            records.put(position, line)
    if len(records) != len(plan.episodes):
        raise EvidenceError(f"{RECORDS} does not cite one receipt for each episode.")
    return records


def changes_in(folder: RunFolder, attachment: Path) -> Changes:
    with (folder / RECORDS).open("rb") as old, (attachment / RECORDS).open("rb") as new:
        return count_changes(zip(map(outcome_of, old), map(outcome_of, new), strict=True))


def sealable(attachment: Path) -> list[str]:
    """The names of the files that an attachment's seal covers."""
    tables = [name for name in RunFolder(attachment).sealable() if name.startswith(f"{TABLES}/")]
    return [RECORDS, ATTACHMENT_SQL, *tables] if tables or (attachment / ATTACHMENT_SQL).exists() else [RECORDS]


def attachment_seal(path: Path, scoring: Scoring) -> bytes:
    files = {name: sha256_of(path / name) for name in sealable(path)}
    seal_format = WITH_TABLES if ATTACHMENT_SQL in files else WITHOUT_TABLES
    return receipts.statement(files, "attachment", scoring.model_dump(), seal_format)


def _check_handed(pinned: dict[str, str], handed: Sequence[OwnCode]) -> None:
    """Without the run's own verifiers, every episode that they judged would turn into an abstention."""
    for code in handed:
        if code.sha256 not in pinned.values():
            raise InputError(
                f"--verifier {code.path}: the run's plan does not pin this file. To judge with it, name the function "
                "too, as FILE.py:FUNCTION."
            )
    try:
        for name, digest in pinned.items():
            pinned_code(name, digest, handed)
    except EvidenceError as error:
        raise InputError(
            f"This run has verifiers of its own, so it cannot be rescored without them. {error}"
        ) from error


def _scoring(folder: RunFolder, header: Header, own: tuple[OwnCode, str] | None, name: str | None) -> Scoring:
    versions = dict.fromkeys(header.verifiers, NEWEST.version)
    usual = (
        f"{own[1]}-{own[0].sha256[:8]}" if own else "-".join(f"{kind}-{version}" for kind, version in versions.items())
    )
    if not NAME.fullmatch(name := name or usual.lstrip("_")):
        raise InputError(
            "An attachment's name has only ASCII letters, digits, `.`, `-` and `_`. Choose one with --name."
        )
    return Scoring(
        name=name,
        run_seal_sha256=sha256((folder / SEAL).read_bytes()),
        verifiers=versions,
        own_verifier=own and own[0].named(own[1]),
        own_verifier_sha256=own and own[0].sha256,
        plan_verifiers=None if own else header.own_verifiers or None,
    )


def _write_tables(draft: Path, header: Header, *, statuses_only: bool) -> tuple[list[Table], str | None]:
    """The run's tables in this release's SQL, and its study's own tables if they run over this release's views."""
    texts = sql.updated_tables({table.name: table.sql for table in header.tables})
    planned = [Statement(name=name, sql=text) for name, text in texts.items()]
    own, left_out = [table for table in planned if not sql.is_current("tables", table.name, table.sql)], None
    shipped = [table for table in planned if table not in own and (table.name in STATUS_TABLES or not statuses_only)]
    try:
        tables = _computed(draft, [*shipped, *own])
    except EvidenceError as error:
        if not own:
            raise
        tables, left_out = _computed(draft, shipped), f"The study's own tables are left out. {error}"
    (draft / TABLES).mkdir()
    for table in tables:
        (draft / TABLES / f"{table.name}.csv").write_bytes(to_csv(table).encode())
    return tables, left_out


def _computed(draft: Path, tables: Sequence[Statement]) -> list[Table]:
    definitions = tuple(Statement(name=name, sql=text) for name, text in sql.definitions().items())
    attached = AttachedSql(definitions=definitions, tables=tuple(tables))
    (draft / ATTACHMENT_SQL).write_bytes(indented(attached.model_dump(mode="json")))
    try:
        return compute_tables(draft, partial=False)
    except TableError as error:
        raise EvidenceError(str(error)) from error


def _statuses(folder: RunFolder, attachment: Path) -> Counter[tuple[str, str, str]]:
    with (folder / RECORDS).open("rb") as before, (attachment / RECORDS).open("rb") as after:
        pairs = zip(map(json.loads, before), map(json.loads, after), strict=True)
        return Counter((old["execution"].get("model", "none"), old["status"], new["status"]) for old, new in pairs)
