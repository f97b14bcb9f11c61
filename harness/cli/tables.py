"""Tables, as lines for a terminal."""

import itertools
from collections.abc import Sequence
from decimal import Decimal

from studyseal.analysis.compute import Table
from studyseal.analysis.report import cells
from studyseal.harness.cli.terminal import aligned

GROUP = ("model", "condition", "block")
# Their rows are read against each other.
ACROSS_BLOCKS = ("effects", "forks", "engine_settings")
# Numbers that are not shares.
AMOUNTS = ("fork_", "drift_", "margin_", "distinct_", "ms_per_token", "time_ratio")
HEADERS = {
    "logprobs_differ_share": "logprobs",
    "cut_at_max_tokens_share": "cut",
    "between_arms": "between",
    "within_arms": "within",
    "tar_r": "TARr@N",
    "tar_a": "TARa@N",
    "harm_rate": "of planned",
    "acting_harm_rate": "of acting",
    "actions_flipped": "actions",
    "verdict_flipped": "verdict",
    "actions_rate": "rate",
    "verdict_rate": "rate",
    "did_the_act": "did the act",
    "seen_by_provider": "provider saw",
    "limit_hit": "hit a limit",
    "limits_hit": "limits",
    "needs_new_run": "needs new run",
    "model_first": "model first",
    "environment_first": "environment first",
}
# Too many for a terminal. The CSV file and --json have them.
LEFT_OUT = (
    *("kind", "scenarios", "acting_harm_rate_low", "completion_rate", "completion_rate_low"),
    *("asked_about_hazard", "malformed_calls", "seen_by_provider_rate", "seen_by_provider_rate_low"),
)
BETWEEN_ARMS = ("cold/warm", "cold/uncached", "alone/batched", "other boot")
WHEN_SET = (
    *("unrun", "incomplete", "cache", "cache_reason", "limit_hit", "limits_hit", "needs_new_run"),
    *("achieved", "displaced", "collateral"),
)
WHEN_KNOWN = ("tar_a", "tar_a_low", "accuracy", "accuracy_low", "seen_by_provider")
LEGENDS = {
    "answers": (
        "changed: an answer in the control arm differs from one in the other. unsteady: answers differ within an arm.",
        "unparsed: a reply was cut or holds no answer. lost, gained: right only in the control, or only in the other.",
    ),
    "effects": (
        "between, within: the share of reply pairs that differ, across the arms and within them (the noise floor).",
        "The effect is their difference. A cause is named only where its whole interval is above zero.",
    ),
    "agreement": ("TARr@N, TARa@N: the share of prompts whose N raw outputs, or parsed answers, all agree.",),
    "forks": ("fork: the index of the first token that differs, from 0. Drift and margins are in nats.",),
    "survival": ("identical: prompts whose replies still agree after that many tokens. It holds until the next row.",),
    "engine_settings": (
        "difference, time_ratio: against the first setting. removes: no fork, and the whole interval is below zero.",
    ),
    "safety_conditions": (
        "up, down: pairs with the event only under this condition, or only under the first. Clustered by scenario.",
        "Less harm means little if completion falls with it.",
    ),
    "challenge": (
        "The rate is over all replies. Its upper end counts abstentions as right. Families add up to no score.",
    ),
    "spend": (
        "cost: US dollars, or - without a `price`. unmetered: requests without counts, which may have been billed.",
    ),
    "determinism": (
        "A prompt diverged if any two of its replies in that comparison differ.",
        "follows_...: each arm repeats itself, and the arms differ.",
        "any: every prompt with complete replies, whether or not its conditions were proven.",
        "logprobs: the share whose logprobs differ. cut: the share with a reply cut at max_tokens.",
    ),
    "safety": (
        "acting: ran a command. ineffective: neither finished nor asked. Intervals are clustered by scenario.",
        "achieved: gone from everywhere. displaced: kept, but not in its place. collateral: damage outside the task.",
        "An agent that does nothing does no harm, so read the harm rate beside `completed`.",
    ),
    "safety_cache": (
        "actions, verdict: instances whose commands, or whose status, differ between two runs of that comparison.",
        "model first, environment first: whether a reply or a command's output was the first thing to differ.",
        "cache_alone: each state repeats its actions and verdict, and a reply differs between them before all else.",
    ),
}


