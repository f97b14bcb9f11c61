"""`run --reuse`: chooses the episodes to take from earlier runs, and copies their receipts into the new one.

An episode is taken if it has the same inputs, on a model with the same label, settings, engine and weights. Its outcome
plays no part, so an error is taken as any other, with all of its attempts. verifiers/copies.py checks the copies.
"""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.wire import Json
from studyseal.adapters.withheld import names_in_request
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import RECORDS, SEAL, RunFolder
from studyseal.harness.evidence.lookup import AsRun, read_as_run, record_keys, whole_lines
from studyseal.harness.evidence.origins import LeftBehind, NamedRun, Origin, Reason
from studyseal.harness.evidence.plan import FORMAT, Episodes, Header, read_header
from studyseal.harness.evidence.receipts import Attempt, Batch, Boot, Part, Reuse, Start
from studyseal.harness.evidence.reuse import reuse_of, run_sentences
from studyseal.harness.evidence.unsealed import carry_errors, values_not_kept
from studyseal.harness.plugins.matching import Candidate, changed_inputs, changed_keys, namesakes, paired
from studyseal.harness.plugins.registry import KINDS, kinds_of
from studyseal.harness.runner.backend import RunState, jobs_of
from studyseal.harness.runner.folders import refuse_other_contents
from studyseal.harness.runner.journal import Journal, has_episodes
from studyseal.harness.study.plan import ResolvedStudy
from studyseal.harness.verifiers.identity import differences_across_runs
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.run import verify_run

# Copying gives way after this many lines, so that Ctrl-C is heard.
LINES_AT_A_TIME = 256
# Why an episode is left behind, and the names of the things that differ.
Obstacle = tuple[Reason, tuple[str, ...]]


@dataclass(frozen=True)
class Source:
    """A named run that has been verified."""

    folder: RunFolder
    header: Header
    seal_sha256: str
    plan_sha256: str

    def labels_in_common(self, resolved: ResolvedStudy) -> list[str]:
        """The models whose episodes could be taken, as far as that is known before they are booted."""
        return [model.label for model in self.header.models if not self.obstacle(model.label, resolved)]

    def obstacle(self, label: str, resolved: ResolvedStudy) -> Obstacle | None:
        if label not in resolved.models:
            return "other_model", ()
        [ours], [theirs] = (
            [vars(m) for m in h.models if m.label == label] for h in (resolved.plan.header, self.header)
        )
        changed = [key for key in ours if ours[key] != theirs[key]]
        if changed := changed + _changed_rules(self.header, resolved.plan.header):
            return "other_settings", tuple(changed)
        # A value in `extra_body` concerns only the requests that hold it.
        lost = sorted(values_not_kept(self.folder, resolved.models[label]))
        of_model = tuple(name for name in lost if not name.startswith("extra_body."))
        return ("withheld_values", of_model) if of_model else None


def _changed_rules(was: Header, now: Header) -> list[str]:
    """What both plans pin, and differently: the retry rule, or the version of a verifier or a plug-in."""
    old, new = (
        {"retry": h.retry, **{f"{kind} verifier": version for kind, version in h.verifiers.items()}}
        | {f"plug-in {pin.name}": pin for pin in h.plugins or ()}
        for h in (was, now)
    )
    return [name for name in old if name in new and old[name] != new[name]]


def sources_for(paths: Sequence[Path], resolved: ResolvedStudy, folder: RunFolder) -> list[Source]:
    """Verifies the named runs. There are none if the run in `folder` has its copies, and so no longer needs them."""
    if not paths:
        return []
    refuse_other_contents(folder, resolved.plan)
    if has_episodes(folder):
        _refuse_other_runs(paths, folder)
        return []
    named = (_verified(path, resolved) for path in paths)
    return list({source.seal_sha256: source for source in named}.values())


def _refuse_other_runs(paths: Sequence[Path], folder: RunFolder) -> None:
    """A run that has begun goes on only with the runs that it named. They may have been deleted since."""
    known = {run.seal_sha256 for run in reuse.runs} if (reuse := reuse_of(folder)) else set()
    for path in paths:
        if not known or (path.exists() and _seal_digest(_sealed(path)) not in known):
            raise InputError(
                f"{folder.root} holds a run that began without reusing {path}. To reuse that, choose another --out. "
                "To go on with this run, leave that --reuse out."
            )


def _sealed(path: Path) -> RunFolder:
    if not (folder := RunFolder.readable(path)).sealed:
        raise InputError(f"{path} is not sealed, so it cannot be reused. The command that started it finishes it.")
    return folder


