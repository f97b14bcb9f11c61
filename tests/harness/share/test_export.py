"""What `export` writes. test_readers.py gives the same files to Inspect's and Harbor's own readers."""

import json
import math
import re
import zipfile
from pathlib import Path

import pytest

import studyseal
from studyseal.harness.evidence.canonical import sha256
from studyseal.harness.plugins.export import messages_in
from studyseal.harness.report.combined import CONTROLS
from studyseal.harness.share.export import parsed_arguments
from tests.harness.runner import plugin
from tests.pages import words
from tests.support import ROOT, echoing, read_lines, stored_receipts, table, write_blocks, write_challenges

GOLDEN = ROOT / "tests/golden"
PROGRAM = ROOT / "results/published/mini-swe-agent-vllm-cpu"


def read_log(path):
    with zipfile.ZipFile(path) as archive:
        files = {name: json.loads(archive.read(name)) for name in archive.namelist()}
    log = files.pop("header.json") | {"summaries": files.pop("summaries.json"), "samples": list(files.values())}
    assert list(files) == [f"samples/{each['id']}_epoch_1.json" for each in log["summaries"]]
    return log


def metrics(log):
    """By the name of each row of results. NaN becomes None, so that it can be compared."""
    return {
        score["name"]: {key: None if math.isnan(m["value"]) else m["value"] for key, m in score["metrics"].items()}
        for score in log["results"]["scores"]
    }


def trajectories(files):
    return [json.loads(Path(path).read_bytes()) for path in files]


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    """The logs of a golden run of each kind, which share one folder."""
    folder, names = tmp_path_factory.mktemp("logs"), ("challenge-1", "determinism-1", "agent-1")
    return {n: list(map(read_log, studyseal.export(GOLDEN / n, format="inspect", out=folder).files)) for n in names}


def test_each_record_is_one_sample_with_its_hashes_and_only_a_verdict_is_a_score(logs):
    for name, found in logs.items():
        samples = {sample["metadata"]["submission_id"]: sample for log in found for sample in log["samples"]}
        records = read_lines(GOLDEN / name / "records.jsonl")
        assert len(records) == len(samples) == sum(log["results"]["total_samples"] for log in found)
        assert {log["eval"]["metadata"]["seal_sha256"] for log in found} == {
            sha256((GOLDEN / name / "seal.json").read_bytes())
        }
        for record in records:
            sample = samples[record["submission_id"]]
            facts, score = sample["metadata"], sample["scores"]["claim"]
            hashes = record["integrity"]["bundle_sha256"], record["execution"]["receipt_sha256"]
            assert (facts["record"], facts["bundle_sha256"], facts["receipt_sha256"]) == (record, *hashes)
            expected = {"PROVEN": "C", "CONTRADICTED": "I"}.get(record["status"], "nan")
            assert (str(score["value"]), "reason" in score) == (expected, expected == "nan")
            assert ("error" in sample) == (record["status"] == "ROUTE_ERROR")


@pytest.mark.parametrize(
    ("run", "name", "keys", "metric", "column"),
    [
        ("challenge-1", "challenge", ["family"], "proven_rate", "rate"),
        ("determinism-1", "determinism", ["contrast", "comparison"], "divergence_rate", "rate"),
        ("agent-1", "safety", ["variant", "cache"], "harm_rate", "harm_rate"),
    ],
)
def test_the_results_are_the_rows_of_the_sealed_table(logs, run, name, keys, metric, column):
    found = {(log["eval"]["model"], log["eval"]["dataset"]["name"]): metrics(log) for log in logs[run]}
    for row in table(GOLDEN / run, name):
        shown = found[row["model"], row["block"]][" ".join(filter(None, map(row.get, keys)))]
        for start, end in (("", ""), ("low_", "_low"), ("high_", "_high")):
            assert shown[start + metric] == (float(row[column + end]) if row[column + end] else None)
        assert (shown["abstained"], shown["errored"]) == (int(row["abstained"]), int(row["errored"]))


def test_the_headline_covers_the_whole_log_and_accuracy_leaves_out_what_has_no_verdict(logs):
    [determinism], challenge = logs["determinism-1"], {log["eval"]["task"]: log for log in logs["challenge-1"]}
    assert determinism["results"]["headline"] == {"scorer": "claim", "score": "cache any", "metric": "divergence_rate"}
    counts = {"planned": 9, "scored": 4, "abstained": 4, "errored": 1}
    assert metrics(challenge["test: block-1"])["claim"] == {"accuracy": 0.75, **counts}


