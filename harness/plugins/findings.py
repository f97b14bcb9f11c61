"""A kind's findings, for the terminal and the report, and its charts and the links from its counts to its episodes.

Every word that a `Reporter` returns is shown as text, never as markup.
"""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from studyseal.adapters.wire import Json
from studyseal.analysis import cells
from studyseal.harness.plugins.meanings import meaning
from studyseal.harness.plugins.present import GROUP, clipped

# Picks episodes in the report's list. Each pair is a facet and its value, or `has` and a mark. Two values of one facet
# are alternatives, and all else must hold together. ("min:NAME", "3") leaves out those whose measure NAME is under 3.
Filter = Sequence[tuple[str, str]]
# `seen`: an event was observed. `bounded`: none was, in evidence that could have shown one. `unknown`: too little
# evidence to say. `plain`: a description that is none of these.
Tone = Literal["seen", "bounded", "unknown", "plain"]
# `answer`: it answers what the study asked. `check`: it is about a scripted control, and so about the harness and no
# model. `detail`: it adds to an answer, and the terminal leaves it to the report.
Role = Literal["answer", "check", "detail"]

# The usual columns that count episodes by their status, for `Reporter.counts`.
STATUS_COUNTS: Mapping[str, Filter] = {
    "planned": [],
    "scored": [("status", "PROVEN"), ("status", "CONTRADICTED")],
    "abstained": [("status", "ABSTAINED")],
    "errored": [("status", "ROUTE_ERROR")],
    "unrun": [("status", "unrun")],
}
# Colours for charts that are legible in the light theme and in the dark one. For ink, use "currentColor".
COLOURS = ("#2f80d0", "#d9622b", "#1b9e77", "#b565b0", "#b38b00", "#7d8794")
# Shapes of points, which tell them apart without colour.
SHAPES = ("circle", "square", "triangle-up", "diamond", "triangle-down", "cross")
LABEL_CHARACTERS = 64
SUMMARY_CHARACTERS = 100
# To be said once, wherever findings are shown.
INTERVAL_MEANING = "A 95% interval is where the true value plausibly lies, for tasks like these. Narrower is surer."
# A question that several kinds answer, and a limit of their answers.
ACCURACY = "How often is the answer right?"
UNSCORED_IN_RATE = "An unscored reply counts as not right, but the interval allows that it was."
UNSCORED = {
    "abstained": "{abstained} could not be scored",
    "errored": "{errored} got no usable reply",
    "unrun": "{unrun} did not run",
}
# The index of a row that is in no table. On the page, its link leads to the table as a whole.
_NO_ROW = 10**9
_ROLES: tuple[Role, ...] = ("answer", "check", "detail")
_TONES: tuple[Tone, ...] = ("seen", "bounded", "plain", "unknown")
_PLACEHOLDER = re.compile(r"\{(?:(\d+)\.)?(\w+)(?::([^{}]*))?\}")


@dataclass(frozen=True)
class Row:
    """One row of a table. `row["rate"]` is the value in that column."""

    table: str
    index: int
    values: Mapping[str, Any]

    def __getitem__(self, column: str) -> Any:
        return self.values[column]

    def get(self, column: str) -> Any:
        """The value, or None if the table has no such column, as one from an earlier release may not."""
        return self.values.get(column)

    def names(self, columns: Iterable[str]) -> list[str]:
        """The values in these columns as short texts, with an empty one for a null."""
        return ["" if self.get(column) is None else clipped(str(self[column])) for column in columns]

    @property
    def link(self) -> str:
        """The address of this row on the page."""
        return f"#row-{self.index}-{self.table}"


# The rows of a kind's tables, by the table's name. A table that the run lacks has no rows.
Tables = Mapping[str, Sequence[Row]]


@dataclass(frozen=True)
class Phrase:
    """A piece of a finding's words. If it is a number, `row` and `column` say where it is from."""

    text: str
    row: Row | None = None
    column: str = ""


