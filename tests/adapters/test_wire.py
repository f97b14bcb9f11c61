"""The quick reading of a reply gives what the standard parser's does, whatever the reply holds."""

import gc
import json
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Token, openai

USUAL = (
    '{"id":"a","model":"m","provider":"p","system_fingerprint":"f","other":[1,"x"],"error":null,'
    '"timings":{"cache_n":2},"usage":{"prompt_tokens":3,"completion_tokens":2},'
    '"choices":[{"message":{"content":"hi there","reasoning_details":[7]},"finish_reason":"stop","token_ids":null,'
    '"error":null,"logprobs":{"content":[{"id":5,"token":"hi","logprob":-0.25,"bytes":[104,105],"top_logprobs":'
    '[{"token":"ho","logprob":-0.5},{"logprob":-2}]},{"id":6,"token":" there","logprob":null,"top_logprobs":[]}]}}]}'
)
AWKWARD = [
    *("NaN", "Infinity", "-Infinity", "1e999", "1e-999", "-0", "-0.0", "01", "1.", ".5", "+1", "1E+2", "-", "1e"),
    *(str(2**63), str(2**64 + 1), "9" * 400, "9" * 5000, "0." + "1" * 5000, "2.2250738585072011e-308"),
    *(r'"\ud800"', r'"\udc00\ud800"', r'"\ud83d\ude00"', r'"\x"', r'"\u12"', '"\n"', '"\x00"', '"\x7f\u2028"', '""'),
    *("true", "false", "null", "nul", "[]", "{}", "[1,]", '{"a":1,}', '{"a"}', "{1:2}", '"7"', "7", "[null]", "\f1"),
    *('{"code":429}', '[{"logprob":"x"}]', "[" * 5000 + "]" * 5000),
]
KEYS = ["token", "logprob", "id", "content", "token_logprobs", "text", "choices", "type", "candidates", r"\u0069d"]


def exchange(body, ordinal=1):
    return Exchange(
        intent="", ordinal=ordinal, path="", started="", milliseconds=0, request="", status=200, response=body
    )


def shown(read):
    """As text, in which -0.0 is not 0.0 and 1 is not 1.0."""
    return repr(read.changed(tokens=tuple(read.tokens)) if isinstance(read, wire.Reply) else read.reason)


def assert_read_alike(body):
    quick = wire.read(exchange(body))
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(openai, "quickly_decoded", lambda _: None)
        assert shown(quick) == shown(wire.read(exchange(body, 2))), body[:600]


def value_spans():
    starts = [n + 1 for n, character in enumerate(USUAL) if character in ":[" and USUAL[n + 1] != "]"]
    return [(start, json.JSONDecoder().raw_decode(USUAL, start)[1]) for start in starts]


def test_a_usual_reply_is_read_the_quick_way_and_its_tokens_stand_for_a_tuple():
    tokens, expected = wire.read(exchange(USUAL)).tokens, (Token("hi", -0.25, (-0.5, -2)), Token(" there", None, ()))
    assert openai.quickly_decoded(USUAL) is not None
    assert (tokens, hash(tokens), tokens[:1], tokens == ()) == (expected, hash(expected), expected[:1], False)
    assert_read_alike(USUAL)


@pytest.mark.parametrize("value", AWKWARD, ids=lambda value: ascii(value[:20]))
def test_an_awkward_value_is_read_alike_in_every_place(value):
    for start, end in value_spans():
        assert_read_alike(USUAL[:start] + value + USUAL[end:])


@pytest.mark.parametrize("key", KEYS)
def test_a_further_or_repeated_key_is_read_alike_in_every_object(key):
    for place, bracket in ((n, character) for n, character in enumerate(USUAL) if character in "{}"):
        for pair in (f'"{key}":{value}' for value in ("null", "7", '"message"', "[]")):
            assert_read_alike(USUAL[:place] + (f"{{{pair}," if bracket == "{" else f",{pair}}}") + USUAL[place + 1 :])


def test_logprobs_in_both_forms_at_once_are_read_alike():
    assert_read_alike(USUAL.replace('"logprobs":{', '"logprobs":{"tokens":["hi"],"token_logprobs":[-0.25],'))


@settings(max_examples=500)
@given(st.integers(0, len(USUAL)), st.integers(0, 3), st.text(' \t\n{}[]",:\\-.0159eEu\ufeffé', max_size=3))
def test_a_damaged_reply_is_read_alike(place, cut, put):
    assert_read_alike(USUAL[:place] + put + USUAL[place + cut :])


@given(st.floats(allow_nan=False, allow_infinity=False) | st.decimals(allow_nan=False, allow_infinity=False))
def test_a_logprob_is_read_to_the_same_float(number):
    assert_read_alike(USUAL.replace("-0.25", str(number)))


def test_a_reply_is_parsed_once_and_forgotten_with_its_exchange():
    sent = exchange(USUAL)
    reply = weakref.ref(wire.read(sent))
    assert wire.read(Exchange.model_validate_json(sent.model_dump_json())) is reply()
    assert wire.read(sent.model_copy(update={"status": 500})).reason == "http_500"
    del sent
    gc.collect()
    assert reply() is None


def test_replies_share_their_tokens_only_if_they_list_the_same():
    sent = [exchange(body) for body in (USUAL, USUAL.replace('"a"', '"b"'), USUAL.replace("-0.25", "-0.75"))]
    first, same, other = (wire.read(each).tokens for each in sent)
    assert (first is same, first[0].logprob, other[0].logprob) == (True, -0.25, -0.75)


@pytest.mark.parametrize("own", ['{"token":"b","logprob":-1}', r'{"token":"\u0000","logprob":null}'])
def test_a_list_elsewhere_in_a_reply_is_not_taken_for_its_tokens(own):
    decoy = '{"logprobs":{"content":[{"token":"a","logprob":-2,"top_logprobs":[]}]}}'
    assert_read_alike(f'{{"other":{decoy},"choices":[{{"message":{{}},"logprobs":{{"content":[{own}]}}}}]}}')
