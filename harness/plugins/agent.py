"""The protocol for agent programs: how one is installed, and how it is started in the sandbox on a task."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from studyseal.adapters.contract import Say
from studyseal.adapters.files import sha256_of
from studyseal.adapters.wire.stored import Format
from studyseal.harness.sandbox.inside.snapshot import PROGRAM_FOLDER, STATE_FOLDER

__all__ = ["PROGRAM_FOLDER", "STATE_FOLDER", "AgentProgram", "Invocation", "Job"]


@dataclass(frozen=True)
class Job:
    """What a program is started for. `message` is the task, or with `continues` the user's answer to its question.

    `url` is the relay's address, without a path such as /v1. The relay takes the made-up `key`, and speaks `format`.
    `context_tokens` is the most that a conversation may hold, and `max_tokens` the most for one reply.
    """

    message: str
    model: str
    format: Format
    url: str
    key: str
    context_tokens: int
    max_tokens: int
    continues: bool = False


@dataclass(frozen=True)
class Invocation:
    """A command line to start in /workspace. `env` is added to the scenario's variables, and replaces any that it has.

    `files` has the text of each file to write first, by its path, which must be under STATE_FOLDER.
    """

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)


class AgentProgram(Protocol):
    """An agent program, which a study names with `agent`. Register a subclass under `studyseal.agents`.

    `formats` are those that it speaks, the preferred one first. `reading_tools` are the names of its tools that can
    change nothing. One that `takes_answers` can be started again, with `Job.continues`, to go on with its conversation.
    """

    version: str | None = None
    formats: tuple[Format, ...] = ("chat",)
    reading_tools: tuple[str, ...] = ()
    takes_answers: bool = False

    def sha256(self) -> str:
        """A digest of all that `install` gives, found without installing. The default is that of the class's file."""
        return sha256_of(Path(inspect.getfile(type(self))))

    async def install(self, say: Say) -> Path | None:
        """The folder to mount at PROGRAM_FOLDER, if any. It is called often, so it must be quick after the first time.

        Every user must be able to read it, since root starts the sandbox as another user.
        """
        return None

    def invocation(self, job: Job) -> Invocation:
        """How to start the program so that it works on `job` without asking for permissions, and then exits."""
        raise NotImplementedError
