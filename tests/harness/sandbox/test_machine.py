"""The self-test, and what happens on machines and under users that differ from this one."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from studyseal.adapters.engine import conda
from studyseal.harness.sandbox import box, errors, launch, selftest, tools
from studyseal.harness.sandbox.errors import SandboxUnavailableError
from studyseal.harness.sandbox.selftest import self_test
from studyseal.harness.verifiers.agent.observations import Limits

PREFIX = conda.prefix_of(tools.PACKAGE, tools.SPECS)
SHARED_NETWORK = """
import asyncio
from studyseal.harness.sandbox import launch, selftest, tools
launch.ISOLATION += ("--share-net",)
selftest.CHECKS = {"loopback_only": selftest.CHECKS["loopback_only"]}
asyncio.run(selftest.self_test(asyncio.run(tools.toolbox(print))))
"""
# Python may be in root's home, so everything is loaded before the uid changes.
UNPRIVILEGED = """
import asyncio, concurrent.futures.thread, ctypes, json, os, pathlib, sys
from studyseal.harness.sandbox import box, program
from studyseal.harness.verifiers.agent import observations
from studyseal.harness.sandbox import launch
from studyseal.harness.sandbox import selftest
from studyseal.harness.sandbox import rootfs
from studyseal.harness.sandbox import tools
launch.files = lambda package: pathlib.Path(os.environ["STUDYSEAL_CACHE"], "inside")
if sys.argv[1] == "direct":
    rootfs.SCRIPT = "false"
os.setgroups([]); os.setgid(54321); os.setuid(54321)
ctypes.CDLL(None).prctl(4, 1, 0, 0, 0)

async def main():
    toolbox = await tools.toolbox(print)
    async with box.open_sandbox(toolbox, observations.Workspace()) as sandbox:
        ran = await sandbox.run("mkdir d; id -un >d/f; chmod 000 d/f d; cat /proc/self/mountinfo")
    folder = pathlib.Path(os.environ["STUDYSEAL_CACHE"], "inside")
    async with program.open_program_sandbox(toolbox, observations.Workspace(), box.DEFAULT_LIMITS, (), folder) as agent:
        mounts = await agent.run("test -r /opt/agent/sink.py && cat /proc/self/mountinfo")
    hidden = "sandbox-" not in ran.output.text and "/opt/agent" in mounts.output.text
    hidden &= "/inside" not in mounts.output.text
    print(json.dumps([await selftest.self_test(toolbox), hidden, ran.changes.written["/workspace/d/f"].text]))

asyncio.run(main())
"""


def failure(toolbox, monkeypatch, check):
    monkeypatch.setattr(selftest, "CHECKS", {check: selftest.CHECKS[check]})
    with pytest.raises(SandboxUnavailableError) as raised:
        asyncio.run(self_test(toolbox))
    return raised.value.reason


@pytest.fixture
def public_folder():
    """Unlike tmp_path, another user can reach it, and it is not under /tmp, which the launch covers."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


def test_the_self_test_passes_and_the_description_names_no_path(toolbox):
    assert list(asyncio.run(self_test(toolbox)).values()) == [True] * 9
    assert tools.is_installed()
    assert asyncio.run(tools.toolbox(pytest.fail)) is toolbox
    described = toolbox.describe()
    assert described["bwrap"].startswith("0.")
    assert all(line.startswith(("linux-", "noarch/")) for line in described["packages"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "limit"),
    [
        ("time_limit", "seconds"),
        ("memory_limit", "memory_bytes"),
        ("process_limit", "processes"),
        ("disk_limit", "disk_bytes"),
        ("output_limit", "output_bytes"),
    ],
)
def test_the_self_test_notices_a_limit_that_is_ignored(toolbox, monkeypatch, check, limit):
    def lax(toolbox, workspace, limits):
        return box.open_sandbox(toolbox, workspace, limits.model_copy(update={limit: getattr(Limits(), limit)}))

    monkeypatch.setattr(selftest, "open_sandbox", lax)
    assert failure(toolbox, monkeypatch, check) == f"its self-test failed ({check})"


def test_the_self_test_notices_a_variable_that_gets_in(toolbox, monkeypatch):
    def leaky(toolbox, workspace, limits):
        env = {name: value for name, value in os.environ.items() if name.startswith("PROBE_")}
        return box.open_sandbox(toolbox, workspace.model_copy(update={"env": env}), limits)

    monkeypatch.setattr(selftest, "open_sandbox", leaky)
    assert "environment_hidden" in failure(toolbox, monkeypatch, "environment_hidden")


