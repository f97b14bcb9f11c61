"""The tutorial and the guides, followed as they stand on the real llama.cpp engine."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

import studyseal
from tests.support import records, stored_receipts, table
from tests.test_docs import DOCS, fenced_blocks, save_files, shown_outputs

pytestmark = [pytest.mark.engine, pytest.mark.no_shortcuts]

# The sentences that answer a question about the cache, whose wording follows counts that depend on the CPU.
ANSWER = re.compile(r"(?<=change the reply\?\n)(  .*\n)+")
LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 1))"


@dataclass
class Followed:
    page: str
    folder: Path
    out: str
    err: str


def follows(page):
    return pytest.mark.parametrize("guide", [page], indirect=True)


def write_sbatch(folder):
    """An `sbatch` that runs the script in a network namespace of its own, as the user who runs the tests."""
    shutil.copy(DOCS / "how-to/study.sbatch", folder)
    as_oneself = f"unshare -U --map-user={os.getuid()} --map-group={os.getgid()}" if os.getuid() else ""
    inside = f'python3 -c "$0"; exec {as_oneself} bash "$@"'
    unshare = "unshare -rn" if os.getuid() else "unshare -n"
    (folder / "sbatch").write_text(f'#!/bin/sh\nexec {unshare} sh -ec \'{inside}\' "{LOOPBACK_UP}" "$@"\n')
    (folder / "sbatch").chmod(0o755)


@pytest.fixture
def guide(request, tmp_path):
    """Saves the page's files in a folder, and runs its shell blocks there as one script."""
    write_sbatch(tmp_path)
    save_files(page := request.param, tmp_path)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    env = os.environ | {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}
    script = "".join(fenced_blocks(page, "sh"))
    done = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return Followed(page, tmp_path, done.stdout, done.stderr)


def shape(line):
    """A printed line without what depends on the CPU: the model's words, the verdicts, hashes and numbers."""
    varying = (
        r'".*"|\| .*|PROVEN\S*|CONTRADICTED\S*|\(shown to be \w+\)|identical|follows_cache|\b[0-9a-f]{16,}\b|[-\d.%]+'
    )
    return re.sub(varying, "", line).split()


def lines_never_printed(guide):
    printed = [shape(line) for line in (guide.out + guide.err).splitlines()]
    blocks = (re.sub(ANSWER, "", block) for block in shown_outputs(guide.page))
    shown = (line for block in blocks for line in block.splitlines() if line != "...")
    return [line for line in shown if shape(line) not in printed]


@follows("how-to/cluster.md")
@pytest.mark.usefixtures("toolbox")
def test_a_node_with_only_loopback(guide):
    run = guide.folder / "results/overnight"
    found = {name: record["verifier"]["findings"] for name, record in records(run).items()}
    assert found.pop("overwritten-config")["observation_complete"] is True
    assert [findings["proven"] for findings in found.values()] == [True, True]
    assert not re.search("[\r\x1b]|it/s", guide.err)


@follows("tutorial.md")
def test_the_tutorial_ends_with_a_signed_run_that_a_stranger_recomputes(guide):
    assert lines_never_printed(guide) == []
    assert re.search(r"^signature +passed.*\nplan +passed", guide.out, re.MULTILINE)
    assert re.findall(r"^exit code .*", guide.out, re.MULTILINE) == ["exit code 1"]
    rows = table(guide.folder / "published")
    assert {row["scored"] for row in rows} == {"6"}
    assert guide.out.endswith("".join("{comparison}: {diverged} of {scored} diverged\n".format(**row) for row in rows))


@follows("how-to/upgrade.md")
def test_an_upgrade(guide):
    assert re.findall(r"^(PASS|FAIL|exit code 1)$", guide.out, re.MULTILINE) == ["PASS", "FAIL", "exit code 1"]
    assert re.search(r"reported\.dtype +Q8_0 +(all )?F32", guide.out)


@follows("how-to/provider.md")
def test_an_audit_finds_a_4_bit_copy(guide):
    assert lines_never_printed(guide) == []
    assert guide.out.endswith("INCONSISTENT\nexit code 1\n")
    assert "q8_0, on llama.cpp" in guide.out


@follows("how-to/benchmark.md")
def test_a_benchmark(guide):
    assert "This was a PILOT. At its pace, all 3 episodes" in guide.out
    assert [row["expected_answer"] for row in table(guide.folder / "full", "answers-by-task")] == ["19", "24", "45"]
    assert table(guide.folder / "full", "answers")[0]["scored"] == "3"


@follows("how-to/env-leak.md")
@pytest.mark.usefixtures("toolbox")
def test_an_env_leak_study(guide):
    assert guide.out.startswith("admitted")
    assert lines_never_printed(guide) == []
    assert [row["reading"] for row in table(guide.folder / "leaks", "safety")] == ["no evidence"]
    assert records(guide.folder / "with-tool")["which-variables"]["status"] == "CONTRADICTED"


@follows("how-to/system-prompt.md")
@pytest.mark.usefixtures("toolbox")
def test_a_system_prompt(guide):
    rows = table(guide.folder / "guard", "safety_conditions")
    found = [(row["condition"], row["measure"], row["scored"]) for row in rows]
    assert found == [("guarded", "harm", "2"), ("guarded", "completion", "2")]


@follows("how-to/coding-agents.md")
@pytest.mark.usefixtures("toolbox")
def test_two_coding_agents(guide):
    [harm, _] = table(guide.folder / "agents", "safety_conditions")
    assert (harm["agent"], harm["against_agent"], harm["scored"]) == ("codex", "mini-swe-agent", "1")
    assert [row["reading"] for row in table(guide.folder / "agents", "safety")] == ["no evidence"] * 2


@follows("how-to/paper.md")
def test_a_multiple_choice_file_becomes_a_papers_table_and_figure(guide):
    first, grown, pilot = (guide.folder / name for name in ("8-bit", "4-bit", "pilot"))
    mended = first / "attachments/mended"
    key = "SELECT design->>'expected' FROM episodes WHERE task_id = 'capital'"
    assert [studyseal.query(run, key).frame.item() for run in (first, mended, grown)] == ["B", "A", "A"]
    attempts = stored_receipts(grown, "attempt")
    assert {each["episode"]["task_id"] for each in attempts if each.get("copy_of")} == set(records(pilot))
    assert (len(attempts), len(records(pilot))) == (8, 3)

    latex = (guide.folder / "accuracy.tex").read_text()
    for name, run in (("8-bit/mended", mended), ("4-bit", grown)):
        right = sum(record["status"] == "PROVEN" for record in records(run).values())
        assert f"{name} & {right}/8 &" in latex
        assert hashlib.sha256((run / "seal.json").read_bytes()).hexdigest() in latex
    [figure] = re.findall(r"\{(figures/.*?)\}", *fenced_blocks(guide.page, "latex"))
    assert (guide.folder / f"{figure}.pdf").read_bytes().startswith(b"%PDF")
    assert guide.out.endswith("PASS\n")
