"""The `challenge` kind and its study keys: one prompt, one reply, and a rule that compares it with the expected one."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from studyseal.adapters.wire import Json
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.plan import Episode, Header
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.kinds.challenge.present import ChallengePresenter, ChallengeReporter
from studyseal.harness.plugins.kind import Block, Kind, Outcome, Task
from studyseal.harness.study.document import validated_value
from studyseal.harness.study.files import CHALLENGES, path_from_study, suggestion
from studyseal.harness.study.items import Item
from studyseal.harness.study.prompts import Prompt, PromptBlock, shared_keys
from studyseal.harness.verifiers import challenge
from studyseal.harness.verifiers.challenge import PRIMALITY, Design, judge
from studyseal.harness.verifiers.verdicts import OwnCode

KEYS = ("id", "prompt", "messages", "expected", "verifier", "family", "number")
NAMES = (*challenge.CHECKS, challenge.PRIMALITY)


class ChallengeBlock(PromptBlock):
    """Tasks with known answers, as in a benchmark. Each is asked once, and a fixed rule judges the reply."""

    tasks_file: str = Field(str(CHALLENGES), alias="tasks", description="A data file, a glob or an hf:// address.")
    verifier: str | None = Field(None, description="The rule for every row: a built-in one, or FILE.py:FUNCTION.")
    max_tokens: int = Field(1024, ge=1, description="The most tokens in a reply. One that is cut there abstains.")
    top_logprobs: int | None = Field(None, ge=1, le=20, description="Keep this many logprobs for each token.")

    @model_validator(mode="after")
    def _has_one_judge(self) -> Self:
        if self.answer and self.verifier:
            raise ValueError("`answer` finds and compares the answer itself. Remove it or `verifier`")
        return self

    @property
    def source(self) -> str:
        return self.tasks_file

    def tasks(self, folder: Path) -> Iterator[Task]:
        code = functools.cache(lambda file: OwnCode.read(path_from_study(folder, file)))
        for prompt in self.prompts_in(folder, KEYS):
            yield from self._samples(prompt, code)

    def _verifier_of(self, item: Item) -> str:
        return self.answer.kind if self.answer else self.verifier or item.label("verifier", "literal_match")

    def family_of(self, item: Item) -> str:
        """By default the verifier's name, without the folder of a researcher's own."""
        return item.label("family", Path(self._verifier_of(item)).name)

    def _samples(self, prompt: Prompt, code: Callable[[str], OwnCode]) -> list[Task]:
        item, name = prompt.item, self._verifier_of(prompt.item)
        file, _, function = name.rpartition(":")
        own = code(file) if file else None
        if not (own or self.answer or name in NAMES):
            raise item.row.error(f"there is no verifier `{name}`. {suggestion(name, NAMES).rstrip('.')}")
        design = Design(
            family=self.family_of(item),
            verifier=own.named(function) if own else name,
            expected=item.text("expected") if own else self.expected_of(item) if self.answer else _expected(item, name),
            answer=prompt.answer,
            verifier_sha256=own and own.sha256,
        ).model_dump(mode="json")
        if name == challenge.PRIMALITY:
            return [Task(item.id, {}, design, item.id)]
        if not own:
            self.refuse_index(item, design["expected"])
        request = {"messages": prompt.messages(), "max_tokens": self.max_tokens, **self.request_settings()}
        request |= {"logprobs": True, "top_logprobs": self.top_logprobs} if self.top_logprobs else {}
        return [Task(item.id, request, design | {"sample": n + 1}, item.id, n, own) for n in range(self.samples)]

    def tables(self) -> tuple[str, ...]:
        return "challenge", "challenge_outcomes"


def _expected(item: Item, verifier: str) -> str:
    key = "number" if verifier == challenge.PRIMALITY else "expected"
    text = item.one_answer() if verifier in ("literal_match", "exact_arithmetic") else item.text(key)
    given = item.fields.get(key)
    if text is None:
        raise item.lacks(key)
    if verifier == "exact_multiline_match" and isinstance(given, list) and all(isinstance(i, str) for i in given):
        text = "\n".join(given)
    try:
        (challenge.whole_number if verifier == challenge.PRIMALITY else challenge.CHECKS[verifier].read)(text)
    except ValueError as error:
        raise item.row.error(f"{verifier} cannot use this `{key}`: {error}") from error
    return text


class Challenge(Kind):
    block = ChallengeBlock
    judge = staticmethod(judge)
    presenter = ChallengePresenter()
    reporter = ChallengeReporter()
    unanswered = ("cut_at_max_tokens", "no_answer")
    lasting_findings = ("family", "answer")
    judging_keys = ("task_id", "family", "verifier", "verifier_sha256", "expected", "answer")
    views = ("challenge_episodes",)
    status_tables = ("challenge", "challenge_outcomes")
    request_fields = ("messages", "max_tokens", "logprobs", "top_logprobs", "endpoint", "stop")
    headline_rates = {"challenge": (("family",), {"proven": "rate"})}

    def design_inputs(self, episode: Episode) -> Json:
        """A claim that needs no model keeps its number in `expected`, where that is no answer but the question."""
        is_claim = episode.design.get("verifier") == PRIMALITY
        return super().design_inputs(episode) | ({"number": episode.design.get("expected")} if is_claim else {})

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
        return validated_value(ChallengeBlock, keys | shared_keys(request, place), place)
