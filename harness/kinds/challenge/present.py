"""Challenge episodes and tables, for the terminal and the report."""

from collections.abc import Mapping

from studyseal.analysis.compute import Table
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Attempt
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
