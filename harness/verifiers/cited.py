"""Each record of a sealed run, with the receipts that it rests on."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from studyseal.adapters import wire
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RECORDS, RunFolder
from studyseal.harness.evidence.index import Index
from studyseal.harness.evidence.receipts import Attempt, Boot, Line, Start
from studyseal.harness.evidence.spool import Spool
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers.usage import usage_of


@dataclass(frozen=True)
class Earlier:
    """What verifiers need of an earlier attempt, whose replies may be too large to keep in memory.

    `answered` has the intent of each request that got a usable reply, and `acted` says whether a command ran.
    """

    answered: tuple[str, ...]
    acted: bool
    usage: Usage

    @classmethod
    def of(cls, attempt: Attempt) -> "Earlier":
        answered = tuple(each.intent for each in attempt.exchanges if isinstance(wire.read(each), wire.Reply))
        return cls(answered, bool(attempt.observed.get("ran")), usage_of(attempt.exchanges))


@dataclass(frozen=True)
class Cited:
    """The receipts that an attempt cites. An earlier attempt that was interrupted has none."""

    boots: tuple[Boot, ...]
    attempts: tuple[Earlier, ...]


@dataclass(frozen=True)
class Evidence:
    """`lines` are the attempt's own and all that it cites."""

    attempt: Attempt
    sha256: str
    cited: Cited
    lines: tuple[Line, ...]

    @classmethod
    def gather(cls, sha256: str, known: Mapping[str, Line]) -> "Evidence":
        attempt = known[sha256].receipt() if sha256 in known else None
        if not isinstance(attempt, Attempt):
            raise EvidenceError(f"No attempt's receipt has the hash {sha256} that the record cites.")
        if absent := [cited for cited in (*attempt.boots, *attempt.earlier_attempts) if cited not in known]:
            raise EvidenceError(f"{known[sha256].place} cites the receipt {absent[0]}, which is missing or changed.")
        boots = [known[cited].receipt() for cited in attempt.boots]
        earlier = [known[cited].receipt() for cited in attempt.earlier_attempts]
        cited = Cited(
            tuple(boot for boot in boots if isinstance(boot, Boot)),
            tuple(Earlier.of(receipt) for receipt in earlier if isinstance(receipt, Attempt)),
        )
        return cls(
            attempt, sha256, cited, tuple(known[key] for key in (*attempt.boots, *attempt.earlier_attempts, sha256))
        )


def evidence_of(folder: RunFolder) -> Iterator[tuple[bytes, Evidence]]:
    """Each record's line with its evidence, in the order of the receipts."""
    cited, records = Index(), Spool()
    with (folder / RECORDS).open("rb") as file:
        for record in file:
            if cited.add(json.loads(record)["execution"]["receipt_sha256"]) == len(records):
                records.append(record)
    found = bytearray(len(records))
    known: dict[str, Line] = {}
    starts: dict[str, str] = {}
    for line in receipts.lines(folder):
        digest = line.sha256
        known[digest] = line
        if isinstance(receipt := line.receipt(), Start):
            starts[receipt.episode_id] = digest
        elif isinstance(receipt, Attempt):
            known.pop(starts.pop(receipt.episode.episode_id, ""), None)
            if (number := cited.find(digest)) is not None and not found[number]:
                found[number] = True
                yield records[number], Evidence.gather(digest, known)
                for used in (digest, *receipt.earlier_attempts):
                    known.pop(used, None)
    if not all(found):
        absent = min(cited[number] for number, seen in enumerate(found) if not seen)
        raise EvidenceError(f"{RECORDS} cites the receipt {absent}, which is no attempt of this run.")
