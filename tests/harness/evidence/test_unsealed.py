"""Withheld values and error texts, from a study to a published run and its replication."""

import json
import shutil
import stat
import sys

import pytest

from tests.support import all_text, program, prompt, records, stored_exchanges, stored_receipts, write_challenges

ECHO = """
print(os.environ["REDIS_PASS"], *sys.argv[1:], request["sources"], file=sys.stderr)
if "Fail" in request["messages"][-1]["content"] and not os.path.exists("mended"):
    sys.exit(print("worker 192.0.2.17 of mwright") or 3)
got = [os.environ["REDIS_PASS"], sys.argv[2].split()[-1], request["sources"][0]["key"]]
print(*got, sum(int(value[-4:]) for value in got))
"""
PRIVATE = ("made-up-", "192.0.2.17", "mwright")
TASKS = [{"id": "sum", "prompt": "Add.", "expected": "3006"}, {"id": "fail", "prompt": "Fail.", "expected": "3006"}]


@pytest.fixture
def study(tmp_path):
    def write(password="made-up-1001", key="made-up-1003", tasks=TASKS):
        model = program(tmp_path, ECHO, env={"REDIS_PASS": password}, extra_body={"sources": [{"key": key}]})
        model["args"] += ["-H", "Authorization: Bearer made-up-1002"]
        return write_challenges(tmp_path, model, tasks, {"answer": "last_number"})

    return write


def public_text(cli, run, target):
    """The published files, and the receipts as they read once they are decompressed."""
    assert cli("publish", run, "--to", target).code == 0
    return all_text(target) + json.dumps([stored_receipts(target, kind) for kind in ("boot", "attempt")])


def test_a_program_gets_its_values_and_only_the_owner_sees_them_or_its_errors(cli, study, out, tmp_path):
    result = cli("run", study(), "--out", out)
    assert {task: record["status"] for task, record in records(out).items()} == {"sum": "PROVEN", "fail": "ROUTE_ERROR"}
    text = public_text(cli, out, tmp_path / "public") + (out / "report.html").read_text()
    assert [value for value in PRIVATE if value in text] == []
    assert {tuple(exchange["redactions"]) for exchange in stored_exchanges(out)} == {
        ("error_text", "withheld_echo", "withheld_values"),
        ("error_text", "withheld_values"),
    }

    assert "worker 192.0.2.17 of mwright" in result.err
    assert "worker 192.0.2.17 of mwright" in cli("show", out, "fail").out
    assert "failed (exit_3)" in cli("show", tmp_path / "public", "fail").out
    assert json.loads((out / "logs/withheld.json").read_text())["env.REDIS_PASS"] == "made-up-1001"
    modes = [stat.S_IMODE((out / name).stat().st_mode) for name in ("logs", "logs/withheld.json", "logs/errors.jsonl")]
    assert modes == [0o700, 0o600, 0o600]


def test_a_run_goes_on_only_with_the_values_that_it_began_with(cli, study, out, tmp_path):
    def refusal(path, *options):
        result = cli("run", path, "--out", out, *options)
        assert (result.code, "made-up-" in result.err) == (2, False)
        return result.err

    cli("run", study(), "--out", out)
    assert "it differs in: env.REDIS_PASS)" in refusal(study(password="made-up-2001"))
    assert "it differs in: extra_body.sources)" in refusal(study(key="made-up-2003"), "--retry-errors")
    (out / "logs").rename(tmp_path / "elsewhere")
    assert "withheld.json is gone" in refusal(study(), "--retry-errors")
    (out / "seal.json").unlink()
    assert "withheld.json is gone" in refusal(study())
    shutil.rmtree(out / "logs")
    (tmp_path / "elsewhere").rename(out / "logs")
    assert "it differs in: env.REDIS_PASS)" in refusal(study(password="made-up-2001"))
    assert "Resuming" in cli("run", study(), "--out", out).err

    (tmp_path / "mended").touch()
    assert cli("run", study(), "--out", out, "--retry-errors").code == 0
    for name in ("withheld.json", "errors.jsonl"):
        assert (tmp_path / "run-retry-1/logs" / name).read_text().startswith((out / "logs" / name).read_text())


