"""What the challenge table says, family by family."""

from collections.abc import Iterator, Sequence

from studyseal.harness.plugins.findings import Finding, Reporter, Row, finding


def families(rows: Sequence[Row]) -> Iterator[Finding]:
    for row in rows:
        if row["rate"] is None:
            yield finding(row, "unknown", "No evidence", "In {family}, no episode has a verdict.")
            continue
        words = "In {family}, the claim held in {proven} of {planned:episode} ({rate:interval})."
        limits = ["The rate is over those that got a reply."] * bool(row["errored"] or row["unrun"])
        limits += ["The interval's upper end counts abstentions as right."] * bool(row["abstained"])
        yield finding(row, "plain", "Challenge", words, limits)


class ChallengeReporter(Reporter):
    pass
