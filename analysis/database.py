"""Runs a plan's SQL in DuckDB, word for word, over the files of a run or of one of its attachments.

The views find those files through DuckDB variables, which `connect` sets. The SQL may be a stranger's, so it may only
define views and macros and select from them, and can read nothing but the run's evidence.
"""

import functools
import glob
import io
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import duckdb
import zstandard

# A table's column names, and its rows.
Result = tuple[tuple[str, ...], tuple[tuple[object, ...], ...]]
# The `definitions` and the `tables` of plan.json or of an attachment's sql.json. Each has a `name` and its `sql`.
Statements = dict[str, list[dict[str, str]]]

ATTACHMENT_SQL = "sql.json"
MOST_ROWS = 1_000_000
READ_BYTES = 2**20
# DuckDB sets aside twice the longest line that it is told to expect, for each thread. So short lines are tried first.
SHORT_LINE_BYTES, LONG_LINE_BYTES, LONGEST_LINE_BYTES = 2**24, 2**28, 2**30
# Each of DuckDB's threads has buffers of its own, which a small run does not repay.
RUN_BYTES_PER_THREAD = 2**28
MEMORY_BYTES, MEMORY_BYTES_PER_THREAD = 2**28, 2**27
# Several tables select from each of these views, and DuckDB would read the run's files again for every one.
CACHED_VIEWS = ("episode_outcomes", "determinism_episodes", "agent_episodes")

_DEFINITION = re.compile(r"\s*+(--[^\n\r]*\n\s*+)*CREATE (VIEW|MACRO) ")
# DuckDB takes the first of two equal keys, so to it a receipt that starts like this is no boot.
_NO_BOOT = re.compile(
    rb'\{"run_id":"[^"]*+","plan_sha256":"[^"]*+","previous_sha256":"[^"]*+","written":"[^"]*+",'
    rb'"type":"(?:start|part|batch|attempt)"'
)


class TableError(Exception):
    """A run's SQL cannot be run, or its files cannot be read."""


def attachment_in(folder: Path) -> str | None:
    """The attachment's name, if this folder is RUN/attachments/NAME."""
    path = folder.resolve()
    return path.name if path.parent.name == "attachments" and (path.parent.parent / "plan.json").exists() else None


def is_mended(folder: Path) -> bool:
    """Whether this is an attachment with corrected answers."""
    return bool(attachment_in(folder)) and (folder / "episodes.jsonl").exists()


def run_of(folder: Path) -> Path:
    """The folder with the plan and the receipts: for an attachment, that of the run which holds it."""
    return folder.resolve().parent.parent if attachment_in(folder) else folder.resolve()


def read_sql(folder: Path) -> Statements:
    """The SQL that a run holds in its plan, or an attachment in its sql.json."""
    path = folder / (ATTACHMENT_SQL if attachment_in(folder) else "plan.json")
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        stored: Statements = json.loads(path.read_bytes())
        statements = (*stored["definitions"], *stored["tables"])
        if all(isinstance(each[key], str) for each in statements for key in ("name", "sql")):
            return stored
    raise TableError(f"{path.name} does not hold SQL in the form that Studyseal writes.")


def variables_for(folders: Sequence[Path]) -> dict[str, object]:
    """The variables by which the views find the files of these runs, or of one attachment."""
    attachment = attachment_in(folders[0])
    runs = [glob.escape(str(run_of(folder))) for folder in folders]
    return {"runs": runs, "attachment": attachment and glob.escape(attachment)}


def connect(folders: Sequence[Path], *, partial: bool) -> duckdb.DuckDBPyConnection:
    """A new database whose variables point at these folders. With `partial`, a torn last line is passed over."""
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    # In Jupyter without ipywidgets the bar is already off, and setting it raises.
    if connection.execute("SELECT current_setting('enable_progress_bar')").fetchone() == (True,):
        connection.execute("SET enable_progress_bar = false")
    for name, value in variables_for(folders).items():
        if value:
            connection.execute(f"SET VARIABLE {name} = ?", [value])
    connection.execute("SET VARIABLE partial = ?", [partial])
    # Format 1 held a whole attempt in one line, which may be longer than the views expect.
    largest = max((shard.stat().st_size for folder in folders for shard in folder.glob("receipts/*.jsonl")), default=0)
    if largest > LONG_LINE_BYTES // 2:
        connection.execute("SET VARIABLE line_bytes = ?", [min(max(largest, LONG_LINE_BYTES), LONGEST_LINE_BYTES)])
    return connection


