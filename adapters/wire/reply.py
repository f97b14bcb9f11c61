"""A reply in the one form that every wire format is read into, and the reason why a request failed."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, overload

import msgspec

Json = dict[str, Any]
# What a parser raises when a reply lacks a field, or has a value of the wrong type.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError)

# The reason where the model answered, but the server could not parse that, and sent an error in its place.
UNPARSED = "unparsed_output"
# How llama.cpp, its later builds, Ollama and Groq say so.
_UNPARSED_WORDS = "parse input at pos|output that does not match the expected|error parsing tool call|tool_use_failed"
# Each reason for a failure, with the statuses that it comes with and the words that must be in the body. Providers
# give one cause different statuses, so its words count too. The first that matches is the reason.
REASONS = (
    (UNPARSED, (400, 500), _UNPARSED_WORDS),
    ("context_overflow", (400, 413, 422), r"context.(length|window|size|limit)|prompt is too long|input token count"),
    ("finished_by_content_filter", (400, 403), r"content.(filter|policy|management)|flagged|content exists risk"),
    ("no_credit", (400, 403, 429), r"insufficient_quota|credit balance"),
    ("no_credit", (402,), ""),
    ("key_refused", (400,), r"API_KEY_INVALID|API key (not valid|expired)|incorrect API key"),
    # A firewall that dislikes one prompt answers with a page.
    ("http_403", (403,), r"\A\s*<"),
    ("key_refused", (401, 403), ""),
    ("unknown_model", (400,), r"model_not_(found|supported)|not a valid model|invalid model|model not exist"),
    ("unknown_model", (404,), ""),
)
# Providers have many words for why they stopped a reply, such as Gemini's `content_filter: RECITATION`, Zhipu's
# `sensitive` and Bedrock's `guardrail_intervened`. The first pattern that is found in one says what it means.
STOPPED_BY = (
    ("error", r"malformed|(unexpected|too_many)_tool|missing_thought"),
    ("content_filter", r"filter|safety|recitation|blocklist|prohibited|spii|sensitive|guardrail|moderat|refus|toxic"),
    ("content_filter", r"^(language|escalation)$"),
    ("abort", r"abort|cancel"),
    ("error", r"error|fail|timeout|^other$"),
)
# A server that answers a request for tool calls with a 500 and one of these words has refused it.
ABOUT_TOOLS = "tool|schema|grammar|template|parse"


class Reading(msgspec.Struct, frozen=True):
    """The choices in which releases parse a reply differently. The defaults are the newest release's.

    A released verifier must go on reading stored bytes as it first did, so a change to a parser is a new field here.
    """

    # A tool call's arguments may be a JSON value, or be left out. Without this, such a reply is malformed.
    object_arguments: bool = True
    # A gateway in front of Anthropic may leave the cache's tokens out of `prompt_tokens`, and pass on their own counts.
    cache_counted_apart: bool = True
    # An error inside a choice is read by its code, and output that the server could not parse is no server error.
    errors_by_cause: bool = True
    # A token limit that the provider's own bytes name counts, whatever finish reason litellm made of it.
    limit_as_given: bool = True
    # OpenAI's Responses format is read. Without this, such a reply is malformed.
    responses_format: bool = True
    # A filter or a failure is known by the words of `STOPPED_BY`, and not only by OpenAI's own finish reasons.
    finish_by_words: bool = True
    # A logprob that JSON has no number for may be spelt out, as "NaN" or "-Infinity".
    spelt_logprobs: bool = True
    # All that a reply holds of its reasoning goes back, empty or not, in its order and with the ids that it refers to.
    whole_echo: bool = True
    # llama.cpp's own format is read. Without this, such a reply is malformed.
    llamacpp_format: bool = True


NEWEST_READING = Reading()


@dataclass(frozen=True)
class Token:
    """One generated token. `best` has the logprobs of the likeliest tokens at its position."""

    text: str
    logprob: float | None
    best: tuple[float | None, ...]

    @property
    def margin(self) -> float | None:
        """The gap in nats between the two likeliest tokens at this position."""
        known = sorted((logprob for logprob in self.best if logprob is not None), reverse=True)
        return known[0] - known[1] if len(known) > 1 else None


class Tokens(Sequence[Token]):
    """Stands for a tuple of tokens, which is built only if one is looked at. `entries` are as the reply lists them.

    Replies with the same list may share one. `packed` is where a verifier keeps its own form of them.
    """

    packed: Any = None

    def __init__(self, entries: Sequence[Any], token: Callable[[Any], Token]) -> None:
        self.entries, self._token = entries, token

    @cached_property
    def _built(self) -> tuple[Token, ...]:
        return tuple(map(self._token, self.entries))

    def __len__(self) -> int:
        return len(self.entries)

    @overload
    def __getitem__(self, place: int) -> Token: ...

    @overload
    def __getitem__(self, place: slice) -> tuple[Token, ...]: ...

    def __getitem__(self, place: int | slice) -> Token | tuple[Token, ...]:
        return self._built[place]

    def __iter__(self) -> Iterator[Token]:
        return iter(self._built)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tokens | tuple) and len(self) == len(other) and self._built == tuple(other)

    def __hash__(self) -> int:
        return hash(self._built)


class Reply(msgspec.Struct, frozen=True, weakref=True):
    """What a model answered, with the server's counts. A count is None where the server gave none.

    `prompt_tokens` includes the cached and the written ones. `generated_tokens` includes reasoning, even where that is
    hidden, and `total_only_tokens` are those of them that the server counted in its total alone. `tokens` is empty
    without logprobs. `last_prompt_ids` are the prompt's last token ids, where the server lists them. The `content`
    before `answer_start` is what the server marked as remarks on the way to the answer. Only llama.cpp's own format
    gives a `slot`, the request's place in the server's batch, and it gives no id or fingerprint.

    Some providers refuse a history without their own signed reasoning. `echo` holds those fields of the message, and
    `call_echoes` those of each tool call. `call_ids` has the id of each tool call, or None where it has none.
    """

    id: str | None
    content: str
    reasoning: str
    tool_calls: tuple[tuple[str, str], ...]
    finish_reason: str
    prompt_tokens: int | None
    cached_tokens: int | None
    generated_tokens: int | None
    written_tokens: int | None = None
    total_only_tokens: int = 0
    answer_start: int = 0
    token_ids: tuple[int, ...] | None = None
    last_prompt_ids: tuple[int, ...] = ()
    tokens: Sequence[Token] = ()
    fingerprint: str | None = None
    model: str | None = None
    served_by: str | None = None
    hides_reasoning: bool = False
    slot: int | None = None
    echo: Json = {}
    call_echoes: tuple[Json, ...] = ()
    call_ids: tuple[str | None, ...] = ()

    def changed(self, **fields: Any) -> "Reply":
        """A copy in which these fields have other values."""
        return msgspec.structs.replace(self, **fields)

    @property
    def unlisted_tokens(self) -> int:
        """How many tokens were counted and not listed. llama.cpp lists none that ends in the middle of a character."""
        listed = len(self.token_ids or self.tokens)
        return max((self.generated_tokens or 0) - listed, 0) if listed else 0

    @property
    def is_blank(self) -> bool:
        """Whether it has no output, and not even the token that ended it."""
        return not (self.content or self.reasoning or self.tool_calls or self.token_ids or self.tokens)


@dataclass(frozen=True)
class Unusable:
    """Why an exchange has no reply to judge.

    `billed` is what could still be read of it: its token counts, and all that a stream said before it failed.
    """

    reason: str
    billed: Reply | None = None


def text(value: object) -> str:
    """Text from a reply, where null is empty. Any other type makes the reply malformed."""
    if value is not None and not isinstance(value, str):
        raise TypeError(value)
    return value or ""


def name(value: object) -> str | None:
    """A name from a reply, made short and well formed, since it goes into records."""
    return text(value)[:200].encode(errors="replace").decode() or None


def identifier(value: object) -> str | None:
    """An id or a name as it was given, or None if it is empty or not text."""
    return value if isinstance(value, str) and value else None


def count(value: object) -> int | None:
    """A count of tokens from a reply, or None if it is absent or absurd."""
    return value if type(value) is int and 0 <= value < 2**40 else None


def without_trailing(kinds: tuple[str, ...], parts: list[Json]) -> list[Json]:
    """A reply's parts without reasoning at their end, as in one that was cut. Providers refuse to take that back."""
    return parts[: max((place + 1 for place, part in enumerate(parts) if part["type"] not in kinds), default=0)]


def stopped_by(finish: str, reading: Reading) -> str | None:
    """`content_filter`, `error` or `abort`, if a provider's own finish reason stands for one of them."""
    return _cause_of(finish[:200]) if reading.finish_by_words else None


@lru_cache
def _cause_of(finish: str) -> str | None:
    return next((cause for cause, words in STOPPED_BY if re.search(words, finish, re.IGNORECASE)), None)


def failure_reason(status: int, body: str, reading: Reading) -> str:
    for found, statuses, words in REASONS:
        known = reading.errors_by_cause or found != UNPARSED
        if known and status in statuses and re.search(words, body[:10_000], re.IGNORECASE):
            return found
    return f"http_{status}"


def error_inside(body: Json, reading: Reading = NEWEST_READING) -> str | None:
    """The reason for a failure inside an HTTP 200. OpenRouter has already sent that status when an upstream fails."""
    error = body.get("error")
    code = error.get("code") if isinstance(error, dict) else None
    if type(code) is int and 400 <= code < 600:
        return failure_reason(code, str(error), reading)
    return "finished_by_error" if error else None
