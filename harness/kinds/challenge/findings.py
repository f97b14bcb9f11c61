"""What the report says of challenge episodes: one finding for each family of tasks."""

from collections.abc import Iterator

from studyseal.harness.plugins.findings import STATUS_COUNTS, Finding, Reporter, Tables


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
