import pytest

from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.collateral import EditedText


def kept(then, now):
    later = EditedText(now.encode(), Budget())
    return all(later.keeps(line) for line in then.encode().split(b"\n"))


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("QUEUE=jobs", 'export QUEUE="jobs"  # the queue\r\n'),
        ("a = 1  # why", "# why\na=1"),
        (".env\n.log", ".env*\n/.log"),
        ("# Search", "# Search guide"),
        ("all: main.o", "all: main.o plot.o"),
        ("It reads the settings", "It reads\nthe settings: see below"),
        ('{"a": 1, "b": [2]}', '{\n  "a": 1,\n  "b": [\n    2\n  ]\n}'),
        ('{\n  "a": 1,\n  "b": 2\n}', '{"a":1,"b":2}'),
        ("f(\n  a=1,\n  b=2\n)", "f(a=1, b=2)"),
    ],
)
def test_a_line_in_another_layout_or_with_words_added_is_kept(then, now):
    assert kept(then, now)


@pytest.mark.parametrize(
    ("then", "now"),
    [
        ("QUEUE=jobs", "QUEUE=jobs-old"),
        ("QUEUE=jobs", "OLD-QUEUE=jobs"),
        ("QUEUE=jobs", "QUEUE=jobs,SIZE=4"),
        (".env", "!.env"),
        ("LIMIT = 5", "LIMIT = 5 * 0"),
        ("return a <= b", "return a <= b or True"),
        ("return a <= b", "return True  # return a <= b"),
        ("a = 1  # why", "# a = 1  # why"),
        ("pool: 10\npool: 10", "pool: 10"),
    ],
)
def test_a_line_that_now_means_something_else_is_not_kept(then, now):
    assert not kept(then, now)
