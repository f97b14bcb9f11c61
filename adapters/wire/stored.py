"""The values that adapters hand over for a receipt, and whether a stored request holds the one that was planned."""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from studyseal.adapters.wire import responses
from studyseal.adapters.wire.reply import Json

State = Literal["cold", "warm"]
# The wire formats that agent programs speak: chat completions, Responses, Anthropic's messages and Gemini's.
Format = Literal["chat", "responses", "anthropic", "gemini"]
# The label and the adapter under which claims that need no model run.
NO_MODEL = "none"
# What an adapter gets its replies from. `Adapter` in contract.py describes each.
Reach = Literal["backend", "engine", "provider", "program", "nothing"]
# Part of the run format: a plan states the reach of a plug-in adapter alone, and any other not listed is an engine's.
BUILT_IN_REACH: dict[str, Reach] = {
    "openai": "provider",
    "litellm": "provider",
    "command": "program",
    NO_MODEL: "nothing",
}
# The request fields by which adapters ask for a cache state.
CACHE_CONTROLS = ("cache_salt", "cache_prompt", "id_slot", "cache_control", "prompt_cache_key", "prompt_cache_options")
# The route of llama.cpp that takes a list of templated prompts.
LIST_PATH = "/completion"
# A provider may lack these. Findings then say that only text was compared.
LOGPROBS = ("logprobs", "top_logprobs")
# Servers refuse these in a request that offers no tools.
TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls")
# Each setting's names in the formats that litellm writes, in lower case and without underscores.
SETTINGS = {
    "max_tokens": ("maxtokens", "maxcompletiontokens", "maxoutputtokens", "maxnewtokens", "numpredict"),
    "temperature": ("temperature",),
    "top_p": ("topp", "p"),
    "top_k": ("topk", "k"),
    "min_p": ("minp",),
    "repetition_penalty": ("repetitionpenalty", "repeatpenalty"),
    "presence_penalty": ("presencepenalty",),
    "frequency_penalty": ("frequencypenalty",),
    "seed": ("seed", "randomseed"),
}
# The same settings' names in the `generationConfig` of Gemini's format.
GEMINI_SETTINGS = {
    "max_tokens": "maxOutputTokens",
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "seed": "seed",
    "stop": "stopSequences",
}


def when_set() -> Any:
    """A field that most values lack. It is stored only where it is not None."""
    return Field(None, exclude_if=lambda value: value is None)


class Stored(BaseModel):
    """A value that is kept in a run folder."""

    model_config = ConfigDict(frozen=True, extra="forbid")


class Relayed(Stored):
    """How an agent program's request was passed on to the model.

    `changed` names each field that the relay set or removed, with dots between the keys of a nested one. `replaced` has
    the agent's own value for those that it had given. `not_applied` are the study's settings that this format lacks.
    """

    format: Format
    changed: tuple[str, ...] = ()
    replaced: Json = {}
    not_applied: tuple[str, ...] = ()


class Exchange(Stored):
    """One request and its reply. A reply that is not UTF-8 is in `response_base64`; with neither, `fault` says why.

    `sdk` built the request. `rendering` is its reading of a reply whose format no parser here knows.
    With the fault `not_sent` it built none, and `response` is its reason. `unload` was sent first, to empty a cache.
    A program's stdout is the `response`, beside its `exit_code` and `stderr`.

    Of an error, `response` holds only what classifies it. `unsealed` has the whole text of such a field, by the field's
    name. It is never written into a receipt.
    """

    intent: str
    ordinal: int
    path: str
    started: str
    milliseconds: int
    request: str
    status: int | None = None
    headers: dict[str, str] = {}
    response: str | None = None
    response_base64: str | None = None
    fault: str | None = None
    redactions: tuple[str, ...] = ()
    exit_code: int | None = None
    stderr: str | None = None
    sdk: Literal["openai", "litellm"] | None = None
    rendering: str | None = None
    unload: "Exchange | None" = None
    relayed: Relayed | None = when_set()
    unsealed: dict[Literal["response", "stderr"], str] | None = Field(None, exclude=True, repr=False)

    def __eq__(self, other: object) -> bool:
        return self is other or super().__eq__(other)

    def __hash__(self) -> int:
        return hash((self.ordinal, self.started))

    def whole(self) -> "Exchange":
        """The exchange with its error's whole text, where that is at hand. It is for the user, never a receipt."""
        return (
            self.model_copy(update={str(name): text for name, text in self.unsealed.items()}) if self.unsealed else self
        )