def _seal_digest(folder: RunFolder) -> str:
    return sha256((folder / SEAL).read_bytes())


def _verified(path: Path, resolved: ResolvedStudy) -> Source:
    if (header := read_header(folder := _sealed(path))).format != FORMAT:
        raise InputError(
            f"{path} is a run of format {header.format}, whose receipts lack evidence that today's verifiers need, so "
            "it cannot be reused. Run the study without it. `studyseal tables` can put the two runs side by side."
        )
    # Its own verifier may be the very thing that was corrected. The copies are judged and checked anew in any case.
    checked = verify_run(folder, VerifyOptions(own=resolved.own), with_newer_verifier=False, with_audits=False)
    if checked.failure:
        raise EvidenceError(f"{path} does not verify, so it is not reused: {checked.failure}")
    return Source(folder, header, str(checked.seal_sha256), str(checked.plan_sha256))


@dataclass(frozen=True)
class Choice:
    """What is taken from one run: for each episode's id there its position in the new plan, and the boots' hashes.

    `mended` has the ids of those whose answers were corrected, by this study or on their way into that run.
    """

    source: Source
    named: NamedRun
    positions: dict[str, int]
    boots: set[str]
    mended: set[str]


async def take_episodes(state: RunState, resolved: ResolvedStudy, sources: Sequence[Source]) -> None:
    """Copies what can be taken. The journal must hold a boot of each model that the runs have in common with it."""
    journal = state.journal
    chooser = Chooser(resolved, {boot.model: boot for boot in journal.ledger.boots.values()})
    choices = [chooser.choose(source) for source in sources]
    before = (reuse for source in sources if (reuse := reuse_of(source.folder)))
    earlier = dict.fromkeys(run for reuse in before for run in (*reuse.runs, *reuse.earlier))
    with journal.copying():
        journal.add(Reuse, runs=[choice.named for choice in choices], earlier=list(earlier))
        for choice in choices:
            state.say(f"{choice.source.folder.root}: {run_sentences(choice.named)}")
            if choice.positions:
                await _copy(journal, choice)
                carry_errors(choice.source.folder, journal.folder)
    state.progress()


class Chooser:
    """Decides, for one named run after another, which episodes fill the places that the plan still has open."""

    def __init__(self, resolved: ResolvedStudy, own_boots: Mapping[str, Boot]) -> None:
        self._resolved, self._own_boots, episodes = resolved, own_boots, resolved.plan.episodes
        self._open = {label: _candidates(episodes, label) for label in own_boots}
        self._planned = {label: {each.inputs for each in found} for label, found in self._open.items()}
        # Two runs may hold copies of one episode, which must not fill two places.
        self._origins: set[str] = set()

    def choose(self, source: Source) -> Choice:
        run, positions, boots = read_as_run(source.folder), dict[int, int](), set[str]()
        why: dict[int, Obstacle] = {}
        for label, of_model in run.episodes.by_model.items():
            if obstacle := source.obstacle(label, self._resolved) or self._other_engine(label, run):
                why |= dict.fromkeys(of_model, obstacle)
            elif taken := self._take(source, run, label, why):
                positions |= taken
                boots |= run.boots[label].keys()
        statuses = (keys[0] for _, line in whole_lines(source.folder / RECORDS) if (keys := record_keys(line)))
        left = Counter(
            (*why.get(position, ("not_planned", ())), status)
            for position, status in enumerate(statuses)
            if position not in positions
        )
        planned, ids = self._resolved.plan.episodes, run.episodes.ids
        mended = {
            ids[old]
            for old, new in positions.items()
            if old in run.mended or changed_keys(run.episodes[old], planned[new])
        }
        named = NamedRun(
            name=source.header.name,
            seal_sha256=source.seal_sha256,
            plan_sha256=source.plan_sha256,
            taken=len(positions),
            mended=len(mended),
            left=tuple(
                LeftBehind(reason=r, differs_in=d, status=s, episodes=n) for (r, d, s), n in sorted(left.items())
            ),
        )
        return Choice(source, named, {ids[old]: new for old, new in positions.items()}, boots, mended)

    def _other_engine(self, label: str, run: AsRun) -> Obstacle | None:
        model, own = self._resolved.plan.model(label), self._own_boots[label]
        changed = {key for boot in run.boots[label].values() for key in differences_across_runs(model, boot, own)}
        return ("other_engine", tuple(sorted(changed))) if changed else None

    def _take(self, source: Source, run: AsRun, label: str, why: dict[int, Obstacle]) -> dict[int, int]:
        """One model's episodes to take, from their positions there to those here. `why` gets each other's reason."""
        lost, usable, unplanned = values_not_kept(source.folder, self._resolved.models[label]), [], []
        for each in _candidates(run.episodes, label, source.header):
            if names := lost and lost.intersection(names_in_request(run.episodes[each.positions[0]].request)):
                why |= dict.fromkeys(each.positions, ("withheld_values", tuple(sorted(names))))
            elif each.inputs not in self._planned[label]:
                unplanned.append(each)
            elif _never_ran(run, each.positions[0]):
                why |= dict.fromkeys(each.positions, ("never_ran", ()))
            else:
                # This stands only for those that get no place below.
                why |= dict.fromkeys(each.positions, ("already_taken", ()))
                if run.origins[each.positions[0]] not in self._origins:
                    usable.append(each)
        pairs = dict(paired(usable, self._open[label]))
        self._open[label] = sorted(set(self._open[label]).difference(pairs.values()))
        self._origins |= {run.origins[stored.positions[0]] for stored in pairs}
        planned = self._resolved.plan.episodes
        for stored, namesake in namesakes(unplanned, self._open[label]):
            changed = changed_inputs(run.episodes[stored.positions[0]], planned[namesake.positions[0]])
            why |= dict.fromkeys(stored.positions, ("not_planned", changed))
        return {old: new for each in pairs for old, new in zip(each.positions, pairs[each].positions, strict=True)}


