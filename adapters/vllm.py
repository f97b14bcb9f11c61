"""The vLLM adapter. A request with a new `cache_salt` is cold, and one that repeats the salt is warm.

`weights` is imported where it is used, since planning a study should not load the Hub's client.
"""

import itertools
import json
import math
import os
import re
import shutil
import sysconfig
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from studyseal.adapters.contract import Adapter, Diagnosis, EngineServer, Launch, Model, Say
from studyseal.adapters.engine import hardware, process
from studyseal.adapters.errors import ModelError
from studyseal.adapters.privacy import public_name
from studyseal.adapters.transport import Client, observation, template_digest
from studyseal.adapters.wire import Exchange, Json, Observation, State
from studyseal.adapters.wire.stored import routed

if TYPE_CHECKING:
    from studyseal.adapters.engine.weights import Files

# vLLM's tool parsers, each with the marks by which a chat template shows that it writes calls in that way.
# The first that fits is used. Without a parser, vLLM refuses a request that offers tools.
PARSERS = (
    ("openai", ("<|channel|>", "<|call|>")),
    ("glm45", ("<tool_call>", "<arg_key>")),
    ("qwen3_coder", ("<tool_call>", "<function=")),
    ("hermes", ("<tool_call>",)),
    ("mistral", ("[TOOL_CALLS]",)),
    ("granite", ("<|tool_call|>", "<|start_of_role|>")),
    ("llama3_json", ("<|start_header_id|>", "ipython")),
)
NOT_INSTALLED = "vLLM is a Python package, and is not installed. Run `make vllm`, or install the `vllm` extra."
DTYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}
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
    "process_start_time_seconds": "started",
}
# vLLM prints its settings in one form, to its log and at /server_info. They hold paths, so only these are kept.
SETTINGS = (
    "dtype",
    "quantization",
    "kv_cache_dtype",
    "device_config",
    "enforce_eager",
    "enable_prefix_caching",
    "tensor_parallel_size",
    "pipeline_parallel_size",
    "data_parallel_size",
)


