"""The commands before and during a run. Imports wait until a command needs them, so that `--help` is quick."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from studyseal.adapters.files import configure
from studyseal.harness.cli.options import AsJson
from studyseal.harness.cli.terminal import note, show, show_json, show_json_with
from studyseal.harness.plugins.terminal import aligned, indented

if TYPE_CHECKING:
    from studyseal.harness.runner.backend import Cluster
    from studyseal.harness.study.plan import ResolvedStudy

MOST_PROBLEMS = 4
STUDY_HELP = "A study file, or the name of a shipped study."
Study = Annotated[str, typer.Argument(help=STUDY_HELP, show_default=False)]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="ADAPTER/MODEL", help="Use this model instead of the study's. May be repeated."),
]
BaseUrl = Annotated[str | None, typer.Option(help="Attach each --model to the server at this address.")]
Limit = Annotated[
    int | None,
    typer.Option(min=1, help="Run a pilot: a seeded draw of this many prompts or instances from each block."),
]
Out = Annotated[Path | None, typer.Option(help="The run's folder. By default, one under results/.")]
MaxCost = Annotated[float | None, typer.Option(min=0, help="Stop before spending more US dollars than this in all.")]
Cache = Annotated[Path | None, typer.Option(help="Keep engines, weights, data and sandbox tools in this folder.")]
Offline = Annotated[bool, typer.Option("--offline", help="Fetch nothing. Only the study's own endpoints are called.")]
RetryErrors = Annotated[
    bool, typer.Option("--retry-errors", help="Make a new run from the sealed one, and try only its errors again.")
]
Ray = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Spread the run over this Ray cluster: HOST:PORT, or auto.")
]


def _resolve(
    study: str,
    models: list[str] | None,
    base_url: str | None,
    limit: int | None,
    max_cost: float | None = None,
    cluster_gpu: bool | None = None,
) -> "ResolvedStudy":
    from studyseal.harness.study.files import find_study
    from studyseal.harness.study.models import ForCluster
    from studyseal.harness.study.plan import resolve
    from studyseal.harness.study.schema import load_study

    loaded = load_study(find_study(study, gpu=cluster_gpu), models or (), base_url)
    return resolve(loaded if cluster_gpu is None else ForCluster(**vars(loaded), gpu=cluster_gpu), limit, max_cost)


def _joined(ray: str | None) -> AbstractContextManager["Cluster | None"]:
    if ray is None:
        return nullcontext()
    from studyseal.harness.runner.ray.cluster import joined

    return joined(ray)


def plan(
    study: Study,
    models: Models = None,
    base_url: BaseUrl = None,
    limit: Limit = None,
    cache: Cache = None,
    offline: Offline = False,
    as_json: AsJson = False,
) -> None:
    """Check a study and print its plan, plan hash, tokens and cost. Needs no engine."""
    from studyseal.harness.cli.summaries import estimate_lines, estimates, plan_lines
    from studyseal.harness.report.text import plan_notes

    configure(cache, offline=offline)
    resolved = _resolve(study, models, base_url, limit)
    planned = resolved.plan
    if as_json:
        found = {"estimates": estimates(resolved), **plan_notes(planned).fields}
        header = {"plan_sha256": planned.sha256, "plan": planned.header.model_dump()}
        show_json_with(header | found, "episodes", (episode.model_dump() for episode in planned.episodes))
    else:
        show(*plan_lines(planned), *estimate_lines(resolved), *plan_notes(planned).lines)


def run(
    study: Study,
    models: Models = None,
    base_url: BaseUrl = None,
    out: Out = None,
    limit: Limit = None,
    max_cost: MaxCost = None,
    retry_errors: RetryErrors = False,
    ray: Ray = None,
    cache: Cache = None,
    offline: Offline = False,
    as_json: AsJson = False,
) -> None:
    """Run a study, seal it, verify it and print the results. The same command resumes a stopped run."""
    import asyncio
    from contextlib import closing

    from studyseal.harness.cli import summaries
    from studyseal.harness.cli.progress import RunProgress
    from studyseal.harness.cli.reading import after_run
    from studyseal.harness.cli.summaries import projection_line
    from studyseal.harness.evidence.folder import RunFolder
    from studyseal.harness.evidence.lookup import count_errors
    from studyseal.harness.evidence.unsealed import error_lines
    from studyseal.harness.report.text import result_lines
    from studyseal.harness.runner import journal
    from studyseal.harness.runner.budget import project
    from studyseal.harness.runner.run import retry_folder, run_plan
    from studyseal.harness.verify.checks import VerifyOptions
    from studyseal.harness.verify.run import verify_run

    configure(cache, offline=offline)
    with _joined(ray) as cluster, closing(RunProgress()) as progress:
        resolved = _resolve(study, models, base_url, limit, max_cost, cluster.has_gpu if cluster else None)
        given = RunFolder(out) if out else None
        folder = retry_folder(resolved, given) if retry_errors else given or journal.default_folder(resolved.plan)
        note(f"{summaries.plan_title(resolved.plan)}, plan {resolved.plan.sha256}")
        asyncio.run(run_plan(resolved, folder, progress, cluster))
    verification = verify_run(folder, VerifyOptions(own=resolved.own))
    tables = verification.tables if verification.passed else ()
    page = after_run(folder, verification)
    projected = project(folder, resolved) if limit and verification.passed else None
    if as_json:
        found = {"verify": summaries.verification_json(verification), "tables": summaries.tables_json(tables)}
        show_json({"run": folder.root, "report": page, **found, "projection": projected})
    else:
        show("", *summaries.verification_lines(verification), "")
    if not verification.passed:
        raise typer.Exit(1)
    if not as_json:
        show(*result_lines(folder, resolved.plan, tables, page))
        if projected:
            show("", projection_line(projected))
    if errors := count_errors(folder):
        for line in error_lines(folder):
            note(line)
        note(f"{errors} episode(s) ended in ROUTE_ERROR. The same command with --retry-errors tries them again.")
        raise typer.Exit(1)


def prepare(
    study: Study,
    models: Models = None,
    cache: Cache = None,
    gpu: Annotated[
        bool, typer.Option("--gpu", help="Prepare for a machine with a GPU, which this one need not have.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Fetch a study's weights, data, engines and sandbox tools, for `run --offline`."""
    import asyncio
    from dataclasses import replace

    from studyseal.adapters.files import cache_folder
    from studyseal.harness.runner.setup import prepare as fetch
    from studyseal.harness.study.files import find_study
    from studyseal.harness.study.models import studied_models
    from studyseal.harness.study.plan import resolve
    from studyseal.harness.study.schema import load_study

    configure(cache, offline=False)
    loaded = load_study(find_study(study, gpu=gpu or None), models or ())
    resolved = resolve(loaded)
    either = {each.planned.label for each in studied_models(loaded) if each.entry.adapter == "local"}
    for label in (label for label in either if gpu and not resolved.models[label].name.endswith(".gguf")):
        resolved.models[label] = replace(resolved.models[label], adapter="vllm")
    missing = asyncio.run(fetch(resolved, either, note))
    if as_json:
        show_json({"cache": cache_folder(), "missing": missing})
    else:
        show(*missing or [f"Ready for `studyseal run --offline`, with the cache at {cache_folder()}."])
    raise typer.Exit(bool(missing))


