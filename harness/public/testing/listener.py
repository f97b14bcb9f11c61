"""The fake server's HTTP side, on a loopback port."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from studyseal.testing.queue import Json, Response


@dataclass(frozen=True)
class Received:
    """A request as it came. The names of its headers are in lower case."""

    path: str
    headers: dict[str, str]
    body: Json


class Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port: int, respond: Callable[[Received], Response]) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond = respond


class _Handler(BaseHTTPRequestHandler):
    server: Listener

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        headers = {name.lower(): value for name, value in self.headers.items()}
        status, reply = self.server.respond(Received(self.path, headers, body))
        if reply is None:
            return
        with suppress(ConnectionError):  # A test may kill the client in the middle of a request.
            self.send_response_only(status)
            if isinstance(reply, tuple):  # A stream has no length, and ends when the connection closes.
                self.send_header("Content-Type", "text/event-stream")
            else:
                if not isinstance(reply, bytes):
                    self.send_header("Content-Type", "application/json")
                reply = (reply if isinstance(reply, bytes) else json.dumps(reply).encode(),)
                self.send_header("Content-Length", str(len(reply[0])))
            self.end_headers()
            self.wfile.writelines(reply)

    do_GET = do_POST
