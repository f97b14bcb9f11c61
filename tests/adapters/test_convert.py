import asyncio
import json
import socket
import subprocess
import sys
import time
import tracemalloc
import unicodedata
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest
from huggingface_hub import snapshot_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from studyseal.adapters.convert import DTYPES, check, convert
from studyseal.adapters.engine import conda, quantiser
from studyseal.adapters.errors import ModelError
from studyseal.adapters.files import sha256_of
from tests.adapters import transformers_logprobs
from tests.adapters.tiny_models import AWKWARD, PROMPTS, QWEN2, QWEN3, SMOLLM3, TEMPLATE, build, next_logprobs

# An f32 cache and plain attention, so that the engine's own rounding stays far below a conversion mistake.
SERVER_FLAGS = "--device none -np 1 -t 1 -c 512 --no-warmup --fit off -fa off -ctk f32 -ctv f32 --host 127.0.0.1"
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
UP = "model.layers.0.mlp.up_proj.weight"


def call(port, path, body=None):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(*(("GET", path) if body is None else ("POST", path, json.dumps(body))))
        return json.load(connection.getresponse())


def wait_until_healthy(server, port, log):
    deadline = time.monotonic() + 60
    while server.poll() is None and time.monotonic() < deadline:
        with suppress(ConnectionError):
            if call(port, "/health").get("status") == "ok":
                return
        time.sleep(0.02)
    pytest.fail(log.read_text(errors="replace"))


@pytest.fixture
def serve(tmp_path):
    prefix = asyncio.run(conda.install("llama.cpp", ["llama.cpp ==9222 cpu*"], print))

    @contextmanager
    def serving(folder, dtype="f32"):
        out, log = tmp_path / "served.gguf", tmp_path / "server.log"
        if dtype in quantiser.DTYPES:
            convert(folder, "tiny", None, tmp_path / "unquantised.gguf")
            program = quantiser.Quantiser(prefix / "bin" / "llama-quantize", "pinned")
            program.run("tiny", tmp_path / "unquantised.gguf", dtype, out)
        else:
            convert(folder, "tiny", dtype, out)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        command = [prefix / "bin" / "llama-server", "-m", out, "--port", str(port), *SERVER_FLAGS.split()]
        with log.open("wb") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as server:
            try:
                wait_until_healthy(server, port, log)
                yield partial(call, port)
            finally:
                server.kill()
                out.unlink()

    return serving


def encoded(folder, texts):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [tokenizer.encode(text, add_special_tokens=False).ids for text in texts]


def tokenized(ask, texts):
    return [ask("/tokenize", {"content": text, "add_special": True})["tokens"] for text in texts]


def logprob_error(ask, config, weights):
    ids = np.random.default_rng(1).integers(3, 1000, 48).tolist()
    # The bias only makes the sampled token printable. The logprobs are reported from before it.
    request = {"prompt": ids, "n_predict": 1, "n_probs": 50, "temperature": 0, "logit_bias": [[70, 100]]}
    top = ask("/completion", request)["completion_probabilities"][0]["top_logprobs"]
    expected = next_logprobs(config, weights, ids)
    return max(abs(entry["logprob"] - expected[entry["id"]]) for entry in top)


def differences_from_transformers(ask, case):
    """For transformers' likeliest tokens after each prefix, how far the served logprob is from its own."""
    differences = []
    for prefix, expected in zip(transformers_logprobs.PREFIXES, transformers_logprobs.stored()[case], strict=True):
        request = {"prompt": prefix, "n_predict": 1, "n_probs": 400, "temperature": 0, "logit_bias": [[70, 100]]}
        top = ask("/completion", request)["completion_probabilities"][0]["top_logprobs"]
        served = {str(entry["id"]): entry["logprob"] for entry in top}
        differences += [abs(served.get(token, -np.inf) - logprob) for token, logprob in expected.items()]
    print(f"{case}: mean {np.mean(differences):.2g}, largest {max(differences):.2g}")
    return differences


def edit(path, key, value):
    described = inner = json.loads(path.read_text())
    *parents, last = (int(part) if part.isdigit() else part for part in key.split("."))
    for parent in parents:
        inner = inner[parent]
    inner[last] = value
    path.write_text(json.dumps(described))


def converted(folder, dtype="f32"):
    convert(folder, "tiny", dtype, folder / "out.gguf")
    return folder / "out.gguf"


def metadata(folder):
    return {key: field.contents() for key, field in gguf.GGUFReader(converted(folder)).fields.items()}


