"""Has a reference score the drawn passages: it rebuilds each prompt, settles the reply's tokens, and reads each margin.

The text is what a run's verdicts rest on, so listed tokens are scored only if they spell it. Otherwise the text is
tokenised. These functions yield questions for the reference, as in `wire/scoring.py`.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from studyseal.adapters.wire import Json, Reply, openai
from studyseal.adapters.wire.scoring import Asking, Choice, Scored, Scorer
from studyseal.harness.evidence.audits import DAY
from studyseal.harness.verifiers.audit.draw import RULES, TEMPLATED, Passage
from studyseal.harness.verifiers.reading import was_cut
from studyseal.harness.verifiers.stops import stop_strings
from studyseal.harness.verifiers.thinking import END_OF_TEXT, MARKS, well_formed
from studyseal.harness.verifiers.versions import NEWEST

# Why a drawn passage has no scores, in words that complete "It was not scored, since".
UNKNOWN_TEMPLATE = "the reference's chat template does not give the stored prompt"
UNSPELT = "its text, reasoning or tool calls cannot be tied to tokens"
UNSEEN_TOKENS = "the model seems to have written more than the reply shows, such as hidden reasoning"
# Another split of the same text, with its end token, is not longer than this many times the usual one, plus this many.
LONGER_SPLIT = (1.1, 3)
_MONTHS = "January February March April May June July August September October November December"
# What a server writes for bytes that are no whole character.
UNREADABLE_BYTE = "\ufffd"
# Each can cost a new scoring of the rest. A numbered list may need one for each item.
MOST_RESPLITS = 32
# Two splits are compared over this many tokens. Further on, each has places that are still to be split anew.
COMPARED = 3
# A place is a close call if the reference's first choice leads its second by less than this many nats.
CLOSE_CALL = 1.0
_SPECIAL = re.compile("|".join([r"<\|[^\s<>|]{1,40}\|>", *map(re.escape, END_OF_TEXT)]))
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|[nrtbf])")
# The words of the marks that a server takes out when it parses reasoning and tool calls.
_MARKUP = re.compile(
    r"think(ing)?|thought|tool_calls?|functions?|name|arguments|args|parameters?|arg_key|arg_value|call"
    r"|analysis|commentary|final|assistant|to|json",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Margin:
    """How many nats a written token lies below the reference's first choice.

    `lead` is that of the first choice over the second, and `gap` the distance to the token's stored logprob, if any.
    """

    place: int
    scored: Scored
    nats: float
    lead: float
    gap: float | None


@dataclass(frozen=True)
class Measured:
    """A passage's margins, or why it is `unscored`."""

    passage: Passage
    margins: Sequence[Margin] = ()
    unscored: str | None = None


def measure_all(passages: Iterable[Passage], scorer: Scorer, tokens: int, day: str) -> Asking[list[Measured]]:
    """Scores the passages in order, up to `tokens` in all. `day` is the date on the reference's machine."""
    found = []
    for passage in passages:
        if tokens > 0:
            found.append((yield from _measure(passage, scorer, tokens, day)))
            tokens -= len(found[-1].margins)
    return found


def _measure(passage: Passage, scorer: Scorer, budget: int, day: str) -> Asking[Measured]:
    reply, request, start = passage.reply, passage.request, passage.start
    if passage.unscorable:
        return Measured(passage, unscored=passage.unscorable)
    if (prompt := (yield from _prompt(passage, scorer, day))) is None:
        return Measured(passage, unscored=UNKNOWN_TEMPLATE)
    listed, stops = [id_ for id_ in reply.token_ids or () if 0 <= id_ < 2**31], stop_strings(request, NEWEST)
    spelt = ((yield from scorer.spell(listed)) if listed else None) or ""
    is_listed, text = bool(spelt) and spells(spelt, reply, stops), well_formed(reply.content).rstrip(UNREADABLE_BYTE)
    if not is_listed and (reply.reasoning or reply.tool_calls or UNREADABLE_BYTE in text):
        return Measured(passage, unscored=UNSPELT)
    ids = listed if is_listed else (yield from scorer.tokenize(text, add_special=False)) or []
    # A reply that was cut had all the tokens that it was allowed.
    is_cut, limit = was_cut(reply, request, RULES), request.get("max_tokens") or request.get("max_completion_tokens")
    written = limit if is_cut and isinstance(limit, int) else 0 if listed else reply.generated_tokens or 0
    if written > max(len(ids), len(listed) + reply.unlisted_tokens) * LONGER_SPLIT[0] + LONGER_SPLIT[1]:
        return Measured(passage, unscored=UNSEEN_TOKENS)
    # A reply that was shortened is all first choices, up to the place where the model would have gone on.
    ends, stop = not is_cut and not (is_listed and shows_its_end(spelt, stops)), start + min(passage.most, budget)
    if is_listed:
        scores = yield from score_stretch(scorer, prompt, ids, range(start, stop), ends=ends)
        if start + len(scores) > len(ids) and scores:
            # llama.cpp leaves the last tokens of a stop string, or all of them, out of its list.
            wanted, space = scores[-1].first.text, spelt[len(spelt.rstrip()) :]
            if any(_runs_into_stop("", text, stops) for text in (wanted, space + wanted) if wanted):
                scores = scores[:-1]
    else:
        split = Split(scorer, prompt, text, ids, stops)
        opening = yield from split.scored(range(1), ends=False)
        if not listed and opening and opening[0].first.text in MARKS.keys() - {opening[0].written.text}:
            return Measured(passage, unscored=UNSEEN_TOKENS)
        scores = yield from split.scored(range(start, stop), ends=ends)
    return Measured(passage, list(_margins(scores, start, reply)))


