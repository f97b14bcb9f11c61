"""JOINED:
Checks anyone's records, without their receipts.

One episode as a file that verifies alone. Each part is kept as text, since its bytes are what is hashed.

Verifies whatever a path holds: a run, an attachment, an exported episode or a file of records.
"""

import functools
import json
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import BinaryIO, Literal

import jsonschema
from pydantic import ValidationError

from studyseal.adapters.wire import Json, Stored
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.canonical import DECODER, bundle_sha256, indented
from studyseal.harness.evidence.folder import PLAN, RunFolder, bounded_lines
from studyseal.harness.evidence.plan import Episodes, Plan, episode_id, first_problem, parse_header
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.plugins.registry import verifiers_for
from studyseal.harness.verifiers.records import RESULTS, Evidence, evidence_of, record_line
from studyseal.harness.verify.attachment import is_attachment, verify_attachment
from studyseal.harness.verify.checks import (
    NOT_THE_SERVER,
    Check,
    Verification,
    VerifyOptions,
    bounded,
    held_plan,
    result,
    unchecked,
)
from studyseal.harness.verify.replay import difference
from studyseal.harness.verify.run import verify_run

Placed = tuple[str, object]
RECORDS_CANNOT_SHOW = (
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


def verify_records(values: Sequence[Placed], held: VerifyOptions) -> Verification:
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
        tuple(checks), f"{len(values)} well-formed record(s), not checked against evidence.", RECORDS_CANNOT_SHOW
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


EPISODE_CANNOT_SHOW = (
    NOT_THE_SERVER,
    "that this episode is in the plan, was its last attempt, or is typical of its run",
    "that its receipts were not rewritten, unless its bundle_sha256 is in a run that you have verified",
)


class EpisodeFile(Stored):
    studyseal_episode: Literal[1] = 1
    plan: str
    record: str
    receipts: tuple[str, ...]


def export_episode(folder: RunFolder, receipt_sha256: str) -> bytes:
    record, evidence = next(pair for pair in evidence_of(folder) if pair[1].sha256 == receipt_sha256)
    lines = tuple(line.stored.decode() for line in evidence.lines)
    return indented(
        EpisodeFile(plan=(folder / PLAN).read_bytes().decode(), record=record.decode(), receipts=lines).model_dump()
    )


def verify_episode(value: object, held: VerifyOptions) -> Verification:
    try:
        file = EpisodeFile.model_validate(value)
        plan = Plan(parse_header(file.plan.encode()), Episodes())
        values = read_values(file.record.encode(), "the record,")
    except (ValidationError, UnicodeError) as error:
        raise EvidenceError(f"This is not an exported episode: {first_problem(error)}") from error
    checks = record_checks(values)
    if all(check.outcome == "passed" for check in checks) and isinstance(record := values[0][1], dict):
        checks += _against_receipts(file, plan, record["execution"]["receipt_sha256"], held)
    checks += [unchecked(name, "it needs the whole run", needed=False) for name in ("coverage", "tables")]
    checks.append(unchecked("signature", "only a run's seal is signed", needed=held.signers is not None))
    checks += held_plan(held, {plan.sha256})
    return Verification(tuple(checks), "Verified, as one episode.", EPISODE_CANNOT_SHOW, plan_sha256=plan.sha256)


def _against_receipts(file: EpisodeFile, plan: Plan, cited: str, held: VerifyOptions) -> list[Check]:
    try:
        lines = [Line("receipts,", number, text.encode()) for number, text in enumerate(file.receipts, 1)]
        for line in lines:
            line.refuse_repeated_keys()
        evidence = Evidence.gather(cited, {line.sha256: line for line in lines})
    except (EvidenceError, UnicodeError) as error:
        return [result("receipts", [str(error)])]
    episode = evidence.attempt.episode
    problems = [f"{line.place} cites another plan." for line in lines if line.receipt().plan_sha256 != plan.sha256]
    problems += ["It holds a receipt that the record does not rest on."] * (len(lines) != len(evidence.lines))
    if episode.episode_id != episode_id(episode.model_dump()) or episode.model not in {
        m.label for m in plan.header.models
    }:
        problems.append("The episode's id or model does not fit its inputs and the plan.")
    if problems:
        return [result("receipts", problems)]
    return [
        result("receipts", [], f"{len(lines)}, each by its hash, and all of this plan"),
        _verdict(file, plan, evidence, held),
    ]


def _verdict(file: EpisodeFile, plan: Plan, evidence: Evidence, held: VerifyOptions) -> Check:
    wanted = evidence.attempt.episode.design.get("verifier")
    try:
        pinned = {name: digest for name, digest in plan.header.own_verifiers.items() if name == wanted}
        verifiers = verifiers_for(plan.header, held.own, own_digests=pinned)
    except EvidenceError as error:
        return unchecked("verdicts", str(error))
    try:
        with bounded(plan) as start_clock:
            start_clock(evidence.lines[-1], evidence.cited_bytes)
            verdict = verifiers.of_evidence(evidence)
        derived = record_line(plan, evidence.attempt, evidence.sha256, evidence.boots[0], verdict)
    except (EvidenceError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        return result("verdicts", [f"The receipt does not hold what its verifier needs: {error}"])
    stored = file.record.encode()
    problems = [] if derived == stored else [f"The record is not what its receipt gives{difference(stored, derived)}."]
    return result("verdicts", problems, "the record was derived again from its receipt")


def verify_path(path: Path, held: VerifyOptions) -> Verification:
    """`-` is standard input."""
    if str(path) == "-":
        return verify_file(sys.stdin.buffer, "stdin", held)
    if not path.exists():
        raise InputError(f"There is nothing at {path}. Name a run folder, an exported episode or a file of records.")
    if is_attachment(path):
        return verify_attachment(path, held)
    if path.is_dir():
        return verify_run(RunFolder.existing(path), held)
    with path.open("rb") as file:
        return verify_file(file, path.name, held)


def verify_file(file: BinaryIO, name: str, held: VerifyOptions) -> Verification:
    try:
        values = read_values(b"".join(bounded_lines(file, name)), name)
        return verify_episode(values[0][1], held) if is_episode(values) else verify_records(values, held)
    except EvidenceError as error:
        return Verification((result("schema", [str(error)]),), "", ())


def is_episode(values: list[Placed]) -> bool:
    return len(values) == 1 and isinstance(values[0][1], dict) and "studyseal_episode" in values[0][1]
