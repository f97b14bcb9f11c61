"""Finds one episode in a run, with its record and the receipt that the record cites."""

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
    record: Json
    attempt: Attempt
    place: str


class StoredRecords(Mapping[str, Json]):
    """By episode id. Each is parsed when it is asked for."""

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
    with _readable(folder):
        return StoredRecords(_lines(folder))


def count_errors(folder: RunFolder) -> int:
    return sum(record["status"] == "ROUTE_ERROR" for record in _records_with(folder, '"status":"ROUTE_ERROR"'))


def _records_with(folder: RunFolder, text: str) -> Iterator[Json]:
    """Searching a line's bytes takes a fraction of the time that parsing it does."""
    wanted = text.encode()
    with _readable(folder):
        yield from (json.loads(line) for line in _lines(folder) if wanted in line)


def _lines(folder: RunFolder) -> Iterator[bytes]:
    """In canonical form. The last line of an unsealed run may be torn, and is then left out."""
    with (folder / RECORDS).open("rb") as file:
        for line in (line for line in file if line.endswith(b"\n")):
            if is_self_hashed(line):
                yield line
            elif (record := json.loads(line))["integrity"]["bundle_sha256"] == bundle_sha256(record):
                yield canonical(record)
            else:
                raise ValueError("a record does not match its hash")


@contextmanager
def _readable(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise EvidenceError(f"{folder / RECORDS} cannot be read. `studyseal verify` names the cause.") from error


def run_id(folder: RunFolder) -> str:
    """Of a run that verifies."""
    return str(json.loads((folder / SEAL).read_bytes())["predicate"]["run_id"])


def find_episode(folder: RunFolder, name: str, describe: Callable[[Episode], str]) -> StoredEpisode:
    """`name` is a task id, a submission id, or the start of an episode id."""
    episodes, start = read_plan(folder).episodes, name.rpartition(":")[2]
    matches = array("i", (n for n, episode in enumerate(episodes) if episode.task_id == name))
    matches = matches or array("i", (n for n in range(len(episodes)) if episodes.ids[n].startswith(start)))
    if not matches:
        raise InputError(f"{folder.root} has no episode or task {name}. `studyseal query` lists the `episodes` view.")
    if len(matches) > 1:
        choices = "".join(_choice(episodes[n], describe) for n in matches[:20])
        raise InputError(f"{name} matches {len(matches)} episodes. Name one:{choices}")
    episode_id = episodes.ids[matches[0]]
    with _readable(folder):
        record = StoredRecords(line for line in _lines(folder) if episode_id.encode() in line).get(episode_id)
    if record is None:
        raise InputError(f"Episode {episode_id} has not run yet. Resume the run first.")
    return with_receipt(folder, record)


def records_finding(folder: RunFolder, name: str, beside: str) -> Iterator[Json]:
    """The records in whose findings `name` is true. They must have the key `beside` too, as a plug-in's would not."""
    for record in _records_with(folder, f'"{name}":true'):
        if (findings := record["verifier"]["findings"]).get(name) and beside in findings:
            yield record


def _choice(episode: Episode, describe: Callable[[Episode], str]) -> str:
    facts = (episode.task_id, episode.model, episode.condition, episode.block, describe(episode))
    return f"\n  {episode.episode_id}  {', '.join(facts)}"


def with_receipt(folder: RunFolder, record: Json) -> StoredEpisode:
    own, episode_id = {}, record["submission_id"].split(":")[1].encode()
    for line in receipts.lines(folder):
        if episode_id in line.stored:
            own[line.sha256] = line
        if line.sha256 == record["execution"]["receipt_sha256"] and isinstance(receipt := line.receipt(), Attempt):
            return StoredEpisode(record, receipts.whole_attempt(receipt, own), line.place)
    raise EvidenceError(f"No receipt has the hash that {record['submission_id']} cites. Run `studyseal verify`.")
