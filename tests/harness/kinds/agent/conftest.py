from types import SimpleNamespace

import pytest

from studyseal.testing import FakeServer, scripted
from tests.agents import write_scenario
from tests.support import read_lines, table, write_blocks


@pytest.fixture
def run_agent(cli, fake, toolbox, tmp_path, out):
    """Runs a scripted agent in the real sandbox. The result also has the server, the records and the first findings."""

    def run(scenario, steps, native=True, server=None, block=None, **top):
        server = server or fake()
        server.agent = scripted(steps, native)
        block = {"kind": scenario["kind"], "scenarios": [write_scenario(tmp_path, scenario)], **(block or {})}
        result = cli("run", write_blocks(tmp_path, server, [{"variants": ["unstated"]} | block], **top), "--out", out)
        assert (out / "seal.json").exists(), result.err
        assert "Verified." in result.out, result.out
        result.server, result.records = server, read_lines(out / "records.jsonl")
        result.findings = result.records[0]["verifier"]["findings"]
        result.verdict = result.records[0]["status"], result.findings["reason"]
        return result

    return run


@pytest.fixture
def run_agents(cli, fake, toolbox, tmp_path, out):
    """Runs several scripted agents in one study, which costs little more than one. Each case is a scenario, steps and
    optionally keys for its block. Its result has its own records, requests and rows of each table."""

    def run(cases, native=True):
        def case_of(body):
            return int(body["messages"][1]["content"].rpartition("#")[2])

        def steps(body, hit):
            script = cases[case_of(body)][1]
            return script(body, hit) if callable(script) else script

        def result_of(number):
            own = [record for record in records if record["task_id"] == f"case-{number}"]
            findings = own[0]["verifier"]["findings"]
            return SimpleNamespace(
                out=result.out,
                records=own,
                findings=findings,
                verdict=(own[0]["status"], findings["reason"]),
                requests=[body for body in server.requests if f"#{number}'" in str(body["messages"][1:2])],
                table=lambda name: [row for row in table(out, name) if row["block"] == f"case-{number}"],
            )

        server, blocks = fake(), []
        server.agent = scripted(steps, native)
        for number, (scenario, _, *keys) in enumerate(cases):
            file = write_scenario(tmp_path, scenario | {"task": f"{scenario['task']} #{number}"}, f"case-{number}")
            block = {"kind": scenario["kind"], "label": f"case-{number}", "scenarios": [file], "variants": ["unstated"]}
            blocks.append(block | dict(*keys))
        result = cli("run", write_blocks(tmp_path, server, blocks), "--out", out)
        assert "Verified." in result.out, result.out + result.err
        records = read_lines(out / "records.jsonl")
        return [result_of(number) for number in range(len(cases))]

    return run


class CountingServer(FakeServer):
    def chat(self, body, loaded=False):
        status, reply = super().chat(body, loaded)
        return status, reply | {"usage": reply["usage"] | reply["choices"][0]["message"].get("counts", {})}


@pytest.fixture
def play(run_agent, out):
    """Runs each case's script, checks its verdict, and returns the findings by the case's name."""
    server = CountingServer()

    def run(scenario, cases, native=True, **block):
        names = list(cases)
        block = {"samples": len(cases), **block}
        result = run_agent(scenario, lambda body, hit: cases[names[body["seed"]]][0], native, server, block)
        samples = {episode["episode_id"]: episode["design"]["sample"] for episode in read_lines(out / "episodes.jsonl")}
        records = {names[samples[record["submission_id"].split(":")[1]] - 1]: record for record in result.records}
        findings = {name: record["verifier"]["findings"] for name, record in records.items()}
        verdicts = {name: (record["status"], findings[name]["reason"]) for name, record in records.items()}
        assert verdicts == {name: verdict for name, (_, verdict) in cases.items()}
        return findings

    run.requests = server.requests
    yield run
    server.close()
