"""What a boot's probe says about whether agent episodes can run, and in which mode."""

from collections.abc import Sequence

from studyseal.adapters.wire import Exchange, Reply
from studyseal.harness.evidence.receipts import Probe
from studyseal.harness.verifiers.agent.design import Design, Mode
from studyseal.harness.verifiers.agent.protocol import read_turn
from studyseal.harness.verifiers.reading import read
from studyseal.harness.verifiers.versions import Rules

MODES: tuple[Mode, ...] = ("native", "json")


def usable_mode(exchanges: Sequence[Exchange], rules: Rules) -> Mode | None:
    """Native mode needs a real call, since a server that ignores tools still gives a plain reply."""
    for mode, exchange in zip(MODES, exchanges, strict=False):
        if isinstance(reply := read(exchange, rules), Reply):
            kind = read_turn([reply], mode, 1, rules).actions[0].kind
            if kind == "shell" or (mode == "json" and kind != "malformed"):
                return mode
    return None


def readiness(probe: Probe, design: Design, rules: Rules) -> tuple[Mode | None, str | None]:
    """The mode to use, or else the reason why the episode cannot run."""
    checks = probe.observed.get("sandbox", {}).get("checks")
    if not checks or not all(checks.values()):
        return None, "sandbox_unavailable"
    mode = usable_mode(probe.exchanges, rules) if design.tools == "auto" else design.tools
    return mode, None if mode else "no_tool_mode"
