"""Sends each request exactly once, follows no redirect, and keeps the bytes."""

import base64
import functools
import json
import re
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp

from studyseal.adapters.privacy import Redactor
from studyseal.adapters.wire import Exchange, Json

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


def encoded(body: Json) -> bytes:
    return json.dumps(body, ensure_ascii=False, separators=(",", ":")).encode()


def reply_limit(request: Json) -> int:
    logprobs: int = request.get("max_tokens", 0) * (1 + request.get("top_logprobs", 0))
    return REPLY_BYTES + BYTES_PER_LOGPROB * logprobs


class Transport:
    def __init__(self, session: aiohttp.ClientSession, timeout: float) -> None:
        self._session = session
        self._timeout = timeout
        self._sent = 0
        self._proxy = functools.lru_cache(_proxy)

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
        yield Transport(session, timeout)
