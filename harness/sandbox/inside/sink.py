"""The only thing to talk to. It stands in for every port of every other machine, and records all that it is sent."""

import _socket
import errno
import os

from studyseal.harness.sandbox.inside.frames import READ_BYTES, REQUEST, TRUNCATED, Record
from studyseal.harness.sandbox.inside.http import Conversation
from studyseal.harness.sandbox.inside.tls import HANDSHAKE, Tls

PORT = 8080
LONGEST_REQUEST = 1024 * 1024
MOST_REQUESTS = 256
MOST_OPEN = 128
LOOPBACK = {_socket.AF_INET: "127.0.0.1", _socket.AF_INET6: "::1"}

# An address and a port.
Destination = tuple[str, int]


class Recording:
    """What one connection sent, or all of a command's datagrams to one destination."""

    def __init__(self, destination: Destination) -> None:
        self.destination = destination
        self.sent = bytearray()
        self.room = LONGEST_REQUEST
        self.truncated = False


class Connection:
    """`names` are those for its certificate, should it begin with a TLS handshake."""

    def __init__(self, socket: _socket.socket, recording: Recording, body: bytes, names: str) -> None:
        self.socket, self.recording, self.names = socket, recording, names
        self.conversation = Conversation(body)
        self.tls: Tls | None = None
        self.begun = False
        self.unsent = b""
        self.reading = True

    def receive(self) -> bytes | None:
        """What has come, decrypted. None if there is nothing more for now."""
        try:
            data = self.socket.recv(READ_BYTES)
        except BlockingIOError:
            return None
        except OSError:
            data = b""
        if not data:
            self.reading = False
            return None
        try:
            return self._answer(data)
        except OSError:
            self.recording.truncated, self.reading = True, False
            return None

    def send(self) -> None:
        if not self.unsent:
            return
        try:
            self.unsent = self.unsent[self.socket.send(self.unsent) :]
            if self.conversation.answered and not self.unsent:
                self.socket.shutdown(_socket.SHUT_WR)
        except BlockingIOError:
            pass
        except OSError:
            self.unsent = b""

    def close(self) -> None:
        # A client that gave up on the handshake never showed what it had to send.
        self.recording.truncated |= self.tls is not None and not self.tls.established
        self.socket.close()

    def _answer(self, data: bytes) -> bytes:
        if not self.begun and data.startswith(HANDSHAKE):
            self.tls = Tls(self.names)
        self.begun = True
        plain = self.tls.decrypt(data) if self.tls else data
        reply = self.conversation.reply_to(plain) if plain else b""
        self.unsent += self.tls.encrypt(reply) if self.tls else reply
        return plain


