"""The rows and definitions of a SQLite database, read from memory without running anything that its schema defines."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from studyseal.harness.verifiers.detect.budget import MAX_STREAM, Budget

Value = int | float | str | bytes | None
Row = tuple[Value, ...]

SQLITE = b"SQLite format 3\0"

# The sqlite3 module raises the last two for a name or message that is not UTF-8, and for SQLITE_NOMEM.
_DAMAGE = (sqlite3.Error, ValueError, MemoryError)
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_PRAGMA)
_COMPUTED_ON_READ = 2
_INSTRUCTIONS, _PIECES_FOR_THEM = 1_000_000, 50_000
_PIECES_PER_TABLE = 20


def read_tables(data: bytes, budget: Budget) -> dict[str, list[Row]]:
    """Rows in stored order, up to any damage. Leaves out views, virtual tables and SQLite's own tables."""
    tables: dict[str, list[Row]] = {}
    if not budget.spend(_PIECES_PER_TABLE):
        return tables
    with closing(sqlite3.connect(":memory:")) as connection, suppress(*_DAMAGE):
        _load(connection, data, budget)
        for kind, name, sql in _select(connection, "SELECT type, name, sql FROM sqlite_master", budget):
            real = kind == "table" and str(sql).upper().startswith("CREATE TABLE")
            if real and isinstance(name, str) and not name.startswith("sqlite_") and budget.spend(_PIECES_PER_TABLE):
                tables[name] = _rows(connection, name, budget)
    return tables


@dataclass(frozen=True)
class Definition:
    """A table, index, trigger or view. A table's `columns` are in the order of the values in its rows."""

    kind: str
    sql: str
    columns: tuple[str, ...]
    primary_key: tuple[str, ...]


def read_definitions(data: bytes, budget: Budget) -> dict[str, Definition]:
    """By name, up to any damage. Leaves out what SQLite defines for itself."""
    definitions: dict[str, Definition] = {}
    with closing(sqlite3.connect(":memory:")) as connection, suppress(*_DAMAGE):
        _load(connection, data, budget)
        for kind, name, sql in _select(connection, "SELECT type, name, sql FROM sqlite_master", budget):
            if isinstance(name, str) and not name.startswith("sqlite_") and budget.spend(_PIECES_PER_TABLE):
                real = str(sql).upper().startswith("CREATE TABLE")
                columns = _columns(connection, name, budget) if real else {}
                key = tuple(column for column, in_key in columns.items() if in_key)
                definitions[name] = Definition(str(kind), str(sql), tuple(columns), key)
    return definitions


def as_bytes(value: Value) -> bytes:
    if isinstance(value, bytes):
        return value
    return b"" if value is None else str(value).encode(errors="surrogateescape")


def as_line(row: Row) -> bytes:
    return b"|".join(map(as_bytes, row))


def _load(connection: sqlite3.Connection, data: bytes, budget: Budget) -> None:
    # A database in memory cannot be in WAL mode, which bytes 18 and 19 declare.
    connection.deserialize(data[:18] + b"\1\1" + data[20:])
    connection.text_factory = lambda text: text.decode(errors="surrogateescape")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_STREAM)
    connection.set_progress_handler(lambda: not budget.spend(_PIECES_FOR_THEM), _INSTRUCTIONS)
    connection.set_authorizer(_only_reads_tables)
    # With writable_schema, SQLite reads a truncated file and skips the schema entries that it cannot parse.
    for pragma in ("writable_schema = ON", "trusted_schema = OFF", "cell_size_check = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _only_reads_tables(action: int, _a: str | None, _b: str | None, _database: str | None, view: str | None) -> int:
    return sqlite3.SQLITE_OK if action in _READING and view is None else sqlite3.SQLITE_DENY


def _columns(connection: sqlite3.Connection, table: str, budget: Budget) -> dict[str, bool]:
    """Each stored column, and whether it is part of the primary key."""
    columns = _select(connection, f"PRAGMA table_xinfo({_quoted(table)})", budget)
    return {str(column[1]): bool(column[5]) for column in columns if column[6] != _COMPUTED_ON_READ}


def _rows(connection: sqlite3.Connection, table: str, budget: Budget) -> list[Row]:
    stored = ", ".join(map(_quoted, _columns(connection, table, budget)))
    return list(_select(connection, f"SELECT {stored} FROM {_quoted(table)} NOT INDEXED", budget))


def _select(connection: sqlite3.Connection, sql: str, budget: Budget) -> Iterator[Row]:
    try:
        for row in connection.execute(sql):
            size = sum(len(value) for value in row if isinstance(value, str | bytes))
            if not (budget.spend(len(row)) and budget.unpack(size)):
                return
            yield row
    except _DAMAGE as error:
        budget.require(getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_TOOBIG)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
