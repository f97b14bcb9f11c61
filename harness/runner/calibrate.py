"""Sends the requests that show how a server's prefix cache behaves. They are judged in proof/."""

import secrets

from studyseal.adapters import wire
from studyseal.adapters.contract import Server
from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.harness.verifiers.proof.calibration import Uncalibrated, assess, mostly_cached

# Longer probes are tried until one hits. The last is more than twice a hybrid model's block.
PROBE_WORDS = (160, 640, 3584)
# Each is clear of a provider's minimum: 512, 1,024, 2,048 or 4,096 tokens.
HOSTED_PROBE_WORDS = (160, 768, 1536, 3072, 5120)
# A provider may write its cache on the first warm request, or hit only on the third.
HOSTED_REPEATS = 3


class Prober:
    """A long probe begins with `opening`, and each word after that is one token in any common vocabulary."""

    def __init__(self, server: Server, request: Json, repeats: int = 1, opening: str = "a") -> None:
        self.exchanges: list[Exchange] = []
        self._server, self._repeats, self._opening = server, repeats, opening
        self._request = {key: value for key, value in request.items() if key != "min_tokens"}
        self._salt = ""

    async def send(self, words: int, intent: str) -> Reply | None:
        if intent != "warm":
            self._salt = secrets.token_hex(16)
        text = "a" if intent == "warm-up" else self._opening + " a" * (words - 1)
        request = self._request | {"messages": [{"role": "user", "content": text}]}
        exchange = await self._server.chat(request, "warm" if intent == "warm" else "cold", self._salt, intent)
        self.exchanges.append(exchange)
        reply = wire.read(exchange)
        return reply if isinstance(reply, Reply) else None

    async def repeat(self, words: int) -> Reply | None:
        reply = await self.send(words, "cold")
        for _ in range(self._repeats):
            reply = reply and await self.send(words, "warm")
            if reply is None or mostly_cached(reply):
                break
        return reply

    async def measure(self, words: int) -> bool:
        """Whether a probe of this length hits. If so, the steps in which hits come are measured too."""
        reply = await self.repeat(words)
        if reply is None or not mostly_cached(reply):
            return False
        # A prompt exactly as long as that hit falls one block short of it, and one token more regains it.
        edge = max(words - ((reply.prompt_tokens or 0) - (reply.cached_tokens or 0)), 1)
        if await self.repeat(edge) and await self.repeat(edge + 1):
            await self.send(edge + 1, "cold")
        return True

    def has_failed(self) -> bool:
        """No hit so far is not yet a failure, since the next probe is longer."""
        result = assess(self.exchanges)
        return isinstance(result, Uncalibrated) and result.reason != "no_hit"


async def calibrate(server: Server, request: Json, *, off: bool) -> tuple[Exchange, ...]:
    """`request` is one of the plan's, so that settings which a server refuses fail here.

    A cache that should be `off` is shown a probe that is longer than any usual block.
    """
    prober = Prober(server, request | {"max_tokens": 2})
    # The first request since boot can differ from all later ones, so no episode gets it.
    warm_up = await prober.send(1, "warm-up")
    room = (server.reported.get("context") or 4096) - ((warm_up and warm_up.prompt_tokens) or 0) - 16
    for words in sorted({max(min(words, room), 1) for words in (PROBE_WORDS[1:2] if off else PROBE_WORDS)}):
        if prober.has_failed() or await prober.measure(words):
            break
    return tuple(prober.exchanges)


async def calibrate_hosted(server: Server, request: Json, longest_prompt: int) -> tuple[Exchange, ...]:
    """Probes cost money, so they stop at the first that is longer than any prompt of the study."""
    prober = Prober(server, request, HOSTED_REPEATS, "Reply with OK, and ignore the rest:")
    await prober.send(1, "warm-up")
    for words in HOSTED_PROBE_WORDS:
        failed = not isinstance(wire.read(prober.exchanges[-1]), Reply)
        if failed or await prober.measure(words) or words >= longest_prompt:
            break
    return tuple(prober.exchanges)
