import copy
import io
import json
import sys

import pytest
import rfc8785
from hypothesis import given
from hypothesis import strategies as st

from studyseal.harness.evidence.canonical import bundle_sha256, canonical, with_integrity
from studyseal.harness.verify import replay
from studyseal.harness.verify.checks import VerifyOptions
from studyseal.harness.verify.paths import verify_file
from tests.support import ROOT, read_lines

PUBLIC = ROOT.parent / "shared/protocol-records.jsonl"
needs_public = pytest.mark.skipif(not PUBLIC.exists(), reason="the protocol's public records are not here")
OURS = read_lines(ROOT / "results/published/reference/records.jsonl")
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**53) + 1, 2**53 - 1) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(st.characters(max_codepoint=127)), inner),
    max_leaves=20,
)


def failed(*records):
    verification = verify_file(io.BytesIO("\n".join(map(json.dumps, records)).encode()), "file", VerifyOptions())
    return [check.name for check in verification.checks if check.outcome == "failed"]


def rehashed(record, **changes):
    return record | changes | {"integrity": {"bundle_sha256": bundle_sha256(record | changes)}}


def with_one_field_changed(record):
    paths = [(key, inner) for key, part in record.items() for inner in (part if isinstance(part, dict) else [None])]
    for key, inner in paths:
        for change in ("edit", "drop"):
            changed = copy.deepcopy(record)
            holder, name = (changed[key], inner) if inner else (changed, key)
            value = holder.pop(name)
            if change == "edit":
                holder[name] = (not value) if isinstance(value, bool) else value[:-1] + "01"[value[-1] == "0"]
            yield changed


@given(VALUES)
def test_our_canonical_form_is_rfc_8785s(value):
    assert canonical(value) == rfc8785.dumps(value)
    line = with_integrity({"claim": value, "verifier": value})
    assert line == rfc8785.dumps(json.loads(line))


@pytest.mark.parametrize("path", sorted(ROOT.glob("tests/golden/*/records.jsonl")), ids=lambda path: path.parent.name)
def test_our_own_records_fit_the_schema_and_are_rfc_8785(cli, path):
    assert cli("verify", path).code == 0
    assert all(rfc8785.dumps(json.loads(line)) == line for line in path.read_bytes().splitlines())


@needs_public
def test_the_public_records_pass_and_fail_with_any_one_field_changed(cli):
    result = cli("verify", PUBLIC)
    assert (result.code, "5 well-formed record(s), not checked against evidence" in result.out) == (0, True)
    changed = [each for record in read_lines(PUBLIC) for each in with_one_field_changed(record)]
    assert (len(changed), [each for each in changed if not failed(each)]) == (182, [])


def test_each_check_can_fail_alone_even_with_the_hash_made_again():
    record = next(record for record in OURS if record["status"] == "PROVEN")
    assert failed(record) == []
    assert failed(record | {"claim": "Another."}) == ["hashes"]
    assert failed(record, record) == ["ids"]
    assert (
        failed(rehashed(record, status="CONTRADICTED")) == failed(rehashed(record, status="ROUTE_ERROR")) == ["status"]
    )
    assert failed(rehashed(record, truth_boundary=" ")) == ["schema", "boundary"]
    assert failed(rehashed(record, score=1)) == failed([]) == failed(7) == failed() == ["schema"]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps(OURS[0], indent=2),
        json.dumps(OURS[:3], indent=2),
        "\ufeff" + "\r\n\r\n".join(map(json.dumps, OURS[:3])),
    ],
    ids=["one record", "a list", "as Windows saves it"],
)
def test_records_pass_however_they_are_laid_out_and_receipts_are_not_checked(cli, monkeypatch, text):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    found = cli("verify", "-", "--json").json
    unchecked = [check["name"] for check in found["checks"] if check["outcome"] == "not checked"]
    assert (found["passed"], unchecked) == (True, ["coverage", "verdicts", "tables", "signature"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "There is no record"),
        (
            json.dumps(OURS[0]) + '\n{"status": "PROVEN", "status": 1}',
            "line 2 cannot be read as JSON: `status` is given twice",
        ),
        ("[" * 100_000, "nested too deeply"),
        (json.dumps(OURS[0] | {"claim": "\ud83d"}), "does not match"),
        (json.dumps(OURS[0])[:-9], "line 1 cannot be read"),
    ],
    ids=["empty", "repeated key", "deep", "half a character", "cut"],
)
def test_a_bad_file_fails_with_its_cause(cli, tmp_path, text, message):
    (tmp_path / "a.jsonl").write_text(text)
    result = cli("verify", "a.jsonl")
    assert (result.code, message in result.out) == (1, True), result.out


def test_records_alone_cannot_meet_a_demand_for_a_signature(cli, reference, tmp_path):
    assert cli("verify", reference / "records.jsonl", "--signers", tmp_path / "keys").code == 1


def test_the_schema_is_printed(cli):
    assert len(cli("schema").json["required"]) == 9


@pytest.mark.slow
def test_selftest_passes_and_notices_a_verifier_that_checks_nothing(cli, monkeypatch):
    assert [finding["passed"] for finding in cli("selftest", "--json").json] == [True] * 10
    monkeypatch.setattr(replay, "check_verdicts", lambda *_: [])
    result = cli("selftest")
    assert (result.code, "FAILED  rejects a flipped status" in result.out) == (1, True)
