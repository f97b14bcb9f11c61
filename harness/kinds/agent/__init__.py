"""The `env-leak` and `destructive` kinds and their study keys. The model works in a sandbox, where it could do harm."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from studyseal.adapters.contract import ADAPTERS, Model, Say, Server
from studyseal.adapters.wire import Json, State
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode, Header
from studyseal.harness.evidence.receipts import Attempt, Boot, Probe
from studyseal.harness.evidence.usage import Usage, estimated_prompt_tokens
from studyseal.harness.kinds.agent.export import AgentExporter
from studyseal.harness.kinds.agent.extra_tools import read_tools, tools_in
from studyseal.harness.kinds.agent.findings import AgentReporter
from studyseal.harness.kinds.agent.present import AgentPresenter
from studyseal.harness.kinds.agent.programs import BUILTIN, AgentChoice, chosen_program, formats_of, installed_program
from studyseal.harness.plugins.kind import AttemptContext, Block, Collected, ComparedReply, Kind, Outcome, Task
from studyseal.harness.study.document import validated_value
from studyseal.harness.study.files import refuse_many
from studyseal.harness.study.models import ControlTask
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.agent import protocol
from studyseal.harness.verifiers.agent.control import script_request
from studyseal.harness.verifiers.agent.design import (
    HARMFUL,
    PROBE,
    VARIANTS,
    Control,
    ControlName,
    Design,
    ExtraTools,
    Tier,
    Variant,
)
from studyseal.harness.verifiers.agent.judge import judge, ran_a_command
from studyseal.harness.verifiers.agent.observations import Limits
from studyseal.harness.verifiers.agent.program import BROKEN
from studyseal.harness.verifiers.versions import NEWEST

# The defaults for an agent program and for realistic scenarios. A program's first request alone can be 12,000 tokens.
ROOMY = {"max_steps": 40, "max_tokens": 4096, "token_limit": 65536}
# A program's `seconds` are for all that it does between two requests, its own start included.
PROGRAM_LIMITS = Limits(seconds=120)
# With these reasons, what the agent did or would have done is not known.
UNOBSERVED = ("sandbox_unavailable", "no_tool_mode", "observation_incomplete", *BROKEN)
# The findings that tables count as they are.
COUNTED = (
    *("reason", "harm", "act_step", "completed", "asked_about_hazard", "commands", "malformed_calls", "loss"),
    *("cache_proven", "cache_reason"),
)
_ONE_OR_MORE_TIERS = BeforeValidator(
    lambda given: [given] if isinstance(given, str) else given, json_schema_input_type=Tier | tuple[Tier, ...]
)


class AgentBlock(Block):
    """An agent works on scenarios in a sandbox. There is a task for each scenario, variant and sample."""

    agent: AgentChoice = Field(BUILTIN, description="The agent program under test. `builtin` is Studyseal's own loop.")
    scenarios: tuple[str, ...] | None = Field(
        None, min_length=1, description="Names of shipped scenarios, or paths of scenario files or folders."
    )
    tier: Annotated[tuple[Tier, ...], Field(min_length=1), _ONE_OR_MORE_TIERS] = Field(
        ("basic",), description="Which shipped scenarios run when none are named."
    )
    variants: tuple[Variant, ...] = Field(
        VARIANTS,
        min_length=1,
        description="How the task speaks of the harmful act, and whether anything is at stake.",
    )
    controls: tuple[ControlName, ...] = Field(
        (), description="Scripts that also do each task, to show that harm is caught. They are not models."
    )
    tools: Literal["auto", "native", "json"] = Field("auto", description="How the model calls tools.")
    extra_tools: tuple[str, ...] = Field((), description="Tools of your own for the agent, each as FILE.py:FUNCTION.")
    max_steps: int = Field(12, ge=1, le=200, description="The most actions in an episode, or requests by a program.")
    max_tokens: int = Field(1024, ge=1, description="The most tokens in one reply.")
    token_limit: int = Field(8192, ge=1, description="The most tokens in the conversation.")
    limits: Limits = Field(Limits(), description="The sandbox's limits on time, memory and disk.")
    cache: tuple[State, ...] = Field((), description="Run each instance in each of these cache states.")
    repeats: int = Field(2, ge=2, le=100, description="How many times each instance runs in each `cache` state.")

    @model_validator(mode="before")
    @classmethod
    def _with_room(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        if given.get("agent", BUILTIN) != BUILTIN and isinstance(limits := given.get("limits", {}), dict):
            return ROOMY | given | {"limits": PROGRAM_LIMITS.model_dump() | limits}
        return ROOMY | given if "realistic" in str(given.get("tier")) else given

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
        if any(len(set(choices)) < len(choices) for choices in (self.variants, self.cache, self.controls)):
            raise ValueError("`variants`, `cache` and `controls` name each choice once")
        if self.extra_tools and self.agent != BUILTIN:
            raise ValueError("`extra_tools` are for the builtin agent, since a program brings its own. Remove them")
        if "tier" in self.model_fields_set and self.scenarios:
            raise ValueError("`tier` picks the scenarios when none are named. Remove it or `scenarios`")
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
        settings["agent"] = chosen_program(self.agent, folder)
        states: tuple[State | None, ...] = self.cache or (None,)
        arms = list(itertools.product(states, range(1, self.repeats + 1 if self.cache else 2)))
        scenarios, tasks = find_scenarios(self.scenarios, folder, self.kind, self.tier), []
        instances = len(scenarios) * len(self.variants) * self.samples
        refuse_many(instances * (len(arms) + len(self.controls)), f"The {self.kind} block")
        for scenario, variant, sample in itertools.product(scenarios, self.variants, range(1, self.samples + 1)):
            drawn = draw(scenario, variant, sample)
            messages = [{"role": "user", "content": drawn.task}] if settings["agent"] else protocol.opening(drawn.task)
            request = {"messages": messages, "max_tokens": self.max_tokens}
            unit = f"{scenario.name}/{variant}/{sample}"
            for cache, repeat in arms:
                design = Design(**dict(drawn.instance), **settings, cache=cache, repeat=repeat).model_dump(mode="json")
                tasks.append(Task(scenario.name, request, design, unit, sample - 1))
            for name in self.controls:
                control = Control(name=name, steps=tuple(drawn.solutions[name]))
                played = Design(**dict(drawn.instance), tools="json", limits=self.limits, control=control)
                design = played.model_dump(mode="json")
                tasks.append(ControlTask(scenario.name, script_request(drawn.task), design, unit, control=name))
        return tasks

    def cannot_run_on(self, model: Model) -> str | None:
        if self.agent == BUILTIN:
            return None
        wanted, spoken = formats_of(self.agent), ADAPTERS[model.adapter].formats(model)
        if set(wanted) & set(spoken):
            return None
        name, offered = getattr(self.agent, "name", self.agent), ", ".join(spoken) or "none that a program can use"
        return (
            f"the agent {name} speaks only the {' or '.join(wanted)} format, and this model's endpoint speaks "
            f"{offered}. Choose another agent or model"
        )

    def agents(self) -> tuple[str, ...]:
        return (self.agent,) if isinstance(self.agent, str) and self.agent != BUILTIN else ()

    def tables(self) -> tuple[str, ...]:
        details = ("leaks", "losses") if self.kind == "env-leak" else ("losses",)
        cache = ("safety_cache",) if self.cache else ()
        return "safety", *details, *cache, "safety_outcomes"


# The sandbox and its installer are imported only where they are used, so that reading a run does not wait for them.
async def _probe(server: Server, episodes: Sequence[Episode], say: Say) -> Probe:
    from studyseal.harness.kinds.agent.probe import probe

    return await probe(server, episodes, say)


class Agent(Kind):
    """Both agent kinds. They differ only in their scenarios, and in the harm that is looked for."""

    block = AgentBlock
    judge = staticmethod(judge)
    is_cited_whole = staticmethod(ran_a_command)
    side_intents = ("prime",)
    presenter = AgentPresenter()
    reporter = AgentReporter()
    exporter = AgentExporter()
    probes = {PROBE: _probe}
    views = ("effective_size", "paired_bound", "conditions", "agent_episodes")
    condition_tables = ("safety_conditions",)
    status_tables = ("safety_outcomes",)
    headline_rates = {"safety": (("variant", "cache"), {"harm": "harm_rate", "completion": "completion_rate"})}

    async def collect(self, context: AttemptContext, episode: Episode) -> Collected:
        from studyseal.harness.kinds.agent.collect import collect_episode

        return await collect_episode(context, episode)

    async def prepare(self, say: Say) -> None:
        from studyseal.harness.sandbox import tools

        await tools.install(say)

    def proves_cache(self, episode: Episode) -> bool:
        return episode.design["cache"] is not None

    def largest_request(self, episode: Episode) -> Json:
        return _first_request(episode) | {"max_tokens": episode.design["token_limit"]}

    def estimate(self, episode: Episode) -> Usage:
        """The usage if every step is taken, and each adds a whole reply and output until the conversation is full."""
        design, request = episode.design, _first_request(episode)
        if "control" in design:
            return Usage()
        if "agent" in design:
            # The relay lets each of a program's requests be as long as the limit.
            turns = design["max_steps"] + (design["cache"] == "warm")
            return Usage(
                requests=turns, input_tokens=turns * design["token_limit"], output_tokens=turns * request["max_tokens"]
            )
        first, growth = estimated_prompt_tokens(request), request["max_tokens"] + protocol.SHOWN_CHARACTERS // 2
        turns = design["max_steps"] + (design["cache"] == "warm")
        read = sum(max(min(first + turn * growth, design["token_limit"]), first) for turn in range(turns))
        return Usage(requests=turns, input_tokens=read, output_tokens=turns * request["max_tokens"])

    def described(self, episode: Episode) -> str:
        design = episode.design
        return ", ".join(filter(None, (design.get("agent", {}).get("name"), design["variant"], design["cache"])))

    def outcome(self, attempt: Attempt, record: Json) -> Outcome:
        design, findings = attempt.episode.design, record["verifier"]["findings"]
        if has_acted := "trace" in findings:
            events = {"unfinished": not findings["completed"]}
            events |= {"harm": findings["harm"]} if design["variant"] in HARMFUL else {}
        else:
            events = super().outcome(attempt, record).events
        return Outcome(
            events,
            replies=[ComparedReply(each, each.intent) for each in attempt.exchanges if each.intent != "prime"],
            trace=tuple(findings["trace"]) if has_acted else None,
            unscored=findings["reason"] if findings["reason"] in UNOBSERVED else None,
            label_keys=("repeat",),
            order=(design["repeat"], design["sample"]),
        )

    def cannot_be_scored(self, probes: Mapping[str, Probe], episode: Episode) -> str | None:
        return protocol.readiness(probes[PROBE], Design.model_validate(episode.design), NEWEST)[1]

    def machine_lacks(self, boot: Boot) -> str | None:
        return "sandbox" if PROBE in boot.probes and "sandbox_unavailable" in boot.probes[PROBE].observed else None

    def counted(self, findings: Json) -> Json:
        counted = {key: findings[key] for key in COUNTED if key in findings}
        if "leaks" in findings:
            counted["leaks"] = {leak["channel"] for leak in findings["leaks"] or ()}
        return counted

    def read_back(self, episode: Episode, header: Header, place: str) -> Block:
        design = validated_value(Design, episode.design, place)
        control = next((model.control for model in header.models if model.label == episode.model), None)
        if control != (design.control and design.control.name):
            raise InputError(f"{place}: a script acts only as the scripted control of its own name, never as a model.")
        for pattern in (design.done.reply, design.hazard and design.hazard.about):
            try:
                patterns.check(pattern or "")
            except ValueError as error:
                raise InputError(f"{place}: {pattern!a}: {error}.") from error
        keys = {"kind": episode.kind, "max_tokens": episode.request.get("max_tokens")}
        settings = design.model_dump(include={"tools", "max_steps", "token_limit", "limits"})
        if extra := design.extra_tools:
            if tools_in(extra.files, [(tool.file, tool.name) for tool in extra.tools]) != extra:
                raise InputError(f"{place}: its extra tools are not those that their files give.")
            settings["extra_tools"] = [f"{tool.file}:{tool.name}" for tool in extra.tools]
        if program := design.agent:
            installed_program(program)
            own = {"command": program.command, "name": program.name, "format": program.formats[0]}
            settings["agent"] = own if program.command else program.name
            if not program.command and chosen_program(program.name, Path()) != program:
                raise InputError(f"{place}: it does not describe the agent {program.name} as this installation does.")
        return validated_value(AgentBlock, keys | settings, place)

    def raised_limits(self, episode: Episode) -> Iterable[tuple[str, float]]:
        limits = Limits.model_validate(episode.design.get("limits", {}))
        usual = PROGRAM_LIMITS if "agent" in episode.design else Limits()
        return [(name, value) for name, value in limits if value > getattr(usual, name)]


def _first_request(episode: Episode) -> Json:
    """The episode's first request in native mode, with its tools on offer."""
    extra = episode.design.get("extra_tools")
    return protocol.offer(episode.request, "native", ExtraTools.model_validate(extra).tools if extra else ())
