"""The page's findings: each question, and under it the answer from every run, model and block."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from markupsafe import Markup

from studyseal.harness.plugins.findings import Finding, by_question
from studyseal.harness.report.links import RunOnPage
from studyseal.harness.report.markup import PARTS, Room

FINDINGS_BYTES = 1_500_000
# A run's further answers to one question are folded away, so that the next question is on the first screen too.
MOST_OPEN_ANSWERS = 3


@dataclass
class Question:
    """The findings under one question, as HTML. `folded_labels` counts the labels of the `folded` ones."""

    text: str
    shown: list[Markup] = field(default_factory=list)
    folded: list[Markup] = field(default_factory=list)
    folded_labels: Counter[str] = field(default_factory=Counter)


def questions_of(runs: Sequence[RunOnPage], left_out: list[str]) -> tuple[list[Question], list[Question]]:
    """The questions that the runs answer, and those that only add detail. Important findings get room first."""
    found = [(run, finding) for run in runs for finding in run.report.findings()]
    varying = [key for key in ("model", "condition") if len({each.row.get(key) for _, each in found}) > 1]
    room, fitting = Room(FINDINGS_BYTES), {}
    for run, finding in sorted(found, key=lambda pair: pair[1].importance):
        if room.take(item := _item(run, finding, varying)):
            fitting[id(finding)] = run, item
    if len(fitting) < len(found):
        left_out.append(f"{len(found) - len(fitting):,} of the {len(found):,} findings. The tables have their numbers.")
    main, further = list[Question](), list[Question]()
    for text, findings in by_question(each for _, each in found if id(each) in fitting).items():
        question, seen, is_further = Question(text), Counter[tuple[str, str]](), findings[0].role == "detail"
        for finding in findings:
            run, item = fitting[id(finding)]
            seen[run.name, finding.role] += 1
            if is_further or (finding.role != "detail" and seen[run.name, finding.role] <= MOST_OPEN_ANSWERS):
                question.shown.append(item)
            else:
                question.folded.append(item)
                question.folded_labels[finding.label] += 1
        (further if is_further else main).append(question)
    return main, further


def _item(run: RunOnPage, finding: Finding, varying: Sequence[str]) -> Markup:
    def linked(*sentences: str) -> list[tuple[str, str | None]]:
        """A number links to the episodes that it counts, or else to its row."""
        return [
            (each.text, (run.count_link(each.row, each.column) or run.row_link(each.row)) if each.row else None)
            for each in finding.phrases(" ".join(sentences))
            if each.text
        ]

    row = finding.row
    who = [run.name, *row.names(varying), run.reporter(row.table).heading(row)]
    words = linked(finding.sentence), linked(*finding.caveats), linked(*finding.notes)
    return Markup(PARTS.finding(finding, who, *words, run.row_link(row), run.episodes_link(row)))
