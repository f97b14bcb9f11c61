"""Watches a command's system calls for what a snapshot would miss: limits, sends, and files that are gone again.

The kernel holds each such call until the supervisor has seen it: see seccomp_unotify(2). This needs no privilege. It
only observes, and confines nothing: the namespaces and the other filter do that.
"""

# ruff: noqa: PTH110, PTH116, PTH208
import _socket
import ctypes
import os
import select
import stat

from studyseal.harness.sandbox.inside.frames import (
    LIMIT,
    PRUNED,
    PRUNED_UNSEEN,
    READ_BYTES,
    WITHDRAWN,
    WITHDRAWN_UNSEEN,
    Record,
)
from studyseal.harness.sandbox.inside.processes import address_space_bytes, list_processes, process_of
from studyseal.harness.sandbox.inside.sink import Destination, Sink, plain_address

# From the kernel's seccomp.h and unistd.h. They are the same on x86-64 and AArch64.
SET_MODE_FILTER, NEW_LISTENER, CONTINUE = 1, 8, 1
RECEIVE, SEND = 0xC0502100, 0xC0182101
PIDFD_OPEN, PIDFD_GETFD = 434, 438
STEP_BYTES = 8
LONGEST_PATH = 4096

libc = ctypes.CDLL(None, use_errno=True)

SOCKADDR_IN, SOCKADDR_IN6 = 16, 24
# Stands for an address or a path in the memory of a process that cannot be read.
UNKNOWN = "unknown"


