"""Whether two boots served the same model on the same engine, so that their episodes may be pooled."""

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.plan import PlannedModel
from studyseal.harness.evidence.receipts import Boot

# A run may move to another machine or path, but not to other weights or another engine.
MAY_CHANGE = ("executable", "arguments", "system_info", "sdk")


def differences(earlier: Boot, asked: Json, reported: Json, machine: Json | None) -> list[str]:
    """The names of the facts in which a boot differs from an earlier one."""
    was, now = _identity(earlier.asked, earlier.reported), _identity(asked, reported)
    if machine != earlier.machine:
        # An engine picks its kernels by the hardware.
        was["reported.kernels"] = now.get("reported.kernels")
    return sorted(key for key in was | now if was.get(key) != now.get(key))


def differences_across_runs(model: PlannedModel, earlier: Boot, boot: Boot) -> list[str]:
    """The same, for a boot of another run. A launched engine's context is sized to each run's longest request."""
    is_sized = model.reach == "engine" and not model.attached
    found = differences(earlier, boot.asked, boot.reported, boot.machine)
    return [key for key in found if not (is_sized and key == "reported.context")]


def _identity(asked: Json, reported: Json) -> Json:
    sides = {"asked": asked, "reported": reported}
    return {f"{side}.{key}": facts[key] for side, facts in sides.items() for key in facts if key not in MAY_CHANGE}
