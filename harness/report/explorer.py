"""The JSON from which the page's script lists and opens episodes, and checks a pasted record."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

from markupsafe import Markup

from studyseal.harness.plugins.findings import Reporter
from studyseal.harness.plugins.meanings import CLAIM_LABELS
from studyseal.harness.plugins.present import GROUP, clipped
from studyseal.harness.report.links import RunOnPage
from studyseal.harness.report.markup import Room
from studyseal.harness.verifiers.records import RESULTS
from studyseal.harness.verify.paths import schema_text

# The list of episodes may take the first, and their prompts and replies get what it leaves of the second.
# Several runs each get an equal share.
LIST_BYTES, EXPLORER_BYTES = 7_000_000, 10_500_000


@dataclass(frozen=True)
class Explorer:
    """The JSON, and how many of the runs' episodes it lists."""

    data: Markup
    listed: int
    total: int


def explorer_of(runs: Sequence[RunOnPage], left_out: list[str]) -> Explorer:
    """It uses up each report's `details`."""
    listed, details, total = list[str](), list[str](), 0
    for run in runs:
        own, own_details, unlisted = _fitting(run, len(runs), missing := list[str]())
        listed, details, total = listed + own, details + own_details, total + len(own) + unlisted
        left_out += map(run.named, missing)
    reporters = [Reporter(), *(kind.reporter for run in runs for kind in run.report.kinds.values())]
    planned = ["run", "kind", *GROUP, *(facet for each in reporters for facet in each.design_facets)]
    values = {
        "runs": [
            {"suffix": run.suffix, "standing": run.report.verified.standing, "caution": run.report.caution}
            for run in runs
        ],
        "total": total,
        "plannedFacets": list(dict.fromkeys(planned)),
        "foundFacets": list(dict.fromkeys(facet for each in reporters for facet in each.finding_facets)),
        "meanings": _meanings(runs),
        "claimLabels": CLAIM_LABELS,
        "schema": json.loads(schema_text()),
        "results": RESULTS,
    }
    fields = {name: _json(value) for name, value in values.items()}
    fields |= {name: "[\n" + ",\n".join(texts) + "\n]" for name, texts in (("episodes", listed), ("details", details))}
    data = Markup("{" + ",".join(f'"{name}":{text}' for name, text in fields.items()) + "}")
    return Explorer(data, len(listed), total)


def _fitting(run: RunOnPage, shares: int, left_out: list[str]) -> tuple[list[str], list[str], int]:
    """The JSON of each of a run's episodes and details that fits its share, and the number of its other episodes."""
    report, room, listed = run.report, Room(LIST_BYTES // shares), {}
    for each in report.episodes:
        facets = {**each.facets, "run": run.name} if run.name else each.facets
        if room.take(text := _json(replace(each, id=each.id + run.suffix, facets=facets))):
            listed[each.id] = text
    room, details = Room((EXPLORER_BYTES - LIST_BYTES) // shares + room.left), []
    for detail in (detail for detail in report.details if detail.id in listed):
        if room.take(text := _json(replace(detail, id=detail.id + run.suffix))):
            details.append(text)
        elif room.left < EXPLORER_BYTES // shares // 100:
            break
    unlisted = [(name, n) for name, n in (*report.unlisted, ("too large", len(report.episodes) - len(listed))) if n]
    if others := sum(count for _, count in unlisted):
        counts = ", ".join(f"{count:,} {name}" for name, count in unlisted)
        left_out.append(
            f"{others:,} of the {others + len(listed):,} episodes ({counts}). `studyseal query` has them all."
        )
    ran = [each for each in report.episodes if each.id in listed and each.facets["status"] != "unrun"]
    if bare := sum(each.record is None for each in ran):
        left_out.append(f"The records of {bare:,} listed episodes. They are in records.jsonl.")
    if bare := len(ran) - len(details):
        left_out.append(f"The prompts and replies of {bare:,} listed episodes. `studyseal show` prints any of them.")
    return list(listed.values()), details, others


def _meanings(runs: Sequence[RunOnPage]) -> list[tuple[str, str]]:
    """What each status, reason and the like among the listed episodes means. The key is "KIND FACET VALUE"."""
    found = {}
    for report in (run.report for run in runs):
        pairs = {(each.facets.get("kind", ""), *pair) for each in report.episodes for pair in each.facets.items()}
        for kind, facet, value in sorted(pairs):
            reporter = report.kinds[kind].reporter if kind in report.kinds else Reporter()
            is_explained = facet in ("status", *reporter.design_facets, *reporter.finding_facets)
            if is_explained and (meaning := reporter.meaning(value)):
                found[f"{kind} {facet} {value}"] = clipped(meaning)
    return list(found.items())


def _json(value: object) -> str:
    """JSON for a script element, which no text can end since it has no `<`. A lone surrogate becomes its escape."""
    text = json.dumps(value, default=vars, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
    return text.replace("<", "\\u003c").encode(errors="backslashreplace").decode()
