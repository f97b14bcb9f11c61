"""The sink's side of TLS, so that what is sent over HTTPS is recorded as it was written."""

import os

from studyseal.harness.sandbox.inside.frames import READ_BYTES

# Made when the tools are installed, and trusted only inside sandboxes.
AUTHORITY = "/usr/ssl/local-ca.pem"
HANDSHAKE = b"\x16"
NEW_CERTIFICATE = ("req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc", "-keyout", "-")

_certificates: dict[str, bytes] = {}


class Tls:
    """One connection. `names` is its certificate's subjectAltName. A failed handshake raises OSError."""

    def __init__(self, names: str) -> None:
        # It takes longer to import than most commands take to run.
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if names not in _certificates:
            _certificates[names] = _issue(names)
        pipes = [_pipe_holding(_certificates[names]) for _ in ("certificate", "key")]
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
        """With whatever the handshake has to send."""
        try:
            if plain:
                self._session.write(plain)
        except OSError:
            # The client has left without waiting for an answer.
            return b""
        return self._outgoing.read()


def _issue(names: str) -> bytes:
    """A key and its certificate, in PEM."""
    extensions = ("-addext", f"subjectAltName={names}", "-addext", "basicConstraints=CA:FALSE")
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
    """OpenSSL reads keys only from a path, and the command would see any file."""
    reader, writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    os.write(writer, data)
    os.close(writer)
    return reader
