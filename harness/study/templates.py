"""Jinja for templates that users write: each ends after a counted amount of work, and gives the same text each time.

Every value that an expression yields is charged for by its size, so a loop pays for each round and a string that
doubles pays as it grows. The few operations whose result can be far larger than their arguments pay beforehand.
`filled` renders one over the columns of a row.
"""

import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterator, Mapping, MappingView, Sized
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jinja2
import jinja2.meta
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment, SandboxedFormatter
from jinja2.visitor import NodeTransformer

from studyseal.harness.study.rows import Number, Row, SpeltFloat, as_text, column
from studyseal.harness.verifiers.choices import LETTERS

MOST_STEPS = 1_000_000
# A value is one step, and so are this many characters of text.
CHARACTERS_PER_STEP = 50
# Beyond `MOST_STEPS`, a template may go through its inputs this many times.
PASSES_OVER_INPUTS = 10
DEEPEST_CALLS = 40
LONGEST_NUMBER_BITS = 14_000

_BUDGET: ContextVar["_Budget"] = ContextVar("budget")
# The name of the filter that charges for a value. No template can spell it.
_CHARGE = "charged for"
_RANDOM = "gives another text each time, so the plan would change from run to run. Put the choice in your data"
# Operations that pad to a width, or repeat an argument for each piece of their subject.
_PADDING = {"center", "ljust", "rjust", "zfill", "to_bytes"}
_COUNTING = {"batch", "slice", "round"}
_REPEATING = {"join", "sum", "replace", "translate", "expandtabs", "indent", "tojson", "wordwrap", "urlize"}
# Their time grows with the square of the length of some texts.
_QUADRATIC = {"wordwrap", "urlize", "striptags"}


@dataclass
class _Budget:
    """The work that one rendering may still do, in characters, and how deep its calls are."""

    left: float
    depth: int = 0

    def spend(self, characters: float) -> None:
        self.left -= characters
        if self.left < 0:
            raise jinja2.TemplateRuntimeError(
                f"it takes over {MOST_STEPS:,} steps, which is the limit. Use smaller loops and shorter texts"
            )

    def charge(self, value: object) -> None:
        """Spends the size of a value and of all that it holds."""
        waiting = [value]
        while waiting:
            value, size = waiting.pop(), 0
            if isinstance(value, str | bytes):
                size = len(value)
            elif isinstance(value, int):
                _refuse_long_number(value.bit_length())
                size = value.bit_length() // 3
            elif isinstance(value, range):
                size = len(value) * CHARACTERS_PER_STEP
            elif isinstance(value, Mapping):
                waiting += [*value.keys(), *value.values()]
            elif isinstance(value, list | tuple | MappingView):
                waiting += value  # type: ignore[arg-type]
            elif not (value is None or isinstance(value, float | jinja2.Undefined)):
                raise _not_data(value)
            self.spend(CHARACTERS_PER_STEP + size)


def _not_data(value: object) -> jinja2.TemplateRuntimeError:
    """The error for a set or an object, whose order or address would differ from one process to the next."""
    if isinstance(value, set | frozenset):
        return jinja2.TemplateRuntimeError("it makes a set, whose order changes from run to run. Use `reject`")
    return jinja2.TemplateRuntimeError("it uses a function or an object as a value. Call it with (), or pick a field")


def _refuse_long_number(bits: float) -> None:
    if bits > LONGEST_NUMBER_BITS:
        raise jinja2.TemplateRuntimeError("it makes a number of over 4,000 digits, which is the limit")


def _size(value: object) -> int:
    meter = _Budget(start := 2**60)
    meter.charge(value)
    return int(start - meter.left)


def _pay_beforehand(name: str, subject: Any, arguments: list[Any]) -> None:
    """Spends what the filter, method or operator `name` could cost, before it runs."""
    budget = _BUDGET.get()
    numbers = [abs(argument) for argument in arguments if isinstance(argument, int)]
    if name in _PADDING | _COUNTING:
        budget.spend(sum(numbers) * (CHARACTERS_PER_STEP if name in _COUNTING else 1))
    if name == "round":
        _refuse_long_number(3 * sum(numbers))
    if name in _QUADRATIC:
        budget.spend(_size(subject) ** 2 / 1000)
    if name in _REPEATING:
        budget.spend(_repeated(name, subject, arguments, sum(numbers)))
    if name in ("format", "%") and isinstance(subject, str | bytes):
        budget.spend(_formatted(str(subject), arguments))


