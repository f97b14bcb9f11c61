"""Judges a run's stored receipts again.

With the plan's own verifiers, that makes the coverage and verdicts checks: the receipts go through the same ledger as
when the run wrote them, and must give the stored records byte for byte. With others, it shows what they change.
"""

import itertools
import json
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RECEIPTS, RECORDS, RunFolder
from studyseal.harness.evidence.plan import Header, Plan
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.evidence.spool import int_array
from studyseal.harness.plugins.kind import Kind
from studyseal.harness.plugins.registry import kinds_of, missing_plugins, verifiers_for
from studyseal.harness.verifiers.ledger import Ledger
from studyseal.harness.verifiers.records import Evidence, Verdict, evidence_of, record_line
from studyseal.harness.verifiers.verdicts import Verifiers
from studyseal.harness.verifiers.versions import NEWEST
from studyseal.harness.verify.checks import Changes, Check, NewerVerifier, VerifyOptions, checked, unchecked
from studyseal.harness.verify.time_limit import time_limit

# What a verifier may raise on a receipt that Studyseal did not write.
UNJUDGEABLE = (EvidenceError, ValueError, LookupError, TypeError, AttributeError, RecursionError)
# How many episodes there are for each model, old status and new status.
StatusCounts = Counter[tuple[str, str, str]]


@dataclass(frozen=True)
class Replayed:
    """The coverage and verdicts checks, and what they showed on the way that the hashes check need not read again.

    `chained_to` is the last line, if every line is a receipt without repeated keys that cites the one before it.
    `records_derived` says that records.jsonl is exactly what the receipts give.
    """

    checks: tuple[Check, Check]
    chained_to: Line | None = None
    records_derived: bool = False


def replay(folder: RunFolder, plan: Plan, options: VerifyOptions) -> Replayed:
    """Makes the coverage and verdicts checks, in one pass over the receipts."""
    try:
        ledger = Ledger(plan, verifiers_for(plan.header, options.own))
    except EvidenceError as error:
        gaps = check_coverage(folder, plan)
        coverage = checked("coverage", gaps) if gaps else unchecked("coverage", "it needs the verdicts")
        if missing := list(missing_plugins(plan.header.plugins, "kinds")):
            return Replayed((coverage, _verdicts_of_installed_kinds(folder, plan, options, missing)))
        return Replayed((coverage, unchecked("verdicts", str(error))))
    try:
        unambiguous = _enter_all(folder, ledger)
    except EvidenceError as error:
        coverage = checked("coverage", [*check_coverage(folder, plan), str(error)])
        return Replayed((coverage, unchecked("verdicts", "the receipts are incomplete")))
    derived, ids = _are_derived(folder, ledger), plan.episodes.ids
    gaps, wrong = ([], []) if derived else (check_coverage(folder, plan), check_verdicts(folder, ledger))
    gaps += [f"{RECEIPTS}/ holds no outcome for episode {ids[n]}." for n in range(len(ids)) if ledger.records.lacks(n)]
    gaps += ledger.copied.miscounts() if ledger.copied else []
    checks = (
        checked("coverage", gaps, f"{len(ids)} planned episodes, each with one record; {ledger.started} attempts"),
        checked("verdicts", wrong, f"{len(ledger.records)} records derived again from receipts"),
    )
    return Replayed(checks, ledger.last if unambiguous else None, derived)


def _enter_all(folder: RunFolder, ledger: Ledger) -> bool:
    """Enters every receipt, and returns whether no line repeats a key. The hashes check names one that does."""
    unambiguous = True
    with time_limit(has_own_verifier=bool(ledger.plan.header.own_verifiers)) as start_clock:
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


def _are_derived(folder: RunFolder, ledger: Ledger) -> bool:
    """Whether records.jsonl is, byte for byte, a derived record for each episode. Then it has no problem to name."""
    with (folder / RECORDS).open("rb") as file:
        pairs = itertools.zip_longest(file, ledger.records.lines())
        return len(ledger.records) == len(ledger.plan.episodes) and all(itertools.starmap(operator.eq, pairs))


def check_coverage(folder: RunFolder, plan: Plan) -> list[str]:
    """The problems, unless each planned episode has exactly one record, in plan order."""
    ids, problems = plan.episodes.ids, []
    line_of = int_array(len(ids), 0)
    for number, _, record in _stored_records(folder):
        index = ids.find(_episode_id(record))
        if index is None:
            problems.append(f"{RECORDS} line {number} is not the record of a planned episode.")
        elif line_of[index]:
            problems.append(f"{RECORDS} line {number} repeats the episode of line {line_of[index]}.")
        else:
            line_of[index] = number
    lacking = ((index + 1, plan.episodes[index]) for index, number in enumerate(line_of) if not number)
    problems += [
        f"{RECORDS} lacks episode {episode.episode_id} ({episode.task_id}), which belongs on line {number}."
        for number, episode in lacking
    ]
    if not problems and any(number != index + 1 for index, number in enumerate(line_of)):
        problems.append(f"{RECORDS} is not in plan order.")
    return problems


