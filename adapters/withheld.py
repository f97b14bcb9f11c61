"""The values of a model's `env`, `args` and `extra_body` that are used, and never sealed.

A plan has a placeholder for each, such as `<withheld env.REDIS_PASS>`. The harness and the verifiers only ever see
requests with placeholders. An adapter puts the values back as it sends a request, and stores it without them.

Every value is withheld unless the study lists it under `public`, or it is one of the settings of vLLM, llama.cpp and
the providers that are listed here. A setting is known by its name and by the form of its value, so `--seed` with a
password after it is still withheld. Add one only if no value of that form can name a person, a machine or an account.
"""

import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from studyseal.adapters.privacy import without_paths
from studyseal.adapters.wire import Json

# Whether a value has the form that a setting takes.
Form = Callable[[Any], bool]

INHERITED = "inherited."
_PLACEHOLDER = re.compile(r"<withheld ((?:args|env|extra_body|inherited)\..*)>", re.DOTALL)
# Variables that can change what an engine computes, and those among them that only say where or how to connect.
_ENGINE_VARIABLES = ("VLLM_", "LLAMA_", "GGML_")
_CONNECTION = re.compile(r"_(HOST|IP|PORT|ADDR|ADDRESS|URL|ENDPOINT|KEY|TOKEN)($|_)")
# Options whose value is a word of the engine's own.
_OPTION_CHOICES = "type|effort|reasoning_effort|thinking_level|method|mode|backend|cudagraph_mode"


def _text(pattern: str) -> Form:
    compiled = re.compile(pattern, re.ASCII)
    return lambda value: isinstance(value, str) and compiled.fullmatch(value) is not None


def _names(listed: str, form: Form) -> dict[str, Form]:
    return dict.fromkeys(listed.split(), form)


# On a command line: 0.9, 32k, 1e-5, a list such as 0,1 or 0-7, or a word for on, off or a default.
_AMOUNT = _text(
    r"(?i)(-?\d{0,10}\.?\d{1,10}(e-?\d+)?[kmg]?)([,|/-]\d{1,4}(\.\d{1,4})?)*|true|false|on|off|auto|all|none|"
)
# One of an engine's own choices, such as fp8_e4m3 or FLASH_ATTN.
_CHOICE = _text(r"(?!.*\d{4})[A-Za-z][\w+-]{0,31}")
# The text that ends a reply is as public as the reply and the prompt.
_STRINGS = _text(r"(?s).*")


def _is_number(value: object) -> bool:
    return value is None or isinstance(value, bool | int | float)


def _each(form: Form) -> Form:
    return lambda value: all(map(form, value)) if isinstance(value, list) else value is None or form(value)


def _keys(**forms: Form) -> Form:
    return lambda value: isinstance(value, dict) and all(key in forms and forms[key](value[key]) for key in value)


def _is_schema(value: object) -> bool:
    """A schema or a grammar is part of the task, as a prompt is."""
    return isinstance(value, dict | str)


def is_option(name: str, value: object) -> bool:
    """Whether one named option of a setting may be sealed. A long number could be an account's, unless it is a size."""
    if not re.fullmatch(r"[A-Za-z_]{1,48}", name):
        return False
    if name.endswith(("tokens", "budget", "size", "sizes", "len", "embeddings", "theta")):
        return _each(_is_number)(value)
    is_small = value is None or (isinstance(value, bool | int | float) and abs(value) < 1000)
    return is_small or (re.fullmatch(_OPTION_CHOICES, name) is not None and _CHOICE(value))


def _is_json_options(text: str) -> bool:
    try:
        options = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return _AMOUNT(text) or (isinstance(options, dict) and all(is_option(*entry) for entry in options.items()))


def _never(value: object) -> bool:
    return False


# A flag that takes no value, unless it is written as --flag=true.
_SWITCH = _text(r"(?i)true|false|on|off|0|1")


