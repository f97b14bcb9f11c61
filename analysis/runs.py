"""Runs and attachments that are open for queries: their files as views, and their result tables beside those."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from studyseal.analysis import database, sql
from studyseal.analysis.combine import side_by_side, with_column
from studyseal.analysis.compute import Table, compute_tables

if TYPE_CHECKING:
    import polars

# Until a query needs a result table, its view selects from a table of this name, which does not exist.
NOT_COMPUTED = "not_computed_yet"


@dataclass(frozen=True)
class Runs:
    """Runs and attachments that are open for queries. In every view, the column `run` is a folder's path.

    Each result table is a view too, and is computed when a query first selects from it.
    """

    folders: tuple[Path, ...]
    _connection: duckdb.DuckDBPyConnection
    # The names of the result tables whose views are still empty.
    _waiting: list[str] = field(default_factory=list)

    @property
    def partial(self) -> bool:
        """Whether any of the runs is not sealed yet."""
        return any(map(_is_partial, self.folders))

    @property
    def connection(self) -> duckdb.DuckDBPyConnection:
        """The database that holds the views. What it will be asked is unknown, so all result tables are computed."""
        with suppress(database.TableError):
            self._fill(self._waiting)
        return self._connection

    def relation(self, query: str, parameters: object = None) -> duckdb.DuckDBPyRelation | None:
        """The result of a query as DuckDB gives it, or None for a statement that gives no rows."""
        # Of several statements, those before the one that fails could not safely be run again.
        if len(self._connection.extract_statements(query)) > 1:
            self._fill([name for name in self._waiting if name.lower() in query.lower()])
        while True:
            try:
                return self._connection.sql(query, params=parameters)
            except duckdb.CatalogException as error:
                missing = re.search(rf"{NOT_COMPUTED}_(\w+)", str(error))
                if not missing or not (needed := [name for name in self._waiting if _key(name) == missing[1]]):
                    raise
            self._fill(needed)

    def sql(self, query: str, parameters: object = None) -> "polars.DataFrame":
        """The result of a DuckDB query over the views. `parameters` fill its `?` or `$name` placeholders."""
        import polars

        return polars.DataFrame(self.relation(query, parameters))

    def view(self, name: str) -> "polars.DataFrame":
        """All the rows of one view, such as `records`."""
        return self.sql("FROM query_table(?)", [name])

    def table(self, name: str) -> "polars.DataFrame":
        """A result table, computed again for each run that has it, by that run's own SQL. Runs are never pooled."""
        import polars

        if name not in (names := _table_names(self.folders)):
            raise ValueError(f"There is no table {name}. The tables are: {', '.join(names)}.")
        [table] = self._computed([name])
        return polars.DataFrame(list(table.rows), list(table.columns), orient="row", infer_schema_length=None)

    def _computed(self, names: Sequence[str]) -> list[Table]:
        return side_by_side(
            {
                str(folder): [
                    with_column(table, 0, "partial", [table.partial] * len(table.rows))
                    for table in compute_tables(folder, partial=_is_partial(folder), only=names)
                ]
                for folder in self.folders
            }
        )

    def _fill(self, names: Sequence[str]) -> None:
        for table in self._computed(names) if names else ():
            if table.name in self._waiting:
                stored = f"results.t{_key(table.name)}"
                columns = ", ".join(f"unnest(?) AS {_quoted(column)}" for column in table.columns)
                values = [[row[place] for row in table.rows] for place in range(len(table.columns))]
                self._connection.execute(f"CREATE TABLE {stored} AS SELECT {columns}", values)
                self._connection.execute(f"CREATE OR REPLACE VIEW {_quoted(table.name)} AS FROM {stored}")
                self._waiting.remove(table.name)


def open_runs(*folders: str | os.PathLike[str]) -> Runs:
    """Open one or more runs or attachments, sealed or not. This reads them; `studyseal verify` is what checks them.

    The views are `episodes`, `records`, `determinism_episodes`, `agent_episodes`, `challenge_episodes`, `models`,
    `conditions`, `boots` and `exchanges`, and each result table, such as `challenge`.
    """
    paths = tuple(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    if not paths:
        raise ValueError("Name at least one run folder.")
    for path in paths:
        if not ((run := database.run_of(path)) / "plan.json").is_file() or not any(run.glob("receipts/*.jsonl*")):
            raise ValueError(f"{path} holds no plan and receipts. Name a folder in which `studyseal run` has started.")
    connection = with_views(paths, sql.ALL)
    return Runs(paths, connection, _list_result_tables(connection, _table_names(paths)))


def with_views(folders: Sequence[Path], names: tuple[str, ...]) -> duckdb.DuckDBPyConnection:
    """A new database with these of this release's views and macros, over runs and attachments at resolved paths."""
    connection = database.connect(folders, partial=any(map(_is_partial, folders)))
    if any(map(database.attachment_in, folders)):
        _define_for_each(connection, folders, names)
    else:
        for text in sql.definitions(names).values():
            connection.execute(text)
    return connection


def _define_for_each(connection: duckdb.DuckDBPyConnection, folders: Sequence[Path], names: tuple[str, ...]) -> None:
    """Gives each folder views of its own, with its own variables, and joins those. One set can read one attachment."""
    for number, folder in enumerate(folders):
        connection.execute(f"CREATE SCHEMA folder_{number}; USE folder_{number}")
        variables = database.variables_for([folder]) | {"path": str(folder)}
        for name, value in variables.items():
            connection.execute(f"SET VARIABLE {name}_{number} = ?", [value])
        for text in sql.definitions(names, mended=database.is_mended(folder)).values():
            connection.execute(re.sub(rf"(?<=getvariable\(')({'|'.join(variables)})(?='\))", rf"\1_{number}", text))
    connection.execute("USE main")
    for name, text in sql.definitions(names).items():
        if f"CREATE VIEW {name} " in text:
            has_run = "run" in connection.sql(f"FROM folder_0.{name}").columns
            part = "SELECT * REPLACE (getvariable('path_{0}') AS run) " * has_run + "FROM folder_{0}."
            parts = (part.format(number) + name for number in range(len(folders)))
            connection.execute(f"CREATE VIEW {name} AS {' UNION ALL '.join(parts)}")
        else:
            connection.execute(text)


def _list_result_tables(connection: duckdb.DuckDBPyConnection, names: Sequence[str]) -> list[str]:
    """Gives each table an empty view, and returns their names. A study's own table never replaces another view."""
    taken, listed, statements = set(sql.ALL), [], ["CREATE SCHEMA results"]
    for name in names:
        if name.lower() not in taken:
            taken.add(name.lower())
            listed.append(name)
            absent = f"results.{NOT_COMPUTED}_{_key(name)}"
            statements.append(f"CREATE TABLE {absent} (run VARCHAR)")
            statements += [f"CREATE VIEW {_quoted(name)} AS FROM {absent}", f"DROP TABLE {absent}"]
    connection.execute("; ".join(statements))
    return listed


def _table_names(folders: Sequence[Path]) -> list[str]:
    return list(dict.fromkeys(table["name"] for folder in folders for table in database.read_sql(folder)["tables"]))


def _key(name: str) -> str:
    """A name, which may be a stranger's, in characters that need no quotes."""
    return name.encode().hex()


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _is_partial(folder: Path) -> bool:
    return not (folder / "seal.json").exists()
