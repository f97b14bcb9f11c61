"""Runs each contender as a user would, in an empty folder, and checks that it did all of its work."""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from studyseal.harness.evidence.shards import Shard
from tests.benchmarks.measure import demand, measure
from tests.benchmarks.workloads import CONCURRENCY, MAX_TOKENS

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
STUDYSEAL = Path(sys.executable).with_name("studyseal")
INSPECT = ROOT / "build/inspect/bin/inspect"


class Server:
    def __init__(self, port):
        self.port, self.url = port, f"http://127.0.0.1:{port}/v1"

    def demand_served(self, name, workload, count):
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request("GET", "/")
        served = json.load(connection.getresponse())
        connection.close()
        demand(f"{name}'s requests, and those for logprobs", served, [count, count * bool(workload.top_logprobs)])


@contextmanager
def instant_server(module="server"):
    with subprocess.Popen(
        [sys.executable, "-m", f"tests.benchmarks.{module}"], cwd=ROOT, stdout=subprocess.PIPE
    ) as child:
        try:
            yield Server(int(child.stdout.readline()))
        finally:
            child.kill()


def studyseal(server, workload, count, folder):
    """The run is left in `folder`/run."""
    workload.write_tasks(folder / "tasks.jsonl", count)
    block = {"kind": "challenge", "tasks": "tasks.jsonl", "max_tokens": MAX_TOKENS}
    study = {
        "name": "benchmark",
        "models": [{"adapter": "openai", "model": "instant", "base_url": server.url}],
        "episodes": [block | {"top_logprobs": workload.top_logprobs or None}],
        "concurrency": CONCURRENCY,
    }
    (folder / "study.yaml").write_text(json.dumps(study))
    taken = measure(STUDYSEAL, "run", "study.yaml", "--out", "run", cwd=folder)
    # One more request greets the model.
    server.demand_served("Studyseal", workload, count + 1)
    with (folder / "run/records.jsonl").open("rb") as file:
        demand("Studyseal's proven records", sum(b'"status":"PROVEN"' in line for line in file), count)
    demand("Studyseal verified its run", "Verified. The run is sealed" in taken.printed, True)
    stored = sum(_lines_with(shard, b'\\"top_logprobs\\":[') for shard in folder.glob("run/receipts/*"))
    demand("Studyseal's receipts with logprobs", stored, (count + 1) * bool(workload.top_logprobs))
    return taken


def inspect(server, workload, count, folder):
    """With its default logs, and without a display."""
    workload.write_tasks(folder / "tasks.jsonl", count)
    (folder / "notes.py").write_bytes((HERE / "inspect_task.py").read_bytes())
    settings = ["--max-connections", CONCURRENCY, "--max-tokens", MAX_TOKENS, "--temperature", 0, "--display", "none"]
    settings += ["--logprobs", "--top-logprobs", workload.top_logprobs] if workload.top_logprobs else []
    model = ["--model", "openai-api/loopback/instant", "--model-base-url", server.url]
    env = os.environ | {"LOOPBACK_API_KEY": "none", "XDG_DATA_HOME": str(folder / "data")}
    taken = measure(INSPECT, "eval", "notes.py", "-T", "tasks=tasks.jsonl", *model, *settings, cwd=folder, env=env)
    server.demand_served("Inspect", workload, count)
    [log] = folder.glob("logs/*.eval")
    held = json.loads(measure(INSPECT.with_name("python"), "notes.py", log, cwd=folder, env=env).printed)
    demand("Inspect's samples, accuracy and logprobs", held, [count, 1, len(workload.tokens) * workload.top_logprobs])
    return taken


def bare(server, workload, count, folder):
    workload.write_tasks(folder / "tasks.jsonl", count)
    settings = {"max_tokens": MAX_TOKENS, "temperature": 0}
    settings |= {"logprobs": True, "top_logprobs": workload.top_logprobs} if workload.top_logprobs else {}
    arguments = (server.url, "tasks.jsonl", "replies", CONCURRENCY, json.dumps(settings))
    taken = measure(sys.executable, HERE / "bare.py", *arguments, cwd=folder)
    server.demand_served("The bare loop", workload, count)
    with (folder / "replies").open("rb") as file:
        hashed = sum(hashlib.sha256(line[65:-1]).hexdigest().encode() == line[:64] for line in file)
    demand("The bare loop's right answers and hashed replies", (int(taken.printed), hashed), (count, count))
    return taken


def _lines_with(path, text):
    return sum(text in line for line in Shard(path))
