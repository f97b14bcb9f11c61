"""Reads everything that a run's report shows into a `Report`. What cannot be read is named, and the rest is kept."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from studyseal.adapters.privacy import without_paths
from studyseal.analysis import sql
from studyseal.analysis.compute import Table, TableError, compute_tables
from studyseal.analysis.database import attachment_in
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import PLAN, RunFolder
from studyseal.harness.evidence.plan import Header, read_header
from studyseal.harness.evidence.reuse import reuse_of, reuse_sentences
from studyseal.harness.plugins.findings import Chart, Finding, ListedEpisode, Reporter, Row, Tables
from studyseal.harness.plugins.kind import Kind
from studyseal.harness.plugins.present import Detail
from studyseal.harness.plugins.registry import kinds_of
from studyseal.harness.release import revision
from studyseal.harness.report import with_fallbacks
from studyseal.harness.report.attached import for_statuses_only, has_only_statuses, header_of, notices_of, run_holding
from studyseal.harness.report.environment import Environment, environments_of
from studyseal.harness.report.episodes import DAMAGE, list_episodes, read_details, read_receipts, rows_of
from studyseal.harness.verify.checks import AttachedAudit, Check, Verification

# The most that the page shows of a table's rows, of a check's details, and of a run's audits.
MOST_ROWS = 500
MOST_DETAILS = 10
MOST_AUDITS = 20
CAUTIONS = {
    "failed": "Not verified: the evidence fails a check, so nothing here can be relied on.",
    "unchecked": "Not verified: a check could not be made, so this rests on records that were not derived again.",
    "partial": "Partial: the run is not sealed or verified, and these numbers may change.",
}
OUTDATED = "Outdated: a newer verifier has replaced the one that gave these numbers."
INCONSISTENT = "Inconsistent: an audit found replies that its reference would not have written."
PILOT = "Pilot: only a draw of the study was run."

# `unchecked`: no check failed, but one that is needed could not be made. `partial`: the run is not sealed.
Standing = Literal["verified", "unchecked", "partial", "failed"]
# From the best to the worst.
STANDINGS: tuple[Standing, ...] = ("verified", "partial", "unchecked", "failed")


@dataclass(frozen=True)
class Verified:
    """What `verify` found, without this machine's paths. `outdated` says that a newer verifier gives other numbers."""

    standing: Standing
    problem: str | None
    checks: Sequence[Check]
    cannot_show: Sequence[str]
    seal_sha256: str | None
    outdated: str | None = None
    audits: Sequence[AttachedAudit] = ()


@dataclass(frozen=True)
class Report:
    """Everything that the page shows. Any text in it may be a model's or a stranger's.

    `kinds` are those of the plan's that are installed. `episodes` and `details` come in the order of the list, and
    `details` is read only as far as the page has room. `unlisted` counts the other episodes by what became of them.
    `unread` names what could not be read. `plugin_failures` grows as plug-ins' reporters and presenters fail.
    `path` is the folder with the records. Beside other runs, the page shows the end of `name` that tells it from them.
    If that folder is an `attachment` of the run, the records and tables are its own. `notices`, each a title and
    words, say so, or that an attachment corrects the run. `reuse` says which episodes came from earlier runs.
    """

    release: str
    verified: Verified
    header: Header | None = None
    kinds: Mapping[str, Kind] = field(default_factory=dict)
    plan_sha256: str | None = None
    run_id: str | None = None
    tables: Sequence[Table] = ()
    environments: Sequence[Environment] = ()
    episodes: Sequence[ListedEpisode] = ()
    details: Iterable[Detail] = ()
    unlisted: Sequence[tuple[str, int]] = ()
    unread: Sequence[str] = ()
    plugin_failures: list[str] = field(default_factory=list)
    path: Path = Path()
    name: str = ""
    attachment: str | None = None
    notices: Sequence[tuple[str, str]] = ()
    reuse: Sequence[str] = ()

    @property
    def caution(self) -> str:
        """Why the results should be read with care, or an empty text. It stands above each kind of result."""
        outdated = OUTDATED if self.verified.outdated else None
        pilot = PILOT if self.header and self.header.limit else None
        inconsistent = INCONSISTENT if self.is_inconsistent else None
        notices = (f"{title}: {words}".replace("`", "") for title, words in self.notices)
        return " ".join(filter(None, (CAUTIONS.get(self.verified.standing), inconsistent, outdated, pilot, *notices)))

    @property
    def is_inconsistent(self) -> bool:
        return any(audit.verdict == "inconsistent" for audit in self.verified.audits)

    @cached_property
    def sql_by_table(self) -> dict[str, str]:
        return {table.name: table.sql for table in self.header.tables} if self.header else {}

    @cached_property
    def custom_tables(self) -> set[str]:
        return {table.name for table in self.tables if table.custom}

    @cached_property
    def kinds_by_table(self) -> dict[str, list[str]]:
        """The kinds that report on each table. None reports on SQL that it does not know, which may mean anything."""
        return {table.name: [name for name in self.kinds if self._reports_on(name, table)] for table in self.tables}

    @cached_property
    def tables_by_reporter(self) -> dict[Reporter, Tables]:
        """Each reporter once, though several kinds may share it, with the rows of its tables."""
        found: dict[Reporter, dict[str, list[Row]]] = {kind.reporter: defaultdict(list) for kind in self.kinds.values()}
        for table in self.tables:
            for name in self.kinds_by_table[table.name]:
                found[self.kinds[name].reporter][table.name] = list(rows_of(table))
        return dict(found)

    def findings(self) -> Iterator[Finding]:
        for reporter, tables in self._with_results():
            yield from reporter.findings(tables)

    def charts(self) -> Iterator[Chart]:
        for reporter, tables in self._with_results():
            names = {name for name, kind in self.kinds.items() if kind.reporter is reporter}
            yield from reporter.charts(tables, [each for each in self.episodes if each.facets.get("kind") in names])

    def _with_results(self) -> list[tuple[Reporter, Tables]]:
        """The reporters whose tables have rows. Nothing is drawn from a run that fails a check."""
        if self.verified.standing == "failed":
            return []
        return [(reporter, tables) for reporter, tables in self.tables_by_reporter.items() if any(tables.values())]

    def _reports_on(self, name: str, table: Table) -> bool:
        """Whether the table is a shipped one of the kind's, or word for word the plug-in's own over released views."""
        kind = self.kinds[name]
        if not table.custom:
            return table.name in kind.reporter.tables
        # Custom SQL that fails on a value gives only this column, which says so.
        if not self.header or kind.sql.get(table.name) != self.sql_by_table[table.name] or table.columns == ("error",):
            return False
        return sql.are_released_views([(view.name, view.sql) for view in self.header.definitions])


