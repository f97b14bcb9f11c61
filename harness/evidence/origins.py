"""How receipts refer to the earlier runs that `--reuse` took episodes from."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from studyseal.adapters.wire import Stored
from studyseal.adapters.wire.stored import when_set

Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
Reason = Literal[
    "not_planned", "other_model", "other_settings", "withheld_values", "other_engine", "never_ran", "already_taken"
]


class Origin(Stored):
    """Where a copied receipt comes from: the seal of the run that it was taken from, and its hash as first written.

    A copy keeps its time and its evidence. Its place in the chain, the hashes that it cites and its episode's names and
    answers are those of the run that holds it. An attempt is `mended` if those answers are not the ones that it was
    first judged by.
    """

    seal_sha256: Digest
    receipt_sha256: Digest
    mended: Literal[True] | None = when_set()


class LeftBehind(Stored):
    """How many `episodes` of a named run, with this status there, were not taken for this reason."""

    reason: Reason
    differs_in: tuple[str, ...]
    status: str
    episodes: PositiveInt


class NamedRun(Stored):
    """A sealed run that `--reuse` named. `name` is its study's. Of those `taken`, the `mended` have new answers."""

    name: str
    seal_sha256: Digest
    plan_sha256: Digest
    taken: NonNegativeInt
    mended: NonNegativeInt
    left: tuple[LeftBehind, ...]

    @property
    def left_count(self) -> int:
        return sum(each.episodes for each in self.left)
