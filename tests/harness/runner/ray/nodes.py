"""A real Ray cluster on loopback. Its nodes declare GPUs that they do not have, which tests placement and no more."""

import json
import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from studyseal.adapters.engine.process import free_port
from tests.support import wait_for

# As ray.cluster_utils does, but in a process of its own. `ray start` will not add a node that keeps to loopback.
NODE = """
import json, signal, sys
from unittest import mock
from ray._private import node, parameter

settings = json.loads(sys.argv[1])
quiet = {"include_dashboard": False, "include_log_monitor": False, "no_monitor": True}
ports = {"min_worker_port": 0, "max_worker_port": 0, "dashboard_agent_listen_port": 0}
given = parameter.RayParams(node_ip_address="127.0.0.1", object_store_memory=80 * 10**6, **settings, **quiet, **ports)
# Even with the dashboard and usage statistics off, this process would ask cloud metadata addresses where it is.
with mock.patch.object(node.Node, "start_api_server"):
    started = node.Node(given, head="gcs_server_port" in settings)
print("The node is up.", flush=True)
signal.pause()
"""


class LoopbackCluster:
    def __init__(self):
        # Short, since Ray puts its sockets here.
        self.folder = Path(tempfile.mkdtemp(prefix="ray"))
        self.port, self.nodes = free_port(), {}
        self.address = f"127.0.0.1:{self.port}"
        self.env = {
            # Ray then binds to loopback, and does not look for its address by way of a public DNS server.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            # The head notices a killed node after five failed checks, which are otherwise three seconds apart.
            "RAY_health_check_period_ms": "300",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }

    def start(self, name, *, cpus=1, gpus=0, **env):
        """The first is the head."""
        joins = {"gcs_address": self.address} if self.nodes else {"gcs_server_port": self.port}
        settings = {"node_name": name, "num_cpus": cpus, "num_gpus": gpus, "temp_dir": str(self.folder), **joins}
        inherited = {key: value for key, value in os.environ.items() if key != "CUDA_VISIBLE_DEVICES"}
        own = {"NODE": name, "TMPDIR": str(self.folder), "RAY_enable_worker_prestart": "0"}
        log = self.folder / f"{name}.log"
        with log.open("wb") as output:
            self.nodes[name] = node = subprocess.Popen(
                [sys.executable, "-c", NODE, json.dumps(settings)],
                env=inherited | self.env | own | env,
                cwd=self.folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        wait_for(lambda: "The node is up." in log.read_text() or node.poll() is not None, 90)
        assert node.poll() is None, log.read_text()

    def kill(self, name):
        node = self.nodes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(node.pid, signal.SIGKILL)
        node.wait()

    def close(self):
        for name in reversed(list(self.nodes)):
            self.kill(name)
        shutil.rmtree(self.folder, ignore_errors=True)
