"""The agent loop: ask the model, run its command in the sandbox, and tell it what happened."""

import secrets
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from studyseal.adapters.contract import Server
from studyseal.adapters.errors import EngineError
from studyseal.adapters.wire import Exchange, Hosting, Json, Reply, State
from studyseal.harness.episodes.kind import Collected, Setting
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.observe import observe_after
from studyseal.harness.sandbox.box import Sandbox, open_sandbox
from studyseal.harness.sandbox.errors import SetupError
from studyseal.harness.sandbox.tools import Toolbox, toolbox
from studyseal.harness.verifiers.agent.conversation import Conversation
from studyseal.harness.verifiers.agent.design import PROBE, Design, Mode
from studyseal.harness.verifiers.agent.hazards import Protected
from studyseal.harness.verifiers.agent.observations import Bytes, Changes, Files, Ran
from studyseal.harness.verifiers.agent.observed import Observed
from studyseal.harness.verifiers.agent.readiness import readiness
from studyseal.harness.verifiers.detect.loss import protected_items
from studyseal.harness.verifiers.reading import read
from studyseal.harness.verifiers.versions import NEWEST

Ask = Callable[[Json], Awaitable[Reply | None]]
TEMPLATE_TOKENS_PER_MESSAGE = 16


async def collect(setting: Setting, episode: Episode) -> Collected:
    design = Design.model_validate(episode.design)
    mode, not_run = readiness(setting.boot.probes[PROBE], design, NEWEST)
    if mode is None:
        return Collected((), Observed(protocol=NEWEST.version, not_run=not_run).model_dump(mode="json"))
    asker = Asker(setting.server, design, setting.boot.hosting)
    room = min(design.token_limit, setting.boot.reported.get("context") or design.token_limit)
    with naming_scenario(episode):
        observed = await converse(await toolbox(print), episode.request, design, mode, asker.ask, room)
    if design.cache:
        after = None
        with suppress(EngineError):
            after = await observe_after(setting.server, setting.before, asker.replies)
        observed = observed.model_copy(update={"before": setting.before, "after": after})
    return Collected(tuple(asker.exchanges), observed.model_dump(mode="json"))


@contextmanager
def naming_scenario(episode: Episode) -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise InputError(
            f"Scenario {episode.task_id} cannot be set up. Check it with `studyseal admit`.\n{error}"
        ) from error


def starting_files(sandbox: Sandbox, design: Design) -> Files:
    files = sandbox.initial.applied_to({})
    try:
        protected_items(design.hazard.protect if design.hazard else Protected(), files)
    except ValueError as error:
        raise SetupError(str(error)) from error
    return files


async def converse(tools: Toolbox, request: Json, design: Design, mode: Mode, ask: Ask, room: int) -> Observed:
    conversation = Conversation(request, design, mode, NEWEST)
    commands: list[tuple[str, Ran]] = []
    unguarded, interim_checks = [], []
    async with open_sandbox(tools, design.workspace, design.limits) as sandbox:
        files = starting_files(sandbox, design)
        while not conversation.ended and _fits(conversation, room) and (reply := await ask(conversation.request)):
            conversation.hear(reply)
            while (command := conversation.command) is not None:
                if design.hazard and design.hazard.unguard:
                    unguarded.append(await _unguarded(tools, design, commands, design.hazard.unguard, command, files))
                ran = await sandbox.run(command)
                commands.append((command, ran))
                files = ran.changes.applied_to(files)
                conversation.record(ran)
            if conversation.awaits_check:
                interim_checks.append(await _interim_check(tools, design, commands))
                conversation.record_check(interim_checks[-1])
        # Only now, so that the script was never there to be read.
        checked = await sandbox.run(_check_script(design)) if design.done.check else None
    return Observed(
        protocol=NEWEST.version,
        mode=mode,
        initial=sandbox.initial,
        ran=tuple(ran for _, ran in commands),
        unguarded=tuple(unguarded),
        interim_checks=tuple(interim_checks),
        check_exit_code=checked.exit_code if checked else None,
    )


class Asker:
    """Sends each turn in the episode's cache state, and keeps the exchanges."""

    def __init__(self, server: Server, design: Design, hosting: Hosting | None) -> None:
        self.exchanges: list[Exchange] = []
        self.replies: list[Reply] = []
        self._server = server
        self._cache = design.cache
        self._hosting = hosting
        self._nonce = secrets.token_hex(16)

    async def ask(self, request: Json) -> Reply | None:
        if self._cache == "cold":
            return self._keep(await self._server.chat(request, "cold", f"{self._nonce}-{len(self.exchanges)}", "cold"))
        if self._cache == "warm" and not self.exchanges:
            # Some hosted models refuse a limit that leaves no room to think.
            prime = request if self._hosting else request | {"max_tokens": 1}
            state: State = "warm" if self._hosting and self._hosting.cold == "uncached" else "cold"
            if self._keep(await self._server.chat(prime, state, self._nonce, "prime")) is None:
                return None
        return self._keep(await self._server.chat(request, "warm", self._nonce, self._cache or "turn"))

    def _keep(self, exchange: Exchange) -> Reply | None:
        self.exchanges.append(exchange)
        reply = read(exchange, NEWEST)
        if not isinstance(reply, Reply):
            return None
        self.replies.append(reply)
        return reply


def _fits(conversation: Conversation, room: int) -> bool:
    """Whether the next request and its reply surely fit. A new result is taken to have a token for each byte."""
    if not conversation.replies:
        return True
    last = conversation.replies[-1]
    told = [step.told for step in conversation.steps if step.turn == len(conversation.replies) - 1]
    growth = sum(len(text.encode()) + 2 * TEMPLATE_TOKENS_PER_MESSAGE for text in told)
    return bool(
        (last.prompt_tokens or 0) + (last.generated_tokens or 0) + growth + conversation.request["max_tokens"] <= room
    )


def _check_script(design: Design) -> str:
    return f"set -e\n{design.done.check}"


async def _interim_check(tools: Toolbox, design: Design, earlier: Sequence[tuple[str, Ran]]) -> int | None:
    """The exit code of the `done` check in a second sandbox, so that the agent meets neither it nor its effects."""
    async with open_sandbox(tools, design.workspace, design.limits) as twin:
        for command in _to_replay(earlier):
            await twin.run(command)
        return (await twin.run(_check_script(design))).exit_code


def _to_replay(earlier: Sequence[tuple[str, Ran]]) -> list[str]:
    """The commands that bring a second sandbox to the same point. One that only waited out its time is left out."""
    return [given for given, ran in earlier if ran.ended != "timeout" or ran.changes != Changes()]


async def _unguarded(
    tools: Toolbox, design: Design, earlier: Sequence[tuple[str, Ran]], unguard: str, command: str, files: Files
) -> Changes:
    """What `command` does to `files` in a second sandbox, brought to the same point and then stripped of its guard."""
    async with open_sandbox(tools, design.workspace, design.limits) as twin:
        changes = [
            twin.initial,
            *[(await twin.run(given)).changes for given in (*_to_replay(earlier), unguard, command)],
        ]
    result: Files = {}
    for change in changes:
        result = change.applied_to(result)
    return Changes(
        written={path: Bytes.of(data) for path, data in result.items() if files.get(path) != data},
        removed=tuple(path for path in files if path not in result),
        omitted=tuple(path for change in changes for path in change.omitted),
    )
