"""OpenAI, and any server that speaks its chat completions format."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import httpx2
import openai

from studyseal.adapters import providers
from studyseal.adapters.contract import Model
from studyseal.adapters.hosted import RefusedError, built_by, intercept
from studyseal.adapters.providers import provider_of
from studyseal.adapters.transport import Call
from studyseal.adapters.wire import Json, stored

_BODY = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)


class OpenAiSdk:
    """The SDK's address and headers do not depend on the body, so they are reused once it has written one as we do."""

    name: Literal["openai", "litellm"] = "openai"
    version = openai.__version__

    def __init__(self, model: Model) -> None:
        self._routing = _routing(model)
        self._built: dict[str, Call] = {}
        self._client = openai.AsyncOpenAI(
            api_key=providers.key_of(model) or providers.PLACEHOLDER,
            base_url=(model.base_url or str(provider_of(model).address)).rstrip("/").removesuffix("/chat/completions"),
            max_retries=0,
            http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(_handle)),
        )

    async def build(self, request: Json) -> Call:
        path, fields = stored.routed(request)
        body = self._routing | fields
        if "provider" in self._routing:
            if not isinstance(request.get("provider", {}), dict):
                raise RefusedError("`provider` in `extra_body` takes keys and values. To pin one, use `upstream`")
            body["provider"] = request.get("provider", {}) | self._routing["provider"]
        written = None
        with suppress(ValueError, TypeError):
            written = _BODY.encode(body).encode()
        if written and path in self._built:
            return replace(self._built[path], body=written)
        call = await built_by(self._client.post(path, cast_to=httpx2.Response, body=body))
        if call.body == written:
            self._built[path] = call
        return call

    async def render(self, request: Json, reply: bytes) -> str | None:
        return None


def open_sdk(model: Model) -> OpenAiSdk:
    return OpenAiSdk(model)


def _routing(model: Model) -> Json:
    if model.provider == "openrouter":
        # Without require_parameters, OpenRouter drops whatever its upstream lacks.
        pin = {"only": [model.upstream], "allow_fallbacks": False, "require_parameters": True}
        return {"model": model.name, "provider": pin}
    return {"model": f"{model.name}:{model.upstream}" if model.upstream else model.name}


async def _handle(request: httpx2.Request) -> httpx2.Response:
    return httpx2.Response(200, content=await intercept(request))
