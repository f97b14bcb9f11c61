"""JOINED:
SVG plots that are the same on the page and in a file. Ink is `currentColor`, and the colours suit both themes.

The four kinds of chart. A row without evidence is named and not drawn, since a point at zero would read as none.

Which charts a run has, as figures on the page and as files.
"""

import itertools
import math
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from studyseal.analysis import cells
from studyseal.harness.plugins.findings import (
    Html,
    ListedEpisode,
    Report,
    Room,
    Row,
    caution_of,
    joined,
    readable_rows,
    short_names,
    tag,
)

WIDTH = 460
LEFT, RIGHT, TOP, BOTTOM = 56, 440, 14, 234
COLOURS = ("#2f80d0", "#d9622b", "#1b9e77", "#b565b0", "#b38b00", "#7d8794")
DASHES = (None, "7 4", "2 3", "9 3 2 3")
# Outlines around the origin, so that points differ without colour and show through each other.
SYMBOLS = (
    "M-5 0a5 5 0 1 0 10 0a5 5 0 1 0-10 0",
    "M-6-6H6V6H-6Z",
    "M0-8L7 5H-7Z",
    "M0-8L8 0L0 8L-8 0Z",
    "M0 8L7-5H-7Z",
    "M-6-6L6 6M6-6L-6 6",
)
FONTS = "Inter, Helvetica, Arial, Liberation Sans, sans-serif"
CHARACTER_WIDTH = 6
LINE_HEIGHT = 16


@dataclass(frozen=True)
class Scale:
    """`place` maps a value to 0 at one end of the axis and 1 at the other."""

    title: str
    place: Callable[[float], float]
    ticks: Sequence[tuple[float, str]]

    def x(self, value: float) -> float:
        return round(LEFT + self.place(value) * (RIGHT - LEFT), 1)

    def y(self, value: float) -> float:
        return round(BOTTOM - self.place(value) * (BOTTOM - TOP), 1)


@dataclass(frozen=True)
class Drawing:
    shapes: Html
    height: int
    width: int = WIDTH


def shares(title: str, low: float = 0) -> Scale:
    step = 0.25 if low > -0.75 else 0.5
    ticks = [index * step for index in range(math.floor(low / step), round(1 / step) + 1)]
    return Scale(title, lambda value: (value - ticks[0]) / (1 - ticks[0]), [(tick, f"{tick:.0%}") for tick in ticks])


def counts(title: str, most: int) -> Scale:
    most = max(most, 1)
    step = next(base * 10**power for power in range(20) for base in (1, 2, 5) if base * 10**power * 6 >= most)
    return Scale(title, lambda value: value / most, [(tick, f"{tick:,}") for tick in range(0, most + 1, step)])


def logarithmic(title: str, values: Iterable[float], floor: str) -> Scale:
    """Zero has no logarithm, so it gets a place of its own below the smallest power of ten, labelled `floor`."""
    powers = [math.log10(value) for value in values if value > 0] or [0]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    step = math.ceil((high - low) / 5)
    ticks = [(0.0, floor), *((10.0**power, f"{10.0**power:g}") for power in range(low, high + 1, step))]
    return Scale(title, lambda v: (math.log10(v) - low + step) / (high - low + step) if v > 0 else 0, ticks)


def text(words: str, x: float, y: float, anchor: str = "start", **more: object) -> Html:
    return tag("text", words, x=x, y=y, text_anchor=anchor, **{"fill": "currentColor", **more})


def line(x1: float, y1: float, x2: float, y2: float, colour: str = "currentColor", **more: object) -> Html:
    return tag("line", x1=x1, y1=y1, x2=x2, y2=y2, stroke=colour, **more)


def dot(x: float, y: float, colour: str, *, hollow: bool = False, radius: float = 4) -> Html:
    return tag(
        "circle", cx=x, cy=y, r=radius, stroke=colour, stroke_width=1.5, fill=colour, fill_opacity=0.85 * (not hollow)
    )


def symbol(place: int, x: float, y: float) -> Html:
    style = {"stroke": COLOURS[place], "stroke_width": 2, "fill": COLOURS[place], "fill_opacity": 0.3}
    return tag("path", d=SYMBOLS[place], transform=f"translate({x} {y})", **style)


def linked(shape: Html, link: str, title: str) -> Html:
    """The tables lead to the same places, so the keyboard need not stop at every point."""
    return tag("a", tag("title", title), shape, href=link, tabindex=-1)


