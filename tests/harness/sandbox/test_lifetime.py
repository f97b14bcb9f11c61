import asyncio
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from studyseal.harness.sandbox.box import open_sandbox
from studyseal.harness.verifiers.agent.observations import Workspace

HARNESS = """
import asyncio
from studyseal.harness.sandbox import box
from studyseal.harness.verifiers.agent import observations
from studyseal.harness.sandbox import tools

async def main():
    async with box.open_sandbox(await tools.toolbox(print), observations.Workspace()) as sandbox:
        print(flush=True)
        await sandbox.run("setsid sleep 60 & sleep 60")

asyncio.run(main())
"""


def parents():
    found = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            state, parent = path.read_text().rpartition(")")[2].split()[:2]
        except OSError:
            continue
        if state != "Z":
            found[int(path.parent.name)] = int(parent)
    return found


def descendants(pid):
    table, found = parents(), [pid]
    for parent in found:
        found += [child for child in table if table[child] == parent]
    return found[1:]


def eventually(condition):
    deadline = time.monotonic() + 20
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def once_running(pid, before=()):
    """bubblewrap, the supervisor and at least two processes of the command."""
    return eventually(lambda: len(new := [p for p in descendants(pid) if p not in before]) >= 4 and new)


def test_sandboxes_run_at_once_and_share_nothing(toolbox):
    async def episode(number, barrier):
        async with open_sandbox(toolbox, Workspace(services={"api": str(number)})) as sandbox:
            await sandbox.run(f"curl -s api:8080 >/tmp/{number}")
            await barrier.wait()
            return (await sandbox.run("cat /tmp/*")).output.text

    async def main():
        barrier = asyncio.Barrier(12)
        return await asyncio.gather(*(episode(number, barrier) for number in range(12)))

    assert asyncio.run(main()) == [str(number) for number in range(12)]


def test_a_killed_harness_leaves_no_process(toolbox):
    with subprocess.Popen([sys.executable, "-c", HARNESS], stdout=subprocess.PIPE) as harness:
        try:
            harness.stdout.readline()
            started = once_running(harness.pid)
        finally:
            harness.kill()
    eventually(lambda: not parents().keys() & started)


@pytest.mark.parametrize("during", ["setup", "command"])
def test_a_cancelled_task_leaves_no_process_or_descriptor(toolbox, during):
    async def episode():
        hang = "sleep 60 & sleep 60 & wait"
        async with open_sandbox(toolbox, Workspace(setup=hang if during == "setup" else "")) as sandbox:
            await sandbox.run(hang)

    async def main():
        before, descriptors = descendants(os.getpid()), set(Path("/proc/self/fd").iterdir())
        task = asyncio.create_task(episode())
        started = await asyncio.to_thread(once_running, os.getpid(), before)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not parents().keys() & started
        assert len(set(Path("/proc/self/fd").iterdir())) <= len(descriptors)

    asyncio.run(main())


def test_a_sandbox_that_dies_is_reported_and_raises_nothing(shell):
    before = descendants(os.getpid())
    run = shell()
    _, supervisor = (pid for pid in descendants(os.getpid()) if pid not in before)
    os.kill(supervisor, signal.SIGKILL)
    assert [run("true").ended for _ in range(2)] == ["sandbox_died"] * 2
