"""Quicker ways to the results of this release's own SQL. Custom SQL always runs exactly as it is written.

Each table is a statement by itself, so DuckDB would read the run's files again for each, with very large buffers.
"""

import glob
import io
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from importlib import resources
from itertools import filterfalse
from pathlib import Path
from typing import Any

import duckdb
import msgspec
import zstandard

from studyseal.analysis.database import MOST_LINE_BYTES

# Each of DuckDB's threads has buffers of its own, which a small file does not repay.
BYTES_PER_THREAD = 2**28
MEMORY_BYTES, MEMORY_BYTES_PER_THREAD = 2**28, 2**27
LONG_LINE_BYTES = 2**20
# DuckDB takes the first of two equal keys, so to it a line that starts like this is no boot.
_NO_BOOT = re.compile(
    rb'\{"run_id":"[^"]*+","plan_sha256":"[^"]*+","previous_sha256":"[^"]*+","written":"[^"]*+",'
    rb'"type":"(?:start|part|attempt)"'
)
_BOOTS = "boots.jsonl"
_LARGE_BUFFERS = re.compile(r" maximum_object_size = (?:[0-9]+|coalesce\(getvariable\('line_bytes'\), [0-9]+\)),")
# By a statement's name, a part of it and what takes that part's place.
_REWRITES = {
    "boots": (r"run_files\('receipts/[^']*'\)", "getvariable('boots')"),
    "challenge_episodes": (r"(?<=CREATE VIEW challenge_episodes AS\n).*", "FROM outcomes WHERE is_challenge"),
    "determinism_episodes": (r"CREATE VIEW (?=determinism_episodes AS)", "CREATE TABLE "),
    "spend": (r"json_transform\(verifier.findings -> 'usage'.*?USING \(run, episode_id\)", "usage FROM outcomes"),
}


def prepare(connection: duckdb.DuckDBPyConnection, folder: Path, scratch: Path) -> None:
    """Comes before the connection is confined."""
    size = sum(path.stat().st_size for path in folder.glob("*.jsonl"))
    [(most,)] = connection.execute("SELECT current_setting('threads')").fetchall()
    connection.execute("SET threads = ?", [threads := min(most, 1 + size // BYTES_PER_THREAD)])
    connection.execute("SET memory_limit = ?", [f"{MEMORY_BYTES + threads * MEMORY_BYTES_PER_THREAD}B"])
    connection.execute("SET preserve_insertion_order = false")
    connection.execute("SET VARIABLE boots = ?", [glob.escape(str(scratch / _BOOTS))])


def share(connection: duckdb.DuckDBPyConnection, folder: Path, scratch: Path, names: Collection[str]) -> None:
    """Reads once what the rewritten statements need. `names` are those of the plan's statements."""
    with ThreadPoolExecutor() as beside:
        copying = beside.submit(_copy_boots, folder, scratch / _BOOTS) if "boots" in names else None
        if "challenge_episodes" in names or "spend" in names:
            connection.execute((resources.files(__package__) / "shortcuts.sql").read_text("utf-8"))
        if copying:
            copying.result()


def rewritten(name: str, text: str) -> str:
    """With DuckDB's usual buffers, it fails on a line of over 16 MiB."""
    text = re.sub(*_REWRITES[name], text, count=1, flags=re.DOTALL) if name in _REWRITES else text
    return _LARGE_BUFFERS.sub("", text)


def _copy_boots(folder: Path, target: Path) -> None:
    with target.open("wb") as boots:
        for shard in sorted(folder.glob("receipts/[0-9]*.jsonl*")):
            with io.BufferedReader(_unpacked(shard), 2**20) as file:
                lines = iter(partial(file.readline, MOST_LINE_BYTES + 1), b"")
                boots.writelines(_shortened(line, shard) for line in filterfalse(_NO_BOOT.match, lines))


def _shortened(line: bytes, shard: Path) -> bytes:
    """A long boot receipt without its exchanges, which no view of boots reads."""
    if len(line) > MOST_LINE_BYTES:
        raise duckdb.InvalidInputException(f"{shard.name} has a line of over 1 GiB, which is the limit.")
    if len(line) > LONG_LINE_BYTES:
        with suppress(ValueError, RecursionError):
            fields = msgspec.json.decode(line, type=dict[str, msgspec.Raw])
            line = msgspec.json.encode({key: fields[key] for key in fields if key not in ("exchanges", "probes")})
    return line.removesuffix(b"\n") + b"\n"


def _unpacked(shard: Path) -> Any:
    """Format 1 did not compress its shards."""
    file = shard.open("rb", buffering=0)
    return zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True) if shard.suffix == ".zst" else file
