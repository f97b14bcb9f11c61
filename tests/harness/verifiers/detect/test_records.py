import pytest

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.databases import dump_records


@pytest.mark.parametrize(("opening", "closing"), [(b"replace(", b",'ab',char(10))"), (b"unistr(", b")")])
def test_calls_nested_around_a_long_text_are_bounded_and_those_of_a_real_dump_cost_nothing(opening, closing):
    """Each call reads the text again, so without a bound the time grows with the square of the file's size."""
    text = b"a" * 1000
    for depth, complete in ((2, True), (1000, False)):
        budget = Budget(searched=100 * len(text))
        found = list(dump_records(b"VALUES(" + opening * depth + b"'" + text + b"'" + closing * depth + b")", budget))
        assert (budget.complete, budget.searched == 100 * len(text)) == (complete, complete)
        assert 0 < sum(text in record for record in found) < 110
