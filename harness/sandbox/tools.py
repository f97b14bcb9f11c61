"""The programs that a sandbox holds, installed on first use, and a bubblewrap that starts on this machine."""

import asyncio
import platform
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE

from studyseal.adapters.engine import conda
from studyseal.adapters.errors import EngineError
from studyseal.harness.sandbox import rootfs, seccomp
from studyseal.harness.sandbox.errors import SandboxUnavailableError, refused
from studyseal.harness.sandbox.launch import Launcher, compile_supervisor

PACKAGE = "sandbox"
_ARCH = "aarch64" if platform.machine() == "aarch64" else "64"
SPECS = (
    *("bubblewrap", "bash", "coreutils", "findutils", "grep", "sed", "gawk", "tar", "gzip", "sqlite >=3.45"),
    # Later builds load OpenSSL at every start, which doubles the time of a short command.
    "git 2.51.*",
    *("curl", "python 3.12.*", "util-linux", "diffutils", "rsync", "make", "which"),
    *("jq", "ripgrep", "procps-ng", "less", "file", "patch"),
    # It builds inside/devbox.c, and is not in the sandbox. Later versions are twice the download.
    f"gcc_impl_linux-{_ARCH} 12.*",
    # Before 2.32 the C library cannot set a mode without following links, and `cp -r` of a read-only folder fails.
    f"sysroot_linux-{_ARCH} 2.34.*",
)
# Not PATH: AppArmor's profile goes by path, and a folder on root's PATH may be closed to the user who launches.
SYSTEM_FOLDERS = "/usr/bin:/bin:/usr/local/bin"


@dataclass(frozen=True)
class Toolbox:
    """All that is needed to open sandboxes. `supervisor` is the compiled program that runs in each."""

    launcher: Launcher
    supervisor: bytes = field(repr=False)
    packages: tuple[str, ...] = field(repr=False)
    bwrap_version: str

    def describe(self) -> dict[str, str | list[str]]:
        return {"bwrap": self.bwrap_version, "packages": list(self.packages)}


_toolboxes: dict[Path, Toolbox] = {}


async def toolbox(say: Callable[[str], None]) -> Toolbox:
    """This machine's toolbox, made once for each process. Raises SandboxUnavailableError if there can be none."""
    _refuse_other_systems()
    prefix = conda.prefix_of(PACKAGE, SPECS)
    if prefix not in _toolboxes:
        await install(say)
        try:
            _toolboxes[prefix] = await _first_that_starts(prefix, await rootfs.mount_root(prefix))
        except OSError as error:
            raise SandboxUnavailableError(
                "its tools cannot run here",
                f"{error}\nThey need glibc 2.28 or later, and a STUDYSEAL_CACHE from which programs may be run.",
            ) from error
    return _toolboxes[prefix]


async def install(say: Callable[[str], None]) -> None:
    _refuse_other_systems()
    if not is_installed():
        # The installer waits on a file lock, which on this loop would stop the task that holds it.
        await asyncio.to_thread(_install, say)


def is_installed() -> bool:
    prefix = conda.prefix_of(PACKAGE, SPECS)
    return bool(conda.installed(prefix)) and rootfs.is_built(prefix)


def _refuse_other_systems() -> None:
    if sys.platform != "linux" or platform.machine() not in seccomp.MACHINES:
        raise SandboxUnavailableError(
            "it needs Linux on x86-64 or AArch64", "On macOS or Windows, run these episodes in a Linux virtual machine."
        )


def _install(say: Callable[[str], None]) -> None:
    advice = "Check the network and the free space, then run again."
    try:
        rootfs.build(asyncio.run(conda.install(PACKAGE, SPECS, say, seen_at="/usr", advice=advice)))
    except (EngineError, OSError) as error:
        said = str(error) if isinstance(error, EngineError) else f"{error}\n{advice}"
        raise SandboxUnavailableError("its tools could not be installed", said) from error


async def _first_that_starts(prefix: Path, namespace: rootfs.MountNamespace) -> Toolbox:
    """A toolbox with the system's bubblewrap if that starts, and otherwise with conda-forge's.

    The system's gets security fixes and is allowed by AppArmor, but one before 0.8 lacks some flags.
    """
    failure = refused("")
    system = shutil.which("bwrap", path=SYSTEM_FOLDERS)
    for bwrap in (*([Path(system)] if system else []), namespace.prefix / "bin/bwrap"):
        launcher = Launcher(namespace, bwrap)
        try:
            supervisor = await compile_supervisor(launcher)
            return Toolbox(launcher, supervisor, tuple(conda.installed(prefix)), await _version(launcher))
        except SandboxUnavailableError as error:
            failure = error
    raise failure


async def _version(launcher: Launcher) -> str:
    command = (*launcher.namespace.enter, str(launcher.bwrap), "--version")
    process = await asyncio.create_subprocess_exec(
        *command, env={}, stdin=DEVNULL, stdout=PIPE, pass_fds=launcher.namespace.descriptors
    )
    return (await process.communicate())[0].decode().removeprefix("bubblewrap").strip()
