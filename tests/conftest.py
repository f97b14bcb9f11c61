"""Fixtures that tests of every package use."""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import pytest
from huggingface_hub import constants
from hypothesis import settings

from studyseal.adapters.engine import vllm_needs
from studyseal.adapters.engine.hardware import allowed_cores
from studyseal.harness.cli.main import main
from studyseal.harness.plugins import kind
from studyseal.harness.runner import pace
from studyseal.harness.sandbox import tools
from studyseal.harness.sandbox.errors import SandboxUnavailableError
from studyseal.testing import FakeServer
from tests.fake_hub import FakeHub
from tests.fake_nvidia_smi import card, write_nvidia_smi, write_program
from tests.support import ROOT, write_study

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The real engine's tests are the longest, so they go first. One that began last would leave other cores idle."""
    items.sort(key=lambda item: not item.get_closest_marker("engine"))


@pytest.fixture(autouse=True)
def _one_thread_for_an_engine(request):
    """llama.cpp's threads spin while they wait for each other. With several, it is ten times slower on busy cores."""
    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        if request.node.get_closest_marker("engine"):
            patch.setenv("LLAMA_ARG_THREADS", "1")
            # Where only some cores are allowed, Studyseal asks for a thread on each, which overrides the variable.
            if len(cores := allowed_cores()) < os.cpu_count():
                stack.callback(os.sched_setaffinity, 0, cores)
                os.sched_setaffinity(0, [cores[os.getpid() % len(cores)]])
        yield


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """The real command, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kind, "LAG_SECONDS", 0.3)
    monkeypatch.setattr(pace, "FIRST_WAIT_SECONDS", 0)
    monkeypatch.setattr(pace, "FIRST_GAP_SECONDS", 0.001)
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["studyseal", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            main()
        return Result(int(stopped.value.code or 0), *capsys.readouterr())

    yield call
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def fake():
    started = []

    def start(*args, **kwargs):
        started.append(FakeServer(*args, **kwargs))
        return started[-1]

    yield start
    for server in started:
        server.close()


@pytest.fixture
def launched(tmp_path, monkeypatch):
    """A study's model that starts the fake server as its `vllm` executable."""
    (tmp_path / "weights").mkdir()
    (tmp_path / "weights/config.json").write_text('{"max_position_embeddings": 9000}')
    (tmp_path / "weights/model.safetensors").write_bytes(b"weights")
    (tmp_path / "vllm").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{ROOT}/tests/fake_vllm.py" "$@"\n')
    (tmp_path / "vllm").chmod(0o755)
    monkeypatch.setenv("FAKE_REPORT", str(tmp_path / "report.json"))
    return {"adapter": "vllm", "model": "weights", "executable": "./vllm"}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def run_study(cli, tmp_path, out):
    def run(model, prompts, block=None, **top):
        return cli("run", write_study(tmp_path, model, prompts, block, **top), "--out", out)

    return run


@pytest.fixture
def golden(out):
    """A copy of the sealed run that holds every verdict."""
    return shutil.copytree(ROOT / "tests/golden/determinism-1", out)


@pytest.fixture(scope="session")
def toolbox():
    try:
        return asyncio.run(tools.toolbox(print))
    except SandboxUnavailableError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture
def cards(tmp_path, monkeypatch):
    """Makes nvidia-smi list these cards, on a machine that has all else that vLLM needs, but no vLLM."""
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("CC", "sh")
    monkeypatch.setenv("CPATH", str(write_program(tmp_path / "include" / "Python.h").parent))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(vllm_needs, "INSTALLED_BYTES", 0)
    monkeypatch.setattr(vllm_needs, "WHEEL_BYTES", 0)
    monkeypatch.setattr(vllm_needs, "find_executable", lambda: None)
    return partial(write_nvidia_smi, tmp_path / "bin")


@pytest.fixture
def gpus(cards):
    """Two cards with the same amount free."""
    cards(card("NVIDIA A10", 23028, 22500, "8.6", "580.1"), card("NVIDIA H100", 81559, 22500, "9.0", "580.1"))


@pytest.fixture
def reference(out):
    """A copy of the published run of the reference agent, without any page that was written for it here."""
    return shutil.copytree(ROOT / "results/published/reference", out, ignore=shutil.ignore_patterns("report.html"))


@pytest.fixture
def hub(monkeypatch, tmp_path):
    started = FakeHub()
    # The client reads HF_ENDPOINT into these two when it is imported.
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", started.url + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "ENDPOINT", started.url)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub-cache"))
    monkeypatch.setenv("HF_TOKEN", "hf_made_up_for_the_test")
    yield started
    started.close()
