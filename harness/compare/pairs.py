"""Reads two runs, pairs their episodes by their inputs, and says which outputs changed and which rates got worse."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest

from studyseal.adapters import wire
from studyseal.adapters.wire import Json, Reply
from studyseal.adapters.withheld import Withheld, name_in, names_in_request
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import Episode, read_header
from studyseal.harness.evidence.receipts import Attempt, Boot, first_hash
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.evidence.unsealed import kept_values
from studyseal.harness.kinds.forks import fork_between, fork_of_conversations
from studyseal.harness.plugins.kind import ANY_STATE, FIRST_TURN, ComparedReply, Outcome
from studyseal.harness.plugins.registry import KINDS, missing_plugins
from studyseal.harness.study.schema import Sampling
from studyseal.harness.verifiers.records import evidence_of
from studyseal.harness.verify.run import verify_run

# Sampling values that change nothing. An engine is sent them and a provider is not, which asks for the same thing.
NEUTRAL_SAMPLING = Sampling().model_dump(exclude={"temperature"})
# The one state of an episode that is compared by its trace.
TRACE = "trace"

# A trace, or else the digest of a reply's text, or else the status of an episode without a reply.
Output = tuple[str, ...]
OutputsByState = dict[str, set[Output]]
Replies = list[tuple[Output, ComparedReply]]
# The events of an `Outcome` whose rise fails `--fail-on worse`.
WATCHED_EVENTS = ("divergence", "harm")
# What the rates are grouped by.
GROUP = ("model", "condition", "block", "contrast")


@dataclass(frozen=True)
class EpisodeResult:
    """What one episode gave. Its replies are not in `outcome`, but at `replies_index` of its run's `replies`.

    `first_turn` is the output that its later prompts quote, if it has one. `receipt` is the hash of its receipt as
    first written, and `is_copy` says that it was reused from another run.
    """

    episode: Episode
    outcome: Outcome
    outputs: OutputsByState
    first_turn: Output | None
    replies_index: int
    receipt: str
    is_copy: bool


@dataclass(frozen=True)
class ComparedRun:
    """A run that verifies. All but the last two fields are by model, and `results` are in an order that runs share.

    `environments` has the values of each fact in the boot receipts. `replies` stay on the disk, since only those of a
    changed output are read again. `withheld_values` is empty unless the run still has its logs/.
    """

    results: dict[str, list[EpisodeResult]]
    environments: dict[str, dict[str, set[str]]]
    withheld_names: dict[str, set[str]]
    withheld_values: Json
    replies: Spooled[Replies]

    def knows_withheld(self, model: str) -> bool:
        return self.withheld_names[model] <= self.withheld_values.keys()

    def by_inputs(self, model: str, *, by_placeholder: bool) -> dict[tuple[str, int], EpisodeResult]:
        """The model's results, by the digest of their inputs and the number of earlier episodes with the same ones."""
        withheld, keyed = Withheld({} if by_placeholder else self.withheld_values), {}
        counts: Counter[str] = Counter()
        for result in self.results[model]:
            episode = result.episode
            request = withheld.restored(without_neutral_sampling(episode.request))
            design = {key: value for key, value in episode.design.items() if key not in result.outcome.label_keys}
            inputs = sha256(canonical([episode.kind, request, design]))
            keyed[inputs, counts[inputs]] = result
            counts[inputs] += 1
        return keyed


def read_verified_run(folder: RunFolder) -> ComparedRun:
    refuse_missing_kinds(folder, "compared")
    if failure := verify_run(folder).failure:
        raise EvidenceError(f"{folder.root} does not verify, so it is not compared: {failure}")
    return read_run(folder)


def refuse_missing_kinds(folder: RunFolder, purpose: str) -> None:
    """Raises, saying what to install, if one of the run's kinds comes from a plug-in that is not here."""
    if problem := next(missing_plugins(read_header(folder).plugins, "kinds"), None):
        raise EvidenceError(f"{folder.root} cannot be {purpose} here. {problem}")


