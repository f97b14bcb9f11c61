"""The relay: an HTTP server in the harness, which is an agent program's only way to a model.

It answers only the model route of one format, one request at a time, and holds the program to the study's limits.
`adapters/relay.py` rewrites and sends each request. aiohttp is imported where it is used, since planning loads this.
"""

import asyncio
import base64
import json
import logging
import re
import secrets
import socket
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, TypeVar

from studyseal.adapters.contract import Server
from studyseal.adapters.privacy import is_stream
from studyseal.adapters.relay import PATHS, AgentCall
from studyseal.adapters.wire import Exchange, Hosting, Json, Reply, State
from studyseal.adapters.wire.reply import UNPARSED
from studyseal.adapters.wire.stored import Format
from studyseal.harness.runner.pace import failure_reason
from studyseal.harness.verifiers.reading import read_in_conversation
from studyseal.harness.verifiers.versions import NEWEST

if TYPE_CHECKING:
    from aiohttp.web import BaseRequest, StreamResponse

T = TypeVar("T")
Ending = Literal["step_limit", "token_limit", "route_error"]
# Sends a request in a cache state, with a salt and an intent, as `Server.chat` does.
Send = Callable[[Json, State, str, str], Awaitable[Exchange]]

BODY_BYTES = 16 * 2**20
DEEPEST_BODY = 64
MOST_CONNECTIONS = 64
# How long a program may take to read a reply that is complete.
READING_SECONDS = 10
# Text that the model has not counted yet is taken to be like English prose.
BYTES_PER_TOKEN = 4
ROUTES = {
    **{name: f"(/v1)?{path}" for name, path in PATHS.items()},
    "gemini": r"(/v1(alpha|beta)?)?/models/.+:(generateContent|streamGenerateContent)",
}
KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
# Headers are not stored, so only values of these forms go through: a date, and names of features that end in one.
ANTHROPIC_VERSION = re.compile(r"\d{4}-\d\d-\d\d")
ANTHROPIC_BETA = re.compile(r"[a-z0-9-]{1,48}-20\d\d-?\d\d-?\d\d")
# An event that starts a tool call, or ends or fails a reply. Some programs run a call before its reply has ended.
ACTED_ON = re.compile(
    rb'"tool_calls"\s*:\s*\[\s*\{|"(\w+_call|tool_use|functionCall)"(?!\s*:\s*null)|"finish_?[rR]eason"\s*:\s*"\w'
    rb'|"type"\s*:\s*"(error|message_delta|message_stop|response\.(completed|incomplete|failed))"'
    rb'|"error"\s*:\s*[{"]|^error:|^data:\s*\[DONE\]',
    re.MULTILINE,
)
ENDINGS = {
    "step_limit": "The study allows no more requests to the model.",
    "token_limit": "The request does not fit the study's limit on tokens.",
    "route_error": "The request to the model failed.",
}


class TurnSender:
    """Sends each turn of an episode in its cache state, and keeps each reply before it is acted on.

    An exchange that `failed` is not kept. It ends the attempt, and is stored with its end.
    """

    def __init__(
        self, cache: State | None, hosting: Hosting | None, keep: Callable[[Exchange], Awaitable[None]]
    ) -> None:
        self.replies: list[Reply] = []
        self.failed: list[Exchange] = []
        self._cache, self._hosting, self._keep = cache, hosting, keep
        self._nonce = secrets.token_hex(16)

    async def ask(self, send: Send, request: Json) -> Reply | None:
        """The reply to one turn, or None if a request failed."""
        return await self.turn(send, request) if await self.prime(send, request) else None

    async def prime(self, send: Send, request: Json) -> bool:
        """Fill the cache before the first turn of a warm episode. Returns False if that failed."""
        if self._cache != "warm" or self.replies:
            return True
        # Some hosted models refuse a limit that leaves no room to think.
        prime = request if self._hosting else request | {"max_tokens": 1}
        state: State = "warm" if self._hosting and self._hosting.cold == "uncached" else "cold"
        return await self._kept(await send(prime, state, self._nonce, "prime")) is not None

    async def turn(self, send: Send, request: Json) -> Reply | None:
        if self._cache == "cold":
            return await self._kept(await send(request, "cold", f"{self._nonce}-{len(self.replies)}", "cold"))
        return await self._kept(await send(request, "warm", self._nonce, self._cache or "turn"))

    async def _kept(self, exchange: Exchange) -> Reply | None:
        if not isinstance(reply := read_in_conversation(exchange, NEWEST), Reply):
            self.failed.append(exchange)
            return None
        await self._keep(exchange)
        self.replies.append(reply)
        return reply


@dataclass(frozen=True)
class Terms:
    """What one episode's program is allowed. `key` is the made-up one, `request` the plan's, `hosting` the boot's."""

    format: Format
    key: str
    request: Json
    max_steps: int
    token_limit: int
    cache: State | None
    hosting: Hosting | None = None


