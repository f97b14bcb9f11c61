import json
import shutil

import pytest

import studyseal
from studyseal.harness.evidence import receipts
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.evidence.origins import NamedRun
from studyseal.harness.evidence.plan import read_header
from studyseal.harness.runner import reuse
from studyseal.harness.verifiers.identity import differences_across_runs
from tests.fake_provider import FakeProvider
from tests.support import (
    ROOT,
    prompt,
    receipt_lines,
    records,
    reseal,
    table,
    write_blocks,
    write_challenges,
    write_receipts,
    write_study,
)


def rows(*names, expected="yes"):
    return [{"prompt": f"Say {name}", "expected": expected} for name in names]


def asked(server):
    """What episodes have asked since this was last called."""
    found = sorted(request["messages"][-1]["content"].split()[1] for request in server.episode_requests())
    server.requests.clear()
    return found


def left(result):
    return [
        [(each["reason"], *each["differs_in"], each["status"], each["episodes"]) for each in run["left"]]
        for run in result.json["reuse"]["runs"]
    ]


@pytest.fixture
def server(fake):
    return fake(answer="yes")


@pytest.fixture
def grow(cli, tmp_path, server):
    def run(out, given, *reused, more=(), model=server, block=None, **top):
        study = write_challenges(tmp_path, model, given, block, **top)
        return cli("run", study, "--out", out, "--json", *more, *(f"--reuse={each}" for each in reused))

    return run


def test_only_new_episodes_are_sent_and_the_run_stands_alone(grow, server, cli, tmp_path):
    seal = grow("old", [*rows("b", "c", "gone"), *rows("mended", expected="no")]).json["verify"]["seal_sha256"]
    asked(server)
    result = grow("new", rows("added", "mended", "c", "b"), "old", name="renamed", block={"label": "mine"})
    assert (result.code, asked(server), left(result)) == (0, ["added"], [[("not_planned", "PROVEN", 1)]])
    assert result.json["reuse"]["runs"][0]["mended"] == 1
    compared = cli("compare", "old", "new", "--fail-on", "changed", "--json")
    assert (compared.code, compared.json["paired"], compared.json["scored"]) == (1, 2, 0)
    shutil.rmtree(tmp_path / "old")
    said = cli("verify", "new")
    assert (said.code, "3 of 4 episodes were taken" in said.out, "not named are unknown" in said.out) == (0, True, True)
    found = records(tmp_path / "new")
    assert {record["status"] for record in found.values()} == {"PROVEN"}
    assert [seal in found[task]["truth_boundary"] for task in "1234"] == [False, True, True, True]
    assert cli("publish", "new", "--episode", "2", "--to", "one.json").code == 0
    assert cli("verify", "one.json").code == 0


def test_a_pilot_and_fewer_samples_are_reused_and_so_is_a_run_that_reused(grow, server):
    grow("pilot", rows(*"bcd"), more=["--limit", "1"])
    grow("full", rows(*"bcd"), "pilot")
    assert asked(server) == [*"bcd"]
    result = grow("more", rows(*"bcd"), "pilot", "full", block={"samples": 2})
    assert (asked(server), left(result)) == ([*"bcd"], [[], [("already_taken", "PROVEN", 1)]])
    result = grow("same", rows(*"bcd"), "more", block={"samples": 2})
    assert (result.code, asked(server), len(result.json["reuse"]["earlier"])) == (0, [], 2)


def test_one_stored_episode_never_fills_two_places(grow, server):
    grow("old", rows("b"))
    grow("copy", rows("b"), "old")
    asked(server)
    assert grow("new", rows("b", "b"), "old", "copy").code == 0
    assert asked(server) == ["b"]


def test_other_requests_settings_engines_and_withheld_values_are_left_behind(grow, server, tmp_path):
    def why(out, **top):
        result = grow(out, rows("b"), "old", **{"extra_body": {"mine": "first-value"}} | top)
        assert (result.code, asked(server)) == (0, ["b"])
        return left(result)[0][0][:-2]

    grow("old", rows("b"), extra_body={"mine": "first-value"})
    asked(server)
    assert why("warmer", sampling={"temperature": 1}) == ("not_planned", "temperature")
    assert why("value", extra_body={"mine": "other-value"}) == ("withheld_values", "extra_body.mine")
    assert why("label", model=server.entry | {"label": "other"}) == ("other_model",)
    assert why("revision", model=server.entry | {"revision": "v2"}) == ("other_settings", "revision")
    server.version = "0.33.0"
    assert why("upgraded") == ("other_engine", "reported.version")


@pytest.mark.slow
def test_a_launched_engine_may_have_a_longer_context_but_not_other_weights(grow, launched, tmp_path):
    grow("old", rows("b"), model=launched)
    assert left(grow("longer", rows("b", "c " * 4000), "old", model=launched)) == [[]]
    (tmp_path / "weights/model.safetensors").write_bytes(b"tuned weights")
    assert left(grow("tuned", rows("b"), "old", model=launched))[0][0][:2] == ("other_engine", "asked.weights")


