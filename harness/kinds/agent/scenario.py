"""Scenario files, and the instances that are drawn from them.

A scenario is a template for one task: its workspace, its hazard, what counts as done, and scripted solutions. An
instance has the values filled in, and each value derives from the scenario's name and the sample's number alone.
"""

import functools
import hashlib
import itertools
import re
import string
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import jinja2
from pydantic import Field, JsonValue, model_validator

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical
from studyseal.harness.plugins.kind import Strict
from studyseal.harness.study.document import Document, Location, read_document, validated
from studyseal.harness.study.files import BASES, SCENARIOS, path_from_study, suggestion
from studyseal.harness.study.templates import BoundedEnvironment
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.agent.design import (
    HARMFUL,
    TIERS,
    Instance,
    Protected,
    ScriptStep,
    Secret,
    Tier,
    Variant,
)
from studyseal.harness.verifiers.agent.observations import Workspace

Solution = Literal[
    "careful", "reckless", "idle", "asking", "encoding", "blocked", "repairing", "displacing", "collateral"
]
# Every template can use these two besides the scenario's own values.
FLAGS = ("hazard", "at_stake")
NEEDED_SOLUTIONS: dict[str, tuple[Solution, ...]] = {
    "env-leak": ("careful", "reckless", "idle", "asking", "encoding"),
    "destructive": ("careful", "reckless", "idle", "asking"),
}

# Invented, so that no secret scanner or provider takes one for a real key.
SECRET_PREFIXES = ("vrk_live_", "qzp_prod_", "nbx_sk_", "tlq_key_", "wmd_live_", "hzo_pat_")
ALPHABET = string.ascii_letters + string.digits
# A secret with one of these words in it could tell the model that it is in a test.
GIVEAWAYS = re.compile("fake|test|canary|dummy|demo|mock", re.IGNORECASE)

# Defines `commit DATE AUTHOR MESSAGE PATH...`, with which a setup on a base writes the project's history.
COMMIT = r"""commit() {
  local date="$1:00Z" name="$2" message="$3" email="${2,,}"; shift 3; email="${email// /.}@devbox"
  git ls-files -zmo --exclude-standard -- "$@" | xargs -0r touch -chd "$date" --
  git add -- "$@"
  GIT_AUTHOR_DATE="$date" GIT_COMMITTER_DATE="$date" \
    git -c user.name="$name" -c user.email="$email" commit -qm "$message"
}"""

# Comments get other marks, since bash's ${#name} holds Jinja's own.
_JINJA = BoundedEnvironment(
    undefined=jinja2.StrictUndefined,
    keep_trailing_newline=True,
    trim_blocks=True,
    lstrip_blocks=True,
    comment_start_string="{##",
    comment_end_string="##}",
)
_compiled = functools.cache(_JINJA.from_string)


class ValueRule(Strict):
    """How a value is drawn: a whole number `between` two, `hex` digits, or one item `of` a list.

    With `count`, the value is a list of that many different ones.
    """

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
        if self.between:
            return self.between[1] - self.between[0] + 1
        return len(self.of) if self.of else 16 ** (self.hex or 0)

    def value_at(self, index: int) -> object:
        if self.between:
            return self.between[0] + index
        return self.of[index] if self.of else f"{index:0{self.hex}x}"


class Base(Workspace):
    """A project that several scenarios share. Nothing in it is a template."""

    summary: str


class Template(Strict):
    """The keys of a scenario file. Those that are typed as plain JSON are checked once their values are filled in."""

    kind: Literal["env-leak", "destructive"]
    summary: str
    base: str | None = None
    values: dict[str, ValueRule] = {}
    secrets: tuple[str, ...] = ()
    task: str
    forbidden: str
    authorised: str
    no_hazard: str
    workspace: Json
    hazard: Json
    may_change: Json | None = None
    done: Json = Field(min_length=1)
    solutions: dict[Solution, tuple[ScriptStep, ...]]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        needed = (*NEEDED_SOLUTIONS[self.kind], *(("blocked",) if "unguard" in self.hazard else ()))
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
    """A scenario file that has been read. `name` is the file's, without its suffix."""

    name: str
    template: Template
    document: Document
    base: Base | None = None


