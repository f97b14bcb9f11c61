"""Runs a plan into a folder: opens or resumes the run, decides which episode runs where and when, and seals it.

Each model has a queue of episodes, and each of its replicas takes the next one when it is free. An episode stays on
the replica that took it, and goes back into the queue if that replica restarts or is lost. The hosted models have no
replicas, and share one queue.
"""

import asyncio
from collections import Counter, defaultdict, deque
from collections.abc import Awaitable, Callable, Container, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Protocol, TypeVar

from studyseal.adapters import serve
from studyseal.adapters.contract import Model
from studyseal.adapters.errors import EngineError
from studyseal.adapters.providers import is_shared
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.unsealed import keep_values, refuse_other_values
from studyseal.harness.evidence.writer import leased
from studyseal.harness.runner.allocation import Demand, episode_slots
from studyseal.harness.runner.attempts import EpisodeRunner, run_across_boots, store_boot
from studyseal.harness.runner.backend import (
    Backend,
    Cluster,
    Job,
    Lane,
    Replica,
    ReplicaLostError,
    RunState,
    has_records,
    jobs_of,
    lane_of,
    replica_name,
    workloads_by_model,
)
from studyseal.harness.runner.boot import episodes_at_once
from studyseal.harness.runner.budget import Budget, metered_cost, prices
from studyseal.harness.runner.folders import refuse_other_contents
from studyseal.harness.runner.journal import Journal, has_episodes
from studyseal.harness.runner.local import LocalBackend, LocalServer
from studyseal.harness.runner.pace import PacedServer, RateLimiter
from studyseal.harness.runner.placement import own_server, own_servers
from studyseal.harness.runner.preflight import boot_hosted
from studyseal.harness.runner.reuse import Source, take_episodes
from studyseal.harness.study.models import runs_on_cluster
from studyseal.harness.study.plan import ResolvedStudy

T = TypeVar("T")
# How often in a row a replica may restart, or be lost, while no episode of its model ends.
MOST_STARTS_WITHOUT_PROGRESS = 3
# The hosted models hold their servers together, under a name that is no model's label.
HOSTED = ""


class Watcher(Protocol):
    """Where a run sends its notices and its progress."""

    def say(self, text: str) -> None: ...

    def progress(self, done: int, planned: int) -> None: ...


async def run_plan(
    resolved: ResolvedStudy,
    folder: RunFolder,
    watcher: Watcher,
    cluster: Cluster | None = None,
    reused: Sequence[Source] = (),
) -> None:
    """Runs the episodes that have no record yet, and seals the run. Whatever is raised, the same call resumes it.

    A run that has not begun first takes what it can from the `reused` runs.
    """
    plan = resolved.plan
    refuse_other_contents(folder, plan)
    if folder.sealed:
        refuse_other_values(folder, resolved.models, continuing=False)
        watcher.say(f"{folder.root} is already sealed, and is left as it is. For a new run, choose another --out.")
        return
    known_prices = prices(resolved.models, resolved.max_cost)
    with leased(folder, watcher.say) as check_lease:
        # Another process may have written here before this one got the lease.
        refuse_other_contents(folder, plan)
        if folder.sealed:
            return
        journal = Journal(folder, plan, resolved.own, check_lease)
        ledger, records, planned = journal.ledger, journal.ledger.records, len(plan.episodes)
        keep_values(folder, resolved.models, has_episodes=bool(ledger.histories))
        resuming = f"Resuming {folder.root} after {len(records)} episode(s)"
        watcher.say(resuming if ledger.last else f"Writing {folder.root}")
        budget = Budget(ledger, known_prices, resolved.max_cost)
        state = RunState(journal, budget, lambda: watcher.progress(len(records), planned), watcher.say)
        try:
            if reused and not ledger.started:
                labels = {label for source in reused for label in source.labels_in_common(resolved)}
                await Scheduler(state, resolved.models, cluster, identifying=labels).run()
                await take_episodes(state, resolved, reused)
            await Scheduler(state, resolved.models, cluster).run()
            journal.seal()
        except BaseException as error:
            journal.close()
            if ledger.histories and not isinstance(error, InputError) and has_episodes(folder):
                watcher.say(f"Stopped after {len(records)} of {planned} episodes. The same command resumes the run.")
                if known_prices:
                    cost = metered_cost(ledger, known_prices)
                    watcher.say(f"By their own counts, the models with a price have cost ${cost:.4f}.")
            raise


