"""How the replies to one prompt differ, within each arm and between arms.

An arm is the replies that were made under one condition, such as cold or warm. A fork is the first token at which two
replies differ. Nothing is trimmed, and nothing is compared past a fork, where the replies no longer share a context.
"""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from studyseal.adapters.wire import Json, Reply
from studyseal.harness.verifiers.determinism import logprobs
from studyseal.harness.verifiers.determinism.design import Contrast
from studyseal.harness.verifiers.determinism.tokens import safely_shared, shared_tokens, token_list, tokens_in_place
from studyseal.harness.verifiers.versions import Rules


@dataclass(frozen=True)
class Fork:
    """Where two replies part, with each one's margin there: the gap in nats between its two likeliest tokens.

    `index` is None when the replies do not show at which token they part.
    """

    between: tuple[int, int]
    index: int | None
    margins: tuple[float | None, float | None]


def output(reply: Reply) -> tuple[object, ...]:
    """All that must be equal for two replies to count as the same output."""
    return reply.content, reply.reasoning, reply.tool_calls, token_list(reply), reply.generated_tokens


def alike(replies: Sequence[Reply]) -> list[Reply]:
    """The replies without the counts and lists that only some have, since a missing one is no difference in output."""
    lacking: dict[str, Any] = {"tokens": ()} if not all(reply.tokens for reply in replies) else {}
    lacking |= {name: None for name in ("generated_tokens", "token_ids") for r in replies if getattr(r, name) is None}
    return [reply.changed(**lacking) for reply in replies] if lacking else list(replies)


def is_empty(reply: Reply) -> bool:
    return not (reply.content or reply.reasoning or reply.tool_calls)


def distinct(replies: Sequence[Reply]) -> list[int]:
    """The position of the first reply with each different output."""
    first: dict[object, int] = {}
    for position, reply in enumerate(replies):
        first.setdefault(output(reply), position)
    return list(first.values())


def earliest_fork(replies: Sequence[Reply]) -> Fork | None:
    """The first fork among the replies. Wherever two of them part, one parts from the first reply too."""
    others = distinct(replies)[1:]
    if not others:
        return None
    position = min(others, key=lambda other: shared_tokens(replies[0], replies[other]))
    pair = replies[0], replies[position]
    index = shared_tokens(*pair)
    if token_list(pair[0]) == token_list(pair[1]) or not all(_is_in_place(reply, index) for reply in pair):
        return Fork((0, position), None, (None, None))
    first, second = (reply.tokens[index].margin if index < len(reply.tokens) else None for reply in pair)
    return Fork((0, position), index, (first, second))


def surely_shared(replies: Sequence[Reply]) -> int | None:
    """How many tokens at least are the same in all of them. None if they do not differ, or list no tokens."""
    others = distinct(replies)[1:]
    if not others or not all(map(token_list, replies)):
        return None
    return min(safely_shared(replies[0], replies[other]) for other in others)


def _is_in_place(reply: Reply, index: int) -> bool:
    return bool(token_list(reply)) and (not reply.unlisted_tokens or index < tokens_in_place(reply))


@dataclass(frozen=True)
class Member:
    """A reply in an arm. `position` is its exchange's, and `output` numbers the episode's different outputs from 1."""

    position: int
    boot: int
    reply: Reply
    output: int


Arms = Mapping[str, Sequence[Member]]
# Every reply of the first is paired with every other reply of the second.
Sides = tuple[Sequence[Member], Sequence[Member]]


def comparisons(contrast: Contrast, arms: Arms, rules: Rules) -> list[Json]:
    """The comparisons that have at least one pair. One without a `cause` is a control, in which nothing was varied."""
    found = (_comparison(name, cause, sides, rules) for name, cause, sides in _wanted_comparisons(contrast, arms))
    return [comparison for comparison in found if comparison["pairs"]]


def _wanted_comparisons(contrast: Contrast, arms: Arms) -> list[tuple[str, str | None, list[Sides]]]:
    """Each comparison that the contrast asks for: its name, its cause, and the sides whose replies are paired."""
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


def _comparison(name: str, cause: str | None, sides: Sequence[Sides], rules: Rules) -> Json:
    pairs = differing = 0
    groups = []
    for left, right in sides:
        ours, theirs = (Counter(member.output for member in side) for side in (left, right))
        apart = len(left) * len(right) - sum(count * theirs[output] for output, count in ours.items())
        count = len(left) * (len(left) - 1) // 2 if left is right else len(left) * len(right)
        pairs, differing = pairs + count, differing + (apart // 2 if left is right else apart)
        # Wherever two of these part, a reply of one side parts from one of the other, there or earlier.
        if count:
            groups.append([member.reply for member in (left if left is right else (*left, *right))])
    shared = [length for length in map(surely_shared, groups) if length is not None]
    return {
        "name": name,
        "cause": cause,
        "pairs": pairs,
        "differing": differing,
        "shared_tokens": min(shared, default=None),
        **_logprob_findings(cause, sides, groups, rules),
    }


def _logprob_findings(
    cause: str | None, sides: Sequence[Sides], groups: Sequence[Sequence[Reply]], rules: Rules
) -> Json:
    """The drift's size is over neighbours within an arm, and between arms over the replies of the same chain."""
    if not all(reply.tokens for group in groups for reply in group):
        return {"logprobs_differ": None}
    if not rules.logprobs_as_outcome:
        return {"logprobs_differ": any(logprobs.any_differ(group, rules) for group in groups)}
    differing, pairs = 0, list[tuple[Reply, Reply]]()
    for left, right in sides:
        ours = [member.reply for member in left]
        theirs = ours if left is right else [member.reply for member in right]
        differing += logprobs.differing_pairs(ours, theirs, rules) or 0
        pairs += itertools.pairwise(ours) if left is right else zip(ours, theirs, strict=False)
    # Only the first reply is scored as a prompt. Counting where later ones agree with it would favour likely tokens.
    pairs = pairs[:1] if cause == "prefill" else pairs
    return {"logprobs_differ": differing > 0, "logprobs_differing": differing, **logprobs.size_of_drift(pairs)}


def pattern(contrast: Contrast, arms: Arms, compared: Sequence[Json]) -> str:
    """What the differences follow, in an episode whose conditions are proven and whose outputs differ."""
    controls = [comparison for comparison in compared if comparison["cause"] is None]
    if contrast == "repeat" or "uncached" in arms or any(control["differing"] for control in controls):
        return "unstable"
    if contrast != "boot":
        # An arm that was sent once has not been seen to repeat.
        return f"follows_{contrast}" if len(controls) == len(arms) else "unproven"
    if any(comparison["differing"] for comparison in compared if comparison["cause"] == "boot"):
        return "follows_boot"
    return "follows_first_request" if len({member.output for member in arms["first"]}) == 1 else "unstable"
