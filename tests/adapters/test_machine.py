"""What is checked of a machine before vLLM or a model is downloaded, and how much of a GPU an engine then gets."""

import json
import platform
import shutil
import sys
import sysconfig
from types import SimpleNamespace

import cpuinfo
import pytest

from studyseal.adapters import serve
from studyseal.adapters.contract import why_not_vllm
from studyseal.adapters.engine import hardware, process, vllm_needs
from studyseal.adapters.engine.hardware import GIB, Gpu
from studyseal.harness.runner.backend import LargestRequests
from studyseal.planning import resolve_study
from studyseal.running import extras_to_install
from tests.adapters.test_launch import option, report
from tests.fake_nvidia_smi import DESKTOP, DRIVER_535, FULL, IDLE, V100, card, write_program
from tests.support import prompt, records, stored_receipts, write_study

UNFIT = {
    "V100": (V100, "needs compute capability 7.5, and the Tesla V100-SXM2-32GB has 7.0"),
    "driver 535": (DRIVER_535, "needs NVIDIA driver 580 or later, and this is 535.183.01"),
    "1 GB free": (FULL, "GiB of free GPU memory, and the NVIDIA GeForce RTX 4090 has 1.00"),
}
# From the config.json of SmolLM2-1.7B-Instruct, which the GPU form of the quickstart runs, and the size of its weights.
CONFIG = {"hidden_size": 2048, "num_attention_heads": 32, "num_hidden_layers": 24, "num_key_value_heads": 32}
WEIGHTS = 3_422_777_952


@pytest.fixture
def on_the_hub(hub, tmp_path):
    """A study of a model for vLLM, whose weights must not be asked for."""
    hub.create_model("org/model", {"config.json": json.dumps(CONFIG).encode(), "model.safetensors": b"weights"})
    yield write_study(tmp_path, {"adapter": "vllm", "model": "org/model"}, [prompt("a")])
    assert not list(tmp_path.glob("hub-cache/**/model.safetensors"))


@pytest.mark.parametrize(("unfit", "cause"), UNFIT.values(), ids=UNFIT)
def test_local_takes_llamacpp_on_an_unfit_card_and_says_why_in_one_line(cli, cards, unfit, cause):
    cards(unfit)
    planned = cli("plan", "quickstart", "--limit", 1)
    [line] = planned.err.splitlines()
    assert "`local` uses llama.cpp and quickstart takes its small form, since vLLM needs" in line
    assert (cause in line, "135M" in planned.out, extras_to_install("causes")) == (True, True, [])
    [gpu] = [check for check in cli("doctor", "--json").json if check["name"] == "gpu"]
    assert (gpu["outcome"], cause in gpu["detail"], unfit["name"] in gpu["detail"]) == ("note", True, True)


@pytest.mark.parametrize(("unfit", "cause"), UNFIT.values(), ids=UNFIT)
def test_vllm_is_refused_with_the_cause_and_is_not_installed(cli, capsys, cards, on_the_hub, unfit, cause):
    cards(unfit)
    with pytest.raises(SystemExit):
        extras_to_install(on_the_hub)
    assert cause in capsys.readouterr().err
    ran, diagnosed = cli("run", on_the_hub), cli("doctor", on_the_hub)
    assert (ran.code, cause in ran.err, diagnosed.code, cause in diagnosed.out) == (2, True, 1, True)


@pytest.mark.parametrize("fit", [[IDLE], [DESKTOP], [V100, IDLE]], ids=["idle", "8 GB with a desktop", "one of two"])
def test_a_fit_card_gets_vllm(cards, on_the_hub, fit):
    cards(*fit)
    assert (why_not_vllm(), extras_to_install(on_the_hub)) == (None, ["vllm"])


def test_each_other_need_of_vllm_is_named(cards, monkeypatch, tmp_path):
    cards(IDLE)
    monkeypatch.setenv("CC", "absent-cc")
    monkeypatch.delenv("CPATH")
    monkeypatch.setattr(vllm_needs, "sys", SimpleNamespace(platform="linux", version_info=(3, 15), prefix=sys.prefix))
    monkeypatch.setattr(sysconfig, "get_path", lambda *names: str(tmp_path))
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))
    monkeypatch.setattr(vllm_needs, "INSTALLED_BYTES", 10**18)
    assert [cause.partition(",")[0].partition(" on the disk")[0] for cause in why_not_vllm().split(". It also ")] == [
        "vLLM needs a C compiler",
        "needs Python.h",
        "needs Python 3.14 or earlier",
        "needs glibc 2.31 or later",
        "needs 1000000000.0 GB",
    ]


