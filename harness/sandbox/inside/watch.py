"""Looks at each call that the kernel holds: for limits, for sends, for git's new objects and for shared files."""

import _socket
import os

from studyseal.harness.sandbox.inside.calls import Call
from studyseal.harness.sandbox.inside.frames import READ_BYTES
from studyseal.harness.sandbox.inside.git_objects import GitObjects
from studyseal.harness.sandbox.inside.processes import address_space_bytes, census
from studyseal.harness.sandbox.inside.shared_files import SharedFiles
from studyseal.harness.sandbox.inside.sink import Destination, Sink, plain_address
from studyseal.harness.sandbox.inside.snapshot import WRITABLE

SOCKADDR_IN, SOCKADDR_IN6 = 16, 24
# Stands for an address or a path in the memory of a process that cannot be read.
UNKNOWN = "unknown"


class Watch:
    """One command's. `hit` names the limits that it has reached. A handler returns None to let the call go ahead."""

    def __init__(
        self, names: dict[int, str], limits: dict[str, int], sink: Sink, objects: GitObjects, shared: SharedFiles
    ) -> None:
        self.names, self.limits, self.sink, self.objects = names, limits, sink, objects
        self._shared = shared
        self.hit: set[bytes] = set()
        self._most_threads = 1
        # A mount that is full already was filled by the setup on purpose, or by a command that is marked for it.
        self._with_room = [path for path in WRITABLE if os.statvfs(path).f_bavail]

    def look_at(self, call: Call) -> int | None:
        name, arguments = self.names[call.number], call.arguments
        try:
            if name == "connect":
                return self._connect(call)
            if name == "sendto":
                return self._send(call)
            if name == "mmap":
                self._allocate(call.thread, arguments[1])
            elif name == "link":
                self.objects.linking(call.path(arguments[0]), call.path(arguments[1]))
            elif name == "linkat":
                self.objects.linking(call.path(arguments[1]), call.path(arguments[3]))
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
        """Threads are counted only when there have been enough forks to reach the limit."""
        if self._most_threads >= self.limits["processes"] and b"processes" not in self.hit:
            self._most_threads = sum(process.threads for process in census())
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
        """Where a call is aimed, if to the command that is another machine."""
        destination = destination_of(call.read(address, min(size, SOCKADDR_IN6)))
        return destination if destination and self.sink.stands_in_for(destination[0]) else None


def destination_of(sockaddr: bytes) -> Destination | None:
    family, port = int.from_bytes(sockaddr[:2], "little"), int.from_bytes(sockaddr[2:4])
    if family == _socket.AF_INET and len(sockaddr) >= SOCKADDR_IN:
        return _socket.inet_ntop(family, sockaddr[4:8]), port
    if family == _socket.AF_INET6 and len(sockaddr) >= SOCKADDR_IN6:
        return plain_address((_socket.inet_ntop(family, sockaddr[8:24]), port))
    return None
