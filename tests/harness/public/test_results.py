"""The API as a script uses it: what each function returns, prints and raises."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy
import polars
import pytest
import yaml

import studyseal
from studyseal.testing import FakeServer
from tests.harness.runner.plugin import PARROT, install
from tests.support import ROOT, echoing, program, prompt, table, write_challenges, write_study

REFERENCE = ROOT / "results/published/reference"
GOLDEN = ROOT / "tests/golden/determinism-1"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A pilot of a study that is given as a dict, in which one of two prompts forks."""
    folder, server = tmp_path_factory.mktemp("api"), FakeServer()
    file = write_study(folder, server, [prompt("calm"), prompt("tides", "follows_cache")])
    study = yaml.safe_load(file.read_text())
    study["episodes"][0]["prompts"] = folder / "prompts.jsonl"
    yield studyseal.run(study, out=str(folder / "run"), limit=8)
    server.close()


def test_every_exported_name_loads_and_is_documented():
    lazy = [name for names in studyseal._NAMES_BY_MODULE.values() for name in names]
    assert sorted(lazy) == sorted(studyseal.__all__) == dir(studyseal)
    reference = (ROOT / "docs/python.md").read_text("utf-8")
    for name in lazy:
        assert getattr(studyseal, name).__doc__, name
        assert f"`{name}`" in reference or f"`{name}(" in reference, name
        # Importing a module of the same name would put it in the function's place.
        assert importlib.util.find_spec(f"studyseal.{name}") is None


def test_importing_it_loads_none_of_its_modules():
    code = "import sys, studyseal; print(*(name for name in sys.modules if name.startswith('studyseal')))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "studyseal\n"


def test_a_run_has_its_folder_its_verdict_and_its_sealed_tables_as_frames(run):
    frame = run.table("determinism")
    assert (run.verified, run.ok, run.errors, run.report) == (True, True, 0, run.folder / "report.html")
    assert frame.columns == list(table(run.folder)[0])
    assert frame.filter(comparison="cold/warm").select("scored", "diverged", "rate").rows() == [(2, 1, 0.5)]
    assert frame.equals(studyseal.tables(run.folder).table("determinism"))
    assert run.projection["episodes"] == 2
    with pytest.raises(studyseal.InputError, match=r"There is no table determinsm\. The tables are: determinism, "):
        run.table("determinsm")


def test_a_dict_a_path_and_the_run_have_one_plan_hash(run):
    file = run.folder.with_name("study.yaml")
    assert studyseal.plan(file, limit=8).sha256 == run.verification.plan_sha256
    assert studyseal.verify(run.folder, plan_hash=run.verification.plan_sha256).passed
    assert [episode.task_id for episode in studyseal.plan(str(file), model="vllm/a/b").episodes] == ["calm", "tides"]


def test_a_run_prints_as_the_command_does(run, cli):
    study = run.folder.with_name("study.yaml")
    again = studyseal.run(study, out=run.folder, limit=8)
    assert f"{again}\n" == cli("run", study, "--out", run.folder, "--limit", 8).out


def test_frames_come_from_queries_and_from_opened_runs(run):
    sql = "SELECT task_id, fork FROM determinism_episodes ORDER BY 1"
    expected = polars.DataFrame({"task_id": ["calm", "tides"], "fork": [None, 3]})
    assert studyseal.query(run.folder, sql).frame.equals(expected)
    assert studyseal.query([run.folder], f"{sql} LIMIT 0").frame.columns == expected.columns
    assert studyseal.open_runs(run.folder, REFERENCE).view("records").height == 2 + 35


@pytest.mark.parametrize(
    "call",
    [
        ("plan", "reference"),
        ("verify", REFERENCE),
        ("tables", REFERENCE),
        ("query", REFERENCE, "FROM records"),
        ("show", GOLDEN, "awkward_text"),
        ("compare", REFERENCE, REFERENCE),
        ("gate", REFERENCE),
        ("schema",),
    ],
    ids=lambda call: call[0],
)
def test_a_result_prints_as_its_command_and_has_a_short_repr_and_plain_text_for_jupyter(cli, call):
    result = getattr(studyseal, call[0])(*call[1:])
    assert (f"{result}\n", bool(result)) == (cli(*call).out, True)
    assert (repr(result).startswith(f"<{type(result).__name__}: "), len(repr(result)) < 150) == (True, True)
    assert result._repr_mimebundle_(include=None, exclude=None) == {"text/plain": str(result)}
    assert not set("\x1b\x00\u2028") & set(f"{result}{result!r}")


