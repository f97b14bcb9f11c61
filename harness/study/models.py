"""A study's model, as an adapter gets it and as the plan states it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from studyseal.adapters import registry
from studyseal.adapters.contract import Model
from studyseal.adapters.privacy import public_name
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import PlannedModel
from studyseal.harness.study.fields import beside
from studyseal.harness.study.hosted import as_hosted
from studyseal.harness.study.load import LoadedStudy
from studyseal.harness.study.schema import ModelEntry
from studyseal.harness.study.withholding import Withholding

# The `replicas` of a model on a cluster, where the study gives none.
AS_MANY_AS_FIT = 0


@dataclass(frozen=True)
class ForCluster(LoadedStudy):
    """A study whose engines and programs run on other machines. `gpu` says whether any of those has one."""

    gpu: bool


@dataclass(frozen=True)
class Subject:
    """One model of the plan. Each of an entry's `engine_settings` is one, so that they are never pooled.

    `extra_bodies` has each condition's further request fields, as they are sealed.
    """

    entry: ModelEntry
    model: Model
    planned: PlannedModel
    extra_bodies: dict[str, Json]


def subjects(loaded: LoadedStudy) -> Iterator[Subject]:
    withholding = Withholding()

    def subject(entry: ModelEntry, model: Model, label: str, **named: str) -> Subject:
        bodies = {
            name: withholding.fields(loaded.study.extra_body | entry.extra_body | condition.extra_body, entry.public)
            for name, condition in loaded.study.conditions.items()
        }
        model = replace(model, withheld=withholding.of_model(model, bodies.values(), entry.public))
        return Subject(entry, model, planned(label, model).model_copy(update=named), bodies)

    for entry in loaded.models:
        model = reachable(entry, loaded)
        label = entry.label or f"{model.adapter}/{public_name(model.name)}"
        if not entry.engine_settings:
            yield subject(entry, model, label)
        for name, setting in entry.engine_settings.items():
            varied = reachable(entry.under(setting), loaded)
            yield subject(entry, varied, f"{label} [{name}]", setting=name, setting_of=label)


def travels(model: Model) -> bool:
    """Whether it runs on a cluster's nodes, when there is a cluster."""
    return model.is_launched or model.adapter == "command"


def reachable(entry: ModelEntry, loaded: LoadedStudy) -> Model:
    folder = loaded.models_folder
    cluster = loaded if isinstance(loaded, ForCluster) else None
    has_files = not entry.base_url and entry.adapter not in (*registry.HOSTED, "command")
    path = _local_path(entry, folder, elsewhere=bool(cluster)) if has_files else None
    executable = entry.executable
    model = Model(
        adapter=registry.resolve(entry.adapter, entry.model, gpu=cluster.gpu if cluster else None),
        name=path.name if path else entry.model,
        folder=folder,
        timeout=loaded.study.timeout,
        startup_timeout=loaded.study.startup_timeout,
        concurrency=loaded.study.concurrency,
        path=path,
        revision=entry.revision,
        dtype=entry.dtype,
        executable=str(beside(folder, executable)) if executable and "/" in executable else executable,
        args=entry.args,
        env=entry.env | ({"VLLM_BATCH_INVARIANT": "1"} if entry.batch_invariant else {}),
        base_url=entry.base_url,
        api_key_env=entry.api_key_env,
        inference=entry.inference,
        prefix_caching=entry.prefix_caching,
        replicas=entry.replicas,
    )
    model = as_hosted(model, entry) if entry.adapter in registry.HOSTED else model
    if cluster and travels(model) and "replicas" not in entry.model_fields_set:
        model = replace(model, replicas=AS_MANY_AS_FIT)
    if entry.batch_invariant and model.adapter != "vllm":
        raise InputError(f"model {entry.model}: `batch_invariant` needs vLLM on a GPU, and this is {model.adapter}.")
    for block in loaded.blocks:
        if problem := block.cannot_run_on(model):
            raise InputError(f"model {entry.model}: {problem}.")
    return model


def _local_path(entry: ModelEntry, folder: Path, *, elsewhere: bool) -> Path | None:
    """The path of a model that runs `elsewhere` need not be on this machine."""
    path = beside(folder, entry.model)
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
        inference=model.inference or model.adapter not in ("command", NO_MODEL),
        prefix_caching=None if model.prefix_caching else False,
    )