def gather(folder: RunFolder, verification: Verification) -> Report:
    """The report of a run or an attachment, given what `verify` found. It may be unsealed, damaged or a stranger's."""
    run, attachment = run_holding(folder), attachment_in(folder.root)
    verified = _verified(run, verification)
    report = Report(revision(), verified, path=folder.root, name=str(folder.root.resolve()))
    try:
        if problems := run.irregular_files():
            raise EvidenceError(problems[0])
        header = header_of(folder) if attachment else read_header(run)
        notices = notices_of(folder)
    except EvidenceError as error:
        problem = _public(str(error), run)
        failed = replace(verified, standing="failed", problem=problem)
        return replace(report, verified=failed, unread=[f"Everything but the checks. {problem}"])
    tables, unread = _tables(run, header, verification)
    kinds = with_fallbacks(kinds_of(header), report.plugin_failures.append)
    if attachment and has_only_statuses(folder):
        kinds = {name: for_statuses_only(kind) for name, kind in kinds.items()}
    report = replace(
        report,
        header=header,
        plan_sha256=sha256((run / PLAN).read_bytes()),
        kinds=dict(sorted(kinds.items(), key=lambda item: item[1].presenter.rank)),
        tables=[_without_this_machine(table, run) for table in tables],
        attachment=attachment,
        notices=notices,
    )
    listing = list_episodes(folder, header, report.kinds, report.tables_by_reporter)
    receipts = read_receipts(run, listing)
    unread += [_public(problem, run) for problem in listing.unread]
    with suppress(*DAMAGE):
        report = replace(report, reuse=reuse_sentences(reuse) if (reuse := reuse_of(run)) else ())
    if receipts.more_boots:
        unread.append(f"The last {receipts.more_boots:,} boots.")
    return replace(
        report,
        run_id=receipts.run_id,
        environments=environments_of(receipts),
        episodes=listing.episodes,
        details=read_details(folder, listing, receipts, report.kinds),
        unlisted=listing.unlisted,
        unread=unread,
    )


def _verified(folder: RunFolder, verification: Verification) -> Verified:
    standing: Standing = "verified" if verification.passed else "failed" if verification.failure else "unchecked"
    checks = [replace(check, details=_first_details(check.details, folder)) for check in verification.checks]
    if not folder.sealed:
        standing, checks = "partial", [Check(check.name, "not checked", ("the run is not sealed",)) for check in checks]
    problem = verification.problem and _public(verification.problem, folder)
    outdated = verification.outdated and _public(verification.outdated, folder)
    limits, audits = verification.cannot_show, verification.audits[:MOST_AUDITS]
    return Verified(standing, problem, checks, limits, verification.seal_sha256, outdated, audits)


def _first_details(details: Sequence[str], folder: RunFolder) -> tuple[str, ...]:
    first = tuple(_public(detail, folder) for detail in details[:MOST_DETAILS])
    return (*first, f"and {len(details) - MOST_DETAILS:,} more") if len(details) > MOST_DETAILS else first


def _tables(folder: RunFolder, header: Header, verification: Verification) -> tuple[Sequence[Table], list[str]]:
    """The run's tables, and why they are missing if they are. `verify` has just computed those of a sealed run."""
    if not folder.sealed:
        try:
            return compute_tables(folder.root, partial=True), []
        except TableError as error:
            return (), [f"The tables. {_public(str(error), folder)}"]
    if header.tables and not verification.tables:
        return (), ["The tables, which `verify` could not compute."]
    return verification.tables, []


def _public(message: str, folder: RunFolder) -> str:
    """The message without this machine's paths, which errors from DuckDB and the system quote."""
    return without_paths(message.replace(f"{folder.root.resolve()}/", ""))


def _without_this_machine(table: Table, folder: RunFolder) -> Table:
    """The table without this machine's paths. Custom SQL can ask DuckDB for the run's path and the reader's home."""
    if not table.custom:
        return table
    private = [str(path) for path in (folder.root.resolve(), Path.home(), Path.cwd()) if path.name]

    def public(value: object) -> object:
        return "<a path of this machine>" if any(path in str(value) for path in private) else value

    shown = (tuple(map(public, row)) for row in table.rows[:MOST_ROWS])
    return replace(table, columns=tuple(map(str, map(public, table.columns))), rows=(*shown, *table.rows[MOST_ROWS:]))