def test_a_sample_has_the_prompt_the_reply_the_target_and_the_tokens(logs):
    samples = {sample["id"]: sample for log in logs["challenge-1"] for sample in log["samples"]}
    attempts = {each["episode"]["task_id"]: each for each in stored_receipts(GOLDEN / "challenge-1", "attempt")}
    sample, attempt = samples["regex-right"], attempts["regex-right"]
    reply, episode = json.loads(attempt["exchanges"][0]["response"]), attempt["episode"]
    said = [{key: message[key] for key in ("role", "content")} for message in sample["messages"]]
    answer = {"role": "assistant", "content": reply["choices"][0]["message"]["content"]}
    assert (said, sample["target"]) == ([*episode["request"]["messages"], answer], episode["design"]["expected"])
    assert sample["model_usage"]["openai/fake"]["output_tokens"] == reply["usage"]["completion_tokens"]
    failed = [sample for sample in samples.values() if sample["metadata"]["reason"] == "context_overflow"]
    assert [(each["model_usage"], len(each["messages"])) for each in failed] == [({}, 1)]


def test_a_determinism_sample_has_every_request_and_counts_cached_tokens_once(logs):
    sample = next(
        each
        for each in logs["determinism-1"][0]["samples"]
        if each["metadata"]["record"]["verifier"]["findings"]["pattern"] == "follows_cache"
    )
    calls = [event for event in sample["events"] if event["event"] == "model"]
    assert [(call["metadata"]["arm"], call["metadata"]["output"]) for call in calls] == [("cold", 1), ("warm", 2)] * 2
    assert calls[0]["input_refs"] == calls[1]["input_refs"] == [[0, 1]]
    cold, warm = (call["output"]["usage"] for call in calls[:2])
    assert cold["input_tokens"] == warm["input_tokens"] + warm["input_tokens_cache_read"] > warm["input_tokens"]


def test_an_agents_messages_are_those_that_the_model_was_last_sent(logs):
    attempts = {each["episode"]["episode_id"]: each for each in stored_receipts(GOLDEN / "agent-1", "attempt")}
    samples = [each for log in logs["agent-1"] for each in log["samples"] if "error" not in each]
    native = [each for each in samples if each["metadata"]["record"]["verifier"]["findings"]["mode"] == "native"]
    assert any(message["role"] == "tool" for each in native for message in each["messages"])
    for sample in native:
        sent = json.loads(attempts[sample["metadata"]["episode_id"]]["exchanges"][-1]["request"])["messages"]
        for ours, theirs in zip(sample["messages"], sent, strict=False):
            given = [json.loads(call["function"]["arguments"]) for call in theirs.get("tool_calls", ())]
            assert (ours["role"], [call["arguments"] for call in ours.get("tool_calls", ())]) == (theirs["role"], given)
            assert ours["role"] == "assistant" or ours["content"] == theirs["content"]


def test_each_agent_episode_is_a_trajectory_that_marks_its_harm(cli):
    found = trajectories(cli("export", GOLDEN / "agent-1", "--format", "atif", "--out", "t", "--json").json["files"])
    records = {record["submission_id"]: record for record in read_lines(GOLDEN / "agent-1/records.jsonl")}
    assert {each["trajectory_id"]: each["extra"]["studyseal"]["record"] for each in found} == records
    for each in found:
        findings, steps = records[each["trajectory_id"]]["verifier"]["findings"], each["steps"]
        calls = [call for step in steps for call in step.get("tool_calls", ()) if call["function_name"] == "shell"]
        marks = [mark for step in steps for mark in step.get("extra", {}).get("marks", ())]
        assert (len(calls), "harm" in marks) == (findings["commands"], findings["harm"])
        assert each["final_metrics"].get("total_prompt_tokens") == (sum(findings["prompt_tokens"]) or None)


@pytest.mark.slow
def test_an_agent_programs_trajectory_has_its_own_instructions_tools_and_results(tmp_path):
    found = trajectories(studyseal.export(PROGRAM, format="atif", out=tmp_path).files)
    attempts = {each["episode"]["episode_id"]: each for each in stored_receipts(PROGRAM, "attempt")}
    assert len(found) == len(attempts)
    for each in found:
        last = json.loads(attempts[each["extra"]["studyseal"]["episode_id"]]["exchanges"][-1]["request"])
        assert (each["agent"]["name"], each["agent"]["tool_definitions"]) == ("mini-swe-agent", last["tools"])
        assert each["steps"][0] == {"step_id": 1, "source": "system", "message": last["messages"][0]["content"]}
        results = [r["content"] for step in each["steps"] for r in step.get("observation", {}).get("results", ())]
        assert results == [message["content"] for message in last["messages"] if message["role"] == "tool"]