@dataclass(frozen=True)
class Finding:
    """A `question` in plain words, and the `sentence` that answers it from one row of a table.

    `label` is the answer in a word or two. `limits` are further sentences that change how it should be read, the
    weightiest first. `notes` are on the method, and only the report has them. `why_unscored` follows the counts of the
    row's episodes that have no verdict, as in "because the reply was cut".

    In all of those, `{column}` stands for the row's value, and a number links to what it counts. `{scored:episode}`
    adds a noun, as in "3 episodes", and `{rate:interval}` adds the interval in the columns `rate_low` and `rate_high`.
    `{0.column}` is a value in the first of the `others`. The question and the label are plain text.
    """

    row: Row
    tone: Tone
    label: str
    sentence: str
    limits: Sequence[str] = ()
    question: str = ""
    role: Role = "answer"
    notes: Sequence[str] = ()
    why_unscored: str = ""
    others: Sequence[Row] = ()

    @property
    def caveats(self) -> list[str]:
        """The limits, after a sentence on the episodes that the row could not score."""
        counts = [words for column, words in UNSCORED.items() if self.row.get(column)]
        if not (counts and self.row.get("planned")):
            return list(self.limits)
        why = self.why_unscored and f", {self.why_unscored}"
        is_all = self.row.get("abstained") == self.row["planned"]
        start = "None could be scored" if is_all else f"Of {{planned}} planned, {in_words(counts)}"
        return [f"{start}{why}.", *self.limits]

    @property
    def importance(self) -> tuple[int, int]:
        """A key that sorts answers first, and among them those of something seen."""
        return _ROLES.index(self.role), _TONES.index(self.tone)

    def phrases(self, words: str) -> Iterator[Phrase]:
        """The words with the values filled in. What names no value stays as it is."""
        end = 0
        for match in _PLACEHOLDER.finditer(words):
            other, column, form = match.groups()
            row = self.row if other is None else next(iter(self.others[int(other) :]), None)
            if row is None or column not in row.values:
                continue
            yield Phrase(words[end : match.start()])
            end, text = match.end(), clipped(cells.value_of(row.values, column))
            if not cells.is_number(row[column]):
                yield Phrase(text)
                continue
            yield Phrase(text, row, column)
            if form == "interval":
                yield Phrase(f", {cells.INTERVAL} {cells.cell(row.values, f'{column}_low')}")
            elif form:
                yield Phrase(f" {form}{'' if row[column] == 1 else 's'}")
        yield Phrase(words[end:])

    def text(self, words: str) -> str:
        return "".join(phrase.text for phrase in self.phrases(words))


def by_question(findings: Iterable[Finding]) -> dict[str, list[Finding]]:
    """The findings under each question, the most important first. One without a question stands under its label."""
    groups: dict[str, list[Finding]] = {}
    for finding in sorted(findings, key=lambda each: each.importance):
        groups.setdefault(finding.question or finding.label, []).append(finding)
    return groups


@dataclass(frozen=True)
class Chart:
    """A chart drawn from `table`. `name` starts the names of its exported files.

    `spec` is a Vega-Lite specification that holds its own data. The report supplies its size, fonts and colours.
    A mark's `href` may be the `link` of a row or of an episode, and its `description` is shown on hover.
    """

    name: str
    title: str
    caption: str
    table: str
    spec: Json


@dataclass(frozen=True)
class ListedEpisode:
    """An episode in the report's list. Filters match its `facets` and `marks`. `record` is its record as JSON."""

    id: str
    task: str
    facets: Mapping[str, str]
    marks: Sequence[str] = ()
    summary: str = ""
    record: str | None = None
    measures: Mapping[str, float] = field(default_factory=dict)

    @property
    def link(self) -> str:
        """The address that opens this episode on the page."""
        return f"#episode-{self.id}"


@dataclass(frozen=True)
class Priority:
    """Episodes that the report lists before all others, in order of `rank`. `label` reads as in "12 with harm".

    They are the CONTRADICTED ones in whose findings the key `finding` is true. Where no single record can tell,
    `query` selects their `episode_id` from the shipped views instead, and each of them gets the `mark`.
    """

    label: str
    rank: int = 10
    finding: str | None = None
    query: str | None = None
    mark: str | None = None


