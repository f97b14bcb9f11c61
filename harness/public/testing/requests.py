"""Turns a request in any of the four formats into a chat completion's, so that one fake model answers them all.

In chat form, each message's content is one text, and a turn of the model's is one message.
"""

import json
import re
from typing import Any, Literal
from urllib.parse import urlsplit

from studyseal.testing.queue import Json

Format = Literal["chat", "responses", "anthropic", "gemini"]

_ROUTES: dict[Format, str] = {
    "chat": r"/chat/completions$",
    "responses": r"/responses$",
    "anthropic": r"/messages$",
    "gemini": r"/models/(?P<model>.+):(generateContent|streamGenerateContent)$",
}


def format_of(path: str) -> Format | None:
    return next((name for name, route in _ROUTES.items() if re.search(route, urlsplit(path).path)), None)


def in_chat_form(format: Format, path: str, body: Json) -> Json:
    """The request as a chat completion's. Fields that need no translation, such as `cache_salt`, stay as they are."""
    if format == "chat":
        return body | {"messages": [each | {"content": _text(each.get("content"))} for each in body["messages"]]}
    rest = dict(body)
    translated = {"responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[format](rest)
    if route := re.search(_ROUTES["gemini"], urlsplit(path).path):
        translated |= {"model": route["model"], "stream": ":stream" in path}
    translated["messages"] = _with_whole_turns(translated["messages"])
    return rest | {key: value for key, value in translated.items() if value not in (None, [])}


def _responses(body: Json) -> Json:
    """Takes out of `body` the fields that it translates, as do `_anthropic` and `_gemini`."""
    given = body.pop("input")
    items: list[Json] = [{"role": "user", "content": given}] if isinstance(given, str) else given
    messages = [_message("system", body.pop("instructions", None))]
    for item in items:
        kind = item.get("type", "message")
        if kind.endswith("_call_output"):
            messages.append(_message("tool", item["output"], tool_call_id=item.get("call_id")))
        elif kind.endswith("_call"):
            messages.append(
                _called(item["call_id"], item.get("name") or kind, item.get("arguments", item.get("input")))
            )
        elif kind == "message":
            messages.append(_message(item["role"], item["content"]))
    offered = [*(body.pop("tools", None) or ()), *(tool for item in items for tool in item.get("tools", ()))]
    tools = [
        _tool(each, each.get("parameters"), namespace=tool["name"] if "tools" in tool else None)
        for tool in offered
        for each in tool.get("tools", [tool])
    ]
    return {
        "messages": messages,
        "tools": tools,
        "max_tokens": body.pop("max_output_tokens", None),
        "response_format": _response_format(((body.get("text") or {}).get("format") or {}).get("schema")),
    }


def _anthropic(body: Json) -> Json:
    messages = [_message("system", body.pop("system", None))]
    for message in body.pop("messages"):
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                messages.append(_called(block["id"], block["name"], block["input"]))
            elif block["type"] == "tool_result":
                messages.append(_message("tool", block.get("content"), tool_call_id=block["tool_use_id"]))
            else:
                messages.append(_message(message["role"], [block]))
    form = (body.get("output_config") or {}).get("format") or {}
    tools = [_tool(tool, tool.get("input_schema")) for tool in body.pop("tools", ())]
    return {"messages": messages, "tools": tools, "response_format": _response_format(form.get("schema"))}


def _gemini(body: Json) -> Json:
    config = body.pop("generationConfig", {})
    messages = [_message("system", body.pop("systemInstruction", {}).get("parts"))]
    for content in body.pop("contents"):
        for part in content["parts"]:
            if call := part.get("functionCall"):
                messages.append(_called(call.get("id"), call["name"], call.get("args", {})))
            elif result := part.get("functionResponse"):
                said = result["response"].get("output", json.dumps(result["response"]))
                messages.append(_message("tool", str(said), tool_call_id=result.get("id")))
            elif not part.get("thought"):
                messages.append(_message("assistant" if content.get("role") == "model" else "user", [part]))
    declared = [each for tool in body.pop("tools", ()) for each in tool.get("functionDeclarations", ())]
    return {key: config.get(key) for key in ("seed", "temperature")} | {
        "messages": messages,
        "tools": [_tool(each, each.get("parametersJsonSchema") or each.get("parameters")) for each in declared],
        "max_tokens": config.get("maxOutputTokens"),
        "response_format": _response_format(config.get("responseJsonSchema") or config.get("responseSchema")),
    }


def _with_whole_turns(pieces: list[Json]) -> list[Json]:
    """Joins the neighbouring pieces of a model's turn, or of a user's, and leaves out an empty system message."""
    messages: list[Json] = []
    for piece in pieces:
        if messages and messages[-1]["role"] == piece["role"] != "tool":
            last = messages[-1]
            last["content"] = "\n".join(filter(None, (last["content"], piece["content"])))
            if "tool_calls" in piece:
                last["tool_calls"] = [*last.get("tool_calls", ()), *piece["tool_calls"]]
        elif piece["content"] or piece["role"] != "system":
            messages.append(piece)
    return messages


def _message(role: str, content: Any, **fields: object) -> Json:
    return {"role": "system" if role == "developer" else role, "content": _text(content) or "", **fields}


def _called(call_id: str | None, name: str, arguments: object) -> Json:
    function = {"name": name, "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments)}
    return _message("assistant", "", tool_calls=[{"id": call_id, "type": "function", "function": function}])


def _tool(tool: Json, parameters: Json | None, namespace: str | None = None) -> Json:
    """A tool on offer. Its `type` and `namespace` say how a call of it is written in the Responses format."""
    function = {"name": tool.get("name") or tool["type"], "parameters": parameters or {}}
    return {"type": tool.get("type", "function"), "function": function} | (
        {"namespace": namespace} if namespace else {}
    )


def _response_format(schema: Json | None) -> Json | None:
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}} if schema else None


def _text(content: str | list[Json] | None) -> str | None:
    return "\n".join(part["text"] for part in content if "text" in part) if isinstance(content, list) else content
