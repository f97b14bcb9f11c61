"""`plan`: from a study to its episodes, before any has run."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeAlias

from rich.cells import cell_len

from studyseal.adapters.contract import ADAPTERS, Say, resolve_alias, why_not_vllm
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL, routed
from studyseal.calls import (
    Repeated,
    StrPath,
    api_call,
    as_path,
    as_text,
    cache_settings,
    check_number,
    listed,
    note,
)
from studyseal.harness.errors import InputError
from studyseal.harness.evidence import plan as stored
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.plugins.registry import described
from studyseal.harness.plugins.terminal import WIDTH, cut, filled, indented, one_line, plain_lines
from studyseal.harness.report.text import plan_notes
from studyseal.harness.runner.budget import model_estimate
from studyseal.harness.study.files import find_study
from studyseal.harness.study.models import ForCluster, ForMachine
from studyseal.harness.study.plan import ResolvedStudy, resolve
from studyseal.harness.study.rows import as_text as cell_text
from studyseal.harness.study.schema import load_study
from studyseal.results import Result, json_text

Study: TypeAlias = StrPath | Mapping[str, Any]
# How much `plan` prints of a long prompt's start and end. A last message of up to WHOLE_LINES is not cut, so that
# the expected answer can be checked against the question and all its choices.
FIRST_LINES, LAST_LINES, WHOLE_LINES = 3, 8, 24


@dataclass(frozen=True, repr=False)
class Plan(Result):
    """A study resolved into its episodes, before any has run."""

    _resolved: ResolvedStudy

    @property
    def sha256(self) -> str:
        """The plan hash, which names these exact episodes, verifiers and tables."""
        return self._resolved.plan.sha256

    @property
    def header(self) -> stored.Header:
        """All that the plan holds besides its episodes, as in a run's plan.json."""
        return self._resolved.plan.header

    @property
    def episodes(self) -> Sequence[stored.Episode]:
        return self._resolved.plan.episodes

    @cached_property
    def estimates(self) -> list[Json]:
        """For each model, the most requests, tokens and US dollars that the plan should take."""
        return [model_estimate(self._resolved, model.label) for model in self.header.models if not model.control]

    @cached_property
    def examples(self) -> list[Json]:
        """For each block, the first prompt that a model gets: its `messages`, and the `expected` answer or None.

        On `endpoint: completions`, `messages` has the one text that is sent, under the role `text`.
        """
        found: dict[str, Json] = {}
        wanted = dict.fromkeys(block for label, block in self._resolved.full_size if label != NO_MODEL)
        for episode in self.episodes:
            if episode.request and episode.block not in found:
                found[episode.block] = _example(episode)
                if len(found) == len(wanted):
                    break
        return [found[block] for block in wanted if block in found]

    def _lines(self) -> Iterator[str]:
        yield from filled(plan_title(self._resolved.plan))
        estimates = {each["model"]: each for each in self.estimates if each["requests"]}
        for model in self.header.models:
            yield from ("", *filled(f"{model.label}: {_how_reached(model)}"))
            yield from (f"  {line}" for line in self._episode_counts(model))
            if estimate := estimates.get(model.label):
                yield from filled(_estimate_sentence(model, estimate), "  ")
        for example in self.examples:
            yield from ("", *_example_lines(example))
        yield ""
        for pin in self.header.plugins or ():
            yield f"Plug-in: {pin.distribution} {pin.version}, for the {pin.group.removesuffix('s')} `{pin.name}`"
        yield f"Plan hash: {self.sha256}"
        if self._resolved.max_cost is not None:
            yield f"The run stops before it passes ${self._resolved.max_cost:g}."
        yield from plan_notes(self._resolved.plan).lines

    def _episode_counts(self, model: stored.PlannedModel) -> list[str]:
        counts = Counter(
            (e.condition, e.block, e.request.get("max_tokens") if model.reach != "nothing" else None, described(e))
            for e in self._resolved.plan.episodes.of_model(model.label)
        )
        rows = [(*group[:-1], count, group[-1]) for group, count in sorted(counts.items(), key=str)]
        start = 0 if len(self.header.conditions) > 1 else 1
        columns = ("condition", "block", "max_tokens", "episodes", "design")
        return plain_lines(columns[start:], [row[start:] for row in rows])

    def _json_chunks(self) -> Iterator[str]:
        """Only one episode is in memory at a time."""
        fields = {"plan_sha256": self.sha256, "plan": self.header.model_dump(), "estimates": self.estimates}
        fields |= {"examples": self.examples}
        yield json_text(fields | plan_notes(self._resolved.plan).fields | {"episodes": []}).removesuffix("]\n}")
        for index, episode in enumerate(self.episodes):
            yield (",\n" if index else "\n") + indented(json_text(episode.model_dump()), "    ")
        yield "\n  ]\n}\n"


@api_call()
def plan(
    study: Study,
    *,
    model: Repeated = None,
    base_url: str | None = None,
    limit: int | None = None,
    cache: StrPath | None = None,
    offline: bool = False,
) -> Plan:
    """Check a study, and resolve it into its episodes, plan hash, tokens and cost. No engine is needed.

    The arguments are those of `run`.
    """
    with cache_settings(cache, offline):
        return Plan(resolve_study(study, model=model, base_url=base_url, limit=limit, say=note))


