"""A run's hosted models. They take each task in turn from one queue, so that a run is balanced wherever it stops."""

from collections.abc import Iterator, Mapping
from contextlib import AsyncExitStack

from studyseal.adapters import serve
from studyseal.adapters.contract import Model
from studyseal.adapters.hosted.providers import is_shared
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.runner.attempts import Attempts
from studyseal.harness.runner.devices import Devices, server_of
from studyseal.harness.runner.hosted_boot import boot_hosted
from studyseal.harness.runner.pace import Pace
from studyseal.harness.runner.post import LocalPost
from studyseal.harness.runner.state import RunState, side_by_side
from studyseal.harness.runner.workload import Workload


class HostedModels:
    def __init__(self, state: RunState, models: Mapping[str, Model]) -> None:
        self._state, self._models = state, models
        self._concurrency = max((model.concurrency for model in models.values()), default=0)
        self._attempts: dict[str, Attempts] = {}

    async def boot(self, stack: AsyncExitStack, workloads: Mapping[str, Workload]) -> None:
        state, paces = self._state, dict[str | None, Pace]()
        for label, model in self._models.items():
            state.say(f"Calling {label}")
            server, asked = await stack.enter_async_context(serve.hosted(model))
            place = server_of(model) or model.base_url or model.provider
            pace = paces.setdefault(place, Pace(self._concurrency, state.say))
            cited = await boot_hosted(state, label, server, asked, pace, workloads[label])
            post = LocalPost(server, state.journal.ledger.boots[cited], pace, state.journal.plan.header.retry)
            self._attempts[label] = Attempts(state, post, cited, None, shared=is_shared(model))

    async def work(self, devices: Devices) -> None:
        queue = self._in_turn()

        async def worker() -> None:
            for episode in queue:
                await self._attempts[episode.model].settle(episode)

        async with devices.held(filter(None, map(server_of, self._models.values()))):
            self._state.progress()
            await side_by_side(self._state, (worker() for _ in range(max(self._concurrency, len(self._models)))))

    def _in_turn(self) -> Iterator[Episode]:
        journal = self._state.journal
        for round_ in zip(*map(journal.plan.episodes.of_model, self._models), strict=True):
            yield from (episode for episode in round_ if episode.episode_id not in journal.ledger.records)
