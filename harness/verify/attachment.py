"""The checks on one attachment, in the run that holds it."""

import itertools
import json
from pathlib import Path

from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, RECORDS, SEAL, SIGNATURE, RunFolder
from studyseal.harness.rescore import Scoring, attachment_seal, rescored
from studyseal.harness.verifiers.verdicts import OwnVerifierError
from studyseal.harness.verify import report
from studyseal.harness.verify.records import difference
from studyseal.harness.verify.report import Check, Held, Verification, held_plan, result, unchecked
from studyseal.harness.verify.run import verify
from studyseal.harness.verify.signature import check_signature

FILES = (RECORDS, SEAL, SIGNATURE)
CANNOT_SHOW = (
    report.NOT_THE_SERVER,
    "that the verifier is a good one, or that no other was tried",
    report.NOT_UNCHANGED,
)


def is_attachment(path: Path) -> bool:
    return path.is_dir() and path.resolve().parent.name == ATTACHMENTS


def verify_attachment(path: Path, held: Held) -> Verification:
    folder = RunFolder.existing(path.resolve().parent.parent)
    run = verify(folder, Held(own=held.own))
    checks = [result("run", [run.failure] if run.failure else [], "no check of the run that holds it fails")]
    try:
        scoring = _read(path, run.seal_sha256)
    except EvidenceError as error:
        return Verification((*checks, result("hashes", [str(error)])), "", CANNOT_SHOW)
    checks.append(result("hashes", [], f"{RECORDS}, and the run's seal that it cites"))
    checks.append(unchecked("verdicts", "the run fails") if run.failure else _verdicts(folder, scoring, path, held))
    checks += [check_signature(path, held.signers, folder.root), *held_plan(held, {str(run.plan_sha256)})]
    digest = sha256((path / SEAL).read_bytes())
    return Verification(
        tuple(checks), f"Verified. The attachment's seal has the SHA-256 {digest}", CANNOT_SHOW, digest, run.plan_sha256
    )


def _read(path: Path, run_seal_sha256: str | None) -> Scoring:
    if any((path / name).is_symlink() or ((path / name).exists() and not (path / name).is_file()) for name in FILES):
        raise EvidenceError(f"{path.name} holds something that is not a plain file.")
    try:
        stored = (path / SEAL).read_bytes()
        scoring = Scoring.model_validate(json.loads(stored)["predicate"])
        expected = attachment_seal(path, scoring)
    except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
        raise EvidenceError(f"{path.name} lacks {RECORDS}, or a {SEAL} that can be read.") from error
    if stored != expected or scoring.name != path.resolve().name:
        raise EvidenceError(f"{RECORDS} or the folder's name does not match {SEAL}.")
    if scoring.run_seal_sha256 != run_seal_sha256:
        raise EvidenceError(f"{SEAL} cites another run's seal.")
    return scoring


def _verdicts(folder: RunFolder, scoring: Scoring, path: Path, held: Held) -> Check:
    try:
        derived = rescored(folder, scoring, held.own)
    except EvidenceError as error:
        return unchecked("verdicts", str(error))
    except (OwnVerifierError, ValueError, LookupError, TypeError) as error:
        return result("verdicts", [f"The verifiers that {SEAL} names cannot judge this run: {error}"])
    with (path / RECORDS).open("rb") as file:
        problems = [
            f"{RECORDS} line {number} is not what its receipt gives{difference(stored, line)}."
            for number, (stored, line) in enumerate(itertools.zip_longest(file, derived.lines(), fillvalue=b"{}"), 1)
            if stored != line
        ]
    return result("verdicts", problems, f"{len(derived)} records, one for each episode, derived again from receipts")
