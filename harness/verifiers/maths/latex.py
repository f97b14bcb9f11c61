"""Finds boxes in LaTeX, and removes differences of typography that change no value."""

import re
import unicodedata

BOX = re.compile(r"\\(?:boxed|fbox)\s*+\{")
_BRACE = re.compile(r"\\.|[{}]")
_SIGNS = str.maketrans(
    {
        **dict.fromkeys("\N{MINUS SIGN}\N{EN DASH}\N{NON-BREAKING HYPHEN}", "-"),
        **dict.fromkeys("\N{NO-BREAK SPACE}\N{THIN SPACE}\N{NARROW NO-BREAK SPACE}\t", " "),
        "\N{MULTIPLICATION SIGN}": r"\times ",
        "\N{FRACTION SLASH}": "/",
        "·": r"\cdot ",
        "÷": r"\div ",
        "±": r"\pm ",
        "π": r"\pi ",
        "∞": r"\infty ",
        "≤": r"\le ",
        "≥": r"\ge ",
        "≠": r"\ne ",
        "\N{UNION}": r"\cup ",
        "°": r"^\circ ",
    }
)
_REWRITES = tuple(
    (re.compile(written), plain)
    for written, plain in (
        (r"(?<=[0-9])(?:\{,\}|,\\! ?)(?=[0-9])", ","),
        (r"(?<=[0-9])['\u2019](?=[0-9]{3}(?![0-9]))", ","),
        (r"\\(?:left|right|[bB]igg?[lr]?|displaystyle)(?![A-Za-z])|\\!", ""),
        (r"(\\\\)|\\[,;: ]|\\q?quad\b|~", r"\1 "),
        (r"\\([$%])", r"\1"),
        (r"\\[dtc](frac|binom)", r"\\\1"),
        (r"\\(?:text(?:bf|it|rm|normal|sf|tt)|math(?:rm|bf|it|sf)|mbox|operatorname)(?![A-Za-z])", r"\\text"),
        (r"\\(le|ge|ne)q(?:slant)?(?![A-Za-z])", r"\\\1"),
        (r"√ ?([0-9]++(?:\.[0-9]++)?|[A-Za-z])", r"\\sqrt{\1}"),
        (r"√", "sqrt"),
        (r"\\frac ?([0-9A-Za-z]|\\pi(?![A-Za-z]))", r"\\frac{\1}"),
        (r"(\\frac\{[^{}]{0,40}\}) ?([0-9A-Za-z]|\\pi(?![A-Za-z]))", r"\1{\2}"),
        (r" {2,}", " "),
    )
)
_RAISED = re.compile("[⁰¹²³⁴-⁹⁺⁻]+")
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
# 1 000 000, as SI and much of Europe write it.
_SPACED_THOUSANDS = re.compile(r"(?<![0-9.,])(?<![0-9] )[1-9][0-9]{0,2}(?: [0-9]{3})++(?![0-9/])")


def tidied(text: str) -> str:
    text = _RAISED.sub(lambda raised: "^{" + unicodedata.normalize("NFKC", raised[0]) + "}", text)
    text = _VULGAR_FRACTION.sub(lambda sign: " " + unicodedata.normalize("NFKC", sign[0]), text).translate(_SIGNS)
    for written, plain in _REWRITES:
        text = written.sub(plain, text)
    return _SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ","), text)


def boxes(text: str) -> list[tuple[int, str]]:
    """Where each innermost closed box ends, and its content."""
    openings = list(BOX.finditer(text))
    limits = [opening.start() for opening in openings[1:]] + [len(text)]
    ends = ((box.end(), _closing(text, box.end(), limit)) for box, limit in zip(openings, limits, strict=False))
    return [(end + 1, text[start:end]) for start, end in ends if end is not None]


def last_box(text: str, *, fbox: bool) -> str | None:
    """The content of the last box to be opened, if it is closed."""
    starts = [opening.end() for opening in BOX.finditer(text) if fbox or opening[0].startswith(r"\boxed")]
    end = _closing(text, starts[-1], len(text)) if starts else None
    return None if end is None else text[starts[-1] : end]


def _closing(text: str, start: int, limit: int) -> int | None:
    depth = 1
    for brace in _BRACE.finditer(text, start, limit):
        if (depth := depth + {"{": 1, "}": -1}.get(brace[0], 0)) == 0:
            return brace.start()
    return None
