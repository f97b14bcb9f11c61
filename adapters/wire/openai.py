"""The chat completions and completions formats, which OpenAI, vLLM, llama.cpp and most gateways speak."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NotRequired, Required, TypedDict
from weakref import WeakValueDictionary

import msgspec

from studyseal.adapters.wire.reply import Json, Reading, Reply, Token, Tokens, count, identifier, name, stopped_by, text

FINISHES = {"insufficient_system_resource": "error", "model_length": "length"}
# A chat template closes the user's turn and opens the assistant's within this many tokens.
TURN_CHANGE_TOKENS = 12
# The fields of a message that go back to the provider with the history.
ECHOED = ("reasoning_content", "reasoning_details", "thinking_blocks")
# The standard parser refuses an integer of over 4,300 digits, and such a run covers a whole block of this size.
_BLOCK = 2000
_DIGIT, _DIGITS = re.compile("[0-9]"), re.compile(f"[0-9]{{{_BLOCK}}}")


class Rival(msgspec.Struct, gc=False):
    logprob: float | None


class Entry(msgspec.Struct, gc=False):
    token: str | None
    logprob: float | None
    id: int | None = None
    top_logprobs: list[Rival] | None = None


class _Logprobs(TypedDict):
    content: list[Entry] | None
    # The completions form, which some servers give beside `content`, is left to the standard parser.
    token_logprobs: NotRequired[None]


# These two name every key that `reply` and `error_inside` read.
class _Choice(TypedDict, total=False):
    message: Any
    text: Any
    logprobs: _Logprobs | None
    token_ids: Any
    finish_reason: Any
    error: Any


class _Body(TypedDict, total=False):
    choices: Required[list[_Choice]]
    id: Any
    model: Any
    provider: Any
    system_fingerprint: Any
    usage: Any
    timings: Any
    prompt_token_ids: Any
    error: Any


_DECODER, _ENTRIES_DECODER = msgspec.json.Decoder(_Body), msgspec.json.Decoder(list[Entry])
# Where the list of a reply's tokens usually begins and ends. A wrong guess at either only costs time.
_LIST_START, _LAST_KEY, _LIST_END = '"logprobs":{"content":', '"top_logprobs":', re.compile(r"\]\}\](?!\}\])")
# It takes that list's place while the rest is parsed. JSON has no other way to write its character.
_STAND_IN_MARK = r"\u0000"
_STAND_IN, _STAND_IN_PARSED = f'[{{"token":"{_STAND_IN_MARK}","logprob":null}}]', [Entry("\0", None)]
# The lists of the replies that are in use, each with its text, by that text's length.
_IN_USE: WeakValueDictionary[int, "_ListedTokens"] = WeakValueDictionary()


class _ListedTokens(Tokens):
    """The tokens that this JSON text lists."""

    def __init__(self, text: str) -> None:
        super().__init__(_ENTRIES_DECODER.decode(text), _listed_token)
        self.text = text


def quickly_decoded(text: str) -> Json | None:
    """A chat completion without the parts of its logprobs that nothing looks at, which are most of its bytes.

    None for whatever does not have the usual types. That is left to the standard parser.
    """
    # Only a block that begins with a digit is looked at.
    if any(_DIGITS.match(text, first.start() * _BLOCK) for first in _DIGIT.finditer(text[::_BLOCK])):
        return None
    try:
        return _with_shared_tokens(text) or dict(_DECODER.decode(text))
    except (ValueError, RecursionError):
        return None


def _with_shared_tokens(text: str) -> Json | None:
    """Replies to one prompt often list the very same tokens and logprobs. That list is then parsed once, and shared.

    None unless the text that was taken for the list is the whole of it.
    """
    start = text.find(_LIST_START) + len(_LIST_START)
    if start < len(_LIST_START) or not (end := _LIST_END.search(text, max(text.rfind(_LAST_KEY), start))):
        return None
    before, listed, after = text[:start], text[start : end.end()], text[end.end() :]
    with suppress(ValueError, LookupError, TypeError):
        body: Json = dict(_DECODER.decode(before + _STAND_IN + after))
        logprobs = body["choices"][0]["logprobs"]
        if logprobs["content"] == _STAND_IN_PARSED and _STAND_IN_MARK not in before + after:
            if (tokens := _IN_USE.get(len(listed))) is None or tokens.text != listed:
                tokens = _IN_USE[len(listed)] = _ListedTokens(listed)
            logprobs["content"] = tokens
            return body
    return None


def recognises(body: Json) -> bool:
    return "choices" in body


def reply(body: Json, reading: Reading) -> Reply:
    choice = body["choices"][0]
    finish = "error" if choice.get("error") else text(choice.get("finish_reason"))
    stopped = stopped_by(finish, reading)
    # Gemini's filtered reply may have no message at all.
    message = (
        choice["message"] if "message" in choice else {"content": choice.get("text") if stopped else choice["text"]}
    )
    usage = body.get("usage") or {}
    details = usage.get("prompt_tokens_details") or {}
    listed = _entries(choice.get("logprobs") or {})
    entries = listed.entries if isinstance(listed, Tokens) else listed
    typed = isinstance(entries, list) and bool(entries) and isinstance(entries[0], Entry)
    if typed and not isinstance(listed, Tokens):
        listed = Tokens(entries, _listed_token)
    calls = message.get("tool_calls") or []
    content, thinking = _parts(message.get("content"))
    cached = (
        details.get("cached_tokens"),
        usage.get("prompt_cache_hit_tokens"),
        (body.get("timings") or {}).get("cache_n"),
    )
    counts = set(map(count, cached)) - {None}
    reasoning = thinking + text(message.get("reasoning") or message.get("reasoning_content"))
    prompt, completion, total = (count(usage.get(f"{part}_tokens")) for part in ("prompt", "completion", "total"))
    in_cache = sum(count(usage.get(f"cache_{use}_input_tokens")) or 0 for use in ("read", "creation"))
    if reading.cache_counted_apart and prompt is not None and in_cache > prompt:
        prompt += in_cache
    # Some providers count thinking in the total alone.
    uncounted = max(total - prompt - completion, 0) if total and prompt and completion is not None else 0
    thought = uncounted or count((usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
    return Reply(
        id=name(body.get("id")),
        content=content + text(message.get("refusal")),
        reasoning=reasoning,
        tool_calls=tuple(_call(call["function"], reading) for call in calls),
        finish_reason=stopped or FINISHES.get(finish, finish),
        prompt_tokens=prompt,
        # Where a server gives two counts that disagree, neither is proof.
        cached_tokens=counts.pop() if len(counts) == 1 else None,
        generated_tokens=None if completion is None else completion + uncounted,
        total_only_tokens=uncounted,
        hides_reasoning=bool(thought) and not reasoning,
        written_tokens=count(details.get("cache_write_tokens")),
        token_ids=_token_ids(choice.get("token_ids") or [entry.id if typed else entry.get("id") for entry in entries]),
        last_prompt_ids=_last_ids(body.get("prompt_token_ids")),
        tokens=listed if typed else tuple(token_of(entry, reading) for entry in entries),
        fingerprint=name(body.get("system_fingerprint")),
        model=name(body.get("model")),
        served_by=name(body.get("provider")),
        echo=_echo(message, reading),
        call_echoes=tuple(_call_echo(call, message, reading) for call in calls),
        call_ids=tuple(identifier(call.get("id")) for call in calls),
    )


def prompt_ids(response: str) -> list[int] | None:
    """The templated prompt, where vLLM lists it."""
    body = json.loads(response)
    ids = body.get("prompt_token_ids") or body["choices"][0].get("prompt_token_ids")
    return ids if isinstance(ids, list) and ids and all(type(id_) is int for id_ in ids) else None


def prompt_logprobs(response: str, ids: Sequence[int], reading: Reading) -> list[float | None] | None:
    """The logprobs that vLLM gave to a prompt's last tokens, whose `ids` these are. None unless it gave each."""
    try:
        listed = json.loads(response)["choices"][0]["prompt_logprobs"][-len(ids) :]
        return [_logprob(each[str(id_)]["logprob"], reading) for each, id_ in zip(listed, ids, strict=True)]
    except (ValueError, LookupError, TypeError, OverflowError):
        return None


