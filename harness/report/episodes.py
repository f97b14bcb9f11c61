"""Chooses the episodes that a report lists, and reads those and no others.

A run may have millions, so each pass over its files looks at the bytes of a line and parses only the chosen ones.
Where `folder` is an attachment, the records are its own, and the plan and the receipts are its run's.
"""

import heapq
import itertools
import json
import math
import pickle
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import zstandard

from studyseal.adapters.wire import Json
from studyseal.analysis import sql
from studyseal.analysis.compute import Table, TableError
from studyseal.analysis.database import is_mended
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import DECODER
from studyseal.harness.evidence.folder import EPISODES, RECORDS, RunFolder
from studyseal.harness.evidence.lookup import cited_receipts, record_keys, stored_episode, whole_lines
from studyseal.harness.evidence.plan import Header
from studyseal.harness.evidence.receipts import Line, Shelf
from studyseal.harness.evidence.spool import Spool
from studyseal.harness.plugins.findings import ListedEpisode, Priority, Reporter, Row, Tables
from studyseal.harness.plugins.kind import Kind
from studyseal.harness.plugins.present import GROUP, Detail, Passage, Presenter, asked, clipped
from studyseal.harness.report.attached import as_corrected, episodes_file
from studyseal.harness.report.marks import Lines, episode_marks, select, unit_marks

