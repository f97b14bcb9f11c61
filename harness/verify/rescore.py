"""Writes an attachment: judges a run's receipts again, and computes its tables. `attachment.py` checks one."""

import re
import shutil
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.analysis import sql
from studyseal.analysis.compute import Table, TableError, compute_tables, to_csv
from studyseal.analysis.database import ATTACHMENT_SQL
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.canonical import indented, sha256
from studyseal.harness.evidence.folder import ATTACHMENTS, EPISODES, RECORDS, SEAL, TABLES, RunFolder
from studyseal.harness.evidence.plan import (
    Episode,
    Header,
    Plan,
    Statement,
    episode_line,
    read_plan,
)
from studyseal.harness.plugins.registry import kinds_of, missing_plugins
from studyseal.harness.study.plan import ResolvedStudy
from studyseal.harness.verifiers.verdicts import OwnCode, OwnVerifierError, pinned_code
from studyseal.harness.verifiers.versions import NEWEST
from studyseal.harness.verify import mending
from studyseal.harness.verify.attachment import AttachedSql, Scoring, attachment_seal, rescored
from studyseal.harness.verify.checks import (
    Changes,
    VerifyOptions,
)
from studyseal.harness.verify.mending import Corrections, Mending
from studyseal.harness.verify.replay import StatusCounts
from studyseal.harness.verify.run import verify_run
from studyseal.harness.verify.time_limit import in_a_main_thread

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class Mended:
    """What a study corrected, in counts and with the first episode that it changed, as it was and as it is."""

    corrections: Corrections
    counts: Mending
    example: tuple[Episode, Episode, list[str]] | None


@dataclass(frozen=True)
class Rescored:
    """A new attachment. `left_out` says why some of the run's tables are missing from it, if they are."""

    folder: Path
    tables: Sequence[Table]
    left_out: str | None
    changes: Changes
    statuses: StatusCounts
    mended: Mended | None


@in_a_main_thread
def attach(
    folder: RunFolder,
    own: tuple[OwnCode, str] | None,
    name: str | None,
    handed: Sequence[OwnCode] = (),
    study: ResolvedStudy | None = None,
) -> Rescored:
    """Writes an attachment that the newest built-in verifiers judge, or else `own`: a file and a function's name.

    `handed` are the files of the own verifiers that the run's plan pins. With a `study`, its answers and rules are used
    in the place of the plan's. The run must verify.
    """
    at_hand = (*handed, *(study.own if study else ()))
    if failure := verify_run(folder, VerifyOptions(own=at_hand), with_newer_verifier=False).failure:
        raise EvidenceError(f"{folder.root} does not verify, so it is not rescored: {failure}")
    header = (plan := read_plan(folder)).header
    if missing := " ".join(missing_plugins(header.plugins, "kinds")):
        raise EvidenceError(f"{folder.root} cannot be rescored yet. {missing}")
    mended = _mended(plan, mending.corrections(folder, study.plan)) if study else None
    corrected = mended.corrections.episodes if mended else None
    pinned = {} if own else mended.corrections.own_verifiers if mended else header.own_verifiers
    _check_handed(header, handed)
    _check_pinned(pinned, at_hand)
    scoring = _scoring(folder, header, own, name, pinned, mended)
    target = folder / ATTACHMENTS / scoring.name
    if target.exists():
        raise InputError(f"{target} exists, and is left as it is. Choose another --name.")
    try:
        records, changes, statuses = rescored(folder, plan, scoring, own[:1] if own else at_hand, corrected)
    except OwnVerifierError as error:
        raise InputError(f"{error}\nNothing was written.") from error
    # A hidden folder is no attachment, so the run stays whole if this is interrupted.
    (draft := target.with_name(f".{uuid.uuid4().hex}")).mkdir(parents=True)
    try:
        with (draft / RECORDS).open("wb") as file:
            file.writelines(records.lines())
        if corrected:
            with (draft / EPISODES).open("wb") as file:
                file.writelines(map(episode_line, corrected))
        tables, left_out = _write_tables(draft, _planned_tables(header, mended), header, statuses_only=own is not None)
        (draft / SEAL).write_bytes(attachment_seal(draft, scoring))
        draft.rename(target)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return Rescored(target, tables, left_out, changes, statuses, mended)