def test_replicate_names_what_was_withheld_and_takes_it_from_the_user(cli, study, out, tmp_path):
    cli("run", study(tasks=TASKS[:1]), "--out", out)
    again = ("replicate", out, "--out", tmp_path / "again", "--yes", "--workdir", tmp_path, "--json")
    again += ("--executable", sys.executable)
    asked = cli(*again)
    names = ("args.1", "args.4", "env.REDIS_PASS", "extra_body.sources")
    assert (asked.code, [name for name in names if f"--withheld {name}=VALUE" not in asked.err]) == (2, [])
    mistyped = cli(*again, "--withheld", "made-up-1001")
    assert (mistyped.code, "made-up-" in mistyped.err, "env.REDIS_PASS" in mistyped.err) == (2, False, True)

    own = ("--withheld", 'extra_body.sources=[{"key": "made-up-other-1003"}]')
    found = cli(*again, "--withheld-file", out / "logs/withheld.json", *own).json
    assert (found["plan_changes"], [row["outcome"] for row in found["episodes"]]) == ([], ["matched"])
    assert [row["fact"] for row in found["environment"]] == ["withheld.extra_body.sources"]
    assert "made-up-" not in public_text(cli, tmp_path / "again", tmp_path / "public")


def test_compare_pairs_by_the_real_values_and_says_when_it_cannot(cli, study, tmp_path):
    for name, keys in {"a": {}, "b": {"password": "made-up-b-1001"}, "c": {"key": "made-up-c-1003"}}.items():
        cli("run", study(tasks=TASKS[:1], **keys), "--out", name)

    def compared(second):
        result = cli("compare", "a", second, "--json")
        assert "made-up-" not in result.out
        return result.json["paired"], {row["fact"]: row["second"] for row in result.json["environment"]}

    assert compared("b") == (1, {"withheld.env.REDIS_PASS": "another value"})
    assert compared("c") == (0, {"withheld.extra_body.sources": "another value"})
    shutil.rmtree(tmp_path / "c/logs")
    paired, facts = compared("c")
    assert (paired, facts["withheld.extra_body.sources"]) == (1, "not known")


def test_an_echo_that_the_plan_holds_anyway_is_judged_as_it_came(cli, tmp_path, out):
    model = program(tmp_path, 'print(os.environ["CITY"])', env={"CITY": "Rio de Janeiro"})
    cli(
        "run",
        write_challenges(tmp_path, model, [{"id": "a", "prompt": "?", "expected": "Rio de Janeiro"}]),
        "--out",
        out,
    )
    assert records(out)["a"]["status"] == "PROVEN"


def test_an_answer_that_was_taken_out_as_an_echo_is_not_called_wrong(cli, tmp_path, out):
    model = {"adapter": "command", "model": "echo", "executable": "echo", "args": ["7", "The answer is 42"]}
    tasks = [{"id": "a", "prompt": "?", "expected": "42"}]
    cli("run", write_challenges(tmp_path, model, tasks, {"answer": "last_number"}), "--out", out)
    record = records(out)["a"]
    assert (record["status"], record["verifier"]["findings"]["reason"]) == ("ABSTAINED", "reply_redacted")


def test_an_engine_gets_its_values_and_inherits_none_into_a_receipt(
    cli, run_study, launched, out, tmp_path, monkeypatch
):
    monkeypatch.setenv("VLLM_PLUGIN_PASS", "made-up-1004")
    model = launched | {"args": ["--seed", "3", "--owner=made-up-1005"], "env": {"FAKE_LATENCY": "0.000001"}}
    assert run_study(model, [prompt("a", "follows_cache")], extra_body={"user": "made-up-1006"}).code == 0
    assert "--owner=made-up-1005" in json.loads((tmp_path / "report.json").read_text())["arguments"]
    [boot] = stored_receipts(out, "boot")
    assert boot["asked"]["arguments"][-3:] == ["--seed", "3", "<withheld args.3>"]
    script = cli("show", out, "--repro").out
    assert "The run withheld extra_body.user" in script
    assert "made-up-" not in public_text(cli, out, tmp_path / "public") + script

    (out / "seal.json").unlink()
    monkeypatch.setenv("VLLM_PLUGIN_PASS", "made-up-2004")
    refused = run_study(model, [prompt("a", "follows_cache")], extra_body={"user": "made-up-1006"})
    assert "it differs in: inherited.VLLM_PLUGIN_PASS)" in refused.err


def test_an_attached_engine_gets_the_real_fields_when_it_counts_tokens_too(fake, run_study, out):
    server, bodies = fake(), []
    serve = server.serve
    server.serve = lambda path, body: (bodies.append(body), serve(path, body))[1]
    options = {"enable_thinking": False, "owner": "made-up-1007"}
    assert run_study(server, [prompt("a")], extra_body={"chat_template_kwargs": options}).code == 0
    assert {json.dumps(body["chat_template_kwargs"]) for body in bodies if body} == {json.dumps(options)}
    sealed = options | {"owner": "<withheld extra_body.chat_template_kwargs.owner>"}
    assert all(json.loads(each["request"])["chat_template_kwargs"] == sealed for each in stored_exchanges(out))
