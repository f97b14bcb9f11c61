"""The adapter for any provider that litellm can write a request for. It translates, and Studyseal sends."""

import copy
import functools
import logging
import os
import warnings
from importlib.metadata import version
from types import ModuleType
from typing import Any
from urllib.parse import urlsplit

from studyseal.adapters import providers
from studyseal.adapters.contract import Adapter, Model
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.hosted import ANSWER, RefusedError, Sdk, built_by, intercept
from studyseal.adapters.transport import Call
from studyseal.adapters.wire import Json, anthropic, responses
from studyseal.adapters.wire.stored import Format

# Without these, litellm's import reads .env and downloads a table, and its Rust core may send requests itself.
ENVIRONMENT = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_OFFLINE_MODE": "true",
    "LITELLM_RUST": "false",
}
# litellm adds these providers' whole path to an address, so that must not end in /v1.
ADDRESSED_BY_ROOT = ("anthropic", "ollama", "ollama_chat")
# litellm takes a cloud's credentials, and the address to send them to, from request fields that begin with these.
CLOUD_SETTINGS = ("aws_", "vertex_")
# The libraries by which it finds those credentials, and exchanges them for a token whenever the last has expired.
CREDENTIAL_LIBRARIES = ("botocore.", "google.auth.")


class LiteLlm(Adapter):
    reach = "provider"
    translates = True

    def configured(self, model: Model) -> Model:
        hosted = providers.with_provider(model)
        if "/" not in model.name:
            raise ModelError("write it as litellm does, such as anthropic/claude-haiku-4-5.")
        if hosted.provider in providers.ROUTERS:
            raise ModelError(
                f"use the openai adapter with `provider: {hosted.provider}`, which pins the serving provider."
            )
        if model.unload or (model.provider and not model.base_url):
            raise ModelError("with litellm, `provider` only describes a `base_url`, and `unload` is not available.")
        providers.check_routing(hosted)
        return hosted

    def formats(self, model: Model) -> tuple[Format, ...]:
        """Nothing translates an agent's requests, so only a provider's own formats count. A cloud's are not known."""
        prefix, formats = model.name.partition("/")[0], providers.provider_of(model).formats
        if prefix in ("anthropic", "gemini"):
            return providers.PROVIDERS[prefix].formats[: 1 if providers.is_elsewhere(model) else None]
        return formats if prefix in ("openai", "hosted_vllm", "deepseek") else ()

    def sdk(self, model: Model) -> "LiteLlmSdk":
        return LiteLlmSdk(model)


class LiteLlmSdk(Sdk):
    name = "litellm"

    def __init__(self, model: Model) -> None:
        self._litellm = _offline_litellm()
        self.version = version("litellm")
        prefix = model.name.partition("/")[0]
        if prefix not in self._litellm.provider_list:
            raise ModelError(f"{model.name}: litellm has no provider `{prefix}`. Write PROVIDER/MODEL, as its docs do.")
        address = model.base_url and model.base_url.rstrip("/")
        self._options = {
            "model": model.name,
            "api_base": address.removesuffix("/v1") if address and prefix in ADDRESSED_BY_ROOT else address,
            "api_key": providers.key_of(model) or (providers.PLACEHOLDER if model.base_url else None),
            "drop_params": False,
            "num_retries": 0,
            "max_retries": 0,
        }

    async def build(self, request: Json) -> Call:
        settings = {*self._litellm.types.utils.all_litellm_params, "base_url", "extra_headers"}
        if own := request.keys() & settings - {"metadata", "api_version"}:
            raise RefusedError(f"`{min(own)}` is a setting of litellm itself, not a field of a request")
        if cloud := [key for key in request if key.startswith(CLOUD_SETTINGS)]:
            raise RefusedError(f"`{cloud[0]}` could send credentials elsewhere. Set its environment variable instead")
        try:
            return await self._built(request)
        except RefusedError as refusal:
            # That is no fault of the request, so it must not become an episode's outcome.
            if cause := _credential_error(refusal):
                raise EngineError(
                    f"{self._options['model']} got no credentials: {cause}\nRenew them, and run the same command."
                ) from None
            raise

    async def _built(self, request: Json) -> Call:
        # For some models, litellm chooses the Responses API by itself.
        if "endpoint" not in request and not _is_to_responses(call := await built_by(self._completion(request))):
            return call
        # Its own translation to that API would drop fields, and let the provider store the conversation.
        body, version = responses.written(request), request.get("api_version")
        sending = self._litellm.aresponses(input=".", extra_body=body, api_version=version, **self._options)
        if not _is_to_responses(call := await built_by(sending)):
            raise RefusedError("litellm knows of no Responses API at this provider. Remove `endpoint`")
        return call

    async def render(self, request: Json, reply: bytes) -> str | None:
        token = ANSWER.set(reply)
        try:
            return str((await self._completion(request)).model_dump_json())
        except Exception:  # It raises whatever a provider's parser does. The reply is then malformed.
            return None
        finally:
            ANSWER.reset(token)

    async def _completion(self, request: Json) -> Any:
        messages = [piece for message in request["messages"] for piece in anthropic.in_written_order(message)]
        # It edits messages in place.
        return await self._litellm.acompletion(**copy.deepcopy(request | {"messages": messages}), **self._options)


def _is_to_responses(call: Call) -> bool:
    return urlsplit(call.url).path.endswith(responses.PATH)


def _credential_error(error: BaseException | None) -> BaseException | None:
    """The error of a credential library that led to `error`, if one did."""
    while error and not type(error).__module__.startswith(CREDENTIAL_LIBRARIES):
        error = error.__context__
    return error


@functools.cache
def _offline_litellm() -> ModuleType:
    """litellm, with every way in which it could reach a model taken over."""
    os.environ.update(ENVIRONMENT)
    if authorities := os.environ.get("SSL_CERT_FILE"):
        # The credential libraries know the file by this name.
        os.environ.setdefault("REQUESTS_CA_BUNDLE", authorities)
    try:
        import httpx
        import litellm
    except ImportError as error:
        raise ModelError(
            "litellm is not installed. Run `make litellm` in a checkout, or install Studyseal's `litellm` extra."
        ) from error
    from litellm.llms.custom_httpx.http_handler import AsyncHTTPHandler, HTTPHandler

    async def handle(request: httpx.Request) -> httpx.Response:
        return httpx.Response(200, headers={"content-type": "application/json"}, content=await intercept(request))

    def refuse(request: httpx.Request) -> httpx.Response:
        raise httpx.ConnectError("Studyseal lets litellm make no request of its own")

    # It would ask some servers about their models, outside any receipt.
    HTTPHandler.create_client = lambda _: httpx.Client(transport=httpx.MockTransport(refuse))
    # Its clients are made deep inside each provider's code, from one of these two.
    transport = httpx.MockTransport(handle)
    AsyncHTTPHandler.create_async_transport = staticmethod(lambda *_, **__: transport)
    litellm.aclient_session = httpx.AsyncClient(transport=transport)
    litellm.suppress_debug_info = True
    litellm.modify_params = litellm.drop_params = False
    warnings.filterwarnings("ignore", category=UserWarning, module="pydantic")
    logging.getLogger("LiteLLM").disabled = True
    module: ModuleType = litellm
    return module