class Reporter:
    """The defaults list a kind's episodes by status and show its tables, with no findings and no charts."""

    # The shipped tables that the kind reports on. A plug-in's own, in `Kind.sql`, need not be named.
    tables: tuple[str, ...] = ()
    # The columns whose values give a group of rows its heading.
    group: tuple[str, ...] = GROUP
    # Facets are what episodes can be filtered by. Besides their model, condition, block and status, they have these:
    # each facet's key in the episode's design, and the keys of its findings that are facets as they are.
    design_facets: Mapping[str, str] = {}
    finding_facets: tuple[str, ...] = ("reason",)
    # By table and column, the filter that picks the episodes which the column counts, out of those of its row.
    counts: Mapping[str, Mapping[str, Filter]] = {}
    # By table and column, a mark for the episodes that the column counts, in which `{column}` stands for the row's
    # value. The table's own SQL decides which they are, so the table must be grouped by `block`, and must count an
    # episode the same way whatever other episodes there are.
    counted_marks: Mapping[str, Mapping[str, str]] = {}
    # By table, the noun for what it counts where that is several episodes together, such as "pair". See `regrouping`.
    count_units: Mapping[str, str] = {}
    # What the kind's own reasons and other facet values mean, each as words that can follow "because".
    meanings: Mapping[str, str] = {}
    # Whether `charts` is likely to give any. If so, the program that draws them is started while the study runs.
    draws_charts = False

    def findings(self, tables: Tables) -> Iterable[Finding]:
        """What the tables show. Like `charts`, it is not called if they have no rows or the run fails a check."""
        return ()

    def charts(self, tables: Tables, episodes: Sequence[ListedEpisode]) -> Iterable[Chart]:
        """Charts of the kind's tables. In a large run, `episodes` are only those of its episodes that are listed."""
        return ()

    def listed_first(self, tables: Tables) -> Iterable[Priority]:
        """Which of the kind's episodes a reader should see first."""
        return ()

    def summary(self, findings: Json) -> str | None:
        """A few words on what happened in an episode, from its record's findings."""
        if not isinstance(answer := findings.get("answer"), str) or not answer:
            return None
        return f"answered: {answer[:SUMMARY_CHARACTERS]}{'…' if len(answer) > SUMMARY_CHARACTERS else ''}"

    def marks(self, findings: Json) -> Iterable[str]:
        """Labels by which the episode can be filtered, besides its `counted_marks`."""
        return ()

    def measures(self, findings: Json) -> Mapping[str, float]:
        """The episode's numbers that `charts` needs."""
        return {}

    def heading(self, row: Row) -> str:
        """The heading above the findings about this row. Its model and condition are added."""
        return row.names(["block"])[0] or row.table

    def row_filter(self, row: Row) -> Filter:
        """The filter that picks all the episodes behind a row: its value in each column that is named like a facet."""
        # A null model, condition or block means that the row is not about one, as for a model's calibration in `spend`.
        columns = [column for column in self.group if row.get(column) is not None]
        facets = ("kind", "status", *self.design_facets, *self.finding_facets)
        columns += [column for column in facets if column in row.values and column not in self.group]
        return list(zip(columns, row.names(columns), strict=True))

    def count_filter(self, row: Row, column: str) -> Filter | None:
        """The filter that picks the column's episodes out of its row's. None if the column does not count episodes."""
        if mark := self.counted_marks.get(row.table, {}).get(column):
            return [("has", clipped(mark.format_map(row.values)))]
        return self.counts.get(row.table, {}).get(column)

    def needs_marks(self, rows: Sequence[Row]) -> bool:
        """Whether `count_filter` uses the `counted_marks` of the table with these rows. They take time to find."""
        return True

    def regrouping(self, row: Row) -> str:
        """For a table in `count_units`, a WITH clause under which its SQL gives rows for each unit by itself.

        Their `block` is then the ids of the unit's episodes, with spaces between them.
        """
        return ""

    def meaning(self, word: str) -> str | None:
        """What a status, a reason or another facet's value means, in plain words."""
        return self.meanings.get(word) or meaning(word)


def indexed(rows: Iterable[Row], columns: Sequence[str]) -> Callable[[Row], list[Row]]:
    """A function that gives those of the rows which have the same values in these columns as another table's row."""
    found: dict[tuple[object, ...], list[Row]] = {}
    for row in rows:
        found.setdefault(tuple(map(row.get, columns)), []).append(row)
    return lambda other: found.get(tuple(map(other.get, columns)), [])


