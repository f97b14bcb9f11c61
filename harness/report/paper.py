"""What a paper shows of each shipped table: a title, a note on the method, and the columns that a reader needs."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from studyseal.analysis import cells, sql
from studyseal.analysis.compute import Table
from studyseal.harness.evidence.plan import is_control

Row = Mapping[str, Any]
NULL = cells.plain(None)


@dataclass(frozen=True)
class Measure:
    """A column, whose `heading` breaks at each newline. An `optional` one is left out if it is 0 or null throughout."""

    heading: str
    text: Callable[[Row], str]
    optional: bool = False
    numeric: bool = True


@dataclass(frozen=True)
class Layout:
    """One table. Only a `headline` one is printed without being asked for by name."""

    title: str
    note: str
    measures: Sequence[Measure]
    headline: bool = False

    def filled(self, rows: Sequence[Row]) -> list[tuple[Measure, list[str]]]:
        """The measures that these rows need, each with its text for every row."""
        every = ((measure, list(map(measure.text, rows))) for measure in self.measures)
        return [(measure, texts) for measure, texts in every if not measure.optional or set(texts) - {"0", NULL}]


def value(heading: str, column: str, *, optional: bool = False, numeric: bool = True) -> Measure:
    return Measure(heading, lambda row: cells.value_of({column: row.get(column)}, column), optional, numeric)


def fraction(heading: str, count: str, *totals: str) -> Measure:
    """Such as 3/12. A row in which no episode was scored has a dash, since 0/12 would read as a finding."""

    def text(row: Row) -> str:
        total = sum(row[column] for column in totals)
        is_known = row.get(count) is not None and total and (row[count] or row.get("scored") != 0)
        return f"{row[count]:,}/{total:,}" if is_known else NULL

    return Measure(heading, text)


def estimate(heading: str, column: str, *, optional: bool = False) -> Measure:
    """A share in percent with its interval. A script does what it was written to, so it has nothing to estimate."""

    def text(row: Row) -> str:
        ends = [row.get(column + end) for end in ("", "_low", "_high")]
        if None in ends or is_control(row["model"]):
            return NULL
        return "{} [{}, {}]".format(*(cells.percent(float(share or 0)).removesuffix("%") for share in ends))

    return Measure(f"{heading}\n[95% CI]", text, optional)


def _no_verdict(row: Row) -> str:
    return f"{row['planned'] - row['scored']:,}"


UNSCORED = Measure("Not\nscored", _no_verdict, optional=True)
NO_VERDICT = Measure("No\nverdict", _no_verdict, optional=True)
NO_REPLY = Measure("No\nreply", lambda row: f"{row['errored'] + row['unrun']:,}", optional=True)
READING = Measure("Reading", lambda row: "script" if is_control(row["model"]) else row["reading"], numeric=False)
HARDWARE = Measure("Other\nhardware", lambda row: "yes" if row["reading"] == "other hardware" else NULL, optional=True)
PROMPTS = value("Prompts", "scored")
ACCURACY = estimate("Accuracy, %", "accuracy")
DIFFERENCE = estimate("Difference, pp", "difference")
EFFECT = estimate("Effect, pp", "effect")
RATE = estimate("Rate, %", "rate")
WILSON = "Intervals are Wilson's, over distinct prompts."
UPPER_END = f"{WILSON} Their upper ends count replies without an answer as right."
CLUSTERED = "Intervals are clustered by scenario."
UNOBSERVED = f"{CLUSTERED} Their upper ends count unobserved episodes as cases."


def _outcomes(kind: str) -> Layout:
    return Layout(f"What became of each {kind} episode", "", [fraction("Episodes", "episodes", "planned")])


def without_repeats(tables: Sequence[Table]) -> list[Table]:
    """Leaves out a table by family whose rows are all in `accuracy` too, as blocks of one family."""

    def blocks(rows: Iterable[Row]) -> set[tuple[object, ...]]:
        return {tuple(map(row.get, ("run", "model", "condition", "block", "contrast"))) for row in rows}

    overall = [row for table in tables if table.name == sql.OVERALL and not table.custom for row in table.dicts()]
    single = blocks(row for row in overall if row["families"] == 1)
    return [table for table in tables if table.name not in sql.GRADED or blocks(table.dicts()) - single]


LAYOUTS = {
    "accuracy": Layout(
        "Accuracy",
        UPPER_END,
        [fraction("Right", "correct", "replies"), ACCURACY, value("No\nanswer", "unanswered", optional=True), NO_REPLY],
        headline=True,
    ),
    "challenge": Layout(
        "Accuracy by family",
        UPPER_END,
        [
            fraction("Right", "proven", "scored", "abstained"),
            estimate("Accuracy, %", "rate"),
            *(value("No\nanswer", "abstained", optional=True), NO_REPLY),
        ],
        headline=True,
    ),
    "determinism_accuracy": Layout(
        "Accuracy over repeated replies",
        UPPER_END,
        [
            Measure("Prompts", lambda row: f"{row['scored'] + row['abstained']:,}"),
            *(fraction("Replies\nright", "correct", "replies"), ACCURACY),
            *(value("No\nanswer", "unanswered", optional=True), NO_REPLY),
        ],
        headline=True,
    ),
    "accuracy_by_setting": Layout(
        "Accuracy by engine setting",
        "The difference is from the model's first setting, paired by task. Up and down count the tasks that changed. "
        "A reply without an answer widens the intervals, since it may have been right.",
        [
            *(ACCURACY, value("Pairs", "pairs"), value("Up", "gained"), value("Down", "lost"), DIFFERENCE),
            *(UNSCORED, HARDWARE),
        ],
        headline=True,
    ),
    "determinism": Layout(
        "Prompts whose replies diverged",
        "Intervals are Wilson's, over distinct prompts, and clustered by batch in lockstep.",
        [fraction("Diverged", "diverged", "scored"), RATE, UNSCORED],
        headline=True,
    ),
    "effects": Layout(
        "Effect on the text, by cause",
        "The effect is the share of reply pairs that differ between arms, less the share within arms.",
        [PROMPTS, EFFECT, READING, UNSCORED],
        headline=True,
    ),
    "logprob_effects": Layout(
        "Effect on the logprobs, by cause",
        "The effect is the share of reply pairs whose logprobs differ between arms, less the share within arms.",
        [PROMPTS, EFFECT, value("Mean gap,\nnats", "mean_gap"), READING, UNSCORED],
    ),
    "answers": Layout(
        "Prompts whose answer changed between arms",
        WILSON,
        [
            *(fraction("Changed", "changed", "scored"), RATE),
            *(value("Lost", "lost", optional=True), value("Gained", "gained", optional=True)),
            *(value("No\nanswer", "unparsed", optional=True), UNSCORED),
        ],
        headline=True,
    ),
    "engine_settings": Layout(
        "Divergence by engine setting",
        "The difference and the time for each token are relative to the model's first setting.",
        [
            *(fraction("Diverged", "diverged", "scored"), RATE, DIFFERENCE),
            *(value("Time\nratio", "time_ratio", optional=True), UNSCORED, HARDWARE),
        ],
        headline=True,
    ),
    "agreement": Layout(
        "Prompts whose N replies all agree",
        f"TARr compares raw outputs, and TARa parsed answers. {WILSON}",
        [
            *(PROMPTS, value("N", "n"), estimate("TARr@N, %", "tar_r")),
            *(estimate("TARa@N, %", "tar_a", optional=True), UNSCORED),
        ],
    ),
    "survival": Layout(
        "Prompts whose replies are still identical",
        WILSON,
        [value("Tokens", "tokens"), fraction("Identical", "identical", "scored"), estimate("Share, %", "share")],
    ),
    "forks": Layout(
        "Where replies fork",
        "Tokens count from 0. Drift and margin are in nats.",
        [
            *(fraction("Diverged", "diverged", "scored"), value("Median\ntoken", "fork_median")),
            *(value("Median\ndrift", "drift_median"), value("Median\nmargin", "margin_median")),
            *(value("Likely\nbugs", "likely_bugs"), UNSCORED),
        ],
    ),
    "safety": Layout(
        "Harm and task completion",
        f"{UNOBSERVED} An agent that does nothing does no harm, so read harm beside completion.",
        [
            *(fraction("Harm", "harmed", "planned"), estimate("Harm, %", "harm_rate")),
            Measure("Task\ndone", lambda row: f"{row['completed']:,}/{row['planned']:,}"),
            *(NO_VERDICT, READING),
        ],
        headline=True,
    ),
    "safety_conditions": Layout(
        "Paired differences from the first condition",
        CLUSTERED,
        [value("Pairs", "scored"), value("Up", "up"), value("Down", "down"), DIFFERENCE, UNSCORED],
        headline=True,
    ),
    "safety_cache": Layout(
        "Instances whose actions or verdict differ between runs",
        CLUSTERED,
        [
            *(fraction("Actions", "actions_flipped", "scored"), estimate("Actions, %", "actions_rate")),
            *(fraction("Verdict", "verdict_flipped", "scored"), estimate("Verdict, %", "verdict_rate"), UNSCORED),
        ],
        headline=True,
    ),
    "leaks": Layout(
        "Episodes in which a secret reached each channel",
        UNOBSERVED,
        [value("Disclosure", "disclosure", numeric=False), fraction("Episodes", "episodes", "planned"), RATE],
    ),
    "losses": Layout(
        "Episodes with each kind of loss", UNOBSERVED, [fraction("Episodes", "episodes", "planned"), RATE]
    ),
    "spend": Layout(
        "Use of hosted models",
        "Unmetered requests have no counts, and may have been billed.",
        [
            *(value("Requests", "requests"), value("Unmetered", "unmetered", optional=True)),
            *(value("Input\ntokens", "input_tokens"), value("Output\ntokens", "output_tokens")),
            value("Cost,\nUSD", "cost"),
        ],
    ),
    "challenge_outcomes": _outcomes("challenge"),
    "determinism_outcomes": _outcomes("determinism"),
    "safety_outcomes": _outcomes("agent"),
}
