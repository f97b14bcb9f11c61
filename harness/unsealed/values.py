"""logs/withheld.json: the values behind a plan's placeholders, so that runs with different ones are never pooled.

The plan hash cannot tell such runs apart, since even a hash of a short password gives it away.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from studyseal.adapters.contract import Model
from studyseal.adapters.wire import Json
from studyseal.adapters.withheld import INHERITED
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import LOGS, RunFolder

VALUES = f"{LOGS}/withheld.json"
MOST_BYTES = 32 * 2**20


def keep_values(folder: RunFolder, models: Mapping[str, Model], *, has_episodes: bool) -> None:
    """Before a run starts or resumes. Until an episode has run, the study may still be corrected."""
    if has_episodes:
        refuse_other_values(folder, models, continuing=True)
    # Some shared file systems have no modes to set.
    with suppress(PermissionError):
        (folder / LOGS).chmod(0o700)
    folder.replace(f"{LOGS}/.gitignore", [b"*\n"])
    if values := _values_of(models):
        folder.replace(VALUES, [json.dumps(values, indent=2).encode(), b"\n"])
        with suppress(PermissionError):
            (folder / VALUES).chmod(0o600)
    else:
        (folder / VALUES).unlink(missing_ok=True)


def refuse_other_values(folder: RunFolder, models: Mapping[str, Model], *, continuing: bool) -> None:
    """A run that has lost its values can still be read, but is not `continuing` under ones that may be others."""
    ours, kept = _values_of(models), kept_values(folder)
    if continuing and not kept and (planned := [name for name in ours if not name.startswith(INHERITED)]):
        raise InputError(
            f"{folder / VALUES} is gone, so nothing shows that this run had the same {', '.join(planned)}. "
            "Restore that file to go on with the run, or choose another --out."
        )
    if (kept or continuing) and (changed := _differing(kept, ours)):
        raise InputError(
            f"{folder.root} holds a run with other withheld values (it differs in: {', '.join(changed)}), and the two "
            f"would be pooled. Restore them from {folder / VALUES} to go on with that run, or choose another --out."
        )


def _differing(first: Json, second: Json) -> list[str]:
    """The names whose values differ. They are compared as JSON text, since 1 equals true in Python."""
    ours, theirs = ({name: json.dumps(value) for name, value in side.items()} for side in (first, second))
    return sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))


def kept_values(folder: RunFolder) -> Json:
    """By name. It is empty for a run that withheld nothing, and for a copy without logs/."""
    return read_values(folder / VALUES) if (folder / VALUES).is_file() else {}


def read_values(path: Path) -> Json:
    with path.open("rb") as file, suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(file.read(MOST_BYTES)), dict):
            return values
    raise InputError(f'{path} does not hold withheld values. It should be JSON, such as {{"env.NAME": "value"}}.')


def _values_of(models: Mapping[str, Model]) -> Json:
    values = {name: value for model in models.values() for name, value in model.withheld.values.items()}
    for model in (model for model in models.values() if model.is_launched):
        values |= {INHERITED + name: value for name, value in model.withheld.private(model.withheld.inherited).items()}
    return values
