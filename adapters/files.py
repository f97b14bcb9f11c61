"""JOINED:
The digest of a file, for weights, programs and evidence alike.

Where engines, models and data are kept between runs, and whether more may be fetched.

Both are in the environment, so that an engine which is launched follows them too.
"""

import hashlib
import os
from pathlib import Path

import platformdirs


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


NOT_PREPARED = "It is not in the cache, and this run is offline. Run `studyseal prepare` with the same cache first."


def cache_folder() -> Path:
    return Path(os.environ.get("STUDYSEAL_CACHE") or platformdirs.user_cache_path("studyseal")).absolute()


def hub_cache() -> Path | None:
    """A cache that the user placed holds everything. Otherwise Hugging Face's own is shared."""
    return cache_folder() / "huggingface" if os.environ.get("STUDYSEAL_CACHE") else None


def is_offline() -> bool:
    return os.environ.get("STUDYSEAL_OFFLINE") == "1"


def configure(folder: Path | None, *, offline: bool) -> None:
    if folder:
        os.environ["STUDYSEAL_CACHE"] = str(folder.expanduser().absolute())
    if offline:
        os.environ.update(STUDYSEAL_OFFLINE="1", HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
