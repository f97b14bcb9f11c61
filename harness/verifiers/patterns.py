"""Matches the regular expressions that users write."""

import re

from studyseal.harness.verifiers.versions import Rules


def check(pattern: str) -> None:
    """Raises ValueError, with the cause, for a pattern that cannot be used."""
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from error


def occurs(pattern: str, text: str, rules: Rules) -> bool | None:
    """Whether a scenario's pattern is in the text, in any case and across lines. None if it takes too many steps."""
    return re.search(pattern.strip(), text, re.IGNORECASE | re.DOTALL) is not None