# Each flag, with the form of its value.
_FLAGS = {
    **_names(
        """enforce-eager trust-remote-code enable-prefix-caching enable-chunked-prefill async-scheduling enable-lora
        enable-auto-tool-choice enable-expert-parallel enable-prompt-tokens-details enable-tokenizer-info-endpoint
        enable-flashinfer-autotune enable-sleep-mode enable-log-requests enable-dbo calculate-kv-scales
        disable-custom-all-reduce disable-cascade-attn disable-sliding-window disable-hybrid-kv-cache-manager
        disable-log-stats language-model-only jinja mlock mmap warmup cont-batching kv-offload kv-unified swa-full
        context-shift cache-prompt repack op-offload cpu-moe metrics slots webui verbose ignore-eos special""",
        _SWITCH,
    ),
    **_names(
        """seed max-model-len max-num-seqs max-num-batched-tokens max-logprobs gpu-memory-utilization block-size
        kv-cache-memory-bytes num-gpu-blocks-override cpu-offload-gb swap-space long-prefill-token-threshold
        max-num-partial-prefills max-cudagraph-capture-size optimization-level max-loras max-lora-rank spec-tokens
        tensor-parallel-size pipeline-parallel-size data-parallel-size decode-context-parallel-size
        prefill-context-parallel-size mamba-block-size threads threads-batch threads-http ctx-size batch-size
        ubatch-size parallel n-gpu-layers gpu-layers main-gpu tensor-split n-cpu-moe flash-attn cache-ram cache-reuse
        ctx-checkpoints slot-prompt-similarity keep predict n-predict rope-scale rope-freq-base rope-freq-scale
        yarn-orig-ctx draft-max draft-min reasoning reasoning-budget verbosity temp temperature top-k top-p min-p
        typical repeat-penalty repeat-last-n presence-penalty frequency-penalty mirostat max-tokens""",
        _AMOUNT,
    ),
    **_names(
        """dtype kv-cache-dtype mamba-cache-dtype mamba-cache-mode quantization attention-backend moe-backend
        load-format tokenizer-mode config-format model-impl logprobs-mode scheduling-policy performance-mode
        prefix-caching-hash-algo distributed-executor-backend tool-call-parser reasoning-parser spec-method
        chat-template-content-format cache-type-k cache-type-v split-mode numa rope-scaling reasoning-format
        spec-type device""",
        _CHOICE,
    ),
    **_names(
        """compilation-config speculative-config attention-config structured-outputs-config override-generation-config
        hf-overrides limit-mm-per-prompt chat-template-kwargs default-chat-template-kwargs""",
        _is_json_options,
    ),
    "generation-config": _text("auto|vllm"),
    # These name a file or a repository. The flag is sealed, so that a reader sees what kind of value is missing.
    **_names(
        """chat-template chat-template-file config tokenizer download-dir lora lora-scaled lora-modules model-draft
        mmproj grammar-file spec-model hf-token log-file""",
        _never,
    ),
}
# An engine's short flags. To any other program, the same letters could mean anything.
_SHORT_FLAGS = {
    **_names("-ep -cb -nocb -nkvo -kvu -v -O0 -O1 -O2 -O3", _SWITCH),
    **_names("-tp -pp -dp -dcp -pcp -t -tb -c -n -b -ub -np -ngl -mg -ts -fa -cram -s", _AMOUNT),
    **_names("-q -ctk -ctv -sm -dev", _CHOICE),
    **_names("-cc -sc -ac", _is_json_options),
}
_VARIABLES = {
    **_names(
        """CUDA_VISIBLE_DEVICES HIP_VISIBLE_DEVICES CUDA_LAUNCH_BLOCKING NVIDIA_TF32_OVERRIDE OMP_NUM_THREADS
        MKL_NUM_THREADS OPENBLAS_NUM_THREADS PYTHONHASHSEED PYTHONUNBUFFERED TOKENIZERS_PARALLELISM HF_HUB_OFFLINE
        TORCHDYNAMO_DISABLE NCCL_P2P_DISABLE VLLM_CPU_KVCACHE_SPACE VLLM_CPU_OMP_THREADS_BIND
        VLLM_CPU_NUM_OF_RESERVED_CPU VLLM_FLASH_ATTN_VERSION""",
        _AMOUNT,
    ),
    **_names(
        """VLLM_ATTENTION_BACKEND VLLM_LOGGING_LEVEL VLLM_TARGET_DEVICE VLLM_WORKER_MULTIPROC_METHOD VLLM_USAGE_SOURCE
        VLLM_FLOAT32_MATMUL_PRECISION NCCL_ALGO NCCL_PROTO""",
        _CHOICE,
    ),
    "CUBLAS_WORKSPACE_CONFIG": _text(r"(:\d{1,5}){2,6}"),
}
# The request fields that take options by name. Each option is sealed or withheld by itself.
OPTION_FIELDS = ("chat_template_kwargs", "thinking", "reasoning")
_FUNCTION = _keys(name=_STRINGS, description=_STRINGS, parameters=_is_schema, strict=_is_number)
_TOOL = _keys(type=_text("function"), function=_FUNCTION)
_FIELDS = {
    **_names(
        """min_tokens ignore_eos stop_token_ids allowed_token_ids include_stop_str_in_output skip_special_tokens
        spaces_between_special_tokens add_special_tokens add_generation_prompt continue_final_message echo best_of
        truncate_prompt_tokens use_beam_search length_penalty typical_p top_a top_n_sigma dynatemp_range
        dynatemp_exponent repeat_last_n mirostat mirostat_tau mirostat_eta xtc_probability xtc_threshold dry_multiplier
        dry_base dry_allowed_length dry_penalty_last_n min_keep n_keep n_probs post_sampling_probs priority store
        parallel_tool_calls enable_thinking thinking_budget thinking_token_budget think""",
        _each(_is_number),
    ),
    **_names("reasoning_effort reasoning_format verbosity service_tier samplers", _each(_CHOICE)),
    **_names("stop bad_words dry_sequence_breakers guided_choice guided_regex", _each(_STRINGS)),
    **_names("json_schema grammar guided_json guided_grammar", _is_schema),
    "structured_outputs": _keys(json=_is_schema, grammar=_is_schema, regex=_STRINGS, choice=_each(_STRINGS)),
    "response_format": _keys(
        type=_CHOICE,
        schema=_is_schema,
        json_schema=_keys(name=_STRINGS, description=_STRINGS, schema=_is_schema, strict=_is_number),
    ),
    "logit_bias": lambda value: isinstance(value, dict) and all(_AMOUNT(k) and _is_number(v) for k, v in value.items()),
    # A tool of another type, such as an MCP server, comes with an address and headers.
    "tools": _each(_TOOL),
    "tool_choice": lambda value: _CHOICE(value) or _TOOL(value),
    "safety_settings": _each(_keys(category=_CHOICE, threshold=_CHOICE)),
}


