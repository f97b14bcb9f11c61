"""An audit's verdict on one model, from the margins of its drawn tokens.

Rounding can swap only tokens that are nearly tied, so an honest server's margins are small, and arise at close calls.
The thresholds are therefore counted in close calls. docs/audit.md says how they were set, and how often they err.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from studyseal.harness.evidence.audits import Reference
from studyseal.harness.evidence.plan import Header, PlannedModel
from studyseal.harness.verifiers.audit.draw import Sample
from studyseal.harness.verifiers.audit.measure import CLOSE_CALL, Margin, Measured

Verdict = Literal["consistent", "inconsistent", "inconclusive"]
FEWEST_TOKENS = 100
# Margins may add up to this many nats, and this many more for each close call. One token's counts as 1 nat at most.
ALLOWANCE, ALLOWANCE_PER_CLOSE_CALL = 1.0, 0.03
# No honest token lies this many nats below the first choice.
LARGEST_MARGIN = 2.0
LARGEST_MEAN_GAP = 0.1
# With this many close calls, the thresholds find such a swap at least 19 times in 20.
POWER = (("another model", 20), ("a 4-bit copy", 100))
MOST_SUSPECTS = 20
# An engine's flags that change at most its rounding. llama.cpp takes each as a variable too.
_HARMLESS_FLAG = re.compile(
    r"(no-)?(enforce-eager|dtype|seed|attention-backend|compilation-config|gpu-memory-utilization|kv-cache-memory-bytes"
    r"|block-size|max-(model-len|num-.+|logprobs)|.+-parallel-size|[tpd]p|enable-(prefix-caching|chunked-prefill)"
    r"|async-scheduling|disable-.+|threads.*|t|ctx-size|c|u?batch-size|u?b|flash-attn|fa|(n-)?gpu-layers|ngl|parallel|np)"
)
CANNOT_SHOW = (
    "who ran the model: a forger who runs the real one passes",
    "that the auditor told the truth, or made no other audit. Make your own",
)


@dataclass(frozen=True)
class Suspect:
    """A drawn reply that the reference would not have written, with its worst token. `token` counts from 0."""

    episode_id: str
    task_id: str
    request: str
    token: int
    written: str
    first_choice: str
    margin: float


@dataclass(frozen=True)
class ModelAudit:
    """The verdict on one of a run's models, and its evidence. Margins and gaps are in nats.

    `replies` counts all that the model gave, `different` those that could be drawn, and `drawn` those that were.
    `left_out` has the reasons for the others, and `unscored` those of drawn passages that got no scores.
    `first_choice` is a share of the `tokens`, and `margin_where_not` the mean over the rest.
    """

    model: str
    reference: str | None
    verdict: Verdict
    reason: str
    replies: int
    different: int
    left_out: dict[str, int]
    drawn: int = 0
    unscored: dict[str, int] = field(default_factory=dict)
    tokens: int = 0
    close_calls: int = 0
    first_choice: float | None = None
    mean_margin: float | None = None
    margin_where_not: float | None = None
    largest_margin: float | None = None
    logprob_gap: float | None = None
    suspects: tuple[Suspect, ...] = ()
    could_tell: tuple[str, ...] = ()
    could_not_tell: tuple[str, ...] = ()


def overall(audits: Sequence[ModelAudit]) -> Verdict:
    verdicts = {audit.verdict for audit in audits}
    if "inconsistent" in verdicts:
        return "inconsistent"
    return "consistent" if verdicts == {"consistent"} else "inconclusive"


def judge_all(
    header: Header, samples: Mapping[str, Sample], scored: Mapping[str, tuple[Reference, Sequence[Measured]]]
) -> list[ModelAudit]:
    """A verdict for each model that has a sample, in the plan's order."""
    models = (model for model in header.models if model.label in samples)
    return [judge(model, samples[model.label], *scored.get(model.label, (None, ()))) for model in models]


def judge(model: PlannedModel, sample: Sample, reference: Reference | None, found: Sequence[Measured]) -> ModelAudit:
    counts = (sample.replies, sample.different, dict(sample.left_out.most_common()))
    if reference is None:
        return ModelAudit(model.label, None, "inconclusive", _why_not_scored(sample), *counts)
    margins = [margin for each in found for margin in each.margins]
    misses, gaps = [each.nats for each in margins if each.nats], [each.gap for each in margins if each.gap is not None]
    suspects = _suspects(found)
    audit = ModelAudit(
        *(model.label, reference.title, "inconclusive", "", *counts),
        drawn=len({each.passage.exchange for each in found}),
        unscored=dict(Counter(each.unscored for each in found if each.unscored)),
        tokens=len(margins),
        close_calls=_close_calls(margins),
        first_choice=_mean([not each.nats for each in margins]),
        mean_margin=_mean([each.nats for each in margins]),
        margin_where_not=_mean(misses),
        largest_margin=round(max(misses), 4) if misses else None,
        logprob_gap=_mean([min(gap, LARGEST_MARGIN) for gap in gaps]),
        suspects=tuple(suspects[:MOST_SUSPECTS]),
    )
    faults = _faults(found, len(suspects), audit.logprob_gap if len(gaps) >= FEWEST_TOKENS else None)
    verdict, reason = _verdict(audit, next(faults, None), next(_doubts(model, reference, found), None))
    could, could_not = _power(audit)
    return replace(audit, verdict=verdict, reason=reason, could_tell=could, could_not_tell=could_not)


