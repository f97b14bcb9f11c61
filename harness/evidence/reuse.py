"""What a run says of the earlier runs whose episodes it reuses: finding that receipt, and putting it into words."""

import itertools
from collections import Counter
from collections.abc import Iterable

from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.origins import LeftBehind, NamedRun
from studyseal.harness.evidence.receipts import Boot, Reuse

# Why an episode was left behind, as the words that follow a count.
REASONS = {
    "not_planned": "whose requests this study does not make",
    "other_model": "of a model that this study lacks",
    "other_settings": "with other settings",
    "withheld_values": "with withheld values that differ or are lost",
    "other_engine": "from another engine, weights or served model",
    "never_ran": "that a failed check at boot kept from running",
    "already_taken": "whose place was already filled",
}
OTHER_RUNS = "Runs that were not named are unknown."


def reuse_of(folder: RunFolder) -> Reuse | None:
    """The run's `Reuse` receipt, if it has one. Only boots come before it, so this reads little."""
    whole = (line.receipt() for line in receipts.lines(folder) if line.stored.endswith(b"\n"))
    first = next(itertools.dropwhile(lambda receipt: isinstance(receipt, Boot), whole), None)
    return first if isinstance(first, Reuse) else None


def reuse_summary(reuse: Reuse) -> str:
    """What was reused and left behind in all."""
    runs = "the run that was" if len(reuse.runs) == 1 else f"the {len(reuse.runs)} runs that were"
    left = sum(run.left_count for run in reuse.runs)
    mended = _mended(sum(run.mended for run in reuse.runs))
    return f"{reuse.taken:,} episode(s) were reused from {runs} named, and {left:,} left behind.{mended}"


def reuse_sentences(reuse: Reuse) -> list[str]:
    """All that a reader should be told: the summary, a sentence or two for each run, and what stays unknown."""
    earlier = (f"Before that, {run_sentences(run)}" for run in reuse.earlier)
    return [reuse_summary(reuse), *map(run_sentences, reuse.runs), *earlier, OTHER_RUNS]


def run_sentences(run: NamedRun) -> str:
    """What was taken from one run, why the rest was not, and the statuses of that rest."""
    title = f"the run `{run.name}` (seal {run.seal_sha256[:12]})"
    taken = f"{run.taken:,} of {run.taken + run.left_count:,} episodes were taken from {title}.{_mended(run.mended)}"
    if not run.left:
        return taken
    reasons = _counts((_reason(left), left.episodes) for left in run.left)
    return f"{taken} Left behind: {reasons}. Those were {_counts((left.status, left.episodes) for left in run.left)}."


def _mended(count: int) -> str:
    return f" The answers or rules of {count:,} that were taken changed after their replies were seen." if count else ""


def _reason(left: LeftBehind) -> str:
    return REASONS[left.reason] + (f" (differing in {', '.join(left.differs_in)})" if left.differs_in else "")


def _counts(amounts: Iterable[tuple[str, int]]) -> str:
    totals = Counter[str]()
    for words, amount in amounts:
        totals[words] += amount
    return ", ".join(f"{total:,} {words}" for words, total in totals.items())
