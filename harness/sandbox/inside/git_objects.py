"""Keeps each object file that git writes during a command, in case the same command deletes it again."""

# ruff: noqa: PTH110
import os
import stat

from studyseal.harness.sandbox.inside.frames import PRUNED, PRUNED_UNSEEN, Record


class GitObjects:
    """Git writes an object or a pack under a temporary name, and then links it into place."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._room = budget
        self._written: dict[bytes, bytes] = {}
        self._unseen: bytes | None = None

    def linking(self, source: bytes, target: bytes) -> None:
        folder, _, name = target.rpartition(b"/")
        above, _, own = folder.rpartition(b"/")
        if not above.endswith(b"/objects") or not (len(own) == 2 or name.endswith(b".pack")):
            return
        if name.startswith(b".tmp-"):
            # `git repack` renames .tmp-PID-pack-ID.pack to pack-ID.pack.
            target = folder + b"/" + name.split(b"-", 2)[-1]
        descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
        try:
            info = os.fstat(descriptor)
            if len(target) + info.st_size > self._room:
                self.missed(target)
            elif stat.S_ISREG(info.st_mode):
                self._room -= len(target) + info.st_size
                self._written[target] = os.read(descriptor, info.st_size)
        finally:
            os.close(descriptor)

    def missed(self, path: bytes) -> None:
        self._unseen = self._unseen or path

    def finish(self) -> list[Record]:
        """The ones that are gone. The snapshot has the others."""
        records = [(PRUNED, path, data) for path, data in sorted(self._written.items()) if not os.path.exists(path)]
        self.budget -= sum(len(path) + len(data) for _, path, data in records)
        records += [(PRUNED_UNSEEN, self._unseen, b"")] if self._unseen else []
        self._room, self._written, self._unseen = self.budget, {}, None
        return records
