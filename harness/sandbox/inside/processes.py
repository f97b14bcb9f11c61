"""What /proc says of a command's processes, and the clock that measures its time whatever else the machine is doing."""

# ruff: noqa: PTH123, PTH208
import os
import time

# The fields of a stat line, counted from the one after the program's name. See proc_pid_stat(5).
STATE, PARENT, FLAGS, OWN_CPU, CHILDREN_CPU, THREADS, ADDRESS_SPACE = 0, 1, 6, slice(11, 13), slice(13, 15), 17, 20
PF_FORKNOEXEC = 0x40
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
RESIDENT = (b"RssAnon:", b"RssShmem:")

SAMPLE_SECONDS = 0.05


class Process:
    """One running process. CPU times are in seconds, and `children_cpu` is that of the children it has waited for."""

    def __init__(self, pid: int, stat: list[bytes]) -> None:
        self.pid, self.parent = pid, int(stat[PARENT])
        self.has_run_exec = not int(stat[FLAGS]) & PF_FORKNOEXEC
        self.own_cpu = sum(map(int, stat[OWN_CPU])) / TICKS_PER_SECOND
        self.children_cpu = sum(map(int, stat[CHILDREN_CPU])) / TICKS_PER_SECOND
        self.threads = max(1, int(stat[THREADS]))
        stats = {pid: stat} if self.threads == 1 else {n: _stat(f"{pid}/task/{n}") for n in _numbered(f"{pid}/task")}
        # R stands for both running and waiting for a core. A thread that has just ended was running.
        self.states = {thread: fields[STATE] if fields else b"R" for thread, fields in stats.items()}
        self.wants_cpu = b"R" in self.states.values()


class Clock:
    """Adds the CPU time of all of a command's processes to the time in which every one of them slept or was blocked.

    Waiting for a core or for the supervisor is in neither. The kernel counts CPU time exactly. Sleep is sampled, since
    the kernel's count of time spent waiting for a core is lost with each process that ends.

    If the processes are `running` already, the time that they have used is left out.
    """

    def __init__(self, *, running: bool = False) -> None:
        earlier = list_processes() if running else []
        self._earlier_cpu = _reaped_cpu() + sum(process.own_cpu + process.children_cpu for process in earlier)
        self._earlier_own_cpu = {process.pid: process.own_cpu for process in earlier}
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
        """Bring the CPU time up to date, and return whether every process is asleep."""
        processes = list_processes()
        self._own_cpu |= {each.pid: each.own_cpu - self._earlier_own_cpu.get(each.pid, 0) for each in processes}
        living = sum(process.own_cpu + process.children_cpu for process in processes)
        # A parent that ignores SIGCHLD is not given its children's time, so what was seen of them is kept too.
        self._cpu = max(self._cpu, _reaped_cpu() - self._earlier_cpu + living, sum(self._own_cpu.values()))
        # Listing takes time, in which one process can wake another and end. A second list shows that.
        sleepers = _sleepers(processes)
        return bool(sleepers) and sleepers == _sleepers(list_processes())

    def count_service(self, cpu_seconds: float) -> None:
        """Charge the supervisor's work to the command, or one that kept it busy would hardly run out of time."""
        self._served += cpu_seconds

    def count_sleep(self, asleep: bool) -> None:
        now = time.monotonic()
        if asleep:
            # After a late sample, a command that was busy at the one before may have waited for a core all along.
            self._slept += now - self._sampled_at if self._was_asleep else SAMPLE_SECONDS
        self._sampled_at, self._was_asleep = now, asleep


def list_processes() -> list[Process]:
    return [Process(pid, stat) for pid in _pids() if (stat := _stat(str(pid)))]


def resident_bytes() -> int:
    """The memory that all of a command's processes use, without programs' files, which they share."""
    lines = (line for pid in _pids() for line in _read(f"{pid}/status").splitlines())
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(RESIDENT))


def address_space_bytes(thread: int) -> int:
    stat = _stat(f"{thread}/task/{thread}")
    return int(stat[ADDRESS_SPACE]) if stat else 0


def process_of(thread: int) -> int:
    return int(_read(f"{thread}/status").partition(b"\nTgid:")[2].partition(b"\n")[0] or thread)


def _pids() -> list[int]:
    return [pid for pid in _numbered("") if pid != 1]


def _numbered(folder: str) -> list[int]:
    try:
        return [int(name) for name in os.listdir(f"/proc/{folder}") if name.isdigit()]
    except OSError:
        return []


def _stat(folder: str) -> list[bytes]:
    return _read(f"{folder}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    """A file under /proc, or nothing if its process has ended."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _sleepers(processes: list[Process]) -> list[int]:
    """Every pid if all are asleep, and otherwise none."""
    return [] if any(process.wants_cpu for process in processes) else [process.pid for process in processes]


def _reaped_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system
