"""Verifies whatever a path holds: a run, an attachment, a file of records, or an exported episode.

The last two are single files, and their checks are here. Records alone can only be checked for their form. An exported
episode also has its plan and receipts, so its record is derived again.
"""

import functools
import json
import re
import sys
from collections.abc import Iterator, Sequence
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Literal

from pydantic import ValidationError

from studyseal.adapters.wire import Json, Stored
from studyseal.harness.errors import EvidenceError, InputError
from studyseal.harness.evidence.canonical import DECODER, bundle_sha256, indented
from studyseal.harness.evidence.folder import PLAN, RunFolder, bounded_lines
from studyseal.harness.evidence.plan import Episodes, Plan, episode_id, first_problem, parse_header
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.verifiers.records import RESULTS, Evidence, evidence_of
from studyseal.harness.verify.attachment import is_attachment, verify_attachment
from studyseal.harness.verify.checks import Check, Verification, VerifyOptions, checked, unchecked
from studyseal.harness.verify.replay import UNJUDGEABLE, derived_record, difference, verifiers_of
from studyseal.harness.verify.run import NOT_THE_SERVER, note_missing_adapters, verify_run
from studyseal.harness.verify.time_limit import in_a_main_thread, time_limit

if TYPE_CHECKING:
    import jsonschema

# A JSON value, after the words that say where in its file it is.
Placed = tuple[str, object]
RECORDS_CANNOT_SHOW = (
    "that a status is right: anyone can change one and hash the record again",
    "that no record was dropped",
)
EPISODE_CANNOT_SHOW = (
    NOT_THE_SERVER,
    "that this episode is in the plan, was its last attempt, or is typical of its run",
    "that its receipts were not rewritten, unless its bundle_sha256 is in a run that you have verified",
)
_NOT_SPACE = re.compile(r"[^ \t\r\n]")


class EpisodeFile(Stored):
    """An exported episode, which verifies by itself. Each part is kept as text, since its bytes are what is hashed."""

    studyseal_episode: Literal[1] = 1
    plan: str
    record: str
    receipts: tuple[str, ...]


def verify_path(path: Path, options: VerifyOptions) -> Verification:
    """Makes the checks that fit what is at `path`. `-` is standard input."""
    if str(path) == "-":
        return verify_file(sys.stdin.buffer, "stdin", options)
    if not path.exists():
        raise InputError(f"There is nothing at {path}. Name a run folder, an exported episode or a file of records.")
    if is_attachment(path):
        return verify_attachment(path, options)
    if path.is_dir():
        return verify_run(RunFolder.existing(path), options)
    with path.open("rb") as file:
        return verify_file(file, path.name, options)


def verify_file(file: BinaryIO, name: str, options: VerifyOptions) -> Verification:
    """Checks an exported episode or a file of records. `name` is what messages call the file."""
    try:
        values = read_json_values(b"".join(bounded_lines(file, name)), name)
        return verify_episode(values[0][1], options) if is_episode(values) else verify_records(values, options)
    except EvidenceError as error:
        return Verification((checked("schema", [str(error)]),), "", ())


def is_episode(values: list[Placed]) -> bool:
    return len(values) == 1 and isinstance(values[0][1], dict) and "studyseal_episode" in values[0][1]


def read_json_values(data: bytes, name: str) -> list[Placed]:
    """The JSON values that follow each other in a file, on one line or several. A list stands for its items."""
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise EvidenceError(f"{name} is not UTF-8.") from error
    values: list[Placed] = []
    end, counted, line = 0, 0, 1
    while start := _NOT_SPACE.search(text, end):
        line, counted = line + text.count("\n", counted, start.start()), start.start()
        try:
            value, end = DECODER.raw_decode(text, start.start())
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
            raise EvidenceError(f"{name} line {line} cannot be read as JSON: {cause}.") from error
        place = f"{name} line {line}"
        if isinstance(value, list):
            values += [(f"{place}, item {number}", item) for number, item in enumerate(value, 1)]
        else:
            values.append((place, value))
    return values


def verify_records(values: Sequence[Placed], options: VerifyOptions) -> Verification:
    """Checks anyone's records, without their receipts."""
    records = [record for _, record in values if isinstance(record, dict)]
    cited_plans = {str(_part(record, "provenance").get("dataset_revision")) for record in records}
    checks = (
        *_check_form(values),
        *options.check_plan_hash(cited_plans, "the records cite it, and no plan was seen"),
        *(unchecked(name, "it needs the run's receipts", needed=False) for name in ("coverage", "verdicts", "tables")),
        _no_signature(options),
    )
    summary = f"{len(values)} well-formed record(s), not checked against evidence."
    return Verification(checks, summary, RECORDS_CANNOT_SHOW)


def _no_signature(options: VerifyOptions) -> Check:
    return unchecked("signature", "only a run's seal is signed", needed=options.signers is not None)


def _check_form(values: Sequence[Placed]) -> list[Check]:
    """The checks that records allow by themselves."""
    if not values:
        return [checked("schema", ["There is no record."])]
    records = [(place, record) for place, record in values if isinstance(record, dict)]
    misshapen = [problem for value in values for problem in _schema_problems(*value)]
    changed = [f"{place} does not match its own bundle_sha256." for place, r in records if not _matches_own_hash(r)]
    unbounded = [f"{place} has no truth boundary." for place, r in records if not _has_truth_boundary(r)]
    return [
        checked("schema", misshapen, f"{len(values)} record(s) have the nine keys"),
        checked("hashes", changed, "each matches its bundle_sha256"),
        checked("ids", list(_repeated_ids(records)), "no submission_id is repeated"),
        checked("status", list(_misfit_statuses(records)), "each is in line with its verifier's result"),
        checked("boundary", unbounded, "each has a truth boundary"),
    ]