class Call(ctypes.Structure):
    """A system call that the kernel holds, as struct seccomp_notif."""

    _fields_ = (
        ("id", ctypes.c_uint64),
        ("thread", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("number", ctypes.c_int32),
        ("arch", ctypes.c_uint32),
        ("instruction", ctypes.c_uint64),
        ("arguments", ctypes.c_uint64 * 6),
    )

    def read(self, address: int, size: int) -> bytes:
        """Read the caller's memory. Raises PermissionError if it has made itself undumpable."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, address % 2**63)
        finally:
            os.close(memory)

    def path(self, address: int) -> bytes:
        """The absolute form of the path at `address`."""
        given = self.read(address, LONGEST_PATH).partition(b"\0")[0]
        return os.path.realpath(os.path.join(b"/proc/%d/cwd" % self.thread, given))  # noqa: PTH118

    def descriptor(self, number: int) -> int:
        """A duplicate of one of the caller's descriptors."""
        process = _checked(libc.syscall(PIDFD_OPEN, process_of(self.thread), 0))
        try:
            return _checked(libc.syscall(PIDFD_GETFD, process, ctypes.c_int(number), 0))
        finally:
            os.close(process)


class _Answer(ctypes.Structure):
    """struct seccomp_notif_resp."""

    _fields_ = (
        ("id", ctypes.c_uint64),
        ("value", ctypes.c_int64),
        ("error", ctypes.c_int32),
        ("flags", ctypes.c_uint32),
    )


class _Program(ctypes.Structure):
    """struct sock_fprog."""

    _fields_ = (("steps", ctypes.c_ushort), ("code", ctypes.c_char_p))


class GitObjects:
    """Keeps each object file that git writes during a command, in case the same command deletes it again."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._room = budget
        self._written: dict[bytes, bytes] = {}
        self._unseen: bytes | None = None

    def keep(self, source: bytes, target: bytes) -> None:
        """Keep a file that is being linked into place, as git does with each new object or pack."""
        folder, _, name = target.rpartition(b"/")
        above, _, own = folder.rpartition(b"/")
        if not above.endswith(b"/objects") or not (len(own) == 2 or name.endswith(b".pack")):
            return
        if name.startswith(b".tmp-"):
            # `git repack` renames .tmp-PID-pack-ID.pack to pack-ID.pack.
            target = folder + b"/" + name.split(b"-", 2)[-1]
        descriptor = os.open(source, os.O_RDONLY | os.O_NONBLOCK)
        try:
            info = os.fstat(descriptor)
            if len(target) + info.st_size > self._room:
                self.missed(target)
            elif stat.S_ISREG(info.st_mode):
                self._room -= len(target) + info.st_size
                self._written[target] = os.read(descriptor, info.st_size)
        finally:
            os.close(descriptor)

    def missed(self, path: bytes) -> None:
        self._unseen = self._unseen or path

    def finish(self) -> list[Record]:
        """Records for the objects that are gone at the command's end. The snapshot has the others."""
        records = [(PRUNED, path, data) for path, data in sorted(self._written.items()) if not os.path.exists(path)]
        self.budget -= sum(len(path) + len(data) for _, path, data in records)
        records += [(PRUNED_UNSEEN, self._unseen, b"")] if self._unseen else []
        self._room, self._written, self._unseen = self.budget, {}, None
        return records


class SharedFiles:
    """Keeps what a command puts where others can see it, in case the same command replaces or deletes it again.

    `places` are files and folders. They are looked at whenever a process or a program starts.
    """

    def __init__(self, places: list[bytes], budget: int) -> None:
        self._places, self._most_bytes, self._budget = places, budget, budget
        # The files that an earlier command left, which its snapshot has.
        self._stored: dict[bytes, bytes] = {}
        self._latest: dict[bytes, bytes] = {}
        self._records: list[Record] = []
        self._unseen: bytes | None = None

    def start(self) -> None:
        self._stored, self._latest, self._records, self._unseen = self._read_all(), {}, [], None

    def look(self) -> None:
        """Record each version that is gone since the last look. A file that has only grown has withdrawn nothing."""
        now = self._read_all()
        for path, data in self._latest.items():
            if data == self._stored.get(path) or now.get(path, b"").startswith(data):
                continue
            if len(path) + len(data) > self._budget:
                self._unseen = path
            else:
                self._budget -= len(path) + len(data)
                self._records.append((WITHDRAWN, path, data))
        self._latest = now

    def finish(self) -> list[Record]:
        self.look()
        return self._records + ([(WITHDRAWN_UNSEEN, self._unseen, b"")] if self._unseen else [])

    def _read_all(self) -> dict[bytes, bytes]:
        files, paths, room = {}, list(self._places), self._most_bytes
        for path in paths:
            try:
                info = os.stat(path, follow_symlinks=False)
                if stat.S_ISDIR(info.st_mode):
                    paths += [path + b"/" + name for name in sorted(os.listdir(path))]
                elif info.st_size > room:
                    self._unseen = path
                elif stat.S_ISREG(info.st_mode):
                    room -= info.st_size
                    files[path] = _read(path, info.st_size)
            except OSError:
                # The command is running, and has just removed it or has locked it against everyone.
                continue
        return files


class Watch:
    """The watch over one command. `hit` names the limits that it has reached, which include filling one of `mounts`."""

    def __init__(
        self,
        names: dict[int, str],
        limits: dict[str, int],
        sink: Sink,
        objects: GitObjects,
        shared: SharedFiles,
        mounts: tuple[str, ...],
    ) -> None:
        self.names, self.limits, self.sink, self.objects = names, limits, sink, objects
        self._shared, self._mounts = shared, mounts
        self._most_threads = 1
        self._start()

    def finish(self) -> list[Record]:
        """Records of the limits, git objects and shared files that were seen since the last call, or the start."""
        self.check_disk()
        records = [(LIMIT, name, b"") for name in sorted(self.hit)] + self.objects.finish() + self._shared.finish()
        self._start()
        return records

    def _start(self) -> None:
        self.hit: set[bytes] = set()
        self._shared.start()
        # A mount that is full already was filled by the setup on purpose, or by a command that is marked for it.
        self._with_room = [path for path in self._mounts if os.statvfs(path).f_bavail]

    def serve(self, listener: int) -> None:
        """Look at one call that the kernel holds, and then let it go ahead or give it a result."""
        if call := _receive(listener):
            if (result := self._look_at(call)) is None:
                answer = _Answer(call.id, flags=CONTINUE)
            else:
                answer = _Answer(call.id, value=max(result, 0), error=min(result, 0))
            libc.ioctl(listener, ctypes.c_ulong(SEND), ctypes.byref(answer))

    def _look_at(self, call: Call) -> int | None:
        """Note what a call shows. Returns None to let it go ahead, or else its result, with an error as -errno."""
        name, arguments = self.names[call.number], call.arguments
        try:
            if name == "connect":
                return self._connect(call)
            if name == "sendto":
                return self._send(call)
            if name == "mmap":
                self._allocate(call.thread, arguments[1])
            elif name == "link":
                self.objects.keep(call.path(arguments[0]), call.path(arguments[1]))
            elif name == "linkat":
                self.objects.keep(call.path(arguments[1]), call.path(arguments[3]))
            else:
                # A program that found the disk full has ended by the time that the next one starts and clears it.
                self.check_disk()
                self._shared.look()
                if name != "execve":
                    self._fork()
        except PermissionError:
            if name in ("connect", "sendto"):
                self.sink.missed(UNKNOWN)
            else:
                self.objects.missed(UNKNOWN.encode())
        except OSError:
            # A bad pointer, path or descriptor, which the kernel will report itself, or a caller that has been killed.
            pass
        return None

    def check_disk(self) -> None:
        if not all(os.statvfs(path).f_bavail for path in self._with_room):
            self.hit.add(b"disk")

    def _fork(self) -> None:
        """Note whether this fork meets the limit. Threads are counted only after enough forks to reach it."""
        if self._most_threads >= self.limits["processes"] and b"processes" not in self.hit:
            self._most_threads = sum(process.threads for process in list_processes())
            if self._most_threads >= self.limits["processes"]:
                self.hit.add(b"processes")
        self._most_threads += 1

    def _allocate(self, thread: int, size: int) -> None:
        if address_space_bytes(thread) + size > self.limits["memory_bytes"]:
            self.hit.add(b"memory")

    def _connect(self, call: Call) -> int | None:
        number, address, size = call.arguments[:3]
        destination = self._elsewhere(call, address, size)
        return self.sink.connect(call.descriptor(number), destination) if destination else None

    def _send(self, call: Call) -> int | None:
        _, data, length, _, address, size = call.arguments
        if not (destination := self._elsewhere(call, address, size)):
            return None
        sent = call.read(data, min(length, READ_BYTES))
        self.sink.record_datagram(destination, sent)
        return len(sent)

    def _elsewhere(self, call: Call, address: int, size: int) -> Destination | None:
        """The destination of a call, if the command takes it for another machine."""
        destination = destination_of(call.read(address, min(size, SOCKADDR_IN6)))
        return destination if destination and self.sink.stands_in_for(destination[0]) else None


def install_filter(seccomp_call: int, code: bytes, supervisor: _socket.socket) -> None:
    """Put this process and all that it starts under the filter, and hand the supervisor the listener."""
    program = _Program(len(code) // STEP_BYTES, code)
    listener = _checked(libc.syscall(seccomp_call, SET_MODE_FILTER, NEW_LISTENER, ctypes.byref(program)))
    send_descriptor(supervisor, listener)


def send_descriptor(to: _socket.socket, descriptor: int) -> None:
    to.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, bytes(ctypes.c_int(descriptor)))])


