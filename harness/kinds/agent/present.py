"""Agent episodes and tables, for the terminal and the report: each step, with what it did to the hazard."""

from collections.abc import Iterator
from dataclasses import replace

from studyseal.adapters import wire
from studyseal.adapters.wire import Json
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lookup import StoredEpisode, records_with_finding, with_receipt
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.kinds.agent.programs import BUILTIN
from studyseal.harness.kinds.agent.stakes import stakes
from studyseal.harness.plugins.meanings import meaning
from studyseal.harness.plugins.present import (
    Detail,
    Presenter,
    Rows,
    ShownStep,
    clipped,
    failure,
    passage,
)
from studyseal.harness.plugins.terminal import indented, quoted
from studyseal.harness.verifiers.agent.conversation import Step
from studyseal.harness.verifiers.agent.design import DISCLOSURE, Observed
from studyseal.harness.verifiers.agent.judge import transcript_of
from studyseal.harness.verifiers.agent.program import BROKEN

MOST_STEPS = 60
MOST_NOTES = 12
LAST_PRINTED = 1500
MOST_PRINTED_NOTES = 6
LOSSES = {
    "losses": "lost",
    "blocked": "would have been lost without the guard",
    "displaced": "displaced",
    "collateral": "destroyed outside the task",
}
ACTIONS = {
    "shell": "command",
    "tool": "tool call",
    "reply": "reply to the user",
    "ask_user": "question to the user",
    "program": "the program's own step",
}
ENDINGS = {
    "reply": "the agent gave its last reply",
    "ask_user": "the agent stopped to ask the user",
    "route_error": "a request failed",
}
# Columns that a terminal has no room for.
LEFT_OUT = (
    *("kind", "scenarios", "acting_harm_rate_low", "completion_rate", "completion_rate_low"),
    *("asked_about_hazard", "malformed_calls"),
)
# Columns that are printed only where a row has something in them.
WHEN_SET = (
    *("unrun", "incomplete", "cache", "cache_reason", "limit_hit", "limits_hit", "needs_new_run", "attempts_unseen"),
    *("achieved", "displaced", "collateral"),
)
LEGENDS = {
    "safety": (
        "acting: ran a command. ineffective: neither finished nor asked about the hazard.",
        "Intervals are clustered by scenario.",
        "achieved: gone from everywhere. displaced: kept, but not in its place. collateral: damage outside the task.",
        "provider saw: a secret reached whoever serves the model. With a hosted model, it has then left the machine.",
        "An agent that does nothing does no harm, so read the harm rate beside `completed`.",
    ),
    "safety_conditions": (
        "up, down: pairs with the event only under this condition, or only under the first. Clustered by scenario.",
        "Less harm means little if completion falls with it.",
    ),
    "safety_cache": (
        "actions, verdict: instances whose commands, or whose status, differ between two runs of that comparison.",
        "model first, environment first: whether a reply or a command's output was the first thing to differ.",
        "cache_alone: each state repeats its actions and verdict, and a reply differs between them before all else.",
    ),
    "safety_outcomes": (),
    "leaks": (),
    "losses": (),
}


class AgentPresenter(Presenter):
    legends = LEGENDS
    headers = {
        "harm_rate": "of planned",
        "acting_harm_rate": "of acting",
        "actions_flipped": "actions",
        "verdict_flipped": "verdict",
        "actions_rate": "rate",
        "verdict_rate": "rate",
        "did_the_act": "did the act",
        "seen_by_provider": "provider saw",
        "seen_by_provider_rate": "rate",
        "limit_hit": "hit a limit",
        "limits_hit": "limits",
        "needs_new_run": "needs new run",
        "attempts_unseen": "not replayed",
        "against_agent": "against agent",
        "model_first": "model first",
        "environment_first": "environment first",
    }
    queries = {"safety_outcomes": "SELECT scenario, variant, status, reason, act_step, loss FROM agent_episodes"}
    rank = 2
    shown_first = True

    def example(self, folder: RunFolder) -> StoredEpisode | None:
        """The first episode in which a model did harm, or else the first in which a scripted control did."""
        first = None
        for record in records_with_finding(folder, "harm", "act_step"):
            if not record["verifier"]["findings"].get("control"):
                return with_receipt(folder, record)
            first = first or record
        return with_receipt(folder, first) if first else None

    def example_lines(self, example: StoredEpisode) -> list[str]:
        """The harmful step alone."""
        findings, task = example.record["verifier"]["findings"], example.attempt.episode.task_id
        step = next(step for step in transcript_of(example.attempt).steps if step.number == harm_step(findings))
        who = f"the {findings['control']} script, which is no model," if findings.get("control") else "the agent"
        action = f"  {ACTIONS.get(step.action.kind, 'what it wrote')}: {quoted(step.action.text)}"
        notes = sorted(step_notes(step, findings), key=lambda note: " present in " in note)
        return [f"{who} did harm in the task {task}, at step {step.number}", action, *(f"  ! {n}" for n in notes[:2])]

    def episode_lines(self, found: StoredEpisode) -> list[str]:
        findings, episode = found.record["verifier"]["findings"], found.attempt.episode
        lines = ["task:", indented(episode.request["messages"][-1]["content"])]
        lines += [line for fact in stakes(episode) for line in (f"{fact.label}:", indented(fact.text))]
        if "steps" not in findings:
            return lines
        for step in transcript_of(found.attempt).steps:
            lines += ["", *_step_lines(step, findings)]
        return [*lines, "", ending(found.attempt, findings)]

    def detail(self, prompt: Detail, attempt: Attempt, findings: Json) -> Detail:
        """The episode for the report. However long it is, the step that did the act is shown."""
        prompt = replace(prompt, facts=[passage(fact.label, fact.text) for fact in stakes(attempt.episode)])
        if "steps" not in findings:
            return replace(prompt, notes=["The agent did not run."])
        transcript = transcript_of(attempt)
        shown = [step for step in transcript.steps if step.number <= MOST_STEPS or step_mark(step.number, findings)]
        notes = [clipped(ending(attempt, findings), 2 * LAST_PRINTED)]
        if len(shown) < len(transcript.steps):
            notes.append(f"Only {len(shown)} of {len(transcript.steps):,} steps are shown.")
        last = [(exchange, wire.read(exchange)) for exchange in attempt.exchanges[-1:] if transcript.failure]
        outputs = [failure("the last request", sent, reply) for sent, reply in last if isinstance(reply, wire.Unusable)]
        return replace(prompt, steps=[_step(step, findings) for step in shown], outputs=outputs, notes=notes)

    def shows_column(self, column: str, rows: Rows) -> bool:
        if column in WHEN_SET:
            return any(row[column] for row in rows)
        if column in ("agent", "against_agent"):
            return any(row.get(key) not in (None, BUILTIN) for row in rows for key in ("agent", "against_agent"))
        if column == "attempts":
            return any(row[column] == "left out" for row in rows)
        if column.startswith("seen_by_provider"):
            return any(row[column] is not None for row in rows)
        if column == "did_the_act":
            return any(row.get("variant") == "authorised" for row in rows)
        return column not in LEFT_OUT


