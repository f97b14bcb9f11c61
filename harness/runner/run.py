"""Runs a plan into a folder: opens or resumes the run, schedules the episodes that are left, and seals it."""

from typing import Protocol

from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lease import leased
from studyseal.harness.runner.backend import Cluster
from studyseal.harness.runner.budget import Budget, metered, prices
from studyseal.harness.runner.journal import Journal, refuse_other_contents
from studyseal.harness.runner.scheduler import Scheduler
from studyseal.harness.runner.state import RunState
from studyseal.harness.study.plan import Resolved
from studyseal.harness.unsealed.values import keep_values, refuse_other_values


class Watcher(Protocol):
    def say(self, text: str) -> None: ...

    def progress(self, done: int, planned: int) -> None: ...


async def run(resolved: Resolved, folder: RunFolder, watcher: Watcher, cluster: Cluster | None = None) -> None:
    """Returns once the run is sealed. Whatever is raised, the same call resumes it."""
    plan = resolved.plan
    refuse_other_contents(folder, plan)
    if folder.sealed:
        refuse_other_values(folder, resolved.models, continuing=False)
        watcher.say(f"{folder.root} is already sealed, and is left as it is. For a new run, choose another --out.")
        return
    known = prices(resolved.models, resolved.max_cost)
    with leased(folder, watcher.say) as still_ours:
        # Another process may have written here since the look above.
        refuse_other_contents(folder, plan)
        if folder.sealed:
            return
        journal = Journal(folder, plan, resolved.own, still_ours)
        keep_values(folder, resolved.models, has_episodes=bool(journal.ledger.histories))
        done = len(journal.ledger.records)
        watcher.say(
            f"Resuming {folder.root} after {done} episode(s)" if journal.ledger.last else f"Writing {folder.root}"
        )
        budget = Budget(journal.ledger, known, resolved.max_cost)
        state = RunState(
            journal, budget, lambda: watcher.progress(len(journal.ledger.records), len(plan.episodes)), watcher.say
        )
        try:
            await Scheduler(state, resolved.models, cluster).run()
            journal.seal()
        except BaseException as error:
            journal.close()
            if journal.ledger.histories and not isinstance(error, InputError):
                done = len(journal.ledger.records)
                watcher.say(f"Stopped after {done} of {len(plan.episodes)} episodes. The same command resumes the run.")
                if known:
                    watcher.say(
                        f"By their own counts, the models with a price have cost ${metered(journal.ledger, known):.4f}."
                    )
            raise
