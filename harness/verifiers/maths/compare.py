"""Whether two boxed answers are the same answer.

An answer is taken apart here: a list into its items, an equation into its sides, a quantity into value and unit.
Math-Verify gets only the single expressions that remain, since it ignores the order of a list, drops units, and reads
a word as a product of letters and a time as a ratio.
"""

import functools
import itertools
import re
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from studyseal.harness.verifiers.maths import latex
from studyseal.harness.verifiers.maths.numbers import plain_value
from studyseal.harness.verifiers.maths.undecided import NotComparable, Oversized
from studyseal.harness.verifiers.maths.units import split_unit

LONGEST = 500
MOST_ITEMS = 24
DEEPEST = 4

# The LaTeX parser and sympy keep state that all threads share.
_LIBRARY = threading.Lock()
_OPENING, _CLOSING = r"\\\{|\\langle|\\begin|[(\[{]", r"\\\}|\\rangle|\\end|[)\]}]"
_BRACKETED = re.compile(r"(\\\{|\\langle|[(\[])(.*)(\\\}|\\rangle|[)\]])")
_MATRIX = re.compile(r"[(\[]? ?\\begin\{(?:[pb]?matrix|array\}\{[lcr]+)\}(.*?)(?:\\\\ ?)?\\end\{\w+\} ?[)\]]?")
_CONJUNCTION = r",? ?\\text\{ ?(?:or|and) ?\}|,? (?:or|and) "
_RELATION = r"<=|>=|[=<>]|\\(?:le|ge|ne|lt|gt|in)(?![A-Za-z])"
_SIGNS = {"<=": r"\le", ">=": r"\ge", r"\lt": "<", r"\gt": ">"}
_MIRRORED = {">": "<", r"\ge": r"\le"}
_NAME = re.compile(r"(?:[A-Za-z]|\\(?!pi|infty)[a-z]+)(?:_\w|_\{\w+\})?(?:\([a-z, ]+\))?|\([a-z](?:, ?[a-z])+\)")
_WORD = re.compile(r"[^\W\d_]+(?:[ '][^\W\d_]+)*")
_IN_BASE = re.compile(r"([0-9A-F.]+)_\{?([0-9]+)\}?")
_INFINITY = re.compile(r"([+-]?) ?\\infty")


@dataclass(frozen=True)
class Group:
    """`kind` is its two brackets, or `list`, `set`, `union`, `matrix` or `row`."""

    kind: str
    items: tuple["Form", ...]


@dataclass(frozen=True)
class Relation:
    """Such as 1 < x < 2, which has three sides and two signs."""

    sides: tuple["Form", ...]
    signs: tuple[str, ...]


Form = str | Group | Relation


def same_answer(found: str, expected: str) -> bool:
    """Raises NotComparable where neither True nor False would be safe."""
    if _same_text(found, expected):
        return True
    if max(len(found), len(expected)) > LONGEST:
        raise Oversized
    return _same_tidied(*(" ".join(latex.tidied(text).split()) for text in (found, expected)))


@functools.lru_cache(4096)
def _same_tidied(found: str, expected: str) -> bool:
    if _same_text(found, expected):
        return True
    if max(len(re.findall(rf"[,;&]|\\\\|\\cup|{_RELATION}", text)) for text in (found, expected)) >= MOST_ITEMS:
        raise Oversized
    return _same(_form(found), _form(expected))


def _same_text(one: str, other: str) -> bool:
    """Spaces do not count, except between digits: 1 1/2 is not 11/2."""
    one, other = (re.sub(r"(?<![0-9]) | (?![0-9])", "", " ".join(text.split())) for text in (one, other))
    return one == other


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
    is_spaced = len(spaced) > 1 and all(len(_split(_without_separators(part), ",")) == 1 for part in spaced[::2])
    return spaced if is_spaced else _split(text, f"{_CONJUNCTION}|[,;]")


def _unwrapped(text: str) -> str:
    """Without the marks of maths mode, text mode or emphasis around all of it, and without a full stop."""
    wrapper = r"\$+([^$]+)\$+|\\\((.+)\\\)|\\text ?\{(.+)\}|\{(.+)\}|\*\*(.+)\*\*|(.*[^.])\."
    while (wrapped := re.fullmatch(wrapper, text)) and _split(inner := wrapped[wrapped.lastindex or 0].strip(), ","):
        if wrapped[4] and len(_split(inner, ",")) > 1:
            return rf"\{{{inner}\}}"
        text = inner
    return text


