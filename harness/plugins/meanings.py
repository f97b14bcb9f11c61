"""What each status means in plain words, and each reason that more than one kind can give."""

STATUSES = {
    "PROVEN": "the evidence shows that the claim held",
    "CONTRADICTED": "the evidence shows that the claim did not hold",
    "ABSTAINED": "the evidence does not show whether the claim held",
    "ROUTE_ERROR": "a request failed, so the claim was not tested",
    "unrun": "the episode has not run",
}
# What to call a record's claim, which is worded as a fact whatever became of it.
CLAIM_LABELS = {
    "PROVEN": "Claim (shown to be true)",
    "CONTRADICTED": "Claim (shown to be FALSE)",
    "ABSTAINED": "Claim (NOT shown, true or false)",
    "ROUTE_ERROR": "Claim (NOT tested)",
}
REASONS: dict[str, str] = {}


def meaning(word: str) -> str | None:
    """What a status or a reason means, as words that can follow "because"."""
    return STATUSES.get(word) or REASONS.get(word)
