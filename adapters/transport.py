"""JOINED:
Sends each request exactly once, follows no redirect, and keeps the bytes.

One engine's routes: requests that are evidence, and questions about the engine itself.

Reads a few totals from a Prometheus page. The page itself is never stored: it is large, and labels hold paths.
"""

import base64
import functools
import json
import re
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from prometheus_client.parser import text_string_to_metric_families

from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.privacy import Redactor, without_error_text
from studyseal.adapters.wire import Exchange, Json, Observation
from studyseal.adapters.withheld import Withheld

REPLY_BYTES = 16 * 2**20
BYTES_PER_LOGPROB = 256
CONNECT_SECONDS = 5
# Others can name the account.
KEPT_HEADERS = ("retry-after", "retry-after-ms", "x-request-id", "request-id", "x-inference-provider")
HEADERS = {"content-type": "application/json", "accept-encoding": "identity"}
# vLLM returns the templated prompt as token ids, which would spell out a value that the template was given.
_PROMPT_TOKENS = re.compile(rb'("prompt_token_ids":\s*)\[[\d,\s]*\]')


class ReplyTooLargeError(aiohttp.ClientError):
    pass


@dataclass(frozen=True)
class Call:
    """Without a body, it is a GET. The address and the headers can hold a key, so they are never shown.

    Where the body holds withheld values, `sealed` is the form of it that is stored.
    """

    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes | None = field(repr=False)
    sealed: bytes | None = None

    @classmethod
    def with_withheld(cls, url: str, headers: Mapping[str, str], sealed: Json, withheld: Withheld) -> "Call":
        """A call whose body is `sealed` with the withheld values put back."""
        sent = withheld.restored(sealed)
        return cls(url, headers, encoded(sent), None if sent is sealed else encoded(sealed))


def encoded(body: Json) -> bytes:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


def reply_limit(request: Json) -> int:
    logprobs: int = request.get("max_tokens", 0) * (1 + request.get("top_logprobs", 0))
    return REPLY_BYTES + BYTES_PER_LOGPROB * logprobs


class Transport(ABC):
    """Turns calls into exchanges. A subclass says how one is sent."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._sent = 0

    @abstractmethod
    async def send(self, call: Call, seconds: float, limit: int) -> tuple[int, Mapping[str, str], bytes]:
        """The reply's status, headers and body. Raises after `seconds`, or at a body of over `limit` bytes."""

    async def record(self, call: Call, path: str, intent: str, limit: int, redact: Redactor) -> Exchange:
        """Send a request that is evidence. A failure is recorded, without its text, which holds the address.

        An error's body is still whole. The caller passes the exchange through `without_error_text`.
        """
        request, redactions = redact.request(call.sealed or call.body or b"")
        redactions |= {"withheld_values"} if call.sealed else set()
        self._sent += 1
        ordinal, started, clock = self._sent, datetime.now(UTC), time.monotonic()
        outcome: Json
        try:
            status, headers, received = await self.send(call, self._timeout, limit)
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError):
            outcome = {"fault": "unreachable"}
        except TimeoutError:
            outcome = {"fault": "timeout"}
        except aiohttp.ClientError as error:
            outcome = {"fault": "reply_too_large" if isinstance(error, ReplyTooLargeError) else "connection_failed"}
        else:
            if call.sealed:
                received = _PROMPT_TOKENS.sub(rb"\1null", received)
            response, removed = (redact.reply if status == 200 else redact.error)(received)
            redactions |= removed
            kept = {name: redact.text(headers[name]) for name in KEPT_HEADERS if name in headers}
            outcome = {"status": status, "headers": kept, **_stored(response)}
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
    def __init__(self, session: aiohttp.ClientSession, timeout: float) -> None:
        super().__init__(timeout)
        self._session = session
        self._proxy = functools.lru_cache(_proxy)

    async def send(self, call: Call, seconds: float, limit: int) -> tuple[int, Mapping[str, str], bytes]:
        async with self._session.request(
            "GET" if call.body is None else "POST",
            call.url,
            data=call.body,
            headers={**call.headers, **HEADERS},
            timeout=aiohttp.ClientTimeout(total=seconds, connect=CONNECT_SECONDS),
            allow_redirects=False,
            proxy=self._proxy(call.url),
        ) as response:
            received = bytearray()
            async for chunk in response.content.iter_any():
                received += chunk
                if len(received) > limit:
                    raise ReplyTooLargeError("the reply is too large")
            return response.status, response.headers, bytes(received)


