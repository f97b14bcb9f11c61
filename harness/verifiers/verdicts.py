"""From an attempt to its verdict: by its kind's verifier, which may be a plug-in's, or by a researcher's own.

A researcher's file runs only because the user named it, and never from a run folder.
"""

import ast
import json
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, Protocol, get_args

from studyseal.adapters.errors import is_stop_signal, where_raised
from studyseal.adapters.wire import Json, Unusable
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.release import VERSION
from studyseal.harness.verifiers.proof import with_provider_facts
from studyseal.harness.verifiers.reading import NOT_WHOLE, read, usable_replies
from studyseal.harness.verifiers.records import Cited, EarlierAttempt, Evidence, Status, Verdict
from studyseal.harness.verifiers.stops import before_stop
from studyseal.harness.verifiers.thinking import answer_and_reasoning
from studyseal.harness.verifiers.versions import VERSIONS, Rules

# The reason that a usable answer has until the researcher's own verifier has seen it.
AWAITS_OWN = "own_verifier"
STATUSES: dict[bool | None, Status] = {True: "PROVEN", False: "CONTRADICTED", None: "ABSTAINED"}
# With these reasons there is no whole reply in any kind of episode, under the rule `replies_as_sent`.
UNREAD = (*NOT_WHOLE, "empty_output")


@dataclass(frozen=True)
class OwnCode:
    """A researcher's verifier file. Its bytes are read once, so what runs is what was digested."""

    path: Path
    source: bytes

    @classmethod
    def read(cls, path: Path) -> "OwnCode":
        try:
            source = path.read_bytes()
            ast.parse(source)
        except OSError as error:
            raise InputError(
                f"{path} cannot be read: {error.strerror}. Name a verifier as FILE.py:FUNCTION."
            ) from error
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{path} is not valid Python: {error}.") from error
        return cls(path, source)

    @cached_property
    def sha256(self) -> str:
        return sha256(self.source)

    def named(self, function: str) -> str:
        """The name of one of its functions in plans and records: FILE.py:FUNCTION."""
        return f"{self.path.name}:{function}"

    def function(self, verifier: str) -> Callable[[SimpleNamespace], object]:
        """The function that a verifier's name points to. The first call runs the file."""
        name = verifier.rpartition(":")[2]
        found: Callable[[SimpleNamespace], object] | None = getattr(self._module, name, None)
        if not callable(found):
            raise InputError(f"{self.path} has no function `{name}`. Name a verifier as FILE.py:FUNCTION.")
        return found

    @cached_property
    def _module(self) -> ModuleType:
        # dataclasses looks a class's module up by name.
        module = sys.modules[f"verifier_{self.sha256}"] = ModuleType(f"verifier_{self.sha256}")
        module.__file__ = str(self.path)
        try:
            with redirect_stdout(sys.stderr):
                exec(compile(self.source, self.path, "exec"), module.__dict__)
        except Exception as error:
            raise InputError(f"{self.path} failed while it was loaded: {error!r}.") from error
        return module


class OwnVerifierError(Exception):
    """A researcher's verifier raised, or returned something else than it may."""


class Verifier(Protocol):
    """The part of an episode kind that decides its records."""

    # The reasons to abstain that leave no answer for a researcher's own verifier to judge.
    unanswered: tuple[str, ...] = ()
    # The intents of requests that only prepare or load the server. Such a verifier is not given their replies.
    side_intents: tuple[str, ...] = ()
    # The findings that describe the evidence and not the verdict, and so stay in the record of such a verifier.
    lasting_findings: tuple[str, ...] = ()

    @abstractmethod
    def judge(self, attempt: Attempt, cited: Cited, rules: Rules) -> Verdict:
        """The verdict on one attempt, from its receipt and those that it cites.

        `verify` calls this again and must get the same bytes, so it may use no clock, file, network or randomness.
        """

    def keeps_parts(self, episode: Episode) -> bool:
        """Whether a later attempt goes on from the evidence of the earlier ones, as a series of repeats does."""
        return False

    def is_cited_whole(self, attempt: Attempt) -> bool:
        """Whether the verdict on a later attempt needs all of this one, which is then held in memory until then."""
        return False


