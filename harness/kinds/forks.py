"""Finds where two replies fork, and gives their text on each side of that place, for people to read."""

from collections.abc import Sequence

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.harness.verifiers.determinism import compare
from studyseal.harness.verifiers.determinism.tokens import shared_length

# How many characters are shown.
BEFORE_FORK = 80
AFTER_FORK = 160


def fork_between(baseline: Exchange, second: Exchange) -> Json:
    """The fork of two usable replies. Its `token` is None unless both list their tokens up to there."""
    # Ids mean nothing across tokenizers, so tokens are compared by their text.
    replies = [_reply(exchange).changed(token_ids=None) for exchange in (baseline, second)]
    fork = compare.earliest_fork(replies)
    token = fork.index if fork else None
    shared, rests = parted(replies, token)
    return {
        "token": token,
        "shared": shared[-BEFORE_FORK:],
        "baseline": rests[0][:AFTER_FORK],
        "second": rests[1][:AFTER_FORK],
        "margins": list(fork.margins) if fork else [None, None],
    }


def fork_of_conversations(baseline: Sequence[Exchange], second: Sequence[Exchange]) -> Json | None:
    """The fork in the first turn whose replies differ. None if one conversation only went on for longer."""
    for turn, (first, other) in enumerate(zip(baseline, second, strict=False), 1):
        if whole_text(_reply(first)) != whole_text(_reply(other)):
            return {"turn": turn, **fork_between(first, other)}
    return None


def arm_names(findings: Json) -> dict[int, str]:
    """The arm of each compared request of a determinism episode, by the request's position."""
    return {position: arm["name"] for arm in findings.get("arms", ()) for position in arm["requests"]}


def parted(replies: Sequence[Reply], token: int | None) -> tuple[str, list[str]]:
    """What two replies share, and the rest of each: at `token` if both list theirs, and else where the text differs."""
    if token is not None and all(reply.tokens for reply in replies):
        shared = "".join(each.text for each in replies[0].tokens[:token])
        return shared, ["".join(each.text for each in reply.tokens[token:]) for reply in replies]
    texts = [whole_text(reply) for reply in replies]
    start = shared_length(*texts)
    return texts[0][:start], [text[start:] for text in texts]


def whole_text(reply: Reply) -> str:
    """The reply's reasoning, answer and tool calls as one text."""
    reasoning = f"[reasoning] {reply.reasoning} [/reasoning] " if reply.reasoning else ""
    return reasoning + reply.content + "".join(f" [call] {name}({arguments})" for name, arguments in reply.tool_calls)


def _reply(exchange: Exchange) -> Reply:
    reply = wire.read(exchange)
    assert isinstance(reply, Reply)
    return reply
