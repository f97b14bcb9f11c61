"""Programs from conda-forge, installed into the user's cache without root.

A lock file names each package's file and SHA-256, so an install needs no solver and gives every machine the same bytes.
To rewrite one for the current platform: python -m studyseal.adapters.engine.conda NAME SPEC...
"""

import asyncio
import hashlib
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import rattler
from filelock import FileLock

from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.files import NOT_PREPARED, cache_folder, is_offline

CHANNEL = rattler.Channel("conda-forge")
LISTING = "studyseal-packages.txt"
ADVICE = "Check the network and the free space, or name your own build with `executable`."


def lock_file(name: str) -> Path:
    return Path(__file__).with_name(f"{name}.{rattler.Subdir.current()}.lock")


def prefix_of(name: str, specs: Sequence[str]) -> Path:
    """The folder that `name` is installed into, which changes with its pins."""
    lock = lock_file(name)
    pin = lock.read_bytes() if lock.exists() else " ".join(specs).encode()
    return cache_folder() / "programs" / f"{name}-{hashlib.sha256(pin).hexdigest()[:12]}"


def installed(prefix: Path) -> list[str]:
    """The packages of a finished install. The listing is written last, so an interrupted one has none."""
    listing = prefix / LISTING
    return listing.read_text().splitlines() if listing.exists() else []


async def install(
    name: str, specs: Sequence[str], say: Callable[[str], None], *, seen_at: str | None = None, advice: str = ADVICE
) -> Path:
    """Return the prefix that holds `name`. On a platform with no lock file, `specs` are solved instead.

    Packages have their prefix written into them. `seen_at` is the path to write, if they will be mounted elsewhere.
    """
    prefix = prefix_of(name, specs)
    if installed(prefix):
        return prefix
    if is_offline():
        raise ModelError(f"{name}: {NOT_PREPARED}")
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not installed(prefix):
            say(f"Installing {name} from conda-forge")
            shutil.rmtree(prefix, ignore_errors=True)
            lock = lock_file(name)
            try:
                records = list(map(_record, lock.read_text().splitlines())) if lock.exists() else await _solve(specs)
                packages = cache_folder() / "packages"
                await rattler.install(records, prefix, packages, show_progress=False, alternative_target_prefix=seen_at)
            except Exception as error:  # rattler's exceptions share no base class
                raise EngineError(f"{name} could not be installed from conda-forge: {error}\n{advice}") from error
            (prefix / f"{LISTING}.part").write_text(_listing(records))
            (prefix / f"{LISTING}.part").replace(prefix / LISTING)
    return prefix


async def _solve(specs: Sequence[str]) -> list[rattler.RepoDataRecord]:
    return await rattler.solve([CHANNEL], specs, virtual_packages=rattler.VirtualPackage.detect())


def _listing(records: Sequence[rattler.RepoDataRecord]) -> str:
    return "".join(sorted(f"{r.subdir}/{r.file_name} {(r.sha256 or b'').hex()}\n" for r in records))


def _record(line: str) -> rattler.RepoDataRecord:
    """The package on one line of a lock file."""
    path, digest = line.split()
    subdir, file_name = path.split("/")
    name, version, build = file_name.removesuffix(".conda").removesuffix(".tar.bz2").rsplit("-", 2)
    package = rattler.PackageRecord(name, version, rattler.BuildString(build), 0, subdir, sha256=bytes.fromhex(digest))
    return rattler.RepoDataRecord(package, file_name, CHANNEL.base_url + path, CHANNEL.base_url)


if __name__ == "__main__":
    lock_file(sys.argv[1]).write_text(_listing(asyncio.run(_solve(sys.argv[2:]))))
