"""A challenge's verdict: one reply against the expected answer."""

from studyseal.adapters.wire import Json, Reply, Unusable, requests
from studyseal.harness.evidence.receipts import Attempt, Boot
from studyseal.harness.verifiers.answers import grade
from studyseal.harness.verifiers.challenge import checks
from studyseal.harness.verifiers.challenge.design import Design
from studyseal.harness.verifiers.cited import Cited
from studyseal.harness.verifiers.proof.hosted import annotated
from studyseal.harness.verifiers.reading import NOT_WHOLE, answer_was_cut, prompt_was_cut, read, was_redacted
from studyseal.harness.verifiers.records import Status, Verdict
from studyseal.harness.verifiers.thinking import answer_to, is_blank
from studyseal.harness.verifiers.versions import Rules

EXCERPT = 200
# The reason that a usable answer has until the researcher's own verifier has seen it.
AWAITS_OWN = "own_verifier"


def judge(attempt: Attempt, cited: Cited, rules: Rules) -> Verdict:
    episode, design = attempt.episode, Design.model_validate(attempt.episode.design)
    common = {"family": design.family, "attempt": attempt.attempt}
    if design.verifier == checks.PRIMALITY:
        return _primality(checks.whole_number(design.expected or ""), common)
    [exchange], [boot] = attempt.exchanges, cited.boots
    if not requests.holds(exchange, episode.request):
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
        expression=design.verifier
        if design.verifier_sha256 or design.answer
        else checks.CHECKS[design.verifier].expression,
        truth_boundary=" ".join(sentences),
        actual_inference=isinstance(reply, Reply),
        kind=design.verifier,
        version=design.verifier_sha256,
    )
    return annotated(verdict, attempt, cited, rules)


def _outcome(reply: Reply | Unusable, request: Json, design: Design, boot: Boot, rules: Rules) -> tuple[Status, Json]:
    if isinstance(reply, Unusable):
        return "ROUTE_ERROR", {"reason": reply.reason, "answer": None, "parsed": None}
    answer = answer_to(reply, design.expected, rules)
    findings: Json = {"reason": None, "answer": answer[:EXCERPT], "parsed": None}
    if prompt_was_cut(reply, request, boot.reported.get("context"), rules):
        return "ABSTAINED", findings | {"reason": "prompt_cut"}
    if answer_was_cut(reply, request, design.expected, rules):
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
    value_of = checks.CHECKS[design.verifier].read
    expected = value_of(design.expected or "")
    try:
        return "PROVEN" if value_of(answer) == expected else "CONTRADICTED", findings | {"parsed": True}
    except ValueError:
        return "CONTRADICTED", findings | {"parsed": False}


def _primality(number: int, common: Json) -> Verdict:
    return Verdict(
        status="PROVEN" if checks.is_prime(number) else "CONTRADICTED",
        findings={"reason": None, **common},
        claim=f"{number} is a prime number.",
        expression=f"is_prime({number})",
        truth_boundary="This record establishes only whether this number is prime. No model took part.",
        actual_inference=False,
        kind=checks.PRIMALITY,
    )
