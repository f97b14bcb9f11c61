"""The two ways in which a comparison ends without a result. Each `reason` is the one that a record gives."""


class NotComparable(Exception):
    """An answer cannot be read as maths, or could mean two things of which only one is right."""

    reason = "not_comparable"


class Oversized(NotComparable):
    """An answer is past a limit on size, so working it out could take any amount of time."""

    reason = "oversized_answer"
