"""What a boot's calibration exchanges show about its prefix cache."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Reply
from studyseal.harness.verifiers.reading import read
from studyseal.harness.verifiers.versions import NEWEST, Rules

# Episodes that claim no cache state can run under a boot that failed for one of these.
ABOUT_THE_CACHE = ("count_missing", "no_hit", "cold_hit")


@dataclass(frozen=True)
class Calibration:
    """Hits come in multiples of `granularity`, and never include the last `tail` tokens.

    `template_tokens` is the length of the chat template around a one-token message. A provider may also cache no
    prompt of up to `too_short` tokens, and have no way to force a cold request. One that is `off` never hits.
    """

    granularity: int
    tail: int
    template_tokens: int
    too_short: int = 0
    forces_cold: bool = True
    off: bool = False

    def expected_hit(self, prompt_tokens: int) -> int:
        return 0 if self.off else max(prompt_tokens - self.tail, 0) // self.granularity * self.granularity

    def can_be_warm(self, prompt_tokens: int) -> bool:
        """A hit on the chat template alone is not warm."""
        return prompt_tokens > self.too_short and self.expected_hit(prompt_tokens) > self.template_tokens

    @property
    def shortest_prompt(self) -> int:
        return max((self.template_tokens // self.granularity + 1) * self.granularity + self.tail, self.too_short + 1)


@dataclass(frozen=True)
class Uncalibrated:
    reason: str
    evidence: str


def mostly_cached(reply: Reply) -> bool:
    """Whole blocks cover at least half of any prompt that is longer than one. A fixed hit on a template does not."""
    return bool(reply.cached_tokens) and 2 * (reply.cached_tokens or 0) >= (reply.prompt_tokens or 0)


def assess(exchanges: Sequence[Exchange], rules: Rules = NEWEST, *, off: bool = False) -> Calibration | Uncalibrated:
    """The exchanges are a warm-up, pairs of a cold request and its repeat, and a last cold one."""
    replies = []
    for exchange in exchanges:
        reply = read(exchange, rules)
        if isinstance(reply, wire.Unusable):
            return Uncalibrated("route_error", f"a request failed ({reply.reason}): {(exchange.response or '')[:300]}")
        if reply.cached_tokens is None or reply.prompt_tokens is None:
            return Uncalibrated("count_missing", "replies do not say how many tokens were cached")
        if exchange.intent == "cold" and reply.cached_tokens:
            return Uncalibrated("cold_hit", f"a cold request reported {reply.cached_tokens} cached tokens")
        replies.append(reply)
    if len({reply.id for reply in replies} - {None}) < len(replies):
        return Uncalibrated("replayed_reply", "replies came with a missing or repeated id")
    warm = [reply for exchange, reply in zip(exchanges, replies, strict=True) if exchange.intent == "warm"]
    if off and warm:
        if hit := max(reply.cached_tokens or 0 for reply in warm):
            return Uncalibrated("cache_on", f"prefix caching should be off, but a repeat hit {hit} cached tokens")
        return Calibration(1, 1, (replies[0].prompt_tokens or 1) - 1, off=True)
    first = next((index for index, reply in enumerate(warm) if mostly_cached(reply)), None)
    if first is None or exchanges[-1].intent != "cold":
        longest = max((reply.prompt_tokens or 0 for reply in warm), default=0)
        return Uncalibrated("no_hit", f"a repeated prompt of up to {longest} tokens did not hit the cache")
    return _fit([(reply.prompt_tokens or 0, reply.cached_tokens or 0) for reply in warm[first:]], replies[0])


def _fit(hits: list[tuple[int, int]], warm_up: Reply) -> Calibration | Uncalibrated:
    granularity = math.gcd(*(hit for _, hit in hits))
    tail = max(1, *(length - hit - granularity + 1 for length, hit in hits))
    calibration = Calibration(granularity, tail, (warm_up.prompt_tokens or 1) - 1)
    # Speculative decoding gives up one block, and llama.cpp's checkpoints a few tokens. More than that is a miss.
    if tail > granularity + 8 or any(hit > calibration.expected_hit(length) + tail for length, hit in hits):
        return Uncalibrated("no_hit", f"repeats hit the cache unevenly (prompt and hit lengths: {hits})")
    return calibration
