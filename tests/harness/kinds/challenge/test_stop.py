"""Stop strings and base models, from the study's keys to the records."""

import pytest

from studyseal.testing import FakeServer
from tests.support import program, read_lines, write_blocks, write_challenges

ROWS = [{"question": f"{'Well, ' * 40}where?", "choices": ["London", "Paris"], "answer": key} for key in (1, 0)]
RAMBLING = " B\n\nOn to the next one. The answer is A"


def judged(run):
    """Each record's status and findings, and its truth boundary, in the order of kind and task."""
    found = sorted(read_lines(run / "records.jsonl"), key=lambda r: ("arms" in r["verifier"]["findings"], r["task_id"]))
    return [each["verifier"]["findings"] | {"status": each["status"], "record": str(each)} for each in found]


@pytest.mark.parametrize(("dialect", "fault"), [("vllm", ""), ("llamacpp", ""), ("vllm", "ignores_stop")])
def test_a_base_models_reply_is_whole_at_its_stop_string_even_in_the_last_token(cli, tmp_path, dialect, fault):
    keys = {"answer": "choice", "examples": 1, "endpoint": "completions", "max_tokens": 2}
    blocks = [{"kind": "challenge", "tasks": "tasks.jsonl"}, {"kind": "determinism", "prompts": "tasks.jsonl"}]
    with FakeServer(dialect, ["base_model", fault], answer=RAMBLING) as server:
        write_challenges(tmp_path, server, [ROWS[0], ROWS[1] | {"choices": ["Rome", "Oslo"]}])
        study = write_blocks(tmp_path, server, [block | keys for block in blocks])
        result = cli("run", study, "--out", tmp_path / "run")
    right, wrong, repeated, _ = judged(tmp_path / "run")
    assert (right["status"], wrong["status"], right["answer"]) == ("PROVEN", "CONTRADICTED", " B"), result.err
    assert (repeated["proven"], repeated["cut_at_max_tokens"]) == (True, bool(fault))
    assert [arm["answers"] for arm in repeated["arms"]] == [["B", "B"], ["B", "B"]]
    assert ("went on past a stop string" in repeated["record"]) == bool(fault)


def test_a_reply_that_is_cut_before_any_stop_string_abstains(cli, tmp_path):
    with FakeServer(answer="B is what I") as server:
        study = write_challenges(tmp_path, server, ROWS, {"answer": "choice", "stop": "\n", "max_tokens": 2})
        cli("run", study, "--out", tmp_path / "run")
    assert {each["reason"] for each in judged(tmp_path / "run")} == {"cut_at_max_tokens"}


def test_a_programs_answer_ends_at_a_stop_string(cli, tmp_path):
    model = program(tmp_path, f"print({RAMBLING!r})")
    cli("run", write_challenges(tmp_path, model, ROWS, {"answer": "choice", "stop": "\n"}), "--out", tmp_path / "run")
    assert [each["status"] for each in judged(tmp_path / "run")] == ["PROVEN", "CONTRADICTED"]


def test_a_base_model_that_is_sent_a_chat_is_told_of_completions(cli, tmp_path):
    with FakeServer(faults=["base_model"]) as server:
        result = cli("run", write_challenges(tmp_path, server, ROWS, {"answer": "choice"}), "--out", tmp_path / "run")
    assert "For a base model, set `endpoint: completions`" in result.err
