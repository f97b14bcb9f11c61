"""What each step of a determinism episode asks. Every compared step of one episode asks the same."""

import re

from studyseal.adapters.wire import Json, Reply
from studyseal.harness.verifiers.determinism.design import Design, Step
from studyseal.harness.verifiers.thinking import well_formed

# Some of the others in a batch start first, and must outlast the request that is compared.
HEAD_START_TOKENS = 32


def request_for(step: Step, design: Design, planned: Json, opening: Reply | None, *, hosted: bool) -> Json:
    """`opening` is the reply to the episode's first request."""
    if step.intent == "load":
        return _other_traffic(planned, step, design.batch)
    if design.warm == "prefix" and step.intent == "prime":
        # A provider may refuse a limit that is below its thinking budget.
        limit = {} if hosted or "min_tokens" in planned else {"max_tokens": 1}
        return planned | {"messages": _start(planned["messages"], design.hit or 0)} | limit
    if design.warm == "turn" and step.intent != "prime" and opening:
        turn = [
            {"role": "assistant", "content": well_formed(opening.content)},
            {"role": "user", "content": design.follow_up},
        ]
        return planned | {"messages": [*planned["messages"], *turn]}
    return planned


def _other_traffic(planned: Json, step: Step, batch: int) -> Json:
    """One that arrives with the compared request has the end of its text, so that their prefills are alike in size."""
    text = planned["messages"][-1]["content"]
    text = f"Count upwards from {step.place}." if step.starts_early else text[len(text) * step.place // (2 * batch) :]
    return {
        **{key: planned[key] for key in ("endpoint", "temperature") if key in planned},
        "messages": [{"role": "user", "content": text}],
        "max_tokens": planned["max_tokens"] + HEAD_START_TOKENS,
        "ignore_eos": True,
    }


def _start(messages: list[Json], share: float) -> list[Json]:
    """That share of the conversation's characters, up to the end of a word, as a request of its own."""
    room, kept = max(int(share * sum(len(message["content"]) for message in messages)), 1), []
    for message in messages:
        if room < len(message["content"]):
            words = re.sub(r"\s+\S{0,30}\Z", "", message["content"][: room + 1])
            kept += [message | {"content": words}] * bool(words)
            break
        kept.append(message)
        room -= len(message["content"])
    return kept if kept and kept[-1]["role"] == "user" else [*kept, {"role": "user", "content": "OK"}]