def test_an_installed_vllm_is_held_to_the_cuda_that_it_was_built_for(cards, tmp_path):
    cards(DRIVER_535)
    executable = str(write_program(tmp_path / "env/bin/vllm"))
    version = write_program(tmp_path / "env/lib/python3.12/site-packages/torch/version.py")
    found = {}
    for cuda in ("'12.8'", "'13.0'", "None"):
        version.write_text(f"cuda: Optional[str] = {cuda}\n")
        found[cuda] = len(vllm_needs.obstacles(executable))
    assert found == {"'12.8'": 0, "'13.0'": 1, "None": 0}


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18", "version mismatch"),
        ("exec sleep 30", "no answer in 0.2 seconds"),
    ],
)
def test_a_broken_nvidia_smi_is_no_gpu(cards, tmp_path, monkeypatch, script, cause):
    monkeypatch.setattr(hardware, "ANSWER_SECONDS", 0.2)
    write_program(tmp_path / "bin/nvidia-smi", script)
    assert cause in why_not_vllm()


def test_a_driver_too_old_for_the_query_is_still_named(cards):
    cards(card("Tesla K80", 11441, 11441, None, "470.57.02"))
    assert "this is 470.57.02" in why_not_vllm()


@pytest.mark.parametrize("adapter", ["vllm", "llamacpp"])
def test_weights_that_would_fill_the_disk_are_not_fetched(run_study, hub, launched, monkeypatch, tmp_path, adapter):
    name = {"vllm": "model.safetensors", "llamacpp": "model.gguf"}[adapter]
    hub.create_model("org/model", {name: bytes(2000)} | ({"config.json": b"{}"} if adapter == "vllm" else {}))
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=1000))
    result = run_study(launched | {"adapter": adapter, "model": "org/model"}, [prompt("a")])
    assert (result.code, "Free some space" in result.err, list(tmp_path.glob(f"hub-cache/**/{name}"))) == (2, True, [])


def test_what_local_asks_of_a_card_is_enough_for_the_gpu_quickstart():
    context = process.context_size(LargestRequests(resolve_study("quickstart.gpu").plan.episodes), None)
    need = vllm_needs.need_of(CONFIG, WEIGHTS, (), None, context=min(context, 8192), at_once=1)
    assert vllm_needs.LOCAL_MEMORY - GIB < need.least <= vllm_needs.LOCAL_MEMORY


@pytest.mark.parametrize("total", [8, 12, 24, 80])
@pytest.mark.parametrize("share_free", [0.8, 0.99])
def test_the_budget_is_within_what_is_free_and_holds_the_longest_request(total, share_free):
    need = vllm_needs.need_of(CONFIG, WEIGHTS, (), None, context=8192, at_once=16)
    free = int(total * share_free * GIB)
    words = need.arguments([Gpu("card", "", "", 9.0, total * GIB, free)])
    flags = dict(zip(words[::2], map(float, words[1::2]), strict=True))
    budget = flags["--gpu-memory-utilization"] * total * GIB
    cache = flags.get("--kv-cache-memory-bytes") or budget - WEIGHTS - vllm_needs.OVERHEAD
    assert budget <= free - GIB
    assert need.one_request <= cache <= free - WEIGHTS - vllm_needs.OVERHEAD
    assert budget <= WEIGHTS + need.all_requests + 8 * GIB


def test_an_engine_gets_the_card_with_room_and_a_budget_that_its_receipt_holds(run_study, launched, cards, out):
    cards(FULL, DESKTOP)
    assert run_study(launched, [prompt("a")]).code == 0
    assert (report()["gpus"], option("--gpu-memory-utilization")) == ("1", "0.717")
    assert "0.717" in stored_receipts(out, "boot")[0]["asked"]["arguments"]


def test_a_budget_in_the_study_is_left_as_it_is(run_study, launched, cards):
    cards(DESKTOP)
    run_study(launched | {"args": ["--gpu_memory_utilization=0.5"]}, [prompt("a")])
    assert [word for word in report()["arguments"] if "memory" in word] == ["--gpu_memory_utilization=0.5"]


def test_a_card_that_fills_up_after_the_check_stops_the_start(run_study, launched, cards, monkeypatch):
    def fill_up():
        cards(FULL)
        return 1

    cards(DESKTOP)
    monkeypatch.setattr(process, "free_port", fill_up)
    monkeypatch.setattr(serve, "FREEING_SECONDS", 0)
    result = run_study(launched, [prompt("a")])
    assert (result.code, "has 1.00. Stop what else uses that GPU" in result.err) == (1, True)


def test_a_run_keeps_its_engine_when_the_card_has_since_filled_up(run_study, launched, cards, out, monkeypatch):
    monkeypatch.setattr(vllm_needs, "find_executable", lambda: str(out.parent / "vllm"))
    local = {"adapter": "local", "model": launched["model"]}
    cards(IDLE)
    run_study(local, [prompt("a"), prompt("b", "crashes")])
    started = (out / "plan.json").read_bytes()
    cards(card("NVIDIA H100 80GB HBM3", 81559, 4096, "9.0"))
    assert [model.adapter for model in resolve_study(out.parent / "study.yaml").models.values()] == ["llamacpp"]
    result = run_study(local, [prompt("a"), prompt("b", "crashes")])
    assert ("was started with a GPU, so it goes on that way" in result.err, "CUDA out" in result.err) == (True, True)
    assert (out / "plan.json").read_bytes() == started


