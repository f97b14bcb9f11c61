"""The checks on an attachment: the records and tables that `rescore` put beside a run's own."""

import itertools
import json
from pathlib import Path

from studyseal.analysis.compute import Table, TableError, compute_tables
from studyseal.analysis.database import ATTACHMENT_SQL
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.canonical import indented, sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, RECORDS, SEAL, SIGNATURE, TABLES, RunFolder, overlong_lines
from studyseal.harness.evidence.plan import first_problem, read_header
from studyseal.harness.verifiers.verdicts import OwnVerifierError
from studyseal.harness.verify.checks import (
    NOT_THE_SERVER,
    NOT_UNCHANGED,
    Check,
    Verification,
    VerifyOptions,
    check_plan_hash,
    checked,
    unchecked,
)
from studyseal.harness.verify.replay import UNJUDGEABLE, difference
from studyseal.harness.verify.rescore import AttachedSql, Scoring, attachment_seal, rescored, sealable
from studyseal.harness.verify.run import check_tables, verify_run
from studyseal.harness.verify.signature import check_signature
from studyseal.harness.verify.time_limit import in_a_main_thread

CANNOT_SHOW = (NOT_THE_SERVER, "that the verifier is a good one, or that no other was tried", NOT_UNCHANGED)


def is_attachment(path: Path) -> bool:
    return path.is_dir() and path.resolve().parent.name == ATTACHMENTS


def attachment_files(path: Path) -> list[str]:
    """The names of the files that make up an attachment. The signature may be absent."""
    return [*sealable(path), SEAL, SIGNATURE]


def readable_attachment(path: Path) -> RunFolder:
    """The attachment's folder, if it is safe to read and has the SQL for its tables. Nothing is verified."""
    read_header(RunFolder.readable(path.resolve().parent.parent))
    _refuse_irregular(path)
    if not (path / ATTACHMENT_SQL).exists():
        raise InputError(
            f"{path} has no tables, as an earlier release wrote it. `studyseal rescore` makes one that has."
        )
    _refuse_malformed_sql(path)
    return RunFolder(path)


@in_a_main_thread
def verify_attachment(path: Path, options: VerifyOptions) -> Verification:
    """Checks the run that holds it, and then derives the attachment's records and tables again."""
    folder = RunFolder.existing(path.resolve().parent.parent)
    run = verify_run(folder, VerifyOptions(own=options.own), with_newer_verifier=False)
    checks = [checked("run", [run.failure] if run.failure else [], "no check of the run that holds it fails")]
    try:
        scoring = _sealed_scoring(path, run.seal_sha256)
    except EvidenceError as error:
        return Verification((*checks, checked("hashes", [str(error)])), "", CANNOT_SHOW)
    checks.append(checked("hashes", [], f"{len(sealable(path))} files, and the run's seal that it cites"))
    checks.append(
        unchecked("verdicts", "the run fails") if run.failure else _check_verdicts(folder, scoring, path, options)
    )
    tables: list[Table] = []
    if (path / ATTACHMENT_SQL).exists():
        check, tables = (unchecked("tables", "the run fails"), []) if run.failure else _check_tables(path)
        checks.append(check)
    checks += [check_signature(path, options.signers, folder.root), *check_plan_hash(options, {str(run.plan_sha256)})]
    digest = sha256((path / SEAL).read_bytes())
    summary = f"Verified. The attachment's seal has the SHA-256 {digest}"
    return Verification(tuple(checks), summary, CANNOT_SHOW, digest, run.plan_sha256, tuple(tables))


def _refuse_irregular(path: Path) -> None:
    """Refuses links, pipes and overlong lines, as `RunFolder.irregular_files` does for a run."""
    found = [path / name for name in (*attachment_files(path), ATTACHMENT_SQL)]
    if (path / TABLES).is_symlink() or any(f.is_symlink() or (f.exists() and not f.is_file()) for f in found):
        raise EvidenceError(f"{path.name} holds something that is not a plain file.")
    if problems := overlong_lines(path / RECORDS):
        raise EvidenceError(problems[0])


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
    _refuse_irregular(path)
    try:
        stored = (path / SEAL).read_bytes()
        scoring = Scoring.model_validate(json.loads(stored)["predicate"])
        expected = attachment_seal(path, scoring)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise EvidenceError(f"{path.name} lacks one of its files, or a {SEAL} that can be read.") from error
    if stored != expected or scoring.name != path.resolve().name:
        raise EvidenceError(f"A file of the attachment, or its folder's name, does not match {SEAL}.")
    if scoring.run_seal_sha256 != run_seal_sha256:
        raise EvidenceError(f"{SEAL} cites another run's seal.")
    return scoring


def _check_verdicts(folder: RunFolder, scoring: Scoring, path: Path, options: VerifyOptions) -> Check:
    try:
        derived, changes, _ = rescored(folder, scoring, options.own)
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


def _check_tables(path: Path) -> tuple[Check, list[Table]]:
    try:
        _refuse_malformed_sql(path)
        tables = compute_tables(path, partial=False)
    except (EvidenceError, TableError) as error:
        return checked("tables", [str(error)]), []
    return check_tables(RunFolder(path), tables), tables
