"""Whether a determinism attempt ran under the conditions that its plan asked for.

Each exchange is first paired with its step of the plan. Then the server's own counts must prove each request's cache
state, that no one else used the server meanwhile, and that each batch really ran together.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from studyseal.adapters.wire import Exchange, Json, Observation, Reply, State, Unusable, stored
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers import proof, reading, stops
from studyseal.harness.verifiers.determinism.design import Design, Observed, Step, Wave, request_for
from studyseal.harness.verifiers.determinism.lockstep import Assessed, assessed_steps, batch_problem
from studyseal.harness.verifiers.determinism.tokens import packed
from studyseal.harness.verifiers.proof import (
    ABOUT_THE_CACHE,
    Calibration,
    Uncalibrated,
    cached_tokens_of,
    reply_problem,
)
from studyseal.harness.verifiers.versions import Rules

# Beside the chat template, what a primer may hold that the whole prompt lacks: a split word, and a turn that closes it.
PRIMER_TOKENS = 8


@dataclass(frozen=True)
class Request:
    """An exchange with its step. `position` is its place among the exchanges, and `number` that among the steps.

    The exchange lacks its response, of which a thousand would not fit in memory.
    """

    position: int
    number: int
    step: Step
    exchange: Exchange


@dataclass(frozen=True)
class Answered(Request):
    """A request that got a usable reply."""

    reply: Reply


@dataclass(frozen=True)
class SentRequests:
    """An attempt's requests, read against the plan's `waves`.

    `lost` counts the steps whose last try got no usable reply. If that is more than the design allows, `failure` is the
    last one's reason. `as_planned` is whether every request held what its step asks for. In lockstep, `batches` has
    each step as all its members met it, and one member's failure is everyone's.
    """

    design: Design
    observed: Observed
    boots: Sequence[Boot]
    waves: Sequence[Wave]
    requests: Sequence[Request]
    answered: Sequence[Answered]
    failure: str | None
    lost: int
    as_planned: bool
    batches: Sequence[Assessed]

    @property
    def steps(self) -> list[Step]:
        return [step for wave in self.waves for step in wave]

    @property
    def unwatched_stretches(self) -> int:
        """How many stretches of a series of repeats were cut off before the server's counters could be read again."""
        if self.design.contrast != "repeat":
            return 0
        return len(set(range(len(self.boots) - 1)) - {span.boot for span in self.observed.spans if span.after})

    @classmethod
    def read(cls, attempt: Attempt, boots: Sequence[Boot], rules: Rules) -> "SentRequests":
        design, observed = Design.model_validate(attempt.episode.design), Observed.model_validate(attempt.observed)
        waves = design.waves(Observation() if attempt.interrupted else observed.spans[0].before, boots[0].hosting)
        sent, answered, last_tries = list[Request](), list[Answered](), dict[int, str | None]()
        for request, reply in _paired_with_steps(attempt, design, observed, waves, rules):
            sent.append(request)
            last_tries[request.number] = reply.reason if isinstance(reply, Unusable) else None
            if isinstance(reply, Reply):
                answered.append(Answered(**vars(request), reply=reply.changed(tokens=packed(reply.tokens))))
        batches = assessed_steps(attempt, design, boots[0], rules)
        for request, batch in zip(sent, batches, strict=False):
            last_tries[request.number] = last_tries[request.number] or (batch.failed and batch.failed[1])
        failed = sorted((number, reason) for number, reason in last_tries.items() if reason)
        _refuse_further_tries(design, sent, answered)
        failure = "interrupted" if attempt.interrupted else _failure(attempt, design, observed, waves, sent, failed)
        planned = partial(
            request_for,
            design=design,
            planned=stops.as_sent(attempt.episode.request, boots[0]),
            opening=attempt.exchanges[0] if sent else None,
            hosted=boots[0].hosting is not None,
            head_start=observed.head_start,
        )
        as_planned = _as_planned(sent, design, planned)
        return cls(design, observed, boots, waves, sent, answered, failure, len(failed), as_planned, batches)


def _paired_with_steps(
    attempt: Attempt, design: Design, observed: Observed, waves: Sequence[Wave], rules: Rules
) -> Iterator[tuple[Request, Reply | Unusable]]:
    planned = [step for wave in waves for step in wave]
    in_order = [(number, step.boot) for number, step in enumerate(planned[: len(attempt.exchanges)])]
    numbered = zip(attempt.exchanges, observed.steps or in_order, strict=True)
    for position, (exchange, (number, boot)) in enumerate(numbered):
        step = replace(planned[number], boot=boot) if design.contrast == "repeat" else planned[number]
        if exchange.intent != step.intent:
            raise ValueError("its exchanges are not the plan's sequence")
        bare = exchange.model_copy(update={"response": None})
        yield Request(position, number, step, bare), reading.read(exchange, rules)


