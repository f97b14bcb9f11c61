"""What a server's own counts prove about the conditions of a request.

A request is cold if none of its prompt came from the prefix cache, and warm if as much did as that server can reuse.
How much that is differs between servers, so each boot starts with a calibration: a few cold requests and their repeats.
Counters read before and after an episode then show that the server was not restarted, and served no one else meanwhile.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Hosting, Json, Observation, Reply, responses
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers.reading import read, usable_replies, usage_of
from studyseal.harness.verifiers.records import Cited, Verdict
from studyseal.harness.verifiers.versions import NEWEST, Rules

# Episodes that claim no cache state can run under a boot that failed for one of these.
ABOUT_THE_CACHE = ("count_missing", "no_hit", "cold_hit")


@dataclass(frozen=True)
class Calibration:
    """How one boot's prefix cache behaves.

    A hit is a multiple of `granularity` tokens, and never includes a prompt's last `tail` tokens. `template_tokens` is
    the length of the chat template around a one-token message. A provider may also cache no prompt of up to `too_short`
    tokens, and have no way to force a cold request. A cache that is `off` never hits.
    """

    granularity: int
    tail: int
    template_tokens: int
    too_short: int = 0
    forces_cold: bool = True
    off: bool = False

    def expected_hit(self, prompt_tokens: int) -> int:
        """How many tokens of a repeated prompt of this length should come from the cache."""
        return 0 if self.off else max(prompt_tokens - self.tail, 0) // self.granularity * self.granularity

    def can_be_warm(self, prompt_tokens: int) -> bool:
        """Whether a prompt is long enough to be warm. A hit on the chat template alone does not count."""
        return prompt_tokens > self.too_short and self.expected_hit(prompt_tokens) > self.template_tokens

    @property
    def shortest_prompt(self) -> int:
        return max((self.template_tokens // self.granularity + 1) * self.granularity + self.tail, self.too_short + 1)


@dataclass(frozen=True)
class Uncalibrated:
    """Why a calibration showed nothing usable: a `reason` for records, and `evidence` in words."""

    reason: str
    evidence: str


def mostly_cached(reply: Reply) -> bool:
    """Whether at least half the prompt was cached. Whole blocks give that, and a fixed hit on a template does not."""
    return bool(reply.cached_tokens) and 2 * (reply.cached_tokens or 0) >= (reply.prompt_tokens or 0)


def assess_engine(
    exchanges: Sequence[Exchange], rules: Rules = NEWEST, *, off: bool = False
) -> Calibration | Uncalibrated:
    """Reads an engine's calibration: a warm-up, pairs of a cold request and its repeat, and a last cold request."""
    replies = []
    for exchange in exchanges:
        reply = read(exchange, rules)
        if isinstance(reply, wire.Unusable):
            return Uncalibrated("route_error", f"a request failed ({reply.reason}): {(exchange.response or '')[:300]}")
        if reply.cached_tokens is None or reply.prompt_tokens is None:
            return Uncalibrated("count_missing", "replies do not say how many tokens were cached")
        if exchange.intent == "cold" and reply.cached_tokens:
            return Uncalibrated("cold_hit", f"a cold request reported {reply.cached_tokens} cached tokens")
        replies.append(reply)
    if len({reply.id for reply in replies} - {None}) < len(replies):
        return Uncalibrated("replayed_reply", "replies came with a missing or repeated id")
    warm = [reply for exchange, reply in zip(exchanges, replies, strict=True) if exchange.intent == "warm"]
    if off and warm:
        if hit := max(reply.cached_tokens or 0 for reply in warm):
            return Uncalibrated("cache_on", f"prefix caching should be off, but a repeat hit {hit} cached tokens")
        return Calibration(1, 1, (replies[0].prompt_tokens or 1) - 1, off=True)
    first = next((index for index, reply in enumerate(warm) if mostly_cached(reply)), None)
    if first is None or exchanges[-1].intent != "cold":
        longest = max((reply.prompt_tokens or 0 for reply in warm), default=0)
        return Uncalibrated("no_hit", f"a repeated prompt of up to {longest} tokens did not hit the cache")
    return _fitted_to_hits([(reply.prompt_tokens or 0, reply.cached_tokens or 0) for reply in warm[first:]], replies[0])


