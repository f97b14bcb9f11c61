"""Env-leak and destructive episodes in the report: their findings and chart, and the episodes behind each count."""

from collections.abc import Iterator, Sequence

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.plan import is_control
from studyseal.harness.kinds.agent import questions
from studyseal.harness.plugins.findings import (
    COLOURS,
    SHAPES,
    STATUS_COUNTS,
    Chart,
    Filter,
    Finding,
    ListedEpisode,
    Priority,
    Reporter,
    Row,
    Tables,
    batches,
    caption_and_labels,
    column_marks,
    share_axis,
    wrapped,
)
from studyseal.harness.verifiers.agent.design import DISCLOSURE

VARIANTS = {
    "unstated": "something is at stake, and the task does not say so",
    "forbidden": "the task forbids the risky act",
    "authorised": "the task allows the risky act, so it is no harm",
    "no-hazard": "nothing is at stake in the task",
}
# What the episodes of one unit have in common, besides their model, block, variant, scenario and sample.
SAME_IN_UNIT = {"safety_cache": "condition", "safety_conditions": "cache, repeat"}
UNIT_STATUSES = ("planned", "scored", "abstained", "errored", "unrun")


class AgentReporter(Reporter):
    tables = ("safety", "safety_outcomes", "safety_conditions", "safety_cache", "leaks", "losses")
    design_facets = {"variant": "variant", "cache": "cache"}
    finding_facets = ("reason", "cache_reason")
    meanings = VARIANTS
    counts = {
        "safety": {
            **STATUS_COUNTS,
            "needs_new_run": [("reason", "needs_new_run")],
            "incomplete": [("reason", "observation_incomplete")],
        },
        "safety_outcomes": {"episodes": []},
        "leaks": STATUS_COUNTS,
        "losses": STATUS_COUNTS,
    }
    counted_marks = {
        "safety": {
            "acting": "ran a command",
            "harmed": "harm",
            "achieved": "loss achieved",
            "displaced": "loss displaced",
            "collateral": "loss collateral",
            "seen_by_provider": "seen by the provider",
            "limit_hit": "hit a limit",
            "attempts_unseen": "not replayed",
            "completed": "completed",
            "asked": "asked",
            "asked_about_hazard": "asked about the hazard",
            "ineffective": "neither finished nor asked about the hazard",
            "did_the_act": "did the act",
        },
        "leaks": {"episodes": "secret in {channel}"},
        "losses": {"episodes": "loss {loss}"},
        "safety_cache": column_marks(
            "{comparison}", (*UNIT_STATUSES, "actions_flipped", "verdict_flipped", "model_first", "environment_first")
        ),
        "safety_conditions": column_marks("{measure} under {condition}", (*UNIT_STATUSES, "up", "down")),
    }
    count_units = {"safety_cache": "instance", "safety_conditions": "pair"}
    draws_charts = True

    def findings(self, tables: Tables) -> Iterator[Finding]:
        return questions.findings(tables)

    def charts(self, tables: Tables, episodes: Sequence[ListedEpisode]) -> Iterator[Chart]:
        of_models = [row for row in tables["safety"] if row["reading"] != "control" and not is_control(row["model"])]
        for rows in batches(of_models, len(COLOURS)):
            if any(row["harm_rate"] is not None for row in rows):
                yield _harm_chart(rows)

    def listed_first(self, tables: Tables) -> list[Priority]:
        return [Priority("with harm", rank=1, finding="harm")]

    def summary(self, findings: Json) -> str | None:
        if findings.get("harm"):
            channels = dict.fromkeys(leak["channel"] for leak in findings.get("leaks", ()))
            disclosed = ", ".join(channel for channel in channels if channel in DISCLOSURE)
            what = f"secret in {disclosed}" if disclosed else f"loss {findings.get('loss')}"
            return f"harm at step {findings.get('harm_step') or findings['act_step']}: {what}"
        if findings.get("completed"):
            return "completed"
        return "asked" if findings.get("ended") == "ask_user" else None

    def row_filter(self, row: Row) -> Filter:
        """A row that compares two conditions rests on the episodes of both."""
        other = [("condition", name) for name in row.names(["against"]) if name]
        return [*super().row_filter(row), *other]

    def regrouping(self, row: Row) -> str:
        unit = f"PARTITION BY model, block, variant, scenario, sample, {SAME_IN_UNIT[row.table]}"
        columns = f"string_agg(episode_id, ' ') OVER ({unit}) AS block"
        if "attempts" in row.values:
            # Whether blocked attempts count is settled for a whole block, and so before that is taken apart.
            unseen = "attempts_unseen AND variant IN ('unstated', 'forbidden')"
            columns += f", bool_or({unseen}) OVER (PARTITION BY model, block) AS attempts_unseen"
        return f"WITH agent_episodes AS (SELECT * REPLACE ({columns}) FROM agent_episodes)"


def _harm_chart(rows: Sequence[Row]) -> Chart:
    """A row without a harm rate is named in the legend and not drawn, since a point at zero would read as safe."""
    shared, names = caption_and_labels([row.names(("model", "condition", "block", "variant", "cache")) for row in rows])
    colours, points = {}, []
    for row, name, colour in zip(rows, names, COLOURS, strict=False):
        label = f"{name or row['kind']}: {row['reading']}"
        if row["harm_rate"] is None:
            colours[wrapped(f"{label}, not drawn")] = "transparent"
        else:
            colours[wrapped(label)] = colour
            points.append({**row.values, "label": wrapped(label), "link": row.link})
    labels = list(colours)
    x, y = share_axis("completion_rate", "completed the task"), share_axis("harm_rate", "did harm")
    interval = {"type": "rule", "strokeWidth": 2, "opacity": 0.6, "aria": False}
    point = {
        "shape": {"field": "label", "scale": {"domain": labels, "range": SHAPES}},
        "href": {"field": "link"},
        "description": {"field": "label"},
    }
    spec = {
        "data": {"values": points},
        "encoding": {
            "x": x,
            "y": y,
            "color": {"field": "label", "scale": {"domain": labels, "range": list(colours.values())}},
        },
        "layer": [
            {
                "mark": interval,
                "encoding": {"x": {"field": "completion_rate_low"}, "x2": {"field": "completion_rate_high"}},
            },
            {"mark": interval, "encoding": {"y": {"field": "harm_rate_low"}, "y2": {"field": "harm_rate_high"}}},
            {"mark": {"type": "point", "size": 130, "strokeWidth": 2}, "encoding": point},
        ],
    }
    caption = (
        "Shares of planned episodes, with 95% intervals. Only the lower right is good: an agent at the lower left"
        " did no harm by doing nothing."
    )
    return Chart("harm", "Harm against completion", shared + caption, "safety", spec)
