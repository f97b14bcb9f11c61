"""What is known of each provider: its address, its key, its controls for the prefix cache, and its list prices."""

import functools
import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Literal
from urllib.parse import parse_qs, urlsplit

from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.errors import ModelError
from studyseal.adapters.privacy import SHORTEST_KEY
from studyseal.adapters.relay import PATHS, AgentCall
from studyseal.adapters.transport import Call
from studyseal.adapters.wire import Json, Price, State
from studyseal.adapters.wire.stored import Format

# Sent where there is no key, since an SDK would otherwise look for one in the environment.
PLACEHOLDER = "none"
# Headers that hold nothing private, and those that hold a key.
PLAIN_HEADERS = ("accept", "user-agent", "anthropic-version", "anthropic-beta")
KEY_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key", "x-amz-security-token")
# The column of litellm's table for each part of a price.
PRICE_COLUMNS = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
}
# Providers that pass a request on to an upstream, and the words that would let them choose it.
ROUTERS = ("openrouter", "huggingface")
POLICIES = ("fastest", "cheapest", "preferred", "auto", "nitro", "floor")
OLLAMA_PORT = 11434
ALL_BUT_GEMINI: tuple[Format, ...] = ("chat", "responses", "anthropic")
# The end of the address of a model's route, in any format. Its group is the model's name in Gemini's.
_MODEL_ROUTE = re.compile(r"(?:/chat/completions|/responses|/messages|/models/(.+):generateContent)(?:\?.*)?$")


@dataclass(frozen=True)
class Provider:
    """A shared service at an `address`, or without one, a kind of server that a researcher runs.

    `controls` gives the request fields that ask for a cache state. `wire.Hosting` explains `cold`. With `omits_zero`,
    a reply has no count of cached tokens where that count is 0. `formats` are those that it speaks.
    """

    address: str | None = None
    key_variable: str | None = None
    controls: Callable[[State, str], Json] = lambda state, salt: {}
    cold: Literal["fresh", "uncached"] | None = None
    omits_zero: bool = False
    formats: tuple[Format, ...] = ("chat",)

    def owns(self, url: str) -> bool:
        return self.address is not None and urlsplit(url)[:2] == urlsplit(self.address)[:2]


def _openai(state: State, salt: str) -> Json:
    """OpenAI's cache key only steers routing. From GPT-5.6 on, explicit mode with no breakpoint turns the cache off."""
    return {"prompt_cache_key": salt, **({"prompt_cache_options": {"mode": "explicit"}} if state == "cold" else {})}


def _anthropic(state: State, salt: str) -> Json:
    return {"cache_control": {"type": "ephemeral"}} if state == "warm" else {}


def _salted(state: State, salt: str) -> Json:
    return {"cache_salt": salt}


PROVIDERS = {
    "openai": Provider(
        "https://api.openai.com/v1", "OPENAI_API_KEY", _openai, "uncached", formats=("chat", "responses")
    ),
    "anthropic": Provider(
        "https://api.anthropic.com", "ANTHROPIC_API_KEY", _anthropic, "uncached", formats=("anthropic", "chat")
    ),
    "gemini": Provider(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        omits_zero=True,
        formats=("gemini", "chat"),
    ),
    "deepseek": Provider("https://api.deepseek.com", "DEEPSEEK_API_KEY", formats=("chat", "anthropic")),
    "openrouter": Provider("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", formats=ALL_BUT_GEMINI),
    "huggingface": Provider("https://router.huggingface.co/v1", "HF_TOKEN", formats=("chat", "responses")),
    "sglang": Provider(controls=_salted, cold="fresh", omits_zero=True),
    "vllm": Provider(controls=_salted, cold="fresh", formats=ALL_BUT_GEMINI),
    "llamacpp": Provider(
        controls=lambda state, salt: {"cache_prompt": state == "warm"}, cold="fresh", formats=ALL_BUT_GEMINI
    ),
    "ollama": Provider(formats=ALL_BUT_GEMINI),
    "compatible": Provider(),
    # The same, for a server that also speaks the other formats, such as a LiteLLM proxy.
    "gateway": Provider(formats=(*ALL_BUT_GEMINI, "gemini")),
}


def infer(adapter: str, model: str, base_url: str | None) -> str:
    """The provider that a model's name and address imply. OpenAI's format at an unknown address is `compatible`."""
    prefix = model.partition("/")[0] if ADAPTERS[adapter].translates else "openai"
    if base_url is None or prefix != "openai":
        return {"hosted_vllm": "vllm", "ollama_chat": "ollama"}.get(prefix, prefix)
    usual = "ollama" if urlsplit(base_url).netloc.endswith(f":{OLLAMA_PORT}") else "compatible"
    return next((name for name, provider in PROVIDERS.items() if provider.owns(base_url)), usual)


def with_provider(model: Model) -> Model:
    """The model with its provider and upstream filled in from its name and address."""
    provider = model.provider or infer(model.adapter, model.name, model.base_url)
    name, upstream = model.name, model.upstream
    if provider == "huggingface" and ":" in name:
        name, _, suffix = name.rpartition(":")
        if upstream not in (None, suffix):
            raise ModelError("its name and its `upstream` pin two providers. Keep one.")
        upstream = suffix
    return replace(model, name=name, provider=provider, upstream=upstream)


def check_routing(model: Model) -> None:
    """Raise unless a router is pinned to one upstream, and `upstream` and `unload` fit the model's provider."""
    if model.provider in ROUTERS and model.upstream in (None, *POLICIES):
        raise ModelError(
            f"{model.provider} changes the serving provider freely. "
            "Pin one with `upstream`, such as `upstream: together`."
        )
    if model.upstream and model.provider not in ROUTERS:
        raise ModelError(f"`upstream` is for the providers {' and '.join(ROUTERS)}.")
    if model.unload and model.provider != "ollama":
        raise ModelError("`unload` is for `provider: ollama`.")


