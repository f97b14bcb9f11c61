"""The API in a real Jupyter kernel."""

import json
import re
import subprocess

import nbformat
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from tests.support import ROOT, prompt, read_lines, stored_receipts, table, wait_for, write_study

NOTEBOOK = ROOT / "docs/how-to/notebook.ipynb"


@pytest.fixture(autouse=True)
def _no_user_settings(tmp_path, monkeypatch):
    """A user's own `python3` kernel would be another environment's."""
    for name in ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))


@pytest.mark.engine
@pytest.mark.no_shortcuts
def test_the_notebook_runs_a_study_on_the_real_engine_and_plots_it(tmp_path):
    notebook = nbformat.read(NOTEBOOK, 4)
    NotebookClient(notebook, timeout=1200, resources={"metadata": {"path": tmp_path}}).execute()
    code_cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    plan, ran, rates, plot, episodes, shown, verified = (cell.outputs[-1].data for cell in code_cells)
    run = tmp_path / "results/notebook"
    rows = {row["comparison"]: row for row in table(run) if "/" in row["comparison"]}

    assert plan["text/plain"].startswith("Study notebook: 4 episodes")
    bars = [output.data["text/html"] for output in code_cells[1].outputs if output.output_type == "display_data"]
    assert (bars[-1].startswith('<progress value="4" max="4">'), ran["text/plain"]) == (True, "True")
    assert [row["scored"] for row in rows.values()] == ["4"] * 3
    assert all(name in rates["text/html"] for name in rows)
    points = re.findall(r'aria-label="share of prompts: ([\d.]+)%; comparison: ([\w/]+)"', plot["image/svg+xml"])
    assert {name: float(percent) / 100 for percent, name in points} == {n: float(r["rate"]) for n, r in rows.items()}
    assert plot["image/svg+xml"].count('aria-roledescription="rule mark"') == 3
    assert all(record["task_id"] in episodes["text/html"] for record in read_lines(run / "records.jsonl"))
    assert (list(shown), "\nVerdict: " in shown["text/plain"]) == (["text/plain"], True)
    assert "Verified. The seal's SHA-256 is" in verified["text/plain"]


def test_the_saved_notebook_has_its_plot_and_no_path_of_a_machine():
    text = NOTEBOOK.read_text("utf-8")
    assert ("image/svg+xml" in text, re.findall(r"(?<![\w.])/(?:home|root|tmp|work|Users)/\S*", text)) == (True, [])


@pytest.fixture
def kernel(launched, tmp_path):
    manager, client = start_new_kernel(cwd=tmp_path)
    yield manager, client
    client.stop_channels()
    manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_interrupting_the_kernel_stops_the_run_and_its_engine_and_the_same_call_resumes(
    kernel, launched, tmp_path, out
):
    manager, client = kernel
    write_study(tmp_path, launched, [{"id": "a", "prompt": "a" + " word" * 60}, prompt("slow")])
    call = "run = studyseal.run('study.yaml', out='run')"
    # The fake engine inherits this, and then takes that long over every prompt that does not start with "a".
    client.execute("import asyncio, os, studyseal; os.environ['FAKE_LATENCY'] = '120'", reply=True, timeout=60)
    # Jupyter handles an interrupt differently in a cell with `await`.
    for cell in (call, f"await asyncio.sleep(0)\n{call}"):
        client.execute(cell)
        while not shows_a_bar_at_one_of_two(client.get_iopub_msg(timeout=60)):
            pass
        engine = json.loads((tmp_path / "report.json").read_text())["pids"]
        assert any(map(is_running, engine))
        manager.interrupt_kernel()
        assert client.get_shell_msg(timeout=60)["content"]["ename"] == "KeyboardInterrupt"
        wait_for(lambda: not any(map(is_running, engine)))  # noqa: B023
        assert not (out / "seal.json").exists()
    resumed = client.execute(f"del os.environ['FAKE_LATENCY']\n{call}\nassert run.verified", reply=True, timeout=60)
    assert resumed["content"]["status"] == "ok", resumed["content"]
    finished = [each["episode"]["task_id"] for each in stored_receipts(out, "attempt") if "interrupted" not in each]
    assert finished == ["a", "slow"]


def shows_a_bar_at_one_of_two(message):
    assert message["msg_type"] != "error" or message["content"]["ename"] == "KeyboardInterrupt", message["content"]
    return message["content"].get("data", {}).get("text/html", "").startswith('<progress value="1" max="2">')


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")
