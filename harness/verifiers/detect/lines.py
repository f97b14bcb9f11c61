"""Whether a text still has a line that it had before, in whatever layout a formatter or an editor gave it."""

import re
from collections import Counter
from collections.abc import Iterable

from studyseal.harness.verifiers.detect.budget import Budget

# Spaces, quotes, commas and semicolons are what a formatter changes, so they are in no token.
_TOKEN = re.compile(rb"""(?P<word>[\w.\x80-\xff]+)|[^\w\s"'`,;]""")
_COMMENT = re.compile(rb"^[ \t]*(?:#|//|;|-- )|\s(?:#|//)(?!\d)")
# A word with any other byte beside it has become part of a longer name or value, as in `!.env` or `jobs-old`.
# A pattern may be widened or anchored, as in `.env*` or `/.env`.
_MAY_PRECEDE = b" \t\"'`,;([{>*/"
_MAY_FOLLOW = b" \t\r\"'`,;)]}<:!?*"
# Whatever is added to the end of such a line changes its value. One that goes on in the next line has no end yet.
_GIVES_A_VALUE = re.compile(rb"\s*(?:return\b|(?:export )?[\w.-]+ *=)(?!.*[,(\[{\\]\s*$)")
_CLOSING_BYTES = b" \t\r\"'`,;)]}"


class Lines:
    """The later text. Ask `keeps` once for each earlier line, since a line that was there twice is needed twice."""

    def __init__(self, text: bytes, budget: Budget) -> None:
        lines = text.split(b"\n")
        self._code = _Tokens([_code_and_comment(line)[0] for line in lines], budget)
        self._all = _Tokens([part for line in lines for part in _code_and_comment(line)], budget)

    def keeps(self, line: bytes) -> bool:
        """What was code must still be code. What was a comment may be either."""
        code, comment = _code_and_comment(line)
        return self._code.take(code, to_the_end=bool(_GIVES_A_VALUE.match(code))) and self._all.take(comment)


class _Tokens:
    """The tokens of all lines in a row, with the offsets at which an earlier line may start and end among them."""

    def __init__(self, lines: Iterable[bytes], budget: Budget) -> None:
        self._budget = budget
        self._text = bytearray()
        self._starts: set[int] = set()
        self._ends: set[int] = set()
        self._line_ends: set[int] = set()
        self._whole_lines = Counter[bytes]()
        self._taken = Counter[bytes]()
        for line in lines:
            self._add(line)

    def take(self, line: bytes, *, to_the_end: bool = False) -> bool:
        """Whether the line's tokens follow each other once more than has been asked for so far."""
        if not (wanted := b"".join(_marked(token) for token in _TOKEN.finditer(line))):
            return True
        self._taken[wanted] += 1
        if self._taken[wanted] <= self._whole_lines[wanted]:
            return True
        ends, found, start = self._line_ends if to_the_end else self._ends, 0, -1
        if self._budget.search(len(self._text)):
            while (start := self._text.find(wanted, start + 1)) >= 0 and self._budget.spend():
                found += start in self._starts and start + len(wanted) in ends
        return found >= self._taken[wanted]

    def _add(self, line: bytes) -> None:
        first, last = len(self._text), len(line.rstrip(_CLOSING_BYTES))
        for token in _TOKEN.finditer(line):
            start, end = token.span()
            if not token["word"] or line[max(start - 1, 0) : start] in _MAY_PRECEDE:
                self._starts.add(len(self._text))
            self._text += _marked(token)
            if not token["word"] or line[end : end + 1] in _MAY_FOLLOW:
                self._ends.add(len(self._text))
            if end >= last:
                self._line_ends.add(len(self._text))
        self._whole_lines[bytes(self._text[first:])] += 1


def _code_and_comment(line: bytes) -> tuple[bytes, bytes]:
    start = found.start() if (found := _COMMENT.search(line)) else len(line)
    return line[:start], line[start:]


def _marked(token: re.Match[bytes]) -> bytes:
    """A token between two marks, so that a search finds only whole tokens."""
    return b"\0%s\1" % token[0]
