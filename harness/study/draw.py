"""A study's tasks in the order of running. They wait on the disk, and only their order is in memory."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.wire import Json
from studyseal.harness.episodes.kind import Task
from studyseal.harness.errors import InputError
from studyseal.harness.evidence.canonical import canonical, sha256
from studyseal.harness.evidence.spool import Spooled
from studyseal.harness.verifiers.own_code import OwnCode

NUMBER_BITS = 32


@dataclass(frozen=True)
class Placed:
    kind: str
    block: str
    task: Task


class Draw:
    """Shuffled, and cut to `limit` units a block. Sorting by a hash gives the same order in every version of Python.

    `asked` and `claims` number the drawn tasks that need a model and those that do not. `full` counts the tasks before
    the cut, by block and by whether they need one. `sampled` names the blocks with several samples of a task.
    """

    def __init__(self, every: Iterable[Placed], seed: int, limit: int | None) -> None:
        self.asked, self.claims = array("i"), array("i")
        self.full: Counter[tuple[str, bool]] = Counter()
        self.sampled: set[str] = set()
        self.own: dict[str, OwnCode] = {}
        self._tasks: Spooled[tuple[str, str, Json]] = Spooled()
        self._code: dict[Path, OwnCode] = {}
        units: Counter[str] = Counter()
        last = None
        for key in sorted(self._added(placed, seed) for placed in every):
            unit, number = divmod(key, 2**NUMBER_BITS)
            placed = self._placed(number)
            units[placed.block] += unit != last
            last = unit
            if limit is None or units[placed.block] <= limit:
                self._take(number, placed)

    def tasks(self, numbers: Iterable[int]) -> Iterator[Placed]:
        return map(self._placed, numbers)

    def _added(self, placed: Placed, seed: int) -> int:
        """Returns what it is sorted by: the start of its unit's hash, and then its number."""
        task = placed.task
        self.full[placed.block, bool(task.request)] += 1
        if task.own:
            self._code[task.own.path] = task.own
        fields = vars(task) | {"own": task.own and task.own.path}
        number = self._tasks.append((placed.kind, placed.block, fields))
        return int(sha256(canonical([seed, placed.block, task.unit]))[:32], 16) << NUMBER_BITS | number

    def _placed(self, number: int) -> Placed:
        kind, block, fields = self._tasks[number]
        fields["own"] = self._code.get(fields["own"])
        return Placed(kind, block, Task(**fields))

    def _take(self, number: int, placed: Placed) -> None:
        task = placed.task
        (self.asked if task.request else self.claims).append(number)
        if task.request and task.seed_offset:
            self.sampled.add(placed.block)
        if task.own and self.own.setdefault(task.design["verifier"], task.own).sha256 != task.own.sha256:
            raise InputError(f"Two different verifier files are called {task.own.path.name}. Rename one.")
