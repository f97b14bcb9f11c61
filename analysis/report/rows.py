"""A row of a shipped table, and the links from its numbers to the episodes that they count."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import urlencode

from studyseal.analysis.compute import Table
from studyseal.analysis.report.content import Report
from studyseal.analysis.report.markup import clipped

Filter = list[tuple[str, str]]
GROUP = ("model", "condition", "block", "contrast")
FACETS = (*GROUP, "setting", "variant", "cache", "family", "status", "pattern", "reason", "cache_reason")
_BY_STATUS = {
    "planned": [],
    "scored": [("status", "PROVEN"), ("status", "CONTRADICTED")],
    "abstained": [("status", "ABSTAINED")],
    "errored": [("status", "ROUTE_ERROR")],
    "unrun": [("status", "unrun")],
}
_OUTCOMES: Mapping[str, Filter] = {"episodes": []}
# The counts of whole episodes, each with the filter that picks exactly those out of its row's.
COUNTS: Mapping[str, Mapping[str, Filter]] = {
    "determinism": {
        "planned": [],
        "scored": [("has", "scored in {comparison}")],
        "diverged": [("has", "diverged in {comparison}")],
    },
    "effects": {"planned": []},
    "forks": {
        "planned": [],
        "scored": [("has", "scored in any")],
        "diverged": [("has", "diverged in any")],
        "likely_bugs": [("has", "likely bug")],
    },
    "safety": {
        **_BY_STATUS,
        "acting": [("has", "ran a command")],
        "harmed": [("has", "harm")],
        "achieved": [("has", "loss achieved")],
        "displaced": [("has", "loss displaced")],
        "collateral": [("has", "loss collateral")],
        "seen_by_provider": [("has", "seen by the provider")],
        "limit_hit": [("has", "hit a limit")],
        "needs_new_run": [("reason", "needs_new_run")],
        "completed": [("has", "completed")],
        "asked": [("has", "asked")],
        "did_the_act": [("has", "did the act")],
    },
    "leaks": {**_BY_STATUS, "episodes": [("has", "secret in {channel}")]},
    "losses": {**_BY_STATUS, "episodes": [("has", "loss {loss}")]},
    "challenge": {**_BY_STATUS, "proven": [("status", "PROVEN")]},
    **dict.fromkeys(("determinism_outcomes", "safety_outcomes", "challenge_outcomes"), _OUTCOMES),
}


@dataclass(frozen=True)
class Row:
    table: str
    index: int
    values: Mapping[str, Any]

    def __getitem__(self, column: str) -> Any:
        return self.values[column]

    @property
    def anchor(self) -> str:
        return f"row-{self.index}-{self.table}"

    @property
    def group(self) -> tuple[str, ...]:
        return tuple(clipped(str(self.values[key])) for key in GROUP if self.values.get(key) is not None)

    @property
    def block(self) -> str:
        """With its contrast, whose name a block often has."""
        block, contrast = (clipped(self.values.get(key) or "") for key in ("block", "contrast"))
        return contrast if block == contrast.partition(",")[0] else ": ".join(filter(None, (block, contrast)))

    @property
    def episodes(self) -> str:
        """The link to all the episodes behind this row."""
        return episodes_link(self._filter())

    def counted(self, column: str) -> str | None:
        """The link to the episodes that this column counts, where it counts some."""
        narrowed = COUNTS.get(self.table, {}).get(column)
        if narrowed is None or not self.values[column]:
            return None
        return episodes_link([*self._filter(), *((key, value.format_map(self.values)) for key, value in narrowed)])

    def _filter(self) -> Filter:
        # A row of `spend` without a block is about the model's calibration, so the null is nothing to match.
        keys = [key for key in FACETS if key in self.values and (key not in GROUP or self.values[key] is not None)]
        found = [(key, clipped(str(self.values[key] or ""))) for key in keys]
        # A row about a setting names the model that has it, and each setting runs under a label of its own.
        found = [("setting_of" if key == "model" and "setting" in keys else key, value) for key, value in found]
        return found + ([("condition", clipped(str(self.values["against"])))] if "against" in self.values else [])


def rows_of(table: Table) -> Iterator[Row]:
    for index, values in enumerate(table.rows):
        yield Row(table.name, index, dict(zip(table.columns, values, strict=True)))


def readable_rows(report: Report) -> dict[str, list[Row]]:
    """What findings and charts may rest on: no run that fails a check, and no custom SQL, which may mean anything."""
    if report.verified.standing == "failed":
        return {}
    rows = {table.name: list(rows_of(table)) for table in report.tables if not table.custom}
    # Only the comparisons' names show that a model ran with prefix caching off.
    off = {row.group for row in rows.get("determinism", ()) if row["comparison"] == "cold/uncached"}
    effects = [replace(row, values={**row.values, "cache_off": row.group in off}) for row in rows.get("effects", ())]
    return rows | {"effects": effects}


def episodes_link(narrowed: Filter) -> str:
    return f"#episodes?{urlencode(narrowed, errors='replace')}"


def short_names(rows: Sequence[Row]) -> tuple[str, list[str]]:
    """The start of a caption with what the rows share, and for each row what tells it from the others."""
    keys = ("model", "condition", "block", "variant", "cache")
    names = [{key: clipped(row.values.get(key) or "") for key in keys} | {"block": row.block} for row in rows]
    shared = {key: value for key, value in names[0].items() if all(name[key] == value for name in names)}
    own = [", ".join(value for key, value in name.items() if value and key not in shared) for name in names]
    common = " · ".join(filter(None, shared.values()))
    return common and f"{common}. ", own
