"""`verify`, `show` and `report`: checking a run, and looking into it."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, overload

from studyseal.adapters.wire import Json
from studyseal.calls import Repeated, StrPath, api_call, as_path, as_text, listed, on_disk, verify_options
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.lookup import StoredEpisode
from studyseal.harness.evidence.unsealed import with_whole_errors
from studyseal.harness.plugins.terminal import aligned
from studyseal.harness.report import REPORT
from studyseal.harness.report.text import episode_lines, episode_to_show
from studyseal.harness.verify import checks
from studyseal.harness.verify.attachment import is_attachment, readable_attachment
from studyseal.harness.verify.paths import verify_path
from studyseal.results import Result, Text, first_of

if TYPE_CHECKING:
    from studyseal.harness.report.links import RunOnPage

MOST_DETAILS = 10
NOT_OK = ("failed", "unchecked")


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

    `standing` says whether the run verified, and `problem` why not. Of several runs, they are those of the worst, and
    `runs` has each one's `name`, `standing`, `problem` and `seal_sha256`. `left_out` is what the page had no room for.
    """

    path: Path
    bytes: int
    charts: Sequence[Path]
    standing: str
    problem: str | None
    left_out: Sequence[str]
    runs: Sequence[Json]
    _cautions: Sequence[str]

    @property
    def ok(self) -> bool:
        return self.standing not in NOT_OK

    def _lines(self) -> Iterator[str]:
        yield from (f"Wrote {path}" for path in (self.path, *self.charts))
        yield from self._cautions
        yield from (f"Left out: {line}" for line in self.left_out)

    def _json(self) -> Json:
        facts = {"standing": self.standing, "problem": self.problem, "left_out": self.left_out, "runs": self.runs}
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
    """Verify runs or attachments, and write their report: one offline page of findings, tables, charts and episodes.

    The page goes to `out`. By default that is report.html in the run, or in the current folder for several runs or an
    attachment. The folder `charts` gets each chart as SVG and PDF. `verifier` and `signers` are those of `verify`.
    """
    from studyseal.harness.report.files import check_targets, export_charts, unclaimed
    from studyseal.harness.report.gather import STANDINGS
    from studyseal.harness.report.page import write_page

    folders, options = _distinct_folders(runs), verify_options(verifier, signers)
    own_page = len(folders) == 1 and not is_attachment(folders[0].root)
    target = as_path(out) if out else folders[0] / REPORT if own_page else unclaimed(Path(REPORT))
    chart_folder = as_path(charts) if charts else None
    check_targets(folders, target, chart_folder)
    page = write_page(target, [(folder, verify_path(folder.root, options)) for folder in folders])
    files = export_charts(page.content, chart_folder) if chart_folder else []
    facts = [_standing_of(run) for run in page.content.runs]
    worst = max(facts, key=lambda each: STANDINGS.index(each["standing"]))
    cautions = [*["There is no chart to draw."] * bool(charts and not files), *page.content.cautions]
    cautions += [each["problem"] for each in facts if each["standing"] in NOT_OK]
    return Report(target, len(page.html), files, worst["standing"], worst["problem"], page.left_out, facts, cautions)


def _standing_of(run: "RunOnPage") -> Json:
    verified = run.report.verified
    return {
        "name": run.name or Path(run.report.name).name,
        "standing": verified.standing,
        "problem": verified.problem and run.named(verified.problem),
        "seal_sha256": verified.seal_sha256,
    }


def _distinct_folders(runs: Repeated) -> list[RunFolder]:
    """Each run or attachment that is named, once."""
    folders: dict[Path, RunFolder] = {}
    for path in map(as_path, listed(runs)):
        folder = readable_attachment(path) if is_attachment(path) else RunFolder.existing(path)
        folders.setdefault(path.resolve(), folder)
    if not folders:
        raise InputError("Name at least one run folder.")
    return list(folders.values())
