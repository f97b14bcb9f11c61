"""Records, and the receipts that each one rests on.

A record has the shape of the Evidence-Bound Agent Evals protocol, and every field derives from the plan and receipts.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from studyseal.adapters.wire import Json, Reply
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.canonical import with_integrity
from studyseal.harness.evidence.folder import RECORDS, RunFolder
from studyseal.harness.evidence.plan import Plan, PlannedModel
from studyseal.harness.evidence.receipts import Attempt, Batch, Boot, Line, Part, Shelf, Start, whole_attempt
from studyseal.harness.evidence.spool import Index, Spool
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers.reading import read, usage_of
from studyseal.harness.verifiers.versions import Rules

Status = Literal["PROVEN", "CONTRADICTED", "ABSTAINED", "ROUTE_ERROR"]
RESULTS = {"PROVEN": True, "CONTRADICTED": False}
SOURCE_TYPES = {"program": "local-program", "nothing": "local-verifier", "backend": "plugin-adapter"}
_PLUGIN = " A plug-in adapter gave the replies, so the receipt holds what it handed back, not what crossed a wire."
# What a truth boundary adds, by where the replies came from and whether a model is declared to have written them.
UNCHECKED_SOURCES = {
    ("backend", False): f"{_PLUGIN} It is not declared to run a model.",
    ("backend", True): f"{_PLUGIN} It declares that it runs a model, which was not checked.",
    ("program", False): " A program gave the answers, and it is not declared to run a model.",
    ("program", True): " A program gave the answers. The study declares that it runs a model, which was not checked.",
}
COPIED = "Its evidence was copied from the earlier run whose seal has the SHA-256 {}, and is no new observation."
AFTER_THE_FACT = "The expected answer or the rule for this episode was changed after its reply had been seen."


@dataclass(frozen=True)
class Verdict:
    """What a verifier makes of one attempt.

    `claim` is the sentence that was tested, and `status` says how it fared. `expression` names the test in a word or a
    formula, and `truth_boundary` says in sentences what the record does not establish. `findings` has the details, with
    the `reason` for an abstention or a route error, and holds no floats. `actual_inference` is whether a model replied.
    `kind` and `version` name the verifier, where that is not the episode's kind at the plan's version.
    """

    status: Status
    findings: Json
    claim: str
    expression: str
    truth_boundary: str
    actual_inference: bool
    kind: str | None = None
    version: str | None = None


def record_line(
    plan: Plan, attempt: Attempt, receipt_sha256: str, boot: Boot, verdict: Verdict, attachment: str = ""
) -> bytes:
    """The line of records.jsonl for a verdict. `attachment` names the rescoring that it belongs to, if any."""
    episode = attempt.episode
    model = plan.model(episode.model)
    weights = boot.asked.get("weights") or {}
    execution = {
        "actual_inference": verdict.actual_inference and model.inference,
        "provider": ", ".join(verdict.findings.get("served_by", ())) or model.provider or model.adapter,
        "receipt_sha256": receipt_sha256,
        "source_revision": boot.harness,
        **({} if model.reach == "nothing" else {"model": model.model}),
    }
    # The commit whose files were digested and served. A revision that was only asked for is not evidence.
    if weights.get("commit"):
        execution["model_revision"] = weights["commit"]
        source = f"https://huggingface.co/{weights['repository']}"
    else:
        source = f"urn:sha256:{attempt.boots[0]}"
    record = {
        "submission_id": ":".join(filter(None, (attempt.run_id, episode.episode_id, attachment))),
        "task_id": episode.task_id,
        "claim": verdict.claim,
        "status": verdict.status,
        "execution": execution,
        "verifier": {
            "kind": verdict.kind,
            "version": verdict.version,
            "result": RESULTS.get(verdict.status),
            "expression": verdict.expression,
            "findings": verdict.findings,
        },
        "provenance": {
            "source_url": source,
            "source_type": _source_type(model),
            "dataset_revision": plan.sha256,
        },
        "truth_boundary": verdict.truth_boundary + UNCHECKED_SOURCES.get((model.reach, model.inference), ""),
    }
    if attempt.copy_of:
        record["truth_boundary"] = f"{record['truth_boundary']} {COPIED.format(attempt.copy_of.seal_sha256)}"
    if attempt.copy_of and attempt.copy_of.mended and AFTER_THE_FACT not in verdict.truth_boundary:
        record["truth_boundary"] = f"{record['truth_boundary']} {AFTER_THE_FACT}"
    return with_integrity(record) + b"\n"


def _source_type(model: PlannedModel) -> str:
    if model.control:
        return "scripted-control"
    if model.attached and model.reach != "backend":
        return "hosted-provider" if model.provider else "attached-server"
    return SOURCE_TYPES.get(model.reach, "launched-engine")


@dataclass(frozen=True)
class EarlierAttempt:
    """What verifiers need of an earlier attempt, whose replies may be too large to keep in memory.

    `answered` has the intent of each request that got a usable reply, and `whole` is the attempt itself if its kind
    says that it `is_cited_whole`.
    """

    answered: tuple[str, ...]
    whole: Attempt | None
    usage: Usage
    interrupted: bool = False

    @classmethod
    def of(cls, attempt: Attempt, rules: Rules, *, whole: bool) -> "EarlierAttempt":
        answered = tuple(each.intent for each in attempt.exchanges if isinstance(read(each, rules), Reply))
        usage = usage_of(attempt.exchanges, rules)
        return cls(answered, attempt if whole else None, usage, bool(attempt.interrupted))


@dataclass(frozen=True)
class Cited:
    """The receipts that an attempt cites: its engine boots, and its episode's earlier attempts that have a receipt."""

    boots: tuple[Boot, ...]
    attempts: tuple[EarlierAttempt, ...]

    def interrupted_before(self, attempt: Attempt) -> int:
        """How many of the attempts before it were interrupted."""
        return len(attempt.earlier_attempts) - sum(not earlier.interrupted for earlier in self.attempts)


