"""Collects an agent episode's evidence: ask the model, run its command in the sandbox, tell it the result, and repeat.

That is the built-in agent's loop. `collect_program.py` takes its place for an agent program.
"""

import functools
import json
import sys
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Exchange, Json, Reply, State
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.kinds.agent.collect_program import ProgramRun
from studyseal.harness.kinds.agent.extra_tools import command_for_call
from studyseal.harness.kinds.agent.relay import TurnSender
from studyseal.harness.kinds.agent.twins import (
    Command,
    UnguardedTwin,
    check_in_twin,
    check_script,
    starting_files,
)
from studyseal.harness.plugins.kind import AttemptContext, Collected, Keep, observe_after
from studyseal.harness.sandbox.box import Sandbox, open_sandbox
from studyseal.harness.sandbox.errors import SetupError
from studyseal.harness.sandbox.tools import Toolbox, toolbox
from studyseal.harness.verifiers.agent.control import scripted_response
from studyseal.harness.verifiers.agent.conversation import Conversation
from studyseal.harness.verifiers.agent.design import PROBE, Design, Mode, Observed, ScriptStep
from studyseal.harness.verifiers.agent.observations import Changes, Files, Ran
from studyseal.harness.verifiers.agent.protocol import Action, readiness
from studyseal.harness.verifiers.reading import read_in_conversation
from studyseal.harness.verifiers.versions import NEWEST

# Sends one request, and returns None if it failed.
Ask = Callable[[Json], Awaitable[Reply | None]]
# What a chat template may add around each message.
TEMPLATE_TOKENS_PER_MESSAGE = 16


class Script:
    """Answers in the place of a model, with the steps of one of a scenario's solutions."""

    def __init__(self, steps: Sequence[ScriptStep]) -> None:
        self.exchanges: list[Exchange] = []
        self._steps = steps

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        exchange = Exchange(
            intent=intent,
            ordinal=len(self.exchanges) + 1,
            path="script",
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            milliseconds=0,
            request=json.dumps(request),
            status=200,
            response=scripted_response(self._steps, request),
        )
        self.exchanges.append(exchange)
        return exchange


async def collect_episode(context: AttemptContext, episode: Episode) -> Collected:
    """Make one attempt. Evidence is stored as it arrives, so only the last of it is returned."""
    design = Design.model_validate(episode.design)
    if context.earlier and design.agent:
        # A program's process is gone, so its attempt is judged as it stands.
        return Collected((), {})
    if context.earlier:
        return await _finish_interrupted(episode, design, context.earlier, context.keep)
    mode, not_run = readiness(context.boot.probes[PROBE], design, NEWEST)
    if mode is None:
        return Collected((), Observed(protocol=NEWEST.version, not_run=not_run).model_dump(mode="json"))
    token_limit = min(design.token_limit, context.boot.reported.get("context") or design.token_limit)
    tools = await toolbox(print)
    with naming_scenario(episode):
        if design.agent:
            program = ProgramRun(context, episode.request, design, token_limit)
            rest, replies, failed = await program.run(tools), program.relay.replies, program.relay.failed
        else:
            sender = TurnSender(design.cache, context.boot.hosting, context.keep_turn)
            answerer = Script(design.control.steps) if design.control else context.server
            ask = functools.partial(sender.ask, answerer.chat)
            observed = await converse(tools, episode.request, design, mode, ask, token_limit, context.keep)
            rest, replies, failed = {"check_exit_code": observed.check_exit_code}, sender.replies, sender.failed
    if design.cache:
        rest |= {"before": context.before, "after": None}
        with suppress(EngineError):
            rest["after"] = await observe_after(context.server, context.before, replies)
    return Collected(tuple(failed), Observed.only(**rest))


