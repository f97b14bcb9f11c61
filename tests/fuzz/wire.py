"""Replies in each provider's format, whole or streamed, agent programs' requests, and chunked HTTP bodies.

The first byte says how the rest arrived. The seeds are the replies of the golden runs. Changed bytes seldom leave JSON
valid, so some inputs instead name values in the JSON, and what to replace them with.
"""

import copy
import json
from contextlib import suppress

from studyseal.adapters import wire
from studyseal.adapters.wire.history import read_request
from studyseal.adapters.wire.stored import Relayed
from studyseal.harness.evidence.canonical import canonical
from studyseal.harness.verifiers import reading
from studyseal.harness.verifiers.detect.budget import Budget
from studyseal.harness.verifiers.detect.scan import chunked_bodies
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import NEWEST, VERSIONS
from studyseal.testing import replies
from tests import conversations
from tests.support import ROOT, stored_exchanges

ENGINE, PROVIDER, RENDERED, ERROR, CHUNKED, CONTENT = b"e", b"p", b"r", b"4", b"c", b"t"
EDITED, EDIT_BYTES = b"j", 6
# What the relay passed on: any text, a list of events to edit and stream, and a request to edit.
RELAYED, EVENTS, ASKED = b"s", b"v", b"q"
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    2**70,
    10**400,
    0.5,
    float("nan"),
    float("-inf"),
    "",
    "\ud83d",
    "1",
    [],
    [None],
    [[]],
    {},
]
REQUEST = {"messages": [{"role": "user", "content": "Say something."}], "max_tokens": 8}
SENT = {"intent": "answer", "ordinal": 1, "path": "/chat/completions", "started": "", "milliseconds": 0, "request": ""}


def parse(data):
    form, text = data[:1], data[1:].decode(errors="replace")
    if form == CHUNKED:
        chunked_bodies(data[1:], Budget())
        return
    if form in (RELAYED, EVENTS, ASKED):
        _parse_relayed(form, data[1:])
        return
    if form == EDITED:
        form, text = PROVIDER, _edited(data[1 + EDIT_BYTES :], data[1 : 1 + EDIT_BYTES])
    elif form == CONTENT:
        text = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
    exchange = wire.Exchange(
        **SENT,
        status=400 if form == ERROR else 200,
        response=text,
        sdk="litellm" if form in (PROVIDER, RENDERED) else None,
        rendering=text if form == RENDERED else None,
    )
    wire.is_foreign(exchange)
    for rules in VERSIONS.values():
        if isinstance(reply := reading.read(exchange, rules), wire.Reply):
            _use(reply, rules)


def _parse_relayed(form, data):
    """Reads it in every format, whichever it was written in."""
    text = data.decode(errors="replace")
    if form != RELAYED:
        try:
            body = json.loads(_edited(data[EDIT_BYTES:], data[:EDIT_BYTES]))
            text = "".join(f"data: {json.dumps(event)}\n\n" for event in body) if form == EVENTS else ""
        except (ValueError, TypeError, RecursionError):
            return
    for format in conversations.FORMATS:
        if form == ASKED:
            asked = read_request(format, body)
            assert all(isinstance(each, str) for each in (*asked.tools, *asked.texts, *(r.text for r in asked.results)))
            continue
        parsed = wire.read(wire.Exchange(**SENT, status=200, response=text, relayed=Relayed(format=format)))
        if reply := parsed if isinstance(parsed, wire.Reply) else parsed.billed:
            assert len(reply.call_ids) == len(reply.tool_calls)
            _use(reply, NEWEST)


def _edited(text, edits):
    """Each pair of bytes in `edits` chooses one value in the JSON, and perhaps an odd one to take its place."""
    try:
        body = [json.loads(text)]
        for place, odd in zip(edits[::2], edits[1::2], strict=True):
            places = list(_places(body))
            holder, key = places[place % len(places)]
            if odd % 32 < len(ODD_VALUES):
                holder[key] = copy.deepcopy(ODD_VALUES[odd % 32])
        return json.dumps(body[0])
    except (ValueError, RecursionError):
        return ""


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)


def _use(reply, rules):
    """Tokens are built only when they are looked at, and what a record keeps must be well formed."""
    for token in reply.tokens:
        assert isinstance(token.text, str)
        assert token.margin is None or not token.margin < 0
    assert all(isinstance(part, str) for call in reply.tool_calls for part in call)
    canonical([*answer_and_reasoning(reply, rules), reply.model, reply.served_by, reply.unlisted_tokens])
    reading.answer_was_cut(reply, REQUEST, "A", rules)
    reading.prompt_was_cut(reply, REQUEST, 4096, rules)
    reading.has_no_text(reply, rules)


def seeds(folder):
    for run in sorted(ROOT.glob("tests/golden/*-1")):
        for exchange in stored_exchanges(run):
            response = (exchange["response"] or "").encode()
            yield (ERROR if exchange["status"] != 200 else PROVIDER if exchange["sdk"] else ENGINE) + response
            yield EDITED + b"\x1f" * EDIT_BYTES + response
            with suppress(ValueError, LookupError, AttributeError):
                yield CONTENT + json.loads(response)["choices"][0]["message"]["content"].encode()
    for format in conversations.FORMATS:
        events = replies.events(format, conversations.REPLY, {"stream_options": {"include_usage": True}})
        request = conversations.request(format, {"sh": {}}, [("call_a", "sh", "output")])
        yield RELAYED + "".join(conversations.stream(format)).encode()
        yield RELAYED + json.dumps(replies.whole(format, conversations.REPLY, {})).encode()
        yield RELAYED + json.dumps(events).encode()
        yield EVENTS + b"\x1f" * EDIT_BYTES + json.dumps([*events, replies.STREAM_ERRORS[format]]).encode()
        yield ASKED + b"\x1f" * EDIT_BYTES + json.dumps(request).encode()
    logprobs = {"tokens": ["Hi"], "token_logprobs": [-0.5], "top_logprobs": [{"Hi": -0.5, "Ho": -1}]}
    yield RENDERED + json.dumps({"choices": [{"text": "Hi", "logprobs": logprobs, "finish_reason": "stop"}]}).encode()
    head = b"POST / HTTP/1.1\r\nHost: paste.example\r\nTransfer-Encoding: gzip, chunked\r\n\r\n"
    yield CHUNKED + (head + b"5;name=value\r\nhello\r\nA\r\n0123456789\r\n0\r\n\r\n") * 2