def _form(text: str, depth: int = 0) -> Form:
    if depth > DEEPEST:
        raise Oversized
    text = _unwrapped(text)
    inner = functools.partial(_form, depth=depth + 1)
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
        if len({side for relation in relations for side in relation.sides if _is_name(side)}) > 1:
            raise NotComparable
        if _has_inequality(Group("list", items)):
            return Group("union", tuple(_solution(item) if isinstance(item, Relation) else item for item in items))
    return _grouped("set" if len(last_separator) > 1 or len(relations) == len(items) else "list", items)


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
            return _grouped(kind, tuple(map(inner, parts[::2])))
    if text.count(r"\pm") == 1:
        return Group("plus or minus", tuple(text.replace(r"\pm", sign).lstrip("+ ") for sign in "+-"))
    return text


def _grouped(kind: str, items: Sequence[Form]) -> Group:
    """Among solutions, ±2 stands for two of them. As a coordinate it stays one item."""
    if kind not in ("list", "set") or not any(_is(item, "plus or minus") for item in items):
        return Group(kind, tuple(items))
    spread = (item.items if isinstance(item, Group) and _is(item, "plus or minus") else [item] for item in items)
    return Group("set", tuple(itertools.chain.from_iterable(spread)))


def _is(form: Form, *kinds: str) -> bool:
    return isinstance(form, Group) and form.kind in kinds


def _same(one: Form, other: Form) -> bool:
    if one == other:
        return True
    if isinstance(one, Relation) and isinstance(other, Relation):
        return _same_relations(one, other)
    if isinstance(other, Relation):
        one, other = other, one
    if isinstance(one, Relation):
        return _same(_solution(one), other)
    if isinstance(one, Group) and isinstance(other, Group):
        return _same_groups(one, other)
    if isinstance(other, Group):
        one, other = other, one
    assert isinstance(other, str)
    return _same_quantities(one, other) if isinstance(one, str) else _group_is_single(one, other)


def _attempt(one: Form, other: Form) -> bool | NotComparable:
    try:
        return _same(one, other)
    except NotComparable as undecided:
        return undecided


def _all(results: Iterable[bool | NotComparable]) -> bool:
    """One difference settles it, even if other parts cannot be compared."""
    undecided = None
    for result in results:
        if result is False:
            return False
        undecided = undecided or (None if result is True else result)
    if undecided:
        raise undecided
    return True


def _in_order(ours: Sequence[Form], theirs: Sequence[Form]) -> bool:
    return len(ours) == len(theirs) and _all(map(_attempt, ours, theirs))


def _in_any_order(ours: Sequence[Form], theirs: Sequence[Form]) -> bool:
    table = [[_attempt(one, other) for other in theirs] for one in ours]
    columns = [[row[n] for row in table] for n in range(len(theirs))]
    if not _all(True in line or next(filter(None, line), False) for line in table + columns):
        return False
    if sorted(line.count(True) for line in table) != sorted(line.count(True) for line in columns):
        # A repeated root may or may not have to be listed twice.
        raise NotComparable
    return True


def _group_is_single(group: Group, single: str) -> bool:
    if group.kind == "set" and len(group.items) == 1:
        return _same(group.items[0], single)
    if group.kind == "decimal comma" and plain_value(".".join(map(str, group.items))) == plain_value(single):
        raise NotComparable
    if group.kind in ("list", "set") and any(isinstance(item, Relation) for item in group.items):
        raise NotComparable
    if plain_value(single) is None or "," in single:
        # Words such as "all real numbers" may name the group, and 100,200 may be a list.
        raise NotComparable
    return False


def _same_groups(one: Group, other: Group) -> bool:
    kinds = {"list" if group.kind == "decimal comma" else group.kind for group in (one, other)}
    kinds = {"set" if kind == "plus or minus" else kind for kind in kinds}
    if "union" in kinds or any(map(_has_inequality, (one, other))):
        return _same_ranges(one, other)
    if any(isinstance(item, Relation) for item in one.items) != any(isinstance(item, Relation) for item in other.items):
        return _same_solutions(one, other)
    if kinds <= {"list", "set"}:
        if "set" in kinds:
            return _in_any_order(one.items, other.items)
        if len(one.items) == len(other.items) and all(
            _attempt(*pair) is True for pair in zip(one.items, other.items, strict=True)
        ):
            return True
        # A bare list in another order is right if it lists solutions, and wrong if the task was to sort.
        return _undecided_if(_in_any_order(one.items, other.items))
    if len(kinds) == 1:
        return _in_order(one.items, other.items)
    if kinds <= {"()", "(]", "[)", "[]", "set"} and len(one.items) == len(other.items) == 2:
        return False
    # The same entries in another notation, such as a vector as a column and as a row.
    return _undecided_if(_in_order(_entries(one), _entries(other)))


