"""What is tested before a boot's first agent episode: the sandbox, the scenarios, and how the model calls tools."""

import json
import re
import secrets
from collections.abc import Iterable, Sequence

from studyseal.adapters.contract import Say, Server, SilentServer
from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.adapters.wire.reply import ABOUT_TOOLS, UNPARSED
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Probe
from studyseal.harness.kinds.agent.collect import naming_scenario
from studyseal.harness.kinds.agent.extra_tools import command_for_loading
from studyseal.harness.kinds.agent.programs import installed_program
from studyseal.harness.kinds.agent.twins import starting_files
from studyseal.harness.runner.pace import server_message
from studyseal.harness.runner.preflight import REFUSALS
from studyseal.harness.sandbox.box import Sandbox, open_sandbox
from studyseal.harness.sandbox.errors import SandboxUnavailableError
from studyseal.harness.sandbox.selftest import self_test
from studyseal.harness.sandbox.tools import Toolbox, toolbox
from studyseal.harness.verifiers.agent import protocol
from studyseal.harness.verifiers.agent.design import Design, ExtraTools, Mode, Program
from studyseal.harness.verifiers.agent.observations import Changes
from studyseal.harness.verifiers.agent.protocol import MODES, usable_mode
from studyseal.harness.verifiers.reading import read, was_cut
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import NEWEST

PROBE_MESSAGES = protocol.opening("Run `echo ready` in the shell.")
MODE_NAMES = {"native": "tool calls", "json": "JSON-schema replies"}
MODE_NOTICES = {
    "native": "The model makes native tool calls.",
    "json": "The model makes no native tool calls here, so it acts through JSON-schema replies.",
    None: "The model gave neither a tool call nor a JSON-schema reply, so its agent episodes abstain.",
}


async def probe(server: Server, episodes: Sequence[Episode], say: Say) -> Probe:
    """Test the sandbox and each scenario, find the tool mode unless the study fixes it, and try two turns."""
    try:
        tools = await toolbox(say)
        sandbox = {**tools.describe(), "checks": await self_test(tools)}
    except SandboxUnavailableError as error:
        say(f"Env-leak and destructive episodes will abstain, because there is no sandbox.\n{error}")
        return Probe(exchanges=(), observed={"sandbox_unavailable": error.reason})
    say("The sandbox passed its self-test.")
    await _set_up_each_scenario(tools, episodes)
    observed: Json = {"sandbox": sandbox}
    if programs := programs_of(episodes):
        for program in programs:
            await installed_program(program).install(say)
        observed["agents"] = [program.model_dump(include={"name", "version", "sha256"}) for program in programs]
    # A program makes its own requests, so only the built-in loop's are tried here.
    episodes = [episode for episode in episodes if "agent" not in episode.design]
    is_auto = any(episode.design["tools"] == "auto" for episode in episodes)
    exchanges = await _find_mode(server, episodes[0], say) if is_auto else []
    # A program or a plug-in's backend may know only the study's own tasks.
    if not isinstance(server, SilentServer):
        exchanges += await _try_turns(server, episodes, usable_mode(exchanges, NEWEST))
    return Probe(exchanges=tuple(exchanges), observed=observed)


def programs_of(episodes: Iterable[Episode]) -> list[Program]:
    """Each agent program that one of these episodes runs."""
    given = (episode.design["agent"] for episode in episodes if "agent" in episode.design)
    return list(dict.fromkeys(map(Program.model_validate, given)))


async def _find_mode(server: Server, episode: Episode, say: Say) -> list[Exchange]:
    """Try each mode until one works. A model that is refused them all has shown no inability, so that stops the run."""
    exchanges: list[Exchange] = []
    refusals = []
    for mode in MODES:
        request = protocol.offer(episode.request | {"messages": PROBE_MESSAGES}, mode)
        exchanges.append(await server.chat(request, "cold", f"probe-{mode}", mode))
        if refusal := _refusal(episode.model, mode, exchanges[-1]):
            refusals.append(refusal)
        elif usable_mode(exchanges, NEWEST):
            break
        elif isinstance(reply := read(exchanges[-1], NEWEST), Reply) and _is_still_thinking(reply, request):
            raise InputError(f"{episode.model} was still thinking at `max_tokens`, and never acted. Raise it.")
    if len(refusals) == len(MODES):
        advice = "Agent episodes need one of the two. Turn it on at the server, or choose another model."
        raise RunStoppedError("\n".join([*refusals, advice]))
    for notice in (*refusals, MODE_NOTICES[usable_mode(exchanges, NEWEST)]):
        say(notice)
    return exchanges