def _proxy(url: str) -> str | None:
    """Only for HTTPS, where a proxy can neither read the key nor answer from a cache of its own."""
    return getproxies().get("https") if url.startswith("https:") and not proxy_bypass(urlsplit(url).netloc) else None


def _stored(response: bytes) -> dict[str, str]:
    try:
        return {"response": response.decode()}
    except UnicodeDecodeError:
        return {"response_base64": base64.b64encode(response).decode()}


@asynccontextmanager
async def open_transport(timeout: float) -> AsyncIterator[Transport]:
    # A server can close an idle connection just as it is reused, and a cold request cannot be sent twice.
    connector = aiohttp.TCPConnector(force_close=True, limit=0)
    async with aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield HttpTransport(session, timeout)


QUESTION_SECONDS = 30


class Client:
    """`root` is the address as messages show it."""

    def __init__(self, transport: Transport, base_url: str, key: str | None, withheld: Withheld) -> None:
        self.model = ""
        self._transport = transport
        self._key, self._withheld = key, withheld
        self._headers = {"authorization": f"Bearer {key}"} if key else {}
        self._redact = Redactor([key], "")
        self._root = base_url.rstrip("/").removesuffix("/v1")
        self.root = self._redact.text(self._root)

    async def select(self, name: str) -> Json:
        """Direct all further requests to the model called `name`, and return the server's card for it."""
        cards = await self.models()
        # llama-server answers to any name, so a wrong one would label records with a model that it does not serve.
        card = next((card for id_, card in cards.items() if name in (id_, *card.get("aliases", ()))), None)
        if card is None:
            raise ModelError(f"{self.root} does not serve {name}. Set `model` to one of: {', '.join(cards)}.")
        self.model = card["id"]
        self._redact = Redactor([self._key], self.model, self._withheld.echoes)
        return card

    async def exchange(self, path: str, body: Json, intent: str, headers: Mapping[str, str] | None = None) -> Exchange:
        headers = {**self._headers, **(headers or {})}
        call = Call.with_withheld(self._root + path, headers, {"model": self.model, **body}, self._withheld)
        return without_error_text(await self._transport.record(call, path, intent, reply_limit(body), self._redact))

    async def text(self, path: str, body: Json | None = None, *, required: bool = False) -> str | None:
        """Ask the server about itself. None means that it has no such page, or hides one that is not `required`."""
        call = Call(
            self._root + path, self._headers, json.dumps(self._withheld.restored(body)).encode() if body else None
        )
        try:
            status, _, received = await self._transport.send(call, QUESTION_SECONDS, REPLY_BYTES)
        except (TimeoutError, aiohttp.ClientError) as error:
            cause = self._redact.text(str(error)) or "timed out"
            raise EngineError(f"No answer from {self.root} ({cause}). Check that the server is running.") from None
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
        page = await self.json("/v1/models", required=True)
        listed = {card["id"]: card for card in page.get("data") or []}
        if not listed:
            raise EngineError(f"{self.root}/v1/models lists no model. Check `base_url`, and that the server is ready.")
        return listed


@asynccontextmanager
async def open_client(base_url: str, key: str | None, timeout: float, withheld: Withheld) -> AsyncIterator[Client]:
    async with open_transport(timeout) as transport:
        yield Client(transport, base_url, key, withheld)


def totals(page: str | None, names: Mapping[str, str]) -> dict[str, int]:
    """Sum the samples of each metric in `names`, under the name that it maps to. Absent metrics stay absent."""
    wanted = "\n".join(line for line in (page or "").split("\n") if line.startswith(tuple(names)))
    found: Counter[str] = Counter()
    try:
        for family in text_string_to_metric_families(wanted):
            for sample in family.samples:
                if sample.name in names:
                    found[names[sample.name]] += round(sample.value)
    except (ValueError, OverflowError):
        return {}  # A page that cannot be read proves as little as no page.
    return dict(found)


def observation(totals: Mapping[str, int], boot_marker: str | None, digits: int | None = None) -> Observation:
    """The gauges are `running` and `waiting`. Every other total is a counter."""
    gauges = [totals[name] for name in ("running", "waiting") if name in totals]
    return Observation(
        boot_marker=boot_marker,
        in_flight=sum(gauges) if gauges else None,
        running=totals.get("running"),
        counters={name: total for name, total in totals.items() if name not in ("running", "waiting")} or None,
        significant_digits=digits,
    )
