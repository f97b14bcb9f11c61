"""Reads the chosen episodes, and no others, from a run's files."""

import json
import re
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from studyseal.analysis.report.content import Detail, Listed
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.folder import EPISODES, RECORDS, RunFolder
from studyseal.harness.evidence.plan import Header
from studyseal.harness.evidence.receipts import Attempt, whole_attempt
from studyseal.harness.evidence.strict_json import DECODER
from studyseal.harness.report import selection
from studyseal.harness.report.details import detail
from studyseal.harness.report.index import Place
from studyseal.harness.report.lines import lines_at, whole_lines
from studyseal.harness.report.listing import listed, planned_facets
from studyseal.harness.report.selection import Selection

RECORD_BYTES = 4_800_000
# Parsing takes the time, and replies with logprobs are far larger than what is shown of them.
RECEIPT_BYTES = 32 * 2**20
# What reading a file of a run that does not verify may raise.
DAMAGE = (EvidenceError, ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError)
_ID = re.compile(rb'\},"episode_id":"(\w{1,64})","kind":"')


@dataclass(frozen=True)
class Chosen:
    """`receipts` has the hash that each one's record cites."""

    episodes: list[Listed]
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
    spare = 0 if found.unlisted or found.unreadable else selection.MOST - len(found.offsets)
    models = {model.label: model for model in header.models}
    for _, line in whole_lines(folder / EPISODES):
        name = match[1].decode() if (match := _ID.search(line)) else None
        if name is not None and (name in found.offsets or spare > 0):
            spare -= name not in found.offsets
            with suppress(*DAMAGE):
                yield name, planned_facets(json.loads(line), models)


def _records(folder: RunFolder, found: Selection, wanted: Container[str]) -> Iterator[tuple[str, bytes]]:
    return lines_at(folder / RECORDS, {name: offset for name, offset in found.offsets.items() if name in wanted})
