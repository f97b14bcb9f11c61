"""A Ray cluster, as the site of a run. Servers that a study attaches to are left to the driver."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from studyseal.adapters.contract import Model, Say
from studyseal.adapters.wire import Json
from studyseal.harness.cluster import connection
from studyseal.harness.cluster.assignment import Assignment
from studyseal.harness.cluster.launches import Launches, unless_lost
from studyseal.harness.cluster.link import Link
from studyseal.harness.cluster.seats import Need, Node, Seat, Seats, need_of
from studyseal.harness.cluster.station import RemoteStation
from studyseal.harness.cluster.worker import Worker
from studyseal.harness.evidence.folder import LOGS, RunFolder
from studyseal.harness.runner.backend import Backend, Replica, ReplicaLostError
from studyseal.harness.study.models import travels

SCOUT_SECONDS = 60


@asynccontextmanager
async def on_cluster(here: Backend, folder: RunFolder, say: Say) -> AsyncIterator[Backend]:
    async with AsyncExitStack() as scouting:
        yield Cluster(here, folder / LOGS, say, scouting)


class Cluster:
    """Until episodes begin, each node has a scout: a worker that takes no CPU or GPU, and checks and fetches."""

    def __init__(self, here: Backend, logs: Path, say: Say, scouting: AsyncExitStack) -> None:
        self._here, self._logs, self._say, self._scouting = here, logs, say, scouting
        self._seats = Seats(connection.nodes)
        self._scouts: dict[Node, Link | None] = {}
        self._needs: dict[str, Need] = {}
        self._launches: dict[str, Launches] = {}

    async def check(self, label: str, model: Model) -> None:
        if not travels(model):
            return await self._here.check(label, model)
        need = self._needs[label] = need_of(label, model, self._seats.nodes)
        scouts, assignment = await self._scouts_at(need.seats(self._seats.nodes)), Assignment.of(label, model)
        return await unless_lost(scout.call(Worker.check, assignment) for scout in scouts)

    async def prepare(self, label: str, model: Model, requests: Iterable[Json]) -> None:
        """Only on the nodes that it would have in an empty cluster. Any other fetches when a replica comes to it."""
        if not travels(model):
            await self._here.prepare(label, model, requests)
        elif model.is_launched:
            need, self._launches[label] = self._needs[label], Launches(Assignment.of(label, model), requests)
            await self._launches[label].ahead(await self._scouts_at(need.seats(self._seats.nodes)[: need.replicas]))

    @asynccontextmanager
    async def stations(self, label: str, model: Model) -> AsyncIterator[Sequence[Replica]]:
        """Each replica waits for its own seat, so a model starts wherever the one before it has finished."""
        if not travels(model):
            async with self._here.stations(label, model) as stations:
                yield stations
            return
        need, assignment, launches = self._needs[label], Assignment.of(label, model), self._launches.get(label)
        numbers = range(1, need.replicas + 1) if need.replicas > 1 else [None]
        # A program that does inference may use a server that the driver attaches to.
        async with self._here.stations(label, replace(model, replicas=1)) if model.inference else nullcontext():
            yield [RemoteStation(assignment, need, launches, self._seats, self._logs, self._say, n) for n in numbers]

    async def prepared(self) -> None:
        await self._scouting.aclose()

    async def _scouts_at(self, seats: Sequence[Seat]) -> list[Link]:
        nodes = list(dict.fromkeys(seat.node for seat in seats))
        await unless_lost(self._send_scout(node) for node in nodes if node not in self._scouts)
        return [scout for node in nodes if (scout := self._scouts[node])]

    async def _send_scout(self, node: Node) -> None:
        self._scouts[node] = None
        link = Link(Seat("", node), self._logs, lambda text: self._say(f"On {node.name}: {text}"))
        try:
            self._scouts[node] = await self._scouting.enter_async_context(link.started(SCOUT_SECONDS))
        except ReplicaLostError as error:
            self._say(f"{error} That node is checked when a replica comes to it.")
