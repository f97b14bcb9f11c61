import json
import shutil

import duckdb
import pytest

import studyseal
from studyseal.harness.verify.attachment import Scoring, attachment_seal
from tests.support import (
    ROOT,
    prompt,
    read_lines,
    records,
    sealed_bytes,
    table,
    write_blocks,
    write_challenges,
    write_study,
)


def rows(**expected):
    return [{"prompt": f"Say {name}", "expected": answer, "family": "f"} for name, answer in expected.items()]


@pytest.fixture
def model(fake, cli, tmp_path, out):
    """It has answered yes to b, c and d, and is gone."""
    server = fake(answer="yes")
    assert cli("run", write_challenges(tmp_path, server, rows(b="yes", c="no", d="no")), "--out", out).code == 0
    server.close()
    return server.entry


def test_corrected_answers_give_an_attachment_that_stands_alone(model, cli, tmp_path, out, monkeypatch):
    before, given = sealed_bytes(out), [rows(c="yes")[0] | {"family": "g"}, *rows(b="yes", e="no", f="no")]
    for number, row in zip("2156", given, strict=True):
        row["id"] = number
    result = cli("rescore", out, "--study", write_challenges(tmp_path, model, given, name="other"), "--name", "m")
    said = " ".join(result.out.split())
    for words in ("1 of 3 episodes were changed after the replies were seen", 'was "no", and is now "yes"'):
        assert words in said
    assert ("study lacks 1 of" in said, "run lacks 2 of" in said, sealed_bytes(out)) == (True, True, before)
    (tmp_path / "tasks.jsonl").unlink()
    checked = cli("verify", attachment := out / "attachments/m")
    assert (checked.code, "after the replies were seen" in checked.out) == (0, True)
    found = [(r["status"], "was changed after" in r["truth_boundary"]) for _, r in sorted(records(attachment).items())]
    assert found == [("PROVEN", False), ("PROVEN", True), ("CONTRADICTED", False)]
    assert [(row["family"], row["proven"]) for row in table(attachment, "challenge")] == [("f", "1"), ("g", "1")]
    monkeypatch.chdir(out)
    with duckdb.connect() as stranger:
        stranger.execute("SET VARIABLE attachment = 'm'")
        for definition in json.loads((attachment / "sql.json").read_text())["definitions"]:
            stranger.execute(definition["sql"])
        query = "SELECT expected, status FROM challenge_episodes WHERE task_id = '2'"
        assert stranger.sql(query).fetchall() == [("yes", "PROVEN")]


