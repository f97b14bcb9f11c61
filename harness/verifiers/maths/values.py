"""Whether two expressions, as `expressions.py` reads them, have the same value.

Both are worked out at a few fixed points: exactly where they are rational, and otherwise to hundreds of digits.
The size of each step is checked before it is taken, so no clock is needed. Expressions that differ there are different.
Those that agree are equal if they are rational numbers, or if Math-Verify confirms it. Its own rounding, which takes
0.0000004 for 0.0000001, therefore never decides a verdict.
"""

import functools
import logging
import math
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import math_verify
import mpmath
import sympy

from studyseal.harness.verifiers.maths.expressions import CONSTANTS, Expression
from studyseal.harness.verifiers.maths.notation import NotComparable, Oversized

EXACT_DIGITS = 10_000
# An irrational value, and any number that goes into one, lies between 10^-50 and 10^50.
IRRATIONAL_DIGITS = 50
# Limits on what Math-Verify is asked to simplify.
MOST_TERMS = 100
HIGHEST_DEGREE = 24
MOST_FUNCTIONS = 8
DEEPEST_NESTING = 5

_MP = mpmath.MPContext()
_MP.dps = 450
# Far above the rounding errors of values within the limits, and far below the smallest such value.
_NOISE = _MP.mpf(10) ** -200
_CONSTANT_VALUES = {"e": +_MP.e, "i": _MP.mpc(0, 1), r"\pi": +_MP.pi}
_FUNCTIONS = {"sin", "cos", "tan", "cot", "sec", "csc", "asin", "acos", "atan", "acot", "asec", "acsc", "log"}
_GROWING_FUNCTIONS = {"sinh", "cosh", "tanh", "exp"}
# It warns, on the user's terminal, that its timeouts are off.
logging.getLogger("math_verify.grader").setLevel(logging.ERROR)

# A Fraction, or one of mpmath's real or complex numbers.
Value = Any


def equal(ours: Expression, theirs: Expression) -> bool:
    variables = sorted(ours.variables | theirs.variables)
    pairs = [(value_at(ours, point), value_at(theirs, point)) for point in _points(variables)]
    agreed = [_added(one, -other) == 0 for one, other in pairs]
    if not any(agreed):
        return False
    if not all(agreed):
        # Such as |x| and x, which are equal if the problem says that x is positive.
        raise NotComparable
    if not variables and all(isinstance(value, Fraction) for value in pairs[0]):
        return True
    return _confirmed(ours, theirs)


def is_multiple(ours: Expression, theirs: Expression, *, positive: bool) -> bool:
    """Whether one is the other times a constant, as the two sides of equivalent equations are."""
    points = _points(sorted(ours.variables | theirs.variables))
    one, other = value_at(ours, points[0]), value_at(theirs, points[0])
    if not (one and other and isinstance(one, Fraction) and isinstance(other, Fraction)):
        raise NotComparable
    factor = sympy.Symbol("factor")
    scaled = Expression(sympy.Mul(factor, theirs.tree, evaluate=False), theirs.leaves | {factor: one / other})
    if any(_added(value_at(ours, point), -value_at(scaled, point)) != 0 for point in points):
        return False
    return (one / other > 0 or not positive) and _confirmed(ours, scaled)


def is_linear(expression: Expression) -> bool:
    return _expanded_size(expression.tree, expression)[1] <= 1 and not expression.tree.atoms(sympy.Function)


def real_value(expression: Expression) -> Value:
    """The value of an expression without variables, in a form that can be ordered."""
    if expression.variables or (value := value_at(expression, {})).imag:
        raise NotComparable
    return _MP.nint(_inexact(value).real / _NOISE)


def _points(variables: list[str]) -> list[dict[str, Fraction]]:
    """The values at which variables are tried: whole, fractional and negative, with no simple relation between them."""
    if not variables:
        return [{}]
    return [
        {name: Fraction(7 + 3 * n + n % 2) for n, name in enumerate(variables)},
        {name: Fraction(137 + 59 * n * n, 101 + 6 * n) for n, name in enumerate(variables)},
        {name: Fraction(-71 - 43 * n, 97 + 10 * n * n) for n, name in enumerate(variables)},
    ]


def value_at(expression: Expression, point: Mapping[str, Fraction]) -> Value:
    def value(node: sympy.Expr) -> Value:
        if node.is_Symbol:
            leaf = expression.leaves[node]
            return leaf if isinstance(leaf, Fraction) else _CONSTANT_VALUES.get(leaf) or point[leaf]
        if node.is_Rational:
            return Fraction(node.p, node.q)
        return _CONSTANT_VALUES["e"] if node is sympy.E else _applied(type(node).__name__, list(map(value, node.args)))

    try:
        return value(expression.tree)
    except (ArithmeticError, ValueError, TypeError) as error:
        raise NotComparable from error


