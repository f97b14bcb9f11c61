"""Keeps the episodes that run at once within the limit on open files (`ulimit -n`), which all models share."""

import asyncio
import resource
from collections.abc import Collection
from contextlib import suppress

from studyseal.adapters.contract import Model, Say
from studyseal.harness.errors import RunStoppedError

# The run's own files and sockets, the sandbox's self-test, and what starting one program holds for a moment.
RESERVED = 64
# A launched engine's log and pipes, and the connection that reads its counters.
PER_REPLICA = 4
# The most that an episode holds: an agent's sandbox, and the three pipes and the process handle of a `command` model.
PER_EPISODE = 5


def episode_slots(models: Collection[Model], say: Say) -> asyncio.Semaphore:
    """One slot for each episode that may run at once. The soft limit is raised first, as far as the run needs."""
    wanted = sum(model.replicas * model.concurrency for model in models)
    # An episode that sends a batch has its replica to itself, and a connection for each request.
    fixed = RESERVED + sum(model.replicas * (PER_REPLICA + model.batch) for model in models)
    needed = fixed + wanted * PER_EPISODE
    limit = _raise_limit(needed)
    slots = min(wanted, (limit - fixed) // PER_EPISODE)
    if slots < min(wanted, 1):
        raise RunStoppedError(
            f"This run needs {fixed + PER_EPISODE} open files, and `ulimit -n` allows {limit}. "
            f"Raise that to {needed}, or use fewer models and replicas or a smaller `batch`."
        )
    if slots < wanted:
        say(f"`ulimit -n` is {limit}, so {slots} episodes run at once. Raise it to {needed} to run {wanted}.")
    return asyncio.Semaphore(slots)


def _raise_limit(needed: int) -> int:
    """How many of the `needed` files may now be open."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= needed:
        return needed
    # macOS reports no hard limit, but refuses a soft one above the kernel's own.
    with suppress(ValueError, OSError):
        resource.setrlimit(
            resource.RLIMIT_NOFILE, (needed if hard == resource.RLIM_INFINITY else min(needed, hard), hard)
        )
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
