"""`compare`: two runs beside each other, episode by episode, and the text in which that is printed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from studyseal.adapters.wire import Json
from studyseal.calls import Repeated, StrPath, api_call, check_number, listed, on_disk
from studyseal.harness.compare import pairs
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.plugins.terminal import aligned, plain_lines, quoted
from studyseal.harness.verifiers.determinism.tokens import shared_length
from studyseal.results import Result

MOST_ROWS = 20
MOST_FORKS = 10
WIDEST_CELL = 70
# The keys under which a row holds each run's value.
SIDES = ("baseline", "second")


@dataclass(repr=False)
class Comparison(Result, pairs.Comparison):
    """How a second run differs from a baseline. Its lists hold dicts, so `polars.DataFrame` takes them.

    Each pair of episodes is in one of `matched`, `changed`, `varying` and `unscored`. `rates` are over the scored
    pairs, `environment` has the differences between the boot receipts, and `failures` says which of `fail_on` failed.
    """

    failures: list[str] = field(default_factory=list)
    _judged: bool = False

    @property
    def ok(self) -> bool:
        return not self.failures

    def _lines(self) -> Iterator[str]:
        unpaired = f" {self.only_in_second} of the second run's have no pair." if self.only_in_second else ""
        counts = f"{self.episodes} episodes, {self.paired} have a pair and {self.scored} are scored"
        yield from (f"Of the baseline's {counts}.{unpaired}", self._summary(), "")
        yield from section("Changed", [row | {"fork": fork_place(row["fork"])} for row in self.changed])
        yield from self._fork_lines(SIDES)
        yield from section("Listed apart", self.varying)
        yield from section("Not scored", self.unscored)
        rates = [row | {"change": f"{row['change']:+.1%}"} for row in self.rates]
        yield from section("Over the scored pairs", rates, len(rates))
        yield from self._environment_lines(SIDES)
        yield from self._verdict_lines()

    def _fork_lines(self, names: Sequence[str]) -> Iterator[str]:
        """Where the first few replies part ways. `names` are what the two runs are called."""
        forked = [row for row in self.changed if row["fork"]]
        for row in forked[:MOST_FORKS]:
            fork = row["fork"]
            texts = [("both:", quoted(fork["shared"]))]
            for name, side, margin in zip(names, SIDES, fork["margins"], strict=True):
                closeness = "" if margin is None else f"  (margin {margin:.4f} nats)"
                texts.append((f"{name}:", quoted(fork[side]) + closeness))
            yield f"{row['task_id']} forks in {fork_place(fork)} (episode {row['second']})"
            yield from (*(f"  {line}" for line in aligned(texts, [False, False])), "")
        if len(forked) > MOST_FORKS:
            yield from (f"--json lists {len(forked) - MOST_FORKS} more forks.", "")

    def _environment_lines(self, names: Sequence[str]) -> list[str]:
        rows = [with_sides_named(_cut_to_difference(row), names) for row in self.environment]
        return section("Environment", rows, len(rows)) or ["The boot receipts differ in nothing that they record.", ""]

    def _verdict_lines(self) -> list[str]:
        return [*self.failures, "PASS" if self.ok else "FAIL"] if self._judged else []

    def _json(self) -> Json:
        return {key: value for key, value in vars(self).items() if key != "_judged"}

    def _summary(self) -> str:
        return f"{len(self.matched)} are the same, {len(self.changed)} changed, and {len(self.varying)} vary anyway."


class Criteria:
    """The arguments that say when a comparison fails. They are checked first, before any slow work."""

    def __init__(self, fail_on: Repeated, tolerance: float, min_scored: float) -> None:
        self._checks = {word.strip() for word in ",".join(listed(fail_on)).split(",")} - {""}
        if self._checks - {"changed", "worse"}:
            raise InputError("--fail-on takes changed, worse, or changed,worse.")
        self._tolerance = check_number("--tolerance", tolerance, 0, 1)
        self._min_scored = check_number("--min-scored", min_scored, 0, 1)

    def judge(self, found: pairs.Comparison) -> Comparison:
        failures = pairs.failures(found, self._checks, self._tolerance, self._min_scored)
        return Comparison(**vars(found), failures=failures, _judged=bool(self._checks))


@api_call()
def compare(
    baseline: StrPath, second: StrPath, *, fail_on: Repeated = None, tolerance: float = 0, min_scored: float = 0.9
) -> Comparison:
    """Verify two sealed runs, pair their episodes by their inputs, and list what changed.

    Args:
        baseline, second: The runs, each as a path or an hf:// address.
        fail_on: "changed", "worse" or both. The result is not `ok` if an output changed, or a rate got worse.
        tolerance: The rise in a rate that does not yet count as worse, from 0 to 1.
        min_scored: The share of the baseline's episodes that must be scored for `fail_on` to pass.
    """
    criteria = Criteria(fail_on, tolerance, min_scored)
    with on_disk(baseline) as first, on_disk(second) as other:
        folders = RunFolder.existing(first), RunFolder.existing(other)
        before, after = map(pairs.read_verified_run, folders)
        return criteria.judge(pairs.compare(before, after))


def fork_place(fork: Json | None) -> str:
    """The turn or arm, and the token, at which two replies first differ."""
    if fork is None:
        return ""
    place = f"turn {fork['turn']}" if "turn" in fork else fork["arm"]
    return place + ("" if fork["token"] is None else f", at token {fork['token']}")


def with_sides_named(row: Json, names: Sequence[str]) -> Json:
    renamed = dict(zip(SIDES, names, strict=True))
    return {renamed.get(key, key): value for key, value in row.items()}


def section(title: str, rows: list[Json], most: int = MOST_ROWS) -> list[str]:
    """A titled table of the first rows, without its empty columns. Nothing at all if there are no rows."""
    if not rows:
        return []
    columns = [key for key in rows[0] if any(row[key] != "" for row in rows[:most])]
    lines = plain_lines(columns, [[_shortened(row[key]) for key in columns] for row in rows[:most]])
    if len(rows) > most:
        lines.append(f"and {len(rows) - most} more, which --json lists")
    return [title, *(f"  {line}" for line in lines), ""]


def _shortened(value: object) -> object:
    return f"{str(value)[: WIDEST_CELL - 3]}..." if len(str(value)) > WIDEST_CELL else value


def _cut_to_difference(row: Json) -> Json:
    """Drops the start that both values share, since two command lines often agree for longer than a cell is wide."""
    start = shared_length(*(row[side] or "" for side in SIDES)) - WIDEST_CELL // 3
    is_cut = start > 0 and any(len(row[side]) > WIDEST_CELL for side in SIDES)
    return row | {side: f"...{row[side][start:]}" for side in SIDES if is_cut}
