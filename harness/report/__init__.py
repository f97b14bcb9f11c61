"""A run's results for people: as a web page, as charts, as LaTeX tables, and as text for a terminal.

`gather` reads a run into a `Report`, and `page` turns that into HTML. What is said of each kind's episodes comes from
the kind itself: see plugins/findings.py and plugins/present.py.
"""

import re

REPORT = "report.html"
_HIDDEN = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def visible(text: str) -> str:
    """The text with escapes for the characters that would hide or reorder others, or that XML and UTF-8 cannot hold."""
    return _HIDDEN.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
