"""`replicate --ray`, and plug-ins on the nodes, on a real Ray cluster of two nodes on loopback."""

import pytest

from tests.harness.runner.plugin import install
from tests.support import prompt, read_lines, stored_receipts, wait_for, write_blocks, write_study

pytestmark = pytest.mark.alone


def test_a_replication_says_that_the_nodes_run_its_engine_and_uses_them_all(cli, drive, engines, tmp_path, out):
    assert cli("run", write_study(tmp_path, engines.model, [prompt("a"), prompt("b")]), "--out", out).code == 0
    [local] = engines.pids()
    command = ("replicate", out, "--model", "vllm/weights", "--executable", "./vllm", "--out", "again")
    asked = drive(*command).ends_with(2)
    assert ("runs this on the cluster's nodes" in asked, engines.pids()) == (True, [local]), asked

    (engines.folder / "stall").touch()
    driver = drive(*command, "--yes")
    wait_for(lambda: len(engines.pids("stalled")) == 2 or driver.process.poll() is not None, 90)
    (engines.folder / "stall").unlink()
    said = driver.ends_with(0)

    assert sorted(engines.env(pid)["NODE"] for pid in engines.pids() if pid != local) == ["head", "second"]
    assert ("Of 2 episodes, 2 matched" in said, "under the original's plan hash" in said) == (True, True), said


def test_a_node_must_have_the_pinned_plugin(drive, tmp_path, out):
    install(tmp_path / "site", "reciting")
    program = {"adapter": "command", "model": "echo", "executable": "sh", "args": ["-c", "cat >/dev/null; printf yes"]}
    study = write_blocks(tmp_path, program, [{"kind": "recite", "lines": ["a"]}])

    def run():
        return drive("run", study, "--out", out, first="import sys; sys.path.insert(0, 'site')")

    said = run().ends_with(2)
    assert ("On node " in said, "it is not installed" in said, "pip install reciting==1.0" in said) == (True,) * 3, said
    assert stored_receipts(out, "boot") == []

    # Ray puts the driver's working folder on its workers' path, and these nodes share its disk.
    install(tmp_path, "reciting")
    run().ends_with(0)
    assert [record["status"] for record in read_lines(out / "records.jsonl")] == ["PROVEN"]