def _echo(message: Json, reading: Reading) -> Json:
    if not reading.whole_echo:
        return {key: message[key] for key in ECHOED if message.get(key)}
    # vLLM's field is `reasoning`, and DeepSeek wants its own back even when it is empty.
    return {key: message[key] for key in (*ECHOED, "reasoning") if message.get(key) is not None}


def _call_echo(call: Json, message: Json, reading: Reading) -> Json:
    """OpenRouter's `reasoning_details` name a call by its id, so there the id goes back too."""
    keeps_id = reading.whole_echo and message.get("reasoning_details") and text(call.get("id"))
    return {key: call[key] for key in ("extra_content", *["id"] * bool(keeps_id)) if key in call}


def _call(function: Json, reading: Reading) -> tuple[str, str]:
    """The name, and the arguments as JSON text. The format asks for text, but some servers send the object itself."""
    arguments = function.get("arguments") if reading.object_arguments else function["arguments"]
    if reading.object_arguments and not isinstance(arguments, str | None):
        arguments = json.dumps(arguments, ensure_ascii=False)
    return text(function["name"]), text(arguments)


def _entries(logprobs: Json) -> Sequence[Any]:
    """One entry for each token. The completions endpoint gives a list for each field, and rivals by their text."""
    if "token_logprobs" not in logprobs:
        return logprobs.get("content") or []
    rivals = logprobs.get("top_logprobs") or [None] * len(logprobs["tokens"])
    return [
        {"token": token, "logprob": logprob, "top_logprobs": [{"logprob": value} for value in (best or {}).values()]}
        for token, logprob, best in zip(logprobs["tokens"], logprobs["token_logprobs"], rivals, strict=True)
    ]


def _parts(content: object) -> tuple[str, str]:
    """The answer and the thinking. Mistral gives them as a list of parts."""
    if not isinstance(content, list):
        return text(content), ""
    thinking = (_parts(part["thinking"])[0] for part in content if part["type"] == "thinking")
    return "".join(text(part["text"]) for part in content if part["type"] == "text"), "".join(thinking)


def _token_ids(ids: list[Any]) -> tuple[int, ...] | None:
    if set(map(type, ids)) == {int}:
        return tuple(ids)
    return tuple(map(int, ids)) if ids and None not in ids else None


def _last_ids(ids: object) -> tuple[int, ...]:
    return tuple(id_ for id_ in ids[-TURN_CHANGE_TOKENS:] if type(id_) is int) if isinstance(ids, list) else ()


def token_of(entry: Json, reading: Reading) -> Token:
    best = tuple(_logprob(rival["logprob"], reading) for rival in entry.get("top_logprobs") or [])
    return Token(text(entry["token"]), _logprob(entry["logprob"], reading), best)


def _listed_token(entry: Entry) -> Token:
    return Token(entry.token or "", entry.logprob, tuple(rival.logprob for rival in entry.top_logprobs or ()))


def _logprob(value: Any, reading: Reading) -> float | None:
    value = float(value) if reading.spelt_logprobs and isinstance(value, str) else value
    return float(value) if value is not None and math.isfinite(value) else None