class PluginVerifier:
    """A plug-in's verifier, whose verdicts are put into the form of a record and name the package that gave them."""

    def __init__(self, verifier: Verifier, distribution: str, version: str) -> None:
        self._judge, self._distribution, self._version = verifier.judge, distribution, version
        self.unanswered, self.lasting_findings = verifier.unanswered, verifier.lasting_findings
        self.side_intents = verifier.side_intents
        self.keeps_parts, self.is_cited_whole = verifier.keeps_parts, verifier.is_cited_whole
        self._has_failed = False

    def judge(self, attempt: Attempt, cited: Cited, rules: Rules) -> Verdict:
        try:
            with redirect_stdout(sys.stderr):
                verdict = _well_formed(self._judge(attempt.model_copy(deep=True), cited, rules))
        except Exception as error:
            # The evidence is kept, and the run goes on. The error's message could hold a path, so it is only printed.
            self._tell_once(error)
            verdict = Verdict(
                status="ABSTAINED",
                findings={"reason": "verifier_error", "error": type(error).__name__},
                claim=f"The evidence for task {attempt.episode.task_id} satisfies its verifier.",
                expression=attempt.episode.kind,
                truth_boundary="The verifier failed, so this record establishes nothing.",
                actual_inference=True,
            )
        verdict = _within_evidence(verdict, attempt, rules)
        source = f"The verdict is that of the plug-in {self._distribution}, which is not part of Studyseal."
        named = replace(verdict, version=self._version, truth_boundary=f"{verdict.truth_boundary} {source}")
        return with_provider_facts(named, attempt, cited, rules, nothing_shown=dict.fromkeys(named.findings))

    def _tell_once(self, error: Exception) -> None:
        if not self._has_failed:
            cause = f"{error!a}, at {where_raised(error)}"
            print(
                f"The verifier of the plug-in {self._distribution} failed, and so abstains: {cause}.", file=sys.stderr
            )
        self._has_failed = True


def _within_evidence(verdict: Verdict, attempt: Attempt, rules: Rules) -> Verdict:
    """Whatever a plug-in says, an episode that asks a model and has no usable reply is never scored."""
    replies = [read(exchange, rules) for exchange in attempt.exchanges]
    failures = [reply.reason for reply in replies if isinstance(reply, Unusable)]
    if len(failures) < len(replies):
        return verdict
    verdict = replace(verdict, actual_inference=False)
    if failures and verdict.status != "ROUTE_ERROR":
        return replace(verdict, status="ROUTE_ERROR", findings={"reason": failures[-1]})
    if attempt.episode.request and verdict.status in ("PROVEN", "CONTRADICTED"):
        return replace(verdict, status="ABSTAINED", findings={"reason": "no_reply"})
    return verdict


def _well_formed(verdict: Verdict) -> Verdict:
    changes = {"findings": {"reason": None} | verdict.findings, "actual_inference": bool(verdict.actual_inference)}
    verdict = Verdict(**_storable(vars(verdict) | changes))
    texts = (verdict.claim, verdict.expression, verdict.truth_boundary, verdict.kind or "unnamed")
    findings = verdict.findings
    if verdict.status not in get_args(Status) or not all(text.strip() for text in texts):
        raise ValueError("a verdict needs one of the four statuses, a claim, an expression and a truth boundary")
    if not isinstance(findings["reason"], str if verdict.status == "ROUTE_ERROR" else str | None):
        raise TypeError("the `reason` in findings is text, and a ROUTE_ERROR must have one")
    if findings.keys() & {"usage", "served_by", "served_models"}:
        raise KeyError("Studyseal itself writes `usage`, `served_by` and `served_models` into findings")
    return verdict


class Verifiers:
    """Judges a plan's attempts: each by its kind's verifier, and then by the researcher's own if it names one.

    `pinned` has the digest of each own verifier's file. One of `handed` must match it, or nothing is run.
    """

    def __init__(
        self,
        by_kind: Mapping[str, Verifier],
        versions: Mapping[str, str],
        pinned: Mapping[str, str],
        handed: Iterable[OwnCode],
    ) -> None:
        for kind, version in versions.items():
            if kind not in by_kind or version not in VERSIONS:
                raise EvidenceError(
                    f"plan.json needs version {version} of the {kind} verifier, which Studyseal {VERSION} lacks. "
                    "Install the release that its records name in execution.source_revision, or a later one."
                )
        self._by_kind = by_kind
        self._rules = {kind: VERSIONS[version] for kind, version in versions.items()}
        self._own = {name: pinned_code(name, digest, handed) for name, digest in pinned.items()}

    def keeps_parts(self, episode: Episode) -> bool:
        return self._by_kind[episode.kind].keeps_parts(episode)

    def earlier(self, attempt: Attempt) -> EarlierAttempt:
        """An attempt that did not settle its episode, as the verdict on the next one cites it."""
        if attempt.parts and self.keeps_parts(attempt.episode):
            # The next attempt holds the same exchanges, which must not count twice.
            return EarlierAttempt((), None, Usage())
        kind = attempt.episode.kind
        return EarlierAttempt.of(attempt, self._rules[kind], whole=self._by_kind[kind].is_cited_whole(attempt))

    def by_own(self, code: OwnCode, name: str, attempt: Attempt, verdict: Verdict) -> Verdict:
        """What a researcher's own verifier makes of an attempt to which its kind's verifier gave `verdict`."""
        kind, rules = self._by_kind[attempt.episode.kind], self._rules[attempt.episode.kind]
        named = replace(verdict, kind=name, version=code.sha256, expression=name)
        unanswered = kind.unanswered + (UNREAD if rules.replies_as_sent else ())
        if verdict.status == "ROUTE_ERROR" or verdict.findings["reason"] in unanswered:
            return named
        return _own_verdict(code, name, attempt, named, kind, rules)

    def of_evidence(self, evidence: Evidence) -> Verdict:
        """The verdict on an attempt that was looked up in a stored run."""
        return self(evidence.attempt, Cited(evidence.boots, tuple(map(self.earlier, evidence.earlier))))

    def __call__(self, attempt: Attempt, cited: Cited) -> Verdict:
        kind = attempt.episode.kind
        rules = self._rules[kind]
        verdict = self._by_kind[kind].judge(attempt, cited, rules)
        verdict = replace(
            verdict, kind=verdict.kind or kind.replace("-", "_"), version=verdict.version or rules.version
        )
        if verdict.findings["reason"] != AWAITS_OWN or verdict.kind not in self._own:
            return verdict
        try:
            return self.by_own(self._own[verdict.kind], verdict.kind, attempt, verdict)
        except OwnVerifierError as error:
            # The answer is kept, and `rescore` can judge it with a corrected file. A message could hold a path.
            failed = {"reason": "verifier_error", "error": type(error.__cause__).__name__}
            return replace(verdict, findings=verdict.findings | failed)


