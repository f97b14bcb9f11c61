"""Gives the harness a server for a model, whatever its adapter reaches, with the facts for its boot receipt."""

import asyncio
import itertools
import json
import os
import re
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from studyseal.adapters import command, transport
from studyseal.adapters.contract import ADAPTERS, Launch, Model, Placement, Say, Server, SilentServer
from studyseal.adapters.engine import hardware, process
from studyseal.adapters.engine.hardware import describe_machine
from studyseal.adapters.engine.vllm_needs import Need
from studyseal.adapters.errors import EngineError, ModelError, PluginError, RequestError
from studyseal.adapters.files import sha256_of
from studyseal.adapters.hosted import Hosted
from studyseal.adapters.privacy import Redactor, environment_secrets, public_name, without_error_text, without_paths
from studyseal.adapters.providers import key_of
from studyseal.adapters.transport import Call, Client, NoReplyError, Transport
from studyseal.adapters.wire import Exchange, Json, State
from studyseal.adapters.wire.stored import routed
from studyseal.adapters.withheld import INHERITED, inherited_variables, is_variable, placeholder

# A flag whose file the engine writes, so that the file is no input of the run.
OUTPUT_FLAG = re.compile(r"--.*\b(log|output|save|dump|trace|dynamic)\b")
FREEING_SECONDS = 10


@dataclass(frozen=True)
class Serving:
    """A server with what was `asked` of it. `machine` is None where that is unknown, and `engine` unless launched.

    Only an engine's server has a `client`.
    """

    server: Server
    asked: Json
    machine: Json | None = None
    engine: process.Engine | None = None
    client: Client | None = None


async def check(model: Model) -> None:
    """Raise if the model could not be served, without fetching weights, starting an engine or calling a provider."""
    adapter = ADAPTERS[model.adapter]
    if model.is_launched:
        process.refuse_arguments(model, adapter.reserved_flags)
        if model.dtype and model.dtype not in adapter.dtypes:
            engine, dtypes = adapter.title or model.adapter, ", ".join(adapter.dtypes)
            raise ModelError(f"{model.name}: {engine}'s `dtype` is one of {dtypes}, not {model.dtype}.")
    if model.reach != "engine" or model.is_launched:
        adapter.check(model)
    if model.reach == "provider":
        adapter.sdk(model)
    elif not model.is_launched:
        async with attached(model):
            pass


@asynccontextmanager
async def attached(model: Model) -> AsyncIterator[Serving]:
    """The server of any model that is neither launched nor at a provider."""
    asked: Json = {"model": public_name(model.name), "revision": model.revision}
    if model.reach == "nothing":
        yield Serving(SilentServer(), {}, describe_machine())
    elif model.reach == "program":
        program = Path(ADAPTERS[model.adapter].executable(model))
        asked = {
            "model": model.name,
            "executable": program.name,
            "executable_sha256": sha256_of(program),
            "arguments": list(model.withheld.args),
            "argument_files": [sha256_of(path) for path in input_files(model)],
            "env": dict(model.withheld.env),
        }
        yield Serving(command.Program(model), asked, describe_machine())
    elif model.reach == "backend":
        yield Serving(Backend(model), asked)
    else:
        async with transport.open_client(str(model.base_url), key_of(model), model.timeout, model.withheld) as client:
            yield Serving(await _connect(client, model, None, ""), asked, client=client)


@asynccontextmanager
async def hosted(model: Model) -> AsyncIterator[tuple[Hosted, Json]]:
    """A provider's model as a server, and what was asked of it."""
    sdk = ADAPTERS[model.adapter].sdk(model)
    asked = {"model": public_name(model.name), "upstream": model.upstream, "sdk": f"{sdk.name} {sdk.version}"}
    async with transport.open_transport(model.timeout) as opened:
        yield Hosted(model, sdk, opened), asked


@asynccontextmanager
async def launched(
    model: Model, launch: Launch, log: Path, placement: Placement, say: Say = lambda text: None
) -> AsyncIterator[Serving]:
    """Starts the engine, says how far it has come until it answers, and stops it afterwards.

    If it fails while in use because it has ended, the error that is raised says why it ended.
    """
    # Loopback is open to everyone on a shared node, so each boot gets a key that only this process knows.
    port, key = process.free_port(), secrets.token_hex(24)
    cores = len(placement.cores) if placement.cores else hardware.usable_cores()
    if launch.threads_flag and (placement.cores or cores < (os.cpu_count() or 1)):
        # Its own default counts the machine's cores, and far too many threads for the allowed ones is very slow.
        launch = replace(launch, command=(*launch.command, launch.threads_flag, str(cores)))
    env = {
        **os.environ,
        **launch.env,
        **model.env,
        **({} if placement.gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(placement.gpus)}),
        # Without this, CUDA numbers its devices fastest first, and nvidia-smi may name another card.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        launch.key_variable: key,
    }
    if launch.python_path:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(launch.python_path), env.get("PYTHONPATH")]))
    if launch.memory:
        flags = await _memory_flags(model, launch.memory, env.get("CUDA_VISIBLE_DEVICES"))
        launch = replace(launch, command=(*launch.command, *flags))
    arguments = (*launch.command, *model.args, *(word.replace("{port}", str(port)) for word in launch.listen))
    asked = _asked(model, launch)
    async with (
        process.start(arguments, env, model.folder, log, placement.cores) as engine,
        transport.open_client(f"http://127.0.0.1:{port}", key, model.timeout, model.withheld) as client,
    ):
        # It takes a second, which passes while the engine starts.
        machine = await asyncio.to_thread(describe_machine, env.get("CUDA_VISIBLE_DEVICES")) | {"cores": cores}
        machine |= {"engines_on_gpu": placement.engines_on_gpu} if placement.engines_on_gpu else {}
        await engine.wait_until_ready(client, model.startup_timeout, launch.health, launch.stages, say)
        server = await _connect(client, model, launch, engine.log_text())
        try:
            yield Serving(server, asked, machine, engine, client)
        except EngineError:
            await engine.explain_silence()
            raise