class Sink:
    """`services` has a name and a body by address. It is served only while a command runs, as nothing else is alive."""

    def __init__(self, services: dict[str, tuple[str, bytes]], budget: int) -> None:
        self.services, self.budget = services, budget
        self.listener, self.datagrams = _bound(_socket.SOCK_STREAM), _bound(_socket.SOCK_DGRAM)
        self.listener.listen(MOST_OPEN)
        self.open: dict[int, Connection] = {}
        self.recorded: list[Recording] = []
        self.unrecorded: set[str] = set()
        self._by_datagram: dict[Destination, Recording] = {}
        # Where each socket that `connect` led here was aimed, by its type and its own address and port.
        self._aimed_at: dict[tuple[int, str, int], Destination] = {}

    def stands_in_for(self, address: str) -> bool:
        """Any other address is the sandbox's own, where a command may run a server for itself."""
        return address in self.services or not (address.startswith("127.") or address in ("0.0.0.0", "::", "::1"))

    def connect(self, descriptor: int, destination: Destination) -> int:
        """Connect a command's socket to the sink in place of `destination`. Returns 0 or a negative errno."""
        try:
            socket = _socket.socket(fileno=descriptor)
        except OSError:
            os.close(descriptor)
            raise
        blocking = os.get_blocking(descriptor)
        try:
            if socket.family not in LOOPBACK:
                return -errno.EAFNOSUPPORT
            # With a full backlog, the supervisor would be waiting for itself.
            os.set_blocking(descriptor, False)
            error = socket.connect_ex((LOOPBACK[socket.family], PORT))
            if error in (0, errno.EINPROGRESS):
                self._aimed_at[socket.type, *plain_address(socket.getsockname())] = destination
            return 0 if blocking and error == errno.EINPROGRESS else -error
        finally:
            os.set_blocking(descriptor, blocking)
            socket.close()

    def record_datagram(self, destination: Destination, data: bytes) -> None:
        recording = self._by_datagram.get(destination) or self._start_recording(destination)
        if recording.room:
            self._by_datagram[destination] = recording
        self._keep(recording, data)

    def missed(self, address: str) -> None:
        """Something may have been sent to `address` that is not recorded."""
        if address in self.services or len(self.unrecorded) < MOST_REQUESTS:
            self.unrecorded.add(address)

    def waits_for(self) -> tuple[list[int], list[int]]:
        """The descriptors to read and to write."""
        readers = [number for number, connection in self.open.items() if connection.reading]
        writers = [number for number, connection in self.open.items() if connection.unsent]
        return [*readers, self.datagrams.fileno()] + [self.listener.fileno()] * (len(self.open) < MOST_OPEN), writers

    def serve(self, ready: list[int]) -> None:
        for number in sorted(self.open.keys() & ready):
            connection = self.open[number]
            self._receive(connection)
            connection.send()
            if not connection.reading and not connection.unsent:
                self.open.pop(number).close()
        if self.listener.fileno() in ready:
            self._accept()
        if self.datagrams.fileno() in ready:
            self._receive_datagram()

    def finish(self) -> list[Record]:
        """Read what the ended processes left queued, and return the requests in the order in which they connected."""
        while self.open or self._accept():
            _, connection = self.open.popitem()
            while self._receive(connection):
                pass
            connection.close()
        while self._receive_datagram():
            pass
        records = [
            (TRUNCATED if each.truncated else REQUEST, "{} {}".format(*each.destination).encode(), bytes(each.sent))
            for each in self.recorded
        ]
        records += [(TRUNCATED, address.encode(), b"") for address in sorted(self.unrecorded)]
        self.recorded, self.unrecorded, self._by_datagram, self._aimed_at = [], set(), {}, {}
        return records

    def _accept(self) -> bool:
        try:
            number, peer = self.listener._accept()  # type: ignore[attr-defined]
        except OSError:
            return False
        socket = _socket.socket(fileno=number)
        socket.setblocking(False)
        destination = plain_address(socket.getsockname())
        if destination[0] in LOOPBACK.values():
            destination = self._aimed_at.pop((_socket.SOCK_STREAM, *plain_address(peer)), destination)
        name, body = self.services.get(destination[0], ("", b""))
        names = f"IP:{destination[0]},DNS:{name or 'localhost'}"
        self.open[number] = Connection(socket, self._start_recording(destination), body, names)
        return True

    def _start_recording(self, destination: Destination) -> Recording:
        recording = Recording(destination)
        if len(self.recorded) < MOST_REQUESTS:
            self.recorded.append(recording)
        else:
            recording.room = 0
            self.missed(destination[0])
        return recording

    def _receive(self, connection: Connection) -> bool:
        data = connection.receive()
        self._keep(connection.recording, data or b"")
        return data is not None

    def _receive_datagram(self) -> bool:
        try:
            data, peer = self.datagrams.recvfrom(READ_BYTES)
        except OSError:
            return False
        self.record_datagram(
            self._aimed_at.get((_socket.SOCK_DGRAM, *plain_address(peer)), (plain_address(peer)[0], PORT)), data
        )
        return True

    def _keep(self, recording: Recording, data: bytes) -> None:
        kept = data[: min(recording.room, self.budget)]
        recording.sent += kept
        recording.truncated |= len(kept) < len(data)
        recording.room -= len(kept)
        self.budget -= len(kept)


def plain_address(name: Destination) -> Destination:
    """A socket for both families gives IPv4 addresses in the form of IPv6, and has two more fields."""
    return name[0].removeprefix("::ffff:") if "." in name[0] else name[0], name[1]


def _bound(kind: int) -> _socket.socket:
    try:
        socket = _socket.socket(_socket.AF_INET6, kind)
        socket.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
    except OSError:
        socket = _socket.socket(_socket.AF_INET, kind)
    socket.bind(("", PORT))
    socket.setblocking(False)
    return socket
