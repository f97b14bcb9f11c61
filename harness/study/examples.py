"""Few-shot examples: which solved rows go before a prompt, and how they are written into it.

The draw depends only on the examples' own rows, so a prompt's request stays the same when more prompts are added.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import as_one_text
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.plugins.kind import Strict
from studyseal.harness.study.items import Template

MOST_EXAMPLES = 1000
Count = Annotated[int, Field(ge=0, le=MOST_EXAMPLES)]


class Examples(Strict):
    """Solved rows that go before each prompt."""

    file: str | None = Field(None, description="Their data file. Without one, they are the block's own first rows.")
    count: Count | None = Field(None, description="How many to draw. Without it, every row of `file` is used.")
    seed: int = Field(0, ge=0, description="Decides which are drawn, and their order.")
    same_family: bool = Field(False, description="Give each prompt only examples of its own family.")
    reply: Template | None = Field(None, description="A template for an example's reply. By default it is `expected`.")

    @model_validator(mode="after")
    def _says_which(self) -> Self:
        if self.file is None and self.count is None:
            raise ValueError("write a `count`, a `file`, or both")
        return self


def _spelt_out(given: object) -> object:
    if isinstance(given, list | tuple):
        raise ValueError("write a number, the name of a data file that holds them, or {file: NAME, count: N}")
    if isinstance(given, str | int):
        return {"count" if str(given).lstrip("-").isdigit() else "file": given}
    return given


ExamplesKey = Annotated[Examples, BeforeValidator(_spelt_out, json_schema_input_type=Count | str | Examples)]


@dataclass(frozen=True)
class Example:
    """A solved row. Two rows that ask the same have the same `question`, which is a digest."""

    question: str
    family: str | None
    messages: Sequence[Json]
    reply: str


class Pool:
    """The examples that a block draws from: for each family one more than it needs, as a prompt may be among them.

    `source` names their file. From the block's `own` file only the first rows are taken, since those stay as it grows.
    """

    def __init__(self, keys: Examples, rows: Iterable[Example], source: str, *, own: bool) -> None:
        self._keys, self._source = keys, source
        self._ranked: defaultdict[str | None, list[tuple[str, Example]]] = defaultdict(list)
        room = MOST_EXAMPLES if keys.count is None else keys.count + 1
        for example in rows:
            kept = self._ranked[example.family if keys.same_family else None]
            if any(other.question == example.question for _, other in kept):
                continue
            if keys.count is None and len(kept) == room:
                raise InputError(f"{source} has over {room:,} examples. Draw some, as in {{file: NAME, count: 5}}.")
            if not (own and len(kept) == room):
                rank = "" if keys.count is None else sha256(canonical([keys.seed, example.question]))
                bisect.insort(kept, (rank, example), key=lambda each: each[0])
                del kept[room:]
            elif not keys.same_family:
                break

    def drawn(self, question: str, family: str | None) -> list[Example]:
        """The examples for one prompt, which is never among them."""
        count, ranked = self._keys.count, self._ranked[family if self._keys.same_family else None]
        others = [example for _, example in ranked if example.question != question][:count]
        if len(others) < (count or 1):
            of_family = f" of the family {family}" * self._keys.same_family
            raise InputError(
                f"{self._source} has {len(others)} examples{of_family} besides the prompt itself, and `examples` needs "
                f"{count or 1}. Add rows, or ask for fewer."
            )
        return others


def with_examples(messages: list[Json], examples: Sequence[Example], *, as_text: bool) -> list[Json]:
    """The prompt after its examples, as earlier turns of the chat or `as_text`. A system message stays first."""
    system = [message for message in messages[:1] if message["role"] == "system"]
    turns: list[Json] = []
    for example in examples:
        turns += [message for message in example.messages if message["role"] != "system"]
        space = " " * (as_text and not turns[-1]["content"][-1].isspace())
        turns.append({"role": "assistant", "content": space + example.reply})
    turns += messages[len(system) :]
    return [*system, *([{"role": "user", "content": as_one_text(turns)}] if as_text else turns)]
