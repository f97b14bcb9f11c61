"""A model's files, from a local path or the Hugging Face Hub, with their digests.

For llama.cpp that is a GGUF file: one that the study names, one on the Hub, or one converted from safetensors. The
converter is imported where it is used, since numpy and gguf take half a second to load.
"""

import fnmatch
import glob
import hashlib
import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import httpx2
import huggingface_hub as hub
from filelock import FileLock
from huggingface_hub import errors
from huggingface_hub.utils.tqdm import disable_progress_bars

from studyseal.adapters.contract import Model, Say
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.files import NOT_PREPARED, cache_folder, hub_cache, is_offline, sha256_of
from studyseal.adapters.wire import Json

# A model's small files, and its weights.
SETTINGS = ("*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "*.py")
SAFETENSORS = ("*.safetensors",)
# The ending of one part of a split GGUF.
_PART = re.compile(r"-\d{5}-of-(\d{5})\.gguf$")


@dataclass(frozen=True)
class Files:
    """Some of a model's files. Those from the Hub lie in a `folder` that is named for their commit."""

    model: Model
    folder: Path
    paths: tuple[Path, ...]

    def describe(self) -> Json:
        return {
            "repository": None if self.model.path else repository_of(self.model),
            "commit": None if self.model.path else self.folder.name,
            "files": {path.name: sha256_of(path) for path in self.paths},
        }


def repository_of(model: Model) -> str:
    """OWNER/NAME, from that or from OWNER/NAME/FILE.gguf."""
    return "/".join(model.name.split("/")[:2])


def fetch(model: Model, patterns: Sequence[str]) -> Files:
    """The files at the top of the model's folder or repository that match `patterns`."""
    folder = model.path or _download(model, patterns, ignore=["*/*"])
    names = sorted(path.name for path in folder.iterdir() if path.is_file())
    paths = tuple(folder / name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in patterns))
    return Files(model, folder, paths)


def fetch_gguf(model: Model, name: str) -> Files:
    """One GGUF, or all the parts of a split one. `name` is its path in the repository or on this machine."""
    pattern = _PART.sub(r"-*-of-\1.gguf", glob.escape(Path(name).name if model.path else name))
    folder = Path(name).parent if model.path else _download(model, [pattern])
    return Files(model, folder, tuple(sorted(folder.glob(pattern))))


def list_ggufs(model: Model) -> list[str]:
    """The GGUF models in the folder or repository, a split one by its first part."""
    if model.path:
        names = [str(path) for path in model.path.iterdir()]
    elif is_offline():
        folder = _download(model, ["config.json"])
        names = [path.relative_to(folder).as_posix() for path in folder.rglob("*")]
    else:
        with _explained(model):
            names = hub.list_repo_files(repository_of(model), revision=model.revision)
    return sorted(name for name in names if name.endswith(".gguf") and (not _PART.search(name) or "-00001-of-" in name))


def has_file(model: Model, name: str) -> bool:
    """Whether the model has the file. Unless it is cached this asks the Hub, which refuses for a gated repository."""
    if model.path:
        return (model.path / name).exists()
    repository = repository_of(model)
    with _explained(model), suppress(errors.RemoteEntryNotFoundError):
        if not isinstance(hub.try_to_load_from_cache(repository, name, hub_cache(), model.revision), str):
            if is_offline():
                return (_download(model, [name]) / name).exists()
            hub.get_hf_file_metadata(hub.hf_hub_url(repository, name, revision=model.revision))
        return True
    return False


def _download(model: Model, patterns: Sequence[str], ignore: list[str] | None = None) -> Path:
    with _explained(model), nullcontext() if sys.stderr.isatty() else disable_progress_bars():
        return Path(
            hub.snapshot_download(
                repository_of(model),
                revision=model.revision,
                allow_patterns=list(patterns),
                ignore_patterns=ignore,
                cache_dir=hub_cache(),
                local_files_only=is_offline(),
            )
        )


