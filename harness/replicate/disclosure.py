"""All that a plan would run or reach on the user's behalf, for them to agree to first."""

from collections.abc import Iterator
from pathlib import Path

from studyseal.adapters.contract import Model
from studyseal.adapters.files import sha256_of
from studyseal.adapters.hosted.keys import key_variable
from studyseal.adapters.hosted.providers import provider_of
from studyseal.adapters.wire import Json
from studyseal.harness.episodes.agent.kind import AGENT
from studyseal.harness.episodes.registry import KINDS
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.replicate.checks import further_fields
from studyseal.harness.replicate.original import Served
from studyseal.harness.replicate.replica import Replica
from studyseal.harness.verifiers.agent.limits import Limits


def disclosure(replica: Replica) -> Json:
    """Nothing is to be asked if all three are empty."""
    plan, programs, endpoints = replica.resolved.plan, [], []
    for before, label in replica.labels.items():
        model = replica.resolved.models[label]
        if model.base_url or model.provider:
            endpoints.append({"model": label, **_endpoint(model), "fields": _fields(plan, label)})
        elif model.executable or model.args or model.env:
            programs.append({"model": label, **_program(model, replica.original.served[before])})
    return {"programs": programs, "endpoints": endpoints, "limits": dict(sorted(_raised_limits(plan)))}


def _program(model: Model, served: Served) -> Json:
    """`as_original` is None where the original has no digest of its program."""
    path = Path(model.executable) if model.executable and Path(model.executable).is_file() else None
    return {
        "adapter": model.adapter,
        "executable": model.executable,
        "as_original": sha256_of(path) == served.executable_sha256 if path and served.executable_sha256 else None,
        "args": list(model.args),
        "env": dict(model.env),
        "folder": str(model.folder) if any(model.folder.iterdir()) else None,
    }


def _endpoint(model: Model) -> Json:
    """Without an `address`, the user has named a provider that only litellm knows, and litellm finds its key."""
    return {"name": model.name, "address": model.base_url or provider_of(model).address, "key": key_variable(model)}


def _fields(plan: Plan, label: str) -> list[str]:
    return sorted({key for episode in plan.episodes.of_model(label) for key in further_fields(episode)})


def _raised_limits(plan: Plan) -> Iterator[tuple[str, float]]:
    """A study may raise these as far as it likes, on its author's own machine."""
    designs = (episode.design for episode in plan.episodes if KINDS[episode.kind] is AGENT)
    for limits in {Limits.model_validate(design.get("limits", {})) for design in designs}:
        yield from ((name, value) for name, value in limits if value > Limits.model_fields[name].default)
