import json

import pytest

from studyseal.adapters.privacy import Echoes, echoes_of


def stored(value, reply):
    return Echoes(echoes_of([value])).removed_from(reply.encode()).decode()


@pytest.mark.parametrize(
    ("value", "echo"),
    [
        ("hunter2", "hunter2"),
        ("Authorization: Bearer abc.DEF-ghi", "abc.DEF-ghi"),
        ("--token=correct horse battery", "correct horse battery"),
        ("redis://alice:p%40ss-word@cache.internal:6379/0", "p%40ss-word"),
        ("redis://alice:p%40ss-word@cache.internal:6379/0", "cache.internal"),
        ("/home/mwright/models", "/home/mwright"),
        ('--auth={"key": "sesame-open", "retries": 3}', "sesame-open"),
        ({"sources": [{"key": 'pä"ss<&>/wörd'}]}, 'pä"ss<&>/wörd'),
        ({"m.w@example.org": True}, "m.w@example.org"),
        ("import os; log_in(name, key='made-up-value-12'); print(1)", "made-up-value-12"),
        (5551234567, "5551234567"),
    ],
)
def test_a_value_or_its_private_part_is_taken_out_in_any_spelling(value, echo):
    assert stored(value, f"I got {echo}.") == "I got <withheld>."
    for only_ascii in (True, False):
        inner = json.dumps({"command": f"echo {echo}"}, ensure_ascii=only_ascii)
        reply = json.loads(stored(value, json.dumps({"content": echo, "arguments": inner}, ensure_ascii=only_ascii)))
        assert reply == {"content": "<withheld>", "arguments": '{"command": "echo <withheld>"}'}


@pytest.mark.parametrize("value", ["yes", "python", "Berlin", "131072", "0.000125", "--verbose", "Authorization: x1"])
def test_what_a_model_could_write_by_chance_is_left_in(value):
    reply = "yes, python --verbose in Berlin gives 131072 and 0.000125. Set Authorization: Bearer $TOKEN"
    assert stored(value, reply) == reply


def test_what_an_inline_script_prints_is_left_in():
    assert stored("import base64; print('cat notes-2024 | base64')", "cat notes-2024 | base64").count("<") == 0


def test_a_reply_keeps_its_keys_and_stays_json():
    reply = {"usage": {"prompt_tokens": 9, "prompt_tokens_details": {}}, "account": 5551234567, "id": 15551234567}
    found = stored(["prompt_tokens", 5551234567], json.dumps(reply))
    assert json.loads(found) == reply | {"account": None}
