"""Runs a stranger's SQL in a process of its own, since DuckDB cannot be interrupted in every kind of work."""

import os
import pickle
import resource
import subprocess
import sys
from pathlib import Path

from studyseal.analysis.database import Result, TableError, run_of, run_statements

SECONDS = 5
BYTES_PER_SECOND = 10 * 10**6
MEMORY_BYTES = 4 * 2**30
# What a run's size is made of. Compressed receipts count for about what they unpack to.
FILES = {"*.jsonl": 1, "receipts/*.jsonl": 1, "receipts/*.jsonl.zst": 20}


def run_apart(folder: Path, *, partial: bool) -> list[Result]:
    size = sum(
        path.stat().st_size * weight for pattern, weight in FILES.items() for path in run_of(folder).glob(pattern)
    )
    seconds = float(os.environ.get("STUDYSEAL_SQL_SECONDS") or SECONDS) + size / BYTES_PER_SECOND
    # -P keeps the current folder, which may be the stranger's, off the import path.
    command = [
        sys.executable,
        "-P",
        "-m",
        __name__,
        str(folder.resolve()),
        str(int(partial)),
        str(MEMORY_BYTES + 4 * size),
    ]
    try:
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as child:
            try:
                # Its first byte says that it has started, which on a slow disk takes a while.
                assert child.stdout is not None
                child.stdout.read(1)
                answer = child.communicate(timeout=seconds)[0]
            finally:
                child.kill()
    except subprocess.TimeoutExpired:
        raise TableError(
            f"plan.json: its custom SQL did not finish in {seconds:.0f} seconds. STUDYSEAL_SQL_SECONDS allows more."
        ) from None
    if child.returncode or not answer:
        raise TableError("plan.json: its custom SQL ran out of memory, or crashed DuckDB.")
    results: list[Result] | TableError = pickle.loads(answer)
    if isinstance(results, TableError):
        raise results
    return results


if __name__ == "__main__":
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (int(sys.argv[3]),) * 2)
    print(flush=True)
    try:
        pickle.dump(run_statements(Path(sys.argv[1]), partial=sys.argv[2] == "1", custom=True), sys.stdout.buffer)
    except TableError as error:
        pickle.dump(error, sys.stdout.buffer)