def _applied(operation: str, values: list[Value]) -> Value:
    if operation in ("Add", "Mul"):
        return functools.reduce(_added if operation == "Add" else _multiplied, values)
    if operation == "Pow":
        return _power(*values)
    if operation in ("factorial", "binomial"):
        return _combinatorial(operation, values)
    if operation == "Abs":
        return abs(values[0])
    if operation in ("floor", "ceiling"):
        sign = 1 if operation == "floor" else -1
        exact = isinstance(values[0], Fraction)
        return sign * Fraction(math.floor(sign * values[0]) if exact else int(_MP.floor(sign * values[0] + _NOISE)))
    if operation not in _FUNCTIONS | _GROWING_FUNCTIONS:
        raise NotComparable
    arguments = list(map(_inexact, values))
    if abs(arguments[0] if operation in _GROWING_FUNCTIONS else arguments[0].imag) > 2 * IRRATIONAL_DIGITS:
        raise Oversized
    return _denoised(getattr(_MP, operation)(*arguments))


def _digits(value: Fraction) -> float:
    return math.log10(max(abs(value.numerator), value.denominator))


def _inexact(value: Value) -> Value:
    if not isinstance(value, Fraction):
        return value
    if _digits(value) > IRRATIONAL_DIGITS:
        raise Oversized
    return _MP.mpf(value.numerator) / value.denominator


def _denoised(value: Value) -> Value:
    """The value without rounding errors that stand where a zero should."""
    if not _MP.isfinite(value):
        raise NotComparable
    real, imaginary = (part if abs(part) > _NOISE else _MP.zero for part in (value.real, value.imag))
    if any(part and abs(_MP.mag(part)) > IRRATIONAL_DIGITS * math.log2(10) for part in (real, imaginary)):
        raise Oversized
    return _MP.mpc(real, imaginary) if imaginary else real


def _added(one: Value, other: Value) -> Value:
    if not (isinstance(one, Fraction) and isinstance(other, Fraction)):
        return _denoised(_inexact(one) + _inexact(other))
    if math.log10(one.denominator) + math.log10(other.denominator) > 2 * EXACT_DIGITS:
        raise Oversized
    return one + other


def _multiplied(one: Value, other: Value) -> Value:
    if not (isinstance(one, Fraction) and isinstance(other, Fraction)):
        return _denoised(_inexact(one) * _inexact(other))
    if _digits(one) + _digits(other) > 2 * EXACT_DIGITS:
        raise Oversized
    return one * other


def _power(base: Value, exponent: Value) -> Value:
    if base == 0 and (exponent.imag or exponent.real <= 0):
        raise NotComparable
    if isinstance(exponent, Fraction) and max(abs(exponent.numerator), exponent.denominator) > 10**9:
        raise Oversized
    if isinstance(base, Fraction) and isinstance(exponent, Fraction) and exponent.denominator == 1:
        if _digits(base) * abs(exponent) > EXACT_DIGITS:
            raise Oversized
        return base**exponent.numerator
    if base == 0:
        return base
    if _is_odd_root_of_negative(base, exponent):
        return _power(-base, exponent) * (-1) ** (exponent.numerator % 2)
    logarithm = _inexact(exponent) * _MP.log(_inexact(base))
    if abs(logarithm.real) > IRRATIONAL_DIGITS * math.log(10):
        raise Oversized
    return _denoised(_MP.exp(logarithm))


def _is_odd_root_of_negative(base: Value, exponent: Value) -> bool:
    """In school maths the cube root of -8 is -2, and not a complex number."""
    return isinstance(exponent, Fraction) and exponent.denominator % 2 == 1 and not base.imag and base.real < 0


def _combinatorial(operation: str, values: list[Value]) -> Value:
    if not all(isinstance(value, Fraction) and value.denominator == 1 and value >= 0 for value in values):
        arguments = list(map(_inexact, values))
        if any(abs(argument) > IRRATIONAL_DIGITS for argument in arguments):
            raise Oversized
        return _denoised(getattr(_MP, operation)(*arguments))
    factors = values[0] if operation == "factorial" else max(min(values[1], values[0] - values[1]), 0)
    if factors > EXACT_DIGITS or factors * _digits(values[0]) > EXACT_DIGITS:
        raise Oversized
    return Fraction(math.factorial(int(values[0])) if operation == "factorial" else math.comb(*map(int, values)))


