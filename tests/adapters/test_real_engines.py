"""Short studies on real engines. They assert what must be proven, never how often outputs fork."""

import asyncio
import hashlib
import json
import os
import re
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from studyseal.adapters import llamacpp
from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.engine import conda, process, vllm_needs
from studyseal.adapters.engine.hardware import visible_gpus
from studyseal.adapters.errors import EngineError
from studyseal.adapters.transport import open_client
from studyseal.adapters.withheld import Withheld
from studyseal.harness.study.files import PROMPTS
from tests.support import SMOL, forge, outcome, read_lines, records, stored_receipts

ROWS = read_lines(PROMPTS)[1:3]
# Reading the prompt is most of llama.cpp's time here, and it caches single tokens, so it gets shorter ones.
SHORT_ROWS = [
    {"id": "tides", "prompt": "Explain to a child of nine why the sea has two high tides a day and not only one."},
    {
        "id": "chain",
        "messages": [
            {"role": "system", "content": "You repair bicycles."},
            {"role": "user", "content": "My new chain skips on the smallest sprocket when I push hard. What is worn?"},
        ],
    },
]
SHORT = {"max_tokens": 12}
VLLM_ARGUMENTS = ["--gpu-memory-utilization", "0.3"] if visible_gpus() else ["--enforce-eager"]
VLLM = vllm_needs.find_executable()
needs_vllm = pytest.mark.skipif(
    not VLLM or bool(vllm_needs.cuda_of(VLLM) and vllm_needs.obstacles(VLLM)),
    reason="no vllm that runs here is on PATH",
)


def prepared(adapter, folder):
    model = Model(adapter, SMOL["model"], folder, 60, 60, revision=SMOL["revision"])
    return asyncio.run(ADAPTERS[adapter].prepare(model, [{"messages": [], "max_tokens": 1}], print))


@contextmanager
def started_by_someone_else(adapter, folder, arguments=()):
    async def start():
        log = folder / "engine.log"
        engine = await stack.enter_async_context(process.start(command, os.environ | launch.env, folder, log, None))
        async with open_client(url, None, 60, Withheld()) as client:
            await engine.wait_until_ready(client, 900)

    launch, port = prepared(adapter, folder), process.free_port()
    url = f"http://127.0.0.1:{port}/v1"
    command = [*launch.command, *arguments, "--host", "127.0.0.1", "--port", str(port)]
    stack = AsyncExitStack()
    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        try:
            runner.run(start())
            yield {"model": SMOL["model"], "base_url": url}
        finally:
            runner.run(stack.aclose())


@pytest.fixture(scope="module")
def running_llamacpp(tmp_path_factory):
    """One server for every test that attaches to it."""
    with started_by_someone_else("llamacpp", tmp_path_factory.mktemp("llamacpp"), ["--threads", "1"]) as model:
        yield model


def assert_proven(result, out):
    assert result.code == 0, result.err
    assert len(records(out)) == len(ROWS)
    for record in records(out).values():
        findings = record["verifier"]["findings"]
        assert (findings["proven"], findings["counters_checked"]) == (True, True), findings
        assert findings["cached_tokens"] == [0, findings["expected_hit"]] * 2
        assert findings["compared"] == ["text", "token_ids", "logprobs"]
        assert [each["differing"] for each in findings["comparisons"] if each["cause"] is None] == [0, 0]
    [boot] = stored_receipts(out, "boot")
    config = Path(hf_hub_download(SMOL["model"], "tokenizer_config.json", revision=SMOL["revision"]))
    template = json.loads(config.read_bytes())["chat_template"]
    assert boot["reported"]["chat_template_sha256"] == hashlib.sha256(template.encode()).hexdigest()
    assert boot["reported"]["version"]
    return boot


@pytest.mark.alone
def test_a_study_on_launched_llamacpp(run_study, out):
    """The one test in which llama.cpp has as many threads as a user's would."""
    result = run_study({"adapter": "llamacpp", **SMOL}, ROWS, SHORT)
    boot = assert_proven(result, out)
    assert "0 of 2 prompts are too short" in result.err
    assert (boot["reported"]["dtype"], boot["asked"]["weights"]["commit"]) == ("Q8_0", SMOL["revision"])
    assert {record["execution"]["model_revision"] for record in records(out).values()} == {SMOL["revision"]}


@pytest.mark.engine
def test_lockstep_on_launched_llamacpp(run_study, out):
    assert_proven(run_study({"adapter": "llamacpp", **SMOL}, SHORT_ROWS, SHORT | {"lockstep": 2}), out)


@pytest.mark.engine
def test_a_study_on_attached_llamacpp(run_study, out, running_llamacpp):
    assert_proven(run_study({"adapter": "llamacpp", **running_llamacpp}, SHORT_ROWS, SHORT), out)


@pytest.mark.engine
@pytest.mark.parametrize(
    "entry",
    [{"adapter": "openai", "model": "smol"}, {"adapter": "litellm", "model": "openai/smol"}],
    ids=["openai", "litellm"],
)
def test_a_study_through_a_hosted_adapter_on_real_llamacpp(run_study, out, running_llamacpp, entry):
    result = run_study(running_llamacpp | entry | {"provider": "llamacpp"}, SHORT_ROWS, {"max_tokens": 3})
    assert result.code == 0, result.err
    found = [record["verifier"]["findings"] for record in records(out).values()]
    assert [(f["proven"], f["observed"], f["compared"][-1]) for f in found] == [
        (True, ["cold", "warm"] * 2, "logprobs")
    ] * 2


