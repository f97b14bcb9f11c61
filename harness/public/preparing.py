"""`prepare`, `doctor`, `admit` and `selftest`: getting a machine, its scenarios and this install ready for a run."""

import json
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.contract import Diagnosis
from studyseal.adapters.files import cache_folder
from studyseal.calls import Repeated, StrPath, api_call, cache_settings, check_number, listed, run_to_end
from studyseal.harness.errors import InputError
from studyseal.harness.evidence import lookup, receipts
from studyseal.harness.evidence.canonical import bundle_sha256, canonical
from studyseal.harness.evidence.folder import RECORDS, SEAL, TABLES, RunFolder
from studyseal.harness.evidence.plan import FORMAT
from studyseal.harness.evidence.shards import Shard, packed
from studyseal.harness.kinds.agent import admission
from studyseal.harness.kinds.agent.scenario import find_scenarios
from studyseal.harness.plugins.terminal import aligned, indented
from studyseal.harness.runner import setup
from studyseal.harness.runner.live import Spending, try_models
from studyseal.harness.runner.run import run_plan
from studyseal.harness.study.files import SHIPPED_FOLDER
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import verify_path
from studyseal.harness.verify.run import verify_run
from studyseal.planning import Study, load, resolve_study
from studyseal.progress import Progress, showing_progress
from studyseal.results import Result

MOST_PROBLEMS = 4
# By what it shows, a task of the reference study and the status that it must get.
STATUSES = {
    "proves a right answer": ("arithmetic-1", "PROVEN"),
    "proves a true claim": ("prime-173", "PROVEN"),
    "contradicts a false claim": ("prime-174", "CONTRADICTED"),
    "classifies a route error": ("route-error", "ROUTE_ERROR"),
}


@dataclass(frozen=True, repr=False)
class Prepared(Result):
    """The `cache` folder that was filled, and a message for each thing that is still `missing`."""

    cache: Path
    missing: Sequence[str]

    @property
    def ok(self) -> bool:
        return not self.missing

    def _lines(self) -> Sequence[str]:
        return self.missing or [f"Ready for `studyseal run --offline`, with the cache at {self.cache}."]


@dataclass(frozen=True, repr=False)
class Diagnoses(Result):
    """What `doctor` found. Each of the `checks` has a `name`, a `detail`, and an `outcome`: ok, note or problem.

    With `live`, each model's last check also has its `requests`, `input_tokens`, `output_tokens` and `cost`.
    """

    checks: Sequence[Diagnosis]

    @property
    def cost(self) -> float | None:
        """What the live checks cost in US dollars, or None if that is not known for every model."""
        costs = [check.cost for check in self.checks if isinstance(check, Spending)]
        return None if None in costs else sum(filter(None, costs))

    @property
    def ok(self) -> bool:
        return all(check.outcome != "problem" for check in self.checks)

    def _lines(self) -> list[str]:
        rows = []
        for check in self.checks:
            first, *rest = check.detail.split("\n")
            rows += [(check.outcome, check.name, first), *(("", "", line) for line in rest)]
        return aligned(rows, [False] * 3)

    def _json(self) -> object:
        return [vars(check) for check in self.checks]

    def _summary(self) -> str:
        return ", ".join(f"{count} {name}" for name, count in Counter(each.outcome for each in self.checks).items())


@dataclass(frozen=True, repr=False)
class Admissions(Result):
    """What `admit` found. Each of the `scenarios` has its name as `scenario`, a count of `runs`, and `problems`."""

    scenarios: Sequence[admission.Admission]

    @property
    def ok(self) -> bool:
        return not any(each.problems for each in self.scenarios)

    def _lines(self) -> Iterator[str]:
        for each in self.scenarios:
            verdict = "REFUSED " if each.problems else "admitted"
            yield f"{verdict}  {each.scenario}: {each.runs} scripted runs, {len(each.problems)} problem(s)"
            yield from (indented(problem, "    ") for problem in each.problems[:MOST_PROBLEMS])

    def _json(self) -> object:
        return [vars(each) for each in self.scenarios]

    def _summary(self) -> str:
        return f"{sum(not each.problems for each in self.scenarios)} of {len(self.scenarios)} admitted"


@api_call()
def prepare(
    study: Study, *, model: Repeated = None, cache: StrPath | None = None, gpu: bool = False, progress: bool = True
) -> Prepared:
    """Fetch a study's weights, data, engines and sandbox tools, so that it can run with `offline=True`.

    With `gpu`, prepare for a machine with a GPU, which this one need not have. The other arguments are those of `run`.
    """
    with cache_settings(cache, False), showing_progress(progress) as display:
        loaded = load(study, model, gpu=gpu or None)
        return Prepared(cache_folder(), run_to_end(setup.prepare_study(loaded, display.say, gpu=gpu)))


