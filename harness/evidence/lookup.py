"""Looks things up in a stored run: its records, or one episode with its record and the receipt that this cites."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.canonical import bundle_sha256, canonical, is_self_hashed
from studyseal.harness.evidence.folder import RECORDS, SEAL, RunFolder
from studyseal.harness.evidence.plan import Episode, Episodes, read_plan
from studyseal.harness.evidence.receipts import Attempt, Boot, Line, Shelf, whole_attempt
from studyseal.harness.evidence.shards import READ_BYTES, Shard
from studyseal.harness.evidence.spool import Index, Spool, int_array

RECEIPT_START_BYTES = 600
_RECEIPT_START = re.compile(
    rb'"type":"(?:boot"|(?:part|(?P<ends>attempt))",(?:"episode":\{)?"episode_id":"(?P<id>\w+)"|(?P<batch>batch)")'
)
_MEMBERS = re.compile(rb',"members":\[([\w",]*)\]')
# A record's keys are sorted, and a quote inside a string is escaped, so the first match is the record's own.
_RECORD_KEYS = re.compile(
    rb',"status":"(ROUTE_ERROR|CONTRADICTED|ABSTAINED|PROVEN)","submission_id":"[^":]*:(\w{1,64})[":]'
)


@dataclass(frozen=True)
class StoredEpisode:
    """An episode's record, and the attempt that it cites. `place` is the shard and line of that attempt's receipt."""

    record: Json
    attempt: Attempt
    place: str


class StoredRecords(Mapping[str, Json]):
    """Records by episode id. They wait on the disk, and each is parsed when it is asked for."""

    def __init__(self, lines: Iterable[bytes]) -> None:
        self._ids, self._lines = Index(), Spool()
        for line in lines:
            if self._ids.add(json.loads(line)["submission_id"].split(":")[1]) == len(self._lines):
                self._lines.append(line)

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[str]:
        return map(self._ids.__getitem__, range(len(self)))

    def __getitem__(self, episode_id: str) -> Json:
        if (number := self._ids.find(episode_id)) is None:
            raise KeyError(episode_id)
        record: Json = json.loads(self._lines[number])
        return record


@dataclass(frozen=True)
class AsRun:
    """A finished run's episodes as its receipts hold them, and for each model the boots that they cite, by hash.

    episodes.jsonl would not do: it sorts a request's keys, and a chat template can see their order. `origins` has for
    each episode the hash of its first attempt as first written, which is the same in every run that holds it.
    `last_boots` has the boot under which each ended, and `mended` the positions of copies with corrected answers.
    """

    episodes: Episodes
    boots: dict[str, dict[str, Boot]]
    origins: list[str]
    last_boots: dict[int, Boot]
    mended: set[int]


def read_as_run(folder: RunFolder) -> AsRun:
    planned, boots, cited = read_plan(folder).episodes, dict[str, Boot](), defaultdict[str, dict[str, Boot]](dict)
    texts, places, origins = Spool(), int_array(len(planned)), [""] * len(planned)
    last_boots, mended = dict[int, Boot](), set[int]()
    for line in receipts.lines(folder):
        if isinstance(receipt := line.receipt(), Boot):
            boots[line.sha256] = receipt
        elif isinstance(receipt, Attempt) and (position := planned.ids.find(receipt.episode.episode_id)) is not None:
            if vars(receipt.episode) != vars(planned[position]) or not boots.keys() >= set(receipt.boots):
                raise EvidenceError(f"{line.place} holds an episode or cites a boot that {folder.root} lacks.")
            places[position] = texts.append(receipt.episode.model_dump_json().encode())
            origins[position] = origins[position] or receipts.first_hash(line.sha256, receipt)
            cited[receipt.episode.model] |= {boot: boots[boot] for boot in receipt.boots}
            if receipt.boots:
                last_boots[position] = boots[receipt.boots[-1]]
            if receipt.copy_of and receipt.copy_of.mended:
                mended.add(position)
    if not all(origins):
        raise EvidenceError(f"{folder.root} has no receipt for one of its episodes.")
    episodes = Episodes()
    for episode, place in zip(planned, places, strict=True):
        episodes.append(episode, texts[place])
    return AsRun(episodes, dict(cited), origins, last_boots, mended)


def read_records(folder: RunFolder) -> Mapping[str, Json]:
    """The run's records, by episode id."""
    with _damage_reported(folder):
        return StoredRecords(_record_lines(folder))


def count_errors(folder: RunFolder) -> int:
    """How many records have the status ROUTE_ERROR."""
    return sum(record["status"] == "ROUTE_ERROR" for record in _records_with(folder, '"status":"ROUTE_ERROR"'))


def count_verifier_errors(folder: RunFolder) -> int:
    """How many records abstain because their verifier failed."""
    marked = _records_with(folder, '"reason":"verifier_error"')
    return sum(record["verifier"]["findings"].get("reason") == "verifier_error" for record in marked)


def run_id(folder: RunFolder) -> str:
    """The id in the run's seal, which the caller must have verified."""
    return str(json.loads((folder / SEAL).read_bytes())["predicate"]["run_id"])