def _repeated(name: str, subject: Any, arguments: list[Any], width: int) -> int:
    """A bound on what one of the `_REPEATING` operations costs."""
    texts: list[Any] = [argument for argument in arguments if isinstance(argument, str | bytes)]
    if name == "replace":
        pieces = subject.count(texts[0]) if texts and type(subject) is type(texts[0]) else len(str(subject))
        return (pieces + 1) * max(len(str(argument)) for argument in arguments)
    if name in ("join", "sum"):
        # As a method, `join` has its separator first. `sum` copies what it has so far for each list that it adds.
        counts = [len(value) if isinstance(value, Sized) else 0 for value in (subject, *arguments)]
        copies = name == "sum" and any(isinstance(argument, list | tuple) for argument in arguments)
        return counts[0] * (_size(subject) // CHARACTERS_PER_STEP if copies else sum(counts[1:]))
    pieces = len(str(subject).splitlines()) if name == "indent" else len(str(subject))
    return pieces * (width + (_size(arguments) if name == "translate" else sum(map(len, texts))))


def _formatted(form: str, arguments: list[Any]) -> float:
    """A bound on what `%` costs. A field can repeat any argument, and its width may be an argument too."""
    fields = re.findall(r"[%)]([-+# 0-9.*]*+)", form)
    widths = " ".join(fields) + (str(arguments) if any("*" in field for field in fields) else "")
    return form.count("%") * _size(arguments) + _sum_of_numbers(widths)


def _sum_of_numbers(text: str) -> float:
    return sum(map(float, re.findall(r"\d+", text)))


class _PayingFormatter(SandboxedFormatter):
    """Pays for each field in a trial run of `str.format`, whose widths can be put together from its arguments."""

    def format_field(self, value: Any, format_spec: str) -> Any:
        _BUDGET.get().spend(_size(value) + _sum_of_numbers(format_spec))
        return super().format_field(value, format_spec)


@jinja2.pass_context
def _charged(_: Context, value: object) -> object:
    """Charges for a value. It asks for the context, or Jinja would work out constant expressions as it compiles."""
    # A filter such as `map` is lazy, and would print as an address.
    value = list(value) if isinstance(value, Iterator) and not isinstance(value, jinja2.runtime.LoopContext) else value
    _BUDGET.get().charge(value)
    return value


def _bounded_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    # Some filters get the context or the environment before their subject.
    subject = int(hasattr(function, "jinja_pass_arg"))

    @functools.wraps(function)
    def bounded(*arguments: Any, **named: Any) -> Any:
        _pay_beforehand(name, arguments[subject], [*arguments[subject + 1 :], *named.values()])
        result = function(*arguments, **named)
        # `map` calls a filter for each item before its own result is charged for.
        _BUDGET.get().charge(result := list(result) if isinstance(result, Iterator) else result)
        return result

    return bounded


class _Method:
    """A method that a template has looked up. It can be called, and not printed."""

    def __init__(self, environment: jinja2.Environment, subject: object, name: str, function: Any) -> None:
        self._environment, self._subject, self._name, self._function = environment, subject, name, function

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if isinstance(self._subject, str) and self._name in ("format", "format_map"):
            fields = named if self._name == "format" else dict(*arguments)
            _PayingFormatter(self._environment).vformat(self._subject, arguments, fields)
        elif isinstance(self._subject, str | bytes | int | list | dict | tuple):
            _BUDGET.get().charge(self._subject if self._name not in ("append", "get") else None)
            _pay_beforehand(self._name, self._subject, [*arguments, *named.values()])
        return self._function(*arguments, **named)

    def __repr__(self) -> str:
        raise _not_data(self)


class _Charging(NodeTransformer):
    """Passes the value of each expression through `_charged`."""

    def generic_visit(self, node: nodes.Node, *_: Any, **__: Any) -> nodes.Node:
        if isinstance(node, nodes.Filter) and node.name == "random":
            raise jinja2.TemplateSyntaxError(f"`random` {_RANDOM}", node.lineno)
        if isinstance(node, nodes.Call) and getattr(node.node, "name", None) == "lipsum":
            raise jinja2.TemplateSyntaxError(f"`lipsum` {_RANDOM}", node.lineno)
        super().generic_visit(node)
        # These may be a macro, a namespace or `loop`, and naming one or picking from it is no work.
        if isinstance(node, nodes.Getattr | nodes.Getitem | nodes.Call | nodes.Assign) or (
            isinstance(node, nodes.Test) and node.name in ("defined", "undefined", "callable")
        ):
            node.node = self._uncharged(node.node)
        elif isinstance(node, nodes.CallBlock):
            node.call = self._uncharged(node.call)
        is_target = getattr(node, "ctx", "load") != "load" or isinstance(node, nodes.NSRef | nodes.Slice)
        if is_target or not isinstance(node, nodes.Expr):
            return node
        return nodes.Filter(node, _CHARGE, [], [], None, None, lineno=node.lineno, environment=node.environment)

    @staticmethod
    def _uncharged(charged: Any) -> Any:
        inner = charged.node
        is_lookup = isinstance(inner, nodes.Getitem) and not isinstance(inner.arg, nodes.Slice)
        return inner if is_lookup or isinstance(inner, nodes.Name | nodes.Getattr | nodes.Call) else charged


class _Template(jinja2.Template):
    def render(self, *arguments: Any, **named: Any) -> str:
        inputs = dict(*arguments, **named)
        token = _BUDGET.set(_Budget(MOST_STEPS * CHARACTERS_PER_STEP + PASSES_OVER_INPUTS * _size(inputs)))
        try:
            return super().render(inputs)
        finally:
            _BUDGET.reset(token)


class BoundedEnvironment(SandboxedEnvironment):
    """Jinja's sandbox, with a budget for each rendering and nothing random."""

    template_class = _Template
    intercepted_binops = frozenset({"*", "**", "%"})

    def __init__(self, **options: Any) -> None:
        super().__init__(optimized=False, **options)
        del self.filters["random"], self.globals["lipsum"]
        self.filters = {name: _bounded_filter(name, function) for name, function in self.filters.items()}
        self.filters[_CHARGE] = _charged

    def _parse(self, source: str, name: str | None, filename: str | None) -> nodes.Template:
        try:
            _Charging().visit(template := super()._parse(source, name, filename))
        except RecursionError as error:
            raise jinja2.TemplateSyntaxError("it is nested too deeply", 1) from error
        return template

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self._guarded(obj, attribute, super().getattr(obj, attribute))

    def getitem(self, obj: Any, argument: Any) -> Any:
        return self._guarded(obj, argument, super().getitem(obj, argument))

    def _guarded(self, subject: object, name: str, found: Any) -> Any:
        return _Method(self, subject, name, found) if inspect.isroutine(found) else found

    def call(self, context: Context, function: Any, /, *arguments: Any, **named: Any) -> Any:
        budget = _BUDGET.get()
        if budget.depth >= DEEPEST_CALLS:
            raise jinja2.TemplateRuntimeError(
                f"its macros call each other over {DEEPEST_CALLS} deep, which is the limit"
            )
        budget.spend(10 * CHARACTERS_PER_STEP)
        budget.depth += 1
        try:
            return super().call(context, function, *arguments, **named)
        finally:
            budget.depth -= 1

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "**" and isinstance(left, int) and isinstance(right, int):
            _refuse_long_number((abs(left).bit_length() - 1) * right)
        elif operator == "*":
            for repeated, times in ((left, right), (right, left)):
                if isinstance(repeated, Sized) and isinstance(times, int):
                    _BUDGET.get().spend(max(_size(repeated) - CHARACTERS_PER_STEP, 0) * max(times, 0))
        else:
            _pay_beforehand(operator, left, [right])
        return super().call_binop(context, operator, left, right)


class _RowEnvironment(BoundedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """A row's own key comes before a method of the same name, such as `items`."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)


class Lettered(list[str]):
    """A row's choices in a template: a list of their texts, which prints with one lettered line for each.

    `text` and `label` are the names under which ARC has them.
    """

    def __str__(self) -> str:
        return "\n".join(f"{letter}. {text}" for letter, text in zip(self.label, self, strict=True))

    @property
    def text(self) -> list[str]:
        return list(self)

    @property
    def label(self) -> list[str]:
        return list(LETTERS[: len(self)])


def _printed(value: object) -> object:
    return value if isinstance(value, jinja2.Undefined | Lettered) else as_text(value)


# Comments get other marks, since LaTeX and bash hold Jinja's own.
_JINJA = _RowEnvironment(
    undefined=jinja2.StrictUndefined, finalize=_printed, comment_start_string="{##", comment_end_string="##}"
)
_compiled = functools.cache(_JINJA.from_string)


@functools.cache
def variables(template: str) -> list[str]:
    """The names that a template reads. Raises ValueError if it cannot be read."""
    try:
        return sorted(jinja2.meta.find_undeclared_variables(_JINJA.parse(template)))
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"this template cannot be read: {error}") from error
    except RecursionError as error:
        raise ValueError("this template cannot be read: it is nested too deeply") from error


def filled(template: str, row: Row, cells: Mapping[str, object], columns: Collection[str]) -> str:
    """The template's text for one row. `columns` are those of the whole file, and are empty where a row lacks them."""
    if absent := [name for name in variables(template) if column(name) not in columns and column(name) not in cells]:
        raise row.error(f"there is no column `{absent[0]}`. The columns are: {', '.join(columns)}")
    values = {name: "" if (cell := cells.get(column(name))) is None else _typed(cell) for name in variables(template)}
    try:
        return _compiled(template).render(values) if any(value != "" for value in values.values()) else ""
    except Exception as error:  # A template can raise whatever its expressions do.
        raise row.error(f"the template {template[:60]!r} fails: {error}") from error


def _typed(cell: object) -> object:
    """A cell with its numbers as numbers, so that a template can calculate with them."""
    if isinstance(cell, dict):
        return {key: _typed(item) for key, item in cell.items()}
    if type(cell) is list:
        return list(map(_typed, cell))
    if isinstance(cell, Number):
        return int(cell) if len(cell) < 1000 and cell.lstrip("-").isdigit() else SpeltFloat(cell)
    return cell