@pytest.mark.engine
def test_smollm2_tokenizes_as_its_own_tokenizer_does_and_answers(serve):
    repository, revision = "HuggingFaceTB/SmolLM2-135M-Instruct", "12fd25f77366fa6b3b4b768ec3050bf629380bac"
    folder = Path(snapshot_download(repository, revision=revision, allow_patterns=["*.json", "model.safetensors"]))
    question = [{"role": "user", "content": "What is the capital of France?"}]
    with serve(folder, "q8_0") as ask:
        assert tokenized(ask, PROMPTS + AWKWARD) == encoded(folder, PROMPTS + AWKWARD)
        reply = ask("/v1/chat/completions", {"messages": question, "temperature": 0, "max_tokens": 8})
    assert "Paris" in reply["choices"][0]["message"]["content"]


@pytest.mark.parametrize("family", ["gpt-2", "llama-bpe", "dbrx", "sentencepiece"])
@pytest.mark.engine
def test_each_tokenizer_family_gives_the_ids_that_tokenizers_gives(serve, tmp_path, family):
    build(tmp_path, family)
    with serve(tmp_path) as ask:
        assert tokenized(ask, PROMPTS + AWKWARD) == encoded(tmp_path, PROMPTS + AWKWARD)


@pytest.mark.parametrize("family", ["llama-bpe", "sentencepiece"])
@pytest.mark.parametrize(("opening", "rendered"), [("", ""), ("{{ bos_token }}", "<s>")])
@pytest.mark.engine
def test_a_chat_starts_with_bos_only_if_its_template_writes_one(serve, tmp_path, family, opening, rendered):
    build(tmp_path, family)
    (tmp_path / "chat_template.jinja").write_text(opening + TEMPLATE)
    [expected] = encoded(tmp_path, [f"{rendered}user: Hello</s>bot:"])
    request = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1, "logit_bias": [[70, 100]]}
    with serve(tmp_path) as ask:
        assert tokenized(ask, [ask("/apply-template", request)["prompt"]]) == [expected]
        assert ask("/v1/chat/completions", request)["usage"]["prompt_tokens"] == len(expected)


@pytest.mark.parametrize("adds_bos", [True, False])
@pytest.mark.engine
def test_a_base_model_starts_with_bos_only_if_its_tokenizer_adds_one(serve, tmp_path, adds_bos):
    build(tmp_path)
    edit(tmp_path / "tokenizer_config.json", "chat_template", None)
    if not adds_bos:
        edit(tmp_path / "tokenizer.json", "post_processor", None)
    with serve(tmp_path) as ask:
        assert tokenized(ask, ["Hello"]) == [[1] * adds_bos + encoded(tmp_path, ["Hello"])[0]]


def test_a_base_model_whose_tokenizer_appends_a_token_is_refused(tmp_path):
    build(tmp_path)
    edit(tmp_path / "tokenizer_config.json", "chat_template", None)
    text, start = {"Sequence": {"id": "A", "type_id": 0}}, {"SpecialToken": {"id": "<s>", "type_id": 0}}
    edit(tmp_path / "tokenizer.json", "post_processor.single", [text, start])
    with pytest.raises(ModelError, match="adds other tokens"):
        check(tmp_path, "tiny", for_chat=False)


def test_rows_that_q4_0_cannot_divide_are_refused_without_the_weights(tmp_path):
    build(tmp_path)
    check(tmp_path, "tiny", "q4_k_m")
    with pytest.raises(ModelError, match=r"down_proj\.weight have 80"):
        check(tmp_path, "tiny", "q4_0")


@pytest.mark.parametrize(
    "changes",
    [
        pytest.param({}, id="grouped queries"),
        pytest.param({"tie_word_embeddings": True, "num_key_value_heads": 4, "rope_theta": 500.0}, id="tied"),
        pytest.param({"head_dim": 32, "attention_bias": True, "mlp_bias": True}, id="wide heads and biases"),
        pytest.param({"rope_scaling": {"type": "linear", "factor": 4.0}}, id="linear rope"),
        pytest.param({"rope_scaling": LLAMA3_ROPE}, id="llama3 rope"),
        pytest.param({"rope_parameters": LLAMA3_ROPE | {"rope_theta": 300.0}}, id="transformers 5"),
    ],
)
@pytest.mark.engine
def test_served_logprobs_match_an_independent_forward_pass(serve, tmp_path, changes):
    config, weights = build(tmp_path, **changes)
    with serve(tmp_path) as ask:
        assert logprob_error(ask, config, weights) < 1e-3


