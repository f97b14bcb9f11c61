import pytest

from tests.agents import scripted, write_scenario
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