def _prompt(passage: Passage, scorer: Scorer, day: str) -> Asking[list[int] | None]:
    """The prompt's tokens, if the reference makes as many as the reply counts, and the same as any that it lists."""
    request, count = passage.request, passage.reply.prompt_tokens
    if isinstance(text := request.get("prompt"), str):
        ids = yield from scorer.tokenize(text, add_special=True)
        if ids and len(ids) != count:
            ids = yield from scorer.tokenize(text, add_special=False)
    else:
        chat = {key: request[key] for key in TEMPLATED if key in request}
        ids = yield from scorer.templated(chat)
        if ids and (then := passage.exchange.started[:10]) != day and re.fullmatch(DAY, then):
            ids = yield from _backdated(ids, chat, scorer, day, then)
    stored = None
    with suppress(ValueError, LookupError, TypeError):
        stored = openai.prompt_ids(passage.exchange.response or "")
    return ids if ids and len(ids) == count and stored in (None, ids) else None


def _backdated(ids: list[int], chat: Json, scorer: Scorer, today: str, then: str) -> Asking[list[int] | None]:
    """Some templates, such as Llama 3.2's and SmolLM3's, write the day's date into the prompt."""
    text = (yield from scorer.spell(ids)) or ""
    for now, before in zip(_spellings(today), _spellings(then), strict=True):
        if now in text and now not in json.dumps(chat):
            return (yield from scorer.tokenize(text.replace(now, before), add_special=False))
    return ids


def _spellings(day: str) -> tuple[str, ...]:
    year, month, number = day.split("-")
    name = _MONTHS.split()[int(month) - 1]
    return f"{number} {name} {year}", f"{number} {name[:3]} {year}", f"{name} {number}, {year}", day


def _margins(scores: Sequence[Scored], start: int, reply: Reply) -> Iterator[Margin]:
    stored = [token.logprob for token in reply.tokens]
    # Some servers give logits, or the probabilities after sampling, which at temperature 0 are all 1.
    compares = any(stored) and all(logprob is not None and logprob <= 0 for logprob in stored)
    for place, each in enumerate(scores, start):
        # Past a token that differs from the stored one, the two logprobs follow different texts.
        compares = compares and place < len(stored) and reply.tokens[place].text == each.written.text
        gap = abs((stored[place] or 0) - each.written.logprob) if compares else None
        yield Margin(place, each, each.margin, each.lead, gap)


def spells(spelt: str, reply: Reply, stops: Sequence[str]) -> bool:
    """Whether the listed tokens spell the reply. A server drops special tokens, a stop string and half a letter."""
    text = reply.content.rstrip(UNREADABLE_BYTE).strip()
    spelt = _SPECIAL.sub(lambda mark: mark[0] if mark[0] in text else " " * _is_parsed(reply), spelt)
    if _is_parsed(reply):
        parts = [text, reply.reasoning.strip(), *(part for call in reply.tool_calls for part in _parts_of(*call))]
        forms = ((part, json.dumps(part)[1:-1], json.dumps(part, ensure_ascii=False)[1:-1]) for part in parts)
        return all(any(form in spelt for form in each) for each in forms) and _words(spelt) == _words(" ".join(parts))
    spelt = min((spelt.partition(stop)[0] for stop in stops), key=len, default=spelt)
    return spelt.rstrip(UNREADABLE_BYTE).strip() == text


def shows_its_end(spelt: str, stops: Sequence[str]) -> bool:
    """Whether the listed tokens include the one that ended the reply."""
    return any(mark.end() == len(spelt) for mark in _SPECIAL.finditer(spelt)) or any(stop in spelt for stop in stops)


def _is_parsed(reply: Reply) -> bool:
    return bool(reply.reasoning or reply.tool_calls)


def _parts_of(name: str, arguments: str) -> list[str]:
    with suppress(ValueError, RecursionError):
        return [name, *_leaves(json.loads(arguments))]
    return [name, arguments]


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in (*value, *value.values()) if isinstance(value, dict) else value:
            yield from _leaves(each)
    else:
        yield value if isinstance(value, str) else json.dumps(value)