@pytest.mark.parametrize(("dtype", "tolerance"), [("q8_0", 0.15), ("f16", 0.01), ("bf16", 0.08)])
@pytest.mark.engine
def test_smaller_dtypes_stay_close_to_the_forward_pass(serve, tmp_path, dtype, tolerance):
    config, weights = build(tmp_path)
    with serve(tmp_path, dtype) as ask:
        assert logprob_error(ask, config, weights) < tolerance


@pytest.mark.parametrize("case", transformers_logprobs.CASES)
@pytest.mark.engine
def test_served_logprobs_match_those_of_transformers(serve, tmp_path, case):
    build(tmp_path, **transformers_logprobs.CASES[case])
    with serve(tmp_path) as ask:
        assert max(differences_from_transformers(ask, case)) < 1e-3


@pytest.mark.parametrize("case", ["qwen2", "qwen3", "smollm3"])
@pytest.mark.parametrize(("dtype", "tolerance"), [("q8_0", 0.2), ("q4_k_m", 1.2), ("q4_0", 1.7)])
@pytest.mark.engine
def test_quantised_logprobs_stay_close_to_those_of_transformers(serve, tmp_path, case, dtype, tolerance):
    build(tmp_path, **transformers_logprobs.CASES[case])
    with serve(tmp_path, dtype) as ask:
        assert np.mean(differences_from_transformers(ask, case)) < tolerance


@pytest.mark.engine
def test_qwens_tokenizer_gives_the_same_ids_only_for_text_in_nfc(serve, tmp_path):
    build(tmp_path, "qwen2", **QWEN2)
    normalised = [unicodedata.normalize("NFC", text) for text in PROMPTS + AWKWARD]
    with serve(tmp_path) as ask:
        assert tokenized(ask, normalised) == encoded(tmp_path, PROMPTS + AWKWARD)
        assert tokenized(ask, ["cafe\u0301"]) != encoded(tmp_path, ["cafe\u0301"])


@pytest.mark.engine
def test_qwens_ordinary_token_that_looks_like_an_end_token_is_not_found_in_text(serve, tmp_path):
    build(tmp_path, "qwen2", **QWEN2)
    edit(tmp_path / "tokenizer.json", "added_tokens", [])
    edit(tmp_path / "tokenizer_config.json", "eos_token", "<unk>")
    with serve(tmp_path) as ask:
        assert tokenized(ask, ["struck</s> out"]) == encoded(tmp_path, ["struck</s> out"])


def test_a_qwen_has_the_tokens_that_transformers_takes_from_its_other_files_and_a_llama_keeps_its_bytes(tmp_path):
    def add_tokens():
        (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2, 0]}')
        listed = {"1": {"content": "<s>", "special": True}, "1202": {"content": "</think>"}}
        edit(tmp_path / "tokenizer_config.json", "added_tokens_decoder", listed)

    build(tmp_path)
    before = sha256_of(converted(tmp_path))
    add_tokens()
    assert sha256_of(converted(tmp_path)) == before
    build(tmp_path, "qwen2", **QWEN3)
    add_tokens()
    fields = metadata(tmp_path)
    assert [fields[f"tokenizer.ggml.{kind}_token_id"] for kind in ("eos", "eot")] == [2, 0]
    assert fields["tokenizer.ggml.tokens"][1201:1204] == ["<think>", "</think>", "<unused 1203>"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        (QWEN2 | {"use_sliding_window": True, "max_window_layers": 1}, "sliding window"),
        (QWEN3 | {"layer_types": ["full_attention", "sliding_attention"]}, "sliding window"),
        (SMOLLM3 | {"use_sliding_window": True, "sliding_window": 8}, "sliding window"),
        (SMOLLM3 | {"no_rope_layer_interval": 2}, "not every fourth"),
        (SMOLLM3 | {"no_rope_layers": [1, 1, 1, 1, 1]}, "not every fourth"),
        (SMOLLM3 | {"mlp_bias": True}, "mlp_bias"),
        (QWEN3 | {"attention_bias": True}, "attention_bias"),
        (QWEN2 | {"head_dim": 32}, "do not add up"),
        (QWEN2 | {"rope_scaling": {"type": "yarn", "factor": 4.0}}, "rope scaling is yarn"),
        (SMOLLM3 | {"rope_scaling": LLAMA3_ROPE}, "rope scaling is llama3"),
        ({"architectures": ["Qwen3MoeForCausalLM"]}, "architecture is Qwen3Moe"),
    ],
)
def test_a_qwen_or_smollm3_that_llama_cpp_would_run_differently_is_refused(tmp_path, changes, cause):
    build(tmp_path, **changes)
    with pytest.raises(ModelError, match=f"^tiny.*{cause}"):
        check(tmp_path, "tiny")


