import json
from pathlib import Path

import pytest

from tests.support import all_text, outcome, program, prompt, records, stored_receipts, wait_for, write_challenges

TASK = [{"id": "a", "prompt": "Say yes.", "expected": "yes"}]


def logged_stderr(run):
    return json.loads((run / "logs/errors.jsonl").read_text())["stderr"]


@pytest.fixture
def run_program(cli, tmp_path, out):
    def run(code, tasks=TASK, timeout=30, **more):
        result = cli(
            "run", write_challenges(tmp_path, program(tmp_path, code, **more), tasks, timeout=timeout), "--out", out
        )
        assert "Verified." in result.out, result.err
        [attempt] = stored_receipts(out, "attempt")
        return records(out)["a"], attempt["exchanges"][0]

    return run


def test_the_receipt_holds_stdin_stdout_and_the_exit_code_and_the_log_holds_stderr(run_program, out):
    record, exchange = run_program('print("yes"); print(request["messages"][0]["content"], file=sys.stderr)')
    assert (exchange["response"], exchange["stderr"], exchange["exit_code"]) == ("yes\n", "<withheld>", 0)
    assert logged_stderr(out) == "Say yes.\n"
    assert json.loads(exchange["request"])["messages"] == [{"role": "user", "content": "Say yes."}]
    assert (record["status"], record["execution"]["actual_inference"]) == ("PROVEN", False)


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        ('print("no"); sys.exit(7)', "exit_7"),
        ('print("yes", flush=True); os.abort()', "exit_-6"),
        ('print("yes", flush=True); time.sleep(60)', "command_timeout"),
        ('while True: print("y" * 100000)', "reply_too_large"),
        (r'sys.stdout.buffer.write(b"\xff")', "malformed_reply"),
    ],
)
def test_a_failure_is_a_route_error_whatever_was_printed(run_program, code, reason):
    record, _ = run_program(code, timeout=1 if "sleep" in code else 30)
    assert (record["status"], record["verifier"]["findings"]["reason"]) == ("ROUTE_ERROR", reason)


def test_a_child_that_is_left_behind_is_ended_and_does_not_hold_the_run(run_program, out):
    record, _ = run_program('if pid := os.fork(): print("yes"); print(pid, file=sys.stderr)\nelse: time.sleep(60)')
    stat = Path(f"/proc/{int(logged_stderr(out))}/stat")
    wait_for(lambda: not stat.exists() or " Z " in stat.read_text())
    assert record["status"] == "PROVEN"


def test_a_program_that_reads_no_input_is_fine(cli, tmp_path, out):
    model = {"adapter": "command", "model": "echo", "executable": "echo", "args": ["yes"]}
    cli("run", write_challenges(tmp_path, model, [TASK[0] | {"prompt": "x" * 10**6}]), "--out", out)
    assert records(out)["a"]["status"] == "PROVEN"


def test_keys_and_paths_that_it_prints_are_not_stored(run_program, monkeypatch, tmp_path, out):
    monkeypatch.setenv("SOME_API_KEY", "made-up-5551234567")
    _, exchange = run_program('print(os.environ["SOME_API_KEY"]); raise KeyError(os.environ["SOME_API_KEY"])')
    assert ("5551234567" in all_text(out) + str(exchange), str(tmp_path) in str(exchange)) == (False, False)


def test_inference_is_only_ever_the_studys_word(run_program):
    record, _ = run_program('print("yes")', inference=True)
    assert (record["execution"]["actual_inference"], "was not checked" in record["truth_boundary"]) == (True, True)


def test_a_programs_outputs_are_compared_and_prove_nothing_about_a_cache(run_study, tmp_path, out):
    code = 'print(time.time_ns() if "noisy" in str(request) else 1)'
    run_study(program(tmp_path, code), [prompt("steady"), prompt("noisy")])
    assert [outcome(records(out)[name])[0] for name in ("steady", "noisy")] == ["ABSTAINED", "CONTRADICTED"]


def test_a_program_that_is_not_there_is_bad_input(cli, tmp_path):
    result = cli(
        "run", write_challenges(tmp_path, {"adapter": "command", "model": "a", "executable": "./absent"}, TASK)
    )
    assert (result.code, "no such program" in result.err) == (2, True)
