"""Sends one plain HTTP request straight over a socket, for an engine whose address is an IP address and a port.

Each request has a connection of its own, and aiohttp takes several times as much CPU to make one. Whatever needs more
(TLS, a proxy, a host name, a password in the address) is left to aiohttp. httptools reads the reply with llhttp, the
parser that aiohttp uses too.
"""

import asyncio
import errno
import functools
import ipaddress
import re
import socket
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import httptools

from studyseal.adapters.errors import NoReplyError

READ_BYTES = 2**16
_URL = re.compile(
    r"http://(?P<host>(?:(?P<v4>[\d.]+)|\[(?P<v6>[\da-f:]+)\]):(?P<port>\d{1,5}))(?P<path>/[\w/?=&.-]*)", re.ASCII
)


@dataclass(frozen=True)
class Request:
    """`host` is the address as a URL writes it, and `message` has the bytes to send."""

    host: str
    family: socket.AddressFamily
    address: tuple[str, int]
    message: bytes


def request(url: str, headers: Mapping[str, str], body: bytes | None) -> Request | None:
    """A GET, or with a body a POST. None if it is not plain enough to be sent from here."""
    lines = [f"{name}: {value}" for name, value in headers.items()]
    if not (target := _target(url)) or not "".join(lines).isprintable():
        return None
    host, family, address, path = target
    if body is not None:
        lines.append(f"content-length: {len(body)}")
    start = f"{'GET' if body is None else 'POST'} {path} HTTP/1.1"
    head = "\r\n".join((start, f"host: {host}", "user-agent: studyseal", "connection: close", *lines, "\r\n"))
    return Request(host, family, address, head.encode() + (body or b""))


@functools.lru_cache
def _target(url: str) -> tuple[str, socket.AddressFamily, tuple[str, int], str] | None:
    with suppress(ValueError):
        if (parts := _URL.fullmatch(url)) and (port := int(parts["port"])) < 2**16:
            address = str(ipaddress.ip_address(parts["v4"] or parts["v6"]))
            return parts["host"], socket.AF_INET if parts["v4"] else socket.AF_INET6, (address, port), parts["path"]
    return None


async def send(asked: Request, seconds: float, connect_seconds: float, limit: int) -> tuple[int, dict[str, str], bytes]:
    """The reply's status, headers and body. Raises NoReplyError after `seconds`, or past `limit` bytes."""
    loop, reply = asyncio.get_running_loop(), _Reply(limit)
    parser = reply.parser = httptools.HttpResponseParser(reply)
    parser.set_dangerous_leniencies(
        lenient_headers=True, lenient_optional_cr_before_lf=True, lenient_spaces_after_chunk_size=True
    )
    with await _connected(asked, min(connect_seconds, seconds)) as connection:
        try:
            async with asyncio.timeout(seconds):
                # A server may refuse a long request, and hang up, before it has read all of it.
                with suppress(BrokenPipeError, ConnectionResetError):
                    await loop.sock_sendall(connection, asked.message)
                with suppress(BlockingIOError):
                    reply.feed(connection.recv(READ_BYTES))
                    # A server that is always this quick would never let another task, or a Ctrl-C, have its turn.
                    await asyncio.sleep(0)
                while not reply.is_whole:
                    reply.feed(await loop.sock_recv(connection, READ_BYTES))
        except TimeoutError:
            raise NoReplyError("timeout") from None
        except OSError as error:
            raise NoReplyError("connection_failed", str(error)) from None
        finally:
            # The two refer to each other, which would keep the reply's bytes until the next garbage collection.
            del reply.parser
    return reply.status, reply.headers, reply.decoded_body()


async def _connected(asked: Request, seconds: float) -> socket.socket:
    connection = None
    try:
        connection = socket.socket(asked.family)
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.connect_ex(asked.address)
        try:
            # On one machine the connection is made at once, and there is nothing to wait for.
            connection.getpeername()
        except OSError:
            await _wait_for_connection(connection, asked.address, seconds)
    except BaseException as error:
        if connection:
            connection.close()
        if isinstance(error, OSError):
            raise NoReplyError(
                "unreachable", f"Cannot connect to {asked.host}: {error.strerror or 'timed out'}"
            ) from None
        raise
    return connection


async def _wait_for_connection(connection: socket.socket, address: tuple[str, int], seconds: float) -> None:
    try:
        async with asyncio.timeout(seconds):
            await asyncio.get_running_loop().sock_connect(connection, address)
    except OSError as error:
        if error.errno != errno.EISCONN:
            raise


class _Reply:
    """A reply as far as it has arrived. The parser calls the methods whose names begin with `on_`."""

    parser: httptools.HttpResponseParser

    def __init__(self, limit: int) -> None:
        self.status, self.is_whole = 0, False
        self.headers: dict[str, str] = {}
        self._pieces: list[bytes] = []
        self._limit, self._received, self._size = limit, 0, 0

    def feed(self, received: bytes) -> None:
        """Takes the next bytes. None at all mean that the server has closed the connection."""
        if not received:
            is_chunked = "chunked" in self.headers.get("transfer-encoding", "").lower()
            if not self.status or is_chunked or "content-length" in self.headers:
                raise NoReplyError("connection_failed", "the server disconnected before its reply was whole")
            self.is_whole = True
        try:
            self.parser.feed_data(received)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            if not self.is_whole:
                raise NoReplyError("connection_failed", f"the reply is not valid HTTP: {error}") from None
        self._received += len(received)
        # Headers, and the marks between chunks, may take as much again as the body.
        self._refuse_over_limit(max(self._size, self._received - self._size))

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.setdefault(name.decode("latin-1").lower(), value.strip().decode(errors="replace"))

    def on_headers_complete(self) -> None:
        self.status = self.status or self.parser.get_status_code()
        if self.status < 200:
            # Such as `100 Continue`, which the real reply follows.
            self.status, self.headers = 0, {}

    def on_body(self, piece: bytes) -> None:
        if not self.is_whole:
            self._pieces.append(piece)
            self._size += len(piece)

    def on_message_complete(self) -> None:
        self.is_whole = bool(self.status)

    def decoded_body(self) -> bytes:
        """The body, unpacked if a gateway compressed it though it was asked not to."""
        body = b"".join(self._pieces)
        if body and self.headers.get("content-encoding", "").lower() in ("gzip", "deflate"):
            try:
                body = zlib.decompressobj(32 + zlib.MAX_WBITS).decompress(body, self._limit + 1)
            except zlib.error as error:
                raise NoReplyError("connection_failed", f"the reply cannot be unpacked: {error}") from None
            self._refuse_over_limit(len(body))
        return body

    def _refuse_over_limit(self, size: int) -> None:
        if size > self._limit:
            raise NoReplyError("reply_too_large", "the reply is too large")
