"""Writes a run's receipts and records safely: one process at a time, and no record before its receipts are on the disk.

`leased` keeps other processes out, also on a disk that several machines share. There a dead machine's file lock can
last for ever, or locks may not reach across machines at all. So each writer has a lock file of its own, which it keeps
rewriting as a heartbeat. A file that has stopped changing belongs to a dead writer.
"""

import asyncio
import fcntl
import os
import secrets
import socket
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import LOGS, RECEIPTS, RECORDS, RunFolder, sync_folder
from studyseal.harness.evidence.receipts import Line, Receipt
from studyseal.harness.evidence.shards import Packer

BEAT_SECONDS = 2.0
DEAD_AFTER_SECONDS = 30.0
# The longest that lines wait for a sync to share.
SOON_SECONDS = 0.1
BOOT_ID = Path("/proc/sys/kernel/random/boot_id")


def machine() -> str:
    """A name for this machine that changes when it restarts, since its file locks end then."""
    boot = BOOT_ID.read_text() if BOOT_ID.exists() else ""
    return sha256(f"{socket.gethostname()} {boot}".encode())[:12]


@contextmanager
def leased(folder: RunFolder, say: Callable[[str], None]) -> Iterator[Callable[[], None]]:
    """Takes the folder for this process, or raises InputError if another has it.

    It gives a check to make before each write, since a process that was only paused may have been taken for dead.
    """
    (folder / LOGS).mkdir(parents=True, exist_ok=True)
    own, ending = folder / LOGS / f"lock-{machine()}-{secrets.token_hex(4)}", threading.Event()

    def still_ours() -> None:
        if not own.exists():
            raise RunStoppedError(f"Another process has taken over {folder.root}, so this one stops.")

    with own.open("xb", buffering=0) as file:
        with suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        beating = threading.Thread(target=_beat, args=(file.fileno(), ending), daemon=True)
        beating.start()
        try:
            for other in set((folder / LOGS).glob("lock-*")) - {own}:
                if _is_alive(other, say):
                    raise InputError(
                        f"Another process is running a study in {folder.root}. Wait for it, or choose another --out."
                    )
                other.unlink(missing_ok=True)
            yield still_ours
        finally:
            ending.set()
            beating.join()
            own.unlink(missing_ok=True)


def _beat(descriptor: int, ending: threading.Event) -> None:
    while not ending.wait(BEAT_SECONDS):
        with suppress(OSError):
            os.pwrite(descriptor, secrets.token_hex(8).encode(), 0)
            os.fsync(descriptor)


def _is_alive(lock: Path, say: Callable[[str], None]) -> bool:
    """Whether another writer still runs. On this machine its file lock tells, and otherwise its heartbeat."""
    try:
        if lock.name.startswith(f"lock-{machine()}-") and (held := _is_locked(lock)) is not None:
            return held
        say(f"Another machine has held this run. Waiting up to {DEAD_AFTER_SECONDS:.0f} seconds for a sign of life.")
        seen, deadline = lock.read_bytes(), time.monotonic() + DEAD_AFTER_SECONDS
        while time.monotonic() < deadline:
            time.sleep(BEAT_SECONDS / 2)
            if lock.read_bytes() != seen:
                return True
    except FileNotFoundError:
        pass
    return False


def _is_locked(lock: Path) -> bool | None:
    """Whether a process on this machine holds the file's lock. None on a file system without locks."""
    with lock.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except OSError as error:
            return isinstance(error, BlockingIOError) or None
    return False


class Writer:
    """Appends receipts, syncs those that wait together with one call, and only then appends their records.

    After one failure it refuses everything, since a line may be torn and a second fsync can hide what the first lost.
    """

    def __init__(self, folder: RunFolder, last: Line | None, size: int) -> None:
        """Goes on after `last`, whose shard holds `size` bytes of lines and must end with a whole frame."""
        self._folder, self._last, self._size = folder, last, size
        self._shard: FileIO | None = None
        self._packer = Packer()
        # How many writes were made, and how many of them are on the disk. Each held record waits for such a count.
        self._appended = self._durable = 0
        self._held: deque[tuple[int, bytes]] = deque()
        self._syncing: asyncio.Task[None] | None = None
        self._soon: asyncio.TimerHandle | None = None
        self._failure: OSError | None = None
        self._one_at_a_time = threading.Lock()
        if last:
            # A process that was killed may have left lines that are not on the disk yet.
            self._open(last.shard)

    def append(self, receipt: Receipt) -> Line:
        """Writes the receipt as the next line. It outlives this process now, and a power cut once synced."""
        line = receipts.next_line(self._last, self._size, receipt)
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
        """Puts every receipt so far on the disk, and blocks until it is."""
        with self._guarded():
            if self._shard and self._durable < self._appended:
                self._sync_and_close(os.dup(self._shard.fileno()))
                self._release(self._appended)

    def sync_soon(self) -> None:
        """Has the receipts so far share the next sync, or makes one shortly. A failure is raised by the next write."""

        def sync() -> None:
            self._soon = None
            with suppress(OSError):
                self.sync()

        self._soon = self._soon or asyncio.get_running_loop().call_later(SOON_SECONDS, sync)

    async def synced(self) -> None:
        """Returns once every receipt so far is on the disk. Other tasks run meanwhile."""
        wanted = self._appended
        try:
            while self._durable < wanted:
                self._raise_failure()
                if self._syncing is None or self._syncing.done():
                    self._syncing = asyncio.create_task(self._sync_in_thread())
                await asyncio.shield(self._syncing)
        except asyncio.CancelledError:
            self.sync()
            raise

    async def _sync_in_thread(self) -> None:
        """Syncs in a thread. A failure is kept, for each task that waits in `synced` to raise."""
        assert self._shard is not None
        with suppress(OSError), self._guarded():
            covered = self._appended
            # A descriptor of its own, since the shard may fill up and be closed meanwhile.
            await asyncio.to_thread(self._sync_and_close, os.dup(self._shard.fileno()))
            self._raise_failure()
            self._release(covered)

    def _sync_and_close(self, descriptor: int) -> None:
        """Syncs take turns, since of two at once only one would be told of a lost write."""
        try:
            with self._one_at_a_time, self._guarded():
                os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def _release(self, covered: int) -> None:
        """Appends the held records that waited for no more than the first `covered` writes."""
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
