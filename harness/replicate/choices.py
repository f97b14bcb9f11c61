"""What the user supplies or swaps, and which of the plan's models each option is for."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import PlannedModel
from studyseal.harness.replicate.original import Original, Served

# Engine settings can differ in weights or in a program that the plan knows by one last name. One value cannot be both.
MUST_AGREE: dict[str, Callable[[PlannedModel, Served], Hashable]] = {
    "--model": lambda model, served: (model.model, served.weights),
    "--executable": lambda model, served: (model.executable, served.executable_sha256, served.version),
    "--base-url": lambda model, served: model.label,
}


@dataclass(frozen=True)
class Choices:
    """`options` has each option's values as they were typed, and `study` has keys of a study file.

    `withheld` are NAME=VALUE, and `withheld_file` has more of them as JSON.
    """

    options: Mapping[str, Sequence[str]]
    workdir: Path | None = None
    study: Mapping[str, float] = field(default_factory=dict)
    withheld: Sequence[str] = ()
    withheld_file: Path | None = None


@dataclass(frozen=True)
class Chosen:
    """The values for one model. `prefix` is how an option names it."""

    prefix: str
    values: Mapping[str, Sequence[str]]

    def get(self, option: str) -> str | None:
        if len(values := self.values.get(option, ())) > 1:
            raise InputError(f"{option} is given twice for one model. Keep one.")
        return values[0] if values else None


def assign(choices: Choices, original: Original) -> dict[str, Chosen]:
    """By label. A value for one engine setting takes the place of the values for all of its model's."""
    models = [model for model in original.plan.header.models if model.adapter != NO_MODEL]
    shared: dict[str, dict[str, list[str]]] = {model.label: {} for model in models}
    own: dict[str, dict[str, list[str]]] = {model.label: {} for model in models}
    for option, text in ((option, text) for option, texts in choices.options.items() for text in texts):
        meant, value = _meant(option, text, models)
        for model in meant:
            (shared if meant[1:] else own)[model.label].setdefault(option, []).append(value)
    for option, identity in MUST_AGREE.items():
        sharing = [model for model in models if option in shared[model.label] and option not in own[model.label]]
        for group in ([m for m in sharing if m.setting_of == name] for name in {m.setting_of for m in sharing}):
            if len({identity(model, original.served[model.label]) for model in group}) > 1:
                raise InputError(
                    f"One {option} cannot stand for engine settings that differ in it. {_how(option, models)}"
                )
    return {
        model.label: Chosen(f"{number}=" * (len(models) > 1), shared[model.label] | own[model.label])
        for number, model in enumerate(models, 1)
    }


def _meant(option: str, text: str, models: Sequence[PlannedModel]) -> tuple[list[PlannedModel], str]:
    names: dict[str, list[PlannedModel]] = {}
    for model in (model for model in models if model.setting_of):
        names.setdefault(str(model.setting_of), []).append(model)
    # Numbers come last, so that no label can take over the one that an error message gave.
    names |= {model.label: [model] for model in models} | {str(n): [model] for n, model in enumerate(models, 1)}
    if name := max((name for name in names if text.startswith(f"{name}=")), key=len, default=None):
        return names[name], text[len(name) + 1 :]
    if not models:
        raise InputError(f"The plan has no model, so it has no use for {option}. Leave it out.")
    if len({model.setting_of or model.label for model in models}) > 1:
        raise InputError(f"{option} does not say which of the plan's models it is for. {_how(option, models)}")
    return list(models), text


def _how(option: str, models: Sequence[PlannedModel]) -> str:
    listed = "".join(f"\n  {number}  {model.label}" for number, model in enumerate(models, 1))
    return f"Put a number or a label first, as in {option} 1=VALUE:{listed}"
