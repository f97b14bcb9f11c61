"""Takes a boxed answer apart: a list into its items, and an equation or inequality into its sides."""

import functools
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from studyseal.harness.verifiers.maths.notation import NotComparable, Oversized, plain_value, split_unit

MOST_ITEMS = 24
DEEPEST = 4

_OPENING, _CLOSING = r"\\\{|\\langle|\\begin|[(\[{]", r"\\\}|\\rangle|\\end|[)\]}]"
_BRACKETED = re.compile(r"(\\\{|\\langle|[(\[])(.*)(\\\}|\\rangle|[)\]])")
_MATRIX = re.compile(r"[(\[]? ?\\begin\{(?:[pb]?matrix|array\}\{[lcr]+)\}(.*?)(?:\\\\ ?)?\\end\{\w+\} ?[)\]]?")
_CONJUNCTION = r",? ?\\text\{ ?(?:or|and) ?\}|,? (?:or|and) "
_RELATION = r"<=|>=|[=<>]|\\(?:le|ge|ne|lt|gt|in)(?![A-Za-z])"
_SIGNS = {"<=": r"\le", ">=": r"\ge", r"\lt": "<", r"\gt": ">"}
_MIRRORED = {">": "<", r"\ge": r"\le"}
_NAME = re.compile(r"(?:[A-Za-z]|\\(?!pi|infty)[a-z]+)(?:_\w|_\{\w+\})?(?:\([a-z, ]+\))?|\([a-z](?:, ?[a-z])+\)")


@dataclass(frozen=True)
class Group:
    """Several items in one answer.

    `kind` is its two brackets, or `list`, `set`, `union`, `matrix`, `row`, `plus or minus` or `decimal comma`.
    """

    kind: str
    items: tuple["Form", ...]


@dataclass(frozen=True)
class Relation:
    """An equation or inequality, such as 1 < x < 2, which has three sides and two signs."""

    sides: tuple["Form", ...]
    signs: tuple[str, ...]


Form = str | Group | Relation


