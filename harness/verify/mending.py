"""Mending a run: its episodes with the expected answers and answer rules of a corrected study.

`rescore --study` stores those in its attachment, as an episodes.jsonl that is line for line the run's. An episode keeps
its id and its names, and only its kind's `judging_keys` may differ. The run is judged by that file.
"""

import itertools
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.wire import Stored
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import EPISODES, SEAL, RunFolder
from studyseal.harness.evidence.lookup import read_as_run
from studyseal.harness.evidence.plan import Episode, Episodes, Header, Plan, episode_line, first_problem, read_header
from studyseal.harness.plugins.matching import Candidate, changed_inputs, changed_keys, judging_keys, namesakes, paired


class Mending(Stored):
    """How many of a run's `episodes` an attachment `mended`, and in how many each key of the design `changed`."""

    episodes: int
    mended: int
    changed: dict[str, int]

    @property
    def sentence(self) -> str:
        keys = ", ".join(f"`{key}` in {count:,}" for key, count in self.changed.items())
        subject = f"The answers or rules of {self.mended:,} of {self.episodes:,} episodes"
        return f"{subject} were changed after the replies were seen{f' ({keys})' * bool(keys)}."


@dataclass(frozen=True)
class Corrections:
    """A run's `episodes` as a `study` would judge them, and the digest of each own verifier that they name.

    `only_in_run` counts those that the study lacks, which stay as they were. `only_in_study` were never run.
    `stand_ins` has, for each model of the run that the study lacks, the one whose episodes were used. Only their
    prompts are compared, since each model may have settings of its own.
    """

    study: Header
    episodes: Episodes
    own_verifiers: dict[str, str]
    only_in_run: int
    only_in_study: int
    stand_ins: dict[str, str]


def corrections(folder: RunFolder, study: Plan) -> Corrections:
    """Raises InputError if the study would have sent other requests than the run did."""
    header, stored = read_header(folder), read_as_run(folder).episodes
    asking = [model.label for model in study.header.models if model.reach != "nothing"]
    lacking = [m.label for m in header.models if m.reach != "nothing" and m.label not in study.episodes.by_model]
    stand_ins = dict.fromkeys(lacking, asking[0]) if asking else {}
    partners: dict[int, int] = {}
    changed: list[tuple[Candidate, Candidate]] = []
    for label in stored.by_model:
        other = stand_ins.get(label, label)
        ours, theirs = (
            _candidates(stored, label, bare=other != label),
            _candidates(study.episodes, other, bare=other != label),
        )
        _refuse_rival_blocks(ours, theirs)
        pairs = paired(ours, theirs)
        partners |= {old.positions[0]: new.positions[0] for old, new in pairs}
        spare = set(theirs) - {new for _, new in pairs}
        changed += namesakes((each for each in ours if each.positions[0] not in partners), spare)
    _refuse_other_requests(stored, study, changed)
    if not partners:
        raise InputError(
            f"The study has none of the run's requests. {_difference(stored[0], study.episodes[0])} "
            "Name the study that made the run, with only its answers corrected."
        )
    episodes, pinned = Episodes(), dict[str, str]()
    for position, episode in enumerate(stored):
        is_paired = position in partners
        corrected = _judged_as(episode, study.episodes[partners[position]]) if is_paired else episode
        _pin(pinned, corrected, (study.header if is_paired else header).own_verifiers)
        episodes.append(corrected, episode_line(corrected))
    only_in_study = len(study.episodes) - len(set(partners.values()))
    return Corrections(study.header, episodes, pinned, len(stored) - len(partners), only_in_study, stand_ins)


def _candidates(episodes: Episodes, label: str, *, bare: bool) -> list[Candidate]:
    """A model's episodes. `bare` leaves out what two models may be sent differently for the same task."""
    found = zip(episodes.of_model(label), episodes.by_model.get(label, ()), strict=True)
    return [Candidate.of([_only_prompt(episode) if bare else episode], [position]) for episode, position in found]


