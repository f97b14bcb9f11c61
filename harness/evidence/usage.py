"""Token counts: those that a provider reports, and generous estimates for requests that are yet to be sent."""

import json

from studyseal.adapters.wire import Json, Price, Stored

# Estimates use no tokenizer. A token of English has about four bytes, and one of code or another script about three.
BYTES_PER_TOKEN = 3
# What a chat template adds.
TEMPLATE_TOKENS = 32
# A provider describes tool use in a system prompt of its own.
TOOL_TOKENS = 600


class Usage(Stored):
    """The tokens that some requests used. An `unmetered` request is one that got no counts.

    `input_tokens` includes those that were read from the provider's cache, and those that were written to it.
    """

    requests: int = 0
    unmetered: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    written_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: amount + getattr(other, name) for name, amount in vars(self).items()})

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{name: amount - getattr(other, name) for name, amount in vars(self).items()})

    def cost(self, price: Price) -> float:
        """The cost in US dollars. analysis/tables/spend.sql holds the same sum."""
        read = price.input if price.cached_input is None else price.cached_input
        write = price.input if price.cache_write is None else price.cache_write
        fresh = max(self.input_tokens - self.cached_tokens - self.written_tokens, 0)
        cache = self.cached_tokens * read + self.written_tokens * write
        return (fresh * price.input + cache + self.output_tokens * price.output) / 1e6


def estimated_prompt_tokens(request: Json) -> int:
    sent = json.dumps([request["messages"], request.get("tools")], ensure_ascii=False).encode()
    return len(sent) // BYTES_PER_TOKEN + TEMPLATE_TOKENS + (TOOL_TOKENS if "tools" in request else 0)


def estimated_usage(request: Json, times: int) -> Usage:
    """An estimate for sending a request so many `times`, if nothing is cached and every reply reaches max_tokens."""
    return Usage(
        requests=times,
        input_tokens=times * estimated_prompt_tokens(request),
        output_tokens=times * request["max_tokens"],
    )


def probe_estimate(sent: str, max_tokens: int) -> Usage:
    """An estimate for the body of a calibration request, whose prompt has a token for every two characters."""
    input_tokens = len(sent) // 2 + (TOOL_TOKENS if "tools" in sent else 0)
    return Usage(requests=1, input_tokens=input_tokens, output_tokens=max_tokens)
