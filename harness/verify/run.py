"""The checks on a run folder: hashes, coverage, verdicts, tables and signature.

They need no network or model, and run no code from the folder. `replay.py` makes the second and the third.
"""

import csv
from collections.abc import Iterator, Sequence

from studyseal.analysis.compute import Table, TableError, compute_tables, first_difference
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.audits import is_audit
from studyseal.harness.evidence.canonical import DECODER, bundle_sha256, canonical, sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, EPISODES, PLAN, RECEIPTS, RECORDS, SEAL, TABLES, RunFolder
from studyseal.harness.evidence.plan import FORMAT, Header, Plan, first_problem, read_header, read_plan
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.evidence.reuse import reuse_of, reuse_sentences
from studyseal.harness.plugins.registry import missing_plugins
from studyseal.harness.verify.audit import check_audits
from studyseal.harness.verify.checks import Check, Verification, VerifyOptions, checked, unchecked
from studyseal.harness.verify.replay import newer_verifier, replay
from studyseal.harness.verify.signature import check_signature
from studyseal.harness.verify.time_limit import in_a_main_thread

# The checks that a run must pass to be verified.
NEEDED = ("hashes", "coverage", "verdicts", "tables")
NO_OPTIONS = VerifyOptions()
# What even a verification that passes cannot show.
NOT_THE_SERVER = "that the server told the truth"
NOT_THE_ONLY_RUN = "that no other run was made"
NOT_THE_AUDITOR = "who attached an audit, or that they told the truth. A forger who runs the real model passes one"
NOT_THE_EARLIER_RUNS = "that the reused runs held what this one says. Only those runs, known by their seals, show it"
NOT_UNCHANGED = "that receipts were not rewritten, without a trusted signature or a seal digest held elsewhere"


@in_a_main_thread
def verify_run(
    folder: RunFolder,
    options: VerifyOptions = NO_OPTIONS,
    *,
    with_newer_verifier: bool = True,
    with_audits: bool = True,
) -> Verification:
    """Makes every check. `with_newer_verifier` judges an older run a second time, to say whether it is outdated."""
    blocking = folder.irregular_files()
    if not blocking and not folder.sealed:
        blocking = [f"{SEAL} is missing, so the run is not sealed. The command that started it resumes it."]
    if blocking:
        rest = (unchecked(name, "the hashes could not be checked") for name in (*NEEDED[1:], "signature"))
        return Verification((checked("hashes", blocking), *rest), "", ())
    checks, plan, tables = _needed_checks(folder, options)
    checks += [unchecked(name, f"{PLAN} or {RECORDS} cannot be read") for name in NEEDED[len(checks) :]]
    sound = all(check.outcome == "passed" for check in checks)
    newer = newer_verifier(folder, plan, options) if plan and sound and with_newer_verifier else None
    of_audits, audits = check_audits(folder) if sound and with_audits else ([], [])
    signature = check_signature(folder.root, options.signers, folder.root)
    checks += [signature, *options.check_plan_hash({plan.sha256} if plan else set())]
    checks += note_missing_adapters(plan.header) if plan else []
    checks += of_audits
    if reuse := reuse_of(folder) if sound else None:
        checks.append(Check("reuse", "passed", tuple(reuse_sentences(reuse))))
    if names := [name for name in folder.attachments() if not (of_audits and is_audit(folder / ATTACHMENTS / name))]:
        checks.append(unchecked(ATTACHMENTS, f"verify each by its own folder: {', '.join(names)}", needed=False))
    limits = (NOT_THE_SERVER, NOT_THE_ONLY_RUN) + (() if signature.outcome == "passed" else (NOT_UNCHANGED,))
    limits += (NOT_THE_AUDITOR,) if audits else ()
    limits += (NOT_THE_EARLIER_RUNS,) if reuse else ()
    digest = sha256((folder / SEAL).read_bytes())
    summary = f"Verified. The seal's SHA-256 is {digest}"
    plan_sha256 = plan.sha256 if plan else None
    return Verification(tuple(checks), summary, limits, digest, plan_sha256, tuple(tables), newer, tuple(audits))


def _needed_checks(folder: RunFolder, options: VerifyOptions) -> tuple[list[Check], Plan | None, Sequence[Table]]:
    """As many of the NEEDED checks as can be made, in that order, with the plan and the tables that they read."""
    try:
        plan = read_plan(folder)
    except EvidenceError as error:
        return [checked("hashes", [*check_hashes(folder), str(error)])], None, ()
    if not (folder / RECORDS).exists():
        return [checked("hashes", check_hashes(folder))], plan, ()
    replayed = replay(folder, plan, options)
    problems = check_hashes(folder, replayed.chained_to, records_derived=replayed.records_derived)
    hashes = checked("hashes", problems, f"{len(folder.sealable())} files, each record and the chain of receipts")
    recomputed, tables = check_tables(folder)
    return [hashes, *replayed.checks, recomputed], plan, tables