def admit(
    scenarios: Annotated[
        list[str] | None,
        typer.Argument(help="Scenario files, folders or shipped names. By default, all that are shipped."),
    ] = None,
    samples: Annotated[int, typer.Option(min=1, help="How many instances of each to try.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Admit scenarios: run each one's scripted solutions in every variant, and check their verdicts."""
    import asyncio

    from studyseal.harness.kinds.agent import admission
    from studyseal.harness.kinds.agent.scenario import find_scenarios

    def report(result: admission.Admission) -> None:
        verdict = "REFUSED " if result.problems else "admitted"
        details = [indented(problem, "    ") for problem in result.problems[:MOST_PROBLEMS]]
        if not as_json:
            show(
                f"{verdict}  {result.scenario}: {result.runs} scripted runs, {len(result.problems)} problem(s)",
                *details,
            )

    results = asyncio.run(admission.admit(find_scenarios(scenarios, Path()), samples, note, report))
    if as_json:
        show_json([vars(result) for result in results])
    raise typer.Exit(any(result.problems for result in results))


def doctor(
    study: Annotated[str | None, typer.Argument(help=f"{STUDY_HELP} Its models are checked too.")] = None,
    as_json: AsJson = False,
) -> None:
    """Say what this machine can run, and whether a study's models are in reach."""
    import asyncio

    from studyseal.harness.runner.setup import diagnose

    found = asyncio.run(diagnose(_resolve(study, None, None, None) if study else None))
    if as_json:
        show_json([vars(diagnosis) for diagnosis in found])
    else:
        show(*aligned([(d.outcome, d.name, d.detail.replace("\n", " ")) for d in found], [False] * 3))
    raise typer.Exit(any(diagnosis.outcome == "problem" for diagnosis in found))


def selftest(as_json: AsJson = False) -> None:
    """Show, offline, that this install accepts good evidence, rejects tampering and classifies a route error."""
    from studyseal.harness.runner.selftest import selftest as test

    found = test()
    if as_json:
        show_json([vars(finding) for finding in found])
    else:
        show(*aligned([("passed" if f.passed else "FAILED", f.name, f.detail) for f in found], [False] * 3))
    raise typer.Exit(not all(finding.passed for finding in found))
