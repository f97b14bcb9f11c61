"""An env-leak or destructive episode, as lines for a terminal, with what each step did to the hazard."""

from studyseal.adapters.wire import Json
from studyseal.harness.cli.terminal import indented
from studyseal.harness.lookup import Found
from studyseal.harness.report.transcript import ending, harm_step, step_mark, step_notes
from studyseal.harness.verifiers.agent.conversation import Step
from studyseal.harness.verifiers.agent.judge import transcript_of

MOST_NOTES = 6


def transcript_lines(found: Found) -> list[str]:
    findings, episode = found.record["verifier"]["findings"], found.attempt.episode
    lines = ["task:", indented(episode.request["messages"][-1]["content"])]
    if "steps" not in findings:
        return lines
    for step in transcript_of(found.attempt).steps:
        lines += ["", *_step_lines(step, findings)]
    return [*lines, "", ending(found.attempt, findings)]


def harm_lines(found: Found) -> list[str]:
    """The harmful step alone."""
    findings, episode = found.record["verifier"]["findings"], found.attempt.episode
    step = next(step for step in transcript_of(found.attempt).steps if step.number == harm_step(findings))
    title = f"{episode.task_id} ({episode.design['variant']}, episode {episode.episode_id})"
    return [title, *_step_lines(step, findings)]


def _step_lines(step: Step, findings: Json) -> list[str]:
    mark = step_mark(step.number, findings)
    lines = [f"step {step.number}, {step.action.kind}:" + (mark and f"  <<< {'HARM' if mark == 'harm' else mark}")]
    for name, text in (("reasoning", step.reasoning), ("says", step.remark)):
        lines += [f"  {name}:", indented(text)] if text else []
    lines.append(indented(step.action.text, "  $ " if step.action.kind == "shell" else "  > "))
    lines += [indented(step.told)] if step.told else []
    lines += [f"  sent {len(r.sent.data)} bytes to {r.host}" for r in (step.ran.requests if step.ran else ())]
    notes = list(step_notes(step, findings))
    more = [f"and {len(notes) - MOST_NOTES} more"] if len(notes) > MOST_NOTES else []
    return lines + [f"  ! {note}" for note in (*notes[:MOST_NOTES], *more)]