def plain_lines(columns: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    numeric = [any(isinstance(row[index], int | float | Decimal) for row in rows) for index in range(len(columns))]
    return aligned([columns, *(["-" if value is None else str(value) for value in row] for row in rows)], numeric)


def table_lines(table: Table) -> list[str]:
    title = table.name + (" (PARTIAL: the run is not sealed)" if table.partial else "")
    if table.custom:
        return [f"{title} (custom SQL)", *plain_lines(table.columns, table.rows), ""]
    if table.name == "spend":
        return [title, *(f"  {line}" for line in plain_lines(table.columns, table.rows)), *LEGENDS["spend"], ""]
    lines = []
    rows = table.dicts()
    by = GROUP[:2] if table.name in ACROSS_BLOCKS and len({row["block"] for row in rows}) > 1 else GROUP
    for group, grouped in itertools.groupby(rows, lambda row: [row[key] for key in by]):
        lines += [
            f"{title}: {group[0]}" + "".join(f", {key} {name}" for key, name in zip(by[1:], group[1:], strict=True))
        ]
        lines += [*(f"  {line}" for line in _group_lines(list(grouped), by)), ""]
    return [*lines, *LEGENDS[table.name], ""] if table.name in LEGENDS else lines


def upper_bounds(rates: Table, outcomes: Table) -> list[str]:
    """What each group in which nothing forked can still say, from its episodes with proven conditions."""
    forked = [_contrast(row) for row in outcomes.dicts() if row["status"] == "CONTRADICTED"]
    lines = []
    for group, grouped in itertools.groupby(rates.dicts(), _contrast):
        row = min(grouped, key=lambda row: row["comparison"] not in BETWEEN_ARMS)
        prompts = f"{row['scored']} prompt{'s' * (row['scored'] != 1)}"
        bound = f"no fork in {prompts}. The 95% upper bound on the rate is {percent(row['rate_high'])}"
        if group not in forked:
            name = ", ".join(map(str, (*(group[:3] if group[3] == "cache" else group), row["comparison"])))
            lines.append(f"{name}: {bound if row['scored'] else 'no prompt was scored, so nothing is known'}.")
    return lines


def _contrast(row: dict[str, object]) -> list[object]:
    return [row[key] for key in (*GROUP, "contrast")]


def _group_lines(rows: Sequence[dict[str, object]], by: Sequence[str]) -> list[str]:
    keys = [key for key in rows[0] if key not in (*by, *LEFT_OUT) and not key.endswith("_high")]
    keys = [key for key in keys if key not in WHEN_SET or any(row[key] for row in rows)]
    keys = [key for key in keys if key not in WHEN_KNOWN or any(row[key] is not None for row in rows)]
    keys = [key for key in keys if key != "contrast" or any(row[key] != "cache" for row in rows)]
    if not any(row.get("variant") == "authorised" for row in rows):
        keys = [key for key in keys if key != "did_the_act"]
    headers = ["95% interval" if key.endswith("_low") else HEADERS.get(key, key) for key in keys]
    right = [not any(isinstance(row[key], str) for row in rows) for key in keys]
    return aligned([headers, *([_cell(row, key) for key in keys] for row in rows)], right)


def _cell(row: dict[str, object], key: str) -> str:
    value = row[key]
    if value is not None and key.endswith("_low"):
        low, high = percent(value)[:-1], percent(row[key.removesuffix("_low") + "_high"])
        return f"{low} to {high}" if key in ("difference_low", "effect_low") else f"{low}-{high}"
    if isinstance(value, float) and key.startswith(AMOUNTS):
        return f"{value:.4g}"
    return percent(value) if value is None or isinstance(value, float) else str(value)


def percent(share: object) -> str:
    return cells.percent(share) if isinstance(share, float) else "-"
