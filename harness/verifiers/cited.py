"""Each record of a sealed run, with the receipts that it rests on."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from studyseal.adapters.wire import Reply
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RECORDS, RunFolder
from studyseal.harness.evidence.index import Index
from studyseal.harness.evidence.plan import Episode
from studyseal.harness.evidence.receipts import Attempt, Boot, Line, Start, whole_attempt
from studyseal.harness.evidence.spool import Spool
from studyseal.harness.evidence.usage import Usage
from studyseal.harness.verifiers.reading import read
from studyseal.harness.verifiers.usage import usage_of
from studyseal.harness.verifiers.versions import Rules


def keeps_parts(episode: Episode) -> bool:
    """Whether a later attempt goes on from the parts of the earlier ones, as a series of repeats does."""
    return episode.kind == "determinism" and episode.design.get("contrast") == "repeat"


@dataclass(frozen=True)
class Earlier:
    """What verifiers need of an earlier attempt, whose replies may be too large to keep in memory.

    `answered` has the intent of each request that got a usable reply, and `acted` is the whole attempt if an agent
    ran a command in it.
    """

    answered: tuple[str, ...]
    acted: Attempt | None
    usage: Usage
    interrupted: bool = False

    @classmethod
    def of(cls, attempt: Attempt, rules: Rules) -> "Earlier":
        if attempt.parts and keeps_parts(attempt.episode):
            # The next attempt holds the same exchanges, which must not count twice.
            return cls((), None, Usage())
        answered = tuple(each.intent for each in attempt.exchanges if isinstance(read(each, rules), Reply))
        usage = usage_of(attempt.exchanges, rules)
        return cls(answered, attempt if attempt.observed.get("ran") else None, usage, bool(attempt.interrupted))


@dataclass(frozen=True)
class Cited:
    """The receipts that an attempt cites. An earlier attempt that has only its start line is not among them."""

    boots: tuple[Boot, ...]
    attempts: tuple[Earlier, ...]

    def interrupted_before(self, attempt: Attempt) -> int:
        """How many of the attempts before it were interrupted."""
        return len(attempt.earlier_attempts) - sum(not earlier.interrupted for earlier in self.attempts)


@dataclass(frozen=True)
class Evidence:
    """Attempts are whole, with their parts. `lines` are all that the attempt rests on, with its own line last."""

    attempt: Attempt
    sha256: str
    boots: tuple[Boot, ...]
    earlier: tuple[Attempt, ...]
    lines: tuple[Line, ...]

    @property
    def cited_bytes(self) -> int:
        return sum(len(line.stored) for line in self.lines[:-1])

    def cited(self, rules: Rules) -> Cited:
        return Cited(self.boots, tuple(Earlier.of(attempt, rules) for attempt in self.earlier))

    @classmethod
    def gather(cls, sha256: str, known: Mapping[str, Line]) -> "Evidence":
        attempt = known[sha256].receipt() if sha256 in known else None
        if not isinstance(attempt, Attempt):
            raise EvidenceError(f"No attempt's receipt has the hash {sha256} that the record cites.")
        if absent := [cited for cited in (*attempt.boots, *attempt.earlier_attempts) if cited not in known]:
            raise EvidenceError(f"{known[sha256].place} cites the receipt {absent[0]}, which is missing or changed.")
        boots = tuple(boot for cited in attempt.boots if isinstance(boot := known[cited].receipt(), Boot))
        before = (known[cited].receipt() for cited in attempt.earlier_attempts)
        earlier = tuple(whole_attempt(each, known) for each in before if isinstance(each, Attempt))
        whole = whole_attempt(attempt, known)
        parts = (part for each in (*earlier, attempt) for part in each.parts or ())
        used = dict.fromkeys((*attempt.boots, *attempt.earlier_attempts, *parts, sha256))
        return cls(whole, sha256, boots, earlier, tuple(known[key] for key in used))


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
                yield records[number], (evidence := Evidence.gather(digest, known))
                for used in {used.sha256 for used in evidence.lines}.difference(receipt.boots):
                    del known[used]
    if not all(found):
        absent = min(cited[number] for number, seen in enumerate(found) if not seen)
        raise EvidenceError(f"{RECORDS} cites the receipt {absent}, which is no attempt of this run.")