def check_verdicts(folder: RunFolder, ledger: Ledger) -> list[str]:
    """A problem for each record that is not, byte for byte, the one that its verifier derives from the receipts."""
    problems = []
    for number, line, record in _stored_records(folder):
        derived = ledger.records.get(_episode_id(record))
        if derived is None:
            problems.append(f"{RECORDS} line {number} has no receipt that settles its episode.")
        elif derived != line:
            problems.append(f"{RECORDS} line {number} is not what its receipt gives{difference(line, derived)}.")
    return problems


def _stored_records(folder: RunFolder) -> Iterator[tuple[int, bytes, Json]]:
    """Each line's number, bytes and record. A line that is no JSON object gives an empty one."""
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
    """How two records differ, as the end of a sentence."""
    stored, derived = _parsed(stored_line), _parsed(derived_line)
    if stored.get("status") != derived.get("status"):
        return f": it says {str(stored.get('status'))[:40]}, and the verifier says {derived.get('status')}"
    keys = [key for key in stored | derived if key != "integrity" and stored.get(key) != derived.get(key)]
    return f": it differs in {', '.join(keys)}" if keys else ""


def verifiers_of(kinds: set[str], header: Header, own: dict[str, str], options: VerifyOptions) -> Verifiers:
    """What judges these kinds, with these `own` verifiers, whether or not the plan's other plug-ins are installed."""
    plugins = tuple(pin for pin in header.plugins or () if pin.name in kinds)
    versions = {kind: version for kind, version in header.verifiers.items() if kind in kinds}
    narrowed = header.model_copy(update={"plugins": plugins, "verifiers": versions, "own_verifiers": own})
    return verifiers_for(narrowed, options.own)


def _verdicts_of_installed_kinds(folder: RunFolder, plan: Plan, options: VerifyOptions, missing: list[str]) -> Check:
    """The verdicts check cannot pass while plug-ins are `missing`, but a record of another kind can still fail it."""
    header, kinds = plan.header, set(kinds_of(plan.header))
    try:
        verifiers = verifiers_of(kinds, header, header.own_verifiers, options)
    except EvidenceError as error:
        return unchecked("verdicts", *missing, str(error))
    count, problems = 0, []
    try:
        with time_limit(has_own_verifier=bool(header.own_verifiers)) as start_clock:
            for stored, evidence in evidence_of(folder):
                if evidence.attempt.episode.kind in kinds:
                    start_clock(evidence.lines[-1], evidence.cited_bytes)
                    derived, count = derived_record(plan, evidence, verifiers.of_evidence(evidence)), count + 1
                    if derived != stored:
                        place = f"The record for {evidence.lines[-1].place}"
                        problems.append(f"{place} is not what that receipt gives{difference(stored, derived)}.")
    except UNJUDGEABLE as error:
        problems.append(f"The records cannot be derived from the receipts: {error}")
    if problems:
        return checked("verdicts", [*problems, *missing])
    return unchecked("verdicts", *missing, f"{count} records of other kinds were derived again from receipts.")


def derived_record(plan: Plan, evidence: Evidence, verdict: Verdict, attachment: str = "") -> bytes:
    return record_line(plan, evidence.attempt, evidence.sha256, evidence.boots[0], verdict, attachment)


def newer_verifier(folder: RunFolder, plan: Plan, options: VerifyOptions) -> NewerVerifier | None:
    """What the newest verifiers make of a run that has passed its checks. None if they are the ones that judged it."""
    header, subject = plan.header, f"Version {NEWEST.version} of the verifiers"
    if set(header.verifiers.values()) <= {NEWEST.version}:
        return None
    try:
        newest = verifiers_for(header, options.own, versions=dict.fromkeys(header.verifiers, NEWEST.version))
        changes, _ = judge_again(folder, header, newest.of_evidence, has_own_verifier=bool(header.own_verifiers))
    except UNJUDGEABLE as error:
        return NewerVerifier(NEWEST.version, None, f"{subject} is newer than this run's, and cannot judge it: {error}")
    note = f"{subject} judges {changes.sentence} `studyseal rescore RUN` attaches corrected records and tables."
    return NewerVerifier(NEWEST.version, changes, note if changes.changed else None)


def judge_again(
    folder: RunFolder, header: Header, judge: Callable[[Evidence], Verdict], *, has_own_verifier: bool
) -> tuple[Changes, StatusCounts]:
    """Gives each record's evidence to `judge`, and counts how its verdicts differ from the records."""
    kinds, statuses = kinds_of(header), StatusCounts()
    changed = needs_new_run = 0
    with time_limit(has_own_verifier=has_own_verifier) as start_clock:
        for stored, evidence in evidence_of(folder):
            start_clock(evidence.lines[-1], evidence.cited_bytes)
            record, verdict, kind = json.loads(stored), judge(evidence), kinds[evidence.attempt.episode.kind]
            statuses[record["execution"].get("model", "none"), record["status"], verdict.status] += 1
            findings = record["verifier"]["findings"]
            changed += record["status"] != verdict.status or counts_differently(kind, findings, verdict.findings)
            needs_new_run += verdict.findings["reason"] == "needs_new_run"
    return Changes(statuses.total(), changed, needs_new_run), statuses


def counts_differently(kind: Kind, old_findings: Json, new_findings: Json) -> bool:
    """Whether the kind's tables would count the two differently. A finding that only one has is no difference."""
    old, new = kind.counted(old_findings), kind.counted(new_findings)
    return any(old[key] != new[key] for key in old.keys() & new.keys())
