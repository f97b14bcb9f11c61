"""JOINED:
A plan, a verification and tables, as lines for a terminal and as JSON.

What a plan should use at most, for each model.

What a finished run found, as lines for a terminal.

One episode of any kind, as lines for a terminal.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace
from datetime import timedelta

from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.analysis.compute import Table
from studyseal.harness.evidence.plan import Plan, PlannedModel
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.plugins.terminal import aligned, plain_lines
from studyseal.harness.runner.budget import at_most, prices
from studyseal.harness.study.plan import ResolvedStudy
from studyseal.harness.verify.checks import Verification

MOST_DETAILS = 10


def plan_title(plan: Plan) -> str:
    pilot = f", a pilot of up to {plan.header.limit} prompts or instances a block" if plan.header.limit else ""
    return f"Study {plan.header.name}: {len(plan.episodes)} episodes{pilot}"


def plan_lines(plan: Plan) -> list[str]:
    # Importing the kinds takes longer than `tables` does.
    from studyseal.harness.plugins.registry import KINDS

    counts = Counter(
        (e.model, e.condition, e.block, e.request.get("max_tokens"), KINDS[e.kind].described(e)) for e in plan.episodes
    )
    columns = ("model", "condition", "block", "max_tokens", "design", "episodes")
    return [
        plan_title(plan),
        *plain_lines(columns, [(*group, count) for group, count in sorted(counts.items(), key=str)]),
        *(f"{model.label}: {_reached(model)}" for model in plan.header.models),
        f"Plan hash: {plan.sha256}",
    ]


def _reached(model: PlannedModel) -> str:
    if model.provider:
        return f"provider {model.provider}" + (f", pinned to {model.upstream}" if model.upstream else "")
    if model.adapter in ("command", NO_MODEL):
        return f"runs {model.executable}" if model.executable else "claims that need no model"
    return f"{model.adapter} is {'attached' if model.attached else 'launched'}"


def verification_lines(verification: Verification) -> list[str]:
    rows = []
    for check in verification.checks:
        details = list(check.details[:MOST_DETAILS])
        details += [f"and {len(check.details) - MOST_DETAILS} more"] if len(check.details) > MOST_DETAILS else []
        rows += [(check.name, check.outcome, details[0]), *(("", "", detail) for detail in details[1:])]
    lines = aligned(rows, [False] * 3)
    if not verification.passed:
        return [*lines, "NOT VERIFIED"]
    limits = [f"  - {limit}" for limit in verification.cannot_show]
    return [*lines, verification.summary, "This cannot show:", *limits, *filter(None, [verification.outdated])]


def verification_json(verification: Verification) -> Json:
    return {
        "passed": verification.passed,
        **{key: value for key, value in asdict(replace(verification, tables=())).items() if key != "tables"},
        "summary": verification.problem or verification.summary,
    }


def tables_json(tables: Sequence[Table]) -> Json:
    return {table.name: {"partial": table.partial, "custom": table.custom, "rows": table.dicts()} for table in tables}


def estimates(resolved: ResolvedStudy) -> list[Json]:
    known, rows = prices(resolved.models, resolved.max_cost), []
    for label in resolved.models:
        usage = sum((KINDS[e.kind].estimate(e) for e in resolved.plan.episodes.of_model(label)), Usage())
        counts = usage.model_dump(include={"requests", "input_tokens", "output_tokens"})
        rows.append(
            {"model": label, **counts, "cost": round(at_most(usage, known[label]), 4) if label in known else None}
        )
    return rows


def estimate_lines(resolved: ResolvedStudy) -> list[str]:
    rows = estimates(resolved)
    lines = ["At most about this, before calibration and retries. Cost is in US dollars."]
    lines += [f"  {line}" for line in plain_lines(list(rows[0]), [list(row.values()) for row in rows])]
    unpriced = [row["model"] for row in rows if row["cost"] is None and resolved.models[row["model"]].provider]
    lines += [f"{label} has no known price. Give it a `price`." for label in unpriced]
    return lines + ([] if resolved.max_cost is None else [f"The run stops before it passes ${resolved.max_cost:g}."])


def projection_line(projected: Json) -> str:
    cost = "an unknown cost, without a `price`" if projected["cost"] is None else f"${projected['cost']:,.2f} in fees"
    return (
        f"This was a PILOT. At its pace, all {projected['episodes']:,} episodes would take about "
        f"{timedelta(seconds=projected['seconds'])}, {projected['bytes'] / 1e6:,.1f} MB of disk and {cost}. "
        "A pilot that is too small to run episodes side by side overstates the time."
    )
