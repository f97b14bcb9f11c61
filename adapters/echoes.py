"""Takes withheld values out of a reply that repeats them.

A reply is judged as it is stored, so taking out too much could change a verdict. Only text that a model would not write
by chance is looked for: never a plain word, a short number, or anything under six characters.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote

# This marks what was taken out of an exchange. It has no digit, so it is never read as a numeric answer.
WITHHELD = "<withheld>"
SHORTEST = 6
# A value of more pieces is code or prose, such as a script after `-c`. Only what looks like a key in it is looked for.
MOST_PIECES = 6
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+~@.-]{12,}")
_ORDINARY = re.compile(r"[A-Za-z][a-z]{0,10}|[A-Z]{1,11}|-?\d{0,7}(\.\d+)?|--[a-z-]+")
_SEPARATORS = re.compile(r"""[\s=:,;/\\?&"'`<>(){}\[\]]+""")
# Parts of a longer value that a program may well print alone: a URL's password, a host, and a home folder.
_PARTS = re.compile(r"://(?:[^/:@\s]*:([^/\s]+)@)?([\w.-]+)|(/(?:home|Users)/[^/\s]+)")


def echoes_of(values: Iterable[object]) -> tuple[str, ...]:
    """The texts to look for, longest first, so that a whole value goes before any part of it."""
    texts = {text for value in values for text in _texts(value)}
    distinctive = (text for text in texts if len(text) >= SHORTEST and not _ORDINARY.fullmatch(text))
    return tuple(sorted(distinctive, key=lambda text: (-len(text), text)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (key for key in value if not re.fullmatch(r"[A-Za-z_-]*", key))
        yield from _texts(list(value.values()))
    elif isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
    elif isinstance(value, str):
        yield from _texts_in(value.strip())
    else:
        yield json.dumps(value)


def _texts_in(text: str) -> Iterator[str]:
    """`Authorization: Bearer abc123` is repeated whole or as `abc123`. `Authorization` alone is any agent's word."""
    flag, equals, value = text.partition("=")
    if equals and re.fullmatch(r"[\w.-]+", flag):
        yield text
        text = value
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(text), dict | list):
            yield from _texts(parsed)
            return
    yield text
    if len(pieces := _SEPARATORS.split(text)) <= MOST_PIECES:
        yield from (pieces[-1], *(piece for piece in pieces if len(piece) >= 20 or re.search(r"[\d@]", piece)))
    else:
        yield from filter(_TOKEN.fullmatch, pieces)
    yield from (part for parts in _PARTS.findall(text) for part in parts)


def spellings(text: str) -> list[str]:
    """As it is, and as JSON, JSON within JSON and URLs write it. Go escapes <, > and & too, and PHP the slash."""
    plain, escaped = (json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (False, True))
    as_go = re.sub("[<>&]", lambda match: f"\\u{ord(match[0]):04x}", plain)
    twice = (json.dumps(form, ensure_ascii=False)[1:-1] for form in (plain, escaped))
    forms = (*twice, escaped.replace("/", r"\/"), as_go, escaped, plain, text, quote(text, "", errors="replace"))
    return list(dict.fromkeys(forms))


class Echoes:
    def __init__(self, texts: Iterable[str]) -> None:
        self._forms = [form.encode(errors="replace") for text in texts for form in spellings(text)]

    def removed_from(self, body: bytes) -> bytes:
        """A body that was JSON still is, with the same keys."""
        for form in (form for form in self._forms if form in body):
            pattern = re.escape(form)
            if re.fullmatch(rb"-?[\d.]+", form) and form.count(b".") < 2:
                pattern = rb"(?<![\d.])%b(?!\.?\d)" % pattern
                body = re.sub(rb'(":\s*)' + pattern, rb"\1null", body)
            elif re.fullmatch(rb"[a-z_]+", form):
                pattern += rb'(?![a-z_]*"\s*:)'
            body = re.sub(pattern, WITHHELD.encode(), body)
        return body
