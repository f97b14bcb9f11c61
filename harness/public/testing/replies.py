"""Writes the fake model's reply, which is a chat completion, in the format that was asked for: whole, or as a stream.

The fields are those of `ChatCompletionChunk` and `Response` in the openai package, of Anthropic's reference for
POST /v1/messages, and of `GenerateContentResponse` in Gemini's.
"""

import json
import secrets
from collections.abc import Iterator
from contextlib import suppress

from studyseal.testing.queue import Json
from studyseal.testing.requests import Format

PIECE = 16  # How many characters an event of a stream holds. They are few, so that a secret spans several events.
# How each format says, in the middle of a stream, that the server failed.
STREAM_ERRORS: dict[Format, Json] = {
    "chat": {"error": {"code": 500, "message": "The engine failed.", "type": "server_error"}},
    "responses": {"type": "error", "code": "server_error", "message": "The engine failed.", "param": None},
    "anthropic": {"type": "error", "error": {"type": "api_error", "message": "The engine failed."}},
    "gemini": {"error": {"code": 500, "message": "The engine failed.", "status": "INTERNAL"}},
}


def whole(format: Format, reply: Json, request: Json) -> Json:
    """`reply` as one body. `request` is in chat form."""
    if format == "responses":
        return _responses(reply, request)
    return reply if format == "chat" else _anthropic(reply) if format == "anthropic" else _gemini(reply)


def events(format: Format, reply: Json, request: Json) -> list[Json]:
    """`reply` as the events of a stream."""
    body = whole(format, reply, request)
    if format == "chat":
        return list(_chat_events(body, (request.get("stream_options") or {}).get("include_usage", False)))
    if format == "responses":
        return [event | {"sequence_number": number} for number, event in enumerate(_responses_events(body))]
    return list(_anthropic_events(body) if format == "anthropic" else _gemini_events(body))


def server_sent(format: Format, stream: list[Json]) -> tuple[bytes, ...]:
    """The bytes of each event, with the line that ends a stream of chat completion chunks."""
    names = (f"event: {event['type']}\n" if "type" in event else "" for event in stream)
    sent = [f"{name}data: {json.dumps(event)}\n\n" for name, event in zip(names, stream, strict=True)]
    return tuple(each.encode() for each in sent + ["data: [DONE]\n\n"] * (format == "chat"))


def as_listed(reply: Json, slot: int) -> Json:
    """`reply` in llama.cpp's own format."""
    [choice], usage = reply["choices"], reply["usage"]
    return {
        "content": choice["message"]["content"],
        "id_slot": slot,
        "model": reply["model"],
        "tokens_predicted": usage["completion_tokens"],
        "tokens_evaluated": usage["prompt_tokens"],
        "stop_type": "limit" if choice["finish_reason"] == "length" else "eos",
        "timings": {"cache_n": usage["prompt_tokens_details"]["cached_tokens"]},
        "completion_probabilities": choice["logprobs"]["content"],
    }


def as_text_completion(reply: Json) -> Json:
    [choice] = reply["choices"]
    entries = choice["logprobs"]["content"]
    logprobs = {
        "tokens": [entry["token"] for entry in entries],
        "token_logprobs": [entry["logprob"] for entry in entries],
        "top_logprobs": [{rival["token"]: rival["logprob"] for rival in entry["top_logprobs"]} for entry in entries],
    }
    text = {"text": choice["message"]["content"], "logprobs": logprobs}
    return reply | {"choices": [{key: value for key, value in choice.items() if key != "message"} | text]}


class _Said:
    """The parts of a chat completion that every format has."""

    def __init__(self, reply: Json) -> None:
        [choice], usage = reply["choices"], reply["usage"]
        message, details = choice["message"], usage.get("prompt_tokens_details") or {}
        self.text: str = message.get("content") or ""
        self.reasoning: str = message.get("reasoning") or message.get("reasoning_content") or ""
        self.calls: list[Json] = [{"id": call["id"], **call["function"]} for call in message.get("tool_calls") or ()]
        self.finish: str = "tool_calls" if self.calls and choice["finish_reason"] == "stop" else choice["finish_reason"]
        self.prompt: int = usage["prompt_tokens"]
        self.generated: int = usage["completion_tokens"]
        self.cached: int | None = details.get("cached_tokens")