def _confirmed(ours: Expression, theirs: Expression) -> bool:
    """True if Math-Verify finds them equal. Raises where it does not, or where asking it could take too long."""
    if any(_nesting(expression.tree, expression) > DEEPEST_NESTING for expression in (ours, theirs)):
        raise Oversized
    try:
        one, other = _symbolic(ours.tree, ours), _symbolic(theirs.tree, theirs)
        if one != other:
            for expression in (ours, theirs):
                terms, degree, functions = _expanded_size(expression.tree, expression)
                if terms > MOST_TERMS or degree > HIGHEST_DEGREE or functions > MOST_FUNCTIONS:
                    raise Oversized
        # A bare symbol would be compared by its name alone, and a bare number without evaluating the other side.
        offset = sympy.Symbol("offset")
        confirmed = math_verify.verify(one + offset + 1, other + offset + 1, timeout_seconds=None)
    except (ArithmeticError, ValueError, TypeError) as error:
        raise NotComparable from error
    if not confirmed:
        raise NotComparable
    return True


def _nesting(node: sympy.Expr, expression: Expression) -> int:
    """The depth of its functions, which count 2, and roots, which count 1. Refuses what sympy is slow to build."""
    inner = max((_nesting(part, expression) for part in node.args), default=0)
    exponent = _constant(node.exp, expression) if node.is_Pow else None
    if isinstance(exponent, Fraction):
        # sympy takes a root of a number by raising its factors to the exponent's numerator.
        if exponent.denominator > 1 and _digits(exponent) > 2:
            raise Oversized
        return inner + (exponent.denominator > 1)
    if not (node.is_Pow or node.is_Function) or isinstance(value := _constant(node, expression), Fraction):
        return inner
    # It splits a complex number such as arcsin(7) into its two parts, again and again.
    is_complex = any(part is not None and part.imag for part in (value, *(_constant(a, expression) for a in node.args)))
    is_power_of_e = node.is_Pow and expression.leaves.get(node.base) == "e"
    if is_complex and not (is_power_of_e or isinstance(node, sympy.Abs | sympy.exp)):
        raise NotComparable
    return inner + 2


def _constant(node: sympy.Expr, expression: Expression) -> Value | None:
    part = Expression(node, {symbol: expression.leaves[symbol] for symbol in node.free_symbols})
    return None if part.variables else value_at(part, {})


def _symbolic(node: sympy.Expr, expression: Expression) -> sympy.Expr:
    if node.is_Symbol:
        leaf = expression.leaves[node]
        if isinstance(leaf, Fraction):
            return sympy.Rational(leaf.numerator, leaf.denominator)
        return CONSTANTS.get(leaf) or sympy.Symbol(leaf, real=True)
    parts = [_symbolic(part, expression) for part in node.args]
    if node.is_Pow and parts[0].is_Rational and parts[0] < 0 and parts[1].is_Rational and parts[1].q % 2:
        return (-parts[0]) ** parts[1] * (-1) ** (parts[1].p % 2)
    return node.func(*parts) if parts else node


def _expanded_size(node: sympy.Expr, expression: Expression) -> tuple[int, int, int]:
    """Bounds on an expression once it is multiplied out: its terms, its degree, and its roots and functions."""
    if not node.args:
        return 1, int(expression.leaves.get(node) in expression.variables), 0
    terms, degrees, functions = zip(*(_expanded_size(part, expression) for part in node.args), strict=True)
    if isinstance(_constant(node, expression), Fraction):
        return 1, 0, 0
    if node.is_Add:
        return sum(terms), max(degrees), sum(functions)
    if node.is_Mul:
        return math.prod(terms), sum(degrees), sum(functions)
    if node.is_Pow and isinstance(exponent := _constant(node.exp, expression), Fraction):
        times = min(math.ceil(abs(exponent)), MOST_TERMS)
        is_root = exponent.denominator > 1
        degree = degrees[0] * times + (degrees[0] > 0 and (is_root or exponent < 0))
        return math.comb(terms[0] + times - 1, times), degree, functions[0] * max(times // 2, 1) + is_root
    # sin(nx), 2^(x+n) and (x+n)! can each be rewritten with n terms or factors.
    numbers = [
        abs(leaf) for symbol in node.args[-1].free_symbols if isinstance(leaf := expression.leaves[symbol], Fraction)
    ]
    spread = math.ceil(math.prod(max(float(number), 1.0) for number in numbers)) if any(degrees) else 0
    return 2 * math.prod(terms), sum(degrees) + spread + any(degrees), 2 * sum(functions) + 1
