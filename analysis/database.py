"""A DuckDB connection that points at run folders, or at one attachment in place of its run's records."""

import glob
from collections.abc import Sequence
from pathlib import Path

import duckdb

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