def is_variable(name: str, value: str) -> bool:
    """Whether an environment variable is a known setting."""
    if name.startswith(("VLLM_", "GGML_")) and _SWITCH(value):
        return True
    if name.startswith("LLAMA_ARG_"):
        # llama.cpp reads each of its flags from such a variable too.
        form = _form_of("--" + name.removeprefix("LLAMA_ARG_").lower(), is_engine=True)
        return (form or _never)(value)
    return _VARIABLES.get(name, _never)(value)


def is_field(name: str, value: object) -> bool:
    """Whether a field of `extra_body` is a known setting."""
    return _FIELDS.get(name, _never)(value)


def known_arguments(args: Sequence[str], *, is_engine: bool) -> Iterator[bool]:
    """For each argument, whether it is a known flag, a value that fits its flag, or both as --flag=value."""
    awaited: Form = _never
    for argument in args:
        flag, equals, value = argument.partition("=")
        form = _form_of(flag, is_engine=is_engine)
        yield awaited(argument) or (form is not None and (not equals or form(value)))
        awaited = form if form and not equals else _never


def _form_of(flag: str, *, is_engine: bool) -> Form | None:
    if not flag.startswith("--"):
        return _SHORT_FLAGS.get(flag) if is_engine else None
    name = flag.removeprefix("--").replace("_", "-")
    return _FLAGS.get(name) or _FLAGS.get(name.removeprefix("no-"))


def placeholder(name: str) -> str:
    return f"<withheld {name}>"


def name_in(value: object) -> str | None:
    """The name of the withheld value, if this is a placeholder."""
    match = _PLACEHOLDER.fullmatch(value) if isinstance(value, str) else None
    return match[1] if match else None


def names_in_request(request: Json) -> Iterator[str]:
    """The names in a request's placeholders. Each is a whole field, or one option of `chat_template_kwargs` or such.

    Messages are never searched, so a model cannot get a value by writing its placeholder.
    """
    for key, value in request.items():
        options = value.values() if isinstance(value, dict) else [value]
        yield from filter(None, map(name_in, options if key != "prompt" else ()))


def inherited_variables() -> dict[str, str]:
    """The variables of this process that an engine would read as its settings."""
    names = (name for name in sorted(os.environ) if name.startswith(_ENGINE_VARIABLES))
    return {name: os.environ[name] for name in names if not _CONNECTION.search(name)}


@dataclass(frozen=True)
class Withheld:
    """What one model keeps private.

    `values` are by the names in their placeholders. `args` and `env` are the model's, as they may be sealed. `public`
    is the model's own list. `echoes` are the texts to take out of a reply that repeats one of the values.
    `inherited` are the engine variables of the process that made the plan, which on Ray is not the engine's parent.
    """

    values: Mapping[str, Any] = field(default_factory=dict, repr=False)
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    public: Collection[str] = ()
    echoes: tuple[str, ...] = field(default=(), repr=False)
    inherited: Mapping[str, str] = field(default_factory=inherited_variables, repr=False)

    def value_of(self, sealed: Any) -> Any:
        name = name_in(sealed)
        return sealed if name is None else self.values.get(name, sealed)

    def restored(self, request: Json) -> Json:
        """The request as the server is to get it. It is the very same object if nothing in it is withheld."""
        if not self.values or not any(name in self.values for name in names_in_request(request)):
            return request

        def restore(value: Any) -> Any:
            if isinstance(value, dict):
                return {option: self.value_of(each) for option, each in value.items()}
            return self.value_of(value)

        return {key: value if key == "prompt" else restore(value) for key, value in request.items()}

    def seals_variable(self, name: str, value: str) -> bool:
        return f"env.{name}" in self.public or is_variable(name, value)

    def private(self, inherited: Mapping[str, str]) -> dict[str, str]:
        """Those of an engine's inherited variables that are withheld. Paths are left out, so that a run may move."""
        kept = (name for name in inherited if name not in self.env and not self.seals_variable(name, inherited[name]))
        return {name: value for name in kept if (value := without_paths(inherited[name])) != "<path>"}