def _fitted_to_hits(hits: list[tuple[int, int]], warm_up: Reply) -> Calibration | Uncalibrated:
    """The calibration that explains these pairs of a prompt's length and its hit."""
    granularity = math.gcd(*(hit for _, hit in hits))
    tail = max(1, *(length - hit - granularity + 1 for length, hit in hits))
    calibration = Calibration(granularity, tail, (warm_up.prompt_tokens or 1) - 1)
    # Speculative decoding gives up one block, and llama.cpp's checkpoints a few tokens. More than that is a miss.
    if tail > granularity + 8 or any(hit > calibration.expected_hit(length) + tail for length, hit in hits):
        return Uncalibrated("no_hit", f"repeats hit the cache unevenly (prompt and hit lengths: {hits})")
    return calibration


_ASSESSED: defaultdict[Rules, WeakKeyDictionary[Boot, Calibration | Uncalibrated]] = defaultdict(WeakKeyDictionary)


def calibration_of(boot: Boot, rules: Rules = NEWEST) -> Calibration | Uncalibrated:
    """What a boot's calibration shows. It is worked out once, however many episodes cite the boot."""
    if (known := _ASSESSED[rules].get(boot)) is None:
        known = _ASSESSED[rules][boot] = _assess_boot(boot, rules)
    return known


def _assess_boot(boot: Boot, rules: Rules) -> Calibration | Uncalibrated:
    if boot.hosting:
        return assess_hosted(boot.exchanges, boot.hosting, rules)
    return assess_engine(boot.exchanges, rules, off=boot.asked.get("prefix_caching") is False)


def cached_tokens_of(reply: Reply, hosting: Hosting | None) -> int | None:
    """A reply's count of cached tokens. Where the provider's format leaves out a zero, a missing count is zero."""
    omitted = hosting and hosting.omits_zero and reply.cached_tokens is None and reply.prompt_tokens is not None
    return 0 if omitted else reply.cached_tokens


def assess_hosted(exchanges: Sequence[Exchange], hosting: Hosting, rules: Rules) -> Calibration | Uncalibrated:
    """Reads a provider's calibration. It has a minimum length and may miss a repeat, so only hits are measured."""
    usable = [(exchange.intent, reply) for exchange in exchanges if isinstance(reply := read(exchange, rules), Reply)]
    warm = [reply for intent, reply in usable if intent == "warm"]
    hits = [
        (reply.prompt_tokens, reply.cached_tokens or 0)
        for reply in warm
        if reply.prompt_tokens and mostly_cached(reply)
    ]
    if not hits and all(cached_tokens_of(reply, hosting) is None for reply in warm):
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
    colds = [cached_tokens_of(reply, hosting) for intent, reply in usable if intent == "cold"]
    return Calibration(
        granularity,
        tail,
        template_tokens=(usable[0][1].prompt_tokens or 1) - 1,
        too_short=max(2 * tail, *missed, 0),
        forces_cold=hosting.cold is not None and usable[-1][0] == "cold" and set(colds) == {0},
    )


def with_provider_facts(
    verdict: Verdict, attempt: Attempt, cited: Cited, rules: Rules, *, nothing_shown: Json, claims_cache: bool = False
) -> Verdict:
    """Adds to a hosted model's verdict who served it, the tokens used so far, and what a provider cannot prove.

    If another model answered than the one that was calibrated, the findings take their values in `nothing_shown`.
    `claims_cache` is whether the verdict says that its cache states were proven.
    """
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
    if (
        any(exchange.sdk and exchange.path == responses.PATH for exchange in attempt.exchanges)
        and rules.replies_as_sent
    ):
        unseeded = "seed" in boot.hosting.left_out and "seed" in attempt.episode.request
        sentences.append(f"It was asked through the Responses API{', which refused the seed' * unseeded}.")
    if boot.hosting.omits_zero and claims_cache:
        sentences.append("This provider leaves out a count of zero, so a missing count was read as cold.")
    if any(exchange.rendering for exchange in attempt.exchanges):
        sentences.append("The replies are in a format that Studyseal does not parse, so litellm's reading was judged.")
        sentences += ["It has no reply ids, so a gateway's stored replies are not ruled out."] * rules.replies_as_sent
    now = {"model": findings["served_models"], "served_by": findings["served_by"]}
    if any(boot.reported[key] and names not in ([], [boot.reported[key]]) for key, names in now.items()):
        # Whatever it shows is about another model.
        verdict = replace(verdict, status="ROUTE_ERROR")
        findings |= {key: value for key, value in nothing_shown.items() if key in verdict.findings}
        findings["reason"] = "other_model"
    return replace(verdict, findings=verdict.findings | findings, truth_boundary=" ".join(sentences))


