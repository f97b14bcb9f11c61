"""How a kind gives one of its episodes to `export`: as conversations, in a form that belongs to no file format."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.adapters.wire.history import texts_in
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.verifiers.agent.protocol import json_object
from studyseal.harness.verifiers.reading import read
from studyseal.harness.verifiers.thinking import parts_of
from studyseal.harness.verifiers.versions import Rules

# Where the providers' formats keep a request's instructions, its conversation, and the text inside either.
_INSTRUCTIONS = ("system", "instructions", "systemInstruction", "system_instruction")
_CONVERSATION = ("messages", "contents", "input", "prompt")
_TEXT = ("text", "content", "parts")
_ROLES = {"system": "system", "developer": "system", "assistant": "assistant", "model": "assistant"}


@dataclass(frozen=True)
class Call:
    """A call of a tool. `arguments` is the text that the model wrote, and `result` what it was told, if anything."""

    name: str
    arguments: str
    result: str | None = None


@dataclass(frozen=True)
class Message:
    """What the `system`, the `user` or the `assistant` said. `notes` holds whatever else a reader should know of it.

    One that the model wrote has its `exchange` and its `reply`. If that request failed, `failure` is the reason, and
    `reply` is as much as arrived, if any did.
    """

    role: str
    text: str
    reasoning: str = ""
    calls: Sequence[Call] = ()
    exchange: Exchange | None = None
    reply: Reply | None = None
    failure: str | None = None
    notes: Json = field(default_factory=dict)


@dataclass(frozen=True)
class Dialogue:
    """All that was said in an episode. The conversation at `main` stands for it, where a format has room for one.

    `tools` are those on offer, each as a function in OpenAI's form.
    """

    conversations: Sequence[Sequence[Message]]
    main: int = -1
    tools: Sequence[Json] = ()


@dataclass(frozen=True)
class AgentName:
    """The agent under test. Its `version` is None if it is part of Studyseal."""

    name: str
    version: str | None


class Exporter:
    """The defaults give each request and its reply as a conversation of its own, of which the last is the main one."""

    def dialogue(self, attempt: Attempt, findings: Json, rules: Rules) -> Dialogue:
        return Dialogue([[*sent_messages(each), heard(each, rules)] for each in attempt.exchanges])

    def target(self, episode: Episode) -> str:
        """The expected answer, if there is one."""
        return expected if isinstance(expected := episode.design.get("expected"), str) else ""

    def agent(self, episode: Episode) -> AgentName | None:
        """The agent that acts in the episode. Only an episode that has one is written as a trajectory."""
        return None


def heard(exchange: Exchange, rules: Rules) -> Message:
    """The exchange's reply as a message, or its failure."""
    found = read(exchange, rules)
    reply, failure = (found, None) if isinstance(found, Reply) else (found.billed, found.reason)
    if reply is None:
        return Message("assistant", "", exchange=exchange, failure=failure)
    parts = parts_of(reply, rules)
    text = "\n".join(filter(None, (parts.preamble, parts.answer, parts.call)))
    calls = [Call(name, arguments) for name, arguments in reply.tool_calls]
    return Message("assistant", text, parts.reasoning, calls, exchange, reply, failure)


def sent_messages(exchange: Exchange) -> list[Message]:
    """The text of the messages that an exchange sent, in any provider's format."""
    return messages_in(json_object(exchange.request) or {})


def messages_in(request: Json) -> list[Message]:
    """The text of a request's messages. An agent program or a plug-in may have written it, so it can hold anything."""
    said = ((role, "\n".join(texts_in(content, _TEXT))) for role, content in _contents(request))
    return [Message(role, text) for role, text in said if text]


def _contents(request: Json) -> Iterator[tuple[str, object]]:
    yield from (("system", request[key]) for key in _INSTRUCTIONS if key in request)
    conversation: object = next((request[key] for key in _CONVERSATION if key in request), [])
    for each in conversation if isinstance(conversation, list) else [conversation]:
        yield _ROLES.get(str(each.get("role")), "user") if isinstance(each, dict) else "user", each
