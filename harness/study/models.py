"""A study's models: each as its adapter gets it, and as the plan states it, with private values withheld."""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

from studyseal.adapters import withheld
from studyseal.adapters.contract import ADAPTERS, AS_MANY_AS_FIT, Model, resolve_alias
from studyseal.adapters.errors import ModelError
from studyseal.adapters.privacy import echoes_of, public_name, without_paths
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.adapters.withheld import Withheld, name_in, names_in_request, placeholder
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import CONTROL_PREFIX, Plan, PlannedModel, episode_line
from studyseal.harness.plugins.kind import Task
from studyseal.harness.study.files import path_from_study
from studyseal.harness.study.schema import LoadedStudy, ModelEntry

# The keys of a study's model that its adapter gets as they are.
PASSED_ON = (
    *("revision", "dtype", "args", "inference", "prefix_caching"),
    *("base_url", "api_key_env", "provider", "upstream", "unload", "price", "endpoint"),
)


@dataclass(frozen=True)
class ForMachine(LoadedStudy):
    """A study, and whether its aliases are to use a `gpu`. None leaves that to each alias."""

    gpu: bool | None


@dataclass(frozen=True)
class ForCluster(ForMachine):
    """A study whose engines and programs run on other machines. `gpu` says whether any of those has one."""


@dataclass(frozen=True)
class StudiedModel:
    """One model of the plan. Each of an entry's `engine_settings` is one, so that they are never pooled.

    `extra_bodies` has each condition's further request fields, as they are sealed.
    """

    entry: ModelEntry
    model: Model
    planned: PlannedModel
    extra_bodies: dict[str, Json]


@dataclass(frozen=True)
class ControlTask(Task):
    """A task for the script called `control`. It gives one episode, whatever the study's models and conditions."""

    control: str = ""


def without_model(loaded: LoadedStudy, control: str | None = None) -> tuple[Model, PlannedModel]:
    """What stands in a plan for a scripted control, or for the claims that need no model."""
    model = Model(NO_MODEL, control or NO_MODEL, loaded.folder, loaded.study.timeout, loaded.study.startup_timeout)
    label = CONTROL_PREFIX + control if control else NO_MODEL
    return model, planned(label, model).model_copy(update={"control": control})


def studied_models(loaded: LoadedStudy) -> Iterator[StudiedModel]:
    """The plan's models, in the study's order."""
    withholding = Withholding()

    def studied(entry: ModelEntry, model: Model, label: str, **named: str) -> StudiedModel:
        bodies = {
            name: withholding.fields(loaded.study.extra_body | entry.extra_body | condition.extra_body, entry.public)
            for name, condition in loaded.study.conditions.items()
        }
        model = replace(model, withheld=withholding.of_model(model, bodies.values(), entry.public))
        return StudiedModel(entry, model, planned(label, model).model_copy(update=named), bodies)

    for entry in loaded.models:
        model = reachable(entry, loaded)
        label = entry.label or f"{model.adapter}/{public_name(model.name)}"
        if not entry.engine_settings:
            yield studied(entry, model, label)
        for name, setting in entry.engine_settings.items():
            varied = reachable(entry.under(setting), loaded)
            yield studied(entry, varied, f"{label} [{name}]", setting=name, setting_of=label)


def runs_on_cluster(model: Model) -> bool:
    """Whether it runs on a cluster's nodes, when there is a cluster."""
    return model.is_launched or model.reach == "program"


