"""JOINED:
What the boot receipts say about the engines and the machines.

Everything that a run's report shows. What cannot be read is said, and the rest is still shown.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from studyseal.adapters.privacy import without_paths
from studyseal.analysis.compute import Table, TableError, compute_tables
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import PLAN, RunFolder
from studyseal.harness.evidence.plan import Header, read_header
from studyseal.harness.evidence.receipts import Boot
from studyseal.harness.plugins.findings import Check, Environment, Report, Standing, Study, Verified
from studyseal.harness.plugins.present import clipped
from studyseal.harness.release import revision
from studyseal.harness.report.episodes import (
    DAMAGE,
    SORTS,
    Place,
    index_receipts,
    likely_bugs,
    read_chosen,
    read_details,
    select,
)
from studyseal.harness.report.page import MOST_ROWS
from studyseal.harness.verify.checks import Verification

MOST_FACTS = 100
MOST_CHARACTERS = 8000
NO_MACHINE = "not known: the harness did not launch the server"


def environments(places: Sequence[Place]) -> list[Environment]:
    """A boot that cannot be read is left out, and `verify` names it."""
    alike = Counter[tuple[str, tuple[tuple[str, str], ...]]]()
    for place in places:
        with suppress(*DAMAGE):
            if isinstance(boot := place.read()[-1].receipt(), Boot):
                alike[boot.model, _facts(boot)] += 1
    return [Environment(model, count, facts) for (model, facts), count in alike.items()]


def _facts(boot: Boot) -> tuple[tuple[str, str], ...]:
    parts = {
        "machine": boot.machine or NO_MACHINE,
        "reported": boot.reported,
        "asked": boot.asked,
        "hosting": boot.hosting.model_dump() if boot.hosting else None,
        "Studyseal": boot.harness,
    }
    facts = [fact for name, value in parts.items() for fact in _flat(name, value)][:MOST_FACTS]
    absent = ", ".join(key for key, value in boot.reported.items() if value is None)
    facts += [("not reported", absent)] if absent else []
    return tuple((clipped(name), clipped(text, MOST_CHARACTERS)) for name, text in facts)


def _flat(name: str, value: object) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and len(value) <= MOST_FACTS // 4:
        yield from (fact for key, inner in value.items() for fact in _flat(f"{name} {key}", inner))
    elif isinstance(value, list) and value:
        yield name, (" " if name.endswith("arguments") else "\n").join(map(_text, value))
    elif value not in (None, [], ""):
        yield name, _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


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
