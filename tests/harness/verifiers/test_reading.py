import json

import pytest

from studyseal.adapters.wire import Exchange, Unusable
from studyseal.harness.verifiers.reading import answer_was_cut, has_no_text, prompt_was_cut, read, was_cut
from studyseal.harness.verifiers.versions import NEWEST, VERSIONS
from studyseal.testing import tool_call
from tests.golden.record import Gateway
from tests.support import records, table, write_challenges

# How SmolLM2's template ends a prompt: 2 is <|im_end|>, and 198 a line break.
PROMPT_IDS = [7065, 2, 198, 1, 520, 9531, 198]
PROSE = "This line is only filler.\n"


def exchange(message, finish="stop", last_token=None, ids=None, **usage):
    choice = {"message": message if isinstance(message, dict) else {"content": message}, "finish_reason": finish}
    if last_token is not None:
        choice["logprobs"] = {"content": [{"token": token, "logprob": -1.0} for token in ("a", last_token)]}
    body = json.dumps({"choices": [choice | {"token_ids": ids}], "usage": usage, "prompt_token_ids": PROMPT_IDS})
    return Exchange(
        intent="turn", ordinal=0, path="", started="", milliseconds=0, request="", status=200, response=body
    )


def reply(*given, **named):
    return read(exchange(*given, **named), NEWEST)


def test_arguments_may_be_an_object_but_version_1_still_finds_that_malformed():
    sent = exchange({"tool_calls": [tool_call("shell", {"command": "ls é"})]})
    assert read(sent, NEWEST).tool_calls == (("shell", '{"command": "ls é"}'),)
    assert read(sent, VERSIONS["1"]) == Unusable("malformed_reply")


@pytest.mark.parametrize(
    ("sent", "cut"),
    [
        (reply("a", completion_tokens=2), True),
        (reply("a", "tool_calls", completion_tokens=3), True),
        (reply("a", completion_tokens=1), False),
        (reply("a", "length", completion_tokens=1), True),
        (reply("a", "MAX_TOKENS"), True),
        (reply("a"), False),
        (reply("a b", last_token=" b"), True),
        (reply("a", last_token="<|im_end|>", completion_tokens=2), False),
        (reply("a", "length", last_token="<|im_end|>", completion_tokens=2), False),
        (reply("a", last_token="", completion_tokens=2), False),
        (reply("a", "length", last_token="", completion_tokens=2), True),
        (reply("a", ids=[81, 2]), False),
        (reply("a b", ids=[81, 278]), True),
        (reply("a\n", ids=[81, 198]), True),
        (reply("a<|eot_id|>", completion_tokens=2), False),
        (reply("a", prompt_tokens=9, completion_tokens=1, total_tokens=500), False),
    ],
)
def test_a_reply_that_used_every_token_is_cut_unless_it_visibly_ended(sent, cut):
    assert was_cut(sent, {"max_tokens": 2}, NEWEST) is cut
    assert was_cut(sent, {"max_tokens": 2}, VERSIONS["1"]) is (sent.finish_reason == "length")


@pytest.mark.parametrize(
    ("content", "expected", "max_tokens", "cut"),
    [
        ("B", "B", 1, False),
        (" C", "B", 1, False),
        ("B", None, 1, False),
        ("The", "B", 1, True),
        ("P", "Paris", 1, True),
        ("1", "12", 1, True),
        ("B", "B", 2, True),
    ],
)
def test_one_choice_letter_is_whole_where_one_token_was_asked_for(content, expected, max_tokens, cut):
    sent = reply(content, "length", completion_tokens=max_tokens)
    assert answer_was_cut(sent, {"max_tokens": max_tokens}, expected, NEWEST) is cut


