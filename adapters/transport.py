"""Sends each request exactly once, follows no redirect, and keeps the bytes as an exchange.

`Transport` does that for any call, and `Client` for one engine, which it can also ask about itself. aiohttp is imported
where it is used, since planning a study loads this module.
"""

import base64
import functools
import hashlib
import json
import os
import re
import ssl
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

import msgspec

from studyseal.adapters import direct
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.errors import NoReplyError as NoReplyError
from studyseal.adapters.privacy import Redactor, without_error_text
from studyseal.adapters.wire import Exchange, Json, Observation
from studyseal.adapters.withheld import Withheld

if TYPE_CHECKING:
    import aiohttp

REPLY_BYTES = 16 * 2**20
BYTES_PER_LOGPROB = 256
CONNECT_SECONDS = 5
# How long an engine may take over a question about itself.
QUESTION_SECONDS = 30
# The reply headers that are stored. Others can name the account.
KEPT_HEADERS = ("retry-after", "retry-after-ms", "x-request-id", "request-id", "x-inference-provider")
HEADERS = {"content-type": "application/json", "accept-encoding": "identity"}
# How the message of a request that failed in the TLS handshake begins.
TLS_FAILED = "TLS failed"
# vLLM returns the templated prompt as token ids, which would spell out a value that the template was given.
_PROMPT_TOKENS = re.compile(rb'("prompt_token_ids":\s*)\[[\d,\s]*\]')


@dataclass(frozen=True)
class Call:
    """An HTTP request, which is a GET if it has no body. Its address and headers can hold a key, so are never shown.

    Where the body holds withheld values, `sealed` is the form of it that is stored. `on_chunk` is given each piece of
    an HTTP 200 reply as it arrives, before any redaction.
    """

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes | None = field(repr=False)
    sealed: bytes | None = None
    on_chunk: Callable[[bytes], None] | None = None

    @classmethod
    def with_withheld(cls, url: str, headers: Mapping[str, str], sealed: Json, withheld: Withheld) -> "Call":
        """A call whose body is `sealed` with the withheld values put back."""
        sent = withheld.restored(sealed)
        return cls(url, headers, encoded(sent), None if sent is sealed else encoded(sealed))


def encoded(body: Json) -> bytes:
    """The body as compact JSON."""
    # A plug-in's request may hold a subclass of float or str, such as NumPy's, which only `json` takes.
    return msgspec.json.encode(body, enc_hook=lambda value: json.loads(json.dumps(value)))


def reply_limit(request: Json) -> int:
    """The most bytes that are taken as the reply to this request."""
    logprobs: int = request.get("max_tokens", 0) * (1 + request.get("top_logprobs", 0))
    prompt = request.get("prompt")
    # A list holds several prompts for llama.cpp, or one prompt's token ids, which are each given a logprob.
    listed = [logprobs if isinstance(each, str) else 1 for each in prompt] if isinstance(prompt, list) else [logprobs]
    return REPLY_BYTES + BYTES_PER_LOGPROB * sum(listed)


class Transport(ABC):
    """Turns calls into exchanges. A subclass says how one is sent."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._sent = 0

    @abstractmethod
    async def send(self, call: Call, seconds: float, limit: int) -> tuple[int, Mapping[str, str], bytes]:
        """The reply's status, headers and body. Raises NoReplyError after `seconds`, or past `limit` bytes."""

    async def record(self, call: Call, path: str, intent: str, limit: int, redact: Redactor) -> Exchange:
        """Send a request that is evidence, and return its exchange even if it failed.

        An error's body is still whole. The caller passes the exchange through `without_error_text`.
        """
        request, redactions = redact.request(call.sealed or call.body or b"")
        redactions |= {"withheld_values"} if call.sealed else set()
        self._sent += 1
        ordinal, started, clock = self._sent, datetime.now(UTC), time.monotonic()
        outcome: Json
        try:
            status, headers, received = await self.send(call, self._timeout, limit)
        except NoReplyError as error:
            outcome = {"fault": error.fault}
            if cause := redact.text(str(error)):
                outcome["unsealed"] = {"response": cause}
                redactions.add("error_text")
        else:
            if call.sealed:
                received = _PROMPT_TOKENS.sub(rb"\1null", received)
            response, removed = (redact.reply if status == 200 else redact.error)(received)
            redactions |= removed
            kept = {name: redact.text(headers[name]) for name in KEPT_HEADERS if name in headers}
            outcome = {"status": status, "headers": kept, **response_fields(response)}
        return Exchange(
            intent=intent,
            ordinal=ordinal,
            path=path,
            started=started.isoformat(timespec="milliseconds"),
            milliseconds=round((time.monotonic() - clock) * 1000),
            request=request.decode(),
            redactions=tuple(sorted(redactions)),
            **outcome,
        )


