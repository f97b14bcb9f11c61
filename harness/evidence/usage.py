"""JOINED:
The tokens that some exchanges used, by the provider's own counts.

A generous guess at the tokens that a request will use, made without a tokenizer.
"""

import json

from studyseal.adapters.wire import Json, Price, Stored


class Usage(Stored):
    """`input_tokens` includes the cached and the written ones. An `unmetered` request has no counts."""

    requests: int = 0
    unmetered: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    written_tokens: int = 0
    output_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(**{name: amount + getattr(other, name) for name, amount in vars(self).items()})

    def cost(self, price: Price) -> float:
        """In US dollars. analysis/tables/spend.sql holds the same sum."""
        read = price.input if price.cached_input is None else price.cached_input
        write = price.input if price.cache_write is None else price.cache_write
        fresh = max(self.input_tokens - self.cached_tokens - self.written_tokens, 0)
        cache = self.cached_tokens * read + self.written_tokens * write
        return (fresh * price.input + cache + self.output_tokens * price.output) / 1e6


# English has about four, and code and other scripts about three.
BYTES_PER_TOKEN = 3
TEMPLATE_TOKENS = 32
# A provider describes tool use in a system prompt of its own.
TOOL_TOKENS = 600


def estimated_prompt_tokens(request: Json) -> int:
    sent = json.dumps([request["messages"], request.get("tools")], ensure_ascii=False).encode()
    return len(sent) // BYTES_PER_TOKEN + TEMPLATE_TOKENS + TOOL_TOKENS * ("tools" in request)


def estimated_usage(request: Json, times: int) -> Usage:
    """Nothing is taken to be cached, and every reply to reach max_tokens."""
    return Usage(
        requests=times,
        input_tokens=times * estimated_prompt_tokens(request),
        output_tokens=times * request["max_tokens"],
    )


def probe_estimate(sent: str, max_tokens: int) -> Usage:
    """A calibration prompt has a token for every two characters."""
    return Usage(requests=1, input_tokens=len(sent) // 2 + TOOL_TOKENS * ("tools" in sent), output_tokens=max_tokens)
