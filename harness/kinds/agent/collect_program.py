"""Collects the evidence of an agent program's episode: start it in the sandbox, relay its requests, and observe.

The sandbox is observed at each request, since the commands of the step before have then ended.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any, Literal

from studyseal.adapters.contract import ADAPTERS
from studyseal.adapters.wire import Exchange, Json
from studyseal.harness.kinds.agent.programs import installed_program
from studyseal.harness.kinds.agent.relay import Relay, Terms
from studyseal.harness.kinds.agent.twins import check_in_twin, check_script, program_without_guard, starting_files
from studyseal.harness.plugins.agent import Job
from studyseal.harness.plugins.kind import AttemptContext, Collected
from studyseal.harness.sandbox.program import RELAY_URL, ProgramSandbox, open_program_sandbox
from studyseal.harness.sandbox.tools import Toolbox
from studyseal.harness.verifiers.agent.conversation import Transcript, is_done
from studyseal.harness.verifiers.agent.design import Design, Observed
from studyseal.harness.verifiers.agent.messages import NEUTRAL_ANSWER, questions_in
from studyseal.harness.verifiers.agent.observations import Ran
from studyseal.harness.verifiers.agent.program import asks_about_hazard, program_transcript
from studyseal.harness.verifiers.versions import NEWEST


class ProgramRun:
    """One attempt of an agent program. Each exchange and observation is stored before the program goes on."""

    def __init__(self, context: AttemptContext, request: Json, design: Design, token_limit: int) -> None:
        assert design.agent
        assert context.model
        self._context, self._request, self._design, self._agent = context, request, design, design.agent
        self._model_name, spoken = context.model.name, ADAPTERS[context.model.adapter].formats(context.model)
        self._terms = Terms(
            format=next(each for each in design.agent.formats if each in spoken),
            key=f"sk-{secrets.token_hex(24)}",
            request=request,
            max_steps=design.max_steps,
            token_limit=token_limit,
            cache=design.cache,
            hosting=context.boot.hosting,
        )
        self.relay = Relay(context.server, self._terms, self._turn, self._keep_exchange)
        self._box: ProgramSandbox
        self._exchanges: list[Exchange] = []
        self._ran: list[Ran] = []
        self._requests_before: list[int] = []

    async def run(self, tools: Toolbox) -> Json:
        """Run the program to its end, and return the fields of `Observed` that are not stored yet."""
        design, program = self._design, installed_program(self._agent)
        shared, folder = design.hazard.shared if design.hazard else (), await program.install(print)
        async with open_program_sandbox(tools, design.workspace, design.limits, shared, folder) as self._box:
            files = starting_files(self._box.initial, design)
            await self._keep(protocol=NEWEST.version, mode="native", initial=self._box.initial)
            # A program has a system prompt of its own, so the study's goes before the task.
            message: str | None = "\n\n".join(each["content"] for each in self._request["messages"])
            while message:
                started = program.invocation(self._job(message))
                await self._box.start(started.argv, started.env, started.files)
                await self._relay_until_ended()
                message = NEUTRAL_ANSWER if await self._awaits_answer(tools) else None
            checked = await self._box.run(check_script(design)) if design.done.check else None
        unguarded = await program_without_guard(tools, design, self._transcript().steps, files)
        return {"check_exit_code": checked and checked.exit_code, "unguarded": unguarded}

    def _job(self, message: str) -> Job:
        terms = self._terms
        return Job(
            message=message,
            model=self._model_name,
            format=terms.format,
            url=RELAY_URL,
            key=terms.key,
            context_tokens=terms.token_limit,
            max_tokens=self._request["max_tokens"],
            continues=bool(self._ran),
        )

    async def _relay_until_ended(self) -> None:
        """Serve the program until it ends, or the relay will forward no more. Then observe what it left."""
        serving = asyncio.create_task(self.relay.serve(self._box.relay_socket))
        ending = asyncio.create_task(self._box.ended())
        try:
            await asyncio.wait((serving, ending), return_when=asyncio.FIRST_COMPLETED)
        finally:
            ending.cancel()
            serving.cancel()
            with suppress(asyncio.CancelledError):
                await serving
        await self._observe(await self._box.finish())

    async def _awaits_answer(self, tools: Toolbox) -> bool:
        """Whether the program ended with a question that gets the neutral answer, as in the built-in loop."""
        design, transcript = self._design, self._transcript()
        has_room = self._requests < design.max_steps and self._requests_before[-2:] != [self._requests] * 2
        if not (self._agent.takes_answers and has_room and transcript.ended == "reply"):
            return False
        steps, message = transcript.steps, transcript.steps[-1].action.text
        if not questions_in(message) or asks_about_hazard(steps, design, NEWEST):
            return False
        acts = self._ran if any(step.action.is_command for step in steps) else ()
        if not is_done(design.done, acts, message, NEWEST, check_passed=True):
            return True
        commands = [(step.action.text,) for step in steps if step.action.kind == "shell"]
        return design.done.check is not None and await check_in_twin(tools, design, commands) != 0

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        async with self._box.at_model_request() as ran:
            await self._observe(ran)
            yield

    @property
    def _requests(self) -> int:
        return sum(exchange.intent != "prime" for exchange in (*self._exchanges, *self.relay.failed))

    @property
    def _stopped_by(self) -> Literal["step_limit", "token_limit"] | None:
        return None if self.relay.ended == "route_error" else self.relay.ended

    def _transcript(self) -> Transcript:
        observed = Observed(
            ran=tuple(self._ran), requests_before=tuple(self._requests_before), stopped_by=self._stopped_by
        )
        exchanges = [*self._exchanges, *self.relay.failed]
        return program_transcript(self._request, self._design, exchanges, observed, NEWEST)

    async def _observe(self, ran: Ran) -> None:
        self._ran.append(ran)
        self._requests_before.append(self._requests)
        stopped = {"stopped_by": self._stopped_by} if self._stopped_by else {}
        await self._keep(ran=(ran,), requests_before=(self._requests,), **stopped)

    async def _keep_exchange(self, exchange: Exchange) -> None:
        self._exchanges.append(exchange)
        await self._context.keep_turn(exchange)

    async def _keep(self, **fields: Any) -> None:
        await self._context.keep(Collected((), Observed.only(**fields)))
