import json
import random
import shutil

import pytest
import zstandard

from studyseal.harness.evidence.canonical import indented
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.shards import Shard, shard_name
from studyseal.harness.verify import run as verification
from studyseal.harness.verify.run import verify_run
from tests.support import (
    ROOT,
    prompt,
    read_lines,
    receipt_lines,
    reseal,
    sealed_bytes,
    stored_receipts,
    write_receipts,
    write_records,
)

KEPT_RUNS = sorted([*ROOT.glob("tests/golden/*/seal.json"), *ROOT.glob("results/published/*/seal.json")])
TABLES = {}


def checked(run):
    checks = verify_run(RunFolder(run)).checks
    outcomes = {check.name: check.outcome for check in checks}
    return outcomes, "\n".join(d for check in checks if check.outcome != "passed" for d in check.details)


def failed(run):
    outcomes, details = checked(run)
    return [name for name, outcome in outcomes.items() if outcome == "failed"], details


@pytest.fixture(autouse=True)
def _each_computation_once(monkeypatch):
    """Most tests here damage a file that a determinism run's tables are not computed from."""
    compute = verification.compute_tables

    def once(run, **options):
        if "FROM boots" in (plan := (run / "plan.json").read_text("utf-8")):
            return compute(run, **options)
        if (
            inputs := (plan, (run / "episodes.jsonl").read_bytes(), (run / "records.jsonl").read_bytes())
        ) not in TABLES:
            TABLES[inputs] = compute(run, **options)
        return TABLES[inputs]

    monkeypatch.setattr(verification, "compute_tables", once)


@pytest.fixture
def small(fake, run_study, out, tmp_path_factory):
    """A copy of one run of three episodes, of which the second needs two attempts."""
    if not (kept := tmp_path_factory.getbasetemp() / "small-run-to-verify").exists():
        run_study(fake(), [prompt("a", "follows_cache"), prompt("b", "flaky"), prompt("c")], {"max_tokens": 4})
        out.rename(kept)
    return shutil.copytree(kept, out)


@pytest.mark.slow
@pytest.mark.no_shortcuts
@pytest.mark.parametrize("seal", KEPT_RUNS, ids=lambda seal: seal.parent.name)
def test_every_golden_and_published_run_verifies_with_released_sql(cli, seal):
    result = cli("verify", seal.parent, "--json")
    audits = ["passed" for _ in seal.parent.glob("attachments/audit-*")]
    assert [check["outcome"] for check in result.json["checks"]] == ["passed"] * 4 + ["not checked", *audits]
    assert (result.code, "custom" in result.out) == (0, False)


def test_verify_says_what_it_cannot_show_and_changes_nothing(cli, golden):
    before = sealed_bytes(golden), sorted(golden.rglob("*"))
    assert "that the server told the truth" in cli("verify", golden).out
    assert (sealed_bytes(golden), sorted(golden.rglob("*"))) == before


@pytest.mark.slow
def test_changing_any_byte_fails_and_names_the_file_and_the_line(small):
    rng = random.Random(1)
    for name, original in sealed_bytes(small).items():
        newlines = [at for at, byte in enumerate(original) if byte == 10]
        lined = name.startswith("records")
        for at in [0, *rng.sample(range(len(original)), 12), *(newlines if lined else [len(original) - 1])]:
            byte = rng.choice([byte for byte in (original[at] ^ 1, 10, 32, 255) if byte != original[at]])
            (small / name).write_bytes(original[:at] + bytes([byte]) + original[at + 1 :])
            [hashes, *_] = verify_run(RunFolder(small)).checks
            place = f"{name} line {original.count(10, 0, at) + 1} " if lined else name
            assert (hashes.outcome, place in "\n".join(hashes.details)) == ("failed", True), (name, at, hashes)
        (small / name).write_bytes(original)
    assert failed(small)[0] == []


def test_changing_any_byte_of_the_unpacked_receipts_names_the_line(small):
    rng, original = random.Random(1), b"".join(Shard(small / shard_name(1)))
    newlines = [at for at, byte in enumerate(original) if byte == 10]
    links = [at + 25 for at in range(len(original)) if original.startswith(b'"previous_sha256"', at)]
    for at in [0, *rng.sample(range(len(original)), 12), *links[::4], links[-1], *newlines[::4], newlines[-1]]:
        byte = rng.choice([byte for byte in (original[at] ^ 1, 10, 32, 255) if byte != original[at]])
        (small / shard_name(1)).write_bytes(zstandard.compress(original[:at] + bytes([byte]) + original[at + 1 :]))
        [hashes, *_] = verify_run(RunFolder(small)).checks
        place = f"{shard_name(1)} line {original.count(10, 0, at) + 1} "
        assert (hashes.outcome, place in "\n".join(hashes.details)) == ("failed", True), (at, hashes)


def test_every_value_in_the_seal_is_checked(small):
    original = json.loads((small / "seal.json").read_bytes())
    edits = [{"predicate": original["predicate"] | {key: "x"}} for key in original["predicate"]]
    for edit in [*edits, {"_type": "x"}, {"predicateType": "x"}, {"note": "x"}]:
        (small / "seal.json").write_bytes(indented(original | edit))
        names, details = failed(small)
        assert (names, "seal.json is not the seal" in details) == (["hashes"], True)


@pytest.mark.parametrize("name", ["plan.json", "episodes.jsonl", "records.jsonl", "receipts/000001.jsonl", "seal.json"])
def test_a_missing_file_is_named(cli, golden, name):
    (golden / name).unlink()
    result = cli("verify", golden)
    assert (result.code, f"{name} is missing" in result.out) == (1, True)


