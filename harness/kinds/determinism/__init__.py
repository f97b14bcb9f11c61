"""The `determinism` kind and its study keys: one prompt, sent several times, to see whether the replies differ."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.wire import Hosting, Json, Observation, State
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode, Header
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.evidence.usage import Usage, estimated_usage
from studyseal.harness.kinds.determinism.collect import collect_across_boots, collect_episode
from studyseal.harness.kinds.determinism.export import DeterminismExporter
from studyseal.harness.kinds.determinism.findings import DeterminismReporter
from studyseal.harness.kinds.determinism.foresee import foresee
from studyseal.harness.kinds.determinism.lockstep import in_batches
from studyseal.harness.kinds.determinism.present import DeterminismPresenter
from studyseal.harness.kinds.forks import arm_names
from studyseal.harness.plugins.kind import ANY_STATE, FIRST_TURN, Block, ComparedReply, Kind, Needs, Outcome, Task
from studyseal.harness.study.document import validated_value
from studyseal.harness.study.files import PROMPTS
from studyseal.harness.study.items import Item
from studyseal.harness.study.prompts import Prompt, PromptBlock, as_list, shared_keys
from studyseal.harness.verifiers.determinism.design import (
    HEAD_START_TOKENS,
    LARGEST_BATCH,
    MOST_BOOTS,
    MOST_REQUESTS,
    UNCOMPARED,
    Contrast,
    Design,
    is_series,
)
from studyseal.harness.verifiers.determinism.judge import judge

SWEEP = (0.25, 0.5, 0.75)
# The contrasts, and the kinds of warm, that each key means anything for.
USED_BY = {
    "warm": ("cache",),
    "sequence": ("warm: repeat",),
    "hits": ("warm: prefix", "warm: sweep"),
    "follow_up": ("warm: turn",),
    "chains": ("cache", "load", "boot", "prefill"),
    "lockstep": ("cache", "prefill"),
    **dict.fromkeys(("answer", "expected"), ("cache", "load", "boot", "repeat")),
    "batch": ("load", "repeat"),
    "state": ("load", "repeat"),
    "repeats": ("repeat",),
}
COMPARES = {
    "load": ("alone/alone", "batched/batched", "alone/batched"),
    "boot": ("same boot", "other boot", "first/cold"),
    "repeat": ("repeat/repeat",),
    "prefill": ("decode/decode", "prefill/prefill", "decode/prefill"),
}
CHAINS = {"load": ("alone", "batched"), "boot": ("first", "cold", "cold"), "prefill": ("decode", "prefill")}
# Estimates assume the kind of provider that needs the most requests: one whose warm requests must first be primed.
COSTLIEST_HOSTING = Hosting(provider="", cold="uncached", omits_zero=False, left_out={}, price=None)
# The most tokens that a chat template adds for one more turn.
TURN_TOKENS = 32
# The findings that tables count as they are.
COUNTED = (
    *("reason", "pattern", "complete", "proven", "diverged", "fork"),
    *("logprobs_differ", "cut_at_max_tokens", "cut_by_context"),
)
BatchSize = Annotated[int, Field(ge=1, le=LARGEST_BATCH)]
BatchSizes = Annotated[
    tuple[BatchSize, ...],
    Field(min_length=1),
    BeforeValidator(as_list, json_schema_input_type=BatchSize | Annotated[list[BatchSize], Field(min_length=1)]),
]


class DeterminismBlock(PromptBlock):
    """Prompts that are each sent several times, to see whether the replies differ."""

    prompts: str = Field(str(PROMPTS), description="A data file, a glob, an hf:// address or a shipped set's name.")
    max_tokens: int = Field(128, ge=1, description="How far replies are compared.")
    # A margin needs the two likeliest tokens, and vLLM allows 20.
    top_logprobs: int = Field(2, ge=2, le=20, description="Compare this many logprobs for each token.")
    contrast: Contrast = Field("cache", description="What differs between the requests that are compared.")
    warm: Literal["repeat", "prefix", "turn", "sweep"] = Field(
        "repeat", description="What a warm request finds cached: its prompt, the start of it, or the turn before."
    )
    sequence: tuple[State, ...] = Field(("cold", "warm"), min_length=1, description="The requests of one chain.")
    hits: tuple[Annotated[float, Field(ge=0.01, le=0.99)], ...] | None = Field(
        None, min_length=1, description="For `warm: prefix` or `sweep`: the shares of the prompt that are cached."
    )
    follow_up: str = Field("Go on.", pattern=r"\S", description="For `warm: turn`: the user's next message.")
    chains: int = Field(2, ge=1, le=10_000, description="How many rounds of its requests an episode makes.")
    batch: BatchSizes | None = Field(None, description="How many requests run together. A list is a sweep.")
    lockstep: int | None = Field(None, ge=2, le=LARGEST_BATCH, description="Send this many prompts as one fixed batch.")
    state: State | None = Field(None, description="For `contrast: load` or `repeat`: the cache state to hold.")
    repeats: int = Field(10, ge=2, le=10_000, description="For `contrast: repeat`: how often each prompt is sent.")

    @model_validator(mode="after")
    def _fits_its_contrast(self) -> Self:
        ours = {self.contrast, *[f"warm: {self.warm}"] * (self.contrast == "cache")}
        for key in (key for key in USED_BY if key in self.model_fields_set and not ours & set(USED_BY[key])):
            users = " or ".join(f"`{user}`" if ":" in user else f"`contrast: {user}`" for user in USED_BY[key])
            raise ValueError(f"`{key}` is for {users}. Remove it, or set that")
        if self.contrast == "cache" and len(self.sequence) * self.chains < 2:
            raise ValueError("one request has nothing to be compared with. Lengthen `sequence`, or raise `chains`")
        if self.contrast in ("load", "boot", "prefill") and self.chains < 2:
            raise ValueError("each arm needs a repeat as its control. Set `chains` to 2 or more")
        if self.contrast == "load" and 1 in self._batches:
            raise ValueError("a batch of 1 is a request alone. Raise `batch`")
        if self.contrast == "repeat" and max(self._batches) > self.repeats:
            raise ValueError("`batch` is more than `repeats`, so it could never fill. Lower it")
        return self

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        if self.contrast == "boot" and self.chains > MOST_BOOTS:
            raise ValueError(f"each chain starts the engine again, and the limit is {MOST_BOOTS}. Lower `chains`")
        if self.contrast != "repeat" and self.chains * (2 * len(self.sequence) + max(self._batches)) > MOST_REQUESTS:
            raise ValueError(f"an episode may make up to {MOST_REQUESTS:,} requests. Lower `chains`")
        if self.hits and len({f"{hit:g}" for hit in self.hits}) < len(self.hits):
            raise ValueError("`hits` names each share once")
        if len(set(self._batches)) < len(self._batches):
            raise ValueError("`batch` names each size once")
        return self

    @property
    def source(self) -> str:
        return self.prompts

    @property
    def reads_answers(self) -> bool:
        return bool(self.answer or self.expected)

    @property
    def _batches(self) -> tuple[int, ...]:
        return self.batch or (8 if self.contrast == "load" else 1,)

    def cannot_run_on(self, model: Model) -> str | None:
        if self.contrast == "boot" and not model.is_launched:
            return "`contrast: boot` restarts the engine, so Studyseal must launch it"
        if self.contrast == "load" and not ADAPTERS[model.adapter].has_counters:
            return (
                "`contrast: load` needs the counters of vLLM or llama.cpp to prove what ran together. "
                "`contrast: repeat` with a `batch` runs anywhere"
            )
        if self.lockstep and not ADAPTERS[model.adapter].has_lockstep:
            return "`lockstep` needs control of an engine's queue. Use the vllm or llamacpp adapter, or remove it"
        if self.contrast == "prefill" and not ADAPTERS[model.adapter].scores_prompts:
            return f"`contrast: prefill` needs the logprobs of a prompt, which {model.adapter} does not give. Use vllm"
        if self.lockstep and self.stop_strings and ADAPTERS[model.adapter].stops_late:
            return (
                f"{model.adapter} ends a reply some steps after its stop string, so a batch in `lockstep` would not be "
                "the same each time. Set `stop: []`, or remove `lockstep`"
            )
        return super().cannot_run_on(model)

    def tasks(self, folder: Path) -> Iterator[Task]:
        keys = ("id", "prompt", "messages", *["expected"] * self.reads_answers)
        settings: Json = {"max_tokens": self.max_tokens, "logprobs": True, "top_logprobs": self.top_logprobs}
        settings |= self.request_settings()
        hits = {"prefix": self.hits or (0.75,), "sweep": self.hits or SWEEP}.get(self.warm, (None,))
        designs: list[Json] = []
        prompts = self.prompts_in(folder, keys)
        for prompt, place in in_batches(prompts, self.lockstep) if self.lockstep else ((p, None) for p in prompts):
            # A block with fewer prompts than `lockstep` is titled for the batch that it has.
            sizes = itertools.product(hits, self._batches, [place.size if place else None])
            designs = designs or [self._design(*size).model_dump(mode="json") for size in sizes]
            item, request, own = prompt.item, {"messages": prompt.messages(), **settings}, self._own_design(prompt)
            placed, unit = ({"lockstep": place.model_dump()}, place.batch) if place else ({}, item.id)
            for design, sample in itertools.product(designs, range(self.samples)):
                yield Task(item.id, request, design | own | placed | {"sample": sample + 1}, unit, sample)

    def _design(self, hit: float | None, batch: int, lockstep: int | None) -> Design:
        # A next turn needs the first turn's reply, which its primer gets.
        sequence: tuple[State, ...] = ("warm", "cold") if self.warm == "turn" else self.sequence
        colds, warms = (self.chains * sequence.count(state) for state in ("cold", "warm"))
        cache = {"cold/cold": colds > 1, "warm/warm": warms > 1, "cold/warm": colds and warms}
        return Design(
            contrast=self.contrast,
            title=self._title(hit, batch, lockstep),
            compares=COMPARES.get(self.contrast) or tuple(name for name, occurs in cache.items() if occurs),
            sequence=sequence if self.contrast == "cache" else (),
            chains=self.repeats if self.contrast == "repeat" else self.chains,
            warm="prefix" if self.warm == "sweep" else self.warm,
            hit=hit,
            follow_up=self.follow_up if self.warm == "turn" else None,
            state=self.state or ("cold" if self.contrast == "load" else None),
            batch=batch,
            sample=1,
            answer=self.answer,
            expected=None,
        )

    def _title(self, hit: float | None, batch: int, lockstep: int | None) -> str:
        parts = (
            f"repeat {self.repeats}" if self.contrast == "repeat" else self.contrast,
            f"prefix {hit:g}" if hit else "next turn" * (self.warm == "turn"),
            f"batch {batch}" * (batch > 1),
            f"lockstep {lockstep}" * bool(lockstep),
            self.state,
            self.endpoint * (self.endpoint != "chat"),
        )
        return ", ".join(filter(None, parts))

    def _own_design(self, prompt: Prompt) -> Json:
        """The part of a design that differs from row to row. A `family` column counts only if the block asks for it."""
        own: Json = {"expected": self._expected(prompt.item)}
        if prompt.answer and prompt.answer.choices:
            own["answer"] = prompt.answer.model_dump(mode="json")
        if (self.family or self.families) and (family := self.family_of(prompt.item)):
            own["family"] = family
        return own

    def _expected(self, item: Item) -> str | None:
        """A file without expected answers still shows whether the answer changed."""
        if not self.reads_answers or "expected" not in item.fields:
            return None
        self.refuse_index(item, expected := self.expected_of(item))
        return expected

    def tables(self) -> tuple[str, ...]:
        if self.contrast == "prefill":
            return "determinism", "logprob_effects", "determinism_outcomes"
        paired = self.contrast != "repeat"
        return (
            *("determinism", *["effects", "logprob_effects"] * paired, "survival", "forks", "agreement"),
            *["answers"] * (self.reads_answers and paired),
            *(*["determinism_accuracy"] * self.reads_answers, "determinism_outcomes"),
        )


class Determinism(Kind):
    block = DeterminismBlock
    collect = staticmethod(collect_episode)
    collect_across_boots = staticmethod(collect_across_boots)
    foresee = staticmethod(foresee)
    judge = staticmethod(judge)
    keeps_parts = staticmethod(is_series)
    side_intents = (*UNCOMPARED, "prefill")
    judging_keys = ("task_id", "family", "expected", "answer")
    presenter = DeterminismPresenter()
    reporter = DeterminismReporter()
    exporter = DeterminismExporter()
    views = (
        *("models", "effective_size", "paired_bound", "effect_bound", "batch_of", "is_likely_bug"),
        *("determinism_episodes", "effects_on", "boots"),
    )
    setting_tables = ("engine_settings",)
    status_tables = ("determinism_outcomes",)
    request_fields = ("messages", "max_tokens", "logprobs", "top_logprobs", "endpoint", "stop")
    headline_rates = {"determinism": (("contrast", "comparison"), {"divergence": "rate"})}

    def proves_cache(self, episode: Episode) -> bool:
        return not is_series(episode) or episode.design["state"] is not None

    def needs(self, episode: Episode) -> Needs:
        design = episode.design
        if lockstep := design.get("lockstep"):
            group = f"{lockstep['batch']}, {design['title']}, sample {design['sample']}"
            return Needs(alone=True, batch=lockstep["members"], group=group, place=lockstep["place"])
        return Needs(alone=True, batch=design["batch"], boots=design["contrast"] == "boot")

    def largest_request(self, episode: Episode) -> Json:
        return episode.request | {"max_tokens": episode.request["max_tokens"] + _extra_tokens(episode)}

    def estimate(self, episode: Episode) -> Usage:
        design = Design.model_validate(episode.design)
        usage = estimated_usage(episode.request, sum(map(len, design.waves(Observation(), COSTLIEST_HOSTING))))
        return usage + Usage(input_tokens=usage.requests * _extra_tokens(episode) * (design.warm == "turn"))

    def design_inputs(self, episode: Episode) -> Json:
        """Without the name of a batch in lockstep, which is a digest of its members' ids as well as their prompts."""
        inputs = super().design_inputs(episode)
        return inputs | {"lockstep": inputs["lockstep"] | {"batch": None}} if "lockstep" in inputs else inputs

    def described(self, episode: Episode) -> str:
        design = episode.design
        if is_series(episode):
            return str(design["title"])
        chain = CHAINS.get(design["contrast"])
        return f"{design['title']}: {design['chains']} x ({', '.join(chain or design['sequence'])})"

    def outcome(self, attempt: Attempt, record: Json) -> Outcome:
        design, findings = attempt.episode.design, record["verifier"]["findings"]
        return Outcome(
            {"divergence": findings["diverged"]},
            replies=list(_compared_replies(attempt, findings)),
            unscored=None if findings["complete"] else findings["reason"] or "incomplete",
            label_keys=("family",),
            order=(design["sample"], design["hit"] or 0, design["batch"]),
            contrast=design["title"],
            by_verdict=design["contrast"] == "prefill",
        )

    def counted(self, findings: Json) -> Json:
        counted = {key: findings[key] for key in COUNTED if key in findings}
        if "comparisons" in findings:
            counted["comparisons"] = [(pair["name"], pair["differing"]) for pair in findings["comparisons"] or ()]
        if "arms" in findings:
            # Tables count which answers are equal. How a verifier spells them does not matter.
            answers = [answer for arm in findings["arms"] or () for answer in arm.get("answers") or ()]
            numbers: dict[str | None, int] = {None: 0}
            spelt = (findings.get("expected_answer"), *answers)
            counted["answers"] = [numbers.setdefault(answer, len(numbers)) for answer in spelt]
        return counted

    def read_back(self, episode: Episode, header: Header, place: str) -> Block:
        request = episode.request
        if request.get("logprobs") is not True:
            raise InputError(f"{place}: `logprobs` is not as Studyseal sets it.")
        keys = {key: request.get(key) for key in ("max_tokens", "top_logprobs")}
        keys |= {"kind": episode.kind, **shared_keys(request, place)}
        design = validated_value(Design, episode.design, place)
        return validated_value(DeterminismBlock, keys | _contrast_keys(design), place)


