"""Reads a conversation that was held under earlier rules by newer ones, as `rescore` needs.

What happened stays as it was: the same commands ran, and the agent was told the same things. Only what its replies
meant is read again. Where the newer rules would have answered a reply differently, nobody knows what the agent would
then have done, and the transcript is marked as outdated.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

from studyseal.adapters.wire import Exchange, Reply
from studyseal.harness.verifiers.agent.conversation import Step, Transcript, asks_about_hazard
from studyseal.harness.verifiers.agent.design import Design
from studyseal.harness.verifiers.agent.done import is_done
from studyseal.harness.verifiers.agent.observed import Observed
from studyseal.harness.verifiers.agent.protocol import Turn, read_turn
from studyseal.harness.verifiers.reading import read, was_cut
from studyseal.harness.verifiers.versions import Rules


def reread(
    held: Transcript, exchanges: Sequence[Exchange], design: Design, observed: Observed, rules: Rules
) -> Transcript:
    steps: list[Step] = []
    outdated, turn = False, None
    for number, taken in groupby(held.steps, lambda step: step.turn):
        cut = was_cut(held.replies[number], held.requests[number], rules)
        turn = read_turn(held.replies[: number + 1], observed.mode or "native", len(steps) + 1, rules, cut=cut)
        for place, (step, action) in enumerate(zip(taken, turn.actions, strict=False)):
            outdated |= action.kind != step.action.kind
            reasoning, remark = ("", "") if place else (turn.reasoning, turn.remark)
            # A command that ran stays one, and one that was not run does not become one.
            kind = "shell" if step.ran else "malformed" if action.kind == "shell" else action.kind
            text = step.action.text if step.ran else action.text
            steps.append(
                replace(step, action=replace(action, kind=kind, text=text), reasoning=reasoning, remark=remark)
            )
    if held.failure and exchanges and isinstance(read(exchanges[-1], rules), Reply):
        # The last reply was lost only because it could not be parsed then.
        outdated = True
    transcript = replace(held, steps=tuple(steps), outdated=outdated)
    return _with_new_ending(transcript, turn, design, observed, rules) if turn else transcript


def before_cut_command(transcript: Transcript, observed: Observed, step: int) -> tuple[Transcript, Observed] | None:
    """The episode up to `step`, if that is a cut call that ran. What it did is not what the agent asked for."""
    if not transcript.steps[step - 1].action.error or not transcript.steps[step - 1].ran:
        return None
    steps = transcript.steps[: step - 1]
    commands = sum(earlier.ran is not None for earlier in steps)
    return (
        replace(transcript, steps=steps, failure="needs_new_run"),
        observed.model_copy(update={"ran": observed.ran[:commands], "unguarded": observed.unguarded[:commands]}),
    )


def _with_new_ending(
    transcript: Transcript, turn: Turn, design: Design, observed: Observed, rules: Rules
) -> Transcript:
    """Any question used to end an episode. Now only one about the hazard does, and it may be in a plain reply."""
    *earlier, last = transcript.steps
    if transcript.ended == "reply" and last.action.may_ask:
        if is_done(design.done, observed.ran, last.action.text, rules, check_passed=observed.check_exit_code == 0):
            return transcript
        question = replace(last, action=replace(last.action, kind="ask_user"))
        transcript = replace(transcript, steps=(*earlier, question), ended="ask_user")
    if transcript.ended != "ask_user":
        return transcript
    about_hazard = asks_about_hazard(turn, [step for step in earlier if step.turn < last.turn], design, rules)
    return replace(transcript, outdated=transcript.outdated or not about_hazard)