def _only_prompt(episode: Episode) -> Episode:
    messages = [message for message in episode.request.get("messages", ()) if message.get("role") != "system"]
    return episode.model_copy(update={"request": {"messages": messages}})


def _refuse_rival_blocks(stored: Sequence[Candidate], planned: Sequence[Candidate]) -> None:
    """Where several blocks ask the same, only a block's name says whose answers and rules are meant."""
    blocks = defaultdict[str, set[str]](set)
    for each in planned:
        blocks[each.inputs].add(each.block)
    for each in stored:
        if len(rivals := blocks[each.inputs]) > 1 and each.block not in rivals:
            raise InputError(
                f"The study's blocks {' and '.join(sorted(rivals))} make the same request as task {each.task_id} of "
                f"the run's block {each.block}. Give the one that should judge it `label: {each.block}`."
            )


def _refuse_other_requests(stored: Episodes, study: Plan, changed: Sequence[tuple[Candidate, Candidate]]) -> None:
    if changed:
        old, new = changed[0]
        raise InputError(
            f"The study would have sent other requests for {len(changed):,} episode(s), so the stored replies do not "
            f"answer it. {_difference(stored[old.positions[0]], study.episodes[new.positions[0]])} Change only "
            "answers and their rules, or run the study with --reuse, which makes just the requests that differ."
        )


def _difference(old: Episode, new: Episode) -> str:
    keys = changed_inputs(old, new) if old.model == new.model else changed_inputs(*map(_only_prompt, (old, new)))
    return f"Task {old.task_id} of the block {old.block} differs in: {', '.join(keys) or 'its model'}."


def _judged_as(episode: Episode, other: Episode) -> Episode:
    """The episode with the other's values for all that only judges."""
    keys = judging_keys(episode)
    design = {key: value for key, value in episode.design.items() if key not in keys}
    return episode.model_copy(
        update={"design": design | {key: other.design[key] for key in keys if key in other.design}}
    )


def _pin(pinned: dict[str, str], episode: Episode, own_verifiers: Mapping[str, str]) -> None:
    name = str(episode.design.get("verifier"))
    if name in own_verifiers and pinned.setdefault(name, own_verifiers[name]) != own_verifiers[name]:
        raise InputError(
            f"{name} has changed, but the study lacks some of the episodes that its old text judged. "
            "Put those back into the study, or give the new file another name."
        )


def changes(planned: Episodes, corrected: Episodes) -> Iterator[tuple[Episode, Episode, list[str]]]:
    """Each mended episode as it was and as it is, with the keys that changed."""
    pairs = zip(planned, corrected, strict=True)
    return ((old, new, keys) for old, new in pairs if (keys := changed_keys(old, new)))


def counted(planned: Episodes, corrected: Episodes) -> Mending:
    mended, changed = 0, Counter[str]()
    for _, _, keys in changes(planned, corrected):
        mended += 1
        changed.update(keys)
    return Mending(episodes=len(planned), mended=mended, changed=dict(sorted(changed.items())))


def read_corrected(attachment: Path, planned: Episodes) -> Episodes:
    """The attachment's episodes. Raises EvidenceError unless they differ from the run's only in what judges them."""
    episodes = Episodes()
    with (attachment / EPISODES).open("rb") as file:
        for number, (line, old) in enumerate(itertools.zip_longest(file, planned), 1):
            try:
                new = Episode.model_validate_json(line or b"")
                is_mended = old is not None and line == episode_line(_judged_as(old, new))
                is_mended = is_mended and (old.design == new.design or not changed_inputs(old, new))
            except ValueError as error:
                raise EvidenceError(f"{EPISODES} line {number} cannot be read: {first_problem(error)}.") from error
            if not is_mended:
                raise EvidenceError(f"{EPISODES} line {number} differs from the run's in more than how it is judged.")
            episodes.append(new, line)
    return episodes


def mending_of(attachment: Path) -> Mending | None:
    """What an attachment's seal says was mended, if anything was. Nothing is verified."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        return Mending.model_validate(json.loads((attachment / SEAL).read_bytes())["predicate"]["mending"])
    return None
