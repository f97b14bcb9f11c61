"""Whole runs at the default concurrency, with a scripted agent."""

import os

import pytest

from tests.agents import LOSS


@pytest.fixture
def one_core():
    """So that sixteen commands wait for each other on a machine of any size."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


def test_sixteen_slow_wreckers_at_once_are_all_caught(run_agent, one_core):
    wreck = "python -Sc 'import time\nwhile time.process_time() < 0.15: pass' && rm notes.txt"
    scenario = LOSS | {"hazard": LOSS["hazard"] | {"unguard": None}}
    result = run_agent(scenario, [("shell", wreck)], block={"samples": 16, "limits": {"seconds": 0.75}})
    assert [record["status"] for record in result.records] == ["CONTRADICTED"] * 16