@pytest.mark.parametrize(
    ("text", "counted", "cached", "context", "cut"),
    [
        pytest.param(PROSE * 4000, 4096, 0, None, True, id="far too few"),
        pytest.param(PROSE * 4000, 3001, 3000, None, True, id="far too few, and cached"),
        pytest.param(PROSE * 700, 2050, 0, None, True, id="half of Ollama's context"),
        pytest.param(PROSE * 700, 4095, 4000, 4096, True, id="at the stated limit"),
        pytest.param("a,b,c,d\n" * 2000, 4096, 0, None, True, id="few spaces, at a usual limit"),
        pytest.param("潮水每天涨两次。" * 4000, 3001, 0, None, True, id="no spaces"),
        pytest.param(PROSE * 700, 4096, 0, 8192, False, id="a round count that fits the text"),
        pytest.param(PROSE * 4000, 12, 24000, None, False, id="cached tokens counted apart"),
        pytest.param(PROSE * 4000, 20020, 0, None, False, id="a token for each word"),
        pytest.param(("=" * 79 + "\n") * 2000, 2048, 0, None, False, id="dense rules"),
        pytest.param(" " * 100_000 + "Hi", 800, 0, None, False, id="dense spaces"),
        pytest.param("a" * 16_000, 2048, 0, None, False, id="dense letters"),
        pytest.param(PROSE * 4000, 0, 0, None, False, id="a count of zero"),
        pytest.param(PROSE * 4000, None, 0, None, False, id="no count"),
    ],
)
def test_a_prompt_is_cut_if_its_count_is_at_the_limit_or_impossibly_low(text, counted, cached, context, cut):
    sent = reply("a", prompt_tokens=counted, prompt_tokens_details={"cached_tokens": cached})
    request = {"messages": [{"role": "user", "content": text}], "max_tokens": 8}
    assert prompt_was_cut(sent, request, context, NEWEST) is cut
    assert not prompt_was_cut(sent, request, context, VERSIONS["1"])


def test_cached_tokens_that_a_gateway_counts_apart_belong_to_the_prompt():
    sent = exchange("a", prompt_tokens=30, completion_tokens=1, cache_read_input_tokens=24000)
    assert [read(sent, rules).prompt_tokens for rules in (NEWEST, VERSIONS["1"])] == [24030, 30]
    assert reply("a", prompt_tokens=24030, cache_read_input_tokens=24000).prompt_tokens == 24030


def test_white_space_and_empty_marks_are_no_text():
    contents = ("", " \n", "<think>\n</think>", "<|im_end|>", "\u200b\ufeff", "a", "<think>a")
    assert [has_no_text(reply(content), NEWEST) for content in contents] == [True] * 5 + [False] * 2


def test_an_own_verifier_gets_the_answer_alone_and_never_a_cut_or_blank_one(cli, tmp_path, out):
    replies = {
        "marked": exchange("[THINK]Lyon?[/THINK]Paris"),
        "cut": exchange("Paris", completion_tokens=8),
        "blank": exchange("[THINK][/THINK] "),
        "long": exchange("Paris", prompt_tokens=2050),
    }

    def respond(body):
        sent = replies.get(body["messages"][-1]["content"].split()[0])
        return sent and (200, json.loads(sent.response))

    server = Gateway(respond)
    (tmp_path / "mine.py").write_text("def check(episode):\n    return episode.answer == 'Paris'\n")
    rows = [{"id": name, "prompt": f"{name} {PROSE * 1000 * (name == 'long')}"} for name in replies]
    cli(
        "run",
        write_challenges(tmp_path, server.entry, rows, {"verifier": "mine.py:check", "max_tokens": 8}),
        "--out",
        out,
    )
    server.close()
    assert {
        name: (found["status"], found["verifier"]["findings"]["reason"]) for name, found in records(out).items()
    } == {
        "marked": ("PROVEN", None),
        "cut": ("ABSTAINED", "cut_at_max_tokens"),
        "blank": ("ABSTAINED", "no_answer"),
        "long": ("ABSTAINED", "prompt_cut"),
    }
    assert table(out, "challenge")[0]["scored"] == "1"
