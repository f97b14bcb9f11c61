"""What the ledger knows of each episode. That of a settled one is on the disk, and leaves a few bytes in memory."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.index import Index
from studyseal.harness.evidence.receipts import Joined
from studyseal.harness.evidence.spool import Spool, Spooled, numbers
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers.cited import Earlier
from studyseal.harness.verifiers.usage import usage_of


@dataclass
class History:
    """One episode's attempts: the hash of each one's receipt, or of its start line while it has none.

    `finished` is kept for as long as it may be tried again. `reason` is the last one's route error, under `boot`.
    `used` is the `usage` of its latest findings. `parts` are those of an attempt that has not ended, or those that
    the next attempt goes on from.
    """

    attempts: list[str] = field(default_factory=list)
    finished: list[Earlier] = field(default_factory=list)
    unfinished: bool = False
    interrupted: int = 0
    counted: int = 0
    reason: str | None = None
    boot: str = ""
    used: Json = field(default_factory=dict)
    parts: Joined | None = None

    @property
    def usage(self) -> Usage:
        if self.parts:
            return sum((earlier.usage for earlier in self.finished), usage_of(self.parts.exchanges))
        return Usage(**self.used)


class Records(Mapping[str, bytes]):
    """A line for each of some episodes, by id and in plan order."""

    def __init__(self, ids: Index) -> None:
        self._ids = ids
        self._lines, self._numbers, self._count = Spool(), numbers(len(ids)), 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, episode_id: object) -> bool:
        return (position := self._ids.find(str(episode_id))) is not None and not self.lacks(position)

    def __getitem__(self, episode_id: str) -> bytes:
        if (position := self._ids.find(episode_id)) is None or self.lacks(position):
            raise KeyError(episode_id)
        return self._lines[self._numbers[position]]

    def __iter__(self) -> Iterator[str]:
        return (self._ids[position] for position, number in enumerate(self._numbers) if number >= 0)

    def lacks(self, position: int) -> bool:
        return self._numbers[position] < 0

    def lines(self) -> Iterator[bytes]:
        return (self._lines[number] for number in self._numbers if number >= 0)

    def put(self, position: int, line: bytes) -> None:
        self._count += self.lacks(position)
        self._numbers[position] = self._lines.append(line)

    def remove(self, position: int) -> None:
        self._count -= not self.lacks(position)
        self._numbers[position] = -1


class Histories(Mapping[str, History]):
    """By id, for the episodes that have started. Any other gives an empty history. A settled one gives a copy."""

    def __init__(self, ids: Index) -> None:
        self._ids = ids
        self._open: dict[str, History] = {}
        self._settled: Spooled[Json] = Spooled()
        self._numbers, self._count = numbers(len(ids)), 0

    def __len__(self) -> int:
        return self._count

    def __contains__(self, episode_id: object) -> bool:
        return episode_id in self._open or self._number(str(episode_id)) >= 0

    def __getitem__(self, episode_id: str) -> History:
        if history := self._open.get(episode_id):
            return history
        return History(**self._settled[number]) if (number := self._number(episode_id)) >= 0 else History()

    def __iter__(self) -> Iterator[str]:
        stored = (self._ids[position] for position, number in enumerate(self._numbers) if number >= 0)
        yield from (episode_id for episode_id in stored if episode_id not in self._open)
        yield from self._open

    def open(self, episode_id: str, position: int) -> History:
        """One whose changes are kept."""
        if episode_id not in self._open:
            number = self._numbers[position]
            self._count += number < 0
            self._open[episode_id] = History() if number < 0 else History(**self._settled[number])
        return self._open[episode_id]

    def put_away(self, episode_id: str, position: int) -> None:
        self._numbers[position] = self._settled.append(vars(self._open.pop(episode_id)))

    def _number(self, episode_id: str) -> int:
        return -1 if (position := self._ids.find(episode_id)) is None else self._numbers[position]