class HttpTransport(Transport):
    def __init__(self, session: "aiohttp.ClientSession", timeout: float) -> None:
        super().__init__(timeout)
        self._session = session
        self._proxy, self._trust = functools.lru_cache(_proxy), functools.cache(_trusted_authorities)

    async def send(self, call: Call, seconds: float, limit: int) -> tuple[int, Mapping[str, str], bytes]:
        import aiohttp
        import yarl

        try:
            async with self._session.request(
                "GET" if call.body is None else "POST",
                # Escapes go as they were written, since Bedrock's signature covers the `%3A` in a model's name.
                yarl.URL(call.url, encoded=True) if "%" in call.url else call.url,
                data=call.body,
                headers={**call.headers, **HEADERS},
                timeout=aiohttp.ClientTimeout(total=seconds, connect=CONNECT_SECONDS),
                allow_redirects=False,
                proxy=self._proxy(call.url),
                ssl=self._trust() if call.url.startswith("https:") else True,
            ) as response:
                received = bytearray()
                async for chunk in response.content.iter_any():
                    received += chunk
                    if len(received) > limit:
                        raise NoReplyError("reply_too_large", "the reply is too large")
                    if call.on_chunk and response.status == 200:
                        call.on_chunk(chunk)
                return response.status, response.headers, bytes(received)
        except aiohttp.ClientSSLError as error:
            raise NoReplyError("unreachable", _tls_failure(error.host, error.__cause__)) from None
        except aiohttp.ClientHttpProxyError as error:
            # Its own message has the proxy's address, with any password.
            raise NoReplyError("unreachable", f"the proxy in HTTPS_PROXY answered HTTP {error.status}") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise NoReplyError("unreachable", str(error)) from None
        except (TimeoutError, aiohttp.ClientError) as error:
            fault = "timeout" if isinstance(error, TimeoutError) else "connection_failed"
            raise NoReplyError(fault, str(error)) from None


class EngineTransport(HttpTransport):
    """An engine is sent many requests, one after another, so those that can take the cheaper, direct way do."""

    async def send(self, call: Call, seconds: float, limit: int) -> tuple[int, Mapping[str, str], bytes]:
        if not call.on_chunk and (asked := direct.request(call.url, {**call.headers, **HEADERS}, call.body)):
            return await direct.send(asked, seconds, CONNECT_SECONDS, limit)
        return await super().send(call, seconds, limit)


def _trusted_authorities() -> ssl.SSLContext:
    """OpenSSL's certificate authorities. It reads SSL_CERT_FILE by itself, but says nothing if that fails."""
    context = ssl.create_default_context()
    if path := os.environ.get("SSL_CERT_FILE"):
        try:
            context.load_verify_locations(path)
        except OSError as error:
            raise ModelError(
                f"SSL_CERT_FILE names {path}, which cannot be read: {error.strerror}. Name a PEM file, or unset it."
            ) from None
    return context


def _tls_failure(host: str, cause: BaseException | None) -> str:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            f"{TLS_FAILED}, since the certificate of {host} is not trusted: {cause.verify_message.rstrip('.')}. "
            "If your site has its own certificate authority, name its PEM file in SSL_CERT_FILE"
        )
    return f"{TLS_FAILED} with {host}: {getattr(cause, 'reason', cause)}. If it speaks plain HTTP, write http://"


def _proxy(url: str) -> str | None:
    """The environment's proxy, for HTTPS alone: there it can neither read the key nor answer from its own cache."""
    from urllib.request import getproxies, proxy_bypass

    return getproxies().get("https") if url.startswith("https:") and not proxy_bypass(urlsplit(url).netloc) else None


def response_fields(response: bytes) -> Json:
    """A reply's bytes as an exchange holds them."""
    try:
        return {"response": response.decode()}
    except UnicodeDecodeError:
        return {"response_base64": base64.b64encode(response).decode()}


@asynccontextmanager
async def open_transport(timeout: float, kind: type[HttpTransport] = HttpTransport) -> AsyncIterator[Transport]:
    import aiohttp

    # A server can close an idle connection just as it is reused, and a cold request cannot be sent twice.
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield kind(session, timeout)


