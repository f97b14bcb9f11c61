"""Checks an audit: its seal, and that its verdicts follow from its receipts and the run's. No engine is needed."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from studyseal.adapters.wire import Exchange, Json
from studyseal.adapters.wire.scoring import SCORERS, Asking, RefusedError, T
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import audits
from studyseal.harness.evidence.audits import AUDIT, AUDIT_FILES, AUDIT_RECEIPTS, Draw, Reference
from studyseal.harness.evidence.canonical import indented, sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, SEAL, SIGNATURE, RunFolder
from studyseal.harness.evidence.plan import first_problem, read_header
from studyseal.harness.verifiers.audit.draw import Sample, draw_samples
from studyseal.harness.verifiers.audit.judge import ModelAudit, judge_all, overall
from studyseal.harness.verifiers.audit.measure import Measured, measure_all
from studyseal.harness.verify.checks import AttachedAudit, Check, checked, refuse_irregular, unchecked

# What reading the answers of an engine raises, if they are not as its kind gives them.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)


def check_audits(folder: RunFolder) -> tuple[list[Check], list[AttachedAudit]]:
    """A check for each audit of a run that verifies, and those that pass it. Their verdicts may be any."""
    checks, sound = [], []
    for name in (name for name in folder.attachments() if audits.is_audit(folder / ATTACHMENTS / name)):
        check, audit = check_audit(folder, folder / ATTACHMENTS / name)
        checks.append(check)
        sound += [audit] if audit else []
    return checks, sound


def check_audit(folder: RunFolder, path: Path) -> tuple[Check, AttachedAudit | None]:
    name = path.resolve().name
    try:
        refuse_irregular(path, (*AUDIT_FILES, SEAL, SIGNATURE))
        if audits.is_of_later_release(stored := (path / SEAL).read_bytes()):
            return unchecked("audit", f"{name} was made by a later release of Studyseal", needed=False), None
        draw = Draw.model_validate(json.loads(stored)["predicate"])
        if stored != audits.audit_seal(path, draw) or draw.name != name:
            raise EvidenceError(f"one of its files, or its folder's name, does not match its {SEAL}")
        if draw.run_seal_sha256 != sha256((folder / SEAL).read_bytes()):
            raise EvidenceError("it cites another run's seal")
        header = read_header(folder)
        samples = draw_samples(folder, header, draw)
        found = judge_all(header, samples, replayed_scores(path, samples, draw))
        if (path / AUDIT).read_bytes() != audit_bytes(found):
            raise EvidenceError(f"{AUDIT} is not what its receipts give")
    except (EvidenceError, OSError, RefusedError, *MALFORMED) as error:
        cause = error.strerror if isinstance(error, OSError) else first_problem(error)
        return checked("audit", [f"{ATTACHMENTS}/{name} cannot be relied on: {cause}. Restore or remove it."]), None
    details = [f"{name} says {overall(found)}, as derived again from its receipts. The run's seal does not cover it"]
    for each in found:
        sample = f", by {each.tokens:,} tokens of {each.drawn:,} of {each.replies:,} replies, under {each.reference}"
        details.append(f"{each.model}: {each.verdict}{sample if each.reference else ''}")
    return Check("audit", "passed", tuple(details)), AttachedAudit(name, overall(found), tuple(found))


def audit_bytes(found: Sequence[ModelAudit]) -> bytes:
    return indented({"verdict": overall(found), "models": list(map(asdict, found))})


def answer_in(exchange: Exchange) -> Json | None:
    """What a reference answered to a question, or None if it refused."""
    return dict(json.loads(exchange.response or "")) if exchange.status == 200 else None


def replayed_scores(
    path: Path, samples: Mapping[str, Sample], draw: Draw
) -> dict[str, tuple[Reference, list[Measured]]]:
    """Each scored model's reference and margins, from the receipts of the audit at `path`."""
    receipts, scored = audits.audit_receipts(path), dict[str, tuple[Reference, list[Measured]]]()
    for reference in receipts:
        if not isinstance(reference, Reference) or reference.model in scored:
            raise EvidenceError(f"{AUDIT_RECEIPTS} holds more than its draw asks for")
        asking = measure_all(samples[reference.model].passages, SCORERS[reference.scoring], draw.tokens, reference.day)
        scored[reference.model] = reference, _replayed(asking, receipts)
    return scored


def _replayed(asking: Asking[T], receipts: Iterator[Reference | Exchange]) -> T:
    """Answers each question from the next stored exchange, which must have asked just that."""
    answer = None
    while True:
        try:
            route, body = asking.send(answer)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        stored = next(receipts, None)
        if not isinstance(stored, Exchange) or stored.path != route or _without_model(stored.request) != body:
            raise EvidenceError(f"{AUDIT_RECEIPTS} does not score the replies that its seed draws")
        answer = answer_in(stored)


def _without_model(request: str) -> Json:
    return {key: value for key, value in json.loads(request).items() if key != "model"}
