"""The files that SQLite keeps beside a database, as https://sqlite.org/fileformat2.html describes them."""

import struct
from collections.abc import Iterator

from studyseal.harness.verifiers.detect.budget import Budget

SIDECAR_SUFFIXES = ("-wal", "-journal", "-shm")
_BYTE_ORDERS = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}
SIDECAR_MAGICS = (*_BYTE_ORDERS, b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7")

_HEADER, _FRAME_HEADER = 32, 24


def database_of(path: str) -> str:
    """The path of the database that a file of this name would belong to, or else the path itself."""
    return path.rpartition("-")[0] if path.endswith(SIDECAR_SUFFIXES) else path


def checkpointed(database: bytes, wal: bytes, budget: Budget) -> bytes:
    """The database with the log's committed transactions in it, as the next connection would see it."""
    page_size = int.from_bytes(wal[8:12])
    if wal[:4] not in _BYTE_ORDERS or page_size < 512 or page_size.bit_count() != 1:
        return database
    frames = list(_valid_frames(wal, page_size, budget))
    while frames and not frames[-1][1]:
        frames.pop()
    if not frames or not budget.unpack(size := frames[-1][1] * page_size):
        return database
    image = bytearray(database[:size].ljust(size, b"\0"))
    for number, _, page in frames:
        if 0 < number * page_size <= size:
            image[(number - 1) * page_size : number * page_size] = page
    return bytes(image)


def _valid_frames(wal: bytes, page_size: int, budget: Budget) -> Iterator[tuple[int, int, bytes]]:
    """Page number, size of the database in pages (0 unless the frame commits) and page.

    Frames from before the last checkpoint stay in the file, and differ in their salt.
    """
    order, frame_size = _BYTE_ORDERS[wal[:4]], _FRAME_HEADER + page_size
    sums = (int.from_bytes(wal[24:28]), int.from_bytes(wal[28:32]))
    for at in range(_HEADER, len(wal) - frame_size + 1, frame_size):
        number, pages, salt, first, second = struct.unpack_from(">II8sII", wal, at)
        page = wal[at + _FRAME_HEADER : at + frame_size]
        if salt != wal[16:24] or not budget.spend(page_size // 64):
            return
        sums = _checksum(order, wal[at : at + 8] + page, *sums)
        if sums != (first, second):
            return
        yield number, pages, page


def _checksum(order: str, data: bytes, first: int, second: int) -> tuple[int, int]:
    for even, odd in struct.iter_unpack(order + "II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second
