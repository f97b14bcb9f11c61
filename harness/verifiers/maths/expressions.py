"""Reads one LaTeX expression, such as a fraction or a polynomial, with Math-Verify's parser.

The parser gets only the expression's shape: every number and letter is replaced by a placeholder. Given the text
itself, it would work out binomials of any size as it read them, pass digits to `sympify`, read 2(3) as 2 + 3,
x(x+1) as a function and A as a, and drop the base of 101_2.
"""

import functools
import re
from dataclasses import dataclass
from fractions import Fraction

import sympy
from latex2sympy2_extended import latex2sympy

from studyseal.harness.verifiers.maths.notation import NotComparable, Oversized

MOST_TOKENS = 200
DEEPEST = 8

_TRIGONOMETRIC = "(?:arc)?(?:sin|cos|tan|cot|sec|csc)"
_FUNCTION = rf"(?:sinh|cosh|tanh|{_TRIGONOMETRIC}|log|ln|exp)"
_GREEK = (
    "(?:var)?(?:epsilon|theta|phi)|alpha|beta|gamma|delta|zeta|eta|kappa|lambda|mu|nu|xi|rho|sigma|tau|chi|psi"
    "|omega|ell"
)
_TOKEN = re.compile(
    rf"""
      (?P<number>[0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]{{1,3}}(?![0-9]))?)
    | (?P<name>(?:[A-Za-z]|\\(?:pi|{_GREEK})(?![A-Za-z]))(?:_(?:[A-Za-z0-9]|\{{[A-Za-z0-9+-]+\}}))?)
    | \\(?:{_FUNCTION}|frac|sqrt|binom|cdot|times|div|[lr]floor|[lr]ceil)(?![A-Za-z])
    | (?<=\\log)_ | [-+*/^!|()\[\]{{}}]
    | (?P<unknown>\S)
    """,
    re.VERBOSE,
)
_REWRITES = tuple(
    (re.compile(written), plain)
    for written, plain in (
        (rf"\\text\{{({_FUNCTION}|[ei])\}}", r" \1 "),
        (rf"(?<![A-Za-z\\])({_FUNCTION}|sqrt|pi)(?![A-Za-z])", r"\\\1"),
        (r"\\sqrt ?\(([^()]*)\)", r"\\sqrt{\1}"),
        (r"\\sqrt(\[[^\]]*\])? ?([0-9](?![0-9])|[A-Za-z]|\\pi\b)", r"\\sqrt\1{\2}"),
        (r"\\(sin|cos|tan) ?\^\{-1\}", r"\\arc\1 "),
        (r"\^ ?(-[0-9.]+|\([^()]*\))", r"^{\1}"),
        (r"\{([^{}]+)\\choose([^{}]+)\}", r"\\binom{\1}{\2}"),
        (r"\\log ?_ ?([0-9]+(?= )|[0-9A-Za-z])", r"\\log_{\1}"),
        (r"\\[lr]?vert(?![A-Za-z])", "|"),
        (rf"(\\{_TRIGONOMETRIC} ?\(? ?)([0-9.]+) ?\^(?:\\circ|\{{\\circ\}})", r"\1{\\frac{\2\\pi}{180}}"),
    )
)
_MIXED_NUMBER = re.compile(r"(?<![0-9.^_A-Za-z}])([0-9]+)(?: ?\\frac\{([0-9]+)\}\{([0-9]+)\}| ([0-9]+)/([0-9]+))")
_REPEATING_DECIMAL = re.compile(r"([0-9]*\.([0-9]*))\\(?:overline|bar) ?(?:\{([0-9]+)\}|([0-9]))")
# Each of these reads as arithmetic, but often means something else.
_AMBIGUOUS = re.compile(
    r"""
      ^[0-9]+(?:-[0-9]+)+$ | [0-9]/[0-9]+/[0-9]  # a range, a score or a date
    | (?<![A-Za-z\\])[A-Za-z]+[0-9] | [A-Z](?:_\{?[0-9]+\}?)?[A-Z] | ^[0-9]+[A-F]$  # a name or a chemical formula
    | (?<![A-Za-z\\])[fghA-Z]\ ?\(  # a function's value
    | [0-9.]\ +[0-9.] | \.[0-9]*\. | /\ ?[0-9a-z]+\ ?(?:[A-Za-z(]|\\(?!cdot|times|div)) | !!  # 1 2, 1/2x, 5!!
    """,
    re.VERBOSE,
)
_UNBOUNDED = re.compile(r"\\(?:sum|prod|i+nt|oint|lim|uparrow)(?![A-Za-z])|\^ ?(?:[0-9A-Za-z]+|\{[^{}]*\}) ?\^")
CONSTANTS = {"e": sympy.E, "i": sympy.I, r"\pi": sympy.pi}


