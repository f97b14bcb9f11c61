"""The relay, between a client that plays the agent program and a loopback server that plays the model."""

import asyncio
import functools
import io
import json
import re
import socket
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import aiohttp
import pytest

from studyseal.adapters import serve, wire
from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.privacy import echoes_of
from studyseal.adapters.wire.stored import relayed_as_planned
from studyseal.adapters.withheld import Withheld
from studyseal.harness.kinds.agent.relay import BODY_BYTES, Relay, Terms
from studyseal.harness.runner.pace import PacedServer, RateLimiter
from studyseal.harness.verifiers.reading import usage_of
from studyseal.testing import FakeServer

REAL_KEY, MADE_UP_KEY, TEAM = "sk-real-0123456789abcdef", "made-up-key", "team-7741-private"
PLANNED = {"messages": [], "max_tokens": 50, "temperature": 0.0, "seed": 3}
HELLO = [{"role": "user", "content": "Hello"}]
# The route and a streamed request in each format.
ASKS = {
    "chat": ("/v1/chat/completions", {"model": "dear", "messages": HELLO, "stream": True}),
    "responses": ("/v1/responses", {"model": "dear", "input": HELLO, "stream": True}),
    "anthropic": ("/v1/messages?beta=true", {"model": "dear", "messages": HELLO, "stream": True, "max_tokens": 9999}),
    "gemini": ("/v1beta/models/dear:streamGenerateContent?alt=sse", {"contents": [{"parts": [{"text": "Hello"}]}]}),
}


def event(finish=None, usage=None, **delta):
    chunk = {"object": "chat.completion.chunk", "choices": [{"delta": delta, "finish_reason": finish}], "usage": usage}
    return f"data: {json.dumps(chunk)}\n\n".encode()


def ending(prompt_tokens=10):
    return event("stop", {"prompt_tokens": prompt_tokens, "completion_tokens": 2}) + b"data: [DONE]\n\n"


CALL = event(tool_calls=[{"index": 0, "id": "a", "function": {"name": "shell", "arguments": "{}"}}])


@dataclass
class ByteServer:
    """A model's server that sends exactly these `pieces`. It waits at each one that is an event."""

    pieces: list
    status: int = 200
    received: list = field(default_factory=list)

    async def answer(self, reader, writer):
        head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
        body = await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
        self.received.append((head, body.decode()))
        writer.write(f"HTTP/1.1 {self.status} X\r\nx-request-id: {REAL_KEY}\r\nconnection: close\r\n\r\n".encode())
        with closing(writer), suppress(asyncio.CancelledError):
            for piece in self.pieces:
                await piece.wait() if isinstance(piece, asyncio.Event) else writer.write(piece)
                await asyncio.sleep(0.001)


class Episode:
    """A relay at work. `happened` lists its turns and kept exchanges in order."""

    def __init__(self, server, terms, session):
        self.kept, self.happened, self.may_keep = [], [], asyncio.Event()
        self.may_keep.set()
        self.relay = Relay(PacedServer(server, RateLimiter(1, print)), terms, self.turn, self.keep)
        self.listener, self.session, self.format = socket.create_server(("127.0.0.1", 0)), session, terms.format
        self.serving = asyncio.create_task(self.relay.serve(self.listener))

    @asynccontextmanager
    async def turn(self):
        self.happened.append("enter")
        yield
        self.happened.append("leave")

    async def keep(self, exchange):
        await self.may_keep.wait()
        self.kept.append(exchange)
        self.happened.append(exchange.intent)

    def request(self, path=None, method="POST", headers=None, data=None, **fields):
        route, body = ASKS[self.format]
        url = f"http://127.0.0.1:{self.listener.getsockname()[1]}{path or route}"
        headers = {"authorization": f"Bearer {MADE_UP_KEY}", **(headers or {})}
        return self.session.request(method, url, headers=headers, data=data or json.dumps(body | fields))

    async def ask(self, *args, **options):
        async with self.request(*args, **options) as response:
            return response.status, await response.text()


@pytest.fixture(autouse=True)
def _real_key(monkeypatch):
    monkeypatch.setenv("MODEL_KEY", REAL_KEY)


