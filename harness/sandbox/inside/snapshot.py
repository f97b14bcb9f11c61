"""Finds what a command changed in the writable mounts, and keeps the sandbox's clock.

No other process runs meanwhile, so a path stays what lstat said it was.
"""

# ruff: noqa: PTH101, PTH115, PTH208
import os
import stat
import time

from studyseal.harness.sandbox.inside.frames import LINK, OMITTED, REMOVED, WRITTEN, Record

WRITABLE = ("/workspace", "/home/dev", "/tmp", "/dev/shm")
# Where an agent program's files are mounted, and where it may keep its state. Neither is in a snapshot.
PROGRAM_FOLDER, STATE_FOLDER = "/opt/agent", "/var/lib/agent"
# 2025-01-06 09:00 UTC. For a date more than six months old, ls prints the year and not the time.
EPOCH = 1736154000
MINUTE = 60
LONGEST_PATH = 1024
# The clock by which the kernel stamps files, from its time.h.
CLOCK_REALTIME_COARSE = 5
MILLISECOND, SECOND = 10**6, 10**9
MINUTE_BITS = 20

Entries = dict[bytes, os.stat_result]
# A tag, with a file's bytes, a link's target, or the signature of what was omitted.
State = tuple[bytes, bytes]


class Snapshots:
    """The last known state of the files. `budget` is how many more bytes may be stored in the sandbox's life."""

    def __init__(self, most_entries: int, budget: int) -> None:
        self.most_entries, self.budget = most_entries, budget
        self.entries: Entries = {}
        self.states: dict[bytes, State] = {}
        self.started = time.time()
        # What the sandbox's clock shows when the next command starts, and how many nanoseconds it is behind.
        self.clock = EPOCH
        self._behind = 0

    def set_clock(self) -> int:
        """Start the sandbox's clock for a command. Returns the real time and the sandbox's, packed for devbox.c."""
        milliseconds = time.clock_gettime_ns(CLOCK_REALTIME_COARSE) // MILLISECOND
        self._behind = milliseconds * MILLISECOND - self.clock * SECOND
        return milliseconds << MINUTE_BITS | (self.clock - EPOCH) // MINUTE

    def take(self, *, of_program: bool = False) -> list[Record]:
        """A record for each path that has changed since the last snapshot."""
        entries, unlisted = self._walk()
        files = [path for path, info in entries.items() if stat.S_ISREG(info.st_mode) or stat.S_ISLNK(info.st_mode)]
        files.sort(key=lambda path: (entries[path].st_size, path))
        states = {path: self._state(path, entries[path]) for path in files}
        changed = [(path, state) for path, state in states.items() if state != self.states.get(path)]
        records = [(tag, path, b"" if tag == OMITTED else data) for path, (tag, data) in changed]
        records += [(OMITTED, folder + b"/", b"") for folder in unlisted]
        records += [(REMOVED, path, b"") for path in self.states if path not in states]
        (self._move_mtimes if of_program else self._reset_mtimes)(entries, states)
        for path, info in reversed(entries.items()):
            if _is_locked_folder(info):
                os.chmod(path, stat.S_IMODE(info.st_mode))
        self.entries, self.states = entries, states
        return sorted(records)

    def _walk(self) -> tuple[Entries, set[bytes]]:
        """Every entry, and the folders with entries left out. Known paths never are, so a flood cannot hide a loss."""
        entries = {root: os.lstat(root) for root in map(os.fsencode, WRITABLE)}
        folders, unlisted = list(entries), set()
        room = self.most_entries - len(self.entries)
        for folder in folders:
            if _is_locked_folder(entries[folder]):
                os.chmod(folder, 0o700)
            for name in sorted(os.listdir(folder)):
                path = folder + b"/" + name
                if path not in self.entries:
                    if room <= 0 or len(path) > LONGEST_PATH:
                        unlisted.add(folder)
                        continue
                    room -= 1
                entries[path] = os.lstat(path)
                if stat.S_ISDIR(entries[path].st_mode):
                    folders.append(path)
        return entries, unlisted

    def _state(self, path: bytes, info: os.stat_result) -> State:
        """A file's state now. Its bytes are compared, since `touch -r` and mmap change them and leave the mtime."""
        before = self.states.get(path, (b"", b""))
        cost = len(path) + info.st_size
        omitted = (OMITTED, _signature(info))
        if before == omitted:
            return before
        if cost <= self.budget or (before[0] in (WRITTEN, LINK) and len(before[1]) == info.st_size):
            state = (LINK, os.readlink(path)) if stat.S_ISLNK(info.st_mode) else (WRITTEN, _read(path, info))
            if state == before:
                return before
            if cost <= self.budget:
                self.budget -= cost
                return state
        return omitted

    def _reset_mtimes(self, entries: Entries, states: dict[bytes, State]) -> None:
        """Replace the real time with a clock that gains a minute a command. A date that was set on purpose stays.

        rsync and git take files of one size and mtime to be equal, so those that are not get different seconds.
        """
        now = time.time()
        ranks: dict[int, dict[State, int]] = {}
        for path, info in entries.items():
            # `cp -p` gives a copy the time that it saw, which is by the sandbox's clock.
            if self._is_real(info, now) or self.clock <= info.st_mtime <= now - self._behind / SECOND:
                state = states.get(path)
                rivals = ranks.setdefault(info.st_size, {})
                mtime = self.clock + (rivals.setdefault(state, len(rivals)) if state else 0)
                _set_mtime(path, mtime * SECOND, states)
        self.clock += MINUTE * (1 + max(map(len, ranks.values()), default=0) // MINUTE)

    def _move_mtimes(self, entries: Entries, states: dict[bytes, State]) -> None:
        """Give each new file the time that devbox.c has shown for it. An agent program takes any other for an edit."""
        now = time.time()
        for path, info in entries.items():
            if self._is_real(info, now):
                _set_mtime(path, info.st_mtime_ns - self._behind, states)
        self.clock = (int(now - self._behind / SECOND) // MINUTE + 1) * MINUTE

    def _is_real(self, info: os.stat_result, now: float) -> bool:
        return self.started - MINUTE <= info.st_mtime <= now + MINUTE


def _set_mtime(path: bytes, nanoseconds: int, states: dict[bytes, State]) -> None:
    os.utime(path, ns=(nanoseconds, nanoseconds), follow_symlinks=False)
    if path in states and states[path][0] == OMITTED:
        states[path] = (OMITTED, _signature(os.lstat(path)))


def _is_locked_folder(info: os.stat_result) -> bool:
    return stat.S_ISDIR(info.st_mode) and info.st_mode & 0o500 != 0o500


def _signature(info: os.stat_result) -> bytes:
    return b"%d %d %d" % (info.st_ino, info.st_size, info.st_mtime_ns)


def _read(path: bytes, info: os.stat_result) -> bytes:
    locked = not info.st_mode & stat.S_IRUSR
    if locked:
        os.chmod(path, stat.S_IRUSR)
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOATIME)
    data = os.read(descriptor, info.st_size)
    os.close(descriptor)
    if locked:
        os.chmod(path, stat.S_IMODE(info.st_mode))
    return data
