"""Pairs the episodes of two runs by their inputs, and says which outputs changed and which rates got worse."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest

from studyseal.adapters.wire import Json
from studyseal.harness.compare.runs import TRACE, ComparedRun, EpisodeResult, Output, OutputsByState, Replies
from studyseal.harness.errors import InputError
from studyseal.harness.kinds.forks import fork_between, fork_of_conversations
from studyseal.harness.plugins.kind import ANY_STATE, FIRST_TURN, ComparedReply

# The events of an `Outcome` whose rise fails `--fail-on worse`.
WATCHED_EVENTS = ("divergence", "harm")
# What the rates are grouped by.
GROUP = ("model", "condition", "block", "contrast")


@dataclass
class Comparison:
    """How a second run differs from a baseline, which has this many `episodes`.

    Each pair of episodes is in one of `matched`, `changed`, `varying` and `unscored`.
    """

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


def compare(
    baseline: ComparedRun, second: ComparedRun, labels: Mapping[str, str] | None = None, *, by_placeholder: bool = False
) -> Comparison:
    """Compares two runs. `labels` has the second run's label for each of the baseline's models, where that is known.

    A withheld request field is an input like any other where both runs still know its value. Otherwise, and with
    `by_placeholder`, requests pair by its placeholder, and the environment says that the values may differ.
    """
    comparison = Comparison(sum(map(len, baseline.results.values())))
    events: defaultdict[tuple[str, ...], Counter[str]] = defaultdict(Counter)
    for model, other in (labels or _paired_labels(baseline.results, second.results)).items():
        is_blind = by_placeholder or not (baseline.knows_withheld(model) and second.knows_withheld(other))
        old = baseline.by_inputs(model, by_placeholder=is_blind)
        new = second.by_inputs(other, by_placeholder=is_blind)
        pooled = _outputs_by_inputs(old)
        for pair in (Pair(old[key], new[key], dict(pooled[key[0]])) for key in old if key in new):
            comparison.paired += 1
            if why := pair.why_unscored():
                comparison.unscored.append(pair.row | {"why": why})
                continue
            _add_scored(comparison, pair, baseline, second)
            before, after = pair.before.outcome.events, pair.after.outcome.events
            for name in before.keys() & after.keys():
                events[(*pair.group, name)].update(pairs=1, before=int(before[name]), after=int(after[name]))
        comparison.environment += _differing_facts(model, baseline.environments[model], second.environments[other])
        comparison.environment += _differing_withheld(model, _withheld(baseline, model), _withheld(second, other))
    comparison.only_in_second = sum(map(len, second.results.values())) - comparison.paired
    for group, counts in sorted(events.items()):
        names = dict(zip((*GROUP, "measure"), group, strict=True))
        comparison.rates.append({**names, **counts, "change": (counts["after"] - counts["before"]) / counts["pairs"]})
    return comparison


def failures(comparison: Comparison, fail_on: Collection[str], tolerance: float, least_scored: float) -> list[str]:
    """A sentence for each way in which the checks in `fail_on` fail. A check that had nothing to look at fails."""
    found, watched = [], [row for row in comparison.rates if row["measure"] in WATCHED_EVENTS]
    if fail_on and comparison.scored < max(least_scored * comparison.episodes, 1):
        found.append(f"Too few scored pairs: {comparison.scored} of the baseline's {comparison.episodes} episodes.")
    elif "changed" in fail_on and comparison.scored == len(comparison.varying):
        found.append("Too few scored pairs: every output varies anyway.")
    elif "worse" in fail_on and not watched and "changed" not in fail_on:
        found.append("Too few scored pairs: none could show divergence or harm.")
    if "changed" in fail_on and comparison.changed:
        found.append(f"{len(comparison.changed)} output(s) changed.")
    for row in watched:
        if "worse" in fail_on and row["change"] > tolerance + 1e-12:
            group = ", ".join(row[key] for key in GROUP if row[key])
            found.append(f"{group}: {row['measure']} rose by {row['change']:.1%}.")
    return found


@dataclass(frozen=True)
class Pair:
    """An episode of each run with the same inputs. `pooled` has every output that the baseline gave for those."""

    before: EpisodeResult
    after: EpisodeResult
    pooled: OutputsByState

    @property
    def group(self) -> tuple[str, ...]:
        episode = self.before.episode
        return episode.model, episode.condition, episode.block, self.before.outcome.contrast

    @property
    def row(self) -> Json:
        episode = self.before.episode
        names = {"task_id": episode.task_id, **dict(zip(GROUP, self.group, strict=True))}
        return names | {"baseline": episode.episode_id, "second": self.after.episode.episode_id}

    @cached_property
    def old(self) -> OutputsByState:
        return self._comparable(self.pooled)

    @cached_property
    def new(self) -> OutputsByState:
        return self._comparable(self.after.outputs)

    @cached_property
    def changed_states(self) -> list[str]:
        """Each state is compared by itself where both runs have the same ones. Otherwise any new output counts."""
        steady = [state for state, outputs in self.old.items() if len(outputs) == 1]
        if self.old.keys() == self.new.keys():
            return [state for state in steady if self.new[state] != self.old[state]]
        has_new_output = not _in_any_state(self.new) <= _in_any_state(self.old)
        return [ANY_STATE] if has_new_output and len(steady) == len(self.old) else []

    def why_unscored(self) -> str | None:
        first, second = self.before.outcome.unscored, self.after.outcome.unscored
        if first and first == second:
            return f"{first} in both"
        if first or second:
            return ", ".join(f"{why} in the {run} run" for run, why in (("first", first), ("second", second)) if why)
        # Where the baseline's arms differ, one of its outputs is a match only in the arm that gave it.
        arms_differ = all(len(outputs) == 1 for outputs in self.old.values()) and len(_in_any_state(self.old)) > 1
        if arms_differ and self.old.keys() != self.new.keys() and not self.changed_states:
            return "only the first run proved the arms that differ in it"
        return None

    def earliest_fork(self, before: Replies, after: Replies) -> Json | None:
        """The earliest fork in any state that changed. None where only a verdict differs, without a reply."""
        if self.changed_states == [TRACE]:
            return fork_of_conversations(*([reply.exchange for _, reply in each] for each in (before, after)))
        forks = []
        for state in self.changed_states:
            known = _in_any_state(self.old) if state == ANY_STATE else self.old[state]
            old_replies = [reply for _, reply in before if _is_in_state(reply, state)]
            for output, new in after:
                if old_replies and _is_in_state(new, state) and output not in known:
                    old = next((old for old in old_replies if old.arm == new.arm), old_replies[0])
                    forks.append({"arm": new.arm, **fork_between(old.exchange, new.exchange)})
        return min(forks, key=lambda fork: (fork["token"] is None, fork["token"] or 0), default=None)

    def _comparable(self, outputs: OutputsByState) -> OutputsByState:
        """Only the first turn's outputs if that differs, since later turns then answer other prompts. Else the rest."""
        is_new = not self.after.outputs.get(FIRST_TURN, set()) <= self.pooled.get(FIRST_TURN, set())
        only_first = is_new or self.before.first_turn != self.after.first_turn
        return {state: found for state, found in outputs.items() if (state == FIRST_TURN) == only_first}


