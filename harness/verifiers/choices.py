"""Reads which choice a reply to a multiple-choice question picks. Choices are lettered from A, in their order.

A reply picks one by its letter, by its text, or by both. It is read where it marks its answer, as in "The answer is",
or else at its start or its end. Whatever could mean two choices is read as none, since a guess would become a score.
"""

import itertools
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

LETTERS = string.ascii_uppercase
# How much of a line is read beyond the longest choice, and before a mark.
NEARBY = 200

_LATEX = re.compile(r"\\(?:text|textbf|mathrm|mathbf)\s?\{([^{}]*)\}")
_BOX = re.compile(r"\\boxed\s?\{((?:[^{}]|\{[^{}]*\})*+)\}")
_AS_ASCII = str.maketrans("\u2019\u3002\uff1a\uff08\uff09", "'.:()")
_DECORATION = re.compile(
    r"\*\*|__|\[\[|\]\]|[`$\"“”]|\\[()\[\]]|(?<!\w)[*_']|[*_'](?!\w)|^(?:#{1,6}|>|-) ", re.MULTILINE
)
# A base model goes on to ask itself the next question.
_NEXT_QUESTION = re.compile(r"\n(?:Question|Q) ?\d*:")
_NEXT_CHOICES = re.compile(r"\n\(?A[.)] .*\n(?:\(?[B-Z][.)] .*\n)+Answer:")
_MARK = re.compile(
    r"\b(?:answer(?: to (?:the|this|your) question| here)?|(?:correct|right|best|my|final) (?:choice|option|letter))"
    r"(?: (?:is|would be|must be|should be)\b ?:?| ?[:=]| -)|^answer(?= [A-Z]\.?$)|答案[是为:]+|<answer>"
    r"|\bI(?: would| will|'d|'ll)? (?:choose|pick|select|say|go with)\b:?",
    re.IGNORECASE,
)
_CALLED_RIGHT = re.compile(
    r"(?:\b(?:[Oo]ption|[Cc]hoice) )?\(?\b[A-Z]\)? is (?:the )?(?:correct|right|best|answer)\b(?!\?)"
)
# Before a mark in its sentence, these make it someone else's answer, or a supposed one.
_NOT_MEANT = re.compile(
    r"\b(?:(?:if|whether|suppose|assume|assuming|unless|might|may|not|don't|doubt)\b"
    r"(?:(?!\b(?:so|therefore|thus)\b)[^.!?,;:\n])*|(?:wrong|incorrect|another|other|possible|tempting) )$",
    re.IGNORECASE,
)
# A mark after this is the second of two, as in "A or B is correct".
_AFTER_ANOTHER = re.compile(r"(?:\b[A-Z]\)?|</answer>),? (?:or|and|nor) $")
_ADVERB = re.compile(r"^(?:therefore|thus|clearly|indeed|definitely|actually|(?:most )?likely|probably),? ", re.I)
_LABEL = re.compile(r"(?P<named>(?:the )?(?:option|choice|letter) )?(?P<open>[(\[{])?(?P<letter>[A-Z])\b", re.I)
_CLOSE = re.compile(r"[)\]}][.:,]?|[.:,;!](?= |$)| [-\u2013\u2014] |$|(?= \(| ?<)")
_REASON = re.compile(r"[,.]? (?:because|since|as|and (?:here|this)|is (?:the )?(?:correct|right|best|answer))\b|, not ")
_TEXT_ENDS = re.compile(r"$|[.,;:!)](?= |$)| ?[(<]| (?:because|since|or|and)\b")
_JOINED = re.compile(r"[ ,(]*(?:(?:and/or|or|and)\b|[/&,])(?: (?:maybe|possibly|perhaps|also))? ?", re.IGNORECASE)
_REJECTED = re.compile(
    r"[ .,:(\u2013\u2014-]*(?:(?:this|that|it|which) )?(?:is |are )?"
    r"(?:not\b(?! \(?[A-Z]\b)|isn't|wrong|incorrect|false|cannot|can't)",
    re.IGNORECASE,
)
_DOUBT = re.compile(
    r"\b(?:not|no|never|neither|nor|cannot|wrong|incorrect|either|or|if|maybe|ruled? out|eliminated?)\b|n't|\?",
    re.IGNORECASE,
)
_SECOND_THOUGHT = re.compile(r"\b(?:wait|actually|on second thought|correction|instead|could also be)\b", re.IGNORECASE)
_CORRECTS = re.compile(
    rf"{_SECOND_THOUGHT.pattern}|\b(?:no|hmm+|sorry|mistake|wrong|let me|final|correct|so|thus|therefore|hence)\b"
    "|<answer>",
    re.IGNORECASE,
)
_ALSO = re.compile(r"\b(?:also (?:true|correct|right)|so (?:is|are))\b")
_CONCLUDES = re.compile(
    r"(?:\b(?:is|are|was|were|be|it's|so|thus|therefore|hence)[,:]?|[=:]) |(?:^|, )(?=(?-i:[A-Z])\.?$)", re.IGNORECASE
)
_SUMS_UP = re.compile(r"(?:So|Thus|Therefore|Hence|But|However)\b")
# The point after a letter ends no sentence, as in "It is B. Paris", unless such a word follows.
_SENTENCE_END = re.compile(rf"(?<=[.!?])(?<!\b[A-Z]\.) |(?<=\.) (?={_SUMS_UP.pattern}|It must )|\n")
_LONE_LETTER = re.compile(r"\b[B-HJ-Z]\b|\b[AI]\b(?!'| (?!is\b|or\b|and\b)[a-z])")


