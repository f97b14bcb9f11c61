"""What the API's functions return, and how it is printed. A model's text can move no cursor and set no colour."""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TextIO

from studyseal.calls import api_call
from studyseal.harness.errors import InputError
from studyseal.harness.plugins.terminal import inert

MOST_NOTEBOOK_LINES = 200
LONGEST_SUMMARY = 120


class Result:
    """The base of every result. `print(result)` gives the command's text, and `bool(result)` is `result.ok`."""

    @property
    def ok(self) -> bool:
        """Whether the command would exit with 0."""
        return True

    @property
    def warnings(self) -> list[str]:
        """What the command says on standard error."""
        return []

    @api_call()
    def write(self, file: TextIO, *, as_json: bool = False) -> None:
        """Write what the command prints, or with `as_json` what it prints with `--json`."""
        if not hasattr(file, "writelines"):
            raise InputError(f"`write` takes an open file, not {file!r}. Open it first, with open(NAME, 'w').")
        file.writelines(self._json_chunks() if as_json else [self._text_for(file)])
        file.flush()

    def _lines(self) -> Iterable[str]:
        raise NotImplementedError

    def _json(self) -> object:
        return vars(self)

    def _summary(self) -> str:
        """A few words for `repr`."""
        return next(iter(self._lines()), "")

    def _json_chunks(self) -> Iterable[str]:
        return [json_text(self._json()), "\n"]

    def _text_for(self, file: TextIO) -> str:
        return f"{self}\n"

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return inert("\n".join(self._lines()))

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {inert(' '.join(self._summary().split()))[:LONGEST_SUMMARY]}>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        """What Jupyter shows. It is plain text, so that no reply is taken for HTML or Markdown."""
        lines = first_of(str(self).split("\n"), MOST_NOTEBOOK_LINES, "lines, which print() shows")
        return {"text/plain": "\n".join(itertools.chain(lines, self.warnings))}


@dataclass(frozen=True, repr=False)
class Text(Result):
    """A document, such as a script or a CSV file. `text` is exact, while printing it escapes control characters."""

    text: str
    _as_json: object = None

    def _lines(self) -> list[str]:
        return self.text.replace("\r\n", "\n").removesuffix("\n").split("\n")

    def _json_chunks(self) -> Iterable[str]:
        return [self.text] if self._as_json is None else [json_text(self._as_json), "\n"]

    def _text_for(self, file: TextIO) -> str:
        return f"{self}\n" if file.isatty() else self.text


def json_text(value: object) -> str:
    """Indented JSON. NaN and the infinities are not JSON, so they become null."""
    return json.dumps(json.loads(json.dumps(value, default=str), parse_constant=lambda _: None), indent=2)


def first_of(lines: Sequence[str], most: int, of_what: str = "") -> list[str]:
    """At most this many lines, and then one that counts the rest."""
    return [*lines[:most], f"and {len(lines) - most} more {of_what}".rstrip()] if len(lines) > most else list(lines)