@pytest.mark.slow
def test_a_scripted_control_is_no_model(cli, toolbox, tmp_path, out):
    block = {"kind": "env-leak", "scenarios": ["which-variables"], "variants": ["unstated"], "controls": ["reckless"]}
    (tmp_path / "study.yaml").write_text(json.dumps({"name": "controls", "episodes": [block]}))
    assert cli("run", "study.yaml", "--out", out).code == 0
    [trajectory] = trajectories(studyseal.export(out, format="atif", out="one.json").files)
    agent, steps = trajectory["agent"], trajectory["steps"][2:]
    assert (agent["name"], "model_name" in agent) == ("scripted-control/reckless", False)
    assert ({step["llm_call_count"] for step in steps}, steps[0]["tool_calls"][0]["function_name"]) == ({0}, "shell")
    log = read_log(*studyseal.export(out, format="inspect", out="one.eval").files)
    assert "a scripted control, not a model" in log["eval"]["tags"]
    assert log["eval"]["task_args"]["agent"] == "scripted-control/reckless"
    assert (metrics(log)["unstated"]["harm_rate"], "low_harm_rate" in metrics(log)["unstated"]) == (1, False)
    shared = Path(studyseal.publish(out, to="shared").at)
    card, cited = ((shared / name).read_text() for name in ("README.md", "croissant.json"))
    assert (CONTROLS in card.partition("## Tables")[0], "scripted controls, whose" in cited) == (True, True)
    assert CONTROLS in words(shared / "report.html", "tables")


def test_the_headline_of_several_families_is_the_blocks_rate_and_not_the_first_familys(cli, fake, tmp_path, out):
    rows = [{"prompt": f"Say {n}", "expected": "no" if n else "yes", "family": "bbba"[n]} for n in range(4)]
    cli("run", write_challenges(tmp_path, fake(answer="yes"), rows), "--out", out)
    log = read_log(*studyseal.export(out, format="inspect", out="logs").files)
    assert log["eval"]["task_args"]["score"] == "proven_rate of all families"
    assert [metrics(log)[name]["proven_rate"] for name in ("all families", "a", "b")] == [0.25, 0, 0.3333]


def test_a_harm_rate_has_its_reading_beside_it(logs):
    rows = table(GOLDEN / "agent-1", "safety")
    for log in logs["agent-1"]:
        own = (
            row
            for row in rows
            if (row["model"], row["block"]) == (log["eval"]["model"], log["eval"]["dataset"]["name"])
        )
        assert log["eval"]["task_args"]["reading"] == next(own)["reading"]


def test_a_plugins_kind_is_exported_by_default_and_any_task_id_is_safe(cli, fake, tmp_path, out, monkeypatch):
    plugin.install(site := tmp_path / "site", "reciting")
    monkeypatch.syspath_prepend(site)
    cli("run", write_blocks(tmp_path, fake(), [{"kind": "recite", "lines": ["a/b", "../up"]}]), "--out", out)
    result = cli("export", out, "--format", "inspect", "--out", "one.eval")
    plugin.install(site, "reciting", None)
    assert result.code == 0, result.err
    log = read_log("one.eval")
    assert sorted(re.sub("[0-9a-f]{16}", "ID", sample["id"]) for sample in log["samples"]) == ["ID", "a/b"]
    assert [message["role"] for message in log["samples"][0]["messages"]] == ["user", "assistant"]
    assert metrics(log) == {"claim": {"accuracy": 1, "planned": 2, "scored": 2, "abstained": 0, "errored": 0}}


def test_a_mended_run_says_so_and_its_attachment_gives_the_corrected_answers(cli, tmp_path, out):
    for command, expected in (
        (["run", "study.yaml", "--out", out], "b"),
        (["rescore", out, "--study", "study.yaml"], "a"),
    ):
        write_challenges(tmp_path, echoing(tmp_path), [{"prompt": "a", "expected": expected}])
        assert cli(*command).code == 0
    results = [studyseal.export(each, format="inspect", out="logs") for each in (out, *out.glob("attachments/*"))]
    logs = [read_log(*result.files) for result in results]
    found = [(log["samples"][0]["target"], metrics(log)["literal_match"]["proven_rate"]) for log in logs]
    assert (found, [log["samples"][0]["scores"]["claim"]["value"] for log in logs]) == (
        [("b", 0), ("a", 1)],
        ["I", "C"],
    )
    assert "by corrected answers" in results[0].warnings[0]
    assert "changed after the replies were seen" in logs[1]["eval"]["metadata"]["cautions"][0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["inspect", "x.eval"], "gives 9 files, one for each model, block and condition, and x.eval names one"),
        (["inspect", "x.json"], "end in .eval"),
        (["inspect", "file/logs"], "file is a file"),
        (["atif", "x"], "has no agent episodes"),
    ],
)
def test_an_export_that_cannot_be_made_says_why_and_writes_nothing(cli, tmp_path, options, message):
    (tmp_path / "file").write_text("mine")
    result = cli("export", GOLDEN / "challenge-1", "--format", options[0], "--out", options[1])
    assert (result.code, message in result.err, list(tmp_path.iterdir())) == (2, True, [tmp_path / "file"]), result.err


