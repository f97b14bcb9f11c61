"""JOINED:
`run --retry-errors`: a new run that starts from a sealed one's receipts.

Runs a plan into a folder: opens or resumes the run, schedules the episodes that are left, and seals it.
"""

import itertools
from typing import Protocol

from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import lookup
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import SEAL, RunFolder
from studyseal.harness.evidence.receipts import Reopening
from studyseal.harness.evidence.unsealed import carry_errors, keep_values, refuse_other_values
from studyseal.harness.evidence.writer import leased
from studyseal.harness.runner.backend import Cluster, RunState
from studyseal.harness.runner.budget import Budget, metered, prices
from studyseal.harness.runner.journal import Journal, default_folders, new_run_id, refuse_other_contents
from studyseal.harness.runner.scheduler import Scheduler
from studyseal.harness.study.plan import ResolvedStudy
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.run import verify_run


def retry_folder(resolved: ResolvedStudy, given: RunFolder | None) -> RunFolder:
    """The folder to run in: an unfinished retry, a new one, or the latest sealed run if that has no errors."""
    plan = resolved.plan
    first = given or next(reversed(list(itertools.takewhile(lambda f: f.sealed, default_folders(plan)))), None)
    if first is None or not first.sealed:
        raise InputError("--retry-errors needs a sealed run of this study. Name it with --out, or finish it first.")
    source, root = first, first.root.resolve() if first.root.name in ("", "..") else first.root
    for number in itertools.count(1):
        target = RunFolder(root.with_name(f"{root.name}-retry-{number}"))
        refuse_other_contents(source, plan)
        if not target.sealed:
            break
        source = target
    if target.root.exists():
        return target
    if not lookup.count_errors(source):
        return source
    _carry(resolved, source, target)
    return target


def _carry(resolved: ResolvedStudy, source: RunFolder, target: RunFolder) -> None:
    """Built beside its place and then renamed, so that a crash never leaves a copy that looks like a run."""
    refuse_other_values(source, resolved.models, continuing=True)
    if not verify_run(source, VerifyOptions(own=resolved.own)).passed:
        raise EvidenceError(f"{source.root} does not verify, so it is not carried on. `studyseal verify` says why.")
    draft = RunFolder(target.root.with_name(f".{target.root.name}.part"))
    with leased(draft, lambda _: None) as still_ours:
        for name in draft.shards():
            (draft / name).unlink()
        for name in source.sealable()[:2] + source.shards():
            with (source / name).open("rb") as file:
                draft.replace(name, file)
        keep_values(draft, resolved.models, has_episodes=False)
        carry_errors(source, draft)
        journal = Journal(draft, resolved.plan, resolved.own, still_ours)
        chained = journal.chained() | {"run_id": new_run_id()}
        journal.write(Reopening(**chained, seal_sha256=sha256((source / SEAL).read_bytes())))
    draft.root.rename(target.root)


class Watcher(Protocol):
    def say(self, text: str) -> None: ...

    def progress(self, done: int, planned: int) -> None: ...


async def run_plan(
    resolved: ResolvedStudy, folder: RunFolder, watcher: Watcher, cluster: Cluster | None = None
) -> None:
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