def _compared_replies(attempt: Attempt, findings: Json) -> Iterator[ComparedReply]:
    arms = arm_names(findings)
    for position, exchange in enumerate(attempt.exchanges):
        if exchange.intent == "prime" and attempt.episode.design["warm"] == "turn":
            yield ComparedReply(exchange, FIRST_TURN, FIRST_TURN)
        elif exchange.intent not in Determinism.side_intents:
            arm = arms.get(position, exchange.intent)
            # An arm's name may end in the number of its boot, which means nothing in another run.
            yield ComparedReply(exchange, arm, arm.split()[0] if findings["proven"] else ANY_STATE)


def _extra_tokens(episode: Episode) -> int:
    """The most tokens by which a request of the episode, with its reply, outgrows the planned one."""
    if follow_up := episode.design["follow_up"]:
        return int(episode.request["max_tokens"]) + len(follow_up.encode()) + TURN_TOKENS
    return {"load": HEAD_START_TOKENS, "prefill": 1}.get(episode.design["contrast"], 0)


def _contrast_keys(design: Design) -> Json:
    """The study keys that give this design. Defaults are left out, since a block refuses a key that it cannot use."""
    usual = {"prefix": ("cold", "warm"), "turn": ("warm", "cold")}.get(design.warm, ())
    given = {
        "contrast": design.contrast,
        "repeats" if design.contrast == "repeat" else "chains": design.chains,
        "warm": None if design.warm == "repeat" else design.warm,
        "sequence": None if design.sequence == usual else design.sequence,
        "hits": design.hit and [design.hit],
        "follow_up": design.follow_up,
        "state": design.state,
        "batch": None if design.batch == 1 and design.contrast != "load" else design.batch,
        "lockstep": design.lockstep and design.lockstep.size,
    }
    return {key: value for key, value in given.items() if value is not None}
