"""The models that take the plan's parts on this machine, each reached as a study's would be."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from studyseal.adapters.contract import Model
from studyseal.adapters.hosted.prices import price_of
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.episodes.kind import Block
from studyseal.harness.evidence.plan import PlannedModel
from studyseal.harness.replicate.choices import Chosen
from studyseal.harness.replicate.entries import Entry
from studyseal.harness.replicate.original import Original
from studyseal.harness.replicate.programs import located, program_needs
from studyseal.harness.replicate.replanning import restated
from studyseal.harness.replicate.supplied import names_in, supplied_to
from studyseal.harness.study.document import Document
from studyseal.harness.study.fields import beside
from studyseal.harness.study.load import LoadedStudy
from studyseal.harness.study.models import planned, reachable
from studyseal.harness.study.problems import checked
from studyseal.harness.study.schema import ModelEntry, Study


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
            keys = keys | {"executable": str(beside(Path.cwd(), keys["executable"]))}
        loaded = LoadedStudy(self.study, tuple(blocks), (), folder, folder)
        return reachable(checked(ModelEntry, keys, Document(Path(f"Model {label}"), keys, {})), loaded)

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
