"""JOINED:
A DuckDB connection that points at run folders, or at one attachment in place of its run's records.

Quicker ways to the results of this release's own SQL. Custom SQL always runs exactly as it is written.

Each table is a statement by itself, so DuckDB would read the run's files again for each, with very large buffers.

Runs the SQL of a run's plan, which may only define views and macros and select from them.
"""

import glob
import io
import json
import re
import tempfile
from collections.abc import Collection, Sequence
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

from studyseal.analysis import sql

LINE_BYTES, MOST_LINE_BYTES = 2**27, 2**30


def attachment_in(folder: Path) -> str | None:
    """The attachment's name, if this folder is RUN/attachments/NAME."""
    path = folder.resolve()
    return path.name if path.parent.name == "attachments" and (path.parent.parent / "plan.json").exists() else None


def run_of(folder: Path) -> Path:
    """The folder with the plan and the receipts: for an attachment, that of the run which holds it."""
    return folder.resolve().parent.parent if attachment_in(folder) else folder.resolve()


def connect(folders: Sequence[Path], *, partial: bool) -> duckdb.DuckDBPyConnection:
    """The views read the variables that this sets. Paths go in as parameters, never as SQL."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    connection.execute("SET VARIABLE runs = ?", [[glob.escape(str(run_of(folder))) for folder in folders]])
    if attachment := attachment_in(folders[0]):
        connection.execute("SET VARIABLE attachment = ?", [glob.escape(attachment)])
    connection.execute("SET VARIABLE partial = ?", [partial])
    # Format 1 held a whole attempt in one line. DuckDB sets aside twice this size for each thread.
    plain = [shard.stat().st_size for folder in folders for shard in folder.glob("receipts/*.jsonl")]
    connection.execute("SET VARIABLE line_bytes = ?", [min(max([LINE_BYTES, *plain]), MOST_LINE_BYTES)])
    return connection


def confine(connection: duckdb.DuckDBPyConnection, folder: Path, scratch: Path | None = None) -> None:
    """From here on the connection reaches no network, no Python variable and no file but the run's evidence.

    `scratch` is an empty folder of the caller's own, for SQL that it trusts.
    """
    roots, holders = ((str(path), glob.escape(str(path))) for path in (run_of(folder), folder.resolve()))
    spill = [str(scratch)] if scratch else []
    connection.execute("SET allowed_directories = ?", [[f"{root}/receipts" for root in roots] + spill])
    files = [f"{root}/{name}" for root in roots for name in ("plan.json", "episodes.jsonl")]
    files += [f"{holder}/records.jsonl" for holder in holders]
    connection.execute("SET allowed_paths = ?", [files])
    # Spilling would write into the current folder, and lets the SQL read what is there.
    connection.execute("SET temp_directory = ?", spill or [""])
    connection.execute("SET python_enable_replacements = false")
    connection.execute("SET enable_external_access = false")
    connection.execute("SET lock_configuration = true")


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


Result = tuple[tuple[str, ...], tuple[tuple[object, ...], ...]]
Plan = dict[str, list[dict[str, str]]]
ATTACHMENT_SQL = "sql.json"
MOST_ROWS = 1_000_000
# shortcuts.sql computes what these two statements mean today, from a run's own records.
# The other shortcuts only change how files are read.
_STOOD_IN_FOR = frozenset({"challenge_episodes", "spend"})
_DEFINITION = re.compile(r"\s*+(--[^\n\r]*\n\s*+)*CREATE (VIEW|MACRO) ")


class TableError(Exception):
    """A run's SQL cannot be run, or its files cannot be read."""


def read_sql(folder: Path) -> Plan:
    """The definitions and tables of a run, which are in its plan, or of an attachment."""
    plan: Plan = json.loads((folder / (ATTACHMENT_SQL if attachment_in(folder) else "plan.json")).read_bytes())
    return plan


def run_statements(folder: Path, *, partial: bool, custom: bool = False) -> list[Result]:
    """The columns and rows of each of the plan's tables."""
    return run_plan(folder, read_sql(folder), partial=partial, custom=custom)


def run_plan(folder: Path, plan: Plan, *, partial: bool, custom: bool = False) -> list[Result]:
    if not custom:
        # What fails there is run as it is written, which may succeed, and otherwise names the cause in the run's terms.
        with suppress(TableError, duckdb.Error, OSError, zstandard.ZstdError):
            return with_shortcuts(folder, plan, partial=partial)
    return as_written(folder, plan, partial=partial, custom=custom)


def as_written(folder: Path, plan: Plan, *, partial: bool, custom: bool = False) -> list[Result]:
    with connect([folder], partial=partial) as connection:
        if custom:
            # With several, sums of floats and unordered lists differ from run to run.
            connection.execute("SET threads = 1")
        confine(connection, folder)
        for item in plan["definitions"]:
            _define(connection, item["name"], item["sql"])
        return [_table(connection, item["name"], item["sql"], custom) for item in plan["tables"]]


def with_shortcuts(folder: Path, plan: Plan, *, partial: bool) -> list[Result]:
    """Only for released SQL. A plan with an earlier release's text takes only the shortcuts that hold for any text."""
    names = {item["name"] for item in (*plan["definitions"], *plan["tables"])}
    if attachment_in(folder) or not _is_current(plan):
        names -= _STOOD_IN_FOR

    def quicker(name: str, text: str) -> str:
        return rewritten(name, text) if name in names else text

    with tempfile.TemporaryDirectory() as scratch, connect([folder], partial=partial) as connection:
        prepare(connection, run_of(folder), Path(scratch))
        confine(connection, folder, Path(scratch))
        share(connection, run_of(folder), Path(scratch), names)
        for item in plan["definitions"]:
            _run(connection, item["name"], quicker(item["name"], item["sql"]), "CREATE")
        return [_run(connection, item["name"], quicker(item["name"], item["sql"]), "SELECT") for item in plan["tables"]]


def _is_current(plan: Plan) -> bool:
    views = all(sql.is_current("views", item["name"], item["sql"]) for item in plan["definitions"])
    return views and all(sql.is_current("tables", item["name"], item["sql"]) for item in plan["tables"])


def _define(connection: duckdb.DuckDBPyConnection, name: str, text: str) -> None:
    if not _DEFINITION.match(text):
        raise TableError(f"plan.json: the definition {name} is neither a view nor a macro.")
    _run(connection, name, text, "CREATE")


def _table(connection: duckdb.DuckDBPyConnection, name: str, text: str, custom: bool) -> Result:
    """Custom SQL that trips over a model's text must not keep a finished run from its seal."""
    try:
        return _run(connection, name, text, "SELECT")
    except TableError as error:
        if custom and isinstance(error.__cause__, duckdb.DataError | duckdb.InvalidInputException):
            return ("error",), (("This SQL fails on a value in this run. `studyseal query` shows which.",),)
        raise


def _run(connection: duckdb.DuckDBPyConnection, name: str, text: str, kind: str) -> Result:
    try:
        # DuckDB may still write inside the folder that it is allowed to read, so statements that write are refused.
        if [statement.type.name for statement in connection.extract_statements(text)] != [kind]:
            raise TableError(f"plan.json: the SQL for {name} is not one {kind} statement.")
        result = connection.execute(text)
        columns, rows = tuple(column[0] for column in result.description), tuple(result.fetchmany(MOST_ROWS + 1))
    except duckdb.Error as error:
        raise TableError(f"{name} cannot be computed: {str(error).splitlines()[0]}") from error
    if len(rows) > MOST_ROWS:
        raise TableError(f"{name} has more than {MOST_ROWS:,} rows.")
    return columns, rows
