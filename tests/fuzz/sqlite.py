"""SQLite's write-ahead log, the rows of a database, and the records of its dumps. The first byte says which.

A changed byte in a log only fails its frame's checksum, so the checksums of some inputs are made right here.
"""

import json
import sqlite3
import struct
from contextlib import closing

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.databases import _checksum, checkpointed, dump_records, read_tables

DUMP, LOG, MENDED_LOG = b"d", b"l", b"m"
LOG_STARTS = b"\n#log"
PAGE, LOG_HEADER, FRAME_HEADER = 512, 32, 24


def parse(data):
    form, body = data[:1], data[1:]
    if form == DUMP:
        for _ in dump_records(body, Budget()):
            pass
        return
    database, _, log = body.partition(LOG_STARTS)
    read_tables(checkpointed(database, _mended(log) if form == MENDED_LOG else log, Budget()), Budget())


def _mended(log):
    mended, sums = bytearray(log), (int.from_bytes(log[24:28]), int.from_bytes(log[28:32]))
    for at in range(LOG_HEADER, len(log) - FRAME_HEADER - PAGE + 1, FRAME_HEADER + PAGE):
        page = log[at + FRAME_HEADER : at + FRAME_HEADER + PAGE]
        sums = _checksum("<" if log[3] == 0x82 else ">", log[at : at + 8] + page, *sums)
        mended[at + 8 : at + FRAME_HEADER] = log[16:24] + struct.pack(">II", *sums)
    return bytes(mended)


def seeds(folder):
    rows = [(1, "Ada, 'the first'", 2.5, b"\0\1"), (2, 'two\nlines "quoted"', None, b"x" * 700)]
    for encoding in ("UTF-8", "UTF-16le"):
        path = folder / f"{encoding}.db"
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            connection.executescript(f"""
                PRAGMA encoding = '{encoding}'; PRAGMA page_size = {PAGE};
                CREATE TABLE t (id INTEGER PRIMARY KEY, name, total, photo, twice AS (total * 2));
                CREATE TABLE keyed (name PRIMARY KEY) WITHOUT ROWID; CREATE VIEW v AS SELECT * FROM t;
                INSERT INTO keyed VALUES ('one'); PRAGMA journal_mode = WAL;
            """)
            connection.executemany("INSERT INTO t VALUES (?, ?, ?, ?)", rows)
            both = path.read_bytes() + LOG_STARTS + path.with_suffix(".db-wal").read_bytes()
            yield from (LOG + both, MENDED_LOG + both, DUMP + "\n".join(connection.iterdump()).encode())
        yield LOG + path.read_bytes()
    yield DUMP + json.dumps([{"id": row[0], "name": row[1], "paid": True} for row in rows]).encode()
    yield DUMP + b'id,name\r\n1,"Ada, ""the first"""\n2|b\t3;4\n'
    yield DUMP + rb"INSERT INTO t VALUES(replace('a\nb','\n',char(10)),unistr('a\u000ab\\'),X'00ff',-1.5e3);"
