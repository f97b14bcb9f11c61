"""`selftest`: runs the reference study, and checks that `verify` accepts it and rejects tampered copies."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.calls import api_call, run_to_end
from studyseal.harness.evidence import lookup, receipts
from studyseal.harness.evidence.canonical import bundle_sha256, canonical
from studyseal.harness.evidence.folder import RECORDS, SEAL, TABLES, RunFolder
from studyseal.harness.evidence.plan import FORMAT
from studyseal.harness.evidence.shards import Shard, packed
from studyseal.harness.plugins.terminal import aligned
from studyseal.harness.runner.run import run_plan
from studyseal.harness.study.files import SHIPPED_FOLDER
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import verify_path
from studyseal.harness.verify.run import verify_run
from studyseal.progress import Progress
from studyseal.results import Result
from studyseal.running import resolve_study

# By what it shows, a task of the reference study and the status that it must get.
STATUSES = {
    "proves a right answer": ("arithmetic-1", "PROVEN"),
    "proves a true claim": ("prime-173", "PROVEN"),
    "contradicts a false claim": ("prime-174", "CONTRADICTED"),
    "classifies a route error": ("route-error", "ROUTE_ERROR"),
}


@dataclass(frozen=True)
class SelfCheck:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True, repr=False)
class SelfTest(Result):
    """What `selftest` found. Each of the `checks` has a `name`, whether it `passed`, and a `detail`."""

    checks: Sequence[SelfCheck]

    @property
    def ok(self) -> bool:
        return all(check.passed for check in self.checks)

    def _lines(self) -> list[str]:
        return aligned([("passed" if c.passed else "FAILED", c.name, c.detail) for c in self.checks], [False] * 3)

    def _json(self) -> object:
        return [vars(check) for check in self.checks]

    def _summary(self) -> str:
        return f"{sum(check.passed for check in self.checks)} of {len(self.checks)} passed"


@api_call()
def selftest() -> SelfTest:
    """Show, offline, that this install accepts good evidence, rejects tampering and classifies a route error."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "run"))
        run_to_end(run_plan(resolve_study(SHIPPED_FOLDER / "reference.yaml"), folder, Progress()))
        return SelfTest(list(_checks(folder)))


def _checks(folder: RunFolder) -> Iterator[SelfCheck]:
    for name, path in (("a good run", folder.root), ("its records alone", folder / RECORDS)):
        problem = verify_path(path, VerifyOptions()).problem
        yield SelfCheck(f"accepts {name}", problem is None, problem or "every check that applies passed")
    statuses = {record["task_id"]: record["status"] for record in lookup.read_records(folder).values()}
    for name, (task, status) in STATUSES.items():
        yield SelfCheck(name, statuses[task] == status, f"{task} is {statuses[task]}")
    for name, (check, tamper) in TAMPERINGS.items():
        copy = RunFolder(Path(shutil.copytree(folder.root, folder.root.with_name(check))))
        tamper(copy)
        failed = [c.details[0] for c in verify_run(copy).checks if (c.name, c.outcome) == (check, "failed")]
        yield SelfCheck(f"rejects {name}", bool(failed), failed[0] if failed else f"{check} did not fail")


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
    """Replaces a file and makes the seal again, as a careful forger would."""
    folder.replace(name, [data])
    folder.replace(SEAL, [receipts.seal_bytes(receipts.digests(folder), list(receipts.lines(folder))[-1], FORMAT)])


# Each way to tamper with a run, and the check of `verify` that must catch it.
TAMPERINGS: dict[str, tuple[str, Callable[[RunFolder], None]]] = {
    "a changed receipt": ("hashes", _change_a_receipt),
    "a flipped status, hashed and sealed again": ("verdicts", _flip_a_status),
    "a dropped record, sealed again": ("coverage", _drop_a_record),
    "an edited table, sealed again": ("tables", _edit_a_table),
}
