"""Lines of a run's files by their offsets, so that a pass over them keeps and hashes nothing."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from studyseal.harness.evidence.shards import READ_BYTES


def whole_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """An unsealed run may not have the file yet, and its last line may be torn. That one is left out."""
    offset = 0
    if path.exists():
        with path.open("rb", buffering=READ_BYTES) as file:
            for line in file:
                if line.endswith(b"\n"):
                    yield offset, line
                offset += len(line)


def lines_at(path: Path, offsets: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
    if offsets:
        with path.open("rb") as file:
            for name, offset in offsets.items():
                file.seek(offset)
                yield name, file.readline()
