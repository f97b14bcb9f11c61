"""The time that a command has used, which does not depend on what else the machine is doing."""

import os
import time

from studyseal.harness.sandbox.inside.processes import Process, census

SAMPLE_SECONDS = 0.05


class Clock:
    """Adds the CPU time of all of a command's processes to the time in which every one of them slept or was blocked.

    Waiting for a core or for the supervisor is in neither. The kernel counts CPU time exactly. Sleep is sampled, since
    the kernel's count of time spent waiting for a core is lost with each process that ends.
    """

    def __init__(self) -> None:
        self._earlier_commands = _reaped_cpu()
        self._own_cpu: dict[int, float] = {}
        self._cpu = self._slept = self._served = 0.0
        self._sampled_at = time.monotonic()
        self._was_asleep = False

    @property
    def seconds(self) -> float:
        return self._cpu + self._slept + self._served

    @property
    def until_next_sample(self) -> float:
        return max(0.0, self._sampled_at + SAMPLE_SECONDS - time.monotonic())

    def count_cpu(self) -> bool:
        """Returns whether every process is asleep."""
        processes = census()
        self._own_cpu |= {process.pid: process.own_cpu for process in processes}
        living = sum(process.own_cpu + process.children_cpu for process in processes)
        # A parent that ignores SIGCHLD is not given its children's time, so what was seen of them is kept too.
        self._cpu = max(self._cpu, _reaped_cpu() - self._earlier_commands + living, sum(self._own_cpu.values()))
        # A census takes time, in which one process can wake another and end. A second one shows that.
        sleepers = _sleepers(processes)
        return bool(sleepers) and sleepers == _sleepers(census())

    def count_service(self, cpu_seconds: float) -> None:
        """The supervisor's work for the command. Otherwise one that kept it busy would hardly ever run out of time."""
        self._served += cpu_seconds

    def count_sleep(self, asleep: bool) -> None:
        now = time.monotonic()
        if asleep:
            # After a late sample, a command that was busy at the one before may have waited for a core all along.
            self._slept += now - self._sampled_at if self._was_asleep else SAMPLE_SECONDS
        self._sampled_at, self._was_asleep = now, asleep


def _sleepers(processes: list[Process]) -> list[int]:
    """Every pid if all are asleep, and otherwise none."""
    return [] if any(process.wants_cpu for process in processes) else [process.pid for process in processes]


def _reaped_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system