def schema_text() -> str:
    """The JSON Schema of a record."""
    return (resources.files("studyseal.harness.evidence") / "record.schema.json").read_text("utf-8")


@functools.cache
def _validator() -> "jsonschema.Draft202012Validator":
    import jsonschema

    return jsonschema.Draft202012Validator(json.loads(schema_text()))


def _schema_problems(place: str, value: object) -> list[str]:
    from jsonschema.exceptions import best_match

    try:
        error = best_match(_validator().iter_errors(value))
    except RecursionError:
        return [f"{place} is nested too deeply."]
    return [] if error is None else [f"{place}, at {error.json_path}: {error.message[-160:]}."]


def _matches_own_hash(record: Json) -> bool:
    try:
        return _part(record, "integrity").get("bundle_sha256") == bundle_sha256(record)
    except (ValueError, RecursionError):
        return False


def _repeated_ids(records: Sequence[tuple[str, Json]]) -> Iterator[str]:
    seen: dict[str, int] = {}
    for number, (place, record) in enumerate(records):
        if isinstance(name := record.get("submission_id"), str) and seen.setdefault(name, number) != number:
            yield f"{place} repeats the submission_id of {records[seen[name]][0]}."


def _misfit_statuses(records: Sequence[tuple[str, Json]]) -> Iterator[str]:
    for place, record in records:
        status, found = record.get("status"), _part(record, "verifier").get("result")
        if isinstance(status, str) and found is not RESULTS.get(status):
            yield f"{place} has a status that needs the result {json.dumps(RESULTS.get(status))}."


def _has_truth_boundary(record: Json) -> bool:
    return isinstance(boundary := record.get("truth_boundary"), str) and bool(boundary.strip())


def _part(record: Json, key: str) -> Json:
    return part if isinstance(part := record.get(key), dict) else {}


def export_episode(folder: RunFolder, receipt_sha256: str) -> bytes:
    """The EpisodeFile for the record that cites this receipt."""
    record, evidence = next(pair for pair in evidence_of(folder) if pair[1].sha256 == receipt_sha256)
    lines = tuple(line.stored.decode() for line in evidence.lines)
    exported = EpisodeFile(plan=(folder / PLAN).read_bytes().decode(), record=record.decode(), receipts=lines)
    return indented(exported.model_dump())


@in_a_main_thread
def verify_episode(value: object, options: VerifyOptions) -> Verification:
    """Checks an exported episode: its record's form, its receipts' hashes, and its verdict."""
    try:
        file = EpisodeFile.model_validate(value)
        plan = Plan(parse_header(file.plan.encode()), Episodes())
        values = read_json_values(file.record.encode(), "the record,")
    except (ValidationError, UnicodeError) as error:
        raise EvidenceError(f"This is not an exported episode: {first_problem(error)}") from error
    checks = _check_form(values)
    if all(check.outcome == "passed" for check in checks) and isinstance(record := values[0][1], dict):
        checks += _check_receipts(file, plan, record["execution"]["receipt_sha256"], options)
    checks += [unchecked(name, "it needs the whole run", needed=False) for name in ("coverage", "tables")]
    checks += [_no_signature(options), *options.check_plan_hash({plan.sha256}), *note_missing_adapters(plan.header)]
    return Verification(tuple(checks), "Verified, as one episode.", EPISODE_CANNOT_SHOW, plan_sha256=plan.sha256)


def _check_receipts(file: EpisodeFile, plan: Plan, cited: str, options: VerifyOptions) -> list[Check]:
    try:
        lines = [Line("receipts,", number, text.encode()) for number, text in enumerate(file.receipts, 1)]
        for line in lines:
            line.refuse_repeated_keys()
        evidence = Evidence.gather(cited, {line.sha256: line for line in lines})
    except (EvidenceError, UnicodeError) as error:
        return [checked("receipts", [str(error)])]
    episode = evidence.attempt.episode
    problems = [f"{line.place} cites another plan." for line in lines if line.receipt().plan_sha256 != plan.sha256]
    if len(lines) != len(evidence.lines):
        problems.append("It holds a receipt that the record does not rest on.")
    labels = {model.label for model in plan.header.models}
    if episode.episode_id != episode_id(episode.model_dump()) or episode.model not in labels:
        problems.append("The episode's id or model does not fit its inputs and the plan.")
    if problems:
        return [checked("receipts", problems)]
    sound = checked("receipts", [], f"{len(lines)}, each by its hash, and all of this plan")
    return [sound, _check_verdict(file, plan, evidence, options)]


def _check_verdict(file: EpisodeFile, plan: Plan, evidence: Evidence, options: VerifyOptions) -> Check:
    """It needs only this episode's plug-in and own verifier, and not those of the plan's other episodes."""
    episode, header = evidence.attempt.episode, plan.header
    own = {name: digest for name, digest in header.own_verifiers.items() if name == episode.design.get("verifier")}
    try:
        verifiers = verifiers_of({episode.kind}, header, own, options)
    except EvidenceError as error:
        return unchecked("verdicts", str(error))
    try:
        with time_limit(has_own_verifier=bool(own)) as start_clock:
            start_clock(evidence.lines[-1], evidence.cited_bytes)
            derived = derived_record(plan, evidence, verifiers.of_evidence(evidence))
    except UNJUDGEABLE as error:
        return checked("verdicts", [f"The receipt does not hold what its verifier needs: {error}"])
    stored = file.record.encode()
    problems = [] if derived == stored else [f"The record is not what its receipt gives{difference(stored, derived)}."]
    return checked("verdicts", problems, "the record was derived again from its receipt")