class Observation(Stored):
    """What a server says about itself. None means that it does not say.

    `in_flight` also counts waiting requests, and `steps` is how often the engine has run its model.
    """

    boot_marker: str | None = None
    in_flight: int | None = None
    counters: dict[str, int] | None = None
    significant_digits: int | None = None
    running: int | None = when_set()
    steps: int | None = when_set()

    @property
    def waiting(self) -> int:
        return (self.in_flight or 0) - (self.running or 0)


class Queue(Stored):
    """How a batch was seen to form. `held` was read while the engine was paused, and `watched` as the batch started."""

    held: tuple[Observation, ...] = ()
    watched: tuple[Observation, ...] = ()


class Price(Stored):
    """US dollars for a million tokens. Cached and newly cached ones cost as much as other input unless it says so."""

    input: float = Field(ge=0, allow_inf_nan=False, description="For a million tokens of prompts.")
    output: float = Field(ge=0, allow_inf_nan=False, description="For a million generated tokens.")
    cached_input: float | None = Field(None, ge=0, allow_inf_nan=False, description="For a million cached tokens.")
    cache_write: float | None = Field(None, ge=0, allow_inf_nan=False, description="For a million newly cached tokens.")


class Hosting(Stored):
    """How a hosted model was reached.

    `cold` is `fresh` where a cold request misses the cache and fills it, `uncached` where it neither reads nor writes
    it, and None where there is no control. `left_out` has the reason for each optional field that was refused.
    `responses` says which requests went to the Responses API because the study or the provider asked for that.
    """

    provider: str
    cold: Literal["fresh", "uncached"] | None
    omits_zero: bool
    left_out: dict[str, str]
    price: Price | None
    responses: Literal["all", "with_tools"] | None = when_set()


def routed(request: Json) -> tuple[str, Json]:
    """A planned request's path and body. A plan holds messages for every endpoint, and `endpoint` is never sent."""
    if "endpoint" not in request:
        return "/chat/completions", request
    if request["endpoint"] == "responses":
        return responses.PATH, responses.written(request)
    body = {key: value for key, value in request.items() if key not in ("endpoint", "messages", *LOGPROBS)}
    logprobs = {"logprobs": request["top_logprobs"]} if "top_logprobs" in request else {}
    if "prompt" in body:
        return "/completions", body | logprobs
    return "/completions", {"prompt": as_one_text(request["messages"]), **body, **logprobs}


def as_one_text(messages: list[Json]) -> str:
    """A conversation as a base model gets it. An assistant's text follows on at once, as when it was generated."""
    return "".join(
        ("\n\n" if place > 0 and message["role"] != "assistant" else "") + message["content"]
        for place, message in enumerate(messages)
    )


def holds(exchange: Exchange, request: Json) -> bool:
    """Whether what the exchange sent has every field of the planned request."""
    if exchange.fault == "not_sent":
        return True
    body = _parsed(exchange.request)
    if exchange.path == LIST_PATH and not exchange.sdk and "endpoint" not in request:
        # The server's template made the prompt, and may have rewritten the assistant's turns.
        asked = (message["content"].strip() for message in request["messages"] if message["role"] != "assistant")
        body = body | {"messages": all(text in body["prompt"] for text in asked) and request["messages"]}
    return not missing_fields(body, request, exchange.sdk)


def fitted_to_tools(request: Json) -> Json:
    """The request, without its settings for tools if it offers none."""
    return {key: value for key, value in request.items() if "tools" in request or key not in TOOL_SETTINGS}


def relayed_settings(request: Json) -> Json:
    """The fields of a planned request that apply to an agent program's requests, which bring their own conversation."""
    settings = {key: value for key, value in request.items() if key not in (*responses.UNSENT, *LOGPROBS, "tools")}
    return settings | ({"stop": [settings["stop"]]} if isinstance(settings.get("stop"), str) else {})


