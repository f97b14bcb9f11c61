"""A determinism episode's verdict: whether its replies differ, and under which proven conditions.

The claim is that every reply was the same. Two that differ contradict it. Equal replies prove it only if the conditions
are proven too, and otherwise the verifier abstains. With `contrast: prefill` the tokens are given, so there it is
their logprobs that must be the same.
"""

from collections.abc import Sequence
from dataclasses import replace

from studyseal.adapters.wire import Json, Reply, Token, openai
from studyseal.adapters.wire.reply import NEWEST_READING
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers.answers import spellings
from studyseal.harness.verifiers.determinism import compare, logprobs
from studyseal.harness.verifiers.determinism.compare import Arms, Member
from studyseal.harness.verifiers.determinism.conditions import (
    Answered,
    CacheReading,
    SentRequests,
    seen_states,
    unproven_because,
)
from studyseal.harness.verifiers.determinism.design import UNCOMPARED, Design
from studyseal.harness.verifiers.determinism.tokens import MISSING, packed, shared_tokens
from studyseal.harness.verifiers.proof import Calibration, Uncalibrated, calibration_of, with_provider_facts
from studyseal.harness.verifiers.reading import has_no_text, prompt_may_be_cut, was_cut
from studyseal.harness.verifiers.records import Cited, EarlierAttempt, Status, Verdict
from studyseal.harness.verifiers.stops import before_stop, engine_stopped, stop_strings, whole_answer
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import Rules

# The findings of an episode whose replies say nothing about the study's model.
NOTHING_SHOWN: Json = {"complete": False, "proven": False, "diverged": False, "pattern": None}
NOTHING_TO_COMPARE = ("empty_output", "prompt_cut", "logprobs_missing")


def judge(attempt: Attempt, cited: Cited, rules: Rules) -> Verdict:
    sent, caches = SentRequests.read(attempt, cited.boots, rules), [calibration_of(boot, rules) for boot in cited.boots]
    seen = list(seen_states(sent, caches))
    # A blank reply may be the route's fault, or all hidden reasoning, so it is never one side of a fork.
    any_blank = any(each.step.compared and each.reply.is_blank for each in sent.answered)
    kept = [each for each in sent.answered if each.step.compared and not each.reply.is_blank]
    reason = sent.failure or (None if sent.as_planned else "requests_differ")
    if sent.design.contrast == "prefill":
        kept, unscored = _as_scored(attempt, kept)
        reason = reason or unscored
    replies = compare.alike([each.reply for each in kept])
    request = attempt.episode.request
    all_without_text = all(
        has_no_text(each, rules) if rules.replies_as_sent else compare.is_empty(each) for each in replies
    )
    if reason is None and (any_blank or all_without_text):
        reason = "empty_output"
    reported = cited.boots[0].reported
    if reason is None and any(prompt_may_be_cut(reply, request, reported, rules) for reply in replies[:1]):
        reason = "prompt_cut"
    has_nothing_to_compare = any_blank or (rules.replies_as_sent and reason in NOTHING_TO_COMPARE)
    reason = reason or unproven_because(sent, seen, caches, rules)
    off = isinstance(caches[0], Calibration) and caches[0].off
    grouped = _by_arm(sent.design, kept, replies, None if reason or off else seen, off, request.get("temperature") == 0)
    compared = compare.comparisons(sent.design.contrast, grouped, rules)
    # Replies to different questions may differ, so they contradict nothing.
    diverged = sent.as_planned and any(member.output > 1 for arm in grouped.values() for member in arm)
    status, pattern = _outcome(diverged, reason, sent.failure is not None)
    pattern = compare.pattern(sent.design.contrast, grouped, compared) if diverged and not reason else pattern
    findings = {
        "pattern": pattern,
        "reason": reason or ("arm_not_repeated" if pattern == "unproven" else None),
        "complete": sent.failure is None and not has_nothing_to_compare,
        "proven": reason is None,
        "diverged": diverged,
        "cache_off": off,
        "attempt": attempt.attempt,
        "second_chance": any(map(_could_have_forked, cited.attempts)),
        "interrupted": cited.interrupted_before(attempt),
        "cut_by_context": min(_cut_early(replies, request["max_tokens"]), default=None),
        "milliseconds": sum(each.exchange.milliseconds for each in kept),
        "comparisons": compared,
        **_request_findings(attempt, sent, seen),
        **_arm_findings(sent.design, grouped, request, cited.boots[0], rules),
        **_difference_findings(replies, [each.position for each in kept], request, cited.boots[0], rules),
    }
    if rules.replies_as_sent and (nans := sum(packed(each.reply.tokens).logprobs.count(MISSING) for each in kept)):
        findings["nan_logprobs"] = nans
    if sent.observed.surrounding:
        findings["surrounding"] = list(sent.observed.surrounding)
    if failed := next((batch.failed for batch in sent.batches if batch.failed), None):
        findings["failed_member"] = failed[0]
    verdict = Verdict(
        status=status,
        findings=findings,
        claim=_claim(attempt.episode, sent, findings),
        expression="all_outputs_equal",
        truth_boundary=_truth_boundary(sent, findings, caches[0], rules) + _on_stops(replies, request, rules),
        actual_inference=bool(sent.answered),
    )
    return with_provider_facts(verdict, attempt, cited, rules, nothing_shown=NOTHING_SHOWN, claims_cache=reason is None)