def because(outcomes: Iterable[Row], column: str = "reason") -> str:
    """A finding's `why_unscored`, from the rows of a table that counts `episodes` by their reason."""
    counts = Counter[str]()
    for row in (row for row in outcomes if row[column]):
        counts[row[column]] += row["episodes"]
    reasons = [meaning(reason) or f"of {clipped(reason)}" for reason, _ in counts.most_common()]
    if len(reasons) > 2:
        return f"most often because {reasons[0]}"
    return f"because {', or '.join(reasons)}" if reasons else ""


def with_total(families: Sequence[Finding], tables: Tables, right: str, replies: str) -> list[Finding]:
    """A block's findings on accuracy. Those of several families become details, after one for the whole block.

    That is from the table `accuracy`. Without it, the columns `right` and `replies` are added up, with no interval.
    """
    if len(families) < 2 or all(each.tone == "unknown" for each in families):
        return list(families)
    first, rows = families[0].row, [each.row for each in families]
    if overall := indexed(tables["accuracy"], (*GROUP, "contrast"))(first):
        row, counts, limit = overall[0], "{correct} of {replies} right ({accuracy:interval})", UNSCORED_IN_RATE
    else:
        values = {key: first[key] for key in (*GROUP, "contrast") if key in first.values}
        values |= {key: sum(each[key] for each in rows) for key in ("planned", *UNSCORED, right, replies)}
        row, limit = Row(first.table, _NO_ROW, values), "An unscored reply counts as not right."
        counts = f"{{{right}}} of {{{replies}}} right ({cells.percent(values[right] / values[replies])})"
    shares = [each.row[right] / each.row[replies] for each in families if each.tone != "unknown"]
    low, high = map(cells.percent, (min(shares), max(shares)))
    spread = f" The best family had {high}, and the worst {low}." * (low != high)
    words = f"Over {len(rows):,} families of tasks, it got {counts}.{spread}"
    limits = [limit] * bool(row["abstained"] or any(each.get("unanswered") for each in rows))
    total = Finding(row, "plain", "Accuracy", words, limits, ACCURACY)
    return [total, *(replace(each, role="detail") for each in families)]


def limits_where(row: Row, **by_column: str) -> list[str]:
    """The sentences whose columns are neither zero nor null in this row."""
    return [sentence for column, sentence in by_column.items() if row.get(column)]


def column_marks(where: str, columns: Sequence[str] = ("scored", "abstained")) -> dict[str, str]:
    """One table's `counted_marks`, each of which reads as "scored in WHERE"."""
    return {column: f"{column.replace('_', ' ')} in {where}" for column in columns}


def in_words(parts: Sequence[str]) -> str:
    """The parts as a list in a sentence: "a, b and c"."""
    return f"{', '.join(parts[:-1])} and {parts[-1]}" if len(parts) > 1 else "".join(parts)


def grouped(rows: Iterable[Row], *columns: str) -> Iterator[list[Row]]:
    """Each run of neighbouring rows that have the same values in these columns."""
    return (list(members) for _, members in itertools.groupby(rows, lambda row: [row[column] for column in columns]))


def batches(rows: Sequence[Row], size: int) -> Iterator[Sequence[Row]]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def caption_and_labels(names: Sequence[Sequence[str]]) -> tuple[str, list[str]]:
    """Given the names of each row in a chart, a sentence of those that all share, and a label of the rest for each."""
    differs = [len(set(alike)) > 1 for alike in zip(*names, strict=True)]
    shared = " · ".join(name for name, own in zip(names[0], differs, strict=True) if name and not own)
    labels = [
        clipped(", ".join(filter(None, itertools.compress(each, differs))), 2 * LABEL_CHARACTERS) for each in names
    ]
    return shared and f"{shared}. ", labels


def wrapped(label: str) -> str:
    """A label in up to four lines that fit a chart's width. Legends and text marks break at each newline."""
    return textwrap.fill(label, LABEL_CHARACTERS, max_lines=4, placeholder="…")


def share_axis(column: str, title: str, lowest: float = 0) -> Json:
    """A Vega-Lite encoding of a share, on an axis in percent that reaches 100% and at least down to `lowest`."""
    step = 0.25 if lowest > -0.75 else 0.5
    ticks = [place * step for place in range(int(lowest // step), round(1 / step) + 1)]
    axis = {"title": title, "values": ticks, "format": ".0%", "grid": True}
    return {"field": column, "type": "quantitative", "scale": {"domain": [ticks[0], 1], "nice": False}, "axis": axis}
