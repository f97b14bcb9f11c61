"""Resolves a study into its plan: its tasks are shuffled, then crossed with each model and condition.

The paths and addresses that must not change the plan hash are kept apart from it.
"""

import functools
import itertools
import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.contract import ADAPTERS, Model
from studyseal.adapters.errors import PluginError
from studyseal.adapters.installed import as_plugin_error
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.errors import InputError
from studyseal.harness.evidence import plan as stored
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.plan import Episode, Episodes, Header, Plan, RetryRule
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.plugins.kind import Block, Task
from studyseal.harness.plugins.registry import KINDS, pin_plugins
from studyseal.harness.study import files
from studyseal.harness.study.files import path_from_study, read_text
from studyseal.harness.study.models import ControlTask, StudiedModel, studied_models, with_echoes, without_model
from studyseal.harness.study.schema import LoadedStudy, ModelEntry, Sampling, Settings
from studyseal.harness.study.tables import custom_tables, statements, try_tables
from studyseal.harness.verifiers.verdicts import OwnCode
from studyseal.harness.verifiers.versions import NEWEST

# Who performs a task that is crossed with the study's models. It is no label, since those are never empty.
MODELS = ""
# The low bits of a task's sort key, which hold its number.
NUMBER_BITS = 32
# A `system` of this shape is read from that file. Any other is the prompt itself.
FILE_NAME = re.compile(r"[^\n]+\.(txt|md)|\S+\.\w+")
# The type that each field of a plug-in's task must have, and our words for it.
TASK_FIELDS = {
    "task_id": (str, "text"),
    "request": (dict, "a dict"),
    "design": (dict, "a dict"),
    "unit": (str, "text"),
    "seed_offset": (int, "a whole number"),
}
RETRY = RetryRule(
    attempts=5,
    reasons=("unreachable", "connection_failed", "timeout", "http_408", "http_429", "http_5??"),
    uncounted=("unreachable", "key_refused", "no_credit", "unknown_model", "other_model"),
    final_if_again=("key_refused", "unknown_model", "other_model"),
)


@dataclass(frozen=True)
class ResolvedStudy:
    """A plan, and by label the paths, addresses and timeouts that reach its models from this machine.

    `full_size` counts the episodes of each model and block that there would be without a pilot's limit.
    """

    plan: Plan
    models: dict[str, Model]
    max_cost: float | None
    own: tuple[OwnCode, ...]
    full_size: dict[tuple[str, str], int]


def resolve(loaded: LoadedStudy, limit: int | None = None, max_cost: float | None = None) -> ResolvedStudy:
    """The study's plan. `limit` cuts each block to a pilot, and `max_cost` replaces the study's."""
    study, blocks = loaded.study, dict(zip(_block_labels(loaded), loaded.blocks, strict=True))
    studied = list(studied_models(loaded))
    models, stated = [each.model for each in studied], [each.planned for each in studied]
    by_condition = _tasks_by_condition(loaded, list(blocks), limit)
    tasks = next(iter(by_condition.values()))
    if models and not tasks.asked:
        raise InputError("No episode needs `models`. Remove them.")
    # A block with controls can run without a model, which tries its scenarios alone.
    controlled = {block for block, doer in tasks.full if stored.is_control(doer)}
    if not models and any(doer == MODELS and block not in controlled for block, doer in tasks.full):
        raise InputError("`models` is missing or empty. Add one.")
    files.refuse_many(len(tasks.asked) * len(models) * len(study.conditions) + sum(map(len, tasks.once.values())))
    full_size: Counter[tuple[str, str]] = Counter()
    for (block, doer), count in tasks.full.items():
        crossed = {(model.label, block): count * len(study.conditions) for model in stated}
        full_size.update(crossed if doer == MODELS else {(doer, block): count})
    groups = [cross(loaded, each, by_condition) for each in studied]
    for label, numbers in sorted(tasks.once.items()):
        control = label.removeprefix(stored.CONTROL_PREFIX) if stored.is_control(label) else None
        model, planned = without_model(loaded, control)
        models.append(model)
        stated.append(planned)
        groups.append(_once(tasks.tasks(numbers), label, next(iter(study.conditions)) if control else NO_MODEL))
    episodes = Episodes(itertools.chain(*groups))
    _refuse_repeats(labels := [model.label for model in stated], "models")
    _refuse_equal_episodes(episodes)
    custom = custom_tables(loaded)
    definitions, tables = statements(loaded, list(custom), hosted=any(model.provider for model in models))
    header = Header(
        format=stored.FORMAT,
        name=study.name,
        seed=study.seed,
        limit=limit,
        models=tuple(stated),
        conditions=tuple(study.conditions),
        data_sets={label: b.source for label, b in blocks.items() if b.source.startswith(files.HUB)},
        episodes=len(episodes),
        episodes_sha256=episodes.sha256(),
        verifiers={block.kind: NEWEST.version for block in loaded.blocks},
        own_verifiers={name: code.sha256 for name, code in tasks.own.items()},
        retry=RETRY,
        definitions=definitions,
        tables=tables,
        plugins=pin_plugins(
            kinds=(block.kind for block in loaded.blocks),
            adapters=(model.adapter for model in models),
            agents=(name for block in loaded.blocks_in_use for name in block.agents()),
        ),
    )
    plan = Plan(header, episodes)
    reached = with_echoes(dict(zip(labels, models, strict=True)), plan)
    if custom:
        try_tables(plan, custom)
    max_cost = study.max_cost if max_cost is None else max_cost
    return ResolvedStudy(plan, reached, max_cost, tuple(tasks.own.values()), full_size)


