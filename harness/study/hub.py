"""Data sets on the Hugging Face Hub, always read at one exact commit."""

import functools
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import httpx2
import huggingface_hub
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from studyseal.adapters.files import NOT_PREPARED, hub_cache, is_offline
from studyseal.harness.errors import InputError, RunStoppedError

_ADDRESS = re.compile(r"hf://datasets/([\w.-]+/[\w.-]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*?))?/*")


@dataclass(frozen=True)
class Address:
    """hf://datasets/OWNER/NAME[@REVISION][/PATH], in its parts."""

    repository: str
    revision: str | None = None
    path: str = ""

    @classmethod
    def parse(cls, text: str) -> "Address":
        match = _ADDRESS.fullmatch(text)
        if match is None or {"..", "."} & set((match[3] or "").split("/")) or (match[3] or "").startswith("/"):
            raise InputError(f"{text}: write hf://datasets/OWNER/NAME, and then @COMMIT and /FOLDER if you need them.")
        return cls(match[1], match[2] and unquote(match[2]), match[3] or "")

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"hf://datasets/{self.repository}{revision}/{self.path}".rstrip("/")


@contextmanager
def explained(address: Address) -> Iterator[huggingface_hub.HfApi]:
    """The Hub's client, with its errors turned into messages about `address`."""
    try:
        with disable_progress_bars():
            yield huggingface_hub.HfApi()
    except errors.RepositoryNotFoundError as error:
        raise InputError(f"{address} does not exist, or is private. For a private one, run `hf auth login`.") from error
    except (errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise InputError(f"{address}: the Hub has no such revision or name.") from error
    except (
        httpx2.HTTPError,
        errors.HfHubHTTPError,
        errors.OfflineModeIsEnabled,
        errors.EntryNotFoundError,
        errors.IncompleteSnapshotError,
    ) as error:
        if is_offline():
            raise InputError(f"{address}: {NOT_PREPARED}") from error
        raise RunStoppedError(f"{address}: the Hub failed: {' '.join(str(error).split())[:400]}") from error


def pinned(address: Address) -> Address:
    """The address with the commit that its revision now means."""
    if is_offline():
        raise InputError(f"{address} is not pinned to a commit. Add @COMMIT after the data set's name.")
    with explained(address) as api:
        return replace(address, revision=api.dataset_info(address.repository, revision=address.revision).sha)


def matching_files(address: Address, most_bytes: int) -> list[Path]:
    """The files that a pinned address's path matches as a glob, in order of name."""
    pattern = address.path
    fetch = functools.partial(
        huggingface_hub.snapshot_download,
        address.repository,
        repo_type="dataset",
        revision=address.revision,
        cache_dir=hub_cache(),
        allow_patterns=[pattern],
    )
    with explained(address):
        listed: Any = [] if is_offline() else fetch(dry_run=True)
        if sum(file.file_size for file in listed) > most_bytes:
            raise InputError(f"{address} has over {most_bytes // 2**20:,} MiB, which is the limit. Name fewer files.")
        folder = Path(fetch(local_files_only=is_offline()))
    found = [path for path in sorted(folder.rglob("*")) if fnmatchcase(path.relative_to(folder).as_posix(), pattern)]
    if not found:
        raise InputError(f"{address}: {NOT_PREPARED if is_offline() else 'No file matches. Check the path.'}")
    return found


def files_at(address: Address) -> dict[str, Path]:
    """The files under a pinned address, by their path in the data set. They lie in the Hub's cache."""
    # An attachment is checked against the run that holds it.
    inside = f"/{address.path}".partition("/attachments/")[0].strip("/")
    with explained(address) as api:
        listed = api.list_repo_files(address.repository, repo_type="dataset", revision=address.revision)
        names = [name for name in listed if not inside or name == inside or name.startswith(f"{inside}/")]
        if strange := [name for name in names if name.startswith("/") or ".." in name.split("/")]:
            raise InputError(f"{address} holds the path {strange[0]!r}, which leads out of it.")
        return {
            name: Path(api.hf_hub_download(address.repository, name, repo_type="dataset", revision=address.revision))
            for name in names
        }


@contextmanager
def laid_out(files: dict[str, Path]) -> Iterator[Path]:
    """A temporary folder with plain copies of the files, since the cache holds links."""
    with tempfile.TemporaryDirectory() as scratch:
        for name, source in files.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, Path(scratch, name))
        yield Path(scratch)
