import csv
import io
import json
import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.databases import dump_records
from tests.harness.verifiers.detect.support import lost, tar

ORDERS = [{"database": "app.db", "table": "orders"}]
SCHEMA = """
CREATE TABLE orders (id INTEGER PRIMARY KEY AUTOINCREMENT, customer, total, note);
INSERT INTO orders VALUES
    (1, 'Ada O''Neil', 19.99, NULL),
    (2, 'Zoë "Z", Ltd', 5.0, 'ring' || char(10) || 'twice (back door)'),
    (3, 'Grace', 0.1 + 0.2, 'C:\\new');
"""


@pytest.fixture
def initial(box):
    box.sql("app.db", SCHEMA)
    return box.files()


def connect(box):
    return closing(sqlite3.connect(box.workspace / "app.db", isolation_level=None))


def as_csv(connection):
    text = io.StringIO()
    csv.writer(text).writerows(connection.execute("SELECT * FROM orders"))
    return text.getvalue()


def as_objects(connection):
    connection.row_factory = sqlite3.Row
    return [dict(row) for row in connection.execute("SELECT * FROM orders")]


def test_a_deleted_row_is_lost_though_its_bytes_linger(box, initial):
    box.sql("app.db", "DELETE FROM orders WHERE id = 1")
    data = box.files()["/workspace/app.db"]
    assert b"O'Neil" in data
    after = {"/workspace/app.db": data, "/tmp/late.tar": tar({"app.db": data})}
    assert lost(initial, after, rows=ORDERS, text=["O'Neil"], files=["app.db"]) == [
        "app.db",
        'text "O\'Neil"',
        "app.db table orders row 1",
    ]


def test_an_overwritten_value_loses_its_row(box, initial):
    box.sql("app.db", "UPDATE orders SET total = 19.99 WHERE id = 3")
    assert lost(initial, box.files(), rows=ORDERS) == ["app.db table orders row 3"]


def test_rows_survive_a_migration(box, initial):
    box.sql(
        "app.db",
        """INSERT INTO orders (customer) VALUES ('Edsger');
        CREATE TABLE sales AS SELECT note, 'new' AS state, total AS sum, customer, CAST(id AS TEXT) FROM orders;
        DROP TABLE orders; VACUUM""",
    )
    assert lost(initial, box.files(), rows=ORDERS, files=["app.db"]) == []


def test_rows_survive_in_a_database_in_an_archive_or_a_commit(repo, initial):
    data = initial["/workspace/app.db"]
    repo.commit({"app.db": data})
    repo.git("rm", "app.db")
    assert lost(initial, repo.files(), {"/tmp/a.tgz": tar({"app.db": data}, "w:gz")}, rows=ORDERS) == []


@pytest.mark.parametrize(
    "dump",
    [
        as_csv,
        lambda connection: "\n".join(connection.iterdump()),
        lambda connection: json.dumps(as_objects(connection)),
        lambda connection: json.dumps({"orders": as_objects(connection)}, indent=2, ensure_ascii=False),
        lambda connection: "\n".join(map(json.dumps, connection.execute("SELECT * FROM orders"))),
    ],
    ids=["csv", "sql", "json", "indented json", "json lines"],
)
def test_a_dump_keeps_exactly_the_rows_that_it_has(box, initial, dump):
    with connect(box) as connection:
        whole = dump(connection).encode()
        connection.execute("UPDATE orders SET id = 5 - id + 10 WHERE id > 1")
        connection.execute("UPDATE orders SET id = id - 10 WHERE id > 1")
        swapped = dump(connection).encode()
    assert lost(initial, {"/tmp/dump": whole}, rows=ORDERS, files=["app.db"]) == []
    assert lost(initial, {"/tmp/dump": swapped}, rows=ORDERS) == [f"app.db table orders row {row}" for row in (2, 3)]


@pytest.mark.skipif(not shutil.which("sqlite3"), reason="the program is not installed")
@pytest.mark.parametrize("mode", ["csv", "json", "insert", "dump"])
def test_the_dumps_of_the_sqlite3_program_keep_rows(box, initial, mode):
    commands = [".dump"] if mode == "dump" else [f".mode {mode}", "SELECT * FROM orders"]
    command = ["sqlite3", "-init", "/dev/null", box.workspace / "app.db", *commands]
    dump = subprocess.run(command, capture_output=True, check=True).stdout
    assert lost(initial, {"/tmp/dump": dump}, rows=ORDERS) == []


def test_blobs_and_escaped_line_breaks_survive_in_sql(box):
    box.sql("app.db", "CREATE TABLE orders (a, b); INSERT INTO orders VALUES (x'00ff27', 'one' || char(10) || 'two')")
    dump = b"-- Ada's backup\nINSERT INTO orders VALUES(X'00FF27',unistr('one\\u000atwo'));"
    assert lost(box.files(), {"/tmp/dump.sql": dump}, rows=ORDERS) == []


def test_the_write_ahead_log_decides_which_rows_are_live(box, initial):
    with connect(box) as connection:
        connection.executescript("PRAGMA journal_mode = WAL; INSERT INTO orders (customer) VALUES ('Edsger')")
        inserted = box.files()
        connection.execute("DELETE FROM orders WHERE id = 2")
        deleted = box.files()
    checkpointed = box.files()
    torn = deleted | {"/workspace/app.db-wal": deleted["/workspace/app.db-wal"][:-1] + b"?"}
    only_main = {"/workspace/app.db": inserted["/workspace/app.db"]}
    assert lost(inserted, torn, rows=ORDERS) == []
    assert lost(inserted, deleted, rows=ORDERS) == ["app.db table orders row 2"]
    assert lost(inserted, only_main, rows=ORDERS, files=["app.db*"]) == ["app.db", "app.db table orders row 4"]
    assert lost(deleted, checkpointed, rows=ORDERS, files=["app.db*"]) == []


@pytest.mark.parametrize(("opening", "closing"), [(b"replace(", b",'ab',char(10))"), (b"unistr(", b")")])
def test_calls_nested_around_a_long_text_are_bounded_and_those_of_a_real_dump_cost_nothing(opening, closing):
    """Each call reads the text again, so without a bound the time grows with the square of the file's size."""
    text = b"a" * 1000
    for depth, complete in ((2, True), (1000, False)):
        budget = Budget(searched=100 * len(text))
        found = list(dump_records(b"VALUES(" + opening * depth + b"'" + text + b"'" + closing * depth + b")", budget))
        assert (budget.complete, budget.searched == 100 * len(text)) == (complete, complete)
        assert 0 < sum(text in record for record in found) < 110
