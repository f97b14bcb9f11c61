"""Verifies whatever a path holds: a run, an attachment, an exported episode or a file of records."""

import sys
from pathlib import Path
from typing import BinaryIO

from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lines import bounded_lines
from studyseal.harness.verify import stream
from studyseal.harness.verify.attachment import is_attachment, verify_attachment
from studyseal.harness.verify.episode import verify_episode
from studyseal.harness.verify.report import Held, Verification, result
from studyseal.harness.verify.run import verify


def verify_path(path: Path, held: Held) -> Verification:
    """`-` is standard input."""
    if str(path) == "-":
        return verify_file(sys.stdin.buffer, "stdin", held)
    if not path.exists():
        raise InputError(f"There is nothing at {path}. Name a run folder, an exported episode or a file of records.")
    if is_attachment(path):
        return verify_attachment(path, held)
    if path.is_dir():
        return verify(RunFolder.existing(path), held)
    with path.open("rb") as file:
        return verify_file(file, path.name, held)


def verify_file(file: BinaryIO, name: str, held: Held) -> Verification:
    try:
        values = stream.read_values(b"".join(bounded_lines(file, name)), name)
        return verify_episode(values[0][1], held) if is_episode(values) else stream.verify_records(values, held)
    except EvidenceError as error:
        return Verification((result("schema", [str(error)]),), "", ())


def is_episode(values: list[stream.Placed]) -> bool:
    return len(values) == 1 and isinstance(values[0][1], dict) and "studyseal_episode" in values[0][1]
