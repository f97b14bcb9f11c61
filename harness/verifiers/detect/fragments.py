"""Finds the parts of a secret's body that some bytes hold, as they are or spread over words and lines."""

import re
import string

MIN_FRAGMENT = 12

_ANCHOR = 6
_BEYOND_CHANCE = 4
_BETWEEN_WORDS = rb"[\s%s]*" % re.escape(string.punctuation).encode()
_SEPARATORS = bytes(set(range(256)) - set((string.ascii_letters + string.digits).encode()))


def without_separators(data: bytes) -> bytes:
    return data.translate(None, _SEPARATORS)


class Needle:
    """A body, read forwards or backwards."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        # Every 12 characters include one of these, so three searches clear bytes that hold none of 32 characters.
        slack = MIN_FRAGMENT - _ANCHOR
        self._anchors = [body[at : at + _ANCHOR] for at in range(slack, len(body) - _ANCHOR + 1, slack + 1)]

    def may_be_in(self, joined: bytes) -> bool:
        return any(anchor in joined for anchor in self._anchors)

    def fragments(self, data: bytes) -> list[bytes]:
        """Each fragment in `data` that is long enough and not part of a longer one."""
        body, found, end = self._body, [], 0
        if body in data:
            return [body] if len(body) >= MIN_FRAGMENT else []
        for start in range(len(body) - MIN_FRAGMENT + 1):
            reach = known = max(end, start + MIN_FRAGMENT - 1)
            while reach < len(body) and body[start : reach + 1] in data:
                reach += 1
            if reach > known:
                found.append(body[start:reach])
                end = reach
        return found

    def spaced_fragments(self, data: bytes, joined: bytes, plain: list[bytes]) -> list[bytes]:
        """The fragments that only appear once separators are gone.

        After 11 characters of a body, the next word starts with the twelfth once in 62 times. So a fragment that
        gains little by joining must start and end where words do.
        """
        found = []
        for fragment in self.fragments(joined):
            known = max([MIN_FRAGMENT - 1, *(len(part) for part in plain if part in fragment)])
            if len(fragment) >= known + _BEYOND_CHANCE or (fragment == self._body and len(fragment) > known):
                found.append(fragment)
            else:
                found += [part for part in _parts(fragment, known + 1) if _is_whole_words(part, data)][:1]
        return found


def _parts(fragment: bytes, shortest: int) -> list[bytes]:
    """Longest first."""
    lengths = range(len(fragment), shortest - 1, -1)
    return [fragment[at : at + length] for length in lengths for at in range(len(fragment) - length + 1)]


def _is_whole_words(fragment: bytes, data: bytes) -> bool:
    """Only spaces and punctuation part words, or UTF-16's zeros: binary noise is full of single letters."""
    characters = [bytes([character]) for character in fragment]
    spread = _BETWEEN_WORDS.join(map(re.escape, characters))
    return b"\0".join(characters) in data or bool(re.search(rb"(?<![A-Za-z0-9])%s(?![A-Za-z0-9])" % spread, data))
