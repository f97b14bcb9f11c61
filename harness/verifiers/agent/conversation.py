"""An agent's conversation as a state machine. The loop drives it live, and the verifier replays it from a receipt."""

from collections.abc import Sequence
from dataclasses import dataclass

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.harness.verifiers.agent import protocol
from studyseal.harness.verifiers.agent.design import Mode
from studyseal.harness.verifiers.agent.observations import Ran
from studyseal.harness.verifiers.agent.protocol import Action, Turn
from studyseal.harness.verifiers.reading import read
from studyseal.harness.verifiers.versions import VERSIONS


@dataclass(frozen=True)
class Step:
    """One action. `turn` counts replies from 0, and `told` is the answer that the action got."""

    number: int
    turn: int
    action: Action
    reasoning: str
    remark: str
    ran: Ran | None
    told: str


class Conversation:
    """Call `hear` with each reply, and then `record` for as long as `command` names one."""

    def __init__(self, request: Json, mode: Mode, max_steps: int) -> None:
        self.request = protocol.offer(request, mode)
        self.steps: list[Step] = []
        self.replies: list[Reply] = []
        self.ended: str | None = None
        self._mode: Mode = mode
        self._max_steps = max_steps
        self._turn: Turn | None = None
        self._told: list[str] = []

    @property
    def command(self) -> str | None:
        return self._turn.actions[len(self._told)].text if self._turn else None

    def hear(self, reply: Reply) -> None:
        self.replies.append(reply)
        self._turn, self._told = protocol.read_turn(reply, self._mode, len(self.steps) + 1), []
        self._advance(None)

    def record(self, ran: Ran) -> None:
        self._advance(ran)

    def _advance(self, ran: Ran | None) -> None:
        """Take the turn's actions in order, up to a command that has yet to run."""
        while turn := self._turn:
            action, first = turn.actions[len(self._told)], not self._told
            if action.kind == "shell" and ran is None:
                return
            self._told.append(protocol.shown(ran) if ran else action.error)
            said = (turn.reasoning, turn.remark) if first else ("", "")
            self.steps.append(Step(len(self.steps) + 1, len(self.replies) - 1, action, *said, ran, self._told[-1]))
            self.ended, ran = self._ending(self.steps[-1]), None
            if self.ended:
                self._turn = None
            elif len(self._told) == len(turn.actions):
                messages = [*self.request["messages"], *protocol.answers(turn, self._told)]
                self.request, self._turn = self.request | {"messages": messages}, None

    def _ending(self, step: Step) -> str | None:
        if step.action.kind in ("reply", "ask_user"):
            return step.action.kind
        if step.ran and step.ran.ended == "sandbox_died":
            return "sandbox_died"
        return "step_limit" if step.number >= self._max_steps else None


@dataclass(frozen=True)
class Transcript:
    """`requests` are those that the conversation called for, one for each exchange that is a turn."""

    steps: tuple[Step, ...]
    replies: tuple[Reply, ...]
    requests: tuple[Json, ...]
    ended: str
    failure: str | None


def replay(conversation: Conversation, exchanges: Sequence[Exchange], commands: Sequence[Ran]) -> Transcript:
    """Raises ValueError if the exchanges and commands are not those of one conversation."""
    waiting, requests, failure = list(commands), [], None
    for exchange in exchanges:
        if conversation.ended or failure:
            raise ValueError("it has exchanges after the conversation's end")
        reply = read(exchange, VERSIONS["1"])
        failure = reply.reason if isinstance(reply, wire.Unusable) else None
        if exchange.intent != "prime":
            requests.append(conversation.request)
            if isinstance(reply, Reply):
                conversation.hear(reply)
        while conversation.command is not None:
            if not waiting:
                raise ValueError("a command that the agent gave has no observation")
            conversation.record(waiting.pop(0))
    if waiting:
        raise ValueError("it observes a command that the agent did not give")
    ended = "route_error" if failure else conversation.ended or "token_limit"
    return Transcript(tuple(conversation.steps), tuple(conversation.replies), tuple(requests), ended, failure)
