"""Another verifier's records for a run's receipts, under attachments/NAME/ with a seal of their own."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from studyseal.adapters.files import sha256_of
from studyseal.adapters.wire import Stored
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import seal
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, RECORDS, SEAL, RunFolder
from studyseal.harness.evidence.plan import read_header, read_plan
from studyseal.harness.verifiers.cited import evidence_of
from studyseal.harness.verifiers.outcomes import Records
from studyseal.harness.verifiers.own_code import OwnCode
from studyseal.harness.verifiers.records import record_line
from studyseal.harness.verifiers.verdicts import OwnVerifierError, Verifiers, own_verdict, pinned_code
from studyseal.harness.verifiers.versions import NEWEST
from studyseal.harness.verify.run import verify

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


class Scoring(Stored):
    """An attachment's predicate. `own_verifier` judges after the built-in `verifiers`, and sees their findings."""

    name: str
    run_seal_sha256: str
    verifiers: dict[str, str]
    own_verifier: str | None
    own_verifier_sha256: str | None


def rescore(folder: RunFolder, own: tuple[OwnCode, str] | None, name: str | None) -> Path:
    """By the newest built-in verifiers, or else by `own`: a file and the name of its function."""
    if failure := verify(folder).failure:
        raise EvidenceError(f"{folder.root} does not verify, so it is not rescored: {failure}")
    versions = dict.fromkeys(read_header(folder).verifiers, NEWEST.version)
    usual = (
        f"{own[1]}-{own[0].sha256[:8]}" if own else "-".join(f"{kind}-{version}" for kind, version in versions.items())
    )
    scoring = Scoring(
        name=name or usual.lstrip("_"),
        run_seal_sha256=sha256((folder / SEAL).read_bytes()),
        verifiers=versions,
        own_verifier=own and own[0].named(own[1]),
        own_verifier_sha256=own and own[0].sha256,
    )
    target = folder / ATTACHMENTS / scoring.name
    if not NAME.fullmatch(scoring.name):
        raise InputError(
            "An attachment's name has only ASCII letters, digits, `.`, `-` and `_`. Choose one with --name."
        )
    if target.exists():
        raise InputError(f"{target} exists, and is left as it is. Choose another --name.")
    try:
        records = rescored(folder, scoring, own[:1] if own else ())
    except OwnVerifierError as error:
        raise InputError(f"{error}\nNothing was written.") from error
    target.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=target.parent) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        with (draft / RECORDS).open("wb") as file:
            file.writelines(records.lines())
        (draft / SEAL).write_bytes(attachment_seal(draft, scoring))
        draft.rename(target)
    return target


def rescored(folder: RunFolder, scoring: Scoring, handed: Sequence[OwnCode]) -> Records:
    plan, verifiers = read_plan(folder), Verifiers(scoring.verifiers, {}, ())
    records = Records(plan.episodes.ids)
    code = scoring.own_verifier and pinned_code(scoring.own_verifier, str(scoring.own_verifier_sha256), handed)
    for _, evidence in evidence_of(folder):
        attempt = evidence.attempt
        verdict = verifiers(attempt, evidence.cited(verifiers.rules(attempt)))
        if code and scoring.own_verifier:
            verdict = own_verdict(code, scoring.own_verifier, attempt, verdict)
        line = record_line(plan, attempt, evidence.sha256, evidence.boots[0], verdict, scoring.name)
        if (position := plan.episodes.ids.find(attempt.episode.episode_id)) is not None:
            records.put(position, line)
    if len(records) != len(plan.episodes):
        raise EvidenceError(f"{RECORDS} does not cite one receipt for each episode.")
    return records


def attachment_seal(path: Path, scoring: Scoring) -> bytes:
    return seal.statement({RECORDS: sha256_of(path / RECORDS)}, "attachment", scoring.model_dump(), 1)
