"""The vLLM adapter. A request with a new `cache_salt` is cold, and one that repeats the salt is warm.

`weights` is imported where it is used, since planning a study should not load the Hub's client.
"""

import itertools
import math
import os
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from studyseal.adapters.contract import Adapter, Diagnosis, EngineServer, Launch, Model, Say
from studyseal.adapters.engine import hardware, process, vllm_log, vllm_needs
from studyseal.adapters.errors import ModelError
from studyseal.adapters.files import is_gguf, read_config
from studyseal.adapters.lockstep import PausingQueue, SentBatch
from studyseal.adapters.privacy import public_name
from studyseal.adapters.providers import PROVIDERS
from studyseal.adapters.relay import AgentCall, forward
from studyseal.adapters.transport import Client, observation, template_digest
from studyseal.adapters.wire import Exchange, Json, Observation, State
from studyseal.adapters.wire.stored import Format, routed

if TYPE_CHECKING:
    from studyseal.adapters.engine.weights import Files

# vLLM's tool parsers, each with the marks by which a chat template shows that it writes calls in that way.
# The first that fits is used. Without a parser, vLLM refuses a request that offers tools.
TOOL_PARSERS = (
    ("openai", ("<|channel|>", "<|call|>")),
    ("gemma4", ("<|tool_call>",)),
    ("glm45", ("<tool_call>", "<arg_key>")),
    ("qwen3_coder", ("<tool_call>", "<function=")),
    ("hermes", ("<tool_call>",)),
    ("mistral", ("[TOOL_CALLS]",)),
    ("granite", ("<|tool_call|>", "<|start_of_role|>")),
    ("llama3_json", ("<|start_header_id|>", "ipython")),
)
# Its reasoning parsers, for templates that put a turn's reasoning back into the prompt. vLLM picks gpt-oss's itself.
# `qwen3` takes a reply without marks for reasoning, so the template must also show that the model thinks.
REASONING_PARSERS = (
    ("gemma4", ("reasoning_content", "<|channel>")),
    ("glm45", ("reasoning_content", "<arg_key>")),
    ("qwen3", ("reasoning_content", "<|im_start|>", "enable_thinking")),
    ("qwen3", ("reasoning_content", r"<|im_start|>assistant\n<think>")),
)
# The lowest defaults that vLLM has, on any device, for the requests in a batch and the logprobs of a token.
DEFAULT_SEQUENCES, DEFAULT_LOGPROBS = 128, 20
# The variables that a launched vLLM gets, unless the shell or the study sets them.
DEFAULT_ENV = {
    # FlashInfer compiles its sampler at the first start with whatever nvcc it finds, and an old one stops the engine.
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # vLLM would end itself after 10 minutes of a start, or 5 of one step. The study's own time limits decide instead.
    "VLLM_ENGINE_READY_TIMEOUT_S": "86400",
    "VLLM_EXECUTE_MODEL_TIMEOUT_SECONDS": "86400",
}
# Lockstep needs the routes of vLLM's development mode, and orders a batch by priority. studyseal_guard.py says more.
LOCKSTEP_FLAGS = ("--scheduling-policy", "priority", "--middleware", "studyseal_guard.KeyOnEveryRoute")
GUARD_FOLDER = Path(__file__).parent / "engine" / "inside_vllm"
NOT_INSTALLED = "vLLM is a Python package, and is not installed. Run `make vllm`, or install the `vllm` extra."
OTHER_WAYS = "Or name an `executable` or a `base_url`, or use the llamacpp adapter."
DTYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}
# A model has the first of these files, or in Mistral's own format the second.
CONFIGS = ("config.json", "params.json")
# The fields of a request that decide its prompt.
TEMPLATED = ("messages", "prompt", "tools", "chat_template_kwargs")
# The product of these is the number of GPUs that one engine takes.
PARALLEL = (
    ("--tensor-parallel-size", "-tp"),
    ("--pipeline-parallel-size", "-pp"),
    ("--data-parallel-size", "-dp"),
    ("--prefill-context-parallel-size", "-pcp"),
)
METRICS = {
    "vllm:request_success_total": "requests",
    "vllm:prompt_tokens_total": "prompt_tokens",
    "vllm:generation_tokens_total": "generated_tokens",
    "vllm:num_preemptions_total": "preemptions",
    "vllm:num_requests_running": "running",
    "vllm:num_requests_waiting": "waiting",
    "vllm:iteration_tokens_total_count": "steps",
    "process_start_time_seconds": "started",
}


