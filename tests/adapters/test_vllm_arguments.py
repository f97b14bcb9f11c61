"""The installed vLLM's own parser reads every command line that Studyseal can give it. That needs no GPU."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from studyseal.adapters import vllm
from studyseal.adapters.engine import vllm_needs
from studyseal.adapters.engine.hardware import GIB, Gpu
from tests.adapters.test_vllm import ASKS, TEMPLATES, TOOLS, launch_of
from tests.support import ROOT

VLLM = vllm_needs.find_executable()
PYTHON = VLLM and Path(VLLM).with_name("python")
pytestmark = [pytest.mark.alone, pytest.mark.skipif(not (PYTHON and PYTHON.exists()), reason="vLLM is not installed")]

# What `vllm serve` does before it starts an engine. It prints, for each command line, whether that was accepted.
PARSE = """
import json, sys
import vllm.platforms
if not vllm.platforms.current_platform.device_type:
    # The parser's defaults need some device.
    from vllm.platforms.cpu import CpuPlatform
    vllm.platforms.current_platform = CpuPlatform()
from vllm import __version__, envs
from vllm.entrypoints.cli.serve import ServeSubcommand
from vllm.reasoning import ReasoningParserManager
from vllm.tool_parsers import ToolParserManager
from vllm.utils.argparse_utils import FlexibleArgumentParser

serve, parser = ServeSubcommand(), FlexibleArgumentParser()
serve.subparser_init(parser.add_subparsers(dest="subparser"))

def is_accepted(words):
    try:
        parsed = parser.parse_args(words)
        serve.validate(parsed)
    except SystemExit:
        return False
    tools, reasoning = parsed.tool_call_parser, parsed.reasoning_parser
    return (not tools or tools in ToolParserManager.list_registered()) and (
        not reasoning or reasoning in ReasoningParserManager.list_registered()
    )

accepted = [is_accepted(words) for words in json.load(sys.stdin)]
print(json.dumps({"version": __version__, "accepted": accepted, "variables": list(envs.environment_variables)}))
"""


def test_vllm_accepts_every_flag_parser_and_variable_that_it_is_given(tmp_path):
    launches = [launch_of(tmp_path, [TOOLS], template) for template, _, _ in TEMPLATES.values()]
    launches += [launch_of(tmp_path, [ASKS], dtype=dtype, prefix_caching=False) for dtype in vllm.DTYPES]
    launches.append(launch_of(tmp_path, [ASKS | {"top_logprobs": 50}], batch=600))
    launches.append(launch_of(tmp_path, [ASKS], batch=8, lockstep=8))
    listen = [word.format(port=8000) for word in launches[0].listen]
    commands = [[*launch.command[1:], *listen] for launch in launches]
    need = vllm_needs.Need(3 * GIB, GIB, 8 * GIB)
    commands += [[*commands[0], *need.arguments([Gpu("", "", "", 9, 24 * GIB, free * GIB)])] for free in (6, 23)]
    written = set(re.findall(r'"(--[a-z-]+)"', "".join(Path(each.__file__).read_text() for each in (vllm, vllm_needs))))
    only_read = {*vllm.Vllm.reserved_flags, *(names[0] for names in vllm.PARALLEL), "--config", "--chat-template"}
    assert written - only_read <= {word for command in commands for word in command}
    wrong = [["--no-such-flag"], ["--dtype", "q8_0"], ["--reasoning-parser", "absent"]]
    asked = json.dumps([*commands, *([*commands[0], *words] for words in wrong)])

    env = os.environ | launches[0].env
    ran = subprocess.run([PYTHON, "-c", PARSE], input=asked, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr
    found = json.loads(ran.stdout.splitlines()[-1])
    if f"\nvllm=={found['version']} " not in (ROOT / "requirements/vllm.txt").read_text():
        pytest.skip(f"vLLM {found['version']} is not the pinned one")
    assert found["accepted"] == [True] * len(commands) + [False] * len(wrong), ran.stderr
    ours = {*launches[-1].env, launches[0].key_variable, *vllm.Vllm.batch_invariant_env}
    assert ours - set(found["variables"]) == {"PATH"}
