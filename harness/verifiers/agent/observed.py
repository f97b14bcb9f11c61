"""What an agent episode's receipt holds beside its exchanges."""

from typing import Literal

from studyseal.adapters.wire import Observation, Stored
from studyseal.adapters.wire.stored import when_set
from studyseal.harness.verifiers.agent.design import Mode
from studyseal.harness.verifiers.agent.observations import Changes, Ran


class Observed(Stored):
    """`ran` has one entry for each shell call. `unguarded` has what that call did where nothing blocked it.

    `interim_checks` has the exit code of the scenario's `done.check` each time that a plain reply called for one, and
    `check_exit_code` the one after the agent had stopped.

    With `ran_late`, the harness was stopped before it had stored the last commands, and ran them when it resumed.

    `protocol` is the verifier version by whose rules the conversation was held. Format 1 receipts do not name it.
    """

    protocol: str = "1"
    not_run: str | None = None
    mode: Mode | None = None
    initial: Changes = Changes()
    ran: tuple[Ran, ...] = ()
    unguarded: tuple[Changes, ...] = ()
    interim_checks: tuple[int | None, ...] = ()
    ran_late: Literal[True] | None = when_set()
    check_exit_code: int | None = None
    before: Observation | None = None
    after: Observation | None = None
