"""The page's findings: each question, and under it the answer from every run, model and block."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import get_args

from markupsafe import Markup

from studyseal.harness.plugins.findings import Finding, Role, by_question
from studyseal.harness.report.links import RunOnPage
from studyseal.harness.report.markup import PARTS, Room

FINDINGS_BYTES = 1_500_000
# A run's further answers to one question are folded away, so that the next question is on the first screen too.
MOST_OPEN_ANSWERS = 3


@dataclass
class Question:
    """The findings under one question, as HTML. `folded_labels` counts the labels of the `folded` ones.

    `limits` hold for all of them, and so are said once.
    """

    text: str
    limits: Sequence[str]
    shown: list[Markup] = field(default_factory=list)
    folded: list[Markup] = field(default_factory=list)
    folded_labels: Counter[str] = field(default_factory=Counter)


def questions_of(runs: Sequence[RunOnPage], left_out: list[str]) -> tuple[list[Question], list[Question]]:
    """The questions that the runs answer, and those that only add detail. Important ones get room first."""
    found = _in_order_of_rows([(run, finding) for run in runs for finding in run.report.findings()])
    run_of = {id(finding): run for run, finding in found}
    varying = {role: _varying([each for _, each in found if role in (each.role, "detail")]) for role in get_args(Role)}
    main, further, room, missing = list[Question](), list[Question](), Room(FINDINGS_BYTES), 0
    for text, findings in by_question(finding for _, finding in found).items():
        question, seen = Question(text, _shared_limits(findings)), Counter[tuple[str, str]]()
        is_further, fits = findings[0].role == "detail", room.take(text + "".join(question.limits))
        for finding in findings:
            run = run_of[id(finding)]
            seen[run.name, finding.role] += 1
            if not (fits and room.take(item := _item(run, finding, varying[finding.role], question.limits))):
                missing += 1
            elif is_further or (finding.role != "detail" and seen[run.name, finding.role] <= MOST_OPEN_ANSWERS):
                question.shown.append(item)
            else:
                question.folded.append(item)
                question.folded_labels[finding.label] += 1
        if question.shown or question.folded:
            (further if is_further else main).append(question)
    if missing:
        left_out.append(f"{missing:,} of the {len(found):,} findings. The tables have their numbers.")
    return main, further


def _in_order_of_rows(found: Sequence[tuple[RunOnPage, Finding]]) -> list[tuple[RunOnPage, Finding]]:
    """Several runs' tables have the rows that are to be compared as neighbours, and so should their findings."""
    tables = list(dict.fromkeys(finding.row.table for _, finding in found))

    def place(pair: tuple[RunOnPage, Finding]) -> tuple[int, int]:
        run, row = pair[0], pair[1].row
        return (tables.index(row.table), run.row_places.get((row.table, row.index), 0)) if run.name else (0, 0)

    return sorted(found, key=place)


def _varying(findings: Sequence[Finding]) -> list[str]:
    """A model or a condition is named beside a finding only where it tells that from another."""
    return [key for key in ("model", "condition") if len({each.row.get(key) for each in findings} - {None}) > 1]


def _shared_limits(findings: Sequence[Finding]) -> list[str]:
    """The limits that several findings all have, and that cite no value."""
    first, *others = findings
    alike = (limit for limit in first.limits if others and all(limit in other.limits for other in others))
    return [limit for limit in alike if first.text(limit) == limit]


def _item(run: RunOnPage, finding: Finding, varying: Sequence[str], said: Sequence[str]) -> Markup:
    def linked(*sentences: str) -> list[tuple[str, str | None]]:
        """A number links to the episodes that it counts, or else to its row."""
        return [
            (each.text, (run.count_link(each.row, each.column) or run.row_link(each.row)) if each.row else None)
            for each in finding.phrases(" ".join(sentences))
            if each.text
        ]

    row = finding.row
    who = [*row.names(varying), run.reporter(row.table).heading(row)]
    words = linked(finding.sentence), linked(*(c for c in finding.caveats if c not in said)), linked(*finding.notes)
    return Markup(PARTS.finding(finding, run.name, who, *words, run.row_link(row), run.episodes_link(row)))
