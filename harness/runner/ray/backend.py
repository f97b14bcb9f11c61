"""The Ray backend as the scheduler sees it: replicas and servers whose every method is a call to a worker.

A `Link` makes the calls to one worker, passes on its notices and logs, and decides when it is lost.
"""

import asyncio
import functools
import itertools
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from studyseal.adapters.contract import Launch, Model, Say
from studyseal.adapters.errors import EngineError, ModelError, StudysealError
from studyseal.adapters.wire import Json, Observation
from studyseal.harness import release
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence.folder import LOGS
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.kind import Collected, Keep
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.runner.backend import Job, LargestRequests, ReplicaLostError, RunState, Workload, replica_name
from studyseal.harness.runner.local import new_log
from studyseal.harness.runner.placement import demand_of
from studyseal.harness.runner.ray import actor
from studyseal.harness.runner.ray.cluster import Node, Nodes, NodeShare, ReplicaNeed, need_of
from studyseal.harness.runner.ray.worker import Assignment, AttemptResult, News, Part, Worker, batches

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
NEWS_SECONDS = 0.5
SILENCE_SECONDS = 60
# An engine gets 10 seconds to end before it is killed.
STOP_SECONDS = 15
# Ray's default of 1,000 would let as many attempts keep the worker from saying that it is alive.
MOST_CALLS = 10**6
SCOUT_SECONDS = 60
# Doubled at each try, so that a node which is only slow gets its worker in the end.
START_SECONDS = 30


class WorkerNotStartedError(ReplicaLostError):
    """Ray started no worker in time. Another job may hold the CPUs or GPUs that it asked for."""


class SilentError(ReplicaLostError):
    """A worker did not answer in time."""


class Link:
    """One worker on a node, as the driver sees it."""

    def __init__(self, share: NodeShare, logs: Path, say: Say) -> None:
        self.node = share.node
        self._logs, self._say = logs, say
        self._log_copies: dict[str, Path] = {}
        self._fetching_news = asyncio.Lock()
        self._lost: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        place = NodeAffinitySchedulingStrategy(share.node.id, soft=False)
        takes = {"num_cpus": share.cpus, "num_gpus": share.gpus}
        self._actor = _actors().options(**takes, scheduling_strategy=place, max_concurrency=MOST_CALLS).remote()

    async def call(self, method: Callable[[Worker, *Arguments], Awaitable[T]], *args: *Arguments) -> T:
        """Runs a method of `Worker` on the node. Raises ReplicaLostError if the worker is lost first."""
        try:
            result: T = await self._answer(self._actor.call.remote(method, *args))
        except RayTaskError as error:
            await self.fetch_news()
            raise self._explained(error) from None
        return result

    async def attempt(self, keep: Keep, method: Callable[..., Awaitable[Any]], episode: Episode, *args: object) -> Any:
        """Calls a method that makes an attempt, and gives `keep` each part that comes before the result."""
        answer = await self.call(method, episode, *args)
        while isinstance(answer, Part):
            await keep(answer.collected)
            answer = await self.call(Worker.resume, episode.episode_id)
        return answer

    async def fetch_news(self) -> None:
        """Passes on the worker's notices, and adds to the run's copies of its logs."""
        async with self._fetching_news:
            while True:
                news: News = await self._answer(self._actor.news.remote(), SILENCE_SECONDS)
                for notice in news.notices:
                    self._say(notice)
                for name, added in news.logs.items():
                    self._log_copies[name] = self._log_copies.get(name) or new_log(self._logs)
                    with self._log_copies[name].open("ab") as file:
                        file.write(added)
                if not news.more:
                    return

    @asynccontextmanager
    async def started(self, seconds: int) -> AsyncIterator["Link"]:
        """Starts the worker. It ends with this context, and so does all that it started."""
        try:
            await self._start(seconds)
            listening = asyncio.create_task(self._listen())
            try:
                yield self
            finally:
                await self._stop(listening)
        finally:
            ray.kill(self._actor)

    async def _start(self, seconds: int) -> None:
        ours = release.revision()
        try:
            theirs = await self._answer(self._actor.start.remote(ours), seconds)
        except RayTaskError as error:
            raise RunStoppedError(
                f"Studyseal does not load on {self.node.name}: {error.cause!r}. Install it again there."
            ) from None
        except SilentError:
            raise WorkerNotStartedError(f"No worker started on {self.node.name} in {seconds} seconds.") from None
        if theirs != ours:
            found = f"Studyseal {theirs}" if theirs else "no Studyseal"
            raise RunStoppedError(
                f"The Python that runs Ray on {self.node.name} has {found}, and this is {ours}. "
                "Install the same source on every node, as `studyseal --version` shows it."
            )

    async def _listen(self) -> None:
        try:
            while True:
                await asyncio.sleep(NEWS_SECONDS)
                await self.fetch_news()
        except ReplicaLostError:
            return
        except (OSError, RayTaskError) as error:
            self._lose(f"its logs could not be copied: {getattr(error, 'cause', error)}")

    async def _stop(self, listening: asyncio.Task[None]) -> None:
        """Asks the worker to stop. One that does not is killed, and its engine's watchdog then ends the engine."""
        try:
            with suppress(ReplicaLostError, RayTaskError, TimeoutError):
                async with asyncio.timeout(STOP_SECONDS):
                    await self._answer(self._actor.call.remote(Worker.stop))
                    await self.fetch_news()
                    async with self._fetching_news:
                        await self._answer(self._actor.call.remote(Worker.clean_up))
        finally:
            listening.cancel()

    async def _answer(self, reference: Any, seconds: int | None = None) -> Any:
        """Awaits a call's result. Time is counted in steps, so that a driver which was held up blames no worker."""
        answer, waited = asyncio.wrap_future(reference.future()), 0
        # Ray cannot cancel it, and one that is no longer awaited may still fail.
        answer.add_done_callback(lambda done: done.cancelled() or done.exception())
        while not answer.done() and not self._lost.done():
            if waited == seconds:
                raise SilentError(self._lose(f"it did not answer for {seconds} seconds"))
            await asyncio.wait([answer, self._lost], timeout=seconds and 1, return_when=asyncio.FIRST_COMPLETED)
            waited += 1
        if not answer.done():
            raise ReplicaLostError(self._lost.result())
        try:
            return answer.result()
        except RayTaskError:
            raise
        except RayError as error:
            raise ReplicaLostError(self._lose(_cause(error))) from None

    def _lose(self, cause: str) -> str:
        if not self._lost.done():
            self._lost.set_result(f"The worker on {self.node.name} was lost ({cause}).")
        return self._lost.result()

    def _explained(self, error: RayTaskError) -> Exception:
        """The worker's error with its node's name, and with the run's copy of a log in place of the node's."""
        cause = error.cause
        text = f"On {self.node.name}: {cause}"
        for name, copy in self._log_copies.items():
            text = text.replace(name, str(copy))
        for kind in (InputError, ModelError, EngineError, RunStoppedError):
            if isinstance(cause, kind):
                return kind(text)
        return RunStoppedError(text) if isinstance(cause, OSError | StudysealError) else error


