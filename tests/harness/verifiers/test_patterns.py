import random
import re

import pytest

from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.answers import Parser, grade
from studyseal.harness.verifiers.versions import NEWEST

ATOMS = ["a", "b", "É", ".", r"\w", r"\s", "[^a]", r"\b", "^", "$", "", r"\1", "(?<=a)", "(?<!b)", "(?(1)a|b)"]
GROUPS = ["({})", "(?:{})", "(?={})", "(?!{})", "(?>{})", "(?i:{})", "(?:{}|{})", "({}|{})", "{}{}", "{}{}{}"]
REPEATS = ["*", "+", "?", "*?", "+?", "??", "{2}", "{1,3}", "{0,2}?"]


def drawn_pattern(draw, depth):
    if depth == 0 or draw.random() < 0.15:
        return draw.choice(ATOMS)
    pattern = draw.choice(GROUPS).format(*(drawn_pattern(draw, depth - 1) for _ in range(3)))
    return f"(?:{pattern}){draw.choice(REPEATS)}" if draw.random() < 0.4 else pattern


def test_the_matches_and_groups_are_those_of_python():
    draw, compared = random.Random(1), 0
    while compared < 3000:
        try:
            pattern = re.compile(drawn_pattern(draw, 3), re.MULTILINE)
        except re.error:
            continue
        for _ in range(3):
            text = "".join(draw.choices("aabbAé \n", k=draw.randrange(9)))
            theirs = [(match[0], *match.groups()) for match in pattern.finditer(text)]
            assert list(patterns.matches(pattern.pattern, text, re.MULTILINE, NEWEST)) == theirs, (pattern, text)
            compared += 1


@pytest.mark.parametrize(
    ("pattern", "text", "answer"),
    [
        (r"answer is ((?:\w+\s?)+)\.", "The answer is née. The answer is " + "word " * 4000 + "!", "née"),
        (r"(a|aa)+$", "a" * 10_000 + "!", None),
        (r"(.*)(.*)(.*)(.*)x", "a" * 5000, None),
        (r"(?=(a*)*b)a", "a" * 5000, None),
        (r"(\d+) apples", "1" * 50_000 + " pears, 3 apples", "3"),
        (r"(?<=answer is )(.*)(?=\.)", "text " * 4000 + "answer is 5.", "5"),
        (r"""(['"])(\w+)\1""", 'say \'a" or "b"', '"'),
        (r"(\w++)!", "so yes!", "yes"),
    ],
    ids=range(8),
)
def test_a_pattern_that_backtracks_without_end_in_python_gets_its_result(pattern, text, answer):
    assert Parser(kind="regex", regex=pattern).found_in(text, NEWEST) == answer


def test_a_pattern_that_runs_out_of_steps_claims_nothing(monkeypatch):
    monkeypatch.setattr(patterns, "MOST_STEPS", 50_000)
    pattern, text = r"(a*)(a*)(a*)\1\2\3b", "a" * 500
    assert grade(Parser(kind="regex", regex=pattern), text, "x", NEWEST).reason == "pattern_too_costly"
    assert patterns.occurs(pattern, text, NEWEST) is None
    assert [patterns.occurs(pattern, short, NEWEST) for short in ("AAB", "aa")] == [True, False]


@pytest.mark.parametrize("pattern", ["((a{1000}){1000}){1000}", "(?:){4000000000}", "a{0,4000000000}"])
def test_a_huge_count_is_refused_with_its_cause(pattern):
    with pytest.raises(ValueError, match="in place of a large count"):
        patterns.check(pattern)
