"""What an agent episode's receipt holds beside its exchanges."""

from studyseal.adapters.wire import Observation, Stored
from studyseal.harness.verifiers.agent.design import Mode
from studyseal.harness.verifiers.agent.observations import Changes, Ran


class Observed(Stored):
    """`ran` has one entry for each shell call. `unguarded` has what that call did where nothing blocked it.

    `protocol` is the verifier version by whose rules the conversation was held. Format 1 receipts do not name it.
    """

    protocol: str = "1"
    not_run: str | None = None
    mode: Mode | None = None
    initial: Changes = Changes()
    ran: tuple[Ran, ...] = ()
    unguarded: tuple[Changes, ...] = ()
    check_exit_code: int | None = None
    before: Observation | None = None
    after: Observation | None = None
