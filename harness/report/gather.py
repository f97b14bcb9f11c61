"""Everything that a run's report shows. What cannot be read is said, and the rest is still shown."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from studyseal.adapters.privacy import without_paths
from studyseal.analysis.compute import Table, TableError, compute_tables
from studyseal.analysis.report.content import Check, Report, Standing, Study, Verified
from studyseal.analysis.report.tables import MOST_ROWS
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import PLAN, RunFolder
from studyseal.harness.evidence.plan import Header, read_header
from studyseal.harness.release import revision
from studyseal.harness.report.bugs import likely_bugs
from studyseal.harness.report.environment import environments
from studyseal.harness.report.episodes import read_chosen, read_details
from studyseal.harness.report.index import index_receipts
from studyseal.harness.report.selection import SORTS, select
from studyseal.harness.verify.report import Verification

MOST_DETAILS = 10


def gather(folder: RunFolder, verification: Verification) -> Report:
    report = Report(revision(), _verified(folder, verification))
    try:
        if problems := folder.irregular_files():
            raise EvidenceError(problems[0])
        header = read_header(folder)
    except EvidenceError as error:
        problem = _public(str(error), folder)
        failed = replace(report.verified, standing="failed", problem=problem)
        return replace(report, verified=failed, unread=[f"Everything but the checks. {problem}"])
    tables, unread = _tables(folder, header, verification)
    public = [_without_this_machine(table, folder) for table in tables]
    return _with_episodes(replace(report, study=_study(folder, header), tables=public, unread=unread), folder, header)


def _tables(folder: RunFolder, header: Header, verification: Verification) -> tuple[Sequence[Table], list[str]]:
    """Or else why there are none. Those of a sealed run have just been computed, to be checked."""
    if folder.sealed:
        missing = bool(header.tables) and not verification.tables
        return verification.tables, ["The tables, which `verify` could not compute."] * missing
    try:
        return compute_tables(folder.root, partial=True), []
    except TableError as error:
        return (), [f"The tables. {_public(str(error), folder)}"]


def _verified(folder: RunFolder, verification: Verification) -> Verified:
    standing: Standing = "verified" if verification.passed else "failed" if verification.failure else "unchecked"
    checks = [Check(check.name, check.outcome, _details(check.details, folder)) for check in verification.checks]
    if not folder.sealed:
        standing, checks = "partial", [Check(check.name, "not checked", ["the run is not sealed"]) for check in checks]
    problem = verification.problem and _public(verification.problem, folder)
    outdated = verification.outdated and _public(verification.outdated, folder)
    return Verified(standing, problem, checks, verification.cannot_show, verification.seal_sha256, outdated)


def _details(details: Sequence[str], folder: RunFolder) -> list[str]:
    more = [f"and {len(details) - MOST_DETAILS:,} more"] * (len(details) > MOST_DETAILS)
    return [*(_public(detail, folder) for detail in details[:MOST_DETAILS]), *more]


def _study(folder: RunFolder, header: Header) -> Study:
    return Study(
        name=header.name,
        plan_sha256=sha256((folder / PLAN).read_bytes()),
        episodes=header.episodes,
        pilot=header.limit,
        models=[model.label for model in header.models],
        definitions={item.name: item.sql for item in header.definitions},
        queries={item.name: item.sql for item in header.tables},
    )


def _with_episodes(report: Report, folder: RunFolder, header: Header) -> Report:
    found = select(folder, likely_bugs(folder, report.tables))
    chosen = read_chosen(folder, header, found)
    index = index_receipts(folder, chosen.receipts)
    unreadable = found.unreadable + chosen.unreadable
    unrun = header.episodes - len(chosen.episodes) - found.unlisted.total() - unreadable
    unlisted = [(sort, found.unlisted[sort]) for sort in SORTS]
    unlisted += [("without a record", max(unrun, 0)), ("that cannot be read", unreadable)]
    return replace(
        report,
        run_id=index.run_id,
        environments=environments(index.boots),
        episodes=chosen.episodes,
        details=read_details(folder, found, index.attempts),
        unlisted=unlisted,
        unread=[*report.unread, *[f"The last {index.more_boots:,} boots."] * bool(index.more_boots)],
    )


def _public(message: str, folder: RunFolder) -> str:
    """Errors from DuckDB and the system quote this machine's paths."""
    return without_paths(message.replace(f"{folder.root.resolve()}/", ""))


def _without_this_machine(table: Table, folder: RunFolder) -> Table:
    """Custom SQL can ask DuckDB for its settings, which hold the run's path and the reader's home."""
    if not table.custom:
        return table
    private = [str(path) for path in (folder.root.resolve(), Path.home(), Path.cwd()) if path.name]

    def public(value: object) -> object:
        return "<a path of this machine>" if any(path in str(value) for path in private) else value

    shown = (tuple(map(public, row)) for row in table.rows[:MOST_ROWS])
    return replace(table, columns=tuple(map(str, map(public, table.columns))), rows=(*shown, *table.rows[MOST_ROWS:]))
