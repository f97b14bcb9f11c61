"""What a run's boot receipts say of each model's engine, weights and machine, under names that a reader knows."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.present import clipped
from studyseal.harness.report.episodes import DAMAGE, Receipts

MOST_FACTS = 100
MOST_FACT_CHARACTERS = 8000
NO_MACHINE = "not known: Studyseal did not start the server"
# By the keys that lead to a fact. Any other key is shown with spaces for its underscores.
NAMES = {
    "system": "Operating system",
    "cpu": "CPU",
    "cores": "CPU cores",
    "gpus": "GPUs",
    "engines_on_gpu": "Engines that share the GPU",
    "version": "Engine version",
    "weights_bytes": "Size of the weights, in bytes",
    "context": "Context length, in tokens",
    "slots": "Requests served at once",
    "chat_template_sha256": "SHA-256 of the chat template",
    "dtype": "Number format",
    "kv_cache_dtype": "Number format of the KV cache",
    "system_info": "Threads and CPU features",
    "loaded_from": "Weights loaded from",
    "device_config": "Device",
    "enforce_eager": "Eager mode, without CUDA graphs",
    "enable_prefix_caching": "Prefix caching",
    "enable_chunked_prefill": "Chunked prefill",
    "orders_by_priority": "Orders requests by priority",
    "kernels custom_ops": "Custom kernels",
    "kernels cudagraph_mode": "CUDA graph mode",
    "kernels flashinfer_autotune": "FlashInfer autotuning",
    "executable": "Program",
    "executable_sha256": "SHA-256 of the program",
    "arguments": "Command-line arguments",
    "argument_files": "SHA-256 of files in the arguments",
    "packages": "Packages, with their SHA-256",
    "env": "Environment variables",
    "sdk": "SDK",
    "weights repository": "Repository of the weights",
    "weights commit": "Commit of the weights",
    "weights files": "Files of the weights, with their SHA-256",
    "converted converter": "Version of the GGUF converter",
    "converted dtype": "Number format of the GGUF file",
    "converted sha256": "SHA-256 of the GGUF file",
    "converted quantiser": "Quantiser",
    "omits_zero": "Leaves out a cached-token count of zero",
    "cold": "How a request avoids the cache",
    "left_out": "Fields that the provider refused",
    "responses": "Requests sent to the Responses API",
    "price input": "US dollars for a million input tokens",
    "price cached_input": "US dollars for a million cached tokens",
    "price cache_write": "US dollars for a million tokens written to the cache",
    "price output": "US dollars for a million output tokens",
}
# The keys inside these are the names of files, variables or fields, and are shown as they are.
_LISTS_OF_NAMES = ("env", "weights files", "left_out")

Facts = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Environment:
    """A model's facts under their headings, and how many boots say just this."""

    model: str
    boots: int
    parts: Sequence[tuple[str, Facts]]


def environments_of(receipts: Receipts) -> list[Environment]:
    """The boots' facts, with those of alike boots once. One that cannot be read is left out, and `verify` names it."""
    alike = Counter[tuple[str, tuple[tuple[str, Facts], ...]]]()
    for [number] in receipts.boots:
        with suppress(*DAMAGE):
            if isinstance(boot := receipts.line(number).receipt(), Boot):
                alike[boot.model, tuple(_parts(boot))] += 1
    return [Environment(model, count, parts) for (model, parts), count in alike.items()]


def _parts(boot: Boot) -> Iterator[tuple[str, Facts]]:
    absent = "\n".join(_name(key) for key, value in boot.reported.items() if value is None)
    parts = {
        "The machine": boot.machine or {"machine": NO_MACHINE},
        "What the server reported": boot.reported | {"not reported": absent},
        "What Studyseal asked for": boot.asked | {"Studyseal version": boot.harness},
        "The provider": boot.hosting.model_dump() if boot.hosting else {},
    }
    for heading, part in parts.items():
        facts = [fact for key, value in part.items() for fact in _flattened(key, value)][:MOST_FACTS]
        if facts:
            yield heading, tuple((clipped(_name(keys)), clipped(text, MOST_FACT_CHARACTERS)) for keys, text in facts)


def _flattened(keys: str, value: object) -> Iterator[tuple[str, str]]:
    """A fact for each value inside nested objects, with the keys that lead to it."""
    if value in (None, [], {}, ""):
        return
    if not isinstance(value, dict | list):
        yield keys, _as_text(value)
    elif isinstance(value, list):
        yield keys, (" " if keys == "arguments" else "\n").join(map(_as_text, value))
    elif keys in _LISTS_OF_NAMES or len(value) > MOST_FACTS // 4:
        yield keys, "\n".join(f"{name}: {_as_text(inner)}" for name, inner in value.items())
    else:
        yield from (fact for key, inner in value.items() for fact in _flattened(f"{keys} {key}", inner))


def _name(keys: str) -> str:
    words = keys.removeprefix("kernels ").replace("_", " ")
    return NAMES.get(keys, words[:1].upper() + words[1:])


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, dict):
        return ", ".join(f"{key} {_as_text(inner)}" for key, inner in value.items())
    if isinstance(value, int):
        return f"{value:,}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