@pytest.mark.parametrize("unusual", [{}, {"num_experts": 128}, {"sliding_window": 4096}])
def test_the_weights_always_fit_both_the_card_and_the_budget(unusual):
    need = vllm_needs.need_of(CONFIG | unusual, 61 * GIB, (), None, context=4096, at_once=16)
    assert "and the card has 8.00" in need.shortfall(Gpu("card", "", "", 9.0, 8 * GIB, 8 * GIB))
    share = float(need.arguments([Gpu("card", "", "", 9.0, 80 * GIB, 66 * GIB)])[1])
    assert need.least + GIB <= share * 80 * GIB <= 65 * GIB


def test_a_script_called_vllm_neither_hides_an_old_card_nor_keeps_the_pinned_one_out(cards, on_the_hub, monkeypatch):
    monkeypatch.setattr(vllm_needs, "find_executable", lambda: str(write_program(on_the_hub.parent / "shims/vllm")))
    cards(V100)
    assert "compute capability 7.5" in why_not_vllm()
    cards(IDLE)
    assert extras_to_install(on_the_hub) == ["vllm"]


def test_doctor_promises_no_install_on_a_full_card(cli, cards):
    cards(FULL)
    [vllm] = [check for check in cli("doctor", "--json").json if check["name"] == "vllm"]
    assert (vllm["outcome"], "has 1.00" in vllm["detail"]) == ("note", True)


def test_a_context_that_does_not_fit_is_refused_before_the_weights_are_fetched(run_study, launched, cards, on_the_hub):
    cards(DESKTOP)
    result = run_study(launched | {"model": "org/model"}, [prompt("a")], {"max_tokens": 30_000})
    assert (result.code, "a lower `max_tokens` needs less" in result.err) == (2, True)


def test_a_damaged_config_is_named(run_study, launched, cards, tmp_path):
    cards(IDLE)
    (tmp_path / "weights/config.json").write_text("{oops")
    result = run_study(launched, [prompt("a")])
    assert (result.code, "config.json is not a JSON object" in result.err) == (2, True)


@pytest.fixture
def sized(launched, tmp_path, monkeypatch):
    """A launched model whose cache can be sized, on a host with room for three engines."""
    (tmp_path / "weights/config.json").write_text(json.dumps(CONFIG))
    monkeypatch.setattr(hardware, "usable_cores", lambda: 6)
    monkeypatch.setattr(hardware, "main_memory", lambda: 64 * GIB)
    return launched | {"env": {"FAKE_LATENCY": "0.1"}}


@pytest.mark.slow
@pytest.mark.parametrize(("replicas", "free", "engines"), [(2, 80_995, 2), ("auto", 80_995, 3), ("auto", 17_000, 2)])
def test_replicas_share_a_card_with_a_fixed_cache_and_say_so(run_study, sized, cards, out, replicas, free, engines):
    cards(card("NVIDIA H100 80GB HBM3", 81559, free, "9.0"))
    assert run_study(sized | {"replicas": replicas}, [prompt(name) for name in "abcdef"]).code == 0
    boots = stored_receipts(out, "boot")
    assert {boot["machine"]["engines_on_gpu"] for boot in boots} == {engines}
    assert len(list(out.glob("logs/engine-*.log"))) == engines
    # Two requests' keys and values, in 16 bits, for a context of 4,096 tokens and a spare block.
    assert (report()["gpus"], option("--kv-cache-memory-bytes")) == ("0", str(2 * 2 * 24 * 2048 * 2 * (4096 + 256)))
    assert engines * float(option("--gpu-memory-utilization")) * 81559 < free
    assert all("shared its GPU" in record["truth_boundary"] for record in records(out).values())


def test_replicas_that_do_not_fit_are_refused_and_auto_takes_one_where_none_can_share(run_study, sized, cards, out):
    cards(DESKTOP)
    refused = run_study(sized | {"replicas": 2}, [prompt("a")])
    assert (refused.code, "have room for 1" in refused.err) == (2, True)
    assert "gets 1 replica(s)" in run_study(sized | {"replicas": "auto"}, [prompt("a")]).err
    assert "engines_on_gpu" not in stored_receipts(out, "boot")[0]["machine"]


def test_the_processor_has_the_name_that_py_cpuinfo_gave_it_in_earlier_runs():
    assert hardware.processor() == cpuinfo.get_cpu_info().get("brand_raw")
