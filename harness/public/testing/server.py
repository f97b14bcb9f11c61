"""A fake engine on a loopback port, with a prefix cache, counters and switchable faults. A token is a word."""

import itertools
import random
import re
import secrets
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

from studyseal.testing import replies
from studyseal.testing.listener import Listener, Received
from studyseal.testing.queue import Json, Queue, Response
from studyseal.testing.requests import Format, format_of, in_chat_form

Agent = Callable[[Json, int], Json | None]

TEMPLATE_TOKENS = 20  # What the chat template adds to every prompt.
WORDS = ["The", " tide", " comes", " in", " twice", " a", " day", "."]  # The default reply.
BATCH = 4  # How many requests make a full batch, for `contrast: load`.
FAULTS = frozenset({
    # The request fails. `flaky` and `fails_late` fail only the second and the third sending of a prompt.
    "overloaded", "flaky", "fails_late", "overflow", "gateway_down", "not_json", "no_choices", "dropped",
    # A streamed reply ends before its last event, or with an error in that event's place.
    "stream_cut", "stream_error",
    # The reply is unusual: blank, all reasoning, cut short, without logprobs, hard to print, or from another build.
    "empty", "thinks", "context_full", "text_only", "awkward_text", "swapped",
    # The reply's words vary, with the cause that the name gives.
    "unstable", "alternates", "noise", "follows_cache", "follows_load", "follows_boot", "follows_first",
    "follows_place",
    # Its logprobs drift on a cache hit or in a prompt, leave the runner-up far behind, or are not given for a prompt.
    "drift", "prefill_drift", "sure", "no_prompt_logprobs",
    # The prefix cache does not work as asked, or is lost, or a proxy answers from a cache of its own.
    "no_cache", "template_only", "ignored_salt", "keeps_colds", "forgets_replies", "restart", "replicas", "replayed",
    "replayed_with_new_ids",
    # What the server reports about itself is missing, late or wrong.
    "count_missing", "count_zero", "no_counters", "lagging_counters", "old_build",
    # Requests share the engine with others, or cannot. With `gathers`, a request waits for a full batch.
    "busy", "foreign_traffic", "preempted", "one_slot", "gathers",
    # The model has no chat template, so vLLM refuses a chat. Or the server takes no notice of `stop`.
    "base_model", "ignores_stop",
    # A batch in lockstep is ordered only by arrival, cannot be formed, or is not the one that was sent.
    "no_priority", "no_dev_mode", "ignores_pause", "adds_to_batch", "splits_batch", "moves_slots",
})  # fmt: skip


class Engine:
    """The state that a restart loses."""

    def __init__(self) -> None:
        self.cache: set[tuple[str | None, str]] = set()  # Each text, with its salt.
        self.counters: Counter[str] = Counter()
        self.started = secrets.randbelow(10**9) + 1