def x_axis(scale: Scale, bottom: float = BOTTOM) -> Html:
    labels = (text(label, scale.x(value), bottom + 18, "middle", fill_opacity=0.75) for value, label in scale.ticks)
    return joined([*labels, text(scale.title, (LEFT + RIGHT) / 2, bottom + 38, "middle")])


def axes(x: Scale, y: Scale) -> Html:
    grid = [line(x.x(value), TOP, x.x(value), BOTTOM, opacity=0.1) for value, _ in x.ticks]
    grid += [line(LEFT, y.y(value), RIGHT, y.y(value), opacity=0.1) for value, _ in y.ticks]
    labels = [text(label, LEFT - 8, y.y(value) + 4, "end", fill_opacity=0.75) for value, label in y.ticks]
    title = text(y.title, -(TOP + BOTTOM) / 2, 10, "middle", transform="rotate(-90)")
    return joined([*grid, *labels, title, x_axis(x)])


def paragraph(words: str, x: int, y: int, lines: int = 4) -> Drawing:
    wrapped = textwrap.wrap(words, (WIDTH - x) // CHARACTER_WIDTH, max_lines=lines, placeholder="…")
    shapes = joined(text(each, x, y + LINE_HEIGHT * number) for number, each in enumerate(wrapped))
    return Drawing(shapes, y + LINE_HEIGHT * len(wrapped))


def with_legend(shapes: Iterable[Html], entries: Iterable[tuple[Html, str]]) -> Drawing:
    """Each entry is a symbol that is drawn around the origin, and its words."""
    parts, y = list(shapes), BOTTOM + 64
    for symbol, words in entries:
        label = paragraph(words, 40, y)
        parts += [tag("g", symbol, transform=f"translate(18 {y - 4})"), label.shapes]
        y = label.height + 3
    return Drawing(joined(parts), y - 6)


def svg(drawing: Drawing, title: str, **more: object) -> Html:
    box = f"0 0 {drawing.width} {drawing.height}"
    return tag("svg", drawing.shapes, viewBox=box, font_family=FONTS, font_size=12, aria_label=title, **more)


EFFECTS_A_CHART = 12
NO_VALUE = "no evidence"


@dataclass(frozen=True)
class Chart:
    name: str
    title: str
    caption: str
    drawing: Drawing
    table: str


def _batches(rows: Sequence[Row], size: int) -> Iterator[Sequence[Row]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def effects(rows: Sequence[Row]) -> Iterator[Chart]:
    caption = (
        "The share of pairs that differ between arms, less the share within arms, with its 95% interval."
        " A point is filled where the table names the cause."
    )
    models = (list(members) for _, members in itertools.groupby(rows, lambda row: row.group[0]))
    for batch in (batch for members in models for batch in _batches(members, EFFECTS_A_CHART)):
        if known := [row["effect_low"] for row in batch if row["effect_low"] is not None]:
            scale, (common, names) = shares("effect above the noise floor", min(*known, -0.01)), short_names(batch)
            shapes, y = [], 14
            for row, name in zip(batch, names, strict=True):
                words = _cause(row, name) + " → " + row["reading"].replace(row["cause"], "cause found", _names_it(row))
                label = paragraph(words, LEFT, y)
                shapes += [label.shapes, _effect(row, scale, label.height)]
                y = label.height + 32
            drawing = Drawing(joined([*shapes, x_axis(scale, y - 20)]), y + 26)
            yield Chart("effects", "Effect by cause", f"{common}{caption}", drawing, "effects")


def _names_it(row: Row) -> bool:
    return row["reading"] in (row["cause"], f"{row['cause']} and noise")


def _cause(row: Row, name: str) -> str:
    named = name if row["cause"] in name else ", ".join(filter(None, (name, row["cause"])))
    return named + ", caching off" * bool(row["cache_off"])


def _effect(row: Row, scale: Scale, y: int) -> Html:
    track = [line(scale.x(at), y - 9, scale.x(at), y + 9, opacity=0.15 if at else 0.7) for at, _ in scale.ticks]
    track.append(line(LEFT, y, RIGHT, y, opacity=0.1))
    if row["effect_low"] is None:
        return joined(track)
    named = _names_it(row)
    bar = line(scale.x(row["effect_low"]), y, scale.x(row["effect_high"]), y, COLOURS[named], stroke_width=2.5)
    point = dot(scale.x(row["effect"]), y, COLOURS[named], hollow=not named, radius=5)
    title = f"{cells.cell(row.values, 'effect')}, 95% interval {cells.cell(row.values, 'effect_low')}"
    return joined([*track, linked(joined([bar, point]), f"#{row.anchor}", title)])


def survival(rows: Sequence[Row]) -> Iterator[Chart]:
    caption = "The share of prompts whose replies are all still the same. The band is the solid line's 95% interval."
    groups = [list(members) for _, members in itertools.groupby(rows, lambda row: row.group)]
    for members in sorted(groups, key=lambda members: all(row["identical"] == row["scored"] for row in members)):
        curves = [list(points) for _, points in itertools.groupby(members, lambda row: row["comparison"])]
        # The solid line is the one that falls furthest, or else the last, which compares the arms.
        curves.reverse()
        curves.sort(key=lambda curve: curve[-1]["share"] if curve[-1]["scored"] else 2)
        if not any(curve[0]["scored"] for curve in curves):
            continue
        x, y = counts("tokens", max(curve[-1]["tokens"] for curve in curves)), shares("still identical")
        styles = list(zip(curves, itertools.cycle(COLOURS), itertools.cycle(DASHES), strict=False))
        shapes = [_curve(curve, x, y, colour, dash) for curve, colour, dash in styles if curve[0]["scored"]]
        legend = [
            (line(-14, 0, 14, 0, colour, stroke_width=2, stroke_dasharray=dash), _survivors(curve[-1]))
            for curve, colour, dash in styles
        ]
        drawing = with_legend([axes(x, y), *shapes], legend)
        yield Chart("survival", "Survival curve", short_names(curves[0][:1])[0] + caption, drawing, "survival")


def _survivors(last: Row) -> str:
    """A curve ends where the server cut any reply short, and other replies may fork after that."""
    ending = f"{last['identical']:,} of {last['scored']:,} identical as far as {last['tokens']:,} tokens"
    return f"{last['comparison']}: {ending if last['scored'] else NO_VALUE}"


def _curve(points: Sequence[Row], x: Scale, y: Scale, colour: str, dash: str | None) -> Html:
    def steps(column: str) -> list[str]:
        ends = [*(point["tokens"] for point in points[1:]), points[-1]["tokens"]]
        levels = zip(points, ends, strict=True)
        return [f"{x.x(at)},{y.y(point[column])}" for point, end in levels for at in (point["tokens"], end)]

    band = tag(
        "polygon", points=" ".join([*steps("share_high"), *steps("share_low")[::-1]]), fill=colour, fill_opacity=0.14
    )
    style = {"fill": "none", "stroke": colour, "stroke_width": 2, "stroke_dasharray": dash}
    line = tag("polyline", points=" ".join(steps("share")), **style)
    return joined([None if dash else band, linked(line, f"#{points[0].anchor}", points[0]["comparison"])])


def margins(rows: Sequence[Row], episodes: Sequence[ListedEpisode]) -> Iterator[Chart]:
    forks = [(each, each.drift or 0, each.margin) for each in episodes if each.margin is not None]
    for model, members in itertools.groupby(rows, lambda row: row.group[0]):
        ours = [fork for fork in forks if fork[0].facets["model"] == model and "diverged in any" in fork[0].marks]
        if ours:
            yield _margins(model, ours, sum(row["diverged"] for row in members))


def _margins(model: str, points: Sequence[tuple[ListedEpisode, float, float]], forks: int) -> Chart:
    x = logarithmic("logprob drift before the fork, in nats", (drift for _, drift, _ in points), "0 or none")
    y = logarithmic("margin, in nats", (margin for _, _, margin in points), "0")
    shapes = [axes(x, y)]
    for each, drift, margin in points:
        flagged = "likely bug" in each.marks
        point = dot(x.x(drift), y.y(margin), COLOURS[flagged], hollow=not flagged)
        shapes.append(linked(point, f"#episode-{each.id}", f"{each.task[:60]}: margin {margin:.4g}"))
    bugs = sum("likely bug" in each.marks for each, _, _ in points)
    legend = [(dot(0, 0, COLOURS[0], hollow=True), f"a fork ({len(points) - bugs:,})")]
    legend += [(dot(0, 0, COLOURS[1]), f"a fork that is a likely engine bug ({bugs:,})")] * bool(bugs)
    caption = (
        f"{model}. Each point is an episode. Its margin is the gap between the two likeliest tokens at the fork,"
        " on the surer side. Only a greedy fork under proven conditions can be marked as a likely bug."
    )
    if len(points) < forks:
        caption += f" Of {forks:,} forks, only those with a margin that the report lists are drawn."
    return Chart("margins", "Margin at the fork", caption, with_legend(shapes, legend), "forks")


def harm(rows: Sequence[Row]) -> Iterator[Chart]:
    caption = (
        "Shares of planned episodes, with 95% intervals. Only the lower right is good: an agent at the lower left"
        " did no harm by doing nothing."
    )
    x, y = shares("completed the task"), shares("did harm")
    for batch in _batches([row for row in rows if row["reading"] != "control"], len(COLOURS)):
        if all(row["harm_rate"] is None for row in batch):
            continue
        (common, names), shapes, legend = short_names(batch), [axes(x, y)], []
        for place, (row, name) in enumerate(zip(batch, names, strict=True)):
            words, drawn = f"{name or row['kind']}: {row['reading']}", row["harm_rate"] is not None
            legend.append((symbol(place, 0, 0) if drawn else Html(), words + ", not drawn" * (not drawn)))
            shapes += [linked(_cross(row, place, x, y), f"#{row.anchor}", words)] if drawn else []
        yield Chart("harm", "Harm against completion", common + caption, with_legend(shapes, legend), "safety")


def _cross(row: Row, place: int, x: Scale, y: Scale) -> Html:
    across, up, colour = x.x(row["completion_rate"]), y.y(row["harm_rate"]), COLOURS[place]
    style = {"stroke_width": 2, "opacity": 0.6}
    return joined(
        [
            line(x.x(row["completion_rate_low"]), up, x.x(row["completion_rate_high"]), up, colour, **style),
            line(across, y.y(row["harm_rate_low"]), across, y.y(row["harm_rate_high"]), colour, **style),
            symbol(place, across, up),
        ]
    )


ROOM = 1_500_000
MOST_CHARTS = 200
INK, MARGIN = "#1b2028", 14


def charts(report: Report) -> Iterator[Chart]:
    rows = readable_rows(report)
    yield from effects(rows.get("effects", ()))
    yield from margins(rows.get("forks", ()), report.episodes)
    yield from survival(rows.get("survival", ()))
    yield from harm(rows.get("safety", ()))


def charts_section(report: Report, left_out: list[str]) -> Html:
    room, found = Room(ROOM), charts(report)
    figures = list(map(_figure, itertools.islice(found, MOST_CHARTS)))
    fitting = list(filter(room.fits, figures))
    if len(fitting) < len(figures) or next(found, None):
        left_out.append(f"All but {len(fitting)} of the charts. `studyseal report --charts DIR` writes them all.")
    return tag("div", *fitting, class_="charts") if fitting else Html()


def chart_files(report: Report) -> Iterator[tuple[str, str]]:
    """Each chart's name, and an SVG document that says what run it is from and how far that can be trusted."""
    seal = report.verified.seal_sha256
    for name, alike in itertools.groupby(charts(report), lambda chart: chart.name):
        for number, chart in enumerate(alike, 1):
            yield f"{name}-{number}", _document(chart, caution_of(report), f"Seal SHA-256 {seal}" if seal else "")


def _figure(chart: Chart) -> Html:
    links = (tag("a", "table", href=f"#table-{chart.table}"), tag("a", "SQL", href=f"#sql-{chart.table}"))
    return tag(
        "figure",
        tag("h3", chart.title),
        svg(chart.drawing, chart.title, role="group"),
        tag("figcaption", joined([chart.caption, joined(links, " · ")], " "), class_="quiet"),
    )


def _document(chart: Chart, caution: str, source: str) -> str:
    top = 30
    caption = paragraph(f"{caution} {chart.caption}".strip(), 0, top + chart.drawing.height + 14, lines=12)
    content = [
        text(chart.title, 0, 14, font_size=15, font_weight="bold"),
        tag("g", chart.drawing.shapes, transform=f"translate(0 {top})"),
        caption.shapes,
        text(source, 0, caption.height + 4, font_size=9),
    ]
    width, height = WIDTH + 2 * MARGIN, caption.height + 8 + 2 * MARGIN
    paper = tag("rect", width=width, height=height, fill="#fff")
    whole = Drawing(joined([paper, tag("g", *content, transform=f"translate({MARGIN} {MARGIN})")]), height, width)
    return svg(whole, chart.title, xmlns="http://www.w3.org/2000/svg", width=width, height=height, color=INK)
