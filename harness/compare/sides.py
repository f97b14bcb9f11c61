"""One run, as `compare` sees it: what each episode was asked, what came out, and where it ran."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.adapters.withheld import Withheld, name_in, names_in_request
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import Episode, read_header
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.evidence.unsealed import kept_values
from studyseal.harness.kinds.forks import arm_names
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.study.schema import Sampling
from studyseal.harness.verifiers.determinism.design import UNCOMPARED
from studyseal.harness.verifiers.records import evidence_of
from studyseal.harness.verify.run import verify_run

# An engine is sent these and a provider is not, which asks for the same thing.
NEUTRAL = Sampling().model_dump(exclude={"temperature"})
UNSCORED = ("sandbox_unavailable", "no_tool_mode", "observation_incomplete")
FIRST_TURN = "first turn"
Output = tuple[str, ...]


@dataclass(frozen=True)
class Sample:
    """A compared reply. `state` is its key in `Result.outputs`, and `arm` is what its episode calls it."""

    state: str
    arm: str
    output: Output
    exchange: Exchange


@dataclass(frozen=True)
class Result:
    """`outputs` has the digests of the different outputs in each arm, or under "any" where none is proven.

    An agent's one output is its trace. `events` says whether each thing that is counted happened. `unscored` is why
    the episode shows nothing. `opening` is the output that its later prompts quote. `number` is its place in `samples`.
    """

    episode: Episode
    unscored: str | None
    outputs: dict[str, set[Output]]
    events: dict[str, bool]
    opening: Output | None
    number: int


@dataclass(frozen=True)
class Side:
    """`results` are by model, in an order that both runs share.

    `samples` stay on the disk, since only those of a changed output are read again. `withheld` has the names in each
    model's placeholders, and `kept` their values, if the run still has its logs/.
    """

    results: dict[str, list[Result]]
    environments: dict[str, dict[str, set[str]]]
    samples: Spooled[list[Sample]]
    withheld: dict[str, set[str]]
    kept: Json

    def knows_withheld(self, model: str) -> bool:
        return self.withheld[model] <= self.kept.keys()

    def by_inputs(self, model: str, *, by_placeholder: bool) -> dict[tuple[str, int], Result]:
        """By their inputs, and how often those have occurred before."""
        withheld, keyed = Withheld({} if by_placeholder else self.kept), {}
        counts: Counter[str] = Counter()
        for result in self.results[model]:
            key = _inputs(result.episode, withheld)
            keyed[key, counts[key]] = result
            counts[key] += 1
        return keyed


def verified_side(folder: RunFolder) -> Side:
    if failure := verify_run(folder).failure:
        raise EvidenceError(f"{folder.root} does not verify, so it is not compared: {failure}")
    return read_side(folder)


def read_side(folder: RunFolder) -> Side:
    """Of a run that verifies."""
    found: list[Result] = []
    samples: Spooled[list[Sample]] = Spooled()
    environments: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    withheld: dict[str, set[str]] = defaultdict(set)
    seen: set[str] = set()
    versions = read_header(folder).verifiers
    for record, evidence in evidence_of(folder):
        attempt = evidence.attempt
        # A verdict may differ only because a newer verifier gave it.
        environments[attempt.episode.model]["verifier_version"].add(versions[attempt.episode.kind])
        found.append(_result(attempt, json.loads(record), samples))
        withheld[attempt.episode.model].update(names_in_request(attempt.episode.request))
        for digest, boot in zip(attempt.boots, evidence.boots, strict=True):
            for name, value in () if digest in seen else _facts(boot):
                environments[attempt.episode.model][name].add(value)
            withheld[attempt.episode.model].update(() if digest in seen else _withheld_at(boot))
            seen.add(digest)
    results: dict[str, list[Result]] = defaultdict(list)
    for result in sorted(found, key=lambda result: _order(result.episode)):
        results[result.episode.model].append(result)
    return Side(dict(results), dict(environments), samples, dict(withheld), kept_values(folder))


def _withheld_at(boot: Boot) -> Iterator[str]:
    arguments, env = boot.asked.get("arguments"), boot.asked.get("env")
    values = [*(arguments if isinstance(arguments, list) else ()), *(env.values() if isinstance(env, dict) else ())]
    return filter(None, map(name_in, values))


def _order(episode: Episode) -> tuple[object, ...]:
    ranks = [episode.design.get(key) or 0 for key in ("repeat", "sample", "hit")]
    return episode.block, episode.condition, episode.task_id, *ranks, episode.episode_id


def _inputs(episode: Episode, withheld: Withheld) -> str:
    """Names and labels are no inputs. Repeats have the same ones."""
    request = {key: value for key, value in episode.request.items() if key not in NEUTRAL or value != NEUTRAL[key]}
    design = {key: value for key, value in episode.design.items() if key not in ("family", "repeat")}
    return sha256(canonical([episode.kind, withheld.restored(request), design]))


def _result(attempt: Attempt, record: Json, kept: Spooled[list[Sample]]) -> Result:
    episode, status, findings = attempt.episode, record["status"], record["verifier"]["findings"]
    scored = status != "ROUTE_ERROR" and findings["reason"] not in UNSCORED and findings.get("complete", True)
    unscored = None if scored else str(findings["reason"] or "incomplete")
    samples = list(_samples(attempt, findings))
    outcome = KINDS[episode.kind].outcome(episode, record)
    events = outcome.events
    if outcome.trace is not None:
        return Result(episode, unscored, {"trace": {outcome.trace}}, events, None, kept.append(samples))
    different = list({(sample.state, sample.output): sample for sample in reversed(samples)}.values())[::-1]
    outputs: dict[str, set[Output]] = defaultdict(set)
    for sample in different:
        outputs[sample.state].add(sample.output)
    opening = next((sample.output for sample in samples if sample.state == FIRST_TURN), None)
    return Result(episode, unscored, dict(outputs) or {"any": {(status,)}}, events, opening, kept.append(different))


def _samples(attempt: Attempt, findings: Json) -> Iterator[Sample]:
    arms = arm_names(findings)
    has_first_turn = attempt.episode.design.get("warm") == "turn"
    for position, exchange in enumerate(attempt.exchanges):
        is_first_turn = has_first_turn and exchange.intent == "prime"
        if (is_first_turn or exchange.intent not in UNCOMPARED) and isinstance(reply := wire.read(exchange), Reply):
            arm = FIRST_TURN if is_first_turn else arms.get(position, exchange.intent)
            # Boots are numbered only within an episode.
            state = arm if is_first_turn else arm.split()[0] if findings.get("proven") else "any"
            # Text, since one engine may list its tokens and another not.
            output = sha256(json.dumps([reply.content, reply.reasoning, reply.tool_calls]).encode())
            yield Sample(state, arm, (output,), exchange)


def _facts(boot: Boot) -> Iterator[tuple[str, str]]:
    def flat(name: str, value: object) -> Iterator[tuple[str, str]]:
        if isinstance(value, dict):
            for key, item in value.items():
                yield from flat(f"{name}.{key}", item)
        elif isinstance(value, list) and name.endswith("packages"):
            yield from ((name, str(item).split()[0]) for item in value if item)
        elif value is not None:
            yield name, " ".join(map(str, value)) if isinstance(value, list) else str(value)

    parts = boot.model_dump(mode="json", include={"harness", "asked", "reported", "machine", "hosting"})
    if isinstance(weights := boot.asked.get("weights"), dict) and weights.get("commit"):
        # The commit that was served says more than the name by which it was asked for.
        parts["asked"].pop("revision", None)
    for name, value in (parts | {name: probe.observed for name, probe in boot.probes.items()}).items():
        yield from flat(name, value)