def test_rows_that_q8_0_cannot_divide_are_f16_and_norms_are_f32(tmp_path):
    build(tmp_path)
    types = {tensor.name: tensor.tensor_type.name for tensor in gguf.GGUFReader(converted(tmp_path, "q8_0")).tensors}
    assert [types[f"blk.0.ffn_{name}.weight"] for name in ("up", "down", "norm")] == ["Q8_0", "F16", "F32"]


@pytest.mark.parametrize("stored", [ml_dtypes.bfloat16, np.float16])
def test_narrow_shards_give_the_same_bytes_as_one_f32_file(tmp_path, stored):
    _, weights = build(tmp_path)
    weights = {name: values.astype(stored) for name, values in weights.items()}
    save_file({name: values.astype(np.float32) for name, values in weights.items()}, tmp_path / "model.safetensors")
    whole = converted(tmp_path).read_bytes()
    (tmp_path / "model.safetensors").unlink()
    shards = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(weights)}
    for file in set(shards.values()):
        save_file({name: weights[name] for name in weights if shards[name] == file}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (tmp_path / "consolidated.safetensors").write_text("not in the index")
    assert converted(tmp_path).read_bytes() == whole


def test_the_bytes_do_not_depend_on_the_process_the_folder_or_the_name(tmp_path):
    build(tmp_path, "sentencepiece")
    moved = tmp_path / "moved"
    build(moved, "sentencepiece")
    script = (
        "from pathlib import Path; from studyseal.adapters.convert import convert;"
        "convert(Path(), 'another name', 'q8_0', Path('other.gguf'))"
    )
    subprocess.run([sys.executable, "-c", script], cwd=moved, check=True)
    assert (moved / "other.gguf").read_bytes() == converted(tmp_path, "q8_0").read_bytes()


def test_a_large_model_needs_less_memory_than_one_of_its_tensors_and_keeps_its_heads_whole(tmp_path):
    _, weights = build(tmp_path, hidden_size=96, head_dim=6, num_attention_heads=20000, num_hidden_layers=1)
    queries = weights["model.layers.0.self_attn.q_proj.weight"]
    tracemalloc.start()
    out = converted(tmp_path, "q8_0")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < queries.nbytes
    [written] = [tensor for tensor in gguf.GGUFReader(out).tensors if tensor.name == "blk.0.attn_q.weight"]
    last_head = gguf.dequantize(written.data[-6:], written.tensor_type)
    assert last_head == pytest.approx(queries[-6:][[0, 3, 1, 4, 2, 5]], abs=0.005)


def test_every_end_token_in_the_config_is_kept(tmp_path):
    build(tmp_path, eos_token_id=[0, 2, 9])
    fields = metadata(tmp_path)
    assert [fields[f"tokenizer.ggml.{kind}_token_id"] for kind in ("eos", "eot", "eom")] == [2, 0, 9]


def test_named_templates_keep_the_default_and_the_one_for_tools(tmp_path):
    build(tmp_path)
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]
    edit(tmp_path / "tokenizer_config.json", "chat_template", named)
    fields = metadata(tmp_path)
    assert (fields["tokenizer.chat_template"], fields["tokenizer.chat_template.tool_use"]) == ("plain", "tools")


def test_tensors_that_only_repeat_the_model_change_nothing(tmp_path):
    _, weights = build(tmp_path, tie_word_embeddings=True)
    plain = converted(tmp_path).read_bytes()
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"]
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = np.ones(8, np.float32)
    save_file(weights, tmp_path / "model.safetensors")
    assert converted(tmp_path).read_bytes() == plain


def test_check_needs_no_weights(tmp_path):
    build(tmp_path)
    (tmp_path / "model.safetensors").unlink()
    check(tmp_path, "tiny")


def test_another_architecture_is_named_with_the_way_out(tmp_path):
    (tmp_path / "config.json").write_text('{"architectures": ["GPT2LMHeadModel"], "n_embd": 768}')
    with pytest.raises(ModelError, match=r"^org/model .*GPT2LMHeadModel.*GGUF.*vllm adapter"):
        check(tmp_path, "org/model")


