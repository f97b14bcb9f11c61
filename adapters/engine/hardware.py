"""The processors that a launched engine can use."""

import csv
import functools
import os
import platform
import shutil
import subprocess
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    name: str
    memory: str
    driver: str


def visible_gpus(selection: str | None = None) -> list[Gpu]:
    """The NVIDIA GPUs that `selection` picks, in its order. It defaults to CUDA_VISIBLE_DEVICES."""
    return list(gpus_by_name(selection).values())


def gpus_by_name(selection: str | None = None) -> dict[str, Gpu]:
    """The visible GPUs, by a name that CUDA_VISIBLE_DEVICES takes. Each card has one name, however it was picked."""
    if not shutil.which("nvidia-smi"):
        return {}
    query = ["nvidia-smi", "--query-gpu=index,uuid,name,memory.total,driver_version", "--format=csv,noheader"]
    listing = subprocess.run(query, capture_output=True, text=True, check=False)
    rows = list(csv.reader(listing.stdout.splitlines(), skipinitialspace=True)) if listing.returncode == 0 else []
    selection = os.environ.get("CUDA_VISIBLE_DEVICES") if selection is None else selection
    if selection is None:
        return {row[0]: Gpu(*row[2:]) for row in rows}
    picked = {}
    for wanted in map(str.strip, selection.split(",")):
        matches = [row for row in rows if wanted == row[0] or (wanted.startswith("GPU-") and row[1].startswith(wanted))]
        if matches:
            picked[matches[0][0]] = Gpu(*matches[0][2:])
        elif wanted.startswith("MIG-") and rows:
            picked[wanted] = Gpu("MIG instance", "unknown", rows[0][4])
        else:
            break  # CUDA ignores everything from the first entry that it does not know.
    return picked


def allowed_cores() -> list[int]:
    """The cores that this process may run on. A job scheduler may allow fewer than the machine has."""
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def usable_cores() -> int:
    return len(allowed_cores())


@functools.cache
def processor() -> str | None:
    """The CPU's model name. Cached, since py-cpuinfo takes a second."""
    import cpuinfo

    name: str | None = cpuinfo.get_cpu_info().get("brand_raw")
    return name


def describe_machine(selection: str | None = None) -> dict[str, object]:
    """This machine as a boot receipt gives it, with the GPUs that `selection` picks."""
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": processor(),
        "cores": usable_cores(),
        "gpus": [vars(gpu) for gpu in visible_gpus(selection)],
    }
