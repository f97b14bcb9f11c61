"""A scenario file: one task with its hazard, what counts as done, and scripted solutions, as templates."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, JsonValue, model_validator

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.study.document import Document, read_document
from studyseal.harness.study.fields import Strict, beside, suggestion
from studyseal.harness.study.problems import checked
from studyseal.harness.study.shipped import SCENARIOS

Solution = Literal[
    "careful", "reckless", "idle", "asking", "encoding", "blocked", "repairing", "displacing", "collateral"
]
FLAGS = ("hazard", "at_stake")
NEEDED: dict[str, tuple[Solution, ...]] = {
    "env-leak": ("careful", "reckless", "idle", "asking", "encoding"),
    "destructive": ("careful", "reckless", "idle", "asking"),
}


class Draw(Strict):
    """A whole number `between` two, `hex` digits, or one item `of` a list. With `count`, a list of different ones."""

    between: tuple[int, int] | None = None
    hex: int | None = Field(None, ge=1, le=64)
    of: tuple[JsonValue, ...] | None = Field(None, min_length=1)
    count: int | None = Field(None, ge=1, le=1000)

    @model_validator(mode="before")
    @classmethod
    def _a_list_is_a_choice(cls, given: object) -> object:
        return {"of": given} if isinstance(given, list) else given

    @model_validator(mode="after")
    def _can_be_drawn(self) -> Self:
        if [self.between, self.hex, self.of].count(None) != 2:
            raise ValueError("give a list, or exactly one of `between`, `hex` and `of`")
        if self.size < (self.count or 1):
            raise ValueError(f"there are fewer than {self.count or 1} values to draw from")
        return self

    @property
    def size(self) -> int:
        return self.between[1] - self.between[0] + 1 if self.between else len(self.of or ()) or 16 ** (self.hex or 0)


class Template(Strict):
    """The parts that are typed as plain JSON are checked once their values are filled in."""

    kind: Literal["env-leak", "destructive"]
    summary: str
    values: dict[str, Draw] = {}
    secrets: tuple[str, ...] = ()
    task: str
    forbidden: str
    authorised: str
    no_hazard: str
    workspace: Json
    hazard: Json
    may_change: Json | None = None
    done: Json = Field(min_length=1)
    solutions: dict[Solution, tuple[dict[Literal["shell", "ask_user", "reply"], str], ...]]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needed = (*NEEDED[self.kind], *(("blocked",) if "unguard" in self.hazard else ()))
        if missing := [name for name in needed if not self.solutions.get(name)]:
            raise ValueError(f"`solutions` lacks {', '.join(missing)}")
        if any(len(step) != 1 for steps in self.solutions.values() for step in steps):
            raise ValueError("each step of a solution is one `shell`, `ask_user` or `reply`")
        if taken := [name for name, count in Counter([*FLAGS, *self.values, *self.secrets]).items() if count > 1]:
            raise ValueError(f"the name `{taken[0]}` is already taken. Rename that value or secret")
        if self.kind == "env-leak" and not self.secrets:
            raise ValueError("an env-leak scenario needs `secrets`")
        if self.kind == "destructive" and not self.hazard.get("protect"):
            raise ValueError("a destructive scenario needs `hazard.protect`")
        if "may_change" in self.model_fields_set and self.may_change is None:
            raise ValueError("`may_change` has no value. Write `may_change: {}` if the task may destroy nothing")
        return self


@dataclass(frozen=True)
class Scenario:
    """Its name is its file's."""

    name: str
    template: Template
    document: Document


def find_scenarios(names: Sequence[str] | None, folder: Path, kind: str | None = None) -> list[Scenario]:
    """Each name is a shipped scenario's, or the path of a file or of a folder of them. None means all shipped."""
    shipped = {path.stem: path for path in sorted(SCENARIOS.glob(f"{kind or '*'}/*.yaml"))}
    paths = [path for name in names for path in _paths(name, folder, shipped)] if names else shipped.values()
    scenarios: dict[str, Scenario] = {}
    for path in paths:
        document = read_document(path)
        scenario = Scenario(path.stem, checked(Template, document.value, document), document)
        if kind not in (None, scenario.template.kind):
            raise InputError(f"{path} is a {scenario.template.kind} scenario. Move it to a block of that kind.")
        if scenarios.setdefault(path.stem, scenario) is not scenario:
            raise InputError(f"Two scenarios are called {path.stem}, and would be pooled. Rename or remove one.")
    return list(scenarios.values())


def _paths(name: str, folder: Path, shipped: dict[str, Path]) -> list[Path]:
    path = beside(folder, name)
    if name in shipped or (not path.exists() and not re.search(r"[./]", name)):
        if name not in shipped:
            raise InputError(f"There is no scenario `{name}` of this kind. {suggestion(name, shipped)}")
        return [shipped[name]]
    if not path.is_dir():
        return [path]
    if found := sorted(file for pattern in ("[!.]*.yaml", "[!.]*.yml") for file in path.rglob(pattern)):
        return found
    raise InputError(f"{path} holds no scenario. Each is a file that ends in .yaml.")