class Vllm(Adapter):
    reach = "engine"
    title = "vLLM"
    as_provider = scoring = "vllm"
    has_completions = has_counters = has_lockstep = scores_prompts = stops_late = returns_token_ids = True
    dtypes = tuple(DTYPES)
    reserved_flags = ("--host", "--port", "--uds", "--model", "--served-model-name", "--revision", "--api-key")
    batch_invariant_env = {"VLLM_BATCH_INVARIANT": "1"}
    # Data-parallel ranks have separate caches.
    request_headers = {"X-data-parallel-rank": "0"}
    advice = {
        "count_missing": "Start vLLM (0.22 or later) with --enable-prompt-tokens-details.",
        "no_hit": "Start vLLM with --enable-prefix-caching, "
        "and point `base_url` at one server, not at several replicas.",
        "cold_hit": "The server ignores `cache_salt`. "
        "Point `base_url` at vLLM itself, not at a gateway or another engine.",
        "cache_on": "Remove --enable-prefix-caching from `args`.",
    }

    def executable(self, model: Model) -> str:
        found = super().executable(model) if model.executable else vllm_needs.find_executable()
        if found is None:
            raise ModelError(f"{model.name}: {NOT_INSTALLED}")
        return found

    def formats(self, model: Model) -> tuple[Format, ...]:
        return PROVIDERS[self.as_provider].formats

    def diagnosis(self, name: str) -> Diagnosis:
        executable = vllm_needs.find_executable()
        memory = 0 if executable else vllm_needs.LOCAL_MEMORY
        found = vllm_needs.obstacles(executable, memory=memory) if vllm_needs.cuda_of(executable) != 0 else []
        if found and hardware.visible_gpus():
            return Diagnosis(name, "note", f"{executable or 'not installed'}. {vllm_needs.explained(found)}")
        if executable or found:
            return Diagnosis(name, "note" if found else "ok", executable or "not installed")
        return Diagnosis(name, "problem", "not installed. `make study` installs it, or install the `vllm` extra")

    def extra_to_install(self, model: Model) -> str | None:
        """The pinned vLLM wherever it can run. One that is installed already is the fallback, as for an old driver."""
        if model.executable or (vllm_needs.find_executable() and vllm_needs.obstacles(None, _environment(model))):
            return None
        self._check_machine(model, None)
        return "vllm"

    def usable_gpus(self, model: Model) -> tuple[str, ...]:
        return _fit_gpus(model, self.executable(model), self.gpus_needed(model))

    def gpus_needed(self, model: Model) -> int | None:
        sizes = [_value_of(model, *names) or "1" for names in PARALLEL]
        if _value_of(model, "--config") or not all(map(str.isdecimal, sizes)):
            return None
        return max(math.prod(map(int, sizes)), 1)

    def check(self, model: Model) -> None:
        if model.dtype:
            process.refuse_arguments(model, ["--dtype"])
        if (room := _value_of(model, "--max-num-seqs") or "").isdecimal() and int(room) < model.batch:
            raise ModelError(
                f"{model.name}: with --max-num-seqs {room}, {model.batch} requests cannot run at once. "
                "Remove that from `args`, or lower `batch` and `lockstep`."
            )
        self._check_machine(model, self.executable(model) if model.executable else vllm_needs.find_executable())
        self.executable(model)

    def _check_machine(self, model: Model, executable: str | None) -> None:
        """Raises unless the model could run here. An `executable` of None is the pinned vLLM, once it is installed."""
        if vllm_needs.cuda_of(executable) and (found := vllm_needs.obstacles(executable, _environment(model))):
            raise ModelError(f"{model.name}: {vllm_needs.explained(found)} {OTHER_WAYS}")
        if model.env.get("VLLM_BATCH_INVARIANT") == "1" and not model.executable and not hardware.visible_gpus():
            raise ModelError(f"{model.name}: vLLM's batch-invariant mode needs a GPU, and none is visible.")
        _files_to_fetch(model)
        _fit_gpus(model, executable, self.gpus_needed(model))

    async def fetch(self, model: Model, requests: Iterable[Json], say: Say) -> str | None:
        """Only the weights, since the machine that fetches them may have neither vLLM nor a GPU."""
        _fetch_weights(model, say)
        return None if model.executable or vllm_needs.find_executable() else NOT_INSTALLED

    async def prepare(self, model: Model, requests: Iterable[Json], say: Say) -> Launch:
        from studyseal.adapters.engine import weights

        executable = self.executable(model)
        context = process.context_size(requests, weights.fetch(model, [*CONFIGS, "tokenizer.json"]).folder)
        _fit_gpus(model, executable, self.gpus_needed(model), context)
        files = _fetch_weights(model, say)
        arguments = (
            # The folder that was digested, so that vLLM cannot fetch another revision.
            *("serve", str(files.folder)),
            *("--served-model-name", model.name),
            *("--max-model-len", str(context)),
            # Otherwise the model's own file supplies sampling values, such as a repetition penalty.
            *("--generation-config", "vllm"),
            "--enable-prefix-caching" if model.prefix_caching else "--no-enable-prefix-caching",
            *("--enable-prompt-tokens-details", "--enable-tokenizer-info-endpoint"),
            *_arguments_for(requests, model, files.folder),
            *(("--dtype", DTYPES[model.dtype]) if model.dtype else ()),
            *(LOCKSTEP_FLAGS if model.lockstep else ()),
        )
        env = {
            **{name: os.environ.get(name, value) for name, value in DEFAULT_ENV.items()},
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            **({"VLLM_SERVER_DEV_MODE": "1"} if model.lockstep else {}),
            # vLLM compiles kernels with tools, such as ninja, that are installed beside it.
            "PATH": os.pathsep.join([str(Path(executable).parent), os.environ.get("PATH", "")]),
        }
        asked, memory = {"weights": files.describe()}, _memory_needed(model, executable, context)
        launch = Launch((executable, *arguments), env, "VLLM_API_KEY", asked, stages=vllm_log.STAGES, memory=memory)
        return replace(launch, python_path=GUARD_FOLDER) if model.lockstep else launch

    async def connect(self, client: Client, model: Model, launch: Launch | None, log: str) -> "VllmServer":
        card = await client.select(model.name)
        if launch:
            config = log.partition(" with config: ")[2].partition("\n")[0]
        else:
            config = str((await client.json("/server_info")).get("vllm_config"))
        kernels = vllm_log.kernels_in(config, log)
        page = await client.json("/server_info?config_format=json") if model.lockstep or not launch else {}
        settings = found if isinstance(found := page.get("vllm_config"), dict) else {}
        if not launch:
            # The page names a backend, by its class, only if the server was told which to use.
            named = settings.get("attention_config", {}).get("backend")
            kernels["attention_backend"] = named and re.sub(r".*\W", "", named)
        reported = {
            "version": (await client.json("/version")).get("version"),
            "model": public_name(model.name),
            "loaded_from": public_name(card.get("root") or model.name),
            "context": card.get("max_model_len"),
            "chat_template_sha256": template_digest((await client.json("/tokenizer_info")).get("chat_template")),
            **vllm_log.settings_in(config),
            "kernels": kernels,
        }
        server = VllmServer(client, reported)
        if model.lockstep:
            await server.prepare_lockstep(model, settings.get("scheduler_config") or {})
        return server