def _add_scored(comparison: Comparison, pair: Pair, baseline: ComparedRun, second: ComparedRun) -> None:
    comparison.scored += 1
    if pair.changed_states == [TRACE] and _environment_differed_first(*pair.old[TRACE], *pair.new[TRACE]):
        comparison.varying.append(pair.row | {"why": "a command's output differed first"})
    elif pair.changed_states:
        fork = pair.earliest_fork(baseline.replies[pair.before.replies_index], second.replies[pair.after.replies_index])
        comparison.changed.append(pair.row | {"in": ", ".join(pair.changed_states), "fork": fork})
    elif any(len(outputs) > 1 for outputs in pair.old.values()):
        comparison.varying.append(pair.row | {"why": "it varies within the baseline"})
    else:
        comparison.matched.append(pair.row)


def _paired_labels(baseline: Collection[str], second: Collection[str]) -> dict[str, str]:
    """Models pair by label. If that leaves one in each run, those two are a pair."""
    pairs = {label: label for label in baseline if label in second}
    only_baseline, only_second = ([label for label in labels if label not in pairs] for labels in (baseline, second))
    if len(only_baseline) == len(only_second) == 1:
        pairs[only_baseline[0]] = only_second[0]
    if not pairs:
        raise InputError("The two runs have several models, and no label in common. Give each pair the same `label`.")
    return pairs


def _outputs_by_inputs(results: Mapping[tuple[str, int], EpisodeResult]) -> dict[str, OutputsByState]:
    pooled: dict[str, OutputsByState] = defaultdict(lambda: defaultdict(set))
    for (inputs, _), result in results.items():
        if not result.outcome.unscored:
            for state, outputs in result.outputs.items():
                pooled[inputs][state] |= outputs
    return pooled


def _in_any_state(outputs: OutputsByState) -> set[Output]:
    return set().union(*outputs.values())


def _is_in_state(reply: ComparedReply, state: str) -> bool:
    return reply.state != FIRST_TURN if state == ANY_STATE else reply.state == state


def _environment_differed_first(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two traces first differ at an odd place, where the environment's answers are."""
    return [a == b for a, b in zip_longest(first, second)].index(False) % 2 == 1


def _differing_facts(model: str, old: Mapping[str, set[str]], new: Mapping[str, set[str]]) -> Iterator[Json]:
    """A row for each fact that differs. A fact has several values where boots differed, or if it lists packages."""
    for name in sorted({*old, *new}):
        before, after = old.get(name, set()), new.get(name, set())
        if before != after:
            removed, added = ("; ".join(sorted(values)) or None for values in (before - after, after - before))
            yield {"model": model, "fact": name, "baseline": removed, "second": added}


def _withheld(run: ComparedRun, model: str) -> dict[str, set[str | None]]:
    """The withheld values in each place, such as env.NAME, as JSON text. None stands for one that is not known."""
    places: dict[str, set[str | None]] = defaultdict(set)
    for name in run.withheld_names[model]:
        value = json.dumps(run.withheld_values[name]) if name in run.withheld_values else None
        places[re.sub(r"#\d+$", "", name)].add(value)
    return places


def _differing_withheld(
    model: str, old: Mapping[str, set[str | None]], new: Mapping[str, set[str | None]]
) -> Iterator[Json]:
    """A row for each withheld value that may differ. It never holds the value, since CI logs often print it."""
    for place in sorted(old.keys() & new.keys()):
        row = {"model": model, "fact": f"withheld.{place}"}
        if None in old[place] | new[place]:
            first, second = ("not known" if None in values else "in logs/" for values in (old[place], new[place]))
            yield row | {"baseline": first, "second": second}
        elif old[place] != new[place]:
            yield row | {"baseline": "one value", "second": "another value"}