def test_jupyter_shows_only_the_start_of_a_long_result():
    shown = studyseal.query(REFERENCE, "FROM range(1000)")._repr_mimebundle_()["text/plain"]
    assert shown.endswith("198\nand 801 more lines, which print() shows")


def test_a_failed_check_is_a_result_that_is_false(reference, tmp_path):
    (reference / "tables/challenge.csv").write_text("")
    checked = studyseal.verify(reference)
    assert (checked.passed, bool(checked), "challenge.csv" in checked.problem) == (False, False, True)
    assert not studyseal.report(reference, out=tmp_path / "page.html")


def test_a_run_that_does_not_verify_gives_no_table(tmp_path, out):
    study = write_challenges(tmp_path, echoing(tmp_path), [{"prompt": "a", "expected": "a"}])
    studyseal.run(study, out=out)
    (out / "tables/challenge.csv").write_text("")
    damaged = studyseal.run(study, out=out)
    assert (damaged.verified, damaged.ok, "NOT VERIFIED" in repr(damaged)) == (False, False, True)
    with pytest.raises(studyseal.EvidenceError, match="does not verify"):
        damaged.table("challenge")


def test_route_errors_are_counted_and_shown_and_progress_can_be_turned_off(tmp_path, out, capfd):
    study = write_challenges(tmp_path, program(tmp_path, "sys.exit(3)"), [{"prompt": "a", "expected": "a"}])
    failed = studyseal.run(study, out=out, progress=False)
    assert capfd.readouterr() == ("", "")
    assert (failed.verified, failed.ok, failed.errors) == (True, False, 1)
    assert failed._repr_mimebundle_()["text/plain"].endswith("--retry-errors tries them again.")


@pytest.mark.parametrize(
    ("name", "arguments", "keywords", "error", "message"),
    [
        ("plan", ["absent"], {}, "InputError", "neither a study file nor a shipped study"),
        ("plan", ["reference"], {"limit": 0}, "InputError", "--limit takes a whole number of at least 1, not 0."),
        ("run", ["reference"], {"max_cost": float("nan")}, "InputError", "--max-cost takes a number of at least 0"),
        ("admit", [], {"samples": 0}, "InputError", "--samples takes"),
        ("compare", ["a", "b"], {"tolerance": 2.0}, "InputError", "--tolerance takes a number from 0 to 1, not 2.0."),
        ("replicate", ["a"], {"workdir": "absent"}, "InputError", "--workdir absent is not a folder"),
        ("replicate", ["a"], {"withheld_file": "."}, "InputError", "--withheld-file . is not a file"),
        ("verify", ["gone\x1b[2J"], {}, "InputError", r"There is nothing at gone\x1b[2J."),
        ("publish", [REFERENCE], {"to": f"{os.devnull}/shared"}, "ResourceError", "Fix that, and run the same command"),
    ],
    ids=range(9),
)
def test_an_error_has_the_commands_message(cli, name, arguments, keywords, error, message):
    with pytest.raises(studyseal.StudysealError) as raised:
        getattr(studyseal, name)(*arguments, **keywords)
    assert (type(raised.value), message in str(raised.value)) == (getattr(studyseal, error), True)
    printed = cli(name, *arguments, *(f"--{key.replace('_', '-')}={value}" for key, value in keywords.items()))
    assert (printed.code, printed.err) == (2 if error == "InputError" else 1, f"{raised.value}\n")


@pytest.mark.parametrize("limit", ["8", 2.5, True])
def test_a_limit_that_is_no_whole_number_is_refused(limit):
    with pytest.raises(studyseal.InputError, match="--limit takes a whole number"):
        studyseal.plan("reference", limit=limit)


def test_every_exported_error_has_the_one_base():
    errors = [getattr(studyseal, name) for name in studyseal.__all__ if name.endswith("Error")]
    assert [error for error in errors if not issubclass(error, studyseal.StudysealError)] == []
    with pytest.raises(studyseal.InputError, match="is not a run folder"):
        studyseal.open_runs(ROOT)


