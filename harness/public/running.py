"""`run`: from a study to a sealed, verified run."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from studyseal.adapters.contract import ADAPTERS
from studyseal.adapters.errors import StudysealError
from studyseal.adapters.wire import Json
from studyseal.calls import (
    Repeated,
    StrPath,
    api_call,
    as_path,
    as_text,
    cache_settings,
    listed,
    note,
    run_to_end,
)
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import CARD, RunFolder
from studyseal.harness.evidence.lookup import count_errors, count_verifier_errors
from studyseal.harness.evidence.reuse import OTHER_RUNS, reuse_of, reuse_summary
from studyseal.harness.evidence.unsealed import error_lines
from studyseal.harness.plugins.terminal import inert
from studyseal.harness.report import REPORT
from studyseal.harness.report.screen import result_lines
from studyseal.harness.runner.backend import Cluster
from studyseal.harness.runner.budget import project_from_pilot
from studyseal.harness.runner.folders import default_folder, retry_folder, started_runs
from studyseal.harness.runner.reuse import Source, sources_for
from studyseal.harness.runner.run import run_plan
from studyseal.harness.study.plan import ResolvedStudy
from studyseal.harness.verify import checks
from studyseal.harness.verify.run import verify_run
from studyseal.planning import Study, plan_title, resolve_study
from studyseal.progress import Progress, showing_progress
from studyseal.querying import Tables
from studyseal.reading import Verification
from studyseal.results import Result

if TYPE_CHECKING:
    import polars


@dataclass(frozen=True, repr=False)
class Run(Result):
    """A sealed run.

    `report` is its page, if that could be written, and `errors` counts the episodes that ended in ROUTE_ERROR.
    After a pilot, `projection` has the episodes, seconds, bytes and cost that the whole study would take.
    After `reuse`, that has the named `runs`, each with how many episodes were `taken` and those that were `left`.
    """

    folder: Path
    verification: Verification
    tables: Tables
    report: Path | None
    errors: int
    projection: Json | None
    _screen: Sequence[str]
    _warnings: Sequence[str]
    reuse: Json | None = None

    def __fspath__(self) -> str:
        """The folder, so that this can be given wherever a run's path is taken."""
        return str(self.folder)

    @property
    def verified(self) -> bool:
        """Whether the run passed every check of `verify`."""
        return self.verification.passed

    @property
    def ok(self) -> bool:
        return self.verified and not self.errors

    @property
    def warnings(self) -> list[str]:
        return list(map(inert, self._warnings))

    def table(self, name: str) -> "polars.DataFrame":
        """One of the run's tables, such as "determinism". `tables.names` lists them."""
        if not self.verified:
            raise EvidenceError(
                inert(f"{self.folder} does not verify, so it has no tables. {self.verification.problem}")
            )
        return self.tables.table(name)

    def _lines(self) -> list[str]:
        return ["", *(self._screen or self.verification._lines())]

    def _json(self) -> Json:
        found = {"verify": self.verification._json(), "tables": self.tables._json(), "projection": self.projection}
        return {"run": self.folder, "report": self.report, **found, "reuse": self.reuse}

    def _summary(self) -> str:
        errors = f", {self.errors} ROUTE_ERROR" if self.errors else ""
        return f"{'verified' if self.verified else 'NOT VERIFIED'}{errors}, in {self.folder}"


