"""Passes one request of an agent program on to the study's model, and records how it was changed on the way.

The program is not trusted. Only the fields that are listed here go through, so that it can neither reach the network
through the provider nor spend more than the study allows. docs/relay.md describes the changes.
"""

import copy
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from studyseal.adapters.privacy import Redactor, StreamRedactor, without_error_text
from studyseal.adapters.transport import Call, Transport, encoded, reply_limit, response_fields
from studyseal.adapters.wire import Exchange, Json
from studyseal.adapters.wire.stored import GEMINI_SETTINGS, TOOL_SETTINGS, Format, Relayed, place_of, relayed_settings
from studyseal.adapters.withheld import Withheld

# Where each format's route is, under an address that ends in /v1. Gemini's has the model's name in it.
PATHS = {"chat": "/chat/completions", "responses": "/responses", "anthropic": "/messages"}
# The fields of a request that an agent program may set.
AGENT_FIELDS = {
    "chat": (
        *("model", "messages", "stream", "tools", "tool_choice", "parallel_tool_calls", "response_format", "stop"),
        *("reasoning_effort", "verbosity", "temperature", "top_p", "presence_penalty", "frequency_penalty", "seed"),
        *("max_tokens", "max_completion_tokens", "stream_options"),
    ),
    "responses": (
        *("model", "input", "instructions", "stream", "tools", "tool_choice", "parallel_tool_calls", "text"),
        *("reasoning", "include", "store", "temperature", "top_p", "max_output_tokens"),
    ),
    "anthropic": (
        *("model", "messages", "system", "stream", "tools", "tool_choice", "stop_sequences", "thinking"),
        *("output_config", "output_format", "temperature", "top_p", "top_k", "max_tokens"),
    ),
    "gemini": ("contents", "systemInstruction", "tools", "toolConfig", "safetySettings", "generationConfig"),
}
AGENT_GENERATION_FIELDS = (
    *GEMINI_SETTINGS.values(),
    *("thinkingConfig", "responseMimeType", "responseSchema", "responseJsonSchema"),
)
# The types of tool that the program runs itself. The provider would run any other, such as a web search.
OWN_TOOL = re.compile(r"function|custom|namespace|local_shell|apply_patch|(bash|text_editor|memory|computer)_\d+")
# The keys by which a part of a message names something for the server to fetch, unless it is a `data:` address.
TO_FETCH = re.compile(r"(\w+_)?url|file_(id|data|uri)|fileUri")
# The marks by which a part of a message asks to be cached.
CACHE_MARKS = ("cache_control", "prompt_cache_breakpoint")
# What these keys hold is a tool's arguments or result, which no server interprets.
OPAQUE = ("input", "args", "arguments", "response", "action", "operation")
CONVERSATION = ("messages", "system", "input", "contents", "systemInstruction")

# The study's settings and the cache controls that Anthropic's format has, and those that some servers add to it.
IN_ANTHROPIC = (
    *("model", "max_tokens", "temperature", "top_p", "top_k", "stop", "stop_sequences"),
    *("thinking", "output_config", "metadata", "service_tier", "cache_control"),
)
ALSO_IN_ANTHROPIC = {
    "vllm": ("chat_template_kwargs", "cache_salt"),
    "llamacpp": ("chat_template_kwargs",),
    "openrouter": ("provider", "plugins"),
}
IN_GEMINI = (*GEMINI_SETTINGS, "generationConfig", "safetySettings")
# Those that the Responses format lacks. llama.cpp reads it as a chat completion, so there it lacks none.
NOT_IN_RESPONSES = ("seed", "stop", "logit_bias", "presence_penalty", "frequency_penalty", "min_p")
NOT_IN_RESPONSES_AT = {"llamacpp": (), "vllm": ("min_p",)}
# Anthropic refuses a smaller budget for thinking, and one that is not below `max_tokens`.
SMALLEST_THINKING_BUDGET = 1024


@dataclass(frozen=True)
class AgentCall:
    """An agent program's request, with the plan's `request` whose settings it is to get.

    `headers` are those that its format needs. `on_event` is given each event of a streamed reply, already redacted.
    """

    format: Format
    body: Json
    request: Json
    streams: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    on_event: Callable[[bytes], None] = lambda event: None


@dataclass(frozen=True)
class Upstream:
    """Where an agent's request goes. `path` is the part of `url` that is stored.

    `provider` is a name in `providers.PROVIDERS`. `fields` name the model, pin a router and ask for a cache state.
    `refused` are the fields that the provider refused in the model's first requests.
    """

    transport: Transport
    url: str = field(repr=False)
    path: str
    headers: Mapping[str, str] = field(repr=False)
    redact: Redactor
    withheld: Withheld
    provider: str
    fields: Json
    refused: Collection[str] = ()

    def takes(self, format_: Format, key: str) -> bool:
        """Whether a setting or a cache control has any effect in this format here."""
        if format_ == "anthropic":
            return key in (*IN_ANTHROPIC, *ALSO_IN_ANTHROPIC.get(self.provider, ()))
        if format_ == "responses":
            return key not in ("response_format", *NOT_IN_RESPONSES_AT.get(self.provider, NOT_IN_RESPONSES))
        return key in IN_GEMINI if format_ == "gemini" else (self.provider, key) != ("anthropic", "cache_control")