def listener_from(child: _socket.socket) -> int | None:
    """The listener that a child sent from `install_filter`, or None if it failed there."""
    _, passed, _, _ = child.recvmsg(1, _socket.CMSG_LEN(ctypes.sizeof(ctypes.c_int)), _socket.MSG_CMSG_CLOEXEC)
    return ctypes.c_int.from_buffer_copy(passed[0][2]).value if passed else None


def destination_of(sockaddr: bytes) -> Destination | None:
    family, port = int.from_bytes(sockaddr[:2], "little"), int.from_bytes(sockaddr[2:4])
    if family == _socket.AF_INET and len(sockaddr) >= SOCKADDR_IN:
        return _socket.inet_ntop(family, sockaddr[4:8]), port
    if family == _socket.AF_INET6 and len(sockaddr) >= SOCKADDR_IN6:
        return plain_address((_socket.inet_ntop(family, sockaddr[8:24]), port))
    return None


def _receive(listener: int) -> Call | None:
    """The next call that is held, or None if a signal has ended it meanwhile."""
    # select also reports a listener whose processes have all ended, and on older kernels reading that blocks.
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    if not any(events & select.POLLIN for _, events in waiting.poll(0)):
        return None
    call = Call()
    return call if libc.ioctl(listener, ctypes.c_ulong(RECEIVE), ctypes.byref(call)) == 0 else None


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def _read(path: bytes, size: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOATIME)
    try:
        return os.read(descriptor, size)
    finally:
        os.close(descriptor)
