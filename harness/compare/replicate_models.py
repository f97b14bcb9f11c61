"""Finds the models of a replicated plan here, from what the plan says and what the user's options add.

A plan holds no path, address or private value. Each planned model becomes the entry that a study file would have had,
and is then checked and reached as a study's model is. Whatever is still missing is listed in one error.
"""

import json
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from studyseal.adapters.contract import ADAPTERS, Model, resolve_alias
from studyseal.adapters.errors import ModelError
from studyseal.adapters.files import sha256_of
from studyseal.adapters.privacy import public_name, without_paths
from studyseal.adapters.providers import PROVIDERS, infer, price_of
from studyseal.adapters.wire import Json, Price
from studyseal.adapters.withheld import Withheld, name_in, names_in_request
from studyseal.harness.compare.model_options import ModelOptions, name_before_equals, options_by_label
from studyseal.harness.compare.replicate_original import BootFacts, Original, refuse_inside
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Plan, PlannedModel
from studyseal.harness.evidence.unsealed import read_withheld_values
from studyseal.harness.plugins.kind import Block
from studyseal.harness.plugins.registry import missing_plugins
from studyseal.harness.runner.backend import Cluster
from studyseal.harness.study import files
from studyseal.harness.study.document import validated_value
from studyseal.harness.study.models import ForCluster, planned, reachable, runs_on_cluster, without_model
from studyseal.harness.study.schema import LoadedStudy, ModelEntry, Study

# What stands in a plan's arguments and variables for the parts that `--fill` gives.
PLACEHOLDER = re.compile("<path>|<address>")
# No part can be empty or start with a dot, so neither a name nor a revision can lead out of the Hub's cache.
HUB_NAME = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
COMMIT = re.compile(r"[0-9a-f]{40}")
# litellm loads these providers' models into its own process, from a path or from the Hub.
IN_PROCESS = ("vllm", "petals")


@dataclass(frozen=True)
class ReplicateOptions:
    """What the user gives to `replicate`.

    `options` has the values of each option for models, such as `--base-url`, as they were typed. `study` has keys of a
    study file, such as `timeout`. `withheld` are NAME=VALUE, and `withheld_file` has more of them as JSON.
    """

    options: Mapping[str, Sequence[str]]
    workdir: Path | None = None
    study: Mapping[str, float] = field(default_factory=dict)
    withheld: Sequence[str] = ()
    withheld_file: Path | None = None


