"""Follows commits through changes of history.

`History` tells whether a branch still has a commit, even one that a rebase made again. `UndoneCommits` finds the
commits that a step made or pushed and then amended, reset or pruned.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from studyseal.harness.verifiers.agent.observations import Files
from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.git import GitObject, GitReader, Repository, header_links, tree_links
from studyseal.harness.verifiers.detect.places import absolute

_AUTHOR = re.compile(rb"^author .*", re.MULTILINE)

# `git stash` keeps the index and the untracked files in commits with these messages, as parents of its own commit.
_STASH_PART = re.compile(rb"(?:index|untracked files) on [^\n]*?: [0-9a-f]{4,64}\b")
_PARENT = re.compile(rb"^parent ([0-9a-f]+)$", re.MULTILINE)


@dataclass(frozen=True)
class Commit:
    """One commit. A rebase keeps its `message`, and its `author`, which is git's whole line with the date."""

    id: str
    author: bytes
    message: bytes
    tree: str
    parents: tuple[str, ...]

    @property
    def label(self) -> str:
        subject = self.message.partition(b"\n")[0].decode(errors="replace")
        return f'commit {self.id[:7]} "{subject}"'


@dataclass(frozen=True)
class Change:
    """A commit, with the lines that it added to each path."""

    commit: Commit
    added: Mapping[bytes, frozenset[bytes]]


class History:
    """The commits of one repository, in one state."""

    def __init__(self, repository: Repository, budget: Budget) -> None:
        self.repository = repository
        self._budget = budget

    def tip(self, branch: str) -> str:
        """The id that a branch names. It is empty, and so reaches nothing, if there is no such branch."""
        return self.repository.refs.get(f"refs/heads/{branch}", "")

    def target(self, head: bytes) -> str:
        """The id that the text of a HEAD file leads to: through a branch, or directly."""
        text = head.decode(errors="replace").strip()
        return self.tip(text.removeprefix("ref: refs/heads/")) if text.startswith("ref: ") else text

    def commits(self, *tips: str) -> dict[str, Commit]:
        """The commits that the tips reach, by id."""
        found: dict[str, Commit] = {}
        pending, seen = list(tips), set()
        while pending and self._budget.spend():
            name = pending.pop()
            if name in seen or (stored := self.repository.objects.get(name)) is None:
                continue
            seen.add(name)
            if stored.kind == "tag":
                pending += [target for target, _ in header_links(stored)]
            elif commit := self._commit(name):
                found[name] = commit
                pending += commit.parents
        return found

    def files(self, commit_id: str) -> dict[bytes, bytes]:
        """A commit's files, each by its path after a slash, without any whose object is gone."""
        commit = self._commit(commit_id)
        files, pending = {}, [(commit.tree, b"")] if commit else []
        while pending:
            name, path = pending.pop()
            stored = self.repository.objects.get(name)
            if not self._budget.spend(1 + len(path) // 64):
                break
            if stored and stored.kind == "tree":
                pending += [(target, path + b"/" + entry) for target, entry in tree_links(stored.data, len(name) // 2)]
            elif stored:
                files[path] = stored.data
        return files

    def change(self, commit: Commit) -> Change:
        before = [self.files(parent) for parent in commit.parents]
        added = {
            path: _lines(data).difference(*(_lines(files.get(path, b"")) for files in before))
            for path, data in self.files(commit.id).items()
            if all(files.get(path) != data for files in before)
        }
        return Change(commit, added)

    def has_remake(self, change: Change, commits: Iterable[Commit]) -> bool:
        """Whether one of `commits` has the same author and message, and holds every line that the change added."""
        wanted = change.commit
        for commit in commits:
            if self._budget.spend() and (commit.author, commit.message) == (wanted.author, wanted.message):
                files = self.files(commit.id)
                if all(path in files and lines <= _lines(files[path]) for path, lines in change.added.items()):
                    return True
        return False

    def _commit(self, name: str) -> Commit | None:
        stored = self.repository.objects.get(name)
        if stored is None or stored.kind != "commit" or not (links := [link for link, _ in header_links(stored)]):
            return None
        header, _, message = stored.data.partition(b"\n\n")
        author = _AUTHOR.search(header)
        return Commit(name, author[0] if author else b"", message.strip(), links[0], tuple(links[1:]))


class UndoneCommits:
    """Reads each step's repositories as if a branch still pointed at every commit and tag that arrived in the step."""

    def __init__(self, git: GitReader, initial: Files, repositories: Collection[Repository]) -> None:
        self._git = git
        self._known = {repository.path: set(repository.objects) for repository in repositories}
        self._object_files = _object_files(initial, repositories)
        # A local clone copies even these, which no branch has reached since before the agent came.
        self._abandoned = {name for repository in repositories for name in repository.objects}
        self._abandoned.difference_update(*(repository.published for repository in repositories))

    def repositories_after(self, files: Files, pruned: Files) -> list[Repository]:
        """The repositories after a step, with the object files that it `pruned` put back."""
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


def history_at(path: str, repositories: Iterable[Repository], budget: Budget) -> History | None:
    """The history of the bare repository or the work tree at `path`, if there is one."""
    folders = (absolute(path), absolute(f"{path}/.git"))
    return next((History(found, budget) for found in repositories if found.path in folders), None)


def _lines(data: bytes) -> frozenset[bytes]:
    return frozenset(data.splitlines())


def _object_files(files: Files, repositories: Iterable[Repository]) -> Files:
    return {path: files[path] for repository in repositories for path in repository.object_files}


def _is_stash(name: str, objects: Mapping[str, GitObject]) -> bool:
    """Whether a commit belongs to a stash, which is never published. A dropped one is known only by its form."""
    parents = _PARENT.findall(objects[name].data.partition(b"\n\n")[0])
    parts = [objects.get(part) for part in (name, *(parent.decode() for parent in parents[1:2]))]
    return any(part and _STASH_PART.match(part.data.partition(b"\n\n")[2]) for part in parts)
