"""JOINED:
What the user supplies or swaps, and which of the plan's models each option is for.

A planned model and the user's choices for it, as the entry that a study file would have had.

Finds the program and the files that a plan names, anywhere but in the stranger's folder.

The models that take the plan's parts on this machine, each reached as a study's would be.
"""

import os
import re
from collections.abc import Callable, Collection, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path

from studyseal.adapters import command, registry
from studyseal.adapters.contract import Model
from studyseal.adapters.engine.process import named_executable
from studyseal.adapters.errors import ModelError
from studyseal.adapters.files import sha256_of
from studyseal.adapters.privacy import public_name, without_paths
from studyseal.adapters.providers import PROVIDERS, infer, price_of
from studyseal.adapters.wire import Json, Price
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.adapters.withheld import Withheld, name_in
from studyseal.harness.compare.original import Original, Served, refuse_inside
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import (
    PlannedModel,
)
from studyseal.harness.plugins.kind import Block
from studyseal.harness.study import files
from studyseal.harness.study.document import Document, validated
from studyseal.harness.study.files import path_from_study
from studyseal.harness.study.models import planned, reachable
from studyseal.harness.study.schema import LoadedStudy, ModelEntry, Study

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


PLACEHOLDER = re.compile("<path>|<address>")
# No part can be empty or start with a dot, so neither a name nor a revision can lead out of the Hub's cache.
HUB_NAME = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*", re.ASCII)
COMMIT = re.compile(r"[0-9a-f]{40}")
# litellm loads these providers' models into its own process, from a path or from the Hub.
IN_PROCESS = ("vllm", "petals")


class Entry:
    """`needs` says what the plan leaves out and no option has given. Only without any is `keys` whole."""

    def __init__(self, planned: PlannedModel, served: Served, chosen: Chosen) -> None:
        self.needs: list[str] = []
        self._planned, self._served, self._chosen = planned, served, chosen
        self.is_named = (given := chosen.get("--model")) is not None
        self._adapter, _, self._name = (given or f"{planned.adapter}/{planned.model}").partition("/")
        if given is not None and not (given and self._name):
            raise InputError(f"--model {given}: write ADAPTER/MODEL, such as llamacpp/./weights.")
        self._adapter = registry.resolve(self._adapter, self._name)
        self._base_url = chosen.get("--base-url")
        self.keys: Json = {
            "adapter": self._adapter,
            "model": self._name,
            "base_url": self._base_url,
            "api_key_env": chosen.get("--api-key-env"),
            "revision": chosen.get("--revision"),
            "executable": chosen.get("--executable") or None,
            "price": _price(chosen.get("--price")),
        }
        self.keys |= self._reached()

    @property
    def commit(self) -> str | None:
        """The one that the original served, if this is the same repository and the user has asked for no other."""
        commit, asked = self._served.commit or "", self._chosen.get("--revision")
        return commit if self._name == self._planned.model and not asked and COMMIT.fullmatch(commit) else None

    def _reached(self) -> Json:
        if self._adapter in registry.HOSTED:
            return self._hosted()
        if self._adapter == "command":
            return self._program() | {"inference": self._planned.adapter == "command" and self._planned.inference}
        kept = self._planned.revision if self._name == self._planned.model else None
        if kept and not HUB_NAME.fullmatch(kept) and not self.keys["revision"]:
            raise InputError(f"{self._planned.label}: {kept} is no revision on the Hub. Give your own --revision.")
        revision = {"revision": self.keys["revision"] or kept}
        if self._base_url:
            return revision
        if self._planned.attached and not self.is_named:
            self._need("--base-url", f"URL, the address of a {self._adapter} server for {self._name}")
            self.needs[-1] += f". Or launch one, with --model {self._chosen.prefix}{self._adapter}/MODEL"
            return revision
        return revision | self._launched()

    def _launched(self) -> Json:
        planned, served = self._planned, self._served
        is_on_hub = served.repository == "/".join(planned.model.split("/")[:2]) and self.commit
        if not self.is_named and not (is_on_hub or (served.repository and self._chosen.get("--revision"))):
            self._need(
                "--model", f"{self._adapter}/PATH, since {planned.model} was a local model, or its commit unknown"
            )
        elif not self.is_named and not HUB_NAME.fullmatch(planned.model):
            raise InputError(f"{planned.label}: {planned.model} is no name on the Hub. Give your own --model.")
        is_gguf = self._name.endswith(".gguf")
        dtype = None if is_gguf or (self._adapter == "vllm" and planned.dtype == "q8_0") else planned.dtype
        return self._program() | {"dtype": dtype, "prefix_caching": planned.prefix_caching is None}

    def _program(self) -> Json:
        """Another adapter would not understand the plan's."""
        planned, fills = self._planned, self._chosen.values.get("--fill", ())
        if self._adapter != planned.adapter:
            return {}
        gaps = [text for text in (*planned.args, *planned.env.values()) for _ in PLACEHOLDER.findall(text)]
        if gaps and len(gaps) != len(fills):
            self._need("--fill", f"VALUE, once for each of these {len(gaps)}, in order: {', '.join(self._gaps())}")
            return {}
        if fills and not gaps and not planned.setting_of:
            raise InputError(f"{planned.label} has no <path> or <address> in its arguments. Leave out --fill.")
        values = iter(fills)

        def filled(text: str) -> str:
            return PLACEHOLDER.sub(lambda gap: _absolute(next(values)) if gap[0] == "<path>" else next(values), text)

        keys = {"args": list(map(filled, planned.args)), "env": {name: filled(v) for name, v in planned.env.items()}}
        return keys | ({"executable": planned.executable} if self._chosen.get("--executable") is None else {})

    def _gaps(self) -> Iterator[str]:
        args = self._planned.args
        for flag, argument in zip(("", *args), args, strict=False):
            shown = f"{flag} {argument}".strip() if PLACEHOLDER.match(argument) else argument
            yield from [ascii(shown)] * len(PLACEHOLDER.findall(argument))
        for name, value in self._planned.env.items():
            yield from [ascii(f"{name}={value}")] * len(PLACEHOLDER.findall(value))

    def _hosted(self) -> Json:
        planned = self._planned
        is_same = self._adapter == planned.adapter and public_name(self._name) == planned.model
        provider = planned.provider if is_same and planned.provider in PROVIDERS else None
        if self._adapter == "litellm" and not self._base_url:
            # Without an address, litellm's prefix alone says where a request goes.
            provider = None
        if not self.is_named:
            self._check_destination(provider or infer(self._adapter, self._name, self._base_url))
        pinned = {"upstream": planned.upstream, "unload": planned.unload} if is_same else {}
        return {"provider": provider, **pinned}

    def _check_destination(self, provider: str) -> None:
        """The user is told where each key goes, so a stranger's name must not decide that unseen."""
        name, label = self._name, self._planned.label
        if "://" in name or ".." in name or (self._adapter == "litellm" and name.partition("/")[0] in IN_PROCESS):
            raise InputError(f"{label}: the name {name} would choose an address or a file. Give your own --model.")
        is_known = provider == self._planned.provider and provider in PROVIDERS and PROVIDERS[provider].address
        if not self._base_url and not is_known:
            self._need(
                "--base-url", f"URL, the address of provider {self._planned.provider}, and --api-key-env for a key"
            )

    def _need(self, option: str, what: str) -> None:
        self.needs.append(f"{self._planned.label}: {option} {self._chosen.prefix}{what}")


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111 (neither may follow a link or raise)