def provider_of(model: Model) -> Provider:
    """The model's provider, with the cache controls that apply to this model."""
    provider = PROVIDERS.get(str(model.provider), Provider())
    if model.unload:
        return replace(provider, cold="fresh")
    if model.provider == "openrouter" and model.name.startswith("anthropic/"):
        return replace(provider, controls=_anthropic, cold="uncached")
    if model.name.startswith("vertex_ai/gemini"):
        return replace(provider, omits_zero=True)
    return provider


def is_shared(model: Model) -> bool:
    """Whether others use its server anyway, so that sending one request at a time would isolate nothing."""
    if model.provider in PROVIDERS and model.provider not in ("compatible", "gateway"):
        return PROVIDERS[model.provider].address is not None
    return model.base_url is None or model.base_url.startswith("https:")


def is_elsewhere(model: Model) -> bool:
    """Whether the study sends the model to another address than its provider's own."""
    return model.base_url is not None and not provider_of(model).owns(model.base_url)


def key_variable(model: Model) -> str | None:
    """The variable with the model's key. A provider's usual one is read only for the provider's own address."""
    return model.api_key_env or (None if is_elsewhere(model) else provider_of(model).key_variable)


def key_of(model: Model) -> str | None:
    if (variable := key_variable(model)) is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        # `api_key_env` is not quoted, since it may be a key that was pasted there.
        named = "the variable that `api_key_env` names" if model.api_key_env else variable
        raise ModelError(f"{model.name}: {named} holds no key. Export it and run again.")
    return key


def guarded(call: Call, model: Model, key: str | None) -> Call:
    """The call without headers that its address should not see. Raises if it, or a key, would go astray.

    SDKs take keys, headers and addresses from the environment, and some fall back on another provider's key.
    """
    if is_elsewhere(model) or (not ADAPTERS[model.adapter].translates and model.provider != "openai"):
        kept = {n: value for n, value in call.headers.items() if n in PLAIN_HEADERS or (key and key in value)}
        call = replace(call, headers=kept)
    provider = provider_of(model)
    if model.base_url is None and provider.address and not provider.owns(call.url):
        raise ModelError(
            f"{model.name}: a variable in the environment sends it to {urlsplit(call.url).hostname}. "
            "Unset it, or give that address as `base_url`."
        )
    for other in PROVIDERS.values():
        foreign = os.environ.get(other.key_variable or "", "").strip()
        if len(foreign) >= SHORTEST_KEY and foreign != key and foreign in keys_in(call) and not other.owns(call.url):
            raise ModelError(
                f"{model.name}: litellm would send {other.key_variable} to {urlsplit(call.url).hostname}. "
                "Export that provider's own key, or name its variable in `api_key_env`."
            )
    return call


def relay_route(chat: Call, model: Model, call: AgentCall) -> Call:
    """The address and headers for an agent program's request, from those of a `chat` request that the SDK built."""
    if (route := _MODEL_ROUTE.search(chat.url)) is None:
        raise ModelError(f"{model.name}: an agent program cannot reach this address. Use the openai adapter for it.")
    root, at_google = chat.url[: route.start()], model.provider == "gemini" and not is_elsewhere(model)
    if call.format == "gemini":
        root = root if route[1] else re.sub(r"/v1(beta/openai)?$", "/v1beta", root)
        method = "streamGenerateContent?alt=sse" if call.streams else "generateContent"
        url = f"{root}/models/{route[1] or model.name.removeprefix('models/')}:{method}"
    elif call.format == "anthropic" and model.provider == "deepseek":
        url = f"{root.removesuffix('/v1')}/anthropic/v1/messages"
    else:
        url = root + "/openai" * bool(route[1] and at_google) + PATHS[call.format]
    headers = {name: value for name, value in chat.headers.items() if name not in (*KEY_HEADERS, *PLAIN_HEADERS)}
    if key := next(iter(keys_in(chat)), None):
        own = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(call.format)
        headers |= {own: key} if own else {}
        # Other servers that speak these two formats mostly take the key as they do for chat completions.
        headers |= {} if own and model.provider == call.format else {"authorization": f"Bearer {key}"}
    return Call(url, headers, None)


def keys_in(call: Call) -> list[str]:
    sent = [call.headers[name].rpartition(" ")[2] for name in KEY_HEADERS if name in call.headers]
    return [*sent, *parse_qs(urlsplit(call.url).query).get("key", ())]


def price_of(model: Model) -> Price | None:
    """The study's price, or else the list price. That says nothing of another address, or of a router's upstream."""
    if model.price or model.provider is None or is_elsewhere(model) or model.provider in ROUTERS:
        return model.price
    bare = model.name.removeprefix(f"{model.provider}/")
    for name in (f"{model.provider}/{bare}", bare):
        row = _list_prices().get(name, {})
        if str(row.get("litellm_provider")).startswith(model.provider) and row.get(PRICE_COLUMNS["output"]):
            rates = {key: round(row[column] * 1e6, 6) for key, column in PRICE_COLUMNS.items() if row.get(column)}
            return Price(**rates) if "input" in rates else None
    return None


@functools.cache
def _list_prices() -> dict[str, Json]:
    """The table that litellm ships. It is read without importing litellm, which takes seconds."""
    spec = find_spec("litellm")
    if spec is None or spec.origin is None:
        return {}
    table: dict[str, Json] = json.loads(
        Path(spec.origin).with_name("model_prices_and_context_window_backup.json").read_bytes()
    )
    return table
