"""How the replies to one prompt differ, within each arm and between arms.

An arm is the replies that were made under one condition, such as cold or warm. A fork is the first token at which two
replies differ. Nothing is trimmed, and nothing is compared past a fork, where the replies no longer share a context.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from studyseal.adapters.wire import Json, Reply, Token
from studyseal.harness.verifiers.determinism.design import Contrast

# The parts of a reply that a server may leave out, each with the value that it then has.
_WHEN_ABSENT: dict[str, Any] = {"generated_tokens": None, "token_ids": None, "tokens": ()}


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
    return reply.content, reply.reasoning, reply.tool_calls, _token_list(reply), reply.generated_tokens


def alike(replies: Sequence[Reply]) -> list[Reply]:
    """The replies without the counts and lists that only some have, since a missing one is no difference in output."""
    lacking = {name: empty for name, empty in _WHEN_ABSENT.items() if any(getattr(r, name) == empty for r in replies)}
    return [replace(reply, **lacking) for reply in replies]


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
    if _token_list(pair[0]) == _token_list(pair[1]) or not all(_is_in_place(reply, index) for reply in pair):
        return Fork((0, position), None, (None, None))
    first, second = (reply.tokens[index].margin if index < len(reply.tokens) else None for reply in pair)
    return Fork((0, position), index, (first, second))


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    return sum(itertools.takewhile(bool, (a == b for a, b in zip(first, second, strict=False))))


def shared_tokens(first: Reply, second: Reply) -> int:
    return shared_length(_token_list(first), _token_list(second))


def surely_shared(replies: Sequence[Reply]) -> int | None:
    """How many tokens at least are the same in all of them. None if they do not differ, or list no tokens."""
    others = distinct(replies)[1:]
    if not others or not all(map(_token_list, replies)):
        return None
    return min(_safely_shared(replies[0], replies[other]) for other in others)


def logprobs_differ(replies: Sequence[Reply]) -> bool | None:
    """Whether the likeliest tokens' logprobs differ anywhere up to and at a fork, where the context is the same."""
    if not replies or not all(reply.tokens for reply in replies):
        return None
    return any(
        len({(row.tokens[index].logprob, row.tokens[index].best) for row in rows}) > 1
        for index, rows in _with_same_prefix(replies)
    )


def drift(replies: Sequence[Reply]) -> float | None:
    """The largest gap in nats between two replies' logprobs for the same token, before they fork."""
    gaps = []
    for index, rows in _with_same_prefix(replies):
        for same in _by_token(rows, index):
            known = [row.tokens[index].logprob for row in same if index < row.placed]
            if len(finite := [logprob for logprob in known if logprob is not None]) > 1:
                gaps.append(max(finite) - min(finite))
    return max(gaps, default=None)


@dataclass(frozen=True)
class _Tokens:
    listed: tuple[object, ...]
    tokens: Sequence[Token]
    placed: int


def _with_same_prefix(replies: Sequence[Reply]) -> Iterator[tuple[int, list[_Tokens]]]:
    """Each token index, with every group of replies that agree before it. A thousand repeats are too many to pair."""
    groups = [[_Tokens(_token_list(reply), reply.tokens, _tokens_in_place(reply)) for reply in replies]]
    for index in itertools.count():
        groups = [[row for row in rows if index < min(len(row.tokens), len(row.listed))] for rows in groups]
        if not (groups := [rows for rows in groups if len(rows) > 1]):
            return
        yield from ((index, rows) for rows in groups)
        groups = [same for rows in groups for same in _by_token(rows, index)]


def _by_token(rows: Sequence[_Tokens], index: int) -> list[list[_Tokens]]:
    by_token: dict[object, list[_Tokens]] = {}
    for row in rows:
        by_token.setdefault(row.listed[index], []).append(row)
    return list(by_token.values())


def _token_list(reply: Reply) -> tuple[object, ...]:
    return reply.token_ids or tuple(token.text for token in reply.tokens)


def _safely_shared(first: Reply, second: Reply) -> int:
    return min(shared_tokens(first, second), _tokens_in_place(first), _tokens_in_place(second))


def _tokens_in_place(reply: Reply) -> int:
    """How many listed tokens surely stand at their true index. An unlisted one begins a non-ASCII character."""
    if not reply.unlisted_tokens:
        return len(_token_list(reply))
    return sum(itertools.takewhile(bool, (token.text.isascii() for token in reply.tokens)))


def _is_in_place(reply: Reply, index: int) -> bool:
    return bool(_token_list(reply)) and (not reply.unlisted_tokens or index < _tokens_in_place(reply))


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


def comparisons(contrast: Contrast, arms: Arms) -> list[Json]:
    """The comparisons that have at least one pair. One without a `cause` is a control, in which nothing was varied."""
    found = (_comparison(name, cause, sides) for name, cause, sides in _wanted_comparisons(contrast, arms))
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


def _comparison(name: str, cause: str | None, sides: Sequence[Sides]) -> Json:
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
    drifts = [logprobs_differ(group) for group in groups]
    shared = [length for length in map(surely_shared, groups) if length is not None]
    return {
        "name": name,
        "cause": cause,
        "pairs": pairs,
        "differing": differing,
        "shared_tokens": min(shared, default=None),
        "logprobs_differ": None if None in drifts else any(drifts),
    }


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
