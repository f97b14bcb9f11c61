"""The SQL that this release ships, and the SQL that earlier releases shipped.

A run's plan holds the text of its SQL. `released-sql.lock` has the SHA-256 of every text that was ever released, as
`sha256sum` prints it, so a view or table can be edited without making the runs that hold its old text "custom".
"""

import functools
import hashlib
from collections.abc import Mapping
from importlib import resources
from typing import Literal

Folder = Literal["views", "tables"]

# In the order that they depend on each other. A plan holds the base, and those that its kinds' tables need.
BASE = ("wilson", "run_files", "episodes", "records")
ALL = (
    *BASE,
    "models",
    "effective_size",
    "paired_bound",
    "effect_bound",
    "determinism_episodes",
    "conditions",
    "agent_episodes",
    "challenge_episodes",
    "boots",
    "exchanges",
)


def definitions(names: tuple[str, ...] = ALL) -> dict[str, str]:
    return {name: (resources.files(__package__) / "views" / f"{name}.sql").read_text("utf-8") for name in names}


def table_names() -> set[str]:
    return {path.name.removesuffix(".sql") for path in (resources.files(__package__) / "tables").iterdir()}


def table(name: str) -> str:
    return (resources.files(__package__) / "tables" / f"{name}.sql").read_text("utf-8")


def updated_tables(stored: Mapping[str, str]) -> dict[str, str]:
    """A plan's tables by name, each released text replaced by this release's. An author's own SQL is kept."""
    tables = {name: table(name) if is_listed("tables", name, text) else text for name, text in stored.items()}
    # Version 1 of the verifiers looked for no losses in env-leak episodes, so a run of only those has no such table.
    return tables | ({"losses": table("losses")} if "leaks" in tables and "losses" not in tables else {})


def is_released(name: str, text: str, over: list[tuple[str, str]]) -> bool:
    """Whether a table and each definition under it are word for word what this or an earlier release ships.

    The base must be there, since the shortcuts would give a table without it, and the SQL as written would not.
    """
    based = tuple(defined for defined, _ in over[: len(BASE)]) == BASE
    statements: list[tuple[Folder, str, str]] = [("tables", name, text), *(("views", *view) for view in over)]
    return based and all(is_current(*statement) or is_listed(*statement) for statement in statements)


def is_current(folder: Folder, name: str, text: str) -> bool:
    """Whether this is the text that this release ships under that name."""
    return _current()[folder].get(name) == text


def is_listed(folder: Folder, name: str, text: str) -> bool:
    """Whether `released-sql.lock` has this text's digest under that name."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return f"{digest}  {folder}/{name}.sql" in _listed()


@functools.cache
def _current() -> dict[Folder, dict[str, str]]:
    return {"views": definitions(), "tables": {name: table(name) for name in table_names()}}


@functools.cache
def _listed() -> frozenset[str]:
    return frozenset((resources.files(__package__) / "released-sql.lock").read_text("utf-8").splitlines())
