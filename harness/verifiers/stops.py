"""Stop strings: where an answer ends, and whether it is whole there.

Most servers stop by themselves. A program, a provider that refuses `stop` or one that ignores it goes on, so the
verifier ends the answer at the same place. A study's `stop` then means the same with every model.
"""

from studyseal.adapters.wire import Json, Reply
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.verifiers.reading import answer_was_cut
from studyseal.harness.verifiers.versions import Rules


def stop_strings(request: Json, rules: Rules) -> list[str]:
    """The request's stop strings. One from `extra_body` may stand alone, outside a list."""
    if not (rules.stop_strings and (given := request.get("stop"))):
        return []
    return [each for each in (given if isinstance(given, list) else [given]) if each and isinstance(each, str)]


def as_sent(request: Json, boot: Boot) -> Json:
    """A planned request, without `stop` if the boot receipt says that the provider refused that."""
    if boot.hosting is None or "stop" not in boot.hosting.left_out:
        return request
    return {key: value for key, value in request.items() if key != "stop"}


def before_stop(answer: str, request: Json, rules: Rules) -> str:
    """The answer up to its first stop string. The space at its start, as after reasoning, holds none."""
    if not (stops := stop_strings(request, rules)):
        return answer
    start = len(answer) - len(answer.lstrip())
    return answer[: min((place for stop in stops if (place := answer.find(stop, start)) >= 0), default=None)]


def engine_stopped(reply: Reply, request: Json, boot: Boot, rules: Rules) -> bool:
    """Whether an engine ended the reply by itself, which a stop string in the last allowed token also does.

    A provider's word does not count, since some gateways say `stop` of a reply that was cut.
    """
    return bool(stop_strings(request, rules)) and reply.finish_reason == "stop" and boot.hosting is None


def whole_answer(
    answer: str, reply: Reply, request: Json, expected: str | None, boot: Boot, rules: Rules
) -> str | None:
    """The reply's `answer` up to any stop string, or None if a token limit came first."""
    ended = before_stop(answer, request, rules)
    is_stopped = ended != answer or engine_stopped(reply, request, boot, rules)
    return ended if is_stopped or not answer_was_cut(reply, request, expected, rules) else None
