"""Matches the regular expressions that users write, in a bounded number of steps.

Python's `re` can try the same place in a pattern at the same place in a text exponentially often, as it does for
`(\\w+\\s?)+\\.`, and cannot be stopped by a count. The linear-time engines lack lookarounds, which scenarios use. So
`re` parses the pattern and matches its stretches of fixed width, and the choices between them are made here: in the
same order as `re` makes them, but never twice. The matches are those of `re`, and for most patterns the steps grow
linearly with the text. Backreferences and lookarounds can take more, and run into `MOST_STEPS`.
"""

import functools
import re
from collections.abc import Iterator
from re import _compiler, _parser  # type: ignore[attr-defined]
from typing import Any

from studyseal.harness.verifiers.versions import Rules

MOST_STEPS = 3_000_000
MOST_INSTRUCTIONS = 20_000

# An operation and its argument, as `re._parser` gives them.
Node = tuple[Any, Any]
# Where each group starts and ends, or -1. Group 0 is the whole match.
Marks = tuple[int, ...]
_FIXED_WIDTH = {"LITERAL", "NOT_LITERAL", "ANY", "IN", "AT", "FAILURE"}


class TooCostly(ValueError):
    reason = "pattern_too_costly"


def check(pattern: str) -> None:
    """Raises ValueError, with the cause, for a pattern that cannot be used."""
    check_syntax(pattern)
    _program(pattern, re.NOFLAG)


def check_syntax(pattern: str) -> None:
    try:
        re.compile(pattern)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"this is not a regular expression: {error}") from error


def can_match(pattern: str, character: str) -> bool:
    """Whether the character could be in a group of the pattern or, if it has no group, in its match."""
    program, groups = _program(pattern, re.MULTILINE), 0
    for place, (name, mark, _) in enumerate(program.code):
        if name == "mark":
            groups += -1 if mark % 2 else 1
        elif name == "again" or ((groups or program.groups == 1) and program.takes(place, character)):
            return True
    return False


def occurs(pattern: str, text: str, rules: Rules) -> bool | None:
    """Whether a scenario's pattern is in the text, in any case and across lines. None if it takes too many steps."""
    try:
        return any(matches(pattern.strip(), text, re.IGNORECASE | re.DOTALL, rules))
    except TooCostly:
        return None


def matches(pattern: str, text: str, flags: int, rules: Rules) -> Iterator[tuple[str | None, ...]]:
    """Each match that `re.finditer` would give, as its whole text and then its groups. Can raise TooCostly."""
    if not rules.bounded_patterns:
        return ((match[0], *match.groups()) for match in re.finditer(pattern, text, flags))
    return (
        tuple(None if end < 0 else text[start:end] for start, end in zip(marks[::2], marks[1::2], strict=True))
        for marks in _Search(_program(pattern, flags), text).all()
    )


