"""Reads the tokens that exchanges used from their replies."""

from collections.abc import Iterable

from studyseal.adapters.wire import Exchange, Reply
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers import reading
from studyseal.harness.verifiers.versions import NEWEST, Rules

# The request may have been served and billed, though no reply says so.
CUT_OFF = ("timeout", "connection_failed", "reply_too_large")


def usage_of(exchanges: Iterable[Exchange], rules: Rules = NEWEST) -> Usage:
    used = [_usage(exchange, rules) for exchange in exchanges if exchange.fault not in ("not_sent", "unreachable")]
    return sum(used[1:], used[0]) if used else Usage()


def _usage(exchange: Exchange, rules: Rules) -> Usage:
    read = reading.read(exchange, rules)
    reply = read if isinstance(read, Reply) else read.billed
    if reply is None or reply.prompt_tokens is None or reply.generated_tokens is None:
        return Usage(requests=1, unmetered=exchange.status == 200 or exchange.fault in CUT_OFF)
    return Usage(
        requests=1,
        input_tokens=reply.prompt_tokens,
        cached_tokens=reply.cached_tokens or 0,
        written_tokens=reply.written_tokens or 0,
        output_tokens=reply.generated_tokens,
    )
