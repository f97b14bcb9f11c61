"""The five checks on a run folder. They need no network or model, and run no code from the folder."""

import csv
from collections.abc import Sequence

from studyseal.analysis.compute import Table, TableError, compute_tables
from studyseal.analysis.csv_file import first_difference
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, PLAN, RECORDS, SEAL, TABLES, RunFolder
from studyseal.harness.evidence.plan import Plan, read_plan
from studyseal.harness.verify import report
from studyseal.harness.verify.hashes import check_hashes
from studyseal.harness.verify.newer import newer_verifier
from studyseal.harness.verify.replay import replay
from studyseal.harness.verify.report import Check, Held, Verification, held_plan, result, unchecked
from studyseal.harness.verify.signature import check_signature

NEEDED = ("hashes", "coverage", "verdicts", "tables")
NOTHING = Held()


def verify(folder: RunFolder, held: Held = NOTHING, *, with_newer_verifier: bool = True) -> Verification:
    """`with_newer_verifier` judges an older run a second time, to say whether its results are outdated."""
    blocking = folder.irregular_files()
    if not blocking and not folder.sealed:
        blocking = [f"{SEAL} is missing, so the run is not sealed. The command that started it resumes it."]
    if blocking:
        rest = (unchecked(name, "the hashes could not be checked") for name in (*NEEDED[1:], "signature"))
        return Verification((result("hashes", blocking), *rest), "", ())
    checks, plan, tables = _evidence(folder, held)
    checks += [unchecked(name, f"{PLAN} or {RECORDS} cannot be read") for name in NEEDED[len(checks) :]]
    sound = with_newer_verifier and all(check.outcome == "passed" for check in checks)
    newer = newer_verifier(folder, plan, held) if plan and sound else None
    signature = check_signature(folder.root, held.signers, folder.root)
    checks += [signature, *held_plan(held, {plan.sha256} if plan else set())]
    if names := folder.attachments():
        checks.append(unchecked(ATTACHMENTS, f"verify each by its own folder: {', '.join(names)}", needed=False))
    limits = (report.NOT_THE_SERVER, report.NOT_THE_ONLY_RUN, *[report.NOT_UNCHANGED] * (signature.outcome != "passed"))
    digest = sha256((folder / SEAL).read_bytes())
    summary = f"Verified. The seal's SHA-256 is {digest}"
    return Verification(tuple(checks), summary, limits, digest, plan.sha256 if plan else None, tuple(tables), newer)


def _evidence(folder: RunFolder, held: Held) -> tuple[list[Check], Plan | None, Sequence[Table]]:
    try:
        plan = read_plan(folder)
    except EvidenceError as error:
        return [result("hashes", [*check_hashes(folder), str(error)])], None, ()
    if not (folder / RECORDS).exists():
        return [result("hashes", check_hashes(folder))], plan, ()
    replayed = replay(folder, plan, held)
    problems = check_hashes(folder, replayed.chained_to, records_derived=replayed.records_derived)
    hashes = result("hashes", problems, f"{len(folder.sealable())} files, each record and the chain of receipts")
    try:
        tables = compute_tables(folder.root, partial=False)
    except TableError as error:
        return [hashes, *replayed.checks, result("tables", [str(error)])], plan, ()
    return [hashes, *replayed.checks, check_tables(folder, tables)], plan, tables


def check_tables(folder: RunFolder, computed: Sequence[Table]) -> Check:
    """The stored CSV files of a run or an attachment, against the tables that its SQL gives."""
    tables = {f"{TABLES}/{table.name}.csv": table for table in computed}
    stored = [name for name in folder.sealable() if name.startswith(f"{TABLES}/")]
    problems = [f"{name} has no SQL in the plan." for name in stored if name not in tables]
    for name, table in tables.items():
        try:
            difference = (
                first_difference(table, (folder / name).read_bytes().decode()) if name in stored else "is missing"
            )
        except (UnicodeDecodeError, csv.Error):
            difference = "is not a CSV file in UTF-8"
        problems += [f"{name} {difference}."] if difference else []
    names = ", ".join(table.name + (" (custom SQL)" if table.custom else "") for table in tables.values())
    return result("tables", problems, f"recomputed from the records: {names or 'none is planned'}")
