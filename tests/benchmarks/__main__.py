"""Studyseal beside Inspect AI, a bare loop and DuckDB: make bench, or python -m tests.benchmarks [PART]..."""

import argparse
import os
import platform
import sys

from tests.benchmarks.contenders import INSPECT, ROOT, STUDYSEAL, instant_server
from tests.benchmarks.episode_parts import EpisodeBench
from tests.benchmarks.measure import measure
from tests.benchmarks.workloads import CONCURRENCY

PARTS = (
    *("short", "logprobs", "scale", "tables", "help", "busy", "replicas"),
    # The last runs a fake server in this process, whose memory each later child would start from.
    *("determinism", "repeats", "agents", "programs", "commands", "findings", "lockstep"),
)
PROCESSOR = "import cpuinfo; print(cpuinfo.get_cpu_info().get('brand_raw', 'an unnamed processor'))"


def machine():
    processor = measure(sys.executable, "-c", PROCESSOR).printed.strip()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    ours = measure(STUDYSEAL, "--version").printed.strip()
    theirs = measure(INSPECT, "--version").printed.strip() if INSPECT.exists() else "not installed"
    return (
        f"{processor}, {os.cpu_count()} cores, {memory:.0f} GiB, {platform.system()}, "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}\n"
        f"Studyseal {ours}, Inspect AI {theirs}, concurrency {CONCURRENCY}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default, all")
    parser.add_argument("--size", type=float, default=1, help="multiply every count by this; the targets are for 1")
    given = parser.parse_args()
    if unknown := set(given.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}. The parts are: {', '.join(PARTS)}")
    if not INSPECT.exists() and {"short", "logprobs", "help", "agents"} & set(given.parts or PARTS):
        parser.error("Inspect AI has no environment yet. `make bench` installs it")
    (ROOT / "build").mkdir(exist_ok=True)
    print(machine(), flush=True)
    targets = []
    with instant_server() as server:
        # Not under /tmp, which may be in memory, where fsync costs nothing.
        bench = EpisodeBench(server, ROOT / "build", given.size)
        for part in given.parts or PARTS:
            print(f"\n{part}", flush=True)
            targets += getattr(bench, part)()
    print("", *targets, sep="\n")


if __name__ == "__main__":
    main()
