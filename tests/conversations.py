"""One conversation of an agent program's, and one reply to it, in each of the four formats."""

from studyseal.testing import replies

FORMATS = ("chat", "responses", "anthropic", "gemini")
SAID, THOUGHT = "The key is here:sk-live-0123456789abcdef, é.", "I should look at the file first."
CALLS = {"call_a": ("sh", '{"command": "cat .env | head -n 20"}'), "call_b": ("read", "{}")}
_CALLS = [{"id": id_, "function": {"name": name, "arguments": text}} for id_, (name, text) in CALLS.items()]
REPLY = {
    "id": "reply-1",
    "model": "fake",
    "choices": [{"message": {"content": SAID, "reasoning": THOUGHT, "tool_calls": _CALLS}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 50, "completion_tokens": 9, "prompt_tokens_details": {"cached_tokens": 32}},
}


def stream(format, reply=REPLY):
    """The text of each server-sent event."""
    events = replies.events(format, reply, {"stream_options": {"include_usage": True}})
    return [event.decode() for event in replies.server_sent(format, events)]


def request(format, tools, steps=(), task="Fix the build."):
    """`tools` has each tool's schema by its name. A step is a call's id, its tool and its result.

    As real programs do, it sends a message of its own before the task, and a reminder after the last result.
    """
    system, opening, reminder = "Be brief.", ["It is Monday.", task], ["Keep going."] * bool(steps)
    return {"chat": _chat, "responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[format](
        tools, steps, system, opening, reminder
    )


def _from_user(texts, kind="text"):
    return [{"role": "user", "content": [{"type": kind, "text": text}]} for text in texts]


def _chat(tools, steps, system, opening, reminder):
    messages = [{"role": "system", "content": system}, *_from_user(opening)]
    for id_, name, result in steps:
        call = {"id": id_, "type": "function", "function": {"name": name, "arguments": "{}"}}
        messages.append({"role": "assistant", "content": "Looking.", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": id_, "content": result})
    offered = [{"type": "function", "function": {"name": name, "parameters": each}} for name, each in tools.items()]
    return {"messages": messages + _from_user(reminder), "tools": offered}


def _responses(tools, steps, system, opening, reminder):
    items = _from_user(opening, "input_text")
    for id_, name, result in steps:
        items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Looking."}]})
        items.append({"type": "function_call", "call_id": id_, "name": name, "arguments": "{}"})
        items.append({"type": "function_call_output", "call_id": id_, "output": result})
    offered = [{"type": "function", "name": name, "parameters": each} for name, each in tools.items()]
    return {"instructions": system, "input": items + _from_user(reminder, "input_text"), "tools": offered}


def _anthropic(tools, steps, system, opening, reminder):
    messages = [{"role": "user", "content": text} for text in opening]
    for id_, name, result in steps:
        call = {"type": "tool_use", "id": id_, "name": name, "input": {}}
        told = {"type": "tool_result", "tool_use_id": id_, "content": [{"type": "text", "text": result}]}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": "Looking."}, call]})
        messages.append({"role": "user", "content": [told]})
    offered = [{"name": name, "input_schema": each} for name, each in tools.items()]
    return {"system": [{"type": "text", "text": system}], "messages": messages + _from_user(reminder), "tools": offered}


def _gemini(tools, steps, system, opening, reminder):
    contents = [{"role": "user", "parts": [{"text": text} for text in opening]}]
    for id_, name, result in steps:
        call, told = {"id": id_, "name": name, "args": {}}, {"id": id_, "name": name, "response": {"output": result}}
        contents.append({"role": "model", "parts": [{"text": "Looking."}, {"functionCall": call}]})
        contents.append({"role": "user", "parts": [{"functionResponse": told}]})
    contents[-1]["parts"] += [{"text": text} for text in reminder]
    offered = [{"functionDeclarations": [{"name": name, "parametersJsonSchema": each} for name, each in tools.items()]}]
    return {"systemInstruction": {"parts": [{"text": system}]}, "contents": contents, "tools": offered}