def _refuse_further_tries(design: Design, sent: Sequence[Request], answered: Sequence[Answered]) -> None:
    """Only a repeat is made again, and only while it has no reply. Otherwise replies could be picked."""
    last = {each.number: each.position for each in sent}
    final = (each for each in answered if each.step.compared) if design.contrast == "repeat" else sent
    if any(last[each.number] != each.position for each in final):
        raise ValueError("it makes a request again that the plan has once")


def _failure(
    attempt: Attempt,
    design: Design,
    observed: Observed,
    waves: Sequence[Wave],
    sent: Sequence[Request],
    failed: Sequence[tuple[int, str]],
) -> str | None:
    """Why the attempt failed, or None. Raises if a step is missing before the end of the wave in which it failed."""
    fatal, ends = failed[design.may_lose :], list(itertools.accumulate(map(len, waves)))
    due = next(end for end in ends if end > fatal[0][0]) if fatal else ends[-1]
    failure = fatal[-1][1] if fatal else None
    if design.contrast == "boot" and 0 < len(sent) < due:
        # An engine did not start, or did not pass calibration.
        due, failure = len(sent), "unreachable"
    if not {each.number for each in sent} >= set(range(due)) or (design.contrast != "repeat" and len(sent) != due):
        raise ValueError("its exchanges are not the plan's sequence")
    used = max(*(each.step.boot for each in sent), *(span.boot for span in observed.spans)) + 1
    if len(attempt.boots) != used or (design.contrast == "boot" and len(set(attempt.boots)) != used):
        raise ValueError("it does not cite one boot for each that the plan asks for")
    return failure


def _as_planned(sent: Sequence[Request], design: Design, planned: Callable[[Step], Json]) -> bool:
    """Whether each request is what its step asks for, and the compared ones differ only in their cache controls."""
    firsts: dict[str, Json] = {}
    for each in (each for each in sent if each.exchange.fault != "not_sent"):
        if each.step.compared:
            body = stored.without_controls(each.exchange)
            if firsts.setdefault(design.question_of(each.step.intent), body) != body:
                return False
        if not stored.holds(each.exchange, planned(each.step)):
            return False
    return True


@dataclass(frozen=True)
class CacheReading:
    """The cache state that one reply's count shows.

    `hits` are the counts that would show this request to be warm, and are empty if none could. `state` is None for any
    other hit, and wherever the count shows nothing.
    """

    step: Step
    hits: range
    state: State | None


def seen_states(sent: SentRequests, caches: Sequence[Calibration | Uncalibrated]) -> Iterator[CacheReading]:
    """The cache state of each answered request."""
    primer = None
    for each in sent.answered:
        # An attempt may be interrupted between a boot's first request and its calibration.
        cache = caches[each.step.boot] if each.step.boot < len(caches) else None
        hit = cached_tokens_of(each.reply, sent.boots[0].hosting)
        if not isinstance(cache, Calibration) or hit is None or each.reply.prompt_tokens is None:
            yield CacheReading(each.step, range(0), None)
            continue
        kind = sent.design.warm if each.step.compared else "repeat"
        hits = _warm_hits(kind, cache, each.reply.prompt_tokens, primer)
        yield CacheReading(each.step, hits, "cold" if hit == 0 else "warm" if hit in hits else None)
        primer = each.reply if each.step.intent == "prime" else primer


def _warm_hits(kind: str, cache: Calibration, length: int, primer: Reply | None) -> range:
    """The counts of cached tokens that make a prompt warm. `primer` is the reply that filled the cache for it."""
    if kind == "repeat":
        return range(cache.expected_hit(length), length + 1) if cache.can_be_warm(length) else range(0)
    if primer is None:
        return range(0)
    asked = primer.prompt_tokens or 0
    known = min(asked + (primer.generated_tokens or 0), length)
    if kind == "turn":
        # Decoded tokens may be split otherwise when they are read back as text, so the hit need only reach into them.
        reaches = cache.can_be_warm(known) and cache.expected_hit(known) > asked
        return range(asked + 1, known + 1) if reaches else range(0)
    least = max(cache.expected_hit(asked - cache.template_tokens - PRIMER_TOKENS), cache.template_tokens + 1)
    return range(least, min(asked, length) + 1) if cache.can_be_warm(asked - PRIMER_TOKENS) else range(0)


