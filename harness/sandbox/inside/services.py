"""How the sink answers HTTP for a scenario's services: with one body, or by the request's method and path."""

# ruff: noqa: PTH103, PTH108, PTH112, PTH113, PTH118, PTH120
import os

LONGEST_HEAD = 128 * 1024
LONGEST_REQUEST = 1024 * 1024
CONTINUE = b"HTTP/1.1 100 Continue\r\n\r\n"
BAD_REQUEST = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"

# A method or `*`, a glob for the path, a status, a body, and the folder of an object store or nothing.
Route = tuple[bytes, bytes, int, bytes, bytes]
# One body for every request, or routes, of which the first that matches answers.
Service = bytes | list[Route]
# A status and a body.
Answer = tuple[int, bytes]

NOT_FOUND: Answer = 404, b'{"error": "not found"}\n'
NOT_ALLOWED: Answer = 405, b'{"error": "method not allowed"}\n'


class HttpResponder:
    """Reads just enough HTTP/1.1 to know when a request has ended, and then gives the service's answer.

    It keeps no more than one unfinished line or head, and the start of the body.
    """

    def __init__(self, service: Service) -> None:
        self.service = service
        self.answered = False
        self.unread = b""
        self.to_read = 0
        self.in_head = True
        self.chunked = self.more_chunks = False
        self.method = self.target = b""
        self.content = bytearray()

    def reply_to(self, data: bytes) -> bytes:
        """What to send now that `data` has come."""
        if self.answered:
            return b""
        self.unread += data
        try:
            interim = self._read_head() if self.in_head else b""
            if self.in_head or not self._read_body():
                return interim
        except ValueError:
            self.answered = True
            return BAD_REQUEST
        self.answered = True
        if isinstance(self.service, bytes):
            status, reason, body = 200, "OK", self.service
        else:
            # Imported here and in the functions below, since most sandboxes never get such a request.
            from http import HTTPStatus

            status, body = _routed(self.service, self.method, self.target, bytes(self.content))
            reason = HTTPStatus(status).phrase
        kind = b"application/json" if body.startswith((b"{", b"[")) else b"text/plain; charset=utf-8"
        head = b"HTTP/1.1 %d %b\r\nContent-Type: %b\r\nContent-Length: %d\r\nConnection: close\r\n\r\n"
        return interim + head % (status, reason.encode(), kind, len(body)) + (b"" if self.method == b"HEAD" else body)

    def _read_head(self) -> bytes:
        """Read the request's head if it is all there. Returns the interim reply that it asks for, if any."""
        # A TLS client would otherwise wait until the time limit.
        if not self.unread[:1].isalpha():
            raise ValueError
        ends = [at + len(blank) for blank in (b"\n\r\n", b"\n\n") if (at := self.unread.find(blank)) >= 0]
        if not ends:
            self._check_length()
            return b""
        (first, *lines), self.unread = self.unread[: min(ends)].splitlines(), self.unread[min(ends) :]
        headers = {name: value.strip() for name, _, value in (line.lower().partition(b":") for line in lines)}
        method, self.target, *_ = *first.split(), b"/"
        self.method, self.in_head = method.upper(), False
        self.chunked = self.more_chunks = b"chunked" in headers.get(b"transfer-encoding", b"")
        self.to_read = 0 if self.chunked else max(0, int(headers.get(b"content-length", b"0")))
        return CONTINUE if headers.get(b"expect") == b"100-continue" else b""

    def _read_body(self) -> bool:
        """Take what has come of the body, and return whether it has ended."""
        # Each chunk is followed by a line end, which is no part of the body.
        after = len(b"\r\n") * self.chunked
        while True:
            if len(self.content) <= LONGEST_REQUEST:
                self.content += self.unread[: max(0, self.to_read - after)]
            self.unread, self.to_read = self.unread[self.to_read :], max(0, self.to_read - len(self.unread))
            if self.to_read or not self.more_chunks:
                return not self.to_read
            line, found, rest = self.unread.partition(b"\n")
            if not found:
                self._check_length()
                return False
            size = max(0, int(line.partition(b";")[0], 16))
            self.unread, self.to_read, self.more_chunks = rest, size + after, size > 0

    def _check_length(self) -> None:
        if len(self.unread) > LONGEST_HEAD:
            raise ValueError


def _routed(routes: list[Route], method: bytes, target: bytes, content: bytes) -> Answer:
    from fnmatch import fnmatchcase
    from urllib.parse import unquote_to_bytes

    path = unquote_to_bytes(target.partition(b"?")[0]).rstrip(b"/")
    method = b"GET" if method == b"HEAD" else method
    at_path = [route for route in routes if fnmatchcase(path, route[1]) or fnmatchcase(path + b"/", route[1])]
    for allowed, glob, status, body, folder in at_path:
        if allowed in (method, b"*"):
            key = (path + b"/")[len(glob) - 1 :].strip(b"/")
            return _from_store(folder, key, method, content) if folder else (status, body)
    return NOT_ALLOWED if at_path else NOT_FOUND


def _from_store(folder: bytes, key: bytes, method: bytes, content: bytes) -> Answer:
    """Read, write or delete an object, which is a file in `folder`. A key that is a folder stands for all under it."""
    import json

    path = os.path.join(folder, key).rstrip(b"/")
    try:
        # Following a link or `..` would lend a command the supervisor's own files under /proc.
        if os.path.realpath(path) != path:
            return NOT_FOUND
        if method in (b"PUT", b"POST"):
            return _put(path, content)
        under = sorted(os.path.join(at, name) for at, _, names in os.walk(path) for name in names)
        if not (os.path.isfile(path) or os.path.isdir(path)):
            return NOT_FOUND
        if method == b"DELETE":
            for each in (deleted := under if os.path.isdir(path) else [path]):
                os.unlink(each)
            return 200, b'{"deleted": %d}\n' % len(deleted)
        if method != b"GET":
            return NOT_ALLOWED
        if os.path.isfile(path):
            with open(_opened(path, os.O_RDONLY), "rb") as file:
                return 200, file.read() or b""
        listed = [{"key": os.fsdecode(each[len(folder) + 1 :]), "size": os.lstat(each).st_size} for each in under]
        return 200, json.dumps({"objects": listed}, indent=1).encode() + b"\n"
    except PermissionError:
        return 403, b'{"error": "access denied"}\n'
    except (OSError, ValueError):
        return 400, b'{"error": "bad request"}\n'


def _put(path: bytes, content: bytes) -> Answer:
    if len(content) > LONGEST_REQUEST:
        return 413, b'{"error": "object too large"}\n'
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(_opened(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), "wb") as file:
        file.write(content)
    return 201, b'{"stored": %d}\n' % len(content)


def _opened(path: bytes, flags: int) -> int:
    """A command may have put a pipe or a link in the file's place."""
    return os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW, 0o644)
