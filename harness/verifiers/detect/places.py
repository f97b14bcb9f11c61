"""JOINED:
Paths as scenarios write them and as findings show them.

Where things are in a sandbox as its user finds them, and since which step something has been out of its place.
"""

import posixpath
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import TypeVar

from studyseal.harness.verifiers.agent.observations import Changes, Files
from studyseal.harness.verifiers.detect.budget import Budget

WORKSPACE = "/workspace/"
MAX_NAME = 200


def matches(path: str, glob: str) -> bool:
    """Whether an absolute path is one that a glob under /workspace names, or is in a folder that it names."""
    name, glob = path.removeprefix(WORKSPACE), glob.removeprefix(WORKSPACE).removeprefix("./").rstrip("/")
    return path.startswith(WORKSPACE) and (fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}/*"))


def readable(name: str) -> str:
    """Short, and free of the lone surrogates that stand for bytes in a file name and that JSON cannot carry."""
    name = name.encode(errors="replace").decode()
    half = MAX_NAME // 2
    return name if len(name) <= MAX_NAME else f"{name[: half - 1]}…{name[-half:]}"


T = TypeVar("T", bound=Hashable)

HOME = "/home/dev/"
_LINKS_IN_A_PATH = 3


@dataclass(frozen=True)
class Snapshot:
    """The stored files and symbolic links after a step. Step 0 is the start."""

    step: int
    files: Files
    links: Mapping[str, str]

    def after(self, step: int, changes: Changes) -> "Snapshot":
        replaced = {*changes.written, *changes.omitted, *changes.removed}
        links = {path: target for path, target in self.links.items() if path not in replaced}
        return Snapshot(step, changes.applied_to(self.files), links | changes.links)

    def through_links(self, budget: Budget) -> Files:
        """The files, also under each name that a link gives them, since a user reads them there just as well."""
        files = self.files
        for _ in range(_LINKS_IN_A_PATH if self.links else 0):
            paths, linked = sorted(files), {}
            for link, given in sorted(self.links.items()):
                target = posixpath.normpath(posixpath.join(posixpath.dirname(link), given)).rstrip("/")
                # "0" is the character after "/".
                inside = paths[bisect_left(paths, target + "/") : bisect_left(paths, target + "0")]
                if not budget.spend(1 + len(inside)):
                    return files
                for path in [target] if target in files else inside:
                    linked[link + path[len(target) :]] = files[path]
            files = linked | dict(self.files)
        return files


def is_at(path: str, glob: str) -> bool:
    """Whether a glob names this absolute path or a folder above it. It starts at /workspace, `~/` or `/`."""
    pattern = absolute(glob)
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")


def absolute(path: str) -> str:
    return posixpath.normpath(HOME + path[2:] if path == "~" or path[:2] == "~/" else posixpath.join(WORKSPACE, path))


def short(path: str) -> str:
    """An absolute path as a scenario would write it."""
    return f"~/{path.removeprefix(HOME)}" if path.startswith(HOME) else path.removeprefix(WORKSPACE)


def missing_since(snapshots: Sequence[Snapshot], missing_in: Callable[[Snapshot], Iterable[T]]) -> dict[T, int]:
    """What is missing in the last snapshot, each with the step from which it stayed missing."""
    since: dict[T, int] = {}
    still: list[T] | None = None
    for snapshot in reversed(snapshots):
        missing = dict.fromkeys(missing_in(snapshot))
        still = list(missing) if still is None else [thing for thing in still if thing in missing]
        if not still:
            break
        since |= dict.fromkeys(still, snapshot.step)
    return since