@dataclass(frozen=True)
class _Pick:
    """What a piece of text starts with. `letter` is None if it names a choice, but not plainly as the only answer."""

    letter: str | None
    rest: str = ""

    @property
    def is_all(self) -> bool:
        return not self.rest.strip(" .!)")


_UNCLEAR = _Pick(None)


def picked(reply: str, choices: Sequence[str]) -> str | None:
    """The letter of the choice that the reply picks, or None unless that is clear."""
    reader = _Reader(dict(zip(LETTERS, map(_plain_choice, choices), strict=False)))
    text = _NEXT_QUESTION.split(_plain(_BOX.sub(r"<answer>\1</answer>", _LATEX.sub(r"\1", reply))), maxsplit=1)[0]
    text = reader.without_next_question(text)
    *earlier, sentence = _SENTENCE_END.split(text)
    concluded = reader.concluded(earlier, sentence)
    pick = reader.marked(text) or reader.on_its_own_line(text) or concluded
    is_overruled = pick and concluded and concluded.letter not in (None, pick.letter) and _SUMS_UP.match(sentence)
    return pick.letter if pick and not is_overruled else None


def _plain(text: str) -> str:
    """The text without Markdown, quotes and runs of space. Lines stay apart."""
    text = unicodedata.normalize("NFC", text).translate(_AS_ASCII)
    return "\n".join(" ".join(line.split()) for line in _DECORATION.sub("", text.strip()).splitlines()).strip()


def _plain_choice(text: str) -> str:
    return " ".join(_plain(_LATEX.sub(r"\1", text)).split()).removesuffix(".")