class _Program:
    """A pattern as a list of instructions, each a name and two arguments. `_Search._run` says what they do."""

    def __init__(self, pattern: str, flags: int) -> None:
        parsed = _parser.parse(pattern, flags)
        self.groups: int = parsed.state.groups
        self.code: list[tuple[str, Any, Any]] = []
        self.referenced: set[int] = set()
        self._stretches: dict[int, tuple[list[Node], int]] = {}
        self._compiled: dict[tuple[str, int], re.Pattern[str]] = {}
        self._sequence(parsed, parsed.state.flags)
        self._add("end")
        self.opening = self._opening()

    def takes(self, place: int, character: str) -> bool:
        """Whether the instruction at `place` matches text that may hold this character."""
        nodes, flags = self._stretches.get(place, ((), 0))
        return any(self._native([node], flags).fullmatch(character) for node in nodes)

    def _add(self, name: str, first: object = None, second: object = None) -> int:
        if len(self.code) >= MOST_INSTRUCTIONS:
            raise TooCostly(
                f"this regular expression has over {MOST_INSTRUCTIONS:,} parts once its repeats are written out."
                " Write * or + in place of a large count"
            )
        self.code.append((name, first, second))
        return len(self.code) - 1

    def _native(self, nodes: list[Node], flags: int) -> re.Pattern[str]:
        if (key := (repr(nodes), flags)) not in self._compiled:
            self._compiled[key] = _compiler.compile(_parser.SubPattern(_parser.State(), nodes), flags)
        return self._compiled[key]

    def _sequence(self, nodes: Any, flags: int) -> None:
        stretch: list[Node] = []
        for node in (*nodes, None):
            if node and node[0].name in _FIXED_WIDTH:
                stretch.append(node)
                continue
            if stretch:
                self._stretches[self._add("text", self._native(stretch, flags).match, len(stretch) // 50)] = (
                    stretch,
                    flags,
                )
                stretch = []
            if node:
                self._node(node[0].name, node[1], flags)

    def _node(self, operation: str, argument: Any, flags: int) -> None:
        if operation == "SUBPATTERN":
            group, added, removed, body = argument
            self._add(*("mark", 2 * group) if group else ("jump", len(self.code) + 1))
            self._sequence(body, _compiler._combine_flags(flags, added, removed))
            if group:
                self._add("mark", 2 * group + 1)
        elif operation == "BRANCH":
            self._alternatives(argument[1], flags)
        elif operation in ("MAX_REPEAT", "MIN_REPEAT"):
            self._repeat(argument, flags, greedy=operation == "MAX_REPEAT")
        elif operation == "POSSESSIVE_REPEAT":
            self._apart("atomic", [(_parser.MAX_REPEAT, argument)], 0, flags)
        elif operation == "ATOMIC_GROUP":
            self._apart("atomic", argument, 0, flags)
        elif operation in ("ASSERT", "ASSERT_NOT"):
            direction, body = argument
            self._apart("look" if operation == "ASSERT" else "not", body, body.getwidth()[0] * (direction < 0), flags)
        elif operation == "GROUPREF":
            self.referenced.add(argument)
            self._add("again", argument, flags & re.IGNORECASE)
        else:
            group, if_matched, otherwise = argument
            self.referenced.add(group)
            choice = len(self.code)
            self._alternatives([if_matched, otherwise or []], flags)
            self.code[choice] = ("if", group, self.code[choice][2])

    def _alternatives(self, bodies: list[Any], flags: int) -> None:
        exits = []
        for body in bodies[:-1]:
            choice = self._add("choice")
            self._sequence(body, flags)
            exits.append(self._add("jump"))
            self.code[choice] = ("choice", choice + 1, len(self.code))
        self._sequence(bodies[-1], flags)
        for place in exits:
            self.code[place] = ("jump", len(self.code), None)

    def _repeat(self, repeat: tuple[int, int, Any], flags: int, *, greedy: bool) -> None:
        least, most, body = repeat
        for _ in range(least):
            self._sequence(body or [(_parser.SUBPATTERN, (None, 0, 0, body))], flags)
        endless, can_be_empty = most == _parser.MAXREPEAT, body.getwidth()[0] == 0
        rounds = []
        for _ in range(1 if endless else most - least):
            choice = self._add("choice")
            if can_be_empty:
                self._add("enter")
            self._sequence(body, flags)
            rounds.append((choice, self._add("leave")))
        done = len(self.code)
        for choice, last in rounds:
            self.code[choice] = ("choice", choice + 1, done) if greedy else ("choice", done, choice + 1)
            self.code[last] = ("leave" if can_be_empty else "jump", choice if endless else last + 1, done)

    def _apart(self, name: str, body: Any, behind: int, flags: int) -> None:
        """A part that is matched by itself, and whose choices are then final."""
        start = self._add(name)
        self._sequence(body, flags)
        self.code[start] = (name, self._add("end") + 1, behind)

    def _opening(self) -> re.Pattern[str] | None:
        """What every match starts with, so that `re` can skip to the places worth trying."""
        stretches, waiting, reached = [], [0], set()
        while waiting:
            if (place := waiting.pop()) not in reached:
                reached.add(place)
                name, first, second = self.code[place]
                if name == "text":
                    stretches.append(self._stretches[place])
                elif name in ("choice", "jump", "mark"):
                    waiting += {"choice": [first, second], "jump": [first], "mark": [place + 1]}[name]
                else:
                    return None
        if len({flags for _, flags in stretches}) != 1:
            return None
        bodies = [_parser.SubPattern(_parser.State(), nodes) for nodes, _ in stretches]
        return self._native([(_parser.BRANCH, (None, bodies))] if bodies[1:] else stretches[0][0], stretches[0][1])


@functools.lru_cache(256)
def _program(pattern: str, flags: int) -> _Program:
    try:
        return _Program(pattern, flags)
    except RecursionError as error:
        raise TooCostly("this regular expression is nested too deeply") from error


class _Search:
    """One program on one text. A state is a place in each, with whatever else decides how a match can go on."""

    def __init__(self, program: _Program, text: str) -> None:
        self._program, self._text = program, text
        self._steps_left = MOST_STEPS
        self._failed: set[int] = set()
        self._captures: dict[Marks, int] = {}

    def all(self) -> Iterator[Marks]:
        start, last_empty = 0, -1
        unmarked = (-1,) * (2 * self._program.groups)
        while start <= len(self._text):
            if opening := self._program.opening:
                if not (candidate := opening.search(self._text, start)):
                    return
                start = candidate.start()
            if found := self._run(0, start, unmarked, last_empty):
                end, marks = found
                yield (start, end, *marks[2:])
                start, last_empty = end, end if end == start else -1
            else:
                start += 1

    def _run(self, place: int, at: int, marks: Marks, not_ending_at: int = -1) -> tuple[int, Marks] | None:  # noqa: C901
        """Where the first match from this state ends, and its marks. It is one function since it is the hot loop."""
        code, text, failed = self._program.code, self._text, self._failed
        width = len(text) + 1
        tried: set[int] = set()
        # `idle` counts the enclosing repeats whose current round has matched nothing. Such a round is their last.
        waiting = [(place, at, 0, marks)]
        while waiting:
            place, at, idle, marks = waiting.pop()
            while True:
                self._steps_left -= 1
                if self._steps_left < 0:
                    raise TooCostly(f"it takes over {MOST_STEPS:,} steps")
                name, first, second = code[place]
                place += 1
                end = at
                if name == "text":
                    self._steps_left -= second
                    if not (stretch := first(text, at)):
                        break
                    end = stretch.end()
                elif name == "choice":
                    rest = idle + len(code) * self._captured(marks) if self._program.referenced else idle
                    state = at + width * (place + len(code) * rest)
                    if state in tried or state in failed:
                        break
                    tried.add(state)
                    waiting.append((second, at, idle, marks))
                    place = first
                elif name == "jump":
                    place = first
                elif name == "mark":
                    self._steps_left -= len(marks) // 16
                    marks = (*marks[:first], at, *marks[first + 1 :])
                elif name == "enter":
                    idle += 1
                elif name == "leave":
                    place, idle = (second, idle - 1) if idle else (first, 0)
                elif name == "if":
                    place = place if marks[2 * first + 1] >= 0 else second
                elif name == "again":
                    if (end := self._repeated(marks[2 * first], marks[2 * first + 1], at, second)) < 0:
                        break
                elif name == "end":
                    if at == not_ending_at:
                        break
                    # A state beyond the end of the match was not on the way to it, so it failed.
                    failed.update(state for state in tried if state % width > at)
                    return at, marks
                else:
                    inner = self._run(place, at - second, marks) if at >= second else None
                    if (inner is None) != (name == "not"):
                        break
                    place, marks = first, inner[1] if inner else marks
                    end = inner[0] if inner and name == "atomic" else at
                if end > at:
                    at, idle = end, 0
        failed.update(tried)
        return None

    def _captured(self, marks: Marks) -> int:
        """A number for what the referenced groups hold. Keeping it takes memory, so it counts as several steps."""
        self._steps_left -= 4 * len(self._program.referenced)
        spans = tuple(mark for group in self._program.referenced for mark in marks[2 * group : 2 * group + 2])
        return self._captures.setdefault(spans, len(self._captures))

    def _repeated(self, start: int, end: int, at: int, any_case: bool) -> int:
        """Where a group's text ends if it comes again at `at`, or -1."""
        self._steps_left -= max(end - start, 0) // 50
        group, here = self._text[start:end], self._text[at : at + end - start]
        same = group.lower() == here.lower() if any_case else group == here
        return at + len(group) if end >= 0 and same else -1
