"""Challenge episodes and tables, for the terminal and the report."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lookup import StoredEpisode, records_with_finding, with_receipt
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.kinds import settings
from studyseal.harness.plugins.findings import (
    ACCURACY,
    STATUS_COUNTS,
    UNSCORED_IN_RATE,
    Finding,
    Row,
    Tables,
    because,
    grouped,
    indexed,
    with_total,
)
from studyseal.harness.plugins.present import GROUP, Detail, Passage, Presenter, passage
from studyseal.harness.plugins.terminal import quoted
from studyseal.harness.verifiers.challenge import PRIMALITY
from studyseal.harness.verifiers.versions import Rules

# How many records are looked through for a wrong answer to show.
MOST_CANDIDATES = 200


class ChallengePresenter(Presenter):
    legends = {
        "challenge": (
            "proven: right answers. The rate is over all replies. Its upper end counts abstentions as right.",
            "unparsed: replies with no answer of the form that was asked for.",
        ),
        "challenge_outcomes": (),
        settings.OVERALL: ("accuracy: over a whole block. Its upper end counts unanswered replies as right.",),
        settings.TABLE: (
            "difference: from the first setting, paired by task. gained, lost: tasks that got more, or less, right.",
            "none shown: the evidence shows no difference, which does not mean that there is none.",
        ),
    }
    across_blocks = settings.TABLES
    queries = {"challenge_outcomes": "SELECT task_id, status, reason, answer, expected FROM challenge_episodes"}

    def example(self, folder: RunFolder) -> StoredEpisode | None:
        """One of the first answers that could be read, and a wrong one if there is any."""
        records = itertools.islice(records_with_finding(folder, "parsed", "family"), MOST_CANDIDATES)
        best = min(records, key=lambda record: record["status"] != "CONTRADICTED", default=None)
        return with_receipt(folder, best) if best else None

    def example_lines(self, example: StoredEpisode) -> list[str]:
        episode, findings = example.attempt.episode, example.record["verifier"]["findings"]
        verdict = {"PROVEN": "a right", "CONTRADICTED": "a wrong"}.get(example.record["status"], "an unscored")
        return [
            f"{verdict} answer, to the task {episode.task_id}",
            f"  asked:    {quoted(episode.request['messages'][-1]['content'])}",
            f"  answered: {quoted(findings.get('parsed_answer') or findings['answer'])}",
            f"  expected: {quoted(episode.design['expected'])}",
        ]

    def outputs(self, attempt: Attempt, rules: Rules) -> list[Passage]:
        expected = attempt.episode.design["expected"]
        return super().outputs(attempt, rules) + ([Passage("expected", expected)] if expected else [])

    def detail(self, prompt: Detail, attempt: Attempt, findings: Json) -> Detail:
        design = attempt.episode.design
        expected = None if design["verifier"] == PRIMALITY else design["expected"]
        facts = {"expected answer": expected, "answer found in the reply": findings.get("parsed_answer")}
        shown = [passage(label, text) for label, text in facts.items() if text]
        return replace(super().detail(prompt, attempt, findings), facts=shown)


class ChallengeReporter(settings.SettingsReporter):
    tables = ("challenge", "challenge_outcomes", *settings.TABLES)
    design_facets = {"family": "family"}
    counts = {
        "challenge": {
            **STATUS_COUNTS,
            "proven": [("status", "PROVEN")],
            "unparsed": [("has", "unparsed")],
            "replied": [*STATUS_COUNTS["scored"], *STATUS_COUNTS["abstained"]],
        },
        "challenge_outcomes": {"episodes": []},
    }
    counted_marks = settings.MARKS

    def findings(self, tables: Tables) -> Iterator[Finding]:
        outcomes = indexed(tables["challenge_outcomes"], GROUP)
        limits = [UNSCORED_IN_RATE] * any(row["abstained"] and row["scored"] for row in tables["challenge"])
        for rows in grouped(tables["challenge"], *GROUP):
            if rows[0]["model"] == rows[0]["condition"] == NO_MODEL:
                yield from map(_primes, rows)
                continue
            for found in with_total([_accuracy(row, limits) for row in rows], tables, "proven", "replied"):
                statuses = {"ABSTAINED": found.row["abstained"], "ROUTE_ERROR": found.row["errored"]}
                why = because(each for each in outcomes(found.row) if statuses.get(each["status"]))
                # Reasons are counted by block, so the most frequent may not be this family's.
                of_block = why.startswith("most") and len(rows) > 1 and "family" in found.row.values
                yield replace(found, why_unscored=f"in this block {why}" if of_block else why)
        yield from settings.accuracy_findings([row for row in tables[settings.TABLE] if not row["contrast"]])

    def marks(self, findings: Json) -> list[str]:
        return ["unparsed"] if findings.get("parsed") is False else []


def _accuracy(row: Row, limits: Sequence[str]) -> Finding:
    row = replace(row, values={**row.values, "replied": row["scored"] + row["abstained"]})
    if row["rate"] is None:
        return Finding(row, "unknown", "No evidence", "Unknown. In {family}, no answer was scored.", limits, ACCURACY)
    words = "In {family}, it got {proven} of {replied} right ({rate:interval})."
    notes = ["In {unparsed}, the reply holds no answer of the form that was asked for."] if row["unparsed"] else []
    return Finding(row, "plain", "Accuracy", words, limits, ACCURACY, notes=notes)


def _primes(row: Row) -> Finding:
    """The numbers are no sample, so there is no interval."""
    question = "Are the listed numbers prime? (worked out by the harness, with no model)"
    if not row["scored"]:
        return Finding(row, "unknown", "No evidence", "Unknown. No number was tested.", (), question)
    return Finding(row, "plain", "No model", "It found {proven:prime} among {scored:number}.", (), question)
