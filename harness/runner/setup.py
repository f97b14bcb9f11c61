"""JOINED:
What this machine can run, and whether a study's models can be reached from it. Fetches no weights or engine.

Fetches all that a study needs, so that it can run without a network. Its data came with its plan.
"""

import os
import platform
import shutil
from dataclasses import dataclass, replace
from importlib import metadata, util
from typing import Literal

from studyseal.adapters import llamacpp, serve, vllm
from studyseal.adapters.contract import Model, Say
from studyseal.adapters.engine import conda
from studyseal.adapters.engine.hardware import usable_cores, visible_gpus
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.files import cache_folder
from studyseal.harness import release
from studyseal.harness.plugins.registry import KINDS
from studyseal.harness.runner.backend import LargestRequests
from studyseal.harness.sandbox import tools
from studyseal.harness.sandbox.errors import SandboxUnavailableError
from studyseal.harness.sandbox.selftest import self_test
from studyseal.harness.study.plan import ResolvedStudy

# llama.cpp with its libraries, and the quickstart's converted model.
NEEDED_BYTES = 2 * 10**9


@dataclass(frozen=True)
class Diagnosis:
    name: str
    outcome: Literal["ok", "note", "problem"]
    detail: str


async def diagnose(resolved: ResolvedStudy | None) -> list[Diagnosis]:
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {usable_cores()} cores"
    found = [Diagnosis("studyseal", "ok", f"{release.revision()} on {system}"), *_engines()]
    found += [_ray(), await _sandbox(), _cache()]
    for label, model in resolved.models.items() if resolved else ():
        try:
            await serve.check(model)
        except (ModelError, EngineError) as error:
            found.append(Diagnosis(label, "problem", str(error)))
        else:
            reach = "the server lists it" if model.base_url else "its files are in reach"
            found.append(Diagnosis(label, "ok", "it is set up, and was not called" if model.provider else reach))
    return found


def _engines() -> list[Diagnosis]:
    gpus, executable = visible_gpus(), vllm.find_executable()
    prefix = conda.prefix_of(llamacpp.PACKAGE, llamacpp.SPECS)
    cards = "; ".join(f"{gpu.name}, {gpu.memory}, driver {gpu.driver}" for gpu in gpus)
    absent = "not installed. `make study` installs it, or install the `vllm` extra" if gpus else "not installed"
    return [
        Diagnosis("gpu", "ok", f"{cards}; `local` is vllm")
        if gpus
        else Diagnosis("gpu", "note", "no NVIDIA GPU is visible, so `local` is llamacpp"),
        Diagnosis("vllm", "ok", executable) if executable else Diagnosis("vllm", "problem" if gpus else "note", absent),
        Diagnosis("llamacpp", "ok", str(prefix))
        if conda.installed(prefix)
        else Diagnosis("llamacpp", "note", "not installed yet. The first run that needs it installs it"),
    ]


async def _sandbox() -> Diagnosis:
    if not tools.is_installed():
        return Diagnosis("sandbox", "note", "not installed yet. The first run that needs it installs and tests it")
    try:
        checks = await self_test(await tools.toolbox(print))
    except SandboxUnavailableError as error:
        return Diagnosis("sandbox", "problem", str(error))
    return Diagnosis("sandbox", "ok", f"passed its {len(checks)} self-test checks")


def _ray() -> Diagnosis:
    if util.find_spec("ray"):
        return Diagnosis("ray", "ok", metadata.version("ray"))
    return Diagnosis("ray", "note", "not installed. Only `run --ray` needs it, and `make ray` installs it")


def _cache() -> Diagnosis:
    folder = cache_folder()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        return Diagnosis("cache", "problem", f"{folder} cannot be written. Set STUDYSEAL_CACHE to another folder")
    free = shutil.disk_usage(nearest).free
    advice = "" if free >= NEEDED_BYTES else ". Free some space, or set STUDYSEAL_CACHE to another folder"
    return Diagnosis("cache", "problem" if advice else "ok", f"{folder}, {free / 1e9:.1f} GB free{advice}")


INSTALL_VLLM = "vLLM is a Python package, and is not installed. Run `make vllm`, or install the `vllm` extra."


async def prepare(resolved: ResolvedStudy, either: set[str], say: Say) -> list[str]:
    """Returns what is still missing. The models in `either` are `local`, and may get a GPU when they run."""
    missing = []
    for label, model in resolved.models.items():
        if model.is_launched:
            request = next(iter(LargestRequests(resolved.plan.episodes.of_model(label))))
            missing += await _engine(model, [request], label in either, say)
    for kind in resolved.plan.header.verifiers:
        await KINDS[kind].prepare(say)
    return list(dict.fromkeys(missing))


async def _engine(model: Model, requests: list[dict[str, object]], either: bool, say: Say) -> list[str]:
    if model.adapter == "llamacpp":
        try:
            llamacpp.check(model)
        except ModelError as refusal:
            if not either or model.name.endswith(".gguf"):
                raise
            say(f"It can run only on a GPU: {refusal}")
        else:
            await llamacpp.prepare(model, requests, say)
            return []
    vllm.fetch_weights(replace(model, adapter="vllm"), say)
    return [] if model.executable or vllm.find_executable() else [INSTALL_VLLM]