def _pieces(text: str) -> list[str]:
    return [text[start : start + PIECE] for start in range(0, len(text), PIECE)]


def _as_object(arguments: str) -> object:
    """A call's arguments, for a format that cannot hold ones that are not JSON."""
    with suppress(ValueError):
        return json.loads(arguments)
    return {}


def _chat_events(reply: Json, with_usage: bool) -> Iterator[Json]:
    said = _Said(reply)
    deltas: list[Json] = [{"role": "assistant", "content": ""}]
    deltas += [{"reasoning_content": piece} for piece in _pieces(said.reasoning)]
    deltas += [{"content": piece} for piece in _pieces(said.text)]
    for index, call in enumerate(said.calls):
        opening = {"id": call["id"], "type": "function", "function": {"name": call["name"], "arguments": ""}}
        rest = [{"function": {"arguments": piece}} for piece in _pieces(call["arguments"])]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in (opening, *rest)]
    chunk = {"id": reply["id"], "object": "chat.completion.chunk", "created": 1, "model": reply["model"]}
    yield from (chunk | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas)
    yield chunk | {"choices": [{"index": 0, "delta": {}, "finish_reason": said.finish}]}
    if with_usage:
        yield chunk | {"choices": [], "usage": reply["usage"] | {"total_tokens": said.prompt + said.generated}}


def _responses(reply: Json, request: Json) -> Json:
    said, items = _Said(reply), list[Json]()
    if said.reasoning:
        items.append({"type": "reasoning", "summary": [{"type": "summary_text", "text": said.reasoning}]})
    if said.text or not (said.calls or said.reasoning):
        part = {"type": "output_text", "text": said.text, "annotations": [], "logprobs": []}
        items.append({"type": "message", "role": "assistant", "content": [part]})
    offered = {tool["function"]["name"]: tool for tool in request.get("tools", ())}
    for call in said.calls:
        tool = offered.get(call["name"], {})
        kind, field = ("custom_tool_call", "input") if tool.get("type") == "custom" else ("function_call", "arguments")
        namespace = {"namespace": tool["namespace"]} if "namespace" in tool else {}
        items.append({"type": kind, "call_id": call["id"], "name": call["name"], field: call["arguments"], **namespace})
    cut_by = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(said.finish)
    return {
        "id": reply["id"],
        "object": "response",
        "created_at": 1,
        "model": reply["model"],
        "status": "incomplete" if cut_by else "completed",
        "error": None,
        "incomplete_details": cut_by and {"reason": cut_by},
        "tools": [],
        "tool_choice": "auto",
        "parallel_tool_calls": True,
        "output": [{"id": f"item_{secrets.token_hex(8)}", "status": "completed", **item} for item in items],
        "usage": {
            "input_tokens": said.prompt,
            "output_tokens": said.generated,
            "total_tokens": said.prompt + said.generated,
            "input_tokens_details": None
            if said.cached is None
            else {"cached_tokens": said.cached, "cache_write_tokens": 0},
            "output_tokens_details": {"reasoning_tokens": 0},
        },
    }


def _responses_events(body: Json) -> Iterator[Json]:
    yield {"type": "response.created", "response": body | {"status": "in_progress", "output": [], "usage": None}}
    for index, item in enumerate(body["output"]):
        field = next(key for key in ("content", "summary", "arguments", "input") if key in item)
        opened = item | {field: type(item[field])(), "status": "in_progress"}
        yield {"type": "response.output_item.added", "output_index": index, "item": opened}
        yield from (event | {"output_index": index, "item_id": item["id"]} for event in _item_events(item, field))
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    yield {"type": f"response.{body['status']}", "response": body}


