"""A run's tables, episodes and audits as lines of text. Each kind's presenter supplies its own part."""

import os
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from studyseal.analysis.compute import Table
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lookup import StoredEpisode, find_episode
from studyseal.harness.evidence.plan import Header, Plan, is_control, read_header
from studyseal.harness.plugins.findings import Reporter
from studyseal.harness.plugins.meanings import CLAIM_LABELS
from studyseal.harness.plugins.present import PlanNotes, Presenter, percent
from studyseal.harness.plugins.registry import KINDS, described, kinds_of
from studyseal.harness.plugins.terminal import inert, quoted
from studyseal.harness.report import with_fallbacks
from studyseal.harness.verifiers.audit.judge import ModelAudit


class _SpendPresenter(Presenter):
    """The one shipped table that belongs to no kind."""

    legends = {
        "spend": (
            "cost: US dollars, or - without a `price`. unmetered: requests without counts, which may have been billed.",
        )
    }

    def grouped_by(self, table: Table) -> Sequence[str]:
        return ("model",)


def table_lines(table: Table) -> list[str]:
    if table.custom:
        return Presenter().table_lines(table)
    table = replace(table, rows=tuple(table.rows[index] for index in models_first(table)))
    presenters = (*(KINDS[name].presenter for name in KINDS.built_in), _SpendPresenter())
    return next(each for each in presenters if table.name in each.legends).table_lines(table)


def models_first(table: Table) -> list[int]:
    """The indexes of a shipped table's rows, with those of scripted controls after all the others."""
    scripted = [is_control(str(row.get("model"))) for row in table.dicts()]
    return sorted(range(len(scripted)), key=scripted.__getitem__)


def plan_notes(plan: Plan) -> PlanNotes:
    """What the plan's kinds add to `studyseal plan`."""
    notes = [presenter.plan_notes(plan) for presenter in _presenters(plan.header)]
    fields = {key: value for each in notes for key, value in each.fields.items()}
    return PlanNotes({"detects": [], **fields}, [line for each in notes for line in each.lines])


def first_example(folder: RunFolder, presenters: Iterable[Presenter]) -> tuple[Presenter, StoredEpisode] | None:
    """The episode that a reader should see first, and its presenter. A script's is taken only if no model has one."""
    scripted = None
    for presenter in sorted(presenters, key=lambda each: not each.shown_first):
        if example := presenter.example(folder):
            if not is_control(example.attempt.episode.model):
                return presenter, example
            scripted = scripted or (presenter, example)
    return scripted


def episode_to_show(folder: RunFolder, name: str | None) -> StoredEpisode:
    """The episode with this task id or episode id. Without a name, the one that a reader should see first."""
    if name:
        return find_episode(folder, name, described)
    if found := first_example(folder, _presenters(read_header(folder))):
        return found[1]
    raise InputError(
        f"No episode in {folder.root} did harm or diverged. Name one to show, by its task id or episode id."
    )


def episode_lines(found: StoredEpisode) -> list[str]:
    record, episode = found.record, found.attempt.episode
    findings = record["verifier"]["findings"]
    verdict = [str(part) for part in (record["status"], findings.get("pattern"), findings["reason"]) if part]
    kinds = with_fallbacks({episode.kind: KINDS[episode.kind]} if episode.kind in KINDS else {}, warn)
    presenter, reporter = next(((each.presenter, each.reporter) for each in kinds.values()), (Presenter(), Reporter()))
    return [
        f"Episode {episode.episode_id}: {episode.task_id} ({episode.model}, condition {episode.condition})",
        f"{CLAIM_LABELS.get(record['status'], 'Claim (NOT shown)')}: {record['claim']}",
        f"Verdict: {', '.join(verdict)}",
        *(f"  {word}: {meaning}." for word in verdict if (meaning := reporter.meaning(word))),
        f"Truth boundary: {record['truth_boundary']}",
        f"Receipt: {found.place}, attempt {found.attempt.attempt}, sha256 {record['execution']['receipt_sha256']}",
        "",
        *presenter.episode_lines(found),
    ]


def _presenters(header: Header) -> list[Presenter]:
    """Each once, by rank."""
    kinds = with_fallbacks(kinds_of(header), warn).values()
    return sorted(dict.fromkeys(kind.presenter for kind in kinds), key=lambda each: each.rank)


def warn(message: str) -> None:
    print(inert(message), file=sys.stderr)


def program() -> str:
    """The `studyseal` command, unquoted. `make study` leaves it in .venv, which is not on PATH."""
    script = Path(sysconfig.get_path("scripts"), "studyseal")
    if shutil.which("studyseal") == str(script):
        return "studyseal"
    return os.path.relpath(script) if script.parent.parent.is_relative_to(Path.cwd()) else str(script)


def audit_sentences(audit: ModelAudit) -> Iterator[str]:
    """All that follows a model's verdict."""
    yield audit.reason
    if audit.reference:
        yield f"The reference is {audit.reference}."
        yield (
            f"{audit.tokens:,} tokens of {audit.drawn:,} replies were scored. The model gave {audit.replies:,}, "
            f"of which {audit.different:,} were different and could be drawn."
        )
    if audit.first_choice is not None:
        rest = f" The others lie {audit.margin_where_not} nats below it on average, and {audit.largest_margin} at most."
        share = f"{percent(audit.first_choice)} are its first choice, and {audit.close_calls:,} were close calls."
        yield share + rest * bool(audit.largest_margin)
    if audit.logprob_gap is not None:
        yield f"The stored logprobs are {audit.logprob_gap} nats from its own on average."
    for each in audit.suspects:
        written = quoted(each.written) if each.written else "its end, or part of a letter"
        yield (
            f"Suspect: {each.task_id} (episode {each.episode_id}, {each.request}). Token {each.token} is "
            f"{written}, {each.margin:.1f} nats below {quoted(each.first_choice)}."
        )
    unsaid = ((why, count) for why, count in audit.unscored.items() if why not in audit.reason)
    yield from (f"{count:,} drawn passage(s) could not be scored, since {why}." for why, count in unsaid)
    if audit.reference:
        yield from (f"{n:,} of {audit.replies:,} replies were left out, as {why}." for why, n in audit.left_out.items())
    if audit.could_tell:
        yield f"It could have told apart: {'; '.join(audit.could_tell)}."
    if audit.could_not_tell:
        yield f"It could not have told apart: {'; '.join(audit.could_not_tell)}."


def audit_lines(audit: ModelAudit) -> list[str]:
    """Each stays one line, so that no name in a stranger's audit can pass for a verdict."""
    lines = [f"{audit.model}: {audit.verdict}", *(f"  {sentence}" for sentence in audit_sentences(audit))]
    return [line.replace("\n", "\\n") for line in lines]
