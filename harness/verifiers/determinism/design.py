"""The requests that a determinism episode makes, step by step.

The collector sends these, and the verifier checks the receipt against them. Every compared step of one episode asks the
same, but for one that has a reply scored as a prompt (`prefill`). Other steps only fill the cache (`prime`),
test it (`witness`) or keep the server busy (`load`).
"""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from pydantic import Field, NonNegativeInt

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Hosting, Json, Observation, Reply, State, Stored, openai
from studyseal.adapters.wire.stored import Queue, when_set
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.verifiers.answers import Parser
from studyseal.harness.verifiers.thinking import well_formed

Contrast = Literal["cache", "load", "boot", "repeat", "prefill"]
# The intents of requests that only set up or test a condition.
UNCOMPARED = ("prime", "witness", "load")
MOST_REQUESTS = 100_000
MOST_BOOTS = 100
LARGEST_BATCH = 1024
# Some of the others in a batch start first, and must outlast the request that is compared by at least this much.
HEAD_START_TOKENS = 32


@dataclass(frozen=True)
class Step:
    """One planned request.

    Steps with the same `salt` number share a cache. `state` is the cache state that is asked for, and `needs_proof`
    says whether the server's count must confirm it. The other requests of a batch have a `place` from 1. Those at odd
    places are already decoding when the compared one arrives, and those at even places arrive with it, so that it meets
    both kinds of batch.
    """

    intent: str
    state: State
    salt: int
    needs_proof: bool = True
    boot: int = 0
    place: int = 0

    @property
    def starts_early(self) -> bool:
        return self.place % 2 == 1

    @property
    def compared(self) -> bool:
        return self.intent not in UNCOMPARED


# Steps that are in flight together, in the order in which they are sent.
Wave = tuple[Step, ...]


class Span(Stored):
    """A server's counters around some requests. For a series of repeats, `boot` says which of the cited ones."""

    before: Observation
    after: Observation | None
    boot: NonNegativeInt = 0


class Observed(Stored):
    """What a determinism receipt holds beside its exchanges.

    A `boot` episode has two spans for each boot: its first request, and the later ones. Any other episode has one. A
    series of repeats that was stopped and resumed cites a boot for each stretch, and an interrupted stretch has no
    span. `running` has, for each batch with a compared request, the most requests that were seen to run at once.

    A fast engine gives the others in a batch a longer `head_start`, in tokens. Where the compared reply is too short
    for a gauge to show, they all start first, and `surrounding` has for each batch how many ran before and after it.

    In lockstep, each step has a span of its own, and one of the `queues`.

    Exchanges are stored as they end, so `steps` gives for each its number among the plan's steps, and that of its boot
    among those cited. In format 1 they are in the plan's order.
    """

    spans: tuple[Span, ...] = ()
    steps: tuple[tuple[NonNegativeInt, NonNegativeInt], ...] | None = None
    running: tuple[int | None, ...] = ()
    head_start: int = Field(HEAD_START_TOKENS, ge=HEAD_START_TOKENS)
    surrounding: tuple[int, ...] = ()
    queues: tuple[Queue, ...] = ()


class Lockstep(Stored):
    """An episode's `place`, from 0, among the `members` of its `batch`, which is named by a digest of their prompts.

    `size` is that of most of the block's batches. Intervals take a `cluster` for one unit. It is named for one of the
    batch's texts, so that a text that fills many batches still counts once.
    """

    size: int = Field(ge=2, le=LARGEST_BATCH)
    batch: str
    cluster: str
    members: int = Field(ge=1, le=LARGEST_BATCH)
    place: NonNegativeInt


