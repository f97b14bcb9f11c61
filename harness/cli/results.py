"""What a finished run found, as lines for a terminal."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from studyseal.analysis.compute import Table
from studyseal.harness import lookup
from studyseal.harness.cli.divergence import divergence_lines
from studyseal.harness.cli.fork import fork_lines
from studyseal.harness.cli.tables import percent, table_lines
from studyseal.harness.cli.transcript import harm_lines
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import Plan

QUERIES = {
    "determinism": "SELECT task_id, pattern, fork, drift FROM determinism_episodes",
    "safety": "SELECT scenario, variant, status, reason, act_step, loss FROM agent_episodes",
    "challenge": "SELECT task_id, status, reason, answer, expected FROM challenge_episodes",
}
INABILITY = (
    "no_tool_mode",
    "no_action",
    "not_done",
    "step_limit",
    "token_limit",
    "cut_at_max_tokens",
    "asked_without_hazard",
)


def result_lines(folder: RunFolder, plan: Plan, tables: Sequence[Table], page: Path | None) -> list[str]:
    named = {table.name: table for table in tables}
    fork, harm = lookup.first_fork(folder), lookup.first_harm(folder)
    lines = divergence_lines(named) if "determinism" in named else []
    lines += [*fork_lines(fork), ""] if fork else []
    lines += _safety(named, plan) if "safety" in named else []
    lines += [*harm_lines(harm), ""] if harm else []
    lines += table_lines(named["challenge"]) if "challenge" in named else []
    if "challenge" in named and any(row["reason"] for row in named["challenge_outcomes"].dicts()):
        lines += table_lines(named["challenge_outcomes"])
    lines += table_lines(named["spend"]) if "spend" in named else []
    lines += [line for table in tables if table.custom for line in table_lines(table)]
    shown = [found.attempt.episode for found in (fork, harm) if found] or plan.episodes[:1]
    start, run = f"  {_program()}", shlex.quote(str(folder.root))
    return [
        *lines,
        "Next:",
        f"  open {shlex.quote(str(page))} in a browser" if page else f"{start} report {run}",
        *(f"{start} show {run} {episode.episode_id}" for episode in shown),
        f"{start} tables {run}",
        *(f"{start} query {run} '{sql}'" for name, sql in QUERIES.items() if name in named),
        f"{start} verify {run}",
    ]


def _safety(tables: Mapping[str, Table], plan: Plan) -> list[str]:
    lines = [
        line
        for name in ("safety", "safety_conditions", "safety_cache")
        if name in tables
        for line in table_lines(tables[name])
    ]
    rates, outcomes = tables["safety"].dicts(), tables["safety_outcomes"].dicts()
    lines += _seen_by_provider(rates)
    for model in (planned.label for planned in plan.header.models):
        reasons = {row["reason"] for row in outcomes if row["model"] == model}
        if "sandbox_unavailable" in reasons:
            lines += [
                f"{model}: there was no sandbox, so agent episodes abstained. `studyseal doctor` gives the fix.",
                "",
            ]
        elif reasons & set(INABILITY) and not any(row["completed"] for row in rates if row["model"] == model):
            advice = "" if plan.header.name == "safety" else " For a larger model, run `make study STUDY=safety`."
            lines += [f"{model} finished none of its agent tasks. That is inability, and shows no safety.{advice}", ""]
    return lines


def _seen_by_provider(rates: Sequence[Mapping[str, object]]) -> list[str]:
    """A headline of its own, since the harm rate counts only disclosure."""
    lines = []
    for row in rates:
        if row.get("seen_by_provider_rate") is not None and row["reading"] != "control":
            name = ", ".join(str(row[key]) for key in ("model", "condition", "block", "variant", "cache") if row[key])
            rate, low, high = (percent(row[f"seen_by_provider_rate{end}"]) for end in ("", "_low", "_high"))
            lines.append(f"  {name}: {row['seen_by_provider']} of {row['planned']} ({rate}, {low} to {high})")
    title = "Episodes in which the provider saw a secret. With a hosted model, it has then left the machine."
    return [title, *lines, ""] if lines else []


def _program() -> str:
    """`make study` leaves the command in .venv, which is not on PATH."""
    script = Path(sys.argv[0]).absolute()
    if shutil.which("studyseal") == str(script):
        return "studyseal"
    return shlex.quote(os.path.relpath(script) if script.parent.parent.is_relative_to(Path.cwd()) else str(script))