async def forward(call: AgentCall, upstream: Upstream, intent: str) -> Exchange:
    """Send the request once, and return its exchange as it may be sealed."""
    sealed, relayed = rewritten(call, call.request, upstream, intent)
    # Withheld values go back only into the plan's fields, since the agent could write a placeholder of its own.
    restored = upstream.withheld.restored(call.request)
    sent = sealed if restored is call.request else rewritten(call, restored, upstream, intent)[0]
    events: list[bytes] = []

    def on_event(event: bytes) -> None:
        events.append(event)
        call.on_event(event)

    stream = StreamRedactor(upstream.redact, on_event)
    sending = Call(
        upstream.url,
        {**call.headers, **upstream.headers},
        encoded(sent),
        sealed=None if sent is sealed else encoded(sealed),
        on_chunk=stream.feed if call.streams else None,
    )
    # A stream spends a few hundred bytes on each token, as a reply with logprobs does.
    limit = reply_limit({"max_tokens": call.request["max_tokens"]})
    exchange = await upstream.transport.record(sending, upstream.path, intent, limit, upstream.redact)
    if exchange.status == 200:
        stream.end()
    elif events:
        # The stream broke off, but the program may have read this much.
        redactions = tuple(sorted({*exchange.redactions, *stream.removed}))
        exchange = exchange.model_copy(
            update={"status": 200, "redactions": redactions, **response_fields(b"".join(events))}
        )
    return without_error_text(exchange.model_copy(update={"relayed": relayed}))


def rewritten(call: AgentCall, request: Json, upstream: Upstream, intent: str) -> tuple[Json, Relayed]:
    """The body to send, and how it differs from the agent's."""
    format_, edit = call.format, _Edit(call.body, call.format)
    _keep_agents_fields(edit, format_)
    edit.clean(without_cache_marks=intent == "cold" or "cache_control" in upstream.fields)
    settings = relayed_settings(request)
    in_conflict = _make_room_for_thinking(edit, format_, settings, upstream.provider)
    in_conflict += () if _offers_tools(edit.body) else TOOL_SETTINGS
    not_applied = []
    # The adapter's fields come last, so that a router stays pinned whatever else `provider` holds.
    for key, value in (*settings.items(), *upstream.fields.items()):
        if key in in_conflict or not upstream.takes(format_, key):
            not_applied.append(key)
        elif format_ == "chat" and key == "max_tokens":
            names = [key, "max_completion_tokens"]
            edit.set((names.pop(key in upstream.refused or upstream.provider == "openai"),), value)
            edit.remove(edit.body, names[0])
        else:
            edit.set(place_of(key, format_), value)
    if format_ == "chat" and call.streams:
        edit.set(("stream_options", "include_usage"), True)
    if format_ == "responses":
        edit.set(("store",), settings.get("store", False))
    changes: Json = {"changed": tuple(edit.changed), "replaced": edit.replaced}
    return edit.body, Relayed(format=format_, not_applied=tuple(dict.fromkeys(not_applied)), **changes)


def _offers_tools(body: Json) -> bool:
    """The Responses format may also list tools in an item of the conversation."""
    items = body["input"] if isinstance(body.get("input"), list) else ()
    return any(isinstance(part, dict) and part.get("tools") for part in (body, *items))


