"""The ledger's rules for receipts that `run --reuse` copied from earlier runs.

A run first boots each model, then names the earlier runs in a `Reuse` receipt, and then holds the copies. Its next boot
ends them. A copied boot must show the same engine and weights as the run's own, and copied attempts are judged as any.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Attempt, Boot, Reuse
from studyseal.harness.verifiers.identity import differences, differences_across_runs


class CopiedSoFar:
    """What a run has copied so far. `settled` counts the episodes that copies settled, by their run's seal digest.

    `mended` counts those of them with corrected answers. `own_boots` has each model's latest boot from before the
    copies, and `pooled` those of the models that have copies.
    """

    def __init__(self, plan: Plan, reuse: Reuse, boots: Mapping[str, Boot]) -> None:
        self.reuse, self.settled, self.are_over = reuse, Counter[str](), False
        self.mended, self.pooled = Counter[str](), dict[str, Boot]()
        self.own_boots = {boot.model: boot for boot in boots.values()}
        self._plan, self._seals = plan, {run.seal_sha256 for run in reuse.runs}

    def boot_problem(self, boot: Boot) -> str | None:
        if self.are_over or not boot.copy_of or boot.copy_of.seal_sha256 not in self._seals:
            return "is a copy from a run that was not named, or comes after the copies"
        own = self.own_boots.get(boot.model)
        if own is None or boot.model not in self._plan.episodes.by_model:
            return "is a copied boot of a model that this run did not boot"
        changed = ", ".join(differences_across_runs(self._plan.model(boot.model), boot, own))
        return f"is a copied boot that differs from this run's own in {changed}" if changed else None

    def attempt_problem(self, attempt: Attempt, last_boot: Boot) -> str | None:
        ours, theirs = (each.copy_of and each.copy_of.seal_sha256 for each in (attempt, last_boot))
        if ours != theirs or (ours is None) != self.are_over:
            return "is not from the same run as its boot, or is out of place among the copies"
        own = None if attempt.copy_of else self.pooled.get(last_boot.model)
        if own and (changed := differences(own, last_boot.asked, last_boot.reported, last_boot.machine)):
            return f"ran under a boot that differs from the one that admitted the copies in {', '.join(changed)}"
        return None

    def miscounts(self) -> Iterator[str]:
        """A problem for each named run whose copies are not as many as the run says."""
        if len(self._seals) < len(self.reuse.runs):
            yield "The run names an earlier run twice."
        for run in self.reuse.runs:
            for verb, said, counts in (("took", run.taken, self.settled), ("mended", run.mended, self.mended)):
                if (found := counts[seal := run.seal_sha256]) != said:
                    yield f"The run says that it {verb} {said} episodes from {seal[:12]}, and holds {found}."
