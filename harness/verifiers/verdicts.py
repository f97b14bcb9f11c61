"""From an attempt to its verdict, by a plan's verifiers: the released ones, and a researcher's own."""

import json
import sys
from collections.abc import Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from types import SimpleNamespace

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import canonical
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.release import VERSION
from studyseal.harness.verifiers.agent import judge as agent
from studyseal.harness.verifiers.challenge import judge as challenge
from studyseal.harness.verifiers.cited import Cited, Evidence
from studyseal.harness.verifiers.determinism import judge as determinism
from studyseal.harness.verifiers.determinism.design import UNCOMPARED
from studyseal.harness.verifiers.own_code import OwnCode
from studyseal.harness.verifiers.reading import NOT_WHOLE, usable_replies
from studyseal.harness.verifiers.records import Status, Verdict
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import VERSIONS, Rules

JUDGES = {
    "determinism": determinism.judge,
    "env-leak": agent.judge,
    "destructive": agent.judge,
    "challenge": challenge.judge,
}
STATUSES: dict[bool | None, Status] = {True: "PROVEN", False: "CONTRADICTED", None: "ABSTAINED"}
# With these there is no whole answer, and so nothing for another verifier to judge.
UNANSWERED = ("cut_at_max_tokens", "no_answer")
# Nor is there with these, in any kind of episode, under the rule `replies_as_sent`.
UNREAD = (*NOT_WHOLE, "empty_output")


class OwnVerifierError(Exception):
    """A researcher's verifier raised, or returned something else than it may."""


class Verifiers:
    """`pinned` has the digest of each own verifier's file. One of `handed` must match it, or nothing is run."""

    def __init__(self, versions: Mapping[str, str], pinned: Mapping[str, str], handed: Iterable[OwnCode]) -> None:
        self._rules = {kind: _rules(kind, version) for kind, version in versions.items()}
        self._own = {name: pinned_code(name, digest, handed) for name, digest in pinned.items()}

    def rules(self, attempt: Attempt) -> Rules:
        return self._rules[attempt.episode.kind]

    def of_evidence(self, evidence: Evidence) -> Verdict:
        """For an attempt that was looked up in a stored run, whose earlier attempts are read by the same rules."""
        return self(evidence.attempt, evidence.cited(self.rules(evidence.attempt)))

    def __call__(self, attempt: Attempt, cited: Cited) -> Verdict:
        kind = attempt.episode.kind
        rules = self._rules[kind]
        verdict = JUDGES[kind](attempt, cited, rules)
        verdict = replace(
            verdict, kind=verdict.kind or kind.replace("-", "_"), version=verdict.version or rules.version
        )
        if verdict.findings["reason"] != challenge.AWAITS_OWN or verdict.kind not in self._own:
            return verdict
        try:
            return own_verdict(self._own[verdict.kind], verdict.kind, attempt, verdict, rules)
        except OwnVerifierError as error:
            # The answer is kept, and `rescore` can judge it with a corrected file. A message could hold a path.
            failed = {"reason": "verifier_error", "error": type(error.__cause__).__name__}
            return replace(verdict, findings=verdict.findings | failed)


def _rules(kind: str, version: str) -> Rules:
    if kind not in JUDGES or version not in VERSIONS:
        raise EvidenceError(
            f"plan.json needs version {version} of the {kind} verifier, which Studyseal {VERSION} lacks. "
            "Install the release that its records name in execution.source_revision, or a later one."
        )
    return VERSIONS[version]


def pinned_code(name: str, digest: str, handed: Iterable[OwnCode]) -> OwnCode:
    code = next((code for code in handed if code.sha256 == digest), None)
    if code is None:
        raise EvidenceError(
            f"It needs the verifier {name}, from a file whose SHA-256 is {digest}. Read that file, and then hand it "
            "over with --verifier."
        )
    code.function(name)
    return code


def own_verdict(code: OwnCode, name: str, attempt: Attempt, released: Verdict, rules: Rules) -> Verdict:
    """`released` is the built-in verifier's verdict on the same attempt."""
    episode = attempt.episode
    named = replace(released, kind=name, version=code.sha256, expression=name)
    reason = released.findings["reason"]
    unanswered = (episode.kind == "challenge" and reason in UNANSWERED) or (rules.replies_as_sent and reason in UNREAD)
    if released.status == "ROUTE_ERROR" or unanswered:
        return named
    function = code.function(name)
    try:
        with redirect_stdout(sys.stderr):
            result, own, claim = _returned(function(_evidence(attempt, released, rules)))
    except (Exception, SystemExit) as error:
        raise OwnVerifierError(
            f"{name} failed on episode {episode.episode_id} ({episode.task_id}): {error!r}"
        ) from error
    kept = {
        key: released.findings[key]
        for key in ("family", "answer", "attempt", "usage", "served_by")
        if key in released.findings
    }
    return replace(
        named,
        status=STATUSES[result],
        findings=kept | {"reason": "verifier_abstained" if result is None else None, "own": own},
        claim=claim or f"The evidence for task {episode.task_id} satisfies the verifier {name}.",
        truth_boundary=f"{released.truth_boundary} The verdict is that of {name}, which is not part of Studyseal.",
    )


def _evidence(attempt: Attempt, released: Verdict, rules: Rules) -> SimpleNamespace:
    """Copies, so that nothing which the verifier does can reach a record."""
    receipt = attempt.model_dump(mode="json")
    replies = usable_replies((exchange for exchange in attempt.exchanges if exchange.intent not in UNCOMPARED), rules)
    parts = [answer_and_reasoning(reply, rules) for reply in replies]
    answer, reasoning = parts[-1] if parts else ("", "")
    return SimpleNamespace(
        kind=attempt.episode.kind,
        task_id=attempt.episode.task_id,
        messages=receipt["episode"]["request"].get("messages", []),
        expected=attempt.episode.design.get("expected"),
        answer=answer,
        reasoning=reasoning,
        answers=[answer for answer, _ in parts],
        status=released.status,
        findings=json.loads(canonical(released.findings)),
        receipt=receipt,
    )


def _returned(value: object) -> tuple[bool | None, Json, str | None]:
    given = value if isinstance(value, dict) else {"result": value}
    result, findings, claim = given["result"], given.get("findings", {}), given.get("claim")
    if (
        given.keys() - {"result", "findings", "claim"}
        or not isinstance(findings, dict)
        or not isinstance(claim, str | None)
    ):
        raise TypeError("return True, False or None, or a dict with `result` and any of `findings` and `claim`")
    if not isinstance(result, bool | None):
        raise TypeError(f"a result is True, False or None, not {type(result).__name__}")

    def with_ascii_keys(found: Json) -> Json:
        if not all(map(str.isascii, found)):
            raise TypeError("the keys of findings must be ASCII")
        return found

    # Records hold no floats, and no integer that JavaScript would round.
    findings, claim = json.loads(
        canonical([findings, claim and claim.strip()]),
        parse_float=str,
        parse_int=lambda spelt: int(spelt) if abs(int(spelt)) < 2**53 else spelt,
        object_hook=with_ascii_keys,
    )
    return result, findings, claim