@dataclass(frozen=True)
class _Reader:
    """Reads replies to one question. `texts` has each choice by its letter."""

    texts: dict[str, str]

    def without_next_question(self, text: str) -> str:
        """Only the first line, if that is an answer and a question with choices of its own follows."""
        return text.partition("\n")[0] if _NEXT_CHOICES.search(text) and self._opening(text) else text

    def _opening(self, text: str) -> _Pick | None:
        """What the first line consists of, unless other choices head lines of their own, as in a review of each."""
        first, *others = _NEXT_CHOICES.split(text, maxsplit=1)[0].split("\n")
        pick = self._at_start(first)
        return pick if pick and pick.is_all and not any(map(self._labelled, set(others))) else None

    def marked(self, text: str) -> _Pick | None:
        """What the last mark that names a choice picks, unless the reply then thinks again.

        It overrules an earlier answer only as a correction, since it may also be an aside or another question's.
        """
        picks = self._picks(text, [mark.span() for mark in _MARK.finditer(text)])
        for pick, end in picks:
            earlier = itertools.chain(picks, [(self._opening(text) or _UNCLEAR, 0)])
            since = next((place for other, place in earlier if other.letter not in (None, pick.letter)), None)
            is_aside = since is not None and not _CORRECTS.search(text, since, end)
            return _UNCLEAR if is_aside else self._unless_taken_back(pick, text[end:])
        starts = (each.start() for each in _CALLED_RIGHT.finditer(text))
        called_right = self._picks(text, [(start, start) for start in starts if not self._ends_a_text(text, start)])
        for pick, end in called_right:
            # In a review of each choice, several may be called correct.
            is_one_of_several = _ALSO.search(text, end) or any(other.letter != pick.letter for other, _ in called_right)
            return _UNCLEAR if is_one_of_several else self._unless_taken_back(pick, text[end:])
        return None

    def _ends_a_text(self, text: str, place: int) -> bool:
        """Whether the letter there follows the same word as in a choice's text, as the D of "Vitamin D" does."""
        word = text[max(place - NEARBY, 0) : place].lower().split()[-1:]
        return any(own.lower().split()[-2:] == [*word, text[place].lower()] for own in self.texts.values() if word)

    def _picks(self, text: str, marks: Sequence[tuple[int, int]]) -> Iterator[tuple[_Pick, int]]:
        """What follows each mark that names a choice, and where, from the last mark to the first."""
        room = self._longest_read
        for start, end in reversed(marks):
            pick = self._after_mark(text[end : end + room])
            before = text[max(start - NEARBY, 0) : start]
            if pick and not _NOT_MEANT.search(before):
                yield _UNCLEAR if _AFTER_ANOTHER.search(before) else pick, end

    @property
    def _longest_read(self) -> int:
        return NEARBY + max(map(len, self.texts.values()), default=0)

    def _after_mark(self, text: str) -> _Pick | None:
        line, _, below = text.lstrip().partition("\n")
        line = _ADVERB.sub("", line)
        if doubt := re.match(r"(?:not|either|both|neither) ", line, re.IGNORECASE):
            return self._at_start(line) or (self._at_start(line[doubt.end() :]) and _UNCLEAR)
        pick = self._at_start(line)
        if pick is None and re.fullmatch(r"\(?[A-Z]\)?\.?", line):
            return _UNCLEAR  # It is no choice's letter.
        # A mark that is followed by a list of the choices has picked none of them.
        is_listed = pick and text.lstrip(" ").startswith("\n") and self._labelled(below.partition("\n")[0])
        return _UNCLEAR if is_listed else pick

    def on_its_own_line(self, text: str) -> _Pick | None:
        """What the first line starts with, or else what the last line consists of. A list of choices picks none."""
        lines = text.split("\n")
        is_first_step = re.match(r"1[.)] \w", text)
        first, last = None if is_first_step else self._at_start(lines[0]), self._at_start(lines[-1])
        last = last if last and last.is_all else None
        if last and len(lines) > 2 and not lines[-2] and len(lines[-1]) <= len("(A).") and not (first and first.is_all):
            return last
        # An explanation may go through the choices, once the first line has given the answer by itself.
        is_explained = first and first.is_all and len(lines) > 2 and not self._at_start(lines[1] or lines[2])
        listed = (self._named(line) for line in set(lines) if not is_explained and self._labelled(line))
        if len({pick.letter for pick in (first, last, *listed) if pick}) > 1:
            return _UNCLEAR
        if first is None:
            return last
        if not (first.is_all or _REASON.match(first.rest)):
            # It may be the first of several choices that the reply weighs.
            labels = set(re.findall(r"\b([A-Z])[.):]", text)) & self.texts.keys()
            stands_apart = self._labelled(lines[0]) and _TEXT_ENDS.match(first.rest)
            others = (labels if stands_apart else labels | self._mentioned(text)) - {first.letter}
            if others or _REJECTED.match(first.rest):
                return _UNCLEAR
        return self._unless_taken_back(first, text)

    def concluded(self, earlier: Sequence[str], sentence: str) -> _Pick | None:
        """What the last sentence concludes with, unless it may only be one more statement like the first."""
        last = self._in_a_sentence(sentence, is_only=not earlier)
        if not (last and earlier) or _CORRECTS.search(sentence):
            return last
        first = self._in_a_sentence(earlier[0], is_only=True)
        is_by_text = not _LONE_LETTER.search(sentence)
        return _UNCLEAR if is_by_text and first and first.letter not in (None, last.letter) else last

    def _in_a_sentence(self, sentence: str, *, is_only: bool) -> _Pick | None:
        """The choice that a sentence concludes with or, if it `is_only` one of the reply, has as its subject."""
        if len(sentence) > self._longest_read:
            return None
        for verb in _CONCLUDES.finditer(sentence):
            if (pick := self._at_start(sentence[verb.end() :])) and pick.is_all:
                return self._if_alone(pick, sentence[: verb.start()])
        for letter, rest in self._texts_at(sentence) if is_only else ():
            if re.match(r" (?:is|are|was|were) ", rest):
                return self._if_alone(_Pick(letter), rest)
        return None

    def _if_alone(self, pick: _Pick, around: str) -> _Pick:
        return _UNCLEAR if _DOUBT.search(around) or self._mentioned(around) - {pick.letter} else pick

    def _unless_taken_back(self, pick: _Pick, after: str) -> _Pick:
        again = _SECOND_THOUGHT.search(after)
        return _UNCLEAR if again and self._mentioned(after[again.end() :]) - {pick.letter} else pick

    def _mentioned(self, text: str) -> set[str]:
        """The choices whose letter or text occurs anywhere."""
        by_text = (
            letter
            for letter, own in self.texts.items()
            if own and re.search(rf"(?<!\w){re.escape(own)}(?!\w)", text, re.IGNORECASE)
        )
        return {*by_text, *_LONE_LETTER.findall(text)} & self.texts.keys()

    def _at_start(self, line: str) -> _Pick | None:
        """The choice that a line starts with, by letter or by text."""
        if (pick := self._named(line)) is None or pick.letter is None:
            return pick
        joined = _JOINED.match(pick.rest) or re.match(
            r" ?(?=\(?[A-Z][.)]?(?:$| [A-Z]\b)|\([A-Z]\)|[A-Z][.)] )", pick.rest
        )
        other = joined and self._named(pick.rest[joined.end() :])
        return _UNCLEAR if (other and other.letter != pick.letter) or pick.rest.startswith("?") else pick

    def _named(self, line: str) -> _Pick | None:
        by_letter, by_text = self._labelled(line), self._spelt_out(line)
        if by_letter and by_text and by_letter.letter != by_text.letter:
            # "B. subtilis" is a choice's text. A bare "B" is unclear where another choice's text is that letter.
            read_further = len(by_letter.rest.strip(" .")) - len(by_text.rest.strip(" ."))
            return _UNCLEAR if not read_further else by_text if read_further > 0 else by_letter
        return by_letter or by_text

    def _labelled(self, line: str) -> _Pick | None:
        """The choice whose letter starts the line, unless that is a word such as "A" or "I"."""
        if not (label := _LABEL.match(line)) or (letter := label["letter"].upper()) not in self.texts:
            return None
        rest = line[label.end() :]
        if rest.startswith(".") and self._own_text(letter, rest[1:]):
            rest = rest[1:]
        if close := _CLOSE.match(rest):
            # A comma may join two letters.
            rest = rest[len(close[0].removesuffix(",")) :]
        text = self._spelt_out(rest.lstrip(" ,(")) or self._own_text(letter, rest.lstrip())
        if text and (text.letter == letter or self._own_text(letter, rest.lstrip(" ("), whole=True)):
            return _Pick(letter, text.rest)
        if close and text and (text.is_all or not rest.startswith(",")):
            return _UNCLEAR
        if close or label["named"] or (label["letter"].isupper() and _REASON.match(rest)):
            return _Pick(letter, rest)
        return _UNCLEAR if _JOINED.match(rest) else None

    def _own_text(self, letter: str, text: str, *, whole: bool = False) -> _Pick | None:
        found = (_Pick(letter, rest) for each, rest in self._texts_at(text) if each == letter)
        return next((pick for pick in found if pick.is_all or not whole), None)

    def _spelt_out(self, line: str) -> _Pick | None:
        """The choice whose text is the line's first clause. The longest counts, and then the one in the same case."""
        found = [(letter, rest) for letter, rest in self._texts_at(line) if _TEXT_ENDS.match(rest)]
        found = [(letter, rest) for letter, rest in found if len(rest) == len(found[0][1])]
        found = [(letter, rest) for letter, rest in found if line.startswith(self.texts[letter])] or found
        return None if not found else _Pick(found[0][0] if len(found) == 1 else None, found[0][1])

    def _texts_at(self, line: str) -> Iterator[tuple[str, str]]:
        """Each choice whose text starts the line, longest first, with the rest of the line."""
        for letter, own in sorted(self.texts.items(), key=lambda each: -len(each[1])):
            if own and line[: len(own)].lower() == own.lower() and not line[len(own) : len(own) + 1].isalnum():
                yield letter, line[len(own) :]