def _as_scored(attempt: Attempt, kept: Sequence[Answered]) -> tuple[list[Answered], str | None]:
    """The decoded replies, and for each `prefill` step the first of them with the logprobs that it got as a prompt.

    The second value is a reason if any lacks its logprobs. Only each token's own is compared.
    """
    if not kept or kept[0].position:
        return [], "empty_output"
    found = []
    for each in kept:
        reply = each.reply if each.step.intent == "decode" else kept[0].reply
        texts, ids = packed(reply.tokens).texts, reply.token_ids or ()
        given = [token.logprob for token in reply.tokens] if len(texts) == len(ids) else None
        if given and each.step.intent == "prefill":
            given = openai.prompt_logprobs(attempt.exchanges[each.position].response or "", ids, NEWEST_READING)
        if given and None not in given:
            tokens = packed([Token(text, logprob, ()) for text, logprob in zip(texts, given, strict=True)])
            found.append(replace(each, reply=reply.changed(tokens=tokens)))
    return found, "logprobs_missing" if len(found) < len(kept) else None


def _by_arm(
    design: Design,
    kept: Sequence[Answered],
    replies: Sequence[Reply],
    seen: Sequence[CacheReading] | None,
    off: bool,
    greedy: bool,
) -> Arms:
    """The replies by arm. Where cache states are proven, that is the state that was `seen`, not the one asked for."""
    names = {
        "cache": {"cold": "cold", "warm": "uncached" if off else "warm"},
        "load": {"alone": "alone", "batched": "batched"},
        "boot": {"first": "first"} | {str(boot): f"boot {boot + 1}" for boot in range(design.chains)},
        "repeat": {"repeat": "repeat"},
        "prefill": {"decode": "decode", "prefill": "prefill"},
    }[design.contrast]
    grouped: dict[str, list[Member]] = {name: [] for name in names.values()}
    outputs: dict[object, int] = {}
    for each, reply in zip(kept, replies, strict=True):
        arm = str(each.step.boot) if design.contrast == "boot" and each.step.intent == "cold" else each.step.intent
        arm = str(seen[each.position].state) if seen and design.contrast == "cache" else arm
        output = _scores(reply, replies[0], greedy) if design.contrast == "prefill" else compare.output(reply)
        number = outputs.setdefault(output, len(outputs) + 1)
        grouped[names[arm]].append(Member(each.position, each.step.boot, reply, number))
    return grouped


def _scores(reply: Reply, first: Reply, greedy: bool) -> object:
    """What must be equal in `contrast: prefill`. A sampled reply may leave the first, and counts only until it does."""
    shared = len(reply.tokens) if greedy else shared_tokens(first, reply)
    rest = () if greedy else packed(first.tokens).logprobs[shared:]
    return (*packed(reply.tokens).logprobs[:shared], *rest), greedy and compare.output(reply)


def _outcome(diverged: bool, reason: str | None, failed: bool) -> tuple[Status, str | None]:
    """The status, and the pattern for as long as nothing more is known of it."""
    if diverged:
        return "CONTRADICTED", "unproven"
    if reason is None:
        return "PROVEN", "identical"
    return ("ROUTE_ERROR", None) if failed else ("ABSTAINED", "unproven")


def _could_have_forked(earlier: EarlierAttempt) -> bool:
    """Whether an earlier attempt got two replies. It was retried only because they agreed, which would bias a rate."""
    return sum(intent not in UNCOMPARED for intent in earlier.answered) > 1


def _cut_early(replies: Sequence[Reply], max_tokens: int) -> list[int]:
    """The lengths of the replies that the server cut before `max_tokens`, as a full context does."""
    lengths = [reply.generated_tokens for reply in replies if reply.finish_reason == "length"]
    return [length for length in lengths if length is not None and length < max_tokens]


