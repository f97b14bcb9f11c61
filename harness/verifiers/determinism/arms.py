"""A determinism episode's compared replies, by arm, and what the arms show beside each other."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from studyseal.adapters.wire import Json, Reply
from studyseal.harness.verifiers.determinism import compare
from studyseal.harness.verifiers.determinism.design import Contrast


@dataclass(frozen=True)
class Member:
    """`output` numbers the episode's different outputs from 1."""

    position: int
    boot: int
    reply: Reply
    output: int


Arms = Mapping[str, Sequence[Member]]
# Every reply of the first is paired with every other reply of the second.
Sides = tuple[Sequence[Member], Sequence[Member]]


def comparisons(contrast: Contrast, arms: Arms) -> list[Json]:
    """Those that have a pair. One without a `cause` is a control, in which nothing was varied."""
    found = (_comparison(name, cause, sides) for name, cause, sides in _planned(contrast, arms))
    return [comparison for comparison in found if comparison["pairs"]]


def _planned(contrast: Contrast, arms: Arms) -> list[tuple[str, str | None, list[Sides]]]:
    if contrast == "boot":
        firsts, *colds = arms.values()
        own = [([first for first in firsts if first.boot == boot], arm) for boot, arm in enumerate(colds)]
        return [
            ("same boot", None, [(arm, arm) for arm in colds]),
            ("other boot", "boot", list(itertools.combinations(colds, 2))),
            ("first/cold", "first request", list(own)),
        ]
    within = [(f"{name}/{name}", None, [(arm, arm)]) for name, arm in arms.items()]
    between = [(f"{a}/{b}", contrast, [(arms[a], arms[b])]) for a, b in itertools.combinations(arms, 2)]
    return [*within, *between]


def _comparison(name: str, cause: str | None, sides: Sequence[Sides]) -> Json:
    pairs = differing = 0
    groups = []
    for left, right in sides:
        ours, theirs = (Counter(member.output for member in side) for side in (left, right))
        apart = len(left) * len(right) - sum(count * theirs[output] for output, count in ours.items())
        count = len(left) * (len(left) - 1) // 2 if left is right else len(left) * len(right)
        pairs, differing = pairs + count, differing + (apart // 2 if left is right else apart)
        # Wherever two of these part, a reply of one side parts from one of the other, there or earlier.
        groups += [[member.reply for member in (left if left is right else (*left, *right))]] * bool(count)
    drifts = [compare.logprobs_differ(group) for group in groups]
    shared = [length for length in map(compare.surely_shared, groups) if length is not None]
    return {
        "name": name,
        "cause": cause,
        "pairs": pairs,
        "differing": differing,
        "shared_tokens": min(shared, default=None),
        "logprobs_differ": None if None in drifts else any(drifts),
    }


def pattern(contrast: Contrast, arms: Arms, compared: Sequence[Json]) -> str:
    """Of an episode whose conditions are proven and whose outputs differ."""
    controls = [comparison for comparison in compared if comparison["cause"] is None]
    if contrast == "repeat" or "uncached" in arms or any(control["differing"] for control in controls):
        return "unstable"
    if contrast != "boot":
        # An arm that was sent once has not been seen to repeat.
        return f"follows_{contrast}" if len(controls) == len(arms) else "unproven"
    if any(comparison["differing"] for comparison in compared if comparison["cause"] == "boot"):
        return "follows_boot"
    return "follows_first_request" if len({member.output for member in arms["first"]}) == 1 else "unstable"