def _item_events(item: Json, field: str) -> Iterator[Json]:
    """The events that fill in `field`, which is a call's text or a list of one part."""
    if isinstance(item[field], str):
        yield from ({"type": f"response.{item['type']}_{field}.delta", "delta": each} for each in _pieces(item[field]))
        yield {"type": f"response.{item['type']}_{field}.done", field: item[field]}
        return
    [part], place = item[field], {f"{field}_index": 0}
    of_part, of_text = (
        ("content_part", "output_text") if field == "content" else ("reasoning_summary_part", "reasoning_summary_text")
    )
    yield {"type": f"response.{of_part}.added", "part": part | {"text": ""}, **place}
    yield from (
        {"type": f"response.{of_text}.delta", "delta": each, "logprobs": [], **place} for each in _pieces(part["text"])
    )
    yield {"type": f"response.{of_text}.done", "text": part["text"], "logprobs": [], **place}
    yield {"type": f"response.{of_part}.done", "part": part, **place}


def _anthropic(reply: Json) -> Json:
    said = _Said(reply)
    blocks: list[Json] = [{"type": "thinking", "thinking": said.reasoning, "signature": "SIGNED"}] * bool(
        said.reasoning
    )
    blocks += [{"type": "text", "text": said.text}] * bool(said.text)
    blocks += [
        {"type": "tool_use", "id": call["id"], "name": call["name"], "input": _as_object(call["arguments"])}
        for call in said.calls
    ]
    usage = {"input_tokens": said.prompt - (said.cached or 0), "output_tokens": said.generated}
    usage |= {"cache_creation_input_tokens": 0} | (
        {} if said.cached is None else {"cache_read_input_tokens": said.cached}
    )
    stops = {"tool_calls": "tool_use", "length": "max_tokens", "content_filter": "refusal"}
    return {
        "id": reply["id"],
        "type": "message",
        "role": "assistant",
        "model": reply["model"],
        "content": blocks,
        "stop_reason": stops.get(said.finish, "end_turn"),
        "stop_sequence": None,
        "usage": usage,
    }


def _anthropic_events(body: Json) -> Iterator[Json]:
    usage = body["usage"]
    opened: Json = body | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    yield {"type": "message_start", "message": opened}
    for index, block in enumerate(body["content"]):
        if block["type"] == "tool_use":
            empty: Json = {"input": {}}
            deltas = [
                {"type": "input_json_delta", "partial_json": each} for each in _pieces(json.dumps(block["input"]))
            ]
        else:
            empty = {field: "" for field in block if field != "type"}
            deltas = [{"type": f"{field}_delta", field: each} for field in empty for each in _pieces(block[field])]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": body["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": usage["output_tokens"]}}
    yield {"type": "message_stop"}


def _gemini(reply: Json) -> Json:
    said = _Said(reply)
    parts: list[Json] = [{"text": said.reasoning, "thought": True}] * bool(said.reasoning)
    parts += [{"text": said.text}] * bool(said.text or not said.calls)
    for call in said.calls:
        function = {"id": call["id"], "name": call["name"], "args": _as_object(call["arguments"])}
        parts.append({"functionCall": function, "thoughtSignature": "SIGNED"})
    finish = {"length": "MAX_TOKENS", "content_filter": "SAFETY"}.get(said.finish, "STOP")
    usage = {"promptTokenCount": said.prompt, "candidatesTokenCount": said.generated}
    usage["totalTokenCount"] = said.prompt + said.generated
    return {
        "responseId": reply["id"],
        "modelVersion": reply["model"],
        "candidates": [{"content": {"parts": parts, "role": "model"}, "finishReason": finish, "index": 0}],
        # Gemini leaves out a count of zero.
        "usageMetadata": usage | ({"cachedContentTokenCount": said.cached} if said.cached else {}),
    }


def _gemini_events(body: Json) -> Iterator[Json]:
    [candidate] = body["candidates"]
    *earlier, last = (
        piece
        for part in candidate["content"]["parts"]
        for piece in [part | {"text": each} for each in _pieces(part.get("text", ""))] or [part]
    )
    so_far = body | {"usageMetadata": {"promptTokenCount": body["usageMetadata"]["promptTokenCount"]}}
    yield from (so_far | {"candidates": [{"content": {"parts": [each], "role": "model"}}]} for each in earlier)
    yield body | {"candidates": [candidate | {"content": {"parts": [last], "role": "model"}}]}