class Design(Stored):
    """A determinism episode as the plan holds it.

    A chain is one round of its requests, such as a cold one and then a warm one. With `contrast: repeat`, each chain is
    one request. `title` and `compares` name its rows in tables.
    """

    contrast: Contrast
    title: str
    compares: tuple[str, ...]
    sequence: tuple[State, ...]
    chains: int = Field(ge=1, le=10_000)
    warm: Literal["repeat", "prefix", "turn"]
    hit: float | None = Field(gt=0, lt=1)
    follow_up: str | None
    state: State | None
    batch: int = Field(ge=1, le=LARGEST_BATCH)
    sample: int
    answer: Parser | None
    expected: str | None
    lockstep: Lockstep | None = when_set()
    family: str | None = when_set()

    @property
    def may_lose(self) -> int:
        """How many requests may fail for good. A long series of repeats would otherwise seldom be whole."""
        return self.chains // 20 if self.contrast == "repeat" else 0

    def question_of(self, intent: str) -> str:
        """Steps with the same answer here ask the same, but for their cache controls."""
        return intent if intent in (*UNCOMPARED, "prefill") else "compared"

    def waves(self, before: Observation, hosting: Hosting | None) -> list[Wave]:
        """Every step, grouped into those that are sent together. They depend on what the server can show."""
        # An uncached request leaves nothing behind for the next one to hit.
        uncached = hosting is not None and hosting.cold == "uncached"
        waves = list(itertools.islice(getattr(self, f"_{self.contrast}")(uncached), MOST_REQUESTS))
        is_blind = hosting is None and before.counters is None and before.boot_marker is None
        if is_blind and self.contrast == "cache" and not self.lockstep:
            # Nothing else could show a restart between chains. The first salt's cache cannot outlive one.
            waves.append((Step("witness", "warm", 1),))
        return waves

    def _cache(self, uncached: bool) -> Iterator[Wave]:
        salt = 0
        for _ in range(self.chains):
            for earlier, state in zip((None, *self.sequence), self.sequence, strict=False):
                primed = state == "warm" and (earlier is None or self.warm != "repeat")
                salt += state == "cold" or primed
                if primed or (state == "warm" and earlier == "cold" and uncached):
                    yield (_prime(salt, uncached),)
                yield (Step(state, state, salt),)

    def _load(self, uncached: bool) -> Iterator[Wave]:
        salts = itertools.count(1)
        # Every other chain is reversed, so that neither arm is always the earlier.
        for arm in itertools.islice(itertools.cycle(("alone", "batched", "batched", "alone")), 2 * self.chains):
            step = Step(arm, self.state or "cold", next(salts))
            if step.state == "warm":
                yield (_prime(step.salt, uncached),)
            places = [*range(1, self.batch, 2), *range(2, self.batch, 2)] if arm == "batched" else []
            yield (*(Step("load", "cold", next(salts), needs_proof=False, place=place) for place in places), step)

    def _boot(self, uncached: bool) -> Iterator[Wave]:
        for boot in range(self.chains):
            for salt, intent in enumerate(("first", "cold", "cold"), 3 * boot + 1):
                yield (Step(intent, "cold", salt, boot=boot),)

    def _prefill(self, uncached: bool) -> Iterator[Wave]:
        for salt, intent in enumerate(("decode", "prefill") * self.chains, 1):
            yield (Step(intent, "cold", salt),)

    def _repeat(self, uncached: bool) -> Iterator[Wave]:
        """Plain repeats share a cache, as a user's would. Where caching must be asked for, they do not ask."""
        state: State = self.state or ("cold" if uncached else "warm")
        # Each of llama.cpp's slots has its own cache, so each place in a warm batch needs its own primer.
        salts = {"cold": self.chains, "warm": self.batch, None: 1}[self.state]
        if self.state == "warm":
            yield tuple(_prime(salt + 1, uncached) for salt in range(salts))
        steps = [Step("repeat", state, n % salts + 1, needs_proof=self.state is not None) for n in range(self.chains)]
        for start in range(0, len(steps), self.batch):
            yield tuple(steps[start : start + self.batch])


def _prime(salt: int, uncached: bool) -> Step:
    return Step("prime", "warm" if uncached else "cold", salt, needs_proof=not uncached)


def request_for(
    step: Step,
    design: Design,
    planned: Json,
    opening: Exchange | None,
    *,
    hosted: bool,
    head_start: int = HEAD_START_TOKENS,
) -> Json:
    """What a step sends. `planned` is the episode's request, and `opening` the exchange of its first step."""
    first = wire.read(opening) if opening and (design.warm == "turn" or step.intent == "prefill") else None
    if step.intent == "prefill":
        return _scoring(planned, opening, first)
    if step.intent == "load":
        return _other_traffic(planned, step, design.batch, head_start)
    if design.warm == "prefix" and step.intent == "prime":
        # A provider may refuse a limit that is below its thinking budget.
        limit = {} if hosted or "min_tokens" in planned else {"max_tokens": 1}
        return planned | {"messages": _prefix_of(planned["messages"], design.hit or 0)} | limit
    if design.warm == "turn" and step.intent != "prime" and isinstance(first, Reply):
        turn = [
            {"role": "assistant", "content": well_formed(first.content)},
            {"role": "user", "content": design.follow_up},
        ]
        return planned | {"messages": [*planned["messages"], *turn]}
    return planned


def _scoring(planned: Json, opening: Exchange | None, first: object) -> Json:
    """The first reply and its prompt, as one prompt of token ids. That is empty unless the server listed those."""
    asked = openai.prompt_ids(opening.response or "") if opening and isinstance(first, Reply) else None
    ids = [*asked, *(first.token_ids or ())] if asked and isinstance(first, Reply) else []
    settings = {key: planned[key] for key in ("temperature",) if key in planned}
    return {"endpoint": "completions", "prompt": ids, "max_tokens": 1, "prompt_logprobs": 0, **settings}


def _other_traffic(planned: Json, step: Step, batch: int, head_start: int) -> Json:
    """A request that fills a batch. If it arrives with the compared one, it has the end of that one's text.

    Their prefills are then alike in size.
    """
    text = planned["messages"][-1]["content"]
    text = f"Count upwards from {step.place}." if step.starts_early else text[len(text) * step.place // (2 * batch) :]
    return {
        **{key: planned[key] for key in ("endpoint", "temperature") if key in planned},
        "messages": [{"role": "user", "content": text}],
        "max_tokens": planned["max_tokens"] + head_start,
        "ignore_eos": True,
    }


def _prefix_of(messages: list[Json], share: float) -> list[Json]:
    """That share of the conversation's characters, up to the end of a word, as a request of its own."""
    room, kept = max(int(share * sum(len(message["content"]) for message in messages)), 1), []
    for message in messages:
        if room < len(message["content"]):
            words = re.sub(r"\s+\S{0,30}\Z", "", message["content"][: room + 1])
            kept += [message | {"content": words}] if words else []
            break
        kept.append(message)
        room -= len(message["content"])
    return kept if kept and kept[-1]["role"] == "user" else [*kept, {"role": "user", "content": "OK"}]


def is_series(episode: Episode) -> bool:
    """Whether the episode is a series of repeats, in which a later attempt goes on from the earlier ones' replies."""
    return episode.design.get("contrast") == "repeat"