class Vllm(Adapter):
    reach = "engine"
    title = "vLLM"
    as_provider = "vllm"
    has_completions = has_counters = returns_token_ids = True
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
        found = super().executable(model) if model.executable else find_executable()
        if found is None:
            raise ModelError(
                f"{model.name}: vLLM is not installed. With an NVIDIA GPU, use `make study` or install Studyseal's "
                "`vllm` extra. Otherwise name an `executable` or a `base_url`, or use the llamacpp adapter."
            )
        return found

    def diagnosis(self, name: str) -> Diagnosis:
        if executable := find_executable():
            return Diagnosis(name, "ok", executable)
        if hardware.visible_gpus():
            return Diagnosis(name, "problem", "not installed. `make study` installs it, or install the `vllm` extra")
        return Diagnosis(name, "note", "not installed")

    def gpus_needed(self, model: Model) -> int | None:
        words = [word.replace("_", "-") for argument in model.args for word in argument.split("=", 1)]
        sizes = [[size for flag, size in itertools.pairwise(words) if flag in names] or ["1"] for names in PARALLEL]
        if "--config" in words or not all(given[-1].isdecimal() for given in sizes):
            return None
        return max(math.prod(int(given[-1]) for given in sizes), 1)

    def check(self, model: Model) -> None:
        from studyseal.adapters.engine import weights

        if model.name.endswith(".gguf"):
            raise ModelError(f"{model.name} is a GGUF file. Use the llamacpp adapter for it.")
        if model.dtype:
            process.refuse_arguments(model, ["--dtype"])
        self.executable(model)
        if model.env.get("VLLM_BATCH_INVARIANT") == "1" and not model.executable and not hardware.visible_gpus():
            raise ModelError(f"{model.name}: vLLM's batch-invariant mode needs a GPU, and none is visible.")
        if not weights.has_file(model, "config.json"):
            raise ModelError(f"{model.name} has no config.json. Name a model in the Hugging Face format.")

    async def fetch(self, model: Model, requests: Iterable[Json], say: Say) -> str | None:
        """Only the weights, since the machine that fetches them may have neither vLLM nor a GPU."""
        _fetch_weights(model, say)
        return None if model.executable or find_executable() else NOT_INSTALLED

    async def prepare(self, model: Model, requests: Iterable[Json], say: Say) -> Launch:
        files, executable = _fetch_weights(model, say), self.executable(model)
        arguments = (
            # The folder that was digested, so that vLLM cannot fetch another revision.
            *("serve", str(files.folder)),
            *("--served-model-name", model.name),
            *("--max-model-len", str(process.context_size(requests, files.folder))),
            # Otherwise the model's own file supplies sampling values, such as a repetition penalty.
            *("--generation-config", "vllm"),
            "--enable-prefix-caching" if model.prefix_caching else "--no-enable-prefix-caching",
            *("--enable-prompt-tokens-details", "--enable-tokenizer-info-endpoint"),
            *(_tool_arguments(files.folder) if any("tools" in request for request in requests) else ()),
            *(("--dtype", DTYPES[model.dtype]) if model.dtype else ()),
        )
        env = {
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            # vLLM compiles kernels with tools, such as ninja, that are installed beside it.
            "PATH": os.pathsep.join([str(Path(executable).parent), os.environ.get("PATH", "")]),
        }
        return Launch((executable, *arguments), env, "VLLM_API_KEY", {"weights": files.describe()})

    async def connect(self, client: Client, model: Model, launch: Launch | None, log: str) -> "VllmServer":
        card = await client.select(model.name)
        if launch:
            config = log.partition(" with config: ")[2]
        else:
            config = str((await client.json("/server_info")).get("vllm_config"))
        settings = {name: re.search(rf"\b{name}=(?:torch\.)?([\w-]+),", config) for name in SETTINGS}
        reported = {
            "version": (await client.json("/version")).get("version"),
            "model": public_name(model.name),
            "loaded_from": public_name(card.get("root") or model.name),
            "context": card.get("max_model_len"),
            "chat_template_sha256": template_digest((await client.json("/tokenizer_info")).get("chat_template")),
            **{name: match[1] if match else None for name, match in settings.items()},
        }
        return VllmServer(client, reported)


class VllmServer(EngineServer):
    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        # One call a turn, as llama.cpp gives by default. Llama 3's template refuses a history with two in one.
        one_call = {"parallel_tool_calls": False} if "tools" in request else {}
        path, fields = routed(request)
        body = {**one_call, **fields, "return_token_ids": True, "cache_salt": salt}
        return await self.client.exchange(f"/v1{path}", body, intent, Vllm.request_headers)

    async def observe(self) -> Observation:
        counters = await self.client.metrics(METRICS)
        started = counters.pop("started", None)
        return observation(counters, str(started) if started else None)

    async def count_tokens(self, request: Json) -> int | None:
        templated: Json = {key: value for key, value in routed(request)[1].items() if key in TEMPLATED}
        page = await self.client.json("/tokenize", {"model": self.client.model, **templated})
        return page.get("count")


def find_executable() -> str | None:
    """The `vllm` program. Its extra installs it beside Studyseal, whose environment need not be on PATH."""
    return shutil.which("vllm", path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]))


def _fetch_weights(model: Model, say: Say) -> "Files":
    from studyseal.adapters.engine import weights

    say(f"Fetching {model.name}")
    files = weights.fetch(model, weights.SETTINGS + weights.SAFETENSORS)
    if not any(path.suffix == ".safetensors" for path in files.paths):
        files = weights.fetch(model, (*weights.SETTINGS, "pytorch_model*.bin"))
    return files


def _tool_arguments(folder: Path) -> tuple[str, ...]:
    """The flags that turn on tool calls, if a parser fits the model's chat template."""
    if (folder / "chat_template.jinja").exists():
        template = (folder / "chat_template.jinja").read_text("utf-8")
    else:
        config = folder / "tokenizer_config.json"
        template = str(json.loads(config.read_bytes()).get("chat_template")) if config.exists() else ""
    parser = next((name for name, marks in PARSERS if all(mark in template for mark in marks)), None)
    return ("--enable-auto-tool-choice", "--tool-call-parser", parser) if parser else ()
