"""The coverage and verdicts checks, from one pass over the receipts by the rules that the runner followed."""

from dataclasses import dataclass

from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RECEIPTS, RunFolder
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.verifiers.ledger import Ledger
from studyseal.harness.verify.bounded import bounded
from studyseal.harness.verify.records import are_derived, check_coverage, check_verdicts
from studyseal.harness.verify.report import Check, Held, result, unchecked


@dataclass(frozen=True)
class Replayed:
    """`chained_to` is the last line, if every line is a receipt without repeated keys that cites the one before it."""

    checks: tuple[Check, Check]
    chained_to: Line | None = None
    records_derived: bool = False


def replay(folder: RunFolder, plan: Plan, held: Held) -> Replayed:
    try:
        ledger = Ledger(plan, held.own)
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