def _why_not_scored(sample: Sample) -> str:
    if sample.needs_reference:
        return "No weights were named to score its replies under. Name them with --model."
    if sample.passages:
        return f"No drawn reply can be scored. The first cannot, since {sample.passages[0].unscorable}."
    if not sample.left_out:
        return "It gave no reply."
    return f"No reply can be audited. They were {'; or '.join(reason for reason, _ in sample.left_out.most_common())}."


def _verdict(audit: ModelAudit, fault: str | None, doubt: str | None) -> tuple[Verdict, str]:
    if fault and audit.tokens >= FEWEST_TOKENS:
        return ("inconclusive", f"{fault} But {doubt}") if doubt else ("inconsistent", fault)
    # Otherwise a forger would only have to spoil the counts of the replies that were changed.
    if audit.unscored:
        counts = (
            f"{count} drawn passage(s) could not be scored, since {why}." for why, count in audit.unscored.items()
        )
        return "inconclusive", " ".join(counts)
    if audit.tokens < FEWEST_TOKENS:
        return "inconclusive", f"Too few tokens were scored: {audit.tokens}, and a verdict needs {FEWEST_TOKENS}."
    if audit.close_calls < (needed := POWER[0][1]):
        few = f"Too few tokens were close calls: {audit.close_calls}, and telling models apart needs {needed}."
        return "inconclusive", f"{few} Most models would write this text."
    return "consistent", "The reference could have written the tokens that were scored."


def _faults(found: Sequence[Measured], suspects: int, gap: float | None) -> Iterator[str]:
    """Each way in which the evidence is beyond an honest server's. A few bad replies are told from bad weights."""
    others = [margin for each in found if not _is_suspect(each.margins) for margin in each.margins]
    everything = [margin for each in found for margin in each.margins]
    if _is_beyond_rounding(others) or (_is_beyond_rounding(everything) and 2 * len(others) < len(everything)):
        yield "The replies leave the reference's first choice by more than rounding explains."
    if suspects:
        yield f"The reference would not have written {suspects} of the drawn replies."
    if _is_beyond_rounding(everything):
        yield "Taken together, the replies leave the reference's first choice by more than rounding explains."
    if gap is not None and gap > LARGEST_MEAN_GAP:
        yield "The stored logprobs are further from the reference's than rounding explains."


def _doubts(model: PlannedModel, reference: Reference, found: Sequence[Measured]) -> Iterator[str]:
    """What an honest server may have done, and the reference did not. Each completes a sentence after "But"."""
    flags = [word.partition("=")[0] for word in model.args if re.match("--?[a-zA-Z]|<withheld", word)]
    flags += [name for name in model.env if name.startswith("LLAMA_ARG_")]
    for flag in flags if model.reach == "engine" and reference.machine else ():
        if not _HARMLESS_FLAG.fullmatch(flag.removeprefix("LLAMA_ARG_").lstrip("-").lower().replace("_", "-")):
            yield f"the run's engine had {flag[:40]}. Start such a server, and name it with --model and --base-url."
    penalises = reference.penalty not in (None, 1) or model.provider == "ollama"
    if penalises and any(not each.passage.request.keys() & {"repetition_penalty", "repeat_penalty"} for each in found):
        yield (
            "servers apply a repetition penalty to this model by default, and the requests did not turn it off. Run "
            "the study with `repetition_penalty: 1` under `sampling`."
        )


def _close_calls(margins: Sequence[Margin]) -> int:
    return sum(each.lead < CLOSE_CALL for each in margins)


def _is_beyond_rounding(margins: Sequence[Margin]) -> bool:
    total = math.fsum(min(each.nats, 1) for each in margins)
    return total > ALLOWANCE + ALLOWANCE_PER_CLOSE_CALL * _close_calls(margins)


def _is_suspect(margins: Sequence[Margin]) -> bool:
    return _is_beyond_rounding(margins) or any(each.nats > LARGEST_MARGIN for each in margins)


def _suspects(found: Sequence[Measured]) -> list[Suspect]:
    """One for each reply with a passage that is beyond rounding by itself, the worst first."""
    worst = [(max(e.margins, key=lambda m: m.nats), e.passage) for e in found if _is_suspect(e.margins)]
    by_reply = {}
    for margin, passage in sorted(worst, key=lambda pair: pair[0].nats):
        place = (passage.episode_id, passage.task_id, passage.exchange.intent, margin.place)
        by_reply[passage.exchange] = Suspect(
            *place, margin.scored.written.text, margin.scored.first.text, round(margin.nats, 4)
        )
    return sorted(by_reply.values(), key=lambda suspect: -suspect.margin)


def _power(audit: ModelAudit) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """What this many tokens could have told from the reference, and what not."""
    could, could_not = list[str](), list[str]()
    for swap, needed in POWER:
        (could if audit.close_calls >= needed and audit.tokens >= FEWEST_TOKENS else could_not).append(swap)
    if audit.tokens >= FEWEST_TOKENS:
        could.append(f"a scored token that was changed to one over {LARGEST_MARGIN:g} nats less likely")
    could_not += ["8-bit weights from 16-bit ones", "a change to a near tie, or to a token that was not scored"]
    return tuple(could), tuple(could_not)


def _mean(values: Sequence[float]) -> float | None:
    return round(math.fsum(values) / len(values), 4) if values else None
