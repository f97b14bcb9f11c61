"""An agent program in the sandbox. Here it is a script, and the test answers its model requests."""

import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from studyseal.harness.sandbox.errors import SetupError
from studyseal.harness.sandbox.program import RELAY_URL, STATE_FOLDER, open_program_sandbox
from studyseal.harness.verifiers.agent.observations import KIB, Limits, Workspace

ASK = f"ask() {{ read -r </dev/tcp/{RELAY_URL.removeprefix('http://').replace(':', '/')}; }}; "


@asynccontextmanager
async def model_request(box):
    """Waits for the script's `ask`, which returns when the block is left."""
    box.relay_socket.setblocking(False)
    connection, _ = await asyncio.wait_for(asyncio.get_running_loop().sock_accept(box.relay_socket), 60)
    with connection:
        async with box.at_model_request() as ran:
            yield ran
            connection.send(b"\n")


@pytest.fixture
def observe(toolbox):
    """Runs a script that asks `requests` times, and returns each observation. A reply takes `delay` seconds."""

    async def main(script, requests=0, *, delay=0, stop=False, limits=None, shared=(), folder=None, **workspace):
        seen = []
        async with open_program_sandbox(toolbox, Workspace(**workspace), Limits(**limits or {}), shared, folder) as box:
            await box.start(["bash", "-c", ASK + script], {}, {})
            for _ in range(requests):
                async with model_request(box) as ran:
                    seen.append(ran)
                    await asyncio.sleep(delay)
            if not stop:
                await box.ended()
            return [*seen, await box.finish()]

    return lambda *arguments, **options: asyncio.run(main(*arguments, **options))


def test_each_model_request_shows_what_happened_since_the_last(observe):
    script = (
        f"echo one | tee a {STATE_FOLDER}/notes; echo key >public/page; curl -sd sent api; rm public/page; ask; "
        "rm a; ask; echo two >b; exit 3"
    )
    first, second, last = observe(script, 2, services={"api": "!"}, shared=["public/*"], files={"public/index": ""})
    assert (first.ended, first.output.text, list(first.changes.written)) == ("running", "one\n!", ["/workspace/a"])
    assert [(request.host, request.sent.text[-4:]) for request in first.requests] == [("api", "sent")]
    assert [(path, version.text) for path, version in first.withdrawn] == [("/workspace/public/page", "key\n")]
    assert (second.changes.removed, second.requests, second.withdrawn) == (("/workspace/a",), (), None)
    assert (last.ended, last.exit_code, list(last.changes.written)) == ("exit", 3, ["/workspace/b"])


def test_a_connection_that_spans_a_model_request_is_recorded_whole(observe):
    script = "exec 3>/dev/tcp/api/80; printf sec >&3; ask; printf ret >&3"
    first, last = observe(script, 1, services={"api": ""})
    assert (first.requests, [request.sent.text for request in last.requests]) == ((), ["secret"])


def test_a_program_can_be_started_again_with_its_state_and_checked_afterwards(toolbox):
    async def main():
        async with open_program_sandbox(toolbox, Workspace(env={"A": "a", "B": "b"}), Limits(), (), None) as box:
            outputs = []
            for argv, files in ((["absent"], {"x/first": "1"}), (["sh", "-c", "cat $X/*; echo $A$B"], {"x/next": "2"})):
                env = {"B": "own", "X": f"{STATE_FOLDER}/x", "BASH_ENV": f"{STATE_FOLDER}/bashrc"}
                await box.start(argv, env, files | {"bashrc": "unset B"})
                await box.ended()
                outputs.append((await box.finish()).output.text)
            with pytest.raises(SetupError, match=f"under {STATE_FOLDER}"):
                await box.start(["true"], {}, {"/workspace/a": ""})
            return [*outputs, (await box.run("echo $B")).output.text]

    assert asyncio.run(main()) == ["bash: line 1: exec: absent: not found\n", "12aown\n", "b\n"]


def test_only_the_time_between_model_requests_is_charged(observe):
    *_, last = observe(
        "for _ in 1 2; do sleep 0.3; ask; done; echo on; sleep 600", 2, delay=0.3, limits={"seconds": 0.55}
    )
    assert (last.ended, last.output.text, last.limits_hit) == ("timeout", "on\n", ("time",))


