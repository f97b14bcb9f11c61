"""`export`: a run in the formats of other tools."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from studyseal.calls import Repeated, StrPath, api_call, as_path, listed, on_disk, verify_options
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.share import atif, inspect_log
from studyseal.harness.share.export import Export
from studyseal.results import Result, first_of

FORMATS = {"inspect": inspect_log, "atif": atif}
MOST_FILES = 10


@dataclass(frozen=True, repr=False)
class Exported(Result):
    """The `files` that `export` wrote. `cautions` say why the run's numbers may not be the last word."""

    format: str
    files: Sequence[Path]
    seal_sha256: str
    cautions: Sequence[str]

    @property
    def warnings(self) -> list[str]:
        return list(self.cautions)

    def _lines(self) -> Iterator[str]:
        folder = self.files[0].parent
        yield f"Wrote {len(self.files):,} {'log' if self.format == 'inspect' else 'trajectory'} file(s) to {folder}:"
        yield from (f"  {name}" for name in first_of([file.name for file in self.files], MOST_FILES))
        if self.format == "inspect":
            yield f"Open them with `inspect view --log-dir {shlex.quote(str(folder))}`."


@api_call()
def export(
    run: StrPath, *, format: Literal["inspect", "atif"], out: StrPath, verifier: Repeated = None, allow: Repeated = None
) -> Exported:
    """Verify a run, and write it in another tool's format, unless that would hold a credential. Nothing is overwritten.

    Args:
        run: A run folder or its "hf://" address. An attachment that `rescore` made gives its own verdicts.
        format: "inspect" for Inspect AI's logs, or "atif" for Harbor's agent trajectories.
        out: A folder, which may exist. If the run gives only one file, it may be that file's name instead.
        verifier: As in `verify`.
        allow: As in `publish`.
    """
    if not isinstance(format, str) or format not in FORMATS:
        raise InputError(f"--format takes {' or '.join(FORMATS)}, not {format!r}.")
    writer, path = FORMATS[format], as_path(out)
    if "://" in str(out):
        raise InputError(f"--out takes a path on this machine, not {out}.")
    if path.suffix != writer.SUFFIX and path.suffix in {each.SUFFIX for each in FORMATS.values()} and not path.is_dir():
        raise InputError(
            f"--out {path}: files of the format {format} end in {writer.SUFFIX}. Name one so, or a folder."
        )
    with on_disk(run) as root:
        source = Export(RunFolder.existing(root, or_attachment=True), verify_options(verifier), listed(allow))
        return Exported(format, writer.write(source, path), source.run.seal_sha256, source.cautions)
