"""Whether every turn of an agent episode was in the cache state that the plan asked for."""

from collections.abc import Sequence

from studyseal.adapters.wire import Reply, State
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.verifiers.agent.observed import Observed
from studyseal.harness.verifiers.proof import isolation
from studyseal.harness.verifiers.proof.calibration import Calibration, Uncalibrated
from studyseal.harness.verifiers.proof.hosted import cache_of
from studyseal.harness.verifiers.proof.replies import reply_problem
from studyseal.harness.verifiers.versions import Rules

# A chat template may rewrite the last tokens of a prompt, which open the assistant's turn, once that turn is history.
REWRITTEN_TOKENS = 8


def unproven_because(
    state: State, replies: Sequence[Reply], observed: Observed, boot: Boot, rules: Rules
) -> str | None:
    """In the warm state, the first of `replies` is the request that primed the cache."""
    cache = cache_of(boot, rules)
    if isinstance(cache, Uncalibrated):
        return "uncalibrated"
    if problem := reply_problem(boot, replies, rules):
        return problem
    if observed.before is None or not (boot.hosting or observed.before.counters or observed.before.boot_marker):
        return "counters_missing"
    if problem := isolation.problem(boot.after, observed.before, observed.after, replies):
        return problem
    # A provider's cache may already hold the prompt, and then a priming request has nothing to prove.
    if any(reply.cached_tokens for reply in (replies if state == "cold" else () if boot.hosting else replies[:1])):
        return "cold_hit"
    return _missed(replies, cache) if state == "warm" else None


def _missed(replies: Sequence[Reply], cache: Calibration) -> str | None:
    """The first turn repeats the priming request, and each later one extends the turn before it."""
    for position, reply in enumerate(replies[1:]):
        known = (replies[position].prompt_tokens or 0) - (REWRITTEN_TOKENS if position else 0)
        if not cache.can_be_warm(known):
            return "prompt_too_short"
        if not cache.expected_hit(known) <= (reply.cached_tokens or 0) <= (reply.prompt_tokens or 0):
            return "warm_missed"
    return None
