"""Chooses the folder in which a plan runs, and refuses one that holds something else."""

import itertools
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import lookup
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import EPISODES, LOGS, PLAN, SEAL, RunFolder
from studyseal.harness.evidence.plan import FORMAT, Plan, read_header
from studyseal.harness.evidence.unsealed import ERRORS, carry_errors, keep_values, refuse_other_values
from studyseal.harness.evidence.writer import leased
from studyseal.harness.plugins.registry import missing_plugins
from studyseal.harness.runner.journal import Journal, has_episodes
from studyseal.harness.study.plan import ResolvedStudy
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.run import verify_run

# What to call a field of the plan's header when telling the user that it differs.
PLAIN_NAMES = {"episodes_sha256": "prompts or settings", "definitions": "view SQL", "tables": "table SQL"}


def default_folder(plan: Plan) -> RunFolder:
    """The folder of a run without `--out`: the plan's unsealed run, or else a new one beside its sealed ones."""
    return next(folder for folder in _default_folders(plan) if not folder.sealed)


def _default_folders(plan: Plan) -> Iterator[RunFolder]:
    stem = f"{_folder_name(plan)}-{plan.sha256[:8]}"
    return (RunFolder(Path("results", f"{stem}-{number}" if number > 1 else stem)) for number in itertools.count(1))


def _folder_name(plan: Plan) -> str:
    return re.sub(r"\W+", "-", plan.header.name[:50]).strip("-")


def started_runs(plan: Plan, given: RunFolder | None = None, *, retrying: bool = False) -> dict[str, RunFolder]:
    """The runs with episodes that `run` could go on with, by plan hash: the `given` one, or those of this name."""
    found = {}
    for folder in [given] if given else map(RunFolder, Path("results").glob(f"{_folder_name(plan)}-*")):
        with suppress(OSError, EvidenceError):
            if (given or retrying) if folder.sealed else has_episodes(folder):
                found[sha256((folder / PLAN).read_bytes())] = folder
    return found


def refuse_other_contents(folder: RunFolder, plan: Plan) -> None:
    """Raises unless the folder is new, holds this plan, or holds a plan under which no episode has run."""
    if not (folder / PLAN).exists():
        others = (path for path in folder.root.glob("[!.]*") if path.name != LOGS)
        if folder.root.is_file() or any(others):
            raise InputError(f"{folder.root} holds other files, and no run. Choose a new or empty folder for --out.")
        return
    stored = read_header(folder)
    if stored != plan.header and (folder.sealed or has_episodes(folder)):
        if stored.format != FORMAT:
            raise InputError(
                f"{folder.root} holds a run of format {stored.format}, whose verdicts would be pooled with newer ones. "
                "It can still be read. Add to it with the release that started it, or choose another --out."
            )
        if stored.plugins != plan.header.plugins and (problem := next(missing_plugins(stored.plugins), None)):
            raise InputError(
                f"{folder.root} holds a run of another plan. Choose another --out, or go on with that one:\n{problem}"
            )
        changed = [PLAIN_NAMES.get(key, key) for key, value in stored if value != getattr(plan.header, key)]
        advice = (
            f"Choose another --out. With --reuse {folder.root}, only the episodes that it lacks are run."
            if folder.sealed
            else "Restore the study to resume that run, or choose another --out."
        )
        raise InputError(f"{folder.root} holds a run of another plan (it differs in: {', '.join(changed)}). {advice}")


def retry_folder(resolved: ResolvedStudy, given: RunFolder | None) -> RunFolder:
    """The folder for `--retry-errors`: an unfinished retry, a new one, or the latest sealed run if it has no errors."""
    plan = resolved.plan
    if given is None:
        sealed = list(itertools.takewhile(lambda folder: folder.sealed, _default_folders(plan)))
        given = sealed[-1] if sealed else None
    if given is None or not given.sealed:
        raise InputError("--retry-errors needs a sealed run of this study. Name it with --out, or finish it first.")
    source, root = given, given.root.resolve() if given.root.name in ("", "..") else given.root
    for number in itertools.count(1):
        target = RunFolder(root.with_name(f"{root.name}-retry-{number}"))
        refuse_other_contents(source, plan)
        if not target.sealed:
            break
        source = target
    if target.root.exists():
        return target
    if not lookup.count_errors(source):
        return source
    _reopen_copy(resolved, source, target)
    return target


def _reopen_copy(resolved: ResolvedStudy, source: RunFolder, target: RunFolder) -> None:
    """Starts `target` from the receipts of `source`, with its ROUTE_ERROR episodes open again."""
    refuse_other_values(source, resolved.models, continuing=True)
    if not verify_run(source, VerifyOptions(own=resolved.own)).passed:
        raise EvidenceError(f"{source.root} does not verify, so it is not carried on. `studyseal verify` says why.")
    # It is built under another name, so that a crash never leaves half a copy that looks like a run.
    draft = RunFolder(target.root.with_name(f".{target.root.name}.part"))
    with leased(draft, lambda _: None) as check_lease:
        for name in (*draft.shards(), ERRORS):
            (draft / name).unlink(missing_ok=True)
        for name in (PLAN, EPISODES, *source.shards()):
            with (source / name).open("rb") as file:
                draft.replace(name, file)
        keep_values(draft, resolved.models, has_episodes=False)
        carry_errors(source, draft)
        Journal(draft, resolved.plan, resolved.own, check_lease).reopen(sha256((source / SEAL).read_bytes()))
    draft.root.rename(target.root)
