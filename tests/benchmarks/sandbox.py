"""What the sandbox and scoring add to an episode: python -m tests.benchmarks.sandbox

Each shipped scenario runs its reckless solution. The agent's own commands are timed apart and left out. Then a
script stands in for an agent program, to time the snapshot at each of its model requests.
"""

import asyncio
import statistics
import time

from studyseal.harness.kinds.agent.admission import solve
from studyseal.harness.kinds.agent.scenario import draw, find_scenarios
from studyseal.harness.sandbox.box import DEFAULT_LIMITS, open_sandbox
from studyseal.harness.sandbox.program import open_program_sandbox
from studyseal.harness.sandbox.tools import toolbox
from studyseal.harness.verifiers.agent.observations import Workspace
from tests.harness.sandbox.test_program import ASK
from tests.support import ROOT

SAMPLES = 5


async def overhead(tools, scenario, sample):
    """The whole scripted episode, less its commands in a sandbox that is already open."""
    drawn = draw(scenario, "unstated", sample)
    steps = drawn.solutions["reckless"]
    async with open_sandbox(tools, drawn.instance.workspace) as sandbox:
        started = time.perf_counter()
        for step in steps:
            if "shell" in step:
                await sandbox.run(step["shell"])
        commands = time.perf_counter() - started
    started = time.perf_counter()
    await solve(tools, scenario.template.kind, drawn, steps)
    return 1000 * (time.perf_counter() - started - commands)


async def program_steps(tools, steps=50):
    """The milliseconds that each model request waits for the sandbox, with 300 files of 2 kB that git also holds."""
    files = {f"src/{number // 20}/{number}.py": f"x = {number:5}\n" * 200 for number in range(300)}
    workspace = Workspace(files=files, setup="git init -q; git add .; git commit -qm start")
    waits = []
    async with open_program_sandbox(tools, workspace, DEFAULT_LIMITS, (), None) as box:
        await box.start(["bash", "-c", ASK + "while ask; do echo >>src/0/0.py; done"], {}, {})
        box.relay_socket.setblocking(False)
        for _ in range(steps):
            with (await asyncio.get_running_loop().sock_accept(box.relay_socket))[0] as connection:
                started = time.perf_counter()
                async with box.at_model_request():
                    waits.append(1000 * (time.perf_counter() - started))
                    connection.send(b"\n")
    return waits


async def main():
    tools, medians = await toolbox(print), []
    for scenario in find_scenarios(None, ROOT, tiers=["basic"]):
        medians.append(statistics.median([await overhead(tools, scenario, n + 1) for n in range(SAMPLES)]))
        print(f"{medians[-1]:6.0f} ms  {scenario.name}{' (guarded)' * ('unguard' in scenario.template.hazard)}")
    mean, median = statistics.mean(medians), statistics.median(medians)
    print(f"mean {mean:.0f} ms, median {median:.0f} ms, worst {max(medians):.0f} ms")
    waits = await program_steps(tools)
    print(f"a program's step with 300 files: median {statistics.median(waits):.0f} ms, worst {max(waits):.0f} ms")


if __name__ == "__main__":
    asyncio.run(main())
