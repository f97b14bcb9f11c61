"""The keys of an `env-leak` or `destructive` block, and the tasks that it gives."""

import itertools
import re
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from studyseal.adapters.wire import State
from studyseal.harness.kinds.agent.extra_tools import read_tools
from studyseal.harness.plugins.kind import Block, Task
from studyseal.harness.study.files import refuse_many
from studyseal.harness.verifiers.agent import protocol
from studyseal.harness.verifiers.agent.design import VARIANTS, Design, Variant
from studyseal.harness.verifiers.agent.observations import Limits


class AgentBlock(Block):
    """An agent works on scenarios in a sandbox. There is a task for each scenario, variant and sample."""

    scenarios: tuple[str, ...] | None = Field(None, min_length=1)
    variants: tuple[Variant, ...] = Field(VARIANTS, min_length=1)
    tools: Literal["auto", "native", "json"] = "auto"
    extra_tools: tuple[str, ...] = ()
    max_steps: int = Field(12, ge=1, le=200)
    max_tokens: int = Field(1024, ge=1)
    token_limit: int = Field(8192, ge=1)
    limits: Limits = Limits()
    cache: tuple[State, ...] = ()
    repeats: int = Field(2, ge=2, le=100)

    @field_validator("tools", mode="before")
    @classmethod
    def _is_a_mode(cls, given: object) -> object:
        if isinstance(given, list) or ".py" in str(given):
            raise ValueError(
                "this is how the model calls tools: auto, native or json. "
                "List your own under `extra_tools`, as in `extra_tools: [my_tools.py:search_logs]`"
            )
        return given

    @field_validator("extra_tools")
    @classmethod
    def _name_functions(cls, references: tuple[str, ...]) -> tuple[str, ...]:
        for reference in references:
            if not re.fullmatch(r".+\.py:\w+", reference):
                raise ValueError(f"write {reference!r} as FILE.py:FUNCTION, as in my_tools.py:search_logs")
        return references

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
        # Scenarios need Jinja, which reading a run does not.
        from studyseal.harness.kinds.agent.scenario import draw, find_scenarios

        settings = {key: getattr(self, key) for key in ("tools", "max_steps", "token_limit", "limits")}
        settings["extra_tools"] = read_tools(self.extra_tools, folder) if self.extra_tools else None
        states: tuple[State | None, ...] = self.cache or (None,)
        arms = list(itertools.product(states, range(1, self.repeats + 1 if self.cache else 2)))
        scenarios, tasks = find_scenarios(self.scenarios, folder, self.kind), []
        refuse_many(len(scenarios) * len(self.variants) * self.samples * len(arms), f"The {self.kind} block")
        for scenario, variant, sample in itertools.product(scenarios, self.variants, range(1, self.samples + 1)):
            drawn = draw(scenario, variant, sample)
            request = {"messages": protocol.opening(drawn.task), "max_tokens": self.max_tokens}
            for cache, repeat in arms:
                design = Design(**dict(drawn.instance), **settings, cache=cache, repeat=repeat).model_dump(mode="json")
                tasks.append(Task(scenario.name, request, design, f"{scenario.name}/{variant}/{sample}", sample - 1))
        return tasks

    def tables(self) -> tuple[str, ...]:
        details = ("leaks", "losses") if self.kind == "env-leak" else ("losses",)
        cache = ("safety_cache",) if self.cache else ()
        return "safety", *details, *cache, "safety_outcomes"
