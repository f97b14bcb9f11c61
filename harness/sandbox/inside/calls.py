"""System calls at which the kernel holds a command until the supervisor has seen them: see seccomp_unotify(2).

This needs no privilege. It only observes, and confines nothing: the namespaces and the other filter do that.
"""

import _socket
import ctypes
import os
import select

from studyseal.harness.sandbox.inside.processes import process_of

# From the kernel's seccomp.h and unistd.h. They are the same on x86-64 and AArch64.
SET_MODE_FILTER, NEW_LISTENER, CONTINUE = 1, 8, 1
RECEIVE, SEND = 0xC0502100, 0xC0182101
PIDFD_OPEN, PIDFD_GETFD = 434, 438
STEP_BYTES = 8
LONGEST_PATH = 4096

libc = ctypes.CDLL(None, use_errno=True)


class Call(ctypes.Structure):
    """struct seccomp_notif."""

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
        """The caller's memory. Raises PermissionError if it has made itself undumpable."""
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


def submit(seccomp_call: int, code: bytes, supervisor: _socket.socket) -> None:
    """Put this process and all that it starts under the filter, and hand the supervisor the listener."""
    program = _Program(len(code) // STEP_BYTES, code)
    listener = _checked(libc.syscall(seccomp_call, SET_MODE_FILTER, NEW_LISTENER, ctypes.byref(program)))
    supervisor.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, bytes(ctypes.c_int(listener)))])


def listener_from(child: _socket.socket) -> int | None:
    """None if the child could not `submit`."""
    _, passed, _, _ = child.recvmsg(1, _socket.CMSG_LEN(ctypes.sizeof(ctypes.c_int)), _socket.MSG_CMSG_CLOEXEC)
    return ctypes.c_int.from_buffer_copy(passed[0][2]).value if passed else None


def receive(listener: int) -> Call | None:
    """None if a signal has ended the call meanwhile."""
    # select also reports a listener whose processes have all ended, and on older kernels reading that blocks.
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    if not any(events & select.POLLIN for _, events in waiting.poll(0)):
        return None
    call = Call()
    return call if libc.ioctl(listener, ctypes.c_ulong(RECEIVE), ctypes.byref(call)) == 0 else None


def answer(listener: int, call: Call, result: int | None) -> None:
    """With None the call goes ahead. Otherwise it returns `result`, in which an error is a negative errno."""
    given = _Answer(call.id, 0, 0, CONTINUE) if result is None else _Answer(call.id, max(result, 0), min(result, 0), 0)
    libc.ioctl(listener, ctypes.c_ulong(SEND), ctypes.byref(given))


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
