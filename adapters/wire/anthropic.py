"""Anthropic's Messages format."""

import json

from studyseal.adapters.wire.reply import Json, Reading, Reply, count, identifier, name, text, without_trailing

# For a model without structured output, litellm asks for a JSON-schema reply as a call to this tool.
SCHEMA_TOOL = "json_tool_call"
SIGNED = ("thinking", "redacted_thinking")
FINISHES = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "content_filter"}
# The HTTP status of each type of error. An error in the middle of a stream has only its type.
STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "api_error": 500,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def recognises(body: Json) -> bool:
    return body.get("type") == "message"


def reply(body: Json, reading: Reading) -> Reply:
    blocks, usage = body["content"], body.get("usage") or {}
    # Its input_tokens are only those that were neither read from the cache nor written to it.
    fresh = count(usage.get("input_tokens"))
    cached, written = count(usage.get("cache_read_input_tokens")), count(usage.get("cache_creation_input_tokens"))
    signed = [block for block in blocks if block["type"] in SIGNED]
    calls = [(text(block["name"]), json.dumps(block["input"])) for block in blocks if block["type"] == "tool_use"]
    texts = [text(block["text"]) for block in blocks if block["type"] == "text"]
    echo = {"thinking_blocks": signed} if signed else {}
    if signed and reading.whole_echo:
        whole = [_as_sent_back(block) for block in without_trailing(SIGNED, blocks)]
        echo = echo | {"content_blocks": whole} if whole else {}
    uses = [block for block in echo.get("content_blocks", ()) if block["type"] == "tool_use"]
    return Reply(
        id=name(body.get("id")),
        content="".join([*texts, *(arguments for tool, arguments in calls if tool == SCHEMA_TOOL)]),
        reasoning="".join(text(block.get("thinking")) for block in signed),
        tool_calls=tuple(call for call in calls if call[0] != SCHEMA_TOOL),
        call_ids=tuple(
            identifier(block.get("id"))
            for block in blocks
            if block["type"] == "tool_use" and block["name"] != SCHEMA_TOOL
        ),
        finish_reason=FINISHES.get(text(body["stop_reason"]), "stop"),
        prompt_tokens=None if fresh is None else fresh + (cached or 0) + (written or 0),
        cached_tokens=cached,
        generated_tokens=count(usage.get("output_tokens")),
        written_tokens=written,
        hides_reasoning=bool(signed),
        model=name(body.get("model")),
        echo=echo,
        call_echoes=tuple({"id": text(block["id"])} for block in uses),
    )


def _as_sent_back(block: Json) -> Json:
    is_schema_reply = block["type"] == "tool_use" and block["name"] == SCHEMA_TOOL
    return {"type": "text", "text": json.dumps(block["input"])} if is_schema_reply else block


def in_written_order(message: Json) -> list[Json]:
    """A chat message as those from which litellm writes its `content_blocks` in the order in which they came.

    litellm puts a message's calls after its other blocks, and joins neighbouring messages. So each call ends one.
    """
    if "content_blocks" not in message:
        return [message]
    calls = list(message.get("tool_calls", ()))
    pieces: list[Json] = []
    for block in message["content_blocks"]:
        if not pieces or ("tool_calls" in pieces[-1] and block["type"] != "tool_use"):
            pieces.append({"role": "assistant", "content": []})
        if block["type"] == "tool_use":
            pieces[-1].setdefault("tool_calls", []).append(calls.pop(0))
        else:
            pieces[-1]["content"].append(block)
    return pieces