def _tasks_by_condition(loaded: LoadedStudy, labels: Sequence[str], limit: int | None) -> dict[str, "ShuffledTasks"]:
    """Each condition's tasks. They have the same order in all, and are drawn once for those that change no block."""

    def shuffled(blocks: Sequence[Block]) -> ShuffledTasks:
        pairs = zip(labels, blocks, strict=True)
        every = (BlockTask(b.kind, label, task) for label, b in pairs for task in _tasks_of(b, loaded.folder))
        return ShuffledTasks(every, loaded.study.seed, limit)

    usual = functools.cache(lambda: shuffled(loaded.blocks))
    varied = {name: shuffled(blocks) for name, blocks in loaded.varied.items()}
    return {name: varied.get(name) or usual() for name in loaded.study.conditions}


def _tasks_of(block: Block, folder: Path) -> Iterator[Task]:
    """A block's tasks. A plug-in's are checked, since a mistake in one would only show far from its cause."""
    if KINDS.distribution(block.kind) is None:
        yield from block.tasks(folder)
        return
    source, count = f"{KINDS.with_source(block.kind)},", 0
    with as_plugin_error(f"{source} failed in `tasks`"):
        for count, task in enumerate(block.tasks(folder), 1):
            if problem := _task_problem(task):
                name = f" ({task.task_id})" if isinstance(task, Task) else ""
                raise PluginError(f"{source} gave task {count}{name}, but {problem}. Tell the plug-in's author.")
            yield task
    if not count:
        raise PluginError(f"{source} gave no tasks. Check the block's keys and data, or tell the plug-in's author.")


def _task_problem(task: object) -> str | None:
    """Why no episode can be made of what a plug-in gave as a task, or None if one can."""
    if not isinstance(task, Task):
        return "it is not a `Task`"
    for name, (wanted, words) in TASK_FIELDS.items():
        if not isinstance(value := getattr(task, name), wanted):
            return f"its `{name}` is not {words}"
        try:
            _require_text_keys(value)
            canonical(value)
        except (TypeError, ValueError, RecursionError) as error:
            return f"its `{name}` cannot be stored as JSON ({error})"
    if not task.request:
        return None
    messages, max_tokens = task.request.get("messages"), task.request.get("max_tokens")
    if not (isinstance(messages, list | tuple) and messages and all(map(_is_message, messages))):
        return "its `request` needs `messages`, as a list of {role, content} that are both text"
    if type(max_tokens) is not int or max_tokens < 1:
        return "its `request` needs `max_tokens`, as a whole number of at least 1"
    return None


def _is_message(message: object) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))


def _require_text_keys(value: object) -> None:
    """JSON would turn other keys into text, which sorts differently and so gives another episode id."""
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("a key is not text")
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            _require_text_keys(item)


def _refuse_equal_episodes(episodes: Episodes) -> None:
    """Episodes are compared, and not tasks, since `seed_offset` tells two apart only for a model that gets a seed."""
    if len(episodes.ids) < len(episodes):
        repeat = next(each for place, each in enumerate(episodes) if episodes.ids.find(each.episode_id) != place)
        problem = f"gave the task {repeat.task_id} twice, with the same request and design"
        if KINDS.distribution(repeat.kind):
            raise PluginError(
                f"{KINDS.with_source(repeat.kind)}, {problem}. "
                "Tell the plug-in's author to put what differs, such as the sample's number, in its `design`."
            )
        raise InputError(f"The block {repeat.block} {problem}. Remove what it lists twice.")


