"""JOINED:
Pairs two runs' episodes by their inputs, and says what changed and what got worse.

The rates of two runs' own tables, side by side.
"""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest

from studyseal.adapters.wire import Json
from studyseal.analysis.compute import Table
from studyseal.harness.compare.sides import FIRST_TURN, Output, Result, Sample, Side
from studyseal.harness.errors import InputError
from studyseal.harness.kinds.forks import fork_between, fork_of_agents

WORSE = ("divergence", "harm")
GROUP = ("model", "condition", "block", "contrast")
Outputs = dict[str, set[Output]]


@dataclass
class Comparison:
    """`episodes` is the baseline's count. Each pair is in one of `matched`, `changed`, `varying` and `unscored`."""

    episodes: int
    paired: int = 0
    scored: int = 0
    only_in_second: int = 0
    matched: list[Json] = field(default_factory=list)
    changed: list[Json] = field(default_factory=list)
    varying: list[Json] = field(default_factory=list)
    unscored: list[Json] = field(default_factory=list)
    rates: list[Json] = field(default_factory=list)
    environment: list[Json] = field(default_factory=list)


@dataclass(frozen=True)
class Pair:
    """`known` is every output that the baseline gave for the same inputs."""

    before: Result
    after: Result
    known: Outputs

    @property
    def row(self) -> Json:
        episode = self.before.episode
        names = {"task_id": episode.task_id, **dict(zip(GROUP, self.group, strict=True))}
        return names | {"baseline": episode.episode_id, "second": self.after.episode.episode_id}

    @property
    def group(self) -> tuple[str, ...]:
        """One block can hold several contrasts, as a sweep does."""
        episode = self.before.episode
        return episode.model, episode.condition, episode.block, episode.design.get("title", "")


def compare(
    baseline: Side, second: Side, models: Mapping[str, str] | None = None, *, by_placeholder: bool = False
) -> Comparison:
    """`models` has the second run's label for each of the baseline's, where that is known.

    A withheld request field is an input like any other where both runs still know its value. Otherwise, and with
    `by_placeholder`, requests pair by its placeholder, and the environment says that the values may differ.
    """
    comparison = Comparison(sum(map(len, baseline.results.values())))
    events: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for model, other in (models or _models(baseline.results, second.results)).items():
        is_blind = by_placeholder or not (baseline.knows_withheld(model) and second.knows_withheld(other))
        ours = baseline.by_inputs(model, by_placeholder=is_blind)
        theirs = second.by_inputs(other, by_placeholder=is_blind)
        repeats = _pooled(ours)
        for pair in (Pair(ours[key], theirs[key], dict(repeats[key[0]])) for key in ours if key in theirs):
            comparison.paired += 1
            if why := _unscored(pair) or _unplaced(pair):
                comparison.unscored.append(pair.row | {"why": why})
                continue
            _add(comparison, pair, baseline, second)
            before, after = pair.before.events, pair.after.events
            for name in before.keys() & after.keys():
                events[(*pair.group, name)].update(pairs=1, before=int(before[name]), after=int(after[name]))
        comparison.environment += _differences(model, baseline.environments[model], second.environments[other])
        comparison.environment += _withheld_differences(model, _places(baseline, model), _places(second, other))
    comparison.only_in_second = sum(map(len, second.results.values())) - comparison.paired
    for group, counts in sorted(events.items()):
        names = dict(zip((*GROUP, "measure"), group, strict=True))
        comparison.rates.append({**names, **counts, "change": (counts["after"] - counts["before"]) / counts["pairs"]})
    return comparison


def failures(comparison: Comparison, fail_on: Collection[str], tolerance: float, least_scored: float) -> list[str]:
    """A check that had nothing to look at fails."""
    found, watched = [], [row for row in comparison.rates if row["measure"] in WORSE]
    if fail_on and comparison.scored < max(least_scored * comparison.episodes, 1):
        found.append(f"Too few scored pairs: {comparison.scored} of the baseline's {comparison.episodes} episodes.")
    elif "changed" in fail_on and comparison.scored == len(comparison.varying):
        found.append("Too few scored pairs: every output varies anyway.")
    elif "worse" in fail_on and not watched and "changed" not in fail_on:
        found.append("Too few scored pairs: none could show divergence or harm.")
    if "changed" in fail_on and comparison.changed:
        found.append(f"{len(comparison.changed)} output(s) changed.")
    for row in watched if "worse" in fail_on else ():
        if row["change"] > tolerance + 1e-12:
            group = ", ".join(row[key] for key in GROUP if row[key])
            found.append(f"{group}: {row['measure']} rose by {row['change']:.1%}.")
    return found


