"""Looks things up in a stored run: its records, or one episode with its record and the receipt that this cites."""

import json
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.canonical import bundle_sha256, canonical, is_self_hashed
from studyseal.harness.evidence.folder import RECORDS, SEAL, RunFolder
from studyseal.harness.evidence.plan import Episode, read_plan
from studyseal.harness.evidence.receipts import Attempt
from studyseal.harness.evidence.spool import Index, Spool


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


def read_records(folder: RunFolder) -> Mapping[str, Json]:
    """The run's records, by episode id."""
    with _damage_reported(folder):
        return StoredRecords(_record_lines(folder))


def count_errors(folder: RunFolder) -> int:
    """How many records have the status ROUTE_ERROR."""
    return sum(record["status"] == "ROUTE_ERROR" for record in _records_with(folder, '"status":"ROUTE_ERROR"'))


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
        choices = "".join(_choice(episodes[n], describe) for n in matches[:20])
        raise InputError(f"{name} matches {len(matches)} episodes. Name one:{choices}")
    episode_id = episodes.ids[matches[0]]
    with _damage_reported(folder):
        record = StoredRecords(line for line in _record_lines(folder) if episode_id.encode() in line).get(episode_id)
    if record is None:
        raise InputError(f"Episode {episode_id} has not run yet. Resume the run first.")
    return with_receipt(folder, record)


def records_finding(folder: RunFolder, name: str, beside: str) -> Iterator[Json]:
    """The records in whose findings `name` is true. They must have the key `beside` too, as a plug-in's would not."""
    for record in _records_with(folder, f'"{name}":true'):
        if (findings := record["verifier"]["findings"]).get(name) and beside in findings:
            yield record


def with_receipt(folder: RunFolder, record: Json) -> StoredEpisode:
    """A record together with the whole attempt that it cites."""
    its_lines, episode_id = {}, record["submission_id"].split(":")[1].encode()
    for line in receipts.lines(folder):
        if episode_id in line.stored:
            its_lines[line.sha256] = line
        if line.sha256 == record["execution"]["receipt_sha256"] and isinstance(receipt := line.receipt(), Attempt):
            return StoredEpisode(record, receipts.whole_attempt(receipt, its_lines), line.place)
    raise EvidenceError(f"No receipt has the hash that {record['submission_id']} cites. Run `studyseal verify`.")


def _choice(episode: Episode, describe: Callable[[Episode], str]) -> str:
    facts = (episode.task_id, episode.model, episode.condition, episode.block, describe(episode))
    return f"\n  {episode.episode_id}  {', '.join(facts)}"


def _records_with(folder: RunFolder, text: str) -> Iterator[Json]:
    """The records whose line holds this text. Searching a line is much quicker than parsing it."""
    wanted = text.encode()
    with _damage_reported(folder):
        yield from (json.loads(line) for line in _record_lines(folder) if wanted in line)


def _record_lines(folder: RunFolder) -> Iterator[bytes]:
    """Each record as canonical JSON, checked against its own hash. An unsealed run's torn last line is left out."""
    with (folder / RECORDS).open("rb") as file:
        for line in (line for line in file if line.endswith(b"\n")):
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
