"""Whether everything that a determinism episode's contrast holds or varies is proven."""

from collections.abc import Sequence

from studyseal.harness.verifiers.determinism.sent import Answered, Sent
from studyseal.harness.verifiers.determinism.states import Seen, state_problem
from studyseal.harness.verifiers.proof import isolation
from studyseal.harness.verifiers.proof.calibration import ABOUT_THE_CACHE, Calibration, Uncalibrated
from studyseal.harness.verifiers.proof.replies import reply_problem
from studyseal.harness.verifiers.versions import Rules


def unproven_because(
    sent: Sent, seen: Sequence[Seen], caches: Sequence[Calibration | Uncalibrated], rules: Rules
) -> str | None:
    """For an attempt whose requests all got replies."""
    held = any(step.held for step in sent.steps)
    for boot, cache in zip(sent.boots, caches, strict=True):
        if isinstance(cache, Uncalibrated) and (held or cache.reason not in ABOUT_THE_CACHE or not boot.exchanges):
            return "uncalibrated"
    if problem := _server_problem(sent, rules, counted=held) or _isolation_problem(sent):
        return problem
    too_short = "turn_too_short" if sent.design.warm == "turn" else "prompt_too_short"
    if held and isinstance(caches[0], Calibration) and (problem := state_problem(seen, caches[0], too_short)):
        return problem
    return _load_problem(sent)


def _server_problem(sent: Sent, rules: Rules, *, counted: bool) -> str | None:
    for number, boot in enumerate(sent.boots):
        replies = [each.reply for each in sent.answered if each.step.boot == number]
        if problem := reply_problem(boot, replies, rules, counted=counted):
            return problem
    if len({each.reply.id for each in sent.answered}) < len(sent.answered):
        return "replayed_reply"
    lengths = {each.reply.prompt_tokens for each in sent.answered if each.step.compared}
    return "server_changed" if len(lengths) > 1 else None


def _isolation_problem(sent: Sent) -> str | None:
    if sent.design.contrast != "boot":
        *earlier, last = sent.observed.spans
        if last.boot != len(sent.boots) - 1:
            raise ValueError("it lacks the server's counters for its last requests")
        for span in (*(span for span in earlier if span.after), last):
            replies = [each.reply for each in sent.answered if each.step.boot == span.boot]
            if problem := isolation.problem(sent.boots[span.boot].after, span.before, span.after, replies):
                return problem
        return None
    spans = sent.observed.spans
    for number, (boot, opening, later) in enumerate(zip(sent.boots, spans[::2], spans[1::2], strict=True)):
        first, *others = (each for each in sent.answered if each.step.boot == number)
        if problem := (
            isolation.problem(opening.before, opening.before, opening.after, [first.reply])
            or _first_problem(first, opening.before.counters, launched=boot.machine is not None)
            or (opening.after and isolation.restarted(opening.after, boot.before) and "restart")
            or isolation.problem(boot.after, later.before, later.after, [each.reply for each in others])
        ):
            return problem
    return None


def _first_problem(first: Answered, counters: dict[str, int] | None, *, launched: bool) -> str | None:
    if not counters:
        return "counters_missing"
    return None if launched and first.exchange.ordinal == 1 and not any(counters.values()) else "not_first"


def _load_problem(sent: Sent) -> str | None:
    """Each of a `load` episode's batches must fill. Repeats end at different times, so one full wave is enough."""
    design, running = sent.design, sent.observed.running
    if design.batch == 1 or (design.contrast == "repeat" and sent.boots[0].hosting):
        return None
    if not running or None in running:
        return "load_unobserved"
    full = sum((most or 0) >= design.batch for most in running)
    return None if full >= (design.chains if design.contrast == "load" else 1) else "batch_not_reached"