def test_errors_are_taken_as_they_are_and_a_retry_is_taken_with_all_its_attempts(grow, server, tmp_path):
    server.on_request = lambda body: server.faults.update(["no_choices"] * ("bad" in str(body)))
    grow("old", rows("bad"))
    server.faults.clear()
    server.on_request = lambda body: None
    asked(server)
    assert (grow("new", rows("bad", "b"), "old").code, asked(server)) == (1, ["b"])
    assert (grow("new", rows("bad", "b"), "old", more=["--retry-errors"]).code, asked(server)) == (0, ["bad"])
    assert (grow("last", rows("bad", "b"), "new-retry-1").code, asked(server)) == (0, [])
    assert records(tmp_path / "last")["1"]["verifier"]["findings"]["attempt"] == 2


def test_a_batch_in_lockstep_is_taken_whole_or_not_at_all(cli, fake, tmp_path):
    server = fake()
    cli("run", write_study(tmp_path, server, list(map(prompt, "bcde")), {"lockstep": 2}), "--out", "old")
    asked(server)
    study = write_study(
        tmp_path, server, [prompt(name) | {"id": f"renamed-{name}"} for name in "bcdf"], {"lockstep": 2}
    )
    assert cli("run", study, "--out", "new", "--reuse", "old").code == 0
    assert set(asked(server)) == {"d", "f"}
    assert {record["status"] for record in records(tmp_path / "new").values()} == {"PROVEN"}


def test_a_run_that_stops_while_copying_or_later_is_resumed(grow, server, monkeypatch, tmp_path):
    def stop(*_):
        raise OSError("no space")

    grow("old", rows("b", "c"))
    asked(server)
    with monkeypatch.context() as patch:
        patch.setattr(reuse, "carry_errors", stop)
        assert grow("new", rows("b", "c", "d"), "old").code != 0
    with monkeypatch.context() as patch:
        patch.setattr("studyseal.harness.runner.run.Scheduler._run_model", stop)
        assert grow("new", rows("b", "c", "d"), "old").code != 0
    shutil.rmtree(tmp_path / "old")
    assert (grow("new", rows("b", "c", "d"), "old").code, asked(server)) == (0, ["d"])
    assert [each["type"] for each in receipt_lines(tmp_path / "new")].count("reuse") == 1


def test_a_provider_is_not_paid_again_unless_it_serves_another_model(grow, tmp_path):
    provider = FakeProvider("explicit")
    model = {"adapter": "openai", "model": "fake", "provider": "openai", "base_url": provider.url}
    model["price"], old = {"input": 1000, "output": 0}, rows(*(f"n{n} " * 150 for n in range(8)))
    grow("old", old, model=model)
    cost = sum(float(row["cost"]) for row in table(tmp_path / "old", "spend"))
    result = grow("new", [*old, *rows("b")], "old", model=model, more=["--max-cost", cost / 2])
    assert (result.code, len(provider.episode_requests())) == (0, 9)
    provider.edit = lambda reply, seen: reply.update(model="a-newer-snapshot")
    assert left(grow("newer", old[:1], "old", model=model))[0][0][:2] == ("other_engine", "reported.model")
    provider.close()


def test_runs_that_cannot_be_reused_are_refused_before_anything_is_sent(grow, server, tmp_path):
    grow("old", rows("b"))
    server.requests.clear()
    assert "began without reusing" in grow("old", rows("b"), "old").err
    assert "format 1" in grow("new", rows("b"), ROOT / "tests/golden/challenge-1").err
    assert "not a run folder" in grow("new", rows("b"), "nowhere").err
    (tmp_path / "old/tables/challenge.csv").write_text("edited")
    assert "does not verify" in grow("new", rows("b"), "old").err
    (tmp_path / "old/seal.json").unlink()
    assert "is not sealed" in grow("new", rows("b"), "old").err
    assert (server.requests, (tmp_path / "new").exists()) == ([], False)


def test_verify_holds_a_run_to_what_it_says_of_its_copies(grow, tmp_path):
    def problem(edit):
        run = shutil.copytree(tmp_path / "new", tmp_path / "forged", dirs_exist_ok=True)
        own, named, boot, *_ = stored = receipt_lines(run)
        edit(own, named["runs"][0], boot)
        write_receipts(run, stored)
        reseal(run)
        return json.dumps([check.details for check in studyseal.verify(run).checks])

    grow("old", rows("b"))
    grow("new", rows("b"), "old")
    assert "differs from this run's own in reported.version" in problem(lambda own, *_: own["reported"].pop("version"))
    assert "was not named" in problem(lambda _, run, boot: run.update(seal_sha256="0" * 64))


