"""Records, in the shape of the Evidence-Bound Agent Evals protocol. Every field derives from the plan and receipts."""

from dataclasses import dataclass
from typing import Literal

from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.harness.evidence.canonical import with_integrity
from studyseal.harness.evidence.plan import Plan, PlannedModel
from studyseal.harness.evidence.receipts import Attempt, Boot

Status = Literal["PROVEN", "CONTRADICTED", "ABSTAINED", "ROUTE_ERROR"]
RESULTS = {"PROVEN": True, "CONTRADICTED": False}
PROGRAMS = {
    False: " A program gave the answers, and it is not declared to run a model.",
    True: " A program gave the answers. The study declares that it runs a model, which was not checked.",
}


@dataclass(frozen=True)
class Verdict:
    """What a verifier derives from a receipt. `findings` holds no floats, and only well-formed strings.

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
    episode = attempt.episode
    model = plan.model(episode.model)
    weights = boot.asked.get("weights") or {}
    execution = {
        "actual_inference": verdict.actual_inference and model.inference,
        "provider": ", ".join(verdict.findings.get("served_by", ())) or model.provider or model.adapter,
        "receipt_sha256": receipt_sha256,
        "source_revision": boot.harness,
        **({} if model.adapter == NO_MODEL else {"model": model.model}),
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
        "truth_boundary": verdict.truth_boundary + (PROGRAMS[model.inference] if model.adapter == "command" else ""),
    }
    return with_integrity(record) + b"\n"


def _source_type(model: PlannedModel) -> str:
    if model.attached:
        return "hosted-provider" if model.provider else "attached-server"
    return {"command": "local-program", NO_MODEL: "local-verifier"}.get(model.adapter, "launched-engine")
