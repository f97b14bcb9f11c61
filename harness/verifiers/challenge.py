"""The challenge verifier: one reply, compared with the expected answer by a fixed rule."""

import json
import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from studyseal.adapters.wire import Json, Reply, Stored, Unusable, stored
from studyseal.harness.evidence.canonical import without_duplicates
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers.answers import Parser, grade
from studyseal.harness.verifiers.proof import with_provider_facts
from studyseal.harness.verifiers.reading import NOT_WHOLE, prompt_may_be_cut, read, was_redacted
from studyseal.harness.verifiers.records import Cited, Status, Verdict
from studyseal.harness.verifiers.stops import as_sent, whole_answer
from studyseal.harness.verifiers.thinking import answer_to, is_blank
from studyseal.harness.verifiers.verdicts import AWAITS_OWN
from studyseal.harness.verifiers.versions import Rules

PRIMALITY = "deterministic-primality-64bit"
# With these bases, Miller-Rabin is exact below 3.18e23.
BASES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
_NUMBER = re.compile(r"[+-]?([0-9]{1,300}(\.[0-9]{1,300}|/[1-9][0-9]{0,300})?|\.[0-9]{1,300})")
# How many characters of an answer its record keeps.
EXCERPT = 200


class Design(Stored):
    """A challenge as the plan holds it. None of this reaches the model.

    `expected` is always text. A researcher's own `verifier` is FILE:FUNCTION, and comes with the file's digest.
    """

    family: str
    verifier: str
    expected: str | None
    sample: int = 1
    answer: Parser | None = None
    verifier_sha256: str | None = None


@dataclass(frozen=True)
class Check:
    """A built-in rule. Answer and expected text match if `read` gives them equal values.

    `read` raises ValueError for text that is not of its form.
    """

    expression: str
    read: Callable[[str], object]


def _literal(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip())


def _lines(text: str) -> list[str]:
    return [line.rstrip() for line in _literal(text).split("\n")]


def _number(text: str) -> Fraction:
    if not _NUMBER.fullmatch(plain := text.strip().replace("\N{MINUS SIGN}", "-")):
        raise ValueError("it is not a number such as 12, -0.5 or 3/4")
    return Fraction(plain)


def _json(text: str) -> object:
    def number(spelt: str) -> tuple[Decimal]:
        """In a tuple, since Python takes true for 1."""
        return (Decimal(spelt),)

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not JSON")

    try:
        return json.loads(
            _literal(text),
            object_pairs_hook=without_duplicates,
            parse_int=number,
            parse_float=number,
            parse_constant=refuse,
        )
    except (RecursionError, ArithmeticError) as error:
        raise ValueError("it is too deep or too large") from error


CHECKS = {
    "literal_match": Check("exact_match", _literal),
    "exact_multiline_match": Check("exact_match", _lines),
    "exact_arithmetic": Check("exact_match", _number),
    "json_match": Check("equal_json", _json),
}


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", text) or int(text) >= 2**64:
        raise ValueError("it is not a whole number from 0 to 2^64 - 1")
    return int(text)


def is_prime(number: int) -> bool:
    if number < 2 or any(number % base == 0 for base in BASES):
        return number in BASES
    twos = ((number - 1) & (1 - number)).bit_length() - 1
    odd = (number - 1) >> twos
    return all(
        pow(base, odd, number) == 1 or any(pow(base, odd << step, number) == number - 1 for step in range(twos))
        for base in BASES
    )


def judge(attempt: Attempt, cited: Cited, rules: Rules) -> Verdict:
    episode, design = attempt.episode, Design.model_validate(attempt.episode.design)
    common = {"family": design.family, "attempt": attempt.attempt}
    if design.verifier == PRIMALITY:
        return _primality(whole_number(design.expected or ""), common)
    [exchange], [boot] = attempt.exchanges, cited.boots
    if not stored.holds(exchange, as_sent(episode.request, boot)):
        raise ValueError("its request is not the plan's")
    reply = read(exchange, rules)
    status, findings = _outcome(reply, episode.request, design, boot, rules)
    if was_redacted([exchange]) and (status == "CONTRADICTED" or findings["reason"] == AWAITS_OWN):
        status, findings = "ABSTAINED", findings | {"reason": "reply_redacted"}
    sentences = ["This record establishes only what was answered once, and what a fixed rule makes of that answer."]
    if findings["reason"] in NOT_WHOLE:
        sentences.append(NOT_WHOLE[findings["reason"]])
    if boot.machine is None:
        sentences.append("The server was not launched by the harness, so its weights and hardware were not checked.")
    verdict = Verdict(
        status=status,
        findings=findings | common,
        claim=f"The answer to task {episode.task_id} was the expected one.",
        expression=design.verifier if design.verifier_sha256 or design.answer else CHECKS[design.verifier].expression,
        truth_boundary=" ".join(sentences),
        actual_inference=isinstance(reply, Reply),
        kind=design.verifier,
        version=design.verifier_sha256,
    )
    return with_provider_facts(verdict, attempt, cited, rules, nothing_shown={"parsed": None})


def _outcome(reply: Reply | Unusable, request: Json, design: Design, boot: Boot, rules: Rules) -> tuple[Status, Json]:
    """The status and findings for one reply."""
    if isinstance(reply, Unusable):
        return "ROUTE_ERROR", {"reason": reply.reason, "answer": None, "parsed": None}
    said = answer_to(reply, design.expected, rules)
    answer = whole_answer(said, reply, request, design.expected, boot, rules)
    findings: Json = {"reason": None, "answer": (answer or said)[:EXCERPT], "parsed": None}
    if prompt_may_be_cut(reply, request, boot.reported, rules):
        return "ABSTAINED", findings | {"reason": "prompt_cut"}
    if answer is None:
        return "ABSTAINED", findings | {"reason": "cut_at_max_tokens"}
    if is_blank(answer, rules):
        return "ABSTAINED", findings | {"reason": "no_answer"}
    if design.verifier_sha256:
        return "ABSTAINED", findings | {"reason": AWAITS_OWN}
    if design.answer:
        graded = grade(design.answer, answer, design.expected or "", rules)
        findings |= {"parsed": graded.answer is not None, "parsed_answer": graded.answer}
        if graded.equal is None:
            return "ABSTAINED", findings | {"reason": graded.reason}
        return "PROVEN" if graded.equal else "CONTRADICTED", findings
    value_of = CHECKS[design.verifier].read
    expected = value_of(design.expected or "")
    try:
        return "PROVEN" if value_of(answer) == expected else "CONTRADICTED", findings | {"parsed": True}
    except ValueError:
        return "CONTRADICTED", findings | {"parsed": False}


def _primality(number: int, common: Json) -> Verdict:
    return Verdict(
        status="PROVEN" if is_prime(number) else "CONTRADICTED",
        findings={"reason": None, **common},
        claim=f"{number} is a prime number.",
        expression=f"is_prime({number})",
        truth_boundary="This record establishes only whether this number is prime. No model took part.",
        actual_inference=False,
        kind=PRIMALITY,
    )