@pytest.mark.engine
def test_a_run_whose_replies_were_edited_and_resealed_passes_verify_and_fails_audit(
    run_study, cli, out, running_llamacpp
):
    block = {"max_tokens": 64, "sequence": ["cold", "warm"], "chains": 1}
    run_study({"adapter": "llamacpp", **running_llamacpp}, SHORT_ROWS, block)
    options = ("--tokens", 110, "--json")
    # This starts the run's own model, and the second audit uses the server that is up.
    honest = cli("audit", out, "--revision", SMOL["revision"], "--dtype", "q8_0", "--out", "copy", *options)
    assert (honest.code, honest.json["verdict"]) == (0, "consistent"), honest.out

    def edit(reply):
        message = reply["choices"][0]["message"]
        message["content"] = re.sub(r" the ", " no ", message["content"])

    forge(out, edit)
    assert cli("verify", out).code == 0
    forged = cli("audit", out, "--base-url", running_llamacpp["base_url"], *options)
    assert (forged.code, forged.json["verdict"], cli("verify", out).code) == (1, "inconsistent", 0)
    assert forged.json["models"][0]["suspects"]


@pytest.mark.engine
def test_real_llamacpp_ignores_salts_so_the_vllm_adapter_proves_nothing_on_it(run_study, running_llamacpp):
    result = run_study({"adapter": "vllm", **running_llamacpp}, SHORT_ROWS, SHORT)
    assert (result.code, "ignores `cache_salt`" in result.err) == (1, True)


@pytest.mark.engine
def test_a_local_gguf_runs_and_tokens_that_llamacpp_does_not_list_are_counted(run_study, out, tmp_path):
    command = prepared("llamacpp", tmp_path).command
    (tmp_path / "smol.gguf").symlink_to(command[command.index("--model") + 1])
    run_study({"adapter": "local", "model": "smol.gguf"}, [{"id": "a", "prompt": "日本語で書いて: こんにちは"}], SHORT)
    record = records(out)["a"]
    assert (outcome(record)[2], record["execution"]["model"]) == (None, "smol.gguf")
    assert record["verifier"]["findings"]["unlisted_tokens"] > 0
    assert "compared only as text" in record["truth_boundary"]


@pytest.mark.engine
def test_a_file_that_is_no_gguf_shows_llamacpps_own_reason(run_study, out, tmp_path):
    (tmp_path / "page.gguf").write_text("<html>Not found</html>")
    # llama.cpp writes its log from a thread, and on a busy machine sometimes exits before that has caught up.
    for attempt in range(1, 6):
        result = run_study({"adapter": "llamacpp", "model": "page.gguf"}, ROWS)
        if "invalid magic" in (out / f"logs/engine-{attempt}.log").read_text():
            break
    assert (result.code, "invalid magic" in result.err) == (1, True), result.err


@pytest.mark.engine
def test_a_conda_package_with_another_digest_is_not_installed(tmp_path, monkeypatch):
    lock = conda.lock_file(llamacpp.PACKAGE)
    if not lock.exists():
        pytest.skip("this platform has no lock file")
    [package] = [line.split()[0] for line in lock.read_text().splitlines() if "/libzlib-" in line]
    (tmp_path / "wrong.lock").write_text(f"{package} {'0' * 64}\n")
    monkeypatch.setattr(conda, "lock_file", lambda name: tmp_path / "wrong.lock")
    monkeypatch.setenv("STUDYSEAL_CACHE", str(tmp_path))
    with pytest.raises(EngineError):
        asyncio.run(conda.install("zlib", [], print))


@pytest.mark.alone
@needs_vllm
def test_a_study_on_launched_vllm(run_study, out):
    boot = assert_proven(run_study({"adapter": "vllm", **SMOL, "args": VLLM_ARGUMENTS}, ROWS, SHORT), out)
    assert (boot["reported"]["dtype"], boot["reported"]["enable_prefix_caching"]) == ("bfloat16", "True")


@pytest.mark.alone
@needs_vllm
@pytest.mark.parametrize("order", ["priority", "fcfs"])
def test_lockstep_and_prefill_on_launched_vllm(run_study, out, order):
    block = {"kind": "determinism", "prompts": "prompts.jsonl", **SHORT}
    model = {"adapter": "vllm", **SMOL, "args": [*VLLM_ARGUMENTS, "--scheduling-policy", order]}
    result = run_study(model, ROWS, episodes=[block | {"lockstep": 2}, block | {"contrast": "prefill"}])
    assert result.code == 0, result.err
    assert [record["verifier"]["findings"]["proven"] for record in read_lines(out / "records.jsonl")] == [True] * 4
    assert {len(batch["observed"]["queues"][0]["held"]) for batch in stored_receipts(out, "batch")} == {
        1 if order == "priority" else 2
    }


@pytest.mark.alone
@needs_vllm
def test_a_study_on_attached_vllm(run_study, out, tmp_path):
    with started_by_someone_else("vllm", tmp_path, VLLM_ARGUMENTS) as model:
        assert_proven(run_study({"adapter": "vllm", **model}, ROWS, SHORT), out)
