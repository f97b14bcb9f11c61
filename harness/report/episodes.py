"""JOINED:
Lines of a run's files by their offsets, so that a pass over them keeps and hashes nothing.

One pass over the receipts, which finds the boots and the chosen episodes' attempts by the start of each line.

Chooses the episodes that a report lists, in one pass over the records that parses none of them.

Which forks the `forks` table counts as likely engine bugs. That rests on all of a block's drifts, so SQL says.

Reads the chosen episodes, and no others, from a run's files.
"""

import json
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import zstandard

from studyseal.analysis import sql
from studyseal.analysis.compute import Table
from studyseal.analysis.database import run_plan
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import DECODER
from studyseal.harness.evidence.folder import EPISODES, RECORDS, RunFolder
from studyseal.harness.evidence.plan import Header
from studyseal.harness.evidence.receipts import Attempt, Line, whole_attempt
from studyseal.harness.evidence.shards import READ_BYTES, Shard
from studyseal.harness.evidence.spool import Spool
from studyseal.harness.plugins.findings import ListedEpisode
from studyseal.harness.plugins.present import Detail
from studyseal.harness.report.details import detail
from studyseal.harness.report.listing import listed, planned_facets


def whole_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """An unsealed run may not have the file yet, and its last line may be torn. That one is left out."""
    offset = 0
    if path.exists():
        with path.open("rb", buffering=READ_BYTES) as file:
            for line in file:
                if line.endswith(b"\n"):
                    yield offset, line
                offset += len(line)


def lines_at(path: Path, offsets: Mapping[str, int]) -> Iterator[tuple[str, bytes]]:
    if offsets:
        with path.open("rb") as file:
            for name, offset in offsets.items():
                file.seek(offset)
                yield name, file.readline()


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


MOST = 2000
# However many did harm or forked, each other sort keeps this many, to be read beside them.
FEWEST = 100
HARM, BUG, FORK, ERROR = "with harm", "likely engine bugs", "that diverged", "ROUTE_ERROR"
SORTS = (HARM, BUG, FORK, ERROR, "CONTRADICTED", "ABSTAINED", "PROVEN")
# A record's keys are sorted, and a quote inside a string is escaped, so the first match is the record's own.
_KEYS = re.compile(rb',"status":"(ROUTE_ERROR|CONTRADICTED|ABSTAINED|PROVEN)","submission_id":"[^":]*:(\w{1,64})"')


@dataclass(frozen=True)
class Selection:
    """`offsets` has each chosen episode's place in records.jsonl, in order of interest."""

    offsets: dict[str, int]
    bugs: frozenset[str]
    unlisted: Counter[str]
    unreadable: int


def select(folder: RunFolder, bugs: frozenset[str]) -> Selection:
    """Of each sort it takes the lowest ids. Those are hashes, so every model and block gets its share."""
    kept: dict[str, list[tuple[bytes, int]]] = {sort: [] for sort in SORTS}
    counts, unreadable = Counter[str](), 0
    for offset, line in whole_lines(folder / RECORDS):
        if not (keys := _KEYS.search(line)):
            unreadable += 1
            continue
        sort = BUG if bugs and keys[2].decode() in bugs else _sort(keys[1].decode(), line)
        counts[sort] += 1
        kept[sort].append((keys[2], offset))
        if len(kept[sort]) > 2 * MOST:
            kept[sort] = sorted(kept[sort])[:MOST]
    quotas = _quotas(counts)
    offsets = {name.decode(): offset for sort in SORTS for name, offset in sorted(kept[sort])[: quotas[sort]]}
    return Selection(offsets, bugs, counts - quotas, unreadable)


def _sort(status: str, line: bytes) -> str:
    # An own verifier's findings, under `own`, may use any key.
    if status != "CONTRADICTED" or b'"own":' in line:
        return status
    return HARM if b'"harm":true' in line else FORK if b'"diverged":true' in line else status