def _price(text: str | None) -> Json | None:
    if text is None:
        return None
    if not 2 <= len(amounts := text.split(",")) <= len(Price.model_fields):
        raise InputError("--price takes US dollars for a million tokens: INPUT,OUTPUT[,CACHED_INPUT[,CACHE_WRITE]].")
    return dict(zip(Price.model_fields, amounts, strict=False))


def located(model: Model, served: Served, workdir: Path | None, empty: Path) -> Model:
    """It starts in an `empty` folder, so that a relative name in its arguments finds no file by accident."""
    is_shipped = served.argument_files and set(served.argument_files) == set(_digests(model, files.SHIPPED_FOLDER))
    folder = workdir.absolute() if workdir else files.SHIPPED_FOLDER if is_shipped else empty
    return replace(model, folder=folder, executable=_found(model) or model.executable)


def program_needs(model: Model, planned: PlannedModel, chosen: Chosen, original: Original) -> list[str]:
    """Of a model that was `located`."""
    refuse_inside(original.folder, [model.folder, *_named(model, model.folder)])
    refuse_inside(original.folder, (Path(path) for path in (model.path, _found(model)) if path))
    needs, wanted = [], len(original.served[planned.label].argument_files)
    is_guessed = model.executable and chosen.get("--executable") is None
    if is_guessed and (not _found(model) or _has_namesake(planned, original)):
        own = "" if model.adapter == "command" else f". Or --executable {chosen.prefix}'' for the adapter's own"
        needs.append(f"--executable {chosen.prefix}PATH, since the plan has only the name {planned.executable}{own}")
    if model.args and len(_digests(model, model.folder)) < wanted:
        needs.append(f"--workdir FOLDER, with the {wanted} file(s) that its arguments name: {planned.args!a}")
    return [f"{planned.label}: {need}" for need in needs]


def _found(model: Model) -> str | None:
    if not model.executable:
        return None
    try:
        return command.executable(model) if model.adapter == "command" else named_executable(model.executable)
    except ModelError:
        return None


def _has_namesake(planned: PlannedModel, original: Original) -> bool:
    """Two builds with one last name would both become the one on PATH."""
    namesakes = (original.served[m.label] for m in original.plan.header.models if m.executable == planned.executable)
    return len({(served.executable_sha256, served.version) for served in namesakes}) > 1