class FakeServer:
    """A server that answers as vLLM or llama.cpp does, until its `with` block ends or `close` is called.

    `entry` is the model to list in a study, and `requests` holds the body of each request for a reply. It also
    answers in the Responses format, Anthropic's and Gemini's, and streams when asked to. `requests` has each body as a
    chat completion's, and `received` has its path, headers and body as they came.

    `answer` is the text of every reply, or a function from a request's body to it. `agent` answers the turns of agent
    episodes instead: see `scripted`. `faults` are names from `FAULTS`, which hold for every request. A prompt that
    contains `fault:NAME` gets that fault alone, so the checks before a run pass and the fault lands in an episode.
    The cache holds whole blocks of `block` tokens, and never a prompt's last `tail` tokens. With `key`, it needs
    that API key. Each token takes `step_seconds`, for a whole batch as for one request, and llama.cpp has `slots`.
    `context` is the size of context that it states.
    """

    def __init__(
        self,
        dialect: Literal["vllm", "llamacpp"] = "vllm",
        faults: Iterable[str] = (),
        *,
        answer: str | Callable[[Json], str] | None = None,
        agent: Agent | None = None,
        block: int = 16,
        tail: int = 1,
        model: str = "fake",
        key: str | None = None,
        port: int = 0,
        step_seconds: float = 0,
        slots: int | None = None,
        context: int = 8192,
    ) -> None:
        self.dialect, self.faults, self.answer, self.agent = dialect, set(faults), answer, agent
        if unknown := [fault for fault in self.faults - FAULTS if fault]:
            raise ValueError(f"There is no fault named {unknown[0]!r}. Choose from {', '.join(sorted(FAULTS))}.")
        self.block, self.tail, self.model, self.key, self.version = block, tail, model, key, "0.32.0"
        self.step_seconds, self.slots, self.queue = step_seconds, slots, Queue(self.run_batch, self.faults)
        self.context = context
        self.requests: list[Json] = []
        self.received: list[Received] = []
        self.on_request: Callable[[Json], object] = lambda body: None
        self.seen: Counter[str] = Counter()  # How often each prompt was sent.
        self.engines = [Engine(), Engine()]  # The second is used only with the fault `replicas`.
        self.running = self._fillers = self._full_batches = 0
        self._replies: dict[tuple[str, int], Json] = {}
        self._late_counts: list[Counter[str]] = []
        self._lock, self._coin = threading.Condition(), random.Random(0)
        self._listener = Listener(port, self._respond)
        self.url = f"http://127.0.0.1:{self._listener.server_port}/v1"
        self.entry: Json = {"adapter": dialect, "model": model, "base_url": self.url}
        threading.Thread(target=self._listener.serve_forever, args=(0.02,), daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops listening."""
        self._listener.shutdown()
        self._listener.server_close()

    def restart(self) -> None:
        """Loses the cache and the counters, as a restarted engine does."""
        self.engines[0] = Engine()

    def episode_requests(self) -> list[Json]:
        """`requests` without those that try the settings or calibrate the cache. They are known by their prompts."""
        openings = (next(m["content"] for m in r["messages"] if m["role"] == "user") for r in self.requests)
        return [
            r for r, text in zip(self.requests, openings, strict=True) if not text.startswith(("a", "Reply with OK."))
        ]

    def _respond(self, request: Received) -> Response:
        path, body = request.path, request.body
        keys = {request.headers.get(name) for name in ("x-api-key", "x-goog-api-key")}
        has_key = self.key in keys or request.headers.get("authorization") == f"Bearer {self.key}"
        if "gateway_down" in self.faults:
            return 502, b"<html>Bad gateway</html>"
        if self.key and path.startswith("/v1") and not has_key:
            return 401, {"error": "Unauthorized"}
        if not (format := format_of(path)) and not path.endswith(("/completions", "/completion")):
            return self.page(path, body)
        self.received.append(request)
        return self._serve_in(format, path, body) if format else self.serve(path, body)

    def _serve_in(self, format: Format, path: str, body: Json) -> Response:
        asked = in_chat_form(format, path, body)
        status, reply = self.serve(path, asked)
        if status != 200 or not isinstance(reply, dict):
            return status, reply
        if not asked.get("stream"):
            return 200, replies.whole(format, reply, asked)
        events, faults = replies.events(format, reply, asked), self._faults_of(_prompt_text(asked))
        if is_broken := not faults.isdisjoint(("stream_cut", "stream_error")):
            events[-1:] = [replies.STREAM_ERRORS[format]] * ("stream_error" in faults)
        if format == "gemini" and "alt=sse" not in path:
            return 200, events
        return 200, replies.server_sent(format, events)[: len(events) if is_broken else None]

    def _faults_of(self, prompt: str) -> set[str]:
        return self.faults | set(re.findall(r"fault:(\w+)", prompt))

    def serve(self, path: str, body: Json) -> Response:
        """Answers a chat or text completion. Under load, it waits until a read of /metrics has seen the batch full."""
        if path == "/completion":
            return self._serve_list(body)
        if queued := self.queue.wait_if_paused(body):
            return queued
        is_filler, asked = body.get("ignore_eos", False), _as_chat(body)
        with self._lock:
            self.running, self._fillers, before = self.running + 1, self._fillers + is_filler, self._full_batches
            if loaded := self._fillers > 0 or "fault:gathers" in asked["messages"][-1]["content"]:
                seconds = 0.1 if self.faults & {"one_slot", "no_counters"} else 10
                self._lock.wait_for(lambda: self._full_batches > before, seconds)
        try:
            response = self.chat(asked, loaded)
            self._take_steps([response])
        finally:
            with self._lock:
                self.running, self._fillers = self.running - 1, self._fillers - is_filler
        return self._as_asked(body, response)

    def run_batch(self, bodies: Sequence[Json]) -> list[Response]:
        """Answers requests that were queued together."""
        responses = [self.chat(_as_chat(body), place=place) for place, body in enumerate(bodies)]
        half = len(bodies) // 2 if "splits_batch" in self.faults else 0
        self._take_steps(responses[:half])
        self._take_steps(responses[half:])
        if "adds_to_batch" in self.faults:
            self._count(self.engines[0], set(), 30, 0, 5)
        return list(map(self._as_asked, bodies, responses))

    def _serve_list(self, body: Json) -> Response:
        """Answers llama.cpp's own route, for a list of templated prompts."""
        texts = (prompt.removeprefix("t " * TEMPLATE_TOKENS) for prompt in body["prompt"])
        settings = {key: value for key, value in body.items() if key != "prompt"}
        responses = self.run_batch([settings | {"messages": [{"role": "user", "content": text}]} for text in texts])
        if failure := next((response for response in responses if response[0] != 200), None):
            return failure
        shift = len(self.requests) // len(responses) * ("moves_slots" in self.faults)
        listed = [replies.as_listed(reply, (n + shift) % len(responses)) for n, (_, reply) in enumerate(responses)]
        return 200, listed if len(listed) > 1 else listed[0]

    def _take_steps(self, responses: Sequence[Response]) -> None:
        usages = (reply.get("usage", {}) for _, reply in responses if isinstance(reply, dict))
        steps = max((usage.get("completion_tokens", 0) for usage in usages), default=0)
        if self.step_seconds:
            time.sleep(steps * self.step_seconds)
        with self._lock:
            self.engines[0].counters["steps"] += steps

    def _as_asked(self, body: Json, response: Response) -> Response:
        """The reply in the form of the request, with what it asked about its prompt."""
        status, reply = response
        if status != 200 or "prompt" not in body:
            return response
        reply = replies.as_text_completion(reply)
        if "prompt_logprobs" in body and "no_prompt_logprobs" not in self.faults:
            scored = {"logprob": -0.75 if "prefill_drift" in self.faults else -0.5}
            reply["choices"][0]["prompt_logprobs"] = [None, *({id_: scored} for id_ in body["prompt"][1:])]
        return status, reply

    def chat(self, body: Json, loaded: bool = False, place: int = 0) -> Response:
        """Answers a chat completion, and updates the cache and the counters. `place` is its place in a batch."""
        self.requests.append(body)
        self.on_request(body)
        text = _prompt_text(body)
        faults = self._faults_of(text)
        self.seen[text] += 1
        turn = self.seen[text]
        if failure := self.failure(faults, turn):
            return failure
        if "base_model" in faults and "prompt" not in body:
            return 400, {"error": {"message": "You must provide a chat template if the tokenizer does not define one."}}
        if "restart" in faults and turn == 3:
            self.restart()
        if faults & {"replayed", "replayed_with_new_ids"} and turn > 2:
            return 200, self._replies[text, turn - 2] | ({} if "replayed" in faults else {"id": secrets.token_hex(8)})
        engine = self.engines[turn % 2 if "replicas" in faults else 0]
        length = TEMPLATE_TOKENS + len(text.split())
        hit = self._cached_tokens(engine, body, text, length, faults)
        answer = self.answer(body) if callable(self.answer) else self.answer
        words = self.words(faults, hit, turn) if answer is None else re.findall(r"\s*\S+|\s+", answer)
        words = self._varied(words, faults, engine, loaded, place)[: body.get("max_tokens")]
        words, is_stopped = _until_stop(words, None if "ignores_stop" in faults else body.get("stop"))
        if "forgets_replies" not in faults:
            engine.cache.add((body.get("cache_salt"), text + ("" if "prompt" in body else " ") + "".join(words)))
        self._count(engine, faults, length, 0 if "count_zero" in faults else hit, len(words))
        self._replies[text, turn] = reply = self.reply(body, words, length, hit, faults)
        if is_stopped:
            reply["choices"][0]["finish_reason"] = "stop"
        if self.agent and ("tools" in body or "response_format" in body):
            if (message := self.agent(body, hit)) is None:
                return 503, {"error": "unavailable"}
            reply["choices"] = [{"index": 0, "message": {"role": "assistant", **message}, "finish_reason": "stop"}]
        return 200, reply

    def failure(self, faults: set[str], turn: int) -> Response | None:
        """The failure, if any, of a prompt that is being sent for the `turn`th time."""
        if "overloaded" in faults or ("flaky" in faults and turn == 2) or ("fails_late" in faults and turn == 3):
            # Real errors quote keys and paths too, which a run must not store.
            return 503, {"error": {"message": f"no capacity for key {self.key} in {Path.home()}/models"}}
        if "overflow" in faults:
            return 400, {"error": {"message": "This model's maximum context length is 4096 tokens."}}
        broken = {"not_json": b"<html>\xff\xfe</html>", "no_choices": b'{"choices": []}', "dropped": None}
        return next(((200, body) for fault, body in broken.items() if fault in faults), None)

    def words(self, faults: set[str], hit: int, turn: int) -> list[str]:
        """The tokens of a reply when there is no `answer`. `hit` is how many of the prompt's tokens were cached."""
        if "empty" in faults:
            return []
        if "awkward_text" in faults:
            return ["\ud83d", "\u2028\x00", "\x1b[2J[red]", f"EMPTY {self.key}", " warm" if hit else " cold"]
        if "unstable" in faults:
            return [*WORDS[:2], f" take{turn}", *WORDS[3:]]
        forked = ("follows_cache" in faults and hit) or ("alternates" in faults and turn % 2 == 0)
        return [*WORDS[:3], " out", *WORDS[4:]] if forked else WORDS

    def reply(self, body: Json, words: list[str], length: int, hit: int, faults: set[str]) -> Json:
        """The body of a reply of `words`, to a prompt of `length` tokens of which `hit` were cached."""
        logprob = float("-inf") if "awkward_text" in faults else -0.625 if hit and "drift" in faults else -0.5
        runner_up = (-1.25 if hit and " out" in words else -1.0) - (9 if "sure" in faults else 0)
        rivals = [{"token": "x", "logprob": logprob}, {"token": "y", "logprob": runner_up}]
        entries = [{"token": word, "logprob": logprob, "top_logprobs": rivals} for word in words]
        ids = [sum(word.encode(errors="surrogatepass")) for word in words]
        said = {"content": None, "reasoning": "".join(words)} if "thinks" in faults else {"content": "".join(words)}
        cut = len(words) == body.get("max_tokens") or "context_full" in faults
        choice: Json = {"message": {"role": "assistant", **said}, "finish_reason": "length" if cut else "stop"}
        if "text_only" not in faults and self.dialect == "vllm":
            choice |= {"logprobs": {"content": entries}, "token_ids": ids}
        elif "text_only" not in faults:
            choice["logprobs"] = {"content": [entry | {"id": id_} for entry, id_ in zip(entries, ids, strict=True)]}
        details = None if "count_missing" in faults else {"cached_tokens": 0 if "count_zero" in faults else hit}
        usage = {"prompt_tokens": length, "completion_tokens": len(words), "prompt_tokens_details": details}
        reply = {"id": f"chatcmpl-{secrets.token_hex(8)}", "model": self.model, "choices": [choice], "usage": usage}
        listed: Json = {"prompt_token_ids": [0] * length} if body.get("return_token_ids") else {}
        return reply | listed | {"system_fingerprint": "other" if "swapped" in faults else "fake"}

    def page(self, path: str, body: Json) -> Response:
        """Answers every request that is not for a completion."""
        if path == "/metrics" and "no_counters" not in self.faults:
            return 200, self._metrics().encode()
        if self.dialect == "vllm" and "no_dev_mode" not in self.faults and (page := self.queue.page(path, body)):
            return 200, page
        text = _prompt_text(body)
        model = {"id": self.model, "root": self.model, "max_model_len": self.context}
        pages: Json = {"/health": b"", "/v1/models": {"data": [model]}}
        if self.dialect == "vllm":
            pages["/version"] = {"version": self.version}
            pages["/tokenize"] = {"count": TEMPLATE_TOKENS + len(text.split())}
        else:
            marker = "<__media__>" if "old_build" in self.faults else f"<__media_{self.engines[0].started:032}__>"
            pages["/props"] = {"build_info": self.version, "media_marker": marker, "chat_template": "{{ messages }}"}
            pages["/props"]["total_slots"] = self.slots
            pages["/apply-template"] = {"prompt": "t " * TEMPLATE_TOKENS + text}
            pages["/tokenize"] = {"tokens": [0] * len(body.get("content", "").split())}
        return (200, pages[path]) if path in pages else (404, {"error": "not found"})

    def _cached_tokens(self, engine: Engine, body: Json, text: str, length: int, faults: set[str]) -> int:
        """How many of the prompt's tokens the cache holds. The prompt is then cached itself."""
        salt = None if "ignored_salt" in faults else body.get("cache_salt")
        cache = list(engine.cache) if body.get("cache_prompt", True) or "ignored_salt" in faults else []
        # With this fault, a salt that has entries of its own finds those of other salts too.
        any_salt = "keeps_colds" in faults and any(key == salt for key, _ in cache)
        prefixes = [known for key, known in cache if (any_salt or key == salt) and text.startswith(known)]
        shared = max((TEMPLATE_TOKENS + len(known.split()) for known in prefixes), default=0)
        hit = max(min(shared, length - self.tail), 0) // self.block * self.block
        engine.cache.add((salt, text))
        return 0 if "no_cache" in faults else min(hit, 16) if "template_only" in faults else hit

    def _varied(self, words: list[str], faults: set[str], engine: Engine, loaded: bool, place: int) -> list[str]:
        """`words` after each planted cause has changed a token of its own, so that a test can tell the causes apart."""
        changes = {
            1: "follows_first" in faults and not engine.counters["requests"] and " sea",
            2: "follows_place" in faults and f" place{place}",
            4: "follows_load" in faults and loaded and " once",
            5: "follows_boot" in faults and f" boot{engine.started}",
            6: "noise" in faults and self._coin.random() < 0.5 and " night",
        }
        return [changes.get(index) or word for index, word in enumerate(words)]

    def _count(self, engine: Engine, faults: set[str], length: int, hit: int, generated: int) -> None:
        counts = Counter(requests=1, prompt=length, uncached=length - hit, generated=generated)
        if "foreign_traffic" in faults:
            counts.update(requests=1, prompt=30, uncached=30, generated=5)
        counts["preemptions"] = int("preempted" in faults)
        with self._lock:
            if "lagging_counters" in faults:
                self._late_counts.append(counts)
            else:
                engine.counters.update(counts)

    def _metrics(self) -> str:
        engine = self.engines[0]
        with self._lock:
            counters = Counter(engine.counters)
            if self._late_counts:
                engine.counters.update(self._late_counts.pop())
            running = min(self.running, 1) if "one_slot" in self.faults else self.running + ("busy" in self.faults)
            self._full_batches += running >= BATCH
            self._lock.notify_all()
        if self.dialect == "llamacpp":
            values = {"prompt_tokens_total": counters["uncached"], "tokens_predicted_total": counters["generated"]}
            values |= {"requests_processing": running, "n_decode_total": counters["steps"]}
            return "".join(f"llamacpp:{name} {value:g}\n" for name, value in values.items())
        keys = {"request_success": "requests", "prompt_tokens": "prompt", "generation_tokens": "generated"}
        values = {f"{name}_total": counters[key] for name, key in (keys | {"num_preemptions": "preemptions"}).items()}
        values |= {"num_requests_running": running, "num_requests_waiting": self.queue.waiting_gauge}
        values["iteration_tokens_total_count"] = counters["steps"]
        lines = [f'vllm:{name}{{engine="0",model_name="{self.model}"}} {value}.0\n' for name, value in values.items()]
        return "".join(lines) + f"process_start_time_seconds {engine.started}.25\n"


def _prompt_text(body: Json) -> str:
    return " ".join(message["content"] or "" for message in body.get("messages", [])) or str(body.get("prompt", ""))


def _until_stop(words: list[str], stop: str | list[str] | None) -> tuple[list[str], bool]:
    """The tokens up to the one that completes a stop string, without that string's text, and whether there is one."""
    for count in range(1, len(words) + 1) if stop else ():
        text = "".join(words[:count])
        if places := [text.index(each) for each in ([stop] if isinstance(stop, str) else stop or ()) if each in text]:
            starts = itertools.accumulate(map(len, words[: count - 1]), initial=0)
            return [word[: max(min(places) - start, 0)] for word, start in zip(words, starts, strict=False)], True
    return words, False


def _as_chat(body: Json) -> Json:
    return {"messages": [{"role": "user", "content": str(body["prompt"])}], **body} if "prompt" in body else body
