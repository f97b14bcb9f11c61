"""A request that goes straight over a socket ends as it would through aiohttp, whatever the server answers."""

import asyncio
import gzip
import socket

import pytest

from studyseal.adapters import direct
from studyseal.adapters.errors import NoReplyError
from studyseal.adapters.transport import Call, EngineTransport, HttpTransport, open_transport

OK, LIMIT = b"HTTP/1.1 200 OK\r\n", 1000
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\nh\r\n"


def with_length(body, headers=b""):
    return OK + headers + b"Content-Length: %d\r\n\r\n%b" % (len(body), body)


REPLIES = {
    "with a length": (with_length(b"hi", b"X-Request-Id: a\r\nx-request-id: b\r\n"), (200, "a", b"hi")),
    "in chunks": (CHUNKED + b"1\r\ni\r\n0\r\nx-request-id: late\r\n\r\n", (200, None, b"hi")),
    "until it hangs up": (b"HTTP/1.0 500 No\r\n\r\nhi", (500, None, b"hi")),
    "after a 100": (b"HTTP/1.1 100 Continue\r\nx-request-id: a\r\n\r\n" + with_length(b"hi"), (200, None, b"hi")),
    "compressed": (with_length(gzip.compress(b"hi"), b"Content-Encoding: gzip\r\n"), (200, None, b"hi")),
    "a redirect": (b"HTTP/1.1 307 Go\r\nLocation: /b\r\nContent-Length: 0\r\n\r\n", (307, None, b"")),
    "nothing": (b"", "connection_failed"),
    "not HTTP": (b"hello\r\n\r\n", "connection_failed"),
    "cut in its headers": (OK + b"Content-", "connection_failed"),
    "cut in its body": (with_length(b"hello")[:-1], "connection_failed"),
    "cut between chunks": (CHUNKED, "connection_failed"),
    "too large": (with_length(bytes(LIMIT + 1)), "reply_too_large"),
    "too large unpacked": (with_length(gzip.compress(bytes(10**5)), b"Content-Encoding: gzip\r\n"), "reply_too_large"),
    "never": (None, "timeout"),
}


async def sent(kind, port, seconds=30, **options):
    async with open_transport(seconds, kind) as transport:
        call = Call(f"http://127.0.0.1:{port}/a?b=c", {"authorization": "Bearer key"}, b"{}", **options)
        try:
            status, headers, body = await transport.send(call, seconds, LIMIT)
        except NoReplyError as error:
            return error.fault
        return status, headers.get("x-request-id"), body


async def served(kind, reply, **options):
    """How a request ends that gets this reply, a few bytes at a time, and the requests that arrived."""
    requests = []

    async def answer(reader, writer):
        try:
            requests.append((await reader.readuntil(b"\r\n\r\n{}")).lower())
            for start in range(0, len(reply or b""), 7):
                writer.write(reply[start : start + 7])
                await asyncio.sleep(0)
            if reply is None:
                await reader.read()
        finally:
            writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1") as server:
        return await sent(kind, server.sockets[0].getsockname()[1], 0.5 if reply is None else 30, **options), requests


@pytest.mark.parametrize("kind", [EngineTransport, HttpTransport])
@pytest.mark.parametrize(("reply", "expected"), REPLIES.values(), ids=REPLIES)
def test_a_request_is_sent_once_and_ends_as_its_reply_says(kind, reply, expected):
    outcome, [request] = asyncio.run(served(kind, reply))
    assert outcome == expected
    assert request.startswith(b"post /a?b=c http/1.1\r\nhost: 127.0.0.1:")
    assert {b"authorization: bearer key", b"content-length: 2", b"connection: close"} <= set(request.split(b"\r\n"))
    assert (b"aiohttp" in request) == (kind is HttpTransport)


def test_headers_without_an_end_are_not_kept():
    assert asyncio.run(served(EngineTransport, OK + b"x: " + b"y" * 2 * LIMIT))[0] == "reply_too_large"


def test_a_refused_connection_is_known_to_have_reached_no_one():
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        assert asyncio.run(sent(EngineTransport, not_listening.getsockname()[1])) == "unreachable"


def test_an_engines_reply_is_still_heard_as_it_arrives():
    heard = []
    asyncio.run(served(EngineTransport, with_length(b"hello there"), on_chunk=heard.append))
    assert b"".join(heard) == b"hello there"


def test_what_needs_more_than_a_socket_is_left_to_aiohttp():
    others = ["https://127.0.0.1:1/", "http://localhost:1/", "http://a:b@127.0.0.1:1/", "http://127.0.0.1:1/a b"]
    assert [direct.request(url, {}, None) for url in others] == [None] * 4
    assert direct.request("http://127.0.0.1:1/", {"a": "b\r\nc: d"}, None) is None
    assert direct.request("http://[::1]:1/", {}, None).address == ("::1", 1)