def state_problem(seen: Sequence[CacheReading], cache: Calibration, too_short: str) -> str | None:
    """Why the cache states are not the planned ones, or None. `too_short` is the reason to give for a short prompt."""
    held = [each for each in seen if each.step.needs_proof]
    if cache.off:
        return "cache_on" if any(each.state != "cold" for each in seen) else None
    if not cache.forces_cold:
        return _unforced_state_problem([each for each in held if each.step.compared], too_short)
    if any(each.step.state == "cold" != each.state for each in held):
        return "cold_hit"
    warm = [each for each in held if each.step.state == "warm"]
    if not all(each.hits for each in warm):
        return too_short
    missed = [each.step.intent for each in warm if each.state != "warm"]
    return None if not missed else "witness_missed" if missed[0] == "witness" else "warm_missed"


def _unforced_state_problem(seen: Sequence[CacheReading], too_short: str) -> str | None:
    """Where cold cannot be forced, each reply must be plainly cold or warm, and just the planned states must occur."""
    wanted, found = {each.step.state for each in seen}, {each.state for each in seen}
    if not all(each.hits for each in seen if each.step.state == "warm"):
        return too_short
    if "cold" in wanted - found or "warm" in found - wanted:
        return "cold_hit"
    return "warm_missed" if found != wanted else None


def unproven_because(
    sent: SentRequests, seen: Sequence[CacheReading], caches: Sequence[Calibration | Uncalibrated], rules: Rules
) -> str | None:
    """Why the conditions are not proven, or None if they are. Every request of the attempt must have got a reply."""
    held = any(step.needs_proof for step in sent.steps)
    for boot, cache in zip(sent.boots, caches, strict=True):
        if isinstance(cache, Uncalibrated) and (held or cache.reason not in ABOUT_THE_CACHE or not boot.exchanges):
            return "uncalibrated"
    if problem := _server_problem(sent, rules, counted=held) or _isolation_problem(sent):
        return problem
    too_short = "turn_too_short" if sent.design.warm == "turn" else "prompt_too_short"
    if held and isinstance(caches[0], Calibration) and (problem := state_problem(seen, caches[0], too_short)):
        return problem
    return _load_problem(sent)


def _server_problem(sent: SentRequests, rules: Rules, *, counted: bool) -> str | None:
    for number, boot in enumerate(sent.boots):
        replies = [each.reply for each in sent.answered if each.step.boot == number]
        if problem := reply_problem(boot, replies, rules, counted=counted):
            return problem
    if proof.look_replayed(sent.boots[0], [each.reply for each in sent.answered], rules):
        return "replayed_reply"
    compared = (each for each in sent.answered if each.step.compared)
    lengths = {(sent.design.question_of(each.step.intent), each.reply.prompt_tokens) for each in compared}
    return "server_changed" if len(lengths) > len(dict(lengths)) else None


def _isolation_problem(sent: SentRequests) -> str | None:
    if sent.design.lockstep:
        return batch_problem(sent.batches, sent.design)
    if sent.design.contrast != "boot":
        *earlier, last = sent.observed.spans
        if last.boot != len(sent.boots) - 1:
            raise ValueError("it lacks the server's counters for its last requests")
        for span in (*(span for span in earlier if span.after), last):
            replies = [each.reply for each in sent.answered if each.step.boot == span.boot]
            if problem := proof.isolation_problem(sent.boots[span.boot].after, span.before, span.after, replies):
                return problem
        return None
    spans = sent.observed.spans
    for number, (boot, opening, later) in enumerate(zip(sent.boots, spans[::2], spans[1::2], strict=True)):
        first, *others = (each for each in sent.answered if each.step.boot == number)
        if problem := (
            proof.isolation_problem(opening.before, opening.before, opening.after, [first.reply])
            or _first_request_problem(first, opening.before.counters, launched=boot.machine is not None)
            or (opening.after and proof.restarted(opening.after, boot.before) and "restart")
            or proof.isolation_problem(boot.after, later.before, later.after, [each.reply for each in others])
        ):
            return problem
    return None


def _first_request_problem(first: Answered, counters: dict[str, int] | None, *, launched: bool) -> str | None:
    if not counters:
        return "counters_missing"
    return None if launched and first.exchange.ordinal == 1 and not any(counters.values()) else "not_first"


def _load_problem(sent: SentRequests) -> str | None:
    """Each of a `load` episode's batches must fill. Repeats end at different times, so one full wave is enough."""
    design, running = sent.design, sent.observed.running
    if design.batch == 1 or (design.contrast == "repeat" and sent.boots[0].hosting):
        return None
    if not running or None in running:
        return "load_unobserved"
    around = sent.observed.surrounding or [0] * len(running)
    full = sum(max(most or 0, others + 1) >= design.batch for most, others in zip(running, around, strict=True))
    return None if full >= (design.chains if design.contrast == "load" else 1) else "batch_not_reached"
