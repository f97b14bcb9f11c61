"""Installs agent programs into the cache from their makers' packages on npm and PyPI, by version and hash.

The registries' own clients fetch the packages, so the user's mirror, proxy and credentials apply. Packages are only
unpacked: none of their code runs outside the sandbox. docs/agent-programs.md says how to change a lock file.
"""

import asyncio
import base64
import hashlib
import inspect
import os
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from filelock import FileLock

from studyseal.adapters import engine
from studyseal.adapters.contract import Say
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.files import NOT_PREPARED, cache_folder, is_offline
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.plugins.agent import PROGRAM_FOLDER, AgentProgram

ADVICE = "Check the network and the free space, then run again."
NODE = ("node", ("nodejs 22.*",))


class Packaged(AgentProgram):
    """A program whose packages are pinned in the file NAME.linux-64.lock beside this one."""

    name: str

    @property
    def lock(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.linux-64.lock")

    def sha256(self) -> str:
        return sha256(self.lock.read_bytes())

    async def install(self, say: Say) -> Path:
        folder = cache_folder() / "agents" / f"{self.name}-{self.version}-{self.sha256()[:12]}"
        if folder.is_dir():
            return folder
        if (sys.platform, platform.machine()) != ("linux", "x86_64"):
            raise ModelError(
                f"The agent `{self.name}` is pinned only for Linux on x86-64, and this is {platform.system()} on "
                f"{platform.machine()}. Use such a machine, or give your own copy as `agent: {{command: [...]}}`."
            )
        if is_offline():
            raise ModelError(f"The agent `{self.name}`: {NOT_PREPARED}")

        def fill(part: Path) -> None:
            say(f"Installing the agent {self.name} {self.version}")
            self.unpack(part, say)

        try:
            # It waits on a file lock, which on this loop would stop the task that holds it.
            await asyncio.to_thread(build_once, folder, fill)
        except (OSError, tarfile.TarError) as error:
            raise EngineError(f"The agent `{self.name}` could not be installed: {error}\n{ADVICE}") from error
        return folder

    def unpack(self, folder: Path, say: Say) -> None:
        """Puts the program's files into an empty folder. Raises OSError if it cannot."""
        raise NotImplementedError


class FromNpm(Packaged):
    """Each line of its lock file is a package with its integrity hash. The first is the program itself."""

    def unpack(self, folder: Path, say: Say) -> None:
        for number, line in enumerate(self.lock.read_text().splitlines()):
            package, integrity = line.split()
            target = folder / "node_modules" / package.rpartition("@")[0] if number else folder
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                _run(*_npm(say), "pack", package, "--ignore-scripts", f"--cache={scratch}/cache", cwd=Path(scratch))
                for archive in Path(scratch).glob("*.tgz"):
                    _unpack_checked(archive, integrity, Path(scratch))
                shutil.copytree(Path(scratch, "package"), target, copy_function=shutil.move, dirs_exist_ok=True)


class NeedsNode(FromNpm):
    """A JavaScript program. Node comes from conda-forge, and is put beside it as node/bin/node."""

    def sha256(self) -> str:
        # Importing `conda` is slow, and a plan needs only its lock file.
        node = Path(inspect.getfile(engine)).with_name("node.linux-64.lock")
        return sha256(self.lock.read_bytes() + node.read_bytes())

    def unpack(self, folder: Path, say: Say) -> None:
        super().unpack(folder, say)
        prefix = _node(say)
        for path in (prefix / "bin/node", *prefix.glob("lib/*.so*")):
            target = folder / "node" / path.relative_to(prefix)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target, follow_symlinks=False)


class FromPypi(Packaged):
    """Its lock file is a requirements file, with the one wheel of each package that fits the sandbox's Python.

    Files whose paths match `not_imported` are installed but not compiled, which saves time.
    """

    not_imported: str

    def unpack(self, folder: Path, say: Say) -> None:
        from studyseal.adapters.engine import conda
        from studyseal.harness.sandbox import tools

        # The sandbox's Python does the work, since wheels and bytecode differ between versions.
        asyncio.run(tools.install(say))
        prefix = conda.prefix_of(tools.PACKAGE, tools.SPECS)
        python = (prefix / "bin/python3", "-I", "-B")
        pip = next(prefix.glob("lib/python3.*/ensurepip/_bundled/pip-*.whl")) / "pip"
        wheels = ("--no-deps", "--require-hashes", "--only-binary=:all:", "--requirement", self.lock)
        settings = {"PIP_REQUIRE_VIRTUALENV": "0", "PIP_USER": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        _run(*python, pip, "install", *wheels, "--no-compile", "--target", folder, cwd=folder, env=settings)
        # pip's scripts name this machine's Python.
        shutil.rmtree(folder / "bin", ignore_errors=True)
        # The mount is read-only, so without bytecode every start would compile thousands of files.
        compiling = ("-m", "compileall", "-q", "-j0", "--invalidation-mode=unchecked-hash", "-d", PROGRAM_FOLDER)
        _run(*python, *compiling, "-x", self.not_imported, folder, cwd=folder)


def build_once(folder: Path, fill: Callable[[Path], None]) -> None:
    """Has `fill` make the contents of `folder`, unless it is there. It appears whole or not at all."""
    if folder.is_dir():
        return
    # Others may read the folder itself, since root starts the sandbox as another user. Its parent keeps them out.
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(f"{folder}.lock"):
        if folder.is_dir():
            return
        part = Path(f"{folder}.part")
        shutil.rmtree(part, ignore_errors=True)
        part.mkdir()
        try:
            fill(part)
            for path in (part, *part.rglob("*")):
                if not path.is_symlink():
                    path.chmod(0o755 if path.stat().st_mode & 0o100 else 0o644)
            part.rename(folder)
        finally:
            shutil.rmtree(part, ignore_errors=True)


def _node(say: Say) -> Path:
    from studyseal.adapters.engine import conda

    return asyncio.run(conda.install(*NODE, say, advice=ADVICE))


def _npm(say: Say) -> tuple[str | Path, ...]:
    """The command for the user's npm, or else for conda-forge's."""
    if own := shutil.which("npm"):
        return (own,)
    prefix = _node(say)
    return prefix / "bin/node", prefix / "lib/node_modules/npm/bin/npm-cli.js"


def _unpack_checked(archive: Path, integrity: str, folder: Path) -> None:
    with archive.open("rb") as file:
        found = f"sha512-{base64.b64encode(hashlib.file_digest(file, 'sha512').digest()).decode()}"
    if found != integrity:
        raise OSError(f"the registry's {archive.name} has the hash {found}, and the pinned one is {integrity}.")
    with tarfile.open(archive, "r|gz") as tar:
        # The archive is the pinned one. The filter is only missing before Python 3.11.4.
        tar.extraction_filter = getattr(tarfile, "data_filter", None)
        tar.extractall(folder)


def _run(*command: str | Path, cwd: Path, env: Mapping[str, str] | None = None) -> None:
    ran = subprocess.run(
        command, cwd=cwd, env={**os.environ, **(env or {})}, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    if ran.returncode:
        raise OSError((ran.stderr or ran.stdout).decode(errors="replace").strip()[-1500:])