class Client:
    """One engine's routes. `root` is its address as messages show it, and `model` its name for the model."""

    def __init__(self, transport: Transport, base_url: str, key: str | None, withheld: Withheld) -> None:
        self.model = ""
        self.transport = transport
        self._key, self.withheld = key, withheld
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        self.redact = Redactor([key], "")
        self._root = base_url.rstrip("/").removesuffix("/v1")
        self.root = self.redact.text(self._root)

    async def select(self, name: str) -> Json:
        """Direct all further requests to the model called `name`, and return the server's card for it."""
        cards = await self.models()
        # llama-server answers to any name, so a wrong one would label records with a model that it does not serve.
        card = next((card for id_, card in cards.items() if name in (id_, *card.get("aliases", ()))), None)
        if card is None:
            raise ModelError(f"{self.root} does not serve {name}. Set `model` to one of: {', '.join(cards)}.")
        self.model = card["id"]
        self.redact = Redactor([self._key], self.model, self.withheld.echoes, withholds=bool(self.withheld.values))
        return card

    async def exchange(self, path: str, body: Json, intent: str, headers: Mapping[str, str] | None = None) -> Exchange:
        """Send a request that is evidence."""
        headers = {**self._headers, **(headers or {})}
        call = Call.with_withheld(self._root + path, headers, {"model": self.model, **body}, self.withheld)
        return without_error_text(await self.transport.record(call, path, intent, reply_limit(body), self.redact))

    async def question(self, path: str, body: Json) -> Exchange:
        """As `exchange`, where the answer is no model's reply, such as a text's tokens."""
        call = Call(self._root + path, self._headers, encoded({"model": self.model, **body}))
        # Each token of a prompt may be listed with two rivals.
        exchange = await self.transport.record(call, path, "audit", 3 * reply_limit(body), self.redact)
        return exchange if exchange.status == 200 else without_error_text(exchange)

    def call(self, path: str, body: Json | None) -> Call:
        """A request that is no evidence. It is a POST if it has a body, even an empty one."""
        data = None if body is None else json.dumps(self.withheld.restored(body)).encode()
        return Call(self._root + path, self._headers, data)

    async def text(self, path: str, body: Json | None = None, *, required: bool = False) -> str | None:
        """Ask the server about itself. None means that it has no such page, or hides one that is not `required`."""
        try:
            status, _, received = await self.transport.send(self.call(path, body), QUESTION_SECONDS, REPLY_BYTES)
        except NoReplyError as error:
            cause = self.redact.text(str(error)) or "timed out"
            said = f": {cause}." if cause.startswith(TLS_FAILED) else f" ({cause}). Check that the server is running."
            raise EngineError(f"No answer from {self.root}{said}") from None
        if status in (401, 403) and required:
            raise ModelError(
                f"{self.root} refused the request (HTTP {status}). "
                "Put a valid key in a variable, and name that variable in `api_key_env`."
            )
        return received.decode(errors="replace") if status == 200 else None

    async def json(self, path: str, body: Json | None = None, *, required: bool = False) -> Json:
        """Like `text`, for a JSON object. It is empty when the server has no such page."""
        try:
            page = json.loads(await self.text(path, body, required=required) or "{}")
        except ValueError:
            return {}
        return page if isinstance(page, dict) else {}

    async def models(self) -> dict[str, Json]:
        """The card of each model that the server lists, by its name."""
        page = await self.json("/v1/models", required=True)
        listed = {card["id"]: card for card in page.get("data") or []}
        if not listed:
            raise EngineError(f"{self.root}/v1/models lists no model. Check `base_url`, and that the server is ready.")
        return listed

    async def metrics(self, names: Mapping[str, str]) -> dict[str, int]:
        """The total of each Prometheus metric in `names`, under the name that it maps to. Absent ones stay absent.

        The page itself is never stored, since it is large and its labels hold paths.
        """
        from prometheus_client.parser import text_string_to_metric_families

        wanted = rf"\n(?:{'|'.join(map(re.escape, names))})[{{ ].*"
        families = text_string_to_metric_families("".join(re.findall(wanted, f"\n{await self.text('/metrics') or ''}")))
        found: Counter[str] = Counter()
        try:
            for sample in (sample for family in families for sample in family.samples if sample.name in names):
                found[names[sample.name]] += round(sample.value)
        except (ValueError, OverflowError):
            return {}  # A page that cannot be read proves as little as no page.
        return dict(found)


@asynccontextmanager
async def open_client(base_url: str, key: str | None, timeout: float, withheld: Withheld) -> AsyncIterator[Client]:
    async with open_transport(timeout, EngineTransport) as transport:
        yield Client(transport, base_url, key, withheld)


def observation(totals: Mapping[str, int], boot_marker: str | None, digits: int | None = None) -> Observation:
    """An engine's metrics as an observation. All but `running`, `waiting` and `steps` count requests or tokens."""
    gauges = [totals[name] for name in ("running", "waiting") if name in totals]
    counters = {name: total for name, total in totals.items() if name not in ("running", "waiting", "steps")}
    return Observation(
        boot_marker=boot_marker,
        in_flight=sum(gauges) if gauges else None,
        running=totals.get("running"),
        steps=totals.get("steps"),
        counters=counters or None,
        significant_digits=digits,
    )


def template_digest(template: object) -> str | None:
    """The SHA-256 by which a boot receipt names a server's chat template, if the server gave one."""
    return hashlib.sha256(str(template).encode()).hexdigest() if template else None