def _undecided_if(alike: bool) -> bool:
    if alike:
        raise NotComparable
    return False


def _entries(form: Form) -> list[Form]:
    return [entry for item in form.items for entry in _entries(item)] if isinstance(form, Group) else [form]


def _same_solutions(one: Group, other: Group) -> bool:
    """One of them names its values, as x=1, x=2 and x=1, y=2 do."""
    named, bare = (one, other) if any(isinstance(item, Relation) for item in one.items) else (other, one)
    names = [str(item.sides[0]) for item in named.items if isinstance(item, Relation)]
    values = [_solution(item) if isinstance(item, Relation) else item for item in named.items]
    if len(set(names)) == 1:
        kind = named.kind if named.kind not in ("list", "set") else "set"
        return _same_groups(_grouped(kind, values), bare)
    if names != sorted(names) or bare.kind not in ("()", "list"):
        raise NotComparable
    return _in_order(values, bare.items)


def _has_inequality(group: Group) -> bool:
    return any(isinstance(item, Relation) and set(item.signs) != {"="} for item in group.items)


def _same_ranges(one: Group, other: Group) -> bool:
    """Unions are equal if their parts are, and differ only if the numbers in them do."""
    if one.kind == other.kind and _in_any_order(one.items, other.items):
        return True
    return _covered(one) == _covered(other)


def _covered(group: Group) -> list[tuple[Any, Any]]:
    """The separate ranges that it covers. Each end is a value, and -1, 0 or 1 for just below, at or just above it."""
    ranges = []
    for part in group.items if group.kind == "union" else [group]:
        if not (isinstance(part, Group) and all(isinstance(item, str) for item in part.items)):
            raise NotComparable
        ends = [_real(str(item)) for item in part.items]
        if part.kind == "set":
            ranges += [((end, 0), (end, 0)) for end in ends]
        elif part.kind in ("()", "(]", "[)", "[]") and len(ends) == 2 and ends[0] < ends[1]:
            ranges.append(((ends[0], int(part.kind[0] == "(")), (ends[1], -int(part.kind[1] == ")"))))
        else:
            raise NotComparable
    merged: list[tuple[Any, Any]] = []
    for start, end in sorted(ranges):
        if merged and start <= (merged[-1][1][0], merged[-1][1][1] + 1):
            merged[-1] = merged[-1][0], max(end, merged[-1][1])
        else:
            merged.append((start, end))
    return merged


def _real(text: str) -> Any:
    from studyseal.harness.verifiers.maths import expressions, values

    if infinity := _INFINITY.fullmatch(text):
        return float(f"{infinity[1]}inf")
    with _LIBRARY:
        return values.real_value(expressions.read(text))


def _ascending(relation: Relation) -> Relation:
    if not set(relation.signs) <= _MIRRORED.keys():
        return relation
    return Relation(relation.sides[::-1], tuple(_MIRRORED[sign] for sign in reversed(relation.signs)))


def _is_name(form: Form) -> bool:
    if isinstance(form, Group):
        return form.kind == "()" and all(map(_is_name, form.items))
    return isinstance(form, str) and _NAME.fullmatch(form) is not None


def _solution(relation: Relation) -> Form:
    """What it says its unknown is: 5 for x = 5 and for 2 + 3 = 5, and an interval for 1 < x < 2."""
    sides, signs = _ascending(relation).sides, _ascending(relation).signs
    if set(signs) == {"="} or signs == (r"\in",):
        steps = sides[1:] if _is_name(sides[0]) else sides
        if all(_same(step, steps[-1]) for step in steps[:-1]):
            return steps[-1]
    elif set(signs) <= {"<", r"\le"} and sum(map(_is_name, sides)) == 1:
        if _is_name(sides[0]):
            sides, signs = (r"-\infty", *sides), ("<", *signs)
        elif _is_name(sides[-1]):
            sides, signs = (*sides, r"\infty"), (*signs, "<")
        if len(sides) == 3 and _is_name(sides[1]):
            return Group("[("[signs[0] == "<"] + "])"[signs[1] == "<"], (sides[0], sides[2]))
    raise NotComparable


def _same_relations(one: Relation, other: Relation) -> bool:
    one, other = _ascending(one), _ascending(other)
    if one.signs == other.signs and all(_attempt(*pair) is True for pair in zip(one.sides, other.sides, strict=True)):
        return True
    unknowns = [[side for side in relation.sides if _is_name(side)] for relation in (one, other)]
    sides = [side for side in (*one.sides, *other.sides) if isinstance(side, str)]
    if len(unknowns[0]) == 1 and unknowns[0] == unknowns[1]:
        solutions = _solution(one), _solution(other)
        if not re.search(
            rf"(?<![A-Za-z\\]){re.escape(str(unknowns[0][0]))}", " ".join(s for s in sides if s != unknowns[0][0])
        ):
            return _same(*solutions)
    if len(sides) != 4 or len(one.sides) != 2 or r"\in" in one.signs + other.signs:
        raise NotComparable
    return _same_equations(sides, one.signs[0], other.signs[0])


