"""The accuracy chart: a point and an interval for each model, condition and run, for one run or several.

Each line is labelled where it stands and all are drawn in ink, so the chart reads the same in black and white.
"""

import itertools
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from studyseal.adapters.wire import Json
from studyseal.analysis import cells
from studyseal.analysis.combine import QUESTION, comparing_order
from studyseal.analysis.compute import Table
from studyseal.harness.plugins.findings import SHAPES, Chart, Row, share_axis
from studyseal.harness.report.labels import labels_of, phrase
from studyseal.harness.report.paper import LAYOUTS, NULL, without_repeats

MOST_ROWS = 24
WIDTH, LINE_HEIGHT = 230, 15
LABEL_CHARACTERS, HEADING_CHARACTERS = 36, 72
UPPER_END = "The upper end counts replies without an answer as right."
# By table: the column of the accuracy, the heading of the paper's column of counts, and what the caption adds.
SOURCES = {
    "accuracy": ("accuracy", "Right", UPPER_END),
    "challenge": ("rate", "Right", UPPER_END),
    "determinism_accuracy": ("accuracy", "Replies\nright", f"Each prompt was sent several times. {UPPER_END}"),
    "agreement": ("accuracy", "Prompts", "Each prompt was sent several times, and the counts are of prompts."),
}
# Given a table's name and the index of one of its rows, the address of that row on the page.
Link = Callable[[str, int], str]


def accuracy_charts(tables: Sequence[Table], link: Link | None = None) -> Iterator[Chart]:
    """The charts of one run's tables, or of those that `combine` gives. Points link to their rows on a run's page."""
    shipped = {table.name: table for table in tables if not table.custom}
    rows = {name: _rows(shipped[name]) if name in shipped else [] for name in SOURCES}
    overall = [row for row in rows["agreement"] if row["arm"] == "all" and row["accuracy"] is not None]
    # A run from before `determinism_accuracy` has its accuracy only in `agreement`, which every run has.
    by_family = {row.get("run") for row in overall} <= {row.get("run") for row in rows["determinism_accuracy"]}
    wanted = {table.name for table in without_repeats(tables)}
    for drawn in (rows["accuracy"], rows["challenge"], rows["determinism_accuracy"] if by_family else overall):
        if any(row.table in wanted and row[SOURCES[row.table][0]] is not None for row in drawn):
            yield from (_chart(part, link) for part in _parts(drawn))


def _rows(table: Table) -> list[Row]:
    rows = table.dicts()
    return [Row(table.name, index, rows[index]) for index in comparing_order(table)]


def _question(values: Mapping[str, Any]) -> dict[str, Any]:
    """What a line measures. Its condition is among the things that are compared."""
    return {key: value for key, value in values.items() if key in QUESTION and key != "condition"}


def _parts(rows: Sequence[Row]) -> Iterator[list[Row]]:
    """The rows of each chart. Those that are to be compared stay together."""
    part: list[Row] = []
    for _, members in itertools.groupby(rows, lambda row: _question(row.values)):
        if len(group := list(members)) + len(part) > MOST_ROWS and part:
            yield part
            part = []
        part += group
    yield part


def _chart(rows: Sequence[Row], link: Link | None) -> Chart:
    labels = labels_of([{**row.values, "arm": None} for row in rows])
    lines: list[Json] = []
    heading, shapes = "", dict[str, str]()
    for place, row in enumerate(rows):
        own = {key: texts[place] for key, texts in labels.own.items()}
        question = _question(own)
        subject = _label(text for key, text in own.items() if key not in question)
        if subject and phrase(question) != heading:
            heading = phrase(question)
            lines.append({"heading": textwrap.fill(heading, HEADING_CHARACTERS, max_lines=1, placeholder="…")})
        label = subject or _label(own.values())
        shape = shapes.setdefault(subject, SHAPES[len(shapes) % len(SHAPES)])
        lines.append(_point(row) | {"label": label, "shape": shape})
        if link or "run" not in row.values:
            lines[-1]["link"] = link(row.table, row.index) if link else row.link
    caption = f"The share of right answers, with its 95% interval. {SOURCES[rows[0].table][2]}"
    caption += f" In common: {labels.shared}." * bool(labels.shared)
    return Chart("accuracy", "Accuracy", caption, rows[0].table, _spec(lines))


def _label(texts: Iterable[str]) -> str:
    """On one line if the texts fit it, and otherwise each on its own."""
    parts = list(filter(None, texts))
    parts = [joined] if len(joined := ", ".join(parts)) <= LABEL_CHARACTERS else parts
    return "\n".join(textwrap.fill(part, LABEL_CHARACTERS, max_lines=3, placeholder="…") for part in parts)


def _point(row: Row) -> Json:
    """A row without evidence is named and not drawn, since a point at zero would read as "all wrong"."""
    column, counts, _ = SOURCES[row.table]
    if row[column] is None:
        return {"counts": "no evidence"}
    [counted] = (each.text(row.values) for each in LAYOUTS[row.table].measures if each.heading == counts)
    about = f"{cells.cell(row.values, column)}, 95% interval {cells.cell(row.values, f'{column}_low')}"
    ends = {"accuracy": row[column], "low": row[f"{column}_low"], "high": row[f"{column}_high"]}
    return ends | {"counts": counted.replace(NULL, ""), "about": about}


def _spec(lines: Sequence[Json]) -> Json:
    """Each line's `y` is in pixels from the top, so that one with a long label takes the room that it needs."""
    values, top = [], 0.0
    for line in lines:
        extra = LINE_HEIGHT * line.get("label", "").count("\n")
        values.append(line | {"y": top + (12 if "heading" in line else 9) + extra / 2, "lift": -extra / 2})
        top += 19 + extra
    x, ink = share_axis("accuracy", "accuracy"), {"color": "currentColor"}
    about = {"description": {"field": "about"}} | ({"href": {"field": "link"}} if "link" in lines[-1] else {})
    # Headings start as far left as the longest label may, at about 6 pixels a character.
    left = -10 - 6 * max(len(part) for line in lines for part in line.get("label", "").split("\n"))

    def layer(needs: str, mark: Json, **encoding: Json) -> Json:
        return {"transform": [{"filter": f"isValid(datum.{needs})"}], "mark": mark | ink, "encoding": encoding}

    def text(field: str, **placed: object) -> Json:
        return layer(field, {"type": "text", "baseline": "middle", **placed}, text={"field": field})

    return {
        "data": {"values": values},
        "width": WIDTH,
        "height": top,
        "encoding": {
            "y": {"field": "y", "type": "quantitative", "scale": {"domain": [top, 0], "nice": False}, "axis": None}
        },
        "layer": [
            text("heading", x=left, align="left", fontWeight="bold"),
            text("label", x=-10, align="right", dy={"expr": "datum.lift"}),
            text("counts", x=WIDTH + 10, align="left"),
            layer("low", {"type": "rule", "strokeWidth": 1.5}, x=x | {"field": "low"}, x2={"field": "high"}, **about),
            layer("low", {"type": "point", "filled": True}, x=x, shape={"field": "shape", "scale": None}, **about),
        ],
    }