MOST_EPISODES = 2000
# However many episodes are listed first, each other category keeps this many, to be read beside them.
FEWEST_PER_CATEGORY = 100
MOST_MARKS = 200
MOST_BOOTS = 500
# Later episodes are listed without their record.
RECORD_BYTES = 4_800_000
# Later episodes are listed without their prompts and replies. Parsing those takes the time, most of all with logprobs.
RECEIPT_BYTES = 32 * 2**20
# The Zstandard level for receipts that are set aside, most of which are never read again.
QUICK_COMPRESSION = -5
# After the kinds' own categories, episodes are listed by status in this order.
STATUSES = ("ROUTE_ERROR", "CONTRADICTED", "ABSTAINED", "PROVEN")
# What reading a file of a run that does not verify may raise.
DAMAGE = (EvidenceError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
UNREADABLE = "This receipt cannot be read. `studyseal verify` names the cause."
_PLANNED_ID = re.compile(rb'\},"episode_id":"(\w{1,64})","kind":"')


@dataclass(frozen=True)
class Listing:
    """The listed episodes in order, and for each that has a record, its place in records.jsonl and its receipt's hash.

    `unlisted` counts the other episodes by category, and `unread` names what could not be read. `planned_offsets` are
    the places in episodes.jsonl.
    """

    episodes: list[ListedEpisode]
    offsets: dict[str, int]
    receipts: dict[str, str]
    unlisted: list[tuple[str, int]]
    unread: list[str]
    planned_offsets: dict[str, int]


@dataclass
class Receipts:
    """Lines of receipts, set aside in a temporary file, since a shard can only be read from its start.

    `attempts`, by episode id, and `boots` hold the numbers that `line` takes. `more_boots` were not kept, and
    `size` counts the bytes of the lines that were.
    """

    attempts: dict[str, list[int]] = field(default_factory=dict)
    boots: list[list[int]] = field(default_factory=list)
    more_boots: int = 0
    size: int = 0
    last_boot: Line | None = None
    _spool: Spool = field(default_factory=Spool)
    _numbers: dict[str, int] = field(default_factory=dict)

    def keep(self, lines: list[Line]) -> list[int]:
        """A line that several episodes share is kept once."""
        for line in (line for line in lines if line.place not in self._numbers):
            self.size += len(stored := line.stored)
            packed = zstandard.compress(pickle.dumps((line.shard, line.number, stored)), QUICK_COMPRESSION)
            self._numbers[line.place] = self._spool.append(packed)
        return [self._numbers[line.place] for line in lines]

    def line(self, number: int) -> Line:
        return Line(*pickle.loads(zstandard.decompress(self._spool[number])))

    @property
    def run_id(self) -> str | None:
        """The id in the last boot receipt. A run gets a new one when its errors are tried again."""
        with suppress(*DAMAGE):
            return self.last_boot.receipt().run_id if self.last_boot else None
        return None


def rows_of(table: Table) -> Iterator[Row]:
    for index, values in enumerate(table.rows):
        yield Row(table.name, index, dict(zip(table.columns, values, strict=True)))


def list_episodes(
    folder: RunFolder, header: Header, kinds: Mapping[str, Kind], tables: Mapping[Reporter, Tables]
) -> Listing:
    """The episodes that the report lists. `kinds` are the installed ones, and `tables` has their reporters' rows."""
    priorities = {name: list(kind.reporter.listed_first(tables[kind.reporter])) for name, kind in kinds.items()}
    queried, marks, unread = dict[str, Priority](), defaultdict[str, set[str]](set), list[str]()
    with _noted(unread, "The episodes that a query should list first."):
        queried = _queried_episodes(folder, {each for own in priorities.values() for each in own})
    offsets, unlisted, unreadable = _choose(folder, priorities, queried)
    # An episode without a chosen record is known not to have run only if every record was chosen.
    spare = 0 if unreadable or any(unlisted.values()) else MOST_EPISODES - len(offsets)
    planned_offsets = _find_planned(folder, offsets, spare)
    reporters = defaultdict(Reporter, {name: kind.reporter for name, kind in kinds.items()})
    planned = dict(_read_planned(_lines_at(episodes_file(folder), planned_offsets), header, reporters))
    ran, receipts = _read_records(_lines_at(folder / RECORDS, offsets, planned), planned, reporters)

    wanted = {each.id for each in ran if reporters[each.facets["kind"]].counted_marks}
    lines = _lines_at(episodes_file(folder), planned_offsets, wanted), _lines_at(folder / RECORDS, offsets, wanted)
    with _noted(unread, "The marks by which episodes are filtered."):
        for name, mark in itertools.chain(
            episode_marks(folder, header, tables, *lines), unit_marks(folder, header, tables, planned)
        ):
            marks[name].add(mark)
    for name, priority in queried.items():
        marks[name].add(priority.mark or priority.label)
    episodes = [
        replace(each, marks=sorted(map(clipped, marks[each.id].union(each.marks)))[:MOST_MARKS])
        for each in (*ran, *(each for name, each in planned.items() if name not in offsets))
    ]

    unreadable += len(offsets) - len(ran)
    unrun = max(header.episodes - len(episodes) - sum(unlisted.values()) - unreadable, 0)
    others = [*unlisted.items(), ("without a record", unrun), ("that cannot be read", unreadable)]
    return Listing(episodes, offsets, receipts, others, unread, planned_offsets)


def read_receipts(folder: RunFolder, listing: Listing) -> Receipts:
    """One pass over the run's receipts, which sets aside the first boots and the listed episodes' attempts.

    `read_details` stops after RECEIPT_BYTES, so an attempt is left out once that many are held for episodes before it.
    """
    found, ranks = Receipts(), {name: rank for rank, name in enumerate(listing.offsets)}
    # A heap of the attempts that are within reach so far, with the one that is listed last on top, and their bytes.
    reached, size = list[tuple[int, int]](), 0
    for name, lines in cited_receipts(folder, listing.receipts):
        if name is not None:
            if size <= RECEIPT_BYTES or ranks[name] < -reached[0][0]:
                earlier = found.size
                found.attempts[name] = found.keep(lines)
                heapq.heappush(reached, (-ranks[name], found.size - earlier))
                size += found.size - earlier
                while size - reached[0][1] > RECEIPT_BYTES:
                    size -= heapq.heappop(reached)[1]
            continue
        found.last_boot = lines[0]
        if len(found.boots) < MOST_BOOTS:
            found.boots.append(found.keep(lines))
        else:
            found.more_boots += 1
    return found


def read_details(
    folder: RunFolder, listing: Listing, receipts: Receipts, kinds: Mapping[str, Kind]
) -> Iterator[Detail]:
    """What each listed episode's receipt holds, as its kind presents it, until RECEIPT_BYTES have been parsed."""
    spent, held = 0, dict[int, Line]()
    is_corrected = is_mended(folder.root)
    uses = Counter(itertools.chain.from_iterable(receipts.attempts.values()))
    shared = {number for number, count in uses.items() if count > 1}
    for name, record in _lines_at(folder / RECORDS, listing.offsets, receipts.attempts):
        if spent > RECEIPT_BYTES:
            return
        shelf, numbers = Shelf(), receipts.attempts[name]
        # Episodes in lockstep share lines, which are parsed and counted once. The limit bounds what is held.
        for number in (number for number in numbers if number not in held):
            line = receipts.line(number)
            held[number], spent = shelf.hold(line), spent + len(line.stored)
        lines = [held[number] if number in shared else held.pop(number) for number in numbers]
        try:
            found = stored_episode(json.loads(record), lines)
            attempt, episode, corrections = found.attempt, found.attempt.episode, list[Passage]()
            if is_corrected:
                [(_, planned)] = _lines_at(folder / EPISODES, {name: listing.planned_offsets[name]})
                attempt, corrections = as_corrected(attempt, planned)
            presenter = kinds[episode.kind].presenter if episode.kind in kinds else Presenter()
            prompt = Detail(name, f"{found.place}, attempt {attempt.attempt}", asked(episode.request))
            detail = presenter.detail(prompt, attempt, found.record["verifier"]["findings"])
            yield replace(detail, facts=[*detail.facts, *corrections])
        except DAMAGE:
            yield Detail(name, lines[-1].place, notes=[UNREADABLE])


@contextmanager
def _noted(unread: list[str], what: str) -> Iterator[None]:
    """Go on without `what` if its SQL fails, as it may on a damaged run, and add it to `unread`."""
    try:
        yield
    except TableError as error:
        unread.append(f"{what} {error}")


def _queried_episodes(folder: RunFolder, priorities: Iterable[Priority]) -> dict[str, Priority]:
    """The episodes that the priorities' queries select, over this release's views."""
    found: dict[str, Priority] = {}
    for priority in (each for each in priorities if each.query):
        query = f"SELECT episode_id FROM ({priority.query}\n) ORDER BY episode_id LIMIT {MOST_EPISODES}"
        [table] = select(folder.root, sql.definitions(), {"listed_first": query}, partial=not folder.sealed)
        found |= {str(name): priority for (name,) in table.rows}
    return found


def _choose(
    folder: RunFolder, priorities: Mapping[str, Sequence[Priority]], queried: Mapping[str, Priority]
) -> tuple[dict[str, int], dict[str, int], int]:
    """The chosen records' offsets by episode id, the number of others in each category, and of unreadable lines.

    From each category it takes the lowest ids. Those are hashes, so every model and block gets its share.
    """
    ranked = sorted(((each, kind) for kind, own in priorities.items() for each in own), key=lambda pair: pair[0].rank)
    # A record names its kind with underscores, unless a researcher's own verifier, whose findings may be any, gave it.
    tests = [
        (each.label, f'"{each.finding}":true'.encode(), f'}},"kind":"{kind.replace("-", "_")}","result":'.encode())
        for each, kind in ranked
        if each.finding
    ]
    kept: dict[str, list[tuple[str, int]]] = {name: [] for name in (*(each.label for each, _ in ranked), *STATUSES)}
    counts, unreadable = Counter[str](), 0
    for offset, line in _lines(folder / RECORDS):
        if not (keys := record_keys(line)):
            unreadable += 1
            continue
        category, name = keys
        if name in queried:
            category = queried[name].label
        elif category == "CONTRADICTED":
            category = next((label for label, found, kind in tests if found in line and kind in line), category)
        counts[category] += 1
        kept[category].append((name, offset))
        if len(kept[category]) > 2 * MOST_EPISODES:
            kept[category] = sorted(kept[category])[:MOST_EPISODES]
    quotas = Counter({category: min(counts[category], FEWEST_PER_CATEGORY) for category in kept})
    for category in kept:
        quotas[category] = min(counts[category], quotas[category] + MOST_EPISODES - quotas.total())
    offsets = {name: offset for category in kept for name, offset in sorted(kept[category])[: quotas[category]]}
    return offsets, {category: counts[category] - quotas[category] for category in kept}, unreadable


def _find_planned(folder: RunFolder, chosen: Container[str], spare: int) -> dict[str, int]:
    """The offsets in episodes.jsonl of the chosen episodes, and of the first `spare` others."""
    offsets = {}
    for offset, line in _lines(episodes_file(folder)):
        if (match := _PLANNED_ID.search(line)) and ((name := match[1].decode()) in chosen or spare > 0):
            offsets[name] = offset
            if name not in chosen:
                spare -= 1
    return offsets


def _read_planned(
    lines: Lines, header: Header, reporters: Mapping[str, Reporter]
) -> Iterator[tuple[str, ListedEpisode]]:
    """Each of these episodes with its id, as it is listed until it has run."""
    settings = {model.label: {"setting": model.setting, "setting_of": model.setting_of} for model in header.models}
    for name, line in lines:
        with suppress(*DAMAGE):
            episode = json.loads(line)
            keys = reporters[episode["kind"]].design_facets
            facets = {facet: episode["design"].get(key) for facet, key in keys.items()}
            facets |= settings.get(episode["model"], {}) | {key: str(episode[key]) for key in ("kind", *GROUP)}
            yield name, ListedEpisode(name, clipped(str(episode["task_id"])), _texts(facets | {"status": "unrun"}))


def _read_records(
    lines: Lines, planned: Mapping[str, ListedEpisode], reporters: Mapping[str, Reporter]
) -> tuple[list[ListedEpisode], dict[str, str]]:
    """Each episode whose record can be read, and by id the hash of the receipt that each cites."""
    episodes, receipts, room = [], {}, RECORD_BYTES
    for name, line in lines:
        with suppress(*DAMAGE):
            record = DECODER.decode(text := line.decode().rstrip("\n"))
            episode = _with_record(planned[name], record, reporters[planned[name].facets["kind"]])
            receipts[name] = str(record["execution"]["receipt_sha256"])
            if len(line) <= room:
                episode, room = replace(episode, record=text), room - len(line)
            episodes.append(episode)
    return episodes, receipts


def _with_record(planned: ListedEpisode, record: Json, reporter: Reporter) -> ListedEpisode:
    findings = record["verifier"]["findings"]
    if findings.get("reason") == "verifier_error":
        # A verifier that raised has left none of the findings that its kind's reporter reads.
        reporter = Reporter()
    found = _texts({key: findings.get(key) for key in reporter.finding_facets})
    measures = {key: float(value) for key, value in reporter.measures(findings).items()}
    if not all(map(math.isfinite, measures.values())):
        raise ValueError("a measure is not finite")
    return replace(
        planned,
        facets={**found, **planned.facets, "status": clipped(str(record["status"]))},
        marks=[str(mark) for mark in reporter.marks(findings)],
        summary=clipped(", ".join(str(part) for part in (reporter.summary(findings), findings.get("reason")) if part)),
        measures=measures,
    )


def _texts(facets: Mapping[str, object]) -> dict[str, str]:
    return {key: clipped(str(value)) for key, value in facets.items() if value is not None}


def _lines(path: Path) -> Iterable[tuple[int, bytes]]:
    """A file's lines with their offsets. An unsealed or damaged run may lack the file."""
    return whole_lines(path) if path.exists() else ()


def _lines_at(path: Path, offsets: Mapping[str, int], only: Container[str] | None = None) -> Lines:
    """The line at each episode's offset, with its id."""
    if offsets:
        with path.open("rb") as file:
            for name, offset in offsets.items():
                if only is None or name in only:
                    file.seek(offset)
                    yield name, file.readline()
