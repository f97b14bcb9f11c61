"""Whether a server's own counters show that one boot served some replies, and served no one else meanwhile."""

from collections.abc import Sequence

from studyseal.adapters.wire import Observation, Reply


def restarted(earlier: Observation, later: Observation) -> bool:
    if None not in (earlier.boot_marker, later.boot_marker) and earlier.boot_marker != later.boot_marker:
        return True
    counted = later.counters or {}
    return any(counted.get(name, value) < value for name, value in (earlier.counters or {}).items())


def problem(boot: Observation, before: Observation, after: Observation | None, replies: Sequence[Reply]) -> str | None:
    """The reason why isolation is unproven, or None. A server must go on reporting whatever it reported at boot."""
    if after is None or any(_says(boot) - _says(observation) for observation in (before, after)):
        return "counters_missing"
    if restarted(boot, before) or restarted(before, after):
        return "restart"
    excess = _excess(before, after, replies)
    if excess.pop("preemptions", 0):
        return "preempted"
    if before.in_flight or after.in_flight or any(amount > 0 for amount in excess.values()):
        return "foreign_traffic"
    return "counters_behind" if any(excess.values()) else None


def settled(before: Observation, after: Observation, replies: Sequence[Reply]) -> bool:
    """False while the counters may only be lagging behind the replies."""
    lagging = after.in_flight or any(amount < 0 for amount in _excess(before, after, replies).values())
    return restarted(before, after) or not lagging


def _says(observation: Observation) -> set[str]:
    return set(observation.counters or {}) | set(observation.model_dump(exclude_none=True))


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
