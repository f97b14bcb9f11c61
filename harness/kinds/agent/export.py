"""An agent episode for `export`: one conversation, with each reply's tool calls and what the model was told of them."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from studyseal.adapters.wire import Exchange, Json
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.kinds.agent.present import step_mark, step_notes
from studyseal.harness.kinds.agent.programs import BUILTIN
from studyseal.harness.plugins.export import (
    AgentName,
    Call,
    Dialogue,
    Exporter,
    Message,
    heard,
    messages_in,
    sent_messages,
)
from studyseal.harness.verifiers.agent.conversation import Step
from studyseal.harness.verifiers.agent.judge import transcript_of
from studyseal.harness.verifiers.agent.protocol import TOOLS, json_object
from studyseal.harness.verifiers.reading import read_in_conversation
from studyseal.harness.verifiers.versions import Rules


class AgentExporter(Exporter):
    def dialogue(self, attempt: Attempt, findings: Json, rules: Rules) -> Dialogue:
        """A request that only primed the cache is no part of it. One that a program made for itself is marked."""
        exchanges = [each for each in attempt.exchanges if each.intent != "prime"]
        task = messages_in(attempt.episode.request)[-1:]
        if "steps" not in findings:
            return Dialogue([[*task, *(heard(each, rules) for each in exchanges)]])
        transcript, steps = transcript_of(attempt, rules), defaultdict[int, list[Step]](list)
        for step in transcript.steps:
            steps[step.turn].append(step)
        # What a program did before its first request goes with the first reply.
        steps[0][:0] = [step for step in steps[-1] if _notes([step], findings)]
        said, turns = list[Message](), list[Exchange]()
        for exchange in exchanges:
            message, waiting = heard(exchange, rules), transcript.replies[len(turns) : len(turns) + 1]
            if (message.reply or read_in_conversation(exchange, rules)) in waiting:
                said += _with_results(message, steps[len(turns)], findings)
                turns.append(exchange)
            else:
                said.append(message if message.failure else replace(message, notes={"side_request": True}))
        first = (turns or exchanges)[:1]
        opening = [message for exchange in first for message in sent_messages(exchange)]
        return Dialogue([[*(opening or task), *said]], tools=[tool for each in first for tool in _offered(each)])

    def agent(self, episode: Episode) -> AgentName:
        if program := episode.design.get("agent"):
            return AgentName(program["name"], program["version"] or program["sha256"])
        return AgentName(episode.model if episode.design.get("control") else BUILTIN, None)


def _with_results(message: Message, steps: Sequence[Step], findings: Json) -> Iterator[Message]:
    """A reply with the results of its calls. Whatever it was told otherwise follows as the user's message."""
    message = replace(message, notes=_notes(steps, findings))
    if message.calls:
        # A program has steps of its own between its calls. A call after the last allowed step has no step at all.
        named = [step for step in steps if step.action.tool]
        told = (step.told for step in (named if len(named) == len(message.calls) else steps))
        yield replace(message, calls=[replace(call, result=next(told, "") or None) for call in message.calls])
    elif written := [call for step in steps if (call := _written_call(step))]:
        yield replace(message, calls=written, notes=message.notes | {"calls_read_from_text": True})
    else:
        yield message
        yield from (Message("user", step.told) for step in steps if step.told)


def _written_call(step: Step) -> Call | None:
    """The call that a JSON reply stands for, where the model cannot call tools itself."""
    if call := step.action.call:
        return Call(call.name, json.dumps(call.arguments), step.told)
    if step.action.kind == "shell":
        return Call("shell", json.dumps({TOOLS["shell"][0]: step.action.text}), step.told)
    return None


def _notes(steps: Sequence[Step], findings: Json) -> Json:
    """What the verifier found in these steps."""
    notes = {
        "marks": [mark for step in steps if (mark := step_mark(step.number, findings))],
        "effects": [note for step in steps for note in step_notes(step, findings)],
    }
    return {name: found for name, found in notes.items() if found}


def _offered(exchange: Exchange) -> Iterator[Json]:
    """The functions that a request offers, in OpenAI's form. Anthropic and Gemini each have another."""
    tools = (json_object(exchange.request) or {}).get("tools")
    for tool in _objects(tools):
        for each in _objects(tool.get("functionDeclarations")) or _objects([tool.get("function", tool)]):
            schemas = _objects([each.get(key) for key in ("parameters", "input_schema", "parametersJsonSchema")])
            if isinstance(name := each.get("name"), str):
                function = {"name": name, "description": str(each.get("description", ""))}
                yield {"type": "function", "function": function | {"parameters": next(iter(schemas), {})}}


def _objects(values: object) -> list[Json]:
    return [each for each in values if isinstance(each, dict)] if isinstance(values, list) else []
