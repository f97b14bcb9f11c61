"""Checks anyone's records, without their receipts."""

import functools
import json
import re
from collections.abc import Iterator, Sequence
from importlib import resources

import jsonschema

from studyseal.adapters.wire import Json
from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence.canonical import bundle_sha256
from studyseal.harness.evidence.strict_json import DECODER
from studyseal.harness.verifiers.records import RESULTS
from studyseal.harness.verify.report import Check, Held, Verification, held_plan, result, unchecked

Placed = tuple[str, object]
CANNOT_SHOW = (
    "that a status is right: anyone can change one and hash the record again",
    "that no record was dropped",
)
_NEXT = re.compile(r"[^ \t\r\n]")


def schema_text() -> str:
    return (resources.files("studyseal.harness.evidence") / "record.schema.json").read_text("utf-8")


@functools.cache
def _validator() -> jsonschema.Draft202012Validator:
    return jsonschema.Draft202012Validator(json.loads(schema_text()))


def read_values(data: bytes, name: str) -> list[Placed]:
    """JSON values one after another, on one line or several. A list stands for its items."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EvidenceError(f"{name} is not UTF-8.") from error
    values: list[Placed] = []
    end, counted, line = 0, 0, 1
    while start := _NEXT.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
            raise EvidenceError(f"{name} line {line} cannot be read as JSON: {cause}.") from error
        place = f"{name} line {line}"
        values += (
            [(f"{place}, item {n}", item) for n, item in enumerate(value, 1)]
            if isinstance(value, list)
            else [(place, value)]
        )
    return values


def verify_records(values: Sequence[Placed], held: Held) -> Verification:
    checks, records = record_checks(values), [record for _, record in values if isinstance(record, dict)]
    checks += held_plan(
        held,
        {str(_part(record, "provenance").get("dataset_revision")) for record in records},
        "the records cite it, and no plan was seen",
    )
    checks += [
        unchecked(name, "it needs the run's receipts", needed=False) for name in ("coverage", "verdicts", "tables")
    ]
    checks.append(unchecked("signature", "only a run's seal is signed", needed=held.signers is not None))
    return Verification(
        tuple(checks), f"{len(values)} well-formed record(s), not checked against evidence.", CANNOT_SHOW
    )


def record_checks(values: Sequence[Placed]) -> list[Check]:
    if not values:
        return [result("schema", ["There is no record."])]
    records = [(place, record) for place, record in values if isinstance(record, dict)]
    return [
        result(
            "schema", [p for value in values for p in _misshapen(*value)], f"{len(values)} record(s) have the nine keys"
        ),
        result(
            "hashes",
            [f"{place} does not match its own bundle_sha256." for place, r in records if not _hashed(r)],
            "each matches its bundle_sha256",
        ),
        result("ids", list(_repeated(records)), "no submission_id is repeated"),
        result("status", list(_out_of_line(records)), "each is in line with its verifier's result"),
        result(
            "boundary",
            [f"{place} has no truth boundary." for place, r in records if not _bounded(r)],
            "each has a truth boundary",
        ),
    ]


def _misshapen(place: str, value: object) -> list[str]:
    try:
        error = jsonschema.exceptions.best_match(_validator().iter_errors(value))
    except RecursionError:
        return [f"{place} is nested too deeply."]
    return [] if error is None else [f"{place}, at {error.json_path}: {error.message[-160:]}."]


def _hashed(record: Json) -> bool:
    try:
        return _part(record, "integrity").get("bundle_sha256") == bundle_sha256(record)
    except (ValueError, RecursionError):
        return False


def _repeated(records: Sequence[tuple[str, Json]]) -> Iterator[str]:
    seen: dict[str, int] = {}
    for number, (place, record) in enumerate(records):
        if isinstance(name := record.get("submission_id"), str) and seen.setdefault(name, number) != number:
            yield f"{place} repeats the submission_id of {records[seen[name]][0]}."


def _out_of_line(records: Sequence[tuple[str, Json]]) -> Iterator[str]:
    for place, record in records:
        status, found = record.get("status"), _part(record, "verifier").get("result")
        if isinstance(status, str) and found is not RESULTS.get(status):
            yield f"{place} has a status that needs the result {json.dumps(RESULTS.get(status))}."


def _bounded(record: Json) -> bool:
    return isinstance(boundary := record.get("truth_boundary"), str) and bool(boundary.strip())


def _part(record: Json, key: str) -> Json:
    return part if isinstance(part := record.get(key), dict) else {}
