"""A determinism episode and its fork, as lines for a terminal."""

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Reply
from studyseal.harness.cli.tables import plain_lines
from studyseal.harness.cli.terminal import indented, quoted
from studyseal.harness.compare.forks import AFTER_FORK, BEFORE_FORK, arm_names, parted, whole_text
from studyseal.harness.lookup import Found
from studyseal.harness.verifiers.determinism import compare
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.versions import NEWEST


def determinism_lines(found: Found) -> list[str]:
    findings, lines = found.record["verifier"]["findings"], []
    for message in found.attempt.episode.request["messages"]:
        lines += [f"{message['role']}:", indented(message["content"]), ""]
    if follow_up := found.attempt.episode.design["follow_up"]:
        lines += ["user, after output 1:", indented(follow_up), ""]
    lines += _requests(found.attempt.exchanges, arm_names(findings))
    if findings["expected_hit"] is not None:
        lines.append(
            f"Of {findings['prompt_tokens']} prompt tokens, a warm request must hit {findings['expected_hit']}."
        )
    if findings["running"]:
        lines.append(
            f"Most requests seen running at once: {max(most or 0 for most in findings['running']) or 'unknown'}."
        )
    if findings["drift"] is not None:
        lines.append(f"Largest logprob drift before any fork: {findings['drift']} nats.")
    return [*lines, "", *fork_lines(found)] if findings["diverged"] else lines


def fork_lines(found: Found) -> list[str]:
    findings, episode = found.record["verifier"]["findings"], found.attempt.episode
    exchanges = [found.attempt.exchanges[position] for position in findings["fork_between"]]
    replies = usable_replies(exchanges, NEWEST)
    index = findings["fork"]
    shared, rests = parted(replies, index)
    where = "where the server does not list the token" if index is None else f"at token {index}"
    lines = [
        f"{episode.task_id} forks {where} (episode {episode.episode_id}, {findings['pattern']})",
        f"  both: {'...' * (len(shared) > BEFORE_FORK)}{quoted(shared[-BEFORE_FORK:])}",
    ]
    for position, rest, margin in zip(findings["fork_between"], rests, findings["margins"], strict=True):
        lines.append(
            f"  {arm_names(findings)[position]}: {quoted(rest[:AFTER_FORK])}{'...' * (len(rest) > AFTER_FORK)}"
        )
        lines += [f"        margin {float(margin):.4f} nats between its two likeliest tokens"] if margin else []
    return lines


def _requests(exchanges: tuple[Exchange, ...], arms: dict[int, str]) -> list[str]:
    """Each distinct output once, and then a row for each request but the other traffic in a batch."""
    numbers: dict[object, int] = {}
    lines: list[str] = []
    rows: list[tuple[object, ...]] = []
    for position, exchange in enumerate(exchanges):
        reply = wire.read(exchange)
        if not isinstance(reply, Reply):
            lines += [f"request {position} failed ({reply.reason})", indented((exchange.response or "")[:1000]), ""]
            rows.append((position, exchange.intent, None, None, None, reply.reason, None))
            continue
        if exchange.intent == "load":
            continue
        if (output := compare.output(reply)) not in numbers:
            numbers[output] = len(numbers) + 1
            lines += [f"output {numbers[output]}:", indented(whole_text(reply)), ""]
        counts = (reply.cached_tokens, reply.generated_tokens)
        rows.append((position, exchange.intent, arms.get(position), *counts, reply.finish_reason, numbers[output]))
    return lines + plain_lines(("request", "intended", "arm", "cached", "generated", "ended by", "output"), rows)
