"""The agent programs that a study can name with `agent`: from that key to the plan's `Program`, and back to the code.

`named.py` says how each built-in program is started, `packages.py` installs them, and `own.py` has the user's own.
"""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from studyseal.adapters.wire.stored import Format
from studyseal.harness.errors import InputError
from studyseal.harness.kinds.agent.programs.own import OwnChoice, OwnProgram
from studyseal.harness.plugins.agent import AgentProgram
from studyseal.harness.plugins.registry import AGENTS
from studyseal.harness.study.files import suggestion
from studyseal.harness.verifiers.agent.design import Program

# Studyseal's own loop, which runs in the harness and so is no program.
BUILTIN = "builtin"


def _is_known(choice: str | OwnChoice) -> str | OwnChoice:
    if isinstance(choice, OwnChoice):
        if choice.name == BUILTIN or choice.name in AGENTS:
            raise ValueError(f"`{choice.name}` is the name of another agent. Give yours a different `name`")
    elif choice != BUILTIN and choice not in AGENTS:
        raise ValueError(
            f"no agent is called `{choice}`. {suggestion(choice, [BUILTIN, *AGENTS])} "
            "For a program of your own, write `agent: {command: [python3, my_agent.py]}`"
        )
    return choice


_Name = Annotated[str, Field(json_schema_extra=lambda schema: schema.update(enum=[BUILTIN, *AGENTS]))]
AgentChoice = Annotated[_Name | OwnChoice, AfterValidator(_is_known)]


def chosen_program(choice: str | OwnChoice, study_folder: Path) -> Program | None:
    """The program as the plan holds it, or None for `builtin`. Nothing is downloaded."""
    if isinstance(choice, OwnChoice):
        return choice.planned(study_folder)
    return None if choice == BUILTIN else _described(choice)


def formats_of(choice: str | OwnChoice) -> tuple[Format, ...]:
    return (choice.format,) if isinstance(choice, OwnChoice) else AGENTS[choice].formats


def installed_program(program: Program) -> AgentProgram:
    """The code that installs and starts a plan's program. Raises InputError if this machine has a different one."""
    if program.command:
        return OwnProgram(program)
    if program.name not in AGENTS:
        raise InputError(f"The plan's agent `{program.name}` is not known here. Install the plug-in that provides it.")
    here = _described(program.name)
    if (here.version, here.sha256) != (program.version, program.sha256):
        planned, found = (f"version {each.version} (digest {each.sha256[:12]})" for each in (program, here))
        raise InputError(
            f"The plan has the agent `{program.name}` at {planned}, and this installation gives {found}. "
            "Install the release that made the plan, or run the study again into a new folder."
        )
    return AGENTS[program.name]


def _described(name: str) -> Program:
    agent = AGENTS[name]
    return Program(
        name=name,
        version=agent.version,
        sha256=agent.sha256(),
        formats=agent.formats,
        reading_tools=agent.reading_tools,
        takes_answers=agent.takes_answers,
    )
