"""A JSON file is read through a window, whose size shows neither in its rows nor in its errors."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studyseal.harness.errors import InputError
from studyseal.harness.study import rows

ROWS = [{"id": n, "prompt": "a ] \n b", "more": [1.50, {"x": None}]} for n in range(3)]
TEXTS = [json.dumps(ROWS, indent=1), "\n\n".join(map(json.dumps, ROWS)), json.dumps({"data": ROWS}, indent=1)]


def read(path, window):
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(rows, "WINDOW", window)
        try:
            return list(rows.read_rows(path.name, path.parent, {"prompt"}, None))
        except InputError as error:
            return str(error)


@settings(max_examples=400)
@given(st.sampled_from(TEXTS), st.integers(0, 400), st.integers(0, 400) | st.just(0), st.text('\n{}[]",:1', max_size=2))
def test_a_small_window_gives_what_the_whole_file_does(tmp_path_factory, text, place, cut, put):
    path = tmp_path_factory.getbasetemp() / "window.json"
    path.write_text(text[:place] + put + text[place + cut :])
    assert read(path, 1) == read(path, 40) == read(path, 10**6)


@pytest.mark.parametrize(
    ("last", "problem"),
    [(b'{"prompt":\n "a" 1}', "delimiter at line 5002, column 6"), (b'{"prompt": "\xff"}', "this is not UTF-8")],
)
def test_a_late_problem_is_named_by_its_line(tmp_path, last, problem):
    (tmp_path / "rows.jsonl").write_bytes(b'{"prompt": "a"}\n' * 5000 + last)
    message = read(tmp_path / "rows.jsonl", 100)
    assert ("rows.jsonl line 5001: " in message, problem in message) == (True, True)