@contextmanager
def _explained(model: Model) -> Iterator[None]:
    """Turns the Hub client's errors into messages."""
    repository = repository_of(model)
    try:
        yield
    except errors.GatedRepoError as error:
        raise ModelError(
            f"{repository} is gated, and your account has no access. Accept its terms at "
            f"https://huggingface.co/{repository}, then set HF_TOKEN or run `hf auth login`."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise ModelError(f"{repository} has no revision {model.revision}. Correct `revision`.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise ModelError(
            f"{model.name} is neither a path here nor a model on the Hugging Face Hub. "
            "Check the name; if the model is private, set HF_TOKEN."
        ) from error
    except (
        errors.HfHubHTTPError,
        errors.LocalEntryNotFoundError,
        errors.OfflineModeIsEnabled,
        errors.IncompleteSnapshotError,
        httpx2.HTTPError,
    ) as error:
        if is_offline():
            raise ModelError(f"{model.name}: {NOT_PREPARED}") from error
        raise EngineError(
            f"{repository} could not be fetched from the Hugging Face Hub: {str(error).strip().splitlines()[0]}\n"
            "Check the name and the network, or give the path of a local copy as `model`."
        ) from error


@dataclass(frozen=True)
class Gguf:
    """A GGUF file, with what the boot receipt says of it. `source` is the folder that it was converted from, if any."""

    path: Path
    asked: Json
    source: Path | None = None


def locate(model: Model) -> str | None:
    """The model's own GGUF, or None for a model to convert. Raises for one that is neither, before any big download."""
    name = _named_file(model) or _only_file(model)
    if name is None:
        return None
    if model.dtype:
        raise ModelError(f"{model.name}: a GGUF file has its own dtype. Remove `dtype`, or name another file.")
    if not model.path and not has_file(model, name):
        raise ModelError(f"{repository_of(model)} has no file {name}. Check the name and the revision.")
    return name


def obtain(model: Model, say: Say) -> Gguf:
    """The model as a GGUF file, which is fetched or converted if it is not in the cache."""
    name = locate(model)
    say(f"Fetching {model.name}")
    if name is not None:
        files = fetch_gguf(model, name)
        return Gguf(files.paths[0], {"weights": files.describe()})
    from studyseal.adapters import convert

    files = fetch(model, SETTINGS + SAFETENSORS)
    described = files.describe()
    recipe = {"converter": convert.VERSION, "dtype": model.dtype or "q8_0"}
    key = hashlib.sha256(json.dumps([described["files"], recipe, model.name]).encode()).hexdigest()[:16]
    path = cache_folder() / "models" / f"{key}.gguf"
    path.parent.mkdir(parents=True, exist_ok=True)
    # A prepared cache may be read-only.
    with nullcontext() if path.exists() else FileLock(path.with_suffix(".lock")):
        if not path.exists():
            say(f"Converting {model.name} to GGUF ({recipe['dtype']})")
            convert.convert(files.folder, model.name, str(recipe["dtype"]), path.with_suffix(".part"))
            path.with_suffix(".part").replace(path)
    return Gguf(path, {"weights": described, "converted": {**recipe, "sha256": sha256_of(path)}}, files.folder)


def _named_file(model: Model) -> str | None:
    if model.path:
        return str(model.path) if model.path.is_file() else None
    return model.name.split("/", 2)[2] if model.name.count("/") > 1 else None


def _only_file(model: Model) -> str | None:
    """The one GGUF in a folder or repository, or None if it has safetensors that convert, which come first."""
    refusal = ModelError(f"{model.name} holds neither a GGUF file nor a config.json. Check the name.")
    if has_file(model, "config.json"):
        from studyseal.adapters import convert

        with disable_progress_bars():
            folder = fetch(model, SETTINGS).folder
        try:
            convert.check(folder, model.name)
        except ModelError as error:
            refusal = error
        else:
            if (folder / "model.safetensors.index.json").exists() or has_file(model, "model.safetensors"):
                return None
            refusal = ModelError(f"{model.name} holds neither safetensors nor a GGUF file. Use the vllm adapter.")
    names = list_ggufs(model)
    if not names:
        raise refusal
    if len(names) > 1:
        listed = "".join(f"\n  {name if model.path else f'{model.name}/{name}'}" for name in names)
        raise ModelError(f"{model.name} holds several GGUF files. Set `model` to one of:{listed}")
    return names[0]
