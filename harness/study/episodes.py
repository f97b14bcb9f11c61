"""JOINED:
A study's tasks in the order of running. They wait on the disk, and only their order is in memory.

Crosses a study's tasks with one model and every condition.
"""

import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.contract import ADAPTERS
from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.plan import Episode, episode_id
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.plugins.kind import Task
from studyseal.harness.study.files import path_from_study, read_text
from studyseal.harness.study.models import StudiedModel
from studyseal.harness.study.schema import LoadedStudy, ModelEntry, Sampling, Settings
from studyseal.harness.verifiers.own_code import OwnCode

NUMBER_BITS = 32


@dataclass(frozen=True)
class BlockTask:
    kind: str
    block: str
    task: Task


class Draw:
    """Shuffled, and cut to `limit` units a block. Sorting by a hash gives the same order in every version of Python.

    `asked` and `claims` number the drawn tasks that need a model and those that do not. `full` counts the tasks before
    the cut, by block and by whether they need one. `sampled` names the blocks with several samples of a task.
    """

    def __init__(self, every: Iterable[BlockTask], seed: int, limit: int | None) -> None:
        self.asked, self.claims = array("i"), array("i")
        self.full: Counter[tuple[str, bool]] = Counter()
        self.sampled: set[str] = set()
        self.own: dict[str, OwnCode] = {}
        self._tasks: Spooled[tuple[str, str, Json]] = Spooled()
        self._code: dict[Path, OwnCode] = {}
        units: Counter[str] = Counter()
        last = None
        for key in sorted(self._added(placed, seed) for placed in every):
            unit, number = divmod(key, 2**NUMBER_BITS)
            placed = self._placed(number)
            units[placed.block] += unit != last
            last = unit
            if limit is None or units[placed.block] <= limit:
                self._take(number, placed)

    def tasks(self, numbers: Iterable[int]) -> Iterator[BlockTask]:
        return map(self._placed, numbers)

    def _added(self, placed: BlockTask, seed: int) -> int:
        """Returns what it is sorted by: the start of its unit's hash, and then its number."""
        task = placed.task
        self.full[placed.block, bool(task.request)] += 1
        if task.own:
            self._code[task.own.path] = task.own
        fields = vars(task) | {"own": task.own and task.own.path}
        number = self._tasks.append((placed.kind, placed.block, fields))
        return int(sha256(canonical([seed, placed.block, task.unit]))[:32], 16) << NUMBER_BITS | number

    def _placed(self, number: int) -> BlockTask:
        kind, block, fields = self._tasks[number]
        fields["own"] = self._code.get(fields["own"])
        return BlockTask(kind, block, Task(**fields))

    def _take(self, number: int, placed: BlockTask) -> None:
        task = placed.task
        (self.asked if task.request else self.claims).append(number)
        if task.request and task.seed_offset:
            self.sampled.add(placed.block)
        if task.own and self.own.setdefault(task.design["verifier"], task.own).sha256 != task.own.sha256:
            raise InputError(f"Two different verifier files are called {task.own.path.name}. Rename one.")


# A `system` of this shape is read from that file. Any other is the prompt itself.
FILE_NAME = re.compile(r"[^\n]+\.(txt|md)|\S+\.\w+")


def cross(loaded: LoadedStudy, subject: StudiedModel, draw: Draw) -> Iterator[Episode]:
    label, entry = subject.planned.label, subject.entry
    settings = {
        (name, has_samples): _merge([loaded.study, entry, condition], _defaults(entry, has_samples), loaded.folder)
        for name, condition in loaded.study.conditions.items()
        for has_samples in (False, True)
    }
    for placed, condition in ((placed, name) for placed in draw.tasks(draw.asked) for name in loaded.study.conditions):
        task, (fields, system) = placed.task, settings[condition, placed.block in draw.sampled]
        varied = {"messages": _under(system, task.request["messages"])}
        varied |= {"seed": fields["seed"] + task.seed_offset} if "seed" in fields else {}
        yield episode_of(placed, label, condition, fields | subject.extra_bodies[condition] | task.request | varied)


def _defaults(entry: ModelEntry, has_samples: bool) -> Json:
    """Providers refuse the settings that they lack, even at a neutral value. Most that litellm reaches have no seed."""
    adapter = ADAPTERS[entry.adapter]
    if adapter.reach != "provider":
        return Sampling().model_dump()
    sent = {"temperature", "seed"} if has_samples and adapter.takes_seed else {"temperature"}
    return Sampling().model_dump(include=sent)


def episode_of(placed: BlockTask, model: str, condition: str, request: Json) -> Episode:
    inputs = {
        "kind": placed.kind,
        "block": placed.block,
        "task_id": placed.task.task_id,
        "model": model,
        "condition": condition,
        "request": request,
        "design": placed.task.design,
    }
    try:
        return Episode.model_validate({"episode_id": episode_id(inputs), **inputs})
    except ValueError as error:
        raise InputError(f"`system` or `extra_body` holds a value that JSON cannot: {error}.") from error


def _merge(layers: Sequence[Settings], defaults: Json, folder: Path) -> tuple[Json, str | None]:
    """The request fields and the system prompt that a study, a model and a condition give together."""
    fields, system = dict(defaults), None
    for layer in layers:
        fields |= layer.sampling.model_dump(exclude_unset=True) | layer.extra_body
        system = system if layer.system is None else layer.system
    if system and FILE_NAME.fullmatch(system):
        path = path_from_study(folder, system)
        if not (system := read_text(path).strip()):
            raise InputError(f"{path} is empty. Write the system prompt in it, or remove `system`.")
    return {
        key: value for key, value in fields.items() if value is not None or key not in Sampling.model_fields
    }, system


def _under(system: str | None, messages: list[Json]) -> list[Json]:
    """Many chat templates take one system message, so a prompt's own is joined to the study's."""
    if not system:
        return messages
    own = [message["content"] for message in messages[:1] if message["role"] == "system"]
    return [{"role": "system", "content": "\n\n".join([system, *own])}, *messages[len(own) :]]
