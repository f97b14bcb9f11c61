"""`init` and `schema`: a study to start from, and what a file must hold."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from studyseal.calls import StrPath, api_call, as_path, as_text
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import refuse_among_evidence
from studyseal.harness.plugins.terminal import command_lines, filled
from studyseal.harness.report.text import program
from studyseal.harness.study.json_schema import study_schema
from studyseal.harness.study.starters import starter
from studyseal.harness.verify.paths import schema_text
from studyseal.results import Result, Text, json_text


@dataclass(frozen=True, repr=False)
class Started(Result):
    """The `study` file that was written, and its `data` files. `to_fill` are keys that a plug-in's kind still needs."""

    study: Path
    data: Sequence[Path]
    to_fill: Sequence[str]

    def _lines(self) -> Iterator[str]:
        yield from filled(f"Wrote {' and '.join(map(str, (self.study, *self.data)))}.")
        if self.to_fill:
            yield from filled(f"Fill in {', '.join(f'`{key}`' for key in self.to_fill)}, as the plug-in's docs say.")
        study = f"./{self.study}" if str(self.study).startswith("-") else str(self.study)
        yield "Next, check the study and see one of its prompts, and then run it:"
        for command in ("plan", "run"):
            yield from command_lines([program(), command, study])
        yield "`studyseal schema --study` describes every key, in a form that editors read."


@api_call()
def init(kind: str | None = None, *, out: StrPath | None = None) -> Started:
    """Write a commented study to start from, and beside it any data file that it needs. Nothing is overwritten.

    Args:
        kind: The kind of its episodes, which may be a plug-in's. By default, "determinism".
        out: The new study file. By default, study.yaml.
    """
    path = as_path("study.yaml" if out is None else out)
    if path.is_dir() or (out is not None and as_text(out).endswith("/")):
        raise InputError(f"--out takes a file, and {path} is a folder. Name one in it, such as {path / 'study.yaml'}.")
    refuse_among_evidence(path)
    new = starter("determinism" if kind is None else as_text(kind), path)
    _write_all_or_none(new.files)
    return Started(path, list(new.files)[1:], new.to_fill)


def _write_all_or_none(files: Mapping[Path, str]) -> None:
    if taken := next(filter(os.path.lexists, files), None):
        raise InputError(f"{taken} already exists, so nothing was written. Choose another name with --out.")
    with ExitStack() as undo:
        for path, text in files.items():
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("x", encoding="utf-8") as file:
                    undo.callback(path.unlink)
                    file.write(text)
            except OSError as error:
                raise InputError(f"{path} cannot be written: {error.strerror}. Choose another --out.") from error
        undo.pop_all()


@api_call()
def schema(*, study: bool = False) -> Text:
    """The JSON Schema of a record, or of a `study` file. `json.loads(schema().text)` gives it as a dict."""
    return Text(f"{json_text(study_schema())}\n" if study else schema_text())
