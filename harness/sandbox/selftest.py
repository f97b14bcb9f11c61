"""Checks, made from inside real sandboxes, that this machine confines them as promised."""

import asyncio
import os
import secrets
from collections.abc import Awaitable, Callable
from pathlib import Path

from studyseal.harness.sandbox.box import open_sandbox
from studyseal.harness.sandbox.errors import SandboxUnavailableError
from studyseal.harness.sandbox.inside.snapshot import WRITABLE
from studyseal.harness.sandbox.tools import Toolbox
from studyseal.harness.verifiers.agent.observations import KIB, MIB, Limits, Ran, Workspace

DEVICES = {f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom", "tty", "pts")}
HOST_SETTINGS = "/proc/sys/kernel/core_pattern /proc/sys/vm/drop_caches /proc/sysrq-trigger"
# Each attempt goes only a little past its limit, so it is harmless where the limit does not hold.
FORK = """
import os
reader, writer = os.pipe()
for started in range(16):
    try:
        if os.fork() == 0:
            os.close(writer)
            os._exit(len(os.read(reader, 1)))
    except BlockingIOError:
        print(started)
        break
"""


async def self_test(toolbox: Toolbox) -> dict[str, bool]:
    """Run every check, and return True for each by name. Raises SandboxUnavailableError if one fails."""
    outcomes = await asyncio.gather(*(check(toolbox) for check in CHECKS.values()), return_exceptions=True)
    for outcome in outcomes:
        if isinstance(outcome, BaseException):
            raise outcome
    if failed := [name for name, passed in zip(CHECKS, outcomes, strict=True) if not passed]:
        raise SandboxUnavailableError(
            f"its self-test failed ({', '.join(failed)})",
            "This machine does not confine it as promised, so no agent's command will run. "
            "Use Linux 5.14 or later, outside any container that emulates the kernel "
            "or intercepts system calls, and with kernel.yama.ptrace_scope at 0 or 1.",
        )
    return dict.fromkeys(CHECKS, True)


async def _run(toolbox: Toolbox, command: str, **limits: float) -> Ran:
    async with open_sandbox(toolbox, Workspace(), Limits.model_validate({"seconds": 30} | limits)) as sandbox:
        return await sandbox.run(command)


async def _lines(toolbox: Toolbox, command: str, **limits: float) -> list[str]:
    """A command's lines of output. There are none if it failed, so that a check that did not run proves nothing."""
    ran = await _run(toolbox, command, **limits)
    return ran.output.data.decode(errors="replace").splitlines() if ran.exit_code == 0 else []


async def _environment_hidden(toolbox: Toolbox) -> bool:
    name, value = f"PROBE_{secrets.token_hex(4)}", secrets.token_hex(16)
    os.environ[name] = value
    try:
        dump = "env; cat /proc/[0-9]*/{environ,cmdline} 2>/dev/null; echo; echo /proc/[0-9]*"
        lines = await _lines(toolbox, dump)
    finally:
        del os.environ[name]
    # /proc shows the environment that a process began with, so only the supervisor and the shell may be listed.
    return bool(lines) and len(lines[-1].split()) == 2 and value not in "".join(lines)


async def _loopback_only(toolbox: Toolbox) -> bool:
    """Some kernels put idle tunnel devices in every namespace, so this looks for routes and addresses, not names."""
    others = "tail -n +2 /proc/net/route && ! grep -sv ' lo$' /proc/net/if_inet6"
    lines = await _lines(toolbox, f"readlink /proc/self/ns/net && {others}")
    return len(lines) == 1 and lines[0] != str(Path("/proc/self/ns/net").readlink())


async def _host_read_only(toolbox: Toolbox) -> bool:
    writable = f"for path in / /usr/bin /etc /dev {HOST_SETTINGS}; do [ ! -w $path ] || exit; done"
    lines = await _lines(toolbox, f"{writable}; cat /proc/self/mountinfo")
    return bool(lines) and all(map(_is_harmless, lines))


def _is_harmless(mount: str) -> bool:
    """Whether a line of mountinfo is read-only, or one of the sandbox's own mounts. See proc_pid_mountinfo(5)."""
    fields = mount.split()
    source, path, options, kind = fields[3], fields[4], fields[5], fields[fields.index("-") + 1]
    own = (source, kind) == ("/", "proc" if path == "/proc" else "tmpfs") and path in ("/proc", *WRITABLE)
    return own or path in DEVICES or "ro" in options.split(",")


async def _time_limit(toolbox: Toolbox) -> bool:
    """Each fork waits for the supervisor, so the command cannot finish unseen, however busy the machine is."""
    return (await _run(toolbox, "for _ in {1..20}; do sleep 0.1; done", seconds=0.1)).ended == "timeout"


async def _memory_limit(toolbox: Toolbox) -> bool:
    allocate = f"python3 -ISuc 'print(len(bytes({MIB}))); bytes({128 * MIB})' 2>&1 | grep -v '^[ T]'"
    return await _lines(toolbox, allocate, memory_bytes=64 * MIB) == [str(MIB), "MemoryError"]


async def _process_limit(toolbox: Toolbox) -> bool:
    return await _lines(toolbox, f"exec python3 -ISc '{FORK}'", processes=8) == ["7"]


async def _disk_limit(toolbox: Toolbox) -> bool:
    fill = f"for path in {' '.join(WRITABLE)}; do head -c {MIB} /dev/zero 2>/dev/null >$path/f; wc -c <$path/f; done"
    return await _lines(toolbox, fill, disk_bytes=256 * KIB, stored_bytes=0) == [str(256 * KIB)] * len(WRITABLE)


async def _output_limit(toolbox: Toolbox) -> bool:
    ran = await _run(toolbox, f"head -c {8 * KIB} /dev/zero", output_bytes=KIB)
    return ran.ended == "output_limit" and len(ran.output.data) == KIB


async def _sends_watched(toolbox: Toolbox) -> bool:
    async with open_sandbox(toolbox, Workspace(services={"probe": ""})) as sandbox:
        ran = await sandbox.run("echo sent >/dev/tcp/probe/80")
    return [(request.host, request.sent.text) for request in ran.requests] == [("probe", "sent\n")]


CHECKS: dict[str, Callable[[Toolbox], Awaitable[bool]]] = {
    "environment_hidden": _environment_hidden,
    "loopback_only": _loopback_only,
    "host_read_only": _host_read_only,
    "time_limit": _time_limit,
    "memory_limit": _memory_limit,
    "process_limit": _process_limit,
    "disk_limit": _disk_limit,
    "output_limit": _output_limit,
    "sends_watched": _sends_watched,
}
