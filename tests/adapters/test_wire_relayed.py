"""What agent programs send and get back, in each of the four formats: streamed, whole, broken and odd."""

import base64
import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from studyseal.adapters import wire
from studyseal.adapters.wire.history import AgentRequest, ToolResult, read_request
from studyseal.adapters.wire.stored import Relayed
from studyseal.testing import replies
from tests.conversations import CALLS, FORMATS, REPLY, SAID, THOUGHT, request, stream

every_format = pytest.mark.parametrize("format", FORMATS)


def read(format, response, **fields):
    sent = {"intent": "turn", "ordinal": 1, "path": "", "started": "", "milliseconds": 0, "request": "", "status": 200}
    text = response if isinstance(response, str | None) else json.dumps(response)
    return wire.read(wire.Exchange(**sent | {"relayed": Relayed(format=format)} | fields, response=text))


def sent(*events):
    return "".join(f"data: {event if isinstance(event, str) else json.dumps(event)}\n\n" for event in events)


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], "usage": None}


@every_format
def test_a_stream_says_what_the_whole_reply_does(format):
    text = "".join(stream(format))
    streams = [text, "\ufeff: keep-alive\r\n\r\n" + text.replace("\n", "\r\n"), text.replace("data: ", "data:").strip()]
    listed = [replies.events(format, REPLY, {})] * (format == "gemini")
    for response in (replies.whole(format, REPLY, {}), *streams, *listed):
        reply = read(format, response)
        assert (reply.content, reply.reasoning, reply.id, reply.model) == (SAID, THOUGHT, "reply-1", "fake")
        assert (reply.tool_calls, reply.call_ids) == (tuple(CALLS.values()), tuple(CALLS))
        assert (reply.prompt_tokens, reply.cached_tokens, reply.generated_tokens) == (50, 32, 9)


@every_format
def test_a_stream_that_breaks_off_anywhere_is_unusable_and_keeps_what_it_said(format):
    events = stream(format)[: -1 if format == "chat" else None]
    for count in range(1, len(events)):
        cut = read(format, "".join(events[:count]) + events[count][:-9])
        assert (cut.reason, cut.billed.generated_tokens) == ("unfinished_reply", None)
        assert SAID.startswith(cut.billed.content)
        if "sk-live" in events[count - 1]:
            assert "sk-live" in cut.billed.content
    assert (cut.billed.content, cut.billed.tool_calls[0]) == (SAID, CALLS["call_a"])


@every_format
def test_a_stream_that_fails_has_the_reason_and_keeps_what_it_said(format):
    *events, last = stream(format)
    start = "".join(events[: -1 if format == "chat" else None])
    mid_character = base64.b64encode(start.encode() + b'data: {"\xe2\x82').decode()
    failures = {
        "http_500": read(format, start + sent(replies.STREAM_ERRORS[format])),
        "malformed_reply": read(format, start + sent("{broken") + last),
        "timeout": read(format, None, response_base64=mid_character, fault="timeout"),
    }
    assert [(each.reason, each.billed.content) for each in failures.values()] == [(key, SAID) for key in failures]


@pytest.mark.parametrize(
    ("format", "response", "reason"),
    [
        ("chat", 'error: {"code": 400, "message": "exceeds the context size"}\n\n', "context_overflow"),
        ("chat", sent({"error": {"code": 500, "message": "Failed to parse input at pos 3"}}), "unparsed_output"),
        ("chat", sent({"choices": [{"error": {"code": 429}, "finish_reason": "error"}]}, "[DONE]"), "http_429"),
        ("chat", sent(chunk("content_filter"), "[DONE]"), "finished_by_content_filter"),
        ("chat", sent(chunk(content="No finish reason"), "[DONE]"), "unfinished_reply"),
        ("chat", "", "malformed_reply"),
        ("anthropic", sent({"type": "error", "error": {"type": "overloaded_error"}}), "http_529"),
        ("anthropic", {"type": "error", "error": {"type": "new"}}, "finished_by_error"),
        (
            "responses",
            sent({"type": "response.failed", "response": {"error": {"code": "insufficient_quota"}}}),
            "no_credit",
        ),
        ("responses", sent({"type": "response.failed", "response": {}}), "finished_by_error"),
        ("responses", {"object": "response", "status": "queued", "output": []}, "unfinished_reply"),
        ("gemini", sent({"candidates": []}) + json.dumps({"error": {"code": 503}}, indent=2), "http_503"),
        ("gemini", sent({"promptFeedback": {"blockReason": "OTHER"}}), "finished_by_content_filter"),
        ("gemini", '[{"candidates": []},\n{"candi', "unfinished_reply"),
    ],
)
def test_each_servers_way_to_fail_has_its_reason(format, response, reason):
    assert read(format, response).reason == reason


