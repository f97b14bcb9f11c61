"""Decides which values of a study's `env`, `args` and `extra_body` are sealed, and puts placeholders for the rest."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

from studyseal.adapters import known_settings
from studyseal.adapters.contract import Model
from studyseal.adapters.echoes import echoes_of
from studyseal.adapters.privacy import without_paths
from studyseal.adapters.wire import Json
from studyseal.adapters.withheld import Withheld, name_in, names_in_request, placeholder
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.episodes import episode_line
from studyseal.harness.evidence.plan import Plan


class Withholding:
    """One for a whole study. A value is named for its place, and a second value in that place is `PLACE#2`.

    So two models or conditions have the same placeholder only where they have the same value.
    """

    def __init__(self) -> None:
        self._values: Json = {}
        self._names: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def fields(self, extra_body: Json, public: Collection[str]) -> Json:
        """An `extra_body` as it may be sealed."""
        return {key: self._field(key, value, public) for key, value in extra_body.items()}

    def of_model(self, model: Model, extra_bodies: Collection[Json], public: Collection[str]) -> Withheld:
        """`extra_bodies` are those of the model's conditions, as `fields` gave them."""
        listed = Withheld(public=public)
        args = tuple(map(without_paths, model.args) if "args" in public else self._arguments(model))
        env = {
            name: without_paths(value) if listed.seals_variable(name, value) else self._withhold(f"env.{name}", value)
            for name, value in model.env.items()
        }
        names = chain(map(name_in, (*args, *env.values())), *map(names_in_request, extra_bodies))
        values = {name: self._values[name] for name in names if name in self._values}
        return replace(listed, values=values, args=args, env=env)

    def _arguments(self, model: Model) -> Iterator[str]:
        known = known_settings.known_arguments(model.args, is_engine=model.adapter != "command")
        for number, (argument, is_known) in enumerate(zip(model.args, known, strict=True), 1):
            yield argument if is_known else self._withhold(f"args.{number}", argument)

    def _field(self, key: str, value: Any, public: Collection[str]) -> Any:
        place = f"extra_body.{key}"
        if place in public or known_settings.is_field(key, value):
            return value
        if key in known_settings.OPTION_FIELDS and isinstance(value, dict) and all(map(str.isidentifier, value)):
            return {
                name: each if known_settings.is_option(name, each) else self._withhold(f"{place}.{name}", each)
                for name, each in value.items()
            }
        return self._withhold(place, value)

    def _withhold(self, place: str, value: Any) -> str:
        try:
            text = json.dumps(value, ensure_ascii=False, allow_nan=False).encode().decode()
        except ValueError:
            raise InputError(f"`{place}` holds a value that JSON cannot. Correct it.") from None
        names = self._names[place]
        name = names.setdefault(text, f"{place}#{len(names) + 1}" if names else place)
        self._values[name] = value
        return placeholder(name)


def with_echoes(models: Mapping[str, Model], plan: Plan) -> dict[str, Model]:
    """Tells each model which texts to take out of its replies.

    A text that the plan holds anyway, in a prompt or an expected answer, is left in: it is public already, and a
    verdict may depend on it.
    """
    echoes = {label: echoes_of(model.withheld.values.values()) for label, model in models.items()}
    private = {text: json.dumps(text, ensure_ascii=False)[1:-1].encode() for text in chain(*echoes.values())}
    for stored in chain([plan.header_bytes], map(episode_line, plan.episodes)):
        if not (private := {text: form for text, form in private.items() if form not in stored}):
            break
    return {
        label: replace(model, withheld=replace(model.withheld, echoes=tuple(filter(private.get, echoes[label]))))
        for label, model in models.items()
    }
