"""Runs a plan: all of its models at once, as far as they fit together, and then the seal."""

from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import replace
from typing import Protocol

from studyseal.adapters.contract import Model, Say
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence.folder import LOGS, RunFolder
from studyseal.harness.evidence.lease import leased
from studyseal.harness.runner.backend import Backend
from studyseal.harness.runner.budget import Budget, metered, prices
from studyseal.harness.runner.crew import Crew, NotStartedError
from studyseal.harness.runner.hosted import HostedModels
from studyseal.harness.runner.journal import Journal, refuse_other_contents
from studyseal.harness.runner.machine import ThisMachine
from studyseal.harness.runner.state import RunState, side_by_side
from studyseal.harness.runner.workload import LargestRequests, survey
from studyseal.harness.study.plan import Resolved

# Opens another site, which may leave some models to this machine.
Elsewhere = Callable[[Backend, RunFolder, Say], AbstractAsyncContextManager[Backend]]


class Watcher(Protocol):
    def say(self, text: str) -> None: ...

    def progress(self, done: int, planned: int) -> None: ...


async def run(resolved: Resolved, folder: RunFolder, watcher: Watcher, elsewhere: Elsewhere | None = None) -> None:
    """Returns once the run is sealed. Whatever is raised, the same call resumes it."""
    plan = resolved.plan
    refuse_other_contents(folder, plan)
    if folder.sealed:
        watcher.say(f"{folder.root} is already sealed, and is left as it is. For a new run, choose another --out.")
        return
    known = prices(resolved.models, resolved.max_cost)
    with leased(folder, watcher.say) as still_ours:
        # Another process may have written here since the look above.
        refuse_other_contents(folder, plan)
        if folder.sealed:
            return
        journal = Journal(folder, plan, resolved.own, still_ours)
        done = len(journal.ledger.records)
        watcher.say(
            f"Resuming {folder.root} after {done} episode(s)" if journal.ledger.last else f"Writing {folder.root}"
        )
        budget = Budget(journal.ledger, known, resolved.max_cost)
        state = RunState(
            journal, budget, lambda: watcher.progress(len(journal.ledger.records), len(plan.episodes)), watcher.say
        )
        try:
            await _run_models(state, resolved.models, elsewhere)
            journal.seal()
        except BaseException as error:
            if journal.ledger.histories and not isinstance(error, InputError):
                done = len(journal.ledger.records)
                watcher.say(f"Stopped after {done} of {len(plan.episodes)} episodes. The same command resumes the run.")
                if known:
                    watcher.say(
                        f"By their own counts, the models with a price have cost ${metered(journal.ledger, known):.4f}."
                    )
            raise


async def _run_models(state: RunState, every: Mapping[str, Model], elsewhere: Elsewhere | None) -> None:
    journal = state.journal
    workloads = survey(journal.plan.episodes, journal.ledger.records)
    models = {label: replace(every[label], batch=workload.batch) for label, workload in workloads.items()}
    served = {label: model for label, model in models.items() if not model.provider}
    hosted = HostedModels(state, {label: model for label, model in models.items() if model.provider})
    here = ThisMachine(models.values(), journal.folder / LOGS, state.say)
    unstarted: list[str] = []

    async def work(site: Backend, label: str, model: Model) -> None:
        try:
            async with site.stations(label, model) as stations:
                await Crew(state, label, workloads[label], model.concurrency).work(stations)
        except NotStartedError as error:
            unstarted.append(str(error))
            if len(models) > 1:
                state.say(f"{label} did not start. The other models run on, and its cause follows at the end.")

    async with AsyncExitStack() as stack:
        site = await stack.enter_async_context(elsewhere(here, journal.folder, state.say)) if elsewhere else here
        # All are checked first, so that the last model's typo or missing access does not surface hours in.
        for label, model in models.items():
            await (here if model.provider else site).check(label, model)
        await hosted.boot(stack, workloads)
        for label, model in served.items():
            await site.prepare(label, model, LargestRequests(journal.plan.episodes.of_model(label)))
        await site.prepared()
        calls = [hosted.work(here.devices)] if len(served) < len(models) else []
        await side_by_side(state, [*calls, *(work(site, label, model) for label, model in served.items())])
    if unstarted:
        raise RunStoppedError("\n".join(unstarted))
