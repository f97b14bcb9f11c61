"""Reads an exchange as a verifier version does: its reply, whether reply and prompt are whole, and its tokens."""

import json
import re
from collections.abc import Iterable
from functools import cache

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Json, Reading, Reply, Unusable
from studyseal.adapters.wire.reply import UNPARSED
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers.thinking import END_OF_TEXT, answer_and_reasoning, is_blank
from studyseal.harness.verifiers.versions import NEWEST, Rules

# Gateways pass on the finish reason of the provider behind them.
FINISHED_BY_LIMIT = ("length", "max_tokens", "max_output_tokens", "token_limit")
# A cut prompt fills the context, or half of it in Ollama, give or take this many tokens.
NEAR_LIMIT = 4
# Context sizes, and their halves, are multiples of this in practice.
CONTEXT_STEP = 512
# No context is so small that it would cut a text with fewer words or pieces.
SHORTEST_CUT_TEXT = 1000
# Common tokenizers never join two words in one token. This leaves room for the few that do.
TOKENS_PER_WORD = 0.75
# Prose has about four bytes a token, and dense text such as a listing about this many.
FEWEST_BYTES_PER_TOKEN = 2
# Thai, Japanese and Chinese are written without spaces, and four of their characters stand for a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
# Runs of spaces or punctuation count for nothing in either pattern, since one token can hold over a hundred of those.
_WORD = re.compile(rf"[{_UNSPACED}]{{1,4}}|[^\W_][^\s{_UNSPACED}]*")
_PIECE = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_]{{1,16}}|\d{{1,3}}")
_CHOICE_LETTER = re.compile(r"\s*\(?[A-Za-z][.)]?\s*")

# What a truth boundary says of these reasons to abstain.
NOT_WHOLE = {
    "prompt_cut": "By its token counts the server may have dropped part of the prompt, "
    "so the model may not have seen all that was sent.",
    "reply_redacted": "A reply repeated a withheld value, which was taken out before it was judged. "
    "List that value under `public` and run it again.",
}
# With these faults, the request may have been served and billed, though no reply says so.
CUT_OFF = ("timeout", "connection_failed", "reply_too_large")
# So may one with these reasons, such as a gateway's 504 or 524: it gave up waiting, and the model may have gone on.
# 503 and 529 say that the request was turned away.
_FAILED_LATE = re.compile(rf"{UNPARSED}|http_(408|424|499|5(?!03|29)\d\d)")


def read(exchange: Exchange, rules: Rules) -> Reply | Unusable:
    """The exchange's reply, or why it has no usable one."""
    return wire.read(exchange, _reading(rules))


def read_in_conversation(exchange: Exchange, rules: Rules) -> Reply | Unusable:
    """As `read`, but output that the server could not parse is a turn without text or counts, so the agent goes on."""
    if isinstance(reply := read(exchange, rules), Reply) or reply.reason != UNPARSED:
        return reply
    counts: Json = dict.fromkeys(("prompt_tokens", "cached_tokens", "generated_tokens"))
    return Reply(id=None, content="", reasoning="", tool_calls=(), finish_reason=UNPARSED, **counts)


def usable_replies(exchanges: Iterable[Exchange], rules: Rules) -> list[Reply]:
    return [reply for exchange in exchanges if isinstance(reply := read(exchange, rules), Reply)]


@cache
def _reading(rules: Rules) -> Reading:
    return Reading(**dict.fromkeys(Reading.__struct_fields__, rules.replies_as_sent))


def was_cut(reply: Reply, request: Json, rules: Rules) -> bool:
    """Whether a token limit ended the reply. Some gateways say `stop` or `tool_calls` even then, so counts decide."""
    if not rules.replies_as_sent:
        return reply.finish_reason == "length"
    if _used_every_token(reply, request):
        return not _ends_in_end_of_text(reply)
    return reply.finish_reason.lower() in FINISHED_BY_LIMIT


def answer_was_cut(reply: Reply, request: Json, expected: str | None, rules: Rules) -> bool:
    """As `was_cut`, except that a choice letter is a whole answer where the study asked for one token."""
    asks_for_letter = request.get("max_tokens") == 1 and (expected is None or _CHOICE_LETTER.fullmatch(expected))
    if rules.replies_as_sent and asks_for_letter and _CHOICE_LETTER.fullmatch(answer_and_reasoning(reply, rules)[0]):
        return False
    return was_cut(reply, request, rules)


def was_redacted(exchanges: Iterable[Exchange]) -> bool:
    """Whether a reply repeated a withheld value. What was taken out may have been an answer, or part of a command."""
    return any("withheld_echo" in exchange.redactions for exchange in exchanges)


def has_no_text(reply: Reply, rules: Rules) -> bool:
    """Whether the reply is blank to a reader: it has at most white space, empty marks and an end-of-text token."""
    return not reply.tool_calls and is_blank("".join(answer_and_reasoning(reply, rules)), rules)


