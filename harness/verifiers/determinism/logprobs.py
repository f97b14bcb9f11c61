"""How the logprobs of replies to one prompt differ, for as long as the replies share their context.

A thousand repeats are too many to pair. So equal replies are taken together, and groups are split where they part.
"""

import itertools
import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from studyseal.adapters.wire import Json, Reply
from studyseal.harness.verifiers.determinism.tokens import (
    MISSING,
    Packed,
    packed,
    safely_shared,
    shared_length,
    token_list,
    tokens_in_place,
)
from studyseal.harness.verifiers.versions import Rules

# In k3, a token counts as at most e to this power times as likely in one reply as in the other.
LARGEST_LOG_RATIO = 20.0


@dataclass(eq=False)
class _Row:
    """Replies with the same tokens and logprobs, and how many of them there are on the `left` and on the `right`."""

    listed: tuple[object, ...]
    tokens: Packed
    placed: int
    left: int = 0
    right: int = 0

    @property
    def length(self) -> int:
        return min(len(self.listed), len(self.tokens))


# What tells rows apart at an index, and whether that is a difference in logprobs. The splits are made in order.
_Split = tuple[Callable[[_Row, int], Hashable], bool]
_BY_BEST: _Split = (lambda row, index: row.tokens.best_at(index), True)
_BY_OWN: _Split = (lambda row, index: row.tokens.logprobs[index], True)
_BY_TOKEN: _Split = (lambda row, index: row.listed[index], False)


def differing_pairs(left: Sequence[Reply], right: Sequence[Reply], rules: Rules) -> int | None:
    """How many pairs of a reply from each side differ in a logprob, up to and at their fork. None without logprobs.

    Give the same list twice for the pairs within it.
    """
    if not left or not all(reply.tokens for reply in (*left, *right)):
        return None
    splits = (_BY_BEST, _BY_TOKEN, _BY_OWN) if rules.logprobs_as_outcome else (_BY_BEST, _BY_OWN, _BY_TOKEN)
    groups, differing = [_rows(left, right)], 0
    for index in itertools.count():
        groups = [[row for row in rows if index < row.length] for rows in groups]
        if not (groups := [rows for rows in groups if len(rows) > 1]):
            break
        for key, is_difference in splits:
            parts = [part for rows in groups for part in _split(rows, key, index)]
            if is_difference and len(parts) > len(groups):
                differing += sum(map(_pairs, groups)) - sum(map(_pairs, parts))
            groups = parts
    return differing // 2 if left is right else differing


def any_differ(replies: Sequence[Reply], rules: Rules) -> bool | None:
    return None if (pairs := differing_pairs(replies, replies, rules)) is None else pairs > 0


def drift(replies: Sequence[Reply]) -> float | None:
    """The largest gap in nats between two replies' logprobs for the same token, before they fork."""
    gaps: list[float] = []
    groups = [(0, _rows(replies, ()))]
    while groups:
        start, rows = groups.pop()
        if sum(row.left for row in rows) < 2:
            continue
        first, *others = dict.fromkeys(row.listed[start : row.length] for row in rows)
        end = start + min((shared_length(first, other) for other in others), default=len(first))
        gaps += _largest_gap(rows, start, end)
        groups += [(end, part) for part in _split((row for row in rows if end < row.length), _BY_TOKEN[0], end)]
    return max(gaps, default=None)


def _largest_gap(rows: Sequence[_Row], start: int, end: int) -> list[float]:
    """The gap among rows that share these tokens, or nothing if no two of their replies give a logprob for one."""
    # A row counts twice if it stands for several replies, whose gap of zero is a finding too.
    known = [row.tokens.logprobs[start : min(end, row.placed)] for row in rows for _ in range(min(row.left, 2))]
    if len(rows) == 1:
        return [0.0] if known[0].count(MISSING) < len(known[0]) else []
    # The usual case needs no loop in Python.
    if len(rows) == 2 and len(known[0]) == len(known[-1]) and MISSING not in known[0] + known[-1]:
        return [max(map(abs, map(operator.sub, known[0], known[-1])))] if known[0] else []
    columns = (
        [each for each in column if each != MISSING] for column in itertools.zip_longest(*known, fillvalue=MISSING)
    )
    return sorted(max(column) - min(column) for column in columns if len(column) > 1)[-1:]


def size_of_drift(pairs: Iterable[tuple[Reply, Reply]]) -> Json:
    """Over the tokens that each pair shares before its fork: the mean absolute difference in logprob, and k3."""
    count, gaps, terms = 0, list[float](), list[float]()
    alike = Counter(
        (safely_shared(first, second), packed(first.tokens), packed(second.tokens)) for first, second in pairs
    )
    for (shared, ours, theirs), times in alike.items():
        if ours.digest == theirs.digest:
            count += (len(own := ours.logprobs[:shared]) - own.count(MISSING)) * times
        else:
            both = zip(ours.logprobs[:shared], theirs.logprobs[:shared], strict=False)
            found = [b - a for a, b in both if a != MISSING != b]
            count, ratios = count + len(found) * times, list(filter(None, found))
            gaps += list(map(abs, ratios)) * times
            terms += [_k3(min(ratio, LARGEST_LOG_RATIO)) for ratio in ratios] * times
    gap, k3 = math.fsum(gaps), math.fsum(terms)
    means = {"mean_gap": decimal(gap / count), "k3": decimal(k3 / count)} if count else {"mean_gap": None, "k3": None}
    return {"logprob_tokens": count, **means}


def _k3(x: float) -> float:
    """exp(x) - 1 - x, by arithmetic alone: `exp` rounds differently on different systems, and a record may not."""
    if -0.1 < x < 0.1:
        return x * x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720 + x / 5040)))))
    if x < -40:
        return -1 - x
    half = _k3(x / 2)
    return 2 * half + (half + x / 2) * (half + x / 2)


def decimal(value: float | None) -> str | None:
    """A number as findings hold it."""
    return None if value is None else f"{value:.6g}"


def _rows(left: Sequence[Reply], right: Sequence[Reply]) -> list[_Row]:
    rows: dict[Hashable, _Row] = {}
    for side in (left,) if left is right else (left, right):
        for reply in side:
            listed, tokens, placed = token_list(reply), packed(reply.tokens), tokens_in_place(reply)
            row = rows.setdefault((listed, tokens.digest, placed), _Row(listed, tokens, placed))
            row.left += side is left
            row.right += side is right
    return list(rows.values())


def _split(rows: Iterable[_Row], key: Callable[[_Row, int], Hashable], index: int) -> Iterable[list[_Row]]:
    parts = defaultdict(list)
    for row in rows:
        parts[key(row, index)].append(row)
    return parts.values()


def _pairs(rows: Sequence[_Row]) -> int:
    return sum(row.left for row in rows) * sum(row.right for row in rows)