def test_a_flipped_status_fails_even_with_its_hash_and_the_seal_recomputed(golden):
    edited = read_lines(golden / "records.jsonl")
    number = next(n for n, record in enumerate(edited, 1) if record["status"] == "CONTRADICTED")
    edited[number - 1]["status"], edited[number - 1]["verifier"]["result"] = "PROVEN", True
    write_records(golden, edited)
    reseal(golden)
    outcomes, details = checked(golden)
    assert (outcomes["hashes"], outcomes["verdicts"]) == ("passed", "failed")
    assert f"records.jsonl line {number} is not what its receipt gives: it says PROVEN" in details


@pytest.mark.parametrize(
    "edit",
    [{"claim": "The model is deterministic."}, {"truth_boundary": ""}, {"task_id": "other"}, {"extra": "x"}],
    ids=lambda edit: next(iter(edit)),
)
def test_no_field_of_a_record_can_be_reworded(golden, edit):
    first, *rest = read_lines(golden / "records.jsonl")
    write_records(golden, [first | edit, *rest])
    reseal(golden)
    assert failed(golden)[0] == ["verdicts"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda rows: rows[:2] + rows[3:], "which belongs on line 3"),
        (lambda rows: [], "lacks episode"),
        (lambda rows: rows + rows[:1], "repeats the episode of line 1"),
        (lambda rows: rows[::-1], "not in plan order"),
    ],
    ids=["dropped", "emptied", "repeated", "reordered"],
)
def test_records_must_cover_the_plan_even_when_resealed(golden, edit, message):
    write_records(golden, edit(read_lines(golden / "records.jsonl")))
    reseal(golden)
    outcomes, details = checked(golden)
    assert (outcomes["hashes"], outcomes["coverage"], message in details) == ("passed", "failed", True)


def test_a_dropped_attempt_fails_coverage_even_with_the_chain_rebuilt(small):
    stored = receipt_lines(small)
    retried = next(index for index, receipt in enumerate(stored) if receipt.get("attempt") == 2)
    first = max(index for index, receipt in enumerate(stored[:retried]) if receipt["type"] == "start")
    write_receipts(small, stored[:first] + stored[retried:])
    reseal(small)
    outcomes, details = checked(small)
    assert (outcomes["hashes"], outcomes["coverage"], "earlier attempt is missing" in details) == (
        "passed",
        "failed",
        True,
    )


def test_an_episode_cannot_be_run_again_for_a_better_result(small):
    stored = receipt_lines(small)
    write_receipts(small, [*stored, (start := stored_receipts(small, "start")[-1]) | {"attempt": start["attempt"] + 1}])
    reseal(small)
    assert "already had its outcome" in failed(small)[1]


def test_receipts_cut_from_the_end_fail_coverage(small):
    write_receipts(small, receipt_lines(small)[:-2])
    reseal(small)
    assert failed(small)[0] == ["coverage", "verdicts"]


def test_an_edited_table_fails_even_when_resealed(golden):
    path = golden / "tables/determinism.csv"
    rows = path.read_bytes().split(b"\r\n")
    cells = rows[3].split(b",")
    cells[rows[0].split(b",").index(b"diverged")] = b"0"
    rows[3] = b",".join(cells)
    path.write_bytes(b"\r\n".join(rows))
    reseal(golden)
    assert failed(golden)[0] == ["tables"]
    assert "tables/determinism.csv line 4: diverged is '0'" in failed(golden)[1]


def test_a_table_that_is_dropped_or_added_fails_even_when_resealed(golden):
    (golden / "tables/determinism.csv").rename(golden / "tables/headline.csv")
    reseal(golden)
    assert failed(golden)[0] == ["tables"]
    assert "tables/headline.csv has no SQL in the plan.\ntables/determinism.csv is missing." in failed(golden)[1]


def test_tables_are_compared_by_value(golden):
    path = golden / "tables/determinism.csv"
    respelt = path.read_bytes().replace(b",0.0\r\n", b",0.000\n")
    assert respelt != path.read_bytes()
    path.write_bytes(respelt)
    reseal(golden)
    assert failed(golden)[0] == []


def test_the_plans_sql_cannot_be_swapped_after_the_run(golden):
    plan = json.loads((golden / "plan.json").read_bytes())
    plan["tables"][0]["sql"] += "-- edited"
    (golden / "plan.json").write_bytes(indented(plan))
    reseal(golden)
    assert "cites another plan" in failed(golden)[1]


def test_a_verifier_that_this_release_lacks_does_not_pass(cli, golden):
    plan = json.loads((golden / "plan.json").read_bytes())
    (golden / "plan.json").write_bytes(indented(plan | {"verifiers": {"determinism": "99"}}))
    reseal(golden)
    result = cli("verify", golden)
    assert (result.code, "needs version 99 of the determinism verifier" in result.out) == (1, True)


def test_a_file_added_to_the_sealed_folders_fails_but_a_file_managers_does_not(golden):
    (golden / "tables/.DS_Store").write_text("x")
    assert failed(golden)[0] == []
    (golden / "tables/better.csv").write_text("rate\n0\n")
    assert "tables/better.csv is not listed in seal.json" in failed(golden)[1]


def test_a_link_out_of_the_run_is_not_followed(golden, tmp_path):
    shutil.move(golden / "records.jsonl", tmp_path / "elsewhere")
    (golden / "records.jsonl").symlink_to(tmp_path / "elsewhere")
    assert "records.jsonl is not a plain file" in failed(golden)[1]


def test_a_folder_that_is_no_run_is_bad_input(cli, tmp_path):
    result = cli("verify", tmp_path)
    assert (result.code, "is not a run folder" in result.err) == (2, True)
