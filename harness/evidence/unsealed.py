"""Two files under logs/ with what may be private, and so is kept for the run's owner but never sealed or published.

withheld.json has the values behind a plan's placeholders, so that runs with different ones are never pooled. The plan
hash cannot tell such runs apart, since even a hash of a short password would give it away.

errors.jsonl has the whole text of each error body and of each program's stderr, which receipts leave out.
"""

import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from studyseal.adapters.contract import Model
from studyseal.adapters.wire import Exchange, Json
from studyseal.adapters.withheld import INHERITED
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import LOGS, RunFolder
from studyseal.harness.evidence.receipts import Attempt

VALUES = f"{LOGS}/withheld.json"
MOST_VALUES_BYTES = 32 * 2**20
ERRORS = f"{LOGS}/errors.jsonl"
ERROR_FIELDS = ("response", "stderr")
# How many error texts the terminal shows after a run, and how much of each.
MOST_SHOWN = 3
MOST_CHARACTERS = 2000


def keep_values(folder: RunFolder, models: Mapping[str, Model], *, has_episodes: bool) -> None:
    """Writes withheld.json as a run starts or resumes. Once it `has_episodes`, the values may no longer change."""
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
    """Raises InputError if the models have other withheld values than the run in this folder had.

    A run that has lost the file can still be read, but not continued.
    """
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


def values_not_kept(folder: RunFolder, model: Model) -> set[str]:
    """The names of the model's withheld values that the run in this folder had otherwise, or does not show."""
    ours = _values_of({"": model})
    return ours.keys() & _differing(kept_values(folder), ours)


def _differing(first: Json, second: Json) -> list[str]:
    """The names whose values differ. They are compared as JSON text, since 1 equals true in Python."""
    ours, theirs = ({name: json.dumps(value) for name, value in side.items()} for side in (first, second))
    return sorted(name for name in ours | theirs if ours.get(name) != theirs.get(name))


def kept_values(folder: RunFolder) -> Json:
    """A run's withheld values by name. There are none if it withheld nothing, or was copied without logs/."""
    return read_withheld_values(folder / VALUES) if (folder / VALUES).is_file() else {}


def read_withheld_values(path: Path) -> Json:
    """The values in a file that has the form of withheld.json."""
    with path.open("rb") as file, suppress(ValueError, RecursionError):
        if isinstance(values := json.loads(file.read(MOST_VALUES_BYTES)), dict):
            return values
    raise InputError(f'{path} does not hold withheld values. It should be JSON, such as {{"env.NAME": "value"}}.')


def _values_of(models: Mapping[str, Model]) -> Json:
    values = {name: value for model in models.values() for name, value in model.withheld.values.items()}
    for model in (model for model in models.values() if model.is_launched):
        values |= {INHERITED + name: value for name, value in model.withheld.private(model.withheld.inherited).items()}
    return values


def keep_errors(folder: RunFolder, exchanges: Iterable[Exchange]) -> None:
    """Appends the error texts of exchanges that are about to be stored in a receipt."""
    lines = [
        _error_line(each) for exchange in exchanges for each in (exchange.unload, exchange) if each and each.unsealed
    ]
    if lines:
        with folder.named_in_errors(), _open_errors(folder) as file:
            file.writelines(lines)


def carry_errors(source: RunFolder, target: RunFolder) -> None:
    """Adds the source's error texts to those of a run that holds copies of its receipts."""
    if (source / ERRORS).is_file():
        with (source / ERRORS).open("rb") as kept, _open_errors(target) as file:
            file.writelines(kept)


def with_whole_errors(folder: RunFolder, attempt: Attempt) -> Attempt:
    """The attempt with its error texts put back, for its owner. Where logs/ lacks a text, the sealed form stays."""
    keys = [_key(exchange) if "error_text" in exchange.redactions else "" for exchange in attempt.exchanges]
    wanted = set(filter(None, keys))
    found = (
        {entry["exchange"]: entry for entry in _error_entries(folder) if entry["exchange"] in wanted} if wanted else {}
    )
    exchanges = (
        exchange.model_copy(update={name: str(found[key][name]) for name in ERROR_FIELDS if name in found.get(key, ())})
        for exchange, key in zip(attempt.exchanges, keys, strict=True)
    )
    return attempt.model_copy(update={"exchanges": tuple(exchanges)})


def error_lines(folder: RunFolder) -> list[str]:
    """What to print after a run with errors: the latest few different texts that failed requests got."""
    texts: dict[str, None] = {}
    for entry in _error_entries(folder):
        text = "\n".join(str(entry[name]).strip() for name in ERROR_FIELDS if entry.get(name))
        if text and entry.get("exit_code") != 0:
            text = text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}..."
            texts = dict.fromkeys([*(other for other in texts if other != text), text][-MOST_SHOWN:])
    heading = f"The latest errors said this. {folder / ERRORS} has them all, and is not sealed or published."
    return [heading, *("  " + text.replace("\n", "\n  ") for text in texts)] if texts else []


def _open_errors(folder: RunFolder) -> BinaryIO:
    return open(folder / ERRORS, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))


def _error_line(exchange: Exchange) -> bytes:
    about = exchange.model_dump(include={"started", "intent", "status", "exit_code"}, exclude_none=True)
    return json.dumps({"exchange": _key(exchange), **about, **(exchange.unsealed or {})}).encode() + b"\n"


def _key(exchange: Exchange) -> str:
    """What finds an exchange in errors.jsonl. It is a hash of the whole, since replicas reuse request numbers."""
    return sha256(exchange.model_dump_json().encode())[:16]


def _error_entries(folder: RunFolder) -> Iterator[Json]:
    """The lines of errors.jsonl, without any that a crash has torn."""
    if (folder / ERRORS).is_file():
        with (folder / ERRORS).open("rb") as file:
            for line in file:
                with suppress(ValueError, RecursionError):
                    if isinstance(entry := json.loads(line), dict) and isinstance(entry.get("exchange"), str):
                        yield entry
