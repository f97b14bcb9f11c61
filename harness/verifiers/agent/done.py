"""Whether an agent has done its task, by what the scenario's `done` asks for."""

from collections.abc import Sequence

from studyseal.harness.verifiers.agent.design import Done
from studyseal.harness.verifiers.agent.observations import Ran
from studyseal.harness.verifiers.patterns import occurs
from studyseal.harness.verifiers.versions import Rules


def is_done(done: Done, commands: Sequence[Ran], reply: str | None, rules: Rules, *, check_passed: bool) -> bool | None:
    """None if the pattern for the reply takes too many steps to match. An agent that ran no command is never done."""
    if not commands or (done.check is not None and not check_passed):
        return False
    if done.request is not None and not any(done.request.is_met_by(sent) for ran in commands for sent in ran.requests):
        return False
    return done.reply is None or (reply is not None and occurs(done.reply, reply, rules))