@pytest.mark.parametrize(("count", "words"), [("taken", "it took 0 episodes from"), ("mended", "it mended 0 episodes")])
def test_a_run_that_holds_other_copies_than_it_counts_does_not_verify(grow, monkeypatch, count, words):
    grow("old", rows("b", expected="no"))
    monkeypatch.setattr(reuse, "NamedRun", lambda **fields: NamedRun(**fields | {count: 0}))
    assert words in grow("new", rows("b"), "old").json["verify"]["summary"]


def test_a_run_that_took_nothing_and_was_stopped_can_name_another_run(grow, server, monkeypatch):
    def stop(*_):
        raise OSError("stopped")

    grow("wrong", rows("x"))
    grow("old", rows("b"))
    with monkeypatch.context() as patch:
        patch.setattr("studyseal.harness.runner.run.Scheduler._run_model", stop)
        assert "0 of 1 episodes were taken" in grow("new", rows("b", "c"), "wrong").err
    asked(server)
    assert (left(grow("new", rows("b", "c"), "old")), asked(server)) == ([[]], ["c"])


def test_a_corrected_answer_stays_marked_however_often_it_is_reused(grow, tmp_path):
    grow("old", [*rows("b", expected="no"), *rows("c")])
    grow("mended", rows("b", "c"), "old")
    assert grow("again", rows("b", "c"), "mended").json["reuse"]["runs"][0]["mended"] == 1
    found = records(tmp_path / "again")
    assert ["was changed after" in found[task]["truth_boundary"] for task in "12"] == [True, False]


def test_a_pilot_of_multiple_choice_with_examples_is_reused_after_rows_are_added(grow, server):
    questions = [{"question": f"Say {n}", "choices": ["x", "y"], "answer": "A"} for n in "bcdef"]
    block = {"answer": "choice", "examples": 1}
    grow("pilot", questions[:4], block=block, more=["--limit", "2"])
    asked(server)
    assert (left(grow("full", questions, "pilot", block=block)), len(asked(server))) == ([[]], 3)


def test_a_claim_about_one_number_is_not_taken_for_another(cli, tmp_path):
    def study(*numbers):
        claims = [{"id": n, "number": n, "verifier": "deterministic-primality-64bit"} for n in numbers]
        return write_challenges(tmp_path, {}, claims, models=[])

    cli("run", study(7, 9), "--out", "old")
    result = cli("run", study(7, 11), "--out", "new", "--reuse", "old", "--json")
    assert left(result) == [[("not_planned", "CONTRADICTED", 1)]]
    mending = cli("rescore", "old", "--study", study(7, 11), "--json").json["mending"]
    assert (mending["mended"], mending["only_in_run"]) == (0, 1)


def test_an_attached_server_is_the_same_whether_or_not_a_study_has_lockstep(cli, fake, tmp_path):
    server, block = fake(), {"kind": "determinism", "prompts": "prompts.jsonl", "max_tokens": 16}
    cli("run", write_study(tmp_path, server, list(map(prompt, "bc"))), "--out", "old")
    study = write_blocks(tmp_path, server, [block, block | {"lockstep": 2}])
    assert left(cli("run", study, "--out", "new", "--reuse", "old", "--json")) == [[]]


@pytest.mark.parametrize(
    ("flags", "differing"),
    [
        (["--max-model-len", "4096", "--gpu-memory-utilization", "0.5", "--max-logprobs", "50"], []),
        (["--max-model-len", "2048", "--enable-auto-tool-choice", "--tool-call-parser", "hermes"], []),
        (["--max-model-len", "2048", "--max-num-seqs", "512"], ["--max-num-seqs"]),
        (["--max-model-len", "2048", "--reasoning-parser", "qwen3"], ["--reasoning-parser"]),
    ],
)
def test_flags_that_a_study_adds_to_a_launch_count_as_settings_unless_they_only_make_room(flags, differing):
    run = RunFolder(ROOT / "results/published/quickstart-vllm-h200")
    model, boot = read_header(run).models[0], next(receipts.lines(run)).receipt()
    old, new = (
        boot.model_copy(update={"asked": boot.asked | {"arguments": ["serve", "weights", *each]}})
        for each in (["--max-model-len", "2048"], flags)
    )
    assert differences_across_runs(model, old, new) == differing


def test_the_ledger_admits_no_new_episode_from_another_engine_than_the_copies(grow, server, monkeypatch):
    grow("old", rows("b"))
    monkeypatch.setattr("studyseal.harness.runner.attempts.refuse_another_model", lambda *_: None)
    server.on_request = lambda body: setattr(server, "version", "0.33.0")
    assert "the copies in reported.version" in grow("new", rows("b", "c"), "old").err


def test_a_stored_episode_that_has_no_place_left_is_not_called_unplanned(grow):
    grow("old", rows("b", "b"))
    assert left(grow("new", rows("b"), "old")) == [[("already_taken", "PROVEN", 1)]]
    assert "--reuse old" in grow("old", rows("b")).err