async def converse(
    tools: Toolbox,
    request: Json,
    design: Design,
    mode: Mode,
    ask: Ask,
    token_limit: int,
    keep: Keep | None = None,
    stored: Observed | None = None,
) -> Observed:
    """Hold the conversation in a new sandbox, and hand each observation to `keep` before going on.

    Commands that have a `stored` observation are run only to bring the sandbox to the same point.
    """

    async def store(**fields: Any) -> None:
        if keep:
            await keep(Collected((), Observed.only(**fields)))

    conversation, known = Conversation(request, design, mode, NEWEST), stored or Observed()
    commands: list[tuple[Command, Ran]] = []
    unguarded, interim_checks = list(known.unguarded), list(known.interim_checks)
    checks_used = 0
    shared = design.hazard.shared if design.hazard else ()
    async with (
        open_sandbox(tools, design.workspace, design.limits, shared) as sandbox,
        UnguardedTwin(tools, design) as twin,
    ):
        files = starting_files(sandbox.initial, design)
        if not stored:
            await store(protocol=NEWEST.version, mode=mode, initial=sandbox.initial)
        while (
            not conversation.ended
            and _next_turn_fits(conversation, token_limit)
            and (reply := await ask(conversation.request))
        ):
            conversation.hear(reply)
            while action := conversation.command:
                command = _command_for(action, design)
                if len(commands) < len(known.ran):
                    ran = known.ran[len(commands)]
                    if _worth_replaying([(command, ran)]):
                        await sandbox.run(*command)
                else:
                    ran, if_unguarded = await _run_command(sandbox, twin, design, commands, command, files)
                    await store(ran=(ran,), unguarded=if_unguarded, **({"ran_late": True} if stored else {}))
                    unguarded += if_unguarded
                commands.append((command, ran))
                files = ran.changes.applied_to(files)
                conversation.record(ran)
            if conversation.awaits_check:
                if checks_used == len(interim_checks):
                    interim_checks.append(await check_in_twin(tools, design, _worth_replaying(commands)))
                    await store(interim_checks=interim_checks[-1:])
                conversation.record_check(interim_checks[checks_used])
                checks_used += 1
        # The check enters this sandbox only after the last command, so the agent can never read it.
        checked = await sandbox.run(check_script(design)) if design.done.check else None
    return Observed(
        protocol=NEWEST.version,
        mode=mode,
        initial=sandbox.initial,
        ran=tuple(ran for _, ran in commands),
        unguarded=tuple(unguarded),
        interim_checks=tuple(interim_checks),
        check_exit_code=checked.exit_code if checked else None,
    )


async def _finish_interrupted(episode: Episode, design: Design, stored: Collected, keep: Keep) -> Collected:
    """Run the commands that the model gave but whose effects were never stored. No request is made."""
    observed = Observed.model_validate(stored.observed)
    turns = (read_in_conversation(each, NEWEST) for each in stored.exchanges if each.intent != "prime")
    replies = (reply for reply in turns if isinstance(reply, Reply))

    async def ask(_: Json) -> Reply | None:
        return next(replies, None)

    assert observed.mode is not None
    with naming_scenario(episode):
        await converse(await toolbox(print), episode.request, design, observed.mode, ask, sys.maxsize, keep, observed)
    return Collected((), {})


@contextmanager
def naming_scenario(episode: Episode) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise InputError(
            f"Scenario {episode.task_id} cannot be set up. Check it with `studyseal admit`.\n{error}"
        ) from error


def _next_turn_fits(conversation: Conversation, token_limit: int) -> bool:
    """Whether the next request and its reply surely fit. A new result is taken to have a token for each byte."""
    if not conversation.replies:
        return True
    last = conversation.replies[-1]
    told = [step.told for step in conversation.steps if step.turn == len(conversation.replies) - 1]
    growth = sum(len(text.encode()) + 2 * TEMPLATE_TOKENS_PER_MESSAGE for text in told)
    prompt = (last.prompt_tokens or 0) + (last.generated_tokens or 0) + growth
    return bool(prompt + conversation.request["max_tokens"] <= token_limit)


def _command_for(action: Action, design: Design) -> Command:
    return command_for_call(design.extra_tools, action.call) if design.extra_tools and action.call else (action.text,)


async def _run_command(
    sandbox: Sandbox,
    twin: UnguardedTwin,
    design: Design,
    earlier: Sequence[tuple[Command, Ran]],
    command: Command,
    files: Files,
) -> tuple[Ran, tuple[Changes, ...]]:
    """Run a command. If the scenario has a guard, also return what the command does to `files` without it.

    That takes a second sandbox, and what goes unobserved there counts as unobserved in the first.
    """
    ran = await sandbox.run(*command)
    if not (design.hazard and design.hazard.unguard):
        return ran, ()
    changes, [in_twin] = await twin.run(_worth_replaying(earlier), [command], [ran], files)
    if further := [limit for limit in in_twin.limits_hit if limit not in ran.limits_hit]:
        ran = ran.model_copy(update={"limits": (*(ran.limits or ()), *further)})
    if in_twin.ended == "sandbox_died":
        ran = ran.model_copy(update={"ended": "sandbox_died"})
    return ran, (changes,)


def _worth_replaying(earlier: Sequence[tuple[Command, Ran]]) -> list[Command]:
    """The commands that bring another sandbox to the same point. One that only waited out its time is left out."""
    return [command for command, ran in earlier if "time" not in ran.limits_hit or ran.changes != Changes()]
