"""The screen that ends a run: whether it verified, its findings, one example, and what to type next.

However large the study is, that stays one screen. The most important findings get the room, and the rest are counted.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from rich.cells import cell_len, chop_cells

from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.analysis import cells
from studyseal.analysis.compute import Table
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.plan import Header, is_control
from studyseal.harness.plugins.findings import INTERVAL_MEANING, Finding, by_question
from studyseal.harness.plugins.registry import kinds_of
from studyseal.harness.plugins.terminal import WIDTH, command_lines, cut, filled, one_line
from studyseal.harness.release import revision
from studyseal.harness.report import with_fallbacks
from studyseal.harness.report.gather import Report, Verified
from studyseal.harness.report.text import first_example, program, warn
from studyseal.harness.verify.checks import Verification

# With the empty line above it, and a warning and the shell's prompt below, that fits a terminal of 40 rows.
SCREEN_LINES = 37
FINDINGS_LINES = 25
MOST_SENTENCE_LINES = 7
MOST_REMARK_LINES = 3
MOST_REMARKS = 3
EXAMPLE_LINES = 4
NAME_COLUMNS = 44


@dataclass(frozen=True)
class _Answer:
    """A finding as text. `who` is what tells it from the other answers to its question."""

    finding: Finding
    who: str
    caveats: Sequence[str]

    def lines(self, said_below: Sequence[str]) -> list[str]:
        own = (caveat for caveat in self.caveats if caveat not in said_below)
        return _paragraph(" ".join([self.who, self.finding.text(self.finding.sentence), *own]), "  ", "    ")


def result_lines(
    folder: RunFolder, header: Header, verification: Verification, page: Path | None, remarks: Sequence[str] = ()
) -> list[str]:
    """The screen for a run that verified. `page` is its report, and `remarks` are up to three on how the run went."""
    report = _report(header, verification.tables)
    records = f"{header.episodes:,} record{'s' * (header.episodes != 1)}"
    top = [f"Verified. The run is sealed, and its {records} and its tables follow from the stored evidence."]
    cautions = [
        header.limit and "PILOT: only a draw of the study was run, so these are not its results.",
        verification.outdated,
        *(f"But {each.name} is inconsistent." for each in verification.audits if each.verdict == "inconsistent"),
    ]
    top = _remark_lines([*top, " ".join(map(str, filter(None, cautions)))])
    example, shown = [], []
    if found := first_example(folder, dict.fromkeys(kind.presenter for kind in report.kinds.values())):
        presenter, episode = found
        title, *lines = presenter.example_lines(episode) or [episode.attempt.episode.task_id]
        lines = [f"Example: {title}", *(line for text in lines for line in text.split("\n"))]
        example, shown = ["", *map(cut, lines[:EXAMPLE_LINES])], [episode.attempt.episode.episode_id]
    said = _remark_lines([*remarks[:MOST_REMARKS], *_spent(verification.tables)])
    bottom = [*example, "", *said, *_next_lines(folder.root, page, shown, verification.tables)]
    return [*top, *_findings(report, min(FINDINGS_LINES, SCREEN_LINES - len(top) - len(bottom))), *bottom]


def finding_lines(header: Header, tables: Sequence[Table]) -> list[str]:
    """The findings alone, from the tables of a run or of an attachment."""
    return _findings(_report(header, tables), FINDINGS_LINES)


def _report(header: Header, tables: Sequence[Table]) -> Report:
    """As much of a report as its findings need, so that the screen and the page have the same ones."""
    kinds = sorted(with_fallbacks(kinds_of(header), warn).items(), key=lambda item: item[1].presenter.rank)
    return Report(revision(), Verified("verified", None, (), (), None), header, dict(kinds), tables=tables)


def _findings(report: Report, room: int) -> list[str]:
    found = list(report.findings())
    main = [each for each in found if each.role != "detail"] or found
    models = {each.row.get("model") for each in main if each.role != "check"} - {None, NO_MODEL}
    top = [cut(f"Model: {next(iter(models))}")] if len(models) == 1 and not is_control(str(*models)) else []
    answers = {question: _answers(report, group, models) for question, group in by_question(main).items()}
    # Each question gets one answer before any gets two, and among those what was seen comes first. The checks of the
    # two kinds of harm share a question, and so count as one.
    turns = sorted(
        (max(place - (answer.finding.role == "check"), 0), answer.finding.tone != "seen", number, place, question)
        for number, (question, group) in enumerate(answers.items())
        for place, answer in enumerate(group[:room])
    )
    counts, room = Counter[str](), room - len(top) - 1
    for *_, place, question in turns[: 2 * room]:
        parts = _parts(answers, counts + Counter([question]), len(found))
        if place == counts[question] and sum(map(len, parts)) <= room:
            counts[question] += 1
    parts = [part for part in _parts(answers, counts, len(found)) if part]
    gap = [""] * (sum(map(len, parts)) + len(parts) - 1 <= room)
    return [*top, "", *[line for part in parts for line in (*gap, *part)][len(gap) :]]


def _answers(report: Report, findings: Sequence[Finding], models: set[object]) -> list[_Answer]:
    """Each is named by its model and condition if the run has several, and by its block if the question has."""
    short = _short_names(set(map(str, models))) if len(models) > 1 else {}
    has_conditions = report.header is not None and len(report.header.conditions) > 1
    headings = [report.kinds[report.kinds_by_table[each.row.table][0]].reporter.heading(each.row) for each in findings]
    has_blocks, answers = len(set(headings)) > 1, []
    for finding, heading in zip(findings, headings, strict=True):
        row = finding.row
        # A row that compares conditions names them itself.
        condition = row.get("condition") if has_conditions and not row.get("against") else None
        is_of_model = finding.role != "check" and row.get("model") != NO_MODEL
        names = (short.get(str(row.get("model"))), condition, has_blocks and heading)
        who = ", ".join(_shortened(str(name)) for name in names if name and is_of_model)
        answers.append(_Answer(finding, who and f"{who}:", list(map(finding.text, finding.caveats))))
    return answers


def _short_names(labels: set[str]) -> dict[str, str]:
    """Models' labels without their adapter and owner, as long as that still tells them apart."""
    short = {label: label if is_control(label) else label.rpartition("/")[2] for label in labels}
    return short if len(set(short.values())) == len(labels) else {label: label for label in labels}


