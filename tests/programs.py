"""The real agent programs that the tests run. `python -m tests.programs` installs them."""

import asyncio
import os

from studyseal.harness.plugins.registry import AGENTS

ALL = bool(os.environ.get("ALL_AGENTS"))
# Codex is the quickest of those that stream.
TESTED = sorted(AGENTS.built_in) if ALL else ["codex", "mini-swe-agent"]

if __name__ == "__main__":
    for name in TESTED:
        asyncio.run(AGENTS[name].install(print))
