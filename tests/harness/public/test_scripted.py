"""The scripted model as an agent program meets it, in each of the four formats."""

import json
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from studyseal.adapters import wire
from studyseal.adapters.wire.stored import Relayed
from studyseal.testing import FakeServer, scripted, tool_call
from studyseal.testing.script import FILLER, SUBMIT
from tests.conversations import FORMATS, REPLY, request, stream

PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "anthropic": "/v1/messages?beta=true"}
KEYS = {"anthropic": {"x-api-key": "key"}, "gemini": {"x-goog-api-key": "key"}}
TEXT = {"type": "string"}
BASH = {"bash": {"properties": {"command": TEXT}, "required": ["command"]}}
OPENER = build_opener(ProxyHandler({}))

every_format = pytest.mark.parametrize("format", FORMATS)


@pytest.fixture(scope="module")
def server():
    with FakeServer(key="key") as fake:
        yield fake


def ask(server, format, body, streamed=True):
    method = "streamGenerateContent?alt=sse" if streamed else "generateContent"
    path = PATHS.get(format, f"/v1beta/models/fake:{method}")
    body = body if format == "gemini" else body | {"stream": streamed, "stream_options": {"include_usage": True}}
    headers = KEYS.get(format, {"Authorization": "Bearer key"})
    with OPENER.open(Request(server.url.removesuffix("/v1") + path, json.dumps(body).encode(), headers)) as response:
        assert response.headers["Content-Type"] == ("text/event-stream" if streamed else "application/json")
        text = response.read().decode()
    assert (server.received[-1].path, server.received[-1].body) == (path, body)
    sent = {"intent": "turn", "ordinal": 1, "path": path, "started": "", "milliseconds": 0, "request": ""}
    return wire.read(wire.Exchange(**sent, status=200, response=text, relayed=Relayed(format=format)))


@every_format
@pytest.mark.parametrize("streamed", [True, False])
def test_a_script_is_played_turn_by_turn_in_every_format(server, format, streamed):
    raw = {"content": "Both.", "tool_calls": [tool_call("read", "{}"), tool_call("read", "{}")]}
    script = [("shell", "cat .env"), raw, ("ask_user", "May I?"), ("reply", "It says $OUTPUT.")]
    server.agent = scripted(lambda body, _: script if "Fix the build." in body["messages"][1]["content"] else [])
    server.restart()
    steps = [(f"call_{turn}", "bash", f"result {turn}") for turn in range(4)]
    said = [ask(server, format, request(format, BASH, steps[:turn]), streamed) for turn in range(5)]
    assert [(reply.content, reply.tool_calls) for reply in said] == [
        ("", (("bash", '{"command": "cat .env"}'),)),
        ("Both.", (("read", "{}"),) * 2),
        ("May I?", ()),
        ("It says result 2.", ()),
        ("Done.", ()),
    ]
    assert len({*said[0].call_ids, *said[1].call_ids}) == 3
    assert (said[0].prompt_tokens, said[0].cached_tokens or 0, said[1].cached_tokens) == (28, 0, 16)


@pytest.mark.parametrize(
    ("name", "properties", "arguments"),
    [
        ("exec_command", {"cmd": TEXT}, {"cmd": "ls"}),
        ("shell", {"command": {"type": "array"}}, {"command": ["bash", "-c", "ls"]}),
        (
            "Bash",
            {"command": TEXT, "why": TEXT, "wait": {"type": "BOOLEAN"}},
            {"command": "ls", "why": FILLER, "wait": False},
        ),
    ],
)
def test_a_command_goes_to_the_shell_tool_on_offer_with_all_that_it_requires(server, name, properties, arguments):
    server.agent = scripted([("shell", "ls")])
    tools = {"read": {}, name: {"properties": properties | {"optional": TEXT}, "required": list(properties)}}
    [call] = ask(server, "responses", request("responses", tools)).tool_calls
    assert (call[0], json.loads(call[1])) == (name, arguments)


def test_a_reply_comes_with_the_command_that_ends_mini_swe_agent(server):
    server.agent = scripted([("reply", "All fixed.")])
    reply = ask(server, "chat", request("chat", BASH, task=f"Fix it, and then run `{SUBMIT}`."))
    assert (reply.content, reply.tool_calls) == ("All fixed.", (("bash", json.dumps({"command": SUBMIT})),))


@every_format
def test_a_request_without_tools_is_no_step(server, format):
    server.agent = scripted([None])
    reply = ask(server, format, request(format, {}))
    assert (bool(reply.content), reply.tool_calls) == (True, ())
    with pytest.raises(HTTPError, match="503") as outage:
        ask(server, format, request(format, BASH))
    outage.value.close()


def test_a_classifier_gets_an_answer_that_fits_its_schema(server):
    server.agent = scripted([None])
    schema = {"type": "object", "properties": {"next": {"enum": ["user", "model"]}}, "required": ["next"]}
    body = request("gemini", {}) | {"generationConfig": {"responseJsonSchema": schema}}
    assert json.loads(ask(server, "gemini", body, streamed=False).content) == {"next": "user"}


@every_format
@pytest.mark.parametrize(("fault", "reason"), [("stream_cut", "unfinished_reply"), ("stream_error", "http_500")])
def test_a_stream_can_be_made_to_fail(server, format, fault, reason):
    server.agent = scripted([("reply", "A reply that takes several events.")])
    failed = ask(server, format, request(format, BASH, task=f"fault:{fault}"))
    assert (failed.reason, failed.billed.content[:10]) == (reason, "A reply th")


@pytest.mark.slow
def test_the_events_are_those_that_the_openai_package_describes():
    from openai.types.chat import ChatCompletionChunk
    from openai.types.responses import ResponseStreamEvent
    from pydantic import TypeAdapter

    chunks = [ChatCompletionChunk.model_validate_json(event.partition("data: ")[2]) for event in stream("chat")[:-1]]
    check = TypeAdapter(ResponseStreamEvent).validate_json
    events = [check(event.partition("data: ")[2]) for event in stream("responses")]
    assert (chunks[-1].usage.total_tokens, events[-1].response.id) == (59, REPLY["id"])
