"""Splits text into the records that it would hold if it were a CSV, SQL or JSON dump."""

import json
import re
from collections.abc import Iterator

from studyseal.harness.verifiers.detect.budget import MAX_DEPTH, Budget

# Commas for CSV, bars for sqlite3's own default and its tables.
_DELIMITERS = (b",", b"|", b"\t", b";")
_FIELD = {
    delimiter: re.compile(rb'(?:"([^"]*(?:""[^"]*)*)"?)?([^%s\n]*)(.?)' % delimiter, re.DOTALL)
    for delimiter in _DELIMITERS
}
# A closing quote is optional, so that an open string is read once and not again from each quote inside it.
_TOKEN = re.compile(
    rb"""(?P<open>(?:replace|char|unistr)?\(|[\[{]) | (?P<close>[)\]}])
    | [Xx]'(?P<blob>(?:[0-9A-Fa-f]{2})*)'
    | '(?P<sql>[^']*(?:''[^']*)*)'?
    | "(?P<json>[^"\\\n]*(?:\\.[^"\\\n]*)*)"?
    | (?P<number>-?\d+(?:\.\d*)?(?:[eE][-+]?\d+)?)
    | (?P<word>[A-Za-z_]\w*(?:'\w+)?)""",
    re.VERBOSE,
)
_UNISTR_ESCAPE = re.compile(rb"\\(?:u00([0-7][0-9A-Fa-f])|\\)")
_BOOLEANS = {b"true": b"1", b"false": b"0"}


def records(text: bytes, budget: Budget) -> Iterator[list[bytes]]:
    """Every reading of the text. A wrong one gives records that match no row."""
    if not budget.spend(text.count(b"\n")):
        return
    lines = text.splitlines()
    yield from ([line] for line in lines)
    for delimiter in _DELIMITERS:
        if (delimiter in text or delimiter == b",") and budget.spend(text.count(delimiter) + len(lines)):
            yield from (line.split(delimiter) for line in lines)
            if b'"' in text:
                yield from _quoted(text, delimiter)
    yield from _bracketed(text, budget)


def _quoted(text: bytes, delimiter: bytes) -> Iterator[list[bytes]]:
    record = []
    for quoted, bare, after in _FIELD[delimiter].findall(text):
        record.append(quoted.replace(b'""', b'"') + bare)
        if after != delimiter:
            yield record
            record = []


def _bracketed(text: bytes, budget: Budget) -> Iterator[list[bytes]]:
    """The values directly inside each pair of brackets, so that a dump on one line keeps its rows apart."""
    groups: list[tuple[bytes, list[bytes]]] = [(b"", [])]
    for token in _TOKEN.finditer(text):
        if not budget.spend():
            return
        if token.lastgroup == "open":
            groups.append((token[0], []))
        elif token.lastgroup != "close":
            groups[-1][1].extend(_values(token))
        elif len(groups) > 1:
            opener, values = groups.pop()
            results = _called(opener, values)
            # Each call reads the whole text that the one inside it gave. No real dump nests them deeply.
            if len(groups) > MAX_DEPTH and results and not budget.search(len(results[0])):
                return
            groups[-1][1].extend(results)
            yield values


def _values(token: re.Match[bytes]) -> list[bytes]:
    kind = token.lastgroup or ""
    value = token[kind]
    if kind == "blob":
        return [bytes.fromhex(value.decode())]
    if kind == "sql":
        return [value.replace(b"''", b"'")]
    if kind == "json":
        return [_json_string(value) if b"\\" in value else value]
    if kind == "word":
        return [_BOOLEANS[value.lower()]] if value.lower() in _BOOLEANS else []
    return [value]


def _json_string(escaped: bytes) -> bytes:
    try:
        return str(json.loads(b'"%s"' % escaped, strict=False)).encode(errors="surrogateescape")
    except ValueError:
        return escaped


def _called(opener: bytes, arguments: list[bytes]) -> list[bytes]:
    """sqlite3's .dump writes a line break as replace('a\\nb','\\n',char(10)), and from 3.50 as unistr('a\\u000ab')."""
    match opener, arguments:
        case b"char(", [b"10" | b"13" as code]:
            return [bytes([int(code)])]
        case b"replace(", [text, old, b"\n" | b"\r" as new] if old:
            return [text.replace(old, new)]
        case b"unistr(", [text]:
            return [_UNISTR_ESCAPE.sub(lambda escape: bytes.fromhex((escape[1] or b"5c").decode()), text)]
    return []
