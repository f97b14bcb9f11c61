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

# The views and macros, each after those that it uses. A plan holds the base, and the `views` that its kinds name.
BASE = ("wilson", "run_files", "episodes", "records", "episode_outcomes")
ALL = (
    *BASE,
    "models",
    "effective_size",
    "paired_bound",
    "effect_bound",
    "batch_of",
    "is_likely_bug",
    "determinism_episodes",
    "no_determinism_episodes",
    "effects_on",
    "conditions",
    "agent_episodes",
    "challenge_episodes",
    "boots",
    "exchanges",
)
# Tables that a run with version 1 of the verifiers may lack, each by the one that it comes with.
COMES_WITH = {"leaks": "losses", "effects": "logprob_effects", "answers": "determinism_accuracy"}
# The tables that show a study to have expected answers. It gets OVERALL, and with `engine_settings` BY_SETTING.
GRADED, OVERALL, BY_SETTING = ("challenge", "determinism_accuracy"), "accuracy", "accuracy_by_setting"
# The views that BY_SETTING needs, whichever kinds the study has.
BY_SETTING_VIEWS = ("models", "paired_bound", "batch_of", "boots")


def definitions(names: tuple[str, ...] = ALL, *, mended: bool = False) -> dict[str, str]:
    """The SQL of these views and macros, by name. A `mended` attachment's read its own episodes.jsonl."""
    files = (f"mended_{name}" if mended and name in ("run_files", "episodes") else name for name in names)
    return {name: _shipped("views")[name] for name in files}


def table_names() -> set[str]:
    return set(_shipped("tables"))


def table(name: str) -> str:
    return _shipped("tables")[name]


def updated_tables(stored: Mapping[str, str]) -> dict[str, str]:
    """A plan's tables by name, each released text replaced by this release's. An author's own SQL is kept."""
    tables = {name: table(name) if is_listed("tables", name, text) else text for name, text in stored.items()}
    return tables | {new: table(new) for old, new in COMES_WITH.items() if old in tables and new not in tables}


def is_released(name: str, text: str, views: list[tuple[str, str]]) -> bool:
    """Whether a table and each of its plan's `views`, a name and a text, are word for word what some release ships."""
    return (is_current("tables", name, text) or is_listed("tables", name, text)) and are_released_views(views)


def are_released_views(views: list[tuple[str, str]]) -> bool:
    """Whether each view, a name and a text, is word for word what some release ships."""
    return all(is_current("views", *view) or is_listed("views", *view) for view in views)


def is_current(folder: Folder, name: str, text: str) -> bool:
    """Whether this is the text that this release ships under that name."""
    return _shipped(folder).get(name) == text


def is_listed(folder: Folder, name: str, text: str) -> bool:
    """Whether `released-sql.lock` has this text's digest under that name."""
    digest = hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()
    return f"{digest}  {folder}/{name}.sql" in _listed()


@functools.cache
def _shipped(folder: Folder) -> dict[str, str]:
    files = (resources.files(__package__) / folder).iterdir()
    return {file.name.removesuffix(".sql"): file.read_text("utf-8") for file in files if file.name.endswith(".sql")}


@functools.cache
def _listed() -> frozenset[str]:
    return frozenset((resources.files(__package__) / "released-sql.lock").read_text("utf-8").splitlines())