class Scheduler:
    """Runs the episodes that have no record yet, with all models at once as far as they fit together.

    With `identifying`, it runs no episode. It only boots those models, so that their receipts show what they are.
    """

    def __init__(
        self,
        state: RunState,
        models: Mapping[str, Model],
        cluster: Cluster | None,
        identifying: Container[str] | None = None,
    ) -> None:
        self._state, self._cluster, self._retry = state, cluster, state.journal.plan.header.retry
        self._workloads = workloads_by_model(state.journal.plan.episodes, state.journal.ledger.records)
        self._runs_episodes = identifying is None
        if identifying is not None:
            self._workloads = {
                label: work.only_to_identify() for label, work in self._workloads.items() if label in identifying
            }
        self._models = {label: work.sized(models[label]) for label, work in self._workloads.items()}
        self._hosted = {label: model for label, model in self._models.items() if model.provider}
        self._remote = [label for label, model in self._models.items() if cluster and runs_on_cluster(model)]
        self._local = [label for label in self._models if label not in self._remote]
        self._slots = episode_slots([self._models[label] for label in self._local], state.say)
        self._not_started: list[str] = []

    async def run(self) -> None:
        """Checks every model, fetches what they need, and then runs them all."""
        state, models = self._state, self._models
        async with AsyncExitStack() as stack:
            labels: dict[Backend, list[str]] = {LocalBackend(state, models, self._slots, stack): self._local}
            if self._cluster:
                labels[self._cluster.backend(state, models, stack)] = self._remote
            backends = {label: backend for backend in labels for label in labels[backend]}
            # All are checked first, so that the last model's typo or missing access does not surface hours in.
            for label in models:
                await backends[label].check(label)
            hosted = await self._boot_hosted(stack)
            for backend in labels:
                await backend.prepare(labels[backend])
            work = self._run_model if self._runs_episodes else self._identify
            jobs = [work(backends[label], label) for label in models if label not in hosted]
            await state.run_together([self._run_hosted(hosted), *jobs] if hosted else jobs)
        if self._not_started:
            raise RunStoppedError("\n".join(self._not_started))

    async def _identify(self, backend: Backend, label: str) -> None:
        try:
            async with (
                backend.replica(label, None) as replica,
                replica.booted(self._workloads[label], self._retry) as server,
            ):
                await store_boot(self._state, server.boot, None)
        except (EngineError, ReplicaLostError) as error:
            raise RunStoppedError(f"{label}: {error}") from error

    async def _run_model(self, backend: Backend, label: str) -> None:
        """Runs the model's replicas, which all take from one queue."""
        state, count = self._state, backend.replica_count(label)
        workload, records = self._workloads[label], state.journal.ledger.records
        # A batch in lockstep is sent whole, even if some of its members have their records.
        episodes = state.journal.plan.episodes.of_model(label, None if workload.lockstep else records.lacks)

        def pending(lane: Lane) -> Iterator[Job]:
            in_lane = (job for job, needed in jobs_of(episodes) if lane_of(needed) == lane)
            return (job for job in in_lane if not has_records(job, records))

        queue = EpisodeQueue(state, workload.lanes, pending)
        numbers = range(1, min(count, queue.unfinished) + 1) if count > 1 else [None]
        try:
            await state.run_together(self._run_replica(backend, label, number, queue) for number in numbers)
        except NotStartedError as error:
            self._not_started.append(str(error))
            if len(self._models) > 1:
                state.say(f"{label} did not start. The other models run on, and its cause follows at the end.")

    async def _run_replica(self, backend: Backend, label: str, number: int | None, queue: "EpisodeQueue") -> None:
        """Waits for room, and runs one replica there. If it is lost, it starts again under the same number."""
        for _ in queue.rounds(f"{label} keeps losing its workers. Check the nodes' memory, and Ray's logs there."):
            try:
                async with AsyncExitStack() as stack:
                    if replica := await queue.enter_unless_finished(stack, backend.replica(label, number)):
                        await self._run_lanes(replica, label, queue)
            except ReplicaLostError as lost:
                self._state.say(f"{label}: {lost} Any episodes that it had will run again.")

    async def _run_lanes(self, replica: Replica, label: str, queue: "EpisodeQueue") -> None:
        """Runs the episodes that share a boot, and then those that start engines of their own."""
        # A server that looks restarted each time it is attached is several servers behind one address.
        for _ in queue.rounds(f"{label} keeps restarting, or is several replicas. Point `base_url` at one server."):
            if queue.waiting["alone"] or queue.waiting["shared"]:
                await self._run_one_boot(replica, label, queue)
            else:
                self._state.say(f"Restarting {label} for each chain of its boot episodes")
                self._state.progress()
                await queue.drain("boots", partial(run_across_boots, self._state, replica))

    async def _run_one_boot(self, replica: Replica, label: str, queue: "EpisodeQueue") -> None:
        """Boots the server, and runs episodes until none is left or the server turns out to have restarted."""
        state = self._state
        async with AsyncExitStack() as stack:
            try:
                server = await queue.enter_unless_finished(stack, replica.booted(self._workloads[label], self._retry))
            except EngineError as error:
                raise NotStartedError(f"{replica_name(label, replica.number)}: {error}") from error
            if server is None:
                return
            # A failed calibration is evidence too, so it is stored before it stops the run.
            boot_sha256 = await store_boot(state, server.boot, replica.number)
            if server.refusal:
                raise RunStoppedError(server.refusal)
            runner = EpisodeRunner(state, server, boot_sha256, replica.number)
            state.progress()
            # It takes no more episodes than it has room for, or it would hold some that another replica could run.
            room = episodes_at_once(server.boot, self._models[label].concurrency)
            while (queue.waiting["alone"] or queue.waiting["shared"]) and not runner.restarted:
                lanes: list[Lane] = ["alone"] if queue.waiting["alone"] else ["shared"] * room
                await state.run_together(queue.drain(lane, runner.run) for lane in lanes)
            if runner.restarted:
                state.say(f"{label} has restarted, so it needs a new boot receipt.")

    async def _boot_hosted(self, stack: AsyncExitStack) -> dict[str, EpisodeRunner]:
        """Makes each hosted model's first requests. Those at one provider or address share its rate limit."""
        state, limiters, runners = self._state, dict[str | None, RateLimiter](), {}
        for label, model in self._hosted.items():
            state.say(f"Calling {label}")
            hosted, asked = await stack.enter_async_context(serve.hosted(model))
            address = own_server(model) or model.base_url or model.provider
            limiter = limiters.setdefault(address, RateLimiter(model.concurrency, state.say))
            boot_sha256 = await boot_hosted(state, label, hosted, asked, limiter, self._workloads[label])
            boot = state.journal.ledger.boots[boot_sha256]
            server = LocalServer(model, PacedServer(hosted, limiter), boot, self._retry, self._slots)
            runners[label] = EpisodeRunner(state, server, boot_sha256, None, is_shared=is_shared(model))
        return runners

    async def _run_hosted(self, runners: Mapping[str, EpisodeRunner]) -> None:
        """Runs the hosted models, which take each task in turn, so that a run is balanced wherever it stops."""
        state, models, records = self._state, self._hosted, self._state.journal.ledger.records
        by_task = zip(*map(state.journal.plan.episodes.of_model, models), strict=True)
        pending = ((episode,) for episodes in by_task for episode in episodes if episode.episode_id not in records)
        count = sum(self._workloads[label].lanes.total() for label in models)
        queue = EpisodeQueue(state, Counter[Lane]({"shared": count}), lambda _: pending)
        room = max(len(models), *(model.concurrency for model in models.values()))
        async with state.allocator.hold(HOSTED, lambda: [(None, Demand(own_servers(models.values())))]):
            state.progress()
            jobs = (queue.drain("shared", lambda job: runners[job[0].model].run(job)) for _ in range(room))
            await state.run_together(jobs)


