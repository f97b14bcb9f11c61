"""The adapter for OpenAI, and for any server that speaks its chat completions or Responses format."""

import json
import re
from contextlib import suppress
from dataclasses import replace

from studyseal.adapters import providers
from studyseal.adapters.contract import Adapter, Model
from studyseal.adapters.errors import ModelError
from studyseal.adapters.hosted import RefusedError, Sdk, built_by, intercept
from studyseal.adapters.providers import provider_of
from studyseal.adapters.transport import Call
from studyseal.adapters.wire import Json, stored

# OpenRouter otherwise drops the middle of a prompt that does not fit a small context.
NO_COMPRESSION = {"id": "context-compression", "enabled": False}
# What a `base_url` may have after the address itself.
_ROUTE = re.compile(r"(/chat/completions|/responses)?/*$")
_BODY = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), allow_nan=False)


class OpenAi(Adapter):
    reach = "provider"
    has_completions = takes_seed = True

    def configured(self, model: Model) -> Model:
        model = providers.with_provider(model)
        if not model.base_url and provider_of(model).address is None:
            raise ModelError(f"provider {model.provider} has no address of its own. Add a `base_url`.")
        if not model.base_url and model.provider == "anthropic":
            raise ModelError("use the litellm adapter, since Anthropic's OpenAI-compatible route has no prompt cache.")
        providers.check_routing(model)
        return model

    def formats(self, model: Model) -> tuple[stored.Format, ...]:
        return ("responses",) if model.endpoint else provider_of(model).formats

    def sdk(self, model: Model) -> "OpenAiSdk":
        return OpenAiSdk(model)


class OpenAiSdk(Sdk):
    """Builds requests with OpenAI's SDK, which is slow beside a short reply.

    Its address and headers do not depend on the body. So once it has written a body exactly as `_BODY` does, they are
    reused for that path, and the SDK is not called again.
    """

    name = "openai"

    def __init__(self, model: Model) -> None:
        import httpx2
        import openai

        async def handle(request: httpx2.Request) -> httpx2.Response:
            return httpx2.Response(200, content=await intercept(request))

        self.version = openai.__version__
        self._routing = _routing(model)
        self._built: dict[str, Call] = {}
        self._client = openai.AsyncOpenAI(
            api_key=providers.key_of(model) or providers.PLACEHOLDER,
            base_url=_ROUTE.sub("", model.base_url or str(provider_of(model).address)),
            max_retries=0,
            http_client=httpx2.AsyncClient(transport=httpx2.MockTransport(handle)),
        )

    async def build(self, request: Json) -> Call:
        path, fields = stored.routed(request)
        body = self._routing | fields
        if "provider" in self._routing:
            if not isinstance(request.get("provider", {}), dict):
                raise RefusedError("`provider` in `extra_body` takes keys and values. To pin one, use `upstream`")
            body["provider"] = request.get("provider", {}) | self._routing["provider"]
            if "context-compression" not in str(body["plugins"]):
                raise RefusedError(f"OpenRouter may cut a prompt unless `plugins` has {json.dumps(NO_COMPRESSION)}")
        written = None
        with suppress(ValueError, TypeError):
            written = _BODY.encode(body).encode()
        if written and path in self._built:
            return replace(self._built[path], body=written)
        call = await built_by(self._client.post(path, cast_to=object, body=body))
        if call.body == written:
            self._built[path] = call
        return call


def _routing(model: Model) -> Json:
    """The request fields that name the model, and pin a router to its upstream."""
    if model.provider == "openrouter":
        # Without require_parameters, OpenRouter drops whatever its upstream lacks.
        pin = {"only": [model.upstream], "allow_fallbacks": False, "require_parameters": True}
        return {"model": model.name, "provider": pin, "plugins": [NO_COMPRESSION]}
    return {"model": f"{model.name}:{model.upstream}" if model.upstream else model.name}
