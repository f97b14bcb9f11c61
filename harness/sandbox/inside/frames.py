"""How the supervisor's replies cross the socket to the harness.

A reply is a list of byte strings: how the command ended, its exit code, its output, and then records of three. An empty
list only says that the command is still running.
"""

# Each string comes after its length, which takes this many bytes.
PREFIX = 8
READ_BYTES = 64 * 1024
# A tag, a name (a path, an address with its port, or a limit), and data.
Record = tuple[bytes, bytes, bytes]
WRITTEN, LINK, OMITTED, REMOVED, REQUEST, TRUNCATED = b"w", b"l", b"o", b"r", b"q", b"t"
PRUNED, PRUNED_UNSEEN, LIMIT = b"p", b"u", b"h"
WITHDRAWN, WITHDRAWN_UNSEEN = b"s", b"n"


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
