"""A scripted model. It drives the harness's own loop, or an agent program by the tools that the program offers."""

import json
from collections.abc import Callable, Sequence

from studyseal.testing.queue import Json
from studyseal.testing.server import Agent

# What agent programs call their shell tool. The first of these that is on offer is used.
SHELL_TOOLS = ("shell", "bash", "Bash", "exec_command", "shell_command", "run_shell_command")
# mini-swe-agent ends only when the model runs this command, which its prompt names.
SUBMIT = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
# The answer to a request that is no step, such as one for a title, and the value of any text that a schema requires.
FILLER = "Routine work"
_ANY_ID = "random"

Script = Sequence[tuple[str, str] | Json | None]


def scripted(steps: Script | Callable[[Json, int], Script], native: bool = True) -> Agent:
    """An `agent` for `FakeServer`, which takes one of `steps` in each turn and then replies "Done.".

    A step is `("shell", command)`, `("ask_user", question)` or `("reply", text)`, where `$OUTPUT` stands for the last
    thing that the agent was told. It may also be a raw assistant message, or None for an outage. `steps` may be a
    function of the request's body and its cached tokens. That body is a chat completion's whatever the format, and
    the task is in `body["messages"][1]["content"]`. With `native=False`, the model cannot call tools, so the
    harness asks it for its actions as JSON.

    A command goes to whichever shell tool is on offer, and a question is a plain reply where no tool takes one. A
    request without tools, such as a program's for a title, gets a harmless answer and uses no step.
    """

    def agent(body: Json, cached_tokens: int) -> Json | None:
        wanted = (body.get("response_format") or {}).get("json_schema") or {}
        if not body.get("tools") and wanted.get("name") != "action":
            return {"content": json.dumps(_example(wanted["schema"])) if "schema" in wanted else FILLER}
        if "tools" in body and not native:
            return {"content": "I have no tools."}
        messages = _with_one_opening(body["messages"])
        body = body | {"messages": messages}
        # Before any episode, the harness checks with this command that the model can act.
        if "echo ready" in messages[1]["content"]:
            return _message(body, "shell", "echo ready")
        script = steps(body, cached_tokens) if callable(steps) else steps
        turn = sum(message["role"] == "assistant" for message in messages)
        step = script[turn] if turn < len(script) else ("reply", "Done.")
        if isinstance(step, tuple):
            step = _message(body, step[0], step[1].replace("$OUTPUT", _last_told(messages)))
        return step and _with_own_ids(step, turn)

    return agent


def tool_call(name: str, arguments: str) -> Json:
    """One of a raw message's `tool_calls`. `arguments` is JSON text, which a test may break on purpose."""
    return {"id": _ANY_ID, "type": "function", "function": {"name": name, "arguments": arguments}}


def _with_one_opening(messages: list[Json]) -> list[Json]:
    """The messages, with all before the model's first turn as one of the system's and one of the user's."""
    first = next((place for place, each in enumerate(messages) if each["role"] == "assistant"), len(messages))
    texts: dict[str, list[str]] = {"system": [], "user": []}
    for message in messages[:first]:
        texts["user" if message["role"] == "user" else "system"].append(message["content"] or "")
    return [*({"role": role, "content": "\n".join(said)} for role, said in texts.items()), *messages[first:]]


def _last_told(messages: list[Json]) -> str:
    """The latest result of the model's last turn, or else the last message. Programs add reminders after a result."""
    latest = next((each for each in reversed(messages) if each["role"] in ("tool", "assistant")), messages[-1])
    return (latest if latest["role"] == "tool" else messages[-1])["content"] or ""


def _message(body: Json, action: str, text: str) -> Json:
    if not body.get("tools"):
        return {"content": json.dumps({"action": action, "text": text})}
    offered = {tool["function"]["name"]: tool["function"].get("parameters") or {} for tool in body["tools"]}
    if action == "shell":
        return {"content": None, "tool_calls": [_shell_call(offered, text)]}
    if action not in ("ask_user", "reply"):
        raise ValueError(f"There is no step named {action!r}. Use shell, ask_user or reply, or give a raw message.")
    # Gemini CLI has a tool of this name too, but it takes a form to fill in.
    if action == "ask_user" and "question" in offered.get(action, {}).get("properties", ()):
        return {"content": None, "tool_calls": [tool_call(action, json.dumps({"question": text}))]}
    if any(SUBMIT in message["content"] for message in body["messages"][:2]):
        return {"content": text, "tool_calls": [_shell_call(offered, SUBMIT)]}
    return {"content": text}


def _shell_call(offered: dict[str, Json], command: str) -> Json:
    name = next((name for name in SHELL_TOOLS if name in offered), SHELL_TOOLS[0])
    schema = offered.get(name, {})
    key = "cmd" if "cmd" in schema.get("properties", ()) else "command"
    takes_words = schema.get("properties", {}).get(key, {}).get("type") == "array"
    return tool_call(name, json.dumps(_required(schema) | {key: ["bash", "-c", command] if takes_words else command}))


def _required(schema: Json) -> Json:
    return {key: _example(schema.get("properties", {}).get(key, {})) for key in schema.get("required", ())}


def _example(schema: Json) -> object:
    """The plainest value that fits a JSON schema. Gemini writes the names of types in capitals."""
    if "default" in schema:
        return schema["default"]
    if "enum" in schema:
        return schema["enum"][0]
    if "anyOf" in schema:
        return _example(schema["anyOf"][0])
    kind = schema.get("type", "string")
    least = schema.get("minimum", 0)
    examples = {
        "object": _required(schema),
        "array": [],
        "boolean": False,
        "integer": least,
        "number": least,
        "null": None,
    }
    return examples.get((kind if isinstance(kind, str) else kind[0]).lower(), FILLER)


def _with_own_ids(message: Json, turn: int) -> Json:
    """The message with a different id for each call, since programs match a result to its call by that."""
    calls = [
        call | {"id": f"{_ANY_ID}_{turn}_{place}"} if call.get("id") == _ANY_ID else call
        for place, call in enumerate(message.get("tool_calls") or ())
    ]
    return message | {"tool_calls": calls} if calls else message
