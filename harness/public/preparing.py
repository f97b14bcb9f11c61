"""`prepare`, `doctor` and `admit`: getting a machine and its scenarios ready for a run."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.contract import Diagnosis
from studyseal.adapters.files import cache_folder
from studyseal.arguments import Repeated, StrPath, check_number, listed
from studyseal.calls import api_call, cache_settings, run_to_end
from studyseal.harness.kinds.agent import admission
from studyseal.harness.kinds.agent.scenario import find_scenarios
from studyseal.harness.plugins.terminal import aligned, indented
from studyseal.harness.runner import setup
from studyseal.progress import showing_progress
from studyseal.results import Result
from studyseal.running import Study, load, resolve_study

MOST_PROBLEMS = 4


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
    """What `doctor` found. Each of the `checks` has a `name`, a `detail`, and an `outcome`: ok, note or problem."""

    checks: Sequence[Diagnosis]

    @property
    def ok(self) -> bool:
        return all(check.outcome != "problem" for check in self.checks)

    def _lines(self) -> list[str]:
        return aligned([(each.outcome, each.name, each.detail.replace("\n", " ")) for each in self.checks], [False] * 3)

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
def doctor(study: Study | None = None) -> Diagnoses:
    """Say what this machine can run and, given a study, whether its models are in reach. No weights are fetched."""
    return Diagnoses(run_to_end(setup.diagnose(None if study is None else resolve_study(study))))


@api_call()
def admit(scenarios: Repeated = None, *, samples: int = 3, progress: bool = True) -> Admissions:
    """Check scenarios: run each one's scripted solutions in the sandbox, and see that they get the right verdicts.

    `scenarios` are files, folders or shipped names, and by default all that are shipped. Each variant of each is tried
    with this many `samples`.
    """
    check_number("--samples", samples, 1, whole=True)
    chosen, done = find_scenarios(listed(scenarios) or None, Path()), []
    with showing_progress(progress, "scenarios") as display:

        def count(result: admission.Admission) -> None:
            done.append(result)
            display.progress(len(done), len(chosen))

        display.progress(0, len(chosen))
        return Admissions(run_to_end(admission.admit(chosen, samples, display.say, count)))
