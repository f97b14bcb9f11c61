"""A determinism record's claim and truth boundary."""

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.verifiers.determinism.sent import Sent
from studyseal.harness.verifiers.proof.calibration import Calibration, Uncalibrated


def claim(episode: Episode, sent: Sent, findings: Json) -> str:
    cut, requests = findings["cut_by_context"], sum(step.compared for step in sent.steps)
    answered = sum(each.step.compared for each in sent.answered)
    counted = f"{answered} requests that got a reply" if sent.lost and not sent.failure else f"{requests} requests"
    reasoning = "but for its hidden reasoning" if findings["hidden_reasoning"] else "reasoning included"
    limit = episode.request["max_tokens"] if cut is None else cut
    temperature = episode.request.get("temperature")
    setting = "the server's default temperature" if temperature is None else f"temperature {temperature:g}"
    asked = "the turn after prompt" if sent.design.warm == "turn" else "prompt"
    return (
        f"At {setting}, the output for {asked} {episode.task_id}, {reasoning}, "
        f"was the same in all {counted}, as far as {limit} tokens."
    )


def truth_boundary(sent: Sent, findings: Json, cache: Calibration | Uncalibrated) -> str:
    in_parts = sent.observed.steps is not None
    has_counters = bool(sent.observed.spans) and sent.observed.spans[0].before.counters is not None
    limits = {
        "The server was not launched by the harness, so its weights and hardware were not checked.": (
            sent.boots[0].machine is None
        ),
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
        "The replies have no logprobs.": findings["compared"] and "logprobs" not in findings["compared"],
        "The provider hides or sums up its reasoning, so only text and token counts were compared.": findings[
            "hidden_reasoning"
        ],
        "Only text was compared.": findings["compared"] == ["text"] and not findings["hidden_reasoning"],
        "The server left some tokens out of its list, and those were compared only as text.": findings[
            "unlisted_tokens"
        ],
    }
    opening = (
        "This record establishes only what one server returned for one prompt in these requests.",
        "It states a pattern, not a cause.",
    )
    conditions = _conditions(sent, findings["proven"], cache)
    return " ".join([*opening, *conditions, *(sentence for sentence, holds in limits.items() if holds)])


def _conditions(sent: Sent, proven: bool, cache: Calibration | Uncalibrated) -> list[str]:
    design = sent.design
    if not proven:
        subject = {"cache": "the cache", "load": "load", "boot": "restarts", "repeat": "how they were served"}
        return [f"It supports no claim on {subject[design.contrast]}."]
    if isinstance(cache, Uncalibrated) or not any(step.held for step in sent.steps):
        sentences = ["The cache state was not held."]
    elif cache.off:
        sentences = ["The engine was started without a prefix cache and reported no hit, so no request was warm."]
    else:
        sentences = ["Cache states rest on the server's own counts."]
        sentences += ["Cold could not be forced, so each reply was classed by its count."] * (not cache.forces_cold)
    if design.contrast == "load":
        sentences.append(
            f"The server's own gauge showed {design.batch} requests running in each batch, at some moment."
        )
    elif design.batch > 1:
        seen = "what the provider batched is unknown" if sent.boots[0].hosting else "the server ran that many at once"
        sentences.append(f"Up to {design.batch} were sent together, and {seen}.")
    if design.contrast == "boot":
        sentences.append(f"The engine was started {design.chains} times for it, and its caches on disk were kept.")
    return sentences
