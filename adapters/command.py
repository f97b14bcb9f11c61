"""The adapter for any program, started once for each request. It reads JSON on stdin, and prints its answer."""

import asyncio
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
from studyseal.adapters.transport import REPLY_BYTES, Call, response_fields
from studyseal.adapters.wire import Exchange, Json, State


class Command(Adapter):
    reach = "program"

    def executable(self, model: Model) -> str:
        """Studyseal's own environment is searched last, so that `python3` is always found."""
        name = str(model.executable)
        beside = shutil.which(name, path=sysconfig.get_path("scripts"))
        return beside if beside and not shutil.which(name) else super().executable(model)


class Output(asyncio.SubprocessProtocol):
    """Gathers a program's stdout and stderr. `ended` gets a fault, or None once it has exited."""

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
    """A study's `executable`, as a server."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._model = model
        self._command = (ADAPTERS[model.adapter].executable(model), *model.args)
        self._redact = Redactor(environment_secrets().values(), "", model.withheld.echoes)
        self._sent = 0

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        call = Call.with_withheld("", {}, {"model": self._model.name, **request}, self._model.withheld)
        line = call.body or b""
        self._sent += 1
        ordinal, started, clock = self._sent, datetime.now(UTC), time.monotonic()
        output, fault = await self._run(line + b"\n")
        stdout, removed = self._redact.reply(bytes(output.streams[1]))
        stderr, removed_too = self._redact.error(bytes(output.streams[2]))
        removed |= {"withheld_values"} if call.sealed else set()
        exchange = Exchange(
            intent=intent,
            ordinal=ordinal,
            path="stdin",
            started=started.isoformat(timespec="milliseconds"),
            milliseconds=round((time.monotonic() - clock) * 1000),
            request=(call.sealed or line).decode(),
            fault=fault,
            exit_code=None if fault else output.transport.get_returncode(),
            stderr=stderr.decode(errors="backslashreplace"),
            redactions=tuple(sorted(removed | removed_too)),
            **response_fields(stdout),
        )
        return without_error_text(exchange)

    async def _run(self, sent: bytes) -> tuple[Output, str | None]:
        """What the program printed for this input, and the fault if it did not end by itself."""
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
