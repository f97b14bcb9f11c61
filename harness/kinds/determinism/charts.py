"""The determinism kind's charts, as Vega-Lite specifications.

A row without evidence is named and not drawn, since a point at zero would read as "no effect".
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from studyseal.adapters.wire import Json
from studyseal.analysis import cells
from studyseal.harness.plugins.findings import (
    COLOURS,
    Chart,
    ListedEpisode,
    Row,
    batches,
    caption_and_labels,
    grouped,
    share_axis,
    wrapped,
)

GROUP = ("model", "condition", "block", "contrast")
LIKELY_BUG = "likely bug"
EFFECTS_PER_CHART = 12
LINE_HEIGHT = 15
DASHES = ([1, 0], [7, 4], [2, 3], [9, 3, 2, 3])
LINKED = {"href": {"field": "link"}, "description": {"field": "about"}}


def block_and_contrast(row: Row) -> str:
    """The row's block and contrast, or only the contrast where the block is named after it."""
    block, contrast = row.names(("block", "contrast"))
    return contrast if block == contrast.partition(",")[0] else ": ".join(filter(None, (block, contrast)))


def effect_charts(rows: Sequence[Row]) -> Iterator[Chart]:
    for of_model in grouped(rows, "model"):
        for batch in batches(of_model, EFFECTS_PER_CHART):
            if lows := [row["effect_low"] for row in batch if row["effect_low"] is not None]:
                yield _effect_chart(batch, min(lows))


def sweep_charts(text: Sequence[Row], logprobs: Sequence[Row]) -> Iterator[Chart]:
    """A chart for each block that tries several sizes of batch, with a line for each outcome."""
    for group in grouped((row for row in text if row["cause"] == "load"), *GROUP[:3]):
        same = [row for row in logprobs if row.names(GROUP[:3]) == group[0].names(GROUP[:3])]
        if len(group) > 1 and any(row["scored"] for row in group):
            yield _sweep_chart({"text": group, "logprobs": same})


def margin_charts(rows: Sequence[Row], episodes: Sequence[ListedEpisode]) -> Iterator[Chart]:
    forks = [each for each in episodes if "margin" in each.measures and "diverged in any" in each.marks]
    for of_model in grouped(rows, "model"):
        [model] = of_model[0].names(["model"])
        if drawn := [each for each in forks if each.facets["model"] == model]:
            yield _margin_chart(model, drawn, sum(row["diverged"] for row in of_model))


def survival_charts(rows: Sequence[Row]) -> Iterator[Chart]:
    """One chart for each contrast, and first those in which some replies forked."""
    for group in sorted(
        grouped(rows, *GROUP), key=lambda group: all(row["identical"] == row["scored"] for row in group)
    ):
        if any(row["scored"] for row in group):
            # The first curve is the solid one: that which falls furthest, or else the last, which compares the arms.
            curves = list(grouped(group, "comparison"))[::-1]
            yield _survival_chart(sorted(curves, key=lambda curve: curve[-1]["share"] if curve[-1]["scored"] else 2))


def _caption_and_labels(rows: Sequence[Row]) -> tuple[str, list[str]]:
    return caption_and_labels([[*row.names(("model", "condition")), block_and_contrast(row)] for row in rows])


