"""The tokens that some exchanges used, by the provider's own counts."""

from studyseal.adapters.wire import Price, Stored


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
