"""The largest inputs that are taken. Each is checked before the work that it would cause."""

from pathlib import Path

from studyseal.harness.errors import InputError

YAML_BYTES = 8 * 2**20
YAML_VALUES = 500_000
DATA_BYTES = 2**30
ROW_BYTES = 64 * 2**20
EPISODES = 2_000_000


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