def reachable(entry: ModelEntry, loaded: LoadedStudy) -> Model:
    """A study's entry as its adapter gets it. Raises InputError if one of the study's blocks could not run on it."""
    folder = loaded.models_folder
    cluster = loaded if isinstance(loaded, ForCluster) else None
    name = resolve_alias(entry.adapter, entry.model, gpu=loaded.gpu if isinstance(loaded, ForMachine) else None)
    adapter = ADAPTERS[name]
    has_files = adapter.reach == "engine" and not entry.base_url
    path = _local_path(entry, folder, elsewhere=bool(cluster)) if has_files else None
    executable = entry.executable
    model = Model(
        adapter=name,
        name=path.name if path else entry.model,
        folder=folder,
        timeout=loaded.study.timeout,
        startup_timeout=loaded.study.startup_timeout,
        concurrency=loaded.study.concurrency,
        path=path,
        executable=str(path_from_study(folder, executable)) if executable and "/" in executable else executable,
        env=entry.env | (dict(adapter.batch_invariant_env) if entry.batch_invariant else {}),
        replicas=AS_MANY_AS_FIT if entry.replicas == "auto" else entry.replicas,
        **{key: getattr(entry, key) for key in PASSED_ON},
    )
    try:
        model = adapter.configured(model)
    except ModelError as error:
        raise InputError(f"model {entry.model}: {error}") from error
    if cluster and runs_on_cluster(model) and "replicas" not in entry.model_fields_set:
        model = replace(model, replicas=AS_MANY_AS_FIT)
    if entry.batch_invariant and not adapter.batch_invariant_env:
        raise InputError(f"model {entry.model}: `batch_invariant` needs vLLM on a GPU, and this is {model.adapter}.")
    for block in loaded.blocks_in_use:
        if problem := block.cannot_run_on(model):
            raise InputError(f"model {entry.model}: {problem}.")
    return model


def _local_path(entry: ModelEntry, folder: Path, *, elsewhere: bool) -> Path | None:
    """The model's path, or None if it has a name on the Hub. One that runs `elsewhere` need not be on this machine."""
    path = path_from_study(folder, entry.model)
    is_path = entry.model.startswith(("/", "~", ".")) or (entry.model.endswith(".gguf") and entry.model.count("/") < 2)
    if path.exists() or (is_path and elsewhere):
        if entry.revision:
            raise InputError(f"{path} is a local path, so it has no `revision`. Remove that key.")
        # A link to a file keeps its own name: the Hub's cache links each one to a blob that is named by its hash.
        return path.resolve() if path.is_dir() else path
    if is_path:
        raise InputError(f"model {entry.model}: there is nothing at {path}. Correct the path.")
    return None


def planned(label: str, model: Model) -> PlannedModel:
    """The model as the plan states it, which is without paths and addresses."""
    adapter = ADAPTERS[model.adapter]
    return PlannedModel(
        label=label,
        adapter=model.adapter,
        model=public_name(model.name),
        attached=bool(model.base_url or model.provider),
        revision=model.revision,
        dtype=model.dtype,
        executable=Path(model.executable).name if model.executable else None,
        args=model.withheld.args,
        env=dict(model.withheld.env),
        provider=model.provider,
        upstream=model.upstream,
        unload=model.unload,
        endpoint=model.endpoint,
        inference=model.inference or adapter.runs_model or adapter.reach in ("engine", "provider"),
        prefix_caching=None if model.prefix_caching else False,
        plugin_reach=None if model.adapter in ADAPTERS.built_in else adapter.reach,
    )


class Withholding:
    """Puts placeholders for the values of one study's `env`, `args` and `extra_body` that may not be sealed.

    A value is named for its place, and a second value in that place is `PLACE#2`. So two models or conditions
    have the same placeholder only where they have the same value.
    """

    def __init__(self) -> None:
        self._values: Json = {}
        self._names: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def fields(self, extra_body: Json, public: Collection[str]) -> Json:
        """An `extra_body` as it may be sealed."""
        return {key: self._field(key, value, public) for key, value in extra_body.items()}

    def of_model(self, model: Model, extra_bodies: Collection[Json], public: Collection[str]) -> Withheld:
        """What one model keeps private. `extra_bodies` are those of its conditions, as `fields` gave them."""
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
        known = withheld.known_arguments(model.args, is_engine=model.reach == "engine")
        for number, (argument, is_known) in enumerate(zip(model.args, known, strict=True), 1):
            yield argument if is_known else self._withhold(f"args.{number}", argument)

    def _field(self, key: str, value: Any, public: Collection[str]) -> Any:
        place = f"extra_body.{key}"
        if place in public or withheld.is_field(key, value):
            return value
        if key in withheld.OPTION_FIELDS and isinstance(value, dict) and all(map(str.isidentifier, value)):
            return {
                name: each if withheld.is_option(name, each) else self._withhold(f"{place}.{name}", each)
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
