"""Which episodes of an earlier run a study would make again, though it may name, order or judge them differently.

`run --reuse` and `rescore --study` both rest on this. Neither looks at an outcome to decide it.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.plugins.registry import KINDS


class Candidate(NamedTuple):
    """One episode, or a batch of them, at these `positions` in its plan. `inputs` is a digest of what it sends."""

    positions: tuple[int, ...]
    inputs: str
    block: str
    condition: str
    task_id: str

    @classmethod
    def of(cls, episodes: Sequence[Episode], positions: Iterable[int]) -> "Candidate":
        first, inputs = episodes[0], sha256(canonical(list(map(inputs_of, episodes))))
        return cls(tuple(positions), inputs, first.block, first.condition, first.task_id)


# Where several have the same inputs, those that also share the most names are paired first.
_SHARED_NAMES = (("block", "condition", "task_id"), ("block", "condition"), ("condition", "task_id"), ())


def judging_keys(episode: Episode) -> tuple[str, ...]:
    return KINDS[episode.kind].judging_keys if episode.kind in KINDS else ()


def inputs_of(episode: Episode) -> Json:
    """All that decides what an episode sends to its model."""
    design = KINDS[episode.kind].design_inputs(episode) if episode.kind in KINDS else episode.design
    facts = {f"design.{key}": value for key, value in design.items()}
    if "task_id" not in judging_keys(episode):
        facts["task_id"] = episode.task_id
    # A chat template or a grammar can see the order of the keys in a field such as `response_format`.
    fields = {key: value if key == "messages" else json.dumps(value) for key, value in episode.request.items()}
    return {"kind": episode.kind, **facts, **{f"request.{key}": value for key, value in fields.items()}}


def changed_inputs(old: Episode, new: Episode) -> tuple[str, ...]:
    """The names of the inputs in which two episodes differ, such as `messages` or `temperature`."""
    was, now = inputs_of(old), inputs_of(new)
    return tuple(sorted(key.split(".", 1)[-1] for key in was | now if was.get(key) != now.get(key)))


def changed_keys(old: Episode, new: Episode) -> list[str]:
    """The keys in which two designs differ. They are compared as JSON text, since 1 equals true in Python."""
    return [key for key in old.design | new.design if canonical(old.design.get(key)) != canonical(new.design.get(key))]


def paired(stored: Iterable[Candidate], planned: Iterable[Candidate]) -> list[tuple[Candidate, Candidate]]:
    """Pairs of a stored and a planned candidate with the same inputs. None is in two pairs."""
    pairs, stored, planned = [], list(stored), list(planned)
    for names in _SHARED_NAMES:
        waiting, unpaired = defaultdict[tuple[str, ...], list[Candidate]](list), []
        for each in reversed(planned if stored else ()):
            waiting[each.inputs, *(getattr(each, name) for name in names)].append(each)
        for each in stored:
            if alike := waiting.get((each.inputs, *(getattr(each, name) for name in names))):
                pairs.append((each, alike.pop()))
            else:
                unpaired.append(each)
        stored, planned = unpaired, sorted(each for alike in waiting.values() for each in alike)
    return pairs


def namesakes(stored: Iterable[Candidate], planned: Iterable[Candidate]) -> list[tuple[Candidate, Candidate]]:
    """Of candidates that were not `paired`, those with the same names: tasks that were changed, and not removed."""
    by_names = {(each.block, each.condition, each.task_id): each for each in sorted(planned, reverse=True)}
    return [(each, other) for each in stored if (other := by_names.get((each.block, each.condition, each.task_id)))]
