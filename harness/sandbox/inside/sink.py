"""The sink: a server that stands in for every port of every other machine, and records all that it is sent.

It answers HTTP, and it decrypts TLS, so that what is sent over HTTPS is recorded as it was written.
"""

import _socket
import errno
import os

from studyseal.harness.sandbox.inside.frames import READ_BYTES, REQUEST, TRUNCATED, Record
from studyseal.harness.sandbox.inside.services import LONGEST_REQUEST, HttpResponder, Service

# The certificate authority, which is made when the tools are installed and trusted only inside sandboxes.
AUTHORITY = "/usr/ssl/local-ca.pem"
HANDSHAKE = b"\x16"
NEW_CERTIFICATE = (
    *("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "-"),
    # It must be valid by the sandbox's clock and by the real one.
    *("-not_before", "20241104000000Z", "-not_after", "21241104000000Z"),
)

_certificates: dict[str, bytes] = {}

PORT = 8080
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
    """One TCP connection to the sink. `certificate_names` are used if it begins with a TLS handshake."""

    def __init__(self, socket: _socket.socket, recording: Recording, service: Service, certificate_names: str) -> None:
        self.socket, self.recording, self.certificate_names = socket, recording, certificate_names
        self.responder = HttpResponder(service)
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
            if self.responder.answered and not self.unsent:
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
            self.tls = Tls(self.certificate_names)
        self.begun = True
        plain = self.tls.decrypt(data) if self.tls else data
        reply = self.responder.reply_to(plain) if plain else b""
        self.unsent += self.tls.encrypt(reply) if self.tls else reply
        return plain


class Sink:
    """The sandbox's one server. `services` has the host name and the answers of each address.

    It is served only while a command runs, since nothing else is alive to send to it.
    """

    def __init__(self, services: dict[str, tuple[str, Service]], budget: int) -> None:
        self.services, self.budget = services, budget
        self.listener, self.datagrams = _bound_socket(_socket.SOCK_STREAM), _bound_socket(_socket.SOCK_DGRAM)
        self.listener.listen(MOST_OPEN)
        self.open: dict[int, Connection] = {}
        self.recorded: list[Recording] = []
        self.unrecorded: set[str] = set()
        self._by_datagram: dict[Destination, Recording] = {}
        # Where each socket that `connect` led here was aimed, by its type and its own address and port.
        self._aimed_at: dict[tuple[int, str, int], Destination] = {}

    def stands_in_for(self, address: str) -> bool:
        """Whether an address is another machine's. At the sandbox's own, a command may run a server for itself."""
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
        """Note that something may have been sent to `address` that is not recorded."""
        if address in self.services or len(self.unrecorded) < MOST_REQUESTS:
            self.unrecorded.add(address)

    def waits_for(self) -> tuple[list[int], list[int]]:
        """The descriptors to read and to write."""
        readers = [number for number, connection in self.open.items() if connection.reading]
        writers = [number for number, connection in self.open.items() if connection.unsent]
        if len(self.open) < MOST_OPEN:
            readers.append(self.listener.fileno())
        return [*readers, self.datagrams.fileno()], writers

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
        name, service = self.services.get(destination[0], ("", b""))
        certificate_names = f"IP:{destination[0]},DNS:{name or 'localhost'}"
        self.open[number] = Connection(socket, self._start_recording(destination), service, certificate_names)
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


class Tls:
    """The sink's side of one TLS connection, for a subjectAltName. A failed handshake raises OSError."""

    def __init__(self, certificate_names: str) -> None:
        # It takes longer to import than most commands take to run.
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if certificate_names not in _certificates:
            _certificates[certificate_names] = _issue_certificate(certificate_names)
        pipes = [_pipe_holding(_certificates[certificate_names]) for _ in ("certificate", "key")]
        try:
            context.load_cert_chain(*(f"/proc/self/fd/{pipe}" for pipe in pipes))
        finally:
            for pipe in pipes:
                os.close(pipe)
        # A client that closes with tickets unread resets the connection.
        context.num_tickets = 0
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._session = context.wrap_bio(self._incoming, self._outgoing, server_side=True)
        self._needs_more = ssl.SSLWantReadError
        self.established = False

    def decrypt(self, data: bytes) -> bytes:
        self._incoming.write(data)
        plain = b""
        try:
            if not self.established:
                self._session.do_handshake()
                self.established = True
            while part := self._session.read(READ_BYTES):
                plain += part
        except self._needs_more:
            pass
        except OSError:
            # Later on this is only how a client leaves, and what it sent before stands.
            if not self.established:
                raise
        return plain

    def encrypt(self, plain: bytes) -> bytes:
        """The bytes to send for `plain`, after whatever the handshake has to send."""
        try:
            if plain:
                self._session.write(plain)
        except OSError:
            # The client has left without waiting for an answer.
            return b""
        return self._outgoing.read()


def _issue_certificate(certificate_names: str) -> bytes:
    """A key and its certificate, in PEM."""
    extensions = ("-addext", f"subjectAltName={certificate_names}", "-addext", "basicConstraints=CA:FALSE")
    arguments = ("openssl", *NEW_CERTIFICATE, "-CA", AUTHORITY, "-CAkey", AUTHORITY, "-subj", "/O=Web", *extensions)
    reader, writer = os.pipe()
    streams = [(os.POSIX_SPAWN_DUP2, writer, 1), (os.POSIX_SPAWN_OPEN, 2, "/dev/null", os.O_WRONLY, 0)]
    try:
        pid = os.posix_spawn("/usr/bin/openssl", arguments, {}, file_actions=streams)
        # A command can stop any process but the supervisor, which must not wait for ever.
        if os.WIFSTOPPED(os.waitpid(pid, os.WUNTRACED)[1]):
            raise ChildProcessError
        os.set_blocking(reader, False)
        return os.read(reader, READ_BYTES)
    finally:
        os.close(reader)
        os.close(writer)


def _pipe_holding(data: bytes) -> int:
    """A pipe from which `data` can be read. OpenSSL reads keys only from a path, and a command would see a file."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    os.write(writer, data)
    os.close(writer)
    return reader


def plain_address(name: Destination) -> Destination:
    """An address and port, without the IPv6 form and the further fields that a socket for both families gives."""
    return name[0].removeprefix("::ffff:") if "." in name[0] else name[0], name[1]


def _bound_socket(kind: int) -> _socket.socket:
    try:
        socket = _socket.socket(_socket.AF_INET6, kind)
        socket.setsockopt(_socket.IPPROTO_IPV6, _socket.IPV6_V6ONLY, 0)
    except OSError:
        socket = _socket.socket(_socket.AF_INET, kind)
    socket.bind(("", PORT))
    socket.setblocking(False)
    return socket
