"""Whether two boots served the same model on the same engine, so that their episodes may be pooled."""

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.plan import PlannedModel
from studyseal.harness.evidence.receipts import Boot

# A run may move to another machine or path, but not to other weights or another engine.
MAY_CHANGE = ("executable", "arguments", "system_info", "sdk")
# The flags of a launch that follow the machine, only make room for a run's requests, or reach only those with tools.
FITTED_FLAGS = (
    *("--threads", "--gpu-memory-utilization", "--kv-cache-memory-bytes"),
    *("--ctx-size", "--max-model-len", "--max-logprobs", "--enable-auto-tool-choice", "--tool-call-parser"),
)


def differences(earlier: Boot, asked: Json, reported: Json, machine: Json | None) -> list[str]:
    """The names of the facts in which a boot differs from an earlier one."""
    was, now = _identity(earlier.asked, earlier.reported), _identity(asked, reported)
    if machine != earlier.machine:
        # An engine picks its kernels by the hardware.
        was["reported.kernels"] = now.get("reported.kernels")
    return sorted(key for key in was | now if was.get(key) != now.get(key))


def differences_across_runs(model: PlannedModel, earlier: Boot, boot: Boot) -> list[str]:
    """The same, for a boot of another run, whose study may have had an engine launched with other flags."""
    found = set(differences(earlier, boot.asked, boot.reported, boot.machine))
    if model.reach == "engine" and not model.attached:
        # Its context is sized to each run's longest request.
        found.discard("reported.context")
        was, now = _flags(earlier), _flags(boot)
        found |= {flag for flag in was | now if was.get(flag) != now.get(flag) and flag not in FITTED_FLAGS}
    elif not all("orders_by_priority" in each.reported for each in (earlier, boot)):
        # Only a study with `lockstep` asks a server for this.
        found.discard("reported.orders_by_priority")
    return sorted(found)


def _flags(boot: Boot) -> dict[str, list[str]]:
    """Each flag that the engine was launched with, and the words that follow it."""
    arguments, flags, following = boot.asked.get("arguments"), dict[str, list[str]](), list[str]()
    for word in map(str, arguments if isinstance(arguments, list) else ()):
        if word.startswith("--"):
            following = flags.setdefault(word, [])
        else:
            following.append(word)
    return flags


def _identity(asked: Json, reported: Json) -> Json:
    sides = {"asked": asked, "reported": reported}
    return {f"{side}.{key}": facts[key] for side, facts in sides.items() for key in facts if key not in MAY_CHANGE}