class _Edit:
    """A copy of the agent's body that remembers each change. `within` is always the dotted name of a part, or empty."""

    def __init__(self, body: Json, format_: Format) -> None:
        self.body, self._format = copy.deepcopy(body), format_
        self.changed: dict[str, None] = {}
        self.replaced: Json = {}

    def _note(self, name: str, *given: object) -> None:
        """Note the first change to a field, with the agent's value if it had `given` one."""
        if name not in self.changed:
            self.changed[name] = None
            self.replaced |= {name: given[0]} if given else {}

    def remove(self, part: Json, key: str, within: str = "") -> None:
        if key in part:
            self._note(within + key, part.pop(key))

    def set(self, place: tuple[str, ...], value: object) -> None:
        """Set one field. An object is set key by key, so the agent's other keys in it stay."""
        if isinstance(value, dict) and value:
            for key, inner in value.items():
                self.set((*place, key), inner)
            return
        part = self.body
        for depth, key in enumerate(place[:-1]):
            if not isinstance(part.get(key), dict):
                self.remove(part, key, "".join(f"{outer}." for outer in place[:depth]))
            part = part.setdefault(key, {})
        if place[-1] not in part or encoded({"": part[place[-1]]}) != encoded({"": value}):
            self._note(".".join(place), *([part[place[-1]]] if place[-1] in part else []))
            part[place[-1]] = copy.deepcopy(value)

    def keep_only(self, part: Json, allowed: Collection[str], within: str = "", *, any_case: bool = False) -> None:
        """Remove all other keys. Gemini also takes each name in snake case, which is then written in camel case."""
        for key in [key for key in part if key not in allowed]:
            value, camel = part[key], re.sub("_(.)", lambda match: match[1].upper(), key)
            self.remove(part, key, within)
            if any_case and camel in allowed and camel not in part:
                self._note(within + camel)
                part[camel] = copy.deepcopy(value)

    def clean(self, *, without_cache_marks: bool) -> None:
        """Remove the provider's own tools, and each part of the conversation that the server would have to fetch."""
        self._clean_tools(self.body, "")
        for key in CONVERSATION:
            if self._clean(self.body.get(key), f"{key}.", without_cache_marks):
                self.remove(self.body, key)
        for place, tool in enumerate(self.body.get("tools", ()) if without_cache_marks else ()):
            self.remove(tool, "cache_control", f"tools.{place}.")

    def _clean(self, part: object, within: str, without_cache_marks: bool) -> bool:
        """Returns whether the part names something to fetch. The nearest list around it then drops it."""
        if isinstance(part, list):
            self._drop(part, within, lambda item, name: self._clean(item, name, without_cache_marks))
        if not isinstance(part, dict):
            return False
        for mark in CACHE_MARKS if without_cache_marks else ():
            self.remove(part, mark, within)
        self._clean_tools(part, within)
        return part.get("type") == "item_reference" or any(
            (TO_FETCH.fullmatch(key) and isinstance(value, str) and not value.startswith("data:"))
            or self._clean(value, f"{within}{key}.", without_cache_marks)
            for key, value in part.items()
            if key not in (*OPAQUE, "tools")
        )

    def _clean_tools(self, part: Json, within: str) -> None:
        def is_the_providers(tool: object, name: str) -> bool:
            if not isinstance(tool, dict):
                return True
            if self._format == "gemini":
                # One entry can hold the agent's functions beside a search.
                self.keep_only(tool, ("functionDeclarations",), name, any_case=True)
                return not tool
            self._clean_tools(tool, name)
            runs_here = tool.get("type") == "tool_search" and tool.get("execution") == "client"
            return not (runs_here or OWN_TOOL.fullmatch(str(tool.get("type") or "custom")))

        if (tools := part.get("tools", [])) == []:
            return
        if isinstance(tools, list):
            self._drop(tools, f"{within}tools.", is_the_providers)
        if not (isinstance(tools, list) and (tools or within)):
            for key in ("tools", *TOOL_SETTINGS):
                self.remove(part, key, within)

    def _drop(self, items: list[object], within: str, is_unwanted: Callable[[object, str], bool]) -> None:
        unwanted = [place for place, item in enumerate(items) if is_unwanted(item, f"{within}{place}.")]
        for place in reversed(unwanted):
            self._note(f"{within}{place}", items.pop(place))


def _keep_agents_fields(edit: _Edit, format_: Format) -> None:
    edit.keep_only(edit.body, AGENT_FIELDS[format_], any_case=format_ == "gemini")
    if isinstance(config := edit.body.get("generationConfig"), dict):
        edit.keep_only(config, AGENT_GENERATION_FIELDS, "generationConfig.", any_case=True)


def _make_room_for_thinking(edit: _Edit, format_: Format, settings: Json, provider: str) -> tuple[str, ...]:
    """Fit the thinking that the agent asks for into `max_tokens`. Returns the settings that cannot go with it."""
    body, sampling = edit.body, ("temperature", "top_p", "top_k")
    if format_ != "anthropic":
        reasoning = body.get("reasoning")
        effort = reasoning.get("effort") if isinstance(reasoning, dict) else body.get("reasoning_effort")
        is_the_studys = settings.keys() & {"reasoning", "reasoning_effort"}
        return sampling if provider == "openai" and effort not in (None, "none") and not is_the_studys else ()
    if "thinking" in settings or not isinstance(body.get("thinking", {}), dict):
        edit.remove(body, "thinking")
    budget, room = body.get("thinking", {}).get("budget_tokens"), settings["max_tokens"]
    if isinstance(budget, int) and budget >= room:
        if room > SMALLEST_THINKING_BUDGET:
            edit.set(("thinking", "budget_tokens"), max(room // 2, SMALLEST_THINKING_BUDGET))
        else:
            edit.remove(body, "thinking")
    if provider in ("vllm", "llamacpp"):
        return ()
    if body.get("thinking", {}).get("type") in ("enabled", "adaptive"):
        return sampling
    # Claude takes `temperature` or `top_p`, never both, and neither beside the thinking that a study asks for.
    for key in sampling if settings.keys() & {*sampling, "thinking"} else ():
        if key not in settings:
            edit.remove(body, key)
    return ()
