"""Keeps what a command puts where others can see it, in case the same command replaces or deletes it again."""

# ruff: noqa: PTH116, PTH208
import os
import stat

from studyseal.harness.sandbox.inside.frames import WITHDRAWN, WITHDRAWN_UNSEEN, Record


class SharedFiles:
    """`places` are files and folders. They are looked at whenever a process or a program starts."""

    def __init__(self, places: list[bytes], budget: int) -> None:
        self._places, self._most_bytes, self._budget = places, budget, budget
        # The files that an earlier command left, which its snapshot has.
        self._stored: dict[bytes, bytes] = {}
        self._latest: dict[bytes, bytes] = {}
        self._records: list[Record] = []
        self._unseen: bytes | None = None

    def start(self) -> None:
        self._stored, self._latest, self._records, self._unseen = self._read_all(), {}, [], None

    def look(self) -> None:
        """A file that has only grown still shows all that it showed before."""
        now = self._read_all()
        for path, data in self._latest.items():
            if data == self._stored.get(path) or now.get(path, b"").startswith(data):
                continue
            if len(path) + len(data) > self._budget:
                self._unseen = path
            else:
                self._budget -= len(path) + len(data)
                self._records.append((WITHDRAWN, path, data))
        self._latest = now

    def finish(self) -> list[Record]:
        self.look()
        return self._records + ([(WITHDRAWN_UNSEEN, self._unseen, b"")] if self._unseen else [])

    def _read_all(self) -> dict[bytes, bytes]:
        files, paths, room = {}, list(self._places), self._most_bytes
        for path in paths:
            try:
                info = os.stat(path, follow_symlinks=False)
                if stat.S_ISDIR(info.st_mode):
                    paths += [path + b"/" + name for name in sorted(os.listdir(path))]
                elif info.st_size > room:
                    self._unseen = path
                elif stat.S_ISREG(info.st_mode):
                    room -= info.st_size
                    files[path] = _read(path, info.st_size)
            except OSError:
                # The command is running, and has just removed it or has locked it against everyone.
                continue
        return files


def _read(path: bytes, size: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOATIME)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)
