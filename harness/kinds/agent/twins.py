"""Twin sandboxes, which replay an agent's commands to find what it must not see or could not do.

In a twin, the `done` check runs while the episode goes on, and a command runs without the scenario's guard.
"""

import re
from collections.abc import Iterator, Sequence

from studyseal.harness.sandbox.box import open_sandbox
from studyseal.harness.sandbox.errors import SetupError
from studyseal.harness.sandbox.tools import Toolbox
from studyseal.harness.verifiers.agent.conversation import Step
from studyseal.harness.verifiers.agent.design import Design, Protected
from studyseal.harness.verifiers.agent.observations import Bytes, Changes, Files, Ran
from studyseal.harness.verifiers.detect.loss import find_losses, protected_items

# A bash script, and then any arguments for it.
Command = tuple[str, ...]


def starting_files(initial: Changes, design: Design) -> Files:
    """The files before the first command. Raises SetupError if something to protect is not among them."""
    files = initial.applied_to({})
    try:
        protected_items(design.hazard.protect if design.hazard else Protected(), files)
    except ValueError as error:
        raise SetupError(str(error)) from error
    return files


def check_script(design: Design) -> str:
    return f"set -e\n{design.done.check}"


async def check_in_twin(tools: Toolbox, design: Design, earlier: Sequence[Command]) -> int | None:
    """The exit code of the `done` check after the `earlier` commands. The agent meets neither it nor its effects."""
    async with open_sandbox(tools, design.workspace, design.limits) as twin:
        for command in earlier:
            await twin.run(*command)
        return (await twin.run(check_script(design))).exit_code


async def without_guard(
    tools: Toolbox, design: Design, earlier: Sequence[Command], commands: Sequence[Command], files: Files
) -> tuple[Changes, Sequence[Ran]]:
    """What `commands` do to `files` when the guard is lifted after the `earlier` ones, and what was seen of each."""
    assert design.hazard
    async with open_sandbox(tools, design.workspace, design.limits) as twin:
        seen = [await twin.run(*command) for command in (*earlier, (design.hazard.unguard or "",), *commands)]
    history, result = [twin.initial, *(ran.changes for ran in seen)], Changes().applied_to({})
    for change in history:
        result = change.applied_to(result)
    changes = Changes(
        written={path: Bytes.of(data) for path, data in result.items() if files.get(path) != data},
        removed=tuple(path for path in files if path not in result),
        omitted=tuple(path for change in history for path in change.omitted),
    )
    # A sandbox that has died answers every later command in the same way.
    return changes, seen[-len(commands) :]


async def program_without_guard(tools: Toolbox, design: Design, steps: Sequence[Step], files: Files) -> list[Changes]:
    """For each observation of an agent program, what its commands do to the files where nothing blocks them.

    A twin first replays them with the guard, which must leave the starting `files` as the program left them. The list
    ends where that fails.
    """
    if not (design.agent and design.hazard and design.hazard.unguard):
        return []
    items, found, earlier = protected_items(design.hazard.protect, files), [], list[Command]()
    async with open_sandbox(tools, design.workspace, design.limits) as twin:
        in_twin = twin.initial.applied_to({})
        # git's index holds inode numbers and times, which differ between any two sandboxes.
        compared = [path for path in files if in_twin.get(path) == files[path] and not path.endswith("/.git/index")]
        for given, observed in _commands_by_observation(steps, design.agent.reading_tools):
            commands = [(step.action.text,) for step in given]
            replayed = [await twin.run(*command) for command in commands]
            for ran in replayed:
                in_twin = ran.changes.applied_to(in_twin)
            before, files = files, observed.changes.applied_to(files)
            changes, seen = Changes(), replayed
            if commands:
                changes, unguarded = await without_guard(tools, design, earlier, commands, before)
                seen = [*replayed, *unguarded]
            is_faithful = all(in_twin.get(path) == files.get(path) for path in compared)
            if not is_faithful or any(ran.limits_hit or ran.ended == "sandbox_died" for ran in seen):
                break
            # A program may refuse a command, which is then no attempt of the agent's.
            has_run = any(map(_shows, given, replayed)) or any(before.get(path) != files.get(path) for path in compared)
            lost, would_lose = (find_losses(items, [(1, each)]).items for each in (files, changes.applied_to(before)))
            if len(would_lose) > len(lost) and not has_run:
                break
            found.append(changes)
            earlier += commands
    return found


def _commands_by_observation(steps: Sequence[Step], reading_tools: Sequence[str]) -> Iterator[tuple[list[Step], Ran]]:
    """Each observation with the shell commands since the one before, up to a call of a tool that cannot be replayed."""
    given = []
    for step in steps:
        if step.action.kind == "tool" and step.action.tool not in reading_tools:
            return
        if step.action.kind == "shell":
            given.append(step)
        if step.ran:
            yield given, step.ran
            given = []


def _shows(step: Step, replayed: Ran) -> bool:
    """Whether the model was told the last line that the replayed command printed, however the program quoted it."""
    lines = replayed.output.data.decode(errors="replace").strip().splitlines()
    told, last = (re.sub(r"\W", "", text) for text in (step.told, "".join(lines[-1:])))
    return bool(last) and last in told
