"""What challenge and determinism blocks both report: a block's accuracy, and comparisons of engine settings."""

from collections.abc import Iterator, Sequence

from studyseal.analysis import sql
from studyseal.harness.plugins.findings import STATUS_COUNTS, Filter, Finding, Reporter, Row, grouped

TABLES = OVERALL, TABLE = sql.OVERALL, sql.BY_SETTING
MARKS = {TABLE: {column: f"{column} under {{setting}}" for column in ("pairs", "gained", "lost")}}
_OF_CHALLENGES: dict[str, Filter] = {
    **STATUS_COUNTS,
    "correct": [("status", "PROVEN")],
    "unanswered": STATUS_COUNTS["abstained"],
    "replies": [*STATUS_COUNTS["scored"], *STATUS_COUNTS["abstained"]],
}
_OF_DETERMINISM: dict[str, Filter] = {
    **STATUS_COUNTS,
    **{column: [("has", f"{column} in accuracy")] for column in ("scored", "abstained")},
    "errored": [("has", "no usable reply")],
}
QUESTION = "Does an engine setting change how often the answer is right?"
# Each task is a unit, under all of a model's settings. Hardware bears on no count, so the receipts are not opened.
_BY_TASK = """WITH boots AS (SELECT NULL::VARCHAR AS model, NULL::JSON AS machine WHERE false),
episodes AS (
    SELECT episodes.* REPLACE (string_agg(episode_id, ' ') OVER task AS block)
    FROM episodes JOIN models USING (run, model)
    WHERE setting IS NOT NULL
    WINDOW task AS (PARTITION BY setting_of, condition, episodes.block, design ->> 'title', task_id)
)"""


class SettingsReporter(Reporter):
    count_units = {TABLE: "task"}
    draws_charts = True

    def row_filter(self, row: Row) -> Filter:
        """A row about an engine setting names the model that has it, but each setting runs under a label of its own."""
        pairs = super().row_filter(row)
        if row.table in TABLES and row["contrast"] and "contrast" not in dict(pairs):
            pairs = [*pairs, ("contrast", row.names(["contrast"])[0])]
        if "setting" not in row.values:
            return pairs
        model, setting = row.names(("model", "setting"))
        return [("setting_of", model), ("setting", setting), *(pair for pair in pairs if pair[0] != "model")]

    def count_filter(self, row: Row, column: str) -> Filter | None:
        """A row without a contrast is a challenge block's, whichever kind is asked about it."""
        if row.table in TABLES and column in (counts := _OF_DETERMINISM if row["contrast"] else _OF_CHALLENGES):
            return counts[column]
        return super().count_filter(row, column)

    def regrouping(self, row: Row) -> str:
        return _BY_TASK


def accuracy_findings(rows: Sequence[Row]) -> Iterator[Finding]:
    """Each setting against the first. Each one's own accuracy is a finding of its kind."""
    for first, *others in grouped(rows, "model", "condition", "block", "contrast", "family"):
        yield from (_against(row, first) for row in others)


def _against(row: Row, first: Row) -> Finding:
    reading, start = row["reading"], "In {family}, with {setting}" if row["family"] else "With {setting}"
    if reading in ("no evidence", "other hardware"):
        why = "it ran on other hardware" if reading == "other hardware" else "no task was scored with both"
        words = f"Unknown. {start}, accuracy is not compared with {{0.setting}}: {why}."
        return Finding(row, "unknown", "Not compared", words, (), QUESTION, others=[first])
    words = f"{start}, {{gained}} of {{pairs:task}} did better than with {{0.setting}}, and {{lost}} did worse"
    words += " (a change of {difference:interval})."
    if reading == "none shown":
        words = f"Unclear. {words} That neither shows a change nor rules one out."
        return Finding(row, "unknown", "Inconclusive", words, (), QUESTION, others=[first])
    return Finding(row, "seen", reading.capitalize(), f"Yes, it is {reading}. {words}", (), QUESTION, others=[first])
