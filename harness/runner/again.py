"""`run --retry-errors`: a new run that starts from a sealed one's receipts."""

import itertools

from studyseal.harness import lookup
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.evidence.folder import SEAL, RunFolder
from studyseal.harness.evidence.lease import leased
from studyseal.harness.evidence.receipts import Reopening
from studyseal.harness.runner.journal import Journal, default_folders, new_run_id, refuse_other_contents
from studyseal.harness.study.plan import Resolved
from studyseal.harness.unsealed.errors import carry_errors
from studyseal.harness.unsealed.values import keep_values, refuse_other_values
from studyseal.harness.verify.report import Held
from studyseal.harness.verify.run import verify


def retry_folder(resolved: Resolved, given: RunFolder | None) -> RunFolder:
    """The folder to run in: an unfinished retry, a new one, or the latest sealed run if that has no errors."""
    plan = resolved.plan
    first = given or next(reversed(list(itertools.takewhile(lambda f: f.sealed, default_folders(plan)))), None)
    if first is None or not first.sealed:
        raise InputError("--retry-errors needs a sealed run of this study. Name it with --out, or finish it first.")
    source, root = first, first.root.resolve() if first.root.name in ("", "..") else first.root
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
    _carry(resolved, source, target)
    return target


def _carry(resolved: Resolved, source: RunFolder, target: RunFolder) -> None:
    """Built beside its place and then renamed, so that a crash never leaves a copy that looks like a run."""
    refuse_other_values(source, resolved.models, continuing=True)
    if not verify(source, Held(own=resolved.own)).passed:
        raise EvidenceError(f"{source.root} does not verify, so it is not carried on. `studyseal verify` says why.")
    draft = RunFolder(target.root.with_name(f".{target.root.name}.part"))
    with leased(draft, lambda _: None) as still_ours:
        for name in draft.shards():
            (draft / name).unlink()
        for name in source.sealable()[:2] + source.shards():
            with (source / name).open("rb") as file:
                draft.replace(name, file)
        keep_values(draft, resolved.models, has_episodes=False)
        carry_errors(source, draft)
        journal = Journal(draft, resolved.plan, resolved.own, still_ours)
        chained = journal.chained() | {"run_id": new_run_id()}
        journal.write(Reopening(**chained, seal_sha256=sha256((source / SEAL).read_bytes())))
    draft.root.rename(target.root)
