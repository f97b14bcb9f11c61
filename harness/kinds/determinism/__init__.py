"""The `determinism` kind: one prompt, sent several times under controlled conditions, to see if the replies differ."""

from collections.abc import Iterator

from studyseal.adapters.wire import Hosting, Json, Observation
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode, Header
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.evidence.usage import Usage, estimated_usage
from studyseal.harness.kinds.determinism.block import DeterminismBlock
from studyseal.harness.kinds.determinism.collect import collect_across_boots, collect_episode
from studyseal.harness.kinds.determinism.findings import DeterminismReporter
from studyseal.harness.kinds.determinism.present import DeterminismPresenter
from studyseal.harness.kinds.forks import arm_names
from studyseal.harness.plugins.kind import ANY_STATE, FIRST_TURN, Block, ComparedReply, Kind, Needs, Outcome
from studyseal.harness.study.document import validated_value
from studyseal.harness.verifiers.determinism.design import HEAD_START_TOKENS, UNCOMPARED, Design, is_series
from studyseal.harness.verifiers.determinism.judge import judge

# Estimates assume the kind of provider that needs the most requests: one whose warm requests must first be primed.
COSTLIEST_HOSTING = Hosting(provider="", cold="uncached", omits_zero=False, left_out={}, price=None)
# The most tokens that a chat template adds for one more turn.
TURN_TOKENS = 32
# The findings that tables count as they are.
COUNTED = (
    *("reason", "pattern", "complete", "proven", "diverged", "fork"),
    *("logprobs_differ", "cut_at_max_tokens", "cut_by_context"),
)


class Determinism(Kind):
    block = DeterminismBlock
    collect = staticmethod(collect_episode)
    collect_across_boots = staticmethod(collect_across_boots)
    judge = staticmethod(judge)
    keeps_parts = staticmethod(is_series)
    presenter = DeterminismPresenter()
    reporter = DeterminismReporter()
    views = ("models", "paired_bound", "effect_bound", "determinism_episodes", "boots")
    setting_tables = ("engine_settings",)
    status_tables = ("determinism_outcomes",)
    request_fields = ("messages", "max_tokens", "logprobs", "top_logprobs", "endpoint")
    headline_rates = {"determinism": (("contrast", "comparison"), {"divergence": "rate"})}

    def proves_cache(self, episode: Episode) -> bool:
        return not is_series(episode) or episode.design["state"] is not None

    def needs(self, episode: Episode) -> Needs:
        return Needs(alone=True, batch=episode.design["batch"], boots=episode.design["contrast"] == "boot")

    def largest_request(self, episode: Episode) -> Json:
        return episode.request | {"max_tokens": episode.request["max_tokens"] + _extra_tokens(episode)}

    def estimate(self, episode: Episode) -> Usage:
        design = Design.model_validate(episode.design)
        usage = estimated_usage(episode.request, sum(map(len, design.waves(Observation(), COSTLIEST_HOSTING))))
        return usage + Usage(input_tokens=usage.requests * _extra_tokens(episode) * (design.warm == "turn"))

    def described(self, episode: Episode) -> str:
        design = episode.design
        if is_series(episode):
            return str(design["title"])
        chain = {"load": ("alone", "batched"), "boot": ("first", "cold", "cold")}.get(design["contrast"])
        return f"{design['title']}: {design['chains']} x ({', '.join(chain or design['sequence'])})"

    def outcome(self, attempt: Attempt, record: Json) -> Outcome:
        design, findings = attempt.episode.design, record["verifier"]["findings"]
        return Outcome(
            {"divergence": findings["diverged"]},
            replies=list(_compared_replies(attempt, findings)),
            unscored=None if findings["complete"] else findings["reason"] or "incomplete",
            order=(design["sample"], design["hit"] or 0),
            contrast=design["title"],
        )

    def counted(self, findings: Json) -> Json:
        counted = {key: findings[key] for key in COUNTED if key in findings}
        if "comparisons" in findings:
            counted["comparisons"] = [(pair["name"], pair["differing"]) for pair in findings["comparisons"] or ()]
        if "arms" in findings:
            # Tables count which answers are equal. How a verifier spells them does not matter.
            answers = [answer for arm in findings["arms"] or () for answer in arm.get("answers") or ()]
            numbers: dict[str | None, int] = {None: 0}
            spelt = (findings.get("expected_answer"), *answers)
            counted["answers"] = [numbers.setdefault(answer, len(numbers)) for answer in spelt]
        return counted

    def read_back(self, episode: Episode, header: Header, place: str) -> Block:
        request = episode.request
        if request.get("logprobs") is not True or request.get("endpoint", "completions") != "completions":
            raise InputError(f"{place}: `logprobs` or `endpoint` is not as Studyseal sets it.")
        keys = {key: request.get(key) for key in ("max_tokens", "top_logprobs")}
        keys |= {"kind": episode.kind, "endpoint": request.get("endpoint", "chat")}
        design = validated_value(Design, episode.design, place)
        return validated_value(DeterminismBlock, keys | _contrast_keys(design), place)


def _compared_replies(attempt: Attempt, findings: Json) -> Iterator[ComparedReply]:
    arms = arm_names(findings)
    for position, exchange in enumerate(attempt.exchanges):
        if exchange.intent == "prime" and attempt.episode.design["warm"] == "turn":
            yield ComparedReply(exchange, FIRST_TURN, FIRST_TURN)
        elif exchange.intent not in UNCOMPARED:
            arm = arms.get(position, exchange.intent)
            # An arm's name may end in the number of its boot, which means nothing in another run.
            yield ComparedReply(exchange, arm, arm.split()[0] if findings["proven"] else ANY_STATE)


def _extra_tokens(episode: Episode) -> int:
    """The most tokens by which a request of the episode, with its reply, outgrows the planned one."""
    if follow_up := episode.design["follow_up"]:
        return int(episode.request["max_tokens"]) + len(follow_up.encode()) + TURN_TOKENS
    return HEAD_START_TOKENS if episode.design["contrast"] == "load" else 0


def _contrast_keys(design: Design) -> Json:
    """The study keys that give this design. Defaults are left out, since a block refuses a key that it cannot use."""
    usual = {"prefix": ("cold", "warm"), "turn": ("warm", "cold")}.get(design.warm, ())
    given = {
        "contrast": design.contrast,
        "repeats" if design.contrast == "repeat" else "chains": design.chains,
        "warm": None if design.warm == "repeat" else design.warm,
        "sequence": None if design.sequence == usual else design.sequence,
        "hits": design.hit and [design.hit],
        "follow_up": design.follow_up,
        "state": design.state,
        "batch": None if design.batch == 1 and design.contrast != "load" else design.batch,
    }
    return {key: value for key, value in given.items() if value is not None}