def _effect_chart(rows: Sequence[Row], lowest: float) -> Chart:
    shared, names = _caption_and_labels(rows)
    values = [_effect_point(row, name) for row, name in zip(rows, names, strict=True)]
    # Each row's interval lies low in its band, and its label ends just above the interval however many lines it has.
    offset = LINE_HEIGHT * max(each["lines"] for each in values) / 2
    above = {"expr": f"{offset - 10} - {LINE_HEIGHT} * datum.lines"}
    colour = {"expr": f"datum.named ? '{COLOURS[1]}' : '{COLOURS[0]}'"}
    label = {"type": "text", "align": "left", "baseline": "top", "x": 0, "dy": above}
    zero = {"type": "tick", "size": 18, "color": "currentColor", "opacity": 0.7, "aria": False, "yOffset": offset}
    interval = {"type": "rule", "strokeWidth": 2.5, "stroke": colour, "yOffset": offset, "y2Offset": offset}
    point = {"type": "point", "size": 100, "stroke": colour, "fill": colour, "yOffset": offset}
    x = share_axis("effect", "effect above the noise floor", min(lowest, -0.01))
    drawn = [
        {"mark": zero, "encoding": {"x": {"datum": 0, "type": "quantitative"}}},
        {"mark": interval, "encoding": {"x": x | {"field": "effect_low"}, "x2": {"field": "effect_high"}, **LINKED}},
        {"mark": point | {"fillOpacity": {"expr": "+datum.named"}}, "encoding": {"x": x, **LINKED}},
    ]
    spec = {
        "data": {"values": values},
        "height": {"step": 2 * offset + 28},
        "encoding": {"y": {"field": "place", "type": "ordinal", "axis": None}},
        "layer": [
            {"mark": label, "encoding": {"text": {"field": "label"}}},
            {"transform": [{"filter": "isValid(datum.effect_low)"}], "layer": drawn},
        ],
    }
    caption = (
        "The share of pairs that differ between arms, less the share within arms, with its 95% interval."
        " A point is filled where the table names the cause."
    )
    return Chart("effects", "Effect by cause", shared + caption, "effects", spec)


def _effect_point(row: Row, name: str) -> Json:
    cause, reading = row["cause"], row["reading"]
    named = reading in (cause, f"{cause} and noise")
    parts = (name, "" if cause in name else cause, "caching off" if row["cache_off"] else "")
    label = f"{', '.join(filter(None, parts))} → {reading.replace(cause, 'cause found') if named else reading}"
    about = f"{cells.cell(row.values, 'effect')}, 95% interval {cells.cell(row.values, 'effect_low')}"
    text = {"label": wrapped(label), "lines": len(wrapped(label).splitlines()), "about": about}
    return {**row.values, **text, "place": row.index, "named": named, "link": row.link}


def _sweep_chart(outcomes: Mapping[str, Sequence[Row]]) -> Chart:
    points: list[Json] = [
        {key: row[key] for key in ("effect", "effect_low", "effect_high")}
        | {"batch": _batch_of(row), "outcome": outcome, "about": f"{outcome}: {row['reading']}", "link": row.link}
        for outcome, rows in outcomes.items()
        for row in rows
        if row["scored"]
    ]
    sizes = list(map(_batch_of, outcomes["text"]))
    axis = {"title": "requests in the batch", "labelAngle": 0}
    y = share_axis("effect", "effect above the noise floor", min(-0.01, *(point["effect_low"] for point in points)))
    named = {"field": "outcome", "scale": {"domain": list(outcomes)}}
    spec = {
        "data": {"values": points},
        "encoding": {
            "x": {"field": "batch", "type": "ordinal", "scale": {"domain": sizes, "paddingInner": 0.7}, "axis": axis},
            "xOffset": named,
            "color": named | {"scale": {"domain": list(outcomes), "range": COLOURS}},
        },
        "layer": [
            {"mark": "rule", "encoding": {"y": y | {"field": "effect_low"}, "y2": {"field": "effect_high"}, **LINKED}},
            {"mark": {"type": "point", "size": 70, "filled": True}, "encoding": {"y": y, "shape": named, **LINKED}},
        ],
    }
    caption = " · ".join(outcomes["text"][0].names(GROUP[:3]))
    caption += (
        ". The effect of load at each size of batch, with its 95% interval. A size without evidence has no point."
    )
    return Chart("sweep", "Effect by size of batch", caption, "effects", spec)


def _batch_of(row: Row) -> int:
    return int(re.findall(r"batch (\d+)", row["contrast"])[0])


