"""The adapters by name. Each is imported on first use, so that commands that need none start quickly."""

import importlib
from typing import TYPE_CHECKING, cast

from studyseal.adapters.contract import Adapter, Model
from studyseal.adapters.engine.hardware import visible_gpus

if TYPE_CHECKING:
    from studyseal.adapters.hosted import Sdk

MODULES = {
    "vllm": "studyseal.adapters.vllm",
    "llamacpp": "studyseal.adapters.llamacpp",
}
# Each of these has `open_sdk`.
HOSTED = {
    "openai": "studyseal.adapters.openai",
    "litellm": "studyseal.adapters.litellm",
}
NAMES = (*MODULES, "local", *HOSTED, "command")


def adapter(name: str) -> Adapter:
    return cast(Adapter, importlib.import_module(MODULES[name]))


def sdk(model: Model) -> "Sdk":
    return cast("Sdk", importlib.import_module(HOSTED[model.adapter]).open_sdk(model))


def resolve(name: str, model: str, *, gpu: bool | None = None) -> str:
    """`local` is vLLM where there is an NVIDIA GPU, and llama.cpp elsewhere and for GGUF files.

    `gpu` says whether there is one where the model will run, if that is not this machine.
    """
    if name != "local":
        return name
    return "vllm" if (visible_gpus() if gpu is None else gpu) and not model.endswith(".gguf") else "llamacpp"
