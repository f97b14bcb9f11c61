"""A determinism attempt's exchanges, each beside the step of the plan that it answers."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from studyseal.adapters.wire import Exchange, Observation, Reply, Unusable, requests
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers import reading
from studyseal.harness.verifiers.determinism.design import Design, Observed, Step, Wave
from studyseal.harness.verifiers.determinism.prompts import request_for
from studyseal.harness.verifiers.versions import Rules


@dataclass(frozen=True)
class Request:
    """`position` is its place among the attempt's exchanges, and `number` that of its step among the plan's."""

    position: int
    number: int
    step: Step
    exchange: Exchange


@dataclass(frozen=True)
class Answered(Request):
    """One that got a usable reply."""

    reply: Reply


@dataclass(frozen=True)
class Sent:
    """`waves` are the plan's. `lost` counts the steps whose last try got no usable reply.

    `failure` is the reason of the last of those, if more were lost than may be.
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
    def read(cls, attempt: Attempt, boots: Sequence[Boot], rules: Rules) -> "Sent":
        design, observed = Design.model_validate(attempt.episode.design), Observed.model_validate(attempt.observed)
        waves = design.waves(Observation() if attempt.interrupted else observed.spans[0].before, boots[0].hosting)
        sent = _requests(attempt, design, observed, waves)
        read = [reading.read(each.exchange, rules) for each in sent]
        answered = [
            Answered(**vars(each), reply=reply)
            for each, reply in zip(sent, read, strict=True)
            if isinstance(reply, Reply)
        ]
        last_tries = {each.number: reply for each, reply in zip(sent, read, strict=True)}
        failed = sorted((number, reply.reason) for number, reply in last_tries.items() if isinstance(reply, Unusable))
        _refuse_further_tries(design, sent, answered)
        failure = "interrupted" if attempt.interrupted else _failure(attempt, design, observed, waves, sent, failed)
        opening = next((each.reply for each in answered if each.position == 0), None)
        as_planned = _as_planned(attempt, design, sent, opening, hosted=boots[0].hosting is not None)
        return cls(design, observed, boots, waves, sent, answered, failure, len(failed), as_planned)


def _requests(attempt: Attempt, design: Design, observed: Observed, waves: Sequence[Wave]) -> list[Request]:
    planned = [step for wave in waves for step in wave]
    in_order = [(number, step.boot) for number, step in enumerate(planned[: len(attempt.exchanges)])]
    sent: list[Request] = []
    for exchange, (number, boot) in zip(attempt.exchanges, observed.steps or in_order, strict=True):
        step = replace(planned[number], boot=boot) if design.contrast == "repeat" else planned[number]
        if exchange.intent != step.intent:
            raise ValueError("its exchanges are not the plan's sequence")
        sent.append(Request(len(sent), number, step, exchange))
    return sent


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
    """Every step is due, up to the end of the wave in which too many were lost. Raises if one is missing."""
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


def _as_planned(
    attempt: Attempt, design: Design, sent: Sequence[Request], opening: Reply | None, *, hosted: bool
) -> bool:
    """Every request holds its step's, and the compared ones differ in nothing but the cache controls."""
    built = [each for each in sent if each.exchange.fault != "not_sent"]
    bodies = [requests.without_controls(each.exchange) for each in built if each.step.compared]
    return all(body == bodies[0] for body in bodies) and all(
        requests.holds(each.exchange, request_for(each.step, design, attempt.episode.request, opening, hosted=hosted))
        for each in built
    )