def _same_equations(sides: Sequence[str], our_sign: str, their_sign: str) -> bool:
    from studyseal.harness.verifiers.maths import expressions, values

    with _LIBRARY:
        ours, theirs = (expressions.read(f"({left})-({right})") for left, right in (sides[:2], sides[2:]))
        if not (ours.variables and theirs.variables):
            raise NotComparable
        if our_sign == their_sign and values.is_multiple(ours, theirs, positive=our_sign in ("<", r"\le")):
            return True
        # Others can have the same solutions without being multiples, as x^3 = 8 and x = 2 have.
        return _undecided_if(not (values.is_linear(ours) and values.is_linear(theirs)))


def _same_quantities(one: str, other: str) -> bool:
    words = [_word(text) for text in (one, other)]
    if words[0] and words[1]:
        return _same_words(words[0], words[1])
    (ours, our_unit), (theirs, their_unit) = split_unit(one), split_unit(other)
    if our_unit == their_unit:
        return _same_values(ours, theirs)
    if our_unit and their_unit:
        # 5 cm is not 5 m, but it is 0.05 m.
        raise NotComparable
    value, unit, bare = (ours, our_unit, theirs) if our_unit else (theirs, their_unit, ours)
    if _same_values(value, bare):
        # 25 can answer "what percentage?", but beside 0.5%, a bare 0.5 is more likely a half.
        if unit == "%" and 0 < abs(plain_value(bare) or 0) <= 1:
            raise NotComparable
        return True
    if unit == "%" and _same_values(rf"\frac{{{value}}}{{100}}", bare):
        return True
    # The other may be in radians, or have a unit that reads as a variable.
    return _undecided_if(r"\pi" in bare if unit == "°" else re.search(r"(?<![A-Za-z\\])[A-Za-z]", bare) is not None)


def _word(text: str) -> str | None:
    """A word or phrase, or a choice such as (B)."""
    word = _unwrapped(re.sub(r"^\((.*)\)$", r"\1", text))
    return word if _WORD.fullmatch(word) else None


def _same_words(one: str, other: str) -> bool:
    if _same_text(one, other):
        return True
    # Case is all that tells R from r and Co from CO or ABC from abc, but a word is the same in any case.
    word = one.lower()
    if word == other.lower() and (word == "no" or (len(word) > 2 and list(word) != sorted(word))):
        return True
    # The same letters in another order may be a product, as xy is, and phrases can say one thing in other words.
    return _undecided_if(sorted(one.lower()) == sorted(other.lower()) or " " in one + other)


def _same_values(one: str, other: str) -> bool:
    if _same_text(one, other):
        return True
    numbers = plain_value(one), plain_value(other)
    if None not in numbers:
        return numbers[0] == numbers[1]
    infinities = _INFINITY.fullmatch(one), _INFINITY.fullmatch(other)
    if infinities[0] and infinities[1]:
        return (infinities[0][1] == "-") == (infinities[1][1] == "-")
    if infinities[0] or infinities[1]:
        _real(other if infinities[0] else one)
        return False
    if (ours := _IN_BASE.fullmatch(one)) and (theirs := _IN_BASE.fullmatch(other)) and ours[2] == theirs[2]:
        return ours[1].lstrip("0") == theirs[1].lstrip("0")
    if all(re.fullmatch(r"[0-9]+ ?: ?[0-9]+", text) for text in (one, other)):
        # 2:15 is 4:30 as a ratio, but not as a time, and 16:30 is 4:30 as a time.
        (a, b), (c, d) = (map(int, text.split(":")) for text in (one, other))
        return _undecided_if(a * d == b * c or (b == d and a % 12 == c % 12))
    if any(re.fullmatch(f"{re.escape(bare)} [mshgLNJWVK]", text) for bare, text in ((one, other), (other, one))):
        # The m of 5 m may be a unit or a variable.
        raise NotComparable
    return _same_expressions(one, other)


def _same_expressions(one: str, other: str) -> bool:
    from studyseal.harness.verifiers.maths import expressions, values

    with _LIBRARY:
        return values.equal(*(expressions.read(_without_separators(text)) for text in (one, other)))


def _without_separators(text: str) -> str:
    return re.sub(r"(?<=[0-9]),(?=[0-9]{3}(?![0-9]))", "", text)
