"""A booted server on this side of any network of workers, with the checks that come before each attempt."""

import time

from studyseal.adapters.contract import Server
from studyseal.adapters.wire import Observation
from studyseal.harness.episodes.kind import Collected, Setting
from studyseal.harness.episodes.registry import KINDS
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.observe import observe_idle
from studyseal.harness.runner.pace import Pace, Paced
from studyseal.harness.verifiers.proof import isolation

# Episodes that share a server share a look at it, which costs it more than a short request does.
LOOK_SECONDS = 1.0


class LocalPost:
    def __init__(self, server: Server, boot: Boot, pace: Pace, refusal: str | None = None) -> None:
        self.boot, self.pace, self.refusal = boot, pace, refusal
        self._server = Paced(server, pace)
        self._seen, self._restarted, self._look_again = boot.after, False, 0.0

    @property
    def is_out(self) -> bool:
        return self._server.is_out

    @property
    def seconds_to_look(self) -> float:
        """For how long the last look still serves an episode that shares the server."""
        return self._look_again - time.monotonic()

    async def ready(self, *, alone: bool) -> Observation | None:
        if not self._restarted and (alone or time.monotonic() >= self._look_again):
            self._look_again = time.monotonic() + LOOK_SECONDS
            # A dead engine raises here, so that the episodes that remain stay unrun instead of becoming errors.
            await self._server.check()
            earlier = self._seen
            self._seen = await (observe_idle(self._server) if alone else self._server.observe())
            self._restarted |= isolation.restarted(earlier, self._seen)
        return None if self._restarted else self._seen

    async def collect(self, episode: Episode, before: Observation) -> Collected:
        collected = await KINDS[episode.kind].collect(Setting(self._server, self.boot, before), episode)
        if any(exchange.fault or exchange.status not in (None, 200) for exchange in collected.exchanges):
            self._look_again = 0
        return collected
