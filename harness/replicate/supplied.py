"""The values that a plan withholds, as the user supplies them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from studyseal.adapters.contract import Model
from studyseal.adapters.privacy import without_paths
from studyseal.adapters.wire import Json
from studyseal.adapters.withheld import Withheld, name_in, names_in_request
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.unsealed.values import read_values


def names_by_model(plan: Plan) -> dict[str, list[str]]:
    """The names of what each model's requests withhold."""
    found: dict[str, dict[str, None]] = {model.label: {} for model in plan.header.models}
    for episode in plan.episodes:
        found[episode.model].update(dict.fromkeys(names_in_request(episode.request)))
    return {label: list(names) for label, names in found.items()}


def names_in(args: Iterable[str], env: Mapping[str, str]) -> list[str]:
    return list(filter(None, map(name_in, (*args, *env.values()))))


def read_supplied(plan: Plan, in_requests: Iterable[str], options: Sequence[str], file: Path | None) -> Json:
    """By name. Each option is NAME=VALUE, and takes the place of that value in the file."""
    in_models = {name for model in plan.header.models for name in names_in(model.args, model.env)}
    names, values = {*in_models, *in_requests}, read_values(file) if file else {}
    for option in options:
        # The error does not quote the option, which may be a bare password.
        if (name := max((name for name in names if option.startswith(f"{name}=")), key=len, default=None)) is None:
            listed = ", ".join(map(ascii, sorted(names))) or "nothing"
            raise InputError(f"--withheld takes NAME=VALUE, and the plan withholds {listed}.")
        values[name] = option[len(name) + 1 :]
        if name not in in_models:
            with suppress(ValueError, RecursionError):
                values[name] = json.loads(values[name])
    if unfit := sorted(name for name in in_models if not isinstance(values.get(name, ""), str)):
        raise InputError(f"{file}: {unfit[0]!a} is an argument or a variable, so its value must be text.")
    return values


def supplied_to(model: Model, in_requests: Iterable[str], supplied: Json) -> Model:
    """The model's `args` and `env` are the plan's. Whatever a plan holds is public already, and stays so."""
    withheld = Withheld(
        values={name: supplied[name] for name in chain(names_in(model.args, model.env), in_requests)},
        args=tuple(map(without_paths, model.args)),
        env={name: without_paths(value) for name, value in model.env.items()},
    )
    env = {name: withheld.value_of(value) for name, value in model.env.items()}
    return replace(model, args=tuple(map(withheld.value_of, model.args)), env=env, withheld=withheld)