class BadRequestError(Exception):
    """A request that is answered with `status`, and never forwarded."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Relay:
    """Serves one episode. `turn` is entered around each request that is forwarded, and `keep` stores an exchange.

    `ended` is set before the program is told of it, so it is known even where the program exits before `serve` returns.
    """

    def __init__(
        self,
        server: Server,
        terms: Terms,
        turn: Callable[[], AbstractAsyncContextManager[object]],
        keep: Callable[[Exchange], Awaitable[None]],
    ) -> None:
        self._server, self._terms, self._turn = server, terms, turn
        self._sender = TurnSender(terms.cache, terms.hosting, keep)
        self.replies, self.failed = self._sender.replies, self._sender.failed
        self.ended: Ending | None = None
        self._steps = 0
        # The model's count of each earlier prompt, by the size of its request in bytes.
        self._counted = {0: 0}

    async def serve(self, listener: socket.socket) -> Ending:
        """Serve until a limit or a failure ends the episode. If cancelled, it first keeps the exchange in flight."""
        from aiohttp import web

        waiting: asyncio.Queue[_Answer] = asyncio.Queue()

        async def handle(request: "BaseRequest") -> "StreamResponse":
            answer = _Answer(request, self._terms.format)
            if self._is_model_request(request):
                waiting.put_nowait(answer)
            else:
                answer.fail(404, "Not found. Only the model's own route is served, and only with the key.")
            return await answer.write()

        # aiohttp would log the bytes of each malformed request, which are the program's.
        silent = logging.Logger("relay", logging.CRITICAL)
        http = web.Server(handle, access_log=None, logger=silent, auto_decompress=False)
        listening = await asyncio.get_running_loop().create_server(
            lambda: http() if len(http.connections) < MOST_CONNECTIONS else _HangUp(), sock=listener.dup()
        )
        try:
            while not self.ended:
                await self._serve_one(await waiting.get())
            return self.ended
        finally:
            listening.close()
            http.pre_shutdown()
            await http.shutdown(0.01)

    def _is_model_request(self, request: "BaseRequest") -> bool:
        keys = [request.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS]
        return (
            request.method == "POST"
            and re.fullmatch(ROUTES[self._terms.format], request.path) is not None
            and self._terms.key in (*keys, request.query.get("key"))
        )

    async def _serve_one(self, answer: "_Answer") -> None:
        try:
            call, size = await _read(answer.request, self._terms)
        except BadRequestError as error:
            answer.fail(error.status, str(error))
            return
        if self._steps >= self._terms.max_steps or not self._fits(size):
            await self._end(answer, "step_limit" if self._steps >= self._terms.max_steps else "token_limit")
            return
        async with self._turn():
            await self._forward(call, size, answer)

    def _fits(self, size: int) -> bool:
        """Whether a request and its reply should fit, going by the earlier request that is nearest in size.

        That can be too hopeful, so once a prompt was counted over the limit, nothing fits.
        """
        nearest = min(self._counted, key=lambda earlier: abs(size - earlier))
        counted, limit = self._counted[nearest], self._terms.token_limit
        prompt = counted + (size - nearest) // BYTES_PER_TOKEN if size >= nearest else counted * size // nearest
        return bool(prompt + self._terms.request["max_tokens"] <= limit and max(self._counted.values()) <= limit)

    async def _forward(self, call: AgentCall, size: int, answer: "_Answer") -> None:
        sent: list[Exchange] = []

        async def send(request: Json, state: State, salt: str, intent: str) -> Exchange:
            heard = call if intent == "prime" else replace(call, on_event=answer.pass_on)
            sent.append(await self._server.relay(replace(heard, request=request), state, salt, intent))
            if isinstance(reply := read_in_conversation(sent[-1], NEWEST), Reply):
                self._counted |= {size: reply.prompt_tokens} if reply.prompt_tokens else {}
            else:
                self.ended = "token_limit" if reply.reason == "context_overflow" else "route_error"
            return sent[-1]

        if await _to_its_end(self._sender.prime(send, call.request)) and self._fits(size):
            self._steps += 1
            if await _to_its_end(self._sender.turn(send, call.request)):
                answer.finish(sent[-1])
                await answer.written()
                return
        await self._end(answer, self.ended or "token_limit")

    async def _end(self, answer: "_Answer", ending: Ending) -> None:
        self.ended = ending
        answer.fail(400, ENDINGS[ending])
        await answer.written()


async def _to_its_end(work: Awaitable[T]) -> T:
    """Finish the work even if the caller is cancelled. A second cancellation stops it."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


class _HangUp(asyncio.Protocol):
    """Closes a connection at once, so that a program cannot use up the harness's file descriptors."""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        transport.close()