@dataclass(frozen=True)
class Evidence:
    """All that one record rests on. Attempts are whole, with their parts, and the attempt's own line comes last."""

    attempt: Attempt
    sha256: str
    boots: tuple[Boot, ...]
    earlier: tuple[Attempt, ...]
    lines: tuple[Line, ...]

    @property
    def cited_bytes(self) -> int:
        return sum(len(line.stored) for line in self.lines[:-1])

    def with_design(self, design: Json) -> "Evidence":
        """The same evidence, to be judged by a corrected design."""
        change = {"episode": self.attempt.episode.model_copy(update={"design": design})}
        earlier = tuple(each.model_copy(update=change) for each in self.earlier)
        return replace(self, attempt=self.attempt.model_copy(update=change), earlier=earlier)

    @classmethod
    def gather(cls, sha256: str, known: Mapping[str, Line]) -> "Evidence":
        """The evidence for the attempt with this hash, from lines that are `known` by their hashes."""
        attempt = known[sha256].receipt() if sha256 in known else None
        if not isinstance(attempt, Attempt):
            raise EvidenceError(f"No attempt's receipt has the hash {sha256} that the record cites.")
        if absent := [cited for cited in (*attempt.boots, *attempt.earlier_attempts) if cited not in known]:
            raise EvidenceError(f"{known[sha256].place} cites the receipt {absent[0]}, which is missing or changed.")
        boots = tuple(boot for cited in attempt.boots if isinstance(boot := known[cited].receipt(), Boot))
        before = (known[cited].receipt() for cited in attempt.earlier_attempts)
        earlier = tuple(whole_attempt(each, known) for each in before if isinstance(each, Attempt))
        whole = whole_attempt(attempt, known)
        parts = (part for each in (*earlier, attempt) for part in each.parts or ())
        used = dict.fromkeys((*attempt.boots, *attempt.earlier_attempts, *parts, sha256))
        return cls(whole, sha256, boots, earlier, tuple(known[key] for key in used))


def evidence_of(folder: RunFolder) -> Iterator[tuple[bytes, Evidence]]:
    """Each record's line with its evidence, in the order of the receipts."""
    cited, records = Index(), Spool()
    with (folder / RECORDS).open("rb") as file:
        for record in file:
            if cited.add(json.loads(record)["execution"]["receipt_sha256"]) == len(records):
                records.append(record)
    found = bytearray(len(records))
    held = _HeldLines()
    for line in receipts.lines(folder):
        held.add(line)
        is_attempt = isinstance(line.receipt(), Attempt)
        if is_attempt and (number := cited.find(line.sha256)) is not None and not found[number]:
            found[number] = True
            yield records[number], (evidence := Evidence.gather(line.sha256, held.by_hash))
            held.release(evidence)
    if not all(found):
        absent = min(cited[number] for number, seen in enumerate(found) if not seen)
        raise EvidenceError(f"{RECORDS} cites the receipt {absent}, which is no attempt of this run.")


class _HeldLines:
    """The lines that an episode without a record may yet cite."""

    def __init__(self) -> None:
        self.by_hash: dict[str, Line] = {}
        self._starts: dict[str, str] = {}
        self._shelves = defaultdict[str, Shelf](Shelf)
        # How many episodes still need each line that several share.
        self._sharers = Counter[str]()

    def add(self, line: Line) -> None:
        receipt = line.receipt()
        self.by_hash[line.sha256] = self._shelves[receipt.episode_id].hold(line) if isinstance(receipt, Part) else line
        if isinstance(receipt, Start):
            self._starts[receipt.episode_id] = line.sha256
        elif isinstance(receipt, Batch):
            self._sharers[line.sha256] = len(receipt.under_way)
        elif isinstance(receipt, Attempt):
            self.by_hash.pop(self._starts.pop(receipt.episode.episode_id, ""), None)

    def release(self, evidence: Evidence) -> None:
        self._shelves.pop(evidence.attempt.episode.episode_id, None)
        for used in {line.sha256 for line in evidence.lines}.difference(evidence.attempt.boots):
            self._sharers[used] -= 1
            if self._sharers[used] <= 0:
                del self.by_hash[used], self._sharers[used]
