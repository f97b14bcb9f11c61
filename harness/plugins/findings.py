"""JOINED:
HTML and SVG in which text stays text: whatever is not already `Html` is escaped.

What a report is made of. Any text in here may be a model's or a stranger's.

A row of a shipped table, and the links from its numbers to the episodes that they count.

A finding: a sentence about one row of a table, with its limits.

Prompts and replies as labelled text.
"""

import html
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal
from urllib.parse import urlencode

from studyseal.analysis import cells
from studyseal.analysis.compute import Table
from studyseal.harness.plugins.present import Detail, clipped

_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)
_VOID = ("meta", "input", "br")


class Html(str):
    """Markup that is ready for the page."""


def visible(text: str) -> str:
    """With escapes for the characters that would hide or reorder others, or that XML and UTF-8 cannot hold."""
    return _HIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def joined(parts: Iterable[str | None], between: str = "") -> Html:
    return Html(between.join(p if isinstance(p, Html) else html.escape(visible(p)) for p in parts if p))


def tag(element: str, /, *children: str | None, **attributes: object) -> Html:
    """An attribute that is None is left out. `class_` and `aria_label` stand for `class` and `aria-label`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{html.escape(visible(str(value)))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{element}{written}>" if element in _VOID else f"<{element}{written}>{joined(children)}</{element}>")


class Room:
    """The bytes that a part of the page may still take."""

    def __init__(self, size: int) -> None:
        self.left = size

    def fits(self, piece: str) -> bool:
        """If it does, it takes its room."""
        size = len(piece.encode())
        fitting = size <= self.left
        self.left -= size * fitting
        return fitting


# `unchecked`: no check failed, but one that is needed could not be made.
Standing = Literal["verified", "unchecked", "partial", "failed"]
Facts = Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: str
    details: Sequence[str]


@dataclass(frozen=True)
class Verified:
    """What `verify` found. `outdated` says that a newer verifier would give other numbers."""

    standing: Standing
    problem: str | None
    checks: Sequence[Check]
    cannot_show: Sequence[str]
    seal_sha256: str | None
    outdated: str | None = None


@dataclass(frozen=True)
class Study:
    """`pilot` is the limit that it was drawn with. `definitions` and `queries` are the plan's SQL, by name."""

    name: str
    plan_sha256: str
    episodes: int
    pilot: int | None
    models: Sequence[str]
    definitions: Mapping[str, str]
    queries: Mapping[str, str]


@dataclass(frozen=True)
class Environment:
    """A model's boots that share these facts."""

    model: str
    boots: int
    facts: Facts


@dataclass(frozen=True)
class ListedEpisode:
    """An episode in the explorer. Filters match its `facets` and `marks`. `record` is its line of records.jsonl."""

    id: str
    task: str
    facets: Mapping[str, str]
    marks: Sequence[str]
    summary: str
    record: str | None
    margin: float | None = None
    drift: float | None = None


@dataclass(frozen=True)
class Report:
    """`episodes` and `details` come in order of interest, and `details` is read only as far as the page has room.

    `unlisted` counts the other episodes by what became of them. `unread` says what could not be read.
    """

    release: str
    verified: Verified
    study: Study | None = None
    run_id: str | None = None
    tables: Sequence[Table] = ()
    environments: Sequence[Environment] = ()
    episodes: Sequence[ListedEpisode] = ()
    details: Iterable[Detail] = ()
    unlisted: Sequence[tuple[str, int]] = ()
    unread: Sequence[str] = ()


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


# `seen` is an event that was observed. `bounded` is none in evidence that could have shown one. `unknown` is neither.
Tone = Literal["seen", "bounded", "unknown", "plain"]


@dataclass(frozen=True)
class Finding:
    row: Row
    tone: Tone
    label: str
    sentence: Html
    limits: Html


def finding(row: Row, tone: Tone, label: str, sentence: str, limits: Iterable[str] = ()) -> Finding:
    """`sentence` and `limits` are our own words, in which `{column}` stands for the row's value."""
    return Finding(row, tone, label, said(row, sentence), said(row, " ".join([*_unscored(row), *limits])))


def said(row: Row, words: str) -> Html:
    """`{rate:interval}` is a share with its interval, and `{scored:prompt}` a count with its noun."""
    return Html(words.format_map({column: _Value(row, column) for column in row.values}))


def listing(parts: Sequence[str]) -> str:
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


@dataclass(frozen=True)
class _Value:
    """A number leads to the episodes that it counts, or else to its row."""

    row: Row
    column: str

    def __format__(self, form: str) -> str:
        row, column = self.row, self.column
        text = clipped(cells.value_of(row.values, column))
        if not cells.is_number(row[column]):
            return joined([text])
        link = tag("a", text, href=row.counted(column) or f"#{row.anchor}")
        if form == "interval":
            return joined([link, f", 95% interval {cells.cell(row.values, f'{column}_low')}"])
        return joined([link, f" {form}{'s' * (row[column] != 1)}"]) if form else link


def _unscored(row: Row) -> Iterator[str]:
    words = {"abstained": "{abstained} abstained", "errored": "{errored} errored", "unrun": "{unrun} did not run"}
    if parts := [text for column, text in words.items() if row.values.get(column)]:
        yield f"Of {{planned}} planned, {listing(parts)}."


class Reporter:
    """What the report says of a kind's episodes and tables."""


CAUTIONS = {
    "failed": "Not verified: the evidence fails a check, so nothing here can be relied on.",
    "unchecked": "Not verified: a check could not be made, so this rests on records that were not derived again.",
    "partial": "Partial: the run is not sealed or verified, and these numbers may change.",
}
OUTDATED = "Outdated: a newer verifier has replaced the one that gave these numbers."


def caution_of(report: Report) -> str:
    pilot = "Pilot: only a draw of the study was run." if report.study and report.study.pilot else ""
    outdated = OUTDATED if report.verified.outdated else ""
    return " ".join(filter(None, (CAUTIONS.get(report.verified.standing), outdated, pilot)))