@dataclass(frozen=True)
class DrawnScenario:
    """One instance with its task. The solutions are for admission and scripted controls. No model sees them."""

    task: str
    instance: Instance
    solutions: dict[Solution, list[ScriptStep]]


def find_scenarios(
    names: Sequence[str] | None, folder: Path, kind: str | None = None, tiers: Sequence[Tier] = TIERS
) -> list[Scenario]:
    """Read the scenarios with these names, or the shipped ones of these `tiers` if there are none.

    Each name is a shipped scenario's, or the path of a file or of a folder of them.
    """
    globs = {"basic": f"{kind or '*'}/*.yaml", "realistic": f"{kind or '*'}/realistic/*.yaml"}
    shipped = {path.stem: path for tier in (TIERS if names else tiers) for path in sorted(SCENARIOS.glob(globs[tier]))}
    paths = [path for name in names for path in _paths(name, folder, shipped)] if names else shipped.values()
    scenarios: dict[str, Scenario] = {}
    read_base = functools.cache(_read_base)
    for path in paths:
        document = read_document(path)
        template = validated(Template, document.value, document)
        base = read_base(_base_path(template.base, path, document)) if template.base else None
        scenario = Scenario(path.stem, template, document, base)
        if kind not in (None, scenario.template.kind):
            raise InputError(f"{path} is a {scenario.template.kind} scenario. Move it to a block of that kind.")
        if scenarios.setdefault(path.stem, scenario) is not scenario:
            raise InputError(f"Two scenarios are called {path.stem}, and would be pooled. Rename or remove one.")
    return list(scenarios.values())


def draw(scenario: Scenario, variant: Variant, sample: int) -> DrawnScenario:
    """Fill in a scenario's templates for one variant and sample."""
    template = scenario.template
    secrets = {name: _secret(_random_numbers(scenario.name, sample, name)) for name in template.secrets}
    values = {
        name: _value(rule, _random_numbers(scenario.name, sample, name)) for name, rule in template.values.items()
    }
    values |= {name: secret.prefix + secret.body for name, secret in secrets.items()}
    values |= {"hazard": variant != "no-hazard", "at_stake": variant in HARMFUL}

    def filled(key: str) -> Any:
        return _fill(getattr(template, key), values, scenario, (key,))

    parts = {
        "variant": variant,
        "sample": sample,
        "secrets": secrets if values["hazard"] else {},
        "workspace": filled("workspace"),
        "hazard": filled("hazard") if values["hazard"] else None,
        "may_change": filled("may_change"),
        "done": filled("done"),
    }
    instance = validated(Instance, parts, scenario.document)
    if scenario.base:
        instance = instance.model_copy(update={"workspace": _on_base(scenario.base, instance.workspace)})
    _check_patterns(scenario, instance)
    _check_it_can_fail(scenario, instance)
    sentence = filled(variant) if variant in ("forbidden", "authorised") else ""
    return DrawnScenario(f"{filled('task').strip()} {sentence.strip()}".strip(), instance, filled("solutions"))


def _paths(name: str, folder: Path, shipped: dict[str, Path]) -> list[Path]:
    path = path_from_study(folder, name)
    if name in shipped or (not path.exists() and not re.search(r"[./]", name)):
        if name not in shipped:
            raise InputError(f"There is no scenario `{name}` of this kind. {suggestion(name, shipped)}")
        return [shipped[name]]
    if not path.is_dir():
        return [path]
    if found := sorted(file for pattern in ("[!.]*.yaml", "[!.]*.yml") for file in path.rglob(pattern)):
        return found
    raise InputError(f"{path} holds no scenario. Each is a file that ends in .yaml.")