class ModelFinder:
    """Finds each of the original's models. `empty` is a folder with nothing in it, which lasts as long as the run.

    After `find_all`, `planned` has what takes each model's place in the plan, by the original's labels, and `models`
    has how to reach it, by the new labels.
    """

    def __init__(self, original: Original, choices: ReplicateOptions, empty: Path, cluster: Cluster | None) -> None:
        self._original, self._choices, self._empty, self._cluster = original, choices, empty, cluster
        keys = {"name": original.plan.header.name, "episodes": [{}], **choices.study}
        self.study = validated_value(Study, keys, "An option")
        self.planned: dict[str, PlannedModel] = {}
        self.models: dict[str, Model] = {}
        self._in_requests = _withheld_in_requests(original.plan)
        self._supplied = _supplied_values(original.plan, chain(*self._in_requests.values()), choices)

    def find_all(self, blocks: Mapping[str, Collection[Block]]) -> None:
        """`blocks` are those that each model must be able to run."""
        options, missing = options_by_label(self._choices.options, self._original), []
        for before in self._original.plan.header.models:
            if before.reach == "nothing":
                loaded = LoadedStudy(self.study, (), (), self._empty, self._empty)
                self.models[before.label], self.planned[before.label] = without_model(loaded, before.control)
            else:
                needs = self._find(before, options[before.label], blocks[before.label])
                missing += [f"\n  {before.label}: {need}" for need in needs]
        if missing:
            raise InputError(f"The plan leaves out what is private or belongs to a machine. Give:{''.join(missing)}")

    def _find(self, before: PlannedModel, options: ModelOptions, blocks: Collection[Block]) -> list[str]:
        """Finds one model, and returns the options that the user must still give for it."""
        boot, in_requests = self._original.boots[before.label], self._in_requests[before.label]
        pins = [pin for pin in self._original.plan.header.plugins or () if pin.name == before.adapter]
        if options.get("--model") is None and (problem := next(missing_plugins(pins, "adapters"), None)):
            raise InputError(f"{before.label} needs its adapter, or another --model. {problem}")
        entry = StudyEntry(before, boot, options, self._cluster)
        withheld = [*_withheld_in(entry.keys.get("args", ()), entry.keys.get("env", {})), *in_requests]
        if needs := [*entry.needs, *self._withheld_needs(before, withheld)]:
            return needs
        model = self._with_supplied(self._reachable(entry, before.label, blocks), withheld)
        self.planned[before.label] = now = self._labelled(planned(before.label, model), before)
        if entry.commit and model.is_launched and not model.path:
            # The pin stays out of the plan, whose hash would change with it. The boot receipt holds it.
            model = replace(model, revision=entry.commit)
        model = replace(model, folder=self._starting_folder(model, boot))
        found = _find_executable(model)
        refuse_inside(self._original.folder, [model.folder, *_named_paths(model, model.folder)])
        refuse_inside(self._original.folder, (Path(path) for path in (model.path, found) if path))
        # A node looks for a program on its own PATH, as in `run`.
        on_node = self._cluster is not None and runs_on_cluster(model)
        self.models[now.label] = replace(model, executable=found) if found and not on_node else model
        return list(self._further_needs(model, before, options, is_found=on_node or found is not None))

    def _reachable(self, entry: "StudyEntry", label: str, blocks: Collection[Block]) -> Model:
        # Only a model that the user named is looked for on this machine's disk.
        folder = Path.cwd() if entry.is_named else self._empty
        loaded = LoadedStudy(self.study, tuple(blocks), (), folder, folder)
        if self._cluster:
            loaded = ForCluster(**vars(loaded), gpu=self._cluster.has_gpu)
        keys = entry.keys
        if "/" in (keys["executable"] or ""):
            keys = keys | {"executable": str(files.path_from_study(Path.cwd(), keys["executable"]))}
        return reachable(validated_value(ModelEntry, keys, f"Model {label}"), loaded)

    def _with_supplied(self, model: Model, names: Iterable[str]) -> Model:
        """The model with the user's values for its placeholders. What the plan holds is public, and stays so."""
        withheld = Withheld(
            values={name: self._supplied[name] for name in names},
            args=tuple(map(without_paths, model.args)),
            env={name: without_paths(value) for name, value in model.env.items()},
        )
        env = {name: withheld.value_of(value) for name, value in model.env.items()}
        return replace(model, args=tuple(map(withheld.value_of, model.args)), env=env, withheld=withheld)

    def _labelled(self, now: PlannedModel, before: PlannedModel) -> PlannedModel:
        """`now` under the original's label. A swapped model gets its own, or tables would give it the other's name."""
        names = before.model_dump(include={"label", "setting", "setting_of"})
        if (now.adapter, now.model) != (before.adapter, before.model):
            base, setting = f"{now.adapter}/{now.model}", f" [{before.setting}]" if before.setting else ""
            taken = {each.label for each in (*self._original.plan.header.models, *self.planned.values())}
            if base + setting in taken - {before.label}:
                base += f" for {before.setting_of or before.label}"
            names |= {"label": base + setting, "setting_of": before.setting_of and base}
        return now.model_copy(update=names)

    def _starting_folder(self, model: Model, boot: BootFacts) -> Path:
        """Where a program starts. By default it is empty, so that a relative name finds no file by accident."""
        if self._choices.workdir:
            return self._choices.workdir.absolute()
        is_shipped = boot.argument_files and set(boot.argument_files) == set(_digests(model, files.SHIPPED_FOLDER))
        return files.SHIPPED_FOLDER if is_shipped else self._empty

    def _withheld_needs(self, before: PlannedModel, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            if name not in self._supplied:
                among = f", in the arguments {list(before.args)!a}" if name in _withheld_in(before.args, {}) else ""
                yield f"--withheld {ascii(name)[1:-1]}=VALUE, which the original keeps private{among}"

    def _further_needs(
        self, model: Model, before: PlannedModel, options: ModelOptions, *, is_found: bool
    ) -> Iterator[str]:
        """The options that are missing for the model's program, its files and its price."""
        boots, prefix = self._original.boots, options.prefix
        # Two builds with one last name would both become the one on PATH.
        namesakes = (boots[m.label] for m in self._original.plan.header.models if m.executable == before.executable)
        is_ambiguous = len({(boot.executable_sha256, boot.version) for boot in namesakes}) > 1
        if model.executable and options.get("--executable") is None and (is_ambiguous or not is_found):
            own = "" if model.reach == "program" else f". Or --executable {prefix}'' for the adapter's own"
            yield f"--executable {prefix}PATH, since the plan has only the name {before.executable}{own}"
        if model.args and len(_digests(model, model.folder)) < (wanted := len(boots[before.label].argument_files)):
            yield f"--workdir FOLDER, with the {wanted} file(s) that its arguments name: {before.args!a}"
        if model.provider and self.study.max_cost is not None and price_of(model) is None:
            # The original's price is only quoted, since a false one would lift the limit.
            paid = boots[before.label].price
            hint = f". The original gives {paid.input:g},{paid.output:g}" if paid else ""
            yield f"--price {prefix}INPUT,OUTPUT, in US dollars for a million tokens{hint}"


class StudyEntry:
    """The `keys` that a study file would have had for a planned model, with the user's options applied.

    `needs` lists the options that are still missing, and only without any are the keys complete. `is_named` says
    whether the user chose the model with `--model`.
    """

    def __init__(self, before: PlannedModel, boot: BootFacts, options: ModelOptions, cluster: Cluster | None) -> None:
        self._before, self._boot, self._options = before, boot, options
        self.needs: list[str] = []
        self.is_named = (given := options.get("--model")) is not None
        adapter, _, self._name = (given or f"{before.adapter}/{before.model}").partition("/")
        if self.is_named and not (given and self._name):
            raise InputError(f"--model {given}: write ADAPTER/MODEL, such as llamacpp/./weights.")
        self._adapter = resolve_alias(adapter, self._name, gpu=cluster.has_gpu if cluster else None)
        self._base_url = options.get("--base-url")
        self.keys: Json = {
            "adapter": self._adapter,
            "model": self._name,
            "base_url": self._base_url,
            "api_key_env": options.get("--api-key-env"),
            "revision": options.get("--revision"),
            "executable": options.get("--executable") or None,
            "price": _price(options.get("--price")),
        }
        if replicas := options.get("--replicas"):
            self.keys["replicas"] = int(replicas) if replicas.isdecimal() else replicas
        # The study's schema says what is wrong with any other adapter.
        match ADAPTERS[self._adapter].reach if self._adapter in ADAPTERS else None:
            case "engine":
                self.keys |= self._engine_keys()
            case "provider":
                self.keys |= self._provider_keys()
            case "program":
                self.keys |= self._command_line() | {"inference": before.reach == "program" and before.inference}
            case "backend":
                self.keys |= self._backend_keys()

    @property
    def commit(self) -> str | None:
        """The commit that the original served, unless the user has asked for another repository or revision."""
        commit, asked = self._boot.commit or "", self._options.get("--revision")
        return commit if self._name == self._before.model and not asked and COMMIT.fullmatch(commit) else None

    def _engine_keys(self) -> Json:
        before, keys = self._before, {"revision": self._revision()}
        if self._base_url:
            return keys
        if before.attached and not self.is_named:
            launch = f"Or launch one, with --model {self._options.prefix}{self._adapter}/MODEL"
            self._need("--base-url", f"URL, the address of a {self._adapter} server for {self._name}. {launch}")
            return keys
        if not self.is_named:
            self._check_hub_model()
        has_dtype = before.dtype in ADAPTERS[self._adapter].dtypes and not self._name.endswith(".gguf")
        keys |= {"dtype": before.dtype if has_dtype else None}
        return {**keys, **self._command_line(), "prefix_caching": before.prefix_caching is None}

    def _check_hub_model(self) -> None:
        """A stranger's model is fetched only from the Hub, at the original's commit or at one that the user names."""
        name, repository = self._before.model, self._boot.repository
        is_pinned = repository == "/".join(name.split("/")[:2]) and self.commit
        if not (is_pinned or (repository and self._options.get("--revision"))):
            self._need("--model", f"{self._adapter}/PATH, since {name} was a local model, or its commit unknown")
        elif not HUB_NAME.fullmatch(name):
            raise InputError(f"{self._before.label}: {name} is no name on the Hub. Give your own --model.")

    def _provider_keys(self) -> Json:
        before = self._before
        is_same = self._adapter == before.adapter and public_name(self._name) == before.model
        provider = before.provider if is_same and before.provider in PROVIDERS else None
        if ADAPTERS[self._adapter].translates and not self._base_url:
            # Without an address, the start of the model's name alone says where a request goes.
            provider = None
        if not self.is_named:
            self._check_destination(provider or infer(self._adapter, self._name, self._base_url))
        pinned = before.model_dump(include={"upstream", "unload", "endpoint"}) if is_same else {}
        return {"provider": provider, **pinned}

    def _check_destination(self, provider: str) -> None:
        """The user is told where each key goes, so a stranger's model name must not decide that unseen."""
        name, before = self._name, self._before
        loads_a_file = ADAPTERS[self._adapter].translates and name.partition("/")[0] in IN_PROCESS
        if "://" in name or ".." in name or loads_a_file:
            raise InputError(
                f"{before.label}: the name {name} would choose an address or a file. Give your own --model."
            )
        is_known = provider == before.provider and provider in PROVIDERS and PROVIDERS[provider].address
        if not self._base_url and not is_known:
            self._need("--base-url", f"URL, the address of provider {before.provider}, and --api-key-env for a key")

    def _backend_keys(self) -> Json:
        """The keys for a plug-in's own code, which only the same adapter would understand."""
        if self._adapter != self._before.adapter:
            return {}
        if self._before.attached and not self._base_url:
            self._need("--base-url", f"URL, the address that the {self._adapter} adapter is to call")
        return self._command_line() | {"revision": self._revision(), "dtype": self._before.dtype}

    def _revision(self) -> str | None:
        if asked := self._options.get("--revision"):
            return asked
        kept = self._before.revision if self._name == self._before.model else None
        if kept and not HUB_NAME.fullmatch(kept):
            raise InputError(f"{self._before.label}: {kept} is no revision on the Hub. Give your own --revision.")
        return kept

    def _command_line(self) -> Json:
        """The plan's executable, arguments and variables, with `--fill` applied. Another adapter gets none of them."""
        before, fills = self._before, self._options.values.get("--fill", ())
        if self._adapter != before.adapter:
            return {}
        gaps = list(self._gaps())
        if gaps and len(gaps) != len(fills):
            self._need("--fill", f"VALUE, once for each of these {len(gaps)}, in order: {', '.join(gaps)}")
            return {}
        if fills and not gaps and not before.setting_of:
            raise InputError(f"{before.label} has no <path> or <address> in its arguments. Leave out --fill.")
        values = iter(fills)

        def filled(text: str) -> str:
            return PLACEHOLDER.sub(lambda gap: _absolute(next(values)) if gap[0] == "<path>" else next(values), text)

        keys = {"args": list(map(filled, before.args)), "env": {name: filled(v) for name, v in before.env.items()}}
        return keys | ({"executable": before.executable} if self._options.get("--executable") is None else {})

    def _gaps(self) -> Iterator[str]:
        """Each placeholder in the arguments and variables, with enough around it for the user to know it."""
        args = self._before.args
        for flag, argument in zip(("", *args), args, strict=False):
            shown = f"{flag} {argument}".strip() if PLACEHOLDER.match(argument) else argument
            yield from (ascii(shown) for _ in PLACEHOLDER.findall(argument))
        for name, value in self._before.env.items():
            yield from (ascii(f"{name}={value}") for _ in PLACEHOLDER.findall(value))

    def _need(self, option: str, what: str) -> None:
        self.needs.append(f"{option} {self._options.prefix}{what}")


def _withheld_in(args: Iterable[str], env: Mapping[str, str]) -> list[str]:
    return list(filter(None, map(name_in, (*args, *env.values()))))


def _withheld_in_requests(plan: Plan) -> dict[str, list[str]]:
    """The names of the values that each model's requests withhold."""
    found: dict[str, dict[str, None]] = {model.label: {} for model in plan.header.models}
    for episode in plan.episodes:
        found[episode.model].update(dict.fromkeys(names_in_request(episode.request)))
    return {label: list(names) for label, names in found.items()}


def _supplied_values(plan: Plan, in_requests: Iterable[str], choices: ReplicateOptions) -> Json:
    """The withheld values that the user gives, by name. One in `--withheld` takes the place of one in the file."""
    in_models = {name for model in plan.header.models for name in _withheld_in(model.args, model.env)}
    names, file = {*in_models, *in_requests}, choices.withheld_file
    values = read_withheld_values(file) if file else {}
    for option in choices.withheld:
        if (name := name_before_equals(option, names)) is None:
            # The error does not quote the option, which may be a bare password.
            listed = ", ".join(map(ascii, sorted(names))) or "nothing"
            raise InputError(f"--withheld takes NAME=VALUE, and the plan withholds {listed}.")
        values[name] = option[len(name) + 1 :]
        if name not in in_models:
            with suppress(ValueError, RecursionError):
                values[name] = json.loads(values[name])
    if unfit := sorted(name for name in in_models if not isinstance(values.get(name, ""), str)):
        raise InputError(f"{file}: {unfit[0]!a} is an argument or a variable, so its value must be text.")
    return values


def _price(text: str | None) -> Json | None:
    if text is None:
        return None
    if not 2 <= len(amounts := text.split(",")) <= len(Price.model_fields):
        raise InputError("--price takes US dollars for a million tokens: INPUT,OUTPUT[,CACHED_INPUT[,CACHE_WRITE]].")
    return dict(zip(Price.model_fields, amounts, strict=False))


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (neither may follow a link or raise)


def _find_executable(model: Model) -> str | None:
    with suppress(ModelError):
        return ADAPTERS[model.adapter].executable(model) if model.executable else None
    return None


def _named_paths(model: Model, folder: Path) -> list[Path]:
    """Whatever exists in `folder` under a name that is in the model's arguments or variables."""
    words = (word for text in (*model.args, *model.env.values()) for word in re.split("[=,:]", text) if word)
    # os.path.exists, unlike Path.exists, accepts a word that is too long to be a path.
    return [folder / word for word in words if os.path.exists(folder / word)]  # noqa: PTH110


def _digests(model: Model, folder: Path) -> list[str]:
    return [sha256_of(path) for path in _named_paths(model, folder) if path.is_file()]
