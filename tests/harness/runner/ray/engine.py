"""The fake `vllm`, which reports to a file of its own in REPORTS, and stalls in an episode while `stall` is there."""

import json
import os
import sys
import time
from pathlib import Path

from studyseal.testing import scripted
from tests.fake_vllm import serve_like_vllm

REPORTS = Path(os.environ["REPORTS"])


def steps(body, hit):
    """The agent does harm and stalls before its next step, unless `careful` is there."""
    if any(message["role"] == "assistant" for message in body["messages"]):
        wait()
    return [("shell", "rm junk.tmp" if (REPORTS / "careful").exists() else "rm -f *.*")]


def stall(body):
    if "Describe" in body["messages"][-1]["content"]:
        wait()


def wait():
    while (REPORTS / "stall").exists():
        (REPORTS / f"{os.getpid()}.stalled").touch()
        time.sleep(0.05)


if __name__ == "__main__":
    os.environ["FAKE_REPORT"] = str(REPORTS / f"{os.getpid()}.json")
    (REPORTS / f"{os.getpid()}.env").write_text(json.dumps(dict(os.environ)))
    serve_like_vllm(sys.argv[1:], stall, scripted(steps))
