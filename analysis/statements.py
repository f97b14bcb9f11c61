"""Runs the SQL of a run's plan, which may only define views and macros and select from them."""

import json
import re
import tempfile
from contextlib import suppress
from pathlib import Path

import duckdb
import zstandard

from studyseal.analysis import database, shortcuts, sql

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
    plan: Plan = json.loads((folder / (ATTACHMENT_SQL if database.attachment_in(folder) else "plan.json")).read_bytes())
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
    with database.connect([folder], partial=partial) as connection:
        if custom:
            # With several, sums of floats and unordered lists differ from run to run.
            connection.execute("SET threads = 1")
        database.confine(connection, folder)
        for item in plan["definitions"]:
            _define(connection, item["name"], item["sql"])
        return [_table(connection, item["name"], item["sql"], custom) for item in plan["tables"]]


def with_shortcuts(folder: Path, plan: Plan, *, partial: bool) -> list[Result]:
    """Only for released SQL. A plan with an earlier release's text takes only the shortcuts that hold for any text."""
    names = {item["name"] for item in (*plan["definitions"], *plan["tables"])}
    if database.attachment_in(folder) or not _is_current(plan):
        names -= _STOOD_IN_FOR

    def quicker(name: str, text: str) -> str:
        return shortcuts.rewritten(name, text) if name in names else text

    with tempfile.TemporaryDirectory() as scratch, database.connect([folder], partial=partial) as connection:
        shortcuts.prepare(connection, database.run_of(folder), Path(scratch))
        database.confine(connection, folder, Path(scratch))
        shortcuts.share(connection, database.run_of(folder), Path(scratch), names)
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
