"""One pass over the receipts, which finds the boots and the chosen episodes' attempts by the start of each line."""

import pickle
import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import zstandard

from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.evidence.shards import Shard
from studyseal.harness.evidence.spool import Spool

MOST_BOOTS = 500
HEAD_BYTES = 600
_TYPE = re.compile(rb'"type":"(boot|part|attempt)"(?:,(?:"episode":\{)?"episode_id":"(\w+)")?')
_RUN = re.compile(rb'\{"run_id":"([A-Za-z0-9-]{1,64})"')


@dataclass(frozen=True)
class Place:
    """A receipt's lines, set aside in a temporary file, since a shard can only be read from its start."""

    spool: Spool
    number: int

    @classmethod
    def of(cls, lines: list[Line], spool: Spool) -> "Place":
        return cls(spool, spool.append(zstandard.compress(pickle.dumps(lines), 1)))

    def read(self) -> list[Line]:
        """The receipt's own line is the last, after any parts."""
        lines: list[Line] = pickle.loads(zstandard.decompress(self.spool[self.number]))
        return lines


@dataclass
class Index:
    """`boots` has the first of them, and `more_boots` counts the rest."""

    attempts: dict[str, Place] = field(default_factory=dict)
    boots: list[Place] = field(default_factory=list)
    more_boots: int = 0
    run_id: str | None = None


def index_receipts(folder: RunFolder, cited: Mapping[str, str]) -> Index:
    """`cited` has the hash of each wanted episode's receipt."""
    index, spool, last = Index(), Spool(), b""
    parts: defaultdict[str, list[Line]] = defaultdict(list)
    for shard in folder.shards():
        for number, stored in enumerate(Shard(folder / shard), 1):
            last = stored or last
            if not (stored.endswith(b"\n") and (match := _TYPE.search(stored, 0, HEAD_BYTES))):
                continue
            if match[1] == b"boot" and len(index.boots) < MOST_BOOTS:
                index.boots.append(Place.of([Line(shard, number, stored)], spool))
            elif match[1] == b"boot":
                index.more_boots += 1
            elif (name := (match[2] or b"").decode()) in cited:
                parts[name].append(line := Line(shard, number, stored))
                if line.sha256 == cited[name]:
                    index.attempts[name] = Place.of(parts.pop(name), spool)
    index.run_id = run[1].decode() if (run := _RUN.match(last)) else None
    return index
