"""The files that a study names or Studyseal ships: how they are found and read, and how large they may be.

Each limit is checked before the work that it would cause.
"""

import difflib
import glob
import io
import itertools
import os
from collections.abc import Iterable
from importlib import resources
from pathlib import Path

from studyseal.harness.errors import InputError

YAML_BYTES = 8 * 2**20
YAML_VALUES = 500_000
DATA_BYTES = 2**30
ROW_BYTES = 64 * 2**20
EPISODES = 2_000_000

HUB = "hf://"
SHIPPED_FOLDER = Path(str(resources.files("studyseal.studies")))
SCENARIOS = SHIPPED_FOLDER / "scenarios"
BASES = SHIPPED_FOLDER / "bases"
CHALLENGES = SHIPPED_FOLDER / "challenges" / "pack.jsonl"
PROMPTS = SHIPPED_FOLDER / "prompts" / "everyday.jsonl"


def refuse_large_file(path: Path, most: int) -> None:
    if path.is_file() and (size := path.stat().st_size) > most:
        raise InputError(f"{path} has {size / 2**20:,.0f} MiB, and the limit is {most // 2**20:,} MiB. Split it.")


def refuse_long_row(length: int, path: Path, place: str) -> None:
    if length > ROW_BYTES:
        raise InputError(
            f"{path} {place}: this row has over {ROW_BYTES // 2**20} MiB, which is the limit."
            " Check that it is the right file, and that its rows end."
        )


def refuse_many(count: int, what: str = "The plan") -> None:
    if count > EPISODES:
        raise InputError(f"{what} would give over {EPISODES:,} episodes, which is the limit. Split the study.")


def path_from_study(folder: Path, name: str) -> Path:
    """A path as a study gives it, which is relative to the study's `folder`."""
    return folder / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises on ~word if no user has that name)


def data_files(folder: Path, name: str) -> list[Path]:
    """The files that a block names: a shipped set of prompts, a path, or those that match a glob, in order of name."""
    shipped = {path.stem: path for path in PROMPTS.parent.glob("*.jsonl")}
    path = shipped.get(name) or path_from_study(folder, name)
    if path.exists() or glob.escape(name) == name:
        return [path]
    matches = glob.glob(str(path_from_study(Path(), name)), root_dir=folder, recursive=True)  # noqa: PTH207 (it may be absolute)
    if not (paths := sorted(filter(Path.is_file, {folder / match for match in matches}))):
        raise InputError(f"No file matches {path}. Check the path.")
    if sum(each.stat().st_size for each in paths) > DATA_BYTES:
        raise InputError(f"{path} matches over {DATA_BYTES // 2**20:,} MiB, which is the limit. Name fewer files.")
    return paths


def read_text(path: Path) -> str:
    """A small UTF-8 file, such as a study, a system prompt or SQL."""
    try:
        # A pipe or a device has no size to check beforehand. One large read would set aside the whole limit.
        with path.open("rb") as file:
            stored = b"".join(itertools.islice(iter(lambda: file.read(2**16), b""), YAML_BYTES // 2**16 + 1))
        if len(stored) > YAML_BYTES:
            raise InputError(f"{path} has over {YAML_BYTES // 2**20} MiB, which is the limit. Check the path.")
        return io.TextIOWrapper(io.BytesIO(stored), encoding="utf-8-sig").read()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} line {line}: this is not UTF-8. Save the file as UTF-8.") from error


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence with the known word that was probably meant, or else with all of them."""
    choices = list(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"The choices are: {', '.join(choices)}."


def find_study(name: str, *, gpu: bool = False) -> Path:
    """A file, or a shipped study by name. For a `gpu`, NAME.gpu.yaml takes NAME.yaml's place."""
    if Path(name).is_file():
        return Path(name)
    shipped = {path.stem: path for path in SHIPPED_FOLDER.glob("*.yaml")}
    if name not in shipped:
        raise InputError(f"{name} is neither a study file nor a shipped study ({', '.join(sorted(shipped))}).")
    return shipped.get(f"{name}.gpu" if gpu else name, shipped[name])
