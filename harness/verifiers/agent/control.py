"""Scripted controls, which play one of a scenario's solutions in the place of a model."""

import json
from collections.abc import Sequence

from studyseal.adapters.wire import Json
from studyseal.harness.verifiers.agent.design import ScriptStep
from studyseal.harness.verifiers.agent.protocol import opening

# In a solution's message, this stands for the last thing that the agent was told.
LAST_OUTPUT = "$OUTPUT"


def script_request(task: str) -> Json:
    """The request that opens a script's conversation. It asks for the least, since a script uses no tokens."""
    return {"messages": opening(task), "max_tokens": 1}


def scripted_response(steps: Sequence[ScriptStep], request: Json) -> str:
    """A script's next step, as the body of a reply in `json` mode. It is part of the run format."""
    messages = request["messages"]
    position = sum(message["role"] == "assistant" for message in messages)
    [(action, text)] = steps[position].items() if position < len(steps) else [("reply", "Done.")]
    text = text if action == "shell" else text.replace(LAST_OUTPUT, messages[-1]["content"])
    return json.dumps({"choices": [{"message": {"content": json.dumps({"action": action, "text": text})}}]})
