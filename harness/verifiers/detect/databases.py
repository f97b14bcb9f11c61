"""Reads rows from SQLite databases and from CSV, SQL and JSON dumps, and finds a row among them.

A database is read from memory, without running anything that its schema defines. Its write-ahead log is read as
https://sqlite.org/fileformat2.html describes it.
"""

import json
import re
import sqlite3
import struct
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass

from studyseal.harness.verifiers.detect.budget import MAX_DEPTH, MAX_STREAM, Budget

# The files that SQLite keeps beside a database.
SIDECAR_SUFFIXES = ("-wal", "-journal", "-shm")
_BYTE_ORDERS = {b"\x37\x7f\x06\x82": "<", b"\x37\x7f\x06\x83": ">"}
SIDECAR_MAGICS = (*_BYTE_ORDERS, b"\xd9\xd5\x05\xf9\x20\xa1\x63\xd7")

_WAL_HEADER, _FRAME_HEADER = 32, 24

Value = int | float | str | bytes | None
Row = tuple[Value, ...]

SQLITE = b"SQLite format 3\0"

# The sqlite3 module raises the last two for a name or message that is not UTF-8, and for SQLITE_NOMEM.
_ERRORS_FROM_DAMAGE = (sqlite3.Error, ValueError, MemoryError)
_READING = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_PRAGMA)
# How `PRAGMA table_xinfo` marks a generated column that is not stored.
_COMPUTED_ON_READ = 2
_INSTRUCTIONS_PER_CHARGE, _PIECES_PER_CHARGE = 1_000_000, 50_000
_PIECES_PER_TABLE = 20

# A row's values in a form that a database and its dumps share. See `values_of`.
Values = tuple[bytes, ...]

_REAL = re.compile(rb"-?\d{1,40}(?:\.\d{1,40}(?:[eE][-+]?\d{1,3})?|[eE][-+]\d{1,3})")
_NEVER_ESCAPED = re.compile(r"[A-Za-z][A-Za-z0-9 @._-]*")

# Commas for CSV, bars for sqlite3's own default and its tables.
_DELIMITERS = (b",", b"|", b"\t", b";")
_FIELD = {
    delimiter: re.compile(rb'(?:"([^"]*(?:""[^"]*)*)"?)?([^%s\n]*)(.?)' % delimiter, re.DOTALL)
    for delimiter in _DELIMITERS
}
# A closing quote is optional, so that an open string is read once and not again from each quote inside it.
_TOKEN = re.compile(
    rb"""(?P<open>(?:replace|char|unistr)?\(|[\[{]) | (?P<close>[)\]}])
    | [Xx]'(?P<blob>(?:[0-9A-Fa-f]{2})*)'
    | '(?P<sql>[^']*(?:''[^']*)*)'?
    | "(?P<json>[^"\\\n]*(?:\\.[^"\\\n]*)*)"?
    | (?P<number>-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)
    | (?P<word>[A-Za-z_]\w*(?:'\w+)?)""",
    re.VERBOSE,
)
_UNISTR_ESCAPE = re.compile(rb"\\(?:u00([0-7][0-9A-Fa-f])|\\)")
_BOOLEANS = {b"true": b"1", b"false": b"0"}


@dataclass(frozen=True)
class Definition:
    """A table, index, trigger or view. A table's `columns` are in the order of the values in its rows."""

    kind: str
    sql: str
    columns: tuple[str, ...]
    primary_key: tuple[str, ...]


class RowIndex:
    """The rows of one database, or the records of one dump."""

    def __init__(self, rows: Iterable[Iterable[Value]]) -> None:
        self._rows = dict.fromkeys(map(values_of, rows))
        self._by_value: dict[bytes, list[Values]] = defaultdict(list)

    def holds(self, values: Values, budget: Budget) -> bool:
        """Whether one row has all these values, in any order."""
        if values in self._rows:
            return True
        if not self._by_value:
            for row in self._rows:
                for value in dict.fromkeys(row):
                    self._by_value[value].append(row)
        candidates = min((self._by_value.get(value, []) for value in values), key=len)
        for row in candidates:
            if not budget.spend(len(row)):
                break
            if Counter(values) <= Counter(row):
                return True
        return False


