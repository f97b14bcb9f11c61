"""A reply's tokens in the form in which they are compared, and how far two replies share them."""

import hashlib
import itertools
import math
import operator
import sys
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import cast, overload

from studyseal.adapters.wire import Reply, Token
from studyseal.adapters.wire.reply import Tokens

# Stands for a logprob that the server did not give as a finite number.
MISSING = math.inf


@dataclass(frozen=True, eq=False)
class Packed(Sequence[Token]):
    """Tokens as columns of numbers, since a thousand long replies would not fit in memory as objects.

    `best` has the logprobs of every position's likeliest tokens, end to end. Those of a position begin at its `starts`.
    """

    texts: tuple[str, ...]
    logprobs: "array[float]"
    best: "array[float]"
    starts: "array[int]"

    @cached_property
    def digest(self) -> bytes:
        """It is equal for two replies only if all their logprobs are."""
        return hashlib.sha256(b"".join((self.logprobs, self.best, self.starts))).digest()

    def best_at(self, index: int) -> tuple[float, ...]:
        return tuple(self.best[self.starts[index] : self.starts[index + 1]])

    def __len__(self) -> int:
        return len(self.texts)

    @overload
    def __getitem__(self, place: int) -> Token: ...

    @overload
    def __getitem__(self, place: slice) -> tuple[Token, ...]: ...

    def __getitem__(self, place: int | slice) -> Token | tuple[Token, ...]:
        if isinstance(index := range(len(self))[place], range):
            return tuple(self[each] for each in index)
        logprob, *best = (None if each == MISSING else each for each in (self.logprobs[index], *self.best_at(index)))
        return Token(self.texts[index], logprob, tuple(best))


def packed(tokens: Sequence[Token]) -> Packed:
    if isinstance(tokens, Packed):
        return tokens
    if isinstance(tokens, Tokens):
        tokens.packed = found = tokens.packed or _as_columns(tokens)
        return found
    return _as_columns(tokens)


def _as_columns(tokens: Sequence[Token]) -> Packed:
    if isinstance(tokens, Tokens):
        texts, own = [entry.token or "" for entry in tokens.entries], [entry.logprob for entry in tokens.entries]
        rivals = [entry.top_logprobs or () for entry in tokens.entries]
        best = [rival.logprob for each in rivals for rival in each]
    else:
        texts, own = [token.text for token in tokens], [token.logprob for token in tokens]
        rivals = [token.best for token in tokens]
        best = [logprob for each in rivals for logprob in each]
    starts = array("i", itertools.accumulate(map(len, rivals), initial=0))
    return Packed(tuple(map(sys.intern, texts)), _numbers(own), _numbers(best), starts)


def _numbers(logprobs: list[float | None]) -> "array[float]":
    with suppress(TypeError):
        return array("d", cast("list[float]", logprobs))
    return array("d", [MISSING if logprob is None else logprob for logprob in logprobs])


def token_list(reply: Reply) -> tuple[object, ...]:
    return reply.token_ids or packed(reply.tokens).texts


def shared_length(first: Sequence[object], second: Sequence[object]) -> int:
    differing = itertools.compress(itertools.count(), map(operator.ne, first, second))
    return len(first) if first == second else next(differing, min(len(first), len(second)))


def shared_tokens(first: Reply, second: Reply) -> int:
    return shared_length(token_list(first), token_list(second))


def safely_shared(first: Reply, second: Reply) -> int:
    return min(shared_tokens(first, second), tokens_in_place(first), tokens_in_place(second))


def tokens_in_place(reply: Reply) -> int:
    """How many listed tokens surely stand at their true index. An unlisted one begins a non-ASCII character."""
    if not reply.unlisted_tokens:
        return len(token_list(reply))
    return sum(itertools.takewhile(bool, map(str.isascii, packed(reply.tokens).texts)))