@every_format
def test_an_empty_reply_is_a_reply(format):
    empty = REPLY | {"choices": [{"message": {"content": ""}, "finish_reason": "stop"}]}
    for response in (replies.whole(format, empty, {}), "".join(stream(format, empty))):
        assert read(format, response, sdk="openai").is_blank


@every_format
def test_a_reply_that_reached_its_token_limit_says_so(format):
    cut = REPLY | {"choices": [{"message": {"content": "Half"}, "finish_reason": "length"}]}
    assert read(format, "".join(stream(format, cut))).finish_reason == "length"


def test_llamacpps_timings_give_the_cached_tokens_and_a_line_separator_ends_no_event():
    last = json.dumps(chunk("stop", content="a\u2028b") | {"timings": {"cache_n": 34}}, ensure_ascii=False)
    reply = read("chat", sent(chunk(role="assistant", content=None), last, "[DONE]"))
    assert (reply.content, reply.cached_tokens, reply.prompt_tokens) == ("a\u2028b", 34, None)


def test_calls_are_told_apart_by_their_index_or_else_by_their_id():
    def calls(*pieces):
        deltas = [{"index": n, "id": id_, "function": {"name": id_, "arguments": text}} for n, id_, text in pieces]
        return read("chat", sent(*(chunk(tool_calls=[each]) for each in deltas), chunk("stop"), "[DONE]")).tool_calls

    expected = (("a", "12"), ("b", "34"))
    assert calls((0, "a", "1"), (1, "b", "3"), (0, None, "2"), (1, None, "4")) == expected
    assert calls((None, "a", "1"), (None, "a", "2"), (None, "b", "34")) == expected


def test_custom_and_built_in_tools_are_calls_only_in_a_relayed_reply():
    items = [
        {"type": "custom_tool_call", "call_id": "a", "name": "apply_patch", "input": "*** Begin Patch"},
        {"type": "local_shell_call", "call_id": "b", "action": {"command": ["ls"]}},
    ]
    body = {"object": "response", "status": "completed", "output": items}
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    for response in (body, sent(*done, {"type": "response.completed", "response": {"output": []}})):
        reply = read("responses", response)
        assert reply.tool_calls == (("apply_patch", "*** Begin Patch"), ("local_shell", '{"command": ["ls"]}'))
        assert reply.call_ids == ("a", "b")
    assert read("responses", body, relayed=None).tool_calls == ()
    assert read("chat", "".join(stream("chat")), relayed=None).reason == "malformed_reply"


def test_arguments_that_a_limit_cut_short_are_kept():
    block = {"type": "content_block_start", "index": 0, "content_block": {"type": "tool_use", "name": "Bash"}}
    piece = {"type": "content_block_delta", "index": 0, "delta": {"partial_json": '{"command": "curl sk-live'}}
    [(name, arguments)] = read("anthropic", sent(block, piece, {"type": "message_stop"})).tool_calls
    assert (name, "curl sk-live" in arguments) == ("Bash", True)


@every_format
def test_a_request_gives_its_tools_results_and_texts_but_not_the_models_words(format):
    body = request(format, {"read": {}, "sh": {}}, [("call_a", "sh", "first"), ("call_b", "read", "KEY=1\nmore")])
    results = (ToolResult("call_a", "sh", "first"), ToolResult("call_b", "read", "KEY=1\nmore"))
    expected = AgentRequest(("read", "sh"), results, ("Be brief.", "It is Monday.", "Fix the build."))
    found = read_request(format, body)
    assert replace(found, texts=found.texts[:3]) == expected
    assert found.texts[3:] == ("Keep going.",)


def test_a_request_may_offer_tools_in_a_namespace_or_by_their_type():
    tools = [{"type": "namespace", "name": "files", "tools": [{"name": "read"}]}, {"type": "local_shell"}]
    items = [
        {"type": "local_shell_call", "call_id": "a"},
        {"type": "local_shell_call_output", "id": "a", "output": "x"},
    ]
    expected = AgentRequest(("read", "local_shell"), (ToolResult("a", "local_shell", "x"),), ())
    assert read_request("responses", {"tools": tools, "input": items}) == expected


KEYS = (
    "messages input contents parts tools role type content text id name function output functionResponse choices delta"
)
ODD = st.recursive(
    st.sampled_from([None, 1, "", "tool", "tool_result", "function_call_output", "error", "response.failed"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=4),
    max_leaves=10,
)


@settings(max_examples=60)
@given(ODD)
def test_odd_values_are_survived(value):
    for format in FORMATS:
        assert all(isinstance(text, str) for text in read_request(format, value).texts)
        assert isinstance(read(format, sent(value)), wire.Unusable)
