"""From what a study names, a path or a Hub address, to rows."""

import glob
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from pathlib import Path

from studyseal.harness.errors import InputError
from studyseal.harness.study import sizes
from studyseal.harness.study.data.delimited import read_delimited
from studyseal.harness.study.data.json_rows import read_json_rows
from studyseal.harness.study.data.rows import Number, Row, by_column
from studyseal.harness.study.fields import beside

HUB = "hf://"
PARQUET_ROWS = 50_000


def read_rows(name: str, folder: Path, wanted: Collection[str], header: Sequence[str] | None) -> Iterator[Row]:
    """`wanted` names the columns that the study would use, and `header` those of a CSV file that has none."""
    count = 0
    for path in _from_hub(name) if name.startswith(HUB) else [beside(folder, name)]:
        if path.suffix.lower() not in READERS:
            raise InputError(f"{path} is not a kind of file that can be read. Save it as {', '.join(READERS)}.")
        sizes.refuse_large_file(path, sizes.DATA_BYTES)
        read = READERS[path.suffix.lower()]
        if header and read is not read_delimited:
            raise InputError(f"{path} names its own columns. Remove `columns`.")
        for row in read_delimited(path, wanted, header) if header else read(path, wanted):
            sizes.refuse_many(count := count + 1, row.file)
            yield row


def _from_hub(name: str) -> list[Path]:
    from studyseal.harness.share import hub

    address = hub.Address.parse(name)
    if not re.fullmatch("[0-9a-f]{40}", address.revision or ""):
        raise InputError(f"{name} is not pinned to a commit, so its rows could change. Write {hub.pinned(address)}")
    if not address.path:
        raise InputError(f"{name} names no file. Add its path, such as /data/test-*.parquet.")
    return hub.matching_files(address, sizes.DATA_BYTES)


def _read_parquet(path: Path, wanted: Collection[str]) -> Iterator[Row]:
    import polars

    try:
        frame = polars.scan_parquet(path, glob=False, hive_partitioning=False)
        sizes.refuse_many(count := frame.select(polars.len()).collect().item(), str(path))
        _refuse_large_when_unpacked(path)
        frame = frame.with_columns(polars.col(polars.Float32).cast(polars.String).cast(polars.Float64))
        for start in range(0, count, PARQUET_ROWS):
            for n, row in enumerate(frame.slice(start, PARQUET_ROWS).collect().iter_rows(named=True), start + 1):
                sizes.refuse_long_row(sum(len(v) for v in row.values() if isinstance(v, str | bytes)), path, f"row {n}")
                yield by_column(str(path), f"row {n}", ((k, _spelt(v)) for k, v in row.items()), wanted)
    except (polars.exceptions.PolarsError, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from error


def _refuse_large_when_unpacked(path: Path) -> None:
    """A few kilobytes of Parquet can hold gigabytes of text. Its footer says how much, and DuckDB reads that."""
    import duckdb

    sized = """SELECT max(total_uncompressed_size // greatest(row_group_num_rows, 1)), max(total_uncompressed_size)
        FROM parquet_metadata(?)"""
    try:
        with duckdb.connect() as connection:
            [(row, column)] = connection.execute(sized, [glob.escape(str(path.absolute()))]).fetchall()
    except duckdb.Error as error:
        raise InputError(f"{path} cannot be read as Parquet: {str(error).splitlines()[0]}") from error
    sizes.refuse_long_row(row or 0, path, "unpacked")
    if (column or 0) > sizes.DATA_BYTES:
        raise InputError(
            f"{path} unpacks to {column / 2**20:,.0f} MiB in one row group, and the limit is"
            f" {sizes.DATA_BYTES // 2**20:,} MiB. Save it with smaller row groups."
        )


def _spelt(value: object) -> object:
    if isinstance(value, dict):
        return {key: _spelt(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_spelt, value))
    if value is None or isinstance(value, bool):
        return value
    # A column of whole numbers becomes floats, with NaN, as soon as one is missing.
    if isinstance(value, float):
        return None if value != value else Number(int(value) if value.is_integer() else value)
    return Number(value) if isinstance(value, int | Decimal) else str(value)


READERS: dict[str, Callable[[Path, Collection[str]], Iterable[Row]]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json_rows),
    **dict.fromkeys((".csv", ".tsv"), read_delimited),
    ".parquet": _read_parquet,
}