def load(
    study: Study, model: Repeated = None, base_url: str | None = None, gpu: bool | None = None, say: Say | None = None
) -> ForMachine:
    """Reads a study. `gpu` says whether it will run on a GPU, if that is not for this machine to say.

    The machine is asked once, and only if a shipped study's form or an alias depends on it.
    """
    small, large = (
        study if isinstance(study, Mapping) else find_study(str(as_path(study)), gpu=each) for each in (False, True)
    )
    read = partial(load_study, models=listed(model), base_url=None if base_url is None else as_text(base_url))
    loaded = read(small)
    without_gpu = [f"{study} takes its small form"] if small != large else []
    for entry in loaded.models:
        name, on_gpu = (resolve_alias(entry.adapter, entry.model, gpu=each) for each in (False, True))
        if name != on_gpu:
            without_gpu.insert(0, f"`{entry.adapter}` uses {ADAPTERS[name].title or name}")
    if gpu is None and without_gpu:
        gpu = (cause := why_not_vllm()) is None
        if cause and say:
            say(f"{' and '.join(dict.fromkeys(without_gpu))}, since {cause}.")
    return ForMachine(**vars(read(large) if gpu and small != large else loaded), gpu=gpu)


def resolve_study(
    study: Study,
    *,
    model: Repeated = None,
    base_url: str | None = None,
    limit: int | None = None,
    max_cost: float | None = None,
    cluster_gpu: bool | None = None,
    started: Callable[[stored.Plan], Mapping[str, RunFolder]] | None = None,
    say: Say | None = None,
) -> ResolvedStudy:
    """Reads a study and makes its plan. `cluster_gpu` is None unless it will run on a cluster.

    `started` finds the runs that could be resumed. One of those keeps its engine, though a GPU has filled up or come
    free since it began.
    """
    limit, max_cost = check_number("--limit", limit, 1, whole=True), check_number("--max-cost", max_cost, 0)

    def resolved_for(loaded: ForMachine) -> ResolvedStudy:
        return resolve(loaded if cluster_gpu is None else ForCluster(**vars(loaded)), limit, max_cost)

    resolved = resolved_for(loaded := load(study, model, base_url, cluster_gpu, say))
    runs = started(resolved.plan) if started and loaded.gpu is not None else {}
    if runs and resolved.plan.sha256 not in runs:
        with suppress(InputError):
            other = resolved_for(load(study, model, base_url, not loaded.gpu))
            if folder := runs.get(other.plan.sha256):
                if say:
                    say(
                        f"{folder.root} was started {'without' if loaded.gpu else 'with'} a GPU, so it goes on that "
                        "way. To start anew, move that folder away or choose another --out."
                    )
                return other
    return resolved


def plan_title(plan: stored.Plan) -> str:
    pilot = f", a pilot of up to {plan.header.limit} prompts or instances a block" if plan.header.limit else ""
    return f"Study {plan.header.name}: {len(plan.episodes)} episodes{pilot}"


def _estimate_sentence(model: stored.PlannedModel, estimate: Json) -> str:
    usage = "At most about {requests:,} requests, {input_tokens:,} tokens in and {output_tokens:,} out".format(
        **estimate
    )
    cost = "" if estimate["cost"] is None else f", for ${estimate['cost']}"
    advice = " It has no known price. Give it a `price`." if model.provider and estimate["cost"] is None else ""
    return f"{usage}{cost}, before calibration and retries.{advice}"


def _example(episode: stored.Episode) -> Json:
    path, body = routed(episode.request)
    messages = [{"role": "text", "content": body["prompt"]}] if path == "/completions" else episode.request["messages"]
    names = episode.model_dump(include={"block", "task_id", "model", "condition", "episode_id"})
    return names | {"messages": messages, "expected": episode.design.get("expected")}


def _example_lines(example: Json) -> Iterator[str]:
    yield from filled(f"One prompt of the block {example['block']}, from the task {example['task_id']}:")
    messages = [list(_marked(each["role"], each["content"])) for each in example["messages"]]
    last = max((len(lines) for lines in messages[-1:] if len(lines) <= WHOLE_LINES), default=0)
    yield from _shortened([line for lines in messages for line in lines], max(last, LAST_LINES))
    if example["expected"] is not None:
        yield from _shortened(list(_marked("expected", cell_text(example["expected"]))))


def _marked(name: str, text: str) -> Iterator[str]:
    """Every line has a mark, so that none can pass for one of ours. One that fits keeps its spaces."""
    later = f"  {'':9} | "
    for number, line in enumerate(text.split("\n")):
        mark = later if number else f"  {cut(name, 9):9} | "
        whole = (mark + one_line(line)).rstrip()
        yield from [whole] if cell_len(whole) <= WIDTH else filled(line, mark, later)


def _shortened(lines: list[str], last: int = LAST_LINES) -> list[str]:
    """A long text loses its middle, since instructions come first and the question last."""
    if (left_out := len(lines) - FIRST_LINES - last) <= 1:
        return lines
    return [*lines[:FIRST_LINES], f"  {'':9} ... {left_out:,} more lines, which --json has", *lines[-last:]]


def _how_reached(model: stored.PlannedModel) -> str:
    if model.control:
        return f"no model, but a script of each scenario's {model.control} solution"
    if model.provider:
        return f"provider {model.provider}" + (f", pinned to {model.upstream}" if model.upstream else "")
    if model.reach == "engine":
        return f"{model.adapter} is {'attached' if model.attached else 'launched'}"
    if model.reach == "program":
        return f"runs {model.executable}"
    return "claims that need no model" if model.reach == "nothing" else f"the plug-in adapter {model.adapter} answers"
