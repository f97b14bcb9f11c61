"""A hosted provider on loopback, in OpenAI's two formats, or Anthropic's, Gemini's or Ollama's. A token is a word.

`cache` is how its prefix cache works: `automatic`, `opt_in` (Anthropic), `explicit` (GPT-5.6), `salted` or `none`.
`fault` names what goes wrong with a request, and `answer` gives the text or the tool call of one that succeeds.
"""

import json
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from studyseal.testing import replies

ERRORS = {
    "http_408": (408, "Request timed out."),
    "http_429": (429, "Rate limit reached."),
    "http_500": (500, "Internal error."),
    "http_529": (529, "Overloaded."),
    "overflow": (400, "This model's maximum context length is 8192 tokens."),
    "no_credit": (429, "insufficient_quota"),
    "unknown_model": (404, "The model does not exist."),
}
FAULTS = [
    *("http_408", "http_429", "http_500", "http_529", "overflow", "html", "html_200", "truncated", "no_choices"),
    *("empty", "filtered", "hang", "dropped", "cut_off"),
]


@dataclass
class Seen:
    path: str
    headers: dict
    raw: str
    at: float
    fault: str | None = None
    hit: int = 0

    @property
    def body(self):
        return json.loads(self.raw)

    @property
    def texts(self):
        body = self.body
        keys = ("system", "system_instruction", "messages", "contents", "input")
        return list(_texts([body.get(key) for key in keys]))

    @property
    def is_episode(self):
        return not any(text == "a" or text.startswith(("Reply with OK", "Run `echo")) for text in self.texts)


def _texts(value):
    if isinstance(value, dict):
        keys = ("content", "parts", "text", "function_response", "response", "output")
        value = [value[key] for key in keys if key in value]
    if isinstance(value, list):
        for item in value:
            yield from _texts(item)
    elif isinstance(value, str):
        yield value