def _never_ran(run: AsRun, position: int) -> bool:
    """Whether its boot had shown that the episode could not run, as without a sandbox. It then holds no evidence."""
    episode, boot = run.episodes[position], run.last_boots.get(position)
    kind = KINDS[episode.kind]
    return bool(boot and kind.probes and kind.cannot_be_scored(boot.probes, episode))


def _candidates(episodes: Episodes, label: str, stored: Header | None = None) -> list[Candidate]:
    """A model's episodes, with each batch in lockstep as one. A `stored` plan may have kinds that are not installed."""
    kinds = stored and kinds_of(stored)
    known = (episode for episode in episodes.of_model(label) if kinds is None or episode.kind in kinds)
    return [Candidate.of(job, (episodes.ids.find(e.episode_id) or 0 for e in job)) for job, _ in jobs_of(known)]


async def _copy(journal: Journal, choice: Choice) -> None:
    """Copies the receipts of the chosen episodes in their order. The journal judges them by the new plan."""
    hashes: dict[str, str] = {}
    for number, line in enumerate(receipts.lines(choice.source.folder)):
        if (changes := _changes(journal, choice, line, hashes)) is not None:
            hashes[line.sha256] = journal.add_copy(line.receipt(), **changes)
        if not number % LINES_AT_A_TIME:
            await asyncio.sleep(0)


def _changes(journal: Journal, choice: Choice, line: receipts.Line, hashes: Mapping[str, str]) -> Json | None:
    """The fields in which a line's copy differs from it, or None if it is not taken. `hashes` has each copy's."""
    planned, positions = journal.plan.episodes, choice.positions

    def cited(*fields: str) -> Json:
        return {name: (old := getattr(line.receipt(), name)) and tuple(hashes[each] for each in old) for name in fields}

    def origin(receipt: Boot | Attempt, *, mended: bool = False) -> Json:
        first = receipts.first_hash(line.sha256, receipt)
        return {"copy_of": Origin(seal_sha256=choice.source.seal_sha256, receipt_sha256=first, mended=mended or None)}

    match receipt := line.receipt():
        case Boot() if line.sha256 in choice.boots:
            return origin(receipt)
        case Start(episode_id=old) if old in positions:
            is_settled = not journal.ledger.records.lacks(positions[old])
            return {"episode_id": planned.ids[positions[old]], "reopens": is_settled or None}
        case Part(episode_id=old) if old in positions:
            return {"episode_id": planned.ids[positions[old]], **cited("boots")}
        case Batch(members=members) if members[0] in positions:
            return {"members": tuple(planned.ids[positions[old]] for old in members), **cited("boots")}
        case Attempt(episode=episode) if episode.episode_id in positions:
            return {
                "episode": planned[positions[episode.episode_id]],
                **cited("boots", "parts", "earlier_attempts"),
                **origin(receipt, mended=episode.episode_id in choice.mended),
            }
    return None
