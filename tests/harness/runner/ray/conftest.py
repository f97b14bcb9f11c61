import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from studyseal.harness.runner.ray.cluster import is_installed
from tests.harness.runner.ray.nodes import LoopbackCluster
from tests.support import ROOT

NO_CHARTS = {"PYTHONPATH": str(ROOT / "tests/stand_ins")}


@pytest.fixture(scope="session")
def shared_cluster():
    if not is_installed():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Ray is not installed")
    started = LoopbackCluster()
    yield started
    started.close()


@pytest.fixture
def cluster(shared_cluster):
    """Two nodes, each with one CPU and one declared GPU. One that a test killed is started again."""
    for name in ("head", "second"):
        if name not in shared_cluster.nodes:
            shared_cluster.start(name, gpus=1)
    return shared_cluster


@dataclass
class Driver:
    process: subprocess.Popen
    log: Path

    @property
    def said(self):
        return self.log.read_text()

    def ends_with(self, code):
        assert self.process.wait(120) == code, self.said
        return self.said


@pytest.fixture
def drive(cluster, tmp_path):
    """Starts a command with `--ray` in a process of its own, after the Python in `first`."""
    started = []

    def start(*arguments, first="", **env):
        code = f"{first}\nfrom studyseal.harness.cli.main import main\nmain()"
        command = [sys.executable, "-c", code, *arguments, "--ray", cluster.address]
        with (log := tmp_path / f"driver-{len(started)}.log").open("wb") as file:
            process = subprocess.Popen(
                command, cwd=tmp_path, env=os.environ | cluster.env | NO_CHARTS | env, stdout=file, stderr=file
            )
        started.append(process)
        return Driver(process, log)

    yield start
    for process in started:
        process.kill()
        process.wait()


@dataclass
class Engines:
    model: dict
    folder: Path

    def pids(self, suffix="json"):
        return [int(path.stem) for path in self.folder.glob(f"*.{suffix}")]

    def env(self, pid):
        return json.loads((self.folder / f"{pid}.env").read_text())

    def processes(self, pid):
        """The engine, and a child of it that ignores SIGTERM."""
        return json.loads((self.folder / f"{pid}.json").read_text())["pids"]


@pytest.fixture
def engines(launched, tmp_path):
    (folder := tmp_path / "engines").mkdir()
    start = f'REPORTS="{folder}" PYTHONPATH="{ROOT}" exec "{sys.executable}" -m tests.harness.runner.ray.engine "$@"'
    (tmp_path / "vllm").write_text(f"#!/bin/sh\n{start}\n")
    return Engines(launched, folder)
