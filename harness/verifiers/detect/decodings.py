"""What some text would say if it were base64, hex, a dump or escaped. A wrong guess gives harmless noise."""

import binascii
import re
import string
from collections.abc import Iterator

from studyseal.harness.verifiers.detect.budget import Budget

_SPACE = b" \t\r\n"
_URL_SAFE = bytes.maketrans(b"-_", b"+/")
# Each table marks its alphabet with "#". A run is then a literal, found far faster than a pattern finds it.
_BASE64_DIGITS, _HEX_DIGITS = (
    bytes(ord("#" if chr(byte) in alphabet else ".") for byte in range(256))
    for alphabet in (string.ascii_letters + string.digits + "+/", string.hexdigits)
)
_PERCENT = re.compile(rb"%([0-9A-Fa-f]{2})")
_BACKSLASH = re.compile(rb"\\(?:(?:u00|x)([0-9A-Fa-f]{2})|([nrt/\\]))")
_CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t"}

# xxd ends its offset with a colon and its hex with two spaces. od and hexdump put their text in >...< or |...|.
_DUMP_LINE = re.compile(rb"\n[0-9A-Fa-f]{6,16}(?:: +(\w+(?: \w+)*)|( [^\n]*))")
_DUMP_TEXT = re.compile(rb"  [>|].{1,64}[<|]\r?$", re.MULTILINE)
# Digits in a word, their base, and the bytes that they stand for: od -x, -tx4, -tx8, its default, and -b.
_WORDS = [
    (digits, re.compile(rb" %s{%d}\b" % (rb"[0-7]" if base == 8 else rb"[0-9A-Fa-f]", digits)), base, size)
    for digits, base, size in ((4, 16, 2), (8, 16, 4), (16, 16, 8), (6, 8, 2), (3, 8, 1))
]


def decodings(data: bytes, budget: Budget) -> Iterator[tuple[str, bytes]]:
    """Each encoding's label with the decoded bytes."""
    if _PERCENT.search(data) and budget.spend(data.count(b"%")):
        yield "percent", _PERCENT.sub(_unescaped, data)
    if _BACKSLASH.search(data) and budget.spend(data.count(b"\\")):
        yield "json", _BACKSLASH.sub(_unescaped, data)
    yield from _base64(data, budget)
    if lines := _DUMP_LINE.findall(b"\n" + data):
        data = _DUMP_TEXT.sub(b"", b"\n".join(b" " + xxd if xxd else od for xxd, od in lines)) + b"\n;" + data
    yield from _hex(data, budget)
    yield from _words(data, budget)
    if lines:
        yield "od", b"\n".join(od for _, od in lines)


def _unescaped(escape: re.Match[bytes]) -> bytes:
    return binascii.a2b_hex(escape[1]) if escape[1] else _CONTROLS.get(escape[2], escape[2])


def _runs(data: bytes, alphabet: bytes, shortest: int, budget: Budget) -> list[bytes]:
    marks, runs, end = data.translate(alphabet) + b".", [], 0
    while (start := marks.find(b"#" * shortest, end)) >= 0 and budget.spend():
        end = marks.find(b".", start)
        runs.append(data[start:end])
    return runs


def _base64(data: bytes, budget: Budget) -> Iterator[tuple[str, bytes]]:
    """Words before the base64 join its run once spaces are gone, so it may start at any of four characters."""
    if runs := _runs(data.translate(_URL_SAFE, _SPACE), _BASE64_DIGITS, 16, budget):
        digits = b"AAAA".join(runs) + b"AAA"
        for start in range(4):
            yield "base64", binascii.a2b_base64(digits[start : len(digits) - (len(digits) - start) % 4])


def _hex(data: bytes, budget: Budget) -> Iterator[tuple[str, bytes]]:
    if runs := _runs(data.replace(b"0x", b"").translate(None, _SPACE + b":,-"), _HEX_DIGITS, 24, budget):
        digits = b"0000".join(runs) + b"0"
        for start in range(2):
            yield "hex", binascii.a2b_hex(digits[start : len(digits) - (len(digits) - start) % 2])


def _words(data: bytes, budget: Budget) -> Iterator[tuple[str, bytes]]:
    """od and hexdump print words as numbers, which swaps their bytes on a little-endian machine."""
    marks = data.translate(_HEX_DIGITS)
    for digits, pattern, base, size in _WORDS:
        if (b"." + b"#" * digits) * 2 in marks and (words := pattern.findall(data)) and budget.spend(len(words)):
            decoded = b"".join((int(word, base) % 256**size).to_bytes(size, "little") for word in words)
            yield "hex" if base == 16 else "octal", decoded
