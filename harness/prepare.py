"""Fetches all that a study needs, so that it can run without a network. Its data came with its plan."""

from dataclasses import replace

from studyseal.adapters import llamacpp, vllm
from studyseal.adapters.contract import Model, Say
from studyseal.adapters.errors import ModelError
from studyseal.harness.episodes.registry import KINDS
from studyseal.harness.runner.workload import LargestRequests
from studyseal.harness.sandbox import tools
from studyseal.harness.study.plan import Resolved
from studyseal.harness.verifiers.agent.design import PROBE

INSTALL_VLLM = "vLLM is a Python package, and is not installed. Run `make vllm`, or install the `vllm` extra."


async def prepare(resolved: Resolved, either: set[str], say: Say) -> list[str]:
    """Returns what is still missing. The models in `either` are `local`, and may get a GPU when they run."""
    missing = []
    for label, model in resolved.models.items():
        if model.is_launched:
            request = next(iter(LargestRequests(resolved.plan.episodes.of_model(label))))
            missing += await _engine(model, [request], label in either, say)
    if any(PROBE in KINDS[kind].probes for kind in resolved.plan.header.verifiers):
        await tools.install(say)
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
