"""What /proc says of a command's processes. The fields of a stat line are in proc_pid_stat(5)."""

# ruff: noqa: PTH123, PTH208
import os

# Counted from the field after the program's name.
STATE, OWN_CPU, CHILDREN_CPU, THREADS, ADDRESS_SPACE = 0, slice(11, 13), slice(13, 15), 17, 20
TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")
RESIDENT = (b"RssAnon:", b"RssShmem:")


class Process:
    """CPU times are in seconds. `children_cpu` is that of the children that it has waited for."""

    def __init__(self, pid: int, stat: list[bytes]) -> None:
        self.pid = pid
        self.own_cpu = sum(map(int, stat[OWN_CPU])) / TICKS_PER_SECOND
        self.children_cpu = sum(map(int, stat[CHILDREN_CPU])) / TICKS_PER_SECOND
        self.threads = max(1, int(stat[THREADS]))
        stats = [stat] if self.threads == 1 else [_stat(f"{pid}/task/{name}") for name in _numbered(f"{pid}/task")]
        # R stands for both running and waiting for a core.
        self.wants_cpu = any(not thread or thread[STATE] == b"R" for thread in stats)


def census() -> list[Process]:
    return [Process(pid, stat) for pid in _pids() if (stat := _stat(str(pid)))]


def resident_bytes() -> int:
    """Programs' own files are left out, since all processes share them."""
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
    """Nothing, if the process has ended."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
