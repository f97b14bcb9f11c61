import itertools

from hypothesis import given
from hypothesis import strategies as st

from studyseal.adapters.wire import Reply, Token
from studyseal.harness.verifiers.determinism import compare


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
    assert compare.drift(pair) == 0.25


def test_a_fork_after_tokens_that_llamacpp_left_out_gets_no_index():
    late = [reply([0, 1, last], ["a", "こ", "x"], generated=4) for last in (2, 3)]
    early = [reply([first, 1], ["a", "こ"], generated=3) for first in (2, 3)]
    assert (compare.earliest_fork(late).index, compare.earliest_fork(late).margins) == (None, (None, None))
    assert (compare.earliest_fork(early).index, compare.earliest_fork(early).margins) == (0, (2.0, 2.0))