@dataclass
class VllmServer(EngineServer):
    _takes_one_call: bool | None = None
    _queue: PausingQueue | None = None

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        # vLLM keeps to one call a turn by constraining the tokens, so it is asked to only where it must.
        one_call = {"parallel_tool_calls": False} if "tools" in request and await self._refuses_two_calls() else {}
        path, fields = routed(request)
        body = {**one_call, **fields, "return_token_ids": True, "cache_salt": salt}
        return await self.client.exchange(f"/v1{path}", body, intent, Vllm.request_headers)

    async def relay(self, call: AgentCall, state: State, salt: str, intent: str) -> Exchange:
        one_call = {"parallel_tool_calls": False} if call.body.get("tools") and await self._refuses_two_calls() else {}
        upstream = self._upstream(call, "vllm", {**one_call, "cache_salt": salt}, Vllm.request_headers)
        return await forward(call, upstream, intent)

    async def prepare_lockstep(self, model: Model, scheduler: Json) -> None:
        """Raises unless the server can form the study's batches. `scheduler` has its settings, if it shows them."""
        client, room = self.client, scheduler.get("max_num_seqs")
        paused = (await client.json("/is_paused")).get("is_paused")
        can_abort = await client.text("/abort_requests", {"request_ids": [secrets.token_hex(8)]}) is not None
        if paused is None or not can_abort or (await self.observe()).running is None:
            raise ModelError(
                f"{model.name}: `lockstep` pauses the server and reads its queue, which {client.root} does not allow. "
                "Start a recent vLLM with VLLM_SERVER_DEV_MODE=1 and --scheduling-policy priority, on loopback only."
            )
        if isinstance(room, int) and room < model.lockstep:
            raise ModelError(f"{model.name}: the server runs {room} requests at once. Lower `lockstep` to that.")
        if paused:
            # A run's machine may have gone down in a pause.
            await client.text("/resume", {})
        self.reported["orders_by_priority"] = scheduler.get("policy") == "priority"
        self._queue = PausingQueue(
            client, self.observe, by_priority=self.reported["orders_by_priority"], outlives_us=not model.is_launched
        )

    async def in_lockstep(self, requests: Sequence[Json], state: State, salts: Sequence[str], intent: str) -> SentBatch:
        assert self._queue is not None
        if self._queue.by_priority:
            requests = [request | {"priority": place} for place, request in enumerate(requests)]
        pairs = zip(requests, salts, strict=True)
        return await self._queue.send([partial(self.chat, request, state, salt, intent) for request, salt in pairs])

    async def _refuses_two_calls(self) -> bool:
        """Whether the chat template takes a turn with one tool call, and refuses one with two, as Llama 3's does."""
        if self._takes_one_call is None:
            one, two = [await self.count_tokens({"messages": _turn_with_calls(count)}) for count in (1, 2)]
            self._takes_one_call = one is not None and two is None
        return self._takes_one_call

    async def observe(self) -> Observation:
        counters = await self.client.metrics(METRICS)
        started = counters.pop("started", None)
        return observation(counters, str(started) if started else None)

    async def count_tokens(self, request: Json) -> int | None:
        templated: Json = {key: value for key, value in routed(request)[1].items() if key in TEMPLATED}
        page = await self.client.json("/tokenize", {"model": self.client.model, **templated})
        return page.get("count")


