"""`replicate`: running someone else's plan here, once the user has agreed to what it would do."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from studyseal.adapters.wire import Json
from studyseal.calls import (
    Repeated,
    StrPath,
    api_call,
    as_path,
    cache_settings,
    check_number,
    listed,
    note,
    obtain_consent,
    on_disk,
    plain_number,
    verify_options,
)
from studyseal.comparing import SIDES, Comparison, Criteria, fork_place, section, with_sides_named
from studyseal.harness.compare import replicate as replicating
from studyseal.harness.compare.pairs import GROUP
from studyseal.harness.compare.replicate import PlannedReplication
from studyseal.harness.compare.replicate_models import ReplicateOptions
from studyseal.harness.compare.replicate_original import read_original
from studyseal.harness.errors import InputError
from studyseal.harness.plugins.present import percent
from studyseal.planning import plan_title
from studyseal.progress import showing_progress
from studyseal.reading import Verification
from studyseal.results import Result
from studyseal.running import joined, run_episodes, write_report

MOST_EPISODES = 50
# What the two runs are called in the text.
NAMES = ("original", "here")


@dataclass(frozen=True, repr=False)
class Replication(Result):
    """A new run in `folder`, and its `comparison` with the original.

    `rates` has the headline rates of both, and `plan_changes` says how the plan had to differ here. `new_errors` counts
    the episodes that ended in ROUTE_ERROR only here. `original` and `verification` are what `verify` found of each run.
    """

    folder: Path
    report: Path | None
    comparison: Comparison
    rates: Sequence[Json]
    plan_changes: Sequence[str]
    new_errors: int
    original: Verification
    verification: Verification

    def __fspath__(self) -> str:
        """The folder, so that this can be given wherever a run's path is taken."""
        return str(self.folder)

    @property
    def ok(self) -> bool:
        return self.comparison.ok and not self.new_errors

    @property
    def warnings(self) -> list[str]:
        advice = f"{self.new_errors} episode(s) ended in ROUTE_ERROR only here. --retry-errors tries them again."
        return [advice] if self.new_errors else []

    @property
    def episodes(self) -> list[Json]:
        """Every pair of episodes with its `outcome`. Those that need a look come first."""
        found = self.comparison
        lists = {"forked": found.changed, "not scored": found.unscored, "varies anyway": found.varying}
        return [row | {"outcome": name} for name, rows in (lists | {"matched": found.matched}).items() for row in rows]

    def _lines(self) -> Iterator[str]:
        episodes = [
            {key: row[key] for key in ("task_id", *GROUP)}
            | {"episode": row["second"], "outcome": row["outcome"]}
            | {"detail": row.get("why") or fork_place(row.get("fork"))}
            for row in self.episodes
        ]
        rates = [with_sides_named(row | {side: _rate_text(row[side]) for side in SIDES}, NAMES) for row in self.rates]
        yield from ("", self._summary(), "")
        yield from section("Episodes", _without_constant_columns(episodes), MOST_EPISODES)
        yield from self.comparison._fork_lines(NAMES)
        yield from section("Rates, with their 95% intervals", _without_constant_columns(rates), len(rates))
        yield from self.comparison._environment_lines(NAMES)
        plan = "a changed plan" if self.plan_changes else "the original's plan hash"
        report = f" Its report is {self.report}." if self.report else ""
        yield f"{self.folder} is sealed and verified, under {plan}.{report}"
        yield from (f"  {change}" for change in self.plan_changes)
        yield from self.comparison._verdict_lines()

    def _json(self) -> Json:
        hashes = {
            side: {"plan_sha256": each.plan_sha256, "seal_sha256": each.seal_sha256}
            for side, each in zip(SIDES, (self.original, self.verification), strict=True)
        }
        run = {"run": self.folder, "report": self.report, "failures": self.comparison.failures}
        compared = {"episodes": self.episodes, "rates": self.rates, "environment": self.comparison.environment}
        return {**run, **hashes, "plan_changes": self.plan_changes, **compared}

    def _summary(self) -> str:
        found = self.comparison
        return (
            f"Of {found.episodes} episodes, {len(found.matched)} matched, {len(found.changed)} forked, "
            f"{len(found.varying)} vary anyway and {len(found.unscored)} are not scored."
        )


