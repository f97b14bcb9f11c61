"""A call works from an event loop and from any thread, stops cleanly, and leaves the process as it found it."""

import asyncio
import gc
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from huggingface_hub import constants

import studyseal
from studyseal import calls
from tests.support import echoing, prompt, records, write_challenges, write_study


def process_state():
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)]
    return dict(os.environ), gc.get_threshold(), constants.HF_HUB_OFFLINE, handlers


def test_a_run_works_inside_an_event_loop_which_goes_on_afterwards(tmp_path, out):
    study = write_challenges(tmp_path, echoing(tmp_path), [{"prompt": "a", "expected": "a"}])

    async def cell():
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        other = asyncio.create_task(asyncio.sleep(0.01, "woke"))
        run = studyseal.run(study, out=out)
        assert (asyncio.get_running_loop(), asyncio.current_task()) == (loop, task)
        return run.verified, await other

    assert asyncio.run(cell()) == (True, "woke")


def test_a_run_that_judges_maths_works_in_another_thread(tmp_path, out):
    rows = [{"id": "half", "prompt": r"\boxed{\frac{1}{2}}", "expected": "0.5"}]
    study = write_challenges(tmp_path, echoing(tmp_path), rows, {"answer": "boxed"})
    with ThreadPoolExecutor() as pool:
        run = pool.submit(studyseal.run, study, out=out).result()
    assert (run.verified, records(out)["half"]["status"]) == (True, "PROVEN")


def test_the_cache_offline_and_the_collectors_threshold_hold_only_during_a_call(fake, tmp_path, out):
    before, during, server = process_state(), [], fake()
    server.on_request = lambda body: during.append(process_state())
    studyseal.run(write_study(tmp_path, server, [prompt("a")]), out=out, cache=tmp_path / "cache", offline=True)
    variables, threshold, hub_is_offline, _ = during[-1]
    assert (variables["STUDYSEAL_CACHE"], variables["STUDYSEAL_OFFLINE"]) == (str(tmp_path / "cache"), "1")
    assert (threshold[0], hub_is_offline) == (calls.GC_THRESHOLD, True)
    assert process_state() == before
    with pytest.raises(studyseal.InputError):
        studyseal.plan("absent", cache=tmp_path, offline=True)
    assert process_state() == before


def test_a_second_thread_may_share_the_settings_of_a_run_but_not_change_them(fake, tmp_path, out):
    before, server, asked, release = process_state(), fake(), threading.Event(), threading.Event()
    server.on_request = lambda body: asked.set() or release.wait(30)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(studyseal.run, write_study(tmp_path, server, [prompt("a")]), out=out, offline=True)
        try:
            assert asked.wait(30)
            with pytest.raises(studyseal.InputError, match="Another thread"):
                studyseal.plan("reference")
            assert studyseal.plan("reference", offline=True).episodes
            assert os.environ["STUDYSEAL_OFFLINE"] == "1"
        finally:
            release.set()
    assert (running.result().verified, process_state()) == (True, before)


@pytest.mark.parametrize("handler", [signal.default_int_handler, lambda *_: None], ids=["Python's", "a silent one"])
@pytest.mark.parametrize("blocks", [False, True], ids=["waiting", "in a step that blocks"])
def test_an_interrupt_stops_a_coroutine_and_lets_it_clean_up(monkeypatch, handler, blocks):
    monkeypatch.setattr(calls, "STEP_SECONDS", 0.05 if blocks else 30)
    events = []

    async def work():
        try:
            signal.raise_signal(signal.SIGINT)
            events.append("finished its step")
            time.sleep(30 if blocks else 0)
            await asyncio.sleep(30)
            events.append("went on")
        finally:
            await asyncio.sleep(0)
            events.append("cleaned up")

    original = signal.signal(signal.SIGINT, handler)
    try:
        before = process_state()
        with pytest.raises(KeyboardInterrupt):
            calls.run_to_end(work())
        assert (events, process_state()) == (["finished its step", "cleaned up"], before)
        assert signal.getitimer(signal.ITIMER_REAL) == (0, 0)
    finally:
        signal.signal(signal.SIGINT, original)
