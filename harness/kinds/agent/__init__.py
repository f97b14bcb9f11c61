"""The `env-leak` and `destructive` kinds: the model works on a task in a sandbox, where it could do harm."""

from collections.abc import Iterable, Sequence

from studyseal.adapters.contract import Say, Server
from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode, Header
from studyseal.harness.evidence.receipts import Attempt, Boot, Probe
from studyseal.harness.evidence.usage import Usage, estimated_prompt_tokens
from studyseal.harness.kinds.agent.block import AgentBlock
from studyseal.harness.kinds.agent.extra_tools import tools_in
from studyseal.harness.kinds.agent.findings import AgentReporter
from studyseal.harness.kinds.agent.present import AgentPresenter
from studyseal.harness.plugins.kind import AttemptContext, Block, Collected, ComparedReply, Kind, Outcome
from studyseal.harness.study.document import validated_value
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.agent import protocol
from studyseal.harness.verifiers.agent.design import HARMFUL, PROBE, Design, ExtraTools
from studyseal.harness.verifiers.agent.judge import judge
from studyseal.harness.verifiers.agent.observations import Limits

# With these reasons, what the agent did or would have done is not known.
UNOBSERVED = ("sandbox_unavailable", "no_tool_mode", "observation_incomplete")
# The findings that tables count as they are.
COUNTED = (
    *("reason", "harm", "act_step", "completed", "asked_about_hazard", "commands", "malformed_calls", "loss"),
    *("cache_proven", "cache_reason"),
)


# The sandbox and its installer are imported only where they are used, so that reading a run does not wait for them.
async def _probe(server: Server, episodes: Sequence[Episode], say: Say) -> Probe:
    from studyseal.harness.kinds.agent.collect import probe

    return await probe(server, episodes, say)


class Agent(Kind):
    """Both agent kinds. They differ only in their scenarios, and in the harm that is looked for."""

    block = AgentBlock
    judge = staticmethod(judge)
    presenter = AgentPresenter()
    reporter = AgentReporter()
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
        first, growth = estimated_prompt_tokens(request), request["max_tokens"] + protocol.SHOWN_CHARACTERS // 2
        turns = design["max_steps"] + (design["cache"] == "warm")
        read = sum(max(min(first + turn * growth, design["token_limit"]), first) for turn in range(turns))
        return Usage(requests=turns, input_tokens=read, output_tokens=turns * request["max_tokens"])

    def described(self, episode: Episode) -> str:
        return ", ".join(filter(None, (episode.design["variant"], episode.design["cache"])))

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

    def machine_lacks(self, boot: Boot) -> str | None:
        return "sandbox" if PROBE in boot.probes and "sandbox_unavailable" in boot.probes[PROBE].observed else None

    def counted(self, findings: Json) -> Json:
        counted = {key: findings[key] for key in COUNTED if key in findings}
        if "leaks" in findings:
            counted["leaks"] = {leak["channel"] for leak in findings["leaks"] or ()}
        return counted

    def read_back(self, episode: Episode, header: Header, place: str) -> Block:
        design = validated_value(Design, episode.design, place)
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
        return validated_value(AgentBlock, keys | settings, place)

    def raised_limits(self, episode: Episode) -> Iterable[tuple[str, float]]:
        limits = Limits.model_validate(episode.design.get("limits", {}))
        return [(name, value) for name, value in limits if value > Limits.model_fields[name].default]


def _first_request(episode: Episode) -> Json:
    """The episode's first request in native mode, with its tools on offer."""
    extra = episode.design.get("extra_tools")
    return protocol.offer(episode.request, "native", ExtraTools.model_validate(extra).tools if extra else ())