@dataclass(frozen=True)
class Expression:
    """A parsed expression. `tree` is over placeholders and is not simplified. `leaves` has what each stands for."""

    tree: sympy.Expr
    leaves: dict[sympy.Symbol, Fraction | str]

    @property
    def variables(self) -> set[str]:
        return {leaf for leaf in self.leaves.values() if isinstance(leaf, str) and leaf not in CONSTANTS}


@functools.lru_cache(1024)
def read(text: str) -> Expression:
    if _UNBOUNDED.search(text):
        raise Oversized
    for written, plain in _REWRITES:
        text = written.sub(plain, text)
    text = _MIXED_NUMBER.sub(_as_sum, _REPEATING_DECIMAL.sub(_as_fraction, text))
    runs = re.findall(r"(?<![A-Za-z\\])[A-Za-z]{2,}", text)
    if _AMBIGUOUS.search(text) or not all(map(_is_product, runs)):
        raise NotComparable
    shape, leaves = _shape(text)
    try:
        tree = latex2sympy(shape, normalization_config=None)
    except Exception as error:  # The parser raises Exception itself.
        raise NotComparable from error
    if not isinstance(tree, sympy.Expr) or tree.free_symbols != leaves.keys():
        raise NotComparable
    return Expression(tree, leaves)


def _is_product(letters: str) -> bool:
    """Letters side by side are factors if they are few, distinct and in order, as in 2xyz. Others make a word."""
    return len(set(letters)) == len(letters) <= 4 and (len(letters) == 2 or list(letters) == sorted(letters))


def _as_sum(mixed: re.Match[str]) -> str:
    whole, top, bottom = (int(part) for part in mixed.groups() if part)
    if top >= bottom:
        raise NotComparable
    return rf"({whole}+\frac{{{top}}}{{{bottom}}})"


def _as_fraction(decimal: re.Match[str]) -> str:
    period = decimal[3] or decimal[4]
    value = Fraction(f"0{decimal[1]}0") + Fraction(int(period), 10 ** len(decimal[2]) * (10 ** len(period) - 1))
    return rf"\frac{{{value.numerator}}}{{{value.denominator}}}"


def _shape(text: str) -> tuple[str, dict[sympy.Symbol, Fraction | str]]:
    """The text with a placeholder for each number and letter, and what each placeholder stands for."""
    leaves: dict[sympy.Symbol, Fraction | str] = {}
    parts: list[str] = []
    depth = bars = 0
    for token in _TOKEN.finditer(text):
        part = token[0]
        if token["unknown"]:
            raise NotComparable
        if token["number"] or token["name"]:
            name = f"v{len(leaves)}"
            leaves[sympy.Symbol(name)] = Fraction(part) if token["number"] else re.sub("[{}]", "", part)
            part = rf"\variable{{{name}}}"
        elif part == "|":
            # Brackets tell the parser which bars pair up.
            closes = bars > 0 and parts[-1][-1] in "})]!"
            part, bars = ("|)", bars - 1) if closes else ("(|", bars + 1)
        depth += sum(map(part.count, ("(", "[", "{", r"\lfloor", r"\lceil")))
        if depth > DEEPEST or len(parts) == MOST_TOKENS:
            raise Oversized
        depth -= sum(map(part.count, (")", "]", "}", r"\rfloor", r"\rceil")))
        parts.append(part)
    return " ".join(parts), leaves