def _margin_chart(model: str, episodes: Sequence[ListedEpisode], forks: int) -> Chart:
    x, no_drift = _log_axis("drift", "logprob drift before the fork, in nats", episodes, "0 or none")
    y, no_margin = _log_axis("margin", "margin, in nats", episodes, "0")
    bugs = sum(LIKELY_BUG in each.marks for each in episodes)
    labels = [f"a fork ({len(episodes) - bugs:,})"]
    if bugs:
        labels.append(f"a fork that is a likely engine bug ({bugs:,})")
    points = [
        {
            "drift": each.measures["drift"] or no_drift,
            "margin": each.measures["margin"] or no_margin,
            "label": labels[LIKELY_BUG in each.marks],
            "about": f"{each.task[:60]}: margin {each.measures['margin']:.4g}",
            "link": each.link,
        }
        for each in episodes
    ]
    colours = {
        "stroke": {"field": "label", "scale": {"domain": labels, "range": COLOURS}},
        "fill": {"field": "label", "scale": {"domain": labels, "range": ["transparent", COLOURS[1]]}},
    }
    spec = {"data": {"values": points}, "mark": "point", "encoding": {"x": x, "y": y, **colours, **LINKED}}
    caption = (
        f"{model}. Each point is an episode. Its margin is the gap between the two likeliest tokens at the fork,"
        " on the surer side. Only a greedy fork under proven conditions can be marked as a likely bug."
    )
    if len(episodes) < forks:
        caption += f" Of {forks:,} forks, only those with a margin that the report lists are drawn."
    return Chart("margins", "Margin at the fork", caption, "forks", spec)


def _log_axis(measure: str, title: str, episodes: Sequence[ListedEpisode], zero_label: str) -> tuple[Json, float]:
    """A logarithmic encoding, and the value to draw in place of zero: one tick below the smallest power of ten."""
    powers = [math.floor(math.log10(each.measures[measure])) for each in episodes if each.measures[measure] > 0] or [0]
    low, high = min(powers), max(powers) + 1
    step = math.ceil((high - low) / 5)
    ticks = [10.0**power for power in range(low - step, high + 1, step)]
    axis = {"title": title, "values": ticks, "labelExpr": f"datum.index ? format(datum.value, '~g') : '{zero_label}'"}
    scale = {"type": "log", "domain": [ticks[0], 10.0**high], "nice": False}
    return {"field": measure, "type": "quantitative", "scale": scale, "axis": axis}, ticks[0]


def _survival_chart(curves: Sequence[Sequence[Row]]) -> Chart:
    labels = [_survival_label(curve[-1]) for curve in curves]
    points = [
        {key: row[key] for key in ("tokens", "share", "share_low", "share_high")}
        | {"label": label, "solid": curve is curves[0], "about": row["comparison"], "link": curve[0].link}
        for curve, label in zip(curves, labels, strict=True)
        for row in curve
        if row["scored"]
    ]
    longest = max(1, *(curve[-1]["tokens"] for curve in curves))
    tokens = {"scale": {"domain": [0, longest], "nice": False}, "axis": {"tickCount": min(longest, 6), "format": ",d"}}
    band = {"type": "area", "interpolate": "step-after", "color": COLOURS[0], "opacity": 0.14, "aria": False}
    styles = {
        "color": {"field": "label", "scale": {"domain": labels, "range": COLOURS}, "legend": {"symbolSize": 700}},
        "strokeDash": {"field": "label", "scale": {"domain": labels, "range": DASHES}},
    }
    spec = {
        "data": {"values": points},
        "encoding": {
            "x": {"field": "tokens", "type": "quantitative", **tokens},
            "y": share_axis("share", "still identical"),
        },
        "layer": [
            {
                "transform": [{"filter": "datum.solid"}],
                "mark": band,
                "encoding": {"y": {"field": "share_low"}, "y2": {"field": "share_high"}},
            },
            {"mark": {"type": "line", "interpolate": "step-after"}, "encoding": styles | LINKED},
        ],
    }
    caption = "The share of prompts whose replies are all still the same. The band is the solid line's 95% interval."
    return Chart("survival", "Survival curve", _caption_and_labels(curves[0][:1])[0] + caption, "survival", spec)


def _survival_label(last: Row) -> str:
    """Says how far the curve goes: it ends where the server cut any reply short, and other replies may fork later."""
    ending = f"{last['identical']:,} of {last['scored']:,} identical as far as {last['tokens']:,} tokens"
    return wrapped(f"{last['comparison']}: {ending if last['scored'] else 'no evidence'}")
