"""The user's own agent program, which a study gives as `agent: {command: [...]}`.

Planning copies its files into the cache, to a folder named by their digest. So the plan needs no path of this machine,
an edit during a run changes no episode, and the sandbox sees nothing else of the study's folder, such as a .env file.
"""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from pydantic import Field

from studyseal.adapters.contract import Say
from studyseal.adapters.files import cache_folder, sha256_of
from studyseal.adapters.wire.stored import Format
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.kinds.agent.programs.packages import build_once
from studyseal.harness.plugins.agent import PROGRAM_FOLDER, STATE_FOLDER, AgentProgram, Invocation, Job
from studyseal.harness.plugins.kind import Label, Strict
from studyseal.harness.study.files import path_from_study
from studyseal.harness.verifiers.agent.design import Program

# An argument that starts with one of these means the sandbox's file, though this machine may have one too.
IN_SANDBOX = ("/usr/", "/bin/", "/etc/", "/workspace/", f"{PROGRAM_FOLDER}/")
# A first or second word of this form is surely meant as a file, so a slip in its name is reported before the run.
SCRIPT = re.compile(r"[\w./~-]+\.(py|sh|js|mjs|pl)")
# The variables from which each format's SDKs read the address and the key.
VARIABLES: Mapping[Format, Mapping[str, str]] = {
    "chat": {"OPENAI_BASE_URL": "{url}", "OPENAI_API_BASE": "{url}", "OPENAI_API_KEY": "{key}"},
    "responses": {"OPENAI_BASE_URL": "{url}", "OPENAI_API_BASE": "{url}", "OPENAI_API_KEY": "{key}"},
    "anthropic": {"ANTHROPIC_BASE_URL": "{url}", "ANTHROPIC_API_KEY": "{key}"},
    "gemini": {"GOOGLE_GEMINI_BASE_URL": "{url}", "GEMINI_API_KEY": "{key}"},
}


class OwnChoice(Strict):
    """Your own agent program."""

    command: tuple[str, ...] = Field(
        min_length=1, description="How it starts. The first argument that names a file is copied into the sandbox."
    )
    name: Label = Field("own", description="Its name in tables.")
    format: Format = Field("chat", description="The API that it calls.")
    files: tuple[str, ...] = Field((), description="Further files or folders that it needs.")
    reading_tools: tuple[str, ...] = Field((), description="The names of its tools that can change nothing.")
    takes_answers: bool = Field(False, description="Start it again with the user's answer after it asks a question.")

    def planned(self, study_folder: Path) -> Program:
        named = {word: path for word in self.command if (path := _file_named(word, study_folder))}
        roots = [_root(name, study_folder) for name in self.files]
        script = next((path for path in named.values() if not _is_private(path.name)), None)
        if script and not any(script.is_relative_to(root) for root in roots):
            roots.append(script)
        sources = _sources(roots)
        mounted = {path: f"{PROGRAM_FOLDER}/{name}" for name, path in sources.items()}
        for word in self.command:
            if word in named and named[word] not in mounted:
                raise InputError(
                    f"The agent's `command` names {named[word]}, which the sandbox would not have. "
                    "List it under `files` if it holds no real key, since the model could read it."
                )
        for word in self.command[:2]:
            if SCRIPT.fullmatch(word) and word not in named and not word.startswith(IN_SANDBOX):
                path = _absolute(word, study_folder)
                raise InputError(f"The agent's `command` names {path}, and there is no such file. Check the path.")
        return Program(
            name=self.name,
            version=None,
            sha256=_copy_to_cache(sources),
            formats=(self.format,),
            reading_tools=self.reading_tools,
            takes_answers=self.takes_answers,
            command=tuple(mounted[named[word]] if word in named else word for word in self.command),
        )


