"""Runs custom SQL, which may be a stranger's, in a child process with limits on its time and memory.

A process can always be killed, whereas DuckDB cannot be interrupted in every kind of work.
"""

import os
import pickle
import resource
import subprocess
import sys
from pathlib import Path

from studyseal.analysis.database import Result, TableError, run_custom, run_of

# Both limits grow with the size of the run.
SECONDS, RUN_BYTES_PER_SECOND = 5, 10 * 10**6
MEMORY_BYTES, MEMORY_PER_RUN_BYTE = 4 * 2**30, 4
# How much each file counts towards that size. Compressed receipts count for about what they unpack to.
WEIGHTS = {"*.jsonl": 1, "receipts/*.jsonl": 1, "receipts/*.jsonl.zst": 20}


def run_in_child(folder: Path, *, partial: bool) -> list[Result]:
    """The result of each table of a run or an attachment."""
    run = run_of(folder)
    size = sum(path.stat().st_size * weight for pattern, weight in WEIGHTS.items() for path in run.glob(pattern))
    seconds = float(os.environ.get("STUDYSEAL_SQL_SECONDS") or SECONDS) + size / RUN_BYTES_PER_SECOND
    arguments = [str(folder.resolve()), str(partial), str(MEMORY_BYTES + MEMORY_PER_RUN_BYTE * size)]
    # -P keeps the current folder, which may be the stranger's, off the import path.
    command = [sys.executable, "-P", "-m", __name__, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, bufsize=0) as child:
        assert child.stdout is not None
        try:
            # The clock starts at the child's first byte, since starting Python takes a while on a slow disk.
            child.stdout.read(1)
            answer = child.communicate(timeout=seconds)[0]
        except subprocess.TimeoutExpired:
            raise TableError(
                f"plan.json: its custom SQL did not finish in {seconds:.0f} seconds. STUDYSEAL_SQL_SECONDS allows more."
            ) from None
        finally:
            child.kill()
    if child.returncode or not answer:
        raise TableError("plan.json: its custom SQL ran out of memory, or crashed DuckDB.")
    results: list[Result] | TableError = pickle.loads(answer)
    if isinstance(results, TableError):
        raise results
    return results


def _child(folder: str, partial: str, memory_bytes: str) -> None:
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (int(memory_bytes), int(memory_bytes)))
    print(flush=True)
    try:
        pickle.dump(run_custom(Path(folder), partial=partial == "True"), sys.stdout.buffer)
    except TableError as error:
        pickle.dump(error, sys.stdout.buffer)


if __name__ == "__main__":
    _child(*sys.argv[1:])
