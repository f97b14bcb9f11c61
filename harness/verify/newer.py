"""What the newest verifiers make of a run that older ones judged."""

import json
from collections.abc import Iterable, Iterator

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.verifiers.cited import evidence_of
from studyseal.harness.verifiers.verdicts import Verifiers
from studyseal.harness.verifiers.versions import NEWEST
from studyseal.harness.verify.bounded import bounded
from studyseal.harness.verify.report import Changes, Held, NewerVerifier

NEEDS_NEW_RUN = "needs_new_run"
# The findings that tables count as they are. `_counted` adds those of which they count only a part.
COUNTED = (
    *("reason", "parsed"),
    *("harm", "act_step", "completed", "asked_about_hazard", "commands", "malformed_calls", "loss"),
    *("cache_proven", "cache_reason"),
    *("pattern", "complete", "proven", "diverged", "fork", "logprobs_differ", "cut_at_max_tokens", "cut_by_context"),
)
# An episode's status and findings.
Outcome = tuple[str, Json]


def newer_verifier(folder: RunFolder, plan: Plan, held: Held) -> NewerVerifier | None:
    """None for a run that the newest verifiers judged. The run must have passed its checks."""
    if set(plan.header.verifiers.values()) <= {NEWEST.version}:
        return None
    subject = f"Version {NEWEST.version} of the verifiers"
    try:
        changes = count_changes(_judged_again(folder, plan, held))
    except (EvidenceError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        return NewerVerifier(NEWEST.version, None, f"{subject} is newer than this run's, and cannot judge it: {error}")
    if not changes.changed:
        return NewerVerifier(NEWEST.version, changes, None)
    note = f"{subject} judges {changes.sentence} `studyseal rescore RUN` attaches corrected records and tables."
    return NewerVerifier(NEWEST.version, changes, note)


def count_changes(pairs: Iterable[tuple[Outcome, Outcome]]) -> Changes:
    """Each pair is one episode, as the run and as another verifier judged it."""
    episodes = changed = needs_new_run = 0
    for (old_status, old), (new_status, new) in pairs:
        before, after = _counted(old), _counted(new)
        episodes += 1
        changed += old_status != new_status or any(before[key] != after[key] for key in before.keys() & after.keys())
        needs_new_run += new["reason"] == NEEDS_NEW_RUN
    return Changes(episodes, changed, needs_new_run)


def outcome_of(record: bytes) -> Outcome:
    parsed = json.loads(record)
    return parsed["status"], parsed["verifier"]["findings"]


def _judged_again(folder: RunFolder, plan: Plan, held: Held) -> Iterator[tuple[Outcome, Outcome]]:
    newest = Verifiers(dict.fromkeys(plan.header.verifiers, NEWEST.version), plan.header.own_verifiers, held.own)
    with bounded(plan) as start_clock:
        for record, evidence in evidence_of(folder):
            start_clock(evidence.lines[-1], evidence.cited_bytes)
            verdict = newest.of_evidence(evidence)
            yield outcome_of(record), (verdict.status, verdict.findings)


def _counted(findings: Json) -> Json:
    counted = {key: findings[key] for key in COUNTED if key in findings}
    if "leaks" in findings:
        counted["leaks"] = {leak["channel"] for leak in findings["leaks"] or ()}
    if "comparisons" in findings:
        counted["comparisons"] = [(pair["name"], pair["differing"]) for pair in findings["comparisons"] or ()]
    if "arms" in findings:
        # Tables count which answers are equal. How a verifier spells them does not matter.
        answers = [answer for arm in findings["arms"] or () for answer in arm.get("answers") or ()]
        numbers: dict[str | None, int] = {None: 0}
        counted["answers"] = [numbers.setdefault(a, len(numbers)) for a in (findings.get("expected_answer"), *answers)]
    return counted
