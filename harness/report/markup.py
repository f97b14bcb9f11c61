"""The page's Jinja templates, in which all text stays text, and the bytes that each of its sections may take."""

import base64
import hashlib
from typing import Any

import jinja2
from markupsafe import Markup

from studyseal.harness.plugins.present import clipped
from studyseal.harness.report import visible
from studyseal.harness.report.text import audit_sentences


class Room:
    """The bytes that a section may still take."""

    def __init__(self, size: int) -> None:
        self.left = size

    def take(self, piece: str) -> bool:
        """Set room aside for the piece, and say whether there was enough."""
        if (size := len(piece.encode())) > self.left:
            return False
        self.left -= size
        return True


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=lambda value: value if isinstance(value, Markup) else visible(str(value)),
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters |= {
    "clipped": clipped,
    "counted": counted,
    "audit_sentences": audit_sentences,
    "number": "{:,}".format,
    "digest": lambda text: base64.b64encode(hashlib.sha256(text.encode()).digest()).decode(),
}
PARTS: Any = TEMPLATES.get_template("parts.html.j2").module
