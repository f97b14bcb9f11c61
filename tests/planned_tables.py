"""A quicker way to a small run's tables, for shortcuts.py. The same SQL runs on the same rows.

Nearly all the time for a small run's tables goes on starting DuckDB and planning queries. DuckDB plans a query again
whenever it reads a table or a file, but not if its rows come as parameters. So each table is prepared once, with a
parameter in place of each view, and only the views are planned for each run.
"""

import re
import threading

from studyseal.analysis import database


def words_in(text):
    return set(re.findall(r"\w+", re.sub("--.*", "", text)))


class PlannedTables:
    """A database with one plan's views and macros. DuckDB reads the run in `folder` when it defines them."""

    def __init__(self, folder, statements, *, partial):
        self._connection, self._lock = database.connect([folder], partial=partial), threading.Lock()
        self._connection.execute("SET threads = 1; SET enable_external_file_cache = false")
        database._define(self._connection, statements)
        texts = {each["name"]: each["sql"] for each in statements["definitions"]}
        self._views = {name for name, text in texts.items() if f"CREATE VIEW {name} " in text}
        self._macros = {name: words_in(text) for name, text in texts.items() if name not in self._views}
        # For each table's SQL, the statement that executes it.
        self._prepared = {}

    def results(self, folder, tables, *, partial):
        """What `database.run_released` gives for these tables."""
        views = {table["sql"]: self._views_in(table["sql"]) for table in tables}
        variables = database.variables_for([folder]) | {"partial": partial, "line_bytes": database.SHORT_LINE_BYTES}
        with self._lock:
            for name, value in variables.items():
                self._connection.execute(f"SET VARIABLE {name} = ?", [value])
            for view in set().union(*views.values()):
                self._connection.execute(f"SET VARIABLE rows_of_{view} = (SELECT list(found) FROM {view} AS found)")
            # A table that still reached a view would keep this run's path in its plan. Now it fails instead.
            self._connection.execute("SET VARIABLE runs = ['/no/run']")
            return [self._result(table["sql"], views[table["sql"]]) for table in tables]

    def _views_in(self, text):
        words = words_in(text)
        return sorted(self._views & words.union(*(self._macros.get(word, ()) for word in words)))

    def _result(self, text, views):
        if text not in self._prepared:
            name, rows = f"table_{len(self._prepared)}", [f"getvariable('rows_of_{view}')" for view in views]
            types = self._connection.execute("SELECT " + ", ".join(f"typeof({each})" for each in rows)).fetchone()
            given = (
                f"{view} AS (SELECT unnest(${number}::{type_}, max_depth := 2))"
                for number, (view, type_) in enumerate(zip(views, types, strict=True), 1)
            )
            self._connection.execute(f"PREPARE {name} AS WITH {', '.join(given)} FROM ({text}\n)")
            self._prepared[text] = f"EXECUTE {name}({', '.join(rows)})"
        result = self._connection.execute(self._prepared[text])
        return tuple(column[0] for column in result.description), tuple(result.fetchall())
