"""The `challenge` kind: one prompt, one reply, and a fixed rule that compares it with the expected answer."""

from dataclasses import replace

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode, Header
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.kinds.challenge.block import NAMES, ChallengeBlock
from studyseal.harness.kinds.challenge.present import ChallengePresenter, ChallengeReporter
from studyseal.harness.plugins.kind import Block, Kind, Outcome
from studyseal.harness.study.document import validated_value
from studyseal.harness.verifiers.challenge import PRIMALITY, Design, judge


class Challenge(Kind):
    block = ChallengeBlock
    judge = staticmethod(judge)
    presenter = ChallengePresenter()
    reporter = ChallengeReporter()
    unanswered = ("cut_at_max_tokens", "no_answer")
    views = ("challenge_episodes",)
    status_tables = ("challenge", "challenge_outcomes")
    request_fields = ("messages", "max_tokens", "logprobs", "top_logprobs")
    headline_rates = {"challenge": (("family",), {"proven": "rate"})}

    def described(self, episode: Episode) -> str:
        return str(episode.design["family"])

    def outcome(self, attempt: Attempt, record: Json) -> Outcome:
        sample = attempt.episode.design.get("sample", 1)
        return replace(super().outcome(attempt, record), label_keys=("family",), order=(sample,))

    def counted(self, findings: Json) -> Json:
        return {key: findings[key] for key in ("reason", "parsed") if key in findings}

    def read_back(self, episode: Episode, header: Header, place: str) -> Block:
        design, request = validated_value(Design, episode.design, place), episode.request
        is_known = design.verifier_sha256 or design.answer or design.verifier in NAMES
        if design.verifier_sha256 != header.own_verifiers.get(design.verifier) or not is_known:
            raise InputError(f"{place}: the plan has no verifier `{design.verifier}`.")
        if (design.verifier == PRIMALITY) == bool(request):
            raise InputError(f"{place}: it has a request without a model, or a model without a request.")
        top = request.get("top_logprobs")
        if request.keys() & {"logprobs", "top_logprobs"} and (request.get("logprobs") is not True or top is None):
            raise InputError(f"{place}: `logprobs` is not as Studyseal sets it.")
        keys = {"kind": episode.kind, "top_logprobs": top, "max_tokens": request.get("max_tokens", 1)}
        return validated_value(ChallengeBlock, keys, place)