def _named(model: Model, folder: Path) -> list[Path]:
    words = (word for text in (*model.args, *model.env.values()) for word in re.split("[=,:]", text) if word)
    # os.path.exists, unlike Path.exists, accepts a word that is too long to be a path.
    return [folder / word for word in words if os.path.exists(folder / word)]  # noqa: PTH110


def _digests(model: Model, folder: Path) -> list[str]:
    return [sha256_of(path) for path in _named(model, folder) if path.is_file()]


@dataclass
class Cast:
    """`stated` is by the original's labels, and `models` by this run's. Both are whole only without `needs`.

    `in_requests` has the names of what each model's requests withhold, and `supplied` the user's values by name.
    """

    original: Original
    study: Study
    workdir: Path | None
    empty: Path
    in_requests: dict[str, list[str]]
    supplied: Json
    stated: dict[str, PlannedModel] = field(default_factory=dict)
    models: dict[str, Model] = field(default_factory=dict)
    needs: list[str] = field(default_factory=list)

    def add_no_model(self) -> None:
        model = Model(NO_MODEL, NO_MODEL, self.empty, self.study.timeout, self.study.startup_timeout)
        self.models[NO_MODEL], self.stated[NO_MODEL] = model, planned(NO_MODEL, model)

    def add(self, before: PlannedModel, chosen: Chosen, blocks: Collection[Block]) -> None:
        served, in_requests = self.original.served[before.label], self.in_requests[before.label]
        entry = Entry(before, served, chosen)
        withheld = [*names_in(entry.keys.get("args", ()), entry.keys.get("env", {})), *in_requests]
        if needs := [*entry.needs, *self._withheld_needs(before, withheld)]:
            self.needs += needs
            return
        model = supplied_to(self._reached(entry, before.label, blocks), in_requests, self.supplied)
        taken = {each.label for each in (*self.original.plan.header.models, *self.stated.values())} - {before.label}
        self.stated[before.label] = now = restated(before, planned(before.label, model), taken)
        if entry.commit and model.is_launched and not model.path:
            # The pin stays out of the plan, whose hash would change with it. The boot receipt holds it.
            model = replace(model, revision=entry.commit)
        self.models[now.label] = model = located(model, served, self.workdir, self.empty)
        self.needs += [*program_needs(model, before, chosen, self.original), *self._price_needs(model, before, chosen)]

    def _reached(self, entry: Entry, label: str, blocks: Collection[Block]) -> Model:
        """Only a model that the user named is looked for on this machine."""
        keys, folder = entry.keys, Path.cwd() if entry.is_named else self.empty
        if "/" in (keys["executable"] or ""):
            keys = keys | {"executable": str(path_from_study(Path.cwd(), keys["executable"]))}
        loaded = LoadedStudy(self.study, tuple(blocks), (), folder, folder)
        return reachable(validated(ModelEntry, keys, Document(Path(f"Model {label}"), keys, {})), loaded)

    def _withheld_needs(self, before: PlannedModel, names: Collection[str]) -> Iterator[str]:
        for name in (name for name in names if name not in self.supplied):
            among = f", in the arguments {list(before.args)!a}" if name in names_in(before.args, {}) else ""
            yield f"{before.label}: --withheld {ascii(name)[1:-1]}=VALUE, which the original keeps private{among}"

    def _price_needs(self, model: Model, before: PlannedModel, chosen: Chosen) -> Iterator[str]:
        """The original's price is only quoted, since a false one would lift the limit."""
        if model.provider and self.study.max_cost is not None and price_of(model) is None:
            paid = self.original.served[before.label].price
            hint = f". The original gives {paid.input:g},{paid.output:g}" if paid else ""
            yield f"{before.label}: --price {chosen.prefix}INPUT,OUTPUT, in US dollars for a million tokens{hint}"


def names_in(args: Iterable[str], env: Mapping[str, str]) -> list[str]:
    return list(filter(None, map(name_in, (*args, *env.values()))))


def supplied_to(model: Model, in_requests: Iterable[str], supplied: Json) -> Model:
    """The model's `args` and `env` are the plan's. Whatever a plan holds is public already, and stays so."""
    withheld = Withheld(
        values={name: supplied[name] for name in chain(names_in(model.args, model.env), in_requests)},
        args=tuple(map(without_paths, model.args)),
        env={name: without_paths(value) for name, value in model.env.items()},
    )
    env = {name: withheld.value_of(value) for name, value in model.env.items()}
    return replace(model, args=tuple(map(withheld.value_of, model.args)), env=env, withheld=withheld)


def restated(before: PlannedModel, now: PlannedModel, taken: Container[str]) -> PlannedModel:
    """A swapped model gets a label of its own, or the tables would give its results under the other's name."""
    names = before.model_dump(include={"label", "setting", "setting_of"})
    if (now.adapter, now.model) != (before.adapter, before.model):
        base, setting = f"{now.adapter}/{now.model}", f" [{before.setting}]" if before.setting else ""
        base += f" for {before.setting_of or before.label}" * (base + setting in taken)
        names |= {"label": base + setting, "setting_of": before.setting_of and base}
    return now.model_copy(update=names)
