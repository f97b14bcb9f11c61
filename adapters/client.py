"""One engine's routes: requests that are evidence, and questions about the engine itself."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import aiohttp

from studyseal.adapters.error_text import without_error_text
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.privacy import Redactor
from studyseal.adapters.transport import REPLY_BYTES, Call, Transport, encoded, open_transport, reply_limit
from studyseal.adapters.wire import Exchange, Json
from studyseal.adapters.withheld import Withheld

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

    def serves(self, model: str) -> None:
        """Set the name by which the server knows its model."""
        self.model = model
        self._redact = Redactor([self._key], model, self._withheld.echoes)

    async def exchange(self, path: str, body: Json, intent: str, headers: Mapping[str, str] | None = None) -> Exchange:
        sealed = {"model": self.model, **body}
        sent = self._withheld.restored(sealed)
        headers = {**self._headers, **(headers or {})}
        call = Call(self._root + path, headers, encoded(sent), None if sent is sealed else encoded(sealed))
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
