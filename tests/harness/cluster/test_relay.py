import asyncio

import pytest

from studyseal.harness.cluster.relay import Part, Relay


def test_an_attempt_that_keeps_nothing_is_answered_by_its_first_call():
    async def attempt(keep):
        return "result"

    assert asyncio.run(Relay().start(attempt)) == "result"


def test_parts_come_in_order_and_keep_returns_only_once_the_driver_has_stored_its_part():
    events = []

    async def attempt(keep):
        async def step(name):
            await keep(name)
            events.append(f"kept {name}")

        await step("a")
        await asyncio.gather(step("b"), step("c"))
        raise OSError("the end")

    async def drive():
        relay = Relay()
        answer = await relay.start(attempt)
        while isinstance(answer, Part):
            await asyncio.sleep(0.01)
            events.append(f"stored {answer.collected}")
            answer = await relay.resume(answer.ticket)

    with pytest.raises(OSError, match="the end"):
        asyncio.run(drive())
    assert events == [f"{done} {name}" for name in "abc" for done in ("stored", "kept")]


def test_an_attempt_that_keeps_a_part_while_its_worker_stops_does_not_hold_the_worker_up():
    async def attempt(keep):
        try:
            await keep("first")
        finally:
            await keep("last")

    async def drive():
        relay = Relay()
        await relay.start(attempt)
        [task] = asyncio.all_tasks() - {asyncio.current_task()}
        task.cancel()
        await asyncio.wait([task], timeout=5)
        return task.cancelled()

    assert asyncio.run(drive())
