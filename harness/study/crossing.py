"""Crosses a study's tasks with one model and every condition."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from studyseal.adapters import registry
from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode, episode_id
from studyseal.harness.study.draw import Draw, Placed
from studyseal.harness.study.fields import beside, read_text
from studyseal.harness.study.load import LoadedStudy
from studyseal.harness.study.models import Subject
from studyseal.harness.study.schema import ModelEntry, Sampling, Settings

# A `system` of this shape is read from that file. Any other is the prompt itself.
FILE_NAME = re.compile(r"[^\n]+\.(txt|md)|\S+\.\w+")


def cross(loaded: LoadedStudy, subject: Subject, draw: Draw) -> Iterator[Episode]:
    label, entry = subject.planned.label, subject.entry
    settings = {
        (name, has_samples): _merge([loaded.study, entry, condition], _defaults(entry, has_samples), loaded.folder)
        for name, condition in loaded.study.conditions.items()
        for has_samples in (False, True)
    }
    for placed, condition in ((placed, name) for placed in draw.tasks(draw.asked) for name in loaded.study.conditions):
        task, (fields, system) = placed.task, settings[condition, placed.block in draw.sampled]
        varied = {"messages": _under(system, task.request["messages"])}
        varied |= {"seed": fields["seed"] + task.seed_offset} if "seed" in fields else {}
        yield episode_of(placed, label, condition, fields | subject.extra_bodies[condition] | task.request | varied)


def _defaults(entry: ModelEntry, has_samples: bool) -> Json:
    """Providers refuse the settings that they lack, even at a neutral value. Most that litellm reaches have no seed."""
    hosted = {"temperature", *["seed"] * (has_samples and entry.adapter == "openai")}
    return Sampling().model_dump(include=hosted if entry.adapter in registry.HOSTED else None)


def episode_of(placed: Placed, model: str, condition: str, request: Json) -> Episode:
    inputs = {
        "kind": placed.kind,
        "block": placed.block,
        "task_id": placed.task.task_id,
        "model": model,
        "condition": condition,
        "request": request,
        "design": placed.task.design,
    }
    try:
        return Episode.model_validate({"episode_id": episode_id(inputs), **inputs})
    except ValueError as error:
        raise InputError(f"`system` or `extra_body` holds a value that JSON cannot: {error}.") from error


def _merge(layers: Sequence[Settings], defaults: Json, folder: Path) -> tuple[Json, str | None]:
    """The request fields and the system prompt that a study, a model and a condition give together."""
    fields, system = dict(defaults), None
    for layer in layers:
        fields |= layer.sampling.model_dump(exclude_unset=True) | layer.extra_body
        system = system if layer.system is None else layer.system
    if system and FILE_NAME.fullmatch(system):
        path = beside(folder, system)
        if not (system := read_text(path).strip()):
            raise InputError(f"{path} is empty. Write the system prompt in it, or remove `system`.")
    return {
        key: value for key, value in fields.items() if value is not None or key not in Sampling.model_fields
    }, system


def _under(system: str | None, messages: list[Json]) -> list[Json]:
    """Many chat templates take one system message, so a prompt's own is joined to the study's."""
    if not system:
        return messages
    own = [message["content"] for message in messages[:1] if message["role"] == "system"]
    return [{"role": "system", "content": "\n\n".join([system, *own])}, *messages[len(own) :]]
