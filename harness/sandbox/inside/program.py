"""Runs an agent program: a command that lives through many observations, one at each of its model requests."""

import _socket
import resource
import select

from studyseal.harness.sandbox.inside.command import Command, Ending, Shell, files_in_use, lower_limit, write_files
from studyseal.harness.sandbox.inside.frames import HERE, OBSERVE, RESUME, Record, receive_request, send_reply
from studyseal.harness.sandbox.inside.freeze import freeze, thaw
from studyseal.harness.sandbox.inside.processes import Clock
from studyseal.harness.sandbox.inside.sink import Sink
from studyseal.harness.sandbox.inside.snapshot import STATE_FOLDER, WRITABLE, Snapshots
from studyseal.harness.sandbox.inside.watch import send_descriptor

RELAY_ADDRESS = ("127.0.0.1", 18400)
OPEN_FILES = 4096
MOST_STATE_FILES = 100_000
GAP = b"\n[...]\n"


def hand_over_relay(harness: int) -> None:
    """Listen on the sandbox's loopback, and pass that socket to the harness over the socket `harness`."""
    listener, to_harness = _socket.socket(), _socket.socket(fileno=harness)
    listener.bind(RELAY_ADDRESS)
    listener.listen()
    send_descriptor(to_harness, listener.fileno())
    listener.close()
    to_harness.close()


class LastingSink(Sink):
    """A sink that can also report while processes are alive and connected to it."""

    def take_closed(self) -> list[Record]:
        """The requests so far. A connection that is still open goes on, and is reported whole once it has closed."""
        while ready := [number for numbers in select.select(*self.waits_for(), [], 0) for number in numbers]:
            self.serve(ready)
        still_open, aimed_at, self.open = self.open, self._aimed_at, {}
        ongoing = [connection.recording for connection in still_open.values()]
        self.recorded = [recording for recording in self.recorded if recording not in ongoing]
        records = self.finish()
        self.open, self.recorded, self._aimed_at = still_open, ongoing, aimed_at
        return records


class Program(Command):
    """One run of an agent program, which writes its own `files` first.

    Its time starts again at each model request, and does not run until the model has answered.
    """

    MOUNTS = (*WRITABLE, STATE_FOLDER)
    # Under this name, the shell that starts the program leaves BASH_ENV to the program's commands.
    SHELL_NAME = b"sh"

    def __init__(self, shell: Shell, sink: LastingSink, files: dict[bytes, bytes], snapshots: Snapshots) -> None:
        super().__init__(shell)
        self._sink, self._files, self._snapshots = sink, files, snapshots
        self._waits_for_model = False
        self._unanswered_heartbeats = 0
        # The end of what did not fit in the output.
        self._overflow = b""

    def _prepare_process(self) -> None:
        """JavaScript engines reserve far more address space than they use, so only resident memory is bounded."""
        lower_limit(resource.RLIMIT_NOFILE, OPEN_FILES)
        # An earlier run may have left a link or a pipe in a file's place, so the supervisor does not write them itself.
        write_files(self._files)

    def _hear_harness(self) -> Ending | None:
        request = receive_request()
        if request == HERE:
            self._unanswered_heartbeats -= 1
        elif request == OBSERVE:
            self._observe()
            self._waits_for_model = True
        elif request == RESUME:
            self._clock, self._waits_for_model = Clock(running=True), False
        else:
            return (b"stopped", None, b"") if self._reap() else (b"exit", self._exit_code, b"")
        return None

    def _observe(self) -> None:
        frozen: list[int] = []
        try:
            freeze(frozen)
            requests = self._sink.take_closed()
            status = self._status((b"running", None, b""))
            records = self._watch.finish() + requests + self._snapshots.take(of_program=True)
        finally:
            thaw(frozen)
        send_reply(status, records)

    def _is_out_of_time(self, seconds: float) -> bool:
        return not self._waits_for_model and super()._is_out_of_time(seconds)

    def _is_asleep(self, ready: list[int]) -> bool:
        """A program whose request the harness is too busy to read sleeps too. So sleep counts only while it answers."""
        if self._waits_for_model or not super()._is_asleep(ready) or self._unanswered_heartbeats > 0:
            return False
        self._send_heartbeat()
        return True

    def _send_heartbeat(self) -> None:
        self._unanswered_heartbeats += 1
        super()._send_heartbeat()

    def _has_too_many_files(self) -> bool:
        return super()._has_too_many_files() or files_in_use((STATE_FOLDER,)) > MOST_STATE_FILES

    def _read_output(self) -> bool:
        """What a program prints is not what its model sees, so too much of it ends nothing."""
        any_read, most = super()._read_output(), self._shell.limits["output_bytes"]
        self._overflow = (self._overflow + self._output[most:])[-most:]
        del self._output[most:]
        return any_read

    def _status(self, ending: Ending) -> list[bytes]:
        """The output is the start of what was printed since the last observation, and after a failure its end too."""
        ended, code, note = ending
        while self._read_output():
            pass
        output, most = bytes(self._output) + self._overflow + note, self._shell.limits["output_bytes"]
        if len(output) > most and (code or ended == b"timeout"):
            output = output[: most // 2 - len(GAP)] + GAP + output[-(most // 2) :]
        self._output, self._overflow = bytearray(), b""
        return [ended, b"" if code is None else b"%d" % code, output[:most]]
