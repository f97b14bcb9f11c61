"""A determinism attempt's exchanges, each beside the step of the plan that it answers."""

from collections.abc import Sequence
from dataclasses import dataclass

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Reply, requests
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers.determinism.design import Design, Observed, Step
from studyseal.harness.verifiers.determinism.prompts import request_for


@dataclass(frozen=True)
class Answered:
    """A request that got a usable reply. `position` is its place among the attempt's exchanges."""

    position: int
    step: Step
    exchange: Exchange
    reply: Reply


@dataclass(frozen=True)
class Sent:
    """`failure` is the reason of the last request that got no usable reply, if more were `lost` than may be."""

    design: Design
    observed: Observed
    boots: Sequence[Boot]
    steps: Sequence[Step]
    answered: Sequence[Answered]
    failure: str | None
    lost: int
    as_planned: bool

    @classmethod
    def read(cls, attempt: Attempt, boots: Sequence[Boot]) -> "Sent":
        design, observed = Design.model_validate(attempt.episode.design), Observed.model_validate(attempt.observed)
        waves = design.waves(observed.spans[0].before, boots[0].hosting)
        read = [wire.read(exchange) for exchange in attempt.exchanges]
        failed = [(place, reply.reason) for place, reply in enumerate(read) if isinstance(reply, wire.Unusable)]
        fatal = failed[design.may_lose :]
        steps: list[Step] = []
        for wave in waves:
            steps += wave if not fatal or len(steps) <= fatal[0][0] else ()
        failure = fatal[-1][1] if fatal else None
        if design.contrast == "boot" and 0 < len(read) < len(steps):
            # An engine did not start, or did not pass calibration.
            steps, failure = steps[: len(read)], "unreachable"
        if [exchange.intent for exchange in attempt.exchanges] != [step.intent for step in steps]:
            raise ValueError("its exchanges are not the plan's sequence")
        if len(set(attempt.boots)) != len(boots) or len(boots) != steps[-1].boot + 1:
            raise ValueError("it does not cite one boot for each that the plan asks for")
        answered = [
            Answered(place, step, exchange, reply)
            for place, (step, exchange, reply) in enumerate(zip(steps, attempt.exchanges, read, strict=True))
            if isinstance(reply, Reply)
        ]
        opening = read[0] if isinstance(read[0], Reply) else None
        as_planned = _as_planned(attempt, design, steps, opening, hosted=boots[0].hosting is not None)
        whole = [step for wave in waves for step in wave]
        return cls(design, observed, boots, whole, answered, failure, len(failed), as_planned)


def _as_planned(
    attempt: Attempt, design: Design, steps: Sequence[Step], opening: Reply | None, *, hosted: bool
) -> bool:
    """Every request holds its step's, and the compared ones differ in nothing but the cache controls."""
    sent = [(step, each) for step, each in zip(steps, attempt.exchanges, strict=True) if each.fault != "not_sent"]
    bodies = [requests.without_controls(each) for step, each in sent if step.compared]
    return all(body == bodies[0] for body in bodies) and all(
        requests.holds(each, request_for(step, design, attempt.episode.request, opening, hosted=hosted))
        for step, each in sent
    )
