"""Whether two boxed answers are the same answer.

Lists, equations, units and words are compared here. Math-Verify gets only the single expressions inside them, since it
ignores the order of a list, drops units, and reads a word as a product of letters and a time as a ratio.
"""

import functools
import re
import threading
from collections.abc import Iterable, Sequence
from typing import Any

from studyseal.harness.verifiers.maths import notation
from studyseal.harness.verifiers.maths.forms import (
    Form,
    Group,
    Relation,
    ascending,
    grouped,
    has_inequality,
    interval,
    is_name,
    read_form,
    unwrapped,
    without_separators,
)
from studyseal.harness.verifiers.maths.notation import NotComparable, Oversized, plain_value, split_unit

LONGEST = 500

# The LaTeX parser and sympy keep state that all threads share.
_LIBRARY = threading.Lock()
_WORD = re.compile(r"[^\W\d_]+(?:[ '][^\W\d_]+)*")
_IN_BASE = re.compile(r"([0-9A-F.]+)_\{?([0-9]+)\}?")
_LABELLED = re.compile(r"\\text\{ ?\(([A-E])\) ?\} ?(?=.*[0-9])([^A-E]+)")
_INFINITY = re.compile(r"([+-]?) ?\\infty")


def same_answer(found: str, expected: str) -> bool:
    """Whether two answers are equal. Raises NotComparable where neither True nor False would be safe."""
    if _same_text(found, expected):
        return True
    if max(len(found), len(expected)) > LONGEST:
        raise Oversized
    return _same_tidied(*(" ".join(notation.tidied(text).split()) for text in (found, expected)))


@functools.lru_cache(4096)
def _same_tidied(found: str, expected: str) -> bool:
    if _same_text(found, expected):
        return True
    return _same(read_form(_label_or_value(found, expected)), read_form(_label_or_value(expected, found)))


def _label_or_value(text: str, other: str) -> str:
    """A choice with its value, such as (C) 12, stands for its letter beside a letter, and otherwise for its value."""
    if not (choice := _LABELLED.fullmatch(text)) or _LABELLED.fullmatch(other):
        return text
    return choice[1] if re.fullmatch("[A-Ea-e]", _word(unwrapped(other)) or "") else choice[2]


def _same_text(one: str, other: str) -> bool:
    """Spaces do not count, except between digits: 1 1/2 is not 11/2."""
    one, other = (re.sub(r"(?<![0-9]) | (?![0-9])", "", " ".join(text.split())) for text in (one, other))
    return one == other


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


def _same_or_undecided(one: Form, other: Form) -> bool | NotComparable:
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
    return len(ours) == len(theirs) and _all(map(_same_or_undecided, ours, theirs))


def _in_any_order(ours: Sequence[Form], theirs: Sequence[Form]) -> bool:
    table = [[_same_or_undecided(one, other) for other in theirs] for one in ours]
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
    if "union" in kinds or any(map(has_inequality, (one, other))):
        return _same_ranges(one, other)
    if any(isinstance(item, Relation) for item in one.items) != any(isinstance(item, Relation) for item in other.items):
        return _same_solutions(one, other)
    if kinds <= {"list", "set"}:
        if "set" in kinds:
            return _in_any_order(one.items, other.items)
        if len(one.items) == len(other.items) and all(
            _same_or_undecided(*pair) is True for pair in zip(one.items, other.items, strict=True)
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
    """False for answers that plainly differ. Raises NotComparable for those that are `alike` enough to be the same."""
    if alike:
        raise NotComparable
    return False


def _entries(form: Form) -> list[Form]:
    return [entry for item in form.items for entry in _entries(item)] if isinstance(form, Group) else [form]


def _same_solutions(one: Group, other: Group) -> bool:
    """Compares two groups of which one names its values, as x=1, x=2 and x=1, y=2 do."""
    named, bare = (one, other) if any(isinstance(item, Relation) for item in one.items) else (other, one)
    names = [str(item.sides[0]) for item in named.items if isinstance(item, Relation)]
    values = [_solution(item) if isinstance(item, Relation) else item for item in named.items]
    if len(set(names)) == 1:
        kind = named.kind if named.kind not in ("list", "set") else "set"
        return _same_groups(grouped(kind, values), bare)
    if names != sorted(names) or bare.kind not in ("()", "list"):
        raise NotComparable
    return _in_order(values, bare.items)


def _same_ranges(one: Group, other: Group) -> bool:
    """Unions are equal if their parts are, and differ only if the numbers in them do."""
    if one.kind == other.kind and _in_any_order(one.items, other.items):
        return True
    return _ranges_covered(one) == _ranges_covered(other)


def _ranges_covered(group: Group) -> list[tuple[Any, Any]]:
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


def _solution(relation: Relation) -> Form:
    """What it says its unknown is: 5 for x = 5 and for 2 + 3 = 5, and an interval for 1 < x < 2."""
    sides, signs = relation.sides, relation.signs
    if set(signs) != {"="} and signs != (r"\in",):
        return interval(relation)
    steps = sides[1:] if is_name(sides[0]) else sides
    if not all(_same(step, steps[-1]) for step in steps[:-1]):
        raise NotComparable
    return steps[-1]


def _same_relations(one: Relation, other: Relation) -> bool:
    one, other = ascending(one), ascending(other)
    if one.signs == other.signs and all(
        _same_or_undecided(*pair) is True for pair in zip(one.sides, other.sides, strict=True)
    ):
        return True
    unknowns = [[side for side in relation.sides if is_name(side)] for relation in (one, other)]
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
        if unit == "%" and (number := plain_value(bare)) and -1 <= number <= 1:
            raise NotComparable
        return True
    if unit == "%" and _same_values(rf"\frac{{{value}}}{{100}}", bare):
        return True
    # The other may be in radians, or have a unit that reads as a variable.
    return _undecided_if(r"\pi" in bare if unit == "°" else re.search(r"(?<![A-Za-z\\])[A-Za-z]", bare) is not None)


def _word(text: str) -> str | None:
    """A word or phrase, or a choice such as (B)."""
    word = unwrapped(re.sub(r"^\((.*)\)$", r"\1", text))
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
        return values.equal(*(expressions.read(without_separators(text)) for text in (one, other)))
