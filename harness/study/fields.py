"""Field types that several parts of a study file share."""

import difflib
import io
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict

from studyseal.harness.errors import InputError
from studyseal.harness.study import sizes


class Strict(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def is_one_line(text: str) -> bool:
    """No-break spaces and the joiners in emoji and Persian are ordinary text."""
    return re.sub("[\u00a0\u202f\u3000\u200c\u200d]", "", text).isprintable()


def _label(text: str) -> str:
    if not text.strip() or not is_one_line(text):
        raise ValueError("write one line of printable text")
    return unicodedata.normalize("NFC", text)


Label = Annotated[str, AfterValidator(_label)]


def beside(folder: Path, name: str) -> Path:
    """A path in a study file is relative to that file."""
    return folder / os.path.expanduser(name)  # noqa: PTH111 (Path.expanduser raises on ~word if no user has that name)


def read_text(path: Path) -> str:
    try:
        # A pipe or a device has no size to check beforehand. One large read would set aside the whole limit.
        with path.open("rb") as file:
            stored = b"".join(itertools.islice(iter(lambda: file.read(2**16), b""), sizes.YAML_BYTES // 2**16 + 1))
        if len(stored) > sizes.YAML_BYTES:
            raise InputError(f"{path} has over {sizes.YAML_BYTES // 2**20} MiB, which is the limit. Check the path.")
        return io.TextIOWrapper(io.BytesIO(stored), encoding="utf-8-sig").read()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path} line {line}: this is not UTF-8. Save the file as UTF-8.") from error


def suggestion(word: str, known: Iterable[str]) -> str:
    choices = list(known)
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"Did you mean `{close[0]}`?" if close else f"The choices are: {', '.join(choices)}."
