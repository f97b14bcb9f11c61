"""The coverage and verdicts checks: the stored records against those that the receipts give."""

import itertools
import json
import operator
from collections.abc import Iterator

from studyseal.adapters.wire import Json
from studyseal.harness.evidence.folder import RECORDS, RunFolder
from studyseal.harness.evidence.plan import Plan
from studyseal.harness.evidence.spool import numbers
from studyseal.harness.verifiers.ledger import Ledger


def check_coverage(folder: RunFolder, plan: Plan) -> list[str]:
    """Each planned episode has exactly one record, in plan order."""
    ids, problems = plan.episodes.ids, []
    seen = numbers(len(ids), 0)
    for number, _, record in _stored(folder):
        position = ids.find(_episode_id(record))
        if position is None:
            problems.append(f"{RECORDS} line {number} is not the record of a planned episode.")
        elif seen[position]:
            problems.append(f"{RECORDS} line {number} repeats the episode of line {seen[position]}.")
        else:
            seen[position] = number
    lacking = ((position + 1, plan.episodes[position]) for position, number in enumerate(seen) if not number)
    problems += [
        f"{RECORDS} lacks episode {episode.episode_id} ({episode.task_id}), which belongs on line {number}."
        for number, episode in lacking
    ]
    if not problems and any(number != position + 1 for position, number in enumerate(seen)):
        problems.append(f"{RECORDS} is not in plan order.")
    return problems


def are_derived(folder: RunFolder, ledger: Ledger) -> bool:
    """Whether the file is, byte for byte, a derived record for each episode. Then no check here can find anything."""
    with (folder / RECORDS).open("rb") as file:
        pairs = itertools.zip_longest(file, ledger.records.lines())
        return len(ledger.records) == len(ledger.plan.episodes) and all(itertools.starmap(operator.eq, pairs))


def check_verdicts(folder: RunFolder, ledger: Ledger) -> list[str]:
    """Each record is, byte for byte, the one that its verifier derives from the receipts."""
    problems = []
    for number, line, record in _stored(folder):
        derived = ledger.records.get(_episode_id(record))
        if derived is None:
            problems.append(f"{RECORDS} line {number} has no receipt that settles its episode.")
        elif derived != line:
            problems.append(f"{RECORDS} line {number} is not what its receipt gives{difference(line, derived)}.")
    return problems


def _stored(folder: RunFolder) -> Iterator[tuple[int, bytes, Json]]:
    with (folder / RECORDS).open("rb") as file:
        for number, line in enumerate(file, 1):
            yield number, line, _parsed(line)


def _parsed(line: bytes) -> Json:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def _episode_id(record: Json) -> str:
    return str(record.get("submission_id")).partition(":")[2]


def difference(stored_line: bytes, derived_line: bytes) -> str:
    stored, derived = _parsed(stored_line), _parsed(derived_line)
    if stored.get("status") != derived.get("status"):
        return f": it says {str(stored.get('status'))[:40]}, and the verifier says {derived.get('status')}"
    keys = [key for key in stored | derived if key != "integrity" and stored.get(key) != derived.get(key)]
    return f": it differs in {', '.join(keys)}" if keys else ""
