"""Leaves of an error only what classifies it. The rest may name a person, a machine or an account.

The sealed form reads as the whole one did: it gives the same reason, the same wait before a retry, and the same answer
to whether the server refused tool calls. The whole text travels in `Exchange.unsealed`, to the terminal and logs/.
"""

import base64
import json
import re
from contextlib import suppress

from studyseal.adapters import wire
from studyseal.adapters.echoes import WITHHELD
from studyseal.adapters.wire import Exchange, Json, failures

# `failures.reason` and the retry delay read no further into a body.
READ_CHARACTERS = 10_000
_DELAY = re.compile(r'"retryDelay"\s*:\s*"([0-9.]+s)"')


def without_error_text(exchange: Exchange) -> Exchange:
    """The exchange as it may be sealed. A program's stderr is never sealed, since its exit code says how it ended."""
    changes: Json = {}
    unsealed = {}
    if exchange.stderr:
        changes["stderr"], unsealed["stderr"] = WITHHELD, exchange.stderr
    if (exchange.response or exchange.response_base64) and (sealed := _sealed_body(exchange)) is not None:
        changes |= {"response": sealed, "response_base64": None}
        raw = base64.b64decode(exchange.response_base64 or "")
        unsealed["response"] = exchange.response or raw.decode(errors="backslashreplace")
    if not unsealed:
        return exchange
    redactions = tuple(sorted({*exchange.redactions, "error_text"}))
    return exchange.model_copy(update=changes | {"redactions": redactions, "unsealed": unsealed})


def _sealed_body(exchange: Exchange) -> str | None:
    """None for a body that is a model's reply. That is kept, even if nothing can be judged from it."""
    text, read = exchange.response or "", wire.read(exchange)
    if isinstance(read, wire.Reply) or exchange.exit_code == 0 or exchange.rendering:
        return None
    if exchange.status is None:
        return WITHHELD
    if exchange.status != 200:
        sealed = _json({"error": _classifying(text, text)})
        # That it is a page, and not an API's answer, classifies it too.
        return f"<html>{sealed}" if re.match(r"\s*<", text[:READ_CHARACTERS]) else sealed
    with suppress(ValueError, TypeError, AttributeError, RecursionError):
        body = json.loads(text)
        if failures.inside(body):
            return _json({"error": _error_inside(body["error"], text)})
        # Some gateways send a reply's keys with nothing in them, and the error under a key of their own.
        if read.reason != "malformed_reply":
            failed = [choice for choice in body.get("choices") or () if choice.get("error")]
            for choice in failed:
                choice["error"] = _error_inside(choice["error"], text)
            return json.dumps(body) if failed else None
    return WITHHELD


def _error_inside(error: object, body: str) -> Json:
    code = error.get("code") if isinstance(error, dict) else None
    return ({"code": code} if type(code) is int and 400 <= code < 600 else {}) | _classifying(str(error), body)


def _classifying(error: str, body: str) -> Json:
    """`error` is the part of the `body` from which the reason is read."""
    found = [re.search(words, error[:READ_CHARACTERS], re.IGNORECASE) for _, _, words in failures.REASONS]
    found.append(re.search(failures.ABOUT_TOOLS, body, re.IGNORECASE))
    # A pattern's dot may have matched a character that JSON would write as two.
    phrases = dict.fromkeys(re.sub(r"\W", " ", match[0]).strip() for match in found if match)
    delay = _DELAY.search(body[:READ_CHARACTERS])
    return {"message": "; ".join(filter(None, [*phrases, WITHHELD])), **({"retryDelay": delay[1]} if delay else {})}


def _json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)