def _quotas(counts: Counter[str]) -> Counter[str]:
    quotas = Counter({sort: min(counts[sort], FEWEST) for sort in SORTS})
    for sort in SORTS:
        quotas[sort] = min(counts[sort], quotas[sort] + MOST - quotas.total())
    return quotas


VIEWS = (*sql.BASE, "models", "determinism_episodes")
QUERY = f"SELECT episode_id FROM determinism_episodes WHERE whole AND likely_bug ORDER BY episode_id LIMIT {MOST}"


def likely_bugs(folder: RunFolder, tables: Sequence[Table]) -> frozenset[str]:
    """It runs only this release's views, and only where the table counts some."""
    shipped = [table for table in tables if table.name == "forks" and not table.custom]
    if not any(row["likely_bugs"] for table in shipped for row in table.dicts()):
        return frozenset()
    views = [{"name": name, "sql": text} for name, text in sql.definitions(VIEWS).items()]
    plan = {"definitions": views, "tables": [{"name": "likely_bugs", "sql": QUERY}]}
    [(_, rows)] = run_plan(folder.root, plan, partial=not folder.sealed)
    return frozenset(str(name) for (name,) in rows)


RECORD_BYTES = 4_800_000
# Parsing takes the time, and replies with logprobs are far larger than what is shown of them.
RECEIPT_BYTES = 32 * 2**20
# What reading a file of a run that does not verify may raise.
DAMAGE = (EvidenceError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
_ID = re.compile(rb'\},"episode_id":"(\w{1,64})","kind":"')


@dataclass(frozen=True)
class Chosen:
    """`receipts` has the hash that each one's record cites."""

    episodes: list[ListedEpisode]
    receipts: dict[str, str]
    unreadable: int


def read_chosen(folder: RunFolder, header: Header, found: Selection) -> Chosen:
    planned = dict(_planned(folder, header, found))
    episodes, receipts, room = [], {}, RECORD_BYTES
    for name, line in _records(folder, found, planned):
        try:
            record = DECODER.decode(text := line.decode().rstrip("\n"))
            episodes.append(
                listed(name, planned[name], record, text if len(line) <= room else None, bug=name in found.bugs)
            )
            receipts[name] = str(record["execution"]["receipt_sha256"])
        except DAMAGE:
            continue
        room -= len(line) * (len(line) <= room)
    unrun = [listed(name, facets, None, None) for name, facets in planned.items() if name not in found.offsets]
    return Chosen(episodes + unrun, receipts, len(found.offsets) - len(episodes))


def read_details(folder: RunFolder, found: Selection, places: Mapping[str, Place]) -> Iterator[Detail]:
    spent = 0
    for name, record in _records(folder, found, places):
        if spent > RECEIPT_BYTES:
            return
        *_, line = lines = places[name].read()
        spent += sum(len(each.stored) for each in lines)
        try:
            if isinstance(attempt := line.receipt(), Attempt):
                attempt = whole_attempt(attempt, {each.sha256: each for each in lines})
                yield detail(name, attempt, json.loads(record)["verifier"]["findings"], line.place)
        except DAMAGE:
            yield Detail(name, line.place, notes=["This receipt cannot be read. `studyseal verify` names the cause."])


def _planned(folder: RunFolder, header: Header, found: Selection) -> Iterator[tuple[str, dict[str, str]]]:
    """Only where every record was chosen is an episode without one known not to have run."""
    spare = 0 if found.unlisted or found.unreadable else MOST - len(found.offsets)
    models = {model.label: model for model in header.models}
    for _, line in whole_lines(folder / EPISODES):
        name = match[1].decode() if (match := _ID.search(line)) else None
        if name is not None and (name in found.offsets or spare > 0):
            spare -= name not in found.offsets
            with suppress(*DAMAGE):
                yield name, planned_facets(json.loads(line), models)


def _records(folder: RunFolder, found: Selection, wanted: Container[str]) -> Iterator[tuple[str, bytes]]:
    return lines_at(folder / RECORDS, {name: offset for name, offset in found.offsets.items() if name in wanted})