def read_tables(data: bytes, budget: Budget) -> dict[str, list[Row]]:
    """Each table's rows in stored order, up to any damage. Leaves out views, virtual tables and SQLite's own."""
    tables: dict[str, list[Row]] = {}
    if not budget.spend(_PIECES_PER_TABLE):
        return tables
    with closing(sqlite3.connect(":memory:")) as connection, suppress(*_ERRORS_FROM_DAMAGE):
        _load(connection, data, budget)
        for kind, name, sql in _select(connection, "SELECT type, name, sql FROM sqlite_master", budget):
            real = kind == "table" and str(sql).upper().startswith("CREATE TABLE")
            if real and isinstance(name, str) and not name.startswith("sqlite_") and budget.spend(_PIECES_PER_TABLE):
                tables[name] = _rows(connection, name, budget)
    return tables


def read_definitions(data: bytes, budget: Budget) -> dict[str, Definition]:
    """A database's definitions by name, up to any damage. Leaves out what SQLite defines for itself."""
    definitions: dict[str, Definition] = {}
    with closing(sqlite3.connect(":memory:")) as connection, suppress(*_ERRORS_FROM_DAMAGE):
        _load(connection, data, budget)
        for kind, name, sql in _select(connection, "SELECT type, name, sql FROM sqlite_master", budget):
            if isinstance(name, str) and not name.startswith("sqlite_") and budget.spend(_PIECES_PER_TABLE):
                real = str(sql).upper().startswith("CREATE TABLE")
                columns = _columns(connection, name, budget) if real else {}
                key = tuple(column for column, in_key in columns.items() if in_key)
                definitions[name] = Definition(str(kind), str(sql), tuple(columns), key)
    return definitions


def checkpointed(database: bytes, wal: bytes, budget: Budget) -> bytes:
    """The database with the log's committed transactions in it, as the next connection would see it."""
    page_size = int.from_bytes(wal[8:12])
    if wal[:4] not in _BYTE_ORDERS or page_size < 512 or page_size.bit_count() != 1:
        return database
    frames = list(_valid_frames(wal, page_size, budget))
    while frames and not frames[-1][1]:
        frames.pop()
    if not frames or not budget.unpack(size := frames[-1][1] * page_size):
        return database
    image = bytearray(database[:size].ljust(size, b"\0"))
    for number, _, page in frames:
        if 0 < number * page_size <= size:
            image[(number - 1) * page_size : number * page_size] = page
    return bytes(image)


def dump_records(text: bytes, budget: Budget) -> Iterator[list[bytes]]:
    """The records that a text would hold under each way of reading it as a dump. A wrong way matches no row."""
    if not budget.spend(text.count(b"\n")):
        return
    lines = text.splitlines()
    yield from ([line] for line in lines)
    for delimiter in _DELIMITERS:
        if (delimiter in text or delimiter == b",") and budget.spend(text.count(delimiter) + len(lines)):
            yield from (line.split(delimiter) for line in lines)
            if b'"' in text:
                yield from _quoted_records(text, delimiter)
    yield from _bracketed_records(text, budget)


def database_of(path: str) -> str:
    """The path of the database that a file of this name would belong to, or else the path itself."""
    return path.rpartition("-")[0] if path.endswith(SIDECAR_SUFFIXES) else path


def values_of(row: Iterable[Value]) -> Values:
    """A row's values, sorted, as any dump would give them. CSV has no types, and cannot tell NULL from empty text."""
    texts = (as_bytes(value).strip() for value in row)
    # sqlite3 prints a real with 15 digits in CSV, and with up to 20 in SQL and JSON.
    return tuple(sorted(b"%.15g" % float(text) if _REAL.fullmatch(text) else text for text in texts if text))


def unescaped_text(row: Row) -> bytes:
    """The longest text in a row that no quoting changes, so that every dump of the row holds it. May be empty."""
    texts = [value for value in row if isinstance(value, str) and not _REAL.fullmatch(as_bytes(value).strip())]
    runs: list[str] = [run.strip() for text in texts for run in _NEVER_ESCAPED.findall(text)]
    return max(runs, key=len, default="").encode()


def as_bytes(value: Value) -> bytes:
    if isinstance(value, bytes):
        return value
    return b"" if value is None else str(value).encode(errors="surrogateescape")


def as_line(row: Row) -> bytes:
    return b"|".join(map(as_bytes, row))


