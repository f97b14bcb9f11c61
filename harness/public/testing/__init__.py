"""A fake model server and a scripted agent, for testing plug-ins without an engine. Neither needs pytest.

with FakeServer(answer="Paris") as server:
    run = studyseal.run({"name": "test", "models": [server.entry], "episodes": [my_block]}, out=folder)

with FakeServer(agent=scripted([("shell", "cat .env"), ("reply", "$OUTPUT")])) as server:
    ...
"""

from studyseal.testing.script import scripted, tool_call
from studyseal.testing.server import FAULTS, FakeServer

__all__ = ["FAULTS", "FakeServer", "scripted", "tool_call"]