class FakeProvider:
    def __init__(self, cache="automatic", minimum=64, block=16, key=None):
        self.cache, self.minimum, self.block, self.key = cache, minimum, block, key
        self.seen, self.cached, self.lock = [], set(), threading.Lock()
        self.fault = lambda seen: None
        self.refusal = lambda body: None
        self.answer = lambda seen: "The tide comes in."
        self.edit = lambda reply, seen: None
        self.headers, self.reports, self.hang_seconds = {}, True, 2
        self.loaded = [{"name": "fake:latest", "context_length": 32768}]  # What Ollama's /api/ps lists.
        self.http = Listener(("127.0.0.1", 0), Handler)
        self.http.provider = self
        self.url = f"http://127.0.0.1:{self.http.server_port}/v1"
        threading.Thread(target=self.http.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.http.shutdown()
        self.http.server_close()

    def episode_requests(self):
        return [seen for seen in self.seen if seen.is_episode]

    def respond(self, seen):
        if seen.path.endswith("/api/generate"):
            self.cached.clear()
            return 200, {"done_reason": "unload"}
        given = " ".join(seen.headers.get(name, "") for name in ("authorization", "x-api-key", "x-goog-api-key"))
        if self.key and self.key not in given:
            return 401, {"error": {"message": f"Incorrect API key provided: {given.strip()}"}}
        if refusal := self.refusal(seen.body):
            return 400, {"error": {"message": refusal}}
        if seen.fault in ERRORS:
            return ERRORS[seen.fault][0], {"error": {"message": ERRORS[seen.fault][1]}}
        if seen.fault in ("html", "html_200"):
            return 502 if seen.fault == "html" else 200, b"<html>Bad gateway</html>"
        words = " ".join(seen.texts).split()
        length = len(words) + 8
        written = self._look_up(seen, words, length)
        answer = "" if seen.fault == "empty" else self.answer(seen)
        write = next((write for end, write in WRITERS.items() if seen.path.endswith(end)), _openai)
        reply = write(seen, answer, length, seen.hit if self.reports else None, written)
        self.edit(reply, seen)
        return 200, json.dumps(reply).encode()[:-20] if seen.fault == "truncated" else reply

    def _look_up(self, seen, words, length):
        """Returns how many tokens were written to the cache."""
        body = seen.body
        off = {"opt_in": "cache_control" not in body, "explicit": "prompt_cache_options" in body, "none": True}
        if off.get(self.cache) or length < self.minimum:
            return 0
        salt = body.get("cache_salt") if self.cache == "salted" else None
        with self.lock:
            shared = max((n for n in range(len(words) + 1) if (salt, *words[:n]) in self.cached), default=0)
            self.cached.add((salt, *words))
        seen.hit = (shared + 7) // self.block * self.block if shared else 0
        return length - seen.hit - 1 if self.cache == "opt_in" and not seen.hit else 0


def _openai(seen, answer, length, hit, written):
    message = {"role": "assistant", "content": answer}
    if isinstance(answer, dict):
        function = {"name": "shell", "arguments": json.dumps(answer)}
        message |= {"content": None, "tool_calls": [{"id": "x", "type": "function", "function": function}]}
    finish = "content_filter" if seen.fault == "filtered" else "tool_calls" if isinstance(answer, dict) else "stop"
    choice = {"index": 0, "message": message | {"refusal": None, "annotations": []}, "finish_reason": finish}
    if seen.body.get("logprobs") and isinstance(answer, str):
        choice["logprobs"] = {"content": _logprobs(answer), "refusal": None}
    usage = {"prompt_tokens": length, "completion_tokens": 4, "total_tokens": length + 4}
    usage |= {} if hit is None else {"prompt_tokens_details": {"cached_tokens": hit}}
    choices = [] if seen.fault == "no_choices" else [choice]
    about = {"id": secrets.token_hex(8), "object": "chat.completion", "created": 1, "model": "fake-2026"}
    return about | {"choices": choices, "usage": usage, "service_tier": "default"}


def _logprobs(answer):
    def entry(token, logprob):
        return {"token": token, "logprob": logprob, "bytes": list(token.encode(errors="replace"))}

    return [entry(w, -0.5) | {"top_logprobs": [entry("x", -0.5), entry("y", float("-inf"))]} for w in answer.split()]


def _in_format(format, seen, answer, length, hit, **with_a_call):
    """The reply as `studyseal.testing` writes it. The callers add what only a hosted provider has."""
    reply = _openai(replace(seen, fault=None) if seen.fault == "no_choices" else seen, answer, length, hit, 0)
    message = reply["choices"][0]["message"]
    for call in message.get("tool_calls", ()):
        call["id"] = f"call_{reply['id']}"
        message |= with_a_call
    return replies.whole(format, reply, {})


def _responses(seen, answer, length, hit, written):
    body, reply = seen.body, _in_format("responses", replace(seen, fault=None), answer, length, hit)
    output = reply["output"]
    if isinstance(answer, str) and "message.output_text.logprobs" in body["include"]:
        output[0]["content"][0]["logprobs"] = _logprobs(answer)
    if "reasoning.encrypted_content" in body["include"]:
        output.insert(0, {"id": f"rs_{reply['id']}", "type": "reasoning", "summary": [], "encrypted_content": "SIGNED"})
    reply["usage"]["input_tokens_details"] = {"cached_tokens": hit, "cache_write_tokens": written}
    reply["usage"]["output_tokens_details"] = {"reasoning_tokens": len(output) - 1}
    # A reply repeats the settings of its request.
    repeated = {key: value for key, value in body.items() if key not in ("input", "include", "model")}
    if "prompt_cache_options" in body:
        repeated["prompt_cache_options"] = {"ttl": "30m", **body["prompt_cache_options"]}
    return reply | repeated


def _anthropic(seen, answer, length, hit, written):
    reply = _in_format("anthropic", seen, answer, length, hit, reasoning="I will look.")
    reply["usage"] |= {"input_tokens": length - (hit or 0) - written, "cache_creation_input_tokens": written}
    return reply | {"content": None} if seen.fault == "no_choices" else reply


def _gemini(seen, answer, length, hit, written):
    reply = _in_format("gemini", seen, answer, length, hit)
    reply["usageMetadata"] |= {"candidatesTokenCount": 3, "thoughtsTokenCount": 1}
    return reply | {"candidates": []} if seen.fault == "no_choices" else reply


def _ollama(seen, answer, length, hit, written):
    message = {"role": "assistant", "content": answer}
    return {"model": "fake", "message": message, "done": True, "prompt_eval_count": length, "eval_count": 4}


WRITERS = {"/responses": _responses, "/messages": _anthropic, ":generateContent": _gemini, "/api/chat": _ollama}


class Listener(ThreadingHTTPServer):
    request_queue_size = 256


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        provider, size = self.server.provider, int(self.headers.get("Content-Length", 0))
        if len(raw := self.rfile.read(size)) < size:
            return  # A test killed the harness in the middle of this request.
        headers = {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(self.path, headers, raw.decode() or "{}", time.monotonic())
        provider.seen.append(seen)
        seen.fault = provider.fault(seen)
        status, reply = provider.respond(seen)
        if seen.fault == "hang":
            time.sleep(provider.hang_seconds)
        if seen.fault in ("hang", "dropped"):
            return
        with suppress(ConnectionError):
            self._send(seen.fault, status, reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def _send(self, fault, status, data):
        self.send_response(status)
        for name, value in self.server.provider.headers.items():
            self.send_header(name, value)
        if fault != "endless":
            self.send_header("Content-Length", str(len(data) + 50 * (fault == "cut_off")))
        self.end_headers()
        self.wfile.write(data)
        while fault == "endless":
            self.wfile.write(b" " * 2**20)

    def do_GET(self):
        if self.path == "/api/ps":
            return self._send(None, 200, json.dumps({"models": self.server.provider.loaded}).encode())
        return self.do_POST()

    def log_message(self, *args):
        pass