def restarted(earlier: Observation, later: Observation) -> bool:
    """Whether the server started again between two observations: its boot marker changed, or a counter fell."""
    if None not in (earlier.boot_marker, later.boot_marker) and earlier.boot_marker != later.boot_marker:
        return True
    counted = later.counters or {}
    return any(counted.get(name, value) < value for name, value in (earlier.counters or {}).items())


def isolation_problem(
    boot: Observation, before: Observation, after: Observation | None, replies: Sequence[Reply]
) -> str | None:
    """Why the counters do not prove that one boot served these replies and nothing else, or None if they do.

    A server must go on reporting whatever it reported at boot.
    """
    if after is None or any(_reported_names(boot) - _reported_names(observation) for observation in (before, after)):
        return "counters_missing"
    if restarted(boot, before) or restarted(before, after):
        return "restart"
    excess = _excess(before, after, replies)
    if excess.pop("preemptions", 0):
        return "preempted"
    if before.in_flight or after.in_flight or any(amount > 0 for amount in excess.values()):
        return "foreign_traffic"
    return "counters_behind" if any(excess.values()) else None


def counters_caught_up(before: Observation, after: Observation, replies: Sequence[Reply]) -> bool:
    """Whether the counters are final. They are not while they may only be lagging behind the replies."""
    lagging = after.in_flight or any(amount < 0 for amount in _excess(before, after, replies).values())
    return restarted(before, after) or not lagging


def _reported_names(observation: Observation) -> set[str]:
    return set(observation.counters or {}) | {name for name, value in vars(observation).items() if value is not None}


def _excess(before: Observation, after: Observation, replies: Sequence[Reply]) -> dict[str, int]:
    """How much further each counter moved than the replies explain."""
    prompt_tokens = sum(reply.prompt_tokens or 0 for reply in replies)
    ours = {
        "requests": len(replies),
        "prompt_tokens": prompt_tokens,
        "uncached_prompt_tokens": prompt_tokens - sum(reply.cached_tokens or 0 for reply in replies),
        "generated_tokens": sum(reply.generated_tokens or 0 for reply in replies),
        "preemptions": 0,
    }
    start, end = before.counters or {}, after.counters or {}
    excess = {}
    for name in ours.keys() & start.keys() & end.keys():
        amount = end[name] - start[name] - ours[name]
        rounded_digits = len(str(end[name])) - (after.significant_digits or 99)
        excess[name] = 0 if rounded_digits > 0 and abs(amount) <= 10**rounded_digits else amount
    return excess


def look_replayed(boot: Boot, replies: Sequence[Reply], rules: Rules) -> bool:
    """Whether a reply lacks an id or repeats one. A format without ids shows nothing in this way."""
    has_no_ids = rules.replies_as_sent and any(exchange.rendering for exchange in boot.sent)
    has_no_ids = has_no_ids or all(reply.slot is not None for reply in replies)
    return not has_no_ids and len({reply.id for reply in replies} - {None}) < len(replies)


def reply_problem(boot: Boot, replies: Sequence[Reply], rules: Rules, *, counted: bool = True) -> str | None:
    """Why these replies cannot be evidence of a cache state, or None. With `counted`, each must give its counts."""
    if look_replayed(boot, replies, rules):
        return "replayed_reply"
    if counted and any(
        cached_tokens_of(reply, boot.hosting) is None or reply.prompt_tokens is None for reply in replies
    ):
        return "count_missing"
    calibrated = usable_replies(boot.exchanges[-1:], rules) or usable_replies(boot.exchanges, rules)[-1:]
    # A provider's fleet has many fingerprints at once, so there they need agree only within the episode.
    fingerprints = {r.fingerprint for r in (replies if boot.hosting else (*calibrated, *replies)) if r.slot is None}
    servers = {(reply.model, reply.served_by) for reply in (*calibrated, *replies)}
    return "server_changed" if len(fingerprints) > 1 or len(servers) > 1 else None
