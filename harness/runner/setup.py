"""Gets a machine ready for a study: `diagnose` says what it can run, and `prepare_study` fetches what is needed."""

import os
import platform
import shutil
from dataclasses import replace
from importlib import metadata, util

from studyseal.adapters import serve
from studyseal.adapters.contract import ADAPTERS, Diagnosis, Model, Say, resolve_alias, why_not_vllm
from studyseal.adapters.engine.hardware import GIB, Gpu, usable_cores, visible_gpus
from studyseal.adapters.errors import EngineError, ModelError, PluginError
from studyseal.adapters.files import cache_folder
from studyseal.harness import release
from studyseal.harness.errors import InputError
from studyseal.harness.plugins.registry import AGENTS, KINDS
from studyseal.harness.runner.backend import LargestRequests
from studyseal.harness.runner.placement import first_demand
from studyseal.harness.sandbox import tools
from studyseal.harness.sandbox.errors import SandboxUnavailableError
from studyseal.harness.sandbox.selftest import self_test
from studyseal.harness.study.models import studied_models
from studyseal.harness.study.plan import ResolvedStudy, resolve
from studyseal.harness.study.schema import LoadedStudy

# The disk space for llama.cpp with its libraries, and the quickstart's converted model.
NEEDED_BYTES = 2 * 10**9


async def diagnose(resolved: ResolvedStudy | None) -> list[Diagnosis]:
    """What is installed, and whether each model of a study is in reach. This fetches no weights or engine."""
    system = f"Python {platform.python_version()}, {platform.system()} {platform.machine()}, {usable_cores()} cores"
    found = [Diagnosis("studyseal", "ok", f"{release.revision()} on {system}"), *_engines()]
    found += [_ray(), await _sandbox(), _cache()]
    for label, model in resolved.models.items() if resolved else ():
        try:
            await serve.check(model)
            first_demand(model, [model])
        except (ModelError, EngineError, InputError) as error:
            found.append(Diagnosis(label, "problem", str(error)))
        else:
            reached = "the server lists it" if model.base_url else "its files are in reach"
            uncalled = model.reach in ("provider", "backend")
            found.append(Diagnosis(label, "ok", "it is set up, and was not called" if uncalled else reached))
    return found


def _engines() -> list[Diagnosis]:
    """The GPUs, and what each adapter says of its own engine."""
    cause = why_not_vllm()
    aliases, engines = [], []
    # In reverse, which puts vLLM straight after the GPU that it needs.
    for name in sorted(ADAPTERS, reverse=True):
        try:
            if ADAPTERS[name].stands_for:
                aliases.append(f"`{name}` is {resolve_alias(name, '', gpu=not cause)}")
            engines.append(ADAPTERS[name].diagnosis(name))
        except PluginError as error:
            engines.append(Diagnosis(name, "problem", str(error)))
    chosen = ", and ".join(aliases) + (f", since {cause}" if cause else "")
    cards = "; ".join([*map(_card, visible_gpus()), chosen])
    return [Diagnosis("gpu", "note" if cause else "ok", cards), *filter(None, engines)]


def _card(gpu: Gpu) -> str:
    memory = f"{gpu.free / GIB:.1f} of {gpu.total / GIB:.1f} GiB free" if gpu.free is not None and gpu.total else None
    capability = f"compute capability {gpu.capability}" if gpu.capability else None
    return ", ".join(filter(None, [gpu.name, memory, capability, f"driver {gpu.driver}"]))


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


async def prepare_study(loaded: LoadedStudy, say: Say, *, gpu: bool = False) -> list[str]:
    """Fetches what a study needs to run without a network, and returns what the user must still install.

    `gpu` prepares for a machine that has one, which this one need not.
    """
    resolved = resolve(loaded)
    aliases = {each.planned.label: each.entry.adapter for each in studied_models(loaded)}
    missing = []
    for label, model in resolved.models.items():
        if model.is_launched:
            request = next(iter(LargestRequests(resolved.plan.episodes.of_model(label))))
            with_gpu = resolve_alias(aliases[label], model.name, gpu=True)
            model = replace(model, adapter=with_gpu) if gpu else _runnable(model, with_gpu, say)
            missing.append(await ADAPTERS[model.adapter].fetch(model, [request], say))
    for kind in resolved.plan.header.verifiers:
        await KINDS[kind].prepare(say)
    for agent in dict.fromkeys(name for block in loaded.blocks_in_use for name in block.agents()):
        await AGENTS[agent].install(say)
    return list(dict.fromkeys(filter(None, missing)))


def _runnable(model: Model, with_gpu: str, say: Say) -> Model:
    """The model as it is, or under the adapter `with_gpu` if an alias chose one here that cannot run it."""
    try:
        if model.adapter != with_gpu:
            ADAPTERS[model.adapter].check(model)
    except ModelError as refusal:
        say(f"It can run only on a GPU: {refusal}")
        return replace(model, adapter=with_gpu)
    return model
