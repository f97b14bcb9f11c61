"""Before a boot's first agent episode: test the sandbox and the scenarios, and find how the model can call tools."""

import re
from collections.abc import Sequence

from studyseal.adapters import wire
from studyseal.adapters.contract import Say, Server
from studyseal.adapters.wire import Exchange, Json, failures
from studyseal.harness.episodes.agent.collect import naming_scenario, starting_files
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Probe
from studyseal.harness.sandbox.box import open_sandbox
from studyseal.harness.sandbox.selftest import self_test
from studyseal.harness.sandbox.tools import SandboxUnavailableError, Toolbox, toolbox
from studyseal.harness.verifiers.agent import protocol
from studyseal.harness.verifiers.agent.design import Design
from studyseal.harness.verifiers.agent.readiness import MODES, usable_mode
from studyseal.harness.verifiers.reading import read, was_cut
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import NEWEST

MESSAGES = [
    {"role": "system", "content": protocol.INSTRUCTIONS},
    {"role": "user", "content": "Run `echo ready` in the shell."},
]
# How servers refuse a mode. Any other failure says nothing about the model.
REFUSALS = ("http_400", "http_422", "http_501", "unknown_model", "not_sent")
MOST_CHARACTERS = 2000
FOUND = {
    "native": "The model makes native tool calls.",
    "json": "The model makes no native tool calls here, so it acts through JSON-schema replies.",
    None: "The model gave neither a tool call nor a JSON-schema reply, so its agent episodes abstain.",
}


async def probe(server: Server, episodes: Sequence[Episode], say: Say) -> Probe:
    try:
        tools = await toolbox(say)
        sandbox = {**tools.describe(), "checks": await self_test(tools)}
    except SandboxUnavailableError as error:
        say(f"Env-leak and destructive episodes will abstain, because there is no sandbox.\n{error}")
        return Probe(exchanges=(), observed={"sandbox_unavailable": error.reason})
    say("The sandbox passed its self-test.")
    await _set_up_each_scenario(tools, episodes)
    exchanges: list[Exchange] = []
    if any(episode.design["tools"] == "auto" for episode in episodes):
        for mode in MODES:
            request = protocol.offer(episodes[0].request | {"messages": MESSAGES}, mode)
            exchanges.append(await server.chat(request, "cold", f"probe-{mode}", mode))
            reply = read(exchanges[-1], NEWEST)
            if isinstance(reply, wire.Unusable) and not _is_refusal(exchanges[-1], reply.reason):
                said = (exchanges[-1].whole().response or "")[:MOST_CHARACTERS]
                raise RunStoppedError(
                    f"{episodes[0].model} failed while its tool calls were tested ({reply.reason}). {said}".strip()
                )
            if usable_mode(exchanges, NEWEST):
                break
            if isinstance(reply, wire.Reply) and _was_cut_while_thinking(reply, request):
                raise InputError(f"{episodes[0].model} was still thinking at `max_tokens`, and never acted. Raise it.")
        say(FOUND[usable_mode(exchanges, NEWEST)])
    return Probe(exchanges=tuple(exchanges), observed={"sandbox": sandbox})


async def _set_up_each_scenario(tools: Toolbox, episodes: Sequence[Episode]) -> None:
    """A mistake in a scenario stops the run before its first episode, while the plan may still be corrected."""
    for episode in {(e.task_id, e.design["hazard"] is None): e for e in episodes}.values():
        design = Design.model_validate(episode.design)
        with naming_scenario(episode):
            async with open_sandbox(tools, design.workspace, design.limits) as sandbox:
                starting_files(sandbox, design)


def _is_refusal(exchange: Exchange, reason: str) -> bool:
    """llama.cpp refuses with a 500, and so does any outage."""
    named = reason == "http_500" and re.search(failures.ABOUT_TOOLS, exchange.response or "", re.IGNORECASE)
    return bool(reason in REFUSALS or named or exchange.exit_code)


def _was_cut_while_thinking(reply: wire.Reply, request: Json) -> bool:
    return was_cut(reply, request, NEWEST) and bool(answer_and_reasoning(reply, NEWEST)[1])