@api_call()
def run(
    study: Study,
    *,
    model: Repeated = None,
    base_url: str | None = None,
    out: StrPath | None = None,
    limit: int | None = None,
    max_cost: float | None = None,
    retry_errors: bool = False,
    reuse: Repeated = None,
    ray: str | None = None,
    cache: StrPath | None = None,
    offline: bool = False,
    progress: bool = True,
) -> Run:
    """Run a study, seal it, verify it and write its report.

    This needs no `await` in a notebook. An interrupt stops the run and its engine, and the same call resumes it.

    Args:
        study: A study file, the name of a shipped study, or a dict with a study's keys.
        model: "ADAPTER/MODEL", or a list of those, to use in place of the study's models.
        base_url: Attach each `model` to the server at this address.
        out: The run's folder. By default, one under results/. A sealed run there is only read.
        limit: Run a pilot: a seeded draw of this many prompts or instances from each block.
        max_cost: Stop before spending more US dollars than this in all.
        retry_errors: Make a new run from the sealed one, and try only its errors again.
        reuse: A sealed run, or a list of them. Episodes with the same inputs are taken from there, and not run again.
        ray: Spread the run over the Ray cluster at this "HOST:PORT", or "auto".
        cache: Keep engines, weights, data and sandbox tools in this folder.
        offline: Fetch nothing. Only the study's own endpoints are called.
        progress: Whether to show notices and a progress bar.
    """
    with cache_settings(cache, offline), joined(ray) as cluster, showing_progress(progress) as display:
        given = RunFolder(as_path(out)) if out else None
        resolved = resolve_study(
            study,
            model=model,
            base_url=base_url,
            limit=limit,
            max_cost=max_cost,
            cluster_gpu=cluster.has_gpu if cluster else None,
            started=partial(started_runs, given=given, retrying=retry_errors),
            say=display.say,
        )
        folder = retry_folder(resolved, given) if retry_errors else given or default_folder(resolved.plan)
        reused = sources_for(list(map(as_path, listed(reuse))), resolved, folder)
        if progress:
            note(f"{plan_title(resolved.plan)}, plan {resolved.plan.sha256}")
        run_episodes(resolved, folder, display, cluster, reused)
    checked = verify_run(folder, checks.VerifyOptions(own=resolved.own))
    verification, page = Verification(**vars(checked)), write_report(folder, checked)
    if not checked.passed:
        return Run(folder.root, verification, Tables(()), page, 0, None, (), ())
    errors, projection = count_errors(folder), project_from_pilot(folder, resolved) if limit else None
    taken, warnings = reuse_of(folder), list(_warnings(folder, errors))
    remarks = [_projection_line(projection)] if projection else []
    remarks += [f"{reuse_summary(taken)} {OTHER_RUNS}"] if taken else []
    screen = result_lines(folder, resolved.plan.header, checked, page, remarks)
    reused_runs = taken.model_dump(mode="json", include={"runs", "earlier"}) if taken else None
    return Run(
        folder.root, verification, Tables(checked.tables), page, errors, projection, screen, warnings, reused_runs
    )


def extras_to_install(study: Study) -> list[str]:
    """The extras that `make study` installs before it runs the study. It exits if the study could not run with them."""
    try:
        models = [model for model in resolve_study(study, started=started_runs).models.values() if model.is_launched]
        return sorted(set(filter(None, (ADAPTERS[model.adapter].extra_to_install(model) for model in models))))
    except StudysealError as error:
        note(str(error))
        raise SystemExit(2) from None


def joined(ray: str | None) -> AbstractContextManager[Cluster | None]:
    """The Ray cluster at this address, or None for a run on this machine."""
    if ray is None:
        return nullcontext()
    from studyseal.harness.runner.ray import cluster

    return cluster.joined(as_text(ray))


def run_episodes(
    resolved: ResolvedStudy,
    folder: RunFolder,
    display: Progress,
    cluster: Cluster | None,
    reused: Sequence[Source] = (),
) -> None:
    """Runs what is left of the plan, and seals the run. Meanwhile the renderer of the report's charts starts up."""
    from studyseal.harness.report.charts import warm_up

    warm_up(resolved.plan.header)
    run_to_end(run_plan(resolved, folder, display, cluster, reused))


def write_report(folder: RunFolder, verification: checks.Verification) -> Path | None:
    """The page of a run that has just ended. The evidence is sealed by now, so no failure here may hide the results."""
    from studyseal.harness.report.page import write_page

    try:
        report = write_page(folder / REPORT, [(folder, verification)]).content.runs[0].report
    except Exception as error:
        note(f"{folder / REPORT} was not written: {error}. The run is whole, and `studyseal report` tries again.")
        return None
    if report.plugin_failures:
        note(f"Part of {folder / REPORT} is left out. {report.plugin_failures[0]}")
    return folder / REPORT


def refresh_report(folder: RunFolder, options: checks.VerifyOptions) -> None:
    """Writes a run's page again, after it gained an attachment without which the page would mislead.

    A published copy, which has a card, keeps its page, since `gate` refuses a change to that.
    """
    if (folder / REPORT).is_file() and not (folder / CARD).exists():
        write_report(folder, verify_run(folder, options))


def _warnings(folder: RunFolder, errors: int) -> Iterator[str]:
    """What to say of the episodes that got no verdict because a verifier or a request failed."""
    if failed := count_verifier_errors(folder):
        yield f"{failed} episode(s) abstained with verifier_error: their verifier failed. Their receipts are kept."
    if errors:
        yield from error_lines(folder)
        yield f"{errors} episode(s) ended in ROUTE_ERROR. The same command with --retry-errors tries them again."


def _projection_line(projected: Json) -> str:
    cost = "an unknown cost, without a `price`" if projected["cost"] is None else f"${projected['cost']:,.2f} in fees"
    return (
        f"This was a PILOT. At its pace, all {projected['episodes']:,} episodes would take about "
        f"{timedelta(seconds=projected['seconds'])}, {projected['bytes'] / 1e6:,.1f} MB of disk and {cost}. "
        "A pilot that is too small to run episodes side by side overstates the time."
    )
