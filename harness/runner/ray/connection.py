"""Joins a Ray cluster as its driver, and lists its nodes."""

import importlib.util
import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from urllib.parse import urlsplit

from studyseal.adapters.engine.cache import is_offline
from studyseal.harness.errors import InputError, RunStoppedError
from studyseal.harness.runner.backend import Cluster
from studyseal.harness.runner.ray.placement import Node

INSTALL = "Run `make ray`, or install Studyseal's `ray` extra."
ANSWER_SECONDS = 5
DRIVER = {
    # Under `uv run`, Ray would upload the working folder, with any keys in it.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    # Ray would otherwise try a wrong address for minutes.
    "RAY_NUM_REDIS_GET_RETRIES": "1",
    "RAY_py_gcs_connect_timeout_s": "5",
    "RAY_gcs_server_request_timeout_seconds": "15",
}
WORKERS = {
    # Ray would kill an engine's watchdog, which would leave the engine running.
    "RAY_kill_child_processes_on_worker_exit": "false",
    # An engine would inherit Ray's low priority.
    "RAY_worker_niceness": "0",
    # vLLM installs uvloop, whose subprocesses are not asyncio's.
    "RAY_USE_UVLOOP": "0",
    # A worker that only checks a node takes no GPU, but must see them.
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
}
OFFLINE = ("STUDYSEAL_OFFLINE", "HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY")


def is_installed() -> bool:
    return importlib.util.find_spec("ray") is not None


@contextmanager
def joined(address: str) -> Iterator[Cluster]:
    """Of this process's environment, the workers get only the cache's folder and whether the run is offline."""
    if not is_installed():
        raise InputError(f"--ray needs Ray, which is not installed. {INSTALL}")
    if address != "auto":
        _knock(address)
    for name, value in DRIVER.items():
        os.environ.setdefault(name, value)
    import ray

    names = ("STUDYSEAL_CACHE", *(OFFLINE if is_offline() else ()))
    variables = WORKERS | {name: os.environ[name] for name in names if os.environ.get(name)}
    stop = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False, runtime_env={"env_vars": variables})
    except Exception as error:  # Ray's failures to connect share no base class
        # Some hold a whole traceback, which ends with the cause.
        cause = str(error.__cause__ or error).strip().rpartition("\n")[2]
        raise RunStoppedError(
            f"The Ray cluster at {address} could not be joined: {cause}\n"
            "Give the head's address, and run this on one of the cluster's nodes. "
            "`ray start --address ADDRESS --num-cpus 0 --num-gpus 0` makes this machine one."
        ) from error
    finally:
        # Ray puts its own handler there.
        signal.signal(signal.SIGTERM, stop)
    try:
        from studyseal.harness.runner.ray.backend import RayBackend

        yield Cluster(any(node.gpus for node in nodes()), partial(RayBackend, nodes))
    finally:
        ray.shutdown()


def _knock(address: str) -> None:
    host = port = None
    with suppress(ValueError):
        parts = urlsplit(f"//{address}")
        host, port = parts.hostname, None if parts.path else parts.port
    if not host or not port:
        raise InputError(f"--ray {address}: write the head's HOST:PORT, as `ray start --head` prints it, or `auto`.")
    try:
        socket.create_connection((host, port), ANSWER_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise RunStoppedError(
            f"No Ray cluster answers at {address} ({error}). Check the address, or start one with `ray start --head`."
        ) from error


def nodes() -> list[Node]:
    """Those that are alive, in an order that does not change."""
    import ray

    found = [
        Node(
            node["NodeID"],
            f"node {node['NodeName']} ({node['NodeID'][:8]})",
            int(node["Resources"].get("CPU", 0)),
            int(node["Resources"].get("GPU", 0)),
        )
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"]
    ]
    return sorted(found, key=lambda node: node.name)
