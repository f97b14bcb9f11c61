"""The values that adapters hand over to be kept in a receipt."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Json = dict[str, Any]
State = Literal["cold", "warm"]
# The label and the adapter under which claims that need no model run.
NO_MODEL = "none"


def when_set() -> Any:
    """A field that most values lack. It is stored only where it is not None."""
    return Field(None, exclude_if=lambda value: value is None)


class Stored(BaseModel):
    """A value that is kept in a run folder."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Exchange(Stored):
    """One request and its reply. A reply that is not UTF-8 is in `response_base64`; with neither, `fault` says why.

    `sdk` built the request. `rendering` is its reading of a reply whose format no parser here knows.
    With the fault `not_sent` it built none, and `response` is its reason. `unload` was sent first, to empty a cache.
    A program's stdout is the `response`, beside its `exit_code` and `stderr`.

    Of an error, `response` holds only what classifies it. `unsealed` has the whole text of such a field, by the field's
    name. It is never written into a receipt.
    """

    intent: str
    ordinal: int
    path: str
    started: str
    milliseconds: int
    request: str
    status: int | None = None
    headers: dict[str, str] = {}
    response: str | None = None
    response_base64: str | None = None
    fault: str | None = None
    redactions: tuple[str, ...] = ()
    exit_code: int | None = None
    stderr: str | None = None
    sdk: Literal["openai", "litellm"] | None = None
    rendering: str | None = None
    unload: "Exchange | None" = None
    unsealed: dict[Literal["response", "stderr"], str] | None = Field(None, exclude=True, repr=False)

    def __hash__(self) -> int:
        return hash((self.ordinal, self.started))

    def whole(self) -> "Exchange":
        """With the whole text of its error, where that is at hand. This is for the user's eyes, never for a receipt."""
        return (
            self.model_copy(update={str(name): text for name, text in self.unsealed.items()}) if self.unsealed else self
        )


class Observation(Stored):
    """What a server says about itself. None means that it does not say. `in_flight` also counts waiting requests."""

    boot_marker: str | None = None
    in_flight: int | None = None
    counters: dict[str, int] | None = None
    significant_digits: int | None = None
    running: int | None = when_set()


class Price(Stored):
    """US dollars for a million tokens. Cached and newly cached ones cost as much as other input unless it says so."""

    input: float = Field(ge=0, allow_inf_nan=False)
    output: float = Field(ge=0, allow_inf_nan=False)
    cached_input: float | None = Field(None, ge=0, allow_inf_nan=False)
    cache_write: float | None = Field(None, ge=0, allow_inf_nan=False)


class Hosting(Stored):
    """How a hosted model was reached.

    `cold` is `fresh` where a cold request misses the cache and fills it, `uncached` where it neither reads nor writes
    it, and None where there is no control. `left_out` has the reason for each optional field that was refused.
    """

    provider: str
    cold: Literal["fresh", "uncached"] | None
    omits_zero: bool
    left_out: dict[str, str]
    price: Price | None