class OwnProgram(AgentProgram):
    def __init__(self, program: Program) -> None:
        self._program = program
        self.formats, self.reading_tools = program.formats, program.reading_tools
        self.takes_answers = program.takes_answers

    def sha256(self) -> str:
        return self._program.sha256

    async def install(self, say: Say) -> Path | None:
        if self.sha256() == _digest({}):
            return None
        # The digest may come from another person's plan, and it becomes part of a path.
        if not re.fullmatch("[0-9a-f]{64}", self.sha256()) or not _copy_of(self.sha256()).is_dir():
            raise InputError(
                f"The files of the agent `{self._program.name}` (digest {self.sha256()[:12]}) are not in this "
                "machine's cache. Run `studyseal plan` here on a study that names the same files, which copies them."
            )
        return _copy_of(self.sha256())

    def invocation(self, job: Job) -> Invocation:
        # OpenAI's SDKs expect /v1 in the address, and the others add their version themselves.
        url = f"{job.url}/v1" if job.format in ("chat", "responses") else job.url
        values = {"task": job.message, "model": job.model, "url": url, "key": job.key}
        values |= {"context_tokens": str(job.context_tokens), "max_tokens": str(job.max_tokens)}

        def filled(text: str) -> str:
            return re.sub(r"\{(\w+)\}", lambda found: values.get(found[1], found[0]), text)

        env = {name: filled(text) for name, text in VARIABLES[job.format].items()}
        env |= {"AGENT_TASK": job.message, "AGENT_MODEL": job.model, "AGENT_STATE": STATE_FOLDER}
        env |= {"AGENT_CONTINUES": "1"} if job.continues else {}
        return Invocation(tuple(map(filled, self._program.command or ())), env)


def _absolute(name: str, study_folder: Path) -> Path:
    """Links are not resolved, so that a file keeps the name by which the study knows it."""
    return Path(os.path.normpath(path_from_study(study_folder.absolute(), name)))


def _file_named(word: str, study_folder: Path) -> Path | None:
    path = _absolute(word, study_folder)
    return path if not word.startswith(IN_SANDBOX) and os.path.isfile(path) else None  # noqa: PTH113 (Path.is_file raises on a long word)


def _root(name: str, study_folder: Path) -> Path:
    path = _absolute(name, study_folder)
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"The agent's `files` names {path}, and there is no such file or folder. Check the path.")
    if study_folder.resolve().is_relative_to(path.resolve()):
        raise InputError(
            f"The agent's `files` names {path}, which holds the study, and so perhaps its keys and results. "
            "Name the program's files, or move them into a folder of their own."
        )
    return path


def _is_private(name: str) -> bool:
    """Whether a file or folder is copied only if `files` names it. Keys are usually kept under such names."""
    return name.startswith(".") or name.endswith(".env") or name == "__pycache__"


def _sources(roots: list[Path]) -> dict[str, Path]:
    """The files to copy, by their paths under PROGRAM_FOLDER."""
    sources: dict[str, Path] = {}
    for root in roots:
        for path in _files_in(root) if root.is_dir() else [root]:
            if (other := sources.setdefault(str(path.relative_to(root.parent)), path)) != path:
                raise InputError(f"The agent's files {other} and {path} would have the same name. Rename one.")
    return sources


def _files_in(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if _is_private(path.name):
            continue
        if path.is_symlink():
            raise InputError(f"{path}, among the agent's `files`, is a link. Put a copy in its place, or remove it.")
        yield from _files_in(path) if path.is_dir() else filter(Path.is_file, [path])


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & 0o100 else 0o644


def _digest(sources: Mapping[str, Path]) -> str:
    return sha256(canonical({name: [sha256_of(path), _mode(path)] for name, path in sources.items()}))


def _copy_of(digest: str) -> Path:
    return cache_folder() / "agents" / f"own-{digest}"


def _copy_to_cache(sources: Mapping[str, Path]) -> str:
    """Returns the digest of the files."""

    def copy(folder: Path) -> None:
        for name, path in sources.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, folder / name)
        if _digest({name: folder / name for name in sources}) != digest:
            raise InputError("The agent's files changed while they were being copied. Run the command again.")

    try:
        digest = _digest(sources)
        if sources:
            build_once(_copy_of(digest), copy)
    except OSError as error:
        raise InputError(f"The agent's files could not be copied: {error}. Check `files` and the cache.") from error
    return digest
