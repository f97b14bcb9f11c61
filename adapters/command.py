"""Any program, started once for each request. The request is JSON on its stdin, and its stdout is the answer."""

import asyncio
import base64
import os
import shutil
import signal
import sysconfig
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from studyseal.adapters.contract import ADAPTERS, Adapter, Model, SilentServer
from studyseal.adapters.errors import ModelError
from studyseal.adapters.privacy import Redactor, environment_secrets, without_error_text
from studyseal.adapters.transport import REPLY_BYTES, encoded
from studyseal.adapters.wire import Exchange, Json, State


class Command(Adapter):
    reach = "program"

    def executable(self, model: Model) -> str:
        """Studyseal's own environment is searched last, so that `python3` is always found."""
        name = str(model.executable)
        beside = shutil.which(name, path=sysconfig.get_path("scripts"))
        return beside if beside and not shutil.which(name) else super().executable(model)


executable = Command().executable


class Output(asyncio.SubprocessProtocol):
    """`ended` gets a fault, or None once the program has exited and its pipes are closed."""

    transport: asyncio.SubprocessTransport

    def __init__(self) -> None:
        self.streams = {1: bytearray(), 2: bytearray()}
        self.ended: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        self.closed = asyncio.Event()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.SubprocessTransport)
        self.transport = transport

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if len(self.streams[fd]) + len(data) <= REPLY_BYTES:
            self.streams[fd] += data
        elif not self.ended.done():
            self.ended.set_result("reply_too_large")

    def process_exited(self) -> None:
        # A child that it left behind would hold the pipes open.
        self.kill()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        if not self.ended.done():
            self.ended.set_result(None)

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.transport.get_pid(), signal.SIGKILL)


class Program(SilentServer):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        self._command = (ADAPTERS[model.adapter].executable(model), *model.args)
        self._redact = Redactor(environment_secrets().values(), "", model.withheld.echoes)
        self._sent = 0

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        sealed = {"model": self._model.name, **request}
        sent = self._model.withheld.restored(sealed)
        line = encoded(sent)
        self._sent += 1
        ordinal, started, clock = self._sent, datetime.now(UTC), time.monotonic()
        output, fault = await self._run(line + b"\n")
        stdout, removed = self._redact.reply(bytes(output.streams[1]))
        stderr, removed_too = self._redact.error(bytes(output.streams[2]))
        removed |= set() if sent is sealed else {"withheld_values"}
        try:
            stored: Json = {"response": stdout.decode()}
        except UnicodeDecodeError:
            stored = {"response_base64": base64.b64encode(stdout).decode()}
        exchange = Exchange(
            intent=intent,
            ordinal=ordinal,
            path="stdin",
            started=started.isoformat(timespec="milliseconds"),
            milliseconds=round((time.monotonic() - clock) * 1000),
            request=(line if sent is sealed else encoded(sealed)).decode(),
            fault=fault,
            exit_code=None if fault else output.transport.get_returncode(),
            stderr=stderr.decode(errors="backslashreplace"),
            redactions=tuple(sorted(removed | removed_too)),
            **stored,
        )
        return without_error_text(exchange)

    async def _run(self, sent: bytes) -> tuple[Output, str | None]:
        model = self._model
        try:
            transport, output = await asyncio.get_running_loop().subprocess_exec(
                Output, *self._command, cwd=model.folder, env={**os.environ, **model.env}, start_new_session=True
            )
        except OSError as error:
            name = Path(self._command[0]).name
            raise ModelError(f"{name} cannot be started: {error.strerror}. Check its #! line.") from error
        try:
            stdin = transport.get_pipe_transport(0)
            assert isinstance(stdin, asyncio.WriteTransport)
            stdin.write(sent)
            stdin.write_eof()
            return output, await asyncio.wait_for(output.ended, model.timeout)
        except TimeoutError:
            return output, "command_timeout"
        finally:
            if transport.get_returncode() is None:
                output.kill()
            transport.close()
            await output.closed.wait()
