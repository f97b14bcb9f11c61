"""Adapters from another package: a backend that answers by itself, and an engine that Studyseal launches."""

import asyncio
import json
import subprocess
import sys

import pytest

from studyseal.adapters.contract import ADAPTERS, Adapter, Launch
from studyseal.adapters.errors import RequestError
from tests.support import (
    ROOT,
    all_text,
    prompt,
    records,
    sealed_text,
    stored_receipts,
    write_blocks,
    write_challenges,
)

MINE = {"adapter": "mine", "model": "small"}


def tasks(*prompts):
    return [{"id": text, "prompt": text, "expected": text} for text in prompts]


class Echo(Adapter):
    runs_model = True
    study_keys = ("api_key_env",)

    def describe(self, model):
        return {"version": "7", "context": "/home/alice/cache"}

    async def send(self, model, request):
        text = request["messages"][-1]["content"]
        if text.startswith("status"):
            raise RequestError(int(text.split()[1]), "no room for alice")
        if text == "hangs":
            await asyncio.sleep(60)
        # It claims a cache hit, which no calibration backs.
        usage = {"prompt_tokens": 900, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 899}}
        reply = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}], "usage": usage}
        return b"<html>" if text == "garbled" else json.dumps(reply).encode()


class Engine(Adapter):
    reach = "engine"

    async def prepare(self, model, requests, say):
        command = (sys.executable, str(ROOT / "tests/fake_vllm.py"), "serve", "-", "--served-model-name", model.name)
        return Launch((*command, "--enable-prefix-caching"), {}, "VLLM_API_KEY", {}, listen=("--port", "{port}"))


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs a class as the adapter `mine`, of the package studyseal-mine 1.2."""

    def installed(adapter):
        (info := tmp_path / "site/studyseal_mine-1.2.dist-info").mkdir(parents=True, exist_ok=True)
        (info / "METADATA").write_text("Name: studyseal-mine\nVersion: 1.2\n")
        (info / "entry_points.txt").write_text("[studyseal.adapters]\nmine = json:Mine\nvllm = json:Mine\n")
        monkeypatch.setattr(json, "Mine", adapter, raising=False)
        monkeypatch.syspath_prepend(info.parent)
        monkeypatch.setattr(ADAPTERS, "_loaded", {})

    return installed


def test_a_backends_records_say_only_what_was_shown_and_verify_without_it(install, cli, tmp_path, out, monkeypatch):
    install(Echo)
    rows = tasks("fine", "status 400", "status 503", "garbled", "hangs")
    cli("run", write_challenges(tmp_path, MINE, rows, timeout=0.05), "--out", out)
    findings = {name: record["verifier"]["findings"] for name, record in records(out).items()}
    assert {name: (found["reason"], found["attempt"]) for name, found in findings.items() if name != "fine"} == {
        "status 400": ("http_400", 1),
        "status 503": ("http_503", 5),
        "garbled": ("malformed_reply", 1),
        "hangs": ("timeout", 5),
    }
    record, [boot] = records(out)["fine"], stored_receipts(out, "boot")
    assert (record["status"], record["provenance"]["source_type"]) == ("PROVEN", "plugin-adapter")
    assert (record["execution"]["actual_inference"], "not checked" in record["truth_boundary"]) == (True, True)
    assert (boot["reported"], boot["machine"]) == ({"backend": {"version": "7", "context": "<path>"}}, None)
    assert "alice" not in sealed_text(out)
    [pin] = json.loads((out / "plan.json").read_bytes())["plugins"]
    assert (pin["distribution"], pin["version"]) == ("studyseal-mine", "1.2")
    sys.path.remove(str(tmp_path / "site"))
    assert ADAPTERS.distribution("mine") == ("studyseal-mine", "1.2"), "its code is still loaded"
    monkeypatch.setattr(ADAPTERS, "_loaded", {})
    assert ("mine" in ADAPTERS, cli("verify", out).code, cli("show", out, "fine").code) == (False, 0, 0)


@pytest.mark.parametrize(("adapter", "source"), [(Echo, "plugin-adapter"), (Engine, "launched-engine")])
def test_a_plugin_that_cannot_control_the_cache_proves_no_cache_state(
    install, launched, run_study, cli, tmp_path, out, adapter, source
):
    install(adapter)
    result = run_study(MINE, [prompt("a")])
    if adapter is Engine:
        assert (result.code, "cannot show the engine's cache state" in result.err) == (1, True), result.err
        cli("run", write_challenges(tmp_path, MINE, tasks("a")), "--out", out := tmp_path / "other")
    else:
        assert (records(out)["a"]["status"], records(out)["a"]["verifier"]["findings"]["proven"]) == (
            "ABSTAINED",
            False,
        )
    assert records(out)["a"]["provenance"]["source_type"] == source


def test_a_plugin_that_raises_is_named_and_the_run_resumes(install, cli, tmp_path, out, monkeypatch):
    asked = []

    class Breaks(Echo):
        async def send(self, model, request):
            asked.append(request["messages"][-1]["content"])
            if len(asked) == 3:
                raise KeyError("sk-made-up-0123456789")
            return await super().send(model, request)

    install(Breaks)
    monkeypatch.setenv("MINE", "sk-made-up-0123456789")
    study = write_challenges(tmp_path, MINE | {"api_key_env": "MINE"}, tasks(*"abcd"), concurrency=1)
    stopped = cli("run", study, "--out", out)
    said = " ".join(stopped.err.split())
    assert "`mine`, from the plug-in studyseal-mine 1.2, failed in `send`: KeyError" in said
    assert (stopped.code, "test_plugins.py line" in said, "made-up" in said + all_text(out)) == (2, True, False)
    assert cli("run", study, "--out", out).code == 0
    assert ([record["status"] for record in records(out).values()], len(asked)) == (["PROVEN"] * 4, 5)


async def text_instead_of_bytes(self, model, request):
    return "Paris"


@pytest.mark.parametrize(
    ("adapter", "keys", "message"),
    [
        (dict, {}, "it is no subclass of Adapter"),
        (lambda: type("Mine", (Adapter,), {"reach": "sdk"})(), {}, "`reach` is one of backend, engine"),
        (type("Mine", (Adapter,), {}), {}, "an adapter needs a `send`"),
        (type("Mine", (Adapter,), {"send": text_instead_of_bytes}), {}, "`async def send` that returns bytes"),
        (type("Mine", (Echo,), {"describe": lambda *_: {"load": 0.5}}), {}, "`describe` that maps text to text"),
        (type("Mine", (Echo,), {"check": lambda *_: sys.exit(3)}), {}, "failed in `check`: SystemExit"),
        (type("Mine", (Engine,), {"prepare": Adapter.prepare}), {}, "needs a `prepare`"),
        (Engine, {"args": ["--host=0.0.0.0"]}, "sets --host itself"),
        (Echo, {"dtype": "f16"}, "this adapter takes no `dtype`"),
        (Echo, {"replicas": 2}, "`replicas` is for an engine that Studyseal launches"),
        (Echo, {"adapter": "none"}, "there is no adapter `none`"),
    ],
    ids=range(11),
)
def test_a_plugin_or_a_key_that_cannot_work_gets_a_message(install, cli, tmp_path, adapter, keys, message):
    install(adapter)
    result = cli("run", write_challenges(tmp_path, MINE | keys, tasks("a")))
    assert (result.code, message in " ".join(result.err.split())) == (2, True), result.err


def test_a_plugin_cannot_take_over_a_built_in_name(install):
    install(Echo)
    assert (ADAPTERS["vllm"].title, ADAPTERS.distribution("vllm")) == ("vLLM", None)


def test_looking_up_every_adapter_and_planning_load_no_heavy_package(tmp_path):
    study = write_blocks(tmp_path, {"adapter": "openai", "model": "gpt-4o"}, [{"kind": "determinism"}])
    code = f"""
import pathlib, sys
from studyseal.adapters.contract import ADAPTERS
from studyseal.harness.study import plan, schema
list(ADAPTERS.values()), plan.resolve(schema.load_study(pathlib.Path({str(study)!r})))
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"openai", "litellm", "gguf", "numpy", "aiohttp", "huggingface_hub", "rattler"} & set(loaded)
