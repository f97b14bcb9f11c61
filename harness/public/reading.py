"""`verify`, `show` and `report`: checking a run, and looking into it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal, overload

from studyseal.adapters.wire import Json
from studyseal.calls import Repeated, StrPath, api_call, as_path, as_text, listed, on_disk, verify_options
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lookup import StoredEpisode
from studyseal.harness.evidence.unsealed import with_whole_errors
from studyseal.harness.plugins.terminal import aligned
from studyseal.harness.report import REPORT
from studyseal.harness.report.text import episode_lines, episode_to_show
from studyseal.harness.verify import checks
from studyseal.harness.verify.paths import verify_path
from studyseal.harness.verify.run import verify_run
from studyseal.results import Result, Text, first_of

MOST_DETAILS = 10


class Verification(Result, checks.Verification):
    """What `verify` found: whether it `passed`, and otherwise the first `problem`.

    Each of the `checks` has a `name`, an `outcome` and `details`. `cannot_show` lists what no check can prove.
    """

    @property
    def ok(self) -> bool:
        return self.passed

    def _lines(self) -> list[str]:
        rows = []
        for check in self.checks:
            first, *others = first_of(check.details, MOST_DETAILS)
            rows += [(check.name, check.outcome, first), *(("", "", detail) for detail in others)]
        lines = aligned(rows, [False] * 3)
        if not self.passed:
            return [*lines, "NOT VERIFIED"]
        lines += [self.summary, "This cannot show:", *(f"  - {limit}" for limit in self.cannot_show)]
        lines += [f"But {each.name} is inconsistent." for each in self.audits if each.verdict == "inconsistent"]
        return [*lines, self.outdated] if self.outdated else lines

    def _json(self) -> Json:
        fields = {key: value for key, value in asdict(replace(self, tables=())).items() if key != "tables"}
        return {"passed": self.passed, **fields, "summary": self.problem or self.summary}

    def _summary(self) -> str:
        return "passed" if self.passed else f"NOT VERIFIED. {self.problem}"


@dataclass(frozen=True, repr=False)
class ShownEpisode(Result):
    """One episode: its public `record`, and the `receipt` that holds its evidence. Both are dicts."""

    record: Json
    receipt: Json
    _found: StoredEpisode

    def _lines(self) -> list[str]:
        return episode_lines(self._found)

    def _json(self) -> Json:
        return {"record": self.record, "receipt": self.receipt}

    def _summary(self) -> str:
        return f"{self.record['status']}, {self.record['task_id']}"


@dataclass(frozen=True, repr=False)
class Report(Result):
    """The page that `report` wrote at `path`, its size in `bytes`, and the files of its `charts`.

    `standing` says whether the run verified, and `problem` why not. `left_out` is what the page had no room for.
    """

    path: Path
    bytes: int
    charts: Sequence[Path]
    standing: str
    problem: str | None
    left_out: Sequence[str]
    _cautions: Sequence[str]

    @property
    def ok(self) -> bool:
        return self.standing not in ("failed", "unchecked")

    def _lines(self) -> Iterator[str]:
        yield from (f"Wrote {path}" for path in (self.path, *self.charts))
        yield from self._cautions
        if self.problem and not self.ok:
            yield self.problem
        yield from (f"Left out: {line}" for line in self.left_out)

    def _json(self) -> Json:
        facts = {"standing": self.standing, "problem": self.problem, "left_out": self.left_out}
        return {"report": self.path, "bytes": self.bytes, "charts": self.charts, **facts}


@api_call()
def verify(
    place: StrPath, *, verifier: Repeated = None, signers: StrPath | None = None, plan_hash: str | None = None
) -> Verification:
    """Check a run's hashes, coverage, verdicts, tables and signature. A failed check is a result, and raises nothing.

    Args:
        place: A run, an attachment, an exported episode or a file of records, as a path or an hf:// address.
        verifier: Python files that may be run if the evidence pins their digests. No other code from a run is run.
        signers: Demand a signature by one of the SSH public keys in this file.
        plan_hash: Demand this plan hash.
    """
    options = verify_options(verifier, signers, plan_hash)
    with on_disk(place) as path:
        return Verification(**vars(verify_path(path, options)))


@overload
def show(run: StrPath, episode: str | int | None = None, *, repro: Literal[False] = False) -> ShownEpisode: ...
@overload
def show(run: StrPath, episode: str | int | None = None, *, repro: bool) -> ShownEpisode | Text: ...
@api_call()
def show(run: StrPath, episode: str | int | None = None, *, repro: bool = False) -> ShownEpisode | Text:
    """One episode of a run, named by its task id or the start of its episode id. By default, the first harm or fork.

    With `repro`, the result is a stand-alone curl script that repeats the episode's divergence.
    """
    folder, episode = RunFolder.readable(as_path(run)), None if episode is None else as_text(episode)
    if repro:
        from studyseal.harness.kinds.determinism.repro import repro_script

        script = repro_script(folder, episode)
        return Text(script, {"script": script})
    found = episode_to_show(folder, episode)
    shown = replace(found, attempt=with_whole_errors(folder, found.attempt))
    return ShownEpisode(found.record, found.attempt.model_dump(), shown)


@api_call()
def report(
    runs: Repeated,
    *,
    out: StrPath | None = None,
    charts: StrPath | None = None,
    verifier: Repeated = None,
    signers: StrPath | None = None,
) -> Report:
    """Verify a run and write its report: one offline page of findings, tables, charts and episodes.

    The page goes to `out`, or to report.html in the run. `charts` is a folder that gets each chart as SVG and PDF.
    `verifier` and `signers` are those of `verify`.
    """
    from studyseal.harness.report.page import check_targets, export_charts, write_page

    [run] = listed(runs)
    folder, chart_folder = RunFolder.existing(as_path(run)), as_path(charts) if charts else None
    target = as_path(out) if out else folder / REPORT
    check_targets(folder, target, chart_folder)
    content, page = write_page(folder, target, verify_run(folder, verify_options(verifier, signers)))
    files, verified = export_charts(content, chart_folder) if chart_folder else [], content.verified
    cautions = filter(None, ["The run has no chart." if charts and not files else None, content.caution])
    return Report(target, len(page.html), files, verified.standing, verified.problem, page.left_out, list(cautions))