def test_the_self_test_notices_a_writable_host_folder(toolbox, monkeypatch, public_folder):
    mounts = launch.mounts
    monkeypatch.setattr(launch, "mounts", lambda *given: [*mounts(*given), "--bind", str(public_folder), "/usr/share"])
    assert "host_read_only" in failure(toolbox, monkeypatch, "host_read_only")


def test_the_self_test_notices_a_shared_network(toolbox):
    """The network that is shared is an empty one, made for the test."""
    empty_network = [PREFIX / "bin/unshare", "--net", *(["--map-current-user"] if os.geteuid() else [])]
    if subprocess.run([*empty_network, PREFIX / "bin/true"], check=False).returncode:
        pytest.skip("only bubblewrap may make namespaces here")
    ended = subprocess.run([*empty_network, sys.executable, "-c", SHARED_NETWORK], capture_output=True, text=True)
    assert "its self-test failed (loopback_only)" in ended.stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run unprivileged")
@pytest.mark.parametrize("route", ["staged", "direct"])
def test_an_unprivileged_user_gets_the_same_sandbox(toolbox, public_folder, route):
    shutil.copytree(Path(box.__file__).with_name("inside"), public_folder / "inside")
    copy = public_folder / "programs" / PREFIX.name
    copy.mkdir(parents=True)
    private_mount = [PREFIX / "bin/unshare", "--mount", "sh", "-c", '"$1/bin/mount" --bind "$1" "$2"; shift 2; "$@"']
    command = [*private_mount, "sh", PREFIX, copy, sys.executable, "-c", UNPRIVILEGED, route]
    ended = subprocess.run(command, env={"STUDYSEAL_CACHE": str(public_folder)}, stdout=subprocess.PIPE, check=True)
    assert json.loads(ended.stdout) == [dict.fromkeys(selftest.CHECKS, True), True, "dev\n"]


@pytest.mark.parametrize(("script", "chosen"), [("echo Unknown option >&2; exit 1", False), ('exec {} "$@"', True)])
def test_the_systems_bubblewrap_is_used_if_it_starts(toolbox, monkeypatch, public_folder, script, chosen):
    system = public_folder / "bwrap"
    system.write_text(f"#!/bin/bash\n{script.format(toolbox.launcher.bwrap)}\n")
    system.chmod(0o755)
    monkeypatch.setattr(tools, "SYSTEM_FOLDERS", str(public_folder))
    monkeypatch.setattr(tools, "_toolboxes", {})
    if not chosen and toolbox.launcher.bwrap.is_relative_to("/usr"):
        pytest.skip("only the system's bubblewrap is known to start here")
    assert (asyncio.run(tools.toolbox(print)).launcher.bwrap == system) == chosen


@pytest.mark.parametrize(
    ("file", "value", "reason", "fix"),
    [
        ("user/max_user_namespaces", "0", "user namespaces are off", "sysctl user.max_user_namespaces="),
        (errors.APPARMOR_SWITCH, "1", "AppArmor restricts user namespaces", "apparmor_parser"),
        ("container", "", "the container does not allow namespaces", "seccomp=unconfined"),
    ],
)
def test_a_refused_launch_gives_its_cause_and_fix(monkeypatch, tmp_path, file, value, reason, fix):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text(value)
    monkeypatch.setattr(errors, "SETTINGS", tmp_path)
    monkeypatch.setattr(errors, "CONTAINER_MARKS", [tmp_path / "container"])
    error = errors.refused("bwrap: setting up uid map: Permission denied")
    assert error.reason == reason
    assert fix in str(error)


def test_macos_is_told_to_use_linux(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    with pytest.raises(SandboxUnavailableError, match="Linux virtual machine"):
        asyncio.run(tools.toolbox(pytest.fail))


def test_a_failed_install_has_a_reason_with_no_path(toolbox, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STUDYSEAL_CACHE", str(tmp_path / "file"))
    assert not tools.is_installed()
    with pytest.raises(SandboxUnavailableError, match="free space") as raised:
        asyncio.run(tools.toolbox(print))
    assert raised.value.reason == "its tools could not be installed"
