"""Where two outputs part, and their text on each side of that place."""

from collections.abc import Sequence
from dataclasses import replace

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Json, Reply
from studyseal.harness.verifiers.determinism import compare

BEFORE_FORK = 80
AFTER_FORK = 160


def fork_between(baseline: Exchange, second: Exchange) -> Json:
    """`token` is None unless both replies list their tokens up to there."""
    # Ids mean nothing across tokenizers, so tokens are compared by their text.
    replies = [replace(_reply(exchange), token_ids=None) for exchange in (baseline, second)]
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


def arm_names(findings: Json) -> dict[int, str]:
    """By each compared request's position. Only a determinism episode has arms."""
    return {position: arm["name"] for arm in findings.get("arms", ()) for position in arm["requests"]}


def parted(replies: Sequence[Reply], token: int | None) -> tuple[str, list[str]]:
    """What two replies share, and the rest of each: at `token` if both list theirs, and else where the text parts."""
    if token is not None and all(reply.tokens for reply in replies):
        shared = "".join(each.text for each in replies[0].tokens[:token])
        return shared, ["".join(each.text for each in reply.tokens[token:]) for reply in replies]
    texts = [whole_text(reply) for reply in replies]
    start = compare.shared_length(*texts)
    return texts[0][:start], [text[start:] for text in texts]


def fork_of_agents(baseline: Sequence[Exchange], second: Sequence[Exchange]) -> Json | None:
    """In the first turn whose replies differ. None if one agent only went on for longer."""
    turns = enumerate(zip(baseline, second, strict=False), 1)
    differing = ((turn, pair) for turn, pair in turns if whole_text(_reply(pair[0])) != whole_text(_reply(pair[1])))
    return next(({"turn": turn, **fork_between(*pair)} for turn, pair in differing), None)


def _reply(exchange: Exchange) -> Reply:
    reply = wire.read(exchange)
    assert isinstance(reply, Reply)
    return reply


def whole_text(reply: Reply) -> str:
    reasoning = f"[reasoning] {reply.reasoning} [/reasoning] " if reply.reasoning else ""
    return reasoning + reply.content + "".join(f" [call] {name}({arguments})" for name, arguments in reply.tool_calls)
