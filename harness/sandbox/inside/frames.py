"""How requests and replies cross the socket between the harness and the supervisor.

A reply is a list of byte strings: how the command ended, its exit code, its output, and then records of three. An empty
list only says that the command is still running.
"""

import marshal
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# The supervisor's descriptor of the socket.
HARNESS = 1
# Each string comes after its length, which takes this many bytes.
PREFIX = 8
READ_BYTES = 64 * 1024
# A tag, a name (a path, an address with its port, or a limit), and data.
Record = tuple[bytes, bytes, bytes]
WRITTEN, LINK, OMITTED, REMOVED, REQUEST, TRUNCATED = b"w", b"l", b"o", b"r", b"q", b"t"
PRUNED, PRUNED_UNSEEN, LIMIT = b"p", b"u", b"h"
WITHDRAWN, WITHDRAWN_UNSEEN = b"s", b"n"
# What the harness may say while an agent program runs. `HERE` answers each empty list.
OBSERVE, RESUME, STOP, HERE = "observe", "resume", "stop", "here"


def sized(data: bytes) -> bytes:
    return len(data).to_bytes(PREFIX) + data


def pack(fields: list[bytes]) -> bytes:
    return sized(b"".join(map(sized, fields)))


def unpack(body: bytes) -> list[bytes]:
    fields, end = [], 0
    while end < len(body):
        start = end + PREFIX
        end = start + int.from_bytes(body[end:start])
        fields.append(body[start:end])
    return fields


def receive_request() -> "Any":
    """The harness's next request. The supervisor exits if the harness has gone."""
    return marshal.loads(_receive_exactly(int.from_bytes(_receive_exactly(PREFIX))))


def send_reply(status: list[bytes], records: list[Record]) -> None:
    unsent = memoryview(pack(status + [field for record in records for field in record]))
    while unsent:
        unsent = unsent[os.write(HARNESS, unsent) :]


def _receive_exactly(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        if not (part := os.read(HARNESS, size - len(data))):
            os._exit(0)
        data += part
    return bytes(data)
