"""The staged files of a repository, as gitformat-index(5) describes them, in versions 2 to 4."""

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.packs import offset_varint

_STAT_SIZE = 40
_EXTENDED = 0x4000
_MAX_PATH = 4096


def staged(index: bytes, id_size: int, budget: Budget) -> list[tuple[str, bytes]]:
    """The id and path of each entry before any damage."""
    if not index.startswith(b"DIRC"):
        return []
    version, count = int.from_bytes(index[4:8]), int.from_bytes(index[8:12])
    entries: list[tuple[str, bytes]] = []
    start, path = 12, b""
    while len(entries) < count and budget.spend():
        flags_at = start + _STAT_SIZE + id_size
        at = flags_at + (4 if int.from_bytes(index[flags_at : flags_at + 2]) & _EXTENDED else 2)
        dropped = len(path)
        if version == 4:  # It stores what differs from the path before, and no padding.
            dropped, at = offset_varint(index, at)
        end = index.find(b"\0", at)
        if end < 0:
            break
        path = (path[: max(0, len(path) - dropped)] + index[at:end])[:_MAX_PATH]
        if not budget.unpack(len(path)):
            break
        entries.append((index[flags_at - id_size : flags_at].hex(), path))
        start = end + 1 if version == 4 else end + 8 - (end - start) % 8
    return entries
