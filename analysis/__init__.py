"""SQL views and tables over run folders. `open_runs` gives them to a notebook, as DuckDB views and polars frames."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import duckdb

from studyseal.analysis import database, sql
from studyseal.analysis.compute import compute_tables

if TYPE_CHECKING:
    import polars


@dataclass(frozen=True)
class Runs:
    """Run folders that are open for queries. `connection` holds the views, whose `run` column is a folder's path."""

    folders: tuple[Path, ...]
    connection: duckdb.DuckDBPyConnection

    @property
    def partial(self) -> bool:
        """Whether any of the runs is not sealed yet."""
        return any(map(_is_partial, self.folders))

    def sql(self, query: str, parameters: object = None) -> "polars.DataFrame":
        """The result of a DuckDB query over the views. `parameters` fill its `?` or `$name` placeholders."""
        import polars

        return polars.DataFrame(self.connection.sql(query, params=parameters))

    def view(self, name: str) -> "polars.DataFrame":
        """All the rows of one view, such as `records`."""
        return self.sql("FROM query_table(?)", [name])

    def table(self, name: str) -> "polars.DataFrame":
        """One of the plan's tables, computed again for each run. Runs are never pooled."""
        import polars

        rows = []
        for folder in self.folders:
            tables = {table.name: table for table in compute_tables(folder, partial=_is_partial(folder))}
            if name not in tables:
                raise ValueError(f"{folder} has no table {name}. Its tables are: {', '.join(tables)}.")
            rows += [{"run": str(folder), "partial": tables[name].partial, **row} for row in tables[name].dicts()]
        return polars.DataFrame(rows, infer_schema_length=None)


def open_runs(*folders: str | os.PathLike[str]) -> Runs:
    """Open one or more run folders, sealed or not. This reads them; `studyseal verify` is what checks them.

    The views are `episodes`, `records`, `determinism_episodes`, `agent_episodes`, `challenge_episodes`, `models`,
    `conditions`, `boots` and `exchanges`.
    """
    paths = tuple(dict.fromkeys(Path(folder).expanduser().resolve() for folder in folders))
    if not paths:
        raise ValueError("Name at least one run folder.")
    for path in paths:
        if not (path / "plan.json").is_file() or not any(path.glob("receipts/*.jsonl*")):
            raise ValueError(f"{path} holds no plan and receipts. Name a folder in which `studyseal run` has started.")
    connection = database.connect(paths, partial=any(map(_is_partial, paths)))
    for text in sql.definitions().values():
        connection.execute(text)
    return Runs(paths, connection)


def _is_partial(folder: Path) -> bool:
    return not (folder / "seal.json").exists()
