"""Puts an agent program's files into the cache."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock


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
