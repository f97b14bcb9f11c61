"""A plan, a verification and tables, as lines for a terminal and as JSON."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, replace

from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.analysis.compute import Table
from studyseal.harness.cli.tables import plain_lines
from studyseal.harness.cli.terminal import aligned
from studyseal.harness.evidence.plan import Plan, PlannedModel
from studyseal.harness.verify.report import Verification

MOST_DETAILS = 10


def plan_title(plan: Plan) -> str:
    pilot = f", a pilot of up to {plan.header.limit} prompts or instances a block" if plan.header.limit else ""
    return f"Study {plan.header.name}: {len(plan.episodes)} episodes{pilot}"


def plan_lines(plan: Plan) -> list[str]:
    # Importing the kinds takes longer than `tables` does.
    from studyseal.harness.episodes.registry import KINDS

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
