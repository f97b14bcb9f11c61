"""From a study's tasks to its episodes: the tasks are shuffled, then crossed with each model and condition."""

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
from studyseal.harness.verifiers.verdicts import OwnCode

# The low bits of a task's sort key, which hold its number.
NUMBER_BITS = 32
# A `system` of this shape is read from that file. Any other is the prompt itself.
FILE_NAME = re.compile(r"[^\n]+\.(txt|md)|\S+\.\w+")


@dataclass(frozen=True)
class BlockTask:
    """A task, with its kind and the label of its block."""

    kind: str
    block: str
    task: Task


class ShuffledTasks:
    """A study's tasks, shuffled and cut to `limit` units a block. They wait on the disk, with their order in memory.

    The shuffle sorts by a hash, which gives the same order in every version of Python.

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
        for key in sorted(self._store(each, seed) for each in every):
            unit, number = divmod(key, 2**NUMBER_BITS)
            each = self._read(number)
            units[each.block] += unit != last
            last = unit
            if limit is None or units[each.block] <= limit:
                self._take(number, each)

    def tasks(self, numbers: Iterable[int]) -> Iterator[BlockTask]:
        return map(self._read, numbers)

    def _store(self, each: BlockTask, seed: int) -> int:
        """Stores a task, and returns its sort key: the start of its unit's hash, and then its number."""
        task = each.task
        self.full[each.block, bool(task.request)] += 1
        if task.own:
            self._code[task.own.path] = task.own
        fields = vars(task) | {"own": task.own and task.own.path}
        number = self._tasks.append((each.kind, each.block, fields))
        return int(sha256(canonical([seed, each.block, task.unit]))[:32], 16) << NUMBER_BITS | number

    def _read(self, number: int) -> BlockTask:
        kind, block, fields = self._tasks[number]
        fields["own"] = self._code.get(fields["own"])
        return BlockTask(kind, block, Task(**fields))

    def _take(self, number: int, each: BlockTask) -> None:
        task = each.task
        (self.asked if task.request else self.claims).append(number)
        if task.request and task.seed_offset:
            self.sampled.add(each.block)
        if task.own and self.own.setdefault(task.design["verifier"], task.own).sha256 != task.own.sha256:
            raise InputError(f"Two different verifier files are called {task.own.path.name}. Rename one.")


def cross(loaded: LoadedStudy, studied: StudiedModel, shuffled: ShuffledTasks) -> Iterator[Episode]:
    """One model's episodes: each task that needs a model, under each condition."""
    label, entry = studied.planned.label, studied.entry
    settings = {
        (name, has_samples): _merge([loaded.study, entry, condition], _defaults(entry, has_samples), loaded.folder)
        for name, condition in loaded.study.conditions.items()
        for has_samples in (False, True)
    }
    for each in shuffled.tasks(shuffled.asked):
        for condition in loaded.study.conditions:
            task, (fields, system) = each.task, settings[condition, each.block in shuffled.sampled]
            request = fields | studied.extra_bodies[condition] | task.request
            request["messages"] = _with_system(system, task.request["messages"])
            if "seed" in fields:
                request["seed"] = fields["seed"] + task.seed_offset
            yield episode_of(each, label, condition, request)


def _defaults(entry: ModelEntry, has_samples: bool) -> Json:
    """The sampling values that are sent unasked. Providers refuse those that they lack, even at a neutral value."""
    adapter = ADAPTERS[entry.adapter]
    if adapter.reach != "provider":
        return Sampling().model_dump()
    sent = {"temperature", "seed"} if has_samples and adapter.takes_seed else {"temperature"}
    return Sampling().model_dump(include=sent)


def episode_of(each: BlockTask, model: str, condition: str, request: Json) -> Episode:
    inputs = {
        "kind": each.kind,
        "block": each.block,
        "task_id": each.task.task_id,
        "model": model,
        "condition": condition,
        "request": request,
        "design": each.task.design,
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
    sent = {key: value for key, value in fields.items() if value is not None or key not in Sampling.model_fields}
    return sent, system


def _with_system(system: str | None, messages: list[Json]) -> list[Json]:
    """The messages after the system prompt. A task's own is joined to it, since many templates take only one."""
    if not system:
        return messages
    own = [message["content"] for message in messages[:1] if message["role"] == "system"]
    return [{"role": "system", "content": "\n\n".join([system, *own])}, *messages[len(own) :]]