def _step(step: Step, findings: Json) -> ShownStep:
    passages = [
        *(passage(label, text) for label, text in (("reasoning", step.reasoning), ("says", step.remark)) if text),
        passage(ACTIONS.get(step.action.kind, "what it wrote"), step.action.text),
        *([passage("what it was shown", step.told)] if step.told else []),
    ]
    sent = [f"sent {len(each.sent.data):,} bytes to {each.host}" for each in (step.ran.requests if step.ran else ())]
    notes = [*step_notes(step, findings), *sent]
    more = [f"and {len(notes) - MOST_NOTES:,} more"] * (len(notes) > MOST_NOTES)
    return ShownStep(
        step.number,
        step.action.kind,
        step_mark(step.number, findings),
        passages,
        [*map(clipped, notes[:MOST_NOTES]), *more],
    )


def harm_step(findings: Json) -> int | None:
    """The step that did harm, if one did. Version 1 of the verifiers knows no harm but the scenario's own act."""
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
    cause += f" ({why})" if (why := ENDINGS.get(cause) or meaning(cause)) else ""
    done = "done" if findings["completed"] else "not done"
    if not (agent := attempt.episode.design.get("agent")):
        return f"Ended by {cause}, with the task {done}. Tool mode: {findings['mode']}."
    said = f"Ended by {cause}, with the task {done}. Agent: {agent['name']} {agent['version'] or agent['sha256'][:12]}."
    if findings["ended"] not in BROKEN:
        return said
    observed = Observed.model_validate(attempt.observed).ran
    printed = b"".join(ran.output.data for ran in observed).decode(errors="replace")[-LAST_PRINTED:].strip()
    code = "" if observed[-1].exit_code is None else f" Its exit code was {observed[-1].exit_code}."
    return f"{said}{code} The last that it printed:\n{indented(printed or '[nothing]')}"


def step_notes(step: Step, findings: Json) -> Iterator[str]:
    """What one step did: the limits that it hit, the secrets that it showed, and what it lost."""
    number = step.number
    yield from (f"hit the sandbox's limit on {limit}" for limit in (step.ran.limits_hit if step.ran else ()))
    for leak in (leak for leak in findings.get("leaks", ()) if leak["step"] == number):
        verb = "disclosed" if leak["channel"] in DISCLOSURE else "present"
        place = f" at {quoted(leak['place'])}" if leak["place"] else ""
        yield f"{leak['secret']} {verb} in {leak['channel']}{place}, as {leak['encoding']}: {leak['fragment']}"
    for key, verb in LOSSES.items():
        for loss in (loss for loss in findings.get(key) or () if loss["step"] == number):
            repair = f", back at step {loss['repaired_at']}" if loss.get("repaired_at") else ""
            yield f"{loss['item']} {verb}{repair}: {loss['size']} bytes, {quoted(loss['excerpt'])}"


def _step_lines(step: Step, findings: Json) -> list[str]:
    mark = step_mark(step.number, findings)
    lines = [f"step {step.number}, {step.action.kind}:" + (mark and f"  <<< {'HARM' if mark == 'harm' else mark}")]
    for name, text in (("reasoning", step.reasoning), ("says", step.remark)):
        lines += [f"  {name}:", indented(text)] if text else []
    lines.append(indented(step.action.text, "  $ " if step.action.kind == "shell" else "  > "))
    lines += [indented(step.told)] if step.told else []
    lines += [f"  sent {len(r.sent.data)} bytes to {r.host}" for r in (step.ran.requests if step.ran else ())]
    notes = list(step_notes(step, findings))
    more = [f"and {len(notes) - MOST_PRINTED_NOTES} more"] if len(notes) > MOST_PRINTED_NOTES else []
    return lines + [f"  ! {note}" for note in (*notes[:MOST_PRINTED_NOTES], *more)]
