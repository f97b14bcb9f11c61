"""A chat completion, read without building the parts of its logprobs that nothing looks at.

Those are most of a reply's bytes. Whatever does not have the usual types is left to the standard parser.
"""

from typing import Any, NotRequired, Required, TypedDict

import msgspec

from studyseal.adapters.wire.stored import Json

# The standard parser refuses an integer of over 4,300 digits, and such a run covers a whole block of this size.
_BLOCK = 2000


class Rival(msgspec.Struct, gc=False):
    logprob: float | None


class Entry(msgspec.Struct, gc=False):
    token: str | None
    logprob: float | None
    id: int | None = None
    top_logprobs: list[Rival] | None = None


class _Logprobs(TypedDict):
    content: list[Entry] | None
    # The completions form, which some servers give beside `content`, is left to the standard parser.
    token_logprobs: NotRequired[None]


# These two name every key that `openai.reply` and `failures.inside` read.
class _Choice(TypedDict, total=False):
    message: Any
    text: Any
    logprobs: _Logprobs | None
    token_ids: Any
    finish_reason: Any
    error: Any


class _Body(TypedDict, total=False):
    choices: Required[list[_Choice]]
    id: Any
    model: Any
    provider: Any
    system_fingerprint: Any
    usage: Any
    timings: Any
    prompt_token_ids: Any
    error: Any


_DECODER = msgspec.json.Decoder(_Body)


def completion(text: str) -> Json | None:
    if any(text[start : start + _BLOCK].isdigit() for start in range(0, len(text), _BLOCK)):
        return None
    try:
        return dict(_DECODER.decode(text))
    except (ValueError, RecursionError):
        return None