def _mended(plan: Plan, corrections: Corrections) -> Mended:
    both = plan.episodes, corrections.episodes
    return Mended(corrections, mending.counted(*both), next(mending.changes(*both), None))


def _check_handed(header: Header, handed: Sequence[OwnCode]) -> None:
    for code in handed:
        if code.sha256 not in header.own_verifiers.values():
            raise InputError(
                f"--verifier {code.path}: the run's plan does not pin this file. To judge with it, name the function "
                "too, as FILE.py:FUNCTION."
            )


def _check_pinned(pinned: dict[str, str], handed: Sequence[OwnCode]) -> None:
    """Demands the run's own verifiers, without which every episode that they judged would become an abstention."""
    try:
        for name, digest in pinned.items():
            pinned_code(name, digest, handed)
    except EvidenceError as error:
        raise InputError(
            f"This run has verifiers of its own, so it cannot be rescored without them. {error}"
        ) from error


def _scoring(
    folder: RunFolder,
    header: Header,
    own: tuple[OwnCode, str] | None,
    name: str | None,
    pinned: dict[str, str],
    mended: Mended | None,
) -> Scoring:
    versions = dict.fromkeys(header.verifiers, NEWEST.version)
    by_versions = "-".join(f"{kind}-{version}" for kind, version in versions.items())
    usual = f"{own[1]}-{own[0].sha256[:8]}" if own else by_versions
    if mended:
        usual = f"mended-{mended.corrections.episodes.sha256()[:8]}" + f"-{usual}" * bool(own)
    if not NAME.fullmatch(name := name or usual.lstrip("_")):
        raise InputError(
            "An attachment's name has only ASCII letters, digits, `.`, `-` and `_`. Choose one with --name."
        )
    return Scoring(
        name=name,
        run_seal_sha256=sha256((folder / SEAL).read_bytes()),
        verifiers=versions,
        own_verifier=own and own[0].named(own[1]),
        own_verifier_sha256=own and own[0].sha256,
        plan_verifiers=pinned or None,
        mending=mended and mended.counts,
    )


def _planned_tables(header: Header, mended: Mended | None) -> dict[str, str]:
    """The run's tables, and any shipped ones that a corrected study adds, such as `answers`."""
    added = (t for t in mended.corrections.study.tables if sql.is_current("tables", t.name, t.sql)) if mended else ()
    tables = {table.name: table.sql for table in header.tables}
    return tables | {table.name: table.sql for table in added if table.name not in tables}


def _write_tables(
    draft: Path, stored: dict[str, str], header: Header, *, statuses_only: bool
) -> tuple[list[Table], str | None]:
    """Writes the run's tables in this release's SQL, and the study's own if they still run. Says why if they do not.

    A researcher's verifier gives a status and none of the built-in findings, and other tables would read those as "no
    harm" or "no fork". So it gets `statuses_only`.
    """
    of_statuses = {"spend", *(name for kind in kinds_of(header).values() for name in kind.status_tables)}
    texts = sql.updated_tables(stored)
    planned = [Statement(name=name, sql=text) for name, text in texts.items()]
    own, left_out = [table for table in planned if not sql.is_current("tables", table.name, table.sql)], None
    shipped = [table for table in planned if table not in own and (table.name in of_statuses or not statuses_only)]
    try:
        tables = _computed(draft, [*shipped, *own])
    except EvidenceError as error:
        if not own:
            raise
        tables, left_out = _computed(draft, shipped), f"The study's own tables are left out. {error}"
    (draft / TABLES).mkdir()
    for table in tables:
        (draft / TABLES / f"{table.name}.csv").write_bytes(to_csv(table).encode())
    return tables, left_out


def _computed(draft: Path, tables: Sequence[Statement]) -> list[Table]:
    """Writes sql.json with these tables over this release's views, and computes them."""
    views = sql.definitions(mended=(draft / EPISODES).exists())
    definitions = tuple(Statement(name=name, sql=text) for name, text in views.items())
    attached = AttachedSql(definitions=definitions, tables=tuple(tables))
    (draft / ATTACHMENT_SQL).write_bytes(indented(attached.model_dump(mode="json")))
    try:
        return compute_tables(draft, partial=False)
    except TableError as error:
        raise EvidenceError(str(error)) from error