def find_episode(folder: RunFolder, name: str, describe: Callable[[Episode], str]) -> StoredEpisode:
    """The one episode that `name` stands for: a task id, a submission id, or the start of an episode id.

    If several match, the error lists them, each with the words that `describe` gives for it.
    """
    episodes, start = read_plan(folder).episodes, name.rpartition(":")[2]
    matches = array("i", (n for n, episode in enumerate(episodes) if episode.task_id == name))
    matches = matches or array("i", (n for n in range(len(episodes)) if episodes.ids[n].startswith(start)))
    if not matches:
        raise InputError(f"{folder.root} has no episode or task {name}. `studyseal query` lists the `episodes` view.")
    if len(matches) > 1:
        choices = "".join(
            f"\n  {each.episode_id}  {each.task_id}, {each.model}, {each.condition}, {each.block}, {describe(each)}"
            for each in (episodes[n] for n in matches[:20])
        )
        raise InputError(f"{name} matches {len(matches)} episodes. Name one:{choices}")
    episode_id = episodes.ids[matches[0]]
    with _damage_reported(folder):
        record = StoredRecords(line for line in _record_lines(folder) if episode_id.encode() in line).get(episode_id)
    if record is None:
        raise InputError(f"Episode {episode_id} has not run yet. Resume the run first.")
    return with_receipt(folder, record)


def records_with_finding(folder: RunFolder, name: str, beside: str) -> Iterator[Json]:
    """The records in whose findings `name` is true. They must have the key `beside` too, as a plug-in's would not."""
    for record in _records_with(folder, f'"{name}":true'):
        if (findings := record["verifier"]["findings"]).get(name) and beside in findings:
            yield record


def with_receipt(folder: RunFolder, record: Json) -> StoredEpisode:
    """A record together with the whole attempt that it cites."""
    cited = {record["submission_id"].split(":")[1]: record["execution"]["receipt_sha256"]}
    for episode_id, lines in cited_receipts(folder, cited):
        if episode_id is not None:
            return stored_episode(record, lines)
    raise EvidenceError(f"No receipt has the hash that {record['submission_id']} cites. Run `studyseal verify`.")


def cited_receipts(folder: RunFolder, cited: Mapping[str, str]) -> Iterator[tuple[str | None, list[Line]]]:
    """The lines of some episodes' attempts, each with its episode's id, and with None the line of each boot.

    `cited` has the hash of the receipt that each wanted episode's record cites. That receipt's line comes after its
    parts. Lines are told apart by how they start, so no other episode's is parsed or hashed.
    """
    found, shelves = defaultdict[str, list[Line]](list), defaultdict[str, Shelf](Shelf)
    ended: set[str] = set()
    for shard in folder.shards():
        for number, stored in enumerate(Shard(folder / shard), 1):
            if not (stored.endswith(b"\n") and (start := _RECEIPT_START.search(stored, 0, RECEIPT_START_BYTES))):
                continue
            if start["batch"]:
                listed = _MEMBERS.match(stored, start.end())
                if members := (cited.keys() & re.findall(r"\w+", listed[1].decode()) if listed else set()) - ended:
                    line = Line(shard, number, stored)
                    for member in members:
                        found[member].append(line)
            elif start["id"] is None:
                yield None, [Line(shard, number, stored)]
            elif (episode_id := start["id"].decode()) in cited:
                found[episode_id].append(line := shelves[episode_id].hold(Line(shard, number, stored)))
                if start["ends"] and line.sha256 == cited[episode_id]:
                    del shelves[episode_id]
                    ended.add(episode_id)
                    yield episode_id, found.pop(episode_id)


def stored_episode(record: Json, lines: Sequence[Line]) -> StoredEpisode:
    """A record with the attempt in these lines, as `cited_receipts` gives them."""
    if not isinstance(attempt := lines[-1].receipt(), Attempt):
        raise EvidenceError(f"{lines[-1].place} is cited as an attempt, and is none. Run `studyseal verify`.")
    return StoredEpisode(record, whole_attempt(attempt, {line.sha256: line for line in lines}), lines[-1].place)


def record_keys(line: bytes) -> tuple[str, str] | None:
    """A record's status and its episode's id, found without parsing its line. None if the line is no record."""
    return (keys[1].decode(), keys[2].decode()) if (keys := _RECORD_KEYS.search(line)) else None


def whole_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Each line of a run's file with its offset. The last line of an unsealed run may be torn, and is left out."""
    offset = 0
    with path.open("rb", buffering=READ_BYTES) as file:
        for line in file:
            if line.endswith(b"\n"):
                yield offset, line
            offset += len(line)


def _records_with(folder: RunFolder, text: str) -> Iterator[Json]:
    """The records whose line holds this text. Searching a line is much quicker than parsing it."""
    wanted = text.encode()
    with _damage_reported(folder):
        yield from (json.loads(line) for line in _record_lines(folder) if wanted in line)


def _record_lines(folder: RunFolder) -> Iterator[bytes]:
    """Each record as canonical JSON, checked against its own hash."""
    for _, line in whole_lines(folder / RECORDS):
        if is_self_hashed(line):
            yield line
        elif (record := json.loads(line))["integrity"]["bundle_sha256"] == bundle_sha256(record):
            yield canonical(record)
        else:
            raise ValueError("a record does not match its hash")


@contextmanager
def _damage_reported(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise EvidenceError(f"{folder / RECORDS} cannot be read. `studyseal verify` names the cause.") from error
