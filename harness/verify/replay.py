"""JOINED:
The coverage and verdicts checks: the stored records against those that the receipts give.

The coverage and verdicts checks, from one pass over the receipts by the rules that the runner followed.

What the newest verifiers make of a run that older ones judged.
"""

import itertools
import json
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RECEIPTS, RECORDS, RunFolder
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.evidence.spool import numbers
from studyseal.harness.plugins.registry import verifiers_for
from studyseal.harness.verifiers.ledger import Ledger
from studyseal.harness.verifiers.records import evidence_of
from studyseal.harness.verifiers.versions import NEWEST
from studyseal.harness.verify.checks import Changes, Check, NewerVerifier, VerifyOptions, bounded, result, unchecked


def check_coverage(folder: RunFolder, plan: Plan) -> list[str]:
    """Each planned episode has exactly one record, in plan order."""
    ids, problems = plan.episodes.ids, []
    seen = numbers(len(ids), 0)
    for number, _, record in _stored(folder):
        position = ids.find(_episode_id(record))
        if position is None:
            problems.append(f"{RECORDS} line {number} is not the record of a planned episode.")
        elif seen[position]:
            problems.append(f"{RECORDS} line {number} repeats the episode of line {seen[position]}.")
        else:
            seen[position] = number
    lacking = ((position + 1, plan.episodes[position]) for position, number in enumerate(seen) if not number)
    problems += [
        f"{RECORDS} lacks episode {episode.episode_id} ({episode.task_id}), which belongs on line {number}."
        for number, episode in lacking
    ]
    if not problems and any(number != position + 1 for position, number in enumerate(seen)):
        problems.append(f"{RECORDS} is not in plan order.")
    return problems


def are_derived(folder: RunFolder, ledger: Ledger) -> bool:
    """Whether the file is, byte for byte, a derived record for each episode. Then no check here can find anything."""
    with (folder / RECORDS).open("rb") as file:
        pairs = itertools.zip_longest(file, ledger.records.lines())
        return len(ledger.records) == len(ledger.plan.episodes) and all(itertools.starmap(operator.eq, pairs))


def check_verdicts(folder: RunFolder, ledger: Ledger) -> list[str]:
    """Each record is, byte for byte, the one that its verifier derives from the receipts."""
    problems = []
    for number, line, record in _stored(folder):
        derived = ledger.records.get(_episode_id(record))
        if derived is None:
            problems.append(f"{RECORDS} line {number} has no receipt that settles its episode.")
        elif derived != line:
            problems.append(f"{RECORDS} line {number} is not what its receipt gives{difference(line, derived)}.")
    return problems


def _stored(folder: RunFolder) -> Iterator[tuple[int, bytes, Json]]:
    with (folder / RECORDS).open("rb") as file:
        for number, line in enumerate(file, 1):
            yield number, line, _parsed(line)


def _parsed(line: bytes) -> Json:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _episode_id(record: Json) -> str:
    return str(record.get("submission_id")).partition(":")[2]


def difference(stored_line: bytes, derived_line: bytes) -> str:
    stored, derived = _parsed(stored_line), _parsed(derived_line)
    if stored.get("status") != derived.get("status"):
        return f": it says {str(stored.get('status'))[:40]}, and the verifier says {derived.get('status')}"
    keys = [key for key in stored | derived if key != "integrity" and stored.get(key) != derived.get(key)]
    return f": it differs in {', '.join(keys)}" if keys else ""


@dataclass(frozen=True)
class Replayed:
    """`chained_to` is the last line, if every line is a receipt without repeated keys that cites the one before it."""

    checks: tuple[Check, Check]
    chained_to: Line | None = None
    records_derived: bool = False


def replay(folder: RunFolder, plan: Plan, held: VerifyOptions) -> Replayed:
    try:
        ledger = Ledger(plan, verifiers_for(plan.header, held.own))
    except EvidenceError as error:
        gaps = check_coverage(folder, plan)
        coverage = result("coverage", gaps) if gaps else unchecked("coverage", "it needs the verdicts")
        return Replayed((coverage, unchecked("verdicts", str(error))))
    try:
        unambiguous = _enter_all(folder, ledger)
    except EvidenceError as error:
        coverage = result("coverage", [*check_coverage(folder, plan), str(error)])
        return Replayed((coverage, unchecked("verdicts", "the receipts are incomplete")))
    derived, ids = are_derived(folder, ledger), plan.episodes.ids
    gaps, wrong = ([], []) if derived else (check_coverage(folder, plan), check_verdicts(folder, ledger))
    gaps += [f"{RECEIPTS}/ holds no outcome for episode {ids[n]}." for n in range(len(ids)) if ledger.records.lacks(n)]
    checks = (
        result("coverage", gaps, f"{len(ids)} planned episodes, each with one record; {ledger.started} attempts"),
        result("verdicts", wrong, f"{len(ledger.records)} records derived again from receipts"),
    )
    return Replayed(checks, ledger.last if unambiguous else None, derived)


def _enter_all(folder: RunFolder, ledger: Ledger) -> bool:
    """Returns whether no line repeats a key. Naming one that does is left to the hashes check."""
    unambiguous = True
    with bounded(ledger.plan) as start_clock:
        for line in receipts.lines(folder):
            receipt = line.receipt()
            parts = ledger.histories[receipt.episode.episode_id].parts if receipt.type == "attempt" else None
            start_clock(line, parts.size if parts else 0)
            ledger.enter(line)
            try:
                line.refuse_repeated_keys()
            except EvidenceError:
                unambiguous = False
    return unambiguous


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


def newer_verifier(folder: RunFolder, plan: Plan, held: VerifyOptions) -> NewerVerifier | None:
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


def _judged_again(folder: RunFolder, plan: Plan, held: VerifyOptions) -> Iterator[tuple[Outcome, Outcome]]:
    newest = verifiers_for(plan.header, held.own, versions=dict.fromkeys(plan.header.verifiers, NEWEST.version))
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
