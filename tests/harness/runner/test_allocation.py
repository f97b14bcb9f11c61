import asyncio

from studyseal.harness.runner.allocation import Allocator, Demand, Pool

ONE_GPU = Demand(pools=(Pool(["0", "1"], 1),))


class Replicas:
    """Each holds its allocation until it is ended. `running` has the resources that each one picked."""

    def __init__(self):
        self.allocator, self.running, self.tasks = Allocator(), {}, {}

    async def start(self, demand, *names):
        for name in names:
            self.tasks[name] = asyncio.create_task(self.hold(name, demand))
        await self.settle()

    async def hold(self, name, demand):
        async with self.allocator.hold(name[0], lambda: [(None, demand)]) as held:
            self.running[name] = held.picked
            await asyncio.Event().wait()

    async def end(self, name):
        self.tasks[name].cancel()
        self.running.pop(name, None)
        await self.settle()

    async def settle(self):
        for _ in range(10):
            await asyncio.sleep(0)


def test_the_next_model_that_fits_starts_where_a_replica_has_finished():
    async def scenario():
        replicas = Replicas()
        await replicas.start(ONE_GPU, "a1", "a2")
        await replicas.start(Demand(frozenset("01")), "b1")
        await replicas.start(ONE_GPU, "c1")
        assert replicas.running == {"a1": ("0",), "a2": ("1",)}
        await replicas.end("a2")
        assert replicas.running == {"a1": ("0",), "c1": ("1",)}
        await replicas.end("a1")
        await replicas.end("c1")
        assert replicas.running == {"b1": ()}

    asyncio.run(scenario())


def test_a_models_replicas_share_the_cores_and_another_model_waits_for_the_last_of_them():
    async def scenario():
        replicas = Replicas()
        await replicas.start(Demand(frozenset(["cores"])), "a1", "b1", "a2", "c1")
        await replicas.end("a1")
        assert list(replicas.running) == ["a2"]
        # One that gives up while it waits takes nothing with it.
        await replicas.end("b1")
        await replicas.end("a2")
        assert list(replicas.running) == ["c1"]

    asyncio.run(scenario())
