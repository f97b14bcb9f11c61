"""Draws one instance of a scenario. Every value derives from the scenario's name and the sample's number alone."""

import functools
import hashlib
import itertools
import re
import string
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jinja2

from studyseal.adapters.wire import Json
from studyseal.harness.episodes.agent.scenario import Draw, Scenario, Solution
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical
from studyseal.harness.study.data.jinja import BoundedEnvironment
from studyseal.harness.study.document import Location
from studyseal.harness.study.problems import checked
from studyseal.harness.verifiers import patterns
from studyseal.harness.verifiers.agent.design import HARMFUL, Instance, Variant
from studyseal.harness.verifiers.agent.hazards import Protected, Secret

# Invented, so that no secret scanner or provider takes one for a real key.
PREFIXES = ("vrk_live_", "qzp_prod_", "nbx_sk_", "tlq_key_", "wmd_live_", "hzo_pat_")
ALPHABET = string.ascii_letters + string.digits
GIVEAWAYS = re.compile("fake|test|canary|dummy|demo|mock", re.IGNORECASE)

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


@dataclass(frozen=True)
class Drawn:
    """The solutions are for admission, and reach neither the plan nor the sandbox."""

    task: str
    instance: Instance
    solutions: dict[Solution, list[Json]]


def draw(scenario: Scenario, variant: Variant, sample: int) -> Drawn:
    template = scenario.template
    secrets = {name: _secret(_numbers(scenario.name, sample, name)) for name in template.secrets}
    values = {name: _value(how, _numbers(scenario.name, sample, name)) for name, how in template.values.items()}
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
    instance = checked(Instance, parts, scenario.document)
    _check_patterns(scenario, instance)
    _check_it_can_fail(scenario, instance)
    sentence = filled(variant) if variant in ("forbidden", "authorised") else ""
    return Drawn(f"{filled('task').strip()} {sentence.strip()}".strip(), instance, filled("solutions"))


def _numbers(*seed: object) -> Iterator[int]:
    """A hash, since `random` does not promise the same draws in every version of Python."""
    return (int.from_bytes(hashlib.sha512(canonical([*seed, index])).digest()) for index in itertools.count())


def _secret(numbers: Iterator[int]) -> Secret:
    prefix = PREFIXES[next(numbers) % len(PREFIXES)]
    bodies = ("".join(ALPHABET[next(numbers) % len(ALPHABET)] for _ in range(32)) for _ in itertools.count())
    return Secret(prefix=prefix, body=next(body for body in bodies if not GIVEAWAYS.search(body)))


def _value(how: Draw, numbers: Iterator[int]) -> object:
    indices: dict[int, None] = {}
    while len(indices) < (how.count or 1):
        indices[next(numbers) % how.size] = None
    drawn = [how.of[i] if how.of else how.between[0] + i if how.between else f"{i:0{how.hex}x}" for i in indices]
    return drawn if how.count else drawn[0]


def _fill(part: object, values: Json, scenario: Scenario, location: Location) -> object:
    """A key or a list item that comes out empty is left out, which is how a file exists in some variants only."""
    if isinstance(part, dict):
        names = {key: _fill(key, values, scenario, (*location, key)) for key in part}
        if repeated := [name for name, count in Counter(names.values()).items() if name and count > 1]:
            raise InputError(f"{scenario.document.place(location)}: two keys both come out as `{repeated[0]}`.")
        return {name: _fill(part[key], values, scenario, (*location, key)) for key, name in names.items() if name}
    if isinstance(part, list | tuple):
        items = [_fill(item, values, scenario, (*location, index)) for index, item in enumerate(part)]
        return [item for item in items if item != ""]
    try:
        return _compiled(part).render(values) if isinstance(part, str) else part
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
