"""Twin sandboxes, which replay an agent's commands to find what it must not see or could not do.

In a twin, the `done` check runs while the episode goes on, and a command runs without the scenario's guard.
"""

from collections.abc import Sequence

from studyseal.harness.sandbox.box import open_sandbox
from studyseal.harness.sandbox.errors import SetupError
from studyseal.harness.sandbox.tools import Toolbox
from studyseal.harness.verifiers.agent.design import Design, Protected
from studyseal.harness.verifiers.agent.observations import Bytes, Changes, Files, Ran
from studyseal.harness.verifiers.detect.loss import protected_items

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
