"""What this machine has for an engine: GPUs, cores and disk space."""

import csv
import functools
import os
import platform
import re
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

GIB = 2**30
# nvidia-smi refuses a whole query for one field that it does not know, and old drivers lack the last two.
FIELDS = ("index", "uuid", "name", "memory.total", "driver_version", "memory.free", "compute_cap", "mig.mode.current")
# It takes seconds to wake many cards, and never answers while one of them is stuck.
ANSWER_SECONDS = 30
# The nvidia-smi programs that did not answer. A process waits for each only once.
_silent: set[str] = set()


@dataclass(frozen=True)
class Gpu:
    """A card. `name`, `memory` and `driver` are nvidia-smi's words. `total` and `free` are bytes. None is unknown."""

    name: str
    memory: str
    driver: str
    capability: float | None = None
    total: int | None = None
    free: int | None = None


def visible_gpus(selection: str | None = None) -> list[Gpu]:
    """The NVIDIA GPUs that `selection` picks, in its order. It defaults to CUDA_VISIBLE_DEVICES."""
    return list(gpus_by_name(selection).values())


def gpus_by_name(selection: str | None = None) -> dict[str, Gpu]:
    """The visible GPUs, by a name that CUDA_VISIBLE_DEVICES takes. Each card has one name, however it was picked."""
    rows, _ = _query()
    selection = os.environ.get("CUDA_VISIBLE_DEVICES") if selection is None else selection
    if selection is None:
        return {row[0]: _card(*row[2:]) for row in rows}
    picked = {}
    for wanted in map(str.strip, selection.split(",")):
        matches = [row for row in rows if wanted == row[0] or (wanted.startswith("GPU-") and row[1].startswith(wanted))]
        if matches:
            picked[matches[0][0]] = _card(*matches[0][2:])
        elif wanted.startswith("MIG-") and rows:
            picked[wanted] = Gpu("MIG instance", "unknown", rows[0][4])
        else:
            break  # CUDA ignores everything from the first entry that it does not know.
    return picked


def why_no_gpu() -> str:
    """The cause, where no GPU is visible."""
    rows, failure = _query()
    return "CUDA_VISIBLE_DEVICES selects no GPU" if rows else failure or "no NVIDIA GPU is visible"


def _query() -> tuple[list[list[str]], str | None]:
    """The FIELDS of each card, and what went wrong if nvidia-smi is there and gave none."""
    if not (program := shutil.which("nvidia-smi")):
        return [], None
    try:
        for fields in (FIELDS, FIELDS[:-1], FIELDS[:-2]):
            code, output = _ask(program, f"--query-gpu={','.join(fields)}")
            if code == 0:
                rows = csv.reader(output.splitlines(), skipinitialspace=True)
                # It prints its warnings among the rows.
                return [row[: len(fields)] for row in rows if len(row) >= 5 and row[0].isdecimal()], None
    except OSError as error:
        output = str(error)
    said = output.strip().partition("\n")[0].partition(". ")[0].rstrip(".")
    return [], f"nvidia-smi failed ({said or 'it gave no reason'})"


def _ask(program: str, query: str) -> tuple[int, str]:
    if program not in _silent:
        command = [program, query, "--format=csv,noheader"]
        process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        try:
            output = process.communicate(timeout=ANSWER_SECONDS)[0]
        except subprocess.TimeoutExpired:
            # `subprocess.run` would now wait for its end, and a process that is stuck in the driver has none.
            process.kill()
            _silent.add(program)
        else:
            return process.returncode, output
    raise TimeoutError(f"no answer in {ANSWER_SECONDS:g} seconds")


def _card(name: str, memory: str, driver: str, free: str = "", capability: str = "", mig: str = "") -> Gpu:
    sizes = [int(match[1]) * 2**20 for text in (memory, free) if (match := re.fullmatch(r"(\d+) MiB", text))]
    if memory == "[N/A]" and mig != "Enabled" and (system := Path("/proc/meminfo")).exists():
        # A chip such as the GB10 has no memory of its own, and shares the system's.
        sizes = [int(kib) * 2**10 for kib in re.findall(r"Mem(?:Total|Available): +(\d+)", system.read_text())]
    # With MIG an engine gets only a part of the card, whose size this query does not give.
    known = sizes if len(sizes) == 2 and mig != "Enabled" else ()
    return Gpu(name, memory, driver, float(capability) if re.fullmatch(r"\d+\.\d", capability) else None, *known)


def lack_of_space(writes: Iterable[tuple[Path, int]]) -> str | None:
    """Words for the first disk that has no room for these numbers of bytes. The folders need not exist yet."""
    by_disk: defaultdict[int, list[tuple[Path, int]]] = defaultdict(list)
    for folder, size in writes:
        # os.path.exists, unlike Path.exists, accepts a folder that may not be read.
        nearest = next(filter(os.path.exists, (folder.absolute(), *folder.absolute().parents)))
        by_disk[nearest.stat().st_dev].append((nearest, size))
    for places in by_disk.values():
        folder, needed = places[0][0], sum(size for _, size in places)
        if needed > (free := shutil.disk_usage(folder).free):
            return f"needs {needed / 1e9:.1f} GB on the disk of {folder}, which has {free / 1e9:.1f} GB free"
    return None


def allowed_cores() -> list[int]:
    """The cores that this process may run on. A job scheduler may allow fewer than the machine has."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(allowed_cores())


def main_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


@functools.cache
def processor() -> str | None:
    """The CPU's model name. Linux lists it on x86. Elsewhere py-cpuinfo finds it, which takes a second."""
    with suppress(OSError):
        if listed := re.search(r"^model name\s*: *(.*\S)", Path("/proc/cpuinfo").read_text("latin-1"), re.MULTILINE):
            return listed[1]
    import cpuinfo

    name: str | None = cpuinfo.get_cpu_info().get("brand_raw")
    return name


def describe_machine(selection: str | None = None) -> dict[str, object]:
    """This machine as a boot receipt gives it, with the GPUs that `selection` picks."""
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": processor(),
        "cores": usable_cores(),
        "gpus": [{"name": gpu.name, "memory": gpu.memory, "driver": gpu.driver} for gpu in visible_gpus(selection)],
    }