def _valid_frames(wal: bytes, page_size: int, budget: Budget) -> Iterator[tuple[int, int, bytes]]:
    """Each frame of a log: its page number, the database's size in pages (0 unless it commits) and its page.

    Frames from before the last checkpoint stay in the file, and differ in their salt.
    """
    order, frame_size = _BYTE_ORDERS[wal[:4]], _FRAME_HEADER + page_size
    sums = (int.from_bytes(wal[24:28]), int.from_bytes(wal[28:32]))
    for at in range(_WAL_HEADER, len(wal) - frame_size + 1, frame_size):
        number, pages, salt, first, second = struct.unpack_from(">II8sII", wal, at)
        page = wal[at + _FRAME_HEADER : at + frame_size]
        if salt != wal[16:24] or not budget.spend(page_size // 64):
            return
        sums = _checksum(order, wal[at : at + 8] + page, *sums)
        if sums != (first, second):
            return
        yield number, pages, page


def _checksum(order: str, data: bytes, first: int, second: int) -> tuple[int, int]:
    for even, odd in struct.iter_unpack(order + "II", data):
        first = (first + even + second) & 0xFFFFFFFF
        second = (second + odd + first) & 0xFFFFFFFF
    return first, second


def _load(connection: sqlite3.Connection, data: bytes, budget: Budget) -> None:
    # A database in memory cannot be in WAL mode, which bytes 18 and 19 declare.
    connection.deserialize(data[:18] + b"\1\1" + data[20:])
    connection.text_factory = lambda text: text.decode(errors="surrogateescape")
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, MAX_STREAM)
    connection.set_progress_handler(lambda: not budget.spend(_PIECES_PER_CHARGE), _INSTRUCTIONS_PER_CHARGE)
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
    except _ERRORS_FROM_DAMAGE as error:
        budget.require(getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_TOOBIG)


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _quoted_records(text: bytes, delimiter: bytes) -> Iterator[list[bytes]]:
    """The records of CSV text whose fields may be quoted."""
    record = []
    for quoted, bare, after in _FIELD[delimiter].findall(text):
        record.append(quoted.replace(b'""', b'"') + bare)
        if after != delimiter:
            yield record
            record = []


def _bracketed_records(text: bytes, budget: Budget) -> Iterator[list[bytes]]:
    """The values directly inside each pair of brackets, so that a dump on one line keeps its rows apart."""
    groups: list[tuple[bytes, list[bytes]]] = [(b"", [])]
    for token in _TOKEN.finditer(text):
        if not budget.spend():
            return
        if token.lastgroup == "open":
            groups.append((token[0], []))
        elif token.lastgroup != "close":
            groups[-1][1].extend(_token_values(token))
        elif len(groups) > 1:
            opener, values = groups.pop()
            results = _result_of_call(opener, values)
            # Each call reads the whole text that the one inside it gave. No real dump nests them deeply.
            if len(groups) > MAX_DEPTH and results and not budget.search(len(results[0])):
                return
            groups[-1][1].extend(results)
            yield values


def _token_values(token: re.Match[bytes]) -> list[bytes]:
    kind = token.lastgroup or ""
    value = token[kind]
    if kind == "blob":
        return [bytes.fromhex(value.decode())]
    if kind == "sql":
        return [value.replace(b"''", b"'")]
    if kind == "json":
        return [_json_string(value) if b"\\" in value else value]
    if kind == "word":
        return [_BOOLEANS[value.lower()]] if value.lower() in _BOOLEANS else []
    return [value]


def _json_string(escaped: bytes) -> bytes:
    try:
        return str(json.loads(b'"%s"' % escaped, strict=False)).encode(errors="surrogateescape")
    except ValueError:
        return escaped


def _result_of_call(opener: bytes, arguments: list[bytes]) -> list[bytes]:
    """The value of one of the SQL calls with which sqlite3's .dump writes a line break: replace, char and unistr."""
    match opener, arguments:
        case b"char(", [b"10" | b"13" as code]:
            return [bytes([int(code)])]
        case b"replace(", [text, old, b"\n" | b"\r" as new] if old:
            return [text.replace(old, new)]
        case b"unistr(", [text]:
            return [_UNISTR_ESCAPE.sub(lambda escape: bytes.fromhex((escape[1] or b"5c").decode()), text)]
    return []