def _environment(model: Model) -> Mapping[str, str]:
    return {**os.environ, **model.env}


def _fit_gpus(model: Model, executable: str | None, each: int | None, context: int | None = None) -> tuple[str, ...]:
    """The cards that have room for the model, if one engine takes `each`. The `context` is by default the smallest."""
    if not hardware.visible_gpus(model.env.get("CUDA_VISIBLE_DEVICES")):
        return ()
    least = need.least if (need := _memory_needed(model, executable, context)) else 0
    try:
        return vllm_needs.fit_gpus(executable, _environment(model), least, each or 1)
    except ModelError as refusal:
        shorter = (
            f" That is for a context of {context:,} tokens, so a lower `max_tokens` needs less." if context else ""
        )
        raise ModelError(f"{model.name}: {refusal}{shorter} {OTHER_WAYS}") from None


def _memory_needed(model: Model, executable: str | None, context: int | None = None) -> vllm_needs.Need | None:
    """None for a vLLM that uses no GPU, or whose memory the study sets. Only the model's small files are fetched."""
    from studyseal.adapters.engine import weights

    if vllm_needs.cuda_of(executable) == 0:
        return None
    folder = weights.fetch(model, CONFIGS).folder
    config = read_config(folder / "config.json")
    stored = weights.size_of(model, _files_to_fetch(model)).total
    context, at_once = context or process.context_size((), folder), max(model.batch, model.concurrency)
    return vllm_needs.need_of(config, stored, model.args, model.dtype, context=context, at_once=at_once)