@pytest.mark.parametrize(
    ("file", "key", "value", "cause"),
    [
        ("config.json", "hidden_act", "gelu", "activation is gelu"),
        ("config.json", "quantization_config", {"quant_method": "awq"}, r"already quantised \(awq\)"),
        ("config.json", "rope_scaling", {"type": "dynamic", "factor": 2}, "rope scaling is dynamic"),
        ("config.json", "rope_parameters", {"rope_type": "yarn", "factor": 2}, "rope scaling is yarn"),
        ("config.json", "rope_scaling", {"rope_type": "llama3", "factor": 2}, "no low_freq_factor"),
        ("config.json", "partial_rotary_factor", 0.5, "only part of each head"),
        ("config.json", "num_key_value_heads", 3, "unevenly"),
        ("config.json", "head_dim", 15, "15 dimensions"),
        ("config.json", "hidden_size", "wide", "config.json cannot be read .`hidden_size` has a value"),
        ("config.json", "vocab_size", 100, "vocab_size is 100"),
        ("config.json", "eos_token_id", [4, 5, 6], "4 end-of-sequence tokens"),
        ("tokenizer.json", "normalizer", {"type": "NFKC"}, "normaliser.*NFKC"),
        ("tokenizer.json", "pre_tokenizer", {"type": "Metaspace"}, "pre-tokenizer.*Metaspace"),
        ("tokenizer.json", "pre_tokenizer.add_prefix_space", True, "unknown pre-tokenizer"),
        ("tokenizer.json", "model.ignore_merges", True, "with ignore_merges"),
        ("tokenizer.json", "model", {"type": "Unigram", "vocab": []}, "is Unigram"),
        ("tokenizer.json", "model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("tokenizer.json", "added_tokens.1.rstrip", True, "'<s>' sets"),
        ("tokenizer.json", "added_tokens.1.id", 1279, "two ids"),
        ("tokenizer_config.json", "chat_template", None, "no chat template"),
        ("tokenizer_config.json", "eos_token", None, "0 end-of-sequence tokens"),
        ("tokenizer_config.json", "eos_token", "<end>", "'<end>', which tokenizer.json lacks"),
    ],
)
def test_what_llama_cpp_would_get_wrong_is_refused(tmp_path, file, key, value, cause):
    build(tmp_path)
    edit(tmp_path / file, key, value)
    with pytest.raises(ModelError, match=f"^tiny.*{cause}"):
        check(tmp_path, "tiny")


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("model.merges", [], "would form the token"),
        ("model.vocab", {"a": 3}, "no token <0x00>"),
        ("added_tokens.1.normalized", True, "'<s>' sets"),
    ],
)
def test_a_sentencepiece_tokenizer_that_llama_cpp_would_not_follow_is_refused(tmp_path, key, value, cause):
    build(tmp_path, "sentencepiece")
    edit(tmp_path / "tokenizer.json", key, value)
    with pytest.raises(ModelError, match=cause):
        check(tmp_path, "tiny")


@pytest.mark.parametrize("file", ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"])
def test_a_cut_off_or_missing_file_is_named(tmp_path, file):
    build(tmp_path)
    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:-9])
    with pytest.raises(ModelError, match=f"{file} cannot be read"):
        converted(tmp_path)
    (tmp_path / file).unlink()
    with pytest.raises(ModelError, match=f"{file} is missing"):
        converted(tmp_path)


@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("model.layers.0.self_attn.q_norm.weight", np.ones(16, np.float32), "has the tensor .*q_norm"),
        ("lm_head.weight", np.ones((1280, 64), np.float32), "ties the embeddings"),
        (UP, None, "lack the tensor .*up_proj"),
        (UP, np.ones((64, 80), np.float32), r"shape \(64, 80\)"),
        (UP, np.ones((80, 64), np.int8), "is I8"),
        (UP, np.full((80, 64), np.nan, np.float32), "holds nan"),
        (UP, np.full((80, 64), 1e5, np.float32), "too large for f16"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, name, values, cause):
    _, weights = build(tmp_path, tie_word_embeddings=True)
    weights[name] = values
    save_file({key: kept for key, kept in weights.items() if kept is not None}, tmp_path / "model.safetensors")
    with pytest.raises(ModelError, match=cause):
        converted(tmp_path, "f16")


def test_an_index_cannot_point_outside_the_folder(tmp_path):
    build(tmp_path)
    build(tmp_path / "inner")
    (tmp_path / "inner/model.safetensors.index.json").write_text('{"weight_map": {"a": "../model.safetensors"}}')
    with pytest.raises(ModelError, match="outside the model's folder"):
        converted(tmp_path / "inner")


def test_an_unknown_dtype_lists_the_known_ones(tmp_path):
    with pytest.raises(ModelError, match=", ".join(DTYPES)):
        converted(tmp_path, "q4_k_m")
