"""The Llama network that a model's config.json describes: its sizes, its rotary embeddings and its tensors.

`Source` is the folder being converted, with the two ways of turning it down: `unsupported` and `broken`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import gguf
import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, PositiveFloat, PositiveInt, ValidationError

from studyseal.adapters.errors import ModelError

Parsed = TypeVar("Parsed", bound=BaseModel)
EMBEDDING = "model.embed_tokens.weight"
HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Source:
    folder: Path
    name: str

    def unsupported(self, cause: str) -> ModelError:
        return ModelError(
            f"{self.name} cannot be converted for llama.cpp: {cause}. Use a GGUF of the model, or the vllm adapter."
        )

    def broken(self, cause: str) -> ModelError:
        return ModelError(f"{self.name}: {cause}. Download the model again, or use a GGUF of it.")

    def has(self, file: str) -> bool:
        return (self.folder / file).exists()

    def path(self, file: str) -> Path:
        if not self.has(file):
            raise self.broken(f"{file} is missing")
        return self.folder / file

    def text(self, file: str) -> str:
        try:
            return self.path(file).read_text(encoding="utf-8")
        except (OSError, UnicodeDecodeError) as error:
            raise self.broken(f"{file} cannot be read ({error})") from error

    def parse(self, file: str, shape: type[Parsed]) -> Parsed:
        try:
            return shape.model_validate_json(self.text(file))
        except ValidationError as error:
            first = error.errors()[0]
            state = "is missing" if first["type"] == "missing" else "has a value that the converter does not take"
            cause = f"`{first['loc'][0]}` {state}" if first["loc"] else "it is not a JSON object"
            raise self.broken(f"{file} cannot be read ({cause})") from error


class _RopeParameters(BaseModel):
    rope_type: str | None = None
    type: str = "default"  # the older spelling of rope_type
    rope_theta: PositiveFloat | None = None
    partial_rotary_factor: float | None = None
    factor: PositiveFloat | None = None
    low_freq_factor: PositiveFloat | None = None
    high_freq_factor: PositiveFloat | None = None
    original_max_position_embeddings: PositiveInt | None = None


class _RopeConfig(BaseModel):
    rope_theta: PositiveFloat = 10000.0
    partial_rotary_factor: float | None = None
    rope_scaling: _RopeParameters | None = None
    rope_parameters: _RopeParameters | None = None  # transformers 5, where rope_scaling still wins if both are set


@dataclass(frozen=True)
class Rope:
    theta: float
    linear_factor: float | None = None
    divisors: tuple[float, ...] = ()  # one for each frequency; llama.cpp reads them from the tensor rope_freqs


def read_rope(source: Source, head_dim: int) -> Rope:
    config = source.parse("config.json", _RopeConfig)
    given = config.rope_scaling or config.rope_parameters or _RopeParameters()
    theta = given.rope_theta or config.rope_theta
    if (given.partial_rotary_factor or config.partial_rotary_factor or 1) != 1:
        raise source.unsupported("it rotates only part of each head (partial_rotary_factor)")
    match given.rope_type or given.type:
        case "default":
            return Rope(theta)
        case "linear":
            return Rope(theta, linear_factor=_required(source, given, "factor"))
        case "llama3":
            return Rope(theta, divisors=_llama3_divisors(source, given, theta, head_dim))
        case other:
            raise source.unsupported(f"its rope scaling is {other}, and only linear and llama3 convert")


def pair_rows(rows: NDArray[np.float32], head_dim: int) -> NDArray[np.float32]:
    """Rows in llama.cpp's order. It rotates neighbouring rows of a head, and transformers i with i + head_dim/2."""
    halves = rows.reshape(len(rows) // head_dim, 2, head_dim // 2, -1)
    return np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(rows.shape)


def _llama3_divisors(source: Source, given: _RopeParameters, theta: float, head_dim: int) -> tuple[float, ...]:
    """Frequencies that turn often within the original context are kept, rare ones are slowed, and the rest blend."""
    factor = _required(source, given, "factor")
    low, high = _required(source, given, "low_freq_factor"), _required(source, given, "high_freq_factor")
    context = _required(source, given, "original_max_position_embeddings")

    def divisor(turns: float) -> float:
        if turns <= low:
            return factor
        kept = 1.0 if turns >= high else (turns - low) / (high - low)
        return 1 / (kept + (1 - kept) / factor)

    return tuple(divisor(context / math.tau / theta ** (row / head_dim)) for row in range(0, head_dim, 2))


def _required(source: Source, given: _RopeParameters, key: str) -> float:
    value: float | None = getattr(given, key)
    if value is None:
        raise source.broken(f"the rope scaling in config.json has no {key}")
    return value


class _Family(BaseModel):
    """The keys that say what network it is. They are read first, since others spell the remaining keys differently."""

    architectures: list[str] | None = None
    model_type: str = "not stated"
    hidden_act: str = "silu"
    quantization_config: dict[str, Any] | None = None
    quantization: dict[str, Any] | None = None  # MLX's spelling


class Config(BaseModel, frozen=True):
    """The network's sizes. The defaults are those of transformers' LlamaConfig."""

    vocab_size: PositiveInt
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_hidden_layers: PositiveInt
    num_attention_heads: PositiveInt
    num_key_value_heads: PositiveInt | None = None
    head_dim: PositiveInt | None = None
    max_position_embeddings: PositiveInt = 2048
    rms_norm_eps: PositiveFloat = 1e-6
    tie_word_embeddings: bool = False
    attention_bias: bool = False
    mlp_bias: bool = False
    bos_token_id: int | None = None
    eos_token_id: int | list[int] | None = None


@dataclass(frozen=True)
class Architecture:
    config: Config
    kv_heads: int
    head_dim: int
    rope: Rope

    def describe(self, writer: gguf.GGUFWriter) -> None:
        writer.add_vocab_size(self.config.vocab_size)
        writer.add_context_length(self.config.max_position_embeddings)
        writer.add_embedding_length(self.config.hidden_size)
        writer.add_feed_forward_length(self.config.intermediate_size)
        writer.add_block_count(self.config.num_hidden_layers)
        writer.add_layer_norm_rms_eps(self.config.rms_norm_eps)
        writer.add_head_count(self.config.num_attention_heads)
        writer.add_head_count_kv(self.kv_heads)
        writer.add_key_length(self.head_dim)
        writer.add_value_length(self.head_dim)
        writer.add_rope_dimension_count(self.head_dim)
        writer.add_rope_freq_base(self.rope.theta)
        if self.rope.linear_factor:
            writer.add_rope_scaling_type(gguf.RopeScalingType.LINEAR)
            writer.add_rope_scaling_factor(self.rope.linear_factor)


def read_architecture(source: Source) -> Architecture:
    _require_plain_llama(source)
    config = source.parse("config.json", Config)
    heads = config.num_attention_heads
    kv_heads = config.num_key_value_heads or heads
    head_dim = config.head_dim or config.hidden_size // heads
    if heads % kv_heads:
        raise source.broken(f"config.json shares {kv_heads} key-value heads unevenly among {heads} attention heads")
    if head_dim % 2:
        raise source.unsupported(f"its heads have {head_dim} dimensions, which rope cannot pair")
    return Architecture(config, kv_heads, head_dim, read_rope(source, head_dim))


def _require_plain_llama(source: Source) -> None:
    kind = source.parse("config.json", _Family)
    architecture = ", ".join(kind.architectures or [kind.model_type])
    if architecture not in ("LlamaForCausalLM", "llama"):
        raise source.unsupported(f"its architecture is {architecture}, and only LlamaForCausalLM converts")
    if quantisation := kind.quantization_config or kind.quantization:
        raise source.unsupported(f"it is already quantised ({quantisation.get('quant_method', 'method not stated')})")
    if kind.hidden_act not in ("silu", "swish"):
        raise source.unsupported(f"its activation is {kind.hidden_act}, and llama.cpp runs a Llama with silu")


@dataclass(frozen=True)
class Tensor:
    """One tensor under its names in safetensors and in GGUF. A `rotary` one needs `pair_rows`."""

    stored_name: str
    gguf_name: str
    shape: tuple[int, ...]
    rotary: bool = False


def tensors_of(architecture: Architecture) -> Iterator[Tensor]:
    config = architecture.config
    yield Tensor(EMBEDDING, "token_embd.weight", (config.vocab_size, config.hidden_size))
    for layer in range(config.num_hidden_layers):
        yield from _layer(architecture, f"model.layers.{layer}", f"blk.{layer}")
    yield Tensor("model.norm.weight", "output_norm.weight", (config.hidden_size,))
    if not config.tie_word_embeddings:  # llama.cpp uses the embedding when a file has no output tensor
        yield Tensor(HEAD, "output.weight", (config.vocab_size, config.hidden_size))


def _layer(architecture: Architecture, layer: str, block: str) -> Iterator[Tensor]:
    config = architecture.config
    hidden, inner = config.hidden_size, config.intermediate_size
    queries = config.num_attention_heads * architecture.head_dim
    keys = architecture.kv_heads * architecture.head_dim
    yield Tensor(f"{layer}.input_layernorm.weight", f"{block}.attn_norm.weight", (hidden,))
    yield Tensor(f"{layer}.post_attention_layernorm.weight", f"{block}.ffn_norm.weight", (hidden,))
    for stored, name, rows, columns, biased in (
        ("self_attn.q_proj", "attn_q", queries, hidden, config.attention_bias),
        ("self_attn.k_proj", "attn_k", keys, hidden, config.attention_bias),
        ("self_attn.v_proj", "attn_v", keys, hidden, config.attention_bias),
        ("self_attn.o_proj", "attn_output", hidden, queries, config.attention_bias),
        ("mlp.gate_proj", "ffn_gate", inner, hidden, config.mlp_bias),
        ("mlp.up_proj", "ffn_up", inner, hidden, config.mlp_bias),
        ("mlp.down_proj", "ffn_down", hidden, inner, config.mlp_bias),
    ):
        rotary = name in ("attn_q", "attn_k")
        yield Tensor(f"{layer}.{stored}.weight", f"{block}.{name}.weight", (rows, columns), rotary)
        if biased:
            yield Tensor(f"{layer}.{stored}.bias", f"{block}.{name}.bias", (rows,), rotary)