@asynccontextmanager
async def episode(upstream, format_="chat", model=None, request=PLANNED, max_steps=5, token_limit=9000, cache=None):
    """`upstream` is a FakeServer or a ByteServer. The model is at a gateway unless `model` has other keys."""
    listening = None if isinstance(upstream, FakeServer) else await asyncio.start_server(upstream.answer, "127.0.0.1")
    url = f"http://127.0.0.1:{listening.sockets[0].getsockname()[1]}/v1" if listening else upstream.url
    keys = {"name": "fake", "timeout": 5, **(model or {"adapter": "openai", "provider": "gateway"})}
    model = Model(folder=Path(), startup_timeout=5, base_url=url, api_key_env="MODEL_KEY", **keys)
    model = ADAPTERS[model.adapter].configured(model)
    assert format_ in ADAPTERS[model.adapter].formats(model)
    opened = serve.hosted(model) if model.provider else serve.attached(model)
    async with opened as serving, aiohttp.ClientSession() as session, asyncio.timeout(20):
        server, hosting = (serving[0], serving[0].hosting()) if model.provider else (serving.server, None)
        running = Episode(server, Terms(format_, MADE_UP_KEY, request, max_steps, token_limit, cache, hosting), session)
        try:
            yield running
        finally:
            running.serving.cancel()
            with suppress(asyncio.CancelledError):
                await running.serving
            running.listener.close()
            if listening:
                listening.close()


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **fixtures):
        asyncio.run(test(*args, **fixtures))

    return run


@pytest.mark.parametrize(
    ("format_", "model", "path"),
    [
        ("chat", None, "/v1/chat/completions"),
        ("responses", None, "/v1/responses"),
        ("anthropic", None, "/v1/messages"),
        ("gemini", None, "/v1beta/models/fake:streamGenerateContent?alt=sse"),
        ("responses", {"adapter": "vllm"}, "/v1/responses"),
        ("anthropic", {"adapter": "llamacpp"}, "/v1/messages"),
        pytest.param(
            "anthropic", {"adapter": "litellm", "name": "anthropic/fake"}, "/v1/messages", marks=pytest.mark.slow
        ),
        pytest.param(
            "gemini",
            {"adapter": "litellm", "name": "gemini/fake"},
            "/v1/models/fake:streamGenerateContent?alt=sse",
            marks=pytest.mark.slow,
        ),
    ],
)
@in_a_loop
async def test_a_request_reaches_the_studys_model_with_the_real_key_and_is_stored_as_it_crossed(format_, model, path):
    dialect = "llamacpp" if model == {"adapter": "llamacpp"} else "vllm"
    with FakeServer(dialect, key=REAL_KEY, answer="Good day") as upstream:
        async with episode(upstream, format_, model) as running:
            status, text = await running.ask(headers={"host": "elsewhere.test", "x-note": "from the agent"})
    (exchange,), (received,) = running.kept, upstream.received
    assert (status, text) == (200, exchange.response)
    assert (received.path, received.body) == (path, json.loads(exchange.request))
    assert not re.search(f"dear|elsewhere|from the agent|{MADE_UP_KEY}", str(received))
    assert wire.read(exchange).content == "Good day"
    assert (usage := usage_of([exchange])).input_tokens > 0
    assert usage.output_tokens > 0
    assert not usage.unmetered
    assert relayed_as_planned(exchange, PLANNED)
    assert not relayed_as_planned(exchange, PLANNED | {"temperature": 0.5})
    assert not relayed_as_planned(exchange, PLANNED | {"max_tokens": 51})


@in_a_loop
async def test_nothing_but_a_sound_request_to_the_model_route_with_the_key_is_forwarded():
    upstream = ByteServer([ending()])
    async with episode(upstream, "anthropic") as running:
        for expected, options in [
            (404, {"path": "/v1/messages/count_tokens"}),
            (404, {"path": "/v1/models", "method": "GET"}),
            (404, {"path": "/v1/chat/completions"}),
            (404, {"path": "/v1/messages/batches"}),
            (404, {"method": "PUT"}),
            (404, {"headers": {"authorization": "Bearer another"}}),
            (415, {"headers": {"content-encoding": "zstd"}}),
            (413, {"data": io.BytesIO(b" " * (BODY_BYTES + 1))}),
            *((400, {"data": data}) for data in ("{", "[]", '{"a": NaN}', '{"a":' * 99 + "1" + "}" * 99, b"\xff")),
        ]:
            status, text = await running.ask(**options)
            assert (status, json.loads(text)["type"]) == (expected, "error"), options
        assert not running.serving.done()
    assert upstream.received == running.happened == []