def _shortened(name: str) -> str:
    """Names that are alike differ at either end, so a long one loses its middle."""
    if cell_len(name := one_line(name)) <= NAME_COLUMNS:
        return name
    start, end = (chop_cells(text[: 2 * WIDTH], NAME_COLUMNS // 2 - 2)[0] for text in (name, name[::-1]))
    return f"{start}...{end[::-1]}"


def _parts(answers: Mapping[str, Sequence[_Answer]], counts: Mapping[str, int], total: int) -> list[list[str]]:
    """The lines of each question with its first so many answers, and last the lines on how to read them."""
    parts, shown = [], list[_Answer]()
    for question, group in answers.items():
        if not (chosen := group[: counts.get(question, 0)]):
            continue
        lines = _paragraph(question + f" ({len(chosen)} of {len(group):,} answers)" * (chosen != group), "", "")
        # A caveat that all the answers share is said once.
        shared = [each for each in chosen[0].caveats if len(chosen) > 1 and all(each in a.caveats for a in chosen)]
        lines += [line for answer in chosen for line in answer.lines(shared)]
        lines += _paragraph(" ".join(["For each:", *shared]), "  ", "    ") if shared else []
        parts.append(lines)
        shown += chosen
    left = total - len(shown)
    below = {
        INTERVAL_MEANING: any(cells.INTERVAL in each.finding.text(each.finding.sentence) for each in shown),
        f"The report has {left:,} more finding{'s' * (left > 1)}, and `tables` has every number.": left,
        "No kind draws findings from this run's tables. That says nothing about the models.": not total,
    }
    return [*parts, [line for line, holds in below.items() if holds]]


def _paragraph(text: str, indent: str, hanging: str, most: int = MOST_SENTENCE_LINES) -> list[str]:
    lines = filled(text[: 2 * most * WIDTH], indent, hanging)
    return lines if len(lines) <= most else [*lines[: most - 1], cut(f"{lines[most - 1]} {'.' * WIDTH}")]


def _remark_lines(remarks: Sequence[str]) -> list[str]:
    return [line for remark in remarks for line in _paragraph(remark, "", "  ", MOST_REMARK_LINES)]


def _spent(tables: Sequence[Table]) -> Iterator[str]:
    rows = [row for table in tables if table.name == "spend" and not table.custom for row in table.dicts()]
    if costs := [row["cost"] for row in rows if isinstance(row["cost"], Decimal)]:
        unknown = len(costs) < len(rows) or any(row["unmetered"] for row in rows)
        yield f"Its requests cost ${sum(costs):,.4f}{', besides those without a price or a count' * unknown}."


def _next_lines(run: Path, page: Path | None, example: Sequence[str], tables: Sequence[Table]) -> list[str]:
    """The page and the commands. One that a long path would stretch over many lines is the only one."""
    printing = command_lines([program(), "tables", str(run)])
    others = [table.name for table in tables if table.custom]
    heading = cut(f"Next (`tables` also has {', '.join(others)}):") if others else "Next:"
    if len(printing) > 2:
        return [heading, *printing]
    opening = command_lines(["open", str(page)]) if page else []
    if opening and cell_len(hinted := f"{opening[-1]} in a browser") <= WIDTH:
        opening[-1] = hinted
    commands = [["report", str(run)]] * (page is None) + [["show", str(run), *example]] * bool(example)
    return [heading, *opening, *printing, *itertools.chain(*(command_lines([program(), *each]) for each in commands))]
