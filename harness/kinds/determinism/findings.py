"""Determinism episodes in the report: their findings and charts, and the episodes behind each count."""

from collections.abc import Iterator, Sequence

from studyseal.adapters.wire import Json
from studyseal.harness.kinds import settings
from studyseal.harness.kinds.determinism import questions
from studyseal.harness.kinds.determinism.charts import (
    GROUP,
    LIKELY_BUG,
    block_and_contrast,
    effect_charts,
    margin_charts,
    survival_charts,
    sweep_charts,
)
from studyseal.harness.plugins.findings import (
    Chart,
    Filter,
    Finding,
    ListedEpisode,
    Priority,
    Row,
    Tables,
    column_marks,
)

# Whether a fork is a likely bug depends on the drifts in its whole block, so its own record cannot tell.
LIKELY_BUGS = "SELECT episode_id FROM determinism_episodes WHERE whole AND likely_bug"
PATTERNS = {
    "identical": "every reply was the same",
    "follows_cache": "the replies differ with the cache and without, and repeat otherwise",
    "follows_load": "the replies differ under load and alone, and repeat otherwise",
    "follows_boot": "the replies differ after a restart, and repeat otherwise",
    "follows_first_request": "the reply differs when it is the server's first, and repeats otherwise",
    "follows_prefill": "token probabilities differ when the reply is scored as a prompt, and repeat otherwise",
    "unstable": "the replies differ even when nothing is varied",
    "unproven": "it is not shown that the requests were served as planned, or that each way of asking repeats",
}
# The columns that every table of rates has.
USUAL: dict[str, Filter] = {"planned": [], "errored": [("has", "no usable reply")], "unrun": [("status", "unrun")]}
# No other table or chart uses the marks of these, so they are found only where a count is neither none nor all.
SELDOM_MARKED = ("effects", "logprob_effects", "survival", "answers")
ANSWER_COUNTS = (
    "scored",
    "abstained",
    "unparsed",
    "unsteady",
    "changed",
    "right_control",
    "right_other",
    "lost",
    "gained",
)


class DeterminismReporter(settings.SettingsReporter):
    tables = (
        *("determinism", "determinism_outcomes", "effects", "logprob_effects", "forks"),
        *("survival", "agreement", "answers", "determinism_accuracy", "engine_settings", *settings.TABLES),
    )
    group = GROUP
    design_facets = {"contrast": "title", "family": "family"}
    finding_facets = ("pattern", "reason")
    meanings = PATTERNS
    counts = {
        **dict.fromkeys(("determinism", "determinism_accuracy", "agreement", *SELDOM_MARKED), USUAL),
        "determinism_outcomes": {"episodes": []},
        "forks": {
            **USUAL,
            "scored": [("has", "scored in any")],
            "diverged": [("has", "diverged in any")],
            "placed": [("has", "scored in any"), ("has", "fork at a known token")],
            "likely_bugs": [("has", LIKELY_BUG)],
        },
        "engine_settings": {
            **USUAL,
            "scored": [("has", "scored in any"), ("has", "conditions proven")],
            "abstained": [("has", "scored in any"), ("has", "conditions unproven")],
            "diverged": [("has", "diverged in any"), ("has", "conditions proven")],
        },
    }
    counted_marks = {
        "determinism": {
            **column_marks("{comparison}", ("scored", "abstained", "diverged")),
            "errored": "no usable reply",
        },
        "effects": column_marks("the effect of {cause}"),
        "logprob_effects": column_marks("the effect of {cause} on logprobs"),
        "survival": column_marks("the survival of {comparison}"),
        "answers": column_marks("the answers of {control}/{other}", ANSWER_COUNTS),
        "determinism_accuracy": column_marks("accuracy"),
        **settings.MARKS,
    }

    def findings(self, tables: Tables) -> Iterator[Finding]:
        return questions.findings(tables)

    def charts(self, tables: Tables, episodes: Sequence[ListedEpisode]) -> Iterator[Chart]:
        yield from effect_charts(questions.effect_rows(tables, "effects"))
        yield from sweep_charts(tables["effects"], tables["logprob_effects"])
        yield from margin_charts(tables["forks"], episodes)
        yield from survival_charts(tables["survival"])

    def listed_first(self, tables: Tables) -> Iterator[Priority]:
        if any(row["likely_bugs"] for row in tables["forks"]):
            yield Priority("likely engine bugs", rank=2, query=LIKELY_BUGS, mark=LIKELY_BUG)
        yield Priority("that diverged", rank=3, finding="diverged")

    def summary(self, findings: Json) -> str | None:
        pattern: str | None = findings["pattern"]
        differ = "outputs differ" if findings["fork_between"] else "logprobs differ"
        fork = differ if findings["fork"] is None else f"forks at token {findings['fork']}"
        return f"{fork}, {pattern}" if findings["diverged"] else pattern

    def marks(self, findings: Json) -> list[str]:
        marks = {
            "fork": findings["diverged"] and findings["fork_between"],
            "fork at a known token": findings["fork"] is not None,
            f"conditions {'proven' if findings['proven'] else 'unproven'}": True,
        }
        for arm in findings["arms"]:
            marks[f"{'scored' if findings['proven'] and arm['outputs'] else 'abstained'} in the arm {arm['name']}"] = (
                True
            )
        return [mark for mark, holds in marks.items() if holds]

    def measures(self, findings: Json) -> dict[str, float]:
        margins = [float(margin) for margin in findings.get("margins") or () if margin is not None]
        forked = (each for each in findings["comparisons"] if each["differing"] and each["shared_tokens"] is not None)
        shared = {f"tokens shared in {each['name']}": float(each["shared_tokens"]) for each in forked}
        return shared | ({"margin": max(margins), "drift": float(findings.get("drift") or 0)} if margins else {})

    def heading(self, row: Row) -> str:
        return block_and_contrast(row)

    def count_filter(self, row: Row, column: str) -> Filter | None:
        if (row.table, column) == ("survival", "identical"):
            still = (f"min:tokens shared in {row['comparison']}", str(row["tokens"]))
            return [*(self.count_filter(row, "scored") or ()), still]
        if row.table == "agreement" and column in ("scored", "abstained"):
            in_arm = [("has", f"{column} in the arm {row['arm']}")] * (row["arm"] != "all")
            return [("has", "scored in any"), *in_arm]
        picked = super().count_filter(row, column)
        return [] if picked and row.table in SELDOM_MARKED and row[column] == row["planned"] else picked

    def needs_marks(self, rows: Sequence[Row]) -> bool:
        name = rows[0].table
        some = (0 < (row[column] or 0) < row["planned"] for row in rows for column in self.counted_marks[name])
        return name not in SELDOM_MARKED or any(some)