def _request_findings(attempt: Attempt, sent: SentRequests, seen: Sequence[CacheReading]) -> Json:
    """What each request asked for and got. Each list has an item for each exchange."""
    by_position = {
        each.position: (each.reply.cached_tokens, s.state) for each, s in zip(sent.answered, seen, strict=True)
    }
    counts = [by_position.get(position, (None, None)) for position in range(len(attempt.exchanges))]
    warm = [each.hits for each in seen if each.step.compared and each.step.needs_proof and each.step.state == "warm"]
    return {
        "intended": [exchange.intent for exchange in attempt.exchanges],
        "observed": [state for _, state in counts],
        "cached_tokens": [hit for hit, _ in counts],
        "prompt_tokens": next((each.reply.prompt_tokens for each in sent.answered if each.step.compared), None),
        "expected_hit": (warm[0].start or None) if warm else None,
        "lost_requests": sent.lost,
        "running": list(sent.observed.running),
        "counters_checked": not sent.unwatched_stretches
        and any(span.before.counters is not None for span in sent.observed.spans[:1]),
        "hidden_reasoning": any(each.reply.hides_reasoning for each in sent.answered),
    }


def _arm_findings(design: Design, grouped: Arms, request: Json, boot: Boot, rules: Rules) -> Json:
    """Each arm's requests, outputs and answers. An answer is None where a reply holds none, or was cut."""

    def final_text(reply: Reply) -> str:
        return whole_answer(answer_and_reasoning(reply, rules)[0], reply, request, design.expected, boot, rules) or ""

    reads_answers = bool(design.answer or design.expected)
    everyone = [member for members in grouped.values() for member in members if reads_answers]
    expected, spelt = spellings(design.answer, design.expected, [final_text(each.reply) for each in everyone], rules)
    answers = {member.position: answer for member, answer in zip(everyone, spelt, strict=True)}
    listed = [
        {
            "name": name,
            "requests": [member.position for member in members],
            "outputs": [member.output for member in members],
            "answers": [answers[member.position] for member in members] if reads_answers else None,
        }
        for name, members in grouped.items()
    ]
    return {"arms": listed, "expected_answer": expected}


def _difference_findings(
    replies: Sequence[Reply], positions: Sequence[int], request: Json, boot: Boot, rules: Rules
) -> Json:
    fork = compare.earliest_fork(replies)
    available = {
        "text": True,
        "token_ids": all(r.token_ids for r in replies),
        "logprobs": all(r.tokens for r in replies),
    }
    return {
        "compared": [name for name, present in available.items() if present and replies],
        "distinct_outputs": len(compare.distinct(replies)),
        "generated_tokens": [reply.generated_tokens for reply in replies],
        "unlisted_tokens": sum(reply.unlisted_tokens for reply in replies),
        "cut_at_max_tokens": any(
            was_cut(r, request, rules) and not engine_stopped(r, request, boot, rules) for r in replies
        ),
        "logprobs_differ": logprobs.any_differ(replies, rules),
        "drift": logprobs.decimal(logprobs.drift(replies)),
        "fork": fork.index if fork else None,
        "fork_between": [positions[side] for side in fork.between] if fork else None,
        "margins": [logprobs.decimal(margin) for margin in fork.margins] if fork else None,
    }


def _claim(episode: Episode, sent: SentRequests, findings: Json) -> str:
    cut, requests = findings["cut_by_context"], sum(step.compared for step in sent.steps)
    answered = sum(each.step.compared for each in sent.answered)
    counted = f"{answered} requests that got a reply" if sent.lost and not sent.failure else f"{requests} requests"
    reasoning = "but for its hidden reasoning" if findings["hidden_reasoning"] else "reasoning included"
    limit = episode.request["max_tokens"] if cut is None else cut
    temperature = episode.request.get("temperature")
    setting = "the server's default temperature" if temperature is None else f"temperature {temperature:g}"
    asked = "the turn after prompt" if sent.design.warm == "turn" else "prompt"
    if lockstep := sent.design.lockstep:
        setting += f" and inside one fixed batch of {lockstep.members}"
    if sent.design.contrast == "prefill":
        return (
            f"At {setting}, each token of the first reply to prompt {episode.task_id} had the same logprob as "
            f"decoded and as part of a prompt, in all {counted}, as far as {limit} tokens."
        )
    return (
        f"At {setting}, the output for {asked} {episode.task_id}, {reasoning}, "
        f"was the same in all {counted}, as far as {limit} tokens."
    )