def prompt_may_be_cut(reply: Reply, request: Json, reported: Json, rules: Rules) -> bool:
    """As `prompt_was_cut`, given what a boot `reported`. With a server that is known to cut, doubt is enough."""
    context = reported.get("context")
    if context and reported.get("cuts_silently") and _may_have_overflowed(reply, request["messages"], context):
        return True
    return prompt_was_cut(reply, request, context, rules)


def _may_have_overflowed(reply: Reply, messages: list[Json], context: int) -> bool:
    """Whether the counts fit one of the ways in which Ollama makes room, none of which its reply mentions."""
    counted = _all_prompt_tokens(reply)
    sizes = [len(json.dumps(message, ensure_ascii=False).encode(errors="replace")) for message in messages]
    if not counted:
        return sum(sizes) + (reply.generated_tokens or 0) > context
    if counted > context:
        return False  # The context is larger than was assumed.
    shifted_while_replying = counted + (reply.generated_tokens or 0) >= context
    halved = abs(counted - context // 2) <= NEAR_LIMIT and sum(sizes) > context
    # It drops the oldest messages, apart from the system's, until the rest fits.
    droppable = [size for size, message in zip(sizes[:-1], messages, strict=False) if message["role"] != "system"]
    most_tokens = min(sum(sizes) / FEWEST_BYTES_PER_TOKEN, counted + max(droppable, default=0) / FEWEST_BYTES_PER_TOKEN)
    return shifted_while_replying or halved or most_tokens > context


def prompt_was_cut(reply: Reply, request: Json, context: int | None, rules: Rules) -> bool:
    """Whether the server's count shows that it dropped part of the prompt. `context` is its limit, if it states one."""
    if not rules.replies_as_sent or not (counted := _all_prompt_tokens(reply)):
        return False
    if context and context - NEAR_LIMIT <= counted <= context:
        return True
    text = "\n".join(message["content"] for message in request["messages"])
    if len(text) < max(SHORTEST_CUT_TEXT, counted):
        return False
    # Where the count is one at which servers cut, a closer estimate of the text is enough to show it.
    at_usual_limit = counted >= CONTEXT_STEP - NEAR_LIMIT and (counted + NEAR_LIMIT) % CONTEXT_STEP <= 2 * NEAR_LIMIT
    leaves_room_to_reply = counted + request.get("max_tokens", 0) == context
    units = (_PIECE if at_usual_limit or leaves_room_to_reply else _WORD).subn("", text)[1]
    return units >= SHORTEST_CUT_TEXT and counted < units * TOKENS_PER_WORD


def _all_prompt_tokens(reply: Reply) -> int:
    """The prompt's length, or zero without a count. Some servers count cached tokens apart from the others."""
    if reply.prompt_tokens is None:
        return 0
    cached = (reply.cached_tokens or 0) + (reply.written_tokens or 0)
    return reply.prompt_tokens + (cached if cached > reply.prompt_tokens else 0)


def _used_every_token(reply: Reply, request: Json) -> bool:
    if (limit := request.get("max_tokens")) is None:
        return False
    used = len(reply.token_ids or reply.tokens) if reply.generated_tokens is None else reply.generated_tokens
    # Some providers let reasoning run past the limit, and count it in their total alone.
    return bool(used == limit or used - reply.total_only_tokens >= limit)


def _ends_in_end_of_text(reply: Reply) -> bool:
    if reply.content.endswith(END_OF_TEXT):
        return True
    if reply.tokens:
        # Among the logprobs, vLLM spells that token out. llama.cpp lists it without text, and then says `stop`.
        last = reply.tokens[-1].text
        return last in END_OF_TEXT or (last == "" and reply.finish_reason != "length")
    if reply.token_ids and reply.finish_reason == "stop":
        # Without logprobs vLLM lists only ids. The one that ends a reply also closed the user's turn in the prompt.
        *earlier, last_id = reply.token_ids
        return last_id in reply.last_prompt_ids and last_id not in earlier and not reply.content[-1:].isspace()
    return False


def usage_of(exchanges: Iterable[Exchange], rules: Rules = NEWEST) -> Usage:
    """The tokens that these exchanges used, by their replies' own counts."""
    used = [_usage(exchange, rules) for exchange in exchanges if exchange.fault not in ("not_sent", "unreachable")]
    return sum(used[1:], used[0]) if used else Usage()


def _usage(exchange: Exchange, rules: Rules) -> Usage:
    parsed = read(exchange, rules)
    reply = parsed if isinstance(parsed, Reply) else parsed.billed
    fewest = 1 if rules.failures_may_be_billed else 0
    if reply is None or reply.prompt_tokens is None or reply.generated_tokens is None or reply.prompt_tokens < fewest:
        late = rules.failures_may_be_billed and isinstance(parsed, Unusable) and _FAILED_LATE.fullmatch(parsed.reason)
        return Usage(requests=1, unmetered=bool(exchange.status == 200 or exchange.fault in CUT_OFF or late))
    return Usage(
        requests=1,
        input_tokens=reply.prompt_tokens,
        cached_tokens=reply.cached_tokens or 0,
        written_tokens=reply.written_tokens or 0,
        output_tokens=reply.generated_tokens,
    )