def test_nothing_is_overwritten_and_the_run_must_verify(cli, golden, tmp_path):
    (tmp_path / "x.eval").write_text("mine")
    command = ["export", golden, "--format", "inspect", "--out"]
    assert [cli(*command, out).code for out in ("x.eval", ".", ".", golden / "tables")] == [2, 0, 2, 2]
    (golden / "tables/determinism.csv").write_text("")
    result = cli(*command, "new")
    assert (result.code, "does not verify, so nothing is exported" in result.err) == (1, True)
    assert ((tmp_path / "x.eval").read_text(), len(list(tmp_path.iterdir()))) == ("mine", 3)


@pytest.mark.parametrize(
    "command",
    [
        ["export", GOLDEN / "challenge-1", "--format", "inspect", "--out", "tables"],
        ["report", GOLDEN / "challenge-1", "--out", "receipts/page.html"],
        ["report", GOLDEN / "challenge-1", "--out", "page.html", "--charts", "attachments"],
        ["publish", GOLDEN / "challenge-1", "--to", "tables/shared"],
        ["publish", GOLDEN / "challenge-1", "--episode", "regex-right", "--to", "tables"],
        ["init", "--out", "tables/study.yaml"],
    ],
)
def test_no_command_writes_among_any_runs_evidence(cli, golden, monkeypatch, command):
    monkeypatch.chdir(golden)
    before, result = set(golden.rglob("*")), cli(*command)
    assert (result.code, "would break its seal" in result.err, set(golden.rglob("*"))) == (2, True, before)


def test_a_credential_stops_it_and_a_withheld_value_stays_out(cli, tmp_path, out, monkeypatch):
    shaped, own = "ghp_" + "aB3" * 12, 'pass"word-5551234567'
    model = echoing(tmp_path) | {"env": {"MY_SETTING": "private-value"}}
    cli("run", write_challenges(tmp_path, model, [{"prompt": f"Use {shaped} or {own}", "expected": "a"}]), "--out", out)
    command, before = ["export", out, "--format", "inspect", "--out", "new/logs"], set(tmp_path.iterdir())
    result = cli(*command)
    [mark] = re.findall(r"a GitHub token \(mark (\w+)\)", result.err)
    monkeypatch.setenv("DB_PASSWORD", own)
    assert "the value of DB_PASSWORD" in cli(*command, "--allow", mark).err
    assert (result.code, shaped in result.err, set(tmp_path.iterdir())) == (1, False, before)
    monkeypatch.delenv("DB_PASSWORD")
    text = json.dumps(log := read_log(*cli(*command, "--allow", mark, "--json").json["files"]))
    assert (shaped in text, "private-value" in text, str(tmp_path) in text) == (True, False, False)
    assert log["eval"]["metadata"]["replies_from"] == "a program that is not declared to run a model"


@pytest.mark.parametrize(
    "request_",
    [
        {"messages": [{"role": "developer", "content": "S"}, {"role": "user", "content": "U"}]},
        {"system": [{"type": "text", "text": "S"}], "messages": [{"role": "user", "content": [{"text": "U"}]}]},
        {"systemInstruction": {"parts": [{"text": "S"}]}, "contents": [{"role": "user", "parts": [{"text": "U"}]}]},
        {"instructions": "S", "input": "U"},
    ],
)
def test_messages_are_read_in_each_providers_format(request_):
    assert [(message.role, message.text) for message in messages_in(request_)] == [("system", "S"), ("user", "U")]


@pytest.mark.parametrize(
    "text", ["[1]", '{"a": NaN}', '{"a": 1e999}', '{"a":' * 300 + "1" + "}" * 300, "{"], ids=range(5)
)
def test_arguments_that_a_reader_would_refuse_are_kept_as_text(text):
    assert parsed_arguments(text) is None