@pytest.mark.parametrize("size", [7, 10_000], ids=["split across chunks", "in one chunk"])
@in_a_loop
async def test_the_real_key_and_a_withheld_value_reach_neither_the_program_nor_the_receipt(size):
    spelt = [event(content=piece) for piece in ("It is ", *REAL_KEY, " of te", "am-77", "41-private.", " sk")]
    stream = b"".join([f": {REAL_KEY}\n\n".encode(), *spelt, event(content=f"y {TEAM} {REAL_KEY}"), ending()])
    upstream = ByteServer([stream[start : start + size] for start in range(0, len(stream), size)])
    withheld, mark = Withheld({"extra_body.user": TEAM}, echoes=echoes_of([TEAM])), "<withheld extra_body.user>"
    model = {"adapter": "openai", "withheld": withheld}
    async with (
        episode(upstream, model=model, request=PLANNED | {"user": mark}) as running,
        running.request(tool_choice=mark) as response,
    ):
        text, headers = await response.text(), str(response.headers)
    (exchange,), sent = running.kept, json.loads(upstream.received[0][1])
    assert (sent["user"], sent["tool_choice"]) == (TEAM, mark)
    assert text == exchange.response
    assert wire.read(exchange).content == "It is <withheld> of <withheld>. sky <withheld> <api key>"
    assert not re.search(f"{REAL_KEY}|{TEAM}", text + headers + exchange.model_dump_json())
    assert {"api_key", "withheld_echo", "withheld_values"} <= set(exchange.redactions)


@in_a_loop
async def test_a_responses_stream_does_not_repeat_a_withheld_setting_that_is_a_plain_word():
    reply = {"object": "response", "id": "r", "status": "completed", "output": [], "user": "maria"}
    upstream = ByteServer([f"data: {json.dumps({'type': 'response.completed', 'response': reply})}\n\n".encode()])
    model = {"adapter": "openai", "provider": "gateway", "withheld": Withheld({"extra_body.user": "maria"})}
    async with episode(upstream, "responses", model, PLANNED | {"user": "<withheld extra_body.user>"}) as running:
        status, text = await running.ask()
    assert status == 200
    assert "response.completed" in text
    assert "maria" not in text + running.kept[0].model_dump_json()


PRIVATE = f"for account Acme with {REAL_KEY}"


@pytest.mark.parametrize(
    ("status", "pieces", "outcome", "reason"),
    [
        (401, [f'{{"error": "Refused {PRIVATE}"}}'.encode()], "route_error", "key_refused"),
        (400, [f'{{"error": "context length passed {PRIVATE}"}}'.encode()], "token_limit", "context_overflow"),
        (200, [event(content="Hi"), CALL], "route_error", "unfinished_reply"),
        (
            200,
            [CALL, f'data: {{"error": {{"code": 503, "message": "{PRIVATE}"}}}}\n\n'.encode()],
            "route_error",
            "http_503",
        ),
        (
            200,
            [event(), f'{{\n "error": {{\n "code": 429, "message": "{PRIVATE}"}}\n}}\n'.encode()],
            "route_error",
            "http_429",
        ),
    ],
)
@in_a_loop
async def test_a_failure_ends_the_episode_and_the_program_gets_neither_its_words_nor_a_call(
    status, pieces, outcome, reason
):
    upstream = ByteServer(pieces, status)
    async with episode(upstream) as running:
        _, text = await running.ask()
        assert await running.serving == outcome
        assert running.listener.fileno() >= 0
    (failed,) = running.relay.failed
    assert wire.read(failed).reason == reason
    assert '"error"' in text
    assert "shell" not in text
    assert not re.search(f"Acme|{REAL_KEY}", text + failed.model_dump_json())
    assert running.kept == []
    assert len(upstream.received) == 1


@in_a_loop
async def test_a_stream_that_stalls_is_stored_as_far_as_the_program_could_read_it():
    async with episode(
        ByteServer([event(content="Hi"), asyncio.Event()]), model={"adapter": "openai", "timeout": 0.3}
    ) as running:
        await running.ask()
        assert await running.serving == "route_error"
    (failed,) = running.relay.failed
    assert (failed.fault, failed.response) == ("timeout", event(content="Hi").decode())
    assert usage_of([failed]).unmetered == 1


@in_a_loop
async def test_output_that_the_engine_cannot_parse_is_a_step_and_the_episode_goes_on():
    async with episode(ByteServer([b'{"error": "Failed to parse input at pos 3"}'], 500)) as running:
        assert [(await running.ask())[0] for _ in range(2)] == [500, 500]
        assert len(running.kept) == 2
        assert not running.relay.failed
        assert not running.serving.done()


