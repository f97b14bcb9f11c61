import pytest

from studyseal.testing import FakeServer, scripted
from tests.agents import write_scenario
from tests.support import read_lines, write_blocks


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
