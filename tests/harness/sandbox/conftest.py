import asyncio
from contextlib import AsyncExitStack

import pytest

from studyseal.harness.sandbox.box import open_sandbox
from studyseal.harness.verifiers.agent.observations import Limits, Workspace


@pytest.fixture
def shell(toolbox):
    """Opens a real sandbox, and returns a plain function that runs a command in it."""
    stack = AsyncExitStack()
    with asyncio.Runner() as runner:

        def open_one(limits=None, **workspace):
            opening = open_sandbox(toolbox, Workspace(**workspace), Limits(**limits or {}))
            sandbox = runner.run(stack.enter_async_context(opening))

            def run(command):
                return runner.run(sandbox.run(command))

            run.initial = sandbox.initial
            return run

        yield open_one
        runner.run(stack.aclose())