@in_a_loop
async def test_text_streams_at_once_but_a_tool_call_waits_until_the_exchange_is_kept():
    go_on = asyncio.Event()
    async with episode(ByteServer([event(content="Hi"), go_on, CALL, ending()])) as running:
        running.may_keep.clear()
        async with running.request() as response:
            assert await response.content.readuntil(b"\n\n") == event(content="Hi")
            go_on.set()
            rest = asyncio.create_task(response.content.readany())
            assert not (await asyncio.wait([rest], timeout=0.2))[0]
            running.may_keep.set()
            assert await rest + await response.read() == CALL + ending()


@pytest.mark.parametrize("cancelled", [False, True])
@in_a_loop
async def test_an_exchange_is_kept_though_the_program_hangs_up_or_the_relay_is_cancelled(cancelled):
    go_on = asyncio.Event()
    async with episode(ByteServer([event(content="Hi"), go_on, event(content=" there"), ending()])) as running:
        async with running.request() as response:
            await response.content.readany()
            response.close()
        if cancelled:
            running.serving.cancel()
        await asyncio.sleep(0.02)
        go_on.set()
        if cancelled:
            await asyncio.wait([running.serving])
        else:
            assert (await running.ask())[0] == 200
        assert wire.read(running.kept[0]).content == "Hi there"


@in_a_loop
async def test_requests_that_come_together_are_served_one_at_a_time_up_to_the_step_limit():
    upstream = ByteServer([ending()])
    async with episode(upstream, max_steps=2) as running:
        answers = await asyncio.gather(*(running.ask() for _ in range(3)))
        assert await running.serving == "step_limit"
    assert sorted(status for status, _ in answers) == [200, 200, 400]
    assert running.happened == ["enter", "turn", "leave"] * 2
    assert len(upstream.received) == 2


@pytest.mark.parametrize(
    ("counted", "sizes", "forwarded"),
    [(10, [40_000], 0), (8000, [30_000, 32_000, 36_000], 2), (9500, [30_000, 10], 1)],
    ids=["too large at once", "grown from a counted prompt", "counted over the limit"],
)
@in_a_loop
async def test_a_request_that_would_not_fit_the_token_limit_is_not_forwarded(counted, sizes, forwarded):
    upstream = ByteServer([ending(counted)])
    async with episode(upstream, token_limit=9000) as running:
        for size in sizes:
            await running.ask(messages=[{"role": "user", "content": "x" * size}])
        assert await running.serving == "token_limit"
    assert len(upstream.received) == forwarded
    assert not running.relay.failed


@pytest.mark.parametrize("dialect", ["vllm", "llamacpp"])
@pytest.mark.parametrize(("cache", "intents"), [("cold", ["cold", "cold"]), ("warm", ["prime", "warm", "warm"])])
@in_a_loop
async def test_each_turn_is_in_the_episodes_cache_state_whatever_the_program_asks_for(dialect, cache, intents):
    asked = {"messages": [{"role": "user", "content": "word " * 99}], "cache_salt": "mine", "cache_prompt": True}
    with FakeServer(dialect, key=REAL_KEY) as upstream:
        async with episode(upstream, model={"adapter": dialect}, cache=cache) as running:
            await running.ask(**asked)
            await running.ask(**asked)
    assert [exchange.intent for exchange in running.kept] == intents
    assert [reply.cached_tokens > 50 for reply in running.relay.replies] == [intent == "warm" for intent in intents]
    assert all(relayed_as_planned(exchange, PLANNED) for exchange in running.kept)


@in_a_loop
async def test_a_router_stays_pinned_to_the_studys_upstream():
    upstream, model = ByteServer([ending()]), {"adapter": "openai", "provider": "openrouter", "upstream": "together"}
    async with episode(upstream, model=model, request=PLANNED | {"provider": {"zdr": True}}) as running:
        await running.ask(provider={"only": ["other"], "sort": "price"}, models=["dear"], plugins=[{"id": "web"}])
    sent = json.loads(upstream.received[0][1])
    assert sent["provider"] == {"zdr": True, "only": ["together"], "allow_fallbacks": False, "require_parameters": True}
    assert "models" not in sent
    assert sent["plugins"] == [{"id": "context-compression", "enabled": False}]


@in_a_loop
async def test_only_the_headers_that_anthropics_format_needs_go_through():
    upstream = ByteServer([], 500)
    async with episode(upstream, "anthropic") as running:
        await running.ask(headers={"anthropic-beta": "thinking-2025-05-14,MY_SECRET", "anthropic-version": "secret"})
    head = upstream.received[0][0]
    assert "anthropic-beta: thinking-2025-05-14\r" in head
    assert "anthropic-version: 2023-06-01\r" in head
    assert "secret" not in head
