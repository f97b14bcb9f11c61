"""The hashes check: every sealed file against the seal, every record against its own hash, and the receipt chain."""

from collections.abc import Iterator

from studyseal.harness.errors import EvidenceError
from studyseal.harness.evidence import receipts, seal
from studyseal.harness.evidence.canonical import bundle_sha256, canonical
from studyseal.harness.evidence.folder import EPISODES, PLAN, RECEIPTS, RECORDS, SEAL, RunFolder
from studyseal.harness.evidence.plan import FORMAT, first_problem, read_header
from studyseal.harness.evidence.receipts import Line
from studyseal.harness.evidence.strict_json import DECODER


def check_hashes(folder: RunFolder, chained_to: Line | None = None, *, records_derived: bool = False) -> list[str]:
    """What a replay has already shown is not read again: a whole chain, and records that are the derived ones."""
    found = seal.digests(folder)
    try:
        stored = (folder / SEAL).read_bytes()
        statement = DECODER.decode(stored.decode())
        sealed = {str(subject["name"]): subject["digest"]["sha256"] for subject in statement["subject"]}
        sealed_last = statement["predicate"]["last_receipt_sha256"]
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        return [f"{SEAL} cannot be read as a seal: {first_problem(error)}."]
    if outside := [name for name in sealed if name.startswith("/") or ".." in name.split("/")]:
        return [f"{SEAL} names {outside[0][:200]!r}, which is outside the run."]
    problems = [
        f"{name} is missing." for name in dict.fromkeys([PLAN, EPISODES, RECORDS, *sealed]) if name not in found
    ]
    problems += [f"{name} is not listed in {SEAL}." for name in found if name not in sealed]
    changed = [name for name in found if name in sealed and sealed[name] != found[name]]
    problems += [f"{name} does not match its digest in {SEAL}." for name in changed]
    if RECORDS in found and not records_derived:
        problems += _bad_records(folder)
    last, broken = (chained_to, None) if chained_to else _walk_chain(folder)
    if broken:
        problems.append(broken)
    elif last is None:
        problems.append(f"{RECEIPTS}/ holds no receipts.")
    elif last.shard in changed and last.sha256 != sealed_last:
        problems.append(f"{last.place} is not the last receipt that {SEAL} names: it was changed, or lines were cut.")
    elif not problems and stored != seal.seal_bytes(found, last, _format(folder)):
        problems.append(f"{SEAL} is not the seal that these files give.")
    return problems


def _format(folder: RunFolder) -> int:
    """A plan that cannot be read fails for that, whatever its seal says."""
    try:
        return read_header(folder).format
    except EvidenceError:
        return FORMAT


def _bad_records(folder: RunFolder) -> Iterator[str]:
    with (folder / RECORDS).open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                record = DECODER.decode(line.decode())
                if record["integrity"] != {"bundle_sha256": bundle_sha256(record)}:
                    yield f"{RECORDS} line {number} does not match its own bundle_sha256."
                elif line != canonical(record) + b"\n":
                    yield f"{RECORDS} line {number} is not in canonical form."
            except (ValueError, LookupError, TypeError, RecursionError) as error:
                yield f"{RECORDS} line {number} is not a record: {first_problem(error)}."


def _walk_chain(folder: RunFolder) -> tuple[Line | None, str | None]:
    """Return the last line, and the first problem.

    A changed line breaks the link after it. If the change is in its own link, it breaks the one before it too.
    So where two links in a row are broken, the line between them is the one that changed.
    """
    last: Line | None = None
    before_break: Line | None = None
    for line in receipts.lines(folder):
        try:
            cited = line.receipt().previous_sha256
            line.refuse_repeated_keys()
        except EvidenceError as error:
            return last, _changed(before_break) if before_break else str(error)
        linked = last is None or cited == last.sha256
        if before_break and last:
            return last, _changed(before_break if linked else last)
        before_break, last = None if linked else last, line
    if before_break and last:
        return last, f"{before_break.place} or {last.place} was changed, or a line between them was removed."
    return last, None


def _changed(line: Line) -> str:
    return f"{line.place} was changed, or the line after it was removed: the next line cites another hash."
