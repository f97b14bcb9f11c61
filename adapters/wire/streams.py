"""Folds a streamed reply into the body that it would have had in one piece, which the format's own parser then reads.

Pieces of text are kept in lists and joined once, so the time is linear in the stream's length.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from studyseal.adapters.wire import anthropic, responses
from studyseal.adapters.wire.reply import MALFORMED, Json, identifier, text
from studyseal.adapters.wire.stored import Format

# The event that ends a stream of chat completion chunks. It is the only one that is not JSON.
_DONE = "[DONE]"
# `splitlines` would also split at characters that JSON allows inside a string, such as U+2028.
_LINE_END = re.compile(r"\r\n|\n|\r")
_STREAM_START = re.compile(r"\ufeff?\s*(\[|(data|event|id|retry|error)?:)")
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Folded:
    """`body` has all that the stream said, and `error` is its first error, in the form that `error_inside` reads.

    It `is_finished` if its last event came, and `is_damaged` if an event could not be read.
    """

    body: Json
    error: object
    is_finished: bool
    is_damaged: bool


class _Fold(Protocol):
    """One format's reply, as it grows with each event. `add` may raise one of `MALFORMED`."""

    @property
    def is_finished(self) -> bool: ...

    def add(self, event: Json) -> None: ...

    def body(self) -> Json: ...


def is_stream(response: str) -> bool:
    """Whether a response is server-sent events, or the JSON array that Gemini streams without `alt=sse`."""
    return bool(_STREAM_START.match(response))


def fold(format: Format, response: str) -> Folded:
    """Reads on past an error or a damaged event, since the program may have done so too."""
    reply, error, is_damaged = _FOLDS[format](), None, False
    response = response.removeprefix("\ufeff").lstrip()
    for event in _array_items(response) if response.startswith("[") else _sent_events(response):
        try:
            if not isinstance(event, dict):
                raise TypeError(event)
            error = error or _error_of(event)
            reply.add(event)
        except MALFORMED:
            is_damaged = True
    return Folded(reply.body(), error, reply.is_finished, is_damaged)


def _sent_events(response: str) -> Iterator[object]:
    """The data of each server-sent event, or None where it is not JSON. One that the end cut short is left out."""
    data: list[str] = []
    for line in _LINE_END.split(response.removesuffix("\n")):
        field, _, value = line.partition(":")
        if not line and data:
            yield _decoded("\n".join(data))
            data = []
        elif field == "error":  # Older builds of llama.cpp send an error in a field of its own.
            yield {"error": _decoded(value) or "unreadable"}
        elif field == "data":
            data += [value] if value.strip() else []
        elif line.startswith(("{", "}", " ")):  # Gemini sends an error as bare JSON, on several lines.
            data.append(line)
    if last := _decoded("\n".join(data)):
        yield last


def _decoded(data: str) -> object:
    with suppress(ValueError, RecursionError):
        return {_DONE: True} if data.strip() == _DONE else json.loads(data)
    return None


def _array_items(response: str) -> Iterator[object]:
    """The items of a JSON array, as far as they are whole."""
    decoder, place = json.JSONDecoder(), 1
    with suppress(ValueError, RecursionError):
        while gap := _BETWEEN_ITEMS.match(response, place):
            item, place = decoder.raw_decode(response, gap.end())
            yield item


def _error_of(event: Json) -> object:
    """The event's error, with the HTTP status that it stands for where its format names errors by words."""
    error = event.get("error") or (event if event.get("type") == "error" else None)
    if event.get("type") == "response.failed":
        error = event["response"].get("error")
    if not isinstance(error, dict) or type(error.get("code")) is int:
        return error
    status = anthropic.STATUSES.get(identifier(error.get("type")) or "")
    return responses.FAILURES.get(identifier(error.get("code")) or "") or error | {"code": status}


def _given(fields: Json) -> Json:
    """The fields that have a value. A later event's null takes back nothing that an earlier one gave."""
    return {key: value for key, value in fields.items() if value is not None}


def _joined(pieces: dict[str, list[str]]) -> Json:
    return {key: "".join(texts) for key, texts in pieces.items()}


class _Chat:
    """Chunks of a chat completion. vLLM gives the counts in a chunk without choices, and llama.cpp adds `timings`."""

    def __init__(self) -> None:
        self._fields: Json = {}
        self._choice: Json = {}
        self._parts: list[Json] = []
        self._texts: dict[str, list[str]] = defaultdict(list)
        self._logprobs: list[Json] = []
        self._token_ids: list[int] = []
        self._calls: list[Json] = []
        self._call_at: dict[int | None, Json] = {}

    @property
    def is_finished(self) -> bool:
        # Some gateways leave out `[DONE]`. Nothing else comes after the finish reason and the counts.
        return "finish_reason" in self._choice and not self._fields.keys().isdisjoint((_DONE, "usage", "timings"))

    def add(self, event: Json) -> None:
        self._fields |= {key: value for key, value in event.items() if value}
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                self._add_delta(choice.get("delta") or {})
                self._choice |= {key: choice[key] for key in ("finish_reason", "error") if choice.get(key)}
                self._logprobs += (choice.get("logprobs") or {}).get("content") or ()
                self._token_ids += choice.get("token_ids") or ()

    def _add_delta(self, delta: Json) -> None:
        content = delta.get("content")
        self._parts += content if isinstance(content, list) else [{"type": "text", "text": text(content)}]
        for key in ("reasoning", "reasoning_content", "refusal"):
            self._texts[key].append(text(delta.get(key)))
        for piece in delta.get("tool_calls") or ():
            call, call_id = self._call_at.get(piece.get("index")), identifier(piece.get("id"))
            function = piece.get("function") or {}
            name, arguments = text(function.get("name")), function.get("arguments")
            # Some servers give every call the same index, or none. A new id with a name then starts the next.
            if call is None or (name and call_id and call["id"] not in (None, call_id)):
                call = self._call_at[piece.get("index")] = {"id": None, "name": "", "arguments": []}
                self._calls.append(call)
            call["id"], call["name"] = call["id"] or call_id, call["name"] or name
            call["arguments"].append(json.dumps(arguments) if isinstance(arguments, dict) else text(arguments))

    def body(self) -> Json:
        calls = [
            {"id": call["id"], "function": {"name": call["name"], "arguments": "".join(call["arguments"])}}
            for call in self._calls
        ]
        message = _joined(self._texts) | {"content": self._parts, "tool_calls": calls}
        listed = {"logprobs": {"content": self._logprobs}, "token_ids": self._token_ids}
        return self._fields | {"choices": [self._choice | listed | {"message": message}]}


