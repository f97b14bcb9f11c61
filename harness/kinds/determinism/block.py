"""The `determinism` block of a study: its keys, and the tasks that they give."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.wire import Json, State
from studyseal.harness.plugins.kind import Task
from studyseal.harness.study.files import PROMPTS
from studyseal.harness.study.items import DataBlock, Item
from studyseal.harness.verifiers.determinism.design import (
    MOST_BOOTS,
    MOST_REQUESTS,
    Contrast,
    Design,
)

SWEEP = (0.25, 0.5, 0.75)
# The contrasts, and the kinds of warm, that each key means anything for.
USED_BY = {
    "warm": ("cache",),
    "sequence": ("warm: repeat",),
    "hits": ("warm: prefix", "warm: sweep"),
    "follow_up": ("warm: turn",),
    "chains": ("cache", "load", "boot"),
    "batch": ("load", "repeat"),
    "state": ("load", "repeat"),
    "repeats": ("repeat",),
}
COMPARES = {
    "load": ("alone/alone", "batched/batched", "alone/batched"),
    "boot": ("same boot", "other boot", "first/cold"),
    "repeat": ("repeat/repeat",),
}


class DeterminismBlock(DataBlock):
    prompts: str = str(PROMPTS)
    max_tokens: int = Field(128, ge=1)
    # A margin needs the two likeliest tokens, and vLLM allows 20.
    top_logprobs: int = Field(2, ge=2, le=20)
    endpoint: Literal["chat", "completions"] = "chat"
    contrast: Contrast = "cache"
    warm: Literal["repeat", "prefix", "turn", "sweep"] = "repeat"
    sequence: tuple[State, ...] = Field(("cold", "warm"), min_length=1)
    hits: tuple[Annotated[float, Field(ge=0.01, le=0.99)], ...] | None = Field(None, min_length=1)
    follow_up: str = Field("Go on.", pattern=r"\S")
    chains: int = Field(2, ge=1, le=10_000)
    batch: int | None = Field(None, ge=1, le=1024)
    state: State | None = None
    repeats: int = Field(10, ge=2, le=10_000)

    @model_validator(mode="after")
    def _fits_its_contrast(self) -> Self:
        ours = {self.contrast, *[f"warm: {self.warm}"] * (self.contrast == "cache")}
        for key in (key for key in USED_BY if key in self.model_fields_set and not ours & set(USED_BY[key])):
            users = " or ".join(f"`{user}`" if ":" in user else f"`contrast: {user}`" for user in USED_BY[key])
            raise ValueError(f"`{key}` is for {users}. Remove it, or set that")
        if self.contrast == "cache" and len(self.sequence) * self.chains < 2:
            raise ValueError("one request has nothing to be compared with. Lengthen `sequence`, or raise `chains`")
        if self.contrast in ("load", "boot") and self.chains < 2:
            raise ValueError("each arm needs a repeat as its control. Set `chains` to 2 or more")
        if self.contrast == "load" and self.batch == 1:
            raise ValueError("a batch of 1 is a request alone. Raise `batch`")
        if self.contrast == "repeat" and (self.batch or 1) > self.repeats:
            raise ValueError("`batch` is more than `repeats`, so it could never fill. Lower it")
        return self

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if self.contrast == "boot" and self.chains > MOST_BOOTS:
            raise ValueError(f"each chain starts the engine again, and the limit is {MOST_BOOTS}. Lower `chains`")
        if self.contrast != "repeat" and self.chains * (2 * len(self.sequence) + self._batch) > MOST_REQUESTS:
            raise ValueError(f"an episode may make up to {MOST_REQUESTS:,} requests. Lower `chains`")
        if self.hits and len({f"{hit:g}" for hit in self.hits}) < len(self.hits):
            raise ValueError("`hits` names each share once")
        return self

    @property
    def source(self) -> str:
        return self.prompts

    @property
    def reads_answers(self) -> bool:
        return bool(self.answer or self.expected)

    @property
    def _batch(self) -> int:
        return self.batch or (8 if self.contrast == "load" else 1)

    def cannot_run_on(self, model: Model) -> str | None:
        if self.contrast == "boot" and not model.is_launched:
            return "`contrast: boot` restarts the engine, so Studyseal must launch it"
        if self.contrast == "load" and not ADAPTERS[model.adapter].has_counters:
            return (
                "`contrast: load` needs the counters of vLLM or llama.cpp to prove what ran together. "
                "`contrast: repeat` with a `batch` runs anywhere"
            )
        if self.endpoint == "completions" and not ADAPTERS[model.adapter].has_completions:
            return f"the {model.adapter} adapter has no `endpoint: completions`. Use the openai adapter, or an engine's"
        return None

    def tasks(self, folder: Path) -> Iterator[Task]:
        keys = ("id", "prompt", "messages", *["expected"] * self.reads_answers)
        settings: Json = {"max_tokens": self.max_tokens, "logprobs": True, "top_logprobs": self.top_logprobs}
        settings |= {"endpoint": self.endpoint} if self.endpoint != "chat" else {}
        hits = {"prefix": self.hits or (0.75,), "sweep": self.hits or SWEEP}.get(self.warm, (None,))
        designs = [self._design(hit).model_dump(mode="json") for hit in hits]
        for item in itertools.islice(self.items(self.prompts, folder, keys), self.first):
            request, expected = {"messages": item.messages(), **settings}, self._expected(item)
            for design, sample in itertools.product(designs, range(self.samples)):
                yield Task(item.id, request, design | {"expected": expected, "sample": sample + 1}, item.id, sample)

    def _design(self, hit: float | None) -> Design:
        # A next turn needs the first turn's reply, which its primer gets.
        sequence: tuple[State, ...] = ("warm", "cold") if self.warm == "turn" else self.sequence
        colds, warms = (self.chains * sequence.count(state) for state in ("cold", "warm"))
        cache = {"cold/cold": colds > 1, "warm/warm": warms > 1, "cold/warm": colds and warms}
        return Design(
            contrast=self.contrast,
            title=self._title(hit),
            compares=COMPARES.get(self.contrast) or tuple(name for name, occurs in cache.items() if occurs),
            sequence=sequence if self.contrast == "cache" else (),
            chains=self.repeats if self.contrast == "repeat" else self.chains,
            warm="prefix" if self.warm == "sweep" else self.warm,
            hit=hit,
            follow_up=self.follow_up if self.warm == "turn" else None,
            state=self.state or ("cold" if self.contrast == "load" else None),
            batch=self._batch,
            sample=1,
            answer=self.answer,
            expected=None,
        )

    def _title(self, hit: float | None) -> str:
        parts = (
            f"repeat {self.repeats}" if self.contrast == "repeat" else self.contrast,
            f"prefix {hit:g}" if hit else "next turn" * (self.warm == "turn"),
            f"batch {self._batch}" * (self._batch > 1),
            self.state,
            "completions" * (self.endpoint == "completions"),
        )
        return ", ".join(filter(None, parts))

    def _expected(self, item: Item) -> str | None:
        """A file without expected answers still shows whether the answer changed."""
        if not self.reads_answers or "expected" not in item.fields:
            return None
        return self.expected_of(item)

    def tables(self) -> tuple[str, ...]:
        paired = self.contrast != "repeat"
        return (
            *("determinism", *["effects"] * paired, "survival", "forks", "agreement"),
            *(*["answers"] * (self.reads_answers and paired), "determinism_outcomes"),
        )
