"""`audit`: whether the weights that a run names could have written its replies."""

import shutil
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from studyseal.adapters.wire import Json
from studyseal.calls import (
    Repeated,
    StrPath,
    api_call,
    as_path,
    as_text,
    cache_settings,
    check_number,
    listed,
    obtain_consent,
    on_disk,
    run_to_end,
    verify_options,
)
from studyseal.harness.compare.audit import disclosure, find_references, make_audit, new_draw
from studyseal.harness.compare.model_options import options_by_label
from studyseal.harness.compare.replicate_original import check_plan, read_original, refuse_inside
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.audits import MOST_TOKENS
from studyseal.harness.evidence.folder import ATTACHMENTS, RunFolder
from studyseal.harness.report.text import audit_lines
from studyseal.harness.study.files import HUB
from studyseal.harness.verifiers.audit.draw import draw_samples
from studyseal.harness.verifiers.audit.judge import CANNOT_SHOW, ModelAudit, Verdict
from studyseal.harness.verify.attachment import files_with_attachments
from studyseal.progress import showing_progress
from studyseal.results import Result
from studyseal.running import refresh_report


@dataclass(frozen=True, repr=False)
class Audit(Result):
    """The `verdict` on a run, which is the worst of those on its `models`, and the `attachment` with the receipts."""

    verdict: Verdict
    models: Sequence[ModelAudit]
    attachment: Path

    @property
    def ok(self) -> bool:
        return self.verdict == "consistent"

    def _lines(self) -> Iterator[str]:
        for model in self.models:
            yield from (*audit_lines(model), "")
        yield from ("This cannot show:", *(f"  - {limit}" for limit in CANNOT_SHOW))
        yield from (f"Wrote {self.attachment}", self.verdict.upper())

    def _json(self) -> Json:
        return vars(self) | {"models": list(map(asdict, self.models)), "cannot_show": CANNOT_SHOW}

    def _summary(self) -> str:
        return self.verdict


@api_call()
def audit(
    run: StrPath,
    *,
    tokens: int = 1000,
    yes: bool = False,
    model: Repeated = None,
    revision: Repeated = None,
    dtype: Repeated = None,
    base_url: Repeated = None,
    api_key_env: Repeated = None,
    out: StrPath | None = None,
    verifier: Repeated = None,
    signers: StrPath | None = None,
    plan_hash: str | None = None,
    cache: StrPath | None = None,
    offline: bool = False,
    progress: bool = True,
) -> Audit:
    """Score a fresh sample of a sealed run's greedy replies under open weights, and attach the verdict to the run.

    By default those are the run's own model, commit and dtype, on the local engine. The arguments from `model` to
    `api_key_env` choose others, and take lists as in `replicate`. Those not listed here are as in `verify` and `run`.

    Args:
        run: The run, as a path or an hf:// address.
        tokens: How many tokens to score for each model.
        yes: Agree to download weights that the run names without a commit.
        model, revision, dtype: "ADAPTER/MODEL", its commit, and its precision or quantisation.
        base_url, api_key_env: A vLLM or llama.cpp server that you trust, and the variable that holds its key.
        out: A new folder that gets a copy of the run with the audit. An hf:// address needs one.
    """
    if check_number("--tokens", tokens, 1, MOST_TOKENS, whole=True) is None:
        raise InputError("--tokens takes a whole number.")
    if out is None and as_text(run).startswith(HUB):
        raise InputError("An audit is attached to its run, so a run on the Hub needs --out, a folder for a copy.")
    if out is not None and as_path(out).exists():
        raise InputError(f"{out} exists, and is left as it is. Choose a new folder for --out.")
    given = {"--model": model, "--revision": revision, "--dtype": dtype, "--base-url": base_url}
    by_option = {name: listed(value) for name, value in (given | {"--api-key-env": api_key_env}).items()}
    with cache_settings(cache, offline), on_disk(run) as path, TemporaryDirectory() as empty:
        original = read_original(path, checks := verify_options(verifier, signers, plan_hash), "audited")
        check_plan(original.plan, with_episodes=False)
        options, draw = options_by_label(by_option, original), new_draw(original, int(tokens))
        if not (samples := draw_samples(original.folder, original.plan.header, draw)):
            raise InputError(f"{run} has no model, so there is nothing to audit.")
        labels = [label for label, sample in samples.items() if sample.needs_reference]
        references = find_references(original, labels, options, Path(empty))
        obtain_consent(list(disclosure(references)), agreed=yes is True)
        if out is not None:
            original = replace(original, folder=_copied(original.folder, as_path(out)))
        with showing_progress(progress, "passages") as display:
            made = run_to_end(make_audit(original, draw, samples, references, display.say, display.progress))
        if made.verdict == "inconsistent":
            refresh_report(original.folder, checks)
    return Audit(made.verdict, made.models, original.folder / ATTACHMENTS / made.name)


def _copied(folder: RunFolder, target: Path) -> RunFolder:
    refuse_inside(folder, [target])
    names = files_with_attachments(folder)
    for name in (name for name in names if (folder / name).is_file() and not (folder / name).is_symlink()):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, target / name)
    return RunFolder(target)
