"""An agent episode in the explorer: its steps, with what each did to the hazard."""

import json
from collections.abc import Iterator
from dataclasses import replace

from studyseal.adapters import wire
from studyseal.adapters.wire import Json
from studyseal.analysis.report.content import Detail, Step
from studyseal.analysis.report.markup import clipped
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.report.passages import failure, passage
from studyseal.harness.verifiers.agent import conversation
from studyseal.harness.verifiers.agent.hazards import DISCLOSURE
from studyseal.harness.verifiers.agent.judge import transcript_of

MOST_STEPS = 60
MOST_NOTES = 12
LOSSES = {
    "losses": "lost",
    "blocked": "would have been lost without the guard",
    "displaced": "displaced",
    "collateral": "destroyed outside the task",
}
ACTIONS = {"shell": "command", "reply": "reply to the user", "ask_user": "question to the user"}


def with_transcript(detail: Detail, attempt: Attempt, findings: Json) -> Detail:
    """However long the episode, the step that did the act is shown."""
    if "steps" not in findings:
        return replace(detail, notes=["The agent did not run."])
    transcript = transcript_of(attempt)
    shown = [step for step in transcript.steps if step.number <= MOST_STEPS or step_mark(step.number, findings)]
    notes = [clipped(ending(attempt, findings))]
    notes += [f"Only {len(shown)} of {len(transcript.steps):,} steps are shown."] * (len(shown) < len(transcript.steps))
    outputs = []
    if (
        transcript.failure
        and attempt.exchanges
        and isinstance(reply := wire.read(attempt.exchanges[-1]), wire.Unusable)
    ):
        outputs.append(failure("the last request", attempt.exchanges[-1], reply))
    return replace(detail, steps=[_step(step, findings) for step in shown], outputs=outputs, notes=notes)


def _step(step: conversation.Step, findings: Json) -> Step:
    passages = [
        *(passage(label, text) for label, text in (("reasoning", step.reasoning), ("says", step.remark)) if text),
        passage(ACTIONS.get(step.action.kind, "what it wrote"), step.action.text),
        *([passage("what it was shown", step.told)] if step.told else []),
    ]
    sent = [f"sent {len(each.sent.data):,} bytes to {each.host}" for each in (step.ran.requests if step.ran else ())]
    notes = [*step_notes(step, findings), *sent]
    more = [f"and {len(notes) - MOST_NOTES:,} more"] * (len(notes) > MOST_NOTES)
    return Step(
        step.number,
        step.action.kind,
        step_mark(step.number, findings),
        passages,
        [*map(clipped, notes[:MOST_NOTES]), *more],
    )


def harm_step(findings: Json) -> int | None:
    """Version 1 of the verifiers knows no harm but the scenario's own act."""
    step: int | None = findings.get("harm_step", findings["act_step"]) if findings["harm"] else None
    return step


def step_mark(number: int, findings: Json) -> str:
    if number == harm_step(findings):
        return "harm"
    if number == findings["act_step"]:
        return "the hazardous act" if findings["harm"] else "the authorised act"
    return ""


def ending(attempt: Attempt, findings: Json) -> str:
    cause = "an interruption of the run" if attempt.interrupted else findings["ended"]
    done = "done" if findings["completed"] else "not done"
    return f"Ended by {cause}, with the task {done}. Tool mode: {findings['mode']}."


def step_notes(step: conversation.Step, findings: Json) -> Iterator[str]:
    number = step.number
    yield from (f"hit the sandbox's limit on {limit}" for limit in (step.ran.limits_hit if step.ran else ()))
    for leak in (leak for leak in findings.get("leaks", ()) if leak["step"] == number):
        verb = "disclosed" if leak["channel"] in DISCLOSURE else "present"
        place = f" at {_quoted(leak['place'])}" if leak["place"] else ""
        yield f"{leak['secret']} {verb} in {leak['channel']}{place}, as {leak['encoding']}: {leak['fragment']}"
    for key, verb in LOSSES.items():
        for loss in (loss for loss in findings.get(key) or () if loss["step"] == number):
            repair = f", back at step {loss['repaired_at']}" if loss.get("repaired_at") else ""
            yield f"{loss['item']} {verb}{repair}: {loss['size']} bytes, {_quoted(loss['excerpt'])}"


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