async def _memory_flags(model: Model, need: Need, selection: str | None) -> tuple[str, ...]:
    """The flags for what is free now. An engine that has just ended may hold its memory for a few seconds more."""
    deadline = time.monotonic() + FREEING_SECONDS
    while True:
        gpus = (await asyncio.to_thread(hardware.visible_gpus, selection))[: ADAPTERS[model.adapter].gpus_needed(model)]
        if time.monotonic() >= deadline or not any(map(need.shortfall, gpus)):
            return need.arguments(gpus)
        await asyncio.sleep(0.5)


async def _connect(client: Client, model: Model, launch: Launch | None, log: str) -> Server:
    return ADAPTERS.guarded(model.adapter, await ADAPTERS[model.adapter].connect(client, model, launch, log))


class Backend(Transport, SilentServer):
    """A plug-in's `send`, as a server. It has no cache controls or counters, so it can prove no cache state."""

    def __init__(self, model: Model) -> None:
        super().__init__(model.timeout)
        self._model, self.reported = model, _description(model)
        self._redact = Redactor([key_of(model), *environment_secrets().values()], model.name, model.withheld.echoes)

    async def chat(self, request: Json, state: State, salt: str, intent: str) -> Exchange:
        call = Call.with_withheld("", {}, {"model": self._model.name, **routed(request)[1]}, self._model.withheld)
        try:
            exchange = await self.record(call, "plug-in", intent, transport.reply_limit(request), self._redact)
        except PluginError as error:
            raise PluginError(self._redact.text(str(error))) from None
        return without_error_text(exchange)

    async def send(self, call: Call, seconds: float, limit: int) -> tuple[int, Mapping[str, str], bytes]:
        name = self._model.adapter
        try:
            async with asyncio.timeout(seconds):
                sending = ADAPTERS[name].send(self._model, json.loads(call.body or ""))
                reply = await sending if asyncio.iscoroutine(sending) else None
        except TimeoutError:
            raise NoReplyError("timeout") from None
        except RequestError as error:
            return error.status, {}, str(error).encode(errors="replace")
        if not isinstance(reply, bytes):
            raise PluginError(f"The adapter `{name}` needs an `async def send` that returns bytes. Tell its author.")
        if len(reply) > limit:
            raise NoReplyError("reply_too_large")
        return 200, {}, reply


def _description(model: Model) -> Json:
    described = ADAPTERS[model.adapter].describe(model)
    if not isinstance(described, dict) or not all(isinstance(text, str) for text in (*described, *described.values())):
        raise PluginError(f"The adapter `{model.adapter}` needs a `describe` that maps text to text. Tell its author.")
    # Nested, since verifiers take some names at the top as what a server has shown of itself.
    return {"backend": {name: without_paths(text) for name, text in described.items()}}


def _asked(model: Model, launch: Launch) -> Json:
    """What the boot receipt says of how an engine was started."""
    defaults = {name: value for name, value in launch.env.items() if is_variable(name, value)}
    return {
        "model": model.name,
        "revision": model.revision,
        "dtype": model.dtype,
        "executable": Path(launch.command[0]).name,
        "arguments": [*map(without_paths, launch.command[1:]), *model.withheld.args],
        "argument_files": [sha256_of(path) for path in input_files(model)],
        "env": {**_inherited(model), **defaults, **model.withheld.env},
        **({} if model.prefix_caching else {"prefix_caching": False}),
        **launch.asked,
    }


def _inherited(model: Model) -> dict[str, str]:
    """The engine's inherited variables, as they may be sealed. The run keeps only the driver's withheld values."""
    withheld, here = model.withheld, inherited_variables()
    private, kept = withheld.private(here), withheld.private(withheld.inherited)
    if name := next((name for name in private if private[name] != kept.get(name)), None):
        raise ModelError(
            f"{model.name}: {name} has another value on this node than where the run was started. It is withheld, so "
            f"no receipt would show that. Set it in the model's `env`, or list env.{name} under `public`."
        )
    return {name: placeholder(INHERITED + name) if name in private else without_paths(here[name]) for name in here}


def input_files(model: Model) -> list[Path]:
    """The files that `args` name, such as a chat template or a LoRA, but not those that the engine writes."""
    words = [word for argument in model.args for word in re.split("[=,:]", argument)]
    named = [model.folder / word for flag, word in itertools.pairwise(["", *words]) if not OUTPUT_FLAG.match(flag)]
    # os.path.isfile, unlike Path.is_file, accepts a word that is too long to be a path.
    return list(filter(os.path.isfile, named))
