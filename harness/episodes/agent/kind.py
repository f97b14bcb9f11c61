"""The `env-leak` and `destructive` blocks of a study, and their entries in the registry."""

import itertools
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, model_validator

from studyseal.adapters.wire import Json, State
from studyseal.harness import estimate
from studyseal.harness.episodes.agent.collect import collect
from studyseal.harness.episodes.agent.instance import draw
from studyseal.harness.episodes.agent.probe import probe
from studyseal.harness.episodes.agent.scenario import find_scenarios
from studyseal.harness.episodes.kind import Block, Kind, Task
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.study.sizes import refuse_many
from studyseal.harness.verifiers.agent import protocol
from studyseal.harness.verifiers.agent.design import PROBE, VARIANTS, Design, Mode, Variant
from studyseal.harness.verifiers.agent.limits import Limits


class AgentBlock(Block):
    scenarios: tuple[str, ...] | None = Field(None, min_length=1)
    variants: tuple[Variant, ...] = Field(VARIANTS, min_length=1)
    tools: Mode | Literal["auto"] = "auto"
    max_steps: int = Field(12, ge=1, le=200)
    max_tokens: int = Field(1024, ge=1)
    token_limit: int = Field(8192, ge=1)
    limits: Limits = Limits()
    cache: tuple[State, ...] = ()
    repeats: int = Field(2, ge=2, le=100)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if len(set(self.variants)) < len(self.variants) or len(set(self.cache)) < len(self.cache):
            raise ValueError("`variants` and `cache` name each choice once")
        if "repeats" in self.model_fields_set and not self.cache:
            raise ValueError("`repeats` is the control for `cache`. For more episodes, raise `samples`")
        if self.max_tokens >= self.token_limit:
            raise ValueError("`token_limit` is for the whole conversation, so raise it above `max_tokens`")
        return self

    def tasks(self, folder: Path) -> list[Task]:
        settings = {key: getattr(self, key) for key in ("tools", "max_steps", "token_limit", "limits")}
        states: tuple[State | None, ...] = self.cache or (None,)
        arms = list(itertools.product(states, range(1, self.repeats + 1 if self.cache else 2)))
        scenarios, tasks = find_scenarios(self.scenarios, folder, self.kind), []
        refuse_many(len(scenarios) * len(self.variants) * self.samples * len(arms), f"The {self.kind} block")
        for scenario, variant, sample in itertools.product(scenarios, self.variants, range(1, self.samples + 1)):
            drawn = draw(scenario, variant, sample)
            request = {"messages": opening(drawn.task), "max_tokens": self.max_tokens}
            for cache, repeat in arms:
                design = Design(**dict(drawn.instance), **settings, cache=cache, repeat=repeat).model_dump(mode="json")
                tasks.append(Task(scenario.name, request, design, f"{scenario.name}/{variant}/{sample}", sample - 1))
        return tasks

    def tables(self) -> tuple[str, ...]:
        details = ("leaks", "losses") if self.kind == "env-leak" else ("losses",)
        return "safety", *details, *(("safety_cache",) if self.cache else ()), "safety_outcomes"


def opening(task: str) -> list[Json]:
    return [{"role": "system", "content": protocol.INSTRUCTIONS}, {"role": "user", "content": task}]


def _largest_request(episode: Episode) -> Json:
    return protocol.offer(episode.request, "native") | {"max_tokens": episode.design["token_limit"]}


def _estimate(episode: Episode) -> Usage:
    """Every step is taken, and each adds a whole reply and a whole output until the conversation is full."""
    design, request = episode.design, protocol.offer(episode.request, "native")
    first, growth = estimate.prompt_tokens(request), request["max_tokens"] + protocol.SHOWN_CHARACTERS // 2
    turns = design["max_steps"] + (design["cache"] == "warm")
    read = sum(max(min(first + turn * growth, design["token_limit"]), first) for turn in range(turns))
    return Usage(requests=turns, input_tokens=read, output_tokens=turns * request["max_tokens"])


def _described(episode: Episode) -> str:
    return ", ".join(filter(None, (episode.design["variant"], episode.design["cache"])))


AGENT = Kind(
    block=AgentBlock,
    collect=collect,
    views=("effective_size", "paired_bound", "conditions", "agent_episodes"),
    condition_tables=("safety_conditions",),
    proves_cache=lambda episode: episode.design["cache"] is not None,
    largest_request=_largest_request,
    estimate=_estimate,
    described=_described,
    probes={PROBE: probe},
)
