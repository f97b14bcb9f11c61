import inspect
import re
import subprocess
import sys

import pytest

import studyseal
from studyseal.harness.cli.main import COMMANDS_BY_JOB

COMMANDS = {command.__name__: command for commands in COMMANDS_BY_JOB.values() for command in commands}


def test_the_help_lists_each_command_under_its_job(cli):
    panels = re.findall(r"╭─ (.*?) ─+╮\n(.*?)╰", cli("--help").out, re.DOTALL)
    listed = {title: re.findall(r"^│ (\w+)", text, re.MULTILINE) for title, text in panels if title != "Options"}
    assert listed["Run a study"] == ["init", "plan", "run"]
    assert (len(listed), sum(map(len, listed.values()))) == (5, 21)


@pytest.mark.parametrize("name", ["", *COMMANDS], ids=lambda name: name or "studyseal")
def test_no_help_shows_a_python_type(cli, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "200")
    shown = cli(*name.split(), "--help")
    # These two are placeholders that a plan holds.
    text = shown.out.replace("<path> and <address>", "")
    assert (shown.code, "--help" in text) == (0, True)
    assert re.findall(r"[<>{}]|\b(?:bool|str|int|float|None|list\[|BOOLEAN|INTEGER)\b", text) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_options_are_its_functions_keywords_with_the_same_defaults(name):
    def defaults(function, *left_out):
        parameters = inspect.signature(function).parameters.values()
        return {parameter.name: parameter.default for parameter in parameters if parameter.name not in left_out}

    assert defaults(COMMANDS[name], "as_json", "as_csv") == defaults(getattr(studyseal, name), "progress")


def test_the_help_loads_no_part_of_the_api():
    code = "import sys; from studyseal.harness.cli.main import app\n"
    code += "app(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout.split()
    ours = {name for name in loaded if name.startswith("studyseal.") and not name.startswith("studyseal.harness.cli")}
    assert ours == {"studyseal.harness"}
