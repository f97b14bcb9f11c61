"""A provider's model as a server. It is sent only requests that are evidence, except that Ollama is asked its context.

An SDK builds each request and Studyseal sends it, so the SDK cannot retry, resend or follow a redirect.
"""

import json
import re
from collections.abc import Awaitable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Protocol
from urllib.parse import urlsplit

from studyseal.adapters import providers, wire
from studyseal.adapters.contract import ADAPTERS, Model, SilentServer
from studyseal.adapters.privacy import WITHHELD, Redactor, without_error_text
from studyseal.adapters.relay import AgentCall, Upstream, forward
from studyseal.adapters.transport import REPLY_BYTES, Call, NoReplyError, Transport, encoded, reply_limit
from studyseal.adapters.wire import Exchange, Hosting, Json, State, responses
from studyseal.adapters.wire.reply import count
from studyseal.adapters.wire.stored import LOGPROBS, SETTINGS, is_responses, missing_fields

# The reply that an SDK is to read. Without one, it is stopped as soon as it has built its request.
ANSWER: ContextVar[bytes | None] = ContextVar("answer", default=None)
# Headers that our transport writes anew.
SET_BY_TRANSPORT = ("host", "content-length", "connection")
# Ollama's context on a machine with under 24 GiB of GPU memory. It is assumed where the server does not say.
OLLAMA_CONTEXT = 4096
# Fields of our own that a provider may refuse, by the word with which it names them.
OPTIONAL = {
    "logprobs": LOGPROBS,
    "prompt_cache_options": ("prompt_cache_options",),
    "max_completion_tokens": ("max_tokens",),
    "stop": ("stop",),
}
# How OpenAI and Azure say that a model, or its use of tools, needs the Responses API.
NEEDS_RESPONSES = r"v1/responses|Responses API|not a chat model|chatCompletion operation does not work"
# What only that API may refuse, with the words by which it does so, and what the user is told.
OPTIONAL_IN_RESPONSES = {
    "seed": (r"\bseed\b", "takes no seed on the Responses API, so none is sent"),
    "include": (r"encrypted.content", "has no encrypted reasoning"),
}


class RefusedError(Exception):
    """The SDK will not build this request."""


class Built(BaseException):
    """Carries a request out of the SDK that built it. It is no Exception, so that no SDK catches it and retries."""

    def __init__(self, call: Call) -> None:
        self.call = call


class Sdk(Protocol):
    """Builds a provider's requests. Its `name` tells verifiers how to find the plan's request in a stored one."""

    name: Literal["openai", "litellm"]
    version: str

    async def build(self, request: Json) -> Call:
        """The call that the SDK would make. Raises RefusedError if it will make none."""

    async def render(self, request: Json, reply: bytes) -> str | None:
        """A reply in a provider's own format, as a chat completion. Only an SDK that translates gives one."""
        return None


async def intercept(request: Any) -> bytes:
    """Stands in for the network under an SDK's HTTP client. `request` is httpx's or httpx2's."""
    if (answer := ANSWER.get()) is not None:
        return answer
    headers = {name: value for name, value in request.headers.items() if name not in SET_BY_TRANSPORT}
    raise Built(Call(str(request.url), headers, await request.aread()))


async def built_by(sending: Awaitable[object]) -> Call:
    """Lets an SDK start `sending`, and returns the call that it was about to make."""
    try:
        await sending
    except Built as built:
        return built.call
    except Exception as error:
        raise RefusedError(str(error).strip().partition("\n")[0]) from None
    raise RefusedError("litellm reaches this provider by a route whose bytes cannot be kept")


@dataclass(frozen=True)
class Route:
    """What follows from the address and headers of the call that an SDK `built`, and not from its body."""

    built: Call
    guarded: Call
    redact: Redactor
    path: str


