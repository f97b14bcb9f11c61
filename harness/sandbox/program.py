"""The modules of `inside` as one program, which the sandbox's own Python reads from its standard input."""

import marshal
from importlib.resources import files
from typing import Any

from studyseal.harness.sandbox import inside
from studyseal.harness.sandbox.inside import frames
from studyseal.harness.sandbox.launch import Launcher, launched
from studyseal.harness.verifiers.agent.limits import MIB

# Each comes after those that it imports.
MODULES = (
    *("frames", "snapshot", "http", "tls", "sink", "processes", "clock"),
    *("calls", "git_objects", "shared_files", "watch", "command", "supervisor"),
)

COMPILE = """
import marshal, sys
code = marshal.dumps([(name, compile(text, "init", "exec", optimize=2)) for name, text in {sources!r}])
sys.stdout.buffer.write((len(code) + {prefix}).to_bytes({prefix}) + len(code).to_bytes({prefix}) + code)
"""
LOAD = """
import marshal, sys
for name, code in marshal.loads({code!r}):
    module = sys.modules[name] = type(sys)(name)
    exec(code, vars(module))
module.main()
"""


async def compiled(launcher: Launcher) -> bytes:
    """Compiling once takes milliseconds off every start. It happens in a sandbox, since bytecode differs by version."""
    sources = [(f"{inside.__name__}.{name}", (files(inside) / f"{name}.py").read_text()) for name in MODULES]
    compiler = COMPILE.format(sources=sources, prefix=frames.PREFIX).encode()
    async with launched(launcher, compiler, b"", MIB) as channel:
        reply = await channel.exchange(b"")
        if reply is None:
            raise channel.refusal()
    return LOAD.format(code=reply[0]).encode()


def request(value: bytes | dict[str, Any]) -> bytes:
    """Version 4 of marshal is read by every Python 3. Replies do not use it, since it is unsafe for untrusted bytes."""
    return frames.sized(marshal.dumps(value, 4))