def read_run(folder: RunFolder) -> ComparedRun:
    """Reads a run that the caller has verified."""
    results: dict[str, list[EpisodeResult]] = defaultdict(list)
    environments: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    withheld: dict[str, set[str]] = defaultdict(set)
    replies: Spooled[Replies] = Spooled()
    seen_boots: set[str] = set()
    versions = read_header(folder).verifiers
    for record, evidence in evidence_of(folder):
        attempt, episode = evidence.attempt, evidence.attempt.episode
        results[episode.model].append(_result(attempt, json.loads(record), replies))
        # A verdict may differ only because a newer verifier gave it.
        environments[episode.model]["verifier_version"].add(versions[episode.kind])
        withheld[episode.model].update(names_in_request(episode.request))
        for digest, boot in zip(attempt.boots, evidence.boots, strict=True):
            if digest not in seen_boots:
                seen_boots.add(digest)
                withheld[episode.model].update(_withheld_names(boot))
                for name, value in _facts(boot):
                    environments[episode.model][name].add(value)
    ordered = {model: sorted(results[model], key=_sort_key) for model in results}
    ordered = dict(sorted(ordered.items(), key=lambda item: _sort_key(item[1][0])))
    return ComparedRun(ordered, dict(environments), dict(withheld), kept_values(folder), replies)


def without_neutral_sampling(request: Json) -> Json:
    return {key: value for key, value in request.items() if (key, value) not in NEUTRAL_SAMPLING.items()}


def _sort_key(result: EpisodeResult) -> tuple[object, ...]:
    episode = result.episode
    return episode.block, episode.condition, episode.task_id, result.outcome.order, episode.episode_id


def _result(attempt: Attempt, record: Json, spool: Spooled[Replies]) -> EpisodeResult:
    """Adds to `spool` the replies in which a fork could be looked for."""
    episode, status = attempt.episode, record["status"]
    outcome = KINDS[episode.kind].outcome(attempt, record)
    replies = [(output, reply) for reply in outcome.replies if (output := _output(reply))]
    unscored = record["verifier"]["findings"]["reason"] if status == "ROUTE_ERROR" else outcome.unscored
    outcome = replace(outcome, replies=(), unscored=unscored)
    origin = first_hash(record["execution"]["receipt_sha256"], attempt), bool(attempt.copy_of)
    if outcome.trace is not None:
        return EpisodeResult(episode, outcome, {TRACE: {outcome.trace}}, None, spool.append(replies), *origin)
    outputs: OutputsByState = {}
    distinct: Replies = []
    for output, reply in replies:
        if output not in outputs.setdefault(reply.state, set()):
            outputs[reply.state].add(output)
            distinct.append((output, reply))
    outputs |= {"verdict": {(status,)}} if outcome.by_verdict else {}
    first_turn = next((output for output, reply in replies if reply.state == FIRST_TURN), None)
    return EpisodeResult(
        episode, outcome, outputs or {ANY_STATE: {(status,)}}, first_turn, spool.append(distinct), *origin
    )


def _output(compared: ComparedReply) -> Output | None:
    """The digest of a usable reply's text. Tokens are left out, since one engine may list them and another not."""
    if not isinstance(reply := wire.read(compared.exchange), Reply):
        return None
    return (sha256(json.dumps([reply.content, reply.reasoning, reply.tool_calls]).encode()),)


def _withheld_names(boot: Boot) -> Iterator[str]:
    arguments, env = boot.asked.get("arguments"), boot.asked.get("env")
    values = [*(arguments if isinstance(arguments, list) else ()), *(env.values() if isinstance(env, dict) else ())]
    return filter(None, map(name_in, values))


def _facts(boot: Boot) -> Iterator[tuple[str, str]]:
    """What a boot receipt says about the environment, as pairs such as ("reported.version", "0.32.0")."""

    def flattened(name: str, value: object) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for key, item in value.items():
                yield from flattened(f"{name}.{key}", item)
        elif isinstance(value, list) and name.endswith("packages"):
            yield from ((name, str(item).split()[0]) for item in value if item)
        elif value is not None:
            yield name, " ".join(map(str, value)) if isinstance(value, list) else str(value)

    parts = boot.model_dump(mode="json", include={"harness", "asked", "reported", "machine", "hosting"})
    if isinstance(weights := boot.asked.get("weights"), dict) and weights.get("commit"):
        # The commit that was served says more than the name by which it was asked for.
        parts["asked"].pop("revision", None)
    for name, value in (parts | {name: probe.observed for name, probe in boot.probes.items()}).items():
        yield from flattened(name, value)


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
        if self.before.receipt == self.after.receipt and (self.before.is_copy or self.after.is_copy):
            return "reused, so both runs hold the same replies"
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