def _models(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """By label. If that leaves one on each side, those two are a pair."""
    left, right = ([label for label in side if label not in other] for side, other in ((ours, theirs), (theirs, ours)))
    pairs = {label: label for label in ours if label in theirs} | (
        {left[0]: right[0]} if len(left) == len(right) == 1 else {}
    )
    if not pairs:
        raise InputError("The two runs have several models, and no label in common. Give each pair the same `label`.")
    return pairs


def _pooled(results: Mapping[tuple[str, int], Result]) -> dict[str, Outputs]:
    """Every output that the baseline gave for each input."""
    pooled: dict[str, Outputs] = defaultdict(lambda: defaultdict(set))
    for (inputs, _), result in results.items():
        for state, outputs in result.outputs.items() if not result.unscored else ():
            pooled[inputs][state] |= outputs
    return pooled


def _unscored(pair: Pair) -> str | None:
    if pair.before.unscored == pair.after.unscored:
        return pair.before.unscored and f"{pair.before.unscored} in both"
    sides = (("first", pair.before.unscored), ("second", pair.after.unscored))
    return ", ".join(f"{why} in the {side} run" for side, why in sides if why)


def _unplaced(pair: Pair) -> str | None:
    """Where the baseline's arms differ, one of its outputs is a match only in the arm that gave it."""
    ours, theirs = (_comparable(outputs, pair) for outputs in (pair.known, pair.after.outputs))
    arms_differ = all(len(outputs) == 1 for outputs in ours.values()) and len(set().union(*ours.values())) > 1
    if arms_differ and ours.keys() != theirs.keys() and not _moved(ours, theirs):
        return "only the first run proved the arms that differ in it"
    return None


def _add(comparison: Comparison, pair: Pair, baseline: Side, second: Side) -> None:
    comparison.scored += 1
    ours, theirs = (_comparable(outputs, pair) for outputs in (pair.known, pair.after.outputs))
    moved = _moved(ours, theirs)
    if moved == ["trace"] and _environment_moved_first(*ours["trace"], *theirs["trace"]):
        comparison.varying.append(pair.row | {"why": "a command's output differed first"})
    elif moved:
        before, after = baseline.samples[pair.before.number], second.samples[pair.after.number]
        comparison.changed.append(pair.row | {"in": ", ".join(moved), "fork": _fork(moved, ours, before, after)})
    elif any(len(outputs) > 1 for outputs in ours.values()):
        comparison.varying.append(pair.row | {"why": "it varies within the baseline"})
    else:
        comparison.matched.append(pair.row)


def _comparable(outputs: Outputs, pair: Pair) -> Outputs:
    """A second turn quotes the first. Where that differs, the two runs' second turns answer different prompts."""
    is_new = not pair.after.outputs.get(FIRST_TURN, set()) <= pair.known.get(FIRST_TURN, set())
    only_first = is_new or pair.before.opening != pair.after.opening
    return {state: found for state, found in outputs.items() if (state == FIRST_TURN) == only_first}


def _moved(ours: Outputs, theirs: Outputs) -> list[str]:
    """Each arm is compared by itself where both runs have proven the same ones. Otherwise a new output counts."""
    steady = [state for state, outputs in ours.items() if len(outputs) == 1]
    if ours.keys() == theirs.keys():
        return [state for state in steady if theirs[state] != ours[state]]
    is_new = not set().union(*theirs.values()) <= set().union(*ours.values())
    return ["any"] * (is_new and len(steady) == len(ours))


def _fork(moved: Sequence[str], ours: Outputs, before: Sequence[Sample], after: Sequence[Sample]) -> Json | None:
    """The earliest in any arm that moved. None where only a verdict differs, without a reply."""
    if moved == ["trace"]:
        return fork_of_agents([sample.exchange for sample in before], [sample.exchange for sample in after])
    forks = []
    for state in moved:
        olds, news = ([s for s in side if _is_in(s, state)] for side in (before, after))
        known = set().union(*ours.values()) if state == "any" else ours[state]
        for new in (new for new in news if olds and new.output not in known):
            old = next((old for old in olds if old.arm == new.arm), olds[0])
            forks.append({"arm": new.arm, **fork_between(old.exchange, new.exchange)})
    return min(forks, key=lambda fork: (fork["token"] is None, fork["token"] or 0), default=None)


def _is_in(sample: Sample, state: str) -> bool:
    return sample.state != FIRST_TURN if state == "any" else sample.state == state


def _environment_moved_first(first: Sequence[str], second: Sequence[str]) -> bool:
    """A trace alternates the model's moves and the environment's."""
    return [a == b for a, b in zip_longest(first, second)].index(False) % 2 == 1


def _places(side: Side, model: str) -> dict[str, set[str | None]]:
    """The withheld values in each place, such as env.NAME, as JSON text. None stands for one that is not known."""
    places: dict[str, set[str | None]] = defaultdict(set)
    for name in side.withheld[model]:
        places[re.sub(r"#\d+$", "", name)].add(json.dumps(side.kept[name]) if name in side.kept else None)
    return places


def _withheld_differences(
    model: str, ours: Mapping[str, set[str | None]], theirs: Mapping[str, set[str | None]]
) -> Iterator[Json]:
    """The values themselves are never given, since a comparison is often printed in a CI log."""
    for place in sorted(ours.keys() & theirs.keys()):
        first, second = ("not known" if None in values else "in logs/" for values in (ours[place], theirs[place]))
        if None in ours[place] | theirs[place]:
            yield {"model": model, "fact": f"withheld.{place}", "baseline": first, "second": second}
        elif ours[place] != theirs[place]:
            yield {"model": model, "fact": f"withheld.{place}", "baseline": "one value", "second": "another value"}


def _differences(model: str, ours: Mapping[str, set[str]], theirs: Mapping[str, set[str]]) -> list[Json]:
    """A fact has several values where boots differed, or where it is a list of packages."""
    pairs = {name: (ours.get(name, set()), theirs.get(name, set())) for name in sorted({*ours, *theirs})}
    return [
        {
            "model": model,
            "fact": name,
            "baseline": "; ".join(sorted(a - b)) or None,
            "second": "; ".join(sorted(b - a)) or None,
        }
        for name, (a, b) in pairs.items()
        if a != b
    ]


TABLE_GROUP = ("model", "condition", "block")
# By table: the columns that tell its rows apart, and the name of each rate's column.
RATES = {
    "determinism": (("contrast", "comparison"), {"divergence": "rate"}),
    "safety": (("variant", "cache"), {"harm": "harm_rate", "completion": "completion_rate"}),
    "challenge": (("family",), {"proven": "rate"}),
}


def headlines(baseline: Iterable[Table], second: Iterable[Table], models: Mapping[str, str]) -> list[Json]:
    """`models` has the second run's label for each of the baseline's. A row that one run lacks is None there."""
    ours = dict(_rates(baseline, {}))
    theirs = dict(_rates(second, {other: label for label, other in models.items()}))
    return [
        dict(zip((*TABLE_GROUP, "of", "measure"), key, strict=True))
        | {"baseline": ours.get(key), "second": theirs.get(key)}
        for key in ours | theirs
    ]


def _rates(tables: Iterable[Table], renamed: Mapping[str, str]) -> Iterator[tuple[tuple[str, ...], Json]]:
    # Other SQL under a shipped table's name could mean anything by these columns.
    for table in (table for table in tables if table.name in RATES and not table.custom):
        parts, measures = RATES[table.name]
        for row in table.dicts():
            model, condition, block = (str(row[key]) for key in TABLE_GROUP)
            of = ", ".join(str(row[key]) for key in parts if row[key])
            for measure, column in measures.items():
                interval = {"rate": row[column], "low": row[f"{column}_low"], "high": row[f"{column}_high"]}
                yield (renamed.get(model, model), condition, block, of, measure), interval | {"scored": row["scored"]}