def pinned_code(name: str, digest: str, handed: Iterable[OwnCode]) -> OwnCode:
    """The one of the `handed` files that has this digest. Raises EvidenceError, saying what to do, if none has."""
    code = next((code for code in handed if code.sha256 == digest), None)
    if code is None:
        raise EvidenceError(
            f"It needs the verifier {name}, from a file whose SHA-256 is {digest}. Read that file, and then hand it "
            "over with --verifier."
        )
    code.function(name)
    return code


def _own_verdict(
    code: OwnCode, name: str, attempt: Attempt, built_in: Verdict, kind: Verifier, rules: Rules
) -> Verdict:
    """Calls a researcher's verifier. `built_in` is the built-in verifier's verdict on the same attempt."""
    episode = attempt.episode
    function = code.function(name)
    try:
        with redirect_stdout(sys.stderr):
            result, own, claim = _returned(function(_evidence(attempt, built_in, kind, rules)))
    except (Exception, SystemExit) as error:
        if is_stop_signal(error):
            raise
        raise OwnVerifierError(
            f"{name} failed on episode {episode.episode_id} ({episode.task_id}): {error!r}"
        ) from error
    kept = {
        key: built_in.findings[key]
        for key in (*kind.lasting_findings, "attempt", "usage", "served_by")
        if key in built_in.findings
    }
    return replace(
        built_in,
        status=STATUSES[result],
        findings=kept | {"reason": "verifier_abstained" if result is None else None, "own": own},
        claim=claim or f"The evidence for task {episode.task_id} satisfies the verifier {name}.",
        truth_boundary=f"{built_in.truth_boundary} The verdict is that of {name}, which is not part of Studyseal.",
    )


def _evidence(attempt: Attempt, built_in: Verdict, kind: Verifier, rules: Rules) -> SimpleNamespace:
    """What a researcher's verifier is given. It holds only copies, so nothing that it does can reach a record."""
    receipt = attempt.model_dump(mode="json")
    replies = usable_replies((each for each in attempt.exchanges if each.intent not in kind.side_intents), rules)
    whole = (answer_and_reasoning(reply, rules) for reply in replies)
    parts = [(before_stop(answer, attempt.episode.request, rules), reasoning) for answer, reasoning in whole]
    answer, reasoning = parts[-1] if parts else ("", "")
    return SimpleNamespace(
        kind=attempt.episode.kind,
        task_id=attempt.episode.task_id,
        messages=receipt["episode"]["request"].get("messages", []),
        expected=attempt.episode.design.get("expected"),
        answer=answer,
        reasoning=reasoning,
        answers=[answer for answer, _ in parts],
        status=built_in.status,
        findings=json.loads(canonical(built_in.findings)),
        receipt=receipt,
    )


def _returned(value: object) -> tuple[bool | None, Json, str | None]:
    """The result, findings and claim in what a researcher's verifier returned."""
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
    return result, _storable(findings), _storable(claim and claim.strip())


def _storable(value: object) -> Any:
    """As a record can hold it: floats, and integers that JavaScript would round, become text."""

    def with_ascii_keys(found: Json) -> Json:
        if not all(map(str.isascii, found)):
            raise TypeError("the keys of findings must be ASCII")
        return found

    return json.loads(
        canonical(value),
        parse_float=str,
        parse_int=lambda spelt: int(spelt) if abs(int(spelt)) < 2**53 else spelt,
        object_hook=with_ascii_keys,
    )