def test_waiting_for_a_busy_harness_is_not_charged(toolbox):
    async def main():
        async with open_program_sandbox(toolbox, Workspace(), Limits(seconds=0.3), (), None) as box:
            await box.start(["bash", "-c", ASK + "ask"], {}, {})
            time.sleep(0.7)
            async with model_request(box):
                pass
            await box.ended()
            return await box.finish()

    assert asyncio.run(main()).exit_code == 0


def test_an_observation_that_nobody_waited_for_is_not_lost(toolbox):
    async def main():
        async with open_program_sandbox(toolbox, Workspace(), Limits(), (), None) as box:
            await box.start(["bash", "-c", ASK + "touch a; ask"], {}, {})
            box.relay_socket.setblocking(False)
            with (await asyncio.get_running_loop().sock_accept(box.relay_socket))[0]:
                with pytest.raises(TimeoutError):
                    async with asyncio.timeout(0), box.at_model_request():
                        pass
                return await box.finish()

    last = asyncio.run(main())
    assert (last.ended, last.exit_code, list(last.changes.written)) == ("stopped", None, ["/workspace/a"])


def test_a_snapshot_is_of_one_moment_though_the_program_keeps_working(observe):
    rename = "import os\nwhile True: os.rename('a', 'z'); os.rename('z', 'a')"
    *seen, _ = observe(f'python -c "{rename}" & while ask; do /bin/true; done', 30, stop=True, files={"a": "text"})
    files = {"/workspace/a": b"text"}
    for ran in seen:
        files = ran.changes.applied_to(files)
        assert (ran.ended, list(files.values())) == ("running", [b"text"])


def test_a_snapshot_disturbs_no_job_and_wakes_none_that_was_stopped(observe):
    # posix_spawn uses vfork, and this child is blocked at the pipe before it can run its program.
    spawn = "import os; os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'p', 0, 0)])"
    script = (
        f'mkfifo p; python -c "{spawn}" & until ps -o s= $! | grep -q D; do :; done; sleep 600 & kill -STOP $!; '
        "set -m; (ask; ask); echo $?; ps -o s= $!; : >p; kill -KILL $!; wait 2>/dev/null"
    )
    last = observe(script, 2)[-1]
    assert (last.output.text.split()[:2], last.exit_code, last.limits_hit) == (["0", "T"], 0, ())


@pytest.mark.parametrize(("code", "end"), [(0, "283\n"), (1, "cause\n")])
def test_chatter_ends_nothing_and_a_failure_keeps_its_end(observe, code, end):
    (last,) = observe(f"seq 99999; echo cause; exit {code}", limits={"output_bytes": KIB})
    assert (last.exit_code, last.limits_hit, len(last.output.text)) == (code, (), KIB)
    assert last.output.text.startswith("1\n2\n")
    assert last.output.text.endswith(end)


def test_resident_memory_is_bounded_and_address_space_is_not(observe, monkeypatch):
    monkeypatch.setattr("studyseal.harness.sandbox.program.OWN_MEMORY_BYTES", 0)
    use = "import mmap, time; mmap.mmap(-1, 1 << 36, mmap.MAP_PRIVATE, 0); print('reserved'); "
    use += "kept = b'x' * (48 << 20); time.sleep(60)"
    (last,) = observe(f'python -c "{use}"', limits={"memory_bytes": 32 << 20})
    assert (last.output.text, last.limits_hit) == ("reserved\nKilled: out of memory\n", ("memory",))


@pytest.mark.parametrize("mode", [0o755, 0o700])
def test_the_programs_folder_is_read_only_and_does_not_show_where_it_lies(observe, tmp_path, mode):
    (tmp_path / "agent").write_text("#!/bin/sh\necho started")
    (tmp_path / "agent").chmod(mode)
    (last,) = observe("/opt/agent/agent; touch /opt/agent/new; cat /proc/self/mountinfo", folder=tmp_path)
    assert last.output.text.startswith("started\ntouch: cannot touch '/opt/agent/new': Read-only file system\n")
    assert tmp_path.name not in last.output.text


def test_a_snapshot_does_not_change_the_time_that_a_program_sees_for_a_file(observe):
    first, last = observe("touch a; stat -c %y a; ask; stat -c %y a", 1)
    assert first.output == last.output
    assert first.output.text.startswith("2025-01-06 09:01:")