async def _read(request: "BaseRequest", terms: Terms) -> tuple[AgentCall, int]:
    """A request for the model and its size in bytes. Nothing of its address is used but whether it is to stream."""
    if request.headers.get("content-encoding", "identity").lower() != "identity":
        raise BadRequestError(415, "The request is compressed. Turn compression off, and send plain JSON.")
    data = bytearray()
    try:
        while len(data) <= BODY_BYTES and (chunk := await request.content.readany()):
            data += chunk
    except Exception as error:  # aiohttp raises whatever ended the connection or its parser.
        raise BadRequestError(400, "The request's body did not arrive whole.") from error
    if len(data) > BODY_BYTES:
        raise BadRequestError(413, f"The request is larger than {BODY_BYTES >> 20} MiB.")
    body, headers = _parsed(bytes(data)), {}
    streams = request.path.endswith(":streamGenerateContent") if terms.format == "gemini" else body.get("stream")
    if terms.format == "gemini" and streams and request.query.get("alt") != "sse":
        raise BadRequestError(400, "A reply is streamed only as events. Add ?alt=sse to the address.")
    if terms.format == "anthropic":
        version = ANTHROPIC_VERSION.fullmatch(request.headers.get("anthropic-version", ""))
        betas = re.split(r"[,\s]+", ",".join(request.headers.getall("anthropic-beta", ())))
        named = ",".join(filter(ANTHROPIC_BETA.fullmatch, betas[:32]))
        headers = {"anthropic-version": version[0] if version else "2023-06-01"}
        headers |= {"anthropic-beta": named} if named else {}
    return AgentCall(terms.format, body, terms.request, bool(streams), headers), len(data)


def _parsed(data: bytes) -> Json:
    """The body as a receipt can hold it. JavaScript can cut a character in half, and such a half becomes `?`."""
    with suppress(ValueError, RecursionError):
        body = json.loads(json.dumps(json.loads(data), ensure_ascii=False, allow_nan=False).encode(errors="replace"))
        if isinstance(body, dict) and _depth(body) <= DEEPEST_BODY:
            return body
    raise BadRequestError(400, f"The request must be one JSON object, nested at most {DEEPEST_BODY} deep.")


def _depth(value: object) -> int:
    inside = value.values() if isinstance(value, dict) else value if isinstance(value, list) else None
    return 0 if inside is None else 1 + max(map(_depth, inside), default=0)


class _Answer:
    """The reply to one of the program's requests. Its parts wait in a queue, so a slow reader holds nothing up."""

    def __init__(self, request: "BaseRequest", format_: Format) -> None:
        self.request, self._format = request, format_
        self._head: tuple[int, str] | None = None
        self._parts: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._held: list[bytes] = []
        self._done = asyncio.Event()

    def pass_on(self, event: bytes) -> None:
        """Stream an event. From the first that the program could act on, all wait until the exchange is kept."""
        if self._held or ACTED_ON.search(event):
            self._held.append(event)
        else:
            self._head = (200, "text/event-stream")
            self._parts.put_nowait(event)

    def finish(self, kept: Exchange) -> None:
        if failure_reason(kept) == UNPARSED:
            self.fail(500, "The server could not parse the model's output.")
        elif self._head:
            self._close(self._head, b"".join(self._held))
        else:
            whole = (kept.response or "").encode() or base64.b64decode(kept.response_base64 or "")
            self._close((200, "text/event-stream" if is_stream(whole) else "application/json"), whole)

    def fail(self, status: int, message: str) -> None:
        """Answer with an error in the format's shape. It never has the upstream's words, which may be private."""
        kind = {404: "not_found_error", 500: "api_error"}.get(status, "invalid_request_error")
        error: Json = {"error": {"type": kind, "message": message}}
        if self._format == "gemini":
            named = {404: "NOT_FOUND", 500: "INTERNAL"}.get(status, "INVALID_ARGUMENT")
            error = {"error": {"code": status, "status": named, "message": message}}
        elif self._format == "anthropic" or (self._head and self._format == "responses"):
            error = {"type": "error", **error}
        body = json.dumps(error).encode()
        if self._head:
            self._close(self._head, b"event: error\n" * ("type" in error) + b"data: %b\n\n" % body)
        else:
            self._close((status, "application/json"), body)

    def _close(self, head: tuple[int, str], last: bytes) -> None:
        self._head = head
        self._parts.put_nowait(last)
        self._parts.put_nowait(None)

    async def write(self) -> "StreamResponse":
        from aiohttp import web

        try:
            part = await self._parts.get()
            assert self._head is not None
            response = web.StreamResponse(status=self._head[0], headers={"content-type": self._head[1]})
            with suppress(ConnectionError):
                await response.prepare(self.request)
                while part is not None:
                    await response.write(part)
                    part = await self._parts.get()
                await response.write_eof()
            return response
        finally:
            self._done.set()

    async def written(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._done.wait(), READING_SECONDS)