def run_released(folder: Path, statements: Statements, *, partial: bool) -> list[Result]:
    """The result of each table, for SQL that a release shipped. It runs in little memory if it can."""
    # The first release's views ask for buffers of a fixed size, which never fit in little memory.
    if not any(re.search(r"maximum_object_size = \d", view["sql"]) for view in statements["definitions"]):
        for line_bytes in (SHORT_LINE_BYTES, LONG_LINE_BYTES):
            with suppress(TableError):
                return _run_released(folder, statements, line_bytes, partial=partial)
    return _run_released(folder, statements, LONGEST_LINE_BYTES, partial=partial)


def run_custom(folder: Path, *, partial: bool) -> list[Result]:
    """The result of each table, for a folder that holds custom SQL. `untrusted.py` bounds its time and memory."""
    statements = read_sql(folder)
    with connect([folder], partial=partial) as connection:
        # With several threads, sums of floats and unordered lists would differ from one computation to the next.
        connection.execute("SET threads = 1")
        _confine(connection, folder, spill=None)
        _define(connection, statements)
        return [_custom_table(connection, table["name"], table["sql"]) for table in statements["tables"]]


def _run_released(folder: Path, statements: Statements, line_bytes: int, *, partial: bool) -> list[Result]:
    run, tables = run_of(folder), statements["tables"]
    used = {view for table in tables for view in re.findall(r"\bFROM (\w+)", table["sql"])}
    with (
        tempfile.TemporaryDirectory() as spill,
        connect([folder], partial=partial) as connection,
        ThreadPoolExecutor() as beside,
    ):
        boot_shards = beside.submit(_boot_shards, run) if "boots" in used else None
        threads = _set_limits(connection, run, line_bytes)
        # Each thread scans whole groups of rows, and by default 100,000 rows are one group.
        connection.execute("ATTACH ':memory:' AS cached (ROW_GROUP_SIZE 8192)")
        _confine(connection, folder, spill)
        _define(connection, statements)
        for view in used.intersection(CACHED_VIEWS):
            _cache(connection, view, _words_in(statements))
        if boot_shards:
            connection.execute("SET VARIABLE boot_shards = ?", [boot_shards.result() or None])
            _cache(connection, "boots", _words_in(statements))
        variables = connection.execute("SELECT name FROM duckdb_variables()").fetchall()
        values = {name: connection.execute("SELECT getvariable(?)", [name]).fetchall()[0][0] for [name] in variables}
        # Part of each table's work takes one thread, so the tables of a large run are computed side by side.
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(functools.partial(_select_apart, connection, values), tables))


def _select_apart(
    connection: duckdb.DuckDBPyConnection, variables: Mapping[str, object], table: dict[str, str]
) -> Result:
    """A table's result, from a connection of its own to the same database."""
    with connection.cursor() as own:
        for name, value in variables.items():
            own.execute(f"SET VARIABLE {name} = ?", [value])
        return _execute(own, table["name"], table["sql"], "SELECT")


