"""Shows that this install tells good evidence from bad. It runs the reference study, and tampers with copies."""

import asyncio
import json
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from studyseal.harness.evidence import lookup, receipts
from studyseal.harness.evidence.canonical import bundle_sha256, canonical
from studyseal.harness.evidence.folder import RECORDS, SEAL, TABLES, RunFolder
from studyseal.harness.evidence.plan import FORMAT
from studyseal.harness.evidence.shards import Shard, packed
from studyseal.harness.runner.run import run_plan
from studyseal.harness.study.files import SHIPPED_FOLDER
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import verify_path
from studyseal.harness.verify.run import verify_run


@dataclass(frozen=True)
class Finding:
    name: str
    passed: bool
    detail: str


class Quiet:
    def say(self, text: str) -> None: ...

    def progress(self, done: int, planned: int) -> None: ...


def selftest() -> list[Finding]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "run"))
        asyncio.run(run_plan(resolve(load_study(SHIPPED_FOLDER / "reference.yaml")), folder, Quiet()))
        found = []
        for name, path in (("a good run", folder.root), ("its records alone", folder / RECORDS)):
            problem = verify_path(path, VerifyOptions()).problem
            found.append(Finding(f"accepts {name}", problem is None, problem or "every check that applies passed"))
        found += _statuses(folder)
        for number, (name, (check, tamper)) in enumerate(TAMPERINGS.items()):
            tamper(copy := RunFolder(Path(shutil.copytree(folder.root, Path(scratch, str(number))))))
            failed = [c.details[0] for c in verify_run(copy).checks if (c.name, c.outcome) == (check, "failed")]
            found.append(Finding(f"rejects {name}", bool(failed), failed[0] if failed else f"{check} did not fail"))
        return found


def _statuses(folder: RunFolder) -> list[Finding]:
    statuses = {record["task_id"]: record["status"] for record in lookup.read_records(folder).values()}
    wanted = {
        "proves a right answer": ("arithmetic-1", "PROVEN"),
        "proves a true claim": ("prime-173", "PROVEN"),
        "contradicts a false claim": ("prime-174", "CONTRADICTED"),
        "classifies a route error": ("route-error", "ROUTE_ERROR"),
    }
    return [
        Finding(name, statuses[task] == status, f"{task} is {statuses[task]}")
        for name, (task, status) in wanted.items()
    ]


def _change_a_receipt(folder: RunFolder) -> None:
    shard = folder / folder.shards()[0]
    shard.write_bytes(b"".join(packed(line.replace(b'"exit_code":3', b'"exit_code":0') for line in Shard(shard))))


def _flip_a_status(folder: RunFolder) -> None:
    records = list(lookup.read_records(folder).values())
    wrong = next(record for record in records if record["status"] == "CONTRADICTED")
    wrong["status"], wrong["verifier"]["result"] = "PROVEN", True
    wrong["integrity"] = {"bundle_sha256": bundle_sha256(wrong)}
    _forge(folder, RECORDS, b"".join(canonical(record) + b"\n" for record in records))


def _drop_a_record(folder: RunFolder) -> None:
    lines = (folder / RECORDS).read_bytes().splitlines(keepends=True)
    _forge(folder, RECORDS, b"".join(line for line in lines if json.loads(line)["status"] != "ROUTE_ERROR"))


def _edit_a_table(folder: RunFolder) -> None:
    name = f"{TABLES}/challenge.csv"
    _forge(folder, name, (folder / name).read_bytes().replace(b",0.5,", b",1.0,"))


def _forge(folder: RunFolder, name: str, data: bytes) -> None:
    """With the seal made again, as a careful forger would."""
    folder.replace(name, [data])
    folder.replace(SEAL, [receipts.seal_bytes(receipts.digests(folder), list(receipts.lines(folder))[-1], FORMAT)])


TAMPERINGS: dict[str, tuple[str, Callable[[RunFolder], None]]] = {
    "a changed receipt": ("hashes", _change_a_receipt),
    "a flipped status, hashed and sealed again": ("verdicts", _flip_a_status),
    "a dropped record, sealed again": ("coverage", _drop_a_record),
    "an edited table, sealed again": ("tables", _edit_a_table),
}
