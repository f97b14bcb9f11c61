"""Llama-architecture safetensors, converted to one GGUF file that llama.cpp serves."""

from studyseal.adapters.convert.write import DTYPES, VERSION, check, convert

__all__ = ["DTYPES", "VERSION", "check", "convert"]