def _split(text: str, separator: str) -> list[str]:
    """Its parts, with the separators between them, at those separators that are outside all brackets."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(rf"({separator})|({_OPENING})|({_CLOSING})", text):
        depth += bool(token[2]) - bool(token[3])
        if depth < 0:
            return []
        if token[1] and depth == 0:
            parts += [text[start : token.start()].strip(), token[0].strip()]
            start = token.end()
    return [*parts, text[start:].strip()]


def _listed(text: str) -> list[str]:
    """As `_split`, at the commas of a list. Where those have a space after them, 1,000 is one number."""
    spaced = _split(text, f"{_CONJUNCTION}|, |;")
    is_spaced = len(spaced) > 1 and all(len(_split(without_separators(part), ",")) == 1 for part in spaced[::2])
    return spaced if is_spaced else _split(text, f"{_CONJUNCTION}|[,;]")


def unwrapped(text: str) -> str:
    """Without the marks of maths mode, text mode or emphasis around all of it, and without a full stop."""
    wrapper = r"\$+([^$]+)\$+|\\\((.+)\\\)|\\text ?\{(.+)\}|\{(.+)\}|\*\*(.+)\*\*|(.*[^.])\."
    while (wrapped := re.fullmatch(wrapper, text)) and _split(inner := wrapped[wrapped.lastindex or 0].strip(), ","):
        if wrapped[4] and len(_split(inner, ",")) > 1:
            return rf"\{{{inner}\}}"
        text = inner
    return text


def read_form(text: str, depth: int = 0) -> Form:
    if depth > DEEPEST or len(re.findall(rf"[,;&]|\\\\|\\cup|{_RELATION}", text)) >= MOST_ITEMS:
        raise Oversized
    text = unwrapped(text)
    inner = functools.partial(read_form, depth=depth + 1)
    if plain_value(split_unit(text)[0]) is not None and not re.match("0[0-9]*,", text):
        return text
    if len(parts := _listed(text)) > 1:
        if re.fullmatch(r"-?[0-9]+,[0-9]+", text):
            return Group("decimal comma", tuple(parts[::2]))
        return _bare_list(tuple(map(inner, parts[::2])), parts[-2])
    if len(parts := _split(text, _RELATION)) > 1:
        return Relation(tuple(map(inner, parts[::2])), tuple(_SIGNS.get(sign, sign) for sign in parts[1::2]))
    if len(parts := _split(text, r"\\cup")) > 1:
        return Group("union", tuple(map(inner, parts[::2])))
    return _enclosed(text, inner)


def _bare_list(items: tuple[Form, ...], last_separator: str) -> Group:
    relations = [item for item in items if isinstance(item, Relation)]
    if "or" in last_separator and relations:
        if len({side for relation in relations for side in relation.sides if is_name(side)}) > 1:
            raise NotComparable
        if has_inequality(Group("list", items)):
            return Group("union", tuple(interval(item) if isinstance(item, Relation) else item for item in items))
    return grouped("set" if len(last_separator) > 1 or len(relations) == len(items) else "list", items)


def _enclosed(text: str, inner: Callable[[str], Form]) -> Form:
    if (matrix := _MATRIX.fullmatch(text)) and r"\begin" not in matrix[1]:
        rows = (tuple(inner(cell.strip()) for cell in row.split("&")) for row in matrix[1].split("\\\\"))
        return Group("matrix", tuple(Group("row", row) for row in rows))
    if text in (r"\emptyset", r"\varnothing", r"\{\}", "∅"):
        return Group("set", ())
    if text == r"\mathbb{R}":
        return Group("()", (r"-\infty", r"\infty"))
    if (bracketed := _BRACKETED.fullmatch(text)) and (parts := _listed(bracketed[2])):
        kind = "set" if bracketed[1] == r"\{" else bracketed[1] + bracketed[3]
        if len(parts) > 1 or kind == "set":
            return grouped(kind, tuple(map(inner, parts[::2])))
    if text.count(r"\pm") == 1:
        return Group("plus or minus", tuple(text.replace(r"\pm", sign).lstrip("+ ") for sign in "+-"))
    return text


def grouped(kind: str, items: Sequence[Form]) -> Group:
    """Among solutions, ±2 stands for two of them. As a coordinate it stays one item."""
    if kind not in ("list", "set") or not any(_is(item, "plus or minus") for item in items):
        return Group(kind, tuple(items))
    spread = (item.items if isinstance(item, Group) and _is(item, "plus or minus") else [item] for item in items)
    return Group("set", tuple(itertools.chain.from_iterable(spread)))


def _is(form: Form, *kinds: str) -> bool:
    return isinstance(form, Group) and form.kind in kinds


def has_inequality(group: Group) -> bool:
    return any(isinstance(item, Relation) and set(item.signs) != {"="} for item in group.items)


def ascending(relation: Relation) -> Relation:
    if not set(relation.signs) <= _MIRRORED.keys():
        return relation
    return Relation(relation.sides[::-1], tuple(_MIRRORED[sign] for sign in reversed(relation.signs)))


def is_name(form: Form) -> bool:
    if isinstance(form, Group):
        return form.kind == "()" and all(map(is_name, form.items))
    return isinstance(form, str) and _NAME.fullmatch(form) is not None


def without_separators(text: str) -> str:
    return re.sub(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))", "", text)


def interval(inequality: Relation) -> Group:
    """The interval that an inequality describes: (1, 2] for 1 < x <= 2."""
    sides, signs = ascending(inequality).sides, ascending(inequality).signs
    if set(signs) <= {"<", r"\le"} and sum(map(is_name, sides)) == 1:
        if is_name(sides[0]):
            sides, signs = (r"-\infty", *sides), ("<", *signs)
        elif is_name(sides[-1]):
            sides, signs = (*sides, r"\infty"), (*signs, "<")
        if len(sides) == 3 and is_name(sides[1]):
            return Group("[("[signs[0] == "<"] + "])"[signs[1] == "<"], (sides[0], sides[2]))
    raise NotComparable
