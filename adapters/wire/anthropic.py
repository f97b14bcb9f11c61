"""Anthropic's Messages format."""

import json

from studyseal.adapters.wire.reply import Reading, Reply, count, name, text
from studyseal.adapters.wire.stored import Json

# For a model without structured output, litellm asks for a JSON-schema reply as a call to this tool.
SCHEMA_TOOL = "json_tool_call"
FINISHES = {"max_tokens": "length", "model_context_window_exceeded": "length", "refusal": "content_filter"}


def recognises(body: Json) -> bool:
    return body.get("type") == "message"


def reply(body: Json, reading: Reading) -> Reply:
    blocks, usage = body["content"], body.get("usage") or {}
    # Its input_tokens are only those that were neither read from the cache nor written to it.
    fresh = count(usage.get("input_tokens"))
    cached, written = count(usage.get("cache_read_input_tokens")), count(usage.get("cache_creation_input_tokens"))
    signed = [block for block in blocks if block["type"] in ("thinking", "redacted_thinking")]
    calls = [(text(block["name"]), json.dumps(block["input"])) for block in blocks if block["type"] == "tool_use"]
    texts = [text(block["text"]) for block in blocks if block["type"] == "text"]
    return Reply(
        id=name(body.get("id")),
        content="".join([*texts, *(arguments for tool, arguments in calls if tool == SCHEMA_TOOL)]),
        reasoning="".join(text(block.get("thinking")) for block in signed),
        tool_calls=tuple(call for call in calls if call[0] != SCHEMA_TOOL),
        finish_reason=FINISHES.get(text(body["stop_reason"]), "stop"),
        prompt_tokens=None if fresh is None else fresh + (cached or 0) + (written or 0),
        cached_tokens=cached,
        generated_tokens=count(usage.get("output_tokens")),
        written_tokens=written,
        hides_reasoning=bool(signed),
        model=name(body.get("model")),
        echo={"thinking_blocks": signed} if signed else {},
    )
