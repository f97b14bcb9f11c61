"""Challenge episodes and tables, for the terminal and the report."""

from collections.abc import Iterator, Mapping

from studyseal.analysis.compute import Table
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.plugins.findings import STATUS_COUNTS, Finding, Reporter, Tables
from studyseal.harness.plugins.present import Passage, Presenter
from studyseal.harness.verifiers.versions import Rules


class ChallengePresenter(Presenter):
    legends = {
        "challenge": (
            "The rate is over all replies. Its upper end counts abstentions as right. Families add up to no score.",
        ),
        "challenge_outcomes": (),
    }
    query = "SELECT task_id, status, reason, answer, expected FROM challenge_episodes"

    def result_lines(self, tables: Mapping[str, Table], plan: Plan) -> list[str]:
        outcomes = tables["challenge_outcomes"]
        has_reasons = any(row["reason"] for row in outcomes.dicts())
        return self.table_lines(tables["challenge"]) + (self.table_lines(outcomes) if has_reasons else [])

    def outputs(self, attempt: Attempt, rules: Rules) -> list[Passage]:
        expected = attempt.episode.design["expected"]
        return super().outputs(attempt, rules) + ([Passage("expected", expected)] if expected else [])


class ChallengeReporter(Reporter):
    tables = ("challenge", "challenge_outcomes")
    design_facets = {"family": "family"}
    counts = {
        "challenge": {**STATUS_COUNTS, "proven": [("status", "PROVEN")]},
        "challenge_outcomes": {"episodes": []},
    }

    def findings(self, tables: Tables) -> Iterator[Finding]:
        for row in tables["challenge"]:
            if row["rate"] is None:
                yield Finding(row, "unknown", "No evidence", "In {family}, no episode has a verdict.")
                continue
            limits = []
            if row["errored"] or row["unrun"]:
                limits.append("The rate is over those that got a reply.")
            if row["abstained"]:
                limits.append("The interval's upper end counts abstentions as right.")
            words = "In {family}, the claim held in {proven} of {planned:episode} ({rate:interval})."
            yield Finding(row, "plain", "Challenge", words, limits)