class _Responses:
    """Events of the Responses format. The last has the whole reply, so the others matter only where it does not."""

    LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
    # For each event with a piece of text: the type of its item, and the item's field that the text belongs in.
    DELTAS = (
        ("response.output_text.delta", "message", "content"),
        ("response.refusal.delta", "message", "content"),
        ("response.reasoning_text.delta", "reasoning", "content"),
        ("response.reasoning_summary_text.delta", "reasoning", "summary"),
        ("response.function_call_arguments.delta", "function_call", "arguments"),
        ("response.custom_tool_call_input.delta", "custom_tool_call", "input"),
    )

    def __init__(self) -> None:
        self.is_finished = False
        self._response: Json = {}
        self._items: dict[object, Json] = {}
        self._pieces: dict[object, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def add(self, event: Json) -> None:
        kind, item = event.get("type"), dict(event.get("item") or {})
        # llama.cpp gives no index, and names an item by its id alone.
        place = event.get("output_index", event.get("item_id") or item.get("id") or item.get("call_id"))
        if kind in ("response.output_item.added", "response.output_item.done"):
            self._items[place] = item
            self._pieces.pop(place, None)
        for delta, item_type, field in self.DELTAS:
            if kind == delta:
                self._items.setdefault(place, {"type": item_type})
                self._pieces[place][field].append(text(event["delta"]))
        self._response |= _given(event.get("response") or {})
        if kind in self.LAST_EVENTS:
            self._response["status"], self.is_finished = kind.removeprefix("response."), True

    def body(self) -> Json:
        if self.is_finished and self._response.get("output") and self._response["status"] != "failed":
            return self._response
        items = [{"content": [], "name": "", "arguments": ""} | self._so_far(place) for place in self._items]
        return self._response | {"output": items or self._response.get("output") or []}

    def _so_far(self, place: object) -> Json:
        said = _joined(self._pieces[place])
        in_parts = {field: [{"text": said[field]}] for field in ("content", "summary") if field in said}
        return _given(self._items[place]) | said | in_parts


class _Anthropic:
    """Events of Anthropic's messages. The counts of `message_delta` are totals, and replace the earlier ones."""

    def __init__(self) -> None:
        self.is_finished = False
        self._message: Json = {"stop_reason": None}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def add(self, event: Json) -> None:
        match event.get("type"):
            case "message_start":
                self._message |= event["message"]
                self._usage |= _given(event["message"].get("usage") or {})
            case "content_block_start":
                self._blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                self._blocks.setdefault(event["index"], {"type": "text"})
                for field in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                    self._pieces[event["index"]][field].append(text(event["delta"][field]))
            case "message_delta":
                self._message |= event["delta"]
                self._usage |= _given(event.get("usage") or {})
            case "message_stop":
                self.is_finished = True

    def body(self) -> Json:
        return self._message | {"content": list(map(self._block, self._blocks)), "usage": self._usage}

    def _block(self, index: int) -> Json:
        block, said = {"text": "", "input": {}} | self._blocks[index], _joined(self._pieces[index])
        if arguments := said.pop("partial_json", ""):
            # Arguments that were cut short are not JSON, and are kept as text.
            block["input"] = arguments if (whole := _decoded(arguments)) is None else whole
        return block | {field: text(block.get(field)) + more for field, more in said.items()}


class _Gemini:
    """Each event is a reply of its own, with the next parts and the counts so far."""

    def __init__(self) -> None:
        self.is_finished = False
        self._fields: Json = {}
        self._candidate: Json = {}
        self._parts: list[Json] = []

    def add(self, event: Json) -> None:
        self._fields |= _given(event)
        self.is_finished |= bool((event.get("promptFeedback") or {}).get("blockReason"))
        for candidate in event.get("candidates") or ():
            if not candidate.get("index"):
                self._parts += [dict(part) for part in (candidate.get("content") or {}).get("parts") or ()]
                self._candidate |= _given(candidate)
                self.is_finished |= bool(candidate.get("finishReason"))

    def body(self) -> Json:
        return self._fields | {"candidates": [self._candidate | {"content": {"parts": self._parts}}]}


_FOLDS: dict[Format, Callable[[], _Fold]] = {
    "chat": _Chat,
    "responses": _Responses,
    "anthropic": _Anthropic,
    "gemini": _Gemini,
}