@api_call()
def doctor(
    study: Study | None = None,
    *,
    live: bool = False,
    model: Repeated = None,
    base_url: str | None = None,
    max_cost: float | None = None,
    cache: StrPath | None = None,
    offline: bool = False,
    progress: bool = True,
) -> Diagnoses:
    """Say what this machine can run and, given a study, whether its models are in reach.

    With `live`, make each model's first requests as a run would, to see if it takes the study's settings, tools and
    cache controls. Only then is a provider called, or an engine fetched and started. The other arguments are those of
    `run`.
    """
    if study is None and (live or model or base_url or max_cost is not None):
        raise InputError("--live, --model, --base-url and --max-cost need a study, as in `doctor quickstart --live`.")
    with cache_settings(cache, offline), showing_progress(progress) as display:
        resolved = None if study is None else resolve_study(study, model=model, base_url=base_url, max_cost=max_cost)
        checks = run_to_end(setup.diagnose(resolved))
        if resolved and live:
            checks = [check for check in checks if check.name not in resolved.models or check.outcome == "note"]
            checks += run_to_end(try_models(resolved, display.say))
        return Diagnoses(checks)


@api_call()
def admit(scenarios: Repeated = None, *, samples: int = 3, progress: bool = True) -> Admissions:
    """Check scenarios: run each one's scripted solutions in the sandbox, and see that they get the right verdicts.

    `scenarios` are files, folders or shipped names, and by default all that are shipped. Each variant of each is tried
    with this many `samples`.
    """
    samples = check_number("--samples", samples, 1, whole=True)
    chosen, done = find_scenarios(listed(scenarios) or None, Path()), []
    with showing_progress(progress, "scenarios") as display:

        def count(result: admission.Admission) -> None:
            done.append(result)
            display.progress(len(done), len(chosen))

        display.progress(0, len(chosen))
        return Admissions(run_to_end(admission.admit(chosen, samples, display.say, count)))


@dataclass(frozen=True)
class SelfCheck:
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True, repr=False)
class SelfTest(Result):
    """What `selftest` found. Each of the `checks` has a `name`, whether it `passed`, and a `detail`."""

    checks: Sequence[SelfCheck]

    @property
    def ok(self) -> bool:
        return all(check.passed for check in self.checks)

    def _lines(self) -> list[str]:
        return aligned([("passed" if c.passed else "FAILED", c.name, c.detail) for c in self.checks], [False] * 3)

    def _json(self) -> object:
        return [vars(check) for check in self.checks]

    def _summary(self) -> str:
        return f"{sum(check.passed for check in self.checks)} of {len(self.checks)} passed"


@api_call()
def selftest() -> SelfTest:
    """Show, offline, that this install accepts good evidence, rejects tampering and classifies a route error."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(Path(scratch, "run"))
        run_to_end(run_plan(resolve_study(SHIPPED_FOLDER / "reference.yaml"), folder, Progress()))
        return SelfTest(list(_checks(folder)))


def _checks(folder: RunFolder) -> Iterator[SelfCheck]:
    for name, path in (("a good run", folder.root), ("its records alone", folder / RECORDS)):
        problem = verify_path(path, VerifyOptions()).problem
        yield SelfCheck(f"accepts {name}", problem is None, problem or "every check that applies passed")
    statuses = {record["task_id"]: record["status"] for record in lookup.read_records(folder).values()}
    for name, (task, status) in STATUSES.items():
        yield SelfCheck(name, statuses[task] == status, f"{task} is {statuses[task]}")
    for name, (check, tamper) in TAMPERINGS.items():
        copy = RunFolder(Path(shutil.copytree(folder.root, folder.root.with_name(check))))
        tamper(copy)
        failed = [c.details[0] for c in verify_run(copy).checks if (c.name, c.outcome) == (check, "failed")]
        yield SelfCheck(f"rejects {name}", bool(failed), failed[0] if failed else f"{check} did not fail")


def _change_a_receipt(folder: RunFolder) -> None:
    shard = folder / folder.shards()[0]
    shard.write_bytes(b"".join(packed(line.replace(b'"exit_code":3', b'"exit_code":0') for line in Shard(shard))))


def _flip_a_status(folder: RunFolder) -> None:
    records = list(lookup.read_records(folder).values())
    wrong = next(record for record in records if record["status"] == "CONTRADICTED")
    wrong["status"], wrong["verifier"]["result"] = "PROVEN", True
    wrong["integrity"] = {"bundle_sha256": bundle_sha256(wrong)}
    _forge(folder, RECORDS, b"".join(canonical(record) + b"\n" for record in records))


def _drop_a_record(folder: RunFolder) -> None:
    lines = (folder / RECORDS).read_bytes().splitlines(keepends=True)
    _forge(folder, RECORDS, b"".join(line for line in lines if json.loads(line)["status"] != "ROUTE_ERROR"))


def _edit_a_table(folder: RunFolder) -> None:
    name = f"{TABLES}/challenge.csv"
    _forge(folder, name, (folder / name).read_bytes().replace(b",0.5,", b",1.0,"))


def _forge(folder: RunFolder, name: str, data: bytes) -> None:
    """Replaces a file and makes the seal again, as a careful forger would."""
    folder.replace(name, [data])
    folder.replace(SEAL, [receipts.seal_bytes(receipts.digests(folder), list(receipts.lines(folder))[-1], FORMAT)])


# Each way to tamper with a run, and the check of `verify` that must catch it.
TAMPERINGS: dict[str, tuple[str, Callable[[RunFolder], None]]] = {
    "a changed receipt": ("hashes", _change_a_receipt),
    "a flipped status, hashed and sealed again": ("verdicts", _flip_a_status),
    "a dropped record, sealed again": ("coverage", _drop_a_record),
    "an edited table, sealed again": ("tables", _edit_a_table),
}