def _cause(error: RayError) -> str:
    if "low on memory" in str(error):
        return "Ray ended it, since the node was low on memory"
    return f"Ray reports {type(error).__name__}"


@functools.cache
def _actors() -> Any:
    ray.cloudpickle.register_pickle_by_value(actor)  # type: ignore[no-untyped-call]
    return ray.remote(actor.Actor)


class RayBackend:
    """Runs replicas on a cluster's nodes.

    Before episodes begin, each node gets a scout: a worker that takes no CPU or GPU, and only checks and downloads.
    """

    def __init__(
        self, list_nodes: Callable[[], list[Node]], state: RunState, models: Mapping[str, Model], stack: AsyncExitStack
    ) -> None:
        self._scouting = stack.push_async_exit(AsyncExitStack())
        self._state, self._models, self._logs = state, models, state.journal.folder / LOGS
        self._nodes = Nodes(list_nodes, state.allocator)
        self._scouts: dict[Node, Link | None] = {}
        self._needs: dict[str, ReplicaNeed] = {}
        self._assignments: dict[str, Assignment] = {}
        # A node fetches and digests a model once, however many of its replicas run there.
        self._launches: dict[tuple[str, Node], Launch] = {}
        self._fetching: defaultdict[tuple[str, Node], asyncio.Lock] = defaultdict(asyncio.Lock)

    async def check(self, label: str) -> None:
        pinned = self._state.journal.plan.header.plugins or ()
        need = self._needs[label] = need_of(label, self._models[label], self._nodes.alive)
        assignment = self._assignments[label] = Assignment.of(label, self._models[label], pinned)
        scouts = await self._scouts_at(need.shares(self._nodes.alive))
        await self._unless_lost(scout.call(Worker.check, assignment) for scout in scouts)

    async def prepare(self, labels: Sequence[str]) -> None:
        """Fetches on the nodes that a model would get in an empty cluster. Others fetch when a replica comes."""
        for label in labels:
            if self._models[label].is_launched:
                need = self._needs[label]
                scouts = await self._scouts_at(need.shares(self._nodes.alive)[: need.replicas])
                # The plan is read once for all the nodes.
                for batch in self._requests(label):
                    await self._unless_lost(scout.call(Worker.spool, batch) for scout in scouts)
                await self._unless_lost(self._fetch(label, scout) for scout in scouts)
        await self._scouting.aclose()

    def replica_count(self, label: str) -> int:
        return self._needs[label].replicas

    @asynccontextmanager
    async def replica(self, label: str, number: int | None) -> AsyncIterator["RemoteReplica"]:
        model, name = self._models[label], replica_name(label, number)
        # A program that does inference may use a server that the driver attaches to.
        on_driver = demand_of(model, self._models.values()).whole if model.inference else frozenset()
        for tries in itertools.count():
            async with self._nodes.hold(self._needs[label], on_driver) as held, AsyncExitStack() as stack:
                share = held.place
                try:
                    if link := await self._start_worker(stack, name, share, START_SECONDS * 2**tries):
                        launch = await self._launch_on(link, label) if model.is_launched else None
                        await link.call(Worker.assign, self._assignments[label], number, launch, share.cores)
                        yield RemoteReplica(link, name, number)
                        return
                except ReplicaLostError:
                    self._nodes.troubles[share.node.id] += 1
                    raise
                self._nodes.troubles[share.node.id] += 1

    async def _start_worker(self, stack: AsyncExitStack, name: str, share: NodeShare, seconds: int) -> Link | None:
        """The link to a new worker, or None if the node is busy or gone. Ray takes a while to notice the latter."""
        try:
            link = await stack.enter_async_context(Link(share, self._logs, self._state.say).started(seconds))
        except ReplicaLostError as error:
            await self._nodes.refresh()
            if share.node in self._nodes.alive:
                if not isinstance(error, WorkerNotStartedError):
                    raise
                self._state.say(f"{name}: {error} Another job may hold its CPUs or GPUs. Trying again.")
            return None
        self._state.say(f"{name} is on {share.node.name}")
        return link

    async def _launch_on(self, link: Link, label: str) -> Launch:
        async with self._fetching[label, link.node]:
            if (label, link.node) not in self._launches:
                await link.call(Worker.check, self._assignments[label])
                for batch in self._requests(label):
                    await link.call(Worker.spool, batch)
                await self._fetch(label, link)
        return self._launches[label, link.node]

    async def _fetch(self, label: str, link: Link) -> None:
        self._launches[label, link.node] = await link.call(Worker.prepare, self._assignments[label])

    def _requests(self, label: str) -> Iterable[list[Json]]:
        return batches(LargestRequests(self._state.journal.plan.episodes.of_model(label)))

    async def _scouts_at(self, shares: Sequence[NodeShare]) -> list[Link]:
        nodes = list(dict.fromkeys(share.node for share in shares))
        await self._state.run_together(self._start_scout(node) for node in nodes if node not in self._scouts)
        return [scout for node in nodes if (scout := self._scouts[node])]

    async def _start_scout(self, node: Node) -> None:
        self._scouts[node] = None
        say = self._state.say
        link = Link(NodeShare(node), self._logs, lambda text: say(f"On {node.name}: {text}"))
        try:
            self._scouts[node] = await self._scouting.enter_async_context(link.started(SCOUT_SECONDS))
        except ReplicaLostError as error:
            say(f"{error} That node is checked when a replica comes to it.")

    async def _unless_lost(self, calls: Iterable[Awaitable[None]]) -> None:
        """Makes calls to scouts side by side. A lost scout's work is left to the first replica on its node."""

        async def unless_lost(call: Awaitable[None]) -> None:
            with suppress(ReplicaLostError):
                await call

        await self._state.run_together(map(unless_lost, calls))


