"""An engine's process: check and size its command line, start it, say why it ended, and stop it."""

import asyncio
import json
import math
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import AsyncIterator, Collection, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from studyseal.adapters.contract import Model
from studyseal.adapters.engine import watchdog
from studyseal.adapters.errors import EngineError, ModelError
from studyseal.adapters.transport import Client
from studyseal.adapters.wire import Json

# Room for calibration to find a cache block of about 1,600 tokens, which hybrid models have.
SMALLEST_CONTEXT = 4096
TEMPLATE_TOKENS = 512
TOKENS_PER_TURN = 16
_GIVEN_PORTS: deque[int] = deque(maxlen=1024)
# What vLLM puts before each line of its log, and the lines that may say why an engine ended.
_PREFIX = re.compile(r"^(\([\w\- ]+ pid=\d+\) )?([A-Z]+ [\d-]+ [\d:]+ \[[^\]]*\] )?")
_EXCEPTION = re.compile(r"^[\w.]*(Error|Exception): ")
_COMPLAINT = re.compile(r"\b(error|failed|unable|cannot|not found|invalid|out of memory)\b", re.IGNORECASE)


def refuse_arguments(model: Model, reserved: Collection[str]) -> None:
    """Raise if the study's `args` hold one of the flags that Studyseal sets itself."""
    for argument in model.args:
        if argument.split("=")[0].replace("_", "-") in reserved:
            raise ModelError(f"{model.name}: Studyseal sets {argument.split('=')[0]} itself. Remove it from `args`.")


def context_size(requests: Iterable[Json], folder: Path | None) -> int:
    """A context that holds the longest request and its reply, within the model's own limit if `folder` states one.

    Without a tokenizer.json, a prompt is taken to have a token for each byte, which is never too few.
    """
    from tokenizers import Tokenizer

    tokenizer, needed = None, 0
    if folder is not None and (folder / "tokenizer.json").exists():
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.no_truncation()
    for request in requests:
        text = "\n".join(message["content"] for message in request["messages"])
        rest = TEMPLATE_TOKENS + TOKENS_PER_TURN * len(request["messages"]) + request["max_tokens"]
        if rest + (length := len(text.encode())) > max(needed, SMALLEST_CONTEXT):
            needed = max(needed, rest + (len(tokenizer.encode(text).ids) if tokenizer else length))
    size = max(SMALLEST_CONTEXT, math.ceil(needed / 256) * 256)
    return int(min(size, _longest_context(folder) or size) if folder else size)


def _longest_context(folder: Path) -> int | None:
    config = json.loads((folder / "config.json").read_bytes())
    config = config.get("text_config", config)
    limit: int | None = config.get("max_position_embeddings") or config.get("n_positions")
    return limit


@dataclass(frozen=True)
class Engine:
    """A launched engine. `process` is its watchdog, which ends when the engine does."""

    process: subprocess.Popen[bytes]
    log: Path

    def log_text(self) -> str:
        return self.log.read_text(errors="replace")

    def raise_if_ended(self) -> None:
        if self.process.poll() is not None:
            raise EngineError(f"The engine stopped:\n{_cause_in(self.log_text())}\nIts whole log is {self.log}")

    async def explain_silence(self) -> None:
        """Raise with the cause if the engine is about to end. It stops answering a moment before it does."""
        deadline = time.monotonic() + 5
        while self.process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(0.1)
        self.raise_if_ended()

    async def wait_until_ready(self, client: Client, seconds: float, page: str = "/health") -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.raise_if_ended()
            with suppress(EngineError):
                if await client.text(page) is not None:
                    return
            await asyncio.sleep(0.1)
        raise EngineError(
            f"The engine was not ready after {seconds:g} seconds. Raise `startup_timeout`, or read {self.log}"
        )


def _cause_in(log: str) -> str:
    """The lines of a failed engine's log that say why.

    vLLM ends with a generic "engine core initialization failed"; the cause is an earlier traceback, from a worker.
    So this takes the exceptions in order, or else the lines that complain, or else the end.
    """
    lines = [_PREFIX.sub("", line).rstrip() for line in log.splitlines() if line.strip()]
    picked = []
    for line, following in zip(lines, [*lines[1:], ""], strict=False):
        if _EXCEPTION.match(line):
            # pydantic puts its reason on the next line.
            picked += [line, following] if "validation error" in line else [line]
    picked = picked or [line for line in lines[-40:] if _COMPLAINT.search(line)] or lines[-6:]
    shown = dict.fromkeys([*list(dict.fromkeys(picked))[:6], *lines[-1:]])
    return "\n".join(f"  {line.strip()[:600]}" for line in shown)


def free_port() -> int:
    """A free port that was not given out lately, since an engine that is still starting has not bound its own."""
    while True:
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port: int = probe.getsockname()[1]
        if port not in _GIVEN_PORTS:
            _GIVEN_PORTS.append(port)
            return port


@asynccontextmanager
async def start(
    command: Sequence[str], env: Mapping[str, str], folder: Path, log: Path, cores: Sequence[int] | None
) -> AsyncIterator[Engine]:
    """Runs `command` under the watchdog, on `cores` if given, and ends all its processes afterwards."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-I", watchdog.__file__, ",".join(map(str, cores or ())), *command],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=subprocess.STDOUT,
            env=env,
            cwd=folder,
            start_new_session=True,
        )
    try:
        yield Engine(process, log)
    finally:
        assert process.stdin is not None
        process.stdin.close()
        try:
            # Other engines' requests are being timed meanwhile.
            await asyncio.to_thread(process.wait)
        finally:
            process.wait()
            # The group is already gone, unless the watchdog itself was killed. macOS refuses to signal zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
