"""Several runs' tables as text for a terminal. They have a paper's columns, so that each row fits on one line."""

import itertools
from collections.abc import Sequence

from rich.cells import cell_len

from studyseal.analysis.combine import QUESTION
from studyseal.analysis.compute import Table
from studyseal.harness.plugins.terminal import WIDTH, aligned, filled, plain_lines
from studyseal.harness.report.labels import labels_of, phrase
from studyseal.harness.report.paper import LAYOUTS, NULL


def side_by_side_lines(table: Table) -> list[str]:
    """One of the tables that `combine` gives. To fit the screen, it gives up columns one by one.

    What its rows measure becomes headings over them. Then what each run has only one of, such as its model, is listed
    under the table. At last who was measured goes into the headings too.
    """
    if table.custom:
        return [f"{table.name} (custom SQL)", *plain_lines(table.columns, table.rows), ""]
    if not (rows := table.dicts()):
        return []
    layout, labels = LAYOUTS[table.name], labels_of(rows)
    measures = layout.filled(rows)
    # Headings have two lines, as in a paper.
    columns = {key: ["", key, *(text or NULL for text in texts)] for key, texts in labels.own.items()}
    numbers = [[*["", *measure.heading.split("\n")][-2:], *texts] for measure, texts in measures]

    def grid() -> list[str]:
        right = [False] * len(columns) + [measure.numeric for measure, _ in measures]
        return [f"  {line}" for line in aligned(zip(*columns.values(), *numbers, strict=True), right)]

    runs = labels.own.get("run", ())
    of_run = [key for key in columns if runs and key not in (*QUESTION, "run") and _follows(labels.own[key], runs)]
    asked = [key for key in columns if key in QUESTION]
    for key in dict.fromkeys((*asked, *reversed(of_run), *columns)):
        if len(columns) > 1 and max(map(cell_len, grid())) > WIDTH:
            del columns[key]
    listed = {key: labels.own[key] for key in of_run if key not in columns}
    upper, lower, *body = grid()
    lines = filled(": ".join(filter(None, (f"{table.name}. {layout.title}", labels.shared))), hanging="    ")
    lines += filter(str.strip, (upper, lower))
    grouped = {key: texts for key, texts in labels.own.items() if key not in columns and key not in listed}
    groups = [phrase({key: texts[row] for key, texts in grouped.items()}) for row in range(len(rows))]
    for group, members in itertools.groupby(range(len(rows)), groups.__getitem__):
        lines += [*filled(f"{group or NULL}:" if grouped else ""), *(body[row] for row in members)]
    for run, row in {run: row for row, run in enumerate(runs)}.items():
        if about := phrase({key: texts[row] for key, texts in listed.items()}):
            lines += filled(f"Run {run}: {about}.", hanging="    ")
    return [*lines, *filled(layout.note), ""]


def _follows(texts: Sequence[str], runs: Sequence[str]) -> bool:
    """Whether all the rows of each run have the same text."""
    return len(set(zip(runs, texts, strict=True))) == len(set(runs))