def _words(text: str) -> Counter[str]:
    unescaped = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)) if escape[1] else " ", text)
    return Counter(word for word in re.findall(r"\w+", unescaped) if not _MARKUP.fullmatch(word))


def score_stretch(
    scorer: Scorer, prompt: Sequence[int], ids: Sequence[int], places: range, *, ends: bool
) -> Asking[list[Scored]]:
    """The scores at those of the `places` that the reply has. If it `ends`, the place after its last token is one."""
    own, ends = ids[places.start : places.stop], ends and len(ids) in places
    return (yield from scorer.score([*prompt, *ids[: places.start]], own, ends=ends)) if own or ends else []


@dataclass
class Split:
    """A text as tokens. Wherever one of the reference's two first choices writes the same text, it is tried.

    So is white space at either end, which servers trim, and a last token that runs into a stop string.
    """

    scorer: Scorer
    prompt: Sequence[int]
    text: str
    ids: list[int]
    stops: Sequence[str]

    def scored(self, places: range, *, ends: bool) -> Asking[list[Scored]]:
        scores = yield from score_stretch(self.scorer, self.prompt, self.ids, places, ends=ends)
        resplits, index = 0, 0
        while index < len(scores) and resplits < MOST_RESPLITS:
            place, each = places.start + index, scores[index]
            if each.margin and each.first.text:
                head = ((yield from self.scorer.spell(self.ids[:place])) if place else "") or ""
                # SentencePiece puts a space before a text.
                head = head if self.text.startswith(head) else head.removeprefix(" ")
                rest = self.text[len(head) :] if place < len(self.ids) else ""
                if _runs_into_stop(rest, each.first.text, self.stops):
                    return scores[:index]
                for choice, whole in _other_starts(each, rest, opens=not head.strip()):
                    resplits += 1
                    ids = yield from self._resplit(place, head, whole, choice)
                    if ids and (yield from self._is_no_worse(ids, place, ends=ends)):
                        self.ids, self.text, again = ids, head + whole, range(place, places.stop)
                        scores[index:] = yield from score_stretch(self.scorer, self.prompt, ids, again, ends=ends)
                        break
            index += 1
        return scores

    def _is_no_worse(self, ids: list[int], place: int, *, ends: bool) -> Asking[bool]:
        """Whether another split fits as well from `place` on. " I" and "t" do not, beside a nearly tied " It"."""
        totals = []
        for each in (ids, self.ids):
            scores = yield from score_stretch(self.scorer, self.prompt, each, range(place, place + COMPARED), ends=ends)
            totals.append(math.fsum(scored.margin for scored in scores))
        return totals[0] <= totals[1]

    def _resplit(self, place: int, head: str, rest: str, choice: Choice) -> Asking[list[int] | None]:
        """The tokens with this choice at `place`, if what is then left of the `rest` can be tokenised."""
        after = rest[len(choice.text) :]
        own = [choice.id] if choice.id is not None else (yield from self._tokens(choice.text))
        # SentencePiece would put a space before `after`, and puts it before a line break instead.
        for lead in ("", "\n"):
            skipped = len((yield from self._tokens(lead)))
            ids = [*self.ids[:place], *own, *(yield from self._tokens(lead + after))[skipped:]]
            if ((yield from self.scorer.spell(ids)) or "").strip() == (head + rest).strip():
                return ids
        return None

    def _tokens(self, text: str) -> Asking[list[int]]:
        return ((yield from self.scorer.tokenize(text, add_special=False)) if text else None) or []


def _runs_into_stop(rest: str, wanted: str, stops: Sequence[str]) -> bool:
    """Whether the `wanted` text writes the rest of a reply, and then goes into a stop string."""
    beyond = wanted[len(rest) :] if wanted.startswith(rest) else ""
    forms = filter(None, (beyond, beyond.lstrip()))
    return any(form.startswith(stop) or stop.startswith(form) for form in forms for stop in stops)


def _other_starts(scored: Scored, rest: str, *, opens: bool) -> Iterator[tuple[Choice, str]]:
    """The choices with which the model may have begun the rest of a text. Rounding may have made it take the second."""
    is_tied = scored.lead < CLOSE_CALL < scored.margin and scored.second.text
    for choice in (scored.first, scored.second) if is_tied else (scored.first,):
        if (whole := _with_trimmed(rest, choice.text, opens=opens)) is not None:
            yield choice, whole


def _with_trimmed(rest: str, wanted: str, *, opens: bool) -> str | None:
    """The rest of a text, with any white space that makes it start with the `wanted` token. None if none does."""
    if rest.startswith(wanted):
        return rest
    if wanted.rstrip() == rest:
        return wanted
    return wanted + rest.removeprefix(wanted.lstrip()) if opens and rest.startswith(wanted.lstrip()) else None
