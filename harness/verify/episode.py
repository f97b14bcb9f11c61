"""One episode as a file that verifies alone. Each part is kept as text, since its bytes are what is hashed."""

from typing import Literal

from pydantic import ValidationError

from studyseal.adapters.wire import Stored
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import indented
from studyseal.harness.evidence.episodes import Episodes
from studyseal.harness.evidence.folder import PLAN, RunFolder
from studyseal.harness.evidence.plan import Plan, episode_id, first_problem, parse_header
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.verifiers.cited import Evidence, evidence_of
from studyseal.harness.verifiers.records import record_line
from studyseal.harness.verifiers.verdicts import Verifiers
from studyseal.harness.verify import report, stream
from studyseal.harness.verify.bounded import bounded
from studyseal.harness.verify.records import difference
from studyseal.harness.verify.report import Check, Held, Verification, held_plan, result, unchecked

CANNOT_SHOW = (
    report.NOT_THE_SERVER,
    "that this episode is in the plan, was its last attempt, or is typical of its run",
    "that its receipts were not rewritten, unless its bundle_sha256 is in a run that you have verified",
)


class EpisodeFile(Stored):
    studyseal_episode: Literal[1] = 1
    plan: str
    record: str
    receipts: tuple[str, ...]


def export_episode(folder: RunFolder, receipt_sha256: str) -> bytes:
    record, evidence = next(pair for pair in evidence_of(folder) if pair[1].sha256 == receipt_sha256)
    lines = tuple(line.stored.decode() for line in evidence.lines)
    return indented(
        EpisodeFile(plan=(folder / PLAN).read_bytes().decode(), record=record.decode(), receipts=lines).model_dump()
    )


def verify_episode(value: object, held: Held) -> Verification:
    try:
        file = EpisodeFile.model_validate(value)
        plan = Plan(parse_header(file.plan.encode()), Episodes())
        values = stream.read_values(file.record.encode(), "the record,")
    except (ValidationError, UnicodeError) as error:
        raise EvidenceError(f"This is not an exported episode: {first_problem(error)}") from error
    checks = stream.record_checks(values)
    if all(check.outcome == "passed" for check in checks) and isinstance(record := values[0][1], dict):
        checks += _against_receipts(file, plan, record["execution"]["receipt_sha256"], held)
    checks += [unchecked(name, "it needs the whole run", needed=False) for name in ("coverage", "tables")]
    checks.append(unchecked("signature", "only a run's seal is signed", needed=held.signers is not None))
    checks += held_plan(held, {plan.sha256})
    return Verification(tuple(checks), "Verified, as one episode.", CANNOT_SHOW, plan_sha256=plan.sha256)


def _against_receipts(file: EpisodeFile, plan: Plan, cited: str, held: Held) -> list[Check]:
    try:
        lines = [Line("receipts,", number, text.encode()) for number, text in enumerate(file.receipts, 1)]
        for line in lines:
            line.refuse_repeated_keys()
        evidence = Evidence.gather(cited, {line.sha256: line for line in lines})
    except (EvidenceError, UnicodeError) as error:
        return [result("receipts", [str(error)])]
    episode = evidence.attempt.episode
    problems = [f"{line.place} cites another plan." for line in lines if line.receipt().plan_sha256 != plan.sha256]
    problems += ["It holds a receipt that the record does not rest on."] * (len(lines) != len(evidence.lines))
    if episode.episode_id != episode_id(episode.model_dump()) or episode.model not in {
        m.label for m in plan.header.models
    }:
        problems.append("The episode's id or model does not fit its inputs and the plan.")
    if problems:
        return [result("receipts", problems)]
    return [
        result("receipts", [], f"{len(lines)}, each by its hash, and all of this plan"),
        _verdict(file, plan, evidence, held),
    ]


def _verdict(file: EpisodeFile, plan: Plan, evidence: Evidence, held: Held) -> Check:
    wanted = evidence.attempt.episode.design.get("verifier")
    try:
        pinned = {name: digest for name, digest in plan.header.own_verifiers.items() if name == wanted}
        verifiers = Verifiers(plan.header.verifiers, pinned, held.own)
    except EvidenceError as error:
        return unchecked("verdicts", str(error))
    try:
        with bounded(plan) as start_clock:
            start_clock(evidence.lines[-1], evidence.cited_bytes)
            verdict = verifiers.of_evidence(evidence)
        derived = record_line(plan, evidence.attempt, evidence.sha256, evidence.boots[0], verdict)
    except (EvidenceError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        return result("verdicts", [f"The receipt does not hold what its verifier needs: {error}"])
    stored = file.record.encode()
    problems = [] if derived == stored else [f"The record is not what its receipt gives{difference(stored, derived)}."]
    return result("verdicts", problems, "the record was derived again from its receipt")
