"""What all parts of a run share, and the one way in which they run side by side and stop together."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field

from studyseal.adapters.errors import EngineError
from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.runner.allocation import Allocator
from studyseal.harness.runner.budget import Budget
from studyseal.harness.runner.journal import Journal

# How long attempts in flight may go on after the run has stopped itself.
FINISHING_SECONDS = 10


@dataclass
class RunState:
    """`in_flight` counts the attempts that are under way. `stopped` is when the run stopped itself: none starts after.

    `first_boots` has, by label, the first boot of this process under which attempts may run.
    """

    journal: Journal
    budget: Budget
    progress: Callable[[], None]
    say: Callable[[str], None]
    allocator: Allocator = field(default_factory=Allocator)
    in_flight: int = 0
    stopped: float | None = None
    first_boots: dict[str, Boot] = field(default_factory=dict)


async def side_by_side(state: RunState, jobs: Iterable[Coroutine[object, object, None]]) -> None:
    """Ends all the jobs when one fails. Attempts in flight first get a moment to finish, since they are paid for."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.gather(*tasks)
    except (RunStoppedError, EngineError):
        state.stopped = state.stopped or time.monotonic()
        while state.in_flight and time.monotonic() < state.stopped + FINISHING_SECONDS:
            await asyncio.sleep(0.01)
        raise
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
