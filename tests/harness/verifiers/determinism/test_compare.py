import itertools
import math
import statistics

import pytest
from hypothesis import given
from hypothesis import strategies as st

from studyseal.adapters.wire import Reply, Token
from studyseal.harness.verifiers.determinism import compare, logprobs
from studyseal.harness.verifiers.versions import NEWEST, VERSIONS


def reply(ids, texts=None, logprobs=None, generated=None):
    texts, logprobs = texts or [chr(97 + id_) for id_ in ids], logprobs or [-1.0] * len(ids)
    tokens = tuple(Token(text, logprob, (logprob, -3.0)) for text, logprob in zip(texts, logprobs, strict=True))
    return Reply("id", "".join(texts), "", (), "stop", 9, 0, generated or len(ids), token_ids=tuple(ids), tokens=tokens)


@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5), min_size=2, max_size=5))
def test_the_fork_is_the_earliest_over_every_pair(outputs):
    forks = [
        next(index for index, (x, y) in enumerate(itertools.zip_longest(a, b)) if x != y)
        for a, b in itertools.combinations(outputs, 2)
        if a != b
    ]
    fork = compare.earliest_fork([reply(ids) for ids in outputs])
    assert (fork and fork.index) == min(forks, default=None)


def test_the_same_text_from_other_tokens_is_a_fork():
    fork = compare.earliest_fork([reply([1, 2], ["ab", "c"]), reply([3, 4], ["a", "bc"])])
    assert fork.index == 0


def test_trailing_space_is_a_difference():
    assert compare.distinct([reply([1], ["a"]), reply([1], ["a "])]) == [0, 1]


def test_logprobs_past_the_fork_are_not_drift():
    pair = [reply([0, 1, 2], logprobs=[-1.0, -1.0, -0.1]), reply([0, 3, 2], logprobs=[-1.25, -2.0, -2.9])]
    assert logprobs.drift(pair) == 0.25


def test_a_fork_after_tokens_that_llamacpp_left_out_gets_no_index():
    late = [reply([0, 1, last], ["a", "こ", "x"], generated=4) for last in (2, 3)]
    early = [reply([first, 1], ["a", "こ"], generated=3) for first in (2, 3)]
    assert (compare.earliest_fork(late).index, compare.earliest_fork(late).margins) == (None, (None, None))
    assert (compare.earliest_fork(early).index, compare.earliest_fork(early).margins) == (0, (2.0, 2.0))


# Each token is an id and its logprob, which may be missing.
REPLIES = st.lists(
    st.lists(st.tuples(st.integers(0, 1), st.sampled_from([-1.0, -1.5, None])), min_size=1, max_size=4).map(
        lambda tokens: reply([id_ for id_, _ in tokens], logprobs=[logprob for _, logprob in tokens])
    ),
    min_size=1,
    max_size=5,
)


def up_to_fork(first, second):
    """The pairs of tokens that share their context. Only the last may be two different tokens."""
    for ours, theirs in zip(first.tokens, second.tokens, strict=False):
        yield ours, theirs
        if ours.text != theirs.text:
            return


@pytest.mark.slow
@given(REPLIES, REPLIES)
def test_logprobs_are_compared_as_they_would_be_pair_by_pair(left, right):
    def differing(pairs):
        return sum(any(a.best != b.best for a, b in up_to_fork(*pair)) for pair in pairs)

    def ratios(pairs):
        shared = (each for pair in pairs for each in up_to_fork(*pair) if each[0].text == each[1].text)
        return [b.logprob - a.logprob for a, b in shared if None not in (a.logprob, b.logprob)]

    assert logprobs.differing_pairs(left, right, NEWEST) == differing(itertools.product(left, right))
    assert logprobs.differing_pairs(left, left, NEWEST) == differing(itertools.combinations(left, 2))
    assert logprobs.drift(left) == max(map(abs, ratios(itertools.combinations(left, 2))), default=None)
    found = ratios(pairs := list(zip(left, right, strict=False)))
    size = logprobs.size_of_drift(pairs)
    assert size["logprob_tokens"] == len(found)
    if found:
        expected = [statistics.mean(map(abs, found)), statistics.mean(math.expm1(x) - x for x in found)]
        assert [float(size["mean_gap"]), float(size["k3"])] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("gap", [1e-6, -0.05, 0.1, 3.0, -12.0, -9990.0])
def test_k3_is_right_for_a_gap_of_any_size(gap):
    size = logprobs.size_of_drift([(reply([0], logprobs=[-4.0]), reply([0], logprobs=[gap - 4]))])
    assert float(size["k3"]) == pytest.approx(math.expm1(gap) - gap, rel=1e-5)


def test_two_samples_from_the_same_logprobs_are_no_drift():
    drawn = [reply([id_]).changed(tokens=(Token("ab"[id_], -1.0 - id_, (-1.0, -2.0)),)) for id_ in (0, 1)]
    assert [logprobs.any_differ(drawn, VERSIONS[version]) for version in "12"] == [True, False]
