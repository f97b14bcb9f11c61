"""Appends receipts, syncs those that wait together with one call, and only then appends their records."""

import asyncio
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO

from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RECEIPTS, RECORDS, RunFolder, sync_folder
from studyseal.harness.evidence.receipts import Line, Receipt
from studyseal.harness.evidence.shards import Packer


class Writer:
    """After one failure it refuses everything: a line may be torn, and a second fsync can hide what the first lost."""

    def __init__(self, folder: RunFolder, last: Line | None, size: int) -> None:
        """`size` is that of the lines in the last line's shard, which must end with a whole frame."""
        self._folder, self._last, self._size = folder, last, size
        self._shard: FileIO | None = None
        self._packer = Packer()
        self._appended = self._durable = 0
        self._held: deque[tuple[int, bytes]] = deque()
        self._syncing: asyncio.Task[None] | None = None
        self._failure: OSError | None = None
        self._one_at_a_time = threading.Lock()
        if last:
            # A process that was killed may have left lines that are not on the disk yet.
            self._open(last.shard)

    def append(self, receipt: Receipt) -> Line:
        """The line is with the operating system, and so outlives this process, but may not be on the disk yet."""
        line = receipts.following(self._last, self._size, receipt)
        with self._guarded():
            if line.number == 1:
                self.end_frame()
                self._open(line.shard)
                self._size = 0
            self._write(self._packer.line(line.stored))
        self._last, self._size = line, self._size + len(line.stored)
        return line

    def end_frame(self) -> None:
        """Leaves the shard on the disk, as a whole file for any tool that reads Zstandard."""
        with self._guarded():
            if ending := self._packer.end():
                self._write(ending)
        self.sync()

    def _write(self, data: bytes) -> None:
        assert self._shard is not None
        done = self._shard.write(data)
        while done < len(data):
            done += self._shard.write(data[done:])
        self._appended += 1

    def hold(self, record: bytes) -> None:
        """Append this record once every receipt so far is on the disk."""
        self._held.append((self._appended, record))

    def sync(self) -> None:
        with self._guarded():
            if self._shard and self._durable < self._appended:
                self._sync_and_close(os.dup(self._shard.fileno()))
                self._release(self._appended)

    async def synced(self) -> None:
        """Returns once every receipt so far is on the disk. Other tasks run meanwhile."""
        wanted = self._appended
        try:
            while self._durable < wanted:
                self._raise_failure()
                if self._syncing is None or self._syncing.done():
                    self._syncing = asyncio.create_task(self._sync_beside())
                await asyncio.shield(self._syncing)
        except asyncio.CancelledError:
            self.sync()
            raise

    async def _sync_beside(self) -> None:
        """Those who wait for it raise its failure."""
        assert self._shard is not None
        with suppress(OSError), self._guarded():
            covered = self._appended
            # A descriptor of its own, since the shard may fill up and be closed meanwhile.
            await asyncio.to_thread(self._sync_and_close, os.dup(self._shard.fileno()))
            self._raise_failure()
            self._release(covered)

    def _sync_and_close(self, descriptor: int) -> None:
        """Of two syncs at once, only one would be told of a lost write."""
        try:
            with self._one_at_a_time, self._guarded():
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _release(self, covered: int) -> None:
        records = []
        while self._held and self._held[0][0] <= covered:
            records.append(self._held.popleft()[1])
        if records:
            with (self._folder / RECORDS).open("ab") as file:
                file.write(b"".join(records))
        self._durable = max(self._durable, covered)

    def _open(self, shard: str) -> None:
        if self._shard:
            self._shard.close()
        (self._folder / RECEIPTS).mkdir(exist_ok=True)
        self._shard = FileIO(self._folder / shard, "ab")
        weakref.finalize(self, self._shard.close)
        os.fsync(self._shard.fileno())
        sync_folder(self._folder / RECEIPTS)
        sync_folder(self._folder.root)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        self._raise_failure()
        try:
            with self._folder.named_in_errors():
                yield
        except OSError as error:
            self._failure = error
            raise

    def _raise_failure(self) -> None:
        if self._failure:
            raise self._failure