@dataclass
class RemoteReplica:
    """A `Replica` that forwards to the `LocalReplica` of a worker."""

    link: Link
    name: str
    number: int | None

    @asynccontextmanager
    async def booted(self, workload: Workload, rule: RetryRule) -> AsyncIterator["RemoteServer"]:
        boot, refusal = await self.link.call(Worker.boot, workload, rule)
        await self.link.fetch_news()
        try:
            yield RemoteServer(self.link, boot, refusal or self._unfit_node(boot, workload))
        except EngineError as error:
            # After any other failure, the engine ends with its worker.
            await self.link.call(Worker.end_boot, error)
            raise
        await self.link.call(Worker.end_boot, None)

    async def collect_across_boots(self, episode: Episode, keep: Keep) -> Collected:
        collected: Collected = await self.link.attempt(keep, Worker.collect_across_boots, episode)
        return collected

    def _unfit_node(self, boot: Boot, workload: Workload) -> str | None:
        """Why this node may not be one of several replicas: it would abstain at once, and so take most episodes."""
        for episode in workload.examples.values() if self.number else ():
            if lacked := KINDS[episode.kind].machine_lacks(boot):
                return f"{self.name} has no {lacked} on {self.link.node.name}. Fix that, or take it out of the cluster."
        return None


@dataclass
class RemoteServer:
    """A `BootedServer` that forwards to the `LocalServer` of a worker."""

    link: Link
    boot: Boot
    refusal: str | None
    has_outage: bool = False
    _observation: Observation | None = None
    _observation_expires: float = 0.0

    def slot(self, *, alone: bool) -> AbstractAsyncContextManager[None]:
        """Waits for nothing. The worker waits within `collect`, since only it sees the server's rate limit."""
        return nullcontext()

    async def ready(self, *, alone: bool) -> Observation | None:
        """Asks the worker only once its observation has expired, since a call costs as much as a short episode."""
        if alone or time.monotonic() >= self._observation_expires:
            self._observation = await self.link.call(Worker.ready, alone)
        return self._observation

    async def collect(self, job: Job, before: Observation, keep: Keep, earlier: Collected | None) -> Collected:
        result: AttemptResult = await self.link.attempt(keep, Worker.collect, job[0], job[1:], before, earlier)
        self.has_outage, self._observation_expires = result.has_outage, time.monotonic() + result.observation_seconds
        return result.collected