@api_call()
def replicate(
    run: StrPath,
    *,
    yes: bool = False,
    model: Repeated = None,
    revision: Repeated = None,
    base_url: Repeated = None,
    api_key_env: Repeated = None,
    executable: Repeated = None,
    fill: Repeated = None,
    price: Repeated = None,
    replicas: int | Repeated = None,
    withheld: Repeated = None,
    withheld_file: StrPath | None = None,
    workdir: StrPath | None = None,
    verifier: Repeated = None,
    signers: StrPath | None = None,
    plan_hash: str | None = None,
    out: StrPath | None = None,
    retry_errors: bool = False,
    max_cost: float | None = None,
    concurrency: int | None = None,
    timeout: float | None = None,
    ray: str | None = None,
    cache: StrPath | None = None,
    offline: bool = False,
    fail_on: Repeated = None,
    tolerance: float = 0,
    min_scored: float = 0.9,
    progress: bool = True,
) -> Replication:
    """Run a sealed run's plan here, and compare the two episode by episode. The same call resumes it.

    If the plan would start a program, reach an endpoint or raise a sandbox limit, that is printed, and nothing runs
    until you agree. A terminal asks. Anywhere else this raises InputError: read the list, and call it with `yes=True`.

    The arguments from `model` to `replicas` are for one model. If the plan has several, give a list of "NUMBER=VALUE"
    or "LABEL=VALUE". Arguments that are not listed here are those of `verify`, `run` and `compare`.

    Args:
        run: The original, as a path or an hf:// address.
        model: "ADAPTER/MODEL": a local model's path, or another model or engine.
        revision: The commit of other weights than the original served.
        base_url, api_key_env: The address of a server to attach to, and the variable that holds its key.
        executable: The model's program. If empty, the adapter's own.
        fill: A value for each <path> and <address> in the program's arguments.
        price: "INPUT,OUTPUT", in US dollars for a million tokens.
        replicas: How many engines to start.
        withheld, withheld_file: Values that the original keeps private, as "NAME=VALUE" or in a JSON file.
        workdir: The folder in which programs start.
        concurrency, timeout: Episodes at a time, and seconds for one request.
    """
    criteria, options = Criteria(fail_on, tolerance, min_scored), verify_options(verifier, signers, plan_hash)
    max_cost = check_number("--max-cost", max_cost, 0)
    if workdir is not None and not as_path(workdir).is_dir():
        raise InputError(f"--workdir {workdir} is not a folder. Check the path.")
    if withheld_file is not None and (not as_path(withheld_file).exists() or as_path(withheld_file).is_dir()):
        raise InputError(f"--withheld-file {withheld_file} is not a file. Check the path.")
    by_model = {"--model": model, "--revision": revision, "--base-url": base_url, "--api-key-env": api_key_env}
    by_model |= {"--executable": executable, "--fill": fill, "--price": price}
    study = {"max_cost": max_cost, "concurrency": concurrency, "timeout": timeout}
    choices = ReplicateOptions(
        {name: listed(value) for name, value in (by_model | {"--replicas": replicas}).items() if listed(value)},
        None if workdir is None else as_path(workdir),
        {name: plain_number(value) for name, value in study.items() if value is not None},
        listed(withheld),
        None if withheld_file is None else as_path(withheld_file),
    )
    with cache_settings(cache, offline), on_disk(run) as path, TemporaryDirectory() as empty:
        original = read_original(path, options)
        with joined(ray) as cluster, showing_progress(progress) as display:
            planned = replicating.plan_replication(original, choices, options.own, Path(empty), cluster)
            folder = replicating.folder_for(planned, as_path(out) if out else None, retry_errors=retry_errors)
            note("\n".join(_announcement(planned)))
            if not folder.sealed:
                obtain_consent(list(replicating.disclosure(planned)), agreed=yes is True)
            run_episodes(planned.resolved, folder, display, cluster)
        found = replicating.compare_with_original(planned, folder)
    page, comparison = write_report(folder, found.verification), criteria.judge(found.comparison)
    verified = (Verification(**vars(each)) for each in (original.verification, found.verification))
    return Replication(folder.root, page, comparison, found.headlines, planned.changes, found.new_errors, *verified)


def _announcement(planned: PlannedReplication) -> Iterator[str]:
    """Which plan is about to run, and where its weights come from."""
    original, plan = planned.original.plan, planned.resolved.plan
    yield f"{plan_title(plan)}. The original verifies, with seal {planned.original.verification.seal_sha256}"
    if planned.changes:
        yield f"Its plan {original.sha256} becomes {plan.sha256}:"
        yield from (f"  {line}" for line in planned.changes)
    else:
        yield f"The plan is unchanged: {plan.sha256}"
    for label, model in planned.resolved.models.items():
        if model.is_launched:
            yield f"{label}: weights from {model.path or f'the Hub, {model.name} at ' + (model.revision or 'main')}"


def _rate_text(found: Json | None) -> str | None:
    if found is None or found["rate"] is None:
        return None
    if found["low"] is None:
        return percent(found["rate"])
    return f"{percent(found['rate'])} ({percent(found['low'])[:-1]}-{percent(found['high'])})"


def _without_constant_columns(rows: list[Json]) -> list[Json]:
    """Leaves out the model and the condition where all rows have the same."""
    constant = [key for key in ("model", "condition") if len({row[key] for row in rows}) == 1]
    return [{key: value for key, value in row.items() if key not in constant} for row in rows]