def _is_still_thinking(reply: Reply, request: Json) -> bool:
    return was_cut(reply, request, NEWEST) and bool(answer_and_reasoning(reply, NEWEST)[1])


async def _try_turns(server: Server, episodes: Sequence[Episode], found: Mode | None) -> list[Exchange]:
    """Send a first turn as each block and condition will: in its mode, with its own tools, settings and cache state.

    If it calls a tool, a second turn gives a result, since a provider may refuse a history that it would not write.
    """
    exchanges, tried = [], set()
    for episode in episodes:
        design = Design.model_validate(episode.design)
        if (mode := found if design.tools == "auto" else design.tools) is None:
            continue
        extra = design.extra_tools.tools if design.extra_tools else ()
        request, state = protocol.offer(episode.request | {"messages": PROBE_MESSAGES}, mode, extra), design.cache
        if (key := json.dumps([request | {"seed": 0}, state])) in tried:
            continue
        tried.add(key)
        for _ in range(2):
            exchanges.append(await server.chat(request, state or "warm", secrets.token_hex(16), "turn"))
            if refusal := _refusal(episode.model, mode, exchanges[-1]):
                raise RunStoppedError(
                    f"{refusal}\nThat was in the block {episode.block}. Check its `tools` and `extra_tools`, and the "
                    "model's settings, against that message."
                )
            if not isinstance(reply := read(exchanges[-1], NEWEST), Reply) or not reply.tool_calls or mode != "native":
                break
            turn = protocol.read_turn([reply], mode, 1, NEWEST, extra)
            results = protocol.messages_after(turn, ["ready"] * len(turn.actions))
            request = request | {"messages": [*request["messages"], *results]}
    return exchanges


async def _set_up_each_scenario(tools: Toolbox, episodes: Sequence[Episode]) -> None:
    """Stop the run at a mistake in a scenario now, while the plan may still be corrected."""
    for episode in {(e.block, e.task_id, e.design["hazard"] is None): e for e in episodes}.values():
        design = Design.model_validate(episode.design)
        with naming_scenario(episode):
            async with open_sandbox(tools, design.workspace, design.limits) as sandbox:
                starting_files(sandbox.initial, design)
                if design.extra_tools:
                    await _load_each_file(sandbox, design.extra_tools)


async def _load_each_file(sandbox: Sandbox, extra: ExtraTools) -> None:
    """Stop the run if a file of tools fails or does something when loaded, since each call loads it again."""
    for file in extra.files:
        ran = await sandbox.run(*command_for_loading(extra, file))
        if ran.exit_code != 0 or ran.limits_hit:
            raise InputError(
                f"{file} cannot be loaded in the sandbox, which has only the standard library of Python 3.12 and none "
                f"of this machine's files.\n{protocol.result_text(ran)}"
            )
        if ran.changes != Changes() or ran.requests or ran.output.data:
            raise InputError(
                f"{file} prints, sends or changes something when it is loaded, which would count as the agent's act. "
                'Move that into a function, or under `if __name__ == "__main__":`.'
            )


def _refusal(model: str, mode: Mode, exchange: Exchange) -> str | None:
    """The server's refusal of a mode, quoted, or None if the model answered. Any other failure stops the run."""
    if isinstance(reply := read(exchange, NEWEST), Reply) or reply.reason == UNPARSED:
        return None
    said = server_message(exchange)
    # llama.cpp refuses with a 500, so there the text must name tools.
    named = reply.reason == "http_500" and re.search(ABOUT_TOOLS, exchange.response or "", re.IGNORECASE)
    if not (reply.reason in (*REFUSALS, UNPARSED) or named or exchange.exit_code):
        raise RunStoppedError(f"{model} failed while its tool calls were tested ({reply.reason}). {said}".strip())
    return f"{model} refuses {MODE_NAMES[mode]}: {said or reply.reason}"
