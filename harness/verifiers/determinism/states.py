"""Whether a determinism episode's requests were really in the cache states that they asked for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from studyseal.adapters.wire import Reply, State
from studyseal.harness.verifiers.determinism.design import Step
from studyseal.harness.verifiers.determinism.sent import Sent
from studyseal.harness.verifiers.proof.calibration import Calibration, Uncalibrated
from studyseal.harness.verifiers.proof.hosted import cached

# Beside the chat template, what a primer may hold that the whole prompt lacks: a split word, and a turn that closes it.
PRIMER_TOKENS = 8


@dataclass(frozen=True)
class Seen:
    """`hits` are the counts that would show this request to be warm, and are empty if none could.

    `state` is None for any other hit, and wherever the count shows nothing.
    """

    step: Step
    hits: range
    state: State | None


def seen_states(sent: Sent, caches: Sequence[Calibration | Uncalibrated]) -> Iterator[Seen]:
    """One for each answered request."""
    primer = None
    for each in sent.answered:
        # An attempt may be interrupted between a boot's first request and its calibration.
        cache = caches[each.step.boot] if each.step.boot < len(caches) else None
        hit = cached(each.reply, sent.boots[0].hosting)
        if not isinstance(cache, Calibration) or hit is None or each.reply.prompt_tokens is None:
            yield Seen(each.step, range(0), None)
            continue
        kind = sent.design.warm if each.step.compared else "repeat"
        hits = _hits(kind, cache, each.reply.prompt_tokens, primer)
        yield Seen(each.step, hits, "cold" if hit == 0 else "warm" if hit in hits else None)
        primer = each.reply if each.step.intent == "prime" else primer


def _hits(kind: str, cache: Calibration, length: int, primer: Reply | None) -> range:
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


def state_problem(seen: Sequence[Seen], cache: Calibration, too_short: str) -> str | None:
    held = [each for each in seen if each.step.held]
    if cache.off:
        return "cache_on" if any(each.state != "cold" for each in seen) else None
    if not cache.forces_cold:
        return _unclassed([each for each in held if each.step.compared], too_short)
    if any(each.step.state == "cold" != each.state for each in held):
        return "cold_hit"
    warm = [each for each in held if each.step.state == "warm"]
    if not all(each.hits for each in warm):
        return too_short
    missed = [each.step.intent for each in warm if each.state != "warm"]
    return None if not missed else "witness_missed" if missed[0] == "witness" else "warm_missed"


def _unclassed(seen: Sequence[Seen], too_short: str) -> str | None:
    """Each reply must be plainly cold or warm, in any order, and just the states that the plan asks for must occur."""
    wanted, found = {each.step.state for each in seen}, {each.state for each in seen}
    if not all(each.hits for each in seen if each.step.state == "warm"):
        return too_short
    if "cold" in wanted - found or "warm" in found - wanted:
        return "cold_hit"
    return "warm_missed" if found != wanted else None
