import asyncio
import random
from types import SimpleNamespace

from studyseal.adapters.wire import Exchange
from studyseal.harness.runner import pace


def test_a_long_series_keeps_its_pace_when_one_request_in_ten_gets_a_429(monkeypatch):
    """By a clock that moves only while requests wait. A gap that never shrank would reach a minute for each one."""
    now, chance = [1.0], random.Random(0)

    async def sleep(seconds):
        now[0] += max(seconds, 1e-6)

    async def chat(request, state, salt, intent):
        await sleep(0.001)
        outcome = {"status": 429} if chance.random() < 0.1 else {"exit_code": 0, "response": "yes"}
        return Exchange(intent=intent, ordinal=0, path="", started="", milliseconds=1, request="", **outcome)

    async def series():
        driven = pace.RateLimiter(16, print)
        server = pace.PacedServer(SimpleNamespace(reported={}, chat=chat), driven)
        async with driven.slot(alone=False):
            for _ in range(1000):
                await server.chat({}, None, "", "repeat")

    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(asyncio, "sleep", sleep)
    asyncio.run(series())
    assert 10 < now[0] < 300
