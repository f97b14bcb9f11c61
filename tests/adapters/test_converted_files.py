"""What the llama.cpp adapter converts, keeps in the cache and says in the boot receipt. No server is started."""

import asyncio
import json
import os
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import gguf
import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from studyseal.adapters import llamacpp
from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.convert import convert
from studyseal.adapters.engine import conda, quantiser, weights
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.files import sha256_of
from tests.adapters.tiny_models import QWEN2, build

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("STUDYSEAL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def with_llamacpp(tmp_path, monkeypatch):
    """Gives a function that switches to a new cache, which has the pinned llama.cpp and no model."""
    prefix = asyncio.run(conda.install(llamacpp.PACKAGE, llamacpp.SPECS, print))

    def switch(name="cache"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "programs").symlink_to(prefix.parent)
        monkeypatch.setenv("STUDYSEAL_CACHE", str(tmp_path / name))

    return switch


def model_in(folder, dtype=None):
    return Model("llamacpp", "tiny", folder, 1, 1, path=folder, dtype=dtype, executable=sys.executable)


def prepared(model, requests=(CHAT,)):
    said = []
    launch = asyncio.run(ADAPTERS["llamacpp"].prepare(model, requests, said.append))
    return Path(launch.command[launch.command.index("--model") + 1]), launch.asked, " ".join(said)


def scripted_quantiser(folder, script, package="one"):
    (folder / "quantise").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "quantise").chmod(0o755)
    return quantiser.Quantiser(folder / "quantise", package)


def kept(cache):
    return [path.suffix for path in (cache / "models").iterdir() if path.suffix != ".lock"]


@pytest.mark.parametrize(("dtype", "encoding"), [("q4_0", "Q4_0"), ("q4_k_m", "Q4_K")])
@pytest.mark.engine
def test_4_bit_files_are_the_same_anywhere_and_name_their_quantiser(
    with_llamacpp, tmp_path, monkeypatch, dtype, encoding
):
    build(tmp_path / "here", hidden_size=256, intermediate_size=96)
    with_llamacpp()
    monkeypatch.setattr(quantiser, "usable_cores", lambda: 1)
    path, asked, _ = prepared(model_in(tmp_path / "here", dtype))
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(path).tensors}
    assert (types["blk.0.ffn_up.weight"], kept(tmp_path / "cache")) == (encoding, [".gguf"])
    assert "/llama.cpp-9222-" in asked["converted"]["quantiser"]
    assert asked["converted"]["sha256"] == sha256_of(path)
    assert str(tmp_path) not in json.dumps(asked)

    with_llamacpp("other-cache")
    monkeypatch.setattr(quantiser, "usable_cores", lambda: 3)
    monkeypatch.setenv("STUDYSEAL_OFFLINE", "1")
    moved = model_in((tmp_path / "here").rename(tmp_path / "there"), dtype)
    (_, again, first), (_, _, second) = prepared(moved), prepared(moved)
    assert (again, "Converting" in first, "Converting" in second) == (asked, True, False)


@pytest.mark.parametrize("stored", [ml_dtypes.bfloat16, np.float16, np.float32])
def test_the_quantiser_reads_weights_that_were_never_rounded(tmp_path, stored):
    narrowed = {name: values.astype(stored) for name, values in build(tmp_path)[1].items()}
    save_file(narrowed, tmp_path / "model.safetensors")
    convert(tmp_path, "tiny", None, tmp_path / "out.gguf")
    embedding = gguf.GGUFReader(tmp_path / "out.gguf").tensors[0]
    assert embedding.data.tobytes() == narrowed["model.embed_tokens.weight"].tobytes()


def test_another_quantiser_makes_another_file(cache, tmp_path):
    build(tmp_path / "tiny", intermediate_size=96)
    for package in ("one", "two"):
        program = scripted_quantiser(tmp_path, f'printf {package} > "$2"', package)
        assert weights.obtain(model_in(tmp_path / "tiny", "q4_0"), print, program).path.read_text() == package


def test_a_failed_quantiser_is_quoted_and_leaves_no_file(cache, tmp_path):
    build(tmp_path / "tiny", intermediate_size=96)
    program = scripted_quantiser(tmp_path, 'echo half > "$2"; echo "disk full" >&2; exit 3')
    with pytest.raises(EngineError, match=r"^tiny: .*exit code 3 while making q4_0.\n  disk full"):
        weights.obtain(model_in(tmp_path / "tiny", "q4_0"), print, program)
    assert kept(cache) == []


def test_ctrl_c_ends_the_quantiser_and_leaves_no_file(cache, tmp_path):
    build(tmp_path / "tiny", intermediate_size=96)
    script = f'echo half > "$2"; echo $$ > "{tmp_path}/pid"; sleep 0.1; kill -INT $PPID; exec sleep 60'
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            weights.obtain(model_in(tmp_path / "tiny", "q4_0"), print, scripted_quantiser(tmp_path, script))
    finally:
        signal.signal(signal.SIGINT, before)
    assert kept(cache) == []
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_conversion_needs_room_for_the_quantisers_input_too_unless_it_is_cached(cache, tmp_path, monkeypatch):
    build(tmp_path / "tiny", intermediate_size=96)
    stored = (tmp_path / "tiny/model.safetensors").stat().st_size
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=stored))
    with pytest.raises(ModelError, match="Free some space"):
        weights.obtain(model_in(tmp_path / "tiny", "q4_0"), print, scripted_quantiser(tmp_path, 'cp "$1" "$2"'))
    converted = weights.obtain(model_in(tmp_path / "tiny"), print)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    assert weights.obtain(model_in(tmp_path / "tiny"), print) == converted


def test_a_study_with_its_own_executable_needs_room_for_the_pinned_quantiser(cache, tmp_path, monkeypatch):
    build(tmp_path / "tiny", intermediate_size=96)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=10**9))
    ADAPTERS["llamacpp"].check(model_in(tmp_path / "tiny", "q8_0"))
    with pytest.raises(ModelError, match=r"needs 1\.2 GB"):
        ADAPTERS["llamacpp"].check(model_in(tmp_path / "tiny", "q4_k_m"))


def test_a_base_model_is_converted_only_if_no_request_is_a_chat(cache, tmp_path):
    build(tmp_path / "tiny")
    (tmp_path / "tiny/tokenizer_config.json").write_text('{"eos_token": "</s>"}')
    model, completion = model_in(tmp_path / "tiny"), CHAT | {"endpoint": "completions"}
    ADAPTERS["llamacpp"].check(model)
    path, _, _ = prepared(model, [completion])
    assert "tokenizer.chat_template" not in gguf.GGUFReader(path).fields
    with pytest.raises(ModelError, match="no chat template"):
        prepared(model, [completion, CHAT])
    (tmp_path / "tiny/own.gguf").touch()
    assert {prepared(model, [request])[0].name for request in (completion, CHAT)} == {"own.gguf"}


def test_a_prompt_outside_nfc_is_refused_only_where_the_tokenizer_would_normalise_it(cache, tmp_path):
    accented = CHAT | {"messages": [{"role": "user", "content": "A cafe\u0301 in Paris"}]}
    build(tmp_path / "llama")
    build(tmp_path / "qwen", "qwen2", **QWEN2)
    prepared(model_in(tmp_path / "llama"), [CHAT, accented])
    prepared(model_in(tmp_path / "qwen"), [CHAT])
    with pytest.raises(ModelError, match=r"has 'cafe\\u0301', which is not in Unicode NFC"):
        prepared(model_in(tmp_path / "qwen"), [CHAT, accented])
