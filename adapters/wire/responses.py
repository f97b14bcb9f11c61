"""OpenAI's Responses format: how a planned request is written in it, and how its reply is read.

A plan holds every request as a chat completion's. The verifier writes it here again, to check what was sent.
"""

import json
from collections.abc import Iterator

from studyseal.adapters.wire.openai import token_of
from studyseal.adapters.wire.reply import Json, Reading, Reply, count, identifier, name, text, without_trailing

PATH = "/responses"
# What `include` may ask a reply to hold.
ENCRYPTED_REASONING = "reasoning.encrypted_content"
WITH_LOGPROBS = "message.output_text.logprobs"
# The settings that this format holds inside another field.
NESTED = {
    "reasoning_effort": ("reasoning", "effort"),
    "verbosity": ("text", "verbosity"),
    "response_format": ("text", "format"),
}
# `api_version` is part of the address that litellm writes for Azure.
UNSENT = ("endpoint", "messages", "api_version")
RENAMED = {"max_tokens": "max_output_tokens", "max_completion_tokens": "max_output_tokens"}
# The fields of a reply that the server wrote. The others repeat the request's.
OWN_FIELDS = ("id", "object", "model", "provider", "status", "error", "incomplete_details", "output", "usage")
# A finish reason for each `status`, and for each reason why a reply is incomplete.
FINISHES = {"completed": "stop", "failed": "error", "cancelled": "abort"}
INCOMPLETE = {"max_output_tokens": "length", "content_filter": "content_filter"}
# A failed reply comes with HTTP 200 and one of these codes. Each is read as the error that it stands for.
_FILTERED = {"code": 400, "message": "content policy"}
FAILURES: dict[str, Json] = {
    "server_error": {"code": 500},
    "rate_limit_exceeded": {"code": 429},
    "context_length_exceeded": {"code": 400, "message": "context length"},
    "insufficient_quota": {"code": 402},
    **dict.fromkeys(("invalid_prompt", "content_filter", "bio_policy", "misalignment_policy_violation"), _FILTERED),
}
# The items that call one of the provider's own tools for the client to run, and the field that says what to do.
BUILT_IN_CALLS = {"local_shell_call": "action", "shell_call": "action", "apply_patch_call": "operation"}


def written(request: Json) -> Json:
    """The body for a chat request. The provider is asked to store nothing, so each body has the whole conversation.

    A withheld value's placeholder goes where the value would.
    """
    body: Json = {"input": [item for message in request["messages"] for item in _items(message)], "store": False}
    body |= {RENAMED.get(key, key): value for key, value in request.items() if key not in UNSENT}
    included = body.setdefault("include", [ENCRYPTED_REASONING])
    if body.pop("logprobs", False) and isinstance(included, list):
        body["include"] = [*included, WITH_LOGPROBS]
    if isinstance(body.get("tools"), list):
        # A function is strict here unless it says otherwise, and that would constrain the model's decoding.
        body["tools"] = [_flat(tool, "function", strict=False) for tool in body["tools"]]
    for key, part in (("tool_choice", "function"), ("response_format", "json_schema")):
        body |= {key: _flat(body[key], part)} if key in body else {}
    for key, (outer, inner) in NESTED.items():
        if key in body and isinstance(body.get(outer, {}), dict):
            body[outer] = body.get(outer, {}) | {inner: body.pop(key)}
    return body


def _flat(value: object, part: str, **defaults: object) -> object:
    """`{"type": "function", "function": {"name": ...}}` as `{"type": "function", "name": ...}`, and the like."""
    if not (isinstance(value, dict) and isinstance(value.get(part), dict)):
        return value
    return {"type": part, **defaults, **value[part]}


def _items(message: Json) -> Iterator[Json]:
    """One chat message as input items. A reply that has `output_items` goes back as it came."""
    if message["role"] == "tool":
        yield {"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}
        return
    calls = [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())]
    if "output_items" in message:
        for item in message["output_items"]:
            yield item | calls.pop(0) if item["type"] == "function_call" else item
    elif message["content"] or not calls:
        yield {"role": message["role"], "content": message["content"]}
    yield from calls


def recognises(body: Json) -> bool:
    return body.get("object") == "response"


def with_usual_error(body: Json) -> Json:
    """The body, with a failed reply's error as the other formats give one."""
    code = body["error"].get("code") if recognises(body) and isinstance(body.get("error"), dict) else None
    return body | {"error": FAILURES[code]} if code in FAILURES else body


def with_function_calls(body: Json) -> Json:
    """The body, with each call of a custom or a built-in tool as a function call. Only agent programs offer those."""
    return body | {"output": list(map(_as_function_call, body["output"]))}


def _as_function_call(item: Json) -> Json:
    if item["type"] == "custom_tool_call":
        return item | {"type": "function_call", "arguments": item.get("input")}
    if field := BUILT_IN_CALLS.get(item["type"]):
        call = {
            "name": item["type"].removesuffix("_call"),
            "arguments": json.dumps(item.get(field), ensure_ascii=False),
        }
        return item | call | {"type": "function_call", "call_id": item.get("call_id") or item.get("id")}
    return item


def reply(body: Json, reading: Reading) -> Reply:
    items, usage = body["output"], body.get("usage") or {}
    messages, thoughts, calls = (
        [item for item in items if item["type"] == kind] for kind in ("message", "reasoning", "function_call")
    )
    texts = ["".join(text(part.get("text") or part.get("refusal")) for part in each["content"]) for each in messages]
    # Remarks in the `commentary` phase come before the answer.
    remarks = next((n for n, each in enumerate(messages) if each.get("phase") != "commentary"), len(messages) - 1)
    entries = [entry for each in messages for part in each["content"] for entry in part.get("logprobs") or ()]
    # An open model's reasoning is in `content`. Of OpenAI's, there is at most a summary.
    reasoning = [text(part["text"]) for each in thoughts for part in each.get("content") or each.get("summary") or ()]
    reasoned = thoughts or count((usage.get("output_tokens_details") or {}).get("reasoning_tokens"))
    cache = usage.get("input_tokens_details") or {}
    is_encrypted = any(each.get("encrypted_content") for each in thoughts)
    # Items have random ids, so they go back only where a plain message would lose something.
    echoed = without_trailing(("reasoning",), items) if thoughts or any(each.get("phase") for each in messages) else []
    return Reply(
        id=name(body.get("id")),
        content="\n".join(texts),
        answer_start=sum(len(remark) + 1 for remark in texts[:remarks]),
        reasoning="\n".join(reasoning),
        tool_calls=tuple((text(call["name"]), text(call["arguments"])) for call in calls),
        call_ids=tuple(identifier(call.get("call_id")) for call in calls),
        finish_reason=_finish(body),
        prompt_tokens=count(usage.get("input_tokens")),
        cached_tokens=count(cache.get("cached_tokens")),
        generated_tokens=count(usage.get("output_tokens")),
        written_tokens=count(cache.get("cache_write_tokens")),
        tokens=tuple(token_of(entry, reading) for entry in entries),
        hides_reasoning=bool(reasoned) and not any(each.get("content") for each in thoughts),
        model=name(body.get("model")),
        served_by=name(body.get("provider")),
        echo={"output_items": echoed} if echoed else {},
        call_echoes=tuple({"id": text(call["call_id"])} if is_encrypted else {} for call in calls),
    )


def _finish(body: Json) -> str:
    """The finish reason, which is empty for a reply that is still queued or in progress."""
    if body.get("status") == "incomplete":
        return INCOMPLETE.get(text((body.get("incomplete_details") or {}).get("reason")), "error")
    return FINISHES.get(text(body.get("status")), "")
