"""Two system call filters: one closes what namespaces and limits leave open, and one shows calls to the supervisor."""

import errno
import platform
import socket
import struct

# Each pair of numbers is for x86-64 and AArch64, from the kernel's unistd.h and audit.h.
MACHINES = ("x86_64", "aarch64")
ARCH = (0xC000003E, 0xC00000B7)
SOCKET = (41, 198)
PRLIMIT = (302, 261)
# These fail as if the kernel lacked them.
REMOVED_CALLS = {
    # The launcher's keyring is inherited, and the kernel's log is the host's.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "syslog": (103, 116),
    # These hold memory that no limit counts.
    "memfd_create": (319, 279),
    "memfd_secret": (447, 447),
    "shmget": (29, 194),
    "semget": (64, 190),
    "msgget": (68, 186),
    # No tool here needs these, and io_uring makes sockets without the call that is filtered below.
    "io_uring_setup": (425, 425),
    "ptrace": (101, 117),
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}
# Others, such as a virtual machine's vsock, are not confined to a network namespace. 16 is netlink.
SOCKET_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, 16)
SECCOMP = (317, 277)
# The kernel holds these until inside/watch.py has seen them. None marks a call that AArch64 lacks.
WATCHED_CALLS = {
    "connect": (42, 203),
    "sendto": (44, 206),
    "mmap": (9, 222),
    "link": (86, None),
    "linkat": (265, 37),
    "execve": (59, 221),
    "clone": (56, 220),
    "clone3": (435, 435),
    "fork": (57, None),
    "vfork": (58, None),
}
# When memory runs out, the C library's last try is a mapping of at least this size.
LARGE_MAPPING = 1024 * 1024
MAP_FIXED, MAP_ANONYMOUS, MAP_NORESERVE = 0x10, 0x20, 0x4000

LOAD, AND, IF_EQUAL, IF_AT_LEAST, RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
NUMBER_AT, ARCH_AT, FIRST_ARGUMENT_AT = 0, 4, 16
ALLOW, FAIL, NOTIFY = 0x7FFF0000, 0x00050000, 0x7FC00000
X32_BIT = 0x40000000


def confining_filter() -> bytes:
    """The filter that refuses calls, in classic BPF, as bubblewrap's --seccomp reads it."""
    column = MACHINES.index(platform.machine())
    missing = _step(RETURN, FAIL | errno.ENOSYS)
    steps = [_step(LOAD, ARCH_AT), _step(IF_EQUAL, ARCH[column], yes=1), missing]
    steps += [_step(LOAD, NUMBER_AT), _step(IF_AT_LEAST, X32_BIT, no=1), missing]
    for numbers in REMOVED_CALLS.values():
        steps += [_step(IF_EQUAL, numbers[column], no=1), missing]
    steps += _only_with(SOCKET[column], SOCKET_FAMILIES, errno.EAFNOSUPPORT)
    # A process may lower the limits of any other that has its uid, and so could starve the supervisor.
    steps += _only_with(PRLIMIT[column], (0,), errno.EPERM)
    return b"".join([*steps, _step(RETURN, ALLOW)])


def watch_filter(*, allocations: bool = True) -> tuple[int, bytes, dict[int, str]]:
    """The filter that shows calls to the supervisor, after the number of the call that installs it.

    The last value has the name of each watched call by its number. `allocations` matter only where address space is
    limited.
    """
    column = MACHINES.index(platform.machine())
    names = {number: name for name, numbers in WATCHED_CALLS.items() if (number := numbers[column]) is not None}
    names = {number: name for number, name in names.items() if allocations or name != "mmap"}
    allow, notify = _step(RETURN, ALLOW), _step(RETURN, NOTIFY)
    conditions = {
        # Without an address, the socket is connected, and that was seen.
        "sendto": [*_if_argument_reaches(4, 1), notify, allow],
        # A fixed mapping replaces another, and malloc does without the heaps that it reserves for threads.
        "mmap": [
            _step(LOAD, _argument_at(3)),
            _step(AND, MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE),
            *(_step(IF_EQUAL, MAP_ANONYMOUS, yes=1), allow),
            *(*_if_argument_reaches(1, LARGE_MAPPING), notify, allow),
        ],
    }
    # The other filter refuses another architecture's calls, and a refusal outranks a notification.
    steps = [_step(LOAD, NUMBER_AT)]
    for number, name in names.items():
        then = conditions.get(name, [notify])
        steps += [_step(IF_EQUAL, number, no=len(then)), *then]
    return SECCOMP[column], b"".join([*steps, allow]), names


def _if_argument_reaches(index: int, least: int) -> list[bytes]:
    """Steps that skip the next one if the argument is below `least`. BPF reads its halves one at a time."""
    high = [_step(LOAD, _argument_at(index) + 4), _step(IF_AT_LEAST, 1, yes=2)]
    return [*high, _step(LOAD, _argument_at(index)), _step(IF_AT_LEAST, least, no=1)]


def _argument_at(index: int) -> int:
    return FIRST_ARGUMENT_AT + 8 * index


def _only_with(call: int, first_arguments: tuple[int, ...], error: int) -> list[bytes]:
    """Steps that make a call fail with `error`, unless it has one of these first arguments."""
    steps = [_step(LOAD, FIRST_ARGUMENT_AT)]
    for allowed in first_arguments:
        steps += [_step(IF_EQUAL, allowed, no=1), _step(RETURN, ALLOW)]
    steps.append(_step(RETURN, FAIL | error))
    return [_step(IF_EQUAL, call, no=len(steps)), *steps]


def _step(code: int, value: int, yes: int = 0, no: int = 0) -> bytes:
    """One BPF instruction. For a test, `yes` and `no` are how many steps it skips."""
    return struct.pack("=HBBI", code, yes, no, value)
