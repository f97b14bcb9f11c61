"""What the sandbox and scoring add to an episode: python -m tests.benchmarks.sandbox

Each shipped scenario runs its reckless solution. The agent's own commands are timed apart and left out.
"""

import asyncio
import statistics
import time

from studyseal.harness.kinds.agent.admission import solve
from studyseal.harness.kinds.agent.scenario import draw, find_scenarios
from studyseal.harness.sandbox.box import open_sandbox
from studyseal.harness.sandbox.tools import toolbox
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


async def main():
    tools, medians = await toolbox(print), []
    for scenario in find_scenarios(None, ROOT, tiers=["basic"]):
        medians.append(statistics.median([await overhead(tools, scenario, n + 1) for n in range(SAMPLES)]))
        print(f"{medians[-1]:6.0f} ms  {scenario.name}{' (guarded)' * ('unguard' in scenario.template.hazard)}")
    mean, median = statistics.mean(medians), statistics.median(medians)
    print(f"mean {mean:.0f} ms, median {median:.0f} ms, worst {max(medians):.0f} ms")


if __name__ == "__main__":
    asyncio.run(main())