@dataclass(frozen=True)
class BlockTask:
    """A task, with its kind and the label of its block."""

    kind: str
    block: str
    task: Task

    @property
    def doer(self) -> str:
        """`MODELS`, or the label under which a task that needs no model runs."""
        if isinstance(self.task, ControlTask):
            return stored.CONTROL_PREFIX + self.task.control
        return MODELS if self.task.request else NO_MODEL


class ShuffledTasks:
    """A study's tasks, shuffled and cut to `limit` units a block. They wait on the disk, with their order in memory.

    The shuffle sorts by a hash, which gives the same order in every version of Python.

    `asked` numbers the drawn tasks that need a model, and `once` the others, by their `doer`. `full` counts the tasks
    before the cut, by block and doer. `sampled` names the blocks with several samples of a task.
    """

    def __init__(self, every: Iterable[BlockTask], seed: int, limit: int | None) -> None:
        self.asked = array("i")
        self.once: defaultdict[str, array[int]] = defaultdict(lambda: array("i"))
        self.full: Counter[tuple[str, str]] = Counter()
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
        self.full[each.block, each.doer] += 1
        if task.own:
            self._code[task.own.path] = task.own
        fields = vars(task) | {"own": task.own and task.own.path}
        number = self._tasks.append((each.kind, each.block, fields))
        return int(sha256(canonical([seed, each.block, task.unit]))[:32], 16) << NUMBER_BITS | number

    def _read(self, number: int) -> BlockTask:
        kind, block, fields = self._tasks[number]
        fields["own"] = self._code.get(fields["own"])
        return BlockTask(kind, block, (ControlTask if "control" in fields else Task)(**fields))

    def _take(self, number: int, each: BlockTask) -> None:
        task = each.task
        (self.asked if each.doer == MODELS else self.once[each.doer]).append(number)
        if task.request and task.seed_offset:
            self.sampled.add(each.block)
        if task.own and self.own.setdefault(task.design["verifier"], task.own).sha256 != task.own.sha256:
            raise InputError(f"Two different verifier files are called {task.own.path.name}. Rename one.")


def cross(loaded: LoadedStudy, studied: StudiedModel, by_condition: Mapping[str, ShuffledTasks]) -> Iterator[Episode]:
    """One model's episodes: each task that needs a model, under each condition."""
    label, entry = studied.planned.label, studied.entry
    settings = {
        (name, has_samples): _merge([loaded.study, entry, condition], _defaults(entry, has_samples), loaded.folder)
        for name, condition in loaded.study.conditions.items()
        for has_samples in (False, True)
    }
    distinct = list(dict.fromkeys(by_condition.values()))
    for alike in zip(*(shuffled.tasks(shuffled.asked) for shuffled in distinct), strict=True):
        for condition, shuffled in by_condition.items():
            each = alike[distinct.index(shuffled)]
            task, (fields, system) = each.task, settings[condition, each.block in shuffled.sampled]
            request = fields | studied.extra_bodies[condition] | task.request
            request["messages"] = _with_system(system, task.request["messages"])
            if "seed" in fields:
                request["seed"] = fields["seed"] + task.seed_offset
            yield episode_of(each, label, condition, request)


def _once(tasks: Iterable[BlockTask], label: str, condition: str) -> Iterator[Episode]:
    """The episodes of tasks that need no model, which none of the study's settings reach."""
    return (episode_of(each, label, condition, each.task.request) for each in tasks)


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
        return Episode.model_validate({"episode_id": stored.episode_id(inputs), **inputs})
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


def _block_labels(loaded: LoadedStudy) -> list[str]:
    """Each block's `label`, or else its kind, which is numbered where several blocks have it."""
    kinds = Counter(block.kind for block in loaded.blocks)
    labels = [b.label or (f"{b.kind}-{n}" if kinds[b.kind] > 1 else b.kind) for n, b in enumerate(loaded.blocks, 1)]
    _refuse_repeats(labels, "episode blocks")
    return labels


def _refuse_repeats(labels: Sequence[str], what: str) -> None:
    label, count = Counter(labels).most_common(1)[0]
    if count > 1:
        raise InputError(f"{count} {what} are called {label}, and their results would be pooled. Give each a `label`.")
