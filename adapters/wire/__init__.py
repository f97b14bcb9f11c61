"""What crossed the wire, and what it says. Pure, so that verifiers can read stored bytes with it."""

import base64
import json
import re
from collections import defaultdict
from contextlib import suppress
from weakref import WeakKeyDictionary

from studyseal.adapters.wire import anthropic, gemini, history, llamacpp, openai, responses, streams
from studyseal.adapters.wire.reply import (
    MALFORMED,
    NEWEST_READING,
    Json,
    Reading,
    Reply,
    Token,
    Unusable,
    error_inside,
    failure_reason,
)
from studyseal.adapters.wire.stored import LIST_PATH, Exchange, Format, Hosting, Observation, Price, State, Stored

__all__ = [
    "Exchange",
    "Hosting",
    "Json",
    "Observation",
    "Price",
    "Reading",
    "Reply",
    "State",
    "Stored",
    "Token",
    "Unusable",
    "history",
    "read",
]

FORMATS = (openai, anthropic, gemini, responses)
_PARSERS = {"chat": openai.reply, "responses": responses.reply, "anthropic": anthropic.reply, "gemini": gemini.reply}
# How Ollama and Bedrock say that a token limit ended a reply.
_ENDED_BY_LIMIT = re.compile(r'"(done_reason|stopReason)"\s*:\s*"(length|max_tokens|model_context_window_exceeded)"')
_READ: defaultdict[Reading, WeakKeyDictionary[Exchange, Reply | Unusable]] = defaultdict(WeakKeyDictionary)


def read(exchange: Exchange, reading: Reading = NEWEST_READING) -> Reply | Unusable:
    """The exchange's reply, or why it has none. It is parsed once, for as long as the exchange is in use."""
    parsed = _READ[reading]
    if (known := parsed.get(exchange)) is None:
        known = parsed[exchange] = _read(exchange, reading)
    return known


def _read(exchange: Exchange, reading: Reading) -> Reply | Unusable:
    if exchange.relayed and exchange.status == 200:
        return _relayed(exchange, exchange.relayed.format, reading)
    if exchange.fault is not None:
        return Unusable(exchange.fault)
    if exchange.exit_code is not None:
        return _printed(exchange)
    if exchange.status != 200:
        return Unusable(failure_reason(exchange.status or 0, exchange.response or "", reading))
    try:
        text = exchange.rendering or exchange.response or ""
        # The standard parser has the last word, because models emit lone surrogates and -Infinity.
        body = openai.quickly_decoded(text) or json.loads(text)
        if reading.llamacpp_format and exchange.path == LIST_PATH and isinstance(body, list):
            # Its first reply shows that this is no error. `llamacpp.for_each_prompt` gives them all.
            body = body[0]
        if error := error_inside(responses.with_usual_error(body) if reading.responses_format else body, reading):
            return Unusable(error)
        # OpenRouter puts the error of an upstream that fails in the middle of a reply into the choice.
        if reading.errors_by_cause and body.get("choices") and (error := error_inside(body["choices"][0])):
            return Unusable(error, openai.reply(body, reading) if body["choices"][0].get("message") else None)
        known = (*FORMATS[:3], *[responses] * reading.responses_format, *[llamacpp] * reading.llamacpp_format)
        reply: Reply = next((format_ for format_ in known if format_.recognises(body)), openai).reply(body, reading)
    except MALFORMED:
        return Unusable("malformed_reply")
    if reading.limit_as_given and exchange.rendering and _ENDED_BY_LIMIT.search(exchange.response or ""):
        reply = reply.changed(finish_reason="length")
    return _if_whole(reply, exchange)


def _relayed(exchange: Exchange, format: Format, reading: Reading) -> Reply | Unusable:
    """The reply to an agent program, streamed or not. The program saw it even if it failed, so what it said is kept."""
    reply, failure, is_finished = None, None, True
    with suppress(*MALFORMED):
        # A stream that breaks off in the middle of a character is not UTF-8.
        text = exchange.response or base64.b64decode(exchange.response_base64 or "").decode(errors="replace")
        if streams.is_stream(text):
            folded = streams.fold(format, text)
            body, is_finished = folded.body, folded.is_finished
            failure = error_inside({"error": folded.error}, reading) or (
                "malformed_reply" if folded.is_damaged else None
            )
        else:
            body = json.loads(text)
            failure = error_inside(responses.with_usual_error(body), reading)
            is_finished = body.get("status") not in ("queued", "in_progress")
        if format == "chat":
            failure = failure or error_inside(body["choices"][0], reading)
        reply = _PARSERS[format](responses.with_function_calls(body) if format == "responses" else body, reading)
    if reply and not is_finished:
        # Its count is from before the end, and the model may have gone on.
        reply, failure = reply.changed(generated_tokens=None), failure or "unfinished_reply"
    if exchange.fault or failure or reply is None:
        return Unusable(exchange.fault or failure or "malformed_reply", reply)
    return _if_whole(reply, exchange)


def _if_whole(reply: Reply, exchange: Exchange) -> Reply | Unusable:
    """The reply, unless it was aborted, filtered or left unfinished."""
    if exchange.rendering:
        reply = _as_given(reply, exchange.response or "")
    if upstream := exchange.headers.get("x-inference-provider"):
        reply = reply.changed(served_by=reply.served_by or upstream)
    if reply.finish_reason in ("abort", "error", "content_filter"):
        return Unusable(f"finished_by_{reply.finish_reason}", reply)
    if exchange.relayed:
        return reply  # Even an empty one, since the program has it and decides what comes next.
    if exchange.sdk and not reply.finish_reason:
        return Unusable("unfinished_reply")
    # An engine that we can see may really stop at once. From a provider, nothing shows that it was the model's doing.
    if exchange.sdk and reply.is_blank and reply.finish_reason != "length":
        return Unusable("empty_reply", reply)
    return reply


def _as_given(reply: Reply, response: str) -> Reply:
    """litellm's rendering without what it makes up: an id, a finish reason, and counts that were not given."""
    given = {int(number) for number in re.findall(r":\s*([0-9]{1,12})\b", response)}
    counted = {reply.prompt_tokens, reply.generated_tokens} <= given
    unfinished = re.search(r'"done"\s*:\s*false', response)
    reply = reply.changed(id=None, cached_tokens=None, finish_reason="" if unfinished else reply.finish_reason)
    return reply if counted else reply.changed(prompt_tokens=None, generated_tokens=None)


def _printed(exchange: Exchange) -> Reply | Unusable:
    """A program's stdout as a reply."""
    if exchange.exit_code or exchange.response is None:
        return Unusable(f"exit_{exchange.exit_code}" if exchange.exit_code else "malformed_reply")
    counts: Json = dict.fromkeys(("prompt_tokens", "cached_tokens", "generated_tokens"))
    return Reply(id=None, content=exchange.response, reasoning="", tool_calls=(), finish_reason="stop", **counts)


def is_foreign(exchange: Exchange) -> bool:
    """Whether a reply is JSON in a format that no parser here knows."""
    try:
        body = json.loads(exchange.response or "")
        return exchange.status == 200 and not error_inside(body) and not any(f.recognises(body) for f in FORMATS)
    except (ValueError, TypeError, AttributeError, RecursionError):
        return False
