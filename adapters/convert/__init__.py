"""Llama, Qwen2, Qwen3 and SmolLM3 safetensors, checked and converted to one GGUF file that llama.cpp serves.

Weights are read and encoded a few rows at a time.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import ml_dtypes  # noqa: F401  (importing it gives numpy the bfloat16 that safetensors asks for)
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Encoding
from numpy.typing import NDArray
from pydantic import BaseModel

from studyseal.adapters.convert import network
from studyseal.adapters.convert.network import EMBEDDING, HEAD, Architecture, Source, Tensor
from studyseal.adapters.convert.tokenizer import Chat, Vocabulary, read_chat, read_vocabulary
from studyseal.adapters.errors import ModelError

# Converted files are cached under this number. Raise it whenever the same folder would give other bytes.
VERSION = 1
INDEX = "model.safetensors.index.json"
CHUNK_VALUES = 1 << 19
FILE_TYPES = {
    "q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
    "f16": gguf.LlamaFileType.MOSTLY_F16,
    "bf16": gguf.LlamaFileType.MOSTLY_BF16,
    "f32": gguf.LlamaFileType.ALL_F32,
}
DTYPES: tuple[str, ...] = tuple(FILE_TYPES)

# The largest number that each encoding holds.
_LARGEST = {
    Encoding.Q8_0: 127 * float(np.finfo(np.float16).max),  # a block is int8 values times one f16 scale
    Encoding.F16: float(np.finfo(np.float16).max),
    Encoding.BF16: (2 - 2**-7) * 2.0**127,
    Encoding.F32: float(np.finfo(np.float32).max),
}

_open: Any = safetensors.safe_open  # its stub has no types


def check(folder: Path, name: str, dtype: str | None = None, *, for_chat: bool = True) -> None:
    """Raise ModelError unless the model converts faithfully, as far as can be told without its weights."""
    architecture, _, chat = _read_small_files(Source(folder, name))
    if for_chat and not chat.template:
        raise ModelError(
            f"{name} has no chat template, so messages cannot be turned into a prompt. For a base model, set "
            "`endpoint: completions` in each block. Or use its instruct version, or add chat_template.jinja to a copy."
        )
    # For every other dtype, such rows fall back to f16.
    block, _ = gguf.GGML_QUANT_SIZES[Encoding.Q4_0]
    for tensor in network.tensors_of(architecture):
        if dtype == "q4_0" and len(tensor.shape) > 1 and tensor.shape[-1] % block:
            raise ModelError(
                f"{name}: q4_0 needs rows of a multiple of {block} values, and those of {tensor.stored_name} have "
                f"{tensor.shape[-1]}. Choose another `dtype`."
            )


def convert(folder: Path, name: str, dtype: str | None, out: Path) -> None:
    """Write `out`, whose bytes depend on the folder's contents and `dtype` alone. An error can leave it partial.

    Without a `dtype` each matrix keeps its own, so that a quantiser reads weights that were never rounded.
    """
    if dtype and dtype not in DTYPES:
        raise ModelError(f"{name} cannot be converted to {dtype}. Choose one of {', '.join(DTYPES)}.")
    source = Source(folder, name)
    architecture, vocabulary, chat = _read_small_files(source)
    tensors = list(network.tensors_of(architecture))
    stored = read_checkpoint(source, tensors)
    dtypes = {tensor: dtype or stored[tensor.stored_name].dtype.lower() for tensor in tensors}
    encodings = {tensor: encoding_of(tensor, dtypes[tensor]) for tensor in tensors}
    # There is no general.name: `name` can be a path, and llama.cpp changes its tokenizer for some names.
    with closing(gguf.GGUFWriter(out, architecture.family.name)) as writer:
        writer.add_file_type(FILE_TYPES[dtypes[tensors[0]]])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        architecture.describe(writer)
        vocabulary.describe(writer)
        chat.describe(writer)
        _write_header(writer, architecture, encodings)
        if divisors := architecture.rope.divisors:
            writer.write_tensor_data(np.array(divisors, np.float32))
        for tensor in tensors:
            chunks = stored[tensor.stored_name].chunks(row_multiple=architecture.head_dim if tensor.rotary else 1)
            if tensor.rotary:
                chunks = (network.pair_rows(heads, architecture.head_dim) for heads in chunks)
            writer.write_tensor_data(encode(source, tensor, encodings[tensor], chunks))


class _Index(BaseModel):
    weight_map: dict[str, str]


@dataclass(frozen=True)
class StoredTensor:
    """A tensor as a safetensors file holds it."""

    path: Path
    name: str
    shape: tuple[int, ...]
    dtype: str

    def chunks(self, row_multiple: int = 1) -> Iterator[NDArray[np.float32]]:
        step = row_multiple * math.ceil(CHUNK_VALUES / row_multiple / math.prod(self.shape[1:]))
        for start in range(0, self.shape[0], step):
            # An open file keeps every page that was read from it mapped, so it is opened for each chunk.
            with _open(self.path, "numpy") as file:
                rows = file.get_slice(self.name)[start : min(start + step, self.shape[0])]
            yield rows.astype(np.float32)


def read_checkpoint(source: Source, tensors: Sequence[Tensor]) -> dict[str, StoredTensor]:
    """Every tensor of the layout, with its expected shape. Anything else that the files hold is accounted for."""
    stored: dict[str, StoredTensor] = {}
    for file in _files(source):
        for entry in _contents(source, file):
            if stored.setdefault(entry.name, entry) is not entry:
                raise source.broken(f"the tensor {entry.name} is in two files")
    for tensor in tensors:
        _require(source, tensor, stored.get(tensor.stored_name))
    for name in sorted(stored.keys() - {tensor.stored_name for tensor in tensors}):
        _require_redundant(source, name, stored)
    return stored


def _files(source: Source) -> list[str]:
    if not source.has(INDEX):
        return ["model.safetensors"]
    files = sorted(set(source.parse(INDEX, _Index).weight_map.values()))
    for file in files:
        if Path(file).is_absolute() or ".." in Path(file).parts:
            raise source.broken(f"{INDEX} names {file}, which is outside the model's folder")
    return files


def _contents(source: Source, file: str) -> list[StoredTensor]:
    path = source.path(file)
    try:
        with _open(path, "numpy") as opened:
            views = {name: opened.get_slice(name) for name in opened.offset_keys()}
            return [StoredTensor(path, name, tuple(view.get_shape()), view.get_dtype()) for name, view in views.items()]
    except (OSError, safetensors.SafetensorError) as error:
        raise source.broken(f"{file} cannot be read ({error})") from error


def _require(source: Source, tensor: Tensor, found: StoredTensor | None) -> None:
    if found is None:
        raise source.broken(f"its weights lack the tensor {tensor.stored_name}")
    if found.dtype not in ("BF16", "F16", "F32"):
        raise source.unsupported(f"its tensor {found.name} is {found.dtype}, and only BF16, F16 and F32 convert")
    if found.shape != tensor.shape:
        raise source.broken(f"the tensor {found.name} has shape {found.shape}, but config.json implies {tensor.shape}")


def _require_redundant(source: Source, name: str, stored: Mapping[str, StoredTensor]) -> None:
    if name.endswith(".rotary_emb.inv_freq"):  # old checkpoints saved it; transformers computes it from config.json
        return
    if name != HEAD:
        raise source.unsupported(f"it has the tensor {name}, which the network in its config.json does not")
    head, embedding = stored[HEAD], stored[EMBEDDING]
    alike = (head.shape, head.dtype) == (embedding.shape, embedding.dtype)
    if not (alike and all(map(np.array_equal, head.chunks(), embedding.chunks()))):
        raise source.unsupported(f"its config.json ties the embeddings, but {HEAD} differs from {EMBEDDING}")


def encoding_of(tensor: Tensor, dtype: str) -> Encoding:
    if len(tensor.shape) == 1:  # llama.cpp applies norms and biases in f32
        return Encoding.F32
    wanted = Encoding[dtype.upper()]
    block, _ = gguf.GGML_QUANT_SIZES[wanted]
    return Encoding.F16 if tensor.shape[-1] % block else wanted


def byte_count(tensor: Tensor, encoding: Encoding) -> int:
    return int(np.prod(gguf.quant_shape_to_byte_shape(tensor.shape, encoding)))


def encode(
    source: Source, tensor: Tensor, encoding: Encoding, chunks: Iterable[NDArray[np.float32]]
) -> NDArray[np.uint8]:
    encoded = np.empty(byte_count(tensor, encoding), np.uint8)
    filled = 0
    for chunk in chunks:
        if not np.isfinite(largest := float(np.abs(chunk).max())):
            raise source.broken(f"the tensor {tensor.stored_name} holds {largest}")
        if largest > _LARGEST[encoding]:
            raise ModelError(
                f"{source.name}: the tensor {tensor.stored_name} holds {largest:g}, which is too large for "
                f"{encoding.name.lower()}. Convert it as f32."
            )
        part = gguf.quantize(chunk, encoding).ravel().view(np.uint8)
        encoded[filled : filled + part.size] = part
        filled += part.size
    return encoded


def _read_small_files(source: Source) -> tuple[Architecture, Vocabulary, Chat]:
    architecture = network.read_architecture(source)
    vocabulary = read_vocabulary(source, architecture)
    return architecture, vocabulary, read_chat(source, architecture, vocabulary.tokens)


def _write_header(writer: gguf.GGUFWriter, architecture: Architecture, encodings: Mapping[Tensor, Encoding]) -> None:
    """Sizes follow from shapes, so the header can be written before any weight is read."""
    float32 = np.dtype(np.float32)
    if divisors := architecture.rope.divisors:
        writer.add_tensor_info("rope_freqs.weight", (len(divisors),), float32, len(divisors) * float32.itemsize)
    for tensor, encoding in encodings.items():
        writer.add_tensor_info(tensor.gguf_name, tensor.shape, float32, byte_count(tensor, encoding), encoding)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