def _set_limits(connection: duckdb.DuckDBPyConnection, run: Path, line_bytes: int) -> int:
    """Gives DuckDB threads by the run's size, and with short lines, memory by those. Returns how many threads."""
    size = sum(path.stat().st_size for path in run.glob("*.jsonl"))
    [(cores,)] = connection.execute("SELECT current_setting('threads')").fetchall()
    threads = min(cores, 1 + size // RUN_BYTES_PER_THREAD)
    connection.execute("SET threads = ?", [threads])
    connection.execute("SET preserve_insertion_order = false")
    connection.execute("SET VARIABLE line_bytes = ?", [line_bytes])
    if line_bytes == SHORT_LINE_BYTES:
        connection.execute("SET memory_limit = ?", [f"{MEMORY_BYTES + threads * MEMORY_BYTES_PER_THREAD}B"])
    return int(threads)


def _confine(connection: duckdb.DuckDBPyConnection, folder: Path, spill: str | None) -> None:
    """From here on the connection reaches no network, no Python variable and no file but the run's evidence.

    What does not fit in memory goes to the folder `spill`. Custom SQL gets none, since it could read what is there.
    """
    runs, holders = ((str(path), glob.escape(str(path))) for path in (run_of(folder), folder.resolve()))
    directories = [f"{run}/receipts" for run in runs] + ([spill] if spill else [])
    files = [f"{run}/{name}" for run in runs for name in ("plan.json", "episodes.jsonl")]
    files += [f"{holder}/{name}" for holder in holders for name in ("records.jsonl", "episodes.jsonl")]
    connection.execute("SET allowed_directories = ?", [directories])
    connection.execute("SET allowed_paths = ?", [files])
    connection.execute("SET temp_directory = ?", [spill or ""])
    connection.execute("SET python_enable_replacements = false")
    connection.execute("SET enable_external_access = false")
    connection.execute("SET lock_configuration = true")


def _boot_shards(run: Path) -> list[str]:
    """The shards that may hold a boot receipt. Looking at how each line starts takes half the time of parsing it."""
    return [glob.escape(str(shard)) for shard in sorted(run.glob("receipts/[0-9]*.jsonl*")) if _may_hold_boot(shard)]


def _may_hold_boot(shard: Path) -> bool:
    """True for a shard that cannot be read too, so that DuckDB names the cause."""
    with suppress(OSError, zstandard.ZstdError), shard.open("rb", buffering=0) as file:
        unpacked = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
        text = io.BufferedReader(unpacked if shard.suffix == ".zst" else file, READ_BYTES)
        return not all(map(_NO_BOOT.match, iter(lambda: text.readline(SHORT_LINE_BYTES), b"")))
    return True


def _define(connection: duckdb.DuckDBPyConnection, statements: Statements) -> None:
    for definition in statements["definitions"]:
        if not _DEFINITION.match(definition["sql"]):
            raise TableError(f"plan.json: the definition {definition['name']} is neither a view nor a macro.")
        _execute(connection, definition["name"], definition["sql"], "CREATE")


def _words_in(statements: Statements) -> set[str]:
    """Every word of the tables and of the macros that select for them. No column by another name is read."""
    macros = (each for each in statements["definitions"] if " AS TABLE\n" in each["sql"])
    texts = (re.sub("--.*", "", each["sql"]) for each in (*statements["tables"], *macros))
    return {word for text in texts for word in re.findall(r"\w+", text)}


def _cache(connection: duckdb.DuckDBPyConnection, view: str, words: set[str]) -> None:
    """Keeps those of a view's columns that are among the words. The view then selects from those."""
    columns = f"COLUMNS('^(run|{'|'.join(sorted(words))})$')"
    _execute(connection, view, f"CREATE TABLE cached.{view} AS SELECT {columns} FROM {view}", "CREATE")
    _execute(connection, view, f"CREATE OR REPLACE VIEW {view} AS FROM cached.{view}", "CREATE")


def _custom_table(connection: duckdb.DuckDBPyConnection, name: str, text: str) -> Result:
    """Custom SQL that trips over a model's text must not keep a finished run from its seal."""
    try:
        return _execute(connection, name, text, "SELECT")
    except TableError as error:
        if isinstance(error.__cause__, duckdb.DataError | duckdb.InvalidInputException):
            return ("error",), (("This SQL fails on a value in this run. `studyseal query` shows which.",),)
        raise


def _execute(connection: duckdb.DuckDBPyConnection, name: str, text: str, statement_type: str) -> Result:
    try:
        statements = connection.extract_statements(text)
        # DuckDB may still write inside a folder that it is allowed to read, so statements that write are refused.
        if [statement.type.name for statement in statements] != [statement_type]:
            raise TableError(f"plan.json: the SQL for {name} is not one {statement_type} statement.")
        result = connection.execute(statements[0])
        columns, rows = tuple(column[0] for column in result.description), tuple(result.fetchmany(MOST_ROWS + 1))
    except duckdb.Error as error:
        raise TableError(f"{name} cannot be computed: {str(error).splitlines()[0]}") from error
    if len(rows) > MOST_ROWS:
        raise TableError(f"{name} has more than {MOST_ROWS:,} rows.")
    return columns, rows
