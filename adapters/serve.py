"""Gives the harness a server for a model, launched or attached, with the facts for its boot receipt."""

import itertools
import os
import re
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from studyseal.adapters import command, registry
from studyseal.adapters.contract import Launch, Model, Placement, Server, SilentServer
from studyseal.adapters.engine import hardware, process
from studyseal.adapters.engine.hardware import describe_machine
from studyseal.adapters.errors import ModelError
from studyseal.adapters.files import sha256_of
from studyseal.adapters.hosted import Hosted
from studyseal.adapters.privacy import public_name, without_paths
from studyseal.adapters.providers import key_of
from studyseal.adapters.transport import open_client, open_transport
from studyseal.adapters.wire import Json
from studyseal.adapters.wire.stored import NO_MODEL
from studyseal.adapters.withheld import INHERITED, inherited_variables, placeholder

OUTPUT_FLAG = re.compile(r"--.*\b(log|output|save|dump|trace|dynamic)\b")


@dataclass(frozen=True)
class Serving:
    """`machine` and `engine` are None for an attached server, which may be on any machine."""

    server: Server
    asked: Json
    machine: Json | None = None
    engine: process.Engine | None = None


async def check(model: Model) -> None:
    """Raise if the model could not be served, without fetching weights, starting an engine or calling a provider."""
    if model.provider:
        registry.sdk(model)
    elif model.is_launched:
        registry.adapter(model.adapter).check(model)
    elif model.base_url is None:
        plain(model)
    else:
        async with attached(model):
            pass


def plain(model: Model) -> Serving:
    """A program, or nothing at all for claims without a model."""
    if model.adapter == NO_MODEL:
        return Serving(SilentServer(), {}, describe_machine(None))
    program = Path(command.executable(model))
    asked = {
        "model": model.name,
        "executable": program.name,
        "executable_sha256": sha256_of(program),
        "arguments": list(model.withheld.args),
        "argument_files": [sha256_of(path) for path in input_files(model)],
        "env": dict(model.withheld.env),
    }
    return Serving(command.Program(model), asked, describe_machine(None))


@asynccontextmanager
async def hosted(model: Model) -> AsyncIterator[tuple[Hosted, Json]]:
    """The server, and what was asked of it."""
    sdk = registry.sdk(model)
    asked = {"model": public_name(model.name), "upstream": model.upstream, "sdk": f"{sdk.name} {sdk.version}"}
    async with open_transport(model.timeout) as transport:
        yield Hosted(model, sdk, transport), asked


@asynccontextmanager
async def attached(model: Model) -> AsyncIterator[Serving]:
    async with open_client(str(model.base_url), key_of(model), model.timeout, model.withheld) as client:
        server = await registry.adapter(model.adapter).connect(client, model, None, "")
        yield Serving(server, {"model": public_name(model.name), "revision": model.revision})


@asynccontextmanager
async def launched(model: Model, launch: Launch, log: Path, placement: Placement) -> AsyncIterator[Serving]:
    # Loopback is open to everyone on a shared node, so each boot gets a key that only this process knows.
    port, key = process.free_port(), secrets.token_hex(24)
    cores = len(placement.cores) if placement.cores else hardware.usable_cores()
    if launch.threads_flag and (placement.cores or hardware.is_confined()):
        # Its own default counts the machine's cores, and far too many threads for the allowed ones is very slow.
        launch = replace(launch, command=(*launch.command, launch.threads_flag, str(cores)))
    arguments = (*launch.command, *model.args, "--host", "127.0.0.1", "--port", str(port))
    env = {
        **os.environ,
        **launch.env,
        **model.env,
        **({} if placement.gpus is None else {"CUDA_VISIBLE_DEVICES": ",".join(placement.gpus)}),
        # Without this, CUDA numbers its devices fastest first, and nvidia-smi may name another card.
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        launch.key_variable: key,
    }
    asked, machine = _asked(model, launch), describe_machine(env.get("CUDA_VISIBLE_DEVICES")) | {"cores": cores}
    async with (
        process.start(arguments, env, model.folder, log, placement.cores) as engine,
        open_client(f"http://127.0.0.1:{port}", key, model.timeout, model.withheld) as client,
    ):
        await engine.wait_until_ready(client, model.startup_timeout)
        server = await registry.adapter(model.adapter).connect(client, model, launch, engine.log_text())
        yield Serving(server, asked, machine, engine)


def _asked(model: Model, launch: Launch) -> Json:
    return {
        "model": model.name,
        "revision": model.revision,
        "dtype": model.dtype,
        "executable": Path(launch.command[0]).name,
        "arguments": [*map(without_paths, launch.command[1:]), *model.withheld.args],
        "argument_files": [sha256_of(path) for path in input_files(model)],
        "env": {**_inherited(model), **model.withheld.env},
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