def _files_to_fetch(model: Model) -> tuple[str, ...]:
    """Patterns for the files that vLLM loads. Raises, without a download, for a model that it cannot, or that would
    not fit on the disk.
    """
    from studyseal.adapters.engine import weights

    patterns = () if is_gguf(model.name) else weights.checkpoint_patterns(model)
    if not patterns and (is_gguf(model.name) or weights.list_ggufs(model)):
        raise ModelError(f"{model.name} has only GGUF weights. Use the llamacpp adapter for it.")
    # This also finds a gated repository, whose list of files is public.
    if not any(weights.has_file(model, name) for name in CONFIGS):
        raise ModelError(f"{model.name} has no config.json. Name a model in the Hugging Face format.")
    if not patterns:
        raise ModelError(f"{model.name} holds no weights as safetensors or pytorch_model.bin. Check the name.")
    weights.require_space(model.name, weights.size_of(model, patterns).missing)
    return patterns


def _fetch_weights(model: Model, say: Say) -> "Files":
    from studyseal.adapters.engine import weights

    patterns = _files_to_fetch(model)
    say(f"Fetching {model.name}")
    return weights.fetch(model, patterns)


def _value_of(model: Model, *flags: str) -> str | None:
    """The last value that the study's `args` give to a flag with one of these names."""
    words = [word for argument in model.args for word in argument.split("=", 1)]
    values = [value for flag, value in itertools.pairwise(words) if flag.replace("_", "-") in flags]
    return values[-1] if values else None


def _arguments_for(requests: Iterable[Json], model: Model, folder: Path) -> Iterator[str]:
    """The flags without which vLLM would refuse one of the requests, or run a batch in parts."""
    fields, logprobs = set[str](), 0
    for request in requests:
        fields.update(request)
        logprobs = max(logprobs, request.get("top_logprobs") or 0)
    if logprobs > DEFAULT_LOGPROBS:
        yield from ("--max-logprobs", str(logprobs))
    if model.batch > DEFAULT_SEQUENCES:
        yield from ("--max-num-seqs", str(max(model.batch, 256)))
    template = _chat_template(model, folder)
    if "tools" in fields and (parser := _first_fit(TOOL_PARSERS, template)):
        yield from ("--enable-auto-tool-choice", "--tool-call-parser", parser)
    if fields & {"tools", "thinking_token_budget"} and (parser := _first_fit(REASONING_PARSERS, template)):
        yield from ("--reasoning-parser", parser)


def _chat_template(model: Model, folder: Path) -> str:
    """The text of the template that vLLM will use. For Mistral's own tokenizers, which have none, it is their mark."""
    if given := _value_of(model, "--chat-template"):
        is_file = "{" not in given and (model.folder / given).is_file()
        return (model.folder / given).read_text("utf-8") if is_file else given
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text("utf-8")
    template = read_config(folder / "tokenizer_config.json").get("chat_template")
    is_mistral = (folder / "tekken.json").exists() or any(folder.glob("tokenizer.model.v*"))
    return str(template or "[TOOL_CALLS]" * is_mistral)


def _first_fit(parsers: Sequence[tuple[str, Sequence[str]]], template: str) -> str | None:
    return next((name for name, marks in parsers if all(mark in template for mark in marks)), None)


def _turn_with_calls(count: int) -> list[Json]:
    """A short conversation in which one turn makes `count` tool calls."""
    ids = [f"call{number:05}" for number in range(count)]
    calls = [{"id": id_, "type": "function", "function": {"name": "a", "arguments": "{}"}} for id_ in ids]
    results = [{"role": "tool", "tool_call_id": id_, "content": "a"} for id_ in ids]
    return [{"role": "user", "content": "a"}, {"role": "assistant", "content": "", "tool_calls": calls}, *results]
