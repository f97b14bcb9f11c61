"""The quick ways of writing and reading a receipt's line give what pydantic's own do."""

import math

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from studyseal.adapters.wire import Exchange
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.receipts import Line, Part, next_line


def part(text, observed, **more):
    exchange = Exchange(intent=text, ordinal=1, path="", started="", milliseconds=0, request="", response=text, **more)
    chain = {"run_id": "a", "plan_sha256": "", "previous_sha256": "", "written": ""}
    return Part(**chain, episode_id="e", attempt=1, boots=("b",), exchanges=(exchange,), observed=observed)


@settings(max_examples=40, deadline=None)
@given(st.text(), st.floats() | st.integers() | st.tuples(st.text()), st.booleans())
@example("".join(map(chr, range(256))) + "\u2028\U0001f600", [1e16, 1e-7, math.nan, 2**70], False)
def test_a_new_line_gives_the_receipt_that_its_bytes_hold(text, value, failed):
    written = part(text, {"value": value}, unsealed={"response": "private"} if failed else None)
    line = next_line(None, 0, written)
    assert line.stored == written.model_dump_json().encode() + b"\n"
    assert line.receipt() == Line("a", 1, line.stored).receipt() == Part.model_validate_json(line.stored)


def test_a_line_that_repeats_a_key_can_be_read_and_is_refused():
    line = Line("a", 1, next_line(None, 0, part("", {"a": 1})).stored.replace(b'{"a":1', rb'{"a":1,"\u0061":2'))
    assert line.receipt().observed == {"a": 2}
    with pytest.raises(EvidenceError, match="`a` is given twice"):
        line.refuse_repeated_keys()
