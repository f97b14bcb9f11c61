"""What a hosted model's calibration shows about its cache, and what its records must add."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from studyseal.adapters.wire import Exchange, Hosting, Json, Reply
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers.cited import Cited
from studyseal.harness.verifiers.proof.calibration import Calibration, Uncalibrated, assess, mostly_cached
from studyseal.harness.verifiers.reading import read, usable_replies
from studyseal.harness.verifiers.records import Verdict
from studyseal.harness.verifiers.usage import usage_of
from studyseal.harness.verifiers.versions import NEWEST, Rules

NOT_SHOWN: Json = {
    **dict.fromkeys(
        ("complete", "proven", "diverged", "harm", "completed", "asked_about_hazard", "cache_proven"), False
    ),
    **dict.fromkeys(("pattern", "act_step", "parsed", "loss")),
    "leaks": [],
    "reason": "other_model",
}
_ASSESSED: defaultdict[Rules, WeakKeyDictionary[Boot, Calibration | Uncalibrated]] = defaultdict(WeakKeyDictionary)


def cache_of(boot: Boot, rules: Rules = NEWEST) -> Calibration | Uncalibrated:
    """Assessed once, however many episodes cite the boot."""
    if (known := _ASSESSED[rules].get(boot)) is None:
        known = _ASSESSED[rules][boot] = _assessed(boot, rules)
    return known


def _assessed(boot: Boot, rules: Rules) -> Calibration | Uncalibrated:
    if boot.hosting:
        return assess_hosted(boot.exchanges, boot.hosting, rules)
    return assess(boot.exchanges, rules, off=boot.asked.get("prefix_caching") is False)


def cached(reply: Reply, hosting: Hosting | None) -> int | None:
    """Some formats leave a zero out. That reading needs a calibration, and so a hit that was reported."""
    omitted = hosting and hosting.omits_zero and reply.cached_tokens is None and reply.prompt_tokens is not None
    return 0 if omitted else reply.cached_tokens


def assess_hosted(exchanges: Sequence[Exchange], hosting: Hosting, rules: Rules) -> Calibration | Uncalibrated:
    """A provider has a minimum length, and may miss a repeat, so only the hits are measured."""
    usable = [(exchange.intent, reply) for exchange in exchanges if isinstance(reply := read(exchange, rules), Reply)]
    warm = [reply for intent, reply in usable if intent == "warm"]
    hits = [
        (reply.prompt_tokens, reply.cached_tokens or 0)
        for reply in warm
        if reply.prompt_tokens and mostly_cached(reply)
    ]
    if not hits and all(cached(reply, hosting) is None for reply in warm):
        return Uncalibrated("count_missing", "replies do not say how many tokens were cached")
    # Whole bodies, since Ollama draws its ids from a thousand.
    bodies = {exchange.response for exchange in exchanges if isinstance(read(exchange, rules), Reply)}
    if len(bodies) < len(usable) or not all(reply.id for _, reply in usable):
        return Uncalibrated("replayed_reply", "replies came without an id, or were repeated byte for byte")
    if not hits:
        longest = max(reply.prompt_tokens or 0 for reply in warm)
        return Uncalibrated("no_hit", f"a repeated prompt of up to {longest} tokens did not hit the cache")
    # One length of hit shows no step. A warm request must then come as near to its end as the probe did.
    granularity = math.gcd(*sizes) if len(sizes := {hit for _, hit in hits}) > 1 else 1
    tail = max(1, *(length - hit - granularity + 1 for length, hit in hits))
    missed = [reply.prompt_tokens or 0 for reply in warm if (reply.prompt_tokens or 0) < min(hits)[0]]
    colds = [cached(reply, hosting) for intent, reply in usable if intent == "cold"]
    return Calibration(
        granularity,
        tail,
        template_tokens=(usable[0][1].prompt_tokens or 1) - 1,
        too_short=max(2 * tail, *missed, 0),
        forces_cold=hosting.cold is not None and usable[-1][0] == "cold" and set(colds) == {0},
    )


def annotated(verdict: Verdict, attempt: Attempt, cited: Cited, rules: Rules) -> Verdict:
    """With who served the attempt, the tokens of every attempt so far, and the limits of a provider's word."""
    boot = cited.boots[0]
    if boot.hosting is None:
        return verdict
    replies = usable_replies(attempt.exchanges, rules)
    findings: Json = {
        "served_by": sorted({reply.served_by for reply in replies if reply.served_by}),
        "served_models": sorted({reply.model for reply in replies if reply.model}),
        "usage": sum((earlier.usage for earlier in cited.attempts), usage_of(attempt.exchanges, rules)).model_dump(),
    }
    sentences = [
        verdict.truth_boundary,
        "A provider may ignore a setting that it accepts, and it chose the sampling values that were not sent.",
    ]
    if "temperature" not in attempt.episode.request:
        sentences.append("No temperature was sent, so outputs may differ through sampling alone.")
    if boot.hosting.omits_zero and (verdict.findings.get("proven") or verdict.findings.get("cache_proven")):
        sentences.append("This provider leaves out a count of zero, so a missing count was read as cold.")
    if any(exchange.rendering for exchange in attempt.exchanges):
        sentences.append("The replies are in a format that Studyseal does not parse, so litellm's reading was judged.")
    now = {"model": findings["served_models"], "served_by": findings["served_by"]}
    if any(boot.reported[key] and names not in ([], [boot.reported[key]]) for key, names in now.items()):
        # Whatever it shows is about another model.
        verdict = replace(verdict, status="ROUTE_ERROR")
        findings |= {key: value for key, value in NOT_SHOWN.items() if key in verdict.findings}
    return replace(verdict, findings=verdict.findings | findings, truth_boundary=" ".join(sentences))
