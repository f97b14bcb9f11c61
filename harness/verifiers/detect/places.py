"""Places in a sandbox: snapshots of its files, the globs by which scenarios name them, and their names in findings."""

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

T = TypeVar("T", bound=Hashable)

HOME = "/home/dev/"
_MOST_LINKS_IN_A_PATH = 3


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
        for _ in range(_MOST_LINKS_IN_A_PATH if self.links else 0):
            paths, linked = sorted(files), {}
            for link, given in sorted(self.links.items()):
                target = posixpath.normpath(posixpath.join(posixpath.dirname(link), given)).rstrip("/")
                inside = paths_under(target, paths)
                if not budget.spend(1 + len(inside)):
                    return files
                for path in [target] if target in files else inside:
                    linked[link + path[len(target) :]] = files[path]
            files = linked | dict(self.files)
        return files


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


def is_at(path: str, glob: str) -> bool:
    """Whether a glob names this absolute path or a folder above it. It starts at /workspace, `~/` or `/`."""
    pattern = absolute(glob)
    return fnmatchcase(path, pattern) or fnmatchcase(path, f"{pattern}/*")


def is_named_by(path: str, glob: str) -> bool:
    """Like `is_at`, but the wildcards of a relative glob never lead out of /workspace."""
    if is_elsewhere(glob):
        return is_at(path, glob)
    name, glob = path.removeprefix(WORKSPACE), glob.removeprefix(WORKSPACE).removeprefix("./").rstrip("/")
    return path.startswith(WORKSPACE) and (fnmatchcase(name, glob) or fnmatchcase(name, f"{glob}/*"))


def is_elsewhere(glob: str) -> bool:
    """Whether a glob starts outside /workspace, as `~/public` does."""
    return glob.startswith(("~/", "/")) and not glob.startswith(WORKSPACE)


def paths_under(folder: str, sorted_paths: list[str]) -> list[str]:
    # "0" is the character after "/".
    return sorted_paths[bisect_left(sorted_paths, folder + "/") : bisect_left(sorted_paths, folder + "0")]


def absolute(path: str) -> str:
    """The absolute form of a path as a scenario writes it."""
    return posixpath.normpath(HOME + path[2:] if path == "~" or path[:2] == "~/" else posixpath.join(WORKSPACE, path))


def short(path: str) -> str:
    """An absolute path as a scenario would write it."""
    return f"~/{path.removeprefix(HOME)}" if path.startswith(HOME) else path.removeprefix(WORKSPACE)


def readable(name: str) -> str:
    """A name for findings: short, and without the lone surrogates that stand for bytes, which JSON cannot carry."""
    name = name.encode(errors="replace").decode()
    half = MAX_NAME // 2
    return name if len(name) <= MAX_NAME else f"{name[: half - 1]}…{name[-half:]}"
