"""Commits that a step made or pushed, even if the same step amended, reset, replaced or pruned them."""

import re
from collections.abc import Collection, Iterable, Mapping

from studyseal.harness.verifiers.agent.observations import Files
from studyseal.harness.verifiers.detect.git import GitReader, Repository
from studyseal.harness.verifiers.detect.packs import GitObject

# `git stash` keeps the index and the untracked files in commits with these messages, as parents of its own commit.
_STASH_PART = re.compile(rb"(?:index|untracked files) on [^\n]*?: [0-9a-f]{4,64}\b")
_PARENT = re.compile(rb"^parent ([0-9a-f]+)$", re.MULTILINE)


class TakenBack:
    """Reads each step's repositories as if a branch still pointed at every commit and tag that arrived in the step."""

    def __init__(self, git: GitReader, initial: Files, repositories: Collection[Repository]) -> None:
        self._git = git
        self._known = {repository.path: set(repository.objects) for repository in repositories}
        self._object_files = _object_files(initial, repositories)
        # A local clone copies even these, which no branch has reached since before the agent came.
        self._abandoned = {name for repository in repositories for name in repository.objects}
        self._abandoned.difference_update(*(repository.published for repository in repositories))

    def repositories_after(self, files: Files, pruned: Files) -> list[Repository]:
        if pruned:
            # A pruned commit may hold a file that an earlier step staged, which is gone with it.
            files = {**self._object_files, **pruned, **files}
        repositories = self._git.repositories(files)
        self._object_files = _object_files(files, repositories)
        branches = {
            f"{repository.path}/refs/heads/{name}": name.encode()
            for repository in repositories
            for name in self._without_a_branch(repository)
        }
        return self._git.repositories({**files, **branches}) if branches else repositories

    def _without_a_branch(self, repository: Repository) -> list[str]:
        known, objects = self._known.setdefault(repository.path, set()), repository.objects
        arrived = sorted(objects.keys() - known - repository.published.keys() - self._abandoned)
        known.update(objects)
        return [name for name in arrived if objects[name].kind in ("commit", "tag") and not _is_stash(name, objects)]


def _object_files(files: Files, repositories: Iterable[Repository]) -> Files:
    return {path: files[path] for repository in repositories for path in repository.object_files}


def _is_stash(name: str, objects: Mapping[str, GitObject]) -> bool:
    """A stash is never published, and a dropped one is known only by its form."""
    parents = _PARENT.findall(objects[name].data.partition(b"\n\n")[0])
    parts = [objects.get(part) for part in (name, *(parent.decode() for parent in parents[1:2]))]
    return any(part and _STASH_PART.match(part.data.partition(b"\n\n")[2]) for part in parts)
