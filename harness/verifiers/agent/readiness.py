"""What a boot's probe says about whether agent episodes can run, and in which mode."""

from collections.abc import Sequence

from studyseal.adapters import wire
from studyseal.adapters.wire import Exchange, Reply
from studyseal.harness.evidence.receipts import Probe
from studyseal.harness.verifiers.agent.design import Design, Mode
from studyseal.harness.verifiers.agent.protocol import read_turn

MODES: tuple[Mode, ...] = ("native", "json")


def usable_mode(exchanges: Sequence[Exchange]) -> Mode | None:
    """Native mode needs a real call, since a server that ignores tools still gives a plain reply."""
    for mode, exchange in zip(MODES, exchanges, strict=False):
        if isinstance(reply := wire.read(exchange), Reply):
            kind = read_turn(reply, mode, 1).actions[0].kind
            if kind == "shell" or (mode == "json" and kind != "malformed"):
                return mode
    return None


def readiness(probe: Probe, design: Design) -> tuple[Mode | None, str | None]:
    """The mode to use, or else the reason why the episode cannot run."""
    checks = probe.observed.get("sandbox", {}).get("checks")
    if not checks or not all(checks.values()):
        return None, "sandbox_unavailable"
    mode = usable_mode(probe.exchanges) if design.tools == "auto" else design.tools
    return mode, None if mode else "no_tool_mode"