class Hosted(SilentServer):
    """`left_out` has the reason for each of the `OPTIONAL` words that the provider has refused."""

    def __init__(self, model: Model, sdk: Sdk, transport: Transport) -> None:
        super().__init__()
        self.left_out: dict[str, str] = {}
        self._model, self._sdk, self._transport = model, sdk, transport
        self._translates = ADAPTERS[model.adapter].translates
        self._provider = providers.provider_of(model)
        self._key = providers.key_of(model)
        self._route: Route | None = None
        self._example: Call | None = None
        self._responses: Literal["all", "with_tools"] | None = "all" if model.endpoint else None

    def hosting(self) -> Hosting:
        return Hosting(
            provider=str(self._model.provider),
            cold=None if "prompt_cache_options" in self.left_out else self._provider.cold,
            omits_zero=self._provider.omits_zero,
            left_out=self.left_out,
            price=providers.price_of(self._model),
            responses=self._responses,
        )

    def switch_format(self, exchange: Exchange) -> str | None:
        """Follows a refusal that asks for the Responses API, or for less of it. Returns what changes, if anything does.

        The request is then worth sending again. Only a model's first requests may come here, before any episode's.
        """
        if exchange.status not in (400, 404, 422):
            return None
        said, sent = exchange.whole().response or "", json.loads(exchange.request)
        if exchange.path == responses.PATH:
            for name, (words, notice) in OPTIONAL_IN_RESPONSES.items():
                if name in sent and name not in self.left_out and re.search(words, said, re.IGNORECASE):
                    self.left_out[name] = f"http_{exchange.status}"
                    return notice
        elif "messages" in sent and re.search(NEEDS_RESPONSES, said, re.IGNORECASE):
            self._responses = "with_tools" if "tools" in sent else "all"
            return f"{'takes tools' if 'tools' in sent else 'answers'} only on the Responses API, so that is used"
        return None

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        withheld, sealed = self._model.withheld, self._fields(request | self._provider.controls(state, salt))
        fields = withheld.restored(sealed)
        request = {key: value for key, value in request.items() if key != "stop" or key in sealed}
        try:
            built = await self._sdk.build(fields)
            route, body = self._route_of(built), json.loads(built.body or "")
            if lost := missing_fields(body, withheld.restored(request), self._sdk.name):
                raise RefusedError(f"{self._sdk.name} leaves out or changes {', '.join(lost)} for this model")
            stored = None if fields is sealed else await self._sealed_body(body, sealed, request)
            call = Call(route.guarded.url, route.guarded.headers, built.body, stored)
        except RefusedError as error:
            return self._not_sent(intent, str(error))
        unload = await self._unload(call, route.redact) if self._model.unload and state == "cold" else None
        exchange = await self._transport.record(call, route.path, intent, reply_limit(fields), route.redact)
        rendering = None
        if self._translates and wire.is_foreign(exchange):
            rendering = await self._sdk.render(fields, str(exchange.response).encode())
        changes = {"sdk": self._sdk.name, "rendering": rendering, "unload": unload}
        return without_error_text(exchange.model_copy(update=changes))

    async def relay(self, call: AgentCall, state: State, salt: str, intent: str) -> Exchange:
        # The SDK does not build an agent's request. One that it did build shows the address, the key and the routing.
        self._example = self._example or await self._sdk.build({"messages": [{"role": "user", "content": "."}]})
        route, example, model = self._route_of(self._example), json.loads(self._example.body or ""), self._model
        target, refused = providers.relay_route(route.guarded, model, call), self._refused()
        fields = {} if call.format == "gemini" else {"model": example.get("model") or model.name.partition("/")[2]}
        fields |= {key: example[key] for key in ("provider", "plugins") if key in example}
        if "plugins" in call.request:
            # The study's own list takes the place of ours, as it does in `chat`.
            fields.pop("plugins", None)
        fields |= {key: value for key, value in self._provider.controls(state, salt).items() if key not in refused}
        path, provider = _stored_path(target, route.redact), str(model.provider)
        upstream = Upstream(
            self._transport, target.url, path, target.headers, route.redact, model.withheld, provider, fields, refused
        )
        unload = await self._unload(route.guarded, route.redact) if model.unload and state == "cold" else None
        return (await forward(call, upstream, intent)).model_copy(update={"unload": unload})

    async def limits(self) -> Json:
        """For a boot receipt: Ollama's context, past which it cuts a prompt. It knows that only of a loaded model."""
        name = self._model.name.partition("/")[2] if self._translates else self._model.name
        if self._model.provider != "ollama" or self._route is None or name.endswith(("-cloud", ":cloud")):
            return {}
        chat, context = self._route.guarded, None
        with suppress(NoReplyError, ValueError, LookupError, TypeError, AttributeError):
            question = Call(_ollama_address(chat, "ps"), chat.headers, None)
            page = json.loads((await self._transport.send(question, self._model.timeout, REPLY_BYTES))[2])
            loaded = {each["name"].lower().removesuffix(":latest"): each for each in page["models"]}
            context = count(loaded[name.lower().removesuffix(":latest")]["context_length"])
        return {"context": context or OLLAMA_CONTEXT, "cuts_silently": True}

    async def _sealed_body(self, body: Json, sealed: Json, request: Json) -> bytes:
        """The `body` that was built with the withheld values of the fields `sealed`, as it may be stored."""
        restored = self._model.withheld.restored(sealed)
        if written_here := is_responses(body, self._sdk.name):
            sealed, restored = responses.written(sealed), responses.written(restored)
        private = {key: value for key, value in sealed.items() if value != restored.get(key)}
        if written_here or not self._translates:
            return encoded(body | private)
        # litellm may put a field anywhere and in any form, so what it adds for these is found by leaving them out.
        bare = await self._sdk.build({key: value for key, value in sealed.items() if key not in private})
        stored: Json = _masked(body, json.loads(bare.body or ""))
        if lost := missing_fields(stored, request, self._sdk.name):
            raise RefusedError(
                f"litellm writes `{'`, `'.join(private)}` of `extra_body` into {', '.join(lost)}, so it cannot be "
                "withheld. List it under `public`, or remove it"
            )
        return encoded(stored)

    async def ignored(self, request: Json) -> list[str]:
        """The further fields of a request without which the SDK would send the same bytes."""
        fields = self._model.withheld.restored(self._fields(request))
        whole = await self._sdk.build(fields)
        found = []
        for name in fields.keys() - {"messages", "endpoint", "store", "include", *LOGPROBS, *SETTINGS}:
            try:
                without = await self._sdk.build({key: value for key, value in fields.items() if key != name})
            except RefusedError:
                continue
            if (without.url, without.body) == (whole.url, whole.body):
                found.append(name)
        return sorted(found)

    def _route_of(self, built: Call) -> Route:
        if self._route is None or (built.url, built.headers) != (self._route.built.url, self._route.built.headers):
            guarded = providers.guarded(built, self._model, self._key)
            keys, withheld = [self._key, *providers.keys_in(guarded)], self._model.withheld
            redact = Redactor(keys, self._model.name, withheld.echoes, withholds=bool(withheld.values))
            self._route = Route(built, guarded, redact, _stored_path(built, redact))
        return self._route

    def _refused(self) -> set[str]:
        return {field for word in self.left_out for field in OPTIONAL.get(word, ())}

    def _fields(self, request: Json) -> Json:
        """The request for its endpoint, without the optional fields that the provider has refused."""
        refused = self._refused()
        fields = {key: value for key, value in request.items() if key not in refused}
        if self._responses == "all" or (self._responses and "tools" in request):
            fields.setdefault("endpoint", "responses")
        if fields.get("endpoint") == "responses":
            fields = {key: value for key, value in fields.items() if key != "seed" or key not in self.left_out}
            fields |= {"include": []} if "include" in self.left_out else {}
        return fields | ({"max_completion_tokens": request["max_tokens"]} if "max_tokens" in refused else {})

    async def _unload(self, chat: Call, redact: Redactor) -> Exchange:
        """Asks Ollama to unload the model, which empties its cache."""
        url = _ollama_address(chat, "generate")
        call = Call(url, chat.headers, json.dumps({"model": self._model.name, "keep_alive": 0}).encode())
        exchange = await self._transport.record(call, "/generate", "unload", REPLY_BYTES, redact)
        # Its answer is no chat reply, and would be taken for a malformed one.
        succeeded = exchange.status == 200 and '"error"' not in str(exchange.response)
        return exchange if succeeded else without_error_text(exchange)

    def _not_sent(self, intent: str, why: str) -> Exchange:
        """The exchange for a request that the SDK refused to build."""
        reason, removed = Redactor([self._key], self._model.name).error(why.encode(errors="replace"))
        exchange = Exchange(
            intent=intent,
            ordinal=0,
            path="",
            started=datetime.now(UTC).isoformat(timespec="milliseconds"),
            milliseconds=0,
            request="",
            response=reason.decode(),
            fault="not_sent",
            redactions=tuple(sorted(removed)),
            sdk=self._sdk.name,
        )
        return without_error_text(exchange)


def _stored_path(call: Call, redact: Redactor) -> str:
    """The last part of a call's address. The rest can name a project or hold a key."""
    return redact.text("/" + urlsplit(call.url).path.rpartition("/")[2])


def _ollama_address(chat: Call, route: str) -> str:
    """The address of one of Ollama's own routes, on the server that `chat` goes to."""
    return re.sub(r"((/v1)?(/chat)?/completions|/api/(chat|generate))$", "", chat.url) + f"/api/{route}"


def _masked(whole: Any, bare: Any) -> Any:
    """`whole`, with a mark in place of each part that `bare` lacks or has otherwise."""
    if isinstance(whole, dict) and isinstance(bare, dict):
        return {key: _masked(value, bare[key]) if key in bare else WITHHELD for key, value in whole.items()}
    if isinstance(whole, list) and isinstance(bare, list) and len(whole) == len(bare):
        return list(map(_masked, whole, bare))
    return whole if whole == bare else WITHHELD