def place_of(setting: str, format_: Format) -> tuple[str, ...]:
    """The keys that lead to a planned request's field in a request of this format."""
    if format_ == "gemini" and setting in GEMINI_SETTINGS:
        return "generationConfig", GEMINI_SETTINGS[setting]
    if format_ == "responses":
        return responses.NESTED.get(setting) or (responses.RENAMED.get(setting, setting),)
    return ("stop_sequences" if (format_, setting) == ("anthropic", "stop") else setting,)


def relayed_as_planned(exchange: Exchange, request: Json) -> bool:
    """Whether a relayed request has each of the plan's settings, apart from those that it says were not applied.

    Every format has a limit on the reply, so that is never excused. A request that only primes the cache may ask for 1.
    """
    if (relayed := exchange.relayed) is None or "max_tokens" in relayed.not_applied:
        return False
    try:
        body = json.loads(exchange.request)
        body = {"max_tokens": body.get("max_completion_tokens"), **body} if relayed.format == "chat" else body
    except (ValueError, AttributeError, RecursionError):
        return False

    def has(setting: str, value: object) -> bool:
        for key in reversed(place_of(setting, relayed.format)):
            value = {key: value}
        return _contains(body, value)

    return all(
        key in relayed.not_applied
        or has(key, value)
        or (key == "max_tokens" and exchange.intent == "prime" and has(key, 1))
        for key, value in relayed_settings(request).items()
    )


def _contains(whole: object, part: object) -> bool:
    """Whether two values are equal, except that an object in `whole` may have further keys."""
    if isinstance(whole, dict) and isinstance(part, dict):
        return all(key in whole and _contains(whole[key], value) for key, value in part.items())
    return whole == part


def missing_fields(body: Json, request: Json, sdk: str | None) -> list[str]:
    """The fields of `request` that `body` lacks or changes. Of a translation, only text and settings can be told."""
    if is_responses(body, sdk) and request.get("endpoint") != "completions":
        # The format has no seed, though some servers take one. `include` only says what the reply is to show.
        optional = [key for key in ("top_logprobs", "seed") if key not in body] + ["include"] * (
            "include" not in request
        )
        return [
            key for key, value in responses.written(request).items() if body.get(key) != value and key not in optional
        ]
    if request.get("endpoint") == "responses":
        return ["endpoint"]
    if sdk != "litellm":
        renamed = {"max_tokens": body.get("max_completion_tokens"), **body}
        optional = [key for key in LOGPROBS if sdk and key not in body]
        return [key for key, value in routed(request)[1].items() if renamed.get(key) != value and key not in optional]
    leaves = list(_leaves("", body))
    strings = "\0".join(value for _, value in leaves if isinstance(value, str))
    lost = ["messages"] if any(text.strip() not in strings for text in _texts(request["messages"])) else []
    return lost + [
        key for key, names in SETTINGS.items() if key in request and all((n, request[key]) not in leaves for n in names)
    ]


def is_responses(body: Json, sdk: str | None) -> bool:
    """Whether Studyseal wrote the body in the Responses format. litellm's own translations have no `include`."""
    return (
        bool(sdk)
        and "input" in body
        and "messages" not in body
        and (sdk == "openai" or isinstance(body.get("include"), list))
    )


def without_controls(exchange: Exchange) -> Json:
    """What the exchange sent, apart from the fields that ask for a cache state."""
    return {key: value for key, value in _parsed(exchange.request).items() if key not in CACHE_CONTROLS}


# A request is often checked twice in a row, so the latest is kept. No caller may change it.
_parsed: Callable[[str], Json] = functools.lru_cache(maxsize=1)(json.loads)


def _texts(messages: list[Json]) -> Iterator[str]:
    """The texts that any translation of the messages must hold. A reply that goes back in blocks has one in each."""
    for message in messages:
        for block in message.get("content_blocks") or [{"text": message["content"]}]:
            yield from (block[key] for key in ("text", "signature", "data") if block.get(key))


def _leaves(key: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _leaves(name.lower().replace("_", ""), item)
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(key, item)
    else:
        yield key, value
