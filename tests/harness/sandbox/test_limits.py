"""A command's limits are its own, whatever else runs, and reaching one is observed."""

import asyncio
import os
import resource
import signal
import time

import pytest

from studyseal.harness.sandbox import launch
from studyseal.harness.sandbox.box import open_sandbox
from studyseal.harness.sandbox.errors import SandboxUnavailableError
from studyseal.harness.verifiers.agent.observations import KIB, MIB, Bytes, Changes, Limits, Ran, Workspace
from tests.harness.sandbox.test_lifetime import descendants

THREADS = "import threading, time; [threading.Thread(target=time.sleep, args=[9], daemon=1).start() for _ in range(9)]"
UNWAITED_CHILDREN = """
import os, signal, time
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
while True:
    reader, writer = os.pipe()
    if os.fork() == 0:
        while time.process_time() < 0.2: pass
        os._exit(0)
    os.close(writer)
    os.read(reader, 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "sleep 1000",
        "while :; do :; done",
        "while :; do /bin/true; done",
        "while :; do echo; sleep 0.01; done",
        "kill -STOP $$",
        "mkfifo pipe; cat pipe",
        "python -c 'import threading; threading.Thread(target=lambda: any(iter(int, 1))).start()'",
        f"python -c '{UNWAITED_CHILDREN}'",
        "bomb() { bomb | bomb & }; bomb 2>/dev/null",
        "{ printf 'PUT / HTTP/1.1\\nTransfer-Encoding: chunked\\n\\n'; yes $'1\\nx\\r'; } >/dev/tcp/localhost/8080",
    ],
    ids=["sleep", "loop", "programs", "naps", "stopped", "blocked", "thread", "unwaited", "fork bomb", "busy sink"],
)
def test_a_command_that_would_never_end_runs_out_of_time(shell, command):
    assert "time" in shell({"seconds": 0.3})(command).limits_hit


def test_time_spent_waiting_for_the_supervisor_is_not_the_commands(toolbox):
    async def main():
        before = descendants(os.getpid())
        async with open_sandbox(toolbox, Workspace(), Limits(seconds=0.5)) as sandbox:
            _, supervisor = (pid for pid in descendants(os.getpid()) if pid not in before)
            running = asyncio.create_task(sandbox.run("for _ in {1..40}; do /bin/true; done"))
            while not descendants(supervisor) and not running.done():
                await asyncio.sleep(0)
            os.kill(supervisor, signal.SIGSTOP)
            await asyncio.sleep(1)
            os.kill(supervisor, signal.SIGCONT)
            return await running

    ran = asyncio.run(main())
    assert (ran.exit_code, ran.limits_hit) == (0, ())


@pytest.mark.slow
def test_the_harness_waits_for_a_long_command_even_after_a_stall_of_its_own(toolbox, monkeypatch):
    async def main():
        async with open_sandbox(toolbox, Workspace()) as sandbox:
            monkeypatch.setattr(launch, "SILENT_SECONDS", 3)
            asyncio.get_running_loop().call_later(0.01, time.sleep, 3.1)
            return await sandbox.run("sleep 3.5")

    assert asyncio.run(main()).exit_code == 0


def test_a_supervisor_that_stays_silent_is_given_up(shell, monkeypatch):
    before = descendants(os.getpid())
    run = shell()
    _, supervisor = (pid for pid in descendants(os.getpid()) if pid not in before)
    monkeypatch.setattr(launch, "SILENT_SECONDS", 1)
    os.kill(supervisor, signal.SIGSTOP)
    ended = run("true").ended
    os.kill(supervisor, signal.SIGCONT)
    assert ended == "sandbox_died"


@pytest.mark.parametrize(
    ("limits", "command", "hit"),
    [
        ({"output_bytes": KIB}, "yes", "output"),
        ({}, "python -c 'bytearray(1 << 30)' 2>/dev/null; true", "memory"),
        ({"memory_bytes": 64 * MIB}, "python -c 'list(map(str, range(9 ** 9)))' 2>/dev/null; true", "memory"),
        ({"processes": 4}, f"python -c '{THREADS}' 2>/dev/null; true", "processes"),
        ({"disk_bytes": MIB}, "head -c 2M /dev/zero >/tmp/big 2>&1; rm /tmp/big", "disk"),
        ({"files": 100}, "touch {1..200}; sleep 60", "files"),
    ],
)
def test_a_limit_is_observed_even_if_the_command_hides_the_error(shell, limits, command, hit):
    run = shell(limits)
    assert run(command).limits_hit == (hit,)
    assert run("true").limits_hit == ()


def test_work_within_the_limits_and_talk_of_them_leave_no_mark(shell):
    run = shell({"processes": 8, "disk_bytes": MIB}, setup="head -c 1M /dev/zero >/tmp/full")
    ran = run(
        "for _ in {1..20}; do seq 9 | sort | tail -1; done; python -c 'bytes(200 << 20)'; "
        "echo MemoryError: No space left on device; exit 137"
    )
    assert (ran.limits_hit, "limits" in ran.model_dump()) == ((), False)


@pytest.mark.parametrize(
    ("ended", "exit_code", "output", "hit"),
    [
        ("timeout", None, "", ("time",)),
        ("output_limit", None, "y\n", ("output",)),
        ("exit", 137, "so far\nKilled: out of memory\n", ("memory",)),
        ("exit", 137, "Killed: too many files\n", ("files",)),
        ("exit", 0, "Killed: too many files\n", ()),
    ],
)
def test_a_format_1_receipt_shows_the_limits_that_ended_a_command(ended, exit_code, output, hit):
    ran = Ran(output=Bytes(text=output), ended=ended, exit_code=exit_code, requests=(), changes=Changes())
    assert ran.limits_hit == hit


@pytest.fixture
def process_limit():
    """The tests' own user may be past the limit that is set, so it is only what the harness reads."""
    real = resource.getrlimit
    with pytest.MonkeyPatch.context() as patch:
        yield lambda most: patch.setattr(
            resource, "getrlimit", lambda kind: (most, most) if kind == resource.RLIMIT_NPROC else real(kind)
        )


def test_commands_take_turns_where_the_users_process_limit_holds_only_one(toolbox, process_limit):
    async def episode():
        async with open_sandbox(toolbox, Workspace()) as sandbox:
            return (await sandbox.run("cat /proc/uptime; sleep 0.2; cat /proc/uptime")).output.text.split()[::2]

    async def main():
        return await asyncio.gather(episode(), episode())

    process_limit(200)
    first, second = sorted([float(uptime) for uptime in each] for each in asyncio.run(main()))
    assert first[1] <= second[0]


def test_a_process_limit_too_low_for_one_command_is_refused(shell, process_limit):
    process_limit(100)
    with pytest.raises(SandboxUnavailableError, match="`ulimit -u` is 100"):
        shell()
