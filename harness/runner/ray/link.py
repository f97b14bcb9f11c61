"""The driver's end of one worker: calls to it, its notices and logs, and the decision that it is lost."""

import asyncio
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from studyseal.adapters.contract import Say
from studyseal.adapters.errors import EngineError, ModelError, StudysealError
from studyseal.harness import release
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.plugins.kind import Keep
from studyseal.harness.runner.backend import ReplicaLostError
from studyseal.harness.runner.local import new_log
from studyseal.harness.runner.ray import actor
from studyseal.harness.runner.ray.cluster import NodeShare
from studyseal.harness.runner.ray.worker import News, Part, Worker

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
NEWS_SECONDS = 0.5
SILENCE_SECONDS = 60
# An engine gets 10 seconds to end before it is killed.
STOP_SECONDS = 15
# Ray's default of 1,000 would let as many attempts keep the worker from saying that it is alive.
MOST_CALLS = 10**6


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