def _truth_boundary(sent: SentRequests, findings: Json, cache: Calibration | Uncalibrated, rules: Rules) -> str:
    in_parts = sent.observed.steps is not None
    has_counters = bool(sent.observed.spans) and sent.observed.spans[0].before.counters is not None
    hidden, unlisted = findings["hidden_reasoning"], findings["unlisted_tokens"]
    beside_logprobs = hidden and rules.replies_as_sent and "logprobs" in findings["compared"]
    limits = {
        "The server was not launched by the harness, so its weights and hardware were not checked.": (
            sent.boots[0].machine is None
        ),
        "The engine shared its GPU with other replicas.": (sent.boots[0].machine or {}).get("engines_on_gpu"),
        "A request of its batch failed, which ends the attempt for every member.": "failed_member" in findings,
        "Some repeats failed, and were left out.": sent.lost and not sent.failure,
        "An earlier attempt was interrupted, and its replies are unknown.": findings["interrupted"] and not in_parts,
        "An earlier attempt was interrupted, and the replies that it had got were alike.": (
            findings["interrupted"] and in_parts and sent.design.contrast != "repeat"
        ),
        "The attempt was interrupted, and is judged by the replies that it had got.": sent.failure == "interrupted",
        f"The repeats were made in {len(sent.boots)} stretches, and the server may have been restarted between them.": (
            sent.design.contrast == "repeat" and len(sent.boots) > 1
        ),
        "The server's counters were not read after a stretch that was cut off, so other traffic was not ruled out.": (
            has_counters and sent.unwatched_stretches
        ),
        "The server cut a reply before max_tokens.": findings["cut_by_context"] is not None,
        "The server has no counters, so other traffic was not ruled out.": sent.observed.spans and not has_counters,
        "Some logprobs were not finite numbers, and were left out of the drift.": findings.get("nan_logprobs"),
        "The replies have no logprobs.": findings["compared"] and "logprobs" not in findings["compared"],
        "The provider hides or sums up its reasoning, so only text and token counts were compared.": (
            hidden and not beside_logprobs
        ),
        "The provider hides or sums up its reasoning, so that was compared only by its token count.": beside_logprobs,
        "Only text was compared.": findings["compared"] == ["text"] and not hidden,
        "The server left some tokens out of its list, and those were compared only as text.": unlisted,
    }
    opening = (
        "This record establishes only what one server returned for one prompt in these requests.",
        "It states a pattern, not a cause.",
    )
    conditions = _condition_sentences(sent, findings["proven"], cache)
    return " ".join([*opening, *conditions, *(sentence for sentence, holds in limits.items() if holds)])


def _on_stops(replies: Sequence[Reply], request: Json, rules: Rules) -> str:
    if not stop_strings(request, rules):
        return ""
    answers = (answer_and_reasoning(reply, rules)[0] for reply in replies)
    if any(before_stop(answer, request, rules) != answer for answer in answers):
        return " The server went on past a stop string, and all that it wrote was compared."
    return " A reply ends at a stop string, so nothing after one was compared."


def _condition_sentences(sent: SentRequests, proven: bool, cache: Calibration | Uncalibrated) -> list[str]:
    design = sent.design
    if not proven:
        subject = {"cache": "the cache", "load": "load", "boot": "restarts", "repeat": "how they were served"}
        return [f"It supports no claim on {subject.get(design.contrast, design.contrast)}."]
    if isinstance(cache, Uncalibrated) or not any(step.needs_proof for step in sent.steps):
        sentences = ["The cache state was not held."]
    elif cache.off:
        sentences = ["The engine was started without a prefix cache and reported no hit, so no request was warm."]
    else:
        sentences = ["Cache states rest on the server's own counts."]
        if not cache.forces_cold:
            sentences.append("Cold could not be forced, so each reply was classed by its count.")
    if design.contrast == "load" and sent.observed.surrounding:
        sentences.append(
            f"The reply was so short that the other {design.batch - 1} requests of each batch were started first. "
            "The server's own gauge showed them running beside it, or just before and just after it."
        )
    elif design.contrast == "load":
        sentences.append(
            f"The server's own gauge showed {design.batch} requests running in each batch, at some moment."
        )
    elif design.batch > 1:
        seen = "what the provider batched is unknown" if sent.boots[0].hosting else "the server ran that many at once"
        sentences.append(f"Up to {design.batch} were sent together, and {seen}.")
    if design.lockstep:
        sentences.append(
            f"Its batch of {design.lockstep.members} was queued whole and in the same order at every step, with no "
            "other traffic. All members changed state together, and a fork in one changes the batch for the rest. "
            "It says nothing about this prompt alone."
        )
    if design.contrast == "boot":
        sentences.append(f"The engine was started {design.chains} times for it, and its caches on disk were kept.")
    return sentences
