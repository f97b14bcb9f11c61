import hashlib
import itertools
import json
import os

import pytest

from studyseal.harness.evidence import folder, shards
from studyseal.harness.evidence.canonical import bundle_sha256
from tests.support import prompt, read_lines, records

NESTED_KEYS = {
    "execution": {"actual_inference", "provider", "receipt_sha256", "source_revision", "model"},
    "verifier": {"kind", "version", "result", "expression", "findings"},
    "provenance": {"source_url", "source_type", "dataset_revision"},
    "integrity": {"bundle_sha256"},
}
TEXT_KEYS = {"submission_id", "task_id", "claim", "status", "truth_boundary"}


def test_a_record_has_the_protocols_nine_keys_and_no_float(golden):
    for line in (golden / "records.jsonl").read_bytes().splitlines():
        record = json.loads(line, parse_float=pytest.fail, parse_constant=pytest.fail)
        assert record.keys() == TEXT_KEYS | NESTED_KEYS.keys()
        assert {key: record[key].keys() for key in NESTED_KEYS} == NESTED_KEYS
        assert record["verifier"]["result"] is {"PROVEN": True, "CONTRADICTED": False}.get(record["status"])


def test_the_bundle_hash_is_of_sorted_compact_raw_utf8_without_integrity():
    record = {"b": {"z": None, "a": "é\n"}, "integrity": {"bundle_sha256": "x"}, "a": [1, True]}
    assert bundle_sha256(record) == hashlib.sha256('{"a":[1,true],"b":{"a":"é\\n","z":null}}'.encode()).hexdigest()


def test_a_record_cites_its_receipts_line_and_the_plan_by_plain_sha256(golden):
    lines = {
        hashlib.sha256(line).hexdigest(): line for line in (golden / "receipts/000001.jsonl").read_bytes().splitlines()
    }
    planned = read_lines(golden / "episodes.jsonl")
    for record, episode in zip(read_lines(golden / "records.jsonl"), planned, strict=True):
        receipt = json.loads(lines[record["execution"]["receipt_sha256"]])
        assert receipt["episode"] == episode
        assert json.loads(lines[receipt["boots"][0]])["type"] == "boot"
        assert (
            record["provenance"]["dataset_revision"] == hashlib.sha256((golden / "plan.json").read_bytes()).hexdigest()
        )


def test_receipts_go_into_shards_of_bounded_size(fake, run_study, cli, out, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 20_000)
    run_study(fake(), [prompt(f"p{number}") for number in range(8)])
    assert len(list(out.glob("receipts/*"))) > 2
    assert (len(records(out)), cli("verify", out).code) == (8, 0)


@pytest.mark.parametrize("name", ["plan.json", "seal.json", "tables/determinism.csv"])
def test_a_file_too_large_to_read_whole_is_refused_by_name(cli, golden, out, name):
    os.truncate(out / name, 6 * 2**30)
    assert f"{name} has over 1 GiB" in cli("verify", out).out
    assert f"{name} has over 1 GiB" in cli("tables", out).err


def test_a_line_past_the_limit_is_found_wherever_it_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "LONGEST_LINE", 16)
    for before, length in itertools.product(range(20), (16, 17)):
        (path := tmp_path / "records.jsonl").write_bytes(b"\n" * before + b"x" * (length - 1) + b"\n" * 30)
        found = [problem.partition(" is over")[0] for problem in folder.overlong_lines(path)]
        assert found == [f"records.jsonl line {before + 1}"] * (length > 16)
