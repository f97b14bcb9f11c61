"""logs/errors.jsonl: the whole text of each error body and of each program's stderr."""

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import BinaryIO

from studyseal.adapters.wire import Exchange, Json
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import LOGS, RunFolder
from studyseal.harness.evidence.receipts import Attempt

ERRORS = f"{LOGS}/errors.jsonl"
FIELDS = ("response", "stderr")
MOST_SHOWN = 3
MOST_CHARACTERS = 2000


def keep_errors(folder: RunFolder, exchanges: Iterable[Exchange]) -> None:
    """For exchanges that are about to be stored in a receipt, which leaves these texts out."""
    lines = [_line(each) for exchange in exchanges for each in (exchange.unload, exchange) if each and each.unsealed]
    if lines:
        with folder.named_in_errors(), _appending(folder) as file:
            file.writelines(lines)


def carry_errors(source: RunFolder, target: RunFolder) -> None:
    """To a run that starts from a copy of the source's receipts."""
    (target / ERRORS).unlink(missing_ok=True)
    if (source / ERRORS).is_file():
        with (source / ERRORS).open("rb") as kept, _appending(target) as file:
            file.writelines(kept)


def with_whole_errors(folder: RunFolder, attempt: Attempt) -> Attempt:
    """The attempt as its owner may see it. Where logs/ lacks a text, the sealed form stays."""
    keys = [_key(exchange) if "error_text" in exchange.redactions else "" for exchange in attempt.exchanges]
    wanted = set(filter(None, keys))
    found = {entry["exchange"]: entry for entry in _entries(folder) if entry["exchange"] in wanted} if wanted else {}
    exchanges = (
        exchange.model_copy(update={name: str(found[key][name]) for name in FIELDS if name in found.get(key, ())})
        for exchange, key in zip(attempt.exchanges, keys, strict=True)
    )
    return attempt.model_copy(update={"exchanges": tuple(exchanges)})


def error_lines(folder: RunFolder) -> list[str]:
    """For the terminal, after a run with errors: the latest few different texts that failed requests got."""
    texts: dict[str, None] = {}
    for entry in _entries(folder):
        text = "\n".join(str(entry[name]).strip() for name in FIELDS if entry.get(name))
        if text and entry.get("exit_code") != 0:
            text = text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}..."
            texts = dict.fromkeys([*(other for other in texts if other != text), text][-MOST_SHOWN:])
    heading = f"The latest errors said this. {folder / ERRORS} has them all, and is not sealed or published."
    return [heading, *("  " + text.replace("\n", "\n  ") for text in texts)] if texts else []


def _appending(folder: RunFolder) -> BinaryIO:
    return open(folder / ERRORS, "ab", opener=lambda path, flags: os.open(path, flags, 0o600))


def _line(exchange: Exchange) -> bytes:
    about = exchange.model_dump(include={"started", "intent", "status", "exit_code"}, exclude_none=True)
    return json.dumps({"exchange": _key(exchange), **about, **(exchange.unsealed or {})}).encode() + b"\n"


def _key(exchange: Exchange) -> str:
    """Replicas number their requests apart, so only the whole stored exchange tells one from another."""
    return sha256(exchange.model_dump_json().encode())[:16]


def _entries(folder: RunFolder) -> Iterator[Json]:
    """A line that a crash has torn is passed over."""
    if (folder / ERRORS).is_file():
        with (folder / ERRORS).open("rb") as file:
            for line in file:
                with suppress(ValueError, RecursionError):
                    if isinstance(entry := json.loads(line), dict) and isinstance(entry.get("exchange"), str):
                        yield entry
