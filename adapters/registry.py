"""Superseded by `contract.ADAPTERS`."""

from studyseal.adapters.contract import ADAPTERS, resolve_alias

MODULES = ("vllm", "llamacpp")
HOSTED = ("openai", "litellm")
adapter = ADAPTERS.__getitem__
resolve = resolve_alias
