"""Determinism episodes and tables, for the terminal and the report: requests, outputs, and where they fork."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Json, Reply, Unusable
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lookup import StoredEpisode, records_with_finding, with_receipt
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.kinds.determinism.power import power_notes
from studyseal.harness.kinds.determinism.questions import ARMS
from studyseal.harness.kinds.forks import AFTER_FORK, BEFORE_FORK, arm_names, parted, whole_text
from studyseal.harness.plugins.present import (
    Branch,
    Detail,
    Fork,
    PlanNotes,
    Presenter,
    Rows,
    clipped,
    failure,
    passage,
)
from studyseal.harness.plugins.terminal import aligned, indented, plain_lines, quoted
from studyseal.harness.verifiers.determinism import compare
from studyseal.harness.verifiers.determinism.tokens import packed
from studyseal.harness.verifiers.reading import usable_replies
from studyseal.harness.verifiers.versions import NEWEST

MOST_REQUESTS = 40
MOST_OUTPUTS = 8
TOKENS_BEFORE, TOKENS_AFTER = 120, 40
CHARACTERS_BEFORE, CHARACTERS_AFTER = 600, 300
EXAMPLE_START = 50
LEGENDS = {
    "determinism": (
        "A prompt diverged if any two of its replies in that comparison differ.",
        "follows_...: each arm repeats itself, and the arms differ.",
        "any: every prompt with complete replies, whether or not its conditions were proven.",
        "logprobs: the share whose logprobs differ. cut: the share with a reply cut at max_tokens.",
        "Where none diverged, the interval's upper end bounds the rate. In lockstep, each batch is one unit.",
        "With `contrast: prefill` the tokens are given, so two replies differ if their logprobs do.",
    ),
    "effects": (
        "between, within: the share of reply pairs that differ, across the arms and within them (the noise floor).",
        "The effect is their difference. A cause is named only where its whole interval is above zero.",
    ),
    "logprob_effects": (
        "The same effect, where a pair differs if any logprob does. gap: their mean absolute difference, in nats.",
        "k3: the mean of r - 1 - ln r over the tokens' probability ratios. It estimates KL only where it says so.",
    ),
    "survival": ("identical: prompts whose replies still agree after that many tokens. It holds until the next row.",),
    "forks": (
        "fork: the index of the first token that differs, from 0. Drift and margins are in nats.",
        "likely_bugs: forks with a margin far above the drift, which points to an engine bug.",
    ),
    "determinism_accuracy": (
        "accuracy: each prompt's share of right replies, averaged. Its upper end counts unanswered replies as right.",
    ),
    "agreement": ("TARr@N, TARa@N: the share of prompts whose N raw outputs, or parsed answers, all agree.",),
    "answers": (
        "changed: an answer in the control arm differs from one in the other. unsteady: answers differ within an arm.",
        "unparsed: a reply was cut or holds no answer. lost, gained: right only in the control, or only in the other.",
    ),
    "engine_settings": (
        "difference, time_ratio: against the first setting. removes: no fork, and the whole interval is below zero.",
    ),
    "determinism_outcomes": (),
}


class DeterminismPresenter(Presenter):
    legends = LEGENDS
    headers = {
        "logprobs_differ_share": "logprobs",
        "cut_at_max_tokens_share": "cut",
        "between_arms": "between",
        "within_arms": "within",
        "mean_gap": "gap",
        "mean_gap_within": "gap within",
        "k3_reading": "k3 is",
        "tar_r": "TARr@N",
        "tar_a": "TARa@N",
    }
    amounts = ("fork_", "drift_", "margin_", "distinct_", "ms_per_token", "time_ratio", "mean_gap", "k3")
    across_blocks = ("effects", "logprob_effects", "forks", "engine_settings")
    queries = {
        "determinism_outcomes": "SELECT task_id, pattern, fork, drift FROM determinism_episodes",
        "forks": "SELECT episode_id, task_id, fork, margins, drift, likely_bug FROM determinism_episodes",
    }
    rank = 1

    def plan_notes(self, plan: Plan) -> PlanNotes:
        return power_notes(plan)

    def example(self, folder: RunFolder) -> StoredEpisode | None:
        """The first episode that diverged, preferring an isolated one that follows the cache and has a known fork."""

        def preference(record: Json) -> tuple[bool, ...]:
            findings = record["verifier"]["findings"]
            in_lockstep = "fixed batch" in record["claim"]
            return (
                not findings["fork_between"],
                in_lockstep,
                findings["pattern"] != "follows_cache",
                findings["fork"] is None,
            )

        best = min(records_with_finding(folder, "diverged", "fork_between"), key=preference, default=None)
        return with_receipt(folder, best) if best else None

    def example_lines(self, example: StoredEpisode) -> list[str]:
        findings, task = example.record["verifier"]["findings"], example.attempt.episode.task_id
        if not findings["fork_between"]:
            return [f"the prompt {task} kept its reply, but got other token probabilities"]
        shared, rests = _parted(example)
        arms = [arm_names(findings)[position] for position in findings["fork_between"]]
        is_contrast = findings["proven"] and arms[0] != arms[1]
        names = [ARMS.get(arm, arm) for arm in arms] if is_contrast else ["one reply", "another"]
        start = f"{'...' * (len(shared) > EXAMPLE_START)}{quoted(shared[-EXAMPLE_START:])}"
        rows = [("both start", start)] * bool(shared) + list(zip(names, map(quoted, rests), strict=True))
        lines = aligned([(f"  {name}:", text) for name, text in rows], [False, False])
        return [f"two replies to the prompt {task}", *lines]

    def episode_lines(self, found: StoredEpisode) -> list[str]:
        findings, lines = found.record["verifier"]["findings"], []
        for message in found.attempt.episode.request["messages"]:
            lines += [f"{message['role']}:", indented(message["content"]), ""]
        if follow_up := found.attempt.episode.design["follow_up"]:
            lines += ["user, after output 1:", indented(follow_up), ""]
        lines += _request_lines(found.attempt.exchanges, arm_names(findings))
        if findings["expected_hit"] is not None:
            lines.append(
                f"Of {findings['prompt_tokens']} prompt tokens, a warm request must hit {findings['expected_hit']}."
            )
        if findings["running"]:
            lines.append(
                f"Most requests seen running at once: {max(most or 0 for most in findings['running']) or 'unknown'}."
            )
        if lockstep := found.attempt.episode.design.get("lockstep"):
            lines.append(f"It is number {lockstep['place'] + 1} of {lockstep['members']} in batch {lockstep['batch']}.")
        if failed := findings.get("failed_member"):
            lines.append(f"The batch ended because a request of episode {failed} failed.")
        if findings["drift"] is not None:
            lines.append(f"Largest logprob drift before any fork: {findings['drift']} nats.")
        return [*lines, "", *_fork_lines(found)] if findings["diverged"] else lines

    def detail(self, prompt: Detail, attempt: Attempt, findings: Json) -> Detail:
        """The episode for the report. The record numbers the outputs, so only the first reply with each is parsed."""
        exchanges = attempt.exchanges
        arms = {
            position: (str(arm["name"]), int(output))
            for arm in findings["arms"]
            for position, output in zip(arm["requests"], arm["outputs"], strict=True)
        }
        firsts = {output: position for position, (_, output) in sorted(arms.items(), reverse=True)}
        outputs = [
            passage(f"output {output}", whole_text(reply))
            for output, position in sorted(firsts.items())[:MOST_OUTPUTS]
            if exchanges[position].intent != "prefill" and isinstance(reply := wire.read(exchanges[position]), Reply)
        ]
        uncompared = (position for position in reversed(range(len(exchanges))) if position not in arms)
        for position in itertools.islice(uncompared, 0 if findings["complete"] else MOST_REQUESTS):
            if isinstance(reply := wire.read(exchanges[position]), Unusable):
                outputs.append(failure(f"request {position}", exchanges[position], reply))
        names = [arms.get(position, (exchange.intent,))[0] for position, exchange in enumerate(exchanges)]
        follow_up = attempt.episode.design["follow_up"]
        return replace(
            prompt,
            asked=[*prompt.asked, passage("user, after the first reply", follow_up)] if follow_up else prompt.asked,
            fork=_fork(findings, exchanges, names) if findings["fork_between"] and findings["diverged"] else None,
            requests=_requests(attempt, findings, arms),
            outputs=outputs,
            notes=_notes(findings, len(exchanges), len(firsts)),
        )

    def shows_column(self, column: str, rows: Rows) -> bool:
        if column.removesuffix("_low") in ("tar_a", "accuracy"):
            return any(row[column] is not None for row in rows)
        if column == "family":
            return any(row[column] for row in rows)
        if column == "contrast":
            return any(row[column] != "cache" for row in rows)
        return super().shows_column(column, rows)


def _requests(attempt: Attempt, findings: Json, arms: dict[int, tuple[str, int]]) -> list[list[str]]:
    rows = [["request", "intended", "seen as", "cached tokens", "milliseconds", "output"]]
    counts = zip(findings["observed"], findings["cached_tokens"], strict=True)
    for position, (exchange, (seen, cached)) in enumerate(zip(attempt.exchanges[:MOST_REQUESTS], counts, strict=False)):
        output = arms[position][1] if position in arms else "not compared"
        values = (position, exchange.intent, seen, cached, exchange.milliseconds, output)
        rows.append(["-" if value is None else clipped(str(value)) for value in values])
    return rows


def _notes(findings: Json, requests: int, outputs: int) -> list[str]:
    notes = {
        f"Of {findings['prompt_tokens']} prompt tokens, a warm request must hit {findings['expected_hit']}.": (
            findings["expected_hit"] is not None
        ),
        f"The largest logprob drift before any fork is {findings['drift']} nats.": findings["drift"] is not None,
        f"Only the first {MOST_REQUESTS} of {requests:,} requests are listed.": requests > MOST_REQUESTS,
        f"Only the first {MOST_OUTPUTS} of {outputs:,} different outputs are shown.": outputs > MOST_OUTPUTS,
    }
    return [clipped(note) for note, holds in notes.items() if holds]


def _fork(findings: Json, exchanges: Sequence[Exchange], names: list[str]) -> Fork:
    index, between = None if findings["fork"] is None else int(findings["fork"]), findings["fork_between"]
    read = (wire.read(exchanges[position]) for position in between)
    first, second = replies = [reply for reply in read if isinstance(reply, Reply)]
    caveat = "" if findings["proven"] else " (unproven)"
    labels = [clipped(f"{names[position]}{caveat}, request {position}") for position in between]
    margins = [None if margin is None else f"{float(margin):.4g}" for margin in findings["margins"]]
    sides = list(zip(labels, margins, replies, strict=True))
    if index is not None and first.tokens and second.tokens:
        start, end = max(index - TOKENS_BEFORE, 0), index + TOKENS_AFTER
        branches = [
            Branch(label, margin, _tokens(reply, slice(start, end)), " …" * (len(reply.tokens) > end))
            for label, margin, reply in sides
        ]
        return Fork(index, start, "", branches)
    shared, rests = parted(replies, None)
    texts = zip(labels, margins, rests, strict=True)
    branches = [Branch(label, margin, (), clipped(rest, CHARACTERS_AFTER)) for label, margin, rest in texts]
    return Fork(index, 0, "… " * (len(shared) > CHARACTERS_BEFORE) + shared[-CHARACTERS_BEFORE:], branches)


def _tokens(reply: Reply, shown: slice) -> list[tuple[str, float | None]]:
    tokens = packed(reply.tokens)
    pairs = zip(tokens.texts[shown], tokens.logprobs[shown], strict=True)
    return [(clipped(text), logprob if math.isfinite(logprob) else None) for text, logprob in pairs]


def _parted(found: StoredEpisode) -> tuple[str, list[str]]:
    """What the two replies of the episode's fork share, and the rest of each."""
    findings = found.record["verifier"]["findings"]
    exchanges = [found.attempt.exchanges[position] for position in findings["fork_between"]]
    return parted(usable_replies(exchanges, NEWEST), findings["fork"])


def _fork_lines(found: StoredEpisode) -> list[str]:
    findings, episode = found.record["verifier"]["findings"], found.attempt.episode
    if not findings["fork_between"]:
        return [
            f"{episode.task_id} keeps its text, but its logprobs differ by up to {findings['drift']} nats "
            f"(episode {episode.episode_id}, {findings['pattern']})"
        ]
    index, (shared, rests) = findings["fork"], _parted(found)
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


def _request_lines(exchanges: Sequence[Exchange], arms: dict[int, str]) -> list[str]:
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
        if exchange.intent == "prefill":
            rows.append((position, exchange.intent, arms.get(position), reply.cached_tokens, None, None, "scores 1"))
            continue
        if (output := compare.output(reply)) not in numbers:
            numbers[output] = len(numbers) + 1
            lines += [f"output {numbers[output]}:", indented(whole_text(reply)), ""]
        counts = (reply.cached_tokens, reply.generated_tokens)
        rows.append((position, exchange.intent, arms.get(position), *counts, reply.finish_reason, numbers[output]))
    return lines + plain_lines(("request", "intended", "arm", "cached", "generated", "ended by", "output"), rows)