def test_a_path_may_start_at_the_home_folder(monkeypatch):
    monkeypatch.setenv("HOME", str(REFERENCE.parent))
    assert studyseal.verify("~/reference").passed


def test_replicate_runs_a_program_only_after_an_explicit_yes(cli, tmp_path, out, capsys):
    model = program(tmp_path, "open('ran', 'w'); print('a')", public=["args"])
    studyseal.run(write_challenges(tmp_path, model, [{"prompt": "a", "expected": "a"}]), out=out)
    Path("ran").unlink()
    given = {"out": "again", "executable": sys.executable, "workdir": ".", "progress": False}
    for consent in ({}, {"yes": "no"}):
        with pytest.raises(studyseal.InputError, match="yes=True"):
            studyseal.replicate(out, **given, **consent)
        assert 'argument  "agent.py"' in capsys.readouterr().err
        assert (Path("ran").exists(), Path("again").exists()) == (False, False)
    done = studyseal.replicate(out, **given, yes=True, fail_on=["changed"])
    assert (done.ok, done.folder, [row["outcome"] for row in done.episodes]) == (True, Path("again"), ["matched"])
    assert json.loads(Path("again/plan.json").read_bytes()) == json.loads((out / "plan.json").read_bytes())


def test_the_references_example_runs(cli, capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text("utf-8"), re.DOTALL)
    exec(example, {})
    printed = capsys.readouterr().out
    assert (printed.startswith("35 "), "CONTRADICTED" in printed, printed.endswith("True\n")) == (True, True, True)


def test_a_log_gets_dated_notices_and_a_last_line_of_progress(tmp_path, out, capsys):
    studyseal.run(write_challenges(tmp_path, echoing(tmp_path), [{"prompt": "a", "expected": "a"}]), out=out)
    dated = re.findall(r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d  (.*)", capsys.readouterr().err, re.MULTILINE)
    assert (dated[0], dated[-1]) == (f"Writing {out}", "1/1 episodes, 0:00:00 remaining")


def test_a_plan_lists_the_plugins_that_it_pins(tmp_path, monkeypatch):
    for package in ("reciting", "parroting"):
        install(tmp_path / "site", package)
    monkeypatch.syspath_prepend(tmp_path / "site")
    study = {"name": "test", "models": [PARROT], "episodes": [{"kind": "recite", "lines": ["a"]}]}
    lines = str(studyseal.plan(study)).splitlines()
    for package in ("reciting", "parroting"):
        install(tmp_path / "site", package, None)
    assert [line for line in lines if "plug-in" in line.lower()] == [
        "parrot/polly: the plug-in adapter parrot answers",
        "Plug-in: parroting 1.0, for the adapter `parrot`",
        "Plug-in: reciting 1.0, for the kind `recite`",
    ]


def test_a_run_stands_for_its_folder(run):
    assert (studyseal.verify(run).passed, studyseal.tables(run).names) == (True, run.tables.names)
    assert studyseal.show(run, "calm").record["task_id"] == "calm"
    assert len(studyseal.query(run, "FROM records").frame) == len(studyseal.open_runs(run).view("records")) == 2


@pytest.mark.parametrize(
    "call",
    [
        lambda run: studyseal.plan(None),
        lambda run: studyseal.run(studyseal.plan("reference")),
        lambda run: studyseal.run("reference", out=3),
        lambda run: studyseal.plan("reference", cache=3),
        lambda run: studyseal.verify(None),
        lambda run: studyseal.open_runs([run]),
        lambda run: studyseal.query(run, None),
        lambda run: studyseal.query([run.tables], "FROM records"),
        lambda run: studyseal.open_runs(run).table("nope"),
        lambda run: studyseal.open_runs(run).view("nope"),
        lambda run: studyseal.open_runs(run).sql("nope"),
        lambda run: run.write("f.json"),
    ],
)
def test_an_argument_that_cannot_be_used_is_an_input_error(run, call):
    with pytest.raises(studyseal.InputError):
        call(run)


def test_a_task_id_may_be_a_number_and_a_number_may_be_numpys(tmp_path, out):
    with FakeServer() as server:
        study = write_study(tmp_path, server, [prompt("0")])
        run = studyseal.run(study, out=out, limit=numpy.int64(1), max_cost=numpy.float32(1))
    assert studyseal.show(run, 0).record["task_id"] == "0"