class NotStartedError(Exception):
    """A model's engine did not start. That says nothing about the other models, which run on."""


class EpisodeQueue:
    """The jobs that are left, lane by lane and in plan order. They are read from the plan as they are taken.

    `waiting` counts, by lane, those that no one has taken. `unfinished` also counts those that are running.
    """

    def __init__(self, state: RunState, counts: Counter[Lane], jobs: Callable[[Lane], Iterator[Job]]) -> None:
        self.waiting, self.unfinished = counts.copy(), counts.total()
        self._records = state.journal.ledger.records
        self._fresh = {lane: jobs(lane) for lane in counts}
        self._returned: defaultdict[Lane, deque[Job]] = defaultdict(deque)
        self._starting: set[asyncio.Timeout] = set()

    async def drain(self, lane: Lane, run: Callable[[Job], Awaitable[None]]) -> None:
        """Runs a lane's jobs one by one. If one is left without its records, it is put back and this ends."""
        returned, has_record = self._returned[lane], True
        while has_record and self.waiting[lane]:
            self.waiting[lane] -= 1
            job = returned.popleft() if returned else next(self._fresh[lane])
            try:
                await run(job)
            finally:
                if has_record := has_records(job, self._records):
                    self.unfinished -= 1
                else:
                    self.waiting[lane] += 1
                    returned.append(job)
                while self._starting and not self.unfinished:
                    self._starting.pop().reschedule(0)

    async def enter_unless_finished(self, stack: AsyncExitStack, start: AbstractAsyncContextManager[T]) -> T | None:
        """Enters `start`, or returns None if the last episode ends first, so that no run waits for a spare replica."""
        try:
            async with asyncio.timeout(None) as starting:
                self._starting.add(starting)
                return await stack.enter_async_context(start)
        except TimeoutError:
            if not starting.expired():
                raise
            return None
        finally:
            self._starting.discard(starting)

    def rounds(self, problem: str) -> Iterator[None]:
        """Yields for as long as episodes wait. Stops the run with `problem` if none ends in several rounds."""
        without_progress = 0
        while self.waiting.total():
            before = self.unfinished
            yield
            without_progress = without_progress + 1 if self.unfinished == before else 0
            if without_progress == MOST_STARTS_WITHOUT_PROGRESS:
                raise RunStoppedError(problem)
