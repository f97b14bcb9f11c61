"""What the scheduler does with any backend, shown with one that loses its replicas. ray/ has the real cluster."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager, nullcontext

import pytest

from studyseal.harness.errors import RunStoppedError
from studyseal.harness.evidence.folder import RunFolder
from studyseal.harness.runner.backend import Cluster, ReplicaLostError
from studyseal.harness.runner.local import LocalBackend
from studyseal.harness.runner.run import run_plan
from studyseal.harness.study.plan import resolve
from studyseal.harness.study.schema import load_study
from studyseal.progress import Progress
from tests.support import read_lines, stored_receipts, write_challenges

PROGRAM = {"adapter": "command", "model": "echo", "executable": "/bin/sh", "args": ["-c", "cat >/dev/null; printf yes"]}
ROWS = [{"id": f"t{number}", "prompt": "Say yes.", "expected": "yes"} for number in range(5)]


class Losing(LocalBackend):
    """Each replica is lost in the attempt after its first `lifetime` ones."""

    def __init__(self, state, models, lifetime):
        super().__init__(state, models, asyncio.Semaphore())
        self.lifetime = lifetime

    @asynccontextmanager
    async def replica(self, label, number):
        async with super().replica(label, number) as replica:
            booted, lives = replica.booted, iter(range(self.lifetime))

            @asynccontextmanager
            async def doomed(*args):
                async with booted(*args) as server:
                    collect = server.collect

                    async def until_lost(*args):
                        if next(lives, None) is None:
                            raise ReplicaLostError("It went away.")
                        return await collect(*args)

                    server.collect = until_lost
                    yield server

            replica.booted = doomed
            yield replica


@pytest.mark.parametrize(("lifetime", "boots", "records"), [(1, 5, 5), (0, 3, 0)])
def test_a_lost_replica_starts_again_for_as_long_as_episodes_end(tmp_path, out, lifetime, boots, records):
    resolved = resolve(load_study(write_challenges(tmp_path, PROGRAM, ROWS, concurrency=1)))
    cluster = Cluster(False, lambda state, models, _: Losing(state, models, lifetime))
    with nullcontext() if records else pytest.raises(RunStoppedError, match="keeps losing its workers"):
        asyncio.run(run_plan(resolved, RunFolder(out), Progress(), cluster))
    assert len(stored_receipts(out, "boot")) == boots
    assert [record["status"] for record in read_lines(out / "records.jsonl")] == ["PROVEN"] * records


def test_a_run_without_a_cluster_imports_nothing_of_ray(tmp_path, out):
    report = "import atexit, sys; atexit.register(lambda: print([m for m in sys.modules if 'ray' in m.split('.')]))"
    code = f"{report}\nfrom studyseal.harness.cli.main import main\nmain()"
    command = [sys.executable, "-c", code, "run", write_challenges(tmp_path, PROGRAM, ROWS[:1]), "--out", out]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()[-1] == "[]"
