"""The smallest rates of divergence that a plan's prompts could detect, on a server without noise."""

import bisect
import math
from collections import defaultdict
from dataclasses import dataclass

import duckdb

from studyseal.adapters.wire import Json
from studyseal.analysis import sql
from studyseal.harness.evidence.canonical import canonical
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.plugins.present import PlanNotes, percent
from studyseal.harness.plugins.terminal import filled, plain_lines

POWER = 0.8
# As in views/effects_on.sql.
FEWEST_PROMPTS = 3


@dataclass(frozen=True)
class Detectable:
    """What so many prompts could detect. Each number is a share of the prompts that fork.

    At the rate `seen`, a fork shows with a chance of POWER. At `named`, its cause is named with that chance, and it is
    None where the prompts are too few. If none forks, the rate is under `bound`.
    """

    prompts: int
    seen: float
    named: float | None
    bound: float


def detectable(prompts: int) -> Detectable:
    with duckdb.connect() as connection:
        for text in sql.definitions(("wilson", "effect_bound")).values():
            connection.execute(text)
        [(bound, forks)] = connection.execute(
            "SELECT wilson(0, $n, 1), min(k) FROM range(least($n, 500) + 1) AS forks (k)"
            " WHERE effect_bound(k / $n, 0, $n, -1) > 0",
            {"n": prompts},
        ).fetchall()
    named = _rate_that_gives(forks, prompts) if forks and prompts >= FEWEST_PROMPTS else None
    return Detectable(prompts, _rate_that_gives(1, prompts), named, bound)


def _rate_that_gives(forks: int, prompts: int) -> float:
    """The lowest rate, in steps of 0.01%, at which so many prompts or more fork with a chance of POWER."""

    def chance(step: int) -> float:
        rate = step / 1e4
        return 1 - sum(math.exp(_log_chance(fewer, prompts, rate)) for fewer in range(forks))

    return bisect.bisect_left(range(10_000), POWER, lo=1, key=chance) / 1e4


def _log_chance(forks: int, prompts: int, rate: float) -> float:
    return math.log(math.comb(prompts, forks)) + forks * math.log(rate) + (prompts - forks) * math.log1p(-rate)


def _by_block(plan: Plan) -> list[Json]:
    """What each block could detect. Every model and condition has the same prompts, so only the first are read."""
    prompts: defaultdict[str, set[int]] = defaultdict(set)
    batches: defaultdict[str, set[str]] = defaultdict(set)
    paired, first = {}, (plan.header.models[0].label, plan.header.conditions[0])
    for episode in plan.episodes:
        if episode.kind == "determinism" and (episode.model, episode.condition) == first:
            prompts[episode.block].add(hash(canonical(episode.request["messages"])))
            if lockstep := episode.design.get("lockstep"):
                batches[episode.block].add(lockstep["cluster"])
            paired[episode.block] = len(episode.design["compares"]) > 1
    return [
        {"block": block, **vars(detectable(len(batches[block] or prompts[block]))), "prompts": len(prompts[block])}
        | ({} if paired[block] else {"named": None})
        | ({"batches": len(batches[block])} if batches[block] else {})
        for block in sorted(prompts)
    ]


def power_notes(plan: Plan) -> PlanNotes:
    rows = _by_block(plan)
    columns = ("block", "prompts", "shows a fork at", "names its cause at", "no fork bounds it under")
    cells = [[row["block"], row["prompts"], *(percent(row[key]) for key in ("seen", "named", "bound"))] for row in rows]
    lines = [
        f"The rates that it could detect with a chance of {POWER:.0%}, if all is proven. Noise raises them.",
        *(f"  {line}" for line in plain_lines(columns, cells)),
    ]
    for row in (row for row in rows if "batches" in row):
        counted = f"{row['block']} counts as its {row['batches']} batch(es)"
        lines += filled(f"{counted}, and detects more if prompts fork apart.", "  ")
    return PlanNotes({"detects": rows}, lines)
