"""A booted server on this side of any network of workers, with the checks that come before each attempt."""

import time
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager

from studyseal.adapters.contract import Server
from studyseal.adapters.wire import Exchange, Observation
from studyseal.harness.episodes.kind import Collected, Keep, Setting
from studyseal.harness.episodes.registry import KINDS
from studyseal.harness.evidence.plan import Episode, RetryRule
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.observe import observe_idle
from studyseal.harness.runner import retry
from studyseal.harness.runner.pace import Pace, Paced
from studyseal.harness.verifiers.proof import isolation

# Episodes that share a server share a look at it, which costs it more than a short request does.
LOOK_SECONDS = 1.0


class LocalPost:
    def __init__(self, server: Server, boot: Boot, pace: Pace, rule: RetryRule, refusal: str | None = None) -> None:
        self.boot, self.refusal = boot, refusal
        self._pace, self._rule = pace, rule
        self._server = Paced(server, pace)
        self._seen, self._restarted, self._look_again = boot.after, False, 0.0

    @property
    def is_out(self) -> bool:
        return self._server.is_out

    @property
    def seconds_to_look(self) -> float:
        """For how long the last look still serves an episode that shares the server."""
        return self._look_again - time.monotonic()

    def slot(self, *, alone: bool) -> AbstractAsyncContextManager[None]:
        return self._pace.slot(alone=alone)

    async def ready(self, *, alone: bool) -> Observation | None:
        if not self._restarted and (alone or time.monotonic() >= self._look_again):
            self._look_again = time.monotonic() + LOOK_SECONDS
            # A dead engine raises here, so that the episodes that remain stay unrun instead of becoming errors.
            await self._server.check()
            earlier = self._seen
            self._seen = await (observe_idle(self._server) if alone else self._server.observe())
            self._restarted |= isolation.restarted(earlier, self._seen)
        return None if self._restarted else self._seen

    async def collect(self, episode: Episode, before: Observation, keep: Keep, earlier: Collected | None) -> Collected:
        setting = Setting(self._server, self.boot, before, keep, earlier, self._retried)
        collected = await KINDS[episode.kind].collect(setting, episode)
        if any(exchange.fault or exchange.status not in (None, 200) for exchange in collected.exchanges):
            self._look_again = 0
        return collected

    async def _retried(self, send: Callable[[], Awaitable[Exchange]]) -> Exchange:
        def again(exchange: Exchange) -> bool:
            return (reason := retry.failure(exchange)) is not None and self._rule.retries(reason)

        last: Exchange = await retry.retrying(again, lambda tries: tries >= self._rule.attempts or self.is_out)(send)
        return last