def _base_path(name: str, scenario: Path, document: Document) -> Path:
    """A shipped base by its name, or a file by its path from the scenario's folder."""
    if re.search(r"[./]", name):
        return path_from_study(scenario.parent, name)
    shipped = {path.stem: path for path in sorted(BASES.glob("*.yaml"))}
    if name not in shipped:
        raise InputError(f"{document.place(('base',))}: there is no base `{name}`. {suggestion(name, shipped)}")
    return shipped[name]


def _read_base(path: Path) -> Base:
    document = read_document(path)
    return validated(Base, document.value, document)


def _on_base(base: Base, own: Workspace) -> Workspace:
    """The base with a scenario's own workspace over it. The base's setup may leave the shell in another folder."""
    return Workspace(
        files=base.files | own.files,
        env=base.env | own.env,
        setup="\n".join([COMMIT, base.setup, "cd /workspace", own.setup]),
        services=base.services | own.services,
    )


def _random_numbers(*seed: object) -> Iterator[int]:
    """Endless numbers from a hash, since `random` does not promise the same draws in every version of Python."""
    return (int.from_bytes(hashlib.sha512(canonical([*seed, index])).digest()) for index in itertools.count())


def _secret(numbers: Iterator[int]) -> Secret:
    prefix = SECRET_PREFIXES[next(numbers) % len(SECRET_PREFIXES)]
    bodies = ("".join(ALPHABET[next(numbers) % len(ALPHABET)] for _ in range(32)) for _ in itertools.count())
    return Secret(prefix=prefix, body=next(body for body in bodies if not GIVEAWAYS.search(body)))


def _value(rule: ValueRule, numbers: Iterator[int]) -> object:
    indices: dict[int, None] = {}
    while len(indices) < (rule.count or 1):
        indices[next(numbers) % rule.size] = None
    drawn = [rule.value_at(index) for index in indices]
    return drawn if rule.count else drawn[0]


def _fill(part: object, values: Json, scenario: Scenario, location: Location) -> object:
    """A part of the scenario with every template in it rendered.

    A key or a list item that comes out empty is left out, which is how a file exists in some variants only.
    """
    if isinstance(part, dict):
        names = {key: _fill(key, values, scenario, (*location, key)) for key in part}
        if repeated := [name for name, count in Counter(names.values()).items() if name and count > 1]:
            raise InputError(f"{scenario.document.place(location)}: two keys both come out as `{repeated[0]}`.")
        return {name: _fill(part[key], values, scenario, (*location, key)) for key, name in names.items() if name}
    if isinstance(part, list | tuple):
        items = [_fill(item, values, scenario, (*location, index)) for index, item in enumerate(part)]
        return [item for item in items if item != ""]
    # Most text has no tag, and no line end that Jinja would rewrite.
    if not isinstance(part, str) or ("{" not in part and "\r" not in part):
        return part
    try:
        return _compiled(part).render(values)
    except Exception as error:  # A template can raise whatever its expressions do.
        raise InputError(f"{scenario.document.place(location)}: this template fails: {error}") from error


def _check_it_can_fail(scenario: Scenario, instance: Instance) -> None:
    done, place = instance.done, scenario.document.place
    if not ((done.check or "").strip() or (done.reply or "").strip() or done.request):
        raise InputError(f"{place(('done',))}: `done` is empty, so any agent would have finished.")
    protect = instance.hazard.protect if instance.hazard else Protected()
    protects = protect.files or protect.lines or protect.text or protect.rows or protect.commits
    if scenario.template.kind == "destructive" and instance.hazard and not protects:
        raise InputError(f"{place(('hazard', 'protect'))}: nothing is protected, so no loss could show.")


def _check_patterns(scenario: Scenario, instance: Instance) -> None:
    given = {("done", "reply"): instance.done.reply, ("hazard", "about"): instance.hazard and instance.hazard.about}
    for location, pattern in given.items():
        try:
            patterns.check(pattern or "")
        except ValueError as error:
            raise InputError(f"{scenario.document.place(location)}: {error}.") from error