def note_missing_adapters(header: Header) -> list[Check]:
    """A line for adapter plug-ins that are not installed. No verdict depends on one, so it blocks nothing."""
    missing = missing_plugins(header.plugins, "adapters")
    notes = [f"No check needs this, but running the study again does. {each}" for each in missing]
    return [unchecked("adapters", *notes, needed=False)] if notes else []


def check_tables(folder: RunFolder) -> tuple[Check, Sequence[Table]]:
    """Compares the stored CSV files of a run or an attachment with the tables that its SQL gives, and returns those."""
    try:
        computed = compute_tables(folder.root, partial=False)
    except TableError as error:
        return checked("tables", [str(error)]), ()
    tables, stored = {f"{TABLES}/{table.name}.csv": table for table in computed}, folder.tables()
    problems = [f"{name} has no SQL in the plan." for name in stored if name not in tables]
    for name, table in tables.items():
        try:
            if name not in stored:
                problems.append(f"{name} is missing.")
            elif difference := first_difference(table, (folder / name).read_bytes().decode()):
                problems.append(f"{name} {difference}.")
        except (UnicodeDecodeError, csv.Error):
            problems.append(f"{name} is not a CSV file in UTF-8.")
    names = ", ".join(table.name + (" (custom SQL)" if table.custom else "") for table in tables.values())
    return checked("tables", problems, f"recomputed from the records: {names or 'none is planned'}"), computed


def check_hashes(folder: RunFolder, chained_to: Line | None = None, *, records_derived: bool = False) -> list[str]:
    """The problems with the files' digests in the seal, with each record's own hash, and with the chain of receipts.

    The last two are skipped where `replay` has already shown them to be sound.
    """
    found = receipts.digests(folder)
    try:
        stored = (folder / SEAL).read_bytes()
        statement = DECODER.decode(stored.decode())
        sealed = {str(subject["name"]): subject["digest"]["sha256"] for subject in statement["subject"]}
        sealed_last = statement["predicate"]["last_receipt_sha256"]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        return [f"{SEAL} cannot be read as a seal: {first_problem(error)}."]
    if outside := [name for name in sealed if name.startswith("/") or ".." in name.split("/")]:
        return [f"{SEAL} names {outside[0][:200]!r}, which is outside the run."]
    problems = [
        f"{name} is missing." for name in dict.fromkeys([PLAN, EPISODES, RECORDS, *sealed]) if name not in found
    ]
    problems += [f"{name} is not listed in {SEAL}." for name in found if name not in sealed]
    changed = [name for name in found if name in sealed and sealed[name] != found[name]]
    problems += [f"{name} does not match its digest in {SEAL}." for name in changed]
    if RECORDS in found and not records_derived:
        problems += _bad_records(folder)
    last, broken = (chained_to, None) if chained_to else _walk_chain(folder)
    if broken:
        problems.append(broken)
    elif last is None:
        problems.append(f"{RECEIPTS}/ holds no receipts.")
    elif last.shard in changed and last.sha256 != sealed_last:
        problems.append(f"{last.place} is not the last receipt that {SEAL} names: it was changed, or lines were cut.")
    elif not problems and stored != receipts.seal_bytes(found, last, _format(folder)):
        problems.append(f"{SEAL} is not the seal that these files give.")
    return problems


def _format(folder: RunFolder) -> int:
    """The run's format. Any will do for a plan that cannot be read, since the check fails for that anyway."""
    try:
        return read_header(folder).format
    except EvidenceError:
        return FORMAT


def _bad_records(folder: RunFolder) -> Iterator[str]:
    with (folder / RECORDS).open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = DECODER.decode(line.decode())
                if record["integrity"] != {"bundle_sha256": bundle_sha256(record)}:
                    yield f"{RECORDS} line {number} does not match its own bundle_sha256."
                elif line != canonical(record) + b"\n":
                    yield f"{RECORDS} line {number} is not in canonical form."
            except (ValueError, LookupError, TypeError, RecursionError) as error:
                yield f"{RECORDS} line {number} is not a record: {first_problem(error)}."


def _walk_chain(folder: RunFolder) -> tuple[Line | None, str | None]:
    """The last line of the receipts, and the first problem with their chain of hashes.

    A changed line breaks the link after it. If the change is in its own link, it breaks the one before it too.
    So where two links in a row are broken, the line between them is the one that changed.
    """
    last: Line | None = None
    before_break: Line | None = None
    for line in receipts.lines(folder):
        try:
            cited = line.receipt().previous_sha256
            line.refuse_repeated_keys()
        except EvidenceError as error:
            return last, _changed(before_break) if before_break else str(error)
        linked = last is None or cited == last.sha256
        if before_break and last:
            return last, _changed(before_break if linked else last)
        before_break, last = None if linked else last, line
    if before_break and last:
        return last, f"{before_break.place} or {last.place} was changed, or a line between them was removed."
    return last, None


def _changed(line: Line) -> str:
    return f"{line.place} was changed, or the line after it was removed: the next line cites another hash."