def test_rows_may_move_and_the_model_may_be_missing_from_this_machine(model, tmp_path, out):
    (tmp_path / "moved.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows(d="yes", c="no", b="yes")))
    block = {"kind": "challenge", "tasks": "moved.jsonl"}
    study = {"name": "x", "models": [{"adapter": "vllm", "model": "./gone"}], "episodes": [block]}
    done = studyseal.rescore(out, study=study)
    assert (done.mending["mended"], records(done.attachment)["3"]["status"]) == (1, "PROVEN")


def test_a_study_that_would_send_other_requests_is_refused(model, cli, tmp_path, out):
    for given, top, cause in [
        (rows(b="yes", changed="no", d="no"), {}, "Task 2 of the block challenge differs in: messages."),
        (rows(b="yes", c="no", d="no"), {"sampling": {"temperature": 1}}, "differs in: temperature."),
        ([{"id": "x", "prompt": "Other", "expected": "no"}], {}, "none of the run's requests"),
    ]:
        result = cli("rescore", out, "--study", write_challenges(tmp_path, model, given, **top))
        assert (result.code, cause in " ".join(result.err.split())) == (2, True)
    assert not (out / "attachments").exists()


def test_an_attachment_can_change_only_the_judging_and_cannot_hide_that(model, cli, tmp_path, out):
    cli("rescore", out, "--study", write_challenges(tmp_path, model, rows(b="yes", c="yes", d="no")), "--name", "m")
    attachment = out / "attachments/m"
    scoring = Scoring(**json.loads((attachment / "seal.json").read_text())["predicate"])
    stored = (attachment / "episodes.jsonl").read_text()
    understated = scoring.mending.model_copy(update={"mended": 0})
    for text, mending, problem in [
        (stored.replace("Say b", "Say x"), scoring.mending, "in more than how it is judged"),
        (stored, understated, "counts other changes"),
        (stored, None, "must say that answers were mended"),
    ]:
        (attachment / "episodes.jsonl").write_text(text)
        (attachment / "seal.json").write_bytes(
            attachment_seal(attachment, scoring.model_copy(update={"mending": mending}))
        )
        assert problem in studyseal.verify(attachment).problem


def test_an_own_verifier_can_be_corrected_in_place(fake, cli, tmp_path, out):
    study = write_challenges(tmp_path, fake(answer="yes"), rows(b="yes"), {"verifier": "mine.py:check"})
    (tmp_path / "mine.py").write_text("def check(e): return False")
    shutil.copy(tmp_path / "mine.py", tmp_path / "old.py")
    cli("run", study, "--out", out)
    (tmp_path / "mine.py").write_text("def check(e): return e.answer == e.expected")
    attachment = studyseal.rescore(out, study=study).attachment
    assert records(attachment)["1"]["status"] == "PROVEN"
    assert studyseal.verify(attachment, verifier="mine.py").passed


def test_a_determinism_pilot_gets_the_answers_that_it_lacked(fake, cli, tmp_path, out):
    server, prompts = fake(answer="It is 7"), [prompt(name) | {"expected": "7"} for name in "bcd"]
    cli("run", write_study(tmp_path, server, prompts), "--out", out, "--limit", "2")
    done = studyseal.rescore(out, study=write_study(tmp_path, server, prompts, {"answer": "last_number"}))
    assert (done.mending["changed"], done.mending["only_in_study"]) == ({"answer": 2, "expected": 2}, 1)
    assert [r["verifier"]["findings"]["expected_answer"] for r in read_lines(done.attachment / "records.jsonl")] == [
        "7"
    ] * 2
    assert {row["accuracy"] for row in table(done.attachment, "agreement")} == {"1.0"}
    assert ("answers" in done.tables.names, studyseal.verify(done.attachment).passed) == (True, True)


def test_a_model_may_have_left_the_study_and_the_others_keep_their_own_settings(fake, cli, tmp_path, out):
    server = fake(answer="yes")
    kept = server.entry | {"system": "Be brief."}
    gone = server.entry | {"label": "gone", "sampling": {"temperature": 1}}
    cli("run", write_challenges(tmp_path, server, rows(b="no"), models=[kept, gone]), "--out", out)
    result = cli("rescore", out, "--study", write_challenges(tmp_path, kept, rows(b="yes")))
    assert (result.code, "2 of 2 episodes were changed" in result.out, "no model gone" in result.out) == (0, True, True)


def test_a_run_of_format_1_is_mended(tmp_path, out):
    shutil.copytree(ROOT / "tests/golden/challenge-1", out)
    row = {"id": "regex-right", "prompt": "regex-right is the task.", "expected": "D"}
    model, block = {"adapter": "openai", "model": "fake"}, {"answer": {"regex": r"Answer: \(?([A-D])"}}
    done = studyseal.rescore(out, study=write_challenges(tmp_path, model, [row], block))
    assert (done.mending["changed"], studyseal.verify(done.attachment).passed) == ({"expected": 1}, True)
    assert [records(each)["regex-right"]["status"] for each in (out, done.attachment)] == ["PROVEN", "CONTRADICTED"]


def test_replies_are_not_judged_by_a_mixture_of_two_blocks_that_ask_the_same(model, cli, tmp_path, out):
    block = {"kind": "challenge", "tasks": "tasks.jsonl"}
    other = block | {"answer": {"regex": "(no)"}}
    result = cli("rescore", out, "--study", write_blocks(tmp_path, model, [block, other]))
    assert (result.code, "`label: challenge`" in " ".join(result.err.split())) == (2, True)
    done = studyseal.rescore(
        out, study=write_blocks(tmp_path, model, [other | {"label": "other"}, block | {"label": "challenge"}])
    )
    assert done.mending["mended"] == 0
